//! The `match` module: whether a target fits the minion.

use minijinja::Value;
use salt_rs_model::MinionId;
use salt_rs_targeting::{TargetKind, Verdict};

use super::data;
use crate::jinja::call::{Builtin, Call};
use crate::jinja::{Result, formats, lookup, problem, unsupported, values};

pub(super) const FUNCTIONS: &[Builtin] = &[
    ("match.glob", "tgt minion_id", |call| {
        matches(TargetKind::Glob, call)
    }),
    ("match.pcre", "tgt minion_id", |call| {
        matches(TargetKind::Regex, call)
    }),
    ("match.list", "tgt minion_id", |call| {
        matches(TargetKind::List, call)
    }),
    ("match.grain", "tgt delimiter", |call| {
        matches(TargetKind::Grain, call)
    }),
    ("match.grain_pcre", "tgt delimiter", |call| {
        matches(TargetKind::GrainRegex, call)
    }),
    ("match.pillar", "tgt delimiter", |call| {
        matches(TargetKind::Pillar, call)
    }),
    ("match.pillar_pcre", "tgt delimiter", |call| {
        matches(TargetKind::PillarRegex, call)
    }),
    ("match.ipcidr", "tgt", |call| {
        matches(TargetKind::Subnet, call)
    }),
    ("match.compound", "tgt minion_id", |call| {
        matches(TargetKind::Compound, call)
    }),
    (
        "match.filter_by",
        "lookup tgt_type minion_id merge merge_lists default",
        |call| {
            let table = call.value("lookup")?;
            for (target, entry) in values::entries(table)? {
                if is_match(named_kind(call)?, &target, call)? {
                    return data::with_merge(entry, call.flag("merge_lists"), call);
                }
            }
            Ok(lookup::member(table, call.given("default").unwrap_or(&"default".into()))?.into())
        },
    ),
    ("match.search_by", "lookup tgt_type minion_id", |call| {
        let mut names = Vec::new();
        for (name, targets) in values::entries(call.value("lookup")?)? {
            for target in values::items(&targets)? {
                if is_match(named_kind(call)?, &target, call)? {
                    names.push(name.clone());
                }
            }
        }
        if names.is_empty() {
            Ok(().into())
        } else {
            values::list(names)
        }
    }),
];

fn named_kind(call: &Call<'_>) -> Result<TargetKind> {
    let name = call.optional_str("tgt_type")?.unwrap_or("compound");
    match TargetKind::from_name(name.trim_end_matches('_')) {
        Some(
            kind @ (TargetKind::Glob | TargetKind::Regex | TargetKind::List | TargetKind::Compound),
        ) => Ok(kind),
        // Salt would take the id for a delimiter.
        Some(_) if call.flag("minion_id") => Err(unsupported("'minion_id' with this tgt_type")),
        Some(kind) => Ok(kind),
        None => Err(problem("there is no such tgt_type")),
    }
}

fn matches(kind: TargetKind, call: &Call<'_>) -> Result<Value> {
    is_match(kind, call.value("tgt")?, call).map(Value::from)
}

fn is_match(kind: TargetKind, target: &Value, call: &Call<'_>) -> Result<bool> {
    let globals = &call.state.globals;
    let session = &globals.session;
    session.deadline.time_left()?;
    let id = match call.optional_str("minion_id")?.filter(|id| !id.is_empty()) {
        Some(id) => MinionId::new(id).map_err(|_| problem("'minion_id' is no id"))?,
        None => session.request.id.clone(),
    };
    let target = formats::packed(target)?;
    let grains = formats::packed(globals.grains_of_functions())?;
    let pillar = formats::packed(&globals.pillar)?;
    let delimiter = call.optional_str("delimiter")?.unwrap_or(":");
    let verdict = session
        .settings
        .parser
        .parse_published(kind, target.view(), delimiter)
        .and_then(|target| target.verdict_on(&id, Some(grains.view()), Some(pillar.view())));
    Ok(verdict.map_err(|error| problem(error.cause()))? == Verdict::Yes)
}
