//! A daemon's jobs, from our master.

use std::fs;

use rustix::process::Signal;

use super::call::has_died;
use super::send;
use crate::support::{Master, Minion, Process, eventually};

const ANSWERS: &str = r#"{"web1": true}"#;

#[test]
fn on_zeromq() {
    everyday("transport: zeromq");
}

#[test]
fn on_tcp() {
    everyday("transport: tcp");
}

fn everyday(settings: &str) {
    let master = Master::new(settings);
    let mut daemon = master.start();
    let events = master.watch_events();
    let minion = Minion::ours(&master, "web1", "grains: {roles: [web]}");
    let _other = Minion::ours(&master, "db1", "zmq_filtering: True");
    events.comes_to_say("salt/minion/web1/start");
    master.ask("-C G@roles:web test.ping").answers(ANSWERS);
    master
        .ask("db1 test.ping,test.echo , hi")
        .answers(r#"{"db1": {"test.ping": true, "test.echo": "hi"}}"#);
    master
        .ask("web1 no.such")
        .exits(1)
        .shows(r#"{"web1": "'no.such' is not available."#);
    master
        .ask("web1 test.ping --return mysql")
        .exits(1)
        .shows("returners and executors need Python Salt");
    master
        .ask("web1 event.send site/up version=3")
        .answers(ANSWERS);
    minion.call("event.send site/called").gives("true");
    ["\"version\": 3", "site/called"]
        .into_iter()
        .for_each(|said| events.comes_to_say(said));
    let finger = master.ask("key -f web1").json()["minions"]["web1"].to_string();
    minion.call("--local key.finger").gives(&finger);

    let contents = Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8));
    master.write("dev/big file", &contents);
    let copy = minion.path("new/big file").display().to_string();
    let fetch = |path: &str| {
        master.run(&[
            "web1",
            "cp.get_file",
            path,
            &copy,
            "makedirs=True",
            "--out=raw",
        ])
    };
    fetch("salt://big file").answers("{'web1': ''}");
    fetch("salt://big file?saltenv=dev").answers(&format!("{{'web1': '{copy}'}}"));
    assert!(fs::read(copy).unwrap() == contents);

    master.ask("web1 grains.setval site ams").exits(0);
    master.ask("-G site:ams").answers(r#"["web1"]"#);
    minion.write("grains", "site: fra");
    master.comes_to("-G site:fra test.ping", ANSWERS);
    minion.write(
        "minion.d/test.conf",
        "grains: {minion_blackout: True, minion_blackout_whitelist: [test.ping]}",
    );
    master.comes_to("-G minion_blackout:True test.ping", ANSWERS);
    master
        .ask("web1 cmd.run ls")
        .exits(1)
        .shows("Minion in blackout mode");

    drop(daemon);
    daemon = master.start();
    master.comes_to("run manage.up", r#"["db1", "web1"]"#);
    master.run(&["key", "-y", "-d", "db1"]).exits(0);
    daemon.comes_to_say("rotated the key");
    master.ask("web1 test.ping").answers(ANSWERS);
}

#[test]
fn hung_jobs_delay_no_ping_and_die_with_their_children() {
    let master = Master::new("");
    let _daemon = master.start();
    let _minion = Minion::ours(
        &master,
        "web1",
        "multiprocessing: False\nprocess_count_max: 2",
    );
    let pids = master.path("pids");
    let ran = master.path("ran");
    let line = format!(
        "sleep 500 & a=$!; setsid sleep 500 & echo $$ $a $! >{}; wait",
        pids.display()
    );
    let command = send(&master, &["web1", "cmd.run", &line]);
    let sleeper = send(&master, &["web1", "test.sleep", "500"]);
    eventually(|| {
        (!fs::read_to_string(&pids).is_ok_and(|pids| pids.ends_with('\n'))).then_some("no pids")
    });
    let count = || {
        master.ask("web1 saltutil.running").json()["web1"]
            .as_array()
            .unwrap()
            .len()
    };
    eventually(|| Some(count()).filter(|count| *count != 2));
    let queued = send(
        &master,
        &["web1", "cmd.run", &format!("touch {}", ran.display())],
    );

    master.ask("web1 test.ping").answers(ANSWERS);
    let found = master
        .ask(&format!("web1 saltutil.find_job {command}"))
        .json();
    let pids = fs::read_to_string(&pids).unwrap();
    assert_eq!(
        format!("{} {}", found["web1"]["fun"], found["web1"]["pid"]),
        format!("\"cmd.run\" {}", pids.split(' ').next().unwrap())
    );
    for jid in [&queued, &command, &sleeper] {
        master
            .ask(&format!("web1 saltutil.kill_job {jid}"))
            .exits(0)
            .shows(&format!("Signal 9 sent to job {jid} at pid"));
        master.comes_to(
            &format!("run jobs.lookup_jid {jid}"),
            r#"{"web1": "The job was killed by signal 9."}"#,
        );
    }
    pids.split(' ').for_each(has_died);
    master.comes_to("web1 saltutil.running", r#"{"web1": []}"#);
    assert!(!ran.exists());
}

#[test]
fn a_restart_repeats_no_job_and_loses_no_return() {
    let master = Master::new("");
    let daemon = master.start();
    let mut minion = Minion::ours(&master, "web1", "");
    let [log, go] = ["log", "go"].map(|name| master.path(name).display().to_string());
    let reboot = send(
        &master,
        &[
            "web1",
            "cmd.run",
            &format!("echo reboot >>{log}; kill -9 $PPID"),
        ],
    );
    minion.process.take().unwrap().finish();
    minion.start();
    eventually(|| {
        Some(master.ask(&format!("run jobs.lookup_jid {reboot}")))
            .filter(|run| !run.stdout.contains("was not run again"))
    });

    // This one ends while the master is down, and then the minion dies.
    let late = send(
        &master,
        &[
            "web1",
            "cmd.run",
            &format!("echo late >>{log}; until test -e {go}; do sleep 0.1; done; echo done"),
        ],
    );
    eventually(|| {
        fs::read_to_string(&log)
            .ok()
            .filter(|log| !log.contains("late"))
    });
    drop(daemon);
    master.write("go", "");
    let saved = minion.path("cache/salt-rs/jobs").join(&late);
    eventually(|| {
        Some(String::from_utf8_lossy(&fs::read(&saved).unwrap()).into_owned())
            .filter(|saved| saved.contains("stopped"))
    });
    minion.process = None;
    let _daemon = master.start();
    minion.start();
    master.comes_to(
        &format!("run jobs.lookup_jid {late}"),
        r#"{"web1": "done"}"#,
    );
    assert_eq!(fs::read_to_string(log).unwrap(), "reboot\nlate\n");
}

#[test]
fn a_stop_says_why_and_leaves_commands_running() {
    let master = Master::new("");
    let _daemon = master.start();
    let mut minion = Minion::ours(&master, "web1", "");
    let second = crate::support::Run::of(&mut minion.command("minion"));
    second.fails(69, "stopping: another minion is running");

    let dir = master.path("").display().to_string();
    send(
        &master,
        &[
            "web1",
            "cmd.run",
            &format!(
                "cd {dir}; touch started; until test -e go; do sleep 0.1; done; echo more && touch upgraded"
            ),
        ],
    );
    eventually(|| (!master.path("started").exists()).then_some("not started"));
    minion.process().signal(Signal::TERM);
    let stopped = minion.process.take().unwrap().finish().exits(0);
    for log in [
        stopped.stderr,
        fs::read_to_string(minion.path("var/log/salt/minion")).unwrap(),
    ] {
        assert!(log.ends_with("stopping: it was sent SIGTERM\n"), "{log}");
    }
    master.write("go", "");
    eventually(|| (!master.path("upgraded").exists()).then_some("not upgraded"));
}

#[test]
fn huge_output_and_a_disk_that_takes_nothing_are_survived() {
    let master = Master::new("");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    minion.write("cache/salt-rs/jobs", "a file, where the folder should go");
    master
        .run(&["web1", "cmd.run", "echo cleaning", "--out=txt"])
        .answers("web1: cleaning");
    minion.process().comes_to_say("would not outlive a restart");

    let run = master.run(&[
        "web1",
        "cmd.run",
        "head -c 40000000 /dev/zero | tr '\\0' x",
        "--out=txt",
    ]);
    assert_eq!((run.status, run.stdout.len() >> 20), (Some(1), 30));
    assert!(
        run.stdout
            .ends_with("the output is past the limit of 30 MiB.]\n")
    );
    master.ask("web1 test.ping").answers(ANSWERS);
}

#[test]
fn what_a_daemon_would_silently_not_do_stops_it() {
    let master = Master::new("");
    let minion = Minion::new(
        &master,
        None,
        "web1",
        "startup_states: highstate\nschedule: {__mine_interval: {minutes: 60}}",
    );
    crate::support::Run::of(&mut minion.command("minion"))
        .fails(78, "line 1: startup_states: salt-rs does not support")
        .says("[startup_states]");
}

#[test]
fn a_daemon_and_calls_see_each_others_jobs() {
    let master = Master::new("");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    let job = send(&master, &["web1", "test.sleep", "500"]);
    let seen_by_a_call = || minion.call("--local saltutil.is_running test.sleep").json();
    eventually(|| Some(seen_by_a_call()).filter(|jobs| jobs["local"][0]["jid"] != *job));
    minion
        .call(&format!("--local saltutil.kill_job {job}"))
        .fails(1, "signal it from the master");

    let call = Process::start(
        minion
            .command("call")
            .args(["--local", "test.sleep", "500"]),
    );
    let seen_by_the_daemon = || master.ask("web1 saltutil.running").json()["web1"].take();
    eventually(|| Some(seen_by_the_daemon()).filter(|jobs| jobs[1]["pid"] != call.id()));
    call.signal(Signal::KILL);
    eventually(|| Some(seen_by_the_daemon()).filter(|jobs| !jobs[1].is_null()));
}
