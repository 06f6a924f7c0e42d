//! RSA's arithmetic and padding. With the `openssl` feature it is OpenSSL's, which is several times
//! faster; a master signs and decrypts once for each sign-in. Without it there is no C.

#[cfg(feature = "openssl")]
pub(super) use native::{Private, Public};
#[cfg(not(feature = "openssl"))]
pub(super) use portable::{Private, Public};

#[cfg(any(test, not(feature = "openssl")))]
mod portable {
    use rsa::hazmat::{rsa_decrypt_and_check, rsa_encrypt};
    use rsa::traits::PublicKeyParts;
    use rsa::{PrivateKey, PublicKey};
    use sha1::Sha1;
    use sha2::Sha224;

    use crate::Digest;
    use crate::crypto::rsa::{number, to_block};

    pub(crate) struct Private(PrivateKey);

    #[derive(Clone, Debug)]
    pub(crate) struct Public(PublicKey);

    impl Public {
        pub(crate) fn new(key: &PublicKey) -> Option<Self> {
            Some(Self(key.clone()))
        }

        pub(crate) fn encrypt(&self, digest: Digest, secret: &[u8]) -> Option<Vec<u8>> {
            match digest {
                Digest::Sha1 => self.0.oaep_encrypt::<Sha1>(secret).ok(),
                Digest::Sha224 => self.0.oaep_encrypt::<Sha224>(secret).ok(),
            }
        }

        pub(crate) fn verify(
            &self,
            digest: Digest,
            message: &[u8],
            signature: &[u8],
        ) -> Option<()> {
            match digest {
                Digest::Sha1 => self.0.pkcs1v15_verify::<Sha1>(message, signature).ok(),
                Digest::Sha224 => self.0.pkcs1v15_verify::<Sha224>(message, signature).ok(),
            }
        }

        /// Raises a block to the public exponent, with no padding.
        pub(crate) fn raise(&self, block: &[u8]) -> Option<Vec<u8>> {
            let power = rsa_encrypt(&self.0, &number(&self.0, block)?).ok()?;
            Some(to_block(&power, self.0.size()))
        }
    }

    impl Private {
        pub(crate) fn new(key: &PrivateKey) -> Option<Self> {
            Some(Self(key.clone()))
        }

        pub(crate) fn decrypt(&self, digest: Digest, sealed: &[u8]) -> Option<Vec<u8>> {
            match digest {
                Digest::Sha1 => self.0.oaep_decrypt::<Sha1>(sealed).ok(),
                Digest::Sha224 => self.0.oaep_decrypt::<Sha224>(sealed).ok(),
            }
        }

        pub(crate) fn sign(&self, digest: Digest, message: &[u8]) -> Option<Vec<u8>> {
            match digest {
                Digest::Sha1 => self.0.pkcs1v15_sign::<Sha1>(message).ok(),
                Digest::Sha224 => self.0.pkcs1v15_sign::<Sha224>(message).ok(),
            }
        }

        /// Raises a block to the private exponent, with no padding.
        pub(crate) fn raise(&self, block: &[u8]) -> Option<Vec<u8>> {
            let base = number(&self.0.to_public_key(), block)?;
            let power = rsa_decrypt_and_check(&self.0, Some(&mut rand::rng()), &base).ok()?;
            Some(to_block(&power, self.0.size()))
        }
    }
}

#[cfg(feature = "openssl")]
mod native {
    use openssl::bn::BigNum;
    use openssl::error::ErrorStack;
    use openssl::md::Md;
    use openssl::pkey::{self, PKey};
    use openssl::pkey_ctx::PkeyCtx;
    use openssl::rsa::{Padding, Rsa};
    use rsa::pkcs1::EncodeRsaPrivateKey;
    use rsa::traits::PublicKeyParts;
    use rsa::{BoxedUint, PrivateKey, PublicKey};
    use sha2::Digest as _;

    use crate::Digest;

    pub(crate) struct Private(Rsa<pkey::Private>);

    #[derive(Clone, Debug)]
    pub(crate) struct Public(Rsa<pkey::Public>);

    /// What `operation` writes to a buffer of one block.
    fn output(
        size: u32,
        operation: impl FnOnce(&mut [u8]) -> Result<usize, ErrorStack>,
    ) -> Option<Vec<u8>> {
        let mut block = vec![0; size as usize];
        let length = operation(&mut block).ok()?;
        block.truncate(length);
        Some(block)
    }

    /// What a signature holds, from RFC 8017, section 9.2. OpenSSL's own signing refuses SHA-1 where
    /// the system's policy does, and that is Salt's default.
    fn digest_info(digest: Digest, message: &[u8]) -> Vec<u8> {
        const SHA1: &[u8] = b"\x30\x21\x30\x09\x06\x05\x2b\x0e\x03\x02\x1a\x05\x00\x04\x14";
        const SHA224: &[u8] =
            b"\x30\x2d\x30\x0d\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x04\x05\x00\x04\x1c";
        match digest {
            Digest::Sha1 => [SHA1, &sha1::Sha1::digest(message)].concat(),
            Digest::Sha224 => [SHA224, &sha2::Sha224::digest(message)].concat(),
        }
    }

