//! Learning from one call that none of many folders has changed.
//!
//! The kernel queues an inotify event before the change that caused it returns, so an empty queue
//! proves that there was none.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use salt_rs_model::files;

/// A user gets 128 inotify instances by default, and the cache needs some of them.
const MAX_OPEN: usize = 16;
const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ATTRIB);

static OPEN: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct FolderWatch(OwnedFd);

impl FolderWatch {
    /// `None` if any of `folders` is not local, or a limit is reached.
    pub(super) fn on<'a>(folders: impl Iterator<Item = &'a Path>) -> Option<Self> {
        let watch = Self(inotify::init(CreateFlags::CLOEXEC).ok()?);
        if OPEN.fetch_add(1, Relaxed) >= MAX_OPEN {
            return None;
        }
        for folder in folders {
            files::is_local(folder).ok().filter(|is_local| *is_local)?;
            inotify::add_watch(&watch.0, folder, EVENTS).ok()?;
        }
        Some(watch)
    }

    /// Whether no name has come or gone, and no mode has changed, since the watch began.
    pub(super) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.0) == Ok(0)
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
