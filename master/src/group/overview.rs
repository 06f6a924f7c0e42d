//! Whether this master sees the whole group, which decides whether its answers are whole.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use salt_rs_fleet::first_few;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{HEARTBEAT, Membership, Standing};

const LOOK_PERIOD: Duration = Duration::from_millis(5);

/// The group, as one master sees it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    pub(crate) own_name: String,
    pub(crate) members: BTreeMap<String, MemberState>,
    /// Why this master cannot use the store, if it cannot.
    outage: Option<String>,
    /// A gap that was there while the others were asked.
    passing_gap: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum MemberState {
    Up {
        minions: usize,
        has_backlog: bool,
    },
    /// It has died, or is cut off from the store and serves minions that the others cannot reach.
    Silent,
    Stopped {
        /// Whether the store may have lost jobs or returns that only its disk has.
        may_have_backlog: bool,
    },
}

/// The note for an answer that `gap` has made partial.
pub(crate) fn partial(gap: &str) -> String {
    format!("the answer is partial, because {gap}")
}

impl Overview {
    fn names(&self, is_wanted: impl Fn(MemberState) -> bool) -> Option<String> {
        let wanted = self.members.iter().filter(|(_, state)| is_wanted(**state));
        let names = Vec::from_iter(wanted.map(|(name, _)| name));
        (!names.is_empty()).then(|| first_few(&names))
    }

    /// Why a minion that seems absent may not be.
    pub(crate) fn gap(&self) -> Option<String> {
        if let Some(outage) = &self.outage {
            return Some(format!("this master is cut off from its group: {outage}"));
        }
        let silent = self.names(|state| state == MemberState::Silent);
        let gap = silent.map(|names| format!("these masters of the group do not answer: {names}"));
        gap.or_else(|| self.passing_gap.clone())
    }

    /// Why the store may lack jobs or returns.
    pub(crate) fn gap_in_jobs(&self) -> Option<String> {
        let catching_up = || {
            let names = self.names(|it| {
                matches!(
                    it,
                    MemberState::Up {
                        has_backlog: true,
                        ..
                    }
                )
            })?;
            Some(format!(
                "these masters of the group are still catching up: {names}"
            ))
        };
        let stopped = || {
            let names = self.names(|it| {
                it == MemberState::Stopped {
                    may_have_backlog: true,
                }
            })?;
            Some(format!(
                "these masters of the group have been stopped since before the store last failed: {names}"
            ))
        };
        self.gap().or_else(catching_up).or_else(stopped)
    }

    /// Why a minion that is absent may only be waiting for its master.
    pub(crate) fn doubt_about_the_absent(&self) -> Option<String> {
        self.gap().or_else(|| {
            let stopped = self.names(|state| matches!(state, MemberState::Stopped { .. }))?;
            Some(format!("these masters of the group are stopped: {stopped}"))
        })
    }
}

impl Membership {
    /// Waits until each other master has answered, or counts as silent. A master that was cut off a moment
    /// ago still seems to be there, and what it last said may no longer hold.
    pub(crate) async fn call_the_roll(&self) {
        let call = self.call.fetch_add(1, Ordering::SeqCst) + 1;
        self.has_news.notify_one();
        let start = Instant::now();
        loop {
            let late = {
                let members = self.members.lock();
                let mut live = members.live(Instant::now());
                let late = live.find(|(_, it)| it.status.answer_to(self.id) < Some(call));
                late.map(|(_, member)| member.status.name.clone())
            };
            let Some(late) = late.filter(|_| !self.is_cut_off()) else {
                return;
            };
            // It still speaks, but has not read that far.
            if start.elapsed() > 2 * (self.uses.group.timeout() + HEARTBEAT) {
                let gap = format!("the master {late} is far behind its group");
                *self.last_gap.lock() = Some((Instant::now(), gap));
                return;
            }
            sleep(LOOK_PERIOD).await;
        }
    }

    /// The group as it is now, and not as it last seemed.
    pub(crate) async fn confirmed_overview(&self) -> Overview {
        let start = Instant::now();
        let _ = tokio::join!(
            self.call_the_roll(),
            self.uses.group.confirmed_disruptions()
        );
        let mut overview = self.overview();
        overview.passing_gap = self.gap_since(start);
        overview
    }

    pub(super) fn overview(&self) -> Overview {
        let roll = self.roll().clone();
        let state = |(name, standing): (&str, _)| {
            let state = match standing {
                Standing::Stopped | Standing::StoppedBeforeFault => MemberState::Stopped {
                    may_have_backlog: standing == Standing::StoppedBeforeFault,
                },
                Standing::Running | Standing::Left => MemberState::Silent,
            };
            (name.to_owned(), state)
        };
        let mut members = BTreeMap::from_iter(roll.iter().flat_map(|it| it.members()).map(state));
        for (_, member) in self.members.lock().live(Instant::now()) {
            let name = member.status.name.clone();
            if member.has_whole_list {
                let minions = member.minions.len();
                let has_backlog = member.status.has_backlog;
                members.insert(
                    name,
                    MemberState::Up {
                        minions,
                        has_backlog,
                    },
                );
            } else {
                members.entry(name).or_insert(MemberState::Silent);
            }
        }
        let own = MemberState::Up {
            minions: self.uses.presence.count(),
            has_backlog: (self.uses.has_backlog)(),
        };
        members.insert(self.name(), own);
        let outage = self.uses.group.outage().map(|error| error.to_string());
        let unread = || {
            roll.is_none()
                .then(|| "its store has not answered yet".into())
        };
        Overview {
            own_name: self.name(),
            members,
            outage: outage.or_else(unread),
            passing_gap: None,
        }
    }

    /// Why this master has lacked a view of the whole group at some time since `start`, if it has.
    pub(crate) fn gap_since(&self, start: Instant) -> Option<String> {
        let gap = self.overview().gap();
        let mut last = self.last_gap.lock();
        if let Some(gap) = gap {
            *last = Some((Instant::now(), gap));
        }
        last.as_ref()
            .filter(|(at, _)| *at >= start)
            .map(|(_, gap)| gap.clone())
    }
}
