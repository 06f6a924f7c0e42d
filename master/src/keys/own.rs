//! The master's own key pairs, in the files where Salt keeps them.
//!
//! Salt 3006 and 3007 name the master's pair `master`. Salt 3008 names it after the master's id, and
//! leaves links under the old name, which a copy or a restore can lose.

use std::path::{Path, PathBuf};

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, ConfigError, files, platform, text};
use salt_rs_wire::PrivateKey;
use salt_rs_wire::sign_in::{Endorsement, MasterIdentity};
use tracing::{info, warn};

use super::pair::{self, KEY_PASS, Pair, Protection, SIGNING_KEY_PASS, unusable};

const USUAL_NAME: &str = "master";
/// Private keys that Salt may keep in the same folder for other ends.
const OTHER_NAMES: [&str; 3] = ["cluster", "master_sign", "minion"];
/// Salt adds this to an id that it had to guess, and leaves it out of the key's name.
const ID_SUFFIX: &str = "_master";
const SIGNATURE_SUFFIX: &str = "_pubkey_signature";

/// What shows minions that the master's key is genuine.
enum KeyProof {
    Signature(PathBuf),
    Key,
}

pub(crate) struct OwnKeys<'a> {
    config: &'a Config,
    dir: &'a Path,
    file_names: Vec<String>,
    /// The master's id, if the config gives one.
    id: Option<String>,
    /// The name of the pair that signs the master's key.
    signer: String,
}

impl<'a> OwnKeys<'a> {
    pub(crate) fn find(config: &'a Config, dir: &'a Path) -> Result<Self, FleetError> {
        let id = given(config, "id")?.map(|id| with_domain(config, id));
        Ok(Self {
            config,
            dir,
            file_names: pair::file_names(dir).map_err(super::unavailable)?,
            id: id.transpose()?,
            signer: signer(config)?,
        })
    }

    /// What the master shows a minion that signs in. Makes any pair that does not exist yet.
    pub(crate) fn load(&self, publish_port: u16) -> Result<MasterIdentity, FleetError> {
        let name = self.key_name()?;
        let key = self.load_pair(&name, KEY_PASS)?;
        let endorsement = match self.proof(&name)? {
            None => None,
            Some(KeyProof::Signature(path)) => Some(Endorsement::Signature(read_signature(&path)?)),
            Some(KeyProof::Key) => Some(Endorsement::Key(
                self.load_pair(&self.signer, SIGNING_KEY_PASS)?,
            )),
        };
        Ok(MasterIdentity {
            public_text: key.public().to_pem().trim_end().into(),
            key,
            endorsement,
            publish_port,
        })
    }

    /// Fails if the files that exist would keep a master from starting. It writes nothing.
    pub(crate) fn check(&self) -> Result<(), FleetError> {
        let name = self.key_name()?;
        self.existing_key(&name, KEY_PASS)?;
        match self.proof(&name)? {
            None => Ok(()),
            Some(KeyProof::Signature(path)) => read_signature(&path).map(drop),
            Some(KeyProof::Key) => self.existing_key(&self.signer, SIGNING_KEY_PASS).map(drop),
        }
    }

    /// The name of the master's pair. A new pair would lock out every minion, so the name is that of
    /// a new one only if nothing here could be the master's key.
    fn key_name(&self) -> Result<String, FleetError> {
        let is_for_other_end =
            |name: &str| name == USUAL_NAME || name == self.signer || OTHER_NAMES.contains(&name);
        let candidates = Vec::from_iter(
            (self.file_names.iter())
                .filter_map(|file| file.strip_suffix(".pem"))
                .filter(|name| !is_for_other_end(name)),
        );
        let expected = self.expected_name(&candidates)?;
        if candidates.contains(&expected.as_str()) {
            self.warn_if_usual_differs(&expected);
            return Ok(expected);
        }
        if Pair::new(self.dir, USUAL_NAME).has_trace()? {
            return Ok(USUAL_NAME.into());
        }
        if !is_for_other_end(&expected) && Pair::new(self.dir, &expected).has_trace()? {
            return Ok(expected);
        }
        match (&candidates[..], &self.id) {
            ([], _) => Ok(USUAL_NAME.into()),
            ([only], None) => {
                warn!("taking {only}.pem for the master's key, as there is no other");
                Ok((*only).into())
            }
            _ => Err(FleetErrorKind::Config.because(format!(
                "{} has no master.pem, and no new key is made beside {}.pem. If the master's key is \
                 there, link master.pem to it or set 'id' to its name. If not, move those files away",
                self.dir.display(),
                candidates.join(".pem, ")
            ))),
        }
    }

    /// The name that Salt 3008 would give the pair. Without an id, that is the one saved for a
    /// minion on this host, or else the host's name, whose domain only a file here can tell.
    fn expected_name(&self, candidates: &[&str]) -> Result<String, FleetError> {
        if let Some(id) = &self.id {
            return Ok(id.strip_suffix(ID_SUFFIX).unwrap_or(id).into());
        }
        let path = (self.config.root_dir()?.join(platform::CONFIG_FOLDER)).join("minion_id");
        // A master that is not root may be unable to read the minion's file.
        let saved = text::read(&path).unwrap_or_default();
        let saved = with_domain(self.config, saved.trim().into())?;
        if candidates.contains(&saved.as_str()) {
            return Ok(saved);
        }
        let host = platform::host_name();
        let is_of_host = |name: &&&str| name.split('.').next() == host.split('.').next();
        Ok(
            match Vec::from_iter(candidates.iter().filter(is_of_host))[..] {
                [only] => (*only).into(),
                _ => host,
            },
        )
    }

