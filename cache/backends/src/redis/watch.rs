//! From the keys that Redis says were written to the entries that may have changed.

use std::collections::BTreeSet;

use salt_rs_cache::{Address, Bank, CacheError, Changes, ErrorKind, Watch};

use super::connection::Connection;
use super::format::{Format, Written};
use super::tracking::{Notices, Tracking};
use super::write_times::WriteTimes;

struct Watcher {
    tracking: Tracking,
    /// Those of the watched bank, if the format keeps them in one hash and that may be read whole.
    times: Option<WriteTimes>,
}

pub(super) async fn look(
    redis: &Connection,
    format: &dyn Format,
    bank: &Bank,
    since: Watch,
) -> Result<(Changes, Watch), CacheError> {
    let primaries = redis.topology().await?.primaries();
    let interest = since.interest();
    if let Some(mut watcher) = since.into_state::<Watcher>()
        && watcher.tracking.is_intact(&primaries).await
        && let Some(notices) = watcher.tracking.take_notices()
    {
        let changes = watcher.interpret(redis, format, bank, notices, interest.as_deref());
        return Ok((changes.await?, Watch::holding(watcher)));
    }
    // Redis 5, a proxy or an ACL may allow no tracking. If the server is down, reading it says so.
    let prefixes = format.tracked_prefixes(bank);
    let Ok(tracking) = Tracking::start(redis.settings(), primaries, &prefixes).await else {
        return Ok((Changes::Any, Watch::default()));
    };
    let times = match format.hashes_of(bank) {
        None => None,
        Some(hashes) => match WriteTimes::read(redis, hashes).await {
            Err(error) if error.kind() == ErrorKind::Denied => None,
            times => Some(times?),
        },
    };
    Ok((Changes::Any, Watch::holding(Watcher { tracking, times })))
}

impl Watcher {
    async fn interpret(
        &mut self,
        redis: &Connection,
        format: &dyn Format,
        bank: &Bank,
        notices: Notices,
        interest: Option<&[Address]>,
    ) -> Result<Changes, CacheError> {
        let mut changed = BTreeSet::new();
        let mut child_banks = BTreeSet::new();
        let mut is_complete = true;
        let mut value_writes = 0;
        let mut time_writes = 0;
        for (key, count) in &notices.keys {
            match format.meaning_of(key) {
                Some(Written::Entries(addresses)) => changed.extend(addresses),
                Some(Written::Values(written)) if written == *bank => value_writes = *count,
                Some(Written::Times(written)) if written == *bank => time_writes = *count,
                Some(Written::Values(child)) => _ = child_banks.insert(child),
                Some(Written::Times(_)) => {}
                None => is_complete = false,
            }
        }
        if !child_banks.is_empty() {
            is_complete &= interest.is_some();
            let wanted = interest.unwrap_or_default().iter();
            changed.extend(wanted.filter(|at| child_banks.contains(at.bank())).cloned());
        }
        if let Some(times) = &mut self.times {
            // In a cluster, a time is written after its value, and its notice may come a look later.
            if value_writes + time_writes > 0 {
                let keys = times.written_keys(redis).await?;
                is_complete &= keys.is_some();
                changed.extend(keys.into_iter().flatten().map(|key| bank.at(key)));
                // A value that was written without its time leaves no trace in the times.
                is_complete &=
                    value_writes == 0 || value_writes <= time_writes && !changed.is_empty();
            }
            times.settle(notices.until);
        } else {
            is_complete &= value_writes == 0;
        }
        Ok(if is_complete {
            Changes::Only(changed.into_iter().collect())
        } else {
            Changes::Any
        })
    }
}
