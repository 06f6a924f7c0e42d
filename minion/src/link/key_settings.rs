//! The settings for the minion's own key, and for which masters' keys it trusts.

use std::path::Path;

use salt_rs_model::{Config, ConfigError};
use salt_rs_wire::{Algorithms, PublicKey};

use super::keys;

pub(super) struct KeySettings {
    /// The size of a new key.
    pub(super) bits: usize,
    pub(super) algorithms: Algorithms,
    pub(super) master_finger: Option<String>,
    /// With `verify_master_pubkey_sign`, the key that vouches for masters' keys.
    pub(super) signer: Option<PublicKey>,
    pub(super) always_checks_signer: bool,
    pub(super) autosign_grains: Vec<String>,
}

impl KeySettings {
    pub(super) fn from_config(config: &Config, pki_dir: &Path) -> Result<Self, ConfigError> {
        Ok(Self {
            bits: config.number("keysize", 2048..=8192)?.unwrap_or(2048),
            algorithms: Algorithms::from_config(config)?,
            master_finger: config
                .text("master_finger")?
                .filter(|finger| !finger.is_empty()),
            signer: signer(config, pki_dir)?,
            always_checks_signer: config.flag("always_verify_signature")?.unwrap_or(false),
            autosign_grains: config.texts("autosign_grains")?,
        })
    }
}

fn signer(config: &Config, pki_dir: &Path) -> Result<Option<PublicKey>, ConfigError> {
    const SETTING: &str = "verify_master_pubkey_sign";
    if config.flag(SETTING)? != Some(true) {
        return Ok(None);
    }
    let name = config
        .text("master_sign_key_name")?
        .unwrap_or_else(|| "master_sign".into());
    let file = pki_dir.join(format!("{name}.pub"));
    match keys::read_public(&file) {
        Ok(None) => {
            let advice = format!("copy the master's {name}.pub to {}", file.display());
            Err(config.error(SETTING, advice))
        }
        found => found.map_err(|error| config.error(SETTING, error)),
    }
}
