//! `grains.*`.

mod edit;

use salt_rs_model::{Map, Pack, Packed, Value};
use salt_rs_targeting::{filter_by, follow_path};
use tracing::warn;

use edit::{append, remove, set, set_values};

use super::{Call, Failure, Function, Outcome, function, reply};
use crate::grains::HostNames;

pub(super) const FUNCTIONS: &[Function] = &[
    function("grains.items", "", "Every grain.", |call| {
        let grains = call.minion.grains();
        if !call.minion.names.are_known() {
            warn!("DNS has not answered yet, so fqdn and the grains like it may change");
        }
        reply(grains.view())
    })
    .instant(),
    function("grains.ls", "", "The grains' names.", |call| {
        reply(names(&call.minion.grains(), true))
    })
    .instant(),
    function(
        "grains.get",
        "key default? delimiter? ordered?",
        "The value at a path such as ip4_interfaces:eth0:0.",
        get,
    )
    .instant(),
    function(
        "grains.fetch",
        "key default? delimiter? ordered?",
        "The same as grains.get.",
        get,
    )
    .instant(),
    function(
        "grains.item",
        "*args default? delimiter?",
        "The values at several paths.",
        |call| {
            let paths = Vec::from_iter(call.args.rest.iter().filter_map(Value::scalar_text));
            item(call, &grains_for(call, &paths)?, call.args.given("default"))
        },
    )
    .instant(),
    function(
        "grains.has_value",
        "key",
        "Whether there is a value at a path.",
        |call| reply(at_key(call)?.is_some()),
    )
    .instant(),
    function(
        "grains.equals",
        "key value",
        "Whether the value at a path is this one, as text.",
        |call| {
            let text = |value: Value| {
                value
                    .packed()
                    .map(|value| salt_rs_model::python::str(value.view()).into_owned())
            };
            reply(
                text(at_key(call)?.unwrap_or_else(|| "".into())) == text(call.args.value("value")),
            )
        },
    )
    .instant(),
    function(
        "grains.filter_by",
        "lookup_dict grain? merge? default? base?",
        "The entry of a map that fits a grain, os_family by default.",
        |call| {
            let given_or = |name, usual: &str| {
                call.args
                    .given(name)
                    .cloned()
                    .unwrap_or_else(|| usual.into())
            };
            let grain = given_or("grain", "os_family");
            let default = given_or("default", "default");
            let path = grain.scalar_text().unwrap_or_default();
            let grains = grains_for(call, std::slice::from_ref(&path))?;
            let value = follow_path(grains.view(), &path, ":").into();
            let chosen = filter_by(
                &call.args.map("lookup_dict")?,
                &value,
                &default,
                call.args.get("base"),
                call.args.get("merge"),
            );
            reply(chosen.map_err(Failure::invalid)?)
        },
    )
    .instant(),
    function(
        "grains.setval",
        "key val destructive? refresh_pillar?",
        "Sets a grain.",
        |call| {
            set_values(
                call,
                Map::from_iter([(call.args.value("key"), call.args.value("val"))]),
            )
        },
    ),
    function(
        "grains.setvals",
        "grains destructive? refresh_pillar?",
        "Sets several grains.",
        |call| set_values(call, call.args.map("grains")?),
    ),
    function(
        "grains.set",
        "key val? force? destructive? delimiter?",
        "Sets the value at a path.",
        |call| {
            set(
                call,
                call.args.given("val").cloned().unwrap_or_else(|| "".into()),
                call.args.flag("destructive", false)?,
            )
        },
    ),
    function(
        "grains.delval",
        "key destructive? force?",
        "Sets the value at a path to None.",
        |call| set(call, Value::Null, call.args.flag("destructive", false)?),
    ),
    function(
        "grains.delkey",
        "key force?",
        "Removes the value at a path.",
        |call| set(call, Value::Null, true),
    ),
    function(
        "grains.append",
        "key val convert? delimiter?",
        "Adds to the list at a path.",
        append,
    ),
    function(
        "grains.remove",
        "key val delimiter?",
        "Takes a value out of the list at a path.",
        remove,
    ),
];

pub(super) fn names(data: &Packed, is_sorted: bool) -> Value {
    let mut names = Vec::from_iter(
        data.view()
            .as_map()
            .into_iter()
            .flatten()
            .map(|(name, _)| Value::from(name)),
    );
    if is_sorted {
        names.sort_by_cached_key(Value::scalar_text);
    }
    Value::List(names)
}

/// The grains, once DNS has answered if any of `paths` needs it.
fn grains_for(call: &Call<'_>, paths: &[String]) -> Result<Packed, Failure> {
    let delimiter = call.args.delimiter()?;
    let mut names = paths
        .iter()
        .filter_map(|path| path.split(&delimiter).next());
    Ok(if names.any(HostNames::gives_grain) {
        call.minion.grains.with_names(call.minion)
    } else {
        call.minion.grains()
    })
}

pub(super) fn item(call: &Call<'_>, data: &Packed, default: Option<&Value>) -> Outcome {
    let default = default.cloned().unwrap_or_else(|| "".into());
    let delimiter = call.args.delimiter()?;
    let entry = |key: &Value| {
        let path = key
            .scalar_text()
            .ok_or_else(|| Failure::invalid("a path must be text"))?;
        Ok((
            key.clone(),
            follow_path(data.view(), &path, &delimiter)
                .map_or_else(|| default.clone(), Value::from),
        ))
    };
    reply(
        call.args
            .rest
            .iter()
            .map(entry)
            .collect::<Result<Map, Failure>>()?,
    )
}

fn at_key(call: &Call<'_>) -> Result<Option<Value>, Failure> {
    let key = call.args.required_text("key")?;
    let grains = grains_for(call, std::slice::from_ref(&key))?;
    Ok(follow_path(grains.view(), &key, &call.args.delimiter()?).map(Value::from))
}

fn get(call: &Call<'_>) -> Outcome {
    reply(
        at_key(call)?
            .or_else(|| call.args.given("default").cloned())
            .unwrap_or_else(|| "".into()),
    )
}
