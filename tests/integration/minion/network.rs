//! Between salt-rs ends, a bad network loses no job and repeats none.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use super::send;
use crate::support::{BadNetwork, Master, Minion, eventually};

const QUICK: &str = "master_alive_interval: 0.5\nrecon_default: 50\n";

#[test]
fn five_hundred_jobs_on_zeromq() {
    each_runs_once_and_returns("transport: zeromq");
}

#[test]
fn five_hundred_jobs_on_tcp() {
    each_runs_once_and_returns("transport: tcp");
}

fn each_runs_once_and_returns(settings: &str) {
    let master = Master::new(settings);
    master.set("missed_job_timeout: 600\ntimeout: 60\ngather_job_timeout: 60");
    let _daemon = master.start();
    let network = BadNetwork::to(&master);
    let minion = Minion::ours(&master, "web1", &format!("{QUICK}{}", network.settings));
    let log = master.path("log");
    let is_over = AtomicBool::new(false);
    let job = |number: usize| format!("echo {number} >>{}; echo {number}", log.display());
    // Odd jobs are waited for, and even ones are looked up.
    let run = |number: usize| match number % 2 {
        0 => Some((number, send(&master, &["web1", "cmd.run", &job(number)]))),
        _ => {
            master
                .run(&["web1", "cmd.run", &job(number), "--out=txt"])
                .exits(0)
                .prints(&format!("web1: {number}"));
            None
        }
    };
    let sent = thread::scope(|scope| {
        scope.spawn(|| {
            for turn in (0..).take_while(|_| !is_over.load(Ordering::SeqCst)) {
                thread::sleep(Duration::from_millis(150));
                let links = network.links();
                match (links.get(turn / 5 % links.len().max(1)), turn % 5) {
                    (Some(link), 0) => link.go_silent(),
                    (Some(link), 1 | 3) => link.cut(),
                    (Some(link), _) => link.lose_one_read(),
                    (None, _) => {}
                }
            }
        });
        let senders = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].map(|tenth| {
            scope.spawn(move || Vec::from_iter((50 * tenth..).take(50).filter_map(run)))
        });
        let sent = senders.map(thread::ScopedJoinHandle::join);
        is_over.store(true, Ordering::SeqCst);
        sent.map(Result::unwrap).concat()
    });
    for (number, jid) in sent {
        master.comes_to(
            &format!("run jobs.lookup_jid {jid}"),
            &format!(r#"{{"web1": "{number}"}}"#),
        );
    }
    let mut ran = Vec::from_iter(
        fs::read_to_string(log)
            .unwrap()
            .lines()
            .map(|line| line.parse::<usize>().unwrap()),
    );
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(0..500));
    assert!(minion.process().stderr().contains("lost the master"));
}

#[test]
fn a_silently_dead_subscription_is_noticed_on_either_transport() {
    for (transport, said) in [
        ("zeromq", "it was silent for"),
        ("tcp", "its jobs no longer arrive"),
    ] {
        let master = Master::new(&format!("transport: {transport}"));
        let _daemon = master.start();
        let network = BadNetwork::to(&master);
        let minion = Minion::ours(&master, "web1", &format!("{QUICK}{}", network.settings));
        network
            .links()
            .iter()
            .filter(|link| link.carries_jobs)
            .for_each(|link| link.go_silent());
        eventually(|| {
            master
                .ask("web1 test.ping -t 30")
                .answers(r#"{"web1": true}"#);
            Some(minion.process().stderr()).filter(|log| !log.contains(said))
        });
    }
}

#[test]
fn a_job_that_was_given_up_on_never_runs_later() {
    let master = Master::new("missed_job_timeout: 600");
    let _daemon = master.start();
    let mut minion = Minion::ours(&master, "web1", "");
    minion.process = None;
    let touch = |name| format!("touch {}", master.path(name).display());
    master
        .run(&["web1", "cmd.run", &touch("abandoned"), "-t", "1"])
        .exits(1)
        .shows("[Not connected]");
    let jid = send(&master, &["web1", "cmd.run", &touch("awaited")]);
    minion.start();
    master.comes_to(&format!("run jobs.lookup_jid {jid}"), r#"{"web1": ""}"#);
    assert!(master.path("awaited").exists() && !master.path("abandoned").exists());
}

#[test]
fn a_thawed_minion_runs_what_is_still_awaited_in_order() {
    let master = Master::new("missed_job_timeout: 600");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", QUICK);
    let note = |word| format!("echo {word} >>{}", master.path("log").display());
    master.run(&["web1", "cmd.run", &note("before")]).exits(0);
    minion.process().signal(Signal::STOP);
    master.set("gather_job_timeout: 1");
    master
        .run(&["web1", "cmd.run", &note("abandoned"), "-t", "2"])
        .exits(1);
    let jids = ["first", "second", "third"].map(|word| {
        // Each job gets as long a start on the next as it was sent with.
        thread::sleep(Duration::from_secs(2));
        send(&master, &["web1", "cmd.run", &note(word)])
    });
    minion.process().signal(Signal::CONT);
    for jid in jids {
        master.comes_to(&format!("run jobs.lookup_jid {jid}"), r#"{"web1": ""}"#);
    }
    assert_eq!(
        fs::read_to_string(master.path("log")).unwrap(),
        "before\nfirst\nsecond\nthird\n"
    );
}
