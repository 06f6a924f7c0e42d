//! One minion's pillar, from the request to the merged result.

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Map, MinionId, Pack, Packed, Unsupported, Value};
use salt_rs_python::Pool;
use salt_rs_roots::git::Remote;

use crate::error::{PillarError, Problem};
use crate::merge::Tree;
use crate::render::Files;
use crate::scope::Scope;
use crate::session::Session;
use crate::settings::{self, Settings};
use crate::{external, python, sls, top};

const COMPILING: &str = "Compiling the pillar";
/// Templates and data nest by recursion, within limits that this covers in any build.
const STACK_BYTES: usize = 64 << 20;

/// What a template's `saltutil.runner` reaches.
pub trait Runners: Send + Sync {
    /// Calls the runner `name`. This blocks. The error must quote no value.
    fn run(&self, name: &str, arguments: &[Value], keywords: &Map) -> Result<Value, String>;
}

/// Whose pillar is wanted, and how.
#[derive(Clone)]
pub struct PillarRequest {
    /// The minion whose pillar it is.
    pub id: MinionId,
    /// The minion's grains.
    pub grains: Map,
    /// The environment of the minion's states.
    pub saltenv: Option<String>,
    /// The only environment to take pillar from.
    pub pillarenv: Option<String>,
    /// Data that outranks every source.
    pub overrides: Map,
    /// The master's runners. With none, `saltutil.runner` is an error.
    pub runners: Option<Arc<dyn Runners>>,
    /// Python Salt, for what salt-rs cannot compile. With none, that is an error.
    pub python: Option<Arc<Pool>>,
    /// What the minion sends along for the `ext_pillar` modules of Python Salt.
    pub extra: Map,
    /// One more entry of `ext_pillar`, which the minion asks for. It needs Python Salt.
    pub on_demand: Option<Map>,
}

/// A pillar, and who compiled it.
pub struct Compiled {
    /// The same as from [`Compiler::compile`].
    pub pillar: Result<Packed, PillarError>,
    /// Why all of it was left to Python Salt, each with its place.
    pub reasons_for_python: Vec<String>,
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
            python: None,
            extra: Map::default(),
            on_demand: None,
        }
    }
}

/// Compiles the pillar of one config. Cloning is cheap.
#[derive(Clone)]
pub struct Compiler(Arc<Settings>);

impl Compiler {
    /// Checks the settings. Unsupported ones are passed over: see [`check_support`](Self::check_support).
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        Settings::from_config(config).map(|settings| Self(settings.into()))
    }

    #[cfg(test)]
    pub(crate) fn with_settings(settings: Settings) -> Self {
        Self(settings.into())
    }

    /// Adds the settings that would make this pillar differ from Salt's.
    pub fn check_support(config: &Config, found: &mut Unsupported<'_>) -> Result<(), ConfigError> {
        settings::check_support(config, found)
    }

    /// The remotes of git_pillar, which somebody must fetch.
    pub fn git_remotes(&self) -> Vec<Remote> {
        let sources = self.0.external.iter().filter_map(external::Step::own);
        sources.flat_map(|source| source.remotes()).collect()
    }

    /// The names in `ext_pillar` that only Python Salt has.
    pub fn python_sources(config: &Config) -> Result<Vec<String>, ConfigError> {
        Ok(external::from_config(config)?.not_in_rust)
    }

    /// Whether the settings alone make every pillar need Python Salt.
    pub fn needs_python(&self) -> bool {
        !self.0.reasons_for_python.is_empty()
            || self.0.external.iter().any(|step| step.own().is_none())
    }

    /// Whether the request's environments give what naming none would.
    pub fn has_usual_environments(&self, request: &PillarRequest) -> bool {
        let requested = Scope::of(&self.0, &*self.0.files, request);
        match (requested, Scope::usual(&self.0)) {
            (Ok(requested), Ok(usual)) => requested == usual,
            _ => false,
        }
    }

    /// The whole pillar. After a failure the other sources are still compiled, and the error has
    /// [what they gave](PillarError::for_minion). This blocks.
    pub fn compile(&self, request: PillarRequest) -> Result<Packed, PillarError> {
        self.compile_explained(request).pillar
    }

    /// Like [`compile`](Self::compile), and says why Python Salt did it.
    pub fn compile_explained(&self, request: PillarRequest) -> Compiled {
        let mut reasons_for_python = Vec::new();
        let pillar = self.in_session(request, |session| {
            let tree = in_rust_or_python(session, compile, |session| {
                python::whole(session).as_ref().map(Tree::of)
            });
            reasons_for_python = session.reasons_for_python();
            match tree.to_map() {
                Some(pillar) if session.has_failed() => {
                    let error = session.error(pillar);
                    if error.for_minion().packed().is_ok() {
                        return Err(error);
                    }
                }
                Some(pillar) => {
                    if let Ok(packed) = pillar.packed() {
                        return Ok(packed);
                    }
                }
                None => {}
            }
            let limits = "the pillar is past the limit of 64 MiB, or of 128 levels";
            session.report(Problem::failed(COMPILING, limits));
            session.keep_guards(tree);
            Err(session.error(Map::default()))
        });
        Compiled {
            pillar,
            reasons_for_python,
        }
    }

    /// The top files, rendered for the minion and merged.
    pub fn top(&self, request: PillarRequest) -> Result<Map, PillarError> {
        self.in_session(request, |session| {
            let top = in_rust_or_python(
                session,
                |session| top::read(&Files::new(session)).to_map(),
                python::top,
            );
            if session.has_failed() {
                Err(session.error(Map::default()))
            } else {
                Ok(top)
            }
        })
    }

    /// Does `work` on a thread with a stack large enough for any template.
    fn in_session<T: Send>(
        &self,
        request: PillarRequest,
        work: impl FnOnce(&Arc<Session>) -> Result<T, PillarError> + Send,
    ) -> Result<T, PillarError> {
        let session = Arc::new(Session::new(self.0.clone(), request));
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

/// If Python Salt fails too, what did render here is kept.
fn in_rust_or_python<T: Default>(
    session: &Arc<Session>,
    in_rust: impl FnOnce(&Arc<Session>) -> T,
    in_python: impl FnOnce(&Session) -> Option<T>,
) -> T {
    session
        .settings
        .reasons_for_python
        .iter()
        .for_each(|reason| session.try_in_python(reason));
    if let Some(source) = &session.request.on_demand {
        // Git would be fetched from wherever the minion says.
        if session.request.python.is_none() || source.at("git").is_some() {
            let why = "it needs Python Salt, and cannot be git";
            session.report(Problem::failed("Loading an ext_pillar on demand", why));
            return T::default();
        }
        session.try_in_python("the minion asks for an ext_pillar");
    }
    let own = if session.hand_over() {
        T::default()
    } else {
        in_rust(session)
    };
    if !session.hand_over() {
        return own;
    }
    in_python(session).unwrap_or(own)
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
