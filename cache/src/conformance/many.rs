//! Checks on bulk operations and on concurrency.

use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};

use super::{Outcome, Scratch, address, bank, expect, own_value};
use crate::{Record, Timestamp, bulk};

const WRITERS: usize = 64;

pub(super) async fn bulk_reads_agree_with_single_ones(s: &Scratch<'_>) -> Outcome {
    // More than one batch of any backend, in both of Salt's shapes, with gaps, and out of order.
    let mut asked = Vec::new();
    for n in (0..450).rev() {
        asked.push(address("grains", &format!("web{n}"))?);
        asked.push(address(&format!("minions/web{n}"), "data")?);
    }
    let values = asked
        .iter()
        .enumerate()
        .map(|(position, address)| (position % 3 != 0).then(|| own_value(address)));
    let mut values: Vec<_> = values.collect();
    let records = asked
        .iter()
        .zip(&values)
        .filter_map(|(address, value)| Some(Record::new(address.clone(), value.clone()?)));
    s.cache.store_many(&Vec::from_iter(records)).await?;
    s.seed(&[("grains", "unasked"), ("minions/web1", "mine")])
        .await?;

    expect("fetch_many", &s.fetch_all(&asked).await?, &values)?;
    expect("fetch_many of nothing", s.fetch_all(&[]).await?.len(), 0)?;
    let has_time = bulk::times(s.cache, &asked)
        .await?
        .into_iter()
        .map(|t| t.is_some());
    let exists = values.iter().map(Option::is_some);
    expect(
        "updated_many",
        Vec::from_iter(has_time),
        Vec::from_iter(exists),
    )?;
    expect(
        "walk",
        bulk::addresses(s.cache, &bank("")?).await?.len(),
        602,
    )?;

    s.cache.flush_many(&asked[..800]).await?;
    values[..800].fill(None);
    expect("after flush_many", s.fetch_all(&asked).await?, values)?;
    s.expect_entry("grains", "unasked", true).await
}

pub(super) async fn bulk_writes_keep_their_times_if_promised(s: &Scratch<'_>) -> Outcome {
    let address = address("bank", "key")?;
    let long_ago = Timestamp::from_unix_seconds(1_000_000_000).ok_or("a valid time")?;
    let record = Record::dated(address.clone(), own_value(&address), long_ago);
    s.cache.store_many(&[record]).await?;
    let updated = s.cache.updated(&address).await?;
    expect(
        "updated_many",
        bulk::times(s.cache, &[address]).await?,
        [updated],
    )?;
    let promised = s.cache.capabilities().keeps_timestamps;
    expect("the time is kept", updated == Some(long_ago), promised)
}

pub(super) async fn concurrent_writers_lose_nothing(s: &Scratch<'_>) -> Outcome {
    // Each writer first empties the bank of its own entry, which races with the others' stores.
    let writer = async |n: usize| {
        let key = format!("web{n}");
        s.seed(&[("bank", &key)]).await?;
        s.cache.flush(&address("bank", &key)?).await?;
        s.seed(&[("bank", &key)]).await?;
        address("bank", &key)
    };
    let mut written = try_join_all((0..WRITERS).map(writer)).await?;
    written.sort_unstable();
    expect(
        "walk",
        &bulk::addresses(s.cache, &bank("")?).await?,
        &written,
    )?;
    let values = written.iter().map(|address| Some(own_value(address)));
    expect(
        "values",
        s.fetch_all(&written).await?,
        Vec::from_iter(values),
    )
}

pub(super) async fn readers_never_see_half_a_write(s: &Scratch<'_>) -> Outcome {
    let address = &address("bank", "key")?;
    let value_of = |n: u8| Bytes::from(vec![n; 20_000 + usize::from(n)]);
    s.cache.store(address, value_of(0)).await?;
    let writes = (1..=WRITERS as u8).map(|n| s.cache.store(address, value_of(n)));
    let reads = (0..WRITERS).map(|_| s.cache.fetch(address));
    let (_, mut seen) = try_join(try_join_all(writes), try_join_all(reads)).await?;
    seen.push(s.cache.fetch(address).await?);
    let is_whole = |value: Bytes| value.first().is_some_and(|n| value == value_of(*n));
    let all_whole = seen.into_iter().all(|value| value.is_some_and(is_whole));
    expect("every read is one writer's value", all_whole, true)?;
    s.expect_names("bank", &["key"]).await
}
