//! `test.*`, less those that show Python's insides.

use std::time::{Duration, Instant};

use salt_rs_model::{HashType, Map, Pack, SALT_VERSION, Value, python};

use super::{Arguments, Call, Failure, Function, Outcome, Reply, function, reply};

const ANY: &str = "*args **kwargs";

pub(super) const FUNCTIONS: &[Function] = &[
    function("test.ping", "", "Returns True. It is no ICMP ping.", |_| {
        reply(true)
    })
    .instant(),
    function("test.true", "", "Returns True.", |_| reply(true)).instant(),
    function("test.false", "", "Returns False.", |_| reply(false)).instant(),
    function("test.echo", "text", "Returns its argument.", |call| {
        reply(call.args.value("text"))
    })
    .instant(),
    function("test.outputter", "data", "Returns its argument.", |call| {
        reply(call.args.value("data"))
    })
    .instant(),
    function(
        "test.version",
        "",
        "The release of Salt that this minion follows.",
        |_| reply(SALT_VERSION),
    )
    .instant(),
    function(
        "test.versions_information",
        "",
        "The releases of Salt and salt-rs.",
        |_| reply(versions()),
    )
    .instant(),
    function(
        "test.versions_report",
        "",
        "The same, as text.",
        versions_report,
    )
    .instant(),
    function("test.versions", "", "The same, as text.", versions_report).instant(),
    function("test.sleep", "length", "Waits that many seconds.", |call| {
        sleep(call, call.args.seconds("length")?)
    }),
    function(
        "test.rand_sleep",
        "max?",
        "Waits up to that many seconds, or 60.",
        |call| {
            let longest = call.args.seconds("max")?.unwrap_or(Duration::from_mins(1));
            sleep(call, Some(rand::random_range(Duration::ZERO..=longest)))
        },
    ),
    function(
        "test.retcode",
        "code?",
        "Returns True with that code, or 42.",
        |call| {
            let value = true.into();
            let retcode = call.args.number("code")?.unwrap_or(42);
            Ok(Reply::new(value, retcode))
        },
    )
    .instant(),
    function(
        "test.arg",
        ANY,
        "Returns its arguments, and the job's fields.",
        |call| both(call, with_job(call)),
    )
    .instant(),
    function("test.arg_clean", ANY, "Returns its arguments.", |call| {
        both(call, call.args.keywords.clone())
    })
    .instant(),
    function(
        "test.kwarg",
        "**kwargs",
        "Returns its keywords, and the job's fields.",
        |call| reply(with_job(call)),
    )
    .instant(),
    function(
        "test.arg_type",
        ANY,
        "The Python type of each argument.",
        arg_type,
    )
    .instant(),
    function(
        "test.arg_repr",
        ANY,
        "Its arguments as Python prints them.",
        arg_repr,
    )
    .instant(),
    function(
        "test.fib",
        "num",
        "That Fibonacci number, and the seconds it took.",
        fibonacci,
    )
    .instant(),
    function(
        "test.collatz",
        "start",
        "The Collatz sequence from there, and the seconds it took.",
        collatz,
    )
    .instant(),
    function(
        "test.random_hash",
        "size? hash_type?",
        "The digest of a random number.",
        |call| {
            let number =
                rand::random_range(0..=call.args.number("size")?.unwrap_or(9_999_999_999_u64));
            reply(hash_type(call)?.hex(number.to_string()))
        },
    )
    .instant(),
    function("test.conf_test", "", "The setting test.foo.", conf_test),
    function(
        "test.exception",
        "message?",
        "Fails with that message.",
        |call| {
            Err(Failure::failed(
                call.args
                    .text("message")?
                    .unwrap_or_else(|| "Test Exception".into()),
            ))
        },
    )
    .instant(),
    function(
        "test.assertion",
        "assertion",
        "Fails unless its argument is true.",
        |call| {
            if call.args.value("assertion").is_truthy() {
                reply(Value::Null)
            } else {
                Err(Failure::failed("the assertion is false"))
            }
        },
    )
    .instant(),
    function(
        "test.cross_test",
        "func args?",
        "Calls another function, with a list of arguments.",
        |call| {
            let function = call.args.required_text("func")?;
            let values = call.args.value("args").members().to_vec();
            call.run_nested(&function, values, Map::default())
                .map_err(|failure| Failure::failed(failure.in_function(&function)))
        },
    ),
];

pub(super) fn hash_type(call: &Call<'_>) -> Result<HashType, Failure> {
    let named = |name: String| {
        HashType::from_name(&name)
            .ok_or_else(|| Arguments::invalid("hash_type", "a digest such as sha256"))
    };
    call.args
        .text("hash_type")?
        .map_or(Ok(call.minion.settings.hash), named)
}

