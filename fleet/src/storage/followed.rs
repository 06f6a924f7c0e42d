//! Something that is made from a bank, and kept in step with it by the backend's change signal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use salt_rs_cache::{Address, Bank, CacheBackend, CacheError, Changes, Watch};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};

#[async_trait]
pub(crate) trait Derived: Send {
    /// After a failure or a cancellation, the next call is given [`Changes::Any`].
    async fn update(
        &mut self,
        cache: &dyn CacheBackend,
        changes: Changes,
    ) -> Result<(), CacheError>;

    /// The only addresses that it is made from, if those are known beforehand.
    fn interest(&mut self) -> Option<Arc<[Address]>> {
        None
    }

    /// Whether it needs an update even if the bank has just been looked at.
    fn is_incomplete(&self) -> bool {
        false
    }
}

pub(crate) struct Followed<T> {
    bank: Bank,
    /// Setting up a watch is wasted on a command that looks once.
    is_watched: bool,
    state: Mutex<State<T>>,
}

struct State<T> {
    value: T,
    watch: Watch,
    /// When the last look began, if it succeeded.
    looked: Option<Instant>,
    /// When the last look ended, if it failed.
    failed: Option<(Instant, CacheError)>,
    read_whole: Instant,
}

impl<T: Derived> Followed<T> {
    pub(crate) fn new(bank: Bank, value: T, is_watched: bool) -> Self {
        let state = State {
            value,
            watch: Watch::default(),
            looked: None,
            failed: None,
            read_whole: Instant::now(),
        };
        Self {
            bank,
            is_watched,
            state: Mutex::new(state),
        }
    }

    /// The value, with every write that ended before `asked`. `prepare` is given it first.
    ///
    /// Callers that wait together share one look, and one failure. So however many ask, the backend
    /// has one request at a time, and an outage costs each of them one timeout.
    pub(crate) async fn current<R>(
        &self,
        cache: &dyn CacheBackend,
        asked: Instant,
        prepare: impl FnOnce(&mut T) -> R,
    ) -> Result<(MappedMutexGuard<'_, T>, R), CacheError> {
        let mut state = self.state.lock().await;
        if let Some((_, error)) = state.failed.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let prepared = prepare(&mut state.value);
        if state.value.is_incomplete() || state.looked.is_none_or(|at| at <= asked) {
            let outcome = self.look(cache, &mut state).await;
            state.failed = outcome
                .as_ref()
                .err()
                .map(|error| (Instant::now(), error.clone()));
            outcome?;
        }
        Ok((MutexGuard::map(state, |state| &mut state.value), prepared))
    }

    /// If the bank was last read whole more than `period` ago, has the next look do that again, and
    /// gives the value to `then`. This is in case a change was never signalled.
    pub(crate) async fn distrust_after(&self, period: Duration, then: impl FnOnce(&mut T)) {
        let mut state = self.state.lock().await;
        if state.read_whole.elapsed() > period {
            state.watch = Watch::default();
            state.looked = None;
            state.read_whole = Instant::now();
            then(&mut state.value);
        }
    }

    async fn look(&self, cache: &dyn CacheBackend, state: &mut State<T>) -> Result<(), CacheError> {
        let began = Instant::now();
        let mut since = std::mem::take(&mut state.watch);
        if let Some(addresses) = state.value.interest() {
            since = since.limited_to(addresses);
        }
        state.looked = None;
        // The watch comes before the read, so a write between the two is reported next time.
        let (changes, watch) = if self.is_watched {
            cache.changes(&self.bank, since).await?
        } else {
            (Changes::Any, since)
        };
        state.value.update(cache, changes).await?;
        state.watch = watch;
        state.looked = Some(began);
        Ok(())
    }
}
