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

use salt_rs_model::{Config, ConfigError, Map, Unsupported, Value, binding};
use salt_rs_roots::git::Remote;

use crate::deadline::OutOfTime;
use crate::error::Problem;
use crate::merge::Tree;
use crate::python;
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

/// What is asked for data at one place of `ext_pillar`.
pub(crate) enum Step {
    /// A source of our own, with the name of its kind.
    Own(&'static str, Box<dyn ExtPillar>),
    /// Entries in a row that only Python Salt has.
    Python(Vec<Value>),
}

impl Step {
    pub(crate) fn own(&self) -> Option<&dyn ExtPillar> {
        match self {
            Self::Own(_, source) => Some(&**source),
            Self::Python(_) => None,
        }
    }
}

/// The entries of `ext_pillar`, less those that are excluded or ignored.
#[derive(Default)]
pub(crate) struct Configured {
    /// In the order that they are merged.
    pub(crate) sources: Vec<Step>,
    /// Each as a map of one name.
    pub(crate) entries: Vec<Value>,
    /// The names that salt-rs has no source for.
    pub(crate) not_in_rust: Vec<String>,
}

fn constructor(name: &str) -> Option<(&'static str, Constructor)> {
    CONSTRUCTORS.into_iter().find(|(known, _)| *known == name)
}

pub(crate) fn from_config(config: &Config) -> Result<Configured, ConfigError> {
    let excluded = config.texts("exclude_ext_pillar")?;
    let ignoring = Unsupported::new(config)?;
    let is_ignored = |name: &str| {
        [
            SETTING,
            name,
            &format!("{SETTING}.{name}"),
            &format!("{SETTING}:{name}"),
        ]
        .iter()
        .any(|listed| ignoring.is_ignored(listed))
    };
    let mut configured = Configured::default();
    for entry in config.value("ext_pillar").map_or(&[][..], Value::members) {
        let Some(entry) = entry.as_map() else {
            return Err(config.error(SETTING, "expected a list of such as '- cmd_json: COMMAND'"));
        };
        for (name, arguments) in entry.iter() {
            let name = name.scalar_text().unwrap_or_default();
            let own = constructor(&name);
            if excluded.contains(&name) || own.is_none() && is_ignored(&name) {
                continue;
            }
            let entry = Value::from(Map::default().with(&name, arguments));
            configured.entries.push(entry.clone());
            if let Some((name, construct)) = own {
                configured
                    .sources
                    .push(Step::Own(name, construct(config, arguments)?));
                continue;
            }
            configured.not_in_rust.push(name);
            match configured.sources.last_mut() {
                Some(Step::Python(entries)) => entries.push(entry),
                _ => configured.sources.push(Step::Python(vec![entry])),
            }
        }
    }
    Ok(configured)
}

/// The data of one entry, for a pillar that Python Salt compiles.
pub(crate) fn load_one(session: &Session, name: &str, arguments: &Value) -> Result<Map, String> {
    let (_, construct) = constructor(name).ok_or("salt-rs has no such source")?;
    let source =
        construct(&session.settings.config, arguments).map_err(|error| error.to_string())?;
    session.deadline.start_source();
    source
        .load(session)
        .map_err(|failure| failure.error.to_string())
}

/// Merges each source over `pillar`, in turn. One that fails is reported, and the rest still count.
pub(crate) fn add_to(mut pillar: Tree, session: &Session) -> Tree {
    let mut position = 0;
    for step in &session.settings.external {
        // Python Salt is about to ask every source itself.
        if !session.reasons_for_python().is_empty() {
            break;
        }
        match step {
            Step::Own(name, source) => {
                position += 1;
                pillar = add_one(pillar, session, position, name, source.as_ref());
            }
            Step::Python(entries) => {
                position += entries.len();
                let so_far = pillar.to_map();
                if let Some(all) =
                    so_far.and_then(|so_far| python::external(session, entries, so_far))
                {
                    pillar = Tree::of(&all);
                }
            }
        }
    }
    pillar
}

fn add_one(
    pillar: Tree,
    session: &Session,
    position: usize,
    name: &str,
    source: &dyn ExtPillar,
) -> Tree {
    let settings = &session.settings;
    session.deadline.start_source();
    let failure = match source.load(session) {
        Ok(data) => return settings.strategy.merge(pillar, Tree::of(&data)),
        Err(failure) => failure,
    };
    let detail = format!("source {position} ({name}): {}", failure.error);
    let detail = settings.config.error(SETTING, detail);
    session.report(Problem::failed(
        &format!("Loading ext_pillar {name}"),
        detail,
    ));
    match failure.data {
        PartialData::None => pillar,
        PartialData::Usable(data) => settings.strategy.merge(pillar, Tree::of(&data)),
        PartialData::Truncated(data) => {
            session.keep_guards(Tree::of(&data));
            pillar
        }
    }
}
