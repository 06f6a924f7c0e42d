//! Reading the commands of Salt's clients. Only the fields that are named here go any further, so no
//! credential can reach a log, an event or the job cache.

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Jid, Map, Packed, Value, View, args, python};

use crate::jobs::{Call, CallOptions, Following, FunctionCall, JobRequest, Selector};
use crate::runners::{Kind, RunnerCall};

/// The fields beside a function's keywords that are about the call itself.
const NOT_KEYWORDS: [&str; 15] = [
    "arg",
    "client",
    "cmd",
    "eauth",
    "full_return",
    "fun",
    "key",
    "kwarg",
    "password",
    "print_event",
    "timeout",
    "token",
    "traceparent",
    "user",
    "username",
];

fn invalid(problem: &str) -> FleetError {
    FleetErrorKind::Call.because(problem)
}

/// The command, its function and who it says it is from, for the log.
pub(super) fn describe(load: View<'_>) -> String {
    let text = |field| load.get(field).map(python::str);
    let command = text("cmd").unwrap_or_default();
    let function = text("fun")
        .map(|name| format!(" of {name:.200}"))
        .unwrap_or_default();
    let login = load
        .get("kwargs")
        .and_then(|more| more.get("username"))
        .map(python::str);
    let user = login
        .or(text("username"))
        .or(text("user"))
        .unwrap_or_default();
    format!("the command {command:.40}{function} from a client that says it is '{user:.100}'")
}

pub(super) fn job_request(load: &Packed) -> Result<JobRequest, FleetError> {
    let view = load.view();
    let given = |name| view.get(name).filter(|value| value.is_truthy());
    let option = |name| {
        view.get("kwargs")?
            .get(name)
            .filter(|value| value.is_truthy())
    };
    let target = view.get("tgt").ok_or_else(|| invalid("it has no tgt"))?;
    let mut selector = Selector::published(target, view.text("tgt_type").unwrap_or("glob"))?;
    if let (Selector::Target(target), Some(delimiter)) = (&mut selector, option("delimiter")) {
        target.delimiter = python::str(delimiter).into();
    }
    let mut call = call(
        given("fun").ok_or_else(|| invalid("it has no fun"))?,
        given("arg"),
    )?;
    call.options = CallOptions {
        returners: given("ret").map(python::str).unwrap_or_default().into(),
        return_config: option("ret_config").map(|name| python::str(name).into()),
        return_kwargs: option("ret_kwargs").map(Packed::from),
        metadata: option("metadata").map(Packed::from),
        module_executors: option("module_executors").map(Packed::from),
        executor_opts: option("executor_opts").map(Packed::from),
        start_event: option("start_event").is_some(),
    };
    let jid = given("jid")
        .map(|jid| Jid::new(&python::str(jid)))
        .transpose();
    Ok(JobRequest {
        following: Following::Caller,
        jid: jid.map_err(|error| FleetErrorKind::Call.because(error))?,
        ..JobRequest::new(selector, call)
    })
}

/// With a list of functions, `arguments` has a list for each.
fn call(function: View<'_>, arguments: Option<View<'_>>) -> Result<Call, FleetError> {
    let one = |name: View<'_>, arguments: Option<View<'_>>| {
        let name = name
            .as_str()
            .ok_or_else(|| invalid("a function's name must be text"))?;
        Ok(FunctionCall {
            name: name.into(),
            arguments: members(arguments)?.into_iter().map(Packed::from).collect(),
        })
    };
    let Some(names) = function.as_list() else {
        return Ok(Call::new(vec![one(function, arguments)?]));
    };
    let lists = members(arguments)?;
    if lists.len() != names.len() {
        return Err(invalid(
            "a list of functions needs a list of arguments for each",
        ));
    }
    let functions = names
        .zip(lists)
        .map(|(name, arguments)| one(name, Some(arguments)));
    Ok(Call {
        is_list: true,
        ..Call::new(functions.collect::<Result<_, FleetError>>()?)
    })
}

fn members(list: Option<View<'_>>) -> Result<Vec<View<'_>>, FleetError> {
    match list.map(View::as_list) {
        None => Ok(Vec::new()),
        Some(Some(members)) => Ok(members.collect()),
        Some(None) => Err(invalid("arguments must be a list")),
    }
}

/// A runner's arguments are in `kwarg`, and a wheel function's at the top. Either place has keywords,
/// a list under `arg`, a map under `kwarg`, or several of those.
pub(super) fn runner_call(kind: Kind, load: View<'_>) -> Result<RunnerCall, FleetError> {
    let name = load.text("fun").ok_or_else(|| invalid("it has no fun"))?;
    let fields = match kind {
        Kind::Runner => load.get("kwarg"),
        Kind::Wheel => Some(load),
    };
    let field = |name| fields?.get(name).filter(|value| value.is_truthy());
    let listed = Vec::from_iter(members(field("arg"))?.into_iter().map(Value::from));
    let (positional, mut keywords) = args::split(&listed);
    let entries =
        |map: Option<View<'_>>| Map::from_iter(map.and_then(View::as_map).into_iter().flatten());
    let is_keyword = |(name, _): &(Value, Value)| {
        name.as_str()
            .is_some_and(|name| !name.starts_with("__") && !NOT_KEYWORDS.contains(&name))
    };
    keywords.extend(entries(fields).into_iter().filter(is_keyword));
    keywords.extend(entries(field("kwarg")));
    Ok(RunnerCall {
        kind,
        name: name.into(),
        positional,
        keywords,
    })
}
