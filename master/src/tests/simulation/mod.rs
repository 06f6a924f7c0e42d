//! A seeded simulation. It interleaves sign-ins, renders, key changes, store faults and jobs, and
//! [checks](rules) that failure never passes for absence, that the selection bounds each job, and
//! that newer data wins.
//!
//! The seed fixes the steps. What happens within one instant may still vary, and the rules must hold
//! in any order. `SEEDS=0..5000 cargo test simulation` tries more of them.

mod rules;
mod world;

use std::ops::Range;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::support::Fault;
use world::{Step, TargetChoice, World};

const STEPS: usize = 80;

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| "0..12".into());
    let (first, end) = text.split_once("..").unwrap();
    first.parse().unwrap()..end.parse().unwrap()
}

fn pick<T: Copy>(random: &mut StdRng, choices: &[T]) -> T {
    choices[random.random_range(..choices.len())]
}

fn draw_step(random: &mut StdRng, minions: usize) -> Step {
    let minion = random.random_range(..minions);
    let slow = Fault::Slow(Duration::from_millis(pick(random, &[20, 300, 1500])));
    match random.random_range(0..100) {
        0..16 => Step::Connect(minion),
        16..20 => Step::Disconnect(minion),
        20..42 => Step::ChangeGrains {
            minion,
            is_web: random.random(),
            render_ms: pick(random, &[1, 1, 40, 700, 4000]),
        },
        42..46 => Step::SendMine(minion),
        46..51 => Step::DeleteKey {
            minion,
            tells_master: random.random(),
        },
        51..53 => Step::ReplaceKey(minion),
        53..61 => Step::AcceptKey(minion),
        61..70 => {
            let faults = [Fault::Down, Fault::ReadOnly, Fault::LosesAnswers, slow];
            Step::CacheFault(random.random_bool(0.5).then(|| pick(random, &faults)))
        }
        70..71 => Step::WipeCache,
        71..77 => Step::KeyStore {
            is_down: random.random_bool(0.2),
            latency_ms: pick(random, &[0, 0, 10, 200]),
        },
        77..80 => Step::JobStore {
            is_down: random.random_bool(0.3),
        },
        _ => Step::Job {
            target: pick(
                random,
                &[TargetChoice::All, TargetChoice::Web, TargetChoice::NotWeb],
            ),
            seconds: pick(random, &[0, 0, 2, 12]),
            reader_leaves_after_ms: random
                .random_bool(0.2)
                .then(|| pick(random, &[0, 500, 4000])),
        },
    }
}

async fn simulate(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    // Few minions and short pauses make for races, and long pauses let timeouts run out.
    let minions = pick(&mut random, &[1, 2, 4]);
    let pauses: &[u64] = pick(
        &mut random,
        &[&[1, 1, 5, 30], &[1, 1, 5, 30, 250, 1000, 3000]],
    );
    let mut world = World::new(minions).await;
    let mut log = Vec::new();
    for _ in 0..STEPS {
        let step = draw_step(&mut random, minions);
        log.push(format!("{:?} {step:?}", world.age()));
        world.take(step).await;
        let pause = pick(&mut random, pauses);
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
    world.settle().await;
    let breaches = rules::breaches(&world).await;
    assert!(
        breaches.is_empty(),
        "seed {seed}:\n{}\n\n{}",
        log.join("\n"),
        breaches.join("\n")
    );
}

#[test]
fn the_rules_hold_whatever_happens() {
    for seed in seeds() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(simulate(seed));
    }
}
