//! The `cache.*` runners, called by name with the words of a command line.

mod arguments;
mod banks;
mod health;
mod holdings;
mod minions;
mod prune;
mod survey;

pub use salt_rs_model::Document;
use salt_rs_model::{Pack, Packed, Value};

pub use arguments::{Arguments, Signature};

use crate::layout::Kind;
use crate::{Fleet, FleetError, migrate};

/// What a runner returned.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What to print.
    pub document: Document,
    /// How it went.
    pub status: Status,
    /// How it is best shown.
    pub shape: Shape,
}

/// What kind of document a runner returned.
#[derive(Debug)]
#[non_exhaustive]
pub enum Shape {
    /// Any data.
    Data,
    /// A map to numbers of minions.
    #[non_exhaustive]
    Counts {
        /// How many minions there were, and how many were not counted.
        footnote: String,
        /// Whether any were not.
        is_partial: bool,
    },
    /// The runner has used stdout itself, so nothing may follow there.
    Written,
}

/// How a runner that returned something went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It did all that was asked.
    Success,
    /// Its target selected no minion.
    NothingMatched,
    /// It was given no target, and did nothing.
    NoTarget,
    /// Part of it failed, and the document or a note says which.
    Incomplete,
    /// It looked, and found something wrong.
    Unhealthy,
}

impl Outcome {
    /// One value.
    pub fn of(value: impl Pack, status: Status) -> Result<Self, FleetError> {
        let document = Document::Whole(pack(&value)?);
        Ok(Self {
            document,
            status,
            shape: Shape::Data,
        })
    }

    /// A map whose values together may be too large for one document.
    pub fn of_entries(
        entries: impl IntoIterator<Item = (impl Pack, impl Pack)>,
        status: Status,
    ) -> Result<Self, FleetError> {
        let entries = (entries.into_iter()).map(|(key, value)| Ok((pack(&key)?, pack(&value)?)));
        let document = Document::Map(entries.collect::<Result<_, FleetError>>()?);
        Ok(Self {
            document,
            status,
            shape: Shape::Data,
        })
    }

    pub(crate) fn new(value: impl Into<Value>, status: Status) -> Result<Self, FleetError> {
        Self::of(value.into(), status)
    }
}

fn pack(value: &impl Pack) -> Result<Packed, FleetError> {
    (value.packed()).map_err(|error| FleetError::Value(format!("cannot encode the value: {error}")))
}

/// One runner function.
#[derive(Debug)]
pub struct Runner {
    signature: Signature,
    job: Job,
}

