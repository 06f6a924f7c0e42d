//! Listing and copying the files under `salt://`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};

use salt_rs_model::{Fields, HashType, View};
use salt_rs_roots::{Contents, FileSource, Listing};

use super::Source;

/// The digest of a file on the file server.
pub(crate) struct Checksum {
    hash: HashType,
    hex: String,
}

impl Checksum {
    pub(crate) fn is_of(&self, file: &File) -> bool {
        self.hash
            .hex_of_stream(file)
            .is_ok_and(|hex| hex == self.hex)
    }
}

impl Source<'_> {
    /// The names of the files that start with `prefix`, as the master gave them.
    pub(crate) fn list(&self, environment: &str, prefix: &str) -> io::Result<Vec<String>> {
        self.names("_file_list", |listing| listing.files, environment, prefix)
    }

    /// Like [`list`](Self::list), for the folders with nothing inside.
    pub(crate) fn list_empty_folders(
        &self,
        environment: &str,
        prefix: &str,
    ) -> io::Result<Vec<String>> {
        self.names(
            "_file_list_emptydirs",
            |listing| listing.empty_folders,
            environment,
            prefix,
        )
    }

    fn names(
        &self,
        command: &str,
        part: fn(Listing) -> BTreeSet<String>,
        environment: &str,
        prefix: &str,
    ) -> io::Result<Vec<String>> {
        if let Some(roots) = self.roots() {
            let Some(snapshot) = roots.snapshot(environment)? else {
                return Ok(Vec::new());
            };
            return Ok(part(snapshot.list(prefix)?).into_iter().collect());
        }
        let answer = self.ask(
            command,
            Fields::new()
                .with("saltenv", environment)
                .with("prefix", prefix),
        )?;
        let names = answer
            .view()
            .as_list()
            .ok_or_else(|| io::Error::other("the master could not list its files"))?;
        Ok(names.filter_map(View::as_str).map(String::from).collect())
    }

    /// The digest of `salt://name`, or `None` if there is no such file.
    pub(crate) fn checksum(&self, environment: &str, name: &str) -> io::Result<Option<Checksum>> {
        if let Some(roots) = self.roots() {
            let Some(contents) = open_local(roots, environment, name)? else {
                return Ok(None);
            };
            let hash = self.minion.settings.hash;
            let hex = hash.hex_of_stream(contents)?;
            return Ok(Some(Checksum { hash, hex }));
        }
        let answer = self.ask("_file_hash", file_request(environment, name))?;
        let answer = answer.view();
        let hash = answer.text("hash_type").and_then(HashType::from_name);
        match hash.zip(answer.text("hsum")) {
            Some((hash, hex)) => Ok(Some(Checksum {
                hash,
                hex: hex.into(),
            })),
            None if answer.is_text("") || answer.as_map().is_some() && !answer.is_truthy() => {
                Ok(None)
            }
            None => Err(io::Error::other(format!(
                "the master gave no digest of salt://{name} that salt-rs can check; see its hash_type and its log"
            ))),
        }
    }

    /// Fills the empty file `to`. The name that a master gives with each chunk is never used.
    pub(crate) fn download(
        &self,
        environment: &str,
        name: &str,
        checksum: &Checksum,
        mut to: &File,
    ) -> io::Result<()> {
        match self.roots() {
            Some(roots) => {
                if let Some(mut contents) = open_local(roots, environment, name)? {
                    io::copy(&mut contents, &mut to)?;
                }
            }
            None => loop {
                let chunk = self.ask(
                    "_serve_file",
                    file_request(environment, name).with("loc", to.stream_position()?),
                )?;
                match chunk.view().get("data").and_then(View::as_bytes) {
                    None | Some([]) => break,
                    Some(data) => to.write_all(data)?,
                }
            },
        }
        to.rewind()?;
        if checksum.is_of(to) {
            to.rewind()
        } else {
            Err(io::Error::other(format!(
                "salt://{name} changed while it was being copied"
            )))
        }
    }
}

/// The contents of a file of a minion that has no master. `None` if there is no such file.
fn open_local(
    source: &dyn FileSource,
    environment: &str,
    name: &str,
) -> io::Result<Option<Box<dyn Contents>>> {
    let Some(snapshot) = source.snapshot(environment)? else {
        return Ok(None);
    };
    let file = snapshot.stat(name)?;
    file.map(|file| file.open()).transpose()
}

/// A leading `|` keeps a master from reading `?saltenv=` in the name.
fn file_request(environment: &str, name: &str) -> Fields {
    let escape = if name.contains('?') || name.starts_with('|') {
        "|"
    } else {
        ""
    };
    Fields::new()
        .with("saltenv", environment)
        .with("path", format!("{escape}{name}"))
}
