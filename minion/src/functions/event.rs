//! `event.*`.

use salt_rs_model::{Fields, Map, Value};

use super::{Call, Failure, Function, Outcome, function, reply, test};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "event.send",
        "tag data? preload? with_env? with_grains? with_pillar? with_env_opts? **kwargs",
        "Fires an event on the master. Keywords go into its data.",
        send,
    ),
    function(
        "event.fire_master",
        "data tag",
        "The same, with any data.",
        |call| fire(call, call.args.value("data")),
    ),
];

fn send(call: &Call<'_>) -> Outcome {
    let args = &call.args;
    let settings = &call.minion.settings;
    let mut data = Map::default();
    if args.get("preload").is_some() {
        return Err(Failure::NeedsPython(
            "salt-rs does not support 'preload'".into(),
        ));
    }
    for (flag, name) in [
        ("with_env", "environ"),
        ("with_grains", "grains"),
        ("with_pillar", "pillar"),
    ] {
        let Some(wanted) = args.get(flag).filter(|wanted| wanted.is_truthy()) else {
            continue;
        };
        let all = match name {
            "grains" => call.minion.grains().view().into(),
            "pillar" => call.source.pillar()?.view().into(),
            _ => Value::from(Map::from_iter(std::env::vars_os().filter_map(
                |(name, value)| name.into_string().ok().zip(value.into_string().ok()),
            ))),
        };
        match (wanted, all) {
            (Value::List(names), Value::Map(all)) => data.insert(
                name,
                Map::from_iter(all.into_iter().filter(|(name, _)| names.contains(name))),
            ),
            (_, all) => data.insert(name, all),
        };
    }
    if args.flag("with_env_opts", false)? {
        data.extend([
            ("saltenv", settings.saltenv.clone()),
            ("pillarenv", settings.pillarenv.clone()),
        ]);
    }
    data.extend(test::with_job(call));
    data.extend(args.map("data")?);
    fire(call, data.into())
}

fn fire(call: &Call<'_>, data: Value) -> Outcome {
    if !call.source.has_master() {
        return Err(Failure::failed("there is no master to send the event to"));
    }
    let event = Fields::new()
        .with("tag", call.args.required_text("tag")?)
        .with("data", data)
        .with("pretag", ());
    call.source
        .for_every_master(|master| master.tell("_minion_event", event.clone()))?;
    reply(true)
}
