//! The directory tree itself. Everything here blocks.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};
use rustix::io::Errno;
use salt_rs_cache::{
    Address, Bank, Bytes, CacheError, ErrorKind, Key, Listing, Location, Swap, Timestamp, Version,
};
use salt_rs_model::{MsgpackError, Packed, files};
use tempfile::NamedTempFile;

use super::lock;
use crate::{flat_key, links};

const SUFFIX: &str = ".p";
pub(super) const MAX_KEY_BYTES: usize = 255 - SUFFIX.len();
/// The flags for reading a file. Without `NONBLOCK`, opening a named pipe would wait for ever.
const READING: OFlags = OFlags::RDONLY
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

pub(super) struct Tree {
    pub(super) root: PathBuf,
    pub(super) location: Location,
}

/// What a directory entry is to the cache. Anything else, such as a temporary file, is passed over.
enum Child {
    Key(Key),
    Bank(Bank),
}

/// A position among the addresses asked for, and the outcome of reading that file.
pub(super) type FileRead = (usize, Result<Bytes, CacheError>);

impl Tree {
    pub(super) fn new(root: PathBuf) -> Self {
        let location = Location::new("localfs", root.display());
        Self { root, location }
    }

    pub(super) fn read(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        let read = read_file(CWD, &self.path(address), &mut Vec::new());
        if read.is_err() {
            self.check_reachable(top_folder(address.bank()))?;
        }
        self.unless_absent(read, "read", &relative_path(address))
    }

    /// Numbers the addresses from `start`. One file that cannot be read does not stop the rest.
    pub(super) fn read_each(
        &self,
        start: usize,
        addresses: &[Address],
    ) -> Result<Vec<FileRead>, CacheError> {
        // Opening relative to the root spares the kernel most of each path.
        let Some(root) = self.unless_absent(File::open(&self.root), "open", "it")? else {
            return self.check_reachable("").map(|()| Vec::new());
        };
        let mut scratch = Vec::with_capacity(16 << 10);
        let mut found = Vec::new();
        let mut checked = None;
        for (index, address) in (start..).zip(addresses) {
            let path = relative_path(address);
            let read = match read_file(root.as_fd(), path.as_ref(), &mut scratch) {
                Err(error) if is_shortage(&error) => return Err(self.error(error, "read", &path)),
                read => read,
            };
            let top = top_folder(address.bank());
            if read.is_err() && checked.replace(top) != Some(top) {
                self.check_reachable(top)?;
            }
            if let Some(read) = self.unless_absent(read, "read", &path).transpose() {
                found.push((index, read));
            }
        }
        Ok(found)
    }

    /// Fails if a top-level bank, or with `""` the root, is there but cannot be entered. So a link to a
    /// disk that is not mounted is no empty bank, and a loop of links is not a fault of each entry.
    fn check_reachable(&self, top: &str) -> Result<(), CacheError> {
        let path = self.root.join(top);
        let found = fs::metadata(&path);
        if found.is_err() {
            links::check(&path).map_err(|error| self.location.error(ErrorKind::Other, error))?;
        }
        self.unless_absent(found, "open", top).map(drop)
    }

    pub(super) fn modified(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        let metadata = fs::metadata(self.path(address));
        let metadata = self.unless_absent(metadata, "look at", &relative_path(address))?;
        let modified = metadata
            .filter(|file| !file.is_dir())
            .and_then(|file| file.modified().ok());
        Ok(modified.and_then(Timestamp::from_system_time))
    }

    pub(super) fn write(
        &self,
        address: &Address,
        value: &[u8],
        time: Option<Timestamp>,
    ) -> Result<(), CacheError> {
        let staged = self.stage(address, value, time)?;
        let _lock = self.locked(lock::shared)?;
        self.put_in_place(staged, address)
    }

    pub(super) fn write_if(
        &self,
        address: &Address,
        expected: Option<&[u8]>,
        value: &[u8],
    ) -> Result<bool, CacheError> {
        let staged = self.stage(address, value, None)?;
        let _lock = self.locked(lock::exclusive)?;
        if self.read(address)?.as_deref() != expected {
            return Ok(false);
        }
        self.put_in_place(staged, address).map(|()| true)
    }

