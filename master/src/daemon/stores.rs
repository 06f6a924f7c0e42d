//! The stores of a daemon that is alone, or in a group.

use std::sync::Arc;

use salt_rs_fleet::group::Group;
use salt_rs_fleet::keys::{self, GroupKeys, KeyStore};
use salt_rs_model::{Config, ConfigError};

use crate::group::{RollFile, own_name};
use crate::jobs::store::{self, GroupJobs, JobStore};

pub(crate) struct Stores {
    pub(crate) keys: Arc<dyn KeyStore>,
    pub(crate) jobs: Arc<dyn JobStore>,
    pub(crate) shared: Option<Shared>,
}

/// The same stores, as what only a group's have.
#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) group: Arc<Group>,
    pub(crate) own_name: String,
    pub(crate) roll_file: RollFile,
    pub(crate) keys: Arc<GroupKeys>,
    pub(crate) jobs: Arc<GroupJobs>,
}

impl Stores {
    /// Nothing is read yet.
    pub(super) fn open(config: &Config, group: Option<Arc<Group>>) -> Result<Self, ConfigError> {
        let own_jobs = store::open(config, None)?;
        match group {
            Some(group) => Self::in_group(config, group, own_jobs),
            None => Ok(Self {
                keys: keys::open(config, None)?,
                jobs: own_jobs,
                shared: None,
            }),
        }
    }

    pub(crate) fn in_group(
        config: &Config,
        group: Arc<Group>,
        own_jobs: Arc<dyn JobStore>,
    ) -> Result<Self, ConfigError> {
        let shared = Shared {
            own_name: own_name(config)?,
            roll_file: RollFile::of(config, &group)?,
            keys: GroupKeys::new(config, group.clone())?,
            jobs: GroupJobs::new(group.clone(), own_jobs),
            group,
        };
        Ok(Self {
            keys: shared.keys.clone(),
            jobs: shared.jobs.clone(),
            shared: Some(shared),
        })
    }
}
