//! Salt's functions and the site's, on our minion.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{comes_to_end, comes_to_hold, lines_of, process_in};
use crate::support::{Master, Minion, Python, eventually};

fn only_state(result: &Value) -> &Value {
    let states = result.as_object().unwrap_or_else(|| panic!("{result}"));
    assert_eq!(states.len(), 1, "{result}");
    states.values().next().unwrap()
}

/// The state `slow` writes its process id to `started`, and waits until `go` exists.
fn write_slow_state(master: &Master) {
    let (started, go) = (master.path("started"), master.path("go"));
    let command = format!("echo $$ >> {started:?}; until test -e {go:?}; do sleep 0.1; done");
    master.write(
        "files/slow.sls",
        format!("slow:\n  cmd.run:\n    - name: '{command}'\n"),
    );
}

fn start_job(master: &Master, words: &[&str]) -> String {
    let run = master.run(&[&["--async", "web1"], words].concat()).exits(0);
    run.stdout.split_whitespace().last().unwrap().into()
}

fn result_of(master: &Master, jid: &str) -> Value {
    let look = || master.ask(&format!("run jobs.lookup_jid {jid}")).stdout;
    eventually(|| Some(look()).filter(|found| !found.contains("web1")));
    let mut found: Value = serde_json::from_str(&look()).unwrap();
    found.get_mut("data").map(Value::take).unwrap_or(found)["web1"].take()
}

with_every_salt!(a_highstate_uses_the_sites_modules_grains_and_pillar);
fn a_highstate_uses_the_sites_modules_grains_and_pillar(python: Python) {
    let master = Master::new("");
    let made = master.path("made");
    master.write("pillars/top.sls", "base: {'*': [all]}\n");
    master.write("pillars/all.sls", "greeting: hello\n");
    master.write(
        "files/top.sls",
        "base: {'greeting:hello': [{match: pillar}, site]}\n",
    );
    master.write(
        "files/_grains/rack.py",
        "def rack():\n    return {'rack': 'r1'}\n",
    );
    master.write(
        "files/_modules/shout.py",
        "def loudly(text):\n    return text.upper()\n",
    );
    master.write(
        "files/text",
        "{{ salt['shout.loudly'](pillar['greeting']) }} {{ grains['rack'] }}\n",
    );
    master.write(
        "files/site.sls",
        format!("{made:?}:\n  file.managed: [{{source: 'salt://text'}}, {{template: jinja}}]\n"),
    );
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "web1", &python.as_child());

    let applied = master.ask("web1 state.apply").exits(0).json();
    assert_eq!(only_state(&applied["web1"])["result"], true);
    assert_eq!(fs::read_to_string(made).unwrap(), "HELLO r1\n");
    master.comes_to("-G rack:r1 shout.loudly hi", r#"{"web1": "HI"}"#);
    master
        .run(&["web1", "state.single", "test.fail_without_changes", "x"])
        .exits(1)
        .shows("Failed:    1");
    master
        .ask("web1 no.such")
        .exits(1)
        .shows("'no.such' is not available.");
}

#[test]
#[ignore = "needs Python Salt"]
fn state_runs_exclude_each_other_and_delay_no_ping() {
    let master = Master::new("");
    write_slow_state(&master);
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "web1", &Python::Salt3008.as_child());
    let first = start_job(&master, &["state.apply", "slow"]);
    let command = process_in(&master.path("started"));

    master.ask("web1 test.ping").exits(0);
    master
        .ask("web1 state.apply slow")
        .exits(1)
        .shows("is running as PID")
        .shows(&first);
    let queued = start_job(&master, &["state.apply", "slow", "queue=True"]);
    master
        .ask(&format!("web1 saltutil.kill_job {first}"))
        .exits(0);
    comes_to_end(&command);
    master.write("go", "");
    assert_eq!(only_state(&result_of(&master, &queued))["result"], true);
    assert_eq!(lines_of(&master.path("started")).len(), 2);
}

#[test]
#[ignore = "needs Python Salt"]
fn a_state_that_restarts_the_minion_is_reported_and_not_repeated() {
    let master = Master::new("");
    write_slow_state(&master);
    let _daemon = master.start();
    let mut minion = Minion::ours(&master, "web1", &Python::Salt3008.as_child());
    let jid = start_job(&master, &["state.apply", "slow"]);
    process_in(&master.path("started"));

    let daemon = minion.process.take().unwrap();
    daemon.signal(Signal::TERM);
    daemon.finish();
    minion.start();
    minion.wait_until_ready();
    master.write("go", "");
    assert_eq!(only_state(&result_of(&master, &jid))["result"], true);
    assert_eq!(lines_of(&master.path("started")).len(), 1);
}

#[test]
#[ignore = "needs Python Salt"]
fn a_function_that_crashes_fails_only_its_own_job() {
    let master = Master::new("");
    master.write(
        "files/_modules/bad.py",
        "import os\ndef crash():\n    print('noise')\n    os._exit(7)\n",
    );
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "web1", &Python::Salt3008.as_child());
    master
        .ask("web1 saltutil.sync_modules")
        .exits(0)
        .shows("modules.bad");
    master.ask("web1 bad.crash").exits(1).shows("exited with 7");
    master
        .ask("web1 hashutil.base64_b64encode a")
        .answers(r#"{"web1": "YQ=="}"#);
}

