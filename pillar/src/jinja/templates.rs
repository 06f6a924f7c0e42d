//! One template using another, and saying where an error is.

use std::borrow::Cow;
use std::sync::atomic::Ordering;

use minijinja::{Environment, Error, ErrorKind, State, Value};

use super::{FUEL, Globals, Result, Syntax, problem, rewrite};
use crate::compiler::Session;
use crate::render::File;

/// After a name, it asks for the template as Jinja imports it without context. No file's name has a NUL.
pub(super) const ALONE: &str = "\0alone";
/// The variable that holds the SLS file's own.
const ROOT: &str = "__root";
const MAX_IMPORT_DEPTH: usize = 16;

pub(super) fn with_root(variables: Vec<(String, Value)>) -> Value {
    let root = Value::from_pairs(variables.clone());
    Value::from_pairs(variables.into_iter().chain([(ROOT.into(), root)]))
}

/// The variables that Salt sets for each template that it loads.
pub(super) fn whereabouts(name: &str) -> [(&'static str, String); 3] {
    let folder = name.rsplit_once('/').map(|(folder, _)| folder);
    [
        ("tplfile", name.into()),
        ("tpldir", folder.unwrap_or(".").into()),
        ("tpldot", folder.unwrap_or_default().replace('/', ".")),
    ]
}

/// A name that starts with `.` or `..` is relative to the file that uses it. One that climbs out of
/// the root keeps its `..`, and so is never found.
pub(super) fn join<'a>(name: &'a str, parent: &'a str) -> Cow<'a, str> {
    let mut parts = Vec::new();
    if matches!(name.split('/').next(), Some("." | "..")) {
        parts.extend(parent.split('/'));
        parts.pop();
    }
    for part in name.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || parts.pop_if(|last| *last != "..").is_none() {
            parts.push(part);
        }
    }
    parts.join("/").into()
}

pub(super) fn load(
    session: &Session,
    environment: &str,
    name: &str,
    syntax: Syntax,
) -> Result<Option<String>> {
    let Some(file) = File::open(
        &session.settings.roots,
        environment,
        name.trim_end_matches(ALONE),
    )
    .map_err(problem)?
    else {
        return Ok(None);
    };
    let source = rewrite::rewrite(&file.text, syntax)
        .map_err(|why| problem(format!("{}, {why}", file.path.display())))?;
    if !name.ends_with(ALONE) {
        return Ok(Some(source));
    }
    // minijinja shows an imported template the importer's variables, so each that it uses is hidden.
    let used = (Environment::empty().template_from_str(&source))
        .map(|template| template.undeclared_variables(false));
    let used = used.unwrap_or_default().into_iter().filter(|name| {
        !name.starts_with("__") && !matches!(name.as_str(), "loop" | "self" | "caller")
    });
    let hiding =
        String::from_iter(used.map(|name| format!("{{% set {name} = __global('{name}') +%}}")));
    let assigned = rewrite::assigned_names(&source, syntax).join(", ");
    let (body, ending) = source.split_at(source.strip_suffix('\n').unwrap_or(&source).len());
    Ok(Some(format!(
        "{hiding}{body}{{%+ set __ = __imported({assigned}) +%}}{ending}"
    )))
}

/// What `name` is to a template that has no context.
pub(super) fn global(state: &State<'_, '_>, name: &str) -> Value {
    let own = whereabouts(state.name().trim_end_matches(ALONE))
        .into_iter()
        .find(|(own, _)| *own == name);
    (own.map(|(_, text)| text.into()))
        .or_else(|| {
            state
                .lookup(ROOT)?
                .get_attr(name)
                .ok()
                .filter(|value| !value.is_undefined())
        })
        .or_else(|| {
            state
                .env()
                .globals()
                .find_map(|(own, value)| (own == name).then_some(value))
        })
        .unwrap_or(Value::UNDEFINED)
}

/// The output of another template, for `import_yaml` and its kin.
pub(super) fn output_of(state: &State<'_, '_>, name: &str, has_context: bool) -> Result<String> {
    let globals = Globals::of(state)?;
    globals.session.time_left().map_err(problem)?;
    let template =
        state.get_template(&format!("{name}{}", if has_context { "" } else { ALONE }))?;
    let names = if has_context {
        state.known_variables()
    } else {
        vec![ROOT.into()]
    };
    let variables = Value::from_pairs(
        names
            .iter()
            .filter_map(|name| Some((name.to_string(), state.lookup(name)?))),
    );
    let output = match globals.import_depth.fetch_add(1, Ordering::Relaxed) {
        ..MAX_IMPORT_DEPTH => super::render(&template, variables),
        _ => Err(problem(format!(
            "imports nest deeper than the limit of {MAX_IMPORT_DEPTH}"
        ))),
    };
    globals.import_depth.fetch_sub(1, Ordering::Relaxed);
    output
}

/// The file and line of the innermost template that is known, and the cause.
pub(super) fn describe(error: &Error, file: &File, session: &Session) -> String {
    let causes = Vec::from_iter(std::iter::successors(
        Some(error as &dyn std::error::Error),
        |error| error.source(),
    ));
    let own = || {
        causes
            .iter()
            .rev()
            .filter_map(|cause| cause.downcast_ref::<Error>())
    };
    let place = own()
        .find_map(|error| error.name().zip(error.line()))
        .map(|(name, line)| {
            let found = session
                .settings
                .roots
                .find(&file.environment, name.trim_end_matches(ALONE))
                .ok()
                .flatten();
            format!(
                "{}, line {line}",
                found
                    .map_or_else(|| file.path.clone(), |found| found.path)
                    .display()
            )
        });
    let cause = match own().next().map(|error| (error.kind(), error.detail())) {
        Some((ErrorKind::OutOfFuel, _)) => {
            format!("the template is past the limit of {FUEL} steps")
        }
        Some((ErrorKind::InvalidOperation, Some(detail))) => detail.into(),
        Some((
            kind @ (ErrorKind::UnknownFilter
            | ErrorKind::UnknownTest
            | ErrorKind::UnknownMethod
            | ErrorKind::UnknownFunction),
            detail,
        )) => {
            format!(
                "{}, or salt-rs does not support it",
                detail.map_or_else(|| kind.to_string(), String::from)
            )
        }
        Some((kind, Some(detail))) if kind != ErrorKind::WriteFailure => {
            format!("{kind}: {detail}")
        }
        Some((kind, None)) => kind.to_string(),
        _ => causes.last().map(ToString::to_string).unwrap_or_default(),
    };
    format!(
        "{}: {}",
        place.unwrap_or_else(|| file.path.display().to_string()),
        cause
            .replace(ALONE, "")
            .replace(r"\0alone", "")
            .replace(r"\x00alone", "")
    )
}
