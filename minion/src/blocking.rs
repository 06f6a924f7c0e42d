//! Keeping blocking work off the async thread.

use std::io;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// Runs work that blocks, off the thread that serves the network.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

/// Like [`blocking`], for work that may never end, and so must not use up the threads that the rest shares.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let (done, result) = oneshot::channel();
    let runtime = Handle::current();
    std::thread::Builder::new()
        .stack_size(8 << 20)
        .spawn(move || {
            let _runtime = runtime.enter();
            let _ = done.send(work());
        })?;
    result.await.map_err(|_| {
        io::Error::other("it met a bug in salt-rs, and the minion's stderr has the details")
    })
}
