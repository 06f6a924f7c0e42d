//! A queue for a reader that may be slow. The writer never waits, and memory stays bounded.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// What an entry costs beside its payload.
const OVERHEAD: usize = 64;

/// The two ends of a queue. `overflow` is cancelled if the reader falls more than `budget` bytes behind.
pub(crate) fn outbox<T>(budget: usize, overflow: CancellationToken) -> (Outbox<T>, Inbox<T>) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let account = Arc::new(Account {
        queued: AtomicUsize::new(0),
        budget,
        overflow,
    });
    (
        Outbox {
            sender,
            account: account.clone(),
        },
        Inbox { receiver, account },
    )
}

struct Account {
    queued: AtomicUsize,
    budget: usize,
    overflow: CancellationToken,
}

pub(crate) struct Outbox<T> {
    sender: mpsc::UnboundedSender<(T, usize)>,
    account: Arc<Account>,
}

pub(crate) struct Inbox<T> {
    receiver: mpsc::UnboundedReceiver<(T, usize)>,
    account: Arc<Account>,
}

impl<T> Outbox<T> {
    pub(crate) fn bytes(&self) -> usize {
        self.account.queued.load(Ordering::Relaxed)
    }

    /// Returns false if the reader is gone or too far behind. It then gets nothing more.
    pub(crate) fn send(&self, item: T, bytes: usize) -> bool {
        let account = &self.account;
        let cost = bytes + OVERHEAD;
        if account.queued.fetch_add(cost, Ordering::Relaxed) > account.budget {
            account.overflow.cancel();
        }
        !account.overflow.is_cancelled() && self.sender.send((item, cost)).is_ok()
    }
}

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self {
            sender: self.sender.clone(),
            account: self.account.clone(),
        }
    }
}

impl<T> Inbox<T> {
    /// `None` after an overflow, once all that came before it has been read.
    pub(crate) async fn next(&mut self) -> Option<T> {
        let (item, cost) = tokio::select! {
            biased;
            Some(entry) = self.receiver.recv() => entry,
            () = self.account.overflow.cancelled() => return None,
        };
        self.account.queued.fetch_sub(cost, Ordering::Relaxed);
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reader_that_falls_behind_is_cut_off_without_a_gap() {
        let (outbox, mut inbox) = outbox(1000, CancellationToken::new());
        assert!(outbox.send("large", 5000));
        assert_eq!(inbox.next().await, Some("large"));
        assert!(outbox.send("a", 600) && outbox.send("b", 600) && !outbox.send("c", 1));
        assert_eq!(inbox.next().await, Some("a"));
        assert!(!outbox.send("d", 1));
        assert_eq!([inbox.next().await, inbox.next().await], [Some("b"), None]);
    }
}
