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

/// How much of the [`budget`] all watches have taken.
static TAKEN: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(super) struct FolderWatch {
    inotify: OwnedFd,
    share: usize,
}

/// A quarter of the folders that the user may watch. The rest are left to the cache and to other programs.
fn budget() -> Option<usize> {
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").ok()?;
    Some(limit.trim().parse::<usize>().ok()? / 4)
}

impl FolderWatch {
    /// `None` if any of `folders` is not local, or a limit is reached.
    pub(super) fn on<'a>(folders: impl ExactSizeIterator<Item = &'a Path>) -> Option<Self> {
        let budget = budget()?;
        let watch = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC).ok()?,
            share: folders.len().max(budget / MAX_OPEN),
        };
        if TAKEN.fetch_add(watch.share, Relaxed) + watch.share > budget {
            return None;
        }
        for folder in folders {
            files::is_local(folder).ok().filter(|is_local| *is_local)?;
            inotify::add_watch(&watch.inotify, folder, EVENTS).ok()?;
        }
        Some(watch)
    }

    /// Whether no name has come or gone, and no mode has changed, since the watch began.
    pub(super) fn is_quiet(&self) -> bool {
        rustix::io::ioctl_fionread(&self.inotify) == Ok(0)
    }
}

impl Drop for FolderWatch {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.share, Relaxed);
    }
}
