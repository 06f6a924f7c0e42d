//! The jobs that returns are arriving for: whom each was sent to, and who is waiting.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{Jid, MinionId};
use salt_rs_targeting::{Evidence, Published, Target, Verdict};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Answer, Standing};
use crate::outbox::{Inbox, Outbox, outbox};

/// How far a command may fall behind the returns of its job.
pub(crate) const BACKLOG_BYTES: usize = 512 << 20;
/// After this long without a return or a watcher, a job is read from the job cache again.
const MEMORY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct ActiveJobs(Mutex<HashMap<Jid, Entry>>);

#[derive(Clone)]
pub(super) struct Entry {
    /// `None` for the master's own jobs, which are not stored.
    pub(super) recipients: Option<Arc<Recipients>>,
    /// Whether another master may be waiting for its returns.
    pub(super) may_be_foreign: bool,
    watcher: Option<Outbox<Answer>>,
    used: Instant,
}

pub(super) struct Recipients {
    /// The minions that the job was sent to, sorted.
    pub(super) expected: Vec<MinionId>,
    /// `None` if they were given by id.
    pub(super) target: Option<Target>,
}

impl Recipients {
    /// The target, for only these of its minions.
    pub(super) fn limited_to(&self, ids: &[MinionId]) -> Published {
        (self.target.as_ref()).map_or_else(|| Published::ids(ids), |target| target.limited_to(ids))
    }

    pub(super) fn standing(&self, id: &MinionId) -> Standing {
        let could_match = |target: &Target| {
            target
                .verdict(id, &Evidence::default())
                .is_ok_and(|verdict| verdict != Verdict::No)
        };
        match self.expected.binary_search(id) {
            Ok(_) => Standing::Expected,
            Err(_) if self.target.as_ref().is_some_and(could_match) => Standing::Unexpected,
            Err(_) => Standing::Refused,
        }
    }
}

impl Entry {
    pub(super) fn deliver(&self, answer: Answer) {
        if let Some(watcher) = &self.watcher {
            let bytes = answer.value.as_bytes().len();
            watcher.send(answer, bytes);
        }
    }
}

/// The returns of some jobs, in the order they came.
pub(super) struct Watch<'a> {
    active_jobs: &'a ActiveJobs,
    outbox: Outbox<Answer>,
    inbox: Inbox<Answer>,
    jids: Vec<Jid>,
}

impl ActiveJobs {
    pub(super) fn watch(&self) -> Watch<'_> {
        let (outbox, inbox) = outbox(BACKLOG_BYTES, CancellationToken::new());
        Watch {
            active_jobs: self,
            outbox,
            inbox,
            jids: Vec::new(),
        }
    }

    /// Takes returns for a job that has just been stored.
    pub(super) fn open(&self, jid: &Jid, recipients: Arc<Recipients>) {
        let mut entries = self.0.lock();
        let entry = Entry {
            recipients: Some(recipients),
            may_be_foreign: false,
            watcher: entries.remove(jid).and_then(|earlier| earlier.watcher),
            used: Instant::now(),
        };
        entries.insert(jid.clone(), entry);
    }

    /// Watches a job that is [open](Self::open).
    pub(super) fn watch_job(&self, jid: &Jid) -> Watch<'_> {
        let mut watch = self.watch();
        if let Some(entry) = self.0.lock().get_mut(jid) {
            entry.watcher = Some(watch.outbox.clone());
        }
        watch.jids.push(jid.clone());
        watch
    }

    pub(super) fn get(&self, jid: &Jid) -> Option<Entry> {
        let mut entries = self.0.lock();
        let entry = entries.get_mut(jid)?;
        entry.used = Instant::now();
        Some(entry.clone())
    }

    /// Keeps a job for its next returns. It has no `recipients` if it is another master's own.
    pub(super) fn remember(&self, jid: &Jid, recipients: Option<Recipients>) -> Entry {
        let entry = Entry {
            recipients: recipients.map(Arc::new),
            may_be_foreign: true,
            watcher: None,
            used: Instant::now(),
        };
        let mut entries = self.0.lock();
        let known = entries.entry(jid.clone()).or_insert(entry.clone());
        if known.may_be_foreign && known.watcher.is_none() {
            *known = entry;
        }
        known.clone()
    }

    pub(super) fn forget_idle(&self) {
        (self.0.lock()).retain(|_, entry| entry.watcher.is_some() || entry.used.elapsed() < MEMORY);
    }
}

impl Watch<'_> {
    /// Watches a new job of the master's own, and gives it an id.
    pub(super) fn own_job(&mut self) -> Jid {
        let jid = Jid::generate();
        let entry = Entry {
            recipients: None,
            may_be_foreign: false,
            watcher: Some(self.outbox.clone()),
            used: Instant::now(),
        };
        self.active_jobs.0.lock().insert(jid.clone(), entry);
        self.jids.push(jid.clone());
        jid
    }

    /// `None` if the reader has fallen too far behind.
    pub(super) async fn next(&mut self) -> Option<Answer> {
        self.inbox.next().await
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut entries = self.active_jobs.0.lock();
        for jid in &self.jids {
            entries.remove(jid);
        }
    }
}
