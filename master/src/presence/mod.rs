//! Who is connected. A minion is present while a connection that carried a valid request of its own
//! stays open. Addresses and grains play no part.

mod roll_call;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_model::{Fields, MinionId};
use tokio_util::sync::CancellationToken;

pub(crate) use roll_call::call_the_roll;

use crate::jobs::{self, Contact};
use crate::state::{Master, every};

#[derive(Default)]
pub(crate) struct Presence {
    /// No list is empty.
    connections: Mutex<BTreeMap<MinionId, Vec<Connection>>>,
    /// The accepted ids, at most a second or two out of date.
    expected: Mutex<Arc<[MinionId]>>,
}

#[derive(Clone)]
struct Connection {
    number: u64,
    address: IpAddr,
    heard: Instant,
    close: CancellationToken,
}

/// One connection's part in presence, until it is dropped.
pub(crate) struct Attendance<'a> {
    presence: &'a Presence,
    connection: Connection,
    /// Usually one, but a proxy can speak for many.
    ids: HashSet<MinionId>,
}

impl Presence {
    pub(crate) fn attend(
        &self,
        number: u64,
        address: IpAddr,
        close: CancellationToken,
    ) -> Attendance<'_> {
        let connection = Connection {
            number,
            address,
            heard: Instant::now(),
            close,
        };
        Attendance {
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

    pub(crate) fn expect(&self, accepted: Vec<MinionId>) {
        *self.expected.lock() = accepted.into();
    }

    pub(crate) fn disconnect(&self, ids: &[MinionId]) {
        let mut connections = self.connections.lock();
        let theirs = ids.iter().filter_map(|id| connections.remove(id)).flatten();
        theirs.for_each(|connection| connection.close.cancel());
    }
}

impl Attendance<'_> {
    pub(crate) fn heard_from(&mut self, id: &MinionId) {
        self.ids.insert(id.clone());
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

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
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
    let (presence, period) = (&master.presence, master.settings.presence_timeout);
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
    let (mut timer, mut before) = (every(period), BTreeSet::new());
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
