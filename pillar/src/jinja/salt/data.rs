//! The functions that read and merge grains, pillar and settings. Each copies and shares just what
//! Salt's does, because a template can change the result in place.

use minijinja::Value;
use salt_rs_targeting::NamePattern;

use crate::jinja::call::{Builtin, Call};
use crate::jinja::collections::traverse;
use crate::jinja::lookup::{follow, member};
use crate::jinja::opts::{Opts, Reader};
use crate::jinja::sets::Members;
use crate::jinja::values::{self, Dict, List, dict, is, truth};
use crate::jinja::{Result, copies, printing, problem, unsupported};

/// The names for which `config.get` has a default of its own start with one of these.
const WITH_DEFAULTS: [&str; 11] = [
    "aliases.",
    "ca.",
    "docker.",
    "hosts.",
    "ldap.",
    "mongo.",
    "poudriere.",
    "redis.",
    "solr.",
    "test.foo",
    "virt",
];

pub(super) const FUNCTIONS: &[Builtin] = &[
    ("grains.get", "key default? delimiter ordered", |call| {
        if call
            .given("ordered")
            .is_some_and(|ordered| *ordered != Value::from(true))
        {
            return Err(unsupported("ordered=False"));
        }
        Ok(traverse(grains(call), call)?.unwrap_or_else(|| default(call)))
    }),
    ("grains.items", "", |call| {
        dict(values::entries(grains(call))?)
    }),
    ("grains.item", "*", |call| item(grains(call), call)),
    ("grains.has_value", "key", |call| {
        Ok(traverse(grains(call), call)?.is_some().into())
    }),
    (
        "grains.filter_by",
        "lookup_dict grain merge default base",
        |call| {
            filter_by(
                grains(call),
                call.given("grain").unwrap_or(&"os_family".into()),
                call,
            )
        },
    ),
    (
        "pillar.get",
        "key default? merge merge_nested_lists delimiter",
        pillar_get,
    ),
    ("pillar.item", "*", |call| {
        item(&call.state.globals.pillar, call)
    }),
    (
        "pillar.filter_by",
        "lookup_dict pillar merge default base",
        |call| filter_by(&call.state.globals.pillar, call.value("pillar")?, call),
    ),
    ("config.get", "key default? delimiter", config_get),
    (
        "slsutil.merge",
        "obj_a obj_b strategy renderer merge_lists",
        |call| {
            let is_usual = matches!(
                call.optional_str("strategy")?,
                None | Some("smart" | "recurse")
            );
            if !is_usual
                || call
                    .optional_str("renderer")?
                    .is_some_and(|name| name.contains("yamlex"))
            {
                return Err(problem(
                    "salt-rs supports only the strategies smart and recurse here",
                ));
            }
            let merged = copies::deep(call.value("obj_a")?, call.state)?;
            update(
                &merged,
                call.value("obj_b")?,
                call.flag("merge_lists"),
                call,
            )
        },
    ),
    (
        "slsutil.update",
        "dest upd recursive_update merge_lists",
        |call| {
            let dest = call.value("dest")?;
            if call.given("recursive_update").is_none_or(Value::is_true) {
                return update(dest, call.value("upd")?, call.flag("merge_lists"), call);
            }
            for (key, value) in values::entries(call.value("upd")?)? {
                as_dict(dest)?.insert(&key, &value)?;
            }
            Ok(dest.clone())
        },
    ),
    ("defaults.merge", "dest src merge_lists in_place", |call| {
        let dest = match call.value("dest")? {
            dest if call.given("in_place").is_none_or(Value::is_true) => dest.clone(),
            dest if dest.is_none() => dict([])?,
            dest => copies::deep(dest, call.state)?,
        };
        let src = call.optional("src").cloned().map_or_else(|| dict([]), Ok)?;
        update(&dest, &src, call.flag("merge_lists"), call)
    }),
];

fn grains<'a>(call: &'a Call<'_>) -> &'a Value {
    call.state.globals.grains_of_functions()
}

fn default(call: &Call<'_>) -> Value {
    call.given("default").cloned().unwrap_or_else(|| "".into())
}

fn is_on(setting: &str, call: &Call<'_>) -> bool {
    let config = &call.state.globals.session.settings.config;
    config
        .value(setting)
        .is_some_and(salt_rs_model::Value::is_truthy)
}

fn item(source: &Value, call: &Call<'_>) -> Result<Value> {
    if !call.keywords.is_empty() {
        return Err(unsupported("keywords here"));
    }
    let entry = |key: &Value| {
        Ok((
            key.clone(),
            follow(source, key, ":")?.unwrap_or_else(|| "".into()),
        ))
    };
    dict(call.rest.iter().map(entry).collect::<Result<Vec<_>>>()?)
}