    pub(super) fn swap(&self, swap: &Swap) -> Result<bool, CacheError> {
        let address = swap.address();
        // Python Salt takes no lock, so only a rename is left to follow the comparison.
        let staged = swap
            .record()
            .map(|record| self.stage(address, &record.value, Some(record.updated)))
            .transpose()?;
        let _lock = self.locked(lock::exclusive)?;
        let version = match self.read(address) {
            Ok(value) => Version::of(value.as_deref(), self.modified(address)?),
            Err(_) if swap.expected() == Version::ABSENT => Version::ABSENT,
            Err(error) => return Err(error),
        };
        match staged {
            _ if version != swap.expected() => Ok(false),
            Some(staged) => self.put_in_place(staged, address).map(|()| true),
            None => self.unlink(address).map(|_| true),
        }
    }

    pub(super) fn remove(&self, address: &Address) -> Result<bool, CacheError> {
        let _lock = self.locked(lock::shared)?;
        self.unlink(address)
    }

    /// Writes a temporary file, which has mode 0600, in the folder of `address`.
    fn stage(
        &self,
        address: &Address,
        value: &[u8],
        time: Option<Timestamp>,
    ) -> Result<NamedTempFile, CacheError> {
        let dir = self.root.join(address.bank().as_str());
        let write = || {
            files::create_dirs(&dir)?;
            let mut file = tempfile::Builder::new().prefix("tmp").tempfile_in(&dir)?;
            file.write_all(value)?;
            if let Some(time) = time.and_then(Timestamp::to_system_time) {
                file.as_file().set_modified(time)?;
            }
            files::give_to_owner_of(&dir, file.as_file())?;
            Ok(file)
        };
        write().map_err(|error| self.error(error, "write", &relative_path(address)))
    }

    fn put_in_place(&self, staged: NamedTempFile, address: &Address) -> Result<(), CacheError> {
        let renamed = staged.persist(self.path(address)).map(drop);
        renamed.map_err(|failed| self.error(failed.error, "write", &relative_path(address)))
    }

    fn locked<T>(&self, lock: fn(&Path) -> io::Result<T>) -> Result<T, CacheError> {
        lock(&self.root).map_err(|error| self.error(error, "lock", lock::FILE))
    }

    /// An emptied directory stays: removing it could fail a Python master's write in progress.
    fn unlink(&self, address: &Address) -> Result<bool, CacheError> {
        let removed = fs::remove_file(self.path(address));
        Ok(self
            .unless_absent(removed, "remove", &relative_path(address))?
            .is_some())
    }

