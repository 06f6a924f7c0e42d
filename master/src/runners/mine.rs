//! `mine.get`, which needs no daemon, and `mine.update`.

use std::collections::BTreeMap;

use salt_rs_fleet::{Arguments, FleetError, Minions, Outcome, Status, Unknowns};
use salt_rs_model::{Map, MinionId, Pack, Packed, Value, args, platform};
use salt_rs_targeting::TargetKind;

use super::Context;
use crate::control::{self, MineQuestion};
use crate::delivery::MINE_UPDATE;
use crate::jobs::{Call, FunctionCall, Selector, TargetText, Waiting};

pub(super) async fn get(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let minions = context.minions()?;
    let (kind, target) = target(context, &minions, arguments).await?;
    let pack = |value: &Value| value.packed().map_err(|error| arguments.error(error));
    let own_id = context.config.text("id")?;
    let question = MineQuestion {
        asker: own_id.unwrap_or_else(|| platform::host_name() + "_master"),
        kind,
        target: pack(&target)?,
        functions: pack(arguments.value("fun"))?,
    };
    let found = match context.template {
        Some(template) => template.data.read_mine(question.query()).await?,
        None => read(context, &minions, question).await?,
    };
    Outcome::of(found, Status::Success)
}

/// Has the minions run `mine.update`. One that does not answer is `False`.
pub(super) async fn update(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let (kind, text) = arguments
        .target()?
        .ok_or_else(|| arguments.missing("tgt"))?;
    let mut target = TargetText::new(kind, &text);
    target.comparisons = context.comparisons.to_vec();
    let given = ["clear", "mine_functions"].map(|name| (name, arguments.value(name)));
    let keywords = Map::from_iter(given.into_iter().filter(|(_, value)| value.is_truthy()));
    let call = Call::new(vec![FunctionCall::new(
        MINE_UPDATE,
        &args::join(Vec::new(), keywords),
    )?]);
    let poll = context
        .poll(Selector::Target(target), call, Waiting::default())
        .await?;
    let has_failed = poll.answers.iter().any(|answer| answer.retcode != 0);
    let status = if has_failed || !poll.silent.is_empty() || !poll.undecided.is_empty() {
        Status::Incomplete
    } else if poll.answers.is_empty() {
        Status::NothingMatched
    } else {
        Status::Success
    };
    let answers = poll
        .answers
        .into_iter()
        .map(|answer| (answer.id, answer.value.view().into()));
    let silent = poll
        .silent
        .into_iter()
        .map(|(id, _)| (id, Value::from(false)));
    Outcome::of_entries(BTreeMap::from_iter(answers.chain(silent)), status)
}

/// The `tgt_type` and `tgt` to ask the mine with. Comparisons make a list of them.
async fn target(
    context: &Context<'_>,
    minions: &Minions,
    arguments: &Arguments,
) -> Result<(String, Value), FleetError> {
    let given = arguments.value("tgt");
    // The mine knows kinds that other runners do not, such as `compound_pillar_exact`.
    if context.template.is_some() {
        let kind = arguments.text("tgt_type")?.unwrap_or_else(|| "glob".into());
        return Ok((kind, given.clone()));
    }
    let (kind, text) = arguments
        .target()?
        .ok_or_else(|| arguments.missing("tgt"))?;
    if context.comparisons.is_empty() {
        return Ok((kind.name().into(), text.into()));
    }
    let target = minions.plain_parser().parse(kind, &text)?;
    let target = target.narrowed(context.comparisons, ":")?;
    let selection = minions
        .select(&target, Unknowns::Exclude, context.reporter)
        .await?;
    let ids = selection.selected.iter().map(MinionId::as_str).collect();
    Ok((TargetKind::List.name().into(), ids))
}

/// Asks the daemon. One with other settings cannot answer, but it knows who is connected.
async fn read(
    context: &Context<'_>,
    minions: &Minions,
    question: MineQuestion,
) -> Result<Packed, FleetError> {
    let asking = control::read_mine(
        context.config,
        minions.location(),
        question.clone(),
        context.reporter,
    );
    if let Some(found) = asking.await? {
        return Ok(found);
    }
    let answer = minions
        .search_mine(question.query(), &[], context.reporter)
        .await?;
    if answer.is_whole() {
        return Ok(answer.found);
    }
    let connected = context.client()?.present_if_running().await?.minions;
    answer.unless_lacking(|id| connected.contains_key(id))
}
