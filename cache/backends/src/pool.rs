//! The connections to a SQL server. Each serves one request at a time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

const MOST_CONNECTIONS: usize = 8;
/// A firewall may drop a connection that is idle for longer, and tell nobody.
const LONGEST_IDLE: Duration = Duration::from_mins(4);

pub(crate) struct Pool<C> {
    idle: Mutex<Vec<(Instant, C)>>,
    places: Semaphore,
}

/// The right to one connection. Unless that is [given back](Self::give_back), its request has failed or
/// timed out. The idle ones then go too, since they lead to the same server.
pub(crate) struct Turn<'a, C> {
    pool: &'a Pool<C>,
    is_sound: bool,
    _place: Option<SemaphorePermit<'a>>,
}

impl<C> Pool<C> {
    pub(crate) fn new() -> Self {
        Self {
            idle: Mutex::default(),
            places: Semaphore::new(MOST_CONNECTIONS),
        }
    }

    /// Waits for a turn. Without an idle connection, the caller makes one.
    pub(crate) async fn take(&self) -> (Turn<'_, C>, Option<C>) {
        let place = self.places.acquire().await.ok();
        let turn = Turn {
            pool: self,
            is_sound: false,
            _place: place,
        };
        let mut idle = self.idle.lock();
        idle.retain(|(since, _)| since.elapsed() < LONGEST_IDLE);
        (turn, idle.pop().map(|(_, connection)| connection))
    }
}

impl<C> Turn<'_, C> {
    pub(crate) fn give_back(mut self, connection: C) {
        self.pool.idle.lock().push((Instant::now(), connection));
        self.is_sound = true;
    }
}

impl<C> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        if !self.is_sound {
            self.pool.idle.lock().clear();
        }
    }
}
