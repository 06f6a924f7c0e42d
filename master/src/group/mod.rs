//! This master's part in a group: who else is there, where each minion is, and the messages between them.
//!
//! Masters have no connection to each other. Each adds envelopes to one log in the store, and reads all.

mod leases;
mod members;
mod messages;
mod overview;
mod receiving;
mod roll;
mod roll_file;
mod sending;
mod upkeep;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use salt_rs_fleet::group::Group;
use salt_rs_fleet::keys::GroupKeys;
use salt_rs_model::MinionId;
use tokio::sync::Notify;
use tokio::time::Instant;

use members::Members;
pub(crate) use members::RemoteRoute;
pub(crate) use messages::{Link, MemberId, Message, Relay, RelayPart, RelayedReturn};
pub(crate) use overview::{MemberState, Overview, partial};
pub(crate) use roll::{Roll, Standing, own_name};
pub(crate) use roll_file::RollFile;
use sending::{Queue, Sender};

use crate::delivery::Publisher;
use crate::presence::Presence;
use crate::timing::Timing;

/// How often a master that has nothing to say shows that it is there.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// What a master's part in its group rests on.
pub(crate) struct GroupDependencies {
    pub(crate) group: Arc<Group>,
    pub(crate) keys: Arc<GroupKeys>,
    pub(crate) roll_file: RollFile,
    pub(crate) presence: Arc<Presence>,
    pub(crate) publisher: Arc<Publisher>,
    /// Whether this master has jobs or returns that the store may lack.
    pub(crate) has_backlog: Box<dyn Fn() -> bool + Send + Sync>,
}

pub(crate) struct Membership {
    uses: GroupDependencies,
    timing: Timing,
    id: MemberId,
    /// It changes only if another master turns out to have it.
    name: Mutex<String>,
    started: Instant,
    /// The number of the last [roll call](Self::call_the_roll).
    call: AtomicU64,
    members: Mutex<Members>,
    /// `None` until it has been read from the store.
    roll: Mutex<Option<Roll>>,
    /// The count of the store's disruptions that the roll has been told of.
    faults_on_roll: AtomicU64,
    /// When this master last lacked a view of the whole group, and why.
    last_gap: Mutex<Option<(Instant, String)>>,
    queue: Mutex<Queue>,
    sender: tokio::sync::Mutex<Sender>,
    has_news: Notify,
    has_arrivals: Notify,
    /// The leases that this master keeps renewing.
    leases: Mutex<BTreeSet<String>>,
}

impl Membership {
    pub(crate) fn new(name: String, timing: Timing, uses: GroupDependencies) -> Self {
        let id = MemberId(rand::random());
        Self {
            members: Members::new(id, uses.group.timeout() + HEARTBEAT).into(),
            uses,
            timing,
            id,
            name: name.into(),
            started: Instant::now(),
            call: 0.into(),
            roll: Mutex::default(),
            faults_on_roll: 0.into(),
            last_gap: Mutex::default(),
            queue: Mutex::default(),
            sender: Default::default(),
            has_news: Notify::new(),
            has_arrivals: Notify::new(),
            leases: Mutex::default(),
        }
    }

    fn name(&self) -> String {
        self.name.lock().clone()
    }

    /// The roll, once it has been told of the store's last disruption.
    fn roll(&self) -> MutexGuard<'_, Option<Roll>> {
        let mut roll = self.roll.lock();
        let faults = self.uses.group.disruptions();
        if self.faults_on_roll.swap(faults, Ordering::SeqCst) != faults {
            roll.iter_mut().for_each(Roll::note_fault);
        }
        roll
    }

    /// This master's clock, which [`deadline`](Self::deadline) on another master estimates.
    pub(crate) fn clock(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    /// A reading of the clock of `member` that comes no later than `time` from now.
    pub(crate) fn deadline(&self, member: MemberId, time: Duration) -> u64 {
        self.members
            .lock()
            .clock_after(member, time, Instant::now())
    }

    /// Whether this master cannot use the store.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.uses.group.outage().is_some()
    }

    /// The way by which a job can be sent to `id` now, through another master.
    pub(crate) fn route(&self, id: &MinionId) -> Option<RemoteRoute> {
        let route = self.members.lock().route(id, Instant::now());
        route.filter(|_| !self.is_cut_off())
    }

    /// How `id` is connected to another master, at best. It outlasts a short outage of the store.
    pub(crate) fn link(&self, id: &MinionId) -> Option<Link> {
        let members = self.members.lock();
        members
            .links(id, Instant::now())
            .min_by_key(|link| link.is_quiet)
    }

    /// The minions of the other masters, each with its address and whether it is quiet on all of them.
    pub(crate) fn minions(&self) -> BTreeMap<MinionId, (IpAddr, bool)> {
        let mut all = BTreeMap::new();
        for (_, member) in self.members.lock().live(Instant::now()) {
            for (id, (link, _)) in &member.minions {
                all.entry(id.clone()).or_insert((link.address, true)).1 &= link.is_quiet;
            }
        }
        all
    }

    /// Whether minions may still be on their way back to another master, which has just started.
    pub(crate) fn awaits_minions(&self) -> bool {
        let members = self.members.lock();
        members
            .live(Instant::now())
            .any(|(_, it)| it.status.is_starting)
    }

    /// Waits for minions that may have become reachable, and gives them sorted. One task may call this.
    pub(crate) async fn arrivals(&self) -> Vec<MinionId> {
        self.has_arrivals.notified().await;
        Vec::from_iter(std::mem::take(&mut self.members.lock().arrivals))
    }

    /// Has `ids` come out of [`arrivals`](Self::arrivals) within a moment.
    pub(crate) fn try_again(&self, ids: Vec<MinionId>) {
        self.members.lock().arrivals.extend(ids);
    }
}
