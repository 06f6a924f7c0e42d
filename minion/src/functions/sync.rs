//! `saltutil.sync_*`.

use salt_rs_model::{Map, Value, args};

use super::{Call, Failure, Function, Outcome, function, reply, saltutil};
use crate::extensions::{Choice, GRAINS, KINDS};

const PARAMETERS: &str =
    "saltenv? refresh? extmod_whitelist? extmod_blacklist? clean_pillar_cache?";

macro_rules! table {
    ($($python:literal)*) => {&[
        function("saltutil.sync_all", PARAMETERS, "Syncs the programs in _grains/ and _modules/, and refreshes grains and pillar.", sync_all),
        function("saltutil.sync_grains", PARAMETERS, "Syncs _grains/, and refreshes grains and pillar.", sync_one),
        function("saltutil.sync_modules", PARAMETERS, "Syncs _modules/.", sync_one),
        $(function(concat!("saltutil.sync_", $python), PARAMETERS, "Syncs the Python modules of this kind, if there is a Python Salt.", sync_one),)*
    ]};
}

pub(super) const FUNCTIONS: &[Function] = table!(
    "beacons" "clouds" "engines" "executors" "log_handlers" "matchers" "output" "pillar" "proxymodules" "renderers"
    "resources" "returners" "sdb" "serializers" "states" "thorium" "tops" "utils" "wrapper"
);

fn sync_all(call: &Call<'_>) -> Outcome {
    // Salt syncs these two only where it compiles pillar itself.
    let is_local = call.minion.settings.local_roots.is_some();
    let kinds = Vec::from_iter(
        KINDS
            .into_iter()
            .filter(|kind| is_local || !matches!(*kind, "pillar" | "wrapper")),
    );
    reply(Map::from_iter(sync(call, &kinds)?))
}

fn sync_one(call: &Call<'_>) -> Outcome {
    let kinds = Vec::from_iter(
        KINDS
            .into_iter()
            .filter(|kind| call.name.strip_prefix("saltutil.sync_") == Some(kind)),
    );
    reply(sync(call, &kinds)?.pop().map(|(_, changed)| changed))
}

fn sync(call: &Call<'_>, kinds: &[&'static str]) -> Result<Vec<(&'static str, Value)>, Failure> {
    let mut environments = call.args.texts("saltenv")?;
    let refreshes = call.args.flag("refresh", true)?;
    if environments.is_empty() {
        environments.push(call.minion.settings.environment().into());
    }
    // Whether a list has the name, if there is a list for that kind.
    let lists = |list, kind: &str, name: &str| {
        let names = match call.args.get(list).or(call.minion.config.value(list))? {
            Value::Map(by_kind) => by_kind.at(kind)?,
            names => Some(names).filter(|names| names.is_truthy())?,
        };
        Some(
            names
                .members()
                .iter()
                .filter_map(Value::scalar_text)
                .any(|names| names.split(',').any(|listed| listed == name)),
        )
    };
    let choice = Choice {
        kinds,
        environments,
        has_python: call.minion.python.is_some(),
        is_wanted: &|kind, name| {
            lists("extmod_whitelist", kind, name) != Some(false)
                && lists("extmod_blacklist", kind, name) != Some(true)
        },
    };
    call.minion.settings.create_own_dir()?;
    let mut changes = call.minion.extensions.sync(call.source, &choice)?;
    let in_python = sync_python(call)?;
    for (kind, changed) in &mut changes {
        let more = in_python
            .as_map()
            .map_or(Some(&in_python), |by_kind| by_kind.at(kind));
        changed.extend(
            more.into_iter()
                .flat_map(Value::members)
                .filter_map(Value::scalar_text),
        );
    }
    if refreshes && kinds.contains(&GRAINS) {
        saltutil::refresh(call, true)?;
    }
    Ok(changes
        .into_iter()
        .map(|(kind, changed)| (kind, Value::from_iter(changed)))
        .collect())
}

/// What Python Salt's function of the same name has synced: a list, or one for each kind.
fn sync_python(call: &Call<'_>) -> Result<Value, Failure> {
    let Some(python) = &call.minion.python else {
        return Ok(Value::Null);
    };
    let passed_on = ["saltenv", "extmod_whitelist", "extmod_blacklist"].into_iter();
    let keywords = Map::from_iter(passed_on.filter_map(|name| Some((name, call.args.get(name)?))));
    let arguments = args::join(Vec::new(), keywords.with("refresh", false));
    match python.run(call.context, call.name, arguments, true) {
        // Each release has other kinds.
        Err(Failure::UnknownToPython(_)) => Ok(Value::Null),
        Ok(reply) if reply.retcode != 0 => Err(Failure::failed(
            reply.value.scalar_text().unwrap_or_default(),
        )),
        outcome => Ok(outcome?.value),
    }
}
