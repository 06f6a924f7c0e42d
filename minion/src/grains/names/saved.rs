//! The last answer from DNS, on disk, so that a start need not wait for the next.
//!
//! The file is a msgpack map of `format`, `short`, `fqdn`, `addresses` and `others`. It is only a
//! cache: one that cannot be read or written costs a wait.

use std::path::Path;

use salt_rs_model::{Fields, Pack, Packed, View, files};
use tracing::debug;

use super::Names;

const FORMAT: u32 = 1;

pub(super) fn load(file: &Path) -> Option<Names> {
    let record = Packed::new(std::fs::read(file).ok()?).ok()?;
    let record = Some(record.view())
        .filter(|view| view.get("format").and_then(View::as_int) == Some(FORMAT))?;
    let texts = |name| Some(record.get(name)?.as_list()?.filter_map(View::as_str));
    Some(Names {
        short: record.text("short")?.into(),
        fqdn: record.text("fqdn")?.into(),
        fqdn_addresses: texts("addresses")?
            .filter_map(|text| text.parse().ok())
            .collect(),
        others: texts("others")?.map(String::from).collect(),
    })
}

/// Saves `names` if the file's folder exists, so that reading grains leaves nothing behind on a
/// host with no minion.
pub(super) fn save(file: &Path, names: &Names) {
    if !file.parent().is_some_and(Path::is_dir) || load(file).as_ref() == Some(names) {
        return;
    }
    let addresses = Vec::from_iter(names.fqdn_addresses.iter().map(ToString::to_string));
    let record = Fields::new()
        .with("format", FORMAT)
        .with("short", &names.short)
        .with("fqdn", &names.fqdn)
        .with("addresses", addresses)
        .with("others", &names.others);
    if let Err(error) = files::replace(file, &record.to_msgpack(), 0o600) {
        debug!("cannot save the host's names in {error}");
    }
}
