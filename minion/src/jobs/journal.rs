//! Which jobs have started, on disk, so that none runs twice and no return is lost.
//!
//! Each has a file named by its jid. Before the job starts, that holds the return to give if the
//! minion dies. Then it holds the real return. Once a master has that, it is empty. The contents are
//! a msgpack map of `format`, `master` and `return`.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use salt_rs_model::{Fields, Jid, Pack, Packed, View, files};
use tracing::{error, warn};

const FORMAT: u32 = 1;
/// How many finished jobs are remembered, of those that have a file and of those that have none.
const REMEMBERED: usize = 10_000;

pub(crate) struct Journal {
    dir: PathBuf,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    seen: HashSet<Jid>,
    /// The finished jobs that have a file, oldest first. They are kept apart from the others, so
    /// that pings and other minions' jobs cannot push them out.
    on_disk: VecDeque<Jid>,
    unsaved: VecDeque<Jid>,
}

/// A return that no master has yet.
pub(crate) struct Undelivered {
    pub(super) jid: Jid,
    pub(super) master: String,
    pub(super) result: Packed,
}

impl Journal {
    /// Reads the journal in `dir`, with the returns that no master has yet. This blocks, as do the
    /// methods that write.
    pub(crate) fn open(dir: PathBuf) -> io::Result<(Self, Vec<Undelivered>)> {
        let mut jids = super::jids_in(&dir)?;
        jids.sort_unstable();
        let journal = Self {
            dir,
            memory: Mutex::default(),
        };
        let mut undelivered = Vec::new();
        for jid in jids {
            journal.is_new(&jid);
            match journal.read(&jid) {
                Ok(Some(record)) => undelivered.push(record),
                Ok(None) => journal.remember(jid),
                Err(error) => error!(
                    "cannot send the return that is saved in {}: {error}",
                    journal.path(&jid).display()
                ),
            }
        }
        Ok((journal, undelivered))
    }

    fn path(&self, jid: &Jid) -> PathBuf {
        self.dir.join(jid.as_str())
    }

    fn read(&self, jid: &Jid) -> io::Result<Option<Undelivered>> {
        let bytes = fs::read(self.path(jid))?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let record = Packed::new(bytes).map_err(io::Error::other)?;
        let view = record.view();
        match (
            view.get("format").and_then(View::as_int),
            view.text("master"),
            view.get("return"),
        ) {
            (Some(FORMAT), Some(master), Some(result)) => Ok(Some(Undelivered {
                jid: jid.clone(),
                master: master.into(),
                result: record.share(result),
            })),
            _ => Err(io::Error::other(format!("it is not in format {FORMAT}"))),
        }
    }

    /// Marks `jid` as seen, and says whether it was new. A new jid must then be passed to
    /// [`finish_unsaved`](Self::finish_unsaved) or [`finish_delivered`](Self::finish_delivered).
    pub(super) fn is_new(&self, jid: &Jid) -> bool {
        self.memory.lock().seen.insert(jid.clone())
    }

    pub(super) fn has_seen(&self, jid: &Jid) -> bool {
        self.memory.lock().seen.contains(jid)
    }

    pub(super) fn save(&self, jid: &Jid, master: &str, result: &Packed) -> io::Result<()> {
        let path = self.path(jid);
        let record = Fields::new().with("format", FORMAT).with("master", master);
        files::replace_durably(&path, &record.with("return", result).to_msgpack(), 0o600)
    }

    /// Notes that a job which never had a file is over.
    pub(super) fn finish_unsaved(&self, jid: Jid) {
        let memory = &mut *self.memory.lock();
        forget_oldest(&mut memory.unsaved, jid, &mut memory.seen);
    }

    /// Notes that a master has the job's return, by emptying its file.
    pub(super) fn finish_delivered(&self, jid: Jid) {
        if let Err(error) = files::if_present(File::create(self.path(&jid))) {
            warn!("cannot note that job {jid} has returned: {error}");
        }
        self.remember(jid);
    }

    fn remember(&self, jid: Jid) {
        let forgotten = {
            let memory = &mut *self.memory.lock();
            forget_oldest(&mut memory.on_disk, jid, &mut memory.seen)
        };
        if let Some(jid) = forgotten {
            let _ = fs::remove_file(self.path(&jid));
        }
    }
}

fn forget_oldest(queue: &mut VecDeque<Jid>, newest: Jid, seen: &mut HashSet<Jid>) -> Option<Jid> {
    queue.push_back(newest);
    if queue.len() <= REMEMBERED {
        return None;
    }
    let oldest = queue.pop_front()?;
    seen.take(&oldest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens() {
        let dir = tempfile::tempdir().unwrap();
        let jid = "20260101000000000000";
        fs::write(
            dir.path().join(jid),
            b"\x83\xa6format\x01\xa6master\xa9salt:4506\xa6return\x81\xa6return\xc3",
        )
        .unwrap();
        let (journal, undelivered) = Journal::open(dir.path().into()).unwrap();
        let [
            Undelivered {
                jid,
                master,
                result,
            },
        ] = &undelivered[..]
        else {
            panic!()
        };
        assert_eq!(
            format!("{master} {:?}", result.view()),
            "salt:4506 {'return': True}"
        );
        assert!(!journal.is_new(jid));
    }

    #[test]
    fn a_job_that_ran_is_known_after_a_restart_and_after_any_number_of_pings() {
        let dir = tempfile::tempdir().unwrap();
        let [closed, damaged] = [(); 2].map(|()| Jid::generate());
        let (journal, _) = Journal::open(dir.path().into()).unwrap();
        journal
            .save(&closed, "salt:4506", &Packed::empty_map())
            .unwrap();
        journal.finish_delivered(closed.clone());
        fs::write(journal.path(&damaged), b"\x83\xa6for").unwrap();

        let (journal, undelivered) = Journal::open(dir.path().into()).unwrap();
        for ping in (0..2 * REMEMBERED).map(|_| Jid::generate()) {
            assert!(journal.is_new(&ping));
            journal.finish_unsaved(ping);
        }
        assert!(undelivered.is_empty() && !journal.is_new(&closed) && !journal.is_new(&damaged));
        assert_eq!(journal.memory.lock().seen.len(), REMEMBERED + 2);
    }
}
