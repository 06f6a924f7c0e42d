//! Running disk work off the async threads.

use async_stream::try_stream;
use futures_util::StreamExt;
use salt_rs_cache::{Batches, CacheError, ErrorKind, Location};
use tokio::sync::mpsc;

use crate::batching::Batching;

/// Starts `work` at once. It runs to its end even if the result is dropped.
pub(crate) fn run<T: Send + 'static>(
    location: &Location,
    work: impl FnOnce() -> Result<T, CacheError> + Send + 'static,
) -> impl Future<Output = Result<T, CacheError>> {
    let task = tokio::task::spawn_blocking(work);
    async {
        task.await
            .map_err(|error| location.error(ErrorKind::Other, error))?
    }
}

/// Streams the batches that `work` hands over. Handing over returns false once nobody is listening.
pub(crate) fn stream<T: Send + 'static>(
    location: &Location,
    work: impl FnOnce(&dyn Fn(Vec<T>) -> bool) -> Result<(), CacheError> + Send + 'static,
) -> Batches<'_, T> {
    Box::pin(try_stream! {
        let (sender, mut receiver) = mpsc::channel(2);
        let finished = run(location, move || work(&|batch| sender.blocking_send(batch).is_ok()));
        while let Some(batch) = receiver.recv().await {
            yield batch;
        }
        finished.await?;
    })
}

/// Reads `items` in chunks on several threads. `read` is told where its chunk starts, and `bytes`
/// gives the size of one result.
pub(crate) fn in_parallel<'a, I: Clone + Send + Sync + 'static, T: Send + 'static>(
    location: &'a Location,
    items: &'a [I],
    bytes: fn(&T) -> usize,
    read: impl Fn(usize, &[I]) -> Result<Vec<T>, CacheError> + Clone + Send + 'static,
) -> Batches<'a, T> {
    const LARGEST_CHUNK: usize = 128;
    const IN_FLIGHT: usize = 4;
    let batching = Batching::new(LARGEST_CHUNK);
    let reads = futures_util::stream::iter(batching.ranges(items.len())).map(move |range| {
        let chunk = items[range.clone()].to_vec();
        let read = read.clone();
        let batching = batching.clone();
        run(location, move || {
            read(range.start, &chunk).inspect(|found| batching.note(found.iter().map(bytes)))
        })
    });
    Box::pin(reads.buffer_unordered(IN_FLIGHT))
}
