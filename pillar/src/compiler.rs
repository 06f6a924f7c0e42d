//! One minion's pillar, from the order to the merged result.

use std::sync::Arc;
use std::time::Instant;

use salt_rs_model::{Config, ConfigError, Map, MinionId, Pack, Packed, Unsupported, Value};

use crate::error::{PillarError, Problem};
use crate::merge::{Strategy, Tree};
use crate::render::Files;
use crate::settings::{self, Settings};
use crate::{external, sls, top};

/// Templates and data nest by recursion, within limits that this covers in any build.
const STACK_BYTES: usize = 64 << 20;

/// What a template's `saltutil.runner` reaches.
pub trait Runners: Send + Sync {
    /// Calls one. This blocks. The error must quote no value.
    fn run(&self, name: &str, arguments: &[Value], keywords: &Map) -> Result<Value, String>;
}

/// Whose pillar is wanted, and how.
#[non_exhaustive]
pub struct Order {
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

impl Order {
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
    pub(crate) order: Order,
    pub(crate) scope: Scope,
    deadline: Instant,
}

/// Which environments an order draws on.
#[derive(PartialEq)]
pub(crate) struct Scope {
    pub(crate) pillarenv: Option<String>,
    /// Those that have files, `base` first.
    pub(crate) known: Vec<String>,
    /// Those whose top files are read.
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

    /// Whether the order's environments give what naming none would.
    pub fn has_usual_environments(&self, order: &Order) -> bool {
        Scope::new(
            &self.0,
            order.saltenv.as_deref(),
            order.pillarenv.as_deref(),
        ) == Scope::new(&self.0, None, None)
    }

    /// All of the pillar, or none. This blocks, for `pillar_timeout` at most.
    pub fn compile(&self, order: Order) -> Result<Packed, PillarError> {
        self.in_session(order, |session| {
            let pillar = compile(session)?
                .to_map()
                .and_then(|pillar| pillar.packed().ok());
            let limits = "the pillar is past the limit of 64 MiB, or of 128 levels";
            pillar.ok_or_else(|| vec![Problem::failed("Compiling the pillar", limits)])
        })
    }

    /// The top files, rendered for the minion and merged.
    pub fn top(&self, order: Order) -> Result<Map, PillarError> {
        self.in_session(order, |session| {
            Ok(top::read(&Files::new(session))?.to_map())
        })
    }

    fn in_session<T: Send>(
        &self,
        order: Order,
        work: impl FnOnce(&Arc<Session>) -> Result<T, Vec<Problem>> + Send,
    ) -> Result<T, PillarError> {
        let session = Arc::new(Session {
            scope: Scope::new(
                &self.0,
                order.saltenv.as_deref(),
                order.pillarenv.as_deref(),
            ),
            deadline: Instant::now() + self.0.timeout,
            settings: self.0.clone(),
            order,
        });
        let failed = |why: &str| Err(vec![Problem::failed("Compiling the pillar", why)]);
        let outcome = std::thread::scope(|scope| {
            match std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || work(&session))
            {
                Ok(thread) => thread.join().unwrap_or_else(|_| {
                    failed("compiling met a bug in salt-rs; stderr has the details")
                }),
                Err(error) => failed(&format!("cannot start a thread: {error}")),
            }
        });
        outcome.map_err(|mut problems| {
            problems.dedup();
            PillarError {
                problems,
                is_discreet: self.0.is_discreet,
            }
        })
    }
}

fn compile(session: &Arc<Session>) -> Result<Tree, Vec<Problem>> {
    let (settings, overrides) = (&session.settings, &session.order.overrides);
    let (mut files, strategy) = (Files::new(session), settings.strategy);
    let top = top::read(&files)?;
    let pillar = if settings.is_external_first {
        let pillar = external::add_to(Tree::of(overrides), session)?;
        files.show_pillar(pillar.to_map().unwrap_or_default());
        strategy.merge(pillar, sls::render_all(&files, top.matches(&files)?)?)
    } else {
        let pillar = sls::render_all(&files, top.matches(&files)?)?;
        external::add_to(strategy.merge(pillar, Tree::of(overrides)), session)?
    };
    Ok(strategy.merge(pillar, Tree::of(overrides)))
}

impl Session {
    pub(crate) fn time_left(&self) -> Result<std::time::Duration, String> {
        (self.deadline.checked_duration_since(Instant::now())).ok_or_else(|| self.out_of_time())
    }

    pub(crate) fn out_of_time(&self) -> String {
        format!(
            "the pillar took more than the limit of {:?} (pillar_timeout)",
            self.settings.timeout
        )
    }
}

impl Scope {
    fn new(settings: &Settings, saltenv: Option<&str>, pillarenv: Option<&str>) -> Self {
        const ANY: &str = "__env__";
        let (saltenv, pillarenv) = (
            saltenv.filter(|name| !name.is_empty()),
            pillarenv.filter(|name| !name.is_empty()),
        );
        let pillarenv = pillarenv.or(if settings.takes_pillarenv_from_saltenv {
            saltenv
        } else {
            settings.pillarenv.as_deref()
        });
        let named = || settings.roots.environments().filter(|name| *name != ANY);
        let stood_for = (settings.roots.environments().any(|name| name == ANY))
            .then(|| pillarenv.or(saltenv).unwrap_or("base"));
        let mut known = Vec::<String>::new();
        for name in ["base"].into_iter().chain(named()).chain(stood_for) {
            known.extend((!known.iter().any(|other| other == name)).then(|| name.into()));
        }
        let only = pillarenv
            .or((settings.strategy == Strategy::Separate).then(|| saltenv.unwrap_or("base")));
        Self {
            with_tops: known
                .iter()
                .filter(|name| only.is_none_or(|only| only == *name))
                .cloned()
                .collect(),
            pillarenv: pillarenv.map(String::from),
            known,
        }
    }
}
