//! What every part of one compilation shares.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use salt_rs_model::{ConfigError, Map, Value};
use salt_rs_roots::{FileSource, Snapshot};

use crate::deadline::Deadline;
use crate::error::{PillarError, Problem};
use crate::merge::Tree;
use crate::scope::Scope;
use crate::settings::Settings;
use crate::{PillarRequest, guards};

type Snapshots = Arc<Mutex<HashMap<String, Option<Arc<dyn Snapshot>>>>>;

pub(crate) struct Session {
    pub(crate) settings: Arc<Settings>,
    pub(crate) request: PillarRequest,
    pub(crate) scope: Scope,
    /// What stands for `pillar_roots`.
    pub(crate) pillar_files: Arc<dyn FileSource>,
    /// Where SLS files and templates are looked up.
    files: Arc<dyn FileSource>,
    /// By environment, so that all of one pillar comes from one revision.
    snapshots: Snapshots,

    // The sessions that are nested in this one share the rest.
    state_snapshots: Snapshots,
    pub(crate) deadline: Arc<Deadline>,
    /// How many tags, operators and calls are under way.
    pub(crate) depth: Arc<AtomicUsize>,
    problems: Arc<Mutex<Vec<Problem>>>,
    /// The [guards] of sources that failed.
    guards: Arc<Mutex<Map>>,
    /// What has failed here and may work in Python Salt, which then compiles the whole pillar.
    reasons_for_python: Arc<Mutex<Vec<String>>>,
}

impl Session {
    pub(crate) fn new(settings: Arc<Settings>, request: PillarRequest) -> Self {
        let session = Self {
            deadline: Deadline::after(settings.timeout).into(),
            pillar_files: settings.files.clone(),
            files: settings.files.clone(),
            scope: Scope::default(),
            snapshots: Arc::default(),
            state_snapshots: Arc::default(),
            depth: Arc::default(),
            problems: Arc::default(),
            guards: Arc::default(),
            reasons_for_python: Arc::default(),
            settings,
            request,
        };
        session.with_own_scope()
    }

    /// A session for a pillar tree of its own, whose one `environment` is in `files`.
    pub(crate) fn for_tree(&self, files: Arc<dyn FileSource>, environment: &str) -> Arc<Self> {
        let mut nested = self.nested(files.clone());
        nested.pillar_files = files;
        nested.request.saltenv = Some(environment.into());
        nested.request.pillarenv = self.scope.pillarenv.clone();
        nested.request.overrides = Map::default();
        nested.with_own_scope().into()
    }

    /// A session for a template that is no pillar file, and so imports from `salt://`.
    pub(crate) fn for_state_files(&self) -> Result<Arc<Self>, ConfigError> {
        let mut nested = self.nested(self.settings.state_files()?);
        nested.snapshots = self.state_snapshots.clone();
        Ok(nested.into())
    }

    fn nested(&self, files: Arc<dyn FileSource>) -> Self {
        Self {
            settings: self.settings.clone(),
            request: self.request.clone(),
            scope: self.scope.clone(),
            pillar_files: self.pillar_files.clone(),
            files,
            snapshots: Arc::default(),
            state_snapshots: self.state_snapshots.clone(),
            deadline: self.deadline.clone(),
            depth: self.depth.clone(),
            problems: self.problems.clone(),
            guards: self.guards.clone(),
            reasons_for_python: self.reasons_for_python.clone(),
        }
    }

    fn with_own_scope(mut self) -> Self {
        self.scope =
            Scope::of(&self.settings, &*self.files, &self.request).unwrap_or_else(|error| {
                self.report(Problem::failed("Listing the pillar environments", error));
                Scope::default()
            });
        self
    }

    /// The files of `environment`, or `None` if there is no such environment.
    pub(crate) fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let mut snapshots = self.snapshots.lock();
        if let Some(snapshot) = snapshots.get(environment) {
            return Ok(snapshot.clone());
        }
        let snapshot = self.files.snapshot(environment)?;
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

    /// Has the whole pillar compiled by Python Salt, if there is one.
    pub(crate) fn try_in_python(&self, reason: impl ToString) {
        if self.request.python.is_some() {
            self.reasons_for_python.lock().push(reason.to_string());
        }
    }

    pub(crate) fn reasons_for_python(&self) -> Vec<String> {
        self.reasons_for_python.lock().clone()
    }

    /// Whether Python Salt is to start afresh. If so, only its verdict counts.
    pub(crate) fn hand_over(&self) -> bool {
        let is_for_python = !self.reasons_for_python.lock().is_empty();
        if is_for_python {
            self.problems.lock().clear();
        }
        is_for_python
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
