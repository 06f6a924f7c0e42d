//! Top files: which SLS files a minion gets.

use indexmap::IndexMap;
use salt_rs_model::{Map, Pack, Packed, Value};
use salt_rs_targeting::{Source, TargetError, TargetKind, Verdict};
use tracing::warn;

use crate::error::Problem;
use crate::file::{File, OpenError};
use crate::jinja::Defaults;
use crate::render::Files;

const RENDERING: &str = "Rendering the top file";

/// The targets of each environment, in the order that they apply.
#[derive(Default)]
pub(crate) struct Top {
    environments: IndexMap<String, IndexMap<Value, Entry>>,
    /// The environment and name of each SLS that may be missing. As in Salt, one target's
    /// `ignore_missing` covers its names under every target.
    optional: Vec<(String, String)>,
}

/// Why it is unknown whether a target fits the minion.
#[derive(Debug, thiserror::Error)]
enum MatchError {
    #[error("salt-rs does not support 'match: {0}'")]
    UnsupportedKind(String),
    #[error("a target must be text; put it in quotes")]
    NotText,
    #[error("{}", .0.cause())]
    Target(#[from] TargetError),
}

/// What a top file lists under one target.
struct Entry {
    kind: Option<String>,
    order: i128,
    names: Vec<String>,
    place: String,
}

/// What a minion gets from one environment.
pub(crate) struct Match {
    pub(crate) environment: String,
    /// SLS names or globs, each with the place that asks for it.
    pub(crate) names: IndexMap<String, String>,
    pub(crate) optional: Vec<String>,
}

pub(crate) fn read(files: &Files) -> Top {
    let mut top = Top::default();
    for environment in &files.session.scope.with_tops {
        let file = files.open(environment, &files.session.settings.top_file);
        let included = top.add_file(files, file);
        // Salt goes no deeper than this.
        for name in included.members().iter().filter_map(Value::as_str) {
            top.add_file(files, files.open_sls(environment, name));
        }
    }
    for targets in top.environments.values_mut() {
        targets.sort_by(|_, a, _, b| a.order.cmp(&b.order));
    }
    top
}

fn report(files: &Files, detail: impl ToString) {
    files.session.report(Problem::failed(RENDERING, detail));
}

impl Top {
    /// Adds the targets of a top file, and returns its `include`.
    fn add_file(&mut self, files: &Files, file: Result<Option<File>, OpenError>) -> Value {
        let file = match file {
            Ok(Some(file)) => file,
            Ok(None) => return Value::Null,
            Err(error) => {
                report(files, error);
                return Value::Null;
            }
        };
        let rendered = files.render(&file, None, &Defaults::default());
        let mut document = rendered.unwrap_or_else(|failure| {
            report(files, failure.cause);
            failure.kept.unwrap_or_default()
        });
        let included = document.remove(&"include".into()).into();
        for (environment, targets) in document {
            let environment = environment.scalar_text().unwrap_or_default();
            let Value::Map(targets) = targets else {
                let place = file.place_of(&environment);
                report(
                    files,
                    format!("{place}: expected a map from targets to lists"),
                );
                continue;
            };
            for (target, items) in targets {
                let place = file.place_of(&target.scalar_text().unwrap_or_default());
                let Value::List(items) = items else {
                    report(
                        files,
                        format!("{place}: expected a list of SLS names under this target"),
                    );
                    continue;
                };
                if option(&items, "ignore_missing").is_some_and(Value::is_truthy) {
                    for name in items.iter().filter_map(Value::as_str) {
                        self.optional.push((environment.clone(), name.into()));
                    }
                }
                let entry = Entry::new(&items, place);
                self.environments
                    .entry(environment.clone())
                    .or_default()
                    .insert(target, entry);
            }
        }
        included
    }

