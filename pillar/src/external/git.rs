//! `git`: each remote is a pillar tree of its own, with its own top file.

use std::io;

use salt_rs_model::{Config, ConfigError, Map, Value};
use salt_rs_roots::git::{PillarRemote, PillarTree, Remote};
use salt_rs_roots::single_environment;

use super::{ExtPillar, ExtPillarError, LoadFailure, PartialData};
use crate::merge::Tree;
use crate::render::Files;
use crate::session::Session;
use crate::{sls, top};

struct Git {
    remotes: Vec<PillarRemote>,
    /// `git_pillar_includes`: whether a remote can use the files of the others in its environment.
    shares_files: bool,
}

pub(super) fn new(config: &Config, arguments: &Value) -> Result<Box<dyn ExtPillar>, ConfigError> {
    Ok(Box::new(Git {
        remotes: PillarRemote::from_config(config, arguments)?,
        shares_files: config.flag("git_pillar_includes")?.unwrap_or(true),
    }))
}

impl ExtPillar for Git {
    fn load(&self, session: &Session) -> Result<Map, LoadFailure> {
        let scope = &session.scope;
        let requested = scope.for_external.as_deref().unwrap_or("base");
        let mut trees = Vec::new();
        let mut errors = Vec::new();
        for remote in &self.remotes {
            let environment = remote.environment(requested);
            if scope
                .pillarenv
                .as_ref()
                .is_none_or(|only| only == environment)
            {
                match remote.tree(requested) {
                    Ok(tree) => trees.extend(tree.map(|tree| (environment, tree))),
                    Err(error) => errors.push(error.to_string()),
                }
            }
        }
        let mut pillar = Tree::default();
        for position in (0..trees.len()).filter(|position| !trees[*position].1.is_mounted) {
            let own = self.compile(session, &trees, position);
            pillar = session.settings.strategy.merge(pillar, own);
        }
        match pillar.to_map() {
            Some(data) if errors.is_empty() => Ok(data),
            // The other remotes may hold a guard.
            Some(data) => Err(LoadFailure {
                error: ExtPillarError::Git(io::Error::other(errors.join("; "))),
                data: PartialData::Usable(data),
            }),
            None => Err(ExtPillarError::Git(io::Error::other("its data is too large")).into()),
        }
    }

    fn follows_request(&self) -> bool {
        self.remotes.iter().any(PillarRemote::follows_request)
    }

    fn remotes(&self) -> Vec<Remote> {
        let remotes = self.remotes.iter().map(PillarRemote::remote);
        remotes.cloned().collect()
    }
}

impl Git {
    /// The pillar of the one of `trees` that is at `position`. Each is with its environment.
    fn compile(&self, session: &Session, trees: &[(&str, PillarTree)], position: usize) -> Tree {
        let (environment, own) = &trees[position];
        let mut roots = vec![own.files.clone()];
        for (other, (its_environment, tree)) in trees.iter().enumerate() {
            if self.shares_files && other != position && its_environment == environment {
                roots.push(tree.files.clone());
            }
        }
        let session = session.for_tree(single_environment(environment, roots), environment);
        let files = Files::new(&session);
        sls::render_all(&files, top::read(&files).matches(&files))
    }
}
