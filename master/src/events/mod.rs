//! Events, under Salt's tags. Nothing in the master listens to them, so none can cause a job.

mod bus;

use parking_lot::Mutex;
use salt_rs_model::{Fields, Pack, Packed};
use tokio_util::sync::CancellationToken;
use tracing::warn;

pub(crate) use bus::Bus;

use crate::control::Event;
use crate::outbox::{Inbox, Outbox, outbox};

/// How far a listener may fall behind.
pub(crate) const BACKLOG_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(crate) struct Events(Mutex<Vec<Outbox<Event>>>);

impl Events {
    pub(crate) fn has_listeners(&self) -> bool {
        !self.0.lock().is_empty()
    }

    /// `data` must have no `_stamp`.
    pub(crate) fn fire(&self, tag: &str, data: Fields) {
        if !self.has_listeners() {
            return;
        }
        let stamp = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%S%.6f")
            .to_string();
        match data.with("_stamp", stamp).packed() {
            Ok(data) => self.relay(tag, data),
            Err(error) => warn!("dropped the event {tag}: {error}"),
        }
    }

    fn relay(&self, tag: &str, data: Packed) {
        let bytes = tag.len() + data.as_bytes().len();
        // On the bus, a blank line ends the tag.
        let event = Event {
            tag: tag.replace('\n', "?"),
            data,
        };
        self.0
            .lock()
            .retain(|listener| listener.send(event.clone(), bytes));
    }

    pub(crate) fn listen(&self) -> Inbox<Event> {
        let (outbox, inbox) = outbox(BACKLOG_BYTES, CancellationToken::new());
        self.0.lock().push(outbox);
        inbox
    }
}
