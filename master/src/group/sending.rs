//! Adding this master's envelopes to the log. All that is said during one write shares the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use salt_rs_model::MinionId;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::messages::{Envelope, LOG, Link, Message, MinionList, Status};
use super::{HEARTBEAT, Membership, Roll, Standing};
use crate::delivery::Moment;
use crate::presence::Contact;

/// How much waits for a store that is down. Past it, the oldest messages go.
const MAX_QUEUED_BYTES: usize = 128 << 20;
const ENVELOPE_BYTES: usize = 512 << 10;
/// How soon the others hear of a minion that has come or gone.
const LOOK_PERIOD: Duration = Duration::from_millis(100);
/// How soon they hear of one that has gone quiet, which raises no signal.
const QUIET_PERIOD: Duration = Duration::from_secs(4);
/// Several envelopes may ask for the list before the first answer has arrived.
const LIST_PERIOD: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Queue {
    messages: VecDeque<Message>,
    bytes: usize,
    dropped: usize,
}

/// What the others have been told.
#[derive(Default)]
pub(super) struct Sender {
    number: u64,
    status: Status,
    minions: HashMap<MinionId, Link>,
    sent: Option<Instant>,
    listed: Option<Instant>,
    /// When the minions were last looked at, and the counts of changes to them then.
    looked: Option<(Instant, (u64, Moment))>,
}

impl Queue {
    fn pop(&mut self) -> Option<Message> {
        let message = self.messages.pop_front()?;
        self.bytes -= message.bytes();
        Some(message)
    }

    fn take_envelopes_worth(&mut self) -> Vec<Message> {
        if let dropped @ 1.. = std::mem::take(&mut self.dropped) {
            warn!(
                "the other masters miss {dropped} events and messages: the store was behind for too long"
            );
        }
        let left = self.bytes.saturating_sub(ENVELOPE_BYTES);
        std::iter::from_fn(|| (self.bytes > left).then(|| self.pop())?).collect()
    }
}

fn is_older(time: Option<Instant>, age: Duration) -> bool {
    time.is_none_or(|time| time.elapsed() >= age)
}

impl Membership {
    /// Queues a message for the other masters.
    pub(crate) fn post(&self, message: Message) {
        let mut queue = self.queue.lock();
        while queue.bytes > MAX_QUEUED_BYTES && queue.pop().is_some() {
            queue.dropped += 1;
        }
        queue.bytes += message.bytes();
        queue.messages.push_back(message);
        self.has_news.notify_one();
    }

    pub(crate) async fn keep_sending(self: Arc<Self>) {
        let group = &self.uses.group;
        loop {
            group.is_up().await;
            let Some(envelope) = self.next_envelope(&mut *self.sender.lock().await, false) else {
                let _ = timeout(LOOK_PERIOD, self.has_news.notified()).await;
                continue;
            };
            // A write that seemed to fail may have been made. Readers pass over the repeat.
            while group.append(LOG, &envelope).await.is_err() {
                sleep(LOOK_PERIOD).await;
                group.is_up().await;
            }
        }
    }

    /// Sends what is queued, and tells the others not to count on this master.
    pub(crate) async fn say_goodbye(&self) {
        let group = &self.uses.group;
        let sender = &mut *self.sender.lock().await;
        while let Some(envelope) = self.next_envelope(sender, true) {
            if group.append(LOG, &envelope).await.is_err() {
                return;
            }
        }
        if !sender.status.has_backlog {
            let _ = Roll::write(group, &self.name(), Standing::Stopped).await;
        }
    }

    /// `None` if there is nothing to say.
    fn next_envelope(&self, sender: &mut Sender, is_stopping: bool) -> Option<Envelope> {
        let (hears, wants_lists_of) = self.members.lock().echo(Instant::now());
        let status = Status {
            name: self.name(),
            call: self.call.load(Ordering::SeqCst),
            hears,
            wants_lists_of,
            keys_digest: self.uses.keys.digest(),
            key_number: self.uses.publisher.key_number(),
            is_starting: self.uses.presence.is_starting(),
            has_backlog: (self.uses.has_backlog)(),
            is_stopping,
        };
        let changes = self.changes_to_minions(sender, status.hears != sender.status.hears);
        let is_list_wanted = is_older(sender.listed, LIST_PERIOD)
            && std::mem::take(&mut self.members.lock().is_list_wanted);
        let messages = self.queue.lock().take_envelopes_worth();
        let has_news = is_list_wanted || !changes.is_empty() || !messages.is_empty();
        if !has_news && status == sender.status && !is_older(sender.sent, HEARTBEAT) {
            return None;
        }
        let mut minions = MinionList::Changes(changes);
        if is_list_wanted {
            sender.listed = Some(Instant::now());
            minions = MinionList::Whole(sender.minions.clone().into_iter().collect());
        }
        sender.number += 1;
        sender.sent = Some(Instant::now());
        sender.status = status.clone();
        Some(Envelope {
            from: self.id,
            number: sender.number,
            clock: self.clock(),
            status,
            minions,
            messages,
        })
    }

    /// The answer to a roll call `is_urgent`.
    fn changes_to_minions(
        &self,
        sender: &mut Sender,
        is_urgent: bool,
    ) -> Vec<(MinionId, Option<Link>)> {
        let presence = &self.uses.presence;
        let subscribers = self.uses.publisher.subscribers();
        let counts = (presence.changes(), subscribers.now());
        let is_due = |(at, known): (Instant, _)| {
            at.elapsed() >= QUIET_PERIOD
                || known != counts && (is_urgent || at.elapsed() >= LOOK_PERIOD)
        };
        if !sender.looked.is_none_or(is_due) {
            return Vec::new();
        }
        sender.looked = Some((Instant::now(), counts));
        let mut before = std::mem::take(&mut sender.minions);
        let mut changes = Vec::new();
        for (id, address) in presence.addresses() {
            let link = Link {
                address,
                subscription: subscribers.routes(&id).last().map(|route| route.named),
                is_quiet: presence.contact(&id, self.timing.longest_quiet()) != Contact::Beating,
                skips_repeats: presence.may_catch_up(&id),
            };
            if before.remove(&id) != Some(link) {
                changes.push((id.clone(), Some(link)));
            }
            sender.minions.insert(id, link);
        }
        changes.extend(before.into_keys().map(|id| (id, None)));
        changes
    }
}
