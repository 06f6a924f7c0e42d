//! The jobs that returns are arriving for: whom each was sent to, and who is waiting.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_model::{Jid, MinionId, View};
use salt_rs_targeting::{Published, Target, TargetKind, Verdict};
use tokio_util::sync::CancellationToken;

use crate::control::{Answer, Standing};
use crate::outbox::{Inbox, Outbox, outbox};
use crate::state::Master;

/// How far a command may fall behind the returns of its job.
pub(crate) const BACKLOG_BYTES: usize = 512 << 20;
/// After this long without a return or a watcher, a job is read from the job cache again.
const MEMORY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct ActiveJobs(Mutex<HashMap<Jid, Entry>>);

#[derive(Clone)]
pub(crate) struct Entry {
    /// `None` for the master's own jobs, which are not stored.
    pub(crate) recipients: Option<Arc<Recipients>>,
    watcher: Option<Outbox<Answer>>,
    used: Instant,
}

pub(crate) struct Recipients {
    /// Sorted.
    pub(super) expected: Vec<MinionId>,
    pub(super) target: Option<Target>,
}

impl Recipients {
    /// The target, for only these of its minions.
    pub(super) fn limited_to(&self, ids: &[MinionId]) -> Published {
        (self.target.as_ref()).map_or_else(|| Published::ids(ids), |target| target.limited_to(ids))
    }

    pub(crate) fn standing(&self, id: &MinionId) -> Standing {
        let could_match = |target: &Target| {
            target
                .verdict(id, &target.no_evidence())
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
    pub(crate) fn deliver(&self, answer: Answer) {
        let bytes = answer.value.as_bytes().len();
        self.watcher
            .as_ref()
            .inspect(|watcher| _ = watcher.send(answer, bytes));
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

    /// The job, even if it was sent before a restart or by a Python master. This blocks.
    pub(crate) fn find(&self, master: &Master, jid: &Jid) -> io::Result<Option<Entry>> {
        if let Some(entry) = self.0.lock().get_mut(jid) {
            entry.used = Instant::now();
            return Ok(Some(entry.clone()));
        }
        let Some(load) = master.job_cache.load(jid)? else {
            return Ok(None);
        };
        let expected = master.job_cache.minions(jid)?;
        let target = stored_target(master, load.view());
        let recipients = Some(Arc::new(Recipients { expected, target }));
        let entry = Entry {
            recipients,
            watcher: None,
            used: Instant::now(),
        };
        Ok(Some(
            self.0.lock().entry(jid.clone()).or_insert(entry).clone(),
        ))
    }

    pub(super) fn forget_idle(&self) {
        (self.0.lock()).retain(|_, entry| entry.watcher.is_some() || entry.used.elapsed() < MEMORY);
    }
}

fn stored_target(master: &Master, load: View<'_>) -> Option<Target> {
    let kind = TargetKind::from_name(load.text("tgt_type").unwrap_or("glob"))?;
    master.minions.parser().parse(kind, load.text("tgt")?).ok()
}

impl Watch<'_> {
    pub(super) fn job(&mut self, recipients: Arc<Recipients>) -> Jid {
        self.open(Some(recipients))
    }

    pub(super) fn own_job(&mut self) -> Jid {
        self.open(None)
    }

    fn open(&mut self, recipients: Option<Arc<Recipients>>) -> Jid {
        let jid = Jid::generate();
        let entry = Entry {
            recipients,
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
        self.jids.iter().for_each(|jid| _ = entries.remove(jid));
    }
}
