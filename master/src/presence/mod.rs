//! Who is connected. A minion is present while a connection that carried a valid request of its own
//! stays open. Addresses and grains play no part.

mod masters;
mod roll_call;
mod startup_grace;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_model::{Fields, MinionId};
use tokio_util::sync::CancellationToken;

use masters::Elsewhere;
pub(crate) use masters::keep_in_touch;
pub(crate) use roll_call::call_the_roll;
use startup_grace::StartupGrace;

use crate::jobs::{self, Contact};
use crate::settings::Settings;
use crate::state::{Master, every};

pub(crate) struct Presence {
    startup_grace: Mutex<StartupGrace>,
    /// No list is empty.
    connections: Mutex<BTreeMap<MinionId, Vec<Connection>>>,
    /// The minions that ask for missed jobs, each with when it last asked or lost a connection.
    catching_up: Mutex<HashMap<MinionId, Instant>>,
    /// The accepted ids, at most a second or two out of date.
    expected: Mutex<Arc<[MinionId]>>,
    elsewhere: Mutex<Elsewhere>,
}

#[derive(Clone)]
struct Connection {
    number: u64,
    address: IpAddr,
    opened: Instant,
    heard: Instant,
    close: CancellationToken,
}

/// One connection's part in presence, until it is dropped.
pub(crate) struct ConnectionPresence<'a> {
    presence: &'a Presence,
    connection: Connection,
    /// Usually one, but a proxy can speak for many.
    ids: HashSet<MinionId>,
}

impl Presence {
    pub(crate) fn new() -> Self {
        Self {
            startup_grace: StartupGrace::new(Instant::now()).into(),
            connections: Mutex::default(),
            catching_up: Mutex::default(),
            expected: Mutex::default(),
            elsewhere: Mutex::default(),
        }
    }

    /// Whether, at that time, `id` may only have been waiting to reconnect to a new master.
    pub(crate) fn was_not_back_yet(&self, id: &MinionId, at: Instant) -> bool {
        self.startup_grace.lock().awaited(id, at)
    }

    /// Where `id` connects from, if that connection was already open at `time`.
    pub(crate) fn address_since(&self, id: &MinionId, time: Instant) -> Option<IpAddr> {
        let connections = self.connections.lock();
        let older = connections.get(id)?.iter().find(|one| one.opened < time);
        older.map(|one| one.address)
    }

    pub(crate) fn attend(
        &self,
        number: u64,
        address: IpAddr,
        close: CancellationToken,
    ) -> ConnectionPresence<'_> {
        let connection = Connection {
            number,
            address,
            opened: Instant::now(),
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

    /// Sorted.
    pub(crate) fn ids(&self) -> Vec<MinionId> {
        self.connections.lock().keys().cloned().collect()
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
        self.catching_up.lock().insert(id.clone(), Instant::now());
    }

    /// Whether `id` asks for missed jobs, and has not been out of touch for longer than it takes to reconnect.
    pub(crate) fn may_catch_up(&self, id: &MinionId, settings: &Settings) -> bool {
        let grace = match self.contains(id) {
            true => settings.presence_timeout,
            false => settings.timeout,
        };
        (self.catching_up.lock().get(id)).is_some_and(|seen| seen.elapsed() < grace)
    }

    pub(crate) fn expect(&self, accepted: Arc<[MinionId]>) {
        self.startup_grace.lock().expect(accepted.len());
        *self.expected.lock() = accepted;
    }

    pub(crate) fn expected(&self) -> Arc<[MinionId]> {
        self.expected.lock().clone()
    }

    /// Whether `id` is connected to another master, and not to this one.
    pub(crate) fn is_elsewhere(&self, id: &MinionId) -> bool {
        let is_there = self.elsewhere.lock().contains(id);
        is_there && !self.contains(id)
    }

    pub(crate) fn disconnect(&self, ids: &[MinionId]) {
        let mut connections = self.connections.lock();
        let theirs = ids.iter().filter_map(|id| connections.remove(id)).flatten();
        theirs.for_each(|connection| connection.close.cancel());
    }
}

impl ConnectionPresence<'_> {
    pub(crate) fn heard_from(&mut self, id: &MinionId) {
        if self.ids.insert(id.clone()) {
            self.presence
                .startup_grace
                .lock()
                .welcome(id, Instant::now());
        }
        self.connection.heard = Instant::now();
        let mut connections = self.presence.connections.lock();
        let all = connections.entry(id.clone()).or_default();
        match all
            .iter_mut()
            .find(|one| one.number == self.connection.number)
        {
            Some(this) => this.heard = self.connection.heard,
            None => all.push(self.connection.clone()),
        }
    }

    pub(crate) fn answered_heartbeat(&self) {
        let mut connections = self.presence.connections.lock();
        for id in &self.ids {
            let all = connections.get_mut(id).into_iter().flatten();
            all.filter(|one| one.number == self.connection.number)
                .for_each(|this| this.heard = Instant::now());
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
                }
            }
        }
    }
}

/// Who is present, with the address that they connect from.
///
/// A frozen minion's kernel keeps its connection open, and the TCP transport has no heartbeat. So
/// there, those that have been quiet for `presence_timeout` must first answer a ping.
pub(crate) async fn confirmed(master: &Arc<Master>) -> Vec<(MinionId, IpAddr)> {
    let presence = &master.presence;
    let period = master.settings.presence_timeout;
    let mut quiet = presence.ids();
    quiet.retain(|id| presence.contact(id, period) == Contact::Quiet);
    let silent = jobs::ping(master, quiet).await;
    let connections = presence.connections.lock();
    let present = connections.iter().filter(|(id, _)| !silent.contains(id));
    present
        .filter_map(|(id, all)| Some((id.clone(), all.first()?.address)))
        .collect()
}

/// Salt's `presence_events`.
pub(crate) async fn announce(master: Arc<Master>) {
    let Some(period) = master.settings.presence_events else {
        return;
    };
    let mut timer = every(period);
    let mut before = BTreeSet::new();
    loop {
        timer.tick().await;
        let now = BTreeSet::from_iter(confirmed(&master).await.into_iter().map(|(id, _)| id));
        if now != before {
            let change = Fields::new()
                .with("new", Vec::from_iter(now.difference(&before)))
                .with("lost", Vec::from_iter(before.difference(&now)));
            master.events.fire("salt/presence/change", change);
        }
        let present = Fields::new().with("present", Vec::from_iter(&now));
        master.events.fire("salt/presence/present", present);
        before = now;
    }
}
