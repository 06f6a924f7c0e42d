//! A Unix socket, and the user at the other end of each connection.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::files;
use tokio::net::unix::UCred;
use tokio::net::{UnixListener, UnixStream};
use tracing::warn;

use crate::access::Access;

/// Who can open a socket. Its mode is set only after it exists, so each user must still be checked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OpenTo {
    /// Root and the master's own user.
    Administrators,
    Everyone,
}

impl OpenTo {
    /// Other users get in only where a rule could allow them something.
    pub(super) fn for_rules(access: &Access) -> Self {
        match access.publishers().next() {
            Some(_) => Self::Everyone,
            None => Self::Administrators,
        }
    }
}

/// A listening socket, whose file goes when it is dropped.
pub(super) struct LocalSocket {
    listener: UnixListener,
    /// The same socket, for asking the kernel, which knows of a connection before the runtime does.
    unpolled: net::UnixListener,
    path: PathBuf,
}

impl LocalSocket {
    pub(super) fn bind(path: PathBuf, open_to: OpenTo) -> Result<Self, FleetError> {
        let listeners = listen(&path, open_to)
            .and_then(|unpolled| Ok((UnixListener::from_std(unpolled.try_clone()?)?, unpolled)));
        match listeners {
            Ok((listener, unpolled)) => Ok(Self {
                listener,
                unpolled,
                path,
            }),
            Err(error) => {
                let context = format!("cannot listen at {} (sock_dir)", path.display());
                Err(FleetErrorKind::Outage.in_context(context, error))
            }
        }
    }

    /// The next connection, and who is at its other end.
    pub(super) async fn accept(&self) -> (UnixStream, UCred) {
        loop {
            match self
                .listener
                .accept()
                .await
                .and_then(|(stream, _)| with_peer(stream))
            {
                Ok(client) => return client,
                Err(error) => warn!("cannot accept at {}: {error}", self.path.display()),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// A connection that is waiting now.
    pub(super) fn accept_waiting(&self) -> Option<(UnixStream, UCred)> {
        let (stream, _) = self.unpolled.accept().ok()?;
        stream.set_nonblocking(true).ok()?;
        UnixStream::from_std(stream).and_then(with_peer).ok()
    }
}

fn with_peer(stream: UnixStream) -> io::Result<(UnixStream, UCred)> {
    let peer = stream.peer_cred()?;
    Ok((stream, peer))
}

fn listen(path: &Path, open_to: OpenTo) -> io::Result<net::UnixListener> {
    if net::UnixStream::connect(path).is_ok() {
        return Err(io::Error::other("another master is using it"));
    }
    let folder = path.parent().unwrap_or(path);
    files::create_dirs(folder)?;
    files::if_present(fs::remove_file(path))?;
    let listener = net::UnixListener::bind(path)?;
    listener.set_nonblocking(true)?;
    let mode = match open_to {
        OpenTo::Administrators => 0o600,
        OpenTo::Everyone => files::let_pass(folder).map(|()| 0o666)?,
    };
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    Ok(listener)
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
