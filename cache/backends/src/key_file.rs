//! The file that `cache.encryption_key_file` names.

use std::io;
use std::path::PathBuf;

use salt_rs_cache::layers::KeySource;
use salt_rs_cache::seal::Keyring;
use salt_rs_cache::{Bytes, Location};
use salt_rs_model::{Config, ConfigError, HashType, files, text};

const SETTING: &str = "cache.encryption_key_file";
const MOST_KEYS: usize = 100;

pub(crate) struct KeyFile {
    /// `None` if the setting is not there.
    path: Option<PathBuf>,
    /// This host's copy of the store's mark, in `pki_dir`.
    note: PathBuf,
}

impl KeyFile {
    /// The file is not read yet: a user who only asks the daemon may have no right to.
    pub(crate) fn from_config(config: &Config, store: &Location) -> Result<Self, ConfigError> {
        let name = config.nonempty_text(SETTING)?;
        if name.as_deref().and_then(key_in).is_some() {
            return Err(config.error(SETTING, "expected the name of a file, not a key"));
        }
        let digest = HashType::SHA256.hex(store.to_string());
        Ok(Self {
            path: name.map(|name| config.main_file().with_file_name("").join(name)),
            note: (config.pki_dir()?).join(format!(".salt-rs-sealed-1-{digest:.16}")),
        })
    }
}

fn key_in(text: &str) -> Option<[u8; 32]> {
    let mut key = [0; 32];
    hex::decode_to_slice(text, &mut key).ok().map(|()| key)
}

/// The keys in `text`, newest first. An error quotes no line, since that may be most of a key.
fn parse(text: &str) -> Result<Vec<[u8; 32]>, String> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let content = line.split('#').next().unwrap_or_default().trim();
        if content.is_empty() {
            continue;
        }
        if keys.len() == MOST_KEYS {
            return Err(format!("it has more than {MOST_KEYS} keys"));
        }
        let key = key_in(content.trim_matches(['"', '\'']));
        keys.push(key.ok_or_else(|| format!("line {number} is not 64 hex digits"))?);
    }
    Ok(keys)
}

impl KeySource for KeyFile {
    fn has_keys(&self) -> bool {
        self.path.is_some()
    }

    fn keyring(&self) -> Result<Keyring, String> {
        let path = (self.path.as_ref()).ok_or_else(|| format!("{SETTING} is not set"))?;
        let text = text::read(path).map_err(|error| format!("{SETTING}: {error}"))?;
        let problem = |why: &str| format!("{SETTING}: {}: {why}", path.display());
        let keys = parse(&text).map_err(|why| problem(&why))?;
        let (newest, older) = keys.split_first().ok_or_else(|| problem("it has no key"))?;
        Ok(Keyring::new(newest, older.iter().map(|key| &key[..])))
    }

    fn kept_mark(&self) -> Option<Bytes> {
        std::fs::read(&self.note).ok().map(Bytes::from)
    }

    fn place_of_mark(&self) -> String {
        self.note.display().to_string()
    }

    fn keep_mark(&self, mark: Option<&[u8]>) -> io::Result<()> {
        if let Some(mark) = mark {
            return files::replace_durably(&self.note, mark, 0o644);
        }
        let removal = files::if_present(std::fs::remove_file(&self.note));
        (removal.map(drop)).map_err(|error| files::error_at(&self.note, error))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn keys_are_read_however_the_file_is_saved(
            keys in prop::collection::vec(any::<[u8; 32]>(), 0..4),
            before in "[ \t]?",
            after in " ?(# [a-f0-9 ]{0,70})?\r?\n(\r?\n|#x\n)?",
        ) {
            let line = |key| format!("{before}{}{after}", hex::encode_upper(key));
            prop_assert_eq!(parse(&String::from_iter(keys.iter().map(line))), Ok(keys));
        }

        #[test]
        fn a_bad_line_is_placed_and_not_quoted(line in "[a-f]{1,63}|[a-f]{65,70}|[a-f]{63}[g-zé]") {
            let text = format!("# keys\n{}\n{line}\n", "0".repeat(64));
            prop_assert_eq!(parse(&text), Err("line 3 is not 64 hex digits".into()));
        }
    }
}
