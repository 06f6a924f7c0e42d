//! A Unix socket for root and the master's own user.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::files;
use tokio::net::{UnixListener, UnixStream};
use tracing::warn;

/// Its file goes when it is dropped.
pub(crate) struct LocalSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl LocalSocket {
    pub(crate) fn bind(path: PathBuf) -> Result<Self, FleetError> {
        match listen(&path) {
            Ok(listener) => Ok(Self { listener, path }),
            Err(error) => {
                let path = path.display();
                Err(FleetErrorKind::Outage
                    .because(format!("cannot listen at {path} (sock_dir): {error}")))
            }
        }
    }

    pub(crate) async fn accept(&self) -> UnixStream {
        let own = rustix::process::geteuid().as_raw();
        loop {
            match self.listener.accept().await {
                // The mode is set only after the socket exists, so it cannot be the whole guard.
                Ok((stream, _))
                    if stream
                        .peer_cred()
                        .is_ok_and(|c| [0, own].contains(&c.uid())) =>
                {
                    return stream;
                }
                Ok(_) => warn!("refused another user at {}", self.path.display()),
                Err(error) => {
                    warn!("cannot accept at {}: {error}", self.path.display());
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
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
