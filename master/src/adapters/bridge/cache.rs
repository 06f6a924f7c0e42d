//! The functions of a cache driver of Salt's, on any backend. Python encodes the values.

use bytes::Bytes;
use salt_rs_cache::{Address, Bank, CacheBackend};
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Value, View};

pub(super) async fn answer(
    cache: &dyn CacheBackend,
    question: View<'_>,
) -> Result<Value, FleetError> {
    let invalid = |error| FleetErrorKind::Call.because(error);
    let action = question.text("action").unwrap_or_default();
    let bank = question.text("bank").unwrap_or_default().trim_matches('/');
    let Some(key) = question.text("key") else {
        let bank = (!bank.is_empty())
            .then(|| Bank::new(bank))
            .transpose()
            .map_err(invalid)?;
        return Ok(match (action, bank) {
            ("list", bank) => Value::from_iter(cache.list(bank.as_ref()).await?.names()),
            ("flush", Some(bank)) => cache.flush_bank(&bank).await?.into(),
            ("contains", Some(bank)) => cache.contains_bank(&bank).await?.into(),
            _ => return Err(FleetErrorKind::Call.because("it needs a bank and a key")),
        });
    };
    let address = &Address::new(bank, key).map_err(invalid)?;
    Ok(
        match (action, question.get("value").and_then(View::as_bytes)) {
            ("store", Some(value)) => {
                cache.store(address, Bytes::copy_from_slice(value)).await?;
                Value::Null
            }
            ("fetch", _) => cache
                .fetch(address)
                .await?
                .map(|value| Value::Bytes(value.into()))
                .into(),
            ("updated", _) => cache
                .updated(address)
                .await?
                .map(|time| Value::Int(time.unix_seconds().into()))
                .into(),
            ("flush", _) => cache.flush(address).await?.into(),
            ("contains", _) => cache.contains(address).await?.into(),
            _ => return Err(FleetErrorKind::Call.because("a cache has no such function")),
        },
    )
}
