//! Jinja as Salt runs it.
//!
//! minijinja gives the tokens and the type of values. Its scopes, imports, operators and
//! formats are not Jinja's, and differ with no error, so [`parse`] and [`run`] are ours. [`values`]
//! has Python's lists and maps, which change in place. What is not provided is an error by name.

mod anchors;
mod call;
mod collections;
mod comparison;
mod conversions;
mod copies;
mod dates;
mod error;
mod filters;
mod fixed;
mod formats;
mod functions;
mod generators;
mod interpolation;
mod layout;
mod lazy;
mod lookup;
mod markup;
mod methods;
mod nested_keys;
mod network;
mod operators;
mod opts;
mod parse;
mod predicates;
mod printing;
mod regex;
mod run;
mod salt;
mod sets;
mod strings;
mod syntax;
mod values;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

pub(crate) use error::Error;
use error::{Result, problem, unsupported};
pub(crate) use fixed::fixed_text;
use minijinja::Value;
pub use opts::has_default_in_salt;
use opts::{Opts, Reader};
use parking_lot::Mutex;
use run::State;
use run::scope::Variables;
use run::templates::{self, Template};
use salt_rs_model::Map;
pub(crate) use syntax::Syntax;

use crate::file::File;
use crate::session::Session;

/// What every template of one compilation shares.
struct Globals {
    session: Arc<Session>,
    /// As in Salt, a change that one file makes to the grains is seen by the next file.
    grains: Value,
    /// Salt's functions have their own copy of the grains.
    grains_of_functions: OnceLock<Value>,
    pillar: Value,
    /// Templates by environment, name and syntax, so that a file which many import is parsed once.
    parsed: Mutex<HashMap<(String, String, Syntax), Arc<Template>>>,
}

impl Globals {
    fn grains_of_functions(&self) -> &Value {
        self.grains_of_functions
            .get_or_init(|| values::from_map(&self.session.request.grains))
    }

    fn template(
        &self,
        environment: &str,
        name: &str,
        syntax: Syntax,
    ) -> Result<Option<Arc<Template>>> {
        let key = (environment.to_owned(), name.to_owned(), syntax);
        if let Some(template) = self.parsed.lock().get(&key) {
            return Ok(Some(template.clone()));
        }
        let file = File::open(&self.session, environment, name);
        let Some(file) = file.map_err(error::final_problem)? else {
            return Ok(None);
        };
        let template = Arc::new(Template::parse(&file, &file.text, syntax)?);
        self.parsed.lock().insert(key, template.clone());
        Ok(Some(template))
    }
}

pub(crate) struct Jinja(Arc<Globals>);

impl Jinja {
    /// `pillar` is what templates see by that name.
    pub(crate) fn new(session: &Arc<Session>, pillar: &Map) -> Self {
        Self(Arc::new(Globals {
            session: session.clone(),
            grains: values::from_map(&session.request.grains),
            grains_of_functions: OnceLock::new(),
            pillar: values::frozen(values::from_map(pillar)),
            parsed: Mutex::default(),
        }))
    }

    /// Renders `text`, which is the file's own unless another renderer came first.
    pub(crate) fn render(
        &self,
        file: &File,
        text: &str,
        sls: Option<&str>,
        defaults: &Defaults,
    ) -> Result<String> {
        let settings = &self.0.session.settings;
        let configured = match sls {
            Some(_) => settings.sls_syntax,
            None => settings.top_syntax,
        };
        let (syntax, source) = configured
            .in_file(text)
            .map_err(|error| problem(error.to_string()).in_file(&file.place_of("#jinja2:")))?;
        let has_tags = ["{{", "{%", "{#"]
            .iter()
            .any(|opening| source.contains(opening));
        if !has_tags && !syntax.keeps_last_newline() {
            return Ok(source.into());
        }
        let template = Template::parse(file, &source, syntax)?;
        let variables = self.variables(file, sls, defaults);
        let mut rendered = State::render(&self.0, file, &template, syntax, variables)?;
        // Jinja drops the last newline, and Salt puts it back.
        if text.ends_with('\n') {
            rendered.push('\n');
        }
        Ok(rendered)
    }

    fn variables(&self, file: &File, sls: Option<&str>, defaults: &Defaults) -> Variables {
        let name = match sls {
            Some(_) => &file.name,
            None => file.name.rsplit('/').next().unwrap_or_default(),
        };
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        let own: [(&str, Value); 11] = [
            ("grains", self.0.grains.clone()),
            ("pillar", self.0.pillar.clone()),
            ("opts", Opts::of(&self.0, Reader::Template)),
            ("proxy", values::from_map(&Map::default())),
            ("saltenv", file.environment.as_str().into()),
            ("sls", sls.unwrap_or_default().into()),
            ("slspath", folder.into()),
            ("slsdotpath", folder.replace('/', ".").into()),
            ("slscolonpath", folder.replace('/', ":").into()),
            ("sls_path", folder.replace('/', "_").into()),
            ("tplpath", (*file.description).into()),
        ];
        let mut variables = templates::location_variables(name);
        variables.extend(own.map(|(name, value)| (name.into(), value)));
        variables.insert("salt".into(), salt::Name::root(&self.0));
        variables.extend(defaults.0.clone());
        variables
    }
}

/// The `defaults` of an include. As in Salt, a change that one file makes to them is seen by the next.
#[derive(Clone, Default)]
pub(crate) struct Defaults(Variables);

impl Defaults {
    pub(crate) fn of(map: &Map) -> Self {
        let named = map
            .iter()
            .filter_map(|(name, value)| Some((name.as_str()?.into(), values::from_data(value))));
        Self(named.collect())
    }

    /// The variables of a template that is no pillar file. Its `tplpath` is not known, since Salt
    /// renders a copy.
    pub(crate) fn outside_pillar(map: &Map) -> Self {
        let mut defaults = Self::of(map);
        (defaults.0.entry("tplpath".into())).or_insert(Value::UNDEFINED);
        defaults
    }
}
