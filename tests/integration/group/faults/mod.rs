//! Three masters under a stream of jobs and key changes, while masters die, freeze and are cut off, and
//! the store fails over and loses its last writes.
//!
//! `SEED=number` draws other faults, and `FAULT_SECONDS` says for how long. The seed decides what is done,
//! and the timing of real processes what that hits.

mod checker;
mod stores;
mod workload;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::support::{Daemon, Master, key_pair};
use stores::{Postgres, Sentinel, Store};
use workload::{Fleet, Workload};

const MASTERS: usize = 3;

fn number_in(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// Tells the workload to stop, even if the test has failed.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

fn cause_faults(
    store: &mut dyn Store,
    masters: &[Master],
    daemons: &mut [Option<Daemon>],
    seed: u64,
) -> usize {
    let random = &mut StdRng::seed_from_u64(seed);
    let end = Instant::now() + Duration::from_secs(number_in("FAULT_SECONDS", 20));
    let mut count = 0;
    while count < 4 || Instant::now() < end {
        let victim = random.random_range(..MASTERS);
        let time = Duration::from_millis(random.random_range(200..6000));
        // The short run has each kind once.
        match if count < 4 {
            count
        } else {
            random.random_range(..5)
        } {
            0 => {
                daemons[victim] = None;
                sleep(time / 2);
                daemons[victim] = Some(masters[victim].start());
            }
            1 => store.fail_over(),
            2 => {
                store.set_cut_off(victim, true);
                sleep(time);
                store.set_cut_off(victim, false);
            }
            3 => {
                daemons[victim].as_ref().unwrap().signal(Signal::STOP);
                sleep(time);
                daemons[victim].as_ref().unwrap().signal(Signal::CONT);
            }
            _ => {
                store.set_cut_off(victim, true);
                sleep(time);
                daemons[victim] = None;
                store.set_cut_off(victim, false);
                store.fail_over();
                daemons[victim] = Some(masters[victim].start());
            }
        }
        count += 1;
        sleep(Duration::from_millis(random.random_range(500..4000)));
    }
    count
}

fn the_promises_hold(mut store: impl Store) {
    let seed = number_in("SEED", 1);
    let member = |number| {
        Master::in_group(&(store.settings(number) + "cache.timeout: 2\ngather_job_timeout: 2"))
    };
    let masters = Vec::from_iter((0..MASTERS).map(member));
    let newcomer = member(0);
    let mut daemons = Vec::from_iter(masters.iter().map(|master| Some(master.start())));
    masters[0].write("swarm.pem", key_pair(1).to_pem().unwrap());
    let fleet = Fleet::start(&masters);
    let workload = Workload {
        masters: &masters,
        fleet: &fleet,
        is_over: &AtomicBool::new(false),
    };
    let (faults, jobs, lookups, keys) = thread::scope(|threads| {
        let stop = StopOnDrop(workload.is_over);
        let jobs = [1, 2].map(|stream| threads.spawn(move || workload.send_jobs(seed, stream)));
        let lookups = threads.spawn(|| workload.look_up_returns(seed));
        let keys = threads.spawn(|| workload.change_keys(seed));
        let faults = cause_faults(&mut store, &masters, &mut daemons, seed);
        drop(stop);
        let jobs = Vec::from_iter(jobs.into_iter().flat_map(|stream| stream.join().unwrap()));
        (faults, jobs, lookups.join().unwrap(), keys.join().unwrap())
    });
    for master in masters.iter().chain([&newcomer]) {
        master.set("cache.timeout: 30");
    }
    masters.iter().for_each(Master::comes_to_see_its_group);

    let runs = checker::each_job_ran_once_and_within_its_preview(&jobs, &fleet);
    let whole = checker::no_answer_is_short_without_saying_so(&jobs);
    let returns = checker::no_acknowledged_return_is_lost(&newcomer, &fleet);
    checker::every_master_has_the_acknowledged_keys(&masters, &keys);
    assert!(
        whole > 0 && whole < jobs.len() && lookups > 0 && keys.changes > 0,
        "too little has happened"
    );
    println!(
        "seed {seed}: {faults} faults, {} jobs ({whole} whole), {runs} runs, {returns} acknowledged returns, \
         {lookups} whole lookups, {} key changes",
        jobs.len(),
        keys.changes
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    the_promises_hold(Postgres::start());
}

#[test]
#[ignore = "needs redis-server"]
fn on_sentinel() {
    the_promises_hold(Sentinel::start());
}