    fn warn_if_usual_differs(&self, name: &str) {
        let contents = |name| files::if_present(std::fs::read(Pair::new(self.dir, name).private));
        if let (Ok(Some(usual)), Ok(Some(own))) = (contents(USUAL_NAME), contents(name))
            && usual != own
        {
            warn!("the master's key is {name}.pem, as for Salt 3008, and master.pem is not used");
        }
    }

    fn proof(&self, key_name: &str) -> Result<Option<KeyProof>, ConfigError> {
        let flag = |name| Ok::<_, ConfigError>(self.config.flag(name)?.unwrap_or(false));
        if !flag("master_sign_pubkey")? {
            return Ok(None);
        }
        if !flag("master_use_pubkey_signature")? {
            return Ok(Some(KeyProof::Key));
        }
        let file = given(self.config, "master_pubkey_signature")?;
        let file = file.unwrap_or_else(|| self.signature_file(key_name));
        Ok(Some(KeyProof::Signature(self.dir.join(file))))
    }

    /// Salt 3008 names it after the whole id, and earlier releases after `master`.
    fn signature_file(&self, key_name: &str) -> String {
        let id = self.id.clone().unwrap_or_else(|| {
            let real = Pair::new(self.dir, key_name).private.canonicalize();
            let real_name = (real.as_deref().ok()).and_then(|path| path.file_stem()?.to_str());
            format!("{}{ID_SUFFIX}", real_name.unwrap_or(key_name))
        });
        let file = format!("{id}{SIGNATURE_SUFFIX}");
        if self.file_names.contains(&file) {
            file
        } else {
            format!("{USUAL_NAME}{SIGNATURE_SUFFIX}")
        }
    }

    fn existing_key(
        &self,
        name: &str,
        passphrase_setting: &'static str,
    ) -> Result<Option<PrivateKey>, FleetError> {
        let protection = Protection::from_config(self.config, passphrase_setting)?;
        let pair = Pair::new(self.dir, name);
        (pair.has_trace()?.then(|| pair.read(&protection))).transpose()
    }

    fn load_pair(
        &self,
        name: &str,
        passphrase_setting: &'static str,
    ) -> Result<PrivateKey, FleetError> {
        let pair = Pair::new(self.dir, name);
        if let Some(key) = self.existing_key(name, passphrase_setting)? {
            return pair.complete(key.public()).map(|()| key);
        }
        info!("making the key pair {}", pair.private.display());
        let bits = self.config.number("keysize", 2048..=8192)?.unwrap_or(2048);
        pair.generate(
            bits,
            &Protection::from_config(self.config, passphrase_setting)?,
        )
    }
}

/// What the masters of a group have in common, and nobody else has. It comes from their key pair.
pub fn group_secret(config: &Config) -> Result<Vec<u8>, FleetError> {
    let dir = config.pki_dir()?;
    let own = OwnKeys::find(config, &dir)?;
    let key = own
        .existing_key(&own.key_name()?, KEY_PASS)?
        .ok_or_else(|| {
            FleetErrorKind::Config.because(format!(
                "{0} has no master.pem; copy the group's key pair there, or for a new group run: \
                 salt-rs key --gen-keys master --gen-keys-dir {0}",
                dir.display()
            ))
        })?;
    Ok(key.secret())
}

/// Writes the new pair `name` in `dir`, and never replaces a private key. Among the master's own keys
/// it gets their passphrase. Anywhere else it is for a minion, which could not open one that had any.
pub fn generate_pair(
    config: &Config,
    dir: &Path,
    name: &str,
    bits: usize,
) -> Result<PrivateKey, FleetError> {
    let resolved = |dir: &Path| {
        dir.canonicalize()
            .or_else(|_| std::path::absolute(dir))
            .ok()
    };
    let protection = if resolved(dir) != resolved(&config.pki_dir()?) {
        Protection::NONE
    } else if name == signer(config)? {
        Protection::from_config(config, SIGNING_KEY_PASS)?
    } else {
        Protection::from_config(config, KEY_PASS)?
    };
    Pair::new(dir, name).generate(bits, &protection)
}

fn signer(config: &Config) -> Result<String, ConfigError> {
    Ok(given(config, "master_sign_key_name")?.unwrap_or_else(|| "master_sign".into()))
}

fn given(config: &Config, name: &str) -> Result<Option<String>, ConfigError> {
    Ok(config.text(name)?.filter(|text| !text.is_empty()))
}

fn with_domain(config: &Config, id: String) -> Result<String, ConfigError> {
    Ok(match given(config, "append_domain")? {
        Some(domain) if !id.ends_with(&domain) && !id.ends_with('.') => format!("{id}.{domain}"),
        _ => id,
    })
}

fn read_signature(path: &Path) -> Result<String, FleetError> {
    let signature = text::read(path).map_err(|error| unusable(path, error))?;
    match signature.trim() {
        "" => Err(unusable(path, "the file is empty")),
        signature => Ok(signature.into()),
    }
}
