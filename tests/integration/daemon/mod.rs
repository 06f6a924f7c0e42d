//! `salt-rs master`, with Python minions and with peers that misbehave.

mod bounds;
mod cache;
mod delivery;
mod enrolment;
mod failures;
mod jobs;
mod keys;
mod limits;
mod missed_jobs;
mod operation;
mod presence;
mod renders;
mod rules;
mod series;
mod unknown;

use crate::support::{Master, Minion, Python};

/// `old` runs 3006, `mid` 3007 and `new` 3008. Each has its entry of `settings`.
fn three_series(master: &Master, settings: [&str; 3]) -> [Minion; 3] {
    let series = [
        (Python::Salt3006, "old"),
        (Python::Salt3007, "mid"),
        (Python::Salt3008, "new"),
    ];
    let minions =
        [0, 1, 2].map(|n| Minion::enrolled(master, series[n].0, series[n].1, settings[n]));
    minions.iter().for_each(Minion::wait_until_ready);
    minions
}

const ALL_THREE: &str = r#"["mid", "new", "old"]"#;
const ALL_TRUE: [&str; 3] = [r#"{"mid": true}"#, r#"{"new": true}"#, r#"{"old": true}"#];
