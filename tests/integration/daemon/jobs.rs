//! Jobs as an operator sees them.

use std::fs;

use rustix::process::Signal;

use crate::support::{Daemon, Impostor, Master, Minion, Python, eventually, key_pair};

const FAILED: &str = "ERROR: Minions returned with non-zero exit code";

/// `web1` and `web2` are up. `ghost` has a key and nothing else.
fn small_fleet() -> (Master, Daemon, [Minion; 2]) {
    let master = Master::new("");
    let daemon = master.start();
    let minions = [(Python::Salt3006, "web1"), (Python::Salt3008, "web2")]
        .map(|(python, id)| Minion::enrolled(&master, python, id, ""));
    master.write("pki/minions/ghost", key_pair(1).public().to_pem());
    minions.iter().for_each(Minion::wait_until_ready);
    (master, daemon, minions)
}

#[test]
#[ignore = "needs Python Salt"]
fn output_and_exit_status_tell_the_truth_in_every_mode() {
    let (master, _daemon, _minions) = small_fleet();
    master
        .run(&["web1", "test.false"])
        .answers("web1:\n    False");
    master
        .run(&["web1", "no.such"])
        .exits(1)
        .shows("'no.such' is not available.")
        .says(FAILED);
    master
        .run(&["web1", "test.retcode", "3", "--force-color"])
        .exits(1)
        .shows("\x1b[0;31mweb1\x1b[0;0m:");
    master
        .ask("web2 test.arg_clean 007 a=[1,b] n=007 --no-parse=n")
        .answers(r#"{"web2": {"args": [7], "kwargs": {"a": [1, "b"], "n": "007"}}}"#);
    master
        .ask("web1 test.ping,test.echo , hi")
        .answers(r#"{"web1": {"test.ping": true, "test.echo": "hi"}}"#);
    master.ask("web1 test.ping,test.retcode ,2").exits(1);

    let absent = "ghost:\n    Minion did not return. [Not connected]";
    master
        .run(&["-L", "ghost,web1", "test.ping", "-t", "1"])
        .exits(1)
        .prints(&format!("web1:\n    True\n{absent}"))
        .says(FAILED);
    master
        .ask("-L web1,typo test.ping")
        .exits(1)
        .shows(r#"{"typo": "Minion did not return. [No accepted key]"}"#);
    master
        .ask("* test.ping -t 1 --hide-timeout")
        .exits(0)
        .never_says("ghost");
    (master
        .ask("* test.ping -t 1 --static")
        .exits(1)
        .prints(r#"{"web1": true, "web2": true}"#))
    .says("ghost: Minion did not return. [Not connected]");
    master.ask("web* test.retcode 2 --static").exits(1);

    let run = master
        .run(&["*", "test.ping", "-t", "1", "-v", "--summary", "--progress"])
        .exits(1)
        .says("2/3 returned");
    assert!(run.stdout.starts_with("Executing job with jid 20"));
    run.shows("targeted: 3\n# of minions returned: 2\n# of minions that did not return: 1\n# of minions with errors: 0\nMinions not connected: ghost\n---");
    master
        .ask("web1 test.ping -v --summary")
        .exits(0)
        .prints(r#"{"web1": true}"#)
        .says("Summary");

    // The connected ones are drawn first.
    assert_eq!(
        master
            .ask("* test.ping --subset 1")
            .exits(0)
            .stdout
            .lines()
            .count(),
        1
    );
    let file = master.path("out.json");
    master
        .ask(&format!("web* test.ping --out-file {}", file.display()))
        .answers("");
    assert_eq!(fs::read_to_string(file).unwrap().lines().count(), 2);
    master
        .ask("web1 test.ping --out-file /")
        .fails(1, "cannot write /");

    let versions = master.ask("run manage.versions -t 1").exits(0).json();
    let expected = r#"{"Minion offline": {"ghost": false}, "Minion requires update": {"web1": "3006.29"},
                       "Up to date": {"web2": "3008.4"}, "Master": "3008.4"}"#;
    assert_eq!(versions, expected.parse::<serde_json::Value>().unwrap());
}

#[test]
#[ignore = "needs Python Salt"]
fn a_batch_runs_on_so_many_at_a_time() {
    let (master, _daemon, _minions) = small_fleet();
    let log = master.path("log");
    let command = format!(
        "echo in >>{0}; sleep 1; echo out >>{0}; exit $CODE",
        log.display()
    );
    let batch = |flags: &[&str], code: &str| {
        let run = master.run(
            &[
                flags,
                &[
                    "cmd.run",
                    &command.replace("$CODE", code),
                    "python_shell=True",
                    "-t",
                    "1",
                ],
            ]
            .concat(),
        );
        let steps = fs::read_to_string(&log).unwrap().replace('\n', " ");
        fs::remove_file(&log).unwrap();
        (run, steps)
    };
    let (run, steps) = batch(&["*", "-b", "50%"], "0");
    assert_eq!(steps, "in out in out ");
    (run.exits(1).shows(
        "Minion ghost did not respond. No job will be sent.\n\nExecuting run on ['web1']\n\njid:\n",
    ))
    .shows("retcode:\n    0\nweb2:");
    let (run, steps) = batch(&["web*", "-b", "1", "--failhard"], "3");
    assert_eq!(steps, "in out ");
    run.exits(1).says("the job was not sent to web2");
    let (run, _) = batch(
        &[
            "web*",
            "--batch-safe-limit=2",
            "--batch-safe-size=1",
            "--static",
            "--out=json",
        ],
        "0",
    );
    assert_eq!(
        run.exits(0)
            .says("switching to batch")
            .json()
            .as_object()
            .unwrap()
            .len(),
        2
    );
}

#[test]
#[ignore = "needs Python Salt"]
fn a_running_job_is_waited_for_and_outlives_its_command() {
    let (master, _daemon, _minions) = small_fleet();
    let wait_for = |name| {
        format!(
            "until test -e {}; do sleep 0.1; done; echo done",
            master.path(name).display()
        )
    };
    let job = master.spawn(&[
        "web*",
        "cmd.run",
        &wait_for("{{ id }}").replace("{{ id }}", "{{ grains.id }}"),
        "template=jinja",
        "python_shell=True",
        "-t",
        "0.1",
    ]);
    master.write("web1", "");
    job.comes_to_say("web1:\n    done");
    let active = master.ask("run jobs.active -t 1").exits(0).json();
    let (jid, listed) = active
        .as_object()
        .unwrap()
        .iter()
        .find(|(_, job)| job["Function"] == "cmd.run")
        .unwrap();
    assert_eq!(
        (&listed["Target"], &listed["Returned"][0]),
        (&"web*".into(), &"web1".into())
    );
    assert!(
        listed["Running"]
            .as_array()
            .unwrap()
            .iter()
            .any(|process| process["web2"].is_u64())
    );

    job.signal(Signal::INT);
    job.finish()
        .exits(1)
        .says(&format!("jobs.lookup_jid {jid}"))
        .says("still running: web2");
    let look_up = format!("run jobs.lookup_jid {jid} missing=True");
    master
        .ask(&look_up)
        .answers(r#"{"web1": "done", "web2": "Minion did not return"}"#);
    master.write("web2", "");
    master.comes_to(&look_up, r#"{"web1": "done", "web2": "done"}"#);
    // The master's own questions are not jobs of record.
    master
        .ask("run jobs.list_jobs")
        .exits(0)
        .never_says("find_job");

    (master
        .run(&[
            "web2",
            "cmd.run",
            "sleep 3; kill -9 $PPID",
            "python_shell=True",
            "-t",
            "0.1",
        ])
        .exits(1))
    .shows("Minion did not return. [The job ended there without a return]");
}

#[test]
#[ignore = "needs Python Salt"]
fn a_minion_that_is_too_busy_to_answer_is_waited_for() {
    let master = Master::new("gather_job_timeout: 1\npresence_timeout: 6");
    let _daemon = master.start();
    // With this, 3006 runs no find_job until the job is over.
    let minion = Minion::enrolled(&master, Python::Salt3006, "web1", "process_count_max: 1");
    minion.wait_until_ready();
    master
        .ask("web1 test.sleep 6 -t 1")
        .exits(0)
        .prints(r#"{"web1": true}"#);
}

#[test]
fn a_job_that_selects_nobody_is_not_sent() {
    let master = Master::new("");
    let _daemon = master.start();
    for mode in ["-v", "--async", "--static", "-b1", "--subset=1"] {
        (master
            .run(&["nope", "test.ping", mode])
            .exits(2)
            .says("ERROR: No return received"))
        .never_says("jid 2");
    }
    master
        .run(&["nope", "test.ping"])
        .prints("No minions matched the target. No command was sent, no jid was assigned.");
    master.ask("nope test.ping").exits(2).prints("{}");
    master.ask("-C and test.ping").fails(64, "expected a term");
    master
        .ask("* a.b,c.d x")
        .fails(64, "2 functions need 2 groups");
    master.ask("* test.ping -b 0").fails(64, "above zero");
    master.ask("run jobs.list_jobs").answers("{}");
}

#[test]
fn an_unexpected_return_is_shown_and_completes_nothing() {
    let master = Master::new("");
    let _daemon = master.start();
    let [mut web, mut other] =
        [("web1", 1), ("db1", 2)].map(|(id, key)| Impostor::enrol(&master, id, key));
    web.report_grains("{role: web}");
    other.report_grains("{role: db}");
    let mut jobs = web.subscribe(&master);
    let mut command = master.spawn(&["-G", "role:web", "test.echo", "-t", "60"]);
    let job = web.job(&mut jobs, "test.echo");
    let jid = job.view().text("jid").unwrap();
    other.answer(jid, r#""\e[2J\x9b2J\rgone""#);
    command.comes_to_say("unexpected return from db1");
    assert!(!command.has_ended());
    web.answer(jid, "first");
    web.answer(jid, "second");
    command
        .finish()
        .exits(0)
        .prints("db1:\n    ?[2J?2J\n    gone\nweb1:\n    first");
    master
        .ask(&format!("run jobs.lookup_jid {jid}"))
        .answers(r#"{"db1": "\u001b[2J\u009b2J\rgone", "web1": "first"}"#);
}

#[test]
fn returns_survive_a_kill_and_then_expire() {
    let master = Master::new("");
    let daemon = master.start();
    let [mut first, _] = ["jid", "web2"].map(|id| Impostor::enrol(&master, id, 1));
    let sent = master
        .ask("* test.echo hi --async --metadata={ticket:\t7}")
        .exits(0)
        .json();
    let jid = sent["jid"].as_str().unwrap();
    first.answer(jid, "one");
    drop(daemon);

    let daemon = master.start();
    Impostor::enrol(&master, "web2", 1).answer(jid, "two");
    daemon.stop();
    master
        .ask(&format!("run jobs.lookup_jid {jid}"))
        .answers(r#"{"jid": "one", "web2": "two"}"#);
    master
        .ask("run jobs.list_jobs search_target=[*]")
        .shows(r#""Arguments": ["hi"], "Target": "*", "Target-type": "glob""#);
    master
        .ask("run jobs.list_jobs end_time=2001-01-01")
        .answers("{}");
    master
        .ask("run jobs.lookup_jid ../..")
        .fails(64, "a jid is 20 digits");

    let _daemon = master.set("keep_jobs_seconds: 1").start();
    eventually(|| Some(master.ask("run jobs.list_jobs")).filter(|run| run.stdout != "{}\n"));
    master
        .ask(&format!("run jobs.lookup_jid {jid}"))
        .exits(0)
        .prints("{}")
        .says("not in the job cache");
}