    /// The shorter calls know only SHA-1.
    fn with_sha224<T>(
        key: &Rsa<T>,
        start: fn(&mut PkeyCtx<T>) -> Result<(), ErrorStack>,
    ) -> Result<PkeyCtx<T>, ErrorStack> {
        let mut context = PkeyCtx::new(&*PKey::from_rsa(key.clone())?)?;
        start(&mut context)?;
        context.set_rsa_padding(Padding::PKCS1_OAEP)?;
        context.set_rsa_oaep_md(Md::sha224())?;
        Ok(context)
    }

    impl Public {
        pub(crate) fn new(key: &PublicKey) -> Option<Self> {
            let big = |number: &BoxedUint| BigNum::from_slice(&number.to_be_bytes()).ok();
            Rsa::from_public_components(big(key.n())?, big(key.e())?)
                .ok()
                .map(Self)
        }

        pub(crate) fn encrypt(&self, digest: Digest, secret: &[u8]) -> Option<Vec<u8>> {
            output(self.0.size(), |block| match digest {
                Digest::Sha1 => self.0.public_encrypt(secret, block, Padding::PKCS1_OAEP),
                Digest::Sha224 => with_sha224(&self.0, |context| context.encrypt_init())?
                    .encrypt(secret, Some(block)),
            })
        }

        pub(crate) fn verify(
            &self,
            digest: Digest,
            message: &[u8],
            signature: &[u8],
        ) -> Option<()> {
            let signed = output(self.0.size(), |block| {
                self.0.public_decrypt(signature, block, Padding::PKCS1)
            })?;
            (signature.len() == self.0.size() as usize && signed == digest_info(digest, message))
                .then_some(())
        }

        /// Raises a block to the public exponent, with no padding.
        pub(crate) fn raise(&self, base: &[u8]) -> Option<Vec<u8>> {
            output(self.0.size(), |block| {
                self.0.public_encrypt(base, block, Padding::NONE)
            })
        }
    }

    impl Private {
        pub(crate) fn new(key: &PrivateKey) -> Option<Self> {
            Rsa::private_key_from_der(key.to_pkcs1_der().ok()?.as_bytes())
                .ok()
                .map(Self)
        }

        pub(crate) fn decrypt(&self, digest: Digest, sealed: &[u8]) -> Option<Vec<u8>> {
            output(self.0.size(), |block| match digest {
                Digest::Sha1 => self.0.private_decrypt(sealed, block, Padding::PKCS1_OAEP),
                Digest::Sha224 => with_sha224(&self.0, |context| context.decrypt_init())?
                    .decrypt(sealed, Some(block)),
            })
        }

        pub(crate) fn sign(&self, digest: Digest, message: &[u8]) -> Option<Vec<u8>> {
            output(self.0.size(), |block| {
                self.0
                    .private_encrypt(&digest_info(digest, message), block, Padding::PKCS1)
            })
        }

        /// Raises a block to the private exponent, with no padding.
        pub(crate) fn raise(&self, base: &[u8]) -> Option<Vec<u8>> {
            output(self.0.size(), |block| {
                self.0.private_encrypt(base, block, Padding::NONE)
            })
        }
    }
}

#[cfg(all(test, feature = "openssl"))]
mod tests {
    use super::{native, portable};
    use crate::Digest;

    #[test]
    fn each_engine_accepts_what_the_other_makes_and_nothing_else() {
        let key = rsa::PrivateKey::new(&mut rand::rng(), 2048).unwrap();
        let fast = native::Private::new(&key).unwrap();
        let plain = portable::Private::new(&key).unwrap();
        let key = key.to_public_key();
        let fast_public = native::Public::new(&key).unwrap();
        let plain_public = portable::Public::new(&key).unwrap();
        for digest in [Digest::Sha1, Digest::Sha224] {
            let signature = plain.sign(digest, b"job").unwrap();
            assert_eq!(fast.sign(digest, b"job").unwrap(), signature);
            for (message, signature, holds) in [
                (b"job", &signature[..], true),
                (b"jab", &signature, false),
                (b"job", &signature[1..], false),
            ] {
                assert_eq!(
                    fast_public.verify(digest, message, signature).is_some(),
                    holds
                );
                assert_eq!(
                    plain_public.verify(digest, message, signature).is_some(),
                    holds
                );
            }
            assert_eq!(
                plain
                    .decrypt(digest, &fast_public.encrypt(digest, b"key").unwrap())
                    .unwrap(),
                b"key"
            );
            assert_eq!(
                fast.decrypt(digest, &plain_public.encrypt(digest, b"key").unwrap())
                    .unwrap(),
                b"key"
            );
            for junk in [&b""[..], &signature, &[0xff; 256], &[1; 1000]] {
                assert!(fast.decrypt(digest, junk).is_none());
            }
        }
        let power = fast.raise(&[7; 256]).unwrap();
        assert_eq!(plain.raise(&[7; 256]).unwrap(), power);
        assert_eq!(fast_public.raise(&power).unwrap(), [7; 256]);
        assert_eq!(plain_public.raise(&power).unwrap(), [7; 256]);
    }
}
