//! The steps of the simulation, and the record of what was true when.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use salt_rs_fleet::keys::{KeyEdit, KeyState, KeyStore, Transition};
use salt_rs_model::Value;
use salt_rs_targeting::TargetKind;
use tokio::time::{Instant, timeout};

use crate::jobs::{Selector, TargetText};
use crate::keys::KeyAction;
use crate::tests::support::{
    Fault, JobReport, TestMaster, TestMinion, fields, job, key_pair, pass_seconds,
};

/// One thing that happens. Minions are given by number.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// The minion signs in, subscribes and reports its grains.
    Connect(usize),
    Disconnect(usize),
    ChangeGrains {
        minion: usize,
        is_web: bool,
        render_ms: u64,
    },
    SendMine(usize),
    DeleteKey {
        minion: usize,
        tells_master: bool,
    },
    /// Another key is written over the minion's, behind the master's back.
    ReplaceKey(usize),
    AcceptKey(usize),
    CacheFault(Option<Fault>),
    WipeCache,
    KeyStore {
        is_down: bool,
        latency_ms: u64,
    },
    JobStore {
        is_down: bool,
    },
    Job {
        target: TargetChoice,
        seconds: u64,
        reader_leaves_after_ms: Option<u64>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum TargetChoice {
    All,
    Web,
    NotWeb,
}

/// A minion, and what the simulation knows to be true of it.
pub(super) struct Member {
    pub(super) minion: Arc<TestMinion>,
    pub(super) truth: Mutex<Truth>,
}

#[derive(Clone, Default)]
pub(super) struct Truth {
    /// Counts the changes of its grains.
    pub(super) version: u64,
    pub(super) is_web: bool,
    /// Counts every step that touches the minion, its key or its grains.
    pub(super) epoch: u64,
    /// The last epoch that began with a report of its grains which the master answered.
    reported_in: Option<u64>,
    /// Each time that its key came into force or left it.
    pub(super) key_history: Vec<(Instant, bool)>,
    /// Whether its key was deleted by a command, and has not come back.
    pub(super) must_be_purged: bool,
    /// The mine entries that the master acknowledged, and that were not in the cache at that moment.
    pub(super) lost_mine_entries: Vec<String>,
}

/// A job, as its reader saw it.
pub(super) struct SimulatedJob {
    pub(super) target: TargetChoice,
    pub(super) submitted: Instant,
    /// When the reader had the last update, or left.
    pub(super) ended: Instant,
    pub(super) was_read_to_the_end: bool,
    pub(super) report: JobReport,
    /// For each minion that was [settled](Member::settled) from start to end, whether it has the role `web`.
    pub(super) settled: Vec<Option<bool>>,
}

pub(super) struct World {
    pub(super) master: Arc<TestMaster>,
    pub(super) members: Arc<[Member]>,
    pub(super) jobs: Arc<Mutex<Vec<SimulatedJob>>>,
    pub(super) began: Instant,
    wipes: Arc<Mutex<u64>>,
    is_key_store_down: bool,
}

impl Member {
    /// What is true of the minion, if it is connected and the master has answered its latest grains.
    pub(super) fn settled(&self) -> Option<Truth> {
        let truth = self.truth.lock().clone();
        let has_key = truth
            .key_history
            .last()
            .is_some_and(|(_, is_in_force)| *is_in_force);
        (has_key && self.minion.is_connected() && truth.reported_in == Some(truth.epoch))
            .then_some(truth)
    }

    fn next_epoch(&self) -> u64 {
        let mut truth = self.truth.lock();
        truth.epoch += 1;
        truth.epoch
    }

    async fn report(&self, epoch: u64) {
        if self.minion.send_grains().await {
            let mut truth = self.truth.lock();
            truth.reported_in = truth.reported_in.max(Some(epoch));
        }
    }
}

impl World {
    pub(super) async fn new(minions: usize) -> Self {
        let master = TestMaster::start("{}").await;
        let mut members = Vec::new();
        for number in 0..minions {
            let truth = Truth {
                reported_in: Some(0),
                key_history: vec![(Instant::now(), true)],
                ..Truth::default()
            };
            members.push(Member {
                minion: master
                    .enrol(&format!("m{number}"), "{version: 0, role: db}")
                    .await,
                truth: truth.into(),
            });
        }
        Self {
            master: master.into(),
            members: members.into(),
            jobs: Arc::default(),
            began: Instant::now(),
            wipes: Arc::default(),
            is_key_store_down: false,
        }
    }

    pub(super) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    /// Starts `step`. What takes time goes on beside the next steps.
    pub(super) async fn take(&mut self, step: Step) {
        match step {
            Step::Connect(minion) => self.connect(minion),
            Step::Disconnect(minion) => {
                self.members[minion].next_epoch();
                self.members[minion].minion.disconnect();
            }
            Step::ChangeGrains {
                minion,
                is_web,
                render_ms,
            } => self.change_grains(minion, is_web, render_ms),
            Step::SendMine(minion) => self.send_mine(minion),
            Step::DeleteKey {
                minion,
                tells_master,
            } => self.set_key(minion, None, tells_master).await,
            Step::ReplaceKey(minion) => self.set_key(minion, Some(2), false).await,
            Step::AcceptKey(minion) => self.set_key(minion, Some(1), false).await,
            Step::CacheFault(fault) => self.master.cache.set_fault(fault),
            Step::WipeCache => {
                *self.wipes.lock() += 1;
                self.master.cache.wipe();
            }
            Step::KeyStore {
                is_down,
                latency_ms,
            } => {
                self.is_key_store_down = is_down;
                self.master.keys.set_down(is_down);
                self.master
                    .keys
                    .set_latency(Duration::from_millis(latency_ms));
            }
            Step::JobStore { is_down } => self.master.job_store.set_down(is_down),
            Step::Job {
                target,
                seconds,
                reader_leaves_after_ms,
            } => {
                let patience =
                    reader_leaves_after_ms.map_or(Duration::from_hours(1), Duration::from_millis);
                self.submit(target, seconds, patience);
            }
        }
    }

    /// Mends every store, and lets all that is under way come to an end.
    pub(super) async fn settle(&mut self) {
        self.take(Step::CacheFault(None)).await;
        self.take(Step::JobStore { is_down: false }).await;
        self.take(Step::KeyStore {
            is_down: false,
            latency_ms: 0,
        })
        .await;
        pass_seconds(120).await;
    }

    fn connect(&self, number: usize) {
        let members = self.members.clone();
        let epoch = members[number].next_epoch();
        tokio::spawn(async move {
            let member = &members[number];
            if member.minion.connect().await {
                // Half the minions are ours, and half are Python's, which never ask.
                if number.is_multiple_of(2) {
                    member.minion.catch_up().await;
                }
                member.report(epoch).await;
            }
        });
    }

    fn change_grains(&self, number: usize, is_web: bool, render_ms: u64) {
        let members = self.members.clone();
        let member = &members[number];
        let epoch = member.next_epoch();
        let version = {
            let mut truth = member.truth.lock();
            truth.version += 1;
            truth.is_web = is_web;
            truth.version
        };
        let role = if is_web { "web" } else { "db" };
        member.minion.set_grains(&format!(
            "{{version: {version}, role: {role}, render_ms: {render_ms}}}"
        ));
        if member.minion.is_connected() {
            tokio::spawn(async move { members[number].report(epoch).await });
        }
    }

    fn send_mine(&self, number: usize) {
        let members = self.members.clone();
        let master = self.master.clone();
        let wipes = self.wipes.clone();
        let entry = format!("at_{}", self.age().as_millis());
        tokio::spawn(async move {
            let Member { minion, truth } = &members[number];
            let disturbances = || (*wipes.lock(), truth.lock().key_history.len());
            let before = disturbances();
            let answer = minion
                .request("_mine", fields(&format!("data: {{{entry}: true}}")))
                .await;
            let is_acknowledged = answer.is_some_and(|answer| answer.view().is_truthy());
            let is_stored =
                master.cached("mine", minion.id().as_str(), &entry) == Some(Value::Bool(true));
            if is_acknowledged && !is_stored && disturbances() == before {
                truth.lock().lost_mine_entries.push(entry);
            }
        });
    }

    /// Leaves the minion with the accepted key of that number or with none, and with no other.
    async fn set_key(&self, number: usize, key: Option<usize>, tells_master: bool) {
        if self.is_key_store_down {
            return;
        }
        let member = &self.members[number];
        let id = member.minion.id().clone();
        let is_own = key == Some(1);
        {
            let mut truth = member.truth.lock();
            if is_own
                && truth
                    .key_history
                    .last()
                    .is_some_and(|(_, is_in_force)| *is_in_force)
            {
                return;
            }
            truth.epoch += 1;
            truth.key_history.push((Instant::now(), is_own));
            truth.must_be_purged = tells_master;
        }
        let mut edits = Vec::from(KeyState::ALL.map(KeyEdit::Remove));
        edits.extend(
            key.map(|key| KeyEdit::Write(KeyState::Accepted, key_pair(key).public().to_pem())),
        );
        self.master
            .keys
            .transition(Transition::new(&id, edits))
            .await
            .unwrap();
        if tells_master {
            let services = self.master.services;
            let ids = slice::from_ref(&id);
            services
                .revocation
                .keys_changed(KeyAction::Delete, ids)
                .await;
            services.data.queue_purge(ids);
        }
    }

    fn submit(&self, target: TargetChoice, seconds: u64, patience: Duration) {
        let text = match target {
            TargetChoice::All => TargetText::new(TargetKind::Glob, "*"),
            TargetChoice::Web => TargetText::new(TargetKind::Grain, "role:web"),
            TargetChoice::NotWeb => TargetText::new(TargetKind::Compound, "not G@role:web"),
        };
        let mut updates = self.master.submit(job(Selector::Target(text), seconds));
        let members = self.members.clone();
        let jobs = self.jobs.clone();
        let submitted = Instant::now();
        let before = Vec::from_iter(members.iter().map(Member::settled));
        tokio::spawn(async move {
            let mut report = JobReport::default();
            let read = async {
                while let Some(update) = updates.next().await {
                    report.take(update);
                }
            };
            let was_read_to_the_end = timeout(patience, read).await.is_ok();
            drop(updates);
            let still_settled = |(member, before): (&Member, Option<Truth>)| {
                let now = member.settled()?;
                (before?.epoch == now.epoch).then_some(now.is_web)
            };
            jobs.lock().push(SimulatedJob {
                settled: members.iter().zip(before).map(still_settled).collect(),
                ended: Instant::now(),
                target,
                submitted,
                was_read_to_the_end,
                report,
            });
        });
    }
}
