//! Large fleets, shared and clustered caches, metrics and packages.

mod changes;
mod load;
mod masters;
mod metrics;
mod packages;
mod stores;
mod warm;

use crate::support::Run;

/// How many minions a preview lists, or a job with `--static` has answers from.
fn count(run: &Run) -> usize {
    match run.json() {
        serde_json::Value::Array(ids) => ids.len(),
        returns => returns.as_object().unwrap().len(),
    }
}
