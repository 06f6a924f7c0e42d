//! Private keys under a passphrase: between PEM as OpenSSL protects it, and PKCS#1 in clear.

#[cfg(feature = "openssl")]
pub(super) use native::{decrypt, encrypt};
#[cfg(not(feature = "openssl"))]
pub(super) use portable::{decrypt, encrypt};

#[cfg(feature = "openssl")]
mod native {
    use openssl::pkey::PKey;
    use openssl::rsa::Rsa;
    use openssl::symm::Cipher;

    use crate::InvalidKey;

    pub(crate) fn decrypt(pem: &str, passphrase: &str) -> Result<Vec<u8>, InvalidKey> {
        // The call that takes the passphrase itself panics on a zero byte in it.
        let supply = |buffer: &mut [u8]| {
            let length = passphrase.len().min(buffer.len());
            buffer[..length].copy_from_slice(&passphrase.as_bytes()[..length]);
            Ok(length)
        };
        Rsa::private_key_from_pem_callback(pem.as_bytes(), supply)
            .and_then(|key| key.private_key_to_der())
            .map_err(|_| InvalidKey::WrongPassphrase)
    }

    pub(crate) fn encrypt(der: &[u8], passphrase: &str) -> Result<String, InvalidKey> {
        let pem = Rsa::private_key_from_der(der)
            .and_then(PKey::from_rsa)
            .and_then(|key| {
                key.private_key_to_pem_pkcs8_passphrase(
                    Cipher::aes_256_cbc(),
                    passphrase.as_bytes(),
                )
            });
        let pem = pem.ok().and_then(|pem| String::from_utf8(pem).ok());
        let pem = pem.ok_or(InvalidKey::NotAKey)?;
        // OpenSSL writes under a passphrase that is too long for it to read back.
        decrypt(&pem, passphrase).and(Ok(pem))
    }
}

#[cfg(not(feature = "openssl"))]
mod portable {
    use crate::InvalidKey;

    pub(crate) fn decrypt(_: &str, _: &str) -> Result<Vec<u8>, InvalidKey> {
        Err(InvalidKey::NoCipher)
    }

    pub(crate) fn encrypt(_: &[u8], _: &str) -> Result<String, InvalidKey> {
        Err(InvalidKey::NoCipher)
    }
}
