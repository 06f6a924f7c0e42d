//! The master's own key pairs, in the files where Salt keeps them.

use std::fs;
use std::path::Path;

use salt_rs_fleet::{Blame, FleetError};
use salt_rs_model::{Config, files};
use salt_rs_wire::sign_in::{Endorsement, MasterIdentity};
use salt_rs_wire::{PrivateKey, PublicKey};
use tracing::{info, warn};

use crate::keys;

/// Makes any pair that does not exist yet.
pub(super) fn load(
    config: &Config,
    dir: &Path,
    publish_port: u16,
) -> Result<MasterIdentity, FleetError> {
    let key = load_pair(config, dir, "master")?;
    let public_text = key.public().to_pem().trim_end().into();
    let endorsement = match config.flag("master_sign_pubkey")?.unwrap_or(false) {
        true => Some(endorsement(config, dir)?),
        false => None,
    };
    Ok(MasterIdentity {
        key,
        public_text,
        endorsement,
        publish_port,
    })
}

fn endorsement(config: &Config, dir: &Path) -> Result<Endorsement, FleetError> {
    if config.flag("master_use_pubkey_signature")?.unwrap_or(false) {
        let name = config.text("master_pubkey_signature")?;
        let path = dir.join(name.as_deref().unwrap_or("master_pubkey_signature"));
        let signature = fs::read_to_string(&path).map_err(|error| bad(&path, error))?;
        return Ok(Endorsement::Signature(signature.trim().into()));
    }
    let name = config.text("master_sign_key_name")?;
    Ok(Endorsement::Key(load_pair(
        config,
        dir,
        name.as_deref().unwrap_or("master_sign"),
    )?))
}

fn load_pair(config: &Config, dir: &Path, name: &str) -> Result<PrivateKey, FleetError> {
    let [private, public] = keys::pair_paths(dir, name);
    // A new pair would lock out every minion, so a broken link or a lone public half is no reason for one.
    if [&private, &public]
        .iter()
        .all(|path| path.symlink_metadata().is_err())
    {
        info!("making the key pair {}", private.display());
        let bits = config.number("keysize", 2048..=8192)?.unwrap_or(2048);
        return keys::generate_pair(dir, name, bits);
    }
    let text = fs::read_to_string(&private).map_err(|error| bad(&private, error))?;
    let key = PrivateKey::from_pem(&text).map_err(|error| bad(&private, error))?;
    match files::if_present(fs::read_to_string(&public)).map_err(|error| bad(&public, error))? {
        Some(text) if PublicKey::from_pem(&text).as_ref() == Ok(key.public()) => {}
        Some(_) => warn!(
            "{} is not the public half of {name}.pem, and is not used",
            public.display()
        ),
        None => files::replace(&public, key.public().to_pem().as_bytes(), 0o644)
            .map_err(|error| bad(&public, error))?,
    }
    Ok(key)
}

fn bad(path: &Path, problem: impl std::fmt::Display) -> FleetError {
    Blame::Config.because(format!(
        "cannot use the key in {}: {problem}",
        path.display()
    ))
}
