//! A Python job that was left running when the minion stopped, as one that upgrades the minion is.
//!
//! While it runs, it holds a lock on a file that starts with its process id, in ten bytes. If its minion has
//! gone, it adds its reply.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use salt_rs_model::{Jid, Packed};
use salt_rs_process::Control;

use super::read_reply;
use crate::functions::Reply;
use crate::state::Minion;

const PID_BYTES: usize = 10;

pub(crate) struct Orphan {
    path: PathBuf,
    file: File,
}

impl Orphan {
    pub(super) fn file(minion: &Minion, jid: &Jid) -> PathBuf {
        let path = minion.settings.own_dir("python-jobs").join(jid.as_str());
        std::path::absolute(&path).unwrap_or(path)
    }

    /// The job `jid`, if Python Salt was running it.
    pub(crate) fn find(minion: &Minion, jid: &Jid) -> Option<Self> {
        let path = Self::file(minion, jid);
        let file = File::open(&path).ok()?;
        Some(Self { path, file })
    }

    /// Waits for its end, and gives its reply if it left one. Meanwhile `control` can signal it.
    pub(crate) fn wait(mut self, control: &Control) -> Option<Reply> {
        let reply = self.read(control);
        let _ = std::fs::remove_file(&self.path);
        read_reply(Packed::new(reply.ok()?).ok()?.view()).ok()
    }

    fn read(&mut self, control: &Control) -> io::Result<Vec<u8>> {
        let mut pid = [0; PID_BYTES];
        self.file.read_exact(&mut pid)?;
        let pid = String::from_utf8_lossy(&pid)
            .trim()
            .parse()
            .map_err(io::Error::other)?;
        // Once the lock is free, the id may be another process's.
        if self.file.try_lock().is_err() {
            let _registration = control.adopt(pid);
            self.file.lock()?;
        }
        let mut reply = Vec::new();
        self.file.read_to_end(&mut reply)?;
        Ok(reply)
    }
}
