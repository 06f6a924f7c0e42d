//! `cache.status` and `cache.prune`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use salt_rs_cache::{Address, CacheBackend, CacheError, ErrorKind, Timestamp, bulk};
use salt_rs_model::{Fields, MinionId};
use salt_rs_targeting::parse_age;

use super::{Arguments, Outcome, Status};
use crate::explain::{age_of, age_text};
use crate::layout::{Kind, Layout, SETTING};
use crate::peers::PYTHON_MASTERS;
use crate::report::{SHOWN, counted, first_few};
use crate::{Fleet, FleetError};

const AGES: [(&str, i64); 5] = [
    ("0h to 1h", 3600),
    ("1h to 24h", 86_400),
    ("24h to 7d", 604_800),
    ("7d to 30d", 2_592_000),
    ("over 30d", i64::MAX),
];

/// What one layout holds about one minion.
#[derive(Default)]
struct Holding {
    records: Vec<Address>,
    newest: Option<Timestamp>,
    /// A mine that is kept fresh must not hide old grains.
    grains_time: Option<Timestamp>,
}

type Holdings = BTreeMap<MinionId, Holding>;

async fn holdings(
    cache: &dyn CacheBackend,
    layout: Layout,
    accepted: &[MinionId],
) -> Result<Holdings, CacheError> {
    let (records, mut found) = (layout.records(cache).await?, Holdings::new());
    for (address, time) in records.iter().zip(bulk::times(cache, &records).await?) {
        let Some((named, kind)) = layout.identify(address) else {
            continue;
        };
        let owners = || {
            layout
                .pillarenv_owners(address, &records)
                .filter_map(|id| MinionId::new(id).ok())
        };
        let with_key = [named.clone()]
            .into_iter()
            .chain(owners())
            .find(|id| accepted.binary_search(id).is_ok());
        let holding = found
            .entry(with_key.or(owners().last()).unwrap_or(named))
            .or_default();
        holding.records.push(address.clone());
        holding.newest = holding.newest.max(time);
        holding.grains_time = holding
            .grains_time
            .or(time.filter(|_| kind == Kind::Grains));
    }
    Ok(found)
}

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

fn age(arguments: &Arguments<'_>, name: &str) -> Result<Option<f64>, FleetError> {
    let bad = || arguments.error(format!("{name} must be a time, such as 12h or 30d"));
    arguments
        .word(name)
        .map(|text| parse_age(text).ok_or_else(bad))
        .transpose()
}

