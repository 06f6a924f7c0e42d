//! A Unix socket that only root and the master's own user can open.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::files;
use tokio::net::{UnixListener, UnixStream};
use tracing::warn;

/// A listening socket, whose file goes when it is dropped.
pub(super) struct LocalSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl LocalSocket {
    pub(super) fn bind(path: PathBuf) -> Result<Self, FleetError> {
        match listen(&path) {
            Ok(listener) => Ok(Self { listener, path }),
            Err(error) => {
                let context = format!("cannot listen at {} (sock_dir)", path.display());
                Err(FleetErrorKind::Outage.in_context(context, error))
            }
        }
    }

    /// The next connection, and the id of the user at its other end. The file's mode is set only
    /// after the socket exists, so the caller must still check that user.
    pub(super) async fn accept(&self) -> (UnixStream, u32) {
        loop {
            let accepted = self.listener.accept().await;
            match accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream))) {
                Ok((uid, stream)) => return (stream, uid),
                Err(error) => warn!("cannot accept at {}: {error}", self.path.display()),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    if std::os::unix::net::UnixStream::connect(path).is_ok() {
        return Err(io::Error::other("another master is using it"));
    }
    path.parent().map_or(Ok(()), files::create_dirs)?;
    files::if_present(fs::remove_file(path))?;
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(listener)
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
