//! The runners that take a bank and a key.

use std::sync::Arc;

use salt_rs_cache::{Address, Bank, CacheBackend};
use salt_rs_model::{Packed, Value};

use crate::command::{Arguments, Outcome, Status, pack};
use crate::storage::envelope;
use crate::storage::layout;
use crate::{Fleet, FleetError, FleetErrorKind};

/// `cache.list`: the keys and child banks of a bank.
pub async fn list(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let bank = match arguments.required_text("bank")?.as_str() {
        "" => None,
        path => Some(Bank::new(path)?),
    };
    let listing = cache(fleet, arguments)?.list(bank.as_ref()).await?;
    Outcome::new(Value::from_iter(listing.names()), Status::Success)
}

/// `cache.fetch`: one value.
pub async fn fetch(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let cache = cache(fleet, arguments)?;
    let mut value = Packed::empty_map();
    for address in spellings(address(arguments)?) {
        if let Some(stored) = cache.fetch(&address).await? {
            let stored = Packed::new(stored).map_err(|cause| {
                let location = cache.location();
                FleetErrorKind::Operation
                    .in_context(format!("{location}: {address} is unreadable"), cause)
            })?;
            value = envelope::open(stored.view()).map_or(value, Packed::from);
            break;
        }
    }
    Outcome::of(value, Status::Success)
}

/// `cache.store`: writes one value.
pub async fn store(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let address = address(arguments)?;
    let value = pack(arguments.value("data"))?;
    cache(fleet, arguments)?
        .store(&address, value.into_bytes())
        .await?;
    Outcome::new(Value::Null, Status::Success)
}

/// `cache.flush`: removes a key or a bank.
pub async fn flush(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let cache = cache(fleet, arguments)?;
    if arguments.text("key")?.is_none() {
        let bank = Bank::new(&arguments.required_text("bank")?)?;
        return Outcome::new(cache.flush_bank(&bank).await?, Status::Success);
    }
    for address in spellings(address(arguments)?) {
        if cache.flush(&address).await? {
            return Outcome::new(true, Status::Success);
        }
    }
    Outcome::new(false, Status::Success)
}

fn cache(fleet: &Fleet<'_>, arguments: &Arguments) -> Result<Arc<dyn CacheBackend>, FleetError> {
    // As in Salt, these runners take no notice of `pillar.cache_driver`.
    let config = layout::main_store_only(arguments.config(fleet.config)?);
    Ok(fleet.drivers.cache(&config)?)
}

fn address(arguments: &Arguments) -> Result<Address, FleetError> {
    Ok(Address::new(
        &arguments.required_text("bank")?,
        &arguments.required_text("key")?,
    )?)
}

/// Salt's localfs and Consul drivers put the key `a/b` in a child bank `a`, so that is tried second.
fn spellings(address: Address) -> impl Iterator<Item = Address> {
    let nested = (address.key().as_str().rsplit_once('/'))
        .and_then(|(child, key)| Address::new(&format!("{}/{child}", address.bank()), key).ok());
    std::iter::once(address).chain(nested)
}
