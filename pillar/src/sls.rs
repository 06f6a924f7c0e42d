//! SLS files and their includes. The order of merging is Salt's in every detail, because it shows in the result.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use salt_rs_model::{Map, Value};
use salt_rs_targeting::NamePattern;

use crate::error::Problem;
use crate::file::File;
use crate::guards;
use crate::jinja::Defaults;
use crate::merge::Tree;
use crate::render::Files;
use crate::top::Match;

const MAX_INCLUDE_DEPTH: usize = 100;

pub(crate) fn render_all(files: &Files, matches: Vec<Match>) -> Tree {
    let session = &files.session;
    let mut pillar = Tree::of(&session.request.overrides);
    for assigned in &matches {
        let mut environment = Environment {
            files,
            assigned,
            available: OnceCell::new(),
            bodies: HashMap::new(),
        };
        for (glob, place) in &assigned.names {
            let mut names = environment.matching(glob);
            // Rendering a name that matches nothing reports it as missing.
            if names.is_empty() {
                names.push(glob.clone());
            }
            for name in names {
                let state = environment.render(&name, place, Defaults::default(), 0);
                pillar = session.settings.strategy.merge(pillar, state);
            }
        }
    }
    pillar
}

struct Environment<'a> {
    files: &'a Files,
    assigned: &'a Match,
    /// Every SLS name, listed on first use because only a glob needs it.
    available: OnceCell<BTreeSet<String>>,
    /// What each file gave, less its includes. A file that is included again gives only that, which
    /// also ends a cycle.
    bodies: HashMap<String, Map>,
}