#[derive(Debug)]
enum Job {
    Show(Kind),
    Clear(&'static [Kind]),
    ClearMineFunction,
    List,
    Fetch,
    Store,
    Flush,
    Migrate,
    Summary,
    Paths,
    Health,
    Prune,
    Export,
    Import,
}

const TARGET: &str = "[tgt] [tgt_type] [delimiter]";

/// Every runner, in the order of the manual.
pub static ALL: &[Runner] = &[
    Runner {
        signature: Signature {
            name: "cache.grains",
            parameters: "[tgt] [tgt_type] [delimiter] [fields]",
            summary: "The cached grains of each targeted minion.",
        },
        job: Job::Show(Kind::Grains),
    },
    Runner {
        signature: Signature {
            name: "cache.pillar",
            parameters: "[tgt] [tgt_type] [delimiter] [fields]",
            summary: "The cached pillar of each targeted minion, or of every cached one.",
        },
        job: Job::Show(Kind::Pillar),
    },
    Runner {
        signature: Signature {
            name: "cache.mine",
            parameters: TARGET,
            summary: "The mine of each targeted minion, or of every cached one.",
        },
        job: Job::Show(Kind::Mine),
    },
    Runner {
        signature: Signature {
            name: "cache.clear_grains",
            parameters: TARGET,
            summary: "Remove the cached grains of each targeted minion.",
        },
        job: Job::Clear(&[Kind::Grains]),
    },
    Runner {
        signature: Signature {
            name: "cache.clear_pillar",
            parameters: TARGET,
            summary: "Remove the cached pillar of each targeted minion.",
        },
        job: Job::Clear(&[Kind::Pillar]),
    },
    Runner {
        signature: Signature {
            name: "cache.clear_mine",
            parameters: TARGET,
            summary: "Remove the mine of each targeted minion.",
        },
        job: Job::Clear(&[Kind::Mine]),
    },
    Runner {
        signature: Signature {
            name: "cache.clear_all",
            parameters: TARGET,
            summary: "Remove the grains, pillar and mine of each targeted minion.",
        },
        job: Job::Clear(&Kind::ALL),
    },
    Runner {
        signature: Signature {
            name: "cache.clear_mine_func",
            parameters: "[tgt] [tgt_type] [clear_mine_func_flag] [delimiter]",
            summary: "Remove one function's result from the mine of each targeted minion.",
        },
        job: Job::ClearMineFunction,
    },
    Runner {
        signature: Signature {
            name: "cache.list",
            parameters: "bank [cachedir]",
            summary: "The keys and child banks of a bank. The bank '' is the top level.",
        },
        job: Job::List,
    },
    Runner {
        signature: Signature {
            name: "cache.fetch",
            parameters: "bank key [cachedir]",
            summary: "One value, or {} if there is none.",
        },
        job: Job::Fetch,
    },
    Runner {
        signature: Signature {
            name: "cache.store",
            parameters: "bank key data [cachedir]",
            summary: "Write one value.",
        },
        job: Job::Store,
    },
    Runner {
        signature: Signature {
            name: "cache.flush",
            parameters: "bank [key] [cachedir]",
            summary: "Remove one key, or a bank and all below it. False if there was nothing.",
        },
        job: Job::Flush,
    },
    Runner {
        signature: Signature {
            name: "cache.migrate",
            parameters: "[src_driver] dst_driver [bank] [cachedir] [dry_run] [src_layout] [dst_layout] \
                     [src_options] [dst_options] [overwrite]",
            summary: "Copy the cache to another backend or layout, and verify the copy.",
        },
        job: Job::Migrate,
    },
    Runner {
        signature: Signature {
            name: "cache.summary",
            parameters: "path [tgt] [tgt_type] [delimiter] [source]",
            summary: "How many minions have each value of a grain, or with source=pillar of pillar.",
        },
        job: Job::Summary,
    },
    Runner {
        signature: Signature {
            name: "cache.paths",
            parameters: "[tgt] [tgt_type] [delimiter] [source]",
            summary: "The paths in grains or pillar, and how many minions have each.",
        },
        job: Job::Paths,
    },
    Runner {
        signature: Signature {
            name: "cache.status",
            parameters: "[max_age]",
            summary: "The health of the cache, and how to mend it. It exits with 1 if anything is wrong.",
        },
        job: Job::Health,
    },
    Runner {
        signature: Signature {
            name: "cache.prune",
            parameters: "[older_than] [no_key] [old_layout] [dry_run]",
            summary: "List the records that meet all the conditions. With dry_run=False, remove them.",
        },
        job: Job::Prune,
    },
    Runner {
        signature: Signature {
            name: "cache.export",
            parameters: "[file]",
            summary: "Back the cache up, to a file or to stdout.",
        },
        job: Job::Export,
    },
    Runner {
        signature: Signature {
            name: "cache.import",
            parameters: "file [dry_run] [overwrite]",
            summary: "Restore an export, or cache the JSON of grains.items. The file '-' is stdin.",
        },
        job: Job::Import,
    },
];

impl Runner {
    /// How it is called.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Runs it. `words` are positional or `name=value`, and are read as Salt reads them.
    pub async fn run(
        &'static self,
        fleet: &Fleet<'_>,
        words: &[String],
    ) -> Result<Outcome, FleetError> {
        let arguments = &Arguments::bind(&self.signature, words)?;
        match self.job {
            Job::Show(kind) => minions::show(fleet, arguments, kind).await,
            Job::Clear(kinds) => minions::clear(fleet, arguments, kinds).await,
            Job::ClearMineFunction => minions::clear_mine_function(fleet, arguments).await,
            Job::List => banks::list(fleet, arguments).await,
            Job::Fetch => banks::fetch(fleet, arguments).await,
            Job::Store => banks::store(fleet, arguments).await,
            Job::Flush => banks::flush(fleet, arguments).await,
            Job::Migrate => migrate::run(fleet, arguments).await,
            Job::Summary => survey::summary(fleet, arguments).await,
            Job::Paths => survey::paths(fleet, arguments).await,
            Job::Health => health::status(fleet, arguments).await,
            Job::Prune => prune::prune(fleet, arguments).await,
            Job::Export => migrate::export(fleet, arguments).await,
            Job::Import => migrate::import(fleet, arguments).await,
        }
    }
}
