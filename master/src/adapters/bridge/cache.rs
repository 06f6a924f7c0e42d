//! The functions of a cache driver of Salt's, on any backend. Python encodes the values.

use bytes::Bytes;
use salt_rs_cache::{Address, Bank, CacheBackend};
use salt_rs_fleet::group::Group;
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Value, View};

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
                    value = group.seal([TOKENS, key], &value)?;
                }
                cache.store(address, value).await?;
                Value::Null
            }
            ("fetch", _) => {
                let value = match (cache.fetch(address).await?, sealer) {
                    (Some(sealed), Some(group)) => group.open([TOKENS, key], sealed)?.ok(),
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

#[cfg(test)]
mod tests {
    use salt_rs_cache::conformance::MemoryBackend;
    use salt_rs_model::{Fields, Pack};

    use super::*;

    #[tokio::test]
    async fn a_token_that_no_master_of_the_group_wrote_is_missing() {
        let cache = MemoryBackend::default();
        let group = crate::tests::support::group(Default::default());
        let ask = async |group, action: &str, key: &str| {
            let question = Fields::new()
                .with("action", action)
                .with("bank", TOKENS)
                .with("key", key)
                .with("value", Value::Bytes(vec![0x80]));
            answer(&cache, group, question.packed().unwrap().view())
                .await
                .unwrap()
        };
        ask(Some(&*group), "store", "ours").await;
        ask(None, "store", "forged").await;
        assert_eq!(
            ask(Some(&*group), "fetch", "ours").await,
            Value::Bytes(vec![0x80])
        );
        assert_eq!(ask(Some(&*group), "fetch", "forged").await, Value::Null);
    }
}
