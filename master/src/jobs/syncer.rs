//! Syncing the job cache to its disk. All that is asked for during one sync shares the next.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc;

use salt_rs_model::files;
use tokio::sync::oneshot;

/// Past this, one sync of the whole file system is cheaper than one for each path. Below it, that
/// would make a lone return wait for whatever else the host is writing.
#[cfg(target_os = "linux")]
const MOST_SYNCED_SINGLY: usize = 32;

pub(crate) struct Syncer(mpsc::Sender<Request>);

struct Request {
    paths: Vec<PathBuf>,
    done: oneshot::Sender<io::Result<()>>,
}

impl Syncer {
    /// Its thread ends when it is dropped.
    pub(crate) fn start() -> io::Result<Self> {
        let (sender, requests) = mpsc::channel();
        std::thread::Builder::new().spawn(move || serve(&requests))?;
        Ok(Self(sender))
    }

    /// Queues files and folders at once, behind all earlier ones. The future tells when they are on disk.
    pub(crate) fn sync(&self, paths: Vec<PathBuf>) -> impl Future<Output = io::Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        if paths.is_empty() {
            let _ = done.send(Ok(()));
        } else {
            // If the thread is gone, so is `done`, and that is the error.
            let _ = self.0.send(Request { paths, done });
        }
        async { outcome.await.map_err(io::Error::other)? }
    }
}

fn serve(requests: &mpsc::Receiver<Request>) {
    while let Ok(first) = requests.recv() {
        let group = Vec::from_iter([first].into_iter().chain(requests.try_iter()));
        let outcome = sync_all(group.iter().flat_map(|request| &request.paths).collect());
        for request in group {
            let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
            let _ = request.done.send(outcome.as_ref().copied().map_err(copy));
        }
    }
}

/// All are on one file system. One that is gone has expired meanwhile.
fn sync_all(paths: BTreeSet<&PathBuf>) -> io::Result<()> {
    for path in &paths {
        let Some(file) = files::if_present(File::open(path)).map_err(files::naming(path))? else {
            continue;
        };
        #[cfg(target_os = "linux")]
        if paths.len() > MOST_SYNCED_SINGLY {
            return (rustix::fs::syncfs(file).map_err(io::Error::from))
                .map_err(files::naming(path));
        }
        file.sync_all().map_err(files::naming(path))?;
    }
    Ok(())
}
