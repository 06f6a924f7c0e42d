//! What one master knows of the others and their minions. It is told the time, and does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use salt_rs_model::MinionId;
use tokio::time::Instant;

use super::messages::{Envelope, Link, MemberId, Message, MinionList, Status};
use crate::delivery::Moment;

/// How long a master that was heard is named in this one's envelopes.
const ECHO_TIME: Duration = Duration::from_secs(30);

pub(super) struct Members {
    own: MemberId,
    /// How long a master may be silent and still count as there.
    longest_silence: Duration,
    /// One that has been believed stays for good, so that its envelopes cannot be played again.
    all: BTreeMap<MemberId, Member>,
    /// The minions that may have become reachable since these were last taken.
    pub(super) arrivals: BTreeSet<MinionId>,
    /// Whether another master has asked for the whole list of this one's minions.
    pub(super) is_list_wanted: bool,
}

pub(super) struct Member {
    pub(super) status: Status,
    heard: Instant,
    clock: u64,
    last_number: u64,
    /// Until it has named this master, all that it says could be a recording.
    is_believed: bool,
    pub(super) has_whole_list: bool,
    /// Each of its minions, and since when that has had its subscription.
    pub(super) minions: HashMap<MinionId, (Link, Instant)>,
}

/// One subscription on another master.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RemoteRoute {
    pub(crate) member: MemberId,
    pub(crate) named: Moment,
    /// The number of the key that seals jobs there.
    pub(crate) key_number: u64,
    pub(crate) skips_repeats: bool,
}

impl RemoteRoute {
    pub(crate) fn is_same_subscription(self, other: Self) -> bool {
        (self.member, self.named) == (other.member, other.named)
    }
}

impl Members {
    pub(super) fn new(own: MemberId, longest_silence: Duration) -> Self {
        Self {
            own,
            longest_silence,
            all: BTreeMap::new(),
            arrivals: BTreeSet::new(),
            is_list_wanted: false,
        }
    }

    /// Takes in an envelope, and gives its messages. `None` if it is not to be believed.
    pub(super) fn hear(&mut self, envelope: Envelope, now: Instant) -> Option<Vec<Message>> {
        if envelope.from == self.own {
            return None;
        }
        let member = self.all.entry(envelope.from).or_insert_with(|| Member {
            status: Status::default(),
            heard: now,
            clock: 0,
            last_number: 0,
            is_believed: false,
            has_whole_list: false,
            minions: HashMap::new(),
        });
        if envelope.number <= member.last_number {
            return None;
        }
        member.has_whole_list &= envelope.number == member.last_number + 1;
        member.last_number = envelope.number;
        let was_silent = now - std::mem::replace(&mut member.heard, now) > self.longest_silence;
        member.is_believed |= envelope.status.answer_to(self.own).is_some();
        if !member.is_believed {
            return None;
        }
        member.clock = envelope.clock;
        member.status = envelope.status;
        self.is_list_wanted |= member.status.wants_lists_of.contains(&self.own);
        self.arrivals.extend(member.update(envelope.minions, now));
        if was_silent {
            self.arrivals.extend(member.minions.keys().cloned());
        }
        Some(envelope.messages)
    }

    pub(super) fn is_new_call(&self, envelope: &Envelope) -> bool {
        let known = self.all.get(&envelope.from).map_or(0, |it| it.status.call);
        envelope.from != self.own && envelope.status.call > known
    }

    /// The masters that are there.
    pub(super) fn live(&self, now: Instant) -> impl Iterator<Item = (MemberId, &Member)> {
        let is_live = move |member: &Member| {
            member.is_believed
                && !member.status.is_stopping
                && now - member.heard <= self.longest_silence
        };
        let all = self.all.iter().map(|(id, member)| (*id, member));
        all.filter(move |(_, member)| is_live(member))
    }

    /// Whom this master has heard, and whose lists it needs.
    pub(super) fn echo(&self, now: Instant) -> (Vec<(MemberId, u64)>, Vec<MemberId>) {
        let heard = self.all.iter().filter(|(_, it)| now - it.heard < ECHO_TIME);
        let lacking = self.live(now).filter(|(_, member)| !member.has_whole_list);
        (
            heard.map(|(id, it)| (*id, it.status.call)).collect(),
            lacking.map(|(id, _)| id).collect(),
        )
    }

    /// Frees what is known of masters that have long been silent.
    pub(super) fn forget_silent(&mut self, now: Instant) {
        let longest = ECHO_TIME + self.longest_silence;
        self.all.retain(|_, member| {
            let is_gone = now - member.heard > longest;
            if is_gone {
                member.minions = HashMap::new();
                member.has_whole_list = false;
            }
            member.is_believed || !is_gone
        });
    }