    /// What the minion gets from each environment, in the order of `env_order` and then of the top files.
    pub(crate) fn matches(&self, files: &Files) -> Vec<Match> {
        let session = &files.session;
        let mut matches = Vec::new();
        let packed = |data: &Map| data.packed().unwrap_or(Packed::empty_map());
        let grains = packed(&session.request.grains);
        let pillar = packed(files.pillar());
        for (environment, targets) in &self.environments {
            if session
                .scope
                .pillarenv
                .as_ref()
                .is_some_and(|only| only != environment)
            {
                continue;
            }
            let mut names = IndexMap::new();
            for (target, entry) in targets {
                match entry.applies(target, files, &grains, &pillar) {
                    Ok(true) => {
                        for name in &entry.names {
                            names
                                .entry(name.clone())
                                .or_insert_with(|| entry.place.clone());
                        }
                    }
                    Ok(false) => {}
                    Err(error) => {
                        let detail = format!("{}: {error}", entry.place);
                        if matches!(error, MatchError::UnsupportedKind(_)) {
                            session.try_in_python(&detail);
                        }
                        report(files, detail);
                    }
                }
            }
            let optional = self
                .optional
                .iter()
                .filter(|(own, _)| own == environment)
                .map(|(_, name)| name.clone())
                .collect();
            matches.push(Match {
                environment: environment.clone(),
                names,
                optional,
            });
        }
        let order = &session.settings.environment_order;
        matches.sort_by_key(|found| {
            order
                .iter()
                .position(|name| *name == found.environment)
                .unwrap_or(usize::MAX)
        });
        matches
    }

    pub(crate) fn to_map(&self) -> Map {
        let items = |entry: &Entry| {
            let kind = entry
                .kind
                .as_deref()
                .map(|kind| Value::from(Map::default().with("match", kind)));
            Value::from_iter(
                kind.into_iter()
                    .chain(entry.names.iter().map(|name| name.as_str().into())),
            )
        };
        let targets = |targets: &IndexMap<Value, Entry>| {
            Map::from_iter(targets.iter().map(|(target, entry)| (target, items(entry))))
        };
        self.environments
            .iter()
            .map(|(name, own)| (name.as_str(), targets(own)))
            .collect()
    }
}

/// The last value that the `items` under a target give to the option `name`.
fn option<'a>(items: &'a [Value], name: &str) -> Option<&'a Value> {
    items.iter().rev().find_map(|item| item.as_map()?.at(name))
}

impl Entry {
    fn new(items: &[Value], place: String) -> Self {
        let order = option(items, "order")
            .and_then(|order| order.scalar_text()?.trim().parse::<f64>().ok());
        Self {
            kind: option(items, "match").and_then(Value::scalar_text),
            order: order.map_or(0, |order| order as i128),
            names: items
                .iter()
                .filter_map(Value::as_str)
                .map(String::from)
                .collect(),
            place,
        }
    }

    /// Whether `target` fits the minion.
    fn applies(
        &self,
        target: &Value,
        files: &Files,
        grains: &Packed,
        pillar: &Packed,
    ) -> Result<bool, MatchError> {
        let parser = &files.session.settings.parser;
        let kind = self.kind.as_deref().unwrap_or("compound");
        let kind =
            TargetKind::from_name(kind).ok_or_else(|| MatchError::UnsupportedKind(kind.into()))?;
        let text = target.as_str().ok_or(MatchError::NotText)?;
        let group = match kind {
            TargetKind::Nodegroup => Some(text),
            TargetKind::Compound => text
                .trim()
                .strip_prefix("N@")
                .filter(|name| !name.contains(char::is_whitespace)),
            _ => None,
        };
        if let Some(group) = group.filter(|group| !parser.has_nodegroup(group)) {
            warn!(
                "{}: the nodegroup '{group}' is not in the config, so it matches nobody",
                self.place
            );
            return Ok(false);
        }
        let target = parser.parse(kind, text)?;
        let grains = target.needs(Source::Grains).then(|| grains.view());
        let verdict = target.verdict_on(&files.session.request.id, grains, Some(pillar.view()));
        Ok(verdict? == Verdict::Yes)
    }
}
