//! Certificates named in the config, checked before any connection is tried.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use salt_rs_model::{Config, ConfigError};

/// Both clients take the process's crypto provider. One that is already set is kept.
#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative has to build AWS-LC"
)]
pub(crate) fn install_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The PEM certificates in the file that `setting` names.
pub(crate) fn certificates(config: &Config, setting: &str) -> Result<Option<Vec<u8>>, ConfigError> {
    read_pem::<CertificateDer<'_>>(config, setting, "certificate")
}

/// A client's certificate chain and private key, in PEM.
pub(crate) struct Identity {
    pub(crate) chain: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

/// The key may be in a file of its own, or in the certificate's.
pub(crate) fn identity(
    config: &Config,
    chain_setting: &str,
    key_setting: &str,
) -> Result<Option<Identity>, ConfigError> {
    let key_in =
        |setting| read_pem::<PrivateKeyDer<'_>>(config, setting, "unencrypted private key");
    match (certificates(config, chain_setting)?, key_in(key_setting)?) {
        (None, None) => Ok(None),
        (None, Some(_)) => Err(config.error(key_setting, format!("needs {chain_setting} too"))),
        (Some(chain), Some(key)) => Ok(Some(Identity { chain, key })),
        (Some(chain), None) => Ok(key_in(chain_setting)?.map(|key| Identity { chain, key })),
    }
}

fn read_pem<Section: PemObject>(
    config: &Config,
    setting: &str,
    what: &str,
) -> Result<Option<Vec<u8>>, ConfigError> {
    let Some(path) = config.text(setting)? else {
        return Ok(None);
    };
    if path.contains("-----BEGIN") {
        return Err(config.error(setting, "expected the name of a PEM file, not its contents"));
    }
    let pem = std::fs::read(&path)
        .map_err(|error| config.error(setting, format!("cannot read {path}: {error}")))?;
    match Section::from_pem_slice(&pem) {
        Ok(_) => Ok(Some(pem)),
        Err(_) => Err(config.error(setting, format!("{path} holds no {what} in PEM form"))),
    }
}
