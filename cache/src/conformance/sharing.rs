//! What lets several processes share a store: conditional writes, and notice of each other's changes.

use bytes::Bytes;
use futures_util::future::try_join_all;

use super::{Outcome, Scratch, address, bank, expect};
use crate::{Bank, Changes, Key, Record, Swap, Timestamp, Version, Watch};

pub(super) async fn a_conditional_write_needs_the_value_that_it_expects(
    scratch: &Scratch<'_>,
) -> Outcome {
    let cache = scratch.cache;
    let at = address("swap", "key")?;
    let steps = [
        (Some(""), "refused", false),
        (None, "", true),
        (None, "refused", false),
        (Some(""), "one", true),
        (Some("two"), "refused", false),
        (Some("one"), "two", true),
    ];
    let mut held = None;
    for (expected, value, is_stored) in steps {
        let expected = expected.map(str::as_bytes);
        let value = value.as_bytes();
        let outcome = cache
            .store_if(&at, expected, Bytes::from_static(value))
            .await?;
        expect(
            &format!("store_if expecting {expected:?}"),
            outcome,
            is_stored,
        )?;
        if is_stored {
            held = Some(value);
        }
        expect(
            "the value after that",
            cache.fetch(&at).await?.as_deref(),
            held,
        )?;
    }
    scratch.expect_names("swap", &["key"]).await?;
    expect(
        "whether it has a time",
        cache.updated(&at).await?.is_some(),
        true,
    )
}

pub(super) async fn a_swap_needs_the_version_that_it_expects(scratch: &Scratch<'_>) -> Outcome {
    let cache = scratch.cache;
    let long_ago = Timestamp::from_unix_seconds(1_500_000_000).ok_or("no such time")?;
    let at = |key| address("swap", key);
    let write = |key, expected| -> Outcome<Swap> {
        let record = Record::dated(at(key)?, "new".into(), long_ago);
        Ok(Swap::write(record, expected))
    };
    let seeded = async |key| -> Outcome<Version> {
        cache.store(&at(key)?, "old".into()).await?;
        Ok(Version::of(Some(b"old"), cache.updated(&at(key)?).await?))
    };
    let of_another_time = Version::of(Some(b"old"), Some(long_ago));
    for key in ["taken", "refreshed", "spared"] {
        seeded(key).await?;
    }
    let of_another_value = seeded("changed").await?;
    cache.store(&at("changed")?, "other".into()).await?;
    let cases = [
        (write("created", Version::ABSENT)?, true, Some("new")),
        (
            write("replaced", seeded("replaced").await?)?,
            true,
            Some("new"),
        ),
        (
            Swap::remove(at("removed")?, seeded("removed").await?),
            true,
            None,
        ),
        (write("taken", Version::ABSENT)?, false, Some("old")),
        (write("changed", of_another_value)?, false, Some("other")),
        (write("refreshed", of_another_time)?, false, Some("old")),
        (write("gone", of_another_time)?, false, None),
        (
            Swap::remove(at("spared")?, of_another_time),
            false,
            Some("old"),
        ),
    ];
    let swaps = Vec::from_iter(cases.iter().map(|(swap, ..)| swap.clone()));
    let applied = cache.swap_many(&swaps).await?;
    expect("how many outcomes there are", applied.len(), cases.len())?;
    for ((swap, should_apply, value), is_applied) in cases.into_iter().zip(applied) {
        let address = swap.address();
        expect(&format!("the swap of {address}"), is_applied, should_apply)?;
        let held = cache.fetch(address).await?;
        expect(
            &format!("then {address}"),
            held.as_deref(),
            value.map(str::as_bytes),
        )?;
        if is_applied && cache.capabilities().keeps_timestamps {
            let time = cache.updated(address).await?;
            expect(
                &format!("the time of {address}"),
                time,
                value.map(|_| long_ago),
            )?;
        }
    }
    let names = [
        "changed",
        "created",
        "refreshed",
        "replaced",
        "spared",
        "taken",
    ];
    scratch.expect_names("swap", &names).await
}

pub(super) async fn conditional_writers_lose_nothing(scratch: &Scratch<'_>) -> Outcome {
    const WRITERS: usize = 4;
    const EACH: usize = 5;
    if !scratch.cache.capabilities().swaps_atomically {
        return Ok(());
    }
    let at = [address("swap", "tally")?];
    let append = async |_| -> Outcome {
        let mut done = 0;
        while done < EACH {
            let old = scratch.fetch_all(&at).await?.pop().flatten();
            let new = [old.as_deref().unwrap_or_default(), b"x"].concat();
            let cache = scratch.cache;
            if cache.store_if(&at[0], old.as_deref(), new.into()).await? {
                done += 1;
            }
        }
        Ok(())
    };
    try_join_all((0..WRITERS).map(append)).await?;
    let tally = scratch.cache.fetch(&at[0]).await?;
    expect(
        "the tally",
        tally.map(|tally| tally.len()),
        Some(WRITERS * EACH),
    )
}

pub(super) async fn no_change_goes_unreported(scratch: &Scratch<'_>) -> Outcome {
    let cache = scratch.cache;
    let top = Bank::new(super::ROOT)?;
    let (first, mut watch) = cache.changes(&top, Watch::default()).await?;
    expect("the first look", first, Changes::Any)?;
    let mut expect_change = async |what: &str, changed: Option<&crate::Address>| -> Outcome {
        let changes;
        (changes, watch) = cache.changes(&top, std::mem::take(&mut watch)).await?;
        match (changed, changes) {
            (Some(changed), Changes::Only(named)) => expect(what, named.contains(changed), true),
            (None, changes) if cache.capabilities().signals_changes => {
                expect(what, changes, Changes::NONE)
            }
            _ => Ok(()),
        }
    };
    expect_change("a bank that is still missing", None).await?;
    let steady = top.at(Key::new("steady")?);
    for at in [steady, address("new/deep", "a/b")?] {
        for value in ["one", "two"] {
            cache.store(&at, value.into()).await?;
            expect_change("a write", Some(&at)).await?;
        }
    }
    expect_change("no write", None).await?;
    let at = address("new/deep", "a/b")?;
    cache.flush(&at).await?;
    expect_change("a flush", Some(&at)).await?;
    for flushed in [bank("new")?, top.clone()] {
        cache.store_if(&at, None, "three".into()).await?;
        expect_change("a conditional write", Some(&at)).await?;
        cache.flush_bank(&flushed).await?;
        expect_change("the flush of a bank", Some(&at)).await?;
    }
    Ok(())
}
