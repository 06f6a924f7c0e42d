//! `cache.seal` and `cache.unseal`, and what `cache.status` says of encryption.

use std::collections::BTreeMap;
use std::time::Duration;

use salt_rs_cache::layers::{Conversion, Converted, Phase, Sealed};
use salt_rs_cache::{Address, Bytes, CacheBackend};
use salt_rs_model::{Fields, Packed};

use crate::command::{Arguments, Outcome, Status};
use crate::migrate::salts_entries;
use crate::storage::layout::Layout;
use crate::{Fleet, FleetError, FleetErrorKind};

const SETTING: &str = "cache.encryption_key_file";
/// How many records are in memory at once.
const BATCH: usize = 128;
/// Long enough for a write under the old key to land, and for a read of a plain record to end.
const SETTLING_TIME: Duration = Duration::from_secs(1);
const MOST_PASSES: usize = 20;

#[derive(Default)]
struct Tally {
    rewritten: u64,
    records: u64,
    failed: BTreeMap<String, String>,
}

/// `cache.seal`: puts every record under the newest key. From then on a plain one is not accepted.
pub async fn seal(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let accepts_plain = arguments.flag("accept_plain")?;
    let mut tally = Tally::default();
    for store in stores_with_keys(fleet)? {
        let conversion = match store.phase().await? {
            Phase::Sealed if !accepts_plain => Conversion::Reseal,
            _ => Conversion::SealAll,
        };
        if store.phase().await? == Phase::Mixed {
            // From here on, a master with no key does not write.
            store.set_phase(Phase::Mixed).await?;
        }
        convert(fleet, &store, conversion, &mut tally).await?;
        store.set_phase(Phase::Sealed).await?;
    }
    tally.into_outcome("sealed")
}

/// `cache.unseal`: stores every record in clear again. No master may be running.
pub async fn unseal(fleet: &Fleet<'_>) -> Result<Outcome, FleetError> {
    let mut tally = Tally::default();
    for store in stores_with_keys(fleet)? {
        // Afterwards, a record that anybody has put there could not be told from ours.
        if store.phase().await? == Phase::Sealed {
            let mut check = Tally::default();
            convert(fleet, &store, Conversion::Reseal, &mut check).await?;
            tally.failed.extend(check.failed);
        }
        if tally.failed.is_empty() {
            // If this is interrupted, what it has converted must stay readable.
            store.set_phase(Phase::Mixed).await?;
            convert(fleet, &store, Conversion::Unseal, &mut tally).await?;
        }
        if !tally.failed.is_empty() {
            let advice = "it is still sealed; remove the records that failed with cache.flush, and run this again";
            fleet.reporter.note(advice);
            return tally.into_outcome("unsealed");
        }
        store.set_phase(Phase::Off).await?;
    }
    fleet
        .reporter
        .note(&format!("now remove {SETTING} from the config"));
    tally.into_outcome("unsealed")
}

fn stores_with_keys(fleet: &Fleet<'_>) -> Result<Vec<std::sync::Arc<Sealed>>, FleetError> {
    if fleet.config.nonempty_text(SETTING)?.is_none() {
        return Err(fleet
            .config
            .error(SETTING, "it must name the file of keys")
            .into());
    }
    Ok(fleet.drivers.stores(fleet.config)?)
}

/// Other programs may keep files in `cachedir`. A minion's record is ours even if it is damaged.
fn is_foreign(address: &Address, value: &Bytes) -> bool {
    let layouts = [Layout::Salt3006, Layout::Salt3008];
    layouts
        .iter()
        .all(|layout| layout.identify(address).is_none())
        && Packed::new(value.clone()).is_err()
}

/// Goes over the store until a pass after the first finds nothing to do.
async fn convert(
    fleet: &Fleet<'_>,
    store: &Sealed,
    conversion: Conversion,
    tally: &mut Tally,
) -> Result<(), FleetError> {
    let expected = fleet.may_be_hidden_in(store).await?;
    for pass in 0..MOST_PASSES {
        let addresses = salts_entries(store, &expected).await?;
        let mut unchanged = 0;
        let mut failed = Vec::new();
        let mut is_settled = pass > 0;
        for (number, batch) in addresses.chunks(BATCH).enumerate() {
            fleet
                .reporter
                .progress("converting", number * BATCH, addresses.len());
            for (address, outcome) in store.convert(batch, conversion, is_foreign).await? {
                is_settled &= matches!(outcome, Converted::Unchanged | Converted::Failed(_));
                match outcome {
                    Converted::Rewritten => tally.rewritten += 1,
                    Converted::Unchanged => unchanged += 1,
                    Converted::Failed(cause) => {
                        failed.push((address.to_string(), cause.to_string()))
                    }
                    Converted::Overtaken => {}
                }
            }
        }
        if is_settled {
            tally.records += unchanged;
            tally.failed.extend(failed);
            return Ok(());
        }
        tokio::time::sleep(SETTLING_TIME).await;
    }
    Err(FleetErrorKind::Operation.because(format!(
        "the {} keeps getting records in another form; does every master have the same {SETTING}?",
        store.location()
    )))
}

impl Tally {
    fn into_outcome(self, done: &str) -> Result<Outcome, FleetError> {
        let status = if self.failed.is_empty() {
            Status::Success
        } else {
            Status::Incomplete
        };
        let report = Fields::new()
            .with(done, self.records)
            .with("rewritten", self.rewritten)
            .with("failed", Fields::from_iter(self.failed));
        Outcome::of(report, status)
    }
}

/// How the cache is protected, in words, and whether it waits for `cache.seal`.
pub(super) async fn describe(fleet: &Fleet<'_>) -> Result<(String, bool), FleetError> {
    let stores = fleet.drivers.stores(fleet.config)?;
    if fleet.config.nonempty_text(SETTING)?.is_none() {
        let of_pillar = stores.last().map(|store| store.capabilities());
        let of_pillar = of_pillar.unwrap_or_else(|| fleet.minions.store.cache().capabilities());
        let words = if of_pillar.is_on_network {
            format!("off, so pillar lies in clear on a network store; see {SETTING}")
        } else {
            "off".into()
        };
        return Ok((words, false));
    }
    for store in stores {
        if store.phase().await? == Phase::Mixed {
            return Ok(("partial, so older pillar may lie in clear".into(), true));
        }
    }
    Ok(("on".into(), false))
}
