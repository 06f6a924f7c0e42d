//! The messages on Salt's event sockets, which Python programs listen to and fire events at.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::{Buf, BytesMut};
use salt_rs_model::{Binary, Config, ConfigError, Fields, Pack, Packed, Scanner};

use crate::interpreter::{Interpreter, PACKAGE_FOLDERS, PACKAGED};

/// The first byte of a map of two entries. A length prefix within the size limit never starts with it.
const MESSAGE_START: u8 = 0x82;
const MAX_SOURCE_BYTES: u64 = 1 << 20;

/// Where Salt's programs look for the sockets of a `master` or a `minion`. They move them when that
/// makes the path much shorter.
pub fn folder(config: &Config, role: &str) -> Result<PathBuf, ConfigError> {
    let sock_dir = format!("/var/run/salt/{role}");
    let cachedir = format!("/var/cache/salt/{role}");
    let length = |name, default: &str| {
        Ok::<_, ConfigError>(config.text(name)?.map_or(default.len(), |text| text.len()))
    };
    if length("sock_dir", &sock_dir)? > length("cachedir", &cachedir)? + 10 {
        return Ok(config
            .under_root_dir("cachedir", &cachedir)?
            .join(".salt-unix"));
    }
    config.under_root_dir("sock_dir", &sock_dir)
}

/// An event as a listener reads it.
pub fn encode(tag: &str, data: &Packed, has_length: bool) -> io::Result<Vec<u8>> {
    let data = data.portable().map_err(io::Error::other)?;
    let body = Binary([tag.as_bytes(), b"\n\n", data.as_bytes()].concat());
    let mut message = Fields::new()
        .with("head", Fields::new())
        .with("body", body)
        .to_msgpack();
    if has_length {
        message.splice(..0, (message.len() as u32).to_be_bytes());
    }
    Ok(message)
}

/// Reads the events that one program fires, in either framing.
#[derive(Default)]
pub struct Decoder {
    /// Where the bytes from the socket go.
    pub received: BytesMut,
    scanner: Scanner,
}

impl Decoder {
    /// The tag and the data of the next event, if all of it has come.
    pub fn next_event(&mut self) -> io::Result<Option<(String, Packed)>> {
        let prefix = match self.received.first() {
            None => return Ok(None),
            Some(&MESSAGE_START) => 0,
            Some(_) => 4,
        };
        let rest = self.received.get(prefix..).unwrap_or_default();
        let Some(length) = self.scanner.scan(rest).map_err(io::Error::other)? else {
            return Ok(None);
        };
        self.received.advance(prefix);
        let message = Packed::new(self.received.split_to(length)).map_err(io::Error::other)?;
        Ok(Some(unpack(&message).ok_or(io::ErrorKind::InvalidData)?))
    }
}

fn unpack(message: &Packed) -> Option<(String, Packed)> {
    let body = message.view().get("body")?.as_bytes()?;
    let end = body.windows(2).position(|pair| pair == b"\n\n")?;
    Some((
        str::from_utf8(&body[..end]).ok()?.into(),
        Packed::new(body[end + 2..].to_vec()).ok()?,
    ))
}

/// Whether the listener `pid` expects a length before each event, as late releases of 3006 do.
///
/// A listener says nothing, so the answer is read from the Salt that its process runs. Without a process
/// that can be looked into, this goes by Salt's own package. It blocks.
pub fn expects_length(pid: Option<i32>) -> bool {
    let process = pid.map(|pid| PathBuf::from(format!("/proc/{pid}")));
    let loaded = process.iter().flat_map(|process| loaded_from(process));
    let beside_program = process.iter().flat_map(|process| {
        let words = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        Interpreter(words.split(['\0', ' ']).next().unwrap_or_default().into()).package_folders()
    });
    let packaged = Interpreter(PACKAGED.into()).package_folders();
    let mut folders = loaded.chain(beside_program).chain(packaged);
    folders
        .find_map(|folder| reads_length(&folder.join("salt")))
        .unwrap_or(false)
}

/// The folders of packages that a process has loaded compiled modules from. Only its own user and
/// root can see that.
fn loaded_from(process: &Path) -> Vec<PathBuf> {
    let maps = fs::read_to_string(process.join("maps")).unwrap_or_default();
    let folder_in = |line: &str| {
        let mut folders = Path::new(&line[line.find('/')?..]).ancestors();
        let is_of_packages =
            |folder: &&Path| PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name));
        folders.find(is_of_packages).map(PathBuf::from)
    };
    let mut folders = Vec::from_iter(maps.lines().filter_map(folder_in));
    folders.dedup();
    folders
}

/// `None` if there is no Salt in the folder `salt`.
fn reads_length(salt: &Path) -> Option<bool> {
    let source = |name: &str| {
        // A user can put anything there, and opening a pipe would never end.
        let path = Some(salt.join(name)).filter(|path| path.is_file())?;
        io::read_to_string(File::open(path).ok()?.take(MAX_SOURCE_BYTES)).ok()
    };
    let uses_old_subscriber = source("utils/event.py")?.contains("ipc.IPCMessageSubscriber");
    Some(uses_old_subscriber && source("transport/ipc.py")?.contains("read_bytes(4)"))
}
