//! `ext_pillar`: sources of pillar other than SLS files.
//!
//! A new kind of source implements [`ExtPillar`], and has a line in [`CONSTRUCTORS`].

mod command;
mod file_tree;
mod git;
mod nodegroups;
#[cfg(test)]
mod tests;

use std::io;

use salt_rs_model::{Config, ConfigError, Map, Value, binding};
use salt_rs_roots::git::Remote;

use crate::deadline::OutOfTime;
use crate::error::Problem;
use crate::merge::Tree;
use crate::session::Session;

const SETTING: &str = "ext_pillar";

/// Makes a source from what follows its name in the config.
type Constructor = fn(&Config, &Value) -> Result<Box<dyn ExtPillar>, ConfigError>;

/// Each kind of source, by its name in `ext_pillar`.
const CONSTRUCTORS: [(&str, Constructor); 5] = [
    ("cmd_json", command::cmd_json),
    ("cmd_yaml", command::cmd_yaml),
    ("file_tree", file_tree::new),
    ("git", git::new),
    ("nodegroups", nodegroups::new),
];

/// One entry of `ext_pillar`.
///
/// A source that cannot give all of its data fails, and never passes a part off as the whole. Its
/// errors quote no data and none of its arguments, which may hold a token.
pub(crate) trait ExtPillar: Send + Sync {
    /// The data for the minion of `session`. This blocks, at most until the session's deadline.
    fn load(&self, session: &Session) -> Result<Map, LoadFailure>;

    /// Whether the `saltenv` of a request can change the data.
    fn follows_request(&self) -> bool {
        false
    }

    /// The git remotes that the data comes from.
    fn remotes(&self) -> Vec<Remote> {
        Vec::new()
    }
}

/// Why a source failed, and what it gave even so.
pub(crate) struct LoadFailure {
    pub(crate) error: ExtPillarError,
    pub(crate) data: PartialData,
}

/// What a source gave before it failed.
pub(crate) enum PartialData {
    None,
    /// Data that Salt would use, so it is merged.
    Usable(Map),
    /// Data that may be cut short, so only its [guards](crate::guards) are kept.
    Truncated(Map),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ExtPillarError {
    #[error(transparent)]
    OutOfTime(#[from] OutOfTime),
    #[error(transparent)]
    Command(#[from] command::CommandError),
    #[error(transparent)]
    FileTree(#[from] file_tree::FileTreeError),
    #[error(transparent)]
    Nodegroup(#[from] nodegroups::NodegroupError),
    #[error(transparent)]
    Git(io::Error),
}

impl<E: Into<ExtPillarError>> From<E> for LoadFailure {
    fn from(error: E) -> Self {
        Self {
            error: error.into(),
            data: PartialData::None,
        }
    }
}

/// The value of each of a source's `parameters`, as settings. As in Salt, what follows its name is a
/// map of keywords, a list of values, or one value.
fn bind(config: &Config, parameters: &[&str], given: &Value) -> Result<Config, ConfigError> {
    let (values, keywords) = match given {
        Value::Map(keywords) => (Vec::new(), keywords.clone()),
        values => (values.members().into(), Map::default()),
    };
    let bound = binding::bind(
        parameters,
        parameters.len(),
        values,
        keywords,
        Value::as_str,
    )
    .ok();
    let Some(bound) = bound.filter(|bound| bound.extra.len() + bound.extra_keywords.len() == 0)
    else {
        let expected = parameters.join(", ");
        return Err(config.error(
            SETTING,
            format!("expected no other options than {expected}"),
        ));
    };
    let mut options = Config::default();
    for (name, value) in parameters.iter().zip(bound.named) {
        options.set(name, value);
    }
    Ok(options)
}

/// A source, with the name of its kind.
pub(crate) struct NamedSource {
    name: &'static str,
    pub(crate) source: Box<dyn ExtPillar>,
}

/// The entries of `ext_pillar`, less those in `exclude_ext_pillar`.
#[derive(Default)]
pub(crate) struct Configured {
    /// In the order that they are merged.
    pub(crate) sources: Vec<NamedSource>,
    /// The names that salt-rs has no source for.
    pub(crate) unsupported: Vec<String>,
}

pub(crate) fn supported_names() -> Vec<&'static str> {
    CONSTRUCTORS.iter().map(|(name, _)| *name).collect()
}

pub(crate) fn from_config(config: &Config) -> Result<Configured, ConfigError> {
    let excluded = config.texts("exclude_ext_pillar")?;
    let mut configured = Configured::default();
    for entry in config.value("ext_pillar").map_or(&[][..], Value::members) {
        let Some(entry) = entry.as_map() else {
            return Err(config.error(SETTING, "expected a list of such as '- cmd_json: COMMAND'"));
        };
        for (name, arguments) in entry.iter() {
            let name = name.scalar_text().unwrap_or_default();
            if excluded.contains(&name) {
                continue;
            }
            match CONSTRUCTORS.into_iter().find(|(known, _)| *known == name) {
                Some((name, construct)) => {
                    let source = construct(config, arguments)?;
                    configured.sources.push(NamedSource { name, source });
                }
                None => configured.unsupported.push(name),
            }
        }
    }
    Ok(configured)
}

/// Merges each source over `pillar`, in turn. One that fails is reported, and the rest still count.
pub(crate) fn add_to(mut pillar: Tree, session: &Session) -> Tree {
    let settings = &session.settings;
    for (position, NamedSource { name, source }) in settings.external.iter().enumerate() {
        session.deadline.start_source();
        let failure = match source.load(session) {
            Ok(data) => {
                pillar = settings.strategy.merge(pillar, Tree::of(&data));
                continue;
            }
            Err(failure) => failure,
        };
        let detail = format!("source {} ({name}): {}", position + 1, failure.error);
        let detail = settings.config.error(SETTING, detail);
        session.report(Problem::failed(
            &format!("Loading ext_pillar {name}"),
            detail,
        ));
        match failure.data {
            PartialData::None => {}
            PartialData::Usable(data) => pillar = settings.strategy.merge(pillar, Tree::of(&data)),
            PartialData::Truncated(data) => session.keep_guards(Tree::of(&data)),
        }
    }
    pillar
}
