//! A job runs only where its preview says, and never after it was given up.

use std::fs;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use salt_rs_wire::WireError;

use crate::support::{Impostor, Master, Minion, Python, eventually, key_pair};

#[test]
#[ignore = "needs Python Salt"]
fn a_minion_with_resources_runs_no_job_that_does_not_select_it() {
    let master = Master::new("timeout: 60");
    master.write("pillars/top.sls", "base: {gate: [resources]}");
    master.write(
        "pillars/resources.sls",
        "resources: {dummy: {resource_ids: [box]}}",
    );
    let daemon = master.start();
    let _web = Minion::ours(&master, "web1", "");
    let gate = Minion::enrolled(&master, Python::Salt3008, "gate", "");
    gate.wait_until_ready();
    daemon.comes_to_say("_register_resources");

    for target in ["web*", "-E web", "-C not\tgate", "-L web1,box"] {
        let line = format!("{target} state.single test.nop name=x --async");
        master.ask(&line).exits(0);
    }
    // It logs each job that it takes, in order.
    (master.ask("* test.ping --static")).answers(r#"{"gate": true, "web1": true}"#);
    master.ask("gate test.version").exits(0);
    let log = gate.process().stderr();
    assert!(!log.contains("state.single"), "{log}");
    let is_our_ping = |line: &&str| {
        line.contains("Executing command test.ping") && !line.contains("User salt-rs ")
    };
    assert_eq!(log.lines().filter(is_our_ping).count(), 1, "{log}");
}

#[test]
fn a_job_follows_a_nodegroup_that_was_edited_after_the_master_started() {
    let master = Master::new("nodegroups: {web: 'L@web1,web2'}");
    let _daemon = master.start();
    let _minions = ["web1", "web2"].map(|id| Minion::ours(&master, id, ""));
    master.set("nodegroups: {web: L@web1}");
    master.ask("-N web").answers(r#"["web1"]"#);
    (master.ask("-N web test.ping -t 60")).answers(r#"{"web1": true}"#);
}

#[test]
fn the_holder_of_a_key_that_was_overwritten_cannot_open_the_next_job() {
    let master = Master::new("");
    let _daemon = master.start();
    let mut old = Impostor::enrol(&master, "web1", 1);
    let mut jobs = old.subscribe(&master);
    master.write("pki/minions/web1", key_pair(2).public().to_pem());
    master.ask("web1 cmd.run reboot --async").exits(0);
    while let Some(earlier) = jobs.message() {
        let earlier = old.session.read_job(earlier).unwrap();
        assert_ne!(earlier.job.view().text("fun"), Some("cmd.run"));
    }
    let probe = old.start_subscribing(&master).message().unwrap();
    assert!(matches!(
        old.session.read_job(probe),
        Err(WireError::WrongKey)
    ));
}

/// Starts a job whose output nobody reads. Three minions fill the pipe and the socket behind it.
/// The fourth, `late`, is down.
fn stuck_command(master: &Master, timeout: &str) -> Child {
    let mut minions = ["a", "b", "c"].map(|id| Impostor::enrol(master, id, 1));
    master.write("pki/minions/late", key_pair(2).public().to_pem());
    let mut jobs = minions[0].subscribe(master);
    let command = (master.command(&["*", "cmd.run", "reboot", "-t", timeout]))
        .stdout(Stdio::piped())
        .stderr(fs::File::create(master.path("stderr")).unwrap())
        .spawn();
    let job = minions[0].job(&mut jobs, "cmd.run");
    for minion in &mut minions {
        minion.answer(job.view().text("jid").unwrap(), &"x".repeat(1 << 20));
    }
    command.unwrap()
}

fn assert_nothing_is_offered_to_the_late_minion(master: &Master) {
    master.metric_comes_to(r#"queue_depth{queue="jobs"}"#, |depth| depth == 0.0);
    let offered = Impostor::enrol(master, "late", 2).ask("_missed_jobs", "{}");
    assert!(!offered.contains("reboot"), "{offered}");
}

#[test]
fn the_timeout_runs_while_output_is_unread() {
    let master = Master::new("gather_job_timeout: 80");
    let _daemon = master.with_metrics().start();
    let command = stuck_command(&master, "5");
    assert_nothing_is_offered_to_the_late_minion(&master);
    let output = command.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(output.stdout.len() > 3 << 20);
    assert!(output.stdout.ends_with(b"[Not connected]\n"));
}

#[test]
fn ctrl_c_works_while_output_is_unread() {
    let master = Master::new("");
    let _daemon = master.with_metrics().start();
    let mut command = stuck_command(&master, "600");
    kill_process(Pid::from_child(&command), Signal::INT).unwrap();
    eventually(|| command.try_wait().unwrap().is_none().then_some("running"));
    assert_eq!(command.wait().unwrap().code(), Some(1));
    let said = fs::read_to_string(master.path("stderr")).unwrap();
    assert!(said.contains("This job's jid is"), "{said}");
    assert_nothing_is_offered_to_the_late_minion(&master);
}