fn is_older(time: Option<Timestamp>, seconds: f64) -> bool {
    time.is_some_and(|time| age_of(time) as f64 > seconds)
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

pub(super) async fn status(
    fleet: &Fleet<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome, FleetError> {
    const REFRESH: &str = "salt-rs TARGET saltutil.refresh_pillar";
    let (max_age, cache) = (age(arguments, "max_age")?, fleet.roster.store.cache());
    let keys = fleet.roster.keys.accepted(fleet.reporter).await?;
    let accepted = keys.as_deref().unwrap_or_default();
    let (layout, is_guess) = match fleet.roster.store.layout(accepted).await {
        Err(error) if error.kind() == ErrorKind::Misconfigured => (Layout::Salt3008, true),
        layout => (layout?, false),
    };
    let (mut layout, mut held, mut left) = (
        layout,
        holdings(cache, layout, accepted).await?,
        leftovers(cache, layout, accepted).await?,
    );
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
    if is_guess && weight(&left) > weight(&held) {
        (layout, held, left) = (layout.other(), left, held);
    }
    let (probe, started) = (Address::new("grains", "salt-rs-probe")?, Instant::now());
    cache
        .fetch(
            held.values()
                .flat_map(|holding| &holding.records)
                .next()
                .unwrap_or(&probe),
        )
        .await?;
    let latency = (started.elapsed().as_secs_f64() * 1e5).round() / 100.0;

    let ids = Vec::from_iter(held.keys().cloned());
    let mut readable = Kind::ALL.map(|_| BTreeSet::new());
    let reading = fleet.roster.store.in_layout(layout);
    let damage = reading
        .read(&ids, &Kind::ALL, |position, kind, _| {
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
    let (unreadable, [grains, pillar, _]) = (BTreeSet::from_iter(damaged(false)), &readable);
    let lacks_data =
        |id: &&MinionId| !(grains.contains(id) && pillar.contains(id) || unreadable.contains(id));
    findings.add(
        "no data",
        accepted
            .iter()
            .filter(lacks_data)
            .filter(|_| fleet.roster.caches_minion_data()),
        REFRESH,
    );
    findings.add("unreadable", damaged(false), REFRESH);
    findings.add(
        "unreadable mine",
        damaged(true),
        "salt-rs TARGET mine.update clear=True",
    );
    let (elsewhere, can_tell) = (
        fleet.roster.claimed_elsewhere().await?,
        keys.is_some() && !fleet.roster.peers.include_python,
    );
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

pub(super) async fn prune(
    fleet: &Fleet<'_>,
    arguments: &Arguments<'_>,
) -> Result<Outcome, FleetError> {
    let (older_than, no_key, old_layout) = (
        age(arguments, "older_than")?,
        arguments.flag("no_key")?,
        arguments.flag("old_layout")?,
    );
    if older_than.is_none() && !no_key && !old_layout {
        return Err(
            arguments.error("say what to remove: older_than=30d, no_key=True or old_layout=True")
        );
    }
    let is_dry_run = !matches!(
        arguments.value("dry_run"),
        salt_rs_model::Value::Bool(false)
    );
    arguments.flag("dry_run")?;
    let (accepted, cache) = (fleet.own_ids().await?, fleet.roster.store.cache());
    if no_key && accepted.is_empty() && older_than.is_none() {
        return Err(arguments.error(
            "no key is accepted here, so no_key alone would empty the cache; add older_than",
        ));
    }
    if no_key && fleet.roster.peers.include_python && older_than.is_none() {
        return Err(arguments.error(format!(
            "with {PYTHON_MASTERS}, no_key alone would remove their minions too; add older_than"
        )));
    }
    let in_force = fleet.roster.store.layout(&accepted).await?;
    let mut doomed = holdings(
        cache,
        if old_layout {
            in_force.other()
        } else {
            in_force
        },
        &accepted,
    )
    .await?;
    doomed.retain(|id, holding| {
        older_than.is_none_or(|most| is_older(holding.newest, most))
            && !(no_key && accepted.binary_search(id).is_ok())
    });
    let elsewhere = fleet.roster.claimed_elsewhere().await?;
    let theirs = Vec::from_iter(
        doomed
            .extract_if(.., |id, _| elsewhere.contains(id))
            .map(|(id, _)| id),
    );
    if !theirs.is_empty() {
        fleet.reporter.note(&format!(
            "spared, as another master accepts them: {}",
            first_few(&theirs)
        ));
    }
    if old_layout {
        let current = holdings(cache, in_force, &accepted).await?;
        let has_nothing_else = |id: &MinionId, _: &mut Holding| {
            accepted.binary_search(id).is_ok() && !current.contains_key(id)
        };
        let spared = Vec::from_iter(doomed.extract_if(.., has_nothing_else).map(|(id, _)| id));
        if !spared.is_empty() {
            fleet.reporter.note(&format!(
                "spared, as they have a key and no data in the {in_force} layout: {}",
                first_few(&spared)
            ));
        }
    }

    let records = Vec::from_iter(doomed.values().flat_map(|holding| holding.records.clone()));
    let strangers = doomed
        .keys()
        .filter(|id| accepted.binary_search(id).is_err())
        .count();
    fleet.reporter.note(&format!(
        "other masters may share the {}, and still use what this removes; it includes {} with no accepted key here",
        cache.location(),
        counted(strangers, "minion")
    ));
    match is_dry_run {
        true => fleet
            .reporter
            .note("nothing was removed; add dry_run=False"),
        false => cache.flush_many(&records).await?,
    }
    let report = Fields::new()
        .with("dry_run", is_dry_run)
        .with("records", records.len() as u64);
    Outcome::of(
        report.with("minions", Vec::from_iter(doomed.into_keys())),
        Status::Success,
    )
}
