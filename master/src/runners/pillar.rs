//! `pillar.show_pillar`, `pillar.show_top` and `mine.get`. They need no daemon.

use salt_rs_fleet::runners::{Arguments, Outcome, Status};
use salt_rs_fleet::{FleetError, FleetErrorKind, MineQuery, Minions, Unknowns};
use salt_rs_model::{Map, MinionId, Pack, Packed, Unsupported, Value};
use salt_rs_pillar::{Compiler, PillarError, PillarRequest};
use salt_rs_targeting::TargetKind;

use super::Context;
use crate::control::{self, MineQuestion};

pub(super) async fn show(
    context: &Context<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome, FleetError> {
    render(context, arguments, Compiler::compile).await
}

pub(super) async fn show_top(
    context: &Context<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome, FleetError> {
    render(context, arguments, Compiler::top).await
}

async fn render<T: Pack + Send + 'static>(
    context: &Context<'_>,
    arguments: &Arguments<'_>,
    work: fn(&Compiler, PillarRequest) -> Result<T, PillarError>,
) -> Result<Outcome, FleetError> {
    let mut unsupported = Unsupported::new(context.config)?;
    Compiler::check_support(context.config, &mut unsupported)?;
    unsupported.refuse()?;
    let pillars = context.pillars()?;
    let id = MinionId::new(arguments.word("minion").unwrap_or("*"))
        .map_err(|error| arguments.error(error))?;
    let snapshot = pillars
        .minions
        .snapshots(std::slice::from_ref(&id))
        .await?
        .pop()
        .flatten();
    let grains =
        snapshot.map(|known| Map::from_iter(known.grains.view().as_map().into_iter().flatten()));
    let grains = grains.unwrap_or_else(|| {
        context.reporter.note(&format!(
            "no grains are cached for {id}, so it has only 'id' and 'fqdn'"
        ));
        Map::default().with("fqdn", id.as_str())
    });
    let mut pillar_request = pillars.pillar_request(&id, grains);
    pillar_request.saltenv = arguments.text("saltenv")?.or(Some("base".into()));
    pillar_request.pillarenv = arguments.text("pillarenv")?;
    let outcome =
        tokio::task::spawn_blocking(move || work(&pillars.compiler, pillar_request)).await;
    let outcome = outcome.map_err(|error| FleetErrorKind::Operation.because(error))?;
    Outcome::of(
        outcome.map_err(|error| FleetErrorKind::Operation.because(error))?,
        Status::Success,
    )
}

pub(super) async fn mine(
    context: &Context<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome, FleetError> {
    let pillars = context.pillars()?;
    let (kind, target) = arguments
        .target()?
        .ok_or_else(|| arguments.error("tgt is missing"))?;
    let (kind, target) = match context.comparisons {
        [] => (kind, Value::from(target)),
        comparisons => {
            let target = pillars
                .minions
                .plain_parser()
                .parse(kind, &target)?
                .narrowed(comparisons, ":")?;
            let ids = pillars
                .minions
                .select(&target, Unknowns::Exclude, context.reporter)
                .await?
                .selected;
            (TargetKind::List, ids.iter().map(MinionId::as_str).collect())
        }
    };
    let [target, functions] = [target, arguments.value("fun")]
        .map(|value| value.packed().map_err(|error| arguments.error(error)));
    let target = target?;
    let functions = functions?;
    let question = MineQuestion {
        asker: pillars.own_id.to_string(),
        kind: kind.name().into(),
        target,
        functions,
    };
    let found = match control::read_mine(
        context.config,
        pillars.minions.location(),
        question.clone(),
        context.reporter,
    )
    .await?
    {
        Some(found) => found,
        None => read_mine_directly(context, &pillars.minions, question.query()).await?,
    };
    Outcome::of(found, Status::Success)
}

/// A daemon with other settings cannot answer, but it knows who is connected.
async fn read_mine_directly(
    context: &Context<'_>,
    minions: &Minions,
    query: MineQuery<'_>,
) -> Result<Packed, FleetError> {
    let answer = minions.search_mine(query, &[], context.reporter).await?;
    if answer.is_whole() {
        return Ok(answer.found);
    }
    let connected = context.client()?.connected_if_running().await?;
    answer.unless_lacking(|id| connected.contains_key(id))
}
