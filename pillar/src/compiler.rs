//! One minion's pillar, from the request to the merged result.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_model::{Config, ConfigError, Map, MinionId, Pack, Packed, Unsupported, Value};
use salt_rs_roots::{ANY_ENVIRONMENT, Snapshot};

use crate::error::{PillarError, Problem};
use crate::merge::{Strategy, Tree};
use crate::render::Files;
use crate::settings::{self, Settings};
use crate::{external, guards, sls, top};

const COMPILING: &str = "Compiling the pillar";
/// Templates and data nest by recursion, within limits that this covers in any build.
const STACK_BYTES: usize = 64 << 20;
/// Once `pillar_timeout` has passed, each remaining file or command gets this share of it.
const OVERTIME: f64 = 0.1;

/// What a template's `saltutil.runner` reaches.
pub trait Runners: Send + Sync {
    /// Calls one. This blocks. The error must quote no value.
    fn run(&self, name: &str, arguments: &[Value], keywords: &Map) -> Result<Value, String>;
}

/// Whose pillar is wanted, and how.
#[non_exhaustive]
pub struct PillarRequest {
    /// The minion.
    pub id: MinionId,
    /// Its grains.
    pub grains: Map,
    /// The environment of its states.
    pub saltenv: Option<String>,
    /// The only environment to take pillar from.
    pub pillarenv: Option<String>,
    /// What outranks every source.
    pub overrides: Map,
    /// Without them, `saltutil.runner` is an error.
    pub runners: Option<Arc<dyn Runners>>,
}

impl PillarRequest {
    /// A minion's usual pillar.
    pub fn new(id: MinionId, grains: Map) -> Self {
        Self {
            id,
            grains,
            saltenv: None,
            pillarenv: None,
            overrides: Map::default(),
            runners: None,
        }
    }
}

/// Compiles the pillar of one config. Cloning is cheap.
#[derive(Clone)]
pub struct Compiler(Arc<Settings>);

/// What every part of one compilation can see.
pub(crate) struct Session {
    pub(crate) settings: Arc<Settings>,
    pub(crate) request: PillarRequest,
    pub(crate) scope: Scope,
    /// By environment, so that all of one pillar comes from one revision.
    snapshots: Mutex<HashMap<String, Option<Arc<dyn Snapshot>>>>,
    deadline: Mutex<Instant>,
    problems: Mutex<Vec<Problem>>,
    /// From sources that failed.
    guards: Mutex<Map>,
}

/// Which environments a request draws on.
#[derive(Default, PartialEq)]
pub(crate) struct Scope {
    pub(crate) pillarenv: Option<String>,
    /// The environments that have files, `base` first.
    pub(crate) known: Vec<String>,
    /// The environments whose top files are read.
    pub(crate) with_tops: Vec<String>,
}

impl Compiler {
    /// Checks the settings. Unsupported ones are passed over: see [`check_support`](Self::check_support).
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Settings::from_config(config).map(|settings| Self(settings.into()))
    }

    /// Adds the settings that would make this pillar differ from Salt's.
    pub fn check_support(config: &Config, found: &mut Unsupported<'_>) -> Result<(), ConfigError> {
        settings::check_support(config, found)
    }

    /// Whether the request's environments give what naming none would.
    pub fn has_usual_environments(&self, request: &PillarRequest) -> bool {
        match (Scope::of(&self.0, request), Scope::new(&self.0, None, None)) {
            (Ok(requested), Ok(usual)) => requested == usual,
            _ => false,
        }
    }

    /// The whole pillar. After a failure the other sources are still compiled, and the error has
    /// [what they gave](PillarError::for_minion). This blocks.
    pub fn compile(&self, request: PillarRequest) -> Result<Packed, PillarError> {
        self.in_session(request, |session| {
            let tree = compile(session);
            let within_limits = tree.to_map().and_then(|pillar| {
                if !session.has_failed() {
                    return pillar.packed().ok().map(Ok);
                }
                let error = session.error(pillar);
                error.for_minion().packed().is_ok().then_some(Err(error))
            });
            within_limits.unwrap_or_else(|| {
                let limits = "the pillar is past the limit of 64 MiB, or of 128 levels";
                session.report(Problem::failed(COMPILING, limits));
                session.keep_guards(tree);
                Err(session.error(Map::default()))
            })
        })
    }

    /// The top files, rendered for the minion and merged.
    pub fn top(&self, request: PillarRequest) -> Result<Map, PillarError> {
        self.in_session(request, |session| {
            let top = top::read(&Files::new(session));
            match session.has_failed() {
                true => Err(session.error(Map::default())),
                false => Ok(top.to_map()),
            }
        })
    }

    fn in_session<T: Send>(
        &self,
        request: PillarRequest,
        work: impl FnOnce(&Arc<Session>) -> Result<T, PillarError> + Send,
    ) -> Result<T, PillarError> {
        let mut problems = Vec::new();
        let scope = Scope::of(&self.0, &request).unwrap_or_else(|error| {
            problems.push(Problem::failed("Listing the pillar environments", error));
            Scope::default()
        });
        let session = Arc::new(Session {
            scope,
            snapshots: Mutex::default(),
            deadline: Mutex::new(Instant::now() + self.0.timeout),
            problems: Mutex::new(problems),
            guards: Mutex::default(),
            settings: self.0.clone(),
            request,
        });
        let failed = |why: &str| {
            session.report(Problem::failed(COMPILING, why));
            Err(session.error(Map::default()))
        };
        std::thread::scope(|scope| {
            match std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || work(&session))
            {
                Ok(thread) => thread.join().unwrap_or_else(|_| {
                    failed("compiling met a bug in salt-rs; stderr has the details")
                }),
                Err(error) => failed(&format!("cannot start a thread: {error}")),
            }
        })
    }
}

