//! Jobs: choosing the minions, publishing, waiting, and keeping the returns.

mod active_jobs;
mod cache;
mod choice;
mod offers;
mod publish;
mod run;
mod running_job;
mod subscribers;
mod syncer;
mod wait;

pub(crate) use active_jobs::{ActiveJobs, BACKLOG_BYTES};
pub(crate) use cache::{JobCache, SavedReturn, expire, read as read_stored};
pub(crate) use choice::{select, select_for_job};
pub(crate) use offers::Offers;
pub(crate) use publish::{ping, prompt, prompt_everyone};
pub(crate) use run::run;
pub(crate) use subscribers::Subscribers;
pub(crate) use syncer::Syncer;
pub(crate) use wait::Contact;

pub(crate) const VERSION: &str = "test.version";

// The functions that the master sends of its own accord. Such jobs are not stored and fire no events.
pub(crate) const PING: &str = "test.ping";
pub(crate) const FIND_JOB: &str = "saltutil.find_job";
pub(crate) const REFRESH: &str = "saltutil.refresh_pillar";
pub(crate) const MINE_UPDATE: &str = "mine.update";
