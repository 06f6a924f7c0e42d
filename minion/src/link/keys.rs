//! The minion's key files, under Salt's names.

use std::io::{self, ErrorKind};
use std::path::Path;

use salt_rs_model::{files, text};
use salt_rs_wire::{PrivateKey, PublicKey};

use crate::private;

pub(crate) const OWN_KEY_FILE: &str = "minion.pub";
/// The master's key, as the minion first met it.
pub(crate) const MASTER_KEY_FILE: &str = "minion_master.pub";
const PRIVATE_KEY_FILE: &str = "minion.pem";

pub(crate) fn read_public(path: &Path) -> io::Result<Option<PublicKey>> {
    read(path, PublicKey::from_pem)
}

/// Makes the pair if there is none.
pub(super) fn own_key(pki_dir: &Path, bits: usize) -> io::Result<PrivateKey> {
    private::create_dir(pki_dir)?;
    let private_file = pki_dir.join(PRIVATE_KEY_FILE);
    let public_file = pki_dir.join(OWN_KEY_FILE);
    let key = match read(&private_file, PrivateKey::from_pem)? {
        Some(key) => key,
        None => {
            let key = PrivateKey::generate(bits).map_err(io::Error::other)?;
            let pem = key.to_pem().map_err(io::Error::other)?;
            match files::create_durably(&private_file, pem.as_bytes(), 0o400) {
                // A daemon and a call that start together must end up with one key.
                Err(error)
                    if error.kind() == ErrorKind::AlreadyExists && private_file.is_file() =>
                {
                    return own_key(pki_dir, bits);
                }
                Err(error) => return Err(error),
                Ok(()) => key,
            }
        }
    };
    private::restrict(&private_file)?;
    if read_public(&public_file).ok().flatten().as_ref() != Some(key.public()) {
        write_public(&public_file, key.public())?;
    }
    Ok(key)
}

pub(super) fn write_public(path: &Path, key: &PublicKey) -> io::Result<()> {
    files::replace_durably(path, key.to_pem().as_bytes(), 0o644)
}

fn read<K>(
    path: &Path,
    parse: fn(&str) -> Result<K, salt_rs_wire::InvalidKey>,
) -> io::Result<Option<K>> {
    let text = text::read_if_present(path)?;
    let key = text.map(|text| parse(&text).map_err(io::Error::other));
    key.transpose()
        .map_err(|error| files::error_at(path, error))
}
