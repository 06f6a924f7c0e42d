//! Writing returns to the group's store. All that come during one write share the next.

use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_cache::group::Row;
use salt_rs_fleet::group::Group;
use tokio::sync::oneshot;

/// Rows, each with whom to tell whether its key was free.
type Batch = Vec<(Row, oneshot::Sender<bool>)>;

pub(super) struct Batcher {
    group: Arc<Group>,
    /// `None` while no task is writing.
    waiting: Mutex<Option<Batch>>,
}

impl Batcher {
    pub(super) fn new(group: Arc<Group>) -> Self {
        let waiting = Mutex::default();
        Self { group, waiting }
    }

    /// Whether the row's key was free. `None` if the store has failed.
    pub(super) async fn insert(self: &Arc<Self>, row: Row) -> Option<bool> {
        let (tell, outcome) = oneshot::channel();
        let start = || {
            tokio::spawn(self.clone().write_all());
            Vec::new()
        };
        self.waiting
            .lock()
            .get_or_insert_with(start)
            .push((row, tell));
        outcome.await.ok()
    }

    async fn write_all(self: Arc<Self>) {
        while let Some(batch) = self.next_batch() {
            let (rows, waiters): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
            let written = self.group.insert(&rows).await.unwrap_or_default();
            for (waiter, was_free) in waiters.into_iter().zip(written) {
                let _ = waiter.send(was_free);
            }
        }
    }

    fn next_batch(&self) -> Option<Batch> {
        let mut waiting = self.waiting.lock();
        let batch = waiting.take().filter(|batch| !batch.is_empty())?;
        *waiting = Some(Vec::new());
        Some(batch)
    }
}
