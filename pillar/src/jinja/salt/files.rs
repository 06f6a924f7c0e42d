//! The functions that look at files: on this machine, in the pillar's roots, or under `salt://`.

use std::fs::Metadata;
use std::path::Path;

use minijinja::Value;
use salt_rs_model::Map;

use crate::file::{File, RawFile};
use crate::jinja::call::{Builtin, Call};
use crate::jinja::values::{self, from_data, to_data};
use crate::jinja::{Defaults, Error, Result, problem, unsupported};
use crate::render::{self, Files};
use crate::session::Session;

/// Rendering one more file takes no more stack than this many tags.
const LEVELS_OF_RENDERING: usize = 100;

pub(super) const FUNCTIONS: &[Builtin] = &[
    ("file.file_exists", "path", |call| {
        exists(call, Metadata::is_file)
    }),
    ("file.directory_exists", "path", |call| {
        exists(call, Metadata::is_dir)
    }),
    ("file.read", "path binary", |call| {
        let path = call.str("path")?;
        let file = RawFile::at(path.as_ref()).map_err(failed)?;
        let file = file.ok_or_else(|| problem(format!("there is no file {path}")))?;
        if call.given("binary") == Some(&true.into()) {
            return Ok(Value::from_bytes(file.bytes));
        }
        text_of(file)
    }),
    ("cp.get_file_str", "path saltenv", |call| {
        let session = call.state.globals.session.for_state_files()?;
        let usual = session.settings.config.nonempty_text("saltenv")?;
        let given = call
            .optional_str("saltenv")?
            .filter(|name| !name.is_empty());
        let environment = given.or(usual.as_deref()).unwrap_or("base");
        match fetch(&session, call.str("path")?, environment)? {
            Some(file) => text_of(file),
            None => Ok(false.into()),
        }
    }),
    ("pillar.file_exists", "path saltenv", is_in_pillar_roots),
    (
        "slsutil.renderer",
        "path string default_renderer *",
        |call| {
            call.state
                .descend_by(LEVELS_OF_RENDERING, || rendered(call))
        },
    ),
];

fn failed(error: impl ToString) -> Error {
    problem(error.to_string())
}

fn text_of(file: RawFile) -> Result<Value> {
    let text = String::from_utf8(file.bytes);
    let text = text.map_err(|_| problem(format!("{} is not UTF-8", file.description)))?;
    Ok(text.into())
}

fn exists(call: &Call<'_>, is_wanted: fn(&Metadata) -> bool) -> Result<Value> {
    let path = call.str("path")?;
    if path.starts_with('~') {
        return Err(unsupported("a path that starts with ~"));
    }
    match std::fs::metadata(path) {
        Ok(metadata) => Ok(is_wanted(&metadata).into()),
        Err(error) if salt_rs_roots::is_absence(&error) => Ok(false.into()),
        Err(error) => Err(problem(format!(
            "cannot tell whether the path exists: {error}"
        ))),
    }
}

/// Salt would follow these out of the roots.
fn refuse_climbing(name: &str) -> Result<()> {
    if name.starts_with('/') || name.split('/').any(|part| part == "..") {
        return Err(unsupported("a name that starts with / or holds .. here"));
    }
    Ok(())
}

fn is_in_pillar_roots(call: &Call<'_>) -> Result<Value> {
    let name = call.str("path")?;
    refuse_climbing(name)?;
    let only = call
        .optional_str("saltenv")?
        .filter(|name| !name.is_empty());
    let session = &call.state.globals.session;
    for environment in &session.scope.known {
        if only.is_none_or(|only| only == environment)
            && let Some(files) = session.pillar_files.snapshot(environment).map_err(failed)?
            && !name.ends_with('/')
            && files.stat(name).map_err(failed)?.is_some()
        {
            return Ok(true.into());
        }
    }
    Ok(false.into())
}

/// The file at a `salt://` URL or an absolute path. The files of `session` must be the states'.
fn fetch(session: &Session, url: &str, environment: &str) -> Result<Option<RawFile>> {
    let Some(name) = url.strip_prefix("salt://") else {
        let path = Path::new(url.strip_prefix("file://").unwrap_or(url));
        if !path.is_absolute() {
            return Err(unsupported(
                "another path than salt://NAME or an absolute one",
            ));
        }
        return RawFile::at(path).map_err(failed);
    };
    let (name, environment) = name.split_once("?saltenv=").unwrap_or((name, environment));
    if [name, environment]
        .concat()
        .contains(['?', '&', '|', '%', '#'])
    {
        return Err(unsupported("a salt:// URL with any of ? & | % #"));
    }
    refuse_climbing(name)?;
    RawFile::open(session, environment, name).map_err(crate::jinja::error::final_problem)
}

/// `slsutil.renderer`. Its other keywords, and those in `context`, are variables of the template.
fn rendered(call: &Call<'_>) -> Result<Value> {
    let mut variables = Map::default();
    for (name, value) in &call.keywords {
        variables.insert(to_data(name)?, to_data(value)?);
    }
    if let Some(context) = variables.remove(&"context".into()) {
        variables.extend(context.as_map().into_iter().flat_map(Map::iter));
    }
    if ["sls", "grains", "pillar", "opts", "salt"]
        .iter()
        .any(|name| variables.at(name).is_some())
    {
        return Err(unsupported(
            "replacing sls, grains, pillar, opts or salt here",
        ));
    }
    let environment = variables.at("saltenv").and_then(|name| name.scalar_text());
    let environment = environment.as_deref().unwrap_or("base");
    let session = call.state.globals.session.for_state_files()?;
    let given = |name| Ok::<_, Error>(call.optional_str(name)?.filter(|text| !text.is_empty()));
    let file = match (given("path")?, given("string")?) {
        (Some(url), None) => match fetch(&session, url, environment)? {
            Some(file) => file.decoded(environment).map_err(failed)?,
            None if url.starts_with("salt://") => return values::dict([]),
            None => return Err(problem(format!("there is no file {url}"))),
        },
        (None, Some(text)) => File {
            environment: environment.into(),
            name: String::new(),
            description: "the string".into(),
            text: text.into(),
        },
        _ => return Err(problem("it takes either a path or a string")),
    };
    let usual = render::pipeline(
        call.optional_str("default_renderer")?
            .unwrap_or("jinja|yaml"),
    );
    let variables = Defaults::outside_pillar(&variables);
    let data = Files::new(&session).render_to_value(&file, &usual, &variables);
    Ok(from_data(&data.map_err(failed)?))
}
