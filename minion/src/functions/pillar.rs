//! `pillar.*`. Values are never masked, so `unmask` changes nothing.

use salt_rs_model::{Packed, Value};
use salt_rs_targeting::follow_path;

use super::grains::{item, names};
use super::{Call, Failure, Function, Outcome, function, reply};
use crate::source::PillarOptions;

const GET: &str = "key default? merge? merge_nested_lists? delimiter? pillarenv? saltenv? unmask?";
const FRESH: &str = "*args pillar? pillarenv? saltenv? unmask?";

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "pillar.get",
        GET,
        "The value at a path, as of the last refresh.",
        get,
    ),
    function("pillar.fetch", GET, "The same as pillar.get.", get),
    function(
        "pillar.item",
        "*args default? delimiter? pillarenv? saltenv? unmask?",
        "The values at several paths.",
        |call| item(call, &kept(call)?, call.args.get("default")),
    ),
    function(
        "pillar.items",
        FRESH,
        "The whole pillar, compiled afresh.",
        items,
    ),
    function("pillar.data", FRESH, "The same as pillar.items.", items),
    function(
        "pillar.ls",
        "* pillar? pillarenv? saltenv? unmask?",
        "Its top-level names.",
        |call| reply(names(&fresh(call)?, false)),
    ),
    function(
        "pillar.raw",
        "key? unmask?",
        "The pillar as of the last refresh, or one top-level entry.",
        |call| {
            let pillar = call.source.pillar()?;
            let Some(wanted) = call.args.get("key").filter(|key| key.is_truthy()) else {
                return reply(pillar.view());
            };
            let mut entries = pillar.view().as_map().into_iter().flatten();
            match entries.find(|(key, _)| Value::from(*key) == *wanted) {
                Some((_, value)) => reply(value),
                None => reply(Packed::empty_map().view()),
            }
        },
    ),
    function(
        "pillar.keys",
        "key delimiter? unmask?",
        "The names in the map at a path.",
        |call| {
            let pillar = call.source.pillar()?;
            let key = call.args.required_text("key")?;
            let map = follow_path(pillar.view(), &key, &call.args.delimiter()?)
                .filter(|value| value.as_map().is_some());
            reply(names(
                &map.ok_or_else(|| {
                    Failure::failed(format!("there is no map at the pillar key {key}"))
                })?
                .into(),
                false,
            ))
        },
    ),
];

fn fresh(call: &Call<'_>) -> Result<Packed, Failure> {
    let settings = &call.minion.settings;
    // As in Salt, `saltenv` chooses a pillar only through this setting.
    let implied = call
        .args
        .text("saltenv")?
        .or(settings.saltenv.clone())
        .filter(|_| settings.takes_pillarenv_from_saltenv);
    Ok(call.source.fresh_pillar(PillarOptions {
        pillarenv: call.args.text("pillarenv")?.or(implied),
        overrides: call.args.map("pillar")?,
        is_refresh: false,
    })?)
}

/// The minion's own copy, unless the call names an environment.
fn kept(call: &Call<'_>) -> Result<Packed, Failure> {
    match call.args.get("saltenv").or(call.args.get("pillarenv")) {
        Some(_) => fresh(call),
        None => Ok(call.source.pillar()?),
    }
}

fn items(call: &Call<'_>) -> Outcome {
    if call.args.rest.is_empty() {
        reply(fresh(call)?.view())
    } else {
        item(call, &kept(call)?, call.args.get("default"))
    }
}

fn get(call: &Call<'_>) -> Outcome {
    let pillar = kept(call)?;
    let key = call.args.required_text("key")?;
    let settings = &call.minion.settings;
    let found = follow_path(pillar.view(), &key, &call.args.delimiter()?).map(Value::from);
    match (call.args.given("default").cloned(), found) {
        (Some(mut default), Some(found)) if call.args.flag("merge", false)? => {
            let is_list = matches!(found, Value::List(_));
            default.merge(
                found,
                is_list
                    || call
                        .args
                        .flag("merge_nested_lists", settings.joins_pillar_lists)?,
            );
            reply(default)
        }
        (_, Some(value)) | (Some(value), None) => reply(value),
        (None, None) if settings.raises_on_missing_pillar => {
            Err(Failure::failed(format!("Pillar key not found: {key}")))
        }
        (None, None) => reply(""),
    }
}
