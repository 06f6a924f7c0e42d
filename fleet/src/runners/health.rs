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

const REFRESH: &str = "salt-rs TARGET saltutil.refresh_pillar";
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
    let main = fleet
        .drivers
        .cache(&layout::main_store_only(fleet.config.clone()))?;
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

/// What the cache holds in the layout in force, and in the other one.
struct Inventory {
    layout: Layout,
    /// Whether no setting or record settles the layout.
    is_guess: bool,
    held: Holdings,
    left: Holdings,
}

impl Inventory {
    async fn take(fleet: &Fleet<'_>, accepted: &[MinionId]) -> Result<Self, FleetError> {
        let store = &fleet.minions.store;
        let settled = match store.layout(accepted).await {
            Err(error) if error.kind() == ErrorKind::Misconfigured => None,
            layout => Some(layout?),
        };
        let layout = settled.unwrap_or(Layout::Salt3008);
        let mut this = Self {
            layout,
            is_guess: settled.is_none(),
            held: holdings(store.cache(), layout, accepted).await?,
            left: leftovers(store.cache(), layout, accepted).await?,
        };
        let weight = |holdings: &Holdings| {
            let count = accepted
                .iter()
                .filter(|id| holdings.contains_key(id))
                .count();
            let newest = holdings.values().filter_map(|holding| holding.newest).max();
            (count, newest)
        };
        if this.is_guess && !store.keeps_pillar_apart && weight(&this.left) > weight(&this.held) {
            this.layout = layout.other();
            std::mem::swap(&mut this.held, &mut this.left);
        }
        Ok(this)
    }

    fn describe_layout(&self) -> String {
        let layout = self.layout;
        if self.is_guess {
            format!("{layout}, a guess: it has the most accepted minions")
        } else {
            layout.to_string()
        }
    }

    fn how_to_remove_leftovers(&self) -> String {
        const PRUNE: &str = "salt-rs run cache.prune old_layout=True";
        let layout = self.layout;
        if self.is_guess {
            format!(
                "if your masters write the {layout} layout, add '{SETTING}: {layout}' to the config, then: {PRUNE}"
            )
        } else {
            PRUNE.into()
        }
    }

    /// The time that one read takes, in milliseconds.
    async fn latency(&self, cache: &dyn CacheBackend) -> Result<f64, FleetError> {
        let probe = Address::new("grains", "salt-rs-probe")?;
        let record = self
            .held
            .values()
            .flat_map(|holding| &holding.records)
            .next();
        let started = Instant::now();
        cache.fetch(record.unwrap_or(&probe)).await?;
        Ok((started.elapsed().as_secs_f64() * 1e5).round() / 100.0)
    }

    /// The age of each minion's grains, in seconds.
    fn ages(&self) -> Vec<i64> {
        let times = self.held.values().filter_map(|holding| holding.grains_time);
        times.map(age_of).collect()
    }
}

/// How many of `ages` fall in each range of [`AGES`].
fn histogram(ages: &[i64]) -> Fields {
    let mut counts = [0u64; AGES.len()];
    for age in ages {
        counts[AGES.partition_point(|(_, most)| age > most)] += 1;
    }
    AGES.iter().map(|(name, _)| *name).zip(counts).collect()
}

