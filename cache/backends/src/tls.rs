//! Certificates named in the config, checked before any connection is tried.

use std::path::Path;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use salt_rs_model::{Config, ConfigError, text};

/// Sets the process's crypto provider, which most stores' clients use, unless one is set already.
pub(crate) fn install_provider() {
    let _ = provider().install_default();
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the alternative has to build AWS-LC"
)]
pub(crate) fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A file, and the setting or variable that names it.
pub(crate) struct PemFile<'a> {
    pub(crate) setting: &'a str,
    pub(crate) path: String,
}

impl<'a> PemFile<'a> {
    pub(crate) fn named_by(config: &Config, setting: &'a str) -> Result<Option<Self>, ConfigError> {
        Ok(config.text(setting)?.map(|path| Self { setting, path }))
    }

    pub(crate) fn certificates(&self, config: &Config) -> Result<Vec<u8>, ConfigError> {
        self.read::<CertificateDer<'_>>(config, "certificate")
    }

    fn read<Section: PemObject>(
        &self,
        config: &Config,
        what: &str,
    ) -> Result<Vec<u8>, ConfigError> {
        let Self { setting, path } = self;
        if path.contains("-----BEGIN") {
            return Err(config.error(setting, "expected the name of a PEM file, not its contents"));
        }
        let pem = text::read(Path::new(path))
            .map_err(|error| config.error(setting, format!("cannot read {error}")))?;
        match Section::from_pem_slice(pem.as_bytes()) {
            Ok(_) => Ok(pem.into_bytes()),
            Err(_) => Err(config.error(setting, format!("{path} holds no {what} in PEM form"))),
        }
    }
}

/// A client's certificate chain and private key, in PEM.
pub(crate) struct Identity {
    pub(crate) chain: Vec<u8>,
    pub(crate) key: Vec<u8>,
}

/// The key may be in a file of its own, or in the certificate's. `chain_setting` is where `chain` could be set.
pub(crate) fn identity(
    config: &Config,
    chain_setting: &str,
    chain: Option<PemFile<'_>>,
    key: Option<PemFile<'_>>,
) -> Result<Option<Identity>, ConfigError> {
    match (chain, key) {
        (None, None) => Ok(None),
        (None, Some(key)) => Err(config.error(key.setting, format!("needs {chain_setting} too"))),
        (Some(chain), key) => Ok(Some(Identity {
            chain: chain.certificates(config)?,
            key: key
                .unwrap_or(chain)
                .read::<PrivateKeyDer<'_>>(config, "unencrypted private key")?,
        })),
    }
}
