//! One suite that holds any backend to the promises of [`CacheBackend`].
//!
//! It includes every case on which Salt's own drivers disagree with each other.
//!
//! ```no_run
//! # async fn test(my_backend: impl salt_rs_cache::CacheBackend) {
//! salt_rs_cache::conformance::check(&my_backend).await.unwrap();
//! # }
//! ```

mod banks;
mod entries;
mod many;
mod sharing;

use std::fmt::{self, Debug};

use bytes::Bytes;

use crate::{Address, Bank, CacheBackend};

/// The checks that a backend failed, each with its reason.
#[derive(thiserror::Error)]
pub struct Failures(Vec<(&'static str, Reason)>);

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (check, reason) in &self.0 {
            write!(f, "\n{check}: {reason}")?;
        }
        Ok(())
    }
}

/// Prints what `Display` does, so that `unwrap` in a test is readable.
impl Debug for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Runs every check. It writes only to top-level banks whose names start with `conformance`, and
/// removes them again. It needs a Tokio runtime if the backend does.
pub async fn check(cache: &dyn CacheBackend) -> Result<(), Failures> {
    let mut failures = Vec::new();
    let scratch = Scratch { cache };
    macro_rules! run {
        ($($check:path),* $(,)?) => {$(
            let outcome = $check(&scratch).await;
            let cleared = scratch.clear().await;
            if let Err(reason) = outcome.and(cleared) {
                failures.push((stringify!($check), reason));
            }
        )*};
    }
    run![
        entries::what_is_missing_is_not_an_error,
        entries::values_come_back_byte_for_byte,
        entries::a_write_notes_its_time,
        entries::flush_removes_one_entry_and_says_so,
        entries::a_key_is_not_a_prefix,
        entries::awkward_names_are_kept_exactly,
        entries::a_key_named_like_a_timestamp_is_a_key,
        entries::a_long_key_is_kept_whole_or_refused,
        entries::a_large_value_is_kept_whole_or_refused,
        banks::flushing_a_bank_spares_its_neighbours,
        banks::flushing_a_bank_takes_its_children,
        banks::a_listing_shows_children_at_any_depth,
        banks::the_top_level_can_be_listed,
        banks::a_bank_ends_with_its_last_entry,
        banks::a_key_and_a_child_can_share_a_name,
        banks::a_child_is_not_a_key,
        banks::awkward_bank_names_are_kept_exactly,
        banks::a_key_is_not_a_bank,
        many::bulk_reads_agree_with_single_ones,
        many::bulk_writes_keep_their_times_if_promised,
        many::concurrent_writers_lose_nothing,
        many::readers_never_see_half_a_write,
        sharing::a_conditional_write_needs_the_value_that_it_expects,
        sharing::a_swap_needs_the_version_that_it_expects,
        sharing::conditional_writers_lose_nothing,
        sharing::no_change_goes_unreported,
    ];
    if failures.is_empty() {
        Ok(())
    } else {
        Err(Failures(failures))
    }
}

type Reason = Box<dyn std::error::Error + Send + Sync>;
type Outcome<T = ()> = Result<T, Reason>;

fn expect<A: PartialEq<E> + Debug, E: Debug>(what: &str, actual: A, expected: E) -> Outcome {
    if actual == expected {
        return Ok(());
    }
    let reason = format!("{what}: expected {expected:?}, got {actual:?}");
    Err(reason.chars().take(400).collect::<String>().into())
}

const ROOT: &str = "conformance";

/// The backend under test. Every bank path is relative to [`ROOT`].
struct Scratch<'a> {
    cache: &'a dyn CacheBackend,
}

fn bank(path: &str) -> Outcome<Bank> {
    Ok(Bank::new(&format!("{ROOT}/{path}"))?)
}

fn address(bank: &str, key: &str) -> Outcome<Address> {
    Ok(Address::new(&format!("{ROOT}/{bank}"), key)?)
}

/// A value that belongs at one address and no other.
fn own_value(address: &Address) -> Bytes {
    format!("{} in {}", address.key(), address.bank()).into()
}

impl Scratch<'_> {
    async fn seed(&self, entries: &[(&str, &str)]) -> Outcome {
        for (bank, key) in entries {
            let address = address(bank, key)?;
            self.cache.store(&address, own_value(&address)).await?;
        }
        Ok(())
    }

    /// Expects every way of asking about an entry to agree that it is there, as seeded, or is not.
    async fn expect_entry(&self, bank: &str, key: &str, exists: bool) -> Outcome {
        let address = address(bank, key)?;
        let value = exists.then(|| own_value(&address));
        let what = |operation| format!("{operation} of {key:?} in {bank:?}");
        expect(&what("fetch"), &self.cache.fetch(&address).await?, &value)?;
        let in_bulk = self.fetch_all(std::slice::from_ref(&address)).await?;
        expect(&what("fetch_many"), in_bulk, [value])?;
        expect(
            &what("contains"),
            self.cache.contains(&address).await?,
            exists,
        )?;
        let walked = crate::bulk::addresses(self.cache, address.bank()).await?;
        expect(&what("walk"), walked.contains(&address), exists)?;
        if !exists {
            expect(&what("updated"), self.cache.updated(&address).await?, None)?;
        }
        Ok(())
    }

    async fn expect_names(&self, path: &str, names: &[&str]) -> Outcome {
        let bank = bank(path)?;
        let listing = self.cache.list(Some(&bank)).await?;
        expect(
            &format!("list of {path:?}"),
            Vec::from_iter(listing.names()),
            names,
        )?;
        let exists = self.cache.contains_bank(&bank).await?;
        expect(
            &format!("contains_bank {path:?}"),
            exists,
            !names.is_empty(),
        )
    }

    async fn fetch_all(&self, addresses: &[Address]) -> Outcome<Vec<Option<Bytes>>> {
        let mut values = vec![None; addresses.len()];
        let batches = self.cache.fetch_many(addresses);
        for (index, value) in futures_util::TryStreamExt::try_concat(batches).await? {
            let slot = values
                .get_mut(index)
                .ok_or("fetch_many: no such position")?;
            expect(
                "an earlier result for the position",
                slot.replace(value?),
                None,
            )?;
        }
        Ok(values)
    }

    async fn clear(&self) -> Outcome {
        for bank in self.cache.list(None).await?.banks {
            if bank.as_str().starts_with(ROOT) {
                self.cache.flush_bank(&bank).await?;
            }
        }
        Ok(())
    }
}
