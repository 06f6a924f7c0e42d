//! `publish.*`: having the master run a function on other minions, or call a runner.

use std::time::{Duration, Instant};

use salt_rs_model::{Fields, Map, Value, View, args};

use super::{Call, Failure, Function, function, reply};

const PARAMETERS: &str = "tgt fun arg? tgt_type? returner? timeout?";
const POLL_PERIOD: Duration = Duration::from_millis(100);

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "publish.publish",
        PARAMETERS,
        "Runs a function on other minions, if the master's peer setting allows it.",
        |call| {
            let bare = |(id, full): (Value, Value)| {
                (
                    id,
                    Value::from(full.as_map().and_then(|full| full.at("ret"))),
                )
            };
            reply(Map::from_iter(publish(call)?.into_iter().map(bare)))
        },
    ),
    function(
        "publish.full_data",
        PARAMETERS,
        "Like publish.publish, with each return under the key ret.",
        |call| reply(publish(call)?),
    ),
    function(
        "publish.runner",
        "fun arg? timeout?",
        "Calls a runner, if the master's peer_run setting allows it.",
        |call| reply(call.source.ask("minion_runner", load(call)?)?.view()),
    ),
];

fn timeout(call: &Call<'_>) -> Result<Duration, Failure> {
    Ok(call
        .args
        .seconds("timeout")?
        .unwrap_or(Duration::from_secs(5)))
}

/// The fields that both requests have.
fn load(call: &Call<'_>) -> Result<Fields, Failure> {
    let arguments = match call.args.value("arg") {
        Value::Str(text) => args::parse_value(&text),
        other => other,
    };
    Ok(Fields::new()
        .with("fun", call.args.required_text("fun")?)
        .with("arg", arguments.members())
        .with("tmo", timeout(call)?.as_secs_f64()))
}

/// The returns that come within the timeout. A refusal gives none, as in Salt.
fn publish(call: &Call<'_>) -> Result<Map, Failure> {
    let args = &call.args;
    let load = load(call)?
        .with("tgt", args.value("tgt"))
        .with(
            "tgt_type",
            args.text("tgt_type")?.unwrap_or_else(|| "glob".into()),
        )
        .with("ret", args.text("returner")?.unwrap_or_default());
    let job = call.source.ask("minion_pub", load)?;
    let Some(jid) = job.view().text("jid") else {
        return Ok(Map::default());
    };
    let expected = job.view().get("minions").and_then(View::as_list);
    let expected = Vec::from_iter(expected.into_iter().flatten().map(Value::from));
    let started = Instant::now();
    let timeout = timeout(call)?;
    // Each look costs the master all the returns so far.
    let mut period = POLL_PERIOD;
    loop {
        call.control.sleep(period);
        let answer = call.source.ask("pub_ret", Fields::new().with("jid", jid))?;
        let returns = Map::from_iter(answer.view().as_map().into_iter().flatten());
        let is_over = started.elapsed() >= timeout || call.control.fatal_signal().is_some();
        if is_over || expected.iter().all(|id| returns.get(id).is_some()) {
            return Ok(returns);
        }
        period = (period * 2).min(Duration::from_millis(500));
    }
}
