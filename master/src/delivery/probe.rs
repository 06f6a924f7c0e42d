//! The job that finds out whose a subscription is.
//!
//! A stock minion's subscription does not say. So each is sent a harmless job with a secret of its own,
//! and the minion that sends the secret back, in an authenticated request, is at the other end.

use std::collections::{HashMap, VecDeque};
use std::net::IpAddr;

use salt_rs_model::{Fields, Jid};

use super::PING;

const FIRE: &str = "event.fire_master";
const TAG_PREFIX: &str = "salt-rs/subscription/";
/// As many as a `u64` can have. The process id that Salt's `unique_jid` puts in that place has fewer.
const DIGITS: usize = 20;

/// A random number that is sent to one subscription and to no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Secret(u64);

impl Secret {
    pub(super) fn generate() -> Self {
        Self(rand::random())
    }

    /// The secret in the jid of a probe.
    pub(crate) fn in_jid(jid: &str) -> Option<Self> {
        Self::read(jid.split_once('_')?.1)
    }

    /// The secret in the tag of the event that a probe fires.
    pub(crate) fn in_tag(tag: &str) -> Option<Self> {
        Self::read(tag.strip_prefix(TAG_PREFIX)?)
    }

    fn read(digits: &str) -> Option<Self> {
        let number = digits.parse().ok()?;
        (digits.len() == DIGITS).then_some(Self(number))
    }

    fn digits(self) -> String {
        format!("{:0DIGITS$}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Probe {
    pub(super) secret: Secret,
    pub(super) form: Form,
}

/// What a probe runs. Any return will do, so a blackout or a disabled module is no obstacle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Form {
    Ping,
    /// A minion with `pub_ret: False` returns nothing, but can fire an event.
    Event,
    /// Before 3008, a minion that loads neither the function nor `sys` returns nothing, unless the function
    /// is in a list. That is the last resort, because a state run fails if it starts beside such a job.
    ListedEvent,
}

impl Probe {
    /// A new jid each time, because a minion ignores one that it has seen.
    pub(super) fn jid(self) -> Jid {
        let text = format!("{}_{}", Jid::generate(), self.secret.digits());
        Jid::new(&text).expect("both parts have 20 digits")
    }

    pub(super) fn call(self) -> Fields {
        let tag = format!("{TAG_PREFIX}{}", self.secret.digits());
        let event = ["probe", &tag];
        let call = Fields::new().with("__ignore_process_count_max", true);
        match self.form {
            Form::Ping => call.with("fun", PING).with("arg", Vec::<&str>::new()),
            Form::Event => call.with("fun", FIRE).with("arg", &event[..]),
            Form::ListedEvent => call.with("fun", vec![FIRE]).with("arg", vec![&event[..]]),
        }
    }
}

/// The probes that wait to be signed. Addresses take turns, so a flood from one delays no other.
#[derive(Default)]
pub(super) struct ProbeQueue {
    turns: VecDeque<IpAddr>,
    waiting: HashMap<IpAddr, VecDeque<Probe>>,
}

impl ProbeQueue {
    pub(super) fn push(&mut self, address: IpAddr, probe: Probe) {
        let own = self.waiting.entry(address).or_default();
        if own.is_empty() {
            self.turns.push_back(address);
        }
        own.push_back(probe);
    }

    pub(super) fn pop(&mut self) -> Option<Probe> {
        let address = self.turns.pop_front()?;
        let mut own = self.waiting.remove(&address)?;
        let probe = own.pop_front();
        if !own.is_empty() {
            self.turns.push_back(address);
            self.waiting.insert(address, own);
        }
        probe
    }

    pub(super) fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(number: u64) -> Probe {
        Probe {
            secret: Secret(number),
            form: Form::Ping,
        }
    }

    #[test]
    fn only_a_probes_jid_holds_a_secret() {
        for number in [0, 812, u64::MAX] {
            let jid = probe(number).jid();
            assert_eq!(Secret::in_jid(jid.as_str()), Some(Secret(number)));
        }
        assert_eq!(Secret::in_jid("20261225080714615476"), None);
        assert_eq!(Secret::in_jid("20261225080714615476_812"), None);
    }

    #[test]
    fn addresses_take_turns() {
        let mut queue = ProbeQueue::default();
        for (host, number) in [(1, 10), (1, 11), (1, 12), (2, 20)] {
            queue.push(IpAddr::from([10, 0, 0, host]), probe(number));
        }
        let order = Vec::from_iter(std::iter::from_fn(|| queue.pop()));
        assert_eq!(order, [10, 20, 11, 12].map(probe));
        assert!(queue.is_empty());
    }
}