/// Reads every record of `ids`, and notes those that are missing, damaged or from a failed render.
/// Returns how many of each kind are readable. `keys` is `None` if there is no key directory.
async fn check_records(
    fleet: &Fleet<'_>,
    layout: Layout,
    ids: &[MinionId],
    keys: Option<&[MinionId]>,
    findings: &mut Findings,
) -> Result<Fields, FleetError> {
    let accepted = keys.unwrap_or_default();
    let mut incomplete = Vec::new();
    let mut readable = Kind::ALL.map(|_| BTreeSet::new());
    let reading = fleet.minions.store.in_layout(layout);
    let damage = reading
        .read(ids, &Kind::ALL, |position, kind, data| {
            if kind == Kind::Pillar && storage::is_incomplete(data) {
                incomplete.push(&ids[position]);
            }
            readable[kind as usize].insert(&ids[position]);
            Ok(())
        })
        .await?;
    let (mines, others): (Vec<_>, Vec<_>) =
        damage.iter().partition(|damage| damage.kind == Kind::Mine);
    let unreadable = BTreeSet::from_iter(others.iter().map(|damage| &damage.id));

    let [grains, pillar, _] = &readable;
    let lacks_data =
        |id: &&MinionId| !(grains.contains(id) && pillar.contains(id) || unreadable.contains(id));
    if fleet.minions.caches_minion_data() {
        findings.add("no data", accepted.iter().filter(lacks_data), REFRESH);
    }
    findings.add("unreadable", unreadable, REFRESH);
    findings.add(
        "unreadable mine",
        mines.iter().map(|damage| &damage.id),
        "salt-rs TARGET mine.update clear=True",
    );

    let failed = reading.failed_renders(accepted).await?;
    if let Some(refusal) = reading.refusal_of_marks().await {
        fleet.reporter.note(&format!(
            "cannot tell whose pillar failed to render: {refusal}"
        ));
    }
    incomplete.retain(|id| keys.is_none() || accepted.binary_search(id).is_ok());
    findings.add(
        "pillar render failed",
        failed.keys().chain(incomplete),
        &format!("mend what 'salt-rs run pillar.show_pillar ID' reports, then: {REFRESH}"),
    );
    let count = |kind: Kind| (kind.name(), readable[kind as usize].len() as u64);
    Ok(Fields::from_iter(Kind::ALL.map(count)))
}

/// Those of `ids` that no master has a key for. It is empty if that cannot be told.
async fn keyless<'a>(
    fleet: &Fleet<'_>,
    ids: &'a [MinionId],
    keys: Option<&[MinionId]>,
) -> Result<Vec<&'a MinionId>, FleetError> {
    let masters = fleet.minions.masters();
    let elsewhere = masters.claimed_elsewhere().await?;
    let Some(accepted) = keys.filter(|_| !masters.include_python) else {
        return Ok(Vec::new());
    };
    let has_no_key =
        |id: &&MinionId| accepted.binary_search(id).is_err() && !elsewhere.contains(id);
    Ok(ids.iter().filter(has_no_key).collect())
}

/// `cache.status`: the health of the cache.
pub async fn status(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let max_age = age(arguments, "max_age")?;
    let cache = fleet.minions.store.cache();
    let keys = fleet.minions.keys.accepted_ids(fleet.reporter).await?;
    let keys = keys.as_deref();
    let accepted = keys.unwrap_or_default();
    let inventory = Inventory::take(fleet, accepted).await?;
    let latency = inventory.latency(cache).await?;

    // The accepted are read by name too, since a listing may pass over what an ACL forbids.
    let held = &inventory.held;
    let ids = Vec::from_iter(BTreeSet::from_iter(held.keys().chain(accepted).cloned()));
    let mut findings = Findings::default();
    let records = check_records(fleet, inventory.layout, &ids, keys, &mut findings).await?;
    findings.add(
        "pillar in the main store",
        &misplaced_pillars(fleet).await?,
        "salt-rs run cache.flush pillar",
    );
    findings.add(
        "no key",
        keyless(fleet, &ids, keys).await?,
        "salt-rs run cache.prune no_key=True",
    );
    findings.add(
        "old layout",
        inventory.left.keys(),
        &inventory.how_to_remove_leftovers(),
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

    let (encryption, needs_sealing) = super::sealing::describe(fleet).await?;
    if needs_sealing {
        let finding = Fields::new().with("mend", "salt-rs run cache.seal");
        findings.0.push(("not sealed", finding));
    }

    let names = Vec::from_iter(findings.0.iter().map(|(name, _)| *name));
    let (summary, status) = if names.is_empty() {
        ("OK".into(), Status::Success)
    } else {
        (format!("WARNING: {}", names.join(", ")), Status::Unhealthy)
    };
    let ages = inventory.ages();
    let report = Fields::new()
        .with("status", summary)
        .with("backend", cache.location().backend())
        .with("address", cache.location().address())
        .with("latency_ms", salt_rs_model::Value::Float(latency))
        .with("layout", inventory.describe_layout())
        .with_some("format", cache.format().await?)
        .with("encryption", encryption)
        .with("accepted", accepted.len() as u64)
        .with("records", records)
        .with("ages", histogram(&ages))
        .with_some("oldest", ages.iter().max().copied().map(age_text))
        .with("findings", Fields::from_iter(findings.0));
    Outcome::of(report, status)
}
