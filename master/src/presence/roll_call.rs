//! Getting minions that have reconnected silently to say who they are.
//!
//! After a restart or a cut, a 3006 minion connects again and sends nothing until it has a job. So
//! while there are more subscribers than present minions, the absent ones are sent a ping.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use salt_rs_model::MinionId;

use crate::jobs;
use crate::state::{Master, every};

const PERIOD: Duration = Duration::from_millis(500);
/// Every subscriber on ZeroMQ is sent the list.
const MOST_AT_ONCE: usize = 500;
const SUBSCRIBERS_PER_SECOND: f64 = 500.0;
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);

struct Called {
    at: Instant,
    pause: Duration,
    /// How many subscriptions had ever started by then.
    arrivals: u64,
}

/// A call is a message to each subscriber, so a larger fleet is called less often. Otherwise the calls
/// alone would keep a returning fleet too busy to sign in.
pub(super) fn pause_between_calls(subscribers: usize) -> Duration {
    Duration::from_secs_f64(subscribers as f64 / SUBSCRIBERS_PER_SECOND)
}

pub(crate) async fn call_the_roll(master: Arc<Master>) {
    let mut timer = every(PERIOD);
    let mut called = HashMap::<MinionId, Called>::new();
    let mut was_short = false;
    let mut last_call = Instant::now();
    loop {
        timer.tick().await;
        // A minion that is just starting speaks up by itself within a tick.
        let subscribers = master.subscribers.count();
        let unnamed = subscribers.saturating_sub(master.presence.count());
        if !(std::mem::replace(&mut was_short, unnamed > 0) && unnamed > 0) {
            continue;
        }
        if master.admission.is_busy() || last_call.elapsed() < pause_between_calls(subscribers) {
            continue;
        }
        let accepted = master.presence.expected();
        let arrivals = master.subscribers.arrivals();
        called.retain(|_, call| call.at.elapsed() < 2 * LONGEST_PAUSE);
        // A subscriber that came after the last call cannot have heard it.
        let pause = |call: &Called| {
            if call.arrivals == arrivals {
                call.pause
            } else {
                SHORTEST_PAUSE
            }
        };
        let is_due = |id: &&MinionId| {
            !master.presence.contains(id)
                && called
                    .get(*id)
                    .is_none_or(|call| call.at.elapsed() >= pause(call))
        };
        let mut due = Vec::from_iter(accepted.iter().filter(is_due).cloned());
        due.sort_by_key(|id| called.get(id).map(|call| call.at));
        // For so many, one short job to everyone is cheaper than the lists.
        let calls_everyone = unnamed.min(due.len()) > MOST_AT_ONCE;
        if !calls_everyone {
            due.truncate(MOST_AT_ONCE);
        }
        for id in &due {
            let pause = called
                .get(id)
                .map_or(SHORTEST_PAUSE, |call| LONGEST_PAUSE.min(2 * pause(call)));
            called.insert(
                id.clone(),
                Called {
                    at: Instant::now(),
                    pause,
                    arrivals,
                },
            );
        }
        if !due.is_empty() {
            last_call = Instant::now();
        }
        match calls_everyone {
            true => jobs::prompt_everyone(&master, jobs::PING, &due).await,
            false => jobs::prompt(&master, jobs::PING, &due).await,
        }
    }
}
