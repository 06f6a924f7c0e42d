//! Children that crash, hang, print or grow, and interpreters that are missing.

use serde_json::json;

use super::{comes_to_end, lines_of, master_with, process_in};
use crate::support::{Master, Minion, Python, eventually};

const UNRULY: &str = "
import os, time

def ext_pillar(minion_id, pillar):
    if minion_id == 'crashes':
        os._exit(7)
    if minion_id == 'prints':
        print('noise' * 100_000)
    if minion_id == 'grows':
        ballast = b'x' * (500 << 20)
    if minion_id == 'hangs':
        with open(__opts__['root_dir'] + '/hanging', 'w') as file:
            print(os.getpid(), file=file)
    if minion_id in ('hangs', 'grows'):
        time.sleep(600)
    return {'served': minion_id}
";

fn unruly_master(settings: &str) -> Master {
    let master = master_with(
        Python::Salt3008,
        "ext_pillar: [{unruly: []}]\nworker_threads: 1",
    );
    master.set(settings).write("ext/pillar/unruly.py", UNRULY);
    master
}

#[test]
#[ignore = "needs Python Salt"]
fn a_child_that_crashes_prints_or_grows_fails_only_its_own_call() {
    let master = unruly_master("python_memory_mib: 400");
    let daemon = master.start();
    let pillar_of = |id| Minion::accepted(&master, None, id, "").call("pillar.items");

    for (id, cause) in [("crashes", "exited with 7"), ("grows", "python_memory_mib")] {
        pillar_of(id).shows("_errors").never_says("served");
        daemon.comes_to_say(cause);
        assert_eq!(
            pillar_of("prints").json(),
            json!({"local": {"served": "prints"}})
        );
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn a_child_that_hangs_is_ended_at_the_timeout() {
    let master = unruly_master("pillar_timeout: 8");
    master
        .ask("run pillar.show_pillar hangs")
        .fails(1, "pillar_timeout");
    comes_to_end(&process_in(&master.path("hanging")));
}

#[test]
#[ignore = "needs Python Salt"]
fn a_child_that_hangs_delays_no_ping_and_ends_with_its_daemon() {
    let master = unruly_master("pillar_timeout: 3600");
    let daemon = master.start();
    let _well = Minion::ours(&master, "web1", "");
    let _stuck = Minion::enrolled(&master, None, "hangs", "");
    let child = process_in(&master.path("hanging"));

    master.ask("web1 test.ping").exits(0);
    master.ask("-G id:web1 --preview-target").shows("web1");
    drop(daemon);
    comes_to_end(&child);
}

#[test]
#[ignore = "needs Python Salt"]
fn an_engine_that_crashes_is_replaced() {
    let master = master_with(Python::Salt3008, "engines: [brief]");
    master.write(
        "ext/engines/brief.py",
        "import os\ndef start():\n    with open(__opts__['root_dir'] + '/starts', 'a') as file:\n        \
         print(os.getpid(), file=file)\n    os._exit(3)\n",
    );
    let daemon = master.start();
    eventually(|| Some(lines_of(&master.path("starts"))).filter(|starts| starts.len() < 2));
    daemon.comes_to_say("exited with 3");
}

#[test]
fn an_interpreter_that_is_needed_and_unusable_stops_the_start() {
    for interpreter in ["/no/such/python", "/bin/false", "False"] {
        let master = Master::new(&format!("python_salt: {interpreter}\nengines: [echo]"));
        let run = master.spawn(&["master"]).finish().says("python_salt");
        assert_ne!(run.status, Some(0));
    }
}

#[test]
fn an_interpreter_that_nothing_needs_is_not_started() {
    let master = Master::new("python_salt: /no/such/python");
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "web1", "");
    master.ask("web1 test.ping").exits(0);
}
