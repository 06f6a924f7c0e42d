//! Who is connected. A minion is present while it has a subscription that is known to be its own, or
//! an open connection that carried a valid request of its own. Addresses and grains play no part.

mod elsewhere;
mod startup_grace;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::MinionId;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use elsewhere::Elsewhere;
use startup_grace::StartupGrace;

use crate::timing::Timing;

/// What a minion's connection shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Contact {
    /// The minion has no connection.
    Absent,
    /// The connection has just been lost, but this minion will ask for the job if it comes back.
    Reconnecting,
    /// The connection is open, but nothing has come lately.
    Quiet,
    /// The process at the other end is alive.
    Beating,
}

pub(crate) struct Presence {
    timing: Timing,
    startup_grace: Mutex<StartupGrace>,
    /// The open connections of each present minion.
    connections: Mutex<BTreeMap<MinionId, Vec<Connection>>>,
    /// The minions that ask for missed jobs, each with when it last asked or lost a connection.
    catching_up: Mutex<HashMap<MinionId, Instant>>,
    accepted: Mutex<Arc<[MinionId]>>,
    elsewhere: Mutex<Elsewhere>,
    changes: AtomicU64,
}

#[derive(Clone)]
struct Connection {
    number: u64,
    address: IpAddr,
    heard: Instant,
    close: CancellationToken,
}

/// One connection's part in presence, until it is dropped.
pub(crate) struct ConnectionPresence<'a> {
    presence: &'a Presence,
    connection: Connection,
    /// The minions that it has spoken for. That is usually one, but a proxy speaks for many.
    ids: HashSet<MinionId>,
}

impl Presence {
    pub(crate) fn new(timing: Timing) -> Self {
        Self {
            timing,
            startup_grace: StartupGrace::new(Instant::now()).into(),
            connections: Mutex::default(),
            catching_up: Mutex::default(),
            accepted: Mutex::default(),
            elsewhere: Mutex::default(),
            changes: 0.into(),
        }
    }

    /// A number that changes when a minion comes, goes, or first asks for missed jobs.
    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Ordering::SeqCst)
    }

    fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::SeqCst);
    }

    /// Whether minions may still be on their way back after a start.
    pub(crate) fn is_starting(&self) -> bool {
        self.startup_grace.lock().lasts(Instant::now())
    }

    /// Whether, at that time, `id` may only have been waiting to reconnect to a new master.
    pub(crate) fn was_not_back_yet(&self, id: &MinionId, at: Instant) -> bool {
        self.startup_grace.lock().awaited(id, at)
    }

    /// Follows the connection with this number. `close` ends it if one of its minions is revoked.
    pub(crate) fn track(
        &self,
        number: u64,
        address: IpAddr,
        close: CancellationToken,
    ) -> ConnectionPresence<'_> {
        let connection = Connection {
            number,
            address,
            heard: Instant::now(),
            close,
        };
        ConnectionPresence {
            presence: self,
            connection,
            ids: HashSet::new(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.connections.lock().len()
    }

    pub(crate) fn contains(&self, id: &MinionId) -> bool {
        self.connections.lock().contains_key(id)
    }

    /// The present minions, sorted.
    pub(crate) fn ids(&self) -> Vec<MinionId> {
        self.connections.lock().keys().cloned().collect()
    }

    /// The present minions, sorted, each with the address that it connects from.
    pub(crate) fn addresses(&self) -> Vec<(MinionId, IpAddr)> {
        let connections = self.connections.lock();
        let with_address =
            |(id, all): (&MinionId, &Vec<Connection>)| Some((id.clone(), all.first()?.address));
        connections.iter().filter_map(with_address).collect()
    }

    /// A minion counts as beating if it was heard from within `period`.
    pub(crate) fn contact(&self, id: &MinionId, period: Duration) -> Contact {
        match self.connections.lock().get(id) {
            None => Contact::Absent,
            Some(all) if all.iter().any(|one| one.heard.elapsed() < period) => Contact::Beating,
            Some(_) => Contact::Quiet,
        }
    }

    pub(crate) fn asked_for_jobs(&self, id: &MinionId) {
        let was_known = self.may_catch_up(id);
        self.catching_up.lock().insert(id.clone(), Instant::now());
        if !was_known {
            self.note_change();
        }
    }

    /// Whether `id` asks for missed jobs, and has not been out of touch for longer than it takes to reconnect.
    pub(crate) fn may_catch_up(&self, id: &MinionId) -> bool {
        let grace = if self.contains(id) {
            self.timing.presence_timeout
        } else {
            self.timing.timeout
        };
        (self.catching_up.lock().get(id)).is_some_and(|seen| seen.elapsed() < grace)
    }

    pub(crate) fn set_accepted(&self, accepted: Arc<[MinionId]>) {
        *self.accepted.lock() = accepted;
    }

    /// The accepted ids, sorted, and at most a second or two out of date.
    pub(crate) fn accepted(&self) -> Arc<[MinionId]> {
        self.accepted.lock().clone()
    }

    /// Takes in one reading of who is connected to the other masters.
    pub(crate) fn note_elsewhere(&self, listed: BTreeSet<MinionId>) {
        self.elsewhere.lock().take_in(listed);
    }

    /// Whether `id` is connected to another master, and not to this one.
    pub(crate) fn is_elsewhere(&self, id: &MinionId) -> bool {
        let is_there = self.elsewhere.lock().contains(id);
        is_there && !self.contains(id)
    }

    pub(crate) fn disconnect(&self, ids: &[MinionId]) {
        let mut connections = self.connections.lock();
        let theirs = ids.iter().filter_map(|id| connections.remove(id)).flatten();
        for connection in theirs {
            connection.close.cancel();
        }
        self.note_change();
    }
}

impl ConnectionPresence<'_> {
    pub(crate) fn heard_from(&mut self, id: &MinionId) {
        if self.ids.insert(id.clone()) {
            self.presence
                .startup_grace
                .lock()
                .note_arrival(id, Instant::now());
        }
        self.connection.heard = Instant::now();
        let mut connections = self.presence.connections.lock();
        let all = connections.entry(id.clone()).or_default();
        match all
            .iter_mut()
            .find(|one| one.number == self.connection.number)
        {
            Some(this) => this.heard = self.connection.heard,
            None => {
                all.push(self.connection.clone());
                if all.len() == 1 {
                    self.presence.note_change();
                }
            }
        }
    }

    /// When one of its minions last showed life on another connection.
    pub(crate) fn heard_elsewhere(&self) -> Option<Instant> {
        let connections = self.presence.connections.lock();
        let all = self
            .ids
            .iter()
            .filter_map(|id| connections.get(id))
            .flatten();
        let others = all.filter(|one| one.number != self.connection.number);
        others.map(|one| one.heard).max()
    }

    pub(crate) fn answered_heartbeat(&self) {
        let mut connections = self.presence.connections.lock();
        for id in &self.ids {
            let all = connections.get_mut(id).into_iter().flatten();
            for this in all.filter(|one| one.number == self.connection.number) {
                this.heard = Instant::now();
            }
        }
    }
}

impl Drop for ConnectionPresence<'_> {
    fn drop(&mut self) {
        for id in &self.ids {
            if let Some(seen) = self.presence.catching_up.lock().get_mut(id) {
                *seen = Instant::now();
            }
        }
        let mut connections = self.presence.connections.lock();
        for id in &self.ids {
            if let Some(all) = connections.get_mut(id) {
                all.retain(|one| one.number != self.connection.number);
                if all.is_empty() {
                    connections.remove(id);
                    self.presence.note_change();
                }
            }
        }
    }
}