    pub(super) fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        let mut listing = Listing::default();
        for child in self.children(bank)? {
            match child? {
                Child::Key(key) if bank.is_some() => {
                    listing.keys.insert(key);
                }
                Child::Bank(child) if self.holds_entries(&child)? => {
                    listing.banks.insert(child);
                }
                _ => {}
            }
        }
        Ok(listing)
    }

    pub(super) fn holds_entries(&self, bank: &Bank) -> Result<bool, CacheError> {
        let stop_at_first = &mut |found: Option<Address>| match found {
            Some(_) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        };
        Ok(self.visit(bank, stop_at_first)?.is_break())
    }

    pub(super) fn walk(
        &self,
        bank: &Bank,
        send: &dyn Fn(Vec<Address>) -> bool,
    ) -> Result<(), CacheError> {
        let mut batch = Vec::new();
        let mut seen = 0usize;
        let flow = self.visit(bank, &mut |found| {
            batch.extend(found);
            seen += 1;
            if seen.is_multiple_of(1024) && !send(std::mem::take(&mut batch)) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        })?;
        if flow.is_continue() {
            send(batch);
        }
        Ok(())
    }

    /// Shows `visitor` each entry at or below `bank`, and `None` for each directory on the way.
    /// A loop of links ends at the greatest depth that a bank may have.
    pub(super) fn visit(
        &self,
        bank: &Bank,
        visitor: &mut dyn FnMut(Option<Address>) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>, CacheError> {
        for child in self.children(Some(bank))? {
            let flow = match child? {
                Child::Key(key) => visitor(Some(bank.at(key))),
                Child::Bank(child) => self.visit(&child, visitor)?,
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(visitor(None))
    }

    fn children(
        &self,
        bank: Option<&Bank>,
    ) -> Result<impl Iterator<Item = Result<Child, CacheError>>, CacheError> {
        let path = bank.map_or(".", Bank::as_str);
        let entries = self.unless_absent(fs::read_dir(self.root.join(path)), "list", path)?;
        if entries.is_none() {
            self.check_reachable(bank.map_or("", top_folder))?;
        }
        Ok(entries.into_iter().flatten().filter_map(move |entry| {
            let child = entry.and_then(|entry| classify(bank, &entry));
            self.unless_absent(child, "list", path)
                .map(Option::flatten)
                .transpose()
        }))
    }

    fn path(&self, address: &Address) -> PathBuf {
        self.root.join(relative_path(address))
    }

    pub(super) fn unless_absent<T>(
        &self,
        result: io::Result<T>,
        action: &str,
        path: &str,
    ) -> Result<Option<T>, CacheError> {
        use io::ErrorKind::{InvalidFilename, IsADirectory, NotADirectory, NotFound};
        match result.map_err(|error| (error.kind(), error)) {
            Ok(found) => Ok(Some(found)),
            Err((NotFound | IsADirectory | InvalidFilename, _)) => Ok(None),
            // A key's file can be in the way of a bank's name. A file in place of the root is a fault.
            Err((NotADirectory, _)) if self.root.is_dir() => Ok(None),
            Err((_, error)) => Err(self.error(error, action, path)),
        }
    }

    fn error(&self, error: io::Error, action: &str, path: &str) -> CacheError {
        let error = files::without_path(&error);
        let kind = match error.kind() {
            io::ErrorKind::PermissionDenied => ErrorKind::Denied,
            io::ErrorKind::InvalidFilename | io::ErrorKind::IsADirectory => ErrorKind::Rejected,
            // Another process was flushing or filling the same bank, or holds the lock.
            io::ErrorKind::NotFound
            | io::ErrorKind::WouldBlock
            | io::ErrorKind::DirectoryNotEmpty => ErrorKind::Unavailable,
            _ if is_shortage(error) => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        };
        self.location
            .error(kind, format!("cannot {action} {path}: {error}"))
    }
}

/// Whether the process or the disk has run out of something, which is no fault of one file.
fn is_shortage(error: &io::Error) -> bool {
    let shortages = [
        Errno::MFILE,
        Errno::NFILE,
        Errno::NOMEM,
        Errno::NOSPC,
        Errno::DQUOT,
    ];
    Errno::from_io_error(error).is_some_and(|code| shortages.contains(&code))
}

fn top_folder(bank: &Bank) -> &str {
    bank.as_str().split('/').next().unwrap_or_default()
}

fn relative_path(address: &Address) -> String {
    let key = flat_key::encode(address.key());
    [address.bank().as_str(), "/", &key, SUFFIX].concat()
}

fn read_file(dir: BorrowedFd<'_>, path: &Path, scratch: &mut Vec<u8>) -> io::Result<Bytes> {
    let file = File::from(openat(dir, path, READING, Mode::empty())?);
    scratch.clear();
    if file
        .take(Packed::MAX_BYTES as u64 + 1)
        .read_to_end(scratch)?
        > Packed::MAX_BYTES
    {
        return Err(io::Error::other(MsgpackError::TooLarge));
    }
    Ok(Bytes::copy_from_slice(scratch))
}

fn classify(parent: Option<&Bank>, entry: &fs::DirEntry) -> io::Result<Option<Child>> {
    let Ok(name) = entry.file_name().into_string() else {
        return Ok(None);
    };
    let file_type = entry.file_type()?;
    if file_type.is_dir() || file_type.is_symlink() && entry.path().is_dir() {
        let bank = parent.map_or_else(|| Bank::new(&name), |parent| parent.child(&name));
        return Ok(bank.ok().map(Child::Bank));
    }
    Ok(key_of_file(&name).map(Child::Key))
}

pub(super) fn key_of_file(name: &str) -> Option<Key> {
    name.strip_suffix(SUFFIX).and_then(flat_key::decode)
}
