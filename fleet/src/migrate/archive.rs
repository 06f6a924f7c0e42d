//! The format of `cache.export`: lines of JSON, with a header, one record on each, and a trailer.

use base64::prelude::{BASE64_STANDARD, Engine};
use salt_rs_cache::seal::Keyring;
use salt_rs_cache::{Address, Record, Timestamp};
use salt_rs_model::{HashType, Packed};
use serde::{Deserialize, Serialize};

/// The version of an export in clear.
pub(super) const PLAIN: u32 = 1;
/// The version of one in which each value is sealed for its bank and key.
pub(super) const SEALED: u32 = 2;
/// How an export starts, in every version.
pub(super) const MARK: &str = "salt-rs-export";

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    #[serde(rename = "salt-rs-export")]
    pub(super) version: u32,
    #[serde(default)]
    pub(super) layout: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trailer {
    pub(super) records: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Line {
    pub(super) bank: String,
    pub(super) key: String,
    updated: i64,
    value: String,
    sha256: String,
}

impl Line {
    pub(super) fn of(
        address: &Address,
        updated: Timestamp,
        value: &[u8],
        keyring: Option<&Keyring>,
    ) -> Self {
        let place = [address.bank().as_str(), address.key().as_str()];
        let sealed = keyring.map(|keyring| keyring.seal(&place, value));
        let value = sealed.as_deref().unwrap_or(value);
        let mut line = Self {
            bank: address.bank().as_str().into(),
            key: address.key().as_str().into(),
            updated: updated.unix_seconds(),
            value: BASE64_STANDARD.encode(value),
            sha256: String::new(),
        };
        line.sha256 = line.digest();
        line
    }

    fn digest(&self) -> String {
        let Self {
            bank,
            key,
            updated,
            value,
            ..
        } = self;
        HashType::SHA256.hex(format!("{bank}\n{key}\n{updated}\n{value}"))
    }

    pub(super) fn record(&self, keyring: Option<&Keyring>) -> Result<Record, String> {
        if self.sha256 != self.digest() {
            return Err("its checksum is wrong".into());
        }
        let address = Address::new(&self.bank, &self.key).map_err(|error| error.to_string())?;
        let bytes = BASE64_STANDARD
            .decode(&self.value)
            .map_err(|_| "its value is not base64")?;
        let bytes = match keyring {
            Some(keyring) => keyring.open(&[&self.bank, &self.key], bytes.into()),
            None => Ok(bytes.into()),
        };
        let bytes = bytes.map_err(|error| error.to_string())?;
        let value = Packed::new(bytes).map_err(|error| error.to_string())?;
        let updated =
            Timestamp::from_unix_seconds(self.updated).ok_or("its time is out of range")?;
        Ok(Record::dated(address, value.into_bytes(), updated))
    }
}