/// Gives `test.foo` from the first of the config, grains, pillar and the master's settings in
/// pillar that has it.
fn conf_test(call: &Call<'_>) -> Outcome {
    const NAME: &str = "test.foo";
    let own = call.minion.config.value(NAME).cloned();
    if let Some(value) = own.or_else(|| call.minion.grains().view().get(NAME).map(Value::from)) {
        return reply(value);
    }
    let pillar = call.source.pillar()?;
    let found = pillar
        .view()
        .get(NAME)
        .or_else(|| pillar.view().get("master")?.get(NAME));
    reply(found.map_or_else(|| "unconfigured".into(), Value::from))
}

fn sleep(call: &Call<'_>, time: Option<Duration>) -> Outcome {
    call.control.sleep(time.unwrap_or_default());
    reply(true)
}

fn versions() -> Map {
    let own = Map::default()
        .with("Salt", SALT_VERSION)
        .with("salt-rs", env!("CARGO_PKG_VERSION"));
    Map::default().with("Salt Version", own)
}

fn versions_report(_: &Call<'_>) -> Outcome {
    reply(format!(
        "Salt Version:\n          Salt: {SALT_VERSION}\n       salt-rs: {}",
        env!("CARGO_PKG_VERSION")
    ))
}

pub(super) fn with_job(call: &Call<'_>) -> Map {
    let mut keywords = call.args.keywords.clone();
    if call.is_nested {
        return keywords;
    }
    keywords.extend(
        call.job
            .iter()
            .filter_map(|(name, value)| Some((format!("__pub_{}", name.as_str()?), value))),
    );
    keywords
}

fn both(call: &Call<'_>, keywords: Map) -> Outcome {
    reply(
        Map::default()
            .with("args", Value::from_iter(&call.args.rest))
            .with("kwargs", keywords),
    )
}

fn arg_type(call: &Call<'_>) -> Outcome {
    let class = |value: &Value| {
        let name = match value {
            Value::Null => "NoneType",
            Value::Bool(_) => "bool",
            Value::Int(_) => "int",
            Value::Float(_) => "float",
            Value::Bytes(_) => "bytes",
            Value::List(_) => "list",
            Value::Map(_) => "dict",
            Value::Str(_) => "str",
        };
        format!("<class '{name}'>")
    };
    let keywords = Map::from_iter(
        with_job(call)
            .iter()
            .map(|(name, value)| (name, class(value))),
    );
    reply(
        Map::default()
            .with("args", Value::from_iter(call.args.rest.iter().map(class)))
            .with("kwargs", keywords),
    )
}

fn arg_repr(call: &Call<'_>) -> Outcome {
    let repr = |value: &Value| {
        value
            .packed()
            .map(|value| python::repr(value.view()))
            .map_err(Failure::failed)
    };
    let members = call
        .args
        .rest
        .iter()
        .map(repr)
        .collect::<Result<Vec<_>, _>>()?;
    let tuple = format!(
        "({}{})",
        members.join(", "),
        if members.len() == 1 { "," } else { "" }
    );
    reply(
        Map::default()
            .with("args", tuple)
            .with("kwargs", repr(&with_job(call).into())?),
    )
}

fn timed(work: impl FnOnce() -> Option<Value>) -> Outcome {
    let started = Instant::now();
    let value = work()
        .ok_or_else(|| Failure::invalid("the numbers would be past the limit of 127 bits"))?;
    reply(Value::List(vec![
        value,
        Value::Float(started.elapsed().as_secs_f64()),
    ]))
}

fn fibonacci(call: &Call<'_>) -> Outcome {
    let position: u32 = call.args.number("num")?.unwrap_or(0);
    let step = |(before, this): (i128, i128), _| Some((this, before.checked_add(this)?));
    timed(|| {
        (0..position)
            .try_fold((1, 0), step)
            .map(|(_, this)| Value::Int(this))
    })
}

/// Salt's steps are floats from the first halving on.
fn collatz(call: &Call<'_>) -> Outcome {
    let start: std::num::NonZeroU32 = call
        .args
        .number("start")?
        .ok_or_else(|| Arguments::invalid("start", "a number"))?;
    let next = |&(number, is_float): &(i128, bool)| {
        Some(if number % 2 == 0 {
            (number / 2, true)
        } else {
            (3 * number + 1, is_float)
        })
    };
    let steps = std::iter::successors(Some((start.get().into(), false)), next)
        .take_while(|(number, _)| *number != 1);
    timed(|| {
        Some(
            steps
                .map(|(number, is_float)| {
                    if is_float {
                        Value::Float(number as f64)
                    } else {
                        Value::Int(number)
                    }
                })
                .collect(),
        )
    })
}
