//! TLS as libpq's `sslmode` asks for it.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use salt_rs_model::{Config, ConfigError};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::URL;
use crate::tls::{self, PemFile};

#[derive(Default)]
pub(super) struct TlsOptions {
    pub(super) mode: Option<String>,
    pub(super) authorities: Option<String>,
    pub(super) certificate: Option<String>,
    pub(super) key: Option<String>,
}

/// Checks as much of a server's certificate as the mode asks.
#[derive(Debug)]
struct Verifier {
    /// `None` if any certificate will do.
    authorities: Option<Arc<dyn ServerCertVerifier>>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl TlsOptions {
    pub(super) fn connector(
        self,
        config: &Config,
    ) -> Result<(SslMode, MakeRustlsConnect), ConfigError> {
        let bad = |problem: &dyn std::fmt::Display| config.error(URL, problem);
        let file = |path| PemFile { setting: URL, path };
        // Whoever names the authorities means them to be checked.
        let usual = self
            .authorities
            .as_ref()
            .map_or("prefer", |_| "verify-full");
        let name = self.mode.as_deref().unwrap_or(usual);
        let mode = match name {
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            "require" | "verify-ca" | "verify-full" => SslMode::Require,
            _ => {
                return Err(bad(
                    &"sslmode must be disable, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        if self.authorities.as_deref() == Some("system") && name != "verify-full" {
            return Err(bad(&"sslrootcert=system needs sslmode=verify-full"));
        }
        let provider = Arc::new(tls::provider());
        let builder = ClientConfig::builder_with_provider(provider.clone());
        let builder =
            (builder.with_safe_default_protocol_versions()).map_err(|error| bad(&error))?;
        let authorities: Option<Arc<dyn ServerCertVerifier>> = match self
            .authorities
            .filter(|path| path != "system")
        {
            Some(path) => {
                let pem = file(path).certificates(config)?;
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
                let verifier =
                    WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone())
                        .build();
                Some(verifier.map_err(|error| bad(&error))?)
            }
            None if name == "verify-full" => {
                let verifier = rustls_platform_verifier::Verifier::new(provider.clone());
                Some(Arc::new(verifier.map_err(|error| bad(&error))?))
            }
            // Anybody can get a certificate for some name from a public authority.
            None if name == "verify-ca" => return Err(bad(&"verify-ca needs sslrootcert=FILE")),
            None => None,
        };
        let builder = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                authorities,
                checks_name: name == "verify-full",
                provider,
            }));
        let identity = tls::identity(
            config,
            "sslcert",
            self.certificate.map(file),
            self.key.map(file),
        )?;
        let client = match identity {
            Some(identity) => {
                let chain = CertificateDer::pem_slice_iter(&identity.chain).flatten();
                let key = PrivateKeyDer::from_pem_slice(&identity.key);
                let key = key.map_err(|_| bad(&"sslkey holds no key"))?;
                (builder.with_client_auth_cert(chain.collect(), key))
                    .map_err(|error| bad(&error))?
            }
            None => builder.with_no_client_auth(),
        };
        Ok((mode, MakeRustlsConnect::new(client)))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(authorities) = &self.authorities else {
            return Ok(ServerCertVerified::assertion());
        };
        match authorities.verify_server_cert(own, chain, name, ocsp, now) {
            // The name is checked last, so the chain is good.
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        (self.provider.signature_verification_algorithms).supported_schemes()
    }
}
