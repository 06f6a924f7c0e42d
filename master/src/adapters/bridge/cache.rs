//! The functions of a cache driver of Salt's, on any backend. Python encodes the values.

use bytes::Bytes;
use salt_rs_cache::{Address, Bank, CacheBackend};
use salt_rs_fleet::group::Group;
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Pack, Packed, Value, View};

/// Salt 3008 keeps the tokens of `external_auth` in this bank. Whoever can write one can run commands.
const TOKENS: &str = "tokens";

/// In a `group`, each token is sealed with the group's key, and one that is not counts as missing.
pub(super) async fn answer(
    cache: &dyn CacheBackend,
    group: Option<&Group>,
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
    let sealer = group.filter(|_| bank == TOKENS);
    Ok(
        match (action, question.get("value").and_then(View::as_bytes)) {
            ("store", Some(value)) => {
                let mut value = Bytes::copy_from_slice(value);
                if let Some(group) = sealer {
                    value = seal_token(group, key, &value)?;
                }
                cache.store(address, value).await?;
                Value::Null
            }
            ("fetch", _) => {
                let value = match (cache.fetch(address).await?, sealer) {
                    (Some(sealed), Some(group)) => open_token(group, key, sealed)?,
                    (value, _) => value,
                };
                value.map(|value| Value::Bytes(value.into())).into()
            }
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

/// The result is msgpack's binary data, or the cache would take it for a record under a key of its own.
fn seal_token(group: &Group, name: &str, token: &Bytes) -> Result<Bytes, FleetError> {
    let sealed = Value::Bytes(group.seal([TOKENS, name], token)?.into()).packed();
    let sealed = sealed.map_err(|error| FleetErrorKind::Call.because(error))?;
    Ok(sealed.into_bytes())
}

fn open_token(group: &Group, name: &str, stored: Bytes) -> Result<Option<Bytes>, FleetError> {
    let stored = Packed::new(stored).ok();
    let Some(sealed) = stored.as_ref().and_then(|it| it.view().as_bytes()) else {
        return Ok(None);
    };
    Ok(group
        .open([TOKENS, name], Bytes::copy_from_slice(sealed))?
        .ok())
}
