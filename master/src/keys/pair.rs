//! Key pairs on disk: `NAME.pem` and `NAME.pub`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use salt_rs_fleet::{Blame, FleetError};
use salt_rs_model::files;
use salt_rs_wire::PrivateKey;

pub(crate) fn pair_paths(dir: &Path, name: &str) -> [PathBuf; 2] {
    ["pem", "pub"].map(|extension| dir.join(format!("{name}.{extension}")))
}

/// Writes a new pair. It never replaces a private key.
pub fn generate_pair(dir: &Path, name: &str, bits: usize) -> Result<PrivateKey, FleetError> {
    let [private, public] = pair_paths(dir, name);
    let key = PrivateKey::generate(bits).map_err(|error| Blame::Call.because(error))?;
    let pem = key
        .to_pem()
        .map_err(|error| Blame::Operation.because(error))?;
    let write = || {
        // Minions pin the public half, so the private one must outlive a power cut.
        files::create_durably(&private, pem.as_bytes(), 0o400).map_err(files::naming(&private))?;
        files::replace(&public, key.public().to_pem().as_bytes(), 0o644)
            .map_err(files::naming(&public))
    };
    write()
        .map_err(|error| Blame::Operation.because(format!("cannot write a new key: {error}")))?;
    Ok(key)
}

/// Each key file directly in `dir`, by name. A private key stands for its public half.
pub(super) fn public_halves(dir: &Path) -> io::Result<Vec<(String, String)>> {
    let mut found = Vec::new();
    for entry in files::if_present(dir.read_dir())
        .map_err(files::naming(dir))?
        .into_iter()
        .flatten()
    {
        let entry = entry?;
        let (path, name) = (
            entry.path(),
            entry.file_name().to_string_lossy().into_owned(),
        );
        if (name.ends_with(".pub") || name.ends_with(".pem")) && path.is_file() {
            let text = fs::read_to_string(&path).map_err(files::naming(&path))?;
            let public = match name.ends_with(".pem") {
                true => PrivateKey::from_pem(&text)
                    .map(|key| key.public().to_pem())
                    .unwrap_or_default(),
                false => text,
            };
            found.push((name, public));
        }
    }
    found.sort_unstable();
    Ok(found)
}
