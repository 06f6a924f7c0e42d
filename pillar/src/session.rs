//! What every part of one compilation shares.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Map, Value};
use salt_rs_roots::Snapshot;

use crate::deadline::Deadline;
use crate::error::{PillarError, Problem};
use crate::merge::Tree;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::{PillarRequest, guards};

pub(crate) struct Session {
    pub(crate) settings: Arc<Settings>,
    pub(crate) request: PillarRequest,
    pub(crate) scope: Scope,
    pub(crate) deadline: Deadline,
    /// By environment, so that all of one pillar comes from one revision.
    snapshots: Mutex<HashMap<String, Option<Arc<dyn Snapshot>>>>,
    problems: Mutex<Vec<Problem>>,
    /// The [guards] of sources that failed.
    guards: Mutex<Map>,
}

impl Session {
    pub(crate) fn new(settings: Arc<Settings>, request: PillarRequest) -> Self {
        let mut problems = Vec::new();
        let scope = match Scope::of(&settings, &request) {
            Ok(scope) => scope,
            Err(error) => {
                problems.push(Problem::failed("Listing the pillar environments", error));
                Scope::default()
            }
        };
        Self {
            deadline: Deadline::after(settings.timeout),
            snapshots: Mutex::default(),
            problems: Mutex::new(problems),
            guards: Mutex::default(),
            settings,
            request,
            scope,
        }
    }

    /// The files of `environment`, or `None` if there is no such environment.
    pub(crate) fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let mut snapshots = self.snapshots.lock();
        if let Some(snapshot) = snapshots.get(environment) {
            return Ok(snapshot.clone());
        }
        let snapshot = self.settings.files.snapshot(environment)?;
        snapshots.insert(environment.into(), snapshot.clone());
        Ok(snapshot)
    }

    /// Makes the compilation a failure. It goes on, so that the other sources still count.
    pub(crate) fn report(&self, problem: Problem) {
        let mut problems = self.problems.lock();
        if problems.last() != Some(&problem) {
            problems.push(problem);
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        !self.problems.lock().is_empty()
    }

    /// The guards in `lost` hold, unless the pillar sets them itself.
    pub(crate) fn keep_guards(&self, lost: Tree) {
        let found = lost.only(guards::is_guard).to_map().unwrap_or_default();
        for (key, value) in found.into_iter().filter(|(_, value)| value.is_truthy()) {
            self.guards.lock().insert(key, value);
        }
    }

    /// The problems so far, with the data that did render and the guards that were kept.
    pub(crate) fn error(&self, mut rendered: Map) -> PillarError {
        for (key, value) in self.guards.lock().iter() {
            if !rendered.get(key).is_some_and(Value::is_truthy) {
                rendered.insert(key.clone(), value.clone());
            }
        }
        PillarError {
            problems: self.problems.lock().clone(),
            rendered,
            hides_details: self.settings.hides_error_details,
        }
    }
}
