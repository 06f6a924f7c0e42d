//! Checks on single entries.

use bytes::Bytes;

use super::{Outcome, Scratch, address, bank, expect};
use crate::{Address, ErrorKind, Timestamp};

pub(super) async fn what_is_missing_is_not_an_error(s: &Scratch<'_>) -> Outcome {
    s.expect_entry("none", "none", false).await?;
    s.expect_names("none", &[]).await?;
    expect(
        "flush",
        s.cache.flush(&address("none", "none")?).await?,
        false,
    )?;
    expect(
        "flush_bank",
        s.cache.flush_bank(&bank("none")?).await?,
        false,
    )
}

pub(super) async fn values_come_back_byte_for_byte(s: &Scratch<'_>) -> Outcome {
    let address = address("bank", "key")?;
    for value in [Bytes::from_iter(0..=255), "\u{80}".into(), Bytes::new()] {
        s.cache.store(&address, value.clone()).await?;
        expect("fetch", s.cache.fetch(&address).await?, Some(value.clone()))?;
        let in_bulk = s.fetch_all(std::slice::from_ref(&address)).await?;
        expect("fetch_many", in_bulk, [Some(value)])?;
    }
    Ok(())
}

pub(super) async fn a_write_notes_its_time(s: &Scratch<'_>) -> Outcome {
    // File times come from a coarser clock, which can lag into the second before.
    let before = Timestamp::now().unix_seconds() - 1;
    s.seed(&[("it's", "o'x é")]).await?;
    let updated = s.cache.updated(&address("it's", "o'x é")?).await?;
    let during = before..=Timestamp::now().unix_seconds();
    let is_during = updated.is_some_and(|time| during.contains(&time.unix_seconds()));
    expect(&format!("{updated:?} is in {during:?}"), is_during, true)
}

pub(super) async fn flush_removes_one_entry_and_says_so(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("grains", "web1"), ("grains", "web10")]).await?;
    s.expect_names("grains", &["web1", "web10"]).await?;
    let web1 = address("grains", "web1")?;
    expect("first flush", s.cache.flush(&web1).await?, true)?;
    expect("second flush", s.cache.flush(&web1).await?, false)?;
    s.expect_entry("grains", "web1", false).await?;
    s.expect_entry("grains", "web10", true).await?;
    s.expect_names("grains", &["web10"]).await
}

pub(super) async fn a_key_is_not_a_prefix(s: &Scratch<'_>) -> Outcome {
    s.seed(&[("grains", "web10")]).await?;
    s.expect_entry("grains", "web1", false).await?;
    s.expect_names("grain", &[]).await
}

pub(super) async fn awkward_names_are_kept_exactly(s: &Scratch<'_>) -> Outcome {
    let mut keys = [
        "Web", "web", "a:b/c", "app", "x.p", "tmpab12", "..a", ".b", "a b", "a?b#c", "100%", "%2F",
        "a+b", "a&b=c", "é東", "o'x\"", "*", "[a]", "_", "{x}", "-",
    ];
    s.seed(&keys.map(|key| ("bank", key))).await?;
    keys.sort_unstable();
    s.expect_names("bank", &keys).await?;
    for key in keys {
        s.expect_entry("bank", key, true).await?;
        expect(key, s.cache.flush(&address("bank", key)?).await?, true)?;
    }
    s.expect_names("bank", &[]).await
}

pub(super) async fn a_key_named_like_a_timestamp_is_a_key(s: &Scratch<'_>) -> Outcome {
    for [first, second] in [["x", "x.tstamp"], ["x.tstamp", "x"]] {
        s.seed(&[("bank", first)]).await?;
        s.expect_entry("bank", second, false).await?;
        expect(
            "flush",
            s.cache.flush(&address("bank", second)?).await?,
            false,
        )?;
        s.seed(&[("bank", second)]).await?;
        s.expect_entry("bank", first, true).await?;
        s.expect_names("bank", &["x", "x.tstamp"]).await?;
        s.cache.flush_many(&[address("bank", first)?]).await?;
        s.expect_entry("bank", second, true).await?;
        s.expect_names("bank", &[second]).await?;
        s.cache.flush(&address("bank", second)?).await?;
    }
    Ok(())
}

pub(super) async fn a_long_key_is_kept_whole_or_refused(s: &Scratch<'_>) -> Outcome {
    let limit = s.cache.capabilities().max_key_bytes;
    let stem = "k".repeat(limit.unwrap_or(254) - 1);
    let [a, b, longer] = ["a", "b", "cc"].map(|end| stem.clone() + end);
    s.seed(&[("bank", &a), ("bank", &b)]).await?;
    if limit.is_some() {
        expect_rejected(s, &address("bank", &longer)?, Bytes::new()).await?;
    }
    s.expect_entry("bank", &a, true).await?;
    s.expect_entry("bank", &longer, false).await?;
    s.expect_names("bank", &[&a, &b]).await
}

pub(super) async fn a_large_value_is_kept_whole_or_refused(s: &Scratch<'_>) -> Outcome {
    let limit = s.cache.capabilities().max_value_bytes;
    let address = address("bank", "key")?;
    let of_size = |size| Bytes::from_iter((0..=250).cycle().take(size));
    let largest = of_size(limit.unwrap_or(600_000));
    s.cache.store(&address, largest.clone()).await?;
    if let Some(limit) = limit {
        expect_rejected(s, &address, of_size(limit + 1)).await?;
    }
    expect(
        "it has a time",
        s.cache.updated(&address).await?.is_some(),
        true,
    )?;
    let is_whole = s.fetch_all(&[address]).await? == [Some(largest)];
    expect("it is whole", is_whole, true)
}

async fn expect_rejected(s: &Scratch<'_>, address: &Address, value: Bytes) -> Outcome {
    let stored = s.cache.store(address, value).await;
    let kind = stored.map_err(|error| error.kind());
    expect("a store past the limit", kind, Err(ErrorKind::Rejected))
}
