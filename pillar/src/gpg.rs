//! The `gpg` renderer: each armoured message in a value is replaced by what it holds.

use std::collections::HashMap;
use std::process::Command;

use salt_rs_model::{Map, Value};
use salt_rs_process::{self as process, Control, Options};

use crate::compiler::Session;

const BEGIN: &str = "-----BEGIN PGP MESSAGE-----";
const END: &str = "-----END PGP MESSAGE-----";

pub(crate) fn decrypt(mut value: Value, session: &Session) -> Result<Value, String> {
    Decryption {
        session,
        known: HashMap::new(),
    }
    .within(&mut value)
    .map(|()| value)
}

struct Decryption<'a> {
    session: &'a Session,
    /// An anchor repeats its messages.
    known: HashMap<String, Vec<u8>>,
}

impl Decryption<'_> {
    /// Maps are changed in place, so that they keep their [identity](Map::identity).
    fn within(&mut self, value: &mut Value) -> Result<(), String> {
        match value {
            Value::Map(map) => self.within_map(map),
            Value::List(items) => items.iter_mut().try_for_each(|item| self.within(item)),
            Value::Str(text) => self.text(text).map(|plain| *value = plain),
            _ => Ok(()),
        }
    }

    fn within_map(&mut self, map: &mut Map) -> Result<(), String> {
        for key in Vec::from_iter(map.iter().map(|(key, _)| key.clone())) {
            let under = |why| format!("under '{}': {why}", key.scalar_text().unwrap_or_default());
            map.get_mut(&key)
                .map_or(Ok(()), |value| self.within(value))
                .map_err(under)?;
        }
        Ok(())
    }

    fn text(&mut self, text: &str) -> Result<Value, String> {
        let (mut plain, mut rest) = (Vec::new(), text);
        while let Some(start) = rest.find(BEGIN)
            && let Some(length) = rest[start..].find(END)
        {
            let (message, after) = rest[start..].split_at(length + END.len());
            if !self.known.contains_key(message) {
                self.known
                    .insert(message.into(), run_gpg(message, self.session)?);
            }
            plain.extend(
                rest[..start]
                    .bytes()
                    .chain(self.known[message].iter().copied()),
            );
            rest = after;
        }
        if rest.len() == text.len() {
            return Ok(text.into());
        }
        plain.extend(rest.bytes());
        while plain.pop_if(|byte| *byte == b'\n').is_some() {}
        Ok(String::from_utf8(plain)
            .map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Str))
    }
}

fn run_gpg(message: &str, session: &Session) -> Result<Vec<u8>, String> {
    let mut command = Command::new("gpg");
    command
        .arg("--homedir")
        .arg(&session.settings.gpg_keydir)
        .args(["--no-tty", "--batch", "--decrypt"]);
    let options = Options {
        stdin: Some(message.replace("\\n", "\n").into()),
        timeout: Some(session.time_left()?),
        merges_stderr: false,
    };
    let finished = process::run(command, options, &Control::default())
        .map_err(|error| format!("cannot run gpg: {error}"))?;
    match finished.code {
        None => Err(session.out_of_time()),
        // It also fails for a signature that it cannot check, which Salt lets pass.
        Some(_) if !finished.stdout.text.is_empty() && !finished.stdout.is_cut => Ok(finished
            .stdout
            .binary
            .unwrap_or(finished.stdout.text.into())),
        Some(_) => {
            let (dir, said) = (
                session.settings.gpg_keydir.display(),
                finished.stderr.text.lines().next_back().unwrap_or_default(),
            );
            Err(format!("cannot decrypt it with the keys in {dir}: {said}"))
        }
    }
}