fn compile(session: &Arc<Session>) -> Tree {
    let overrides = &session.request.overrides;
    let strategy = session.settings.strategy;
    let mut files = Files::new(session);
    let top = top::read(&files);
    let mut pillar = if session.settings.is_external_first {
        let pillar = external::add_to(Tree::of(overrides), session);
        files.show_pillar(pillar.to_map().unwrap_or_default());
        strategy.merge(pillar, sls::render_all(&files, top.matches(&files)))
    } else {
        let pillar = sls::render_all(&files, top.matches(&files));
        external::add_to(strategy.merge(pillar, Tree::of(overrides)), session)
    };
    let settings = &session.settings;
    let is_masterless = session.request.runners.is_none();
    if !settings.in_config.is_empty() && settings.uses_config.unwrap_or(is_masterless) {
        pillar = strategy.merge(Tree::of(&settings.in_config), pillar);
    }
    strategy.merge(pillar, Tree::of(overrides))
}

impl Session {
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

    fn has_failed(&self) -> bool {
        !self.problems.lock().is_empty()
    }

    /// The guards in `lost` hold, unless the pillar sets them itself.
    pub(crate) fn keep_guards(&self, lost: Tree) {
        let found = lost.only(guards::is_guard).to_map().unwrap_or_default();
        for (key, value) in found.into_iter().filter(|(_, value)| value.is_truthy()) {
            self.guards.lock().insert(key, value);
        }
    }

    fn error(&self, mut rendered: Map) -> PillarError {
        for (key, value) in self.guards.lock().iter() {
            if !rendered.get(key).is_some_and(Value::is_truthy) {
                rendered.insert(key.clone(), value.clone());
            }
        }
        PillarError {
            problems: self.problems.lock().clone(),
            rendered,
            is_discreet: self.settings.is_discreet,
        }
    }

    /// Called before each file or command, so that one which hangs does not take the rest with it.
    pub(crate) fn start_source(&self) {
        let mut deadline = self.deadline.lock();
        *deadline = (*deadline).max(Instant::now() + self.settings.timeout.mul_f64(OVERTIME));
    }

    pub(crate) fn time_left(&self) -> Result<Duration, String> {
        let left = self.deadline.lock().checked_duration_since(Instant::now());
        left.ok_or_else(|| self.out_of_time())
    }

    pub(crate) fn out_of_time(&self) -> String {
        format!(
            "the pillar took more than the limit of {:?} (pillar_timeout)",
            self.settings.timeout
        )
    }
}

impl Scope {
    fn of(settings: &Settings, request: &PillarRequest) -> io::Result<Self> {
        Self::new(
            settings,
            request.saltenv.as_deref(),
            request.pillarenv.as_deref(),
        )
    }

    fn new(
        settings: &Settings,
        saltenv: Option<&str>,
        pillarenv: Option<&str>,
    ) -> io::Result<Self> {
        let saltenv = saltenv.filter(|name| !name.is_empty());
        let pillarenv = pillarenv.filter(|name| !name.is_empty());
        let pillarenv = pillarenv.or(if settings.takes_pillarenv_from_saltenv {
            saltenv
        } else {
            settings.pillarenv.as_deref()
        });
        let environments = settings.files.environments()?;
        let mut known = vec![String::from("base")];
        for name in &environments {
            if name != ANY_ENVIRONMENT && !known.contains(name) {
                known.push(name.clone());
            }
        }
        if environments.iter().any(|name| name == ANY_ENVIRONMENT) {
            let requested = String::from(pillarenv.or(saltenv).unwrap_or("base"));
            if !known.contains(&requested) {
                known.push(requested);
            }
        }
        let only = match pillarenv {
            None if settings.strategy == Strategy::Separate => Some(saltenv.unwrap_or("base")),
            named => named,
        };
        let mut with_tops = known.clone();
        if let Some(only) = only {
            with_tops.retain(|name| name == only);
        }
        Ok(Self {
            pillarenv: pillarenv.map(String::from),
            known,
            with_tops,
        })
    }
}