    /// How `id` is connected to each master that is there.
    pub(super) fn links(&self, id: &MinionId, now: Instant) -> impl Iterator<Item = Link> {
        (self.live(now)).filter_map(move |(_, member)| Some(member.minions.get(id)?.0))
    }

    /// The newest subscription of `id`. An older one may be on a master that has just died.
    pub(super) fn route(&self, id: &MinionId, now: Instant) -> Option<RemoteRoute> {
        let routes = self.live(now).filter_map(|(member, known)| {
            let (link, since) = known.minions.get(id)?;
            let route = RemoteRoute {
                member,
                named: link.subscription?,
                key_number: known.status.key_number,
                skips_repeats: link.skips_repeats,
            };
            Some((*since, route))
        });
        routes
            .max_by_key(|(since, _)| *since)
            .map(|(_, route)| route)
    }

    /// A reading of the clock of `member` that comes no later than `time` from now.
    pub(super) fn clock_after(&self, member: MemberId, time: Duration, now: Instant) -> u64 {
        let reading = |it: &Member| it.clock + (now - it.heard + time).as_millis() as u64;
        self.all.get(&member).map_or(0, reading)
    }
}

impl Member {
    /// Gives the minions whose subscriptions are new, or have changed.
    fn update(&mut self, list: MinionList, now: Instant) -> Vec<MinionId> {
        let mut before = HashMap::new();
        let changes = match list {
            MinionList::Changes(changes) => changes,
            MinionList::Whole(all) => {
                self.has_whole_list = true;
                before = std::mem::take(&mut self.minions);
                all.into_iter().map(|(id, link)| (id, Some(link))).collect()
            }
        };
        let mut arrivals = Vec::new();
        for (id, link) in changes {
            let known = self.minions.remove(&id).or_else(|| before.remove(&id));
            let Some(link) = link else { continue };
            let same = known.filter(|(known, _)| known.subscription == link.subscription);
            if same.is_none_or(|(known, _)| known.skips_repeats != link.skips_repeats) {
                arrivals.push(id.clone());
            }
            self.minions
                .insert(id, (link, same.map_or(now, |(_, since)| since)));
        }
        arrivals
    }
}

#[cfg(test)]
mod tests {
    use salt_rs_fleet::Cleared;

    use super::*;

    const OWN: MemberId = MemberId(1);
    const OTHER: MemberId = MemberId(2);
    const SILENCE: Duration = Duration::from_secs(6);

    fn envelope(number: u64, hears: MemberId, minions: MinionList) -> Envelope {
        Envelope {
            from: OTHER,
            number,
            clock: 1000,
            status: Status {
                hears: vec![(hears, 0)],
                ..Status::default()
            },
            minions,
            messages: vec![Message::Clearing(Cleared::Mine, Vec::new())],
        }
    }

    #[test]
    fn a_recording_is_not_believed() {
        let now = Instant::now();
        let mut members = Members::new(OWN, SILENCE);
        let mut is_believed = |number, hears, at| {
            members.forget_silent(at);
            let envelope = envelope(number, hears, MinionList::Changes(Vec::new()));
            members.hear(envelope, at).is_some()
        };
        assert!(
            !is_believed(7, MemberId(9), now),
            "it is for an earlier run"
        );
        assert!(is_believed(8, OWN, now));
        assert!(!is_believed(8, OWN, now));
        assert!(!is_believed(8, OWN, now + Duration::from_hours(48)));
    }

    #[test]
    fn a_lost_envelope_has_the_whole_list_asked_for() {
        let now = Instant::now();
        let id = MinionId::new("web1").unwrap();
        let link = Link {
            address: [127, 0, 0, 1].into(),
            subscription: Some(Moment::default()),
            is_quiet: false,
            skips_repeats: false,
        };
        let mut members = Members::new(OWN, SILENCE);
        members.hear(
            envelope(1, OWN, MinionList::Whole(vec![(id.clone(), link)])),
            now,
        );
        assert_eq!(members.echo(now), (vec![(OTHER, 0)], vec![]));
        assert_eq!(members.route(&id, now).unwrap().member, OTHER);
        assert_eq!(members.route(&id, now + SILENCE * 2), None);
        assert_eq!(members.clock_after(OTHER, SILENCE, now + SILENCE), 13_000);
        members.hear(envelope(3, OWN, MinionList::Changes(Vec::new())), now);
        assert_eq!(members.echo(now).1, [OTHER]);
        members.hear(envelope(4, OWN, MinionList::Whole(Vec::new())), now);
        assert_eq!(
            (members.echo(now).1, members.route(&id, now)),
            (vec![], None)
        );
    }
}
