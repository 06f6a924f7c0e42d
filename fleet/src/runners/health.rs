//! `cache.status`.

use std::collections::BTreeSet;
use std::time::Instant;

use salt_rs_cache::{Address, CacheBackend, CacheError, ErrorKind, bulk};
use salt_rs_model::{Fields, MinionId};

use super::holdings::{Holdings, age, holdings, is_older};
use crate::command::{Arguments, Outcome, Status};
use crate::report::SHOWN;
use crate::storage::age::{age_of, age_text};
use crate::storage::layout::{self, Kind, Layout, SETTING};
use crate::{Fleet, FleetError, storage};

const AGES: [(&str, i64); 5] = [
    ("0h to 1h", 3600),
    ("1h to 24h", 86_400),
    ("24h to 7d", 604_800),
    ("7d to 30d", 2_592_000),
    ("over 30d", i64::MAX),
];

/// A token that cannot read the other layout has no leftovers of its own there.
async fn leftovers(
    cache: &dyn CacheBackend,
    in_force: Layout,
    accepted: &[MinionId],
) -> Result<Holdings, CacheError> {
    match holdings(cache, in_force.other(), accepted).await {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(Holdings::new()),
        found => found,
    }
}

/// Whose pillar the main store holds, although `pillar.cache_driver` names another.
async fn misplaced_pillars(fleet: &Fleet<'_>) -> Result<Vec<MinionId>, FleetError> {
    if !fleet.minions.store.keeps_pillar_apart {
        return Ok(Vec::new());
    }
    let main = (fleet.open_cache)(&layout::main_store_only(fleet.config.clone()))?;
    let layout = Layout::Salt3008;
    let bank = &layout.banks()[layout.position_of_bank(Kind::Pillar)];
    let addresses = match bulk::addresses(&*main, bank).await {
        Err(error) if error.kind() == ErrorKind::Denied => Vec::new(),
        addresses => addresses?,
    };
    Ok(addresses
        .iter()
        .filter_map(|address| Some(layout.identify(address)?.0))
        .collect())
}

