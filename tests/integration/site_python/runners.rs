//! Salt's runners and the site's, through `salt-rs run`.

use serde_json::json;

use super::master_with;
use crate::support::{Master, Minion, Python};

const DEPLOY: &str = "
def double(number):
    return {'twice': number * 2}

def fail():
    raise RuntimeError('the rack is on fire')
";

with_every_salt!(the_sites_runners_are_synced_and_run);
fn the_sites_runners_are_synced_and_run(python: Python) {
    let master = master_with(python, "");
    master.write("files/_runners/deploy.py", DEPLOY);
    let _daemon = master.start();
    let events = master.watch_events();

    master
        .ask("run deploy.double 21")
        .fails(64, "is not available");
    let synced = master.ask("run saltutil.sync_all").exits(0).json();
    assert_eq!(synced["runners"], json!(["runners.deploy"]));
    assert_eq!(
        master.ask("run deploy.double 21").exits(0).json(),
        json!({"twice": 42})
    );
    events.comes_to_say("runner.deploy.double");
    master
        .ask("run deploy.fail")
        .exits(1)
        .shows("the rack is on fire");
    master.ask("run deploy.double").exits(64);
    master
        .ask("run state.orchestrate_single test.succeed_with_changes a")
        .exits(0);
    master
        .ask("run state.orchestrate_single test.fail_without_changes a")
        .exits(1);
}

with_every_salt!(an_orchestration_reaches_minions_and_reports_failure);
fn an_orchestration_reaches_minions_and_reports_failure(python: Python) {
    let master = master_with(python, "cache: sqlite");
    master.write(
        "files/deploy.sls",
        "step:\n  salt.function:\n    - name: cmd.run\n    - tgt: 'role:web'\n    - tgt_type: grain\n    \
         - arg: [{{ pillar['command'] }}]\n",
    );
    let _daemon = master.start();
    let _minions = [("web1", "web"), ("db1", "db")]
        .map(|(id, role)| Minion::ours(&master, id, &format!("grains: {{role: {role}}}")));
    let orchestrate = |command: &str| {
        let pillar = format!("pillar={{command: {command}}}");
        master.run(&["run", "state.orchestrate", "deploy", &pillar])
    };

    let passed = orchestrate("uname").exits(0).shows("Succeeded: 1");
    passed.shows("web1").shows("Linux").never_says("db1");
    orchestrate("/bin/false").exits(1).shows("Failed:    1");
}

#[test]
fn with_no_python_a_runner_says_what_it_needs() {
    let master = Master::new("python_salt: False");
    master
        .ask("run state.orchestrate deploy")
        .fails(64, "python_salt");
}
