//! Top files: which SLS files a minion gets.

use indexmap::IndexMap;
use salt_rs_model::{Map, Pack, Packed, Value};
use salt_rs_targeting::{Source, TargetKind, Verdict};
use tracing::warn;

use crate::error::Problem;
use crate::jinja::Defaults;
use crate::render::{File, Files, OpenError};

const RENDERING: &str = "Rendering the top file";

/// The targets of each environment, in the order that they apply.
#[derive(Default)]
pub(crate) struct Top {
    environments: IndexMap<String, IndexMap<Value, Entry>>,
    /// By environment. As in Salt, any target's `ignore_missing` covers those names for all.
    optional: Vec<(String, String)>,
}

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
    top.environments
        .values_mut()
        .for_each(|targets| targets.sort_by(|_, a, _, b| a.order.cmp(&b.order)));
    top
}

fn report(files: &Files, detail: String) {
    files.session.report(Problem::failed(RENDERING, detail));
}

impl Top {
    /// Returns its `include`.
    fn add_file(&mut self, files: &Files, file: Result<Option<File>, OpenError>) -> Value {
        let Ok(Some(file)) = file.map_err(|why| report(files, why.to_string())) else {
            return Value::Null;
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
                let option = |name| {
                    items
                        .iter()
                        .filter_map(|item| item.as_map()?.at(name))
                        .next_back()
                };
                let entry = Entry {
                    kind: option("match").and_then(Value::scalar_text),
                    order: option("order")
                        .and_then(|order| order.scalar_text()?.trim().parse::<f64>().ok())
                        .map_or(0, |order| order as i128),
                    names: items
                        .iter()
                        .filter_map(Value::as_str)
                        .map(String::from)
                        .collect(),
                    place,
                };
                if option("ignore_missing").is_some_and(Value::is_truthy) {
                    self.optional.extend(
                        entry
                            .names
                            .iter()
                            .map(|name| (environment.clone(), name.clone())),
                    );
                }
                self.environments
                    .entry(environment.clone())
                    .or_default()
                    .insert(target, entry);
            }
        }
        included
    }

    /// In the order of `env_order`, and then of the top files.
    pub(crate) fn matches(&self, files: &Files) -> Vec<Match> {
        let session = &files.session;
        let mut matches = Vec::new();
        let data = [&session.request.grains, files.pillar()]
            .map(|data| data.packed().unwrap_or(Packed::empty_map()));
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
                let applies = entry.applies(target, files, &data).unwrap_or_else(|why| {
                    report(files, format!("{}: {why}", entry.place));
                    false
                });
                if applies {
                    entry.names.iter().for_each(|name| {
                        _ = names
                            .entry(name.clone())
                            .or_insert_with(|| entry.place.clone())
                    });
                }
            }
            let optional = (self.optional.iter().filter(|(own, _)| own == environment))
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

impl Entry {
    fn applies(
        &self,
        target: &Value,
        files: &Files,
        [grains, pillar]: &[Packed; 2],
    ) -> Result<bool, String> {
        let parser = &files.session.settings.parser;
        let kind = self.kind.as_deref().unwrap_or("compound");
        let kind = TargetKind::from_name(kind)
            .ok_or_else(|| format!("salt-rs does not support 'match: {kind}'"))?;
        let text = target
            .as_str()
            .ok_or("a target must be text; put it in quotes")?;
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
        let target = parser.parse(kind, text).map_err(|error| error.cause())?;
        let grains = target.needs(Source::Grains).then(|| grains.view());
        let verdict = target.verdict_on(&files.session.request.id, grains, Some(pillar.view()));
        Ok(verdict.map_err(|error| error.cause())? == Verdict::Yes)
    }
}