impl Environment<'_> {
    /// The names that fit `glob`, sorted.
    fn matching(&mut self, glob: &str) -> Vec<String> {
        let files = self.files;
        let environment = &self.assigned.environment;
        if !glob.contains(['*', '?', '[']) {
            let exists = !glob.contains('/') && files.has_sls(environment, glob);
            return if exists {
                vec![glob.into()]
            } else {
                Vec::new()
            };
        }
        let available = self.available.get_or_init(|| files.sls_names(environment));
        let pattern = NamePattern::glob(glob);
        available
            .iter()
            .filter(|name| pattern.matches(name))
            .cloned()
            .collect()
    }

    /// The data of the SLS `name` with its includes. `place` is where it was asked for.
    fn render(&mut self, name: &str, place: &str, defaults: Defaults, depth: usize) -> Tree {
        match self.files.open_sls(&self.assigned.environment, name) {
            Ok(Some(file)) if depth < MAX_INCLUDE_DEPTH => {
                return self.render_file(name, &file, defaults, depth);
            }
            Ok(Some(_)) => self.report(
                name,
                format!("{place}: includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}"),
            ),
            Ok(None) => {
                if let Some(problem) = self.missing(name, place) {
                    self.files.session.report(problem);
                }
            }
            Err(error) => self.report(name, error),
        }
        Tree::default()
    }

    fn report(&self, name: &str, detail: impl ToString) {
        let what = format!("Rendering SLS '{name}'");
        self.files.session.report(Problem::failed(&what, detail));
    }

    /// The problem with a missing SLS, unless it may be missing.
    fn missing(&self, name: &str, place: &str) -> Option<Problem> {
        let session = &self.files.session;
        let environment = &self.assigned.environment;
        let summary = if !session.scope.known.contains(environment) {
            format!("No matching pillar environment for environment '{environment}' found")
        } else if self.assigned.optional.iter().any(|own| own == name)
            || matches!(session.snapshot(environment), Ok(None))
        {
            return None;
        } else {
            format!(
                "Specified SLS '{name}' in environment '{environment}' is not available on the salt master"
            )
        };
        let detail = format!("{place}: {summary}");
        Some(Problem { summary, detail })
    }

    fn render_file(&mut self, name: &str, file: &File, defaults: Defaults, depth: usize) -> Tree {
        let body = match self.files.render(file, Some(name), &defaults) {
            Ok(body) => Some(body),
            Err(failure) => {
                self.report(name, failure.cause);
                failure.kept
            }
        };
        if let Some(body) = body {
            return self.with_includes(name, file, body, defaults, depth);
        }
        // Only guards are taken from here, so the other files must not notice these includes.
        let known = HashSet::<String>::from_iter(self.bodies.keys().cloned());
        let written =
            self.with_includes(name, file, guards::written_in(&file.text), defaults, depth);
        self.files.session.keep_guards(written);
        self.bodies.insert(name.into(), Map::default());
        self.bodies
            .retain(|name, body| known.contains(name) || body.is_empty());
        Tree::default()
    }

    fn with_includes(
        &mut self,
        name: &str,
        file: &File,
        mut body: Map,
        mut defaults: Defaults,
        depth: usize,
    ) -> Tree {
        let includes = body.remove(&"include".into());
        let own = Tree::of(&body);
        self.bodies.insert(name.into(), body);
        let Some(includes) = includes else {
            return own;
        };
        let place = file.place_of_include(None);
        let Value::List(includes) = includes else {
            self.report(name, format!("{place}: 'include' must be a list"));
            return own;
        };

        let mut layers = Vec::new();
        for include in &includes {
            let Some(Include {
                glob,
                key,
                defaults: given,
            }) = Include::read(include)
            else {
                let expected = "an SLS name, or one with a map of 'key' and 'defaults'";
                self.report(name, format!("{place}: expected {expected}"));
                continue;
            };
            // Salt keeps these for the plain names that follow.
            defaults = given.unwrap_or(defaults);
            let place = file.place_of_include(Some(glob));
            for included in self.resolve(glob, name, file) {
                let state = match self.bodies.get(&included) {
                    Some(body) => Tree::of(body),
                    None => self.render(&included, &place, defaults.clone(), depth + 1),
                };
                if state.is_empty() {
                    continue;
                }
                layers.push(match key {
                    Some(key) => key.rsplit(':').fold(state, Tree::under),
                    None => state,
                });
            }
        }
        let settings = &self.files.session.settings;
        if settings.includes_override {
            layers.insert(0, own);
        } else {
            layers.push(own);
        }
        layers
            .into_iter()
            .reduce(|earlier, later| settings.strategy.merge(earlier, later))
            .unwrap_or_default()
    }

    /// Salt tries a name both without its leading dots and relative to the file, and takes all that it finds.
    fn resolve(&mut self, glob: &str, parent: &str, file: &File) -> Vec<String> {
        let mut names = self.matching(&glob.trim_start_matches('.').replace('/', "."));
        let folder = if file.name.ends_with("/init.sls") {
            Some(parent)
        } else {
            parent.rsplit_once('.').map(|(folder, _)| folder)
        };
        let glob = match (glob.strip_prefix('.'), folder) {
            (Some(relative), Some(folder)) => format!("{folder}.{relative}"),
            (relative, _) => relative.unwrap_or(glob).into(),
        };
        names.extend(self.matching(&glob));
        if names.is_empty() { vec![glob] } else { names }
    }
}

/// One member of an `include` list.
struct Include<'a> {
    glob: &'a str,
    key: Option<&'a str>,
    /// `None` if the member is a plain name.
    defaults: Option<Defaults>,
}

impl<'a> Include<'a> {
    fn read(member: &'a Value) -> Option<Self> {
        let Value::Map(entry) = member else {
            return Some(Self {
                glob: member.as_str()?,
                key: None,
                defaults: None,
            });
        };
        let (glob, options) = entry.iter().next()?;
        let options = options.as_map()?;
        let key = match options.at("key").filter(|key| key.is_truthy()) {
            Some(key) => Some(key.as_str()?),
            None => None,
        };
        let defaults = options.at("defaults").and_then(Value::as_map);
        Some(Self {
            glob: glob.as_str()?,
            key,
            defaults: Some(defaults.map(Defaults::of).unwrap_or_default()),
        })
    }
}
