//! The jobs that have started, and whose returns no master has yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Jid, Map};
use salt_rs_process::Control;

#[derive(Default)]
pub(crate) struct Running(Mutex<BTreeMap<Jid, (Map, Arc<Control>)>>);

/// A job's entry. The job counts as running until this is dropped.
pub(super) struct Entry {
    running: Arc<Running>,
    jid: Jid,
}

impl Running {
    pub(super) fn add(self: &Arc<Self>, jid: &Jid, summary: Map, control: Arc<Control>) -> Entry {
        self.0.lock().insert(jid.clone(), (summary, control));
        Entry {
            running: self.clone(),
            jid: jid.clone(),
        }
    }

    pub(crate) fn jids(&self) -> Vec<Jid> {
        self.0.lock().keys().cloned().collect()
    }

    /// A job's fields, with the process that it is waiting for, or else the minion's.
    pub(crate) fn describe(&self, jid: &Jid) -> Option<Map> {
        let jobs = self.0.lock();
        let (summary, control) = jobs.get(jid)?;
        let mut described = Map::default().with("pid", control.pid() as usize);
        described.extend(summary.iter());
        Some(described)
    }

    pub(crate) fn control(&self, jid: &Jid) -> Option<Arc<Control>> {
        self.0.lock().get(jid).map(|(_, control)| control.clone())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.running.0.lock().remove(&self.jid);
    }
}