#[derive(Default)]
struct Findings(Vec<(&'static str, Fields)>);

impl Findings {
    /// In `mend`, `TARGET` stands for the minions.
    fn add<'a>(
        &mut self,
        name: &'static str,
        ids: impl IntoIterator<Item = &'a MinionId>,
        mend: &str,
    ) {
        let ids = Vec::from_iter(BTreeSet::from_iter(ids).into_iter().map(MinionId::as_str));
        if ids.is_empty() {
            return;
        }
        let can_be_listed = ids.len() <= SHOWN
            && ids
                .iter()
                .all(|id| !id.contains([',', ' ']) && !id.starts_with('-'));
        let list = ids.join(",");
        let target = shlex::try_quote(&list)
            .ok()
            .filter(|_| can_be_listed)
            .map_or("'*'".into(), |list| format!("-L {list}"));
        let finding = Fields::new()
            .with("count", ids.len() as u64)
            .with("first", &ids[..ids.len().min(SHOWN)]);
        self.0
            .push((name, finding.with("mend", mend.replace("TARGET", &target))));
    }
}

/// `cache.status`: the health of the cache.
pub async fn status(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    const REFRESH: &str = "salt-rs TARGET saltutil.refresh_pillar";
    let max_age = age(arguments, "max_age")?;
    let cache = fleet.minions.store.cache();
    let keys = fleet.minions.keys.accepted_ids(fleet.reporter).await?;
    let accepted = keys.as_deref().unwrap_or_default();
    let (mut layout, is_guess) = match fleet.minions.store.layout(accepted).await {
        Err(error) if error.kind() == ErrorKind::Misconfigured => (Layout::Salt3008, true),
        layout => (layout?, false),
    };
    let mut held = holdings(cache, layout, accepted).await?;
    let mut left = leftovers(cache, layout, accepted).await?;
    let weight = |holdings: &Holdings| {
        let newest = holdings.values().filter_map(|holding| holding.newest).max();
        (
            accepted
                .iter()
                .filter(|id| holdings.contains_key(id))
                .count(),
            newest,
        )
    };
    if is_guess && !fleet.minions.store.keeps_pillar_apart && weight(&left) > weight(&held) {
        (layout, held, left) = (layout.other(), left, held);
    }
    let probe = Address::new("grains", "salt-rs-probe")?;
    let started = Instant::now();
    cache
        .fetch(
            held.values()
                .flat_map(|holding| &holding.records)
                .next()
                .unwrap_or(&probe),
        )
        .await?;
    let latency = (started.elapsed().as_secs_f64() * 1e5).round() / 100.0;

    // The accepted are read by name too, since a listing may pass over what an ACL forbids.
    let ids = Vec::from_iter(BTreeSet::from_iter(held.keys().chain(accepted).cloned()));
    let mut incomplete = Vec::new();
    let mut readable = Kind::ALL.map(|_| BTreeSet::new());
    let reading = fleet.minions.store.in_layout(layout);
    let damage = reading
        .read(&ids, &Kind::ALL, |position, kind, data| {
            if kind == Kind::Pillar && storage::is_incomplete(data) {
                incomplete.push(&ids[position]);
            }
            Ok(_ = readable[kind as usize].insert(&ids[position]))
        })
        .await?;
    let damaged = |is_mine: bool| {
        damage
            .iter()
            .filter(move |damage| (damage.kind == Kind::Mine) == is_mine)
            .map(|damage| &damage.id)
    };

    let mut findings = Findings::default();
    let unreadable = BTreeSet::from_iter(damaged(false));
    let [grains, pillar, _] = &readable;
    let lacks_data =
        |id: &&MinionId| !(grains.contains(id) && pillar.contains(id) || unreadable.contains(id));
    findings.add(
        "no data",
        accepted
            .iter()
            .filter(lacks_data)
            .filter(|_| fleet.minions.caches_minion_data()),
        REFRESH,
    );
    findings.add("unreadable", damaged(false), REFRESH);
    findings.add(
        "unreadable mine",
        damaged(true),
        "salt-rs TARGET mine.update clear=True",
    );
    let failed = reading.failed_renders(accepted).await?;
    if let Some(refusal) = reading.refusal_of_marks().await {
        (fleet.reporter).note(&format!(
            "cannot tell whose pillar failed to render: {refusal}"
        ));
    }
    incomplete.retain(|id| keys.is_none() || accepted.binary_search(id).is_ok());
    findings.add(
        "pillar render failed",
        failed.keys().chain(incomplete),
        &format!("mend what 'salt-rs run pillar.show_pillar ID' reports, then: {REFRESH}"),
    );
    findings.add(
        "pillar in the main store",
        &misplaced_pillars(fleet).await?,
        "salt-rs run cache.flush pillar",
    );
    let elsewhere = fleet.minions.masters.claimed_elsewhere().await?;
    let can_tell = keys.is_some() && !fleet.minions.masters.include_python;
    findings.add(
        "no key",
        ids.iter().filter(|id| {
            can_tell && accepted.binary_search(id).is_err() && !elsewhere.contains(id)
        }),
        "salt-rs run cache.prune no_key=True",
    );
    let setting = if is_guess {
        format!(
            "if your masters write the {layout} layout, add '{SETTING}: {layout}' to the config, then: "
        )
    } else {
        String::new()
    };
    findings.add(
        "old layout",
        left.keys(),
        &(setting + "salt-rs run cache.prune old_layout=True"),
    );
    let is_stale = |id: &&MinionId| {
        max_age
            .zip(held.get(id))
            .is_some_and(|(most, holding)| is_older(holding.grains_time, most))
    };
    findings.add("stale", accepted.iter().filter(is_stale), REFRESH);
    if keys.is_none() {
        fleet
            .reporter
            .note("there is no key directory, so the records were not compared with keys");
    }

    let ages = Vec::from_iter(
        held.values()
            .filter_map(|holding| holding.grains_time)
            .map(age_of),
    );
    let within = |position: usize| {
        ages.iter()
            .filter(|age| AGES.iter().position(|(_, most)| *age <= most) == Some(position))
            .count() as u64
    };
    let summary = Vec::from_iter(findings.0.iter().map(|(name, _)| *name)).join(", ");
    let report = (Fields::new().with(
        "status",
        if summary.is_empty() {
            "OK".into()
        } else {
            format!("WARNING: {summary}")
        },
    ))
    .with("backend", cache.location().backend())
    .with("address", cache.location().address())
    .with("latency_ms", salt_rs_model::Value::Float(latency))
    .with(
        "layout",
        if is_guess {
            format!("{layout}, a guess: it has the most accepted minions")
        } else {
            layout.to_string()
        },
    )
    .with_some("format", cache.format().await?)
    .with("accepted", accepted.len() as u64)
    .with(
        "records",
        Fields::from_iter(
            Kind::ALL.map(|kind| (kind.name(), readable[kind as usize].len() as u64)),
        ),
    )
    .with(
        "ages",
        Fields::from_iter(
            AGES.iter()
                .enumerate()
                .map(|(position, (name, _))| (*name, within(position))),
        ),
    )
    .with_some("oldest", ages.iter().max().copied().map(age_text))
    .with("findings", Fields::from_iter(findings.0));
    Outcome::of(
        report,
        if summary.is_empty() {
            Status::Success
        } else {
            Status::Unhealthy
        },
    )
}
