//! The limits on connections and on the memory that they fill. Past one, those that take the most
//! and have proved the least go first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::metrics::{Limit, Metrics};

/// The open files that are kept back for key files, the job cache, the backend and commands.
const SPARE_FILES: u64 = 1024;
/// What any connection may hold without being counted.
const FREE_BYTES: usize = 16 << 10;
/// The room for unfinished messages on all anonymous connections, and on all authenticated ones.
const BUDGETS: [usize; 2] = [256 << 20, 2 << 30];

/// How much a peer has proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    Silent,
    /// The peer speaks the transport. A subscriber gets no further until it has answered a probe.
    Greeted,
    Authenticated,
}

pub(crate) struct ConnectionLimiter {
    pub(crate) max_connections: usize,
    metrics: Arc<Metrics>,
    budgets: [usize; 2],
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    admitted: u64,
    entries: HashMap<u64, Entry>,
    held: [usize; 2],
}

struct Entry {
    address: IpAddr,
    trust: Trust,
    held: usize,
    close: CancellationToken,
}

impl Entry {
    fn pool(&self) -> usize {
        usize::from(self.trust == Trust::Authenticated)
    }
}

/// One connection's place.
pub(crate) struct ConnectionSlot<'a> {
    limiter: &'a ConnectionLimiter,
    held: usize,
    pub(crate) number: u64,
    pub(crate) address: IpAddr,
    /// Cancelled when the connection must go.
    pub(crate) close: CancellationToken,
}

impl ConnectionLimiter {
    /// Raises the process's limit as far towards `wanted` as it may.
    pub(crate) fn for_open_files(wanted: u64, metrics: Arc<Metrics>) -> Self {
        let mut limit = getrlimit(Resource::Nofile);
        let current = limit.current.unwrap_or(u64::MAX);
        let maximum = limit.maximum.unwrap_or(u64::MAX);
        limit.current = Some(wanted.min(maximum).max(current));
        let _ = setrlimit(Resource::Nofile, limit);
        let files = getrlimit(Resource::Nofile)
            .current
            .map_or(wanted, |files| files.min(wanted));
        let connections = files - SPARE_FILES.min(files / 4);
        info!("taking up to {connections} connections; a minion keeps two");
        Self {
            metrics,
            ..Self::new(connections.try_into().unwrap_or(usize::MAX), BUDGETS)
        }
    }

    fn new(max_connections: usize, budgets: [usize; 2]) -> Self {
        Self {
            max_connections,
            metrics: Metrics::new().into(),
            budgets,
            table: Mutex::default(),
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.table.lock().entries.len()
    }

    pub(crate) fn is_nearly_full(&self) -> bool {
        self.count() + SPARE_FILES as usize > self.max_connections
    }

    pub(crate) fn admit(&self, address: IpAddr, close: CancellationToken) -> ConnectionSlot<'_> {
        let mut table = self.table.lock();
        table.admitted += 1;
        let number = table.admitted;
        let entry = Entry {
            address,
            trust: Trust::Silent,
            held: 0,
            close: close.clone(),
        };
        table.entries.insert(number, entry);
        if table.entries.len() > self.max_connections
            && let Some(address) = table.next_to_drop().and_then(|number| table.evict(number))
        {
            let limit = self.max_connections;
            self.metrics.shed(Limit::Connections);
            warn!("dropped a connection from {address}: at the limit of {limit} (max_open_files)");
        }
        ConnectionSlot {
            limiter: self,
            held: 0,
            number,
            address,
            close,
        }
    }
}

impl Table {
    /// The connection to drop. It is of the address with the most anonymous ones, and there the oldest
    /// silent one, which may be the newcomer. Each authenticated connection excuses one that has greeted,
    /// because a minion's subscription is anonymous at first, and many minions can share an address.
    fn next_to_drop(&self) -> Option<u64> {
        let anonymous = || self.entries.iter().filter(|(_, entry)| entry.pool() == 0);
        let mut counts = HashMap::<_, [usize; 3]>::new();
        for entry in self.entries.values() {
            counts.entry(entry.address).or_default()[entry.trust as usize] += 1;
        }
        let crowding = |[silent, greeted, authenticated]: [usize; 3]| {
            Reverse((
                silent + greeted.saturating_sub(authenticated),
                silent + greeted,
            ))
        };
        let rank = |(number, entry): &(&u64, &Entry)| {
            // Among those that have greeted, the long-standing ones are the minions being served.
            let order = if entry.trust == Trust::Silent {
                **number
            } else {
                !**number
            };
            (crowding(counts[&entry.address]), entry.trust, order)
        };
        anonymous().min_by_key(rank).map(|(number, _)| *number)
    }

