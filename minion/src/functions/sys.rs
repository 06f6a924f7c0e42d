//! `sys.*`: what there is to call.

use std::collections::{BTreeMap, BTreeSet};

use salt_rs_model::{Map, Value};
use salt_rs_targeting::NamePattern;

use super::{Call, Failure, Function, function, reply};
use crate::extensions::MODULES;

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "sys.list_functions",
        "*args",
        "The functions, or those of some modules or globs.",
        |call| reply(Value::from_iter(chosen(call)?.into_keys())),
    ),
    function(
        "sys.list_modules",
        "*args",
        "The modules, or those that fit some globs.",
        |call| {
            let functions = chosen(call)?;
            reply(Value::from_iter(BTreeSet::from_iter(
                functions.keys().filter_map(|name| name.split('.').next()),
            )))
        },
    ),
    function(
        "sys.doc",
        "*args",
        "What the functions do, and how to call them.",
        |call| reply(Map::from_iter(chosen(call)?)),
    ),
];

/// Each function that the arguments name, with its help. A synced program is listed as `NAME.*`,
/// because the only way to ask it for more would be to run it.
fn chosen(call: &Call<'_>) -> Result<BTreeMap<String, String>, Failure> {
    let words = Vec::from_iter(call.args.rest.iter().filter_map(Value::scalar_text));
    let globs = Vec::from_iter(
        words
            .iter()
            .flat_map(|word| [word.clone(), format!("{}.*", word.trim_end_matches('.'))])
            .map(|glob| NamePattern::glob(&glob)),
    );
    let synced = call
        .minion
        .extensions
        .installed(MODULES)?
        .into_iter()
        .map(|(name, _)| {
            (
                format!("{name}.*"),
                "A program from _modules/. Its first argument is the function's name.".into(),
            )
        });
    Ok(in_python(call)?
        .into_iter()
        .chain(super::all().map(|function| (function.name.to_owned(), function.help())))
        .chain(synced)
        .filter(|(name, _)| call.minion.settings.modules.allows(name))
        .filter(|(name, _)| globs.is_empty() || globs.iter().any(|glob| glob.matches(name)))
        .collect())
}

/// The functions of Python Salt, with their help.
fn in_python(call: &Call<'_>) -> Result<Vec<(String, String)>, Failure> {
    let Some(python) = &call.minion.python else {
        return Ok(Vec::new());
    };
    let Value::Map(found) = python
        .run(call.context, "sys.doc", call.args.rest.clone(), true)?
        .value
    else {
        return Err(Failure::failed("Python Salt could not list its functions"));
    };
    let text = |value: Value| value.scalar_text().unwrap_or_default();
    Ok(found
        .into_iter()
        .map(|(name, help)| (text(name), text(help)))
        .collect())
}
