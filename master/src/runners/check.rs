//! `salt-rs check`: what would change if salt-rs took this master's place. It prints no pillar value.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use futures_util::{StreamExt, stream};
use salt_rs_fleet::runners::{Outcome, Status};
use salt_rs_fleet::{Blame, FleetError, Snapshot, Unknowns, counted};
use salt_rs_model::{Fields, Map, MinionId, Packed, Value};
use salt_rs_pillar::PillarError;
use salt_rs_targeting::TargetKind;

use super::Context;
use crate::unsupported;

/// So many records are in memory at once.
const BATCH: usize = 256;

#[derive(Default)]
struct Findings {
    same: u64,
    /// Each finding with the minions that have it.
    errors: BTreeMap<String, Vec<MinionId>>,
    differences: BTreeMap<String, Vec<MinionId>>,
    not_compared: BTreeMap<&'static str, Vec<MinionId>>,
}

/// Lists the settings that salt-rs does not support. Then it compiles the pillar of each minion that
/// the compound `target` selects from its cached grains, and compares that with its cached pillar.
pub async fn check(context: &Context<'_>, target: &str) -> Result<Outcome, FleetError> {
    let settings = Vec::from_iter(
        unsupported::in_use(context.config)?
            .problems()
            .map(ToString::to_string),
    );
    let pillars = context.pillars()?;
    let target = pillars
        .roster
        .parser()
        .parse(TargetKind::Compound, target)?;
    let ids = pillars
        .roster
        .select(&target, Unknowns::Include, context.reporter)
        .await?
        .selected;
    let (mut findings, threads) = (
        Findings::default(),
        std::thread::available_parallelism().map_or(1, NonZeroUsize::get),
    );
    for (number, batch) in ids.chunks(BATCH).enumerate() {
        context
            .reporter
            .progress("compiling", number * BATCH, ids.len());
        let compile = |(id, snapshot): (&MinionId, Option<Snapshot>)| {
            let work = snapshot.map(|Snapshot { grains, pillar }| {
                (
                    pillars.order(
                        id,
                        Map::from_iter(grains.view().as_map().into_iter().flatten()),
                    ),
                    pillar,
                )
            });
            let (id, compiler) = (id.clone(), pillars.compiler.clone());
            tokio::task::spawn_blocking(move || {
                (
                    id,
                    work.map(|(order, cached)| (compiler.compile(order), cached)),
                )
            })
        };
        let mut results = stream::iter(batch.iter().zip(pillars.roster.snapshots(batch).await?))
            .map(compile)
            .buffered(threads);
        while let Some(result) = results.next().await {
            let (id, result) = result.map_err(|error| Blame::Operation.because(error))?;
            findings.add(id, result);
        }
    }

    let Findings {
        same,
        errors,
        differences,
        not_compared,
    } = findings;
    let is_clear = settings.is_empty() && errors.is_empty() && differences.is_empty();
    let summary = format!(
        "{}; the same pillar for {same} of {}",
        counted(settings.len(), "unsupported setting"),
        counted(ids.len(), "minion")
    );
    let section = |findings: BTreeMap<String, Vec<MinionId>>| {
        (!findings.is_empty()).then(|| Fields::from_iter(findings))
    };
    let report = (Fields::new().with("summary", summary))
        .with_some(
            "unsupported settings",
            (!settings.is_empty()).then_some(settings),
        )
        .with_some("pillar errors", section(errors))
        .with_some("pillar differences", section(differences))
        .with_some(
            "not compared",
            (!not_compared.is_empty()).then(|| Fields::from_iter(not_compared)),
        );
    Outcome::of(
        report,
        if is_clear {
            Status::Success
        } else {
            Status::Incomplete
        },
    )
}

impl Findings {
    /// `result` is our pillar and the cached one, if the minion has grains.
    fn add(&mut self, id: MinionId, result: Option<(Result<Packed, PillarError>, Option<Packed>)>) {
        let mut skip = |why| self.not_compared.entry(why).or_default().push(id.clone());
        match result {
            None => skip("no grains are cached"),
            Some((Err(error), _)) => error.details().for_each(|detail| {
                self.errors
                    .entry(detail.into())
                    .or_default()
                    .push(id.clone())
            }),
            Some((Ok(_), None)) => skip("it compiles, and no pillar is cached"),
            Some((Ok(_), Some(cached))) if cached.view().get("_errors").is_some() => {
                skip("it compiles, and the cached pillar has errors")
            }
            Some((Ok(ours), Some(cached))) => {
                let mut found = Vec::new();
                compare(&ours.view().into(), &cached.view().into(), "", &mut found);
                self.same += u64::from(found.is_empty());
                found.into_iter().for_each(|difference| {
                    self.differences
                        .entry(difference)
                        .or_default()
                        .push(id.clone())
                });
            }
        }
    }
}

/// Lists are compared whole, because their members are values.
fn compare(ours: &Value, cached: &Value, path: &str, found: &mut Vec<String>) {
    let (Value::Map(ours), Value::Map(cached)) = (ours, cached) else {
        return found.extend((ours != cached).then(|| format!("{path} has another value")));
    };
    let below = |key: &Value| {
        format!(
            "{path}{}{}",
            if path.is_empty() { "" } else { ":" },
            key.scalar_text().unwrap_or_default()
        )
    };
    for (key, value) in ours.iter() {
        match cached.get(key) {
            Some(theirs) => compare(value, theirs, &below(key), found),
            None => found.push(format!("{} is only in salt-rs's", below(key))),
        }
    }
    found.extend(
        cached
            .iter()
            .filter(|(key, _)| ours.get(key).is_none())
            .map(|(key, _)| format!("{} is only in the cached one", below(key))),
    );
}
