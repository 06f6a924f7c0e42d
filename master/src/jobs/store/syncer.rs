//! Syncing the job cache to its disk. All that is asked for during one sync shares the next.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use fs_err::File;
use parking_lot::Mutex;
use salt_rs_model::files;
use tokio::sync::oneshot;

/// Past this, one sync of the whole file system is cheaper than one for each path. Below it, that
/// would make a lone return wait for whatever else the host is writing.
#[cfg(target_os = "linux")]
const MOST_SYNCED_SINGLY: usize = 32;

/// Its thread starts with the first request, and ends when this is dropped.
#[derive(Default)]
pub(super) struct Syncer(Mutex<Option<mpsc::Sender<Request>>>);

struct Request {
    paths: Vec<PathBuf>,
    done: oneshot::Sender<Result<(), Arc<io::Error>>>,
}

impl Syncer {
    /// Queues files and folders at once, behind all earlier ones. The future tells when they are on disk.
    pub(super) fn sync(
        &self,
        paths: Vec<PathBuf>,
    ) -> impl Future<Output = Result<(), Arc<io::Error>>> + use<> {
        let (done, outcome) = oneshot::channel();
        let queued = self.queue(Request { paths, done });
        async {
            queued?;
            outcome.await.map_err(io::Error::other)?
        }
    }

    fn queue(&self, request: Request) -> io::Result<()> {
        let mut thread = self.0.lock();
        let sender = match &mut *thread {
            Some(sender) => sender,
            none => {
                let (sender, requests) = mpsc::channel();
                std::thread::Builder::new().spawn(move || serve(&requests))?;
                none.insert(sender)
            }
        };
        // If the thread is gone, so is `done`, and that is the error.
        let _ = sender.send(request);
        Ok(())
    }
}

fn serve(requests: &mpsc::Receiver<Request>) {
    while let Ok(first) = requests.recv() {
        let group = Vec::from_iter([first].into_iter().chain(requests.try_iter()));
        let paths = group.iter().flat_map(|request| &request.paths).collect();
        let outcome = sync_all(paths).map_err(Arc::new);
        for request in group {
            let _ = request.done.send(outcome.clone());
        }
    }
}

/// The paths are on one file system. One that is gone has expired meanwhile.
fn sync_all(paths: BTreeSet<&PathBuf>) -> io::Result<()> {
    for path in &paths {
        let Some(file) = files::if_present(File::open(path))? else {
            continue;
        };
        #[cfg(target_os = "linux")]
        if paths.len() > MOST_SYNCED_SINGLY {
            return Ok(rustix::fs::syncfs(file)?);
        }
        file.sync_all()?;
    }
    Ok(())
}
