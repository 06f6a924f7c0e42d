//! The runners of the cache and of the master, as one list.

use salt_rs_fleet::runners::{self as cache, Signature};
use salt_rs_master::runners as master;

use crate::exit::{Exit, Failure};

#[derive(Clone, Copy)]
pub(crate) enum Runner {
    Cache(&'static cache::Runner),
    Master(&'static master::Runner),
}

pub(crate) fn all() -> impl Iterator<Item = Runner> {
    (cache::ALL.iter().map(Runner::Cache)).chain(master::ALL.iter().map(Runner::Master))
}

pub(crate) fn find(name: &str) -> Result<Runner, Failure> {
    all()
        .find(|runner| runner.signature().name == name)
        .ok_or_else(|| {
            let names = Vec::from_iter(all().map(|runner| runner.signature().name)).join(", ");
            Exit::Usage.because(format!(
                "'{name}' is not available. The runners are {names}\nTo target a minion named 'run', use -L run"
            ))
        })
}

impl Runner {
    pub(crate) fn signature(self) -> &'static Signature {
        match self {
            Self::Cache(runner) => runner.signature(),
            Self::Master(runner) => runner.signature(),
        }
    }
}
