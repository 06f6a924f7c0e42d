//! Getting minions that have reconnected silently to say who they are.
//!
//! After a restart or a cut, a 3006 minion connects again and sends nothing until it has a job. So
//! while there are more subscribers than present minions, the absent ones are sent a ping.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use salt_rs_model::MinionId;
use tokio::time::Instant;

use crate::auth::SignIns;
use crate::delivery::{PING, Publisher};
use crate::presence::{Presence, pause_between_roll_calls};
use crate::tasks::every;

const PERIOD: Duration = Duration::from_millis(500);
/// How many ids one call lists. Every subscriber on ZeroMQ is sent the list.
const MOST_AT_ONCE: usize = 500;
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// The pauses between calls to a minion that stays absent.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(SHORTEST_PAUSE)
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

/// The last call to one minion.
struct Called {
    at: Instant,
    pause: Duration,
    later_pauses: ExponentialBackoff,
    /// How many subscriptions had ever started by then.
    arrivals: u64,
}

impl Called {
    /// A subscriber that came after this call cannot have heard it, so the pause is then the shortest.
    fn is_due_again(&self, arrivals: u64) -> bool {
        let pause = if self.arrivals == arrivals {
            self.pause
        } else {
            SHORTEST_PAUSE
        };
        self.at.elapsed() >= pause
    }

    fn after(last: Option<Self>, arrivals: u64) -> Self {
        let mut later_pauses = match last {
            None => PAUSES.build(),
            Some(last) if last.arrivals == arrivals => last.later_pauses,
            Some(_) => PAUSES.with_min_delay(2 * SHORTEST_PAUSE).build(),
        };
        Self {
            at: Instant::now(),
            pause: later_pauses.next().unwrap_or(LONGEST_PAUSE),
            later_pauses,
            arrivals,
        }
    }
}

pub(crate) async fn call_the_roll(
    presence: Arc<Presence>,
    publisher: Arc<Publisher>,
    sign_ins: Arc<SignIns>,
) {
    let mut timer = every(PERIOD);
    let mut called = HashMap::<MinionId, Called>::new();
    let mut had_unnamed = false;
    let mut last_call = Instant::now();
    loop {
        timer.tick().await;
        let subscribers = publisher.subscribers().count();
        let unnamed = subscribers.saturating_sub(presence.count());
        // A minion that is just starting speaks up by itself within a tick.
        let stays_unnamed = had_unnamed && unnamed > 0;
        had_unnamed = unnamed > 0;
        if !stays_unnamed
            || sign_ins.is_busy()
            || last_call.elapsed() < pause_between_roll_calls(subscribers)
        {
            continue;
        }
        let arrivals = publisher.subscribers().arrivals();
        called.retain(|_, call| call.at.elapsed() < 2 * LONGEST_PAUSE);
        let is_due = |id: &&MinionId| {
            !presence.contains(id)
                && called
                    .get(*id)
                    .is_none_or(|call| call.is_due_again(arrivals))
        };
        let mut due = Vec::from_iter(presence.accepted().iter().filter(is_due).cloned());
        if due.is_empty() {
            continue;
        }
        due.sort_by_key(|id| called.get(id).map(|call| call.at));
        // For so many, one short job to everyone is cheaper than the lists.
        let calls_everyone = unnamed.min(due.len()) > MOST_AT_ONCE;
        if !calls_everyone {
            due.truncate(MOST_AT_ONCE);
        }
        for id in &due {
            let call = Called::after(called.remove(id), arrivals);
            called.insert(id.clone(), call);
        }
        last_call = Instant::now();
        if calls_everyone {
            publisher.prompt_everyone(PING, &due).await;
        } else {
            publisher.prompt(PING, &due).await;
        }
    }
}
