//! One template using another.

use std::sync::Arc;

use minijinja::Value;

use super::State;
use super::scope::{Scope, Variables};
use crate::file::File;
use crate::jinja::call::{self, Arguments};
use crate::jinja::parse::tree::{Binding, Block, Source};
use crate::jinja::{Error, Result, Syntax, filters, parse, problem, values};

pub(crate) struct Template {
    /// The description of its file.
    file: Arc<str>,
    pub(crate) body: Arc<Block>,
}

impl Template {
    pub(crate) fn parse(file: &File, source: &str, syntax: Syntax) -> Result<Self> {
        let body =
            parse::parse(source, syntax).map_err(|error| error.in_file(&file.description))?;
        Ok(Self {
            file: file.description.clone(),
            body,
        })
    }
}

/// A template that has been run.
pub(crate) struct Module {
    pub(crate) output: String,
    /// The description of its file.
    pub(crate) file: Arc<str>,
    scope: Arc<Scope>,
}

values::opaque!(Module);

impl Module {
    pub(crate) fn export(&self, name: &str) -> Result<Option<Value>> {
        if name.starts_with('_') || self.scope.was_imported(name) {
            Ok(None)
        } else {
            self.scope.own(name)
        }
    }
}

/// The variables that tell a template where it is.
pub(crate) fn location_variables(name: &str) -> Variables {
    let folder = name.rsplit_once('/').map(|(folder, _)| folder);
    Variables::from([
        ("tplfile".into(), name.into()),
        ("tpldir".into(), folder.unwrap_or(".").into()),
        (
            "tpldot".into(),
            folder.unwrap_or_default().replace('/', ".").into(),
        ),
    ])
}

/// `name` with `.` and `..` worked out. One that climbs out of the root keeps its `..`, and is never found.
fn normalised(name: &str) -> String {
    let mut parts = Vec::new();
    for part in name.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/")
}

impl State {
    pub(super) fn run_template(
        self: &Arc<Self>,
        template: &Template,
        context: Variables,
    ) -> Result<Module> {
        let run = || {
            self.spend(context.len() as u64)?;
            let context = self.keep(Scope::alone(context))?;
            let scope = self.keep(Scope::of_file(context, &template.body, &template.file))?;
            let mut output = String::new();
            self.run(&template.body.statements, &scope, &mut output)?;
            Ok(Module {
                output,
                file: template.file.clone(),
                scope,
            })
        };
        run().map_err(|error: Error| error.in_file(&template.file))
    }

    pub(super) fn include(
        self: &Arc<Self>,
        source: &Source,
        ignores_missing: bool,
        scope: &Arc<Scope>,
        out: &mut String,
    ) -> Result<()> {
        let given = self.required(&source.name, scope)?;
        let names = match given.as_str() {
            Some(_) => vec![given.clone()],
            None => values::items(&given)?,
        };
        for name in &names {
            if let Some(module) = self.module(name, source.has_context, scope)? {
                return self.write(out, &module.output);
            }
        }
        if ignores_missing {
            Ok(())
        } else {
            Err(not_found(&names))
        }
    }

    pub(super) fn import(
        self: &Arc<Self>,
        source: &Source,
        binding: &Binding,
        scope: &Arc<Scope>,
    ) -> Result<()> {
        let name = self.required(&source.name, scope)?;
        let module = self
            .module(&name, source.has_context, scope)?
            .ok_or_else(|| not_found(&[name]))?;
        match binding {
            Binding::Module(name) => scope.import(name, Value::from_dyn_object(module)),
            Binding::Exports(exports) => {
                for (export, alias) in exports {
                    scope.import(alias, module.export(export)?.unwrap_or(Value::UNDEFINED));
                }
            }
            Binding::Loaded(name, filter) => {
                let output = Arguments::default().after(Value::from_dyn_object(module));
                scope.set(name, call::invoke(filters::named(filter)?, self, output)?);
            }
        }
        Ok(())
    }

    /// Without context a template runs once, and everyone who imports it shares its values.
    fn module(
        self: &Arc<Self>,
        name: &Value,
        has_context: bool,
        scope: &Scope,
    ) -> Result<Option<Arc<Module>>> {
        let name = name
            .as_str()
            .ok_or_else(|| problem("a template's name must be text"))?;
        let Some(template) = self.template(name)? else {
            return Ok(None);
        };
        if has_context {
            return Ok(Some(self.run_template(&template, scope.visible())?.into()));
        }
        if let Some(module) = self.modules.lock().get(name) {
            return Ok(Some(module.clone()));
        }
        let context = self.variables.lock().clone();
        let module = Arc::new(self.run_template(&template, context)?);
        self.modules.lock().insert(name.into(), module.clone());
        Ok(Some(module))
    }

    fn template(&self, name: &str) -> Result<Option<Arc<Template>>> {
        if let Some(template) = self.templates.lock().get(name) {
            return Ok(Some(template.clone()));
        }
        let template = self
            .globals
            .template(&self.environment, &self.locate(name), self.syntax)?;
        if let Some(template) = &template {
            self.templates.lock().insert(name.into(), template.clone());
        }
        Ok(template)
    }

    /// Salt takes `./x` and `../x` from the folder of the last template that was loaded by its full
    /// name, at first the SLS file. That need not be the file which has the tag.
    fn locate(&self, name: &str) -> String {
        let mut variables = self.variables.lock();
        if !matches!(name.split('/').next(), Some("." | "..")) {
            variables.extend(location_variables(name));
            return normalised(name);
        }
        let folder = variables
            .get("tpldir")
            .map(Value::to_string)
            .unwrap_or_default();
        variables.insert("tplfile".into(), name.into());
        variables.insert("tpldot".into(), folder.replace('/', ".").into());
        normalised(&format!("{folder}/{name}"))
    }
}

fn not_found(names: &[Value]) -> Error {
    let names = Vec::from_iter(names.iter().map(|name| format!("'{name}'")));
    problem(format!("there is no template {}", names.join(" or ")))
}
