//! The periodic work of being in a group.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::CacheError;
use salt_rs_fleet::blocking;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::messages::LOG;
use super::{Membership, Roll};
use crate::tasks::every;

const LOOK_PERIOD: Duration = Duration::from_millis(200);
const ROLL_PERIOD: Duration = Duration::from_secs(2);
const TRIM_PERIOD: Duration = Duration::from_secs(30);
/// A change of a key reaches every master sooner, so a difference that lasts this long is a loss.
const LONGEST_DISAGREEMENT: Duration = Duration::from_secs(2);
/// How long a start waits to hear the others, and then to agree with them on the keys.
const GREETING_TIME: Duration = Duration::from_secs(2);
const AGREEING_TIME: Duration = Duration::from_secs(5);

impl Membership {
    /// The digests of the keys of every master that is there, if they are not all the same.
    fn disagreement(&self) -> Option<Vec<u64>> {
        let mut digests = vec![self.uses.keys.digest()];
        let members = self.members.lock();
        digests.extend(
            members
                .live(Instant::now())
                .map(|(_, it)| it.status.keys_digest),
        );
        digests
            .iter()
            .any(|it| *it != digests[0])
            .then_some(digests)
    }

    /// Waits a little for the others. A new master has no copy of the keys, so only they can tell it
    /// that the store has an old one.
    pub(crate) async fn wait_for_the_others(&self) {
        let start = Instant::now();
        while self.overview().gap_in_jobs().is_some() && start.elapsed() < GREETING_TIME
            || self.disagreement().is_some() && start.elapsed() < AGREEING_TIME
        {
            sleep(Duration::from_millis(20)).await;
        }
    }

    /// Notes each gap in the view of the group, and has the keys compared if masters disagree on them.
    pub(crate) async fn keep_watching(self: Arc<Self>) {
        let mut timer = every(LOOK_PERIOD);
        let mut last_gap = None;
        let mut disagreement = (None, Instant::now());
        loop {
            timer.tick().await;
            let now = Instant::now();
            let gap = self.gap_since(now);
            if gap != last_gap && self.started.elapsed() > GREETING_TIME {
                match &gap {
                    Some(gap) if !self.is_cut_off() => warn!("{gap}"),
                    Some(_) => {}
                    None => info!("this master sees its whole group"),
                }
                last_gap = gap;
                self.try_again(self.minions().into_keys().collect());
            }
            let digests = self.disagreement();
            if digests != disagreement.0 {
                disagreement = (digests, now);
            } else if digests.is_some() && now - disagreement.1 >= LONGEST_DISAGREEMENT {
                self.uses.keys.suspect();
                disagreement.1 = now;
            }
            let mut members = self.members.lock();
            members.forget_silent(now);
            if !members.arrivals.is_empty() {
                self.has_arrivals.notify_one();
            }
        }
    }

    /// Keeps the roll, the leases and the length of the log.
    pub(crate) async fn keep_house(self: Arc<Self>) {
        let mut timer = every(ROLL_PERIOD);
        let mut trimmed = Instant::now();
        let file = self.uses.roll_file.clone();
        let reading = blocking(move || file.read()).await;
        let reading =
            reading.inspect_err(|error| warn!("cannot read the group's masters: {error}"));
        let mut saved = reading.unwrap_or_default();
        loop {
            timer.tick().await;
            self.uses.group.is_up().await;
            let work = async {
                self.renew_leases().await?;
                self.compare_rolls(&mut saved).await?;
                if trimmed.elapsed() >= TRIM_PERIOD {
                    self.uses.group.trim(LOG).await?;
                    trimmed = Instant::now();
                }
                Ok::<_, CacheError>(())
            };
            if let Err(error) = work.await {
                debug!("{error}");
            }
        }
    }

    /// `saved` is what this master's file has.
    async fn compare_rolls(&self, saved: &mut Roll) -> Result<(), CacheError> {
        let group = &self.uses.group;
        let stored = Roll::read(group).await?;
        let known = {
            let mut roll = self.roll();
            let roll = roll.get_or_insert_with(|| saved.clone());
            roll.take_newer(&stored);
            roll.clone()
        };
        known.complete(&stored, group, &self.name()).await?;
        if !known.is_like(saved) {
            *saved = known.clone();
            let file = self.uses.roll_file.clone();
            if let Err(error) = blocking(move || file.write(&known)).await {
                warn!("cannot note the group's masters: {error}");
            }
        }
        Ok(())
    }
}