with_every_salt!(a_state_is_applied_with_no_master);
fn a_state_is_applied_with_no_master(python: Python) {
    let master = Master::new("");
    master.write("files/top.sls", "base: {'*': [site]}\n");
    master.write(
        "files/site.sls",
        "{{ pillar['name'] }}: test.succeed_with_changes\n",
    );
    master.write("pillars/top.sls", "base: {'*': [all]}\n");
    master.write("pillars/all.sls", "name: alone\n");
    let roots = format!(
        "file_client: local\nfile_roots: {{base: [{:?}]}}\npillar_roots: {{base: [{:?}]}}\n",
        master.path("files"),
        master.path("pillars"),
    );
    let minion = Minion::new(&master, None, "web1", &(roots + &python.as_child()));
    let applied = minion.call("state.apply").exits(0).json();
    assert_eq!(only_state(&applied["local"])["name"], "alone");
}

with_every_salt!(schedules_beacons_and_startup_states_run);
fn schedules_beacons_and_startup_states_run(python: Python) {
    let master = Master::new("");
    let log = master.path("log");
    let job = |name| {
        format!(
            "{{{name}: {{function: cmd.run, args: ['LANG=C echo {name} >> {log:?}'], seconds: 2}}}}"
        )
    };
    master.write("pillars/top.sls", "base: {'*': [all]}\n");
    master.write(
        "pillars/all.sls",
        format!(
            "schedule: {}\nbeacons: {{status: [{{interval: 2}}, {{time: [all]}}]}}\n",
            job("pillar")
        ),
    );
    master.write(
        "files/first.sls",
        format!("'echo start >> {log:?}': cmd.run\n"),
    );
    let _daemon = master.start();
    let events = master.watch_events();
    let settings = format!(
        "schedule: {}\nstartup_states: sls\nsls_list: [first]\n",
        job("config")
    );
    let _minion = Minion::ours(&master, "web1", &(settings + &python.as_child()));

    for line in ["start", "config", "pillar"] {
        comes_to_hold(&log, line);
    }
    events.comes_to_say("salt/beacon/web1/status/");
    let listed = master
        .ask("web1 schedule.list return_yaml=False")
        .exits(0)
        .json();
    assert_eq!(listed["web1"]["pillar"]["seconds"], json!(2));
    assert_eq!(
        lines_of(&log)
            .iter()
            .filter(|line| *line == "start")
            .count(),
        1
    );
}

#[test]
#[ignore = "needs Python Salt"]
fn python_leaves_the_minions_own_state_right() {
    let master = Master::new("");
    let failing = master.path("failing");
    master.write(
        "files/_modules/site.py",
        format!("import os\ndef address():\n    assert not os.path.exists({failing:?})\n    return '10.0.0.1'\n"),
    );
    let _daemon = master.start();
    let settings = Python::Salt3008.as_child() + "mine_functions: {site.address: []}";
    let minion = Minion::ours(&master, "web1", &settings);
    master.ask("web1 saltutil.sync_modules").exits(0);

    master.ask("web1 mine.update").exits(0);
    master.write("failing", "");
    master.ask("web1 mine.update").exits(1);
    master
        .ask("run mine.get web1 site.address")
        .answers(r#"{"web1": "10.0.0.1"}"#);

    master
        .ask("web1 state.single grains.present tier value=gold")
        .exits(0);
    master
        .ask("-G tier:gold grains.get tier")
        .answers(r#"{"web1": "gold"}"#);

    master.ask("web1 disk.usage l").exits(0).shows("capacity");
    master.ask("web1 saltutil.clear_cache").exits(0);
    assert!(minion.path("cache/salt-rs/lock").exists());
}

#[test]
#[ignore = "needs Python Salt"]
fn a_grain_that_breaks_or_hangs_keeps_its_guard_and_delays_no_ping() {
    let master = Master::new("");
    master.write(
        "files/_grains/guard.py",
        "def guard():\n    return {'minion_blackout': True}\n",
    );
    let _daemon = master.start();
    let settings = Python::Salt3008.as_child()
        + "python_timeout: 3600\ngrains: {minion_blackout_whitelist: [test.ping]}";
    let mut minion = Minion::ours(&master, "web1", &settings);
    let module = "var/cache/salt/minion/extmods/grains/guard.py";
    master.ask("web1 saltutil.sync_grains").exits(0);

    minion.write(module, "import no_such_module\n");
    master.ask("web1 saltutil.refresh_pillar").exits(0);
    master.ask("web1 test.echo a").exits(1).shows("blackout");

    minion.write(module, "import time\ntime.sleep(3600)\n");
    minion.process = None;
    minion.start();
    minion.wait_until_ready();
    master.comes_to("web1 test.ping", r#"{"web1": true}"#);
    master.ask("web1 test.echo a").exits(1).shows("blackout");
}
