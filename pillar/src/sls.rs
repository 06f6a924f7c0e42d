//! SLS files and their includes. The order of merging is Salt's in every detail, because it shows in the result.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};

use salt_rs_model::{Map, Value};
use salt_rs_targeting::NamePattern;

use crate::error::Problem;
use crate::merge::Tree;
use crate::render::{File, Files};
use crate::top::Match;

const MAX_INCLUDE_DEPTH: usize = 100;

pub(crate) fn render_all(files: &Files, matches: Vec<Match>) -> Result<Tree, Vec<Problem>> {
    let (session, mut problems) = (&files.session, Vec::new());
    let mut pillar = Tree::of(&session.order.overrides);
    for found in &matches {
        let mut environment = Environment {
            files,
            found,
            available: OnceCell::new(),
            bodies: HashMap::new(),
            problems: &mut problems,
        };
        for (glob, place) in &found.names {
            let names = environment.matching(glob);
            for name in if names.is_empty() {
                vec![glob.clone()]
            } else {
                names
            } {
                let state = environment.render(&name, place, Map::default(), 0);
                pillar = session.settings.strategy.merge(pillar, state);
            }
        }
    }
    if problems.is_empty() {
        Ok(pillar)
    } else {
        Err(problems)
    }
}

struct Environment<'a> {
    files: &'a Files,
    found: &'a Match,
    /// Every SLS name. Only a glob needs it.
    available: OnceCell<BTreeSet<String>>,
    /// What each file gave, less its includes. A file that is included again gives only that, which
    /// also ends a cycle.
    bodies: HashMap<String, Map>,
    problems: &'a mut Vec<Problem>,
}

impl Environment<'_> {
    /// The names that fit `glob`, sorted.
    fn matching(&mut self, glob: &str) -> Vec<String> {
        let (files, environment) = (self.files, &self.found.environment);
        if !glob.contains(['*', '?', '[']) {
            let exists = !glob.contains('/') && files.has_sls(environment, glob);
            return Vec::from_iter(exists.then(|| glob.into()));
        }
        let available = self.available.get_or_init(|| {
            let listed = files.sls_names(environment);
            listed
                .inspect_err(|why| {
                    self.problems
                        .push(Problem::failed("Listing the pillar files", why))
                })
                .unwrap_or_default()
        });
        let pattern = NamePattern::glob(glob);
        available
            .iter()
            .filter(|name| pattern.matches(name))
            .cloned()
            .collect()
    }

    /// `place` is where it was asked for. After a problem, the result is of no use.
    fn render(&mut self, name: &str, place: &str, defaults: Map, depth: usize) -> Tree {
        let environment = &self.found.environment;
        let outcome = match self.files.open_sls(environment, name) {
            Ok(Some(file)) if depth < MAX_INCLUDE_DEPTH => {
                self.render_file(name, &file, defaults, depth)
            }
            Ok(Some(_)) => Err(format!(
                "{place}: includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}"
            )),
            Ok(None) => {
                self.problems.extend(self.absence(name, place));
                Ok(Tree::default())
            }
            Err(why) => Err(why),
        };
        outcome.unwrap_or_else(|detail| {
            self.problems
                .push(Problem::failed(&format!("Rendering SLS '{name}'"), detail));
            self.bodies.entry(name.into()).or_default();
            Tree::default()
        })
    }

    fn absence(&self, name: &str, place: &str) -> Option<Problem> {
        let (session, environment) = (&self.files.session, &self.found.environment);
        let summary = if !session.scope.known.contains(environment) {
            format!("No matching pillar environment for environment '{environment}' found")
        } else if self.found.optional.iter().any(|own| own == name)
            || session.settings.roots.folders(environment).is_empty()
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

    fn render_file(
        &mut self,
        name: &str,
        file: &File,
        mut defaults: Map,
        depth: usize,
    ) -> Result<Tree, String> {
        let mut body = self.files.render(file, Some(name), &defaults)?;
        let (includes, own) = (body.remove(&"include".into()), Tree::of(&body));
        self.bodies.insert(name.into(), body);
        let Some(includes) = includes else {
            return Ok(own);
        };
        let place = file.place_of("include");
        let Value::List(includes) = includes else {
            return Err(format!("{place}: 'include' must be a list"));
        };

        let mut layers = Vec::new();
        for include in &includes {
            let bad = || {
                format!("{place}: expected an SLS name, or one with a map of 'key' and 'defaults'")
            };
            let (glob, options) = match include.as_map().and_then(|include| include.iter().next()) {
                Some((glob, options)) => (glob, Some(options.as_map().ok_or_else(bad)?)),
                None => (include, None),
            };
            // Salt keeps these for the plain names that follow.
            if let Some(options) = options {
                defaults = options
                    .at("defaults")
                    .and_then(Value::as_map)
                    .cloned()
                    .unwrap_or_default();
            }
            let key = options
                .and_then(|options| options.at("key"))
                .filter(|key| key.is_truthy());
            let key = key.map(|key| key.as_str().ok_or_else(bad)).transpose()?;
            for included in self.resolve(glob.as_str().ok_or_else(bad)?, name, file) {
                let state = match self.bodies.get(&included) {
                    Some(body) => Tree::of(body),
                    None => self.render(&included, &place, defaults.clone(), depth + 1),
                };
                layers.extend((!state.is_empty()).then(|| {
                    key.into_iter()
                        .flat_map(|key| key.rsplit(':'))
                        .fold(state, Tree::under)
                }));
            }
        }
        let settings = &self.files.session.settings;
        layers.insert(
            if settings.includes_override {
                0
            } else {
                layers.len()
            },
            own,
        );
        Ok(layers
            .into_iter()
            .reduce(|earlier, later| settings.strategy.merge(earlier, later))
            .unwrap_or_default())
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
