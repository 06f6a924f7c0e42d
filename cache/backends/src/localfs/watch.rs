//! Following a bank's folders with inotify. The kernel queues an event before the write that caused
//! it returns, so an empty queue proves that nothing has changed. Everything here blocks.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use salt_rs_cache::{Address, Bank, Changes};
use salt_rs_model::files;

use super::tree::key_of_file;

const EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);

pub(super) enum Watcher {
    /// The bank had no folder.
    Missing,
    /// The bank holds links, is not local, or has more folders than `fs.inotify.max_user_watches`.
    Unwatchable,
    Following(Folders),
}

pub(super) struct Folders {
    root: PathBuf,
    inotify: OwnedFd,
    /// The device and inode of the top one. No event tells that a folder above it was replaced.
    identity: (u64, u64),
    banks: HashMap<i32, Bank>,
}

pub(super) fn look(root: &Path, bank: &Bank, earlier: Option<Watcher>) -> (Changes, Watcher) {
    let folder = files::if_present(fs::metadata(root.join(bank.as_str())));
    let identity = match (folder, &earlier) {
        (Err(_), _) | (_, Some(Watcher::Unwatchable)) => {
            return (Changes::Any, Watcher::Unwatchable);
        }
        (Ok(None), _) => {
            return (
                Changes::any_unless(matches!(earlier, Some(Watcher::Missing))),
                Watcher::Missing,
            );
        }
        (Ok(Some(folder)), _) => (folder.dev(), folder.ino()),
    };
    if let Some(Watcher::Following(mut folders)) = earlier
        && folders.identity == identity
        && let Some(changed) = folders.drain(bank)
    {
        return (
            Changes::Only(changed.into_iter().collect()),
            Watcher::Following(folders),
        );
    }
    (
        Changes::Any,
        Folders::follow(root, bank, identity).map_or(Watcher::Unwatchable, Watcher::Following),
    )
}

impl Folders {
    fn follow(root: &Path, bank: &Bank, identity: (u64, u64)) -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let mut folders = Self {
            root: root.into(),
            inotify,
            identity,
            banks: HashMap::new(),
        };
        folders.add(bank, &mut drop).map(|()| folders)
    }

    /// Shows `found` each entry that was there before its folder was followed.
    fn add(&mut self, bank: &Bank, found: &mut dyn FnMut(Address)) -> io::Result<()> {
        let path = self.root.join(bank.as_str());
        if !files::is_local(&path)? {
            return Err(io::ErrorKind::Unsupported.into());
        }
        self.banks.insert(
            inotify::add_watch(&self.inotify, &path, EVENTS)?,
            bank.clone(),
        );
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if let Some(name) = entry.file_name().to_str() {
                files::if_present(
                    entry
                        .file_type()
                        .and_then(|kind| self.add_child(bank, name, kind, found)),
                )?;
            }
        }
        Ok(())
    }

    fn add_child(
        &mut self,
        bank: &Bank,
        name: &str,
        kind: fs::FileType,
        found: &mut dyn FnMut(Address),
    ) -> io::Result<()> {
        // What a link leads to can change with no event here.
        if kind.is_symlink() {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if kind.is_dir() {
            return bank
                .child(name)
                .map_or(Ok(()), |child| self.add(&child, found));
        }
        if let Some(key) = key_of_file(name) {
            found(bank.at(key));
        }
        Ok(())
    }

    /// `None` if the events do not tell all.
    fn drain(&mut self, top: &Bank) -> Option<HashSet<Address>> {
        let mut changed = HashSet::new();
        let mut arrivals = HashSet::new();
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let event = match events.next() {
                Err(Errno::AGAIN) => break,
                event => event.ok()?,
            };
            let is = |flags| event.events().intersects(flags);
            // An overflow of the queue belongs to no folder.
            let bank = self.banks.get(&event.wd())?;
            if is(ReadFlags::IGNORED) && bank != top {
                self.banks.remove(&event.wd());
                continue;
            }
            // With no name, the folder itself was moved, unmounted, or given other permissions.
            let Ok(name) = event.file_name()?.to_str() else {
                continue;
            };
            if let Some(key) = key_of_file(name) {
                changed.insert(bank.at(key));
            }
            if is(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                arrivals.insert((bank.clone(), name.to_owned()));
            }
        }
        for (bank, name) in arrivals {
            let metadata = fs::symlink_metadata(self.root.join(bank.as_str()).join(&name));
            let added = metadata.and_then(|file| {
                self.add_child(&bank, &name, file.file_type(), &mut |at| {
                    changed.insert(at);
                })
            });
            files::if_present(added).ok()?;
        }
        Some(changed)
    }
}
