//! Pillar that Python Salt compiles, in whole or in part.

use salt_rs_model::{Fields, Map, Value, View};
use salt_rs_python::{Call, HOW_TO_SET_UP, PythonError};

use crate::error::Problem;
use crate::external;
use crate::session::Session;

/// What Python Salt gave. Its errors have been reported to the session.
pub(crate) fn whole(session: &Session) -> Option<Map> {
    let arguments = Fields::new()
        .with("sources", &session.settings.entries_of_external)
        .with("overrides", &session.request.overrides);
    call(session, "pillar.whole", arguments)
}

/// What the entries `sources` of `ext_pillar` make of the pillar so far.
pub(crate) fn external(session: &Session, sources: &[Value], so_far: Map) -> Option<Map> {
    let arguments = Fields::new()
        .with("sources", sources)
        .with("so_far", so_far);
    call(session, "pillar.external", arguments)
}

pub(crate) fn top(session: &Session) -> Option<Map> {
    call(session, "pillar.top", Fields::new())
}

fn call(session: &Session, function: &'static str, arguments: Fields) -> Option<Map> {
    let failed = |why: String| {
        let reasons = session.reasons_for_python();
        let context = reasons
            .first()
            .map(|reason| format!("{reason}; in Python Salt: "));
        let detail = context.unwrap_or_else(|| "in Python Salt: ".into()) + &why;
        session.report(Problem::failed("Compiling the pillar in Python", detail));
        None
    };
    let request = &session.request;
    let Some(pool) = &request.python else {
        return failed(format!("there is none; {HOW_TO_SET_UP}"));
    };
    let about = Fields::new()
        .with("id", &request.id)
        .with("grains", &request.grains)
        .with("saltenv", &request.saltenv)
        .with("pillarenv", &request.pillarenv)
        .with("extra", &request.extra)
        .with("on_demand", &request.on_demand);
    let call = Call::new(function, arguments.with("request", about))
        .within(session.settings.timeout)
        .answering(|_, source| run_source(session, source).into());
    let answer = match pool.call(call) {
        Ok(answer) => answer,
        Err(error @ PythonError::TimedOut(_)) => {
            return failed(format!("{error} (pillar_timeout)"));
        }
        Err(error) => return failed(error.to_string()),
    };
    let errors = answer.view().get("errors").and_then(View::as_list);
    for error in errors.into_iter().flatten().filter_map(View::as_str) {
        session.report(problem(error));
    }
    Some(answer.view().get("pillar")?.as_map()?.collect())
}

/// The cause in one of Salt's errors may quote anything, so a minion is told only what failed.
fn problem(error: &str) -> Problem {
    let detail = Vec::from_iter(error.split_whitespace()).join(" ");
    match detail
        .split_once(" failed, render error")
        .or(detail.split_once(": "))
    {
        Some((what, _)) if what.starts_with("Rendering") => Problem::failed(what, &detail),
        Some((what, _)) => Problem {
            summary: format!("{what}. Please see master log for details."),
            detail,
        },
        None => Problem {
            summary: detail.clone(),
            detail,
        },
    }
}

fn run_source(session: &Session, source: View<'_>) -> Map {
    let name = source.text("name").unwrap_or_default();
    match external::load_one(session, name, &source.get("arguments").into()) {
        Ok(data) => Map::default().with("done", data),
        Err(cause) => Map::default().with("failed", cause),
    }
}
