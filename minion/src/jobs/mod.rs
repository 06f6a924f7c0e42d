//! A daemon's jobs, from their arrival until a master has the return.

mod dispatcher;
mod job;
mod journal;
pub(crate) mod listing;
mod own;
mod running;
mod start_order;

use std::io;
use std::path::Path;

use salt_rs_model::{Jid, files};

pub(crate) use dispatcher::Dispatcher;
pub(crate) use journal::Journal;
pub(crate) use running::Running;

/// The jids that name files in `dir`. A folder that does not exist has none.
fn jids_in(dir: &Path) -> io::Result<Vec<Jid>> {
    let entries = files::if_present(fs_err::read_dir(dir))?;
    let mut jids = Vec::new();
    for entry in entries.into_iter().flatten() {
        if let Ok(jid) = Jid::new(&entry?.file_name().to_string_lossy()) {
            jids.push(jid);
        }
    }
    Ok(jids)
}
