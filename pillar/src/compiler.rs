//! One minion's pillar, from the request to the merged result.

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Map, MinionId, Pack, Packed, Unsupported, Value};
use salt_rs_roots::git::Remote;

use crate::error::{PillarError, Problem};
use crate::merge::Tree;
use crate::render::Files;
use crate::scope::Scope;
use crate::session::Session;
use crate::settings::{self, Settings};
use crate::{external, sls, top};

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
        let sources = self.0.external.iter();
        sources.flat_map(|named| named.source.remotes()).collect()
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
        self.in_session(request, |session| {
            let tree = compile(session);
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
        })
    }

    /// The top files, rendered for the minion and merged.
    pub fn top(&self, request: PillarRequest) -> Result<Map, PillarError> {
        self.in_session(request, |session| {
            let top = top::read(&Files::new(session));
            if session.has_failed() {
                Err(session.error(Map::default()))
            } else {
                Ok(top.to_map())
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