fn config_get(call: &Call<'_>) -> Result<Value> {
    let globals = &call.state.globals;
    for source in [
        &Opts::of(globals, Reader::Function),
        grains(call),
        &globals.pillar,
    ] {
        match traverse(source, call)? {
            Some(found)
                if found
                    .as_str()
                    .is_some_and(|text| text.starts_with("sdb://")) =>
            {
                return Err(unsupported("sdb:// values"));
            }
            Some(found) => return Ok(found),
            None => {}
        }
    }
    let key = call.text("key")?;
    let name = key
        .split(call.optional_str("delimiter")?.unwrap_or(":"))
        .next()
        .unwrap_or_default();
    if WITH_DEFAULTS
        .iter()
        .any(|own| name == *own || own.ends_with('.') && name.starts_with(own))
    {
        Err(problem(format!(
            "salt-rs does not know Salt's default for '{name}'; set it in the config"
        )))
    } else {
        Ok(default(call))
    }
}

fn pillar_get(call: &Call<'_>) -> Result<Value> {
    let found = traverse(&call.state.globals.pillar, call)?;
    let joins_lists = call
        .optional("merge_nested_lists")
        .map_or_else(|| is_on("pillar_merge_lists", call), Value::is_true);
    match (call.given("default").filter(|_| call.flag("merge")), found) {
        (Some(default), None) => copies::deep(default, call.state),
        (Some(default), Some(found)) if is::<Dict>(default) && is::<Dict>(&found) => update(
            &copies::deep(default, call.state)?,
            &found,
            joins_lists,
            call,
        ),
        (Some(default), Some(found)) if is::<List>(default) && is::<List>(&found) => {
            joined(default, &found, call)
        }
        (_, Some(found)) => Ok(found),
        _ if call.given("default").is_none() && is_on("pillar_raise_on_missing", call) => {
            Err(problem(format!(
                "the pillar has no '{}' (pillar_raise_on_missing)",
                call.text("key")?
            )))
        }
        _ => Ok(default(call)),
    }
}

/// Salt's `filter_by`. With no `base`, the result is the table's own entry, and `merge` changes that.
fn filter_by(source: &Value, path: &Value, call: &Call<'_>) -> Result<Value> {
    let table = call.value("lookup_dict")?;
    let entry = |key: &Value| member(table, &values::hashable(key)?);
    let mut chosen = match follow(source, path, ":")? {
        Some(many) if is::<List>(&many) => first_fitting(table, &values::items(&many)?)?,
        one => first_fitting(table, one.as_slice())?,
    };
    if chosen.is_none() {
        chosen = entry(call.given("default").unwrap_or(&"default".into()))?.into();
    }
    if let Some(base) = call
        .given("base")
        .filter(|base| base.is_true())
        .map_or(Ok(None), entry)?
    {
        if chosen.is_none() {
            chosen = base;
        } else if is::<Dict>(&base) {
            chosen = update(&copies::deep(&base, call.state)?, &chosen, false, call)?;
        }
    }
    with_merge(chosen, false, call)
}

/// The entry whose key, as a glob, fits the earliest of `candidates`. Otherwise Python's `None`.
fn first_fitting(table: &Value, candidates: &[Value]) -> Result<Value> {
    let entries = values::entries(table)?;
    for candidate in candidates {
        let text = printing::text(candidate)?;
        for (key, entry) in &entries {
            if NamePattern::glob(&printing::text(key)?).matches(&text) {
                if entry.is_none() {
                    break;
                } else {
                    return Ok(entry.clone());
                }
            }
        }
    }
    Ok(().into())
}

/// Lays a copy of the call's `merge` over `chosen`, in place.
pub(super) fn with_merge(chosen: Value, joins_lists: bool, call: &Call<'_>) -> Result<Value> {
    match call.given("merge") {
        Some(merge) if truth(merge)? && chosen.is_none() => as_dict(merge).map(|_| merge.clone()),
        Some(merge) if truth(merge)? => update(
            &chosen,
            &copies::deep(merge, call.state)?,
            joins_lists,
            call,
        ),
        _ => Ok(chosen),
    }
}

fn as_dict(value: &Value) -> Result<&Dict> {
    value
        .downcast_object_ref()
        .ok_or_else(|| problem(format!("only maps can be merged, not {}", value.kind())))
}

/// Salt's recursive update, in place. What only `later` has is shared with it.
fn update(dest: &Value, later: &Value, joins_lists: bool, call: &Call<'_>) -> Result<Value> {
    let map = as_dict(dest)?;
    as_dict(later)?;
    for key in values::items(later)? {
        call.state.spend(1)?;
        let value = Value::from(member(later, &key)?);
        let merged = match map.get(&key) {
            Some(earlier) if is::<Dict>(&earlier) && is::<Dict>(&value) => {
                update(&earlier, &value, joins_lists, call)?
            }
            Some(earlier) if joins_lists && is::<List>(&earlier) && is::<List>(&value) => {
                joined(&earlier, &value, call)?
            }
            _ => value,
        };
        map.insert(&key, &merged)?;
    }
    Ok(dest.clone())
}

/// A copy of `earlier`, and then the members of `later` that it lacks.
fn joined(earlier: &Value, later: &Value, call: &Call<'_>) -> Result<Value> {
    let mut members = values::items(&copies::deep(earlier, call.state)?)?;
    let known = Members::of(&members);
    for member in values::items(later)? {
        if !known.has(&member, call)? {
            members.push(member);
        }
    }
    values::list(members)
}