    fn evict(&mut self, number: u64) -> Option<IpAddr> {
        let entry = self.entries.remove(&number)?;
        self.held[entry.pool()] -= entry.held;
        entry.close.cancel();
        Some(entry.address)
    }

    fn change(&mut self, number: u64, change: impl FnOnce(&mut Entry)) {
        if let Some(entry) = self.entries.get_mut(&number) {
            self.held[entry.pool()] -= entry.held;
            change(entry);
            self.held[entry.pool()] += entry.held;
        }
    }
}

impl ConnectionSlot<'_> {
    pub(crate) fn promote(&self, trust: Trust) {
        (self.limiter.table.lock())
            .change(self.number, |entry| entry.trust = entry.trust.max(trust));
    }

    /// Says how many bytes of an unfinished message the connection holds.
    pub(crate) fn hold(&mut self, bytes: usize) {
        let held = bytes.saturating_sub(FREE_BYTES);
        if std::mem::replace(&mut self.held, held) == held {
            return;
        }
        let mut table = self.limiter.table.lock();
        table.change(self.number, |entry| entry.held = held);
        for (pool, budget) in self.limiter.budgets.into_iter().enumerate() {
            if table.held[pool] <= budget {
                continue;
            }
            let members = table
                .entries
                .iter()
                .filter(|(_, entry)| entry.pool() == pool);
            let largest = members
                .max_by_key(|(_, entry)| entry.held)
                .map(|(number, _)| *number);
            if let Some(address) = largest.and_then(|number| table.evict(number)) {
                let limit = budget >> 20;
                self.limiter.metrics.shed(Limit::MessageMemory);
                warn!(
                    "dropped a connection from {address}: unfinished messages fill their {limit} MiB"
                );
            }
        }
    }
}

impl Drop for ConnectionSlot<'_> {
    fn drop(&mut self) {
        self.limiter.table.lock().evict(self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit(limiter: &ConnectionLimiter, host: u8, trust: Trust) -> ConnectionSlot<'_> {
        let slot = limiter.admit([10, 0, 0, host].into(), CancellationToken::new());
        slot.promote(trust);
        slot
    }

    fn closed<const N: usize>(slots: [&ConnectionSlot<'_>; N]) -> [bool; N] {
        slots.map(|slot| slot.close.is_cancelled())
    }

    #[test]
    fn a_flood_of_connections_costs_the_address_that_it_comes_from() {
        let limiter = ConnectionLimiter::new(4, BUDGETS);
        let minion = admit(&limiter, 9, Trust::Authenticated);
        let quiet = admit(&limiter, 1, Trust::Silent);
        let flood = [(); 3].map(|()| admit(&limiter, 9, Trust::Greeted));
        assert_eq!(closed(flood.each_ref()), [false, false, true]);
        let newcomer = admit(&limiter, 2, Trust::Silent);
        assert_eq!(closed(flood.each_ref()), [false, true, true]);
        assert_eq!(closed([&minion, &quiet, &newcomer]), [false; 3]);
    }

    #[test]
    fn minions_behind_one_address_keep_their_subscriptions() {
        let limiter = ConnectionLimiter::new(4, BUDGETS);
        let served = [Trust::Authenticated, Trust::Greeted]
            .map(|trust| [(); 2].map(|()| admit(&limiter, 9, trust)));
        assert!(admit(&limiter, 1, Trust::Silent).close.is_cancelled());
        assert_eq!(
            served.each_ref().map(|slots| closed(slots.each_ref())),
            [[false; 2]; 2]
        );
    }

    #[test]
    fn the_largest_unfinished_message_makes_room_for_the_others() {
        let limiter = ConnectionLimiter::new(9, [100, 1000]);
        let mut slots = [Trust::Authenticated, Trust::Greeted, Trust::Greeted]
            .map(|trust| admit(&limiter, 1, trust));
        for (slot, bytes) in slots.iter_mut().zip([900, 90, 20]) {
            slot.hold(FREE_BYTES + bytes);
        }
        assert_eq!(closed(slots.each_ref()), [false, true, false]);
        drop(slots);
        assert_eq!(limiter.table.lock().held, [0, 0]);
    }
}
