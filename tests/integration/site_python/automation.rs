//! The reactor, engines, the master's schedule, tops and returners.

use serde_json::json;

use super::{comes_to_hold, lines_of, master_with};
use crate::support::{Master, Minion, Python};

/// Gives the site a runner, `notes.add`, that appends a line to the file `notes`.
pub(super) fn add_notes(master: &Master) {
    let file = master.path("notes");
    master.write(
        "ext/runners/notes.py",
        format!("def add(line):\n    with open({file:?}, 'a') as file:\n        file.write(line + '\\n')\n"),
    );
}

with_every_salt!(a_reaction_fires_once_and_sees_the_true_sender);
fn a_reaction_fires_once_and_sees_the_true_sender(python: Python) {
    let master = master_with(
        python,
        "reactor:\n- 'site/*': [salt://react.sls]\n- 'salt/key': [salt://key.sls]",
    );
    add_notes(&master);
    let marks = master.path("marks");
    master.write(
        "files/react.sls",
        format!(
            "note:\n  runner.notes.add:\n    - args:\n      - line: \"{{{{ tag }}}} {{{{ data['id'] }}}}\"\n\
             look:\n  runner.jobs.list_jobs: []\n\
             mark:\n  local.cmd.run:\n    - tgt: {{{{ data['id'] }}}}\n    - arg: ['echo {{{{ tag }}}} >> {}']\n",
            marks.display()
        ),
    );
    master.write(
        "files/key.sls",
        "note:\n  runner.notes.add:\n    - args:\n      - line: forged\n",
    );
    let daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");

    minion.call("event.send salt/key id=db1");
    for tag in ["site/one", "site/two"] {
        minion.call(&format!("event.send {tag} id=db1")).exits(0);
        comes_to_hold(&master.path("notes"), &format!("{tag} web1"));
        comes_to_hold(&marks, tag);
    }
    assert_eq!(
        lines_of(&master.path("notes")),
        ["site/one web1", "site/two web1"]
    );
    assert_eq!(lines_of(&marks), ["site/one", "site/two"]);
    daemon
        .stop()
        .says("runner jobs.list_jobs")
        .never_says("failed");
}

const ECHO_ENGINE: &str = "
import salt.utils.event

def start(answer):
    with salt.utils.event.get_master_event(__opts__, __opts__['sock_dir'], listen=True) as bus:
        __runners__['notes.add']('listening')
        while True:
            event = bus.get_event(tag='site/question', wait=60)
            if event:
                __runners__['notes.add'](f'{answer} to {event[\"id\"]}')
";

const RECORDER: &str = "
def _note(line):
    with open(__opts__['root_dir'] + '/recorded', 'a') as file:
        file.write(line + '\\n')

def event_return(events):
    for event in events:
        _note('event ' + event['tag'])

def prep_jid(nocache=False, passed_jid=None):
    return passed_jid

def save_load(jid, load, minions=None):
    _note(f'job {load[\"fun\"]} {minions}')

def returner(load):
    _note(f'return {load[\"id\"]} {load[\"return\"]}')
";

with_every_salt!(engines_schedules_tops_and_returners_run);
fn engines_schedules_tops_and_returners_run(python: Python) {
    let master = master_with(
        python,
        "engines: [{echo: {answer: aye}}]\n\
         schedule: {tick: {function: notes.add, args: [tick], seconds: 2}}\n\
         master_tops: {roles: True}\n\
         event_return: recorder\nevent_return_whitelist: ['site/*']\nmaster_job_cache: recorder",
    );
    add_notes(&master);
    master.write("ext/engines/echo.py", ECHO_ENGINE);
    master.write("ext/returners/recorder.py", RECORDER);
    master.write(
        "ext/tops/roles.py",
        "def top(opts, grains):\n    return {'base': [opts['id'] + '-role']}\n",
    );
    master.write("files/top.sls", "base: {'*': [common]}\n");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", &python.as_child());
    let (notes, recorded) = (master.path("notes"), master.path("recorded"));

    comes_to_hold(&notes, "tick");
    comes_to_hold(&notes, "listening");
    minion.call("event.send site/question").exits(0);
    comes_to_hold(&notes, "aye to web1");
    comes_to_hold(&recorded, "event site/question");

    master.ask("web1 test.echo hello").exits(0);
    comes_to_hold(&recorded, "job test.echo ['web1']");
    comes_to_hold(&recorded, "return web1 hello");
    master
        .ask("run jobs.list_jobs")
        .shows("test.echo")
        .shows("runner.notes.add");
    assert!(
        !lines_of(&recorded)
            .iter()
            .any(|line| line.starts_with("event salt/"))
    );

    let top = master.ask("web1 state.show_top").exits(0).json();
    assert_eq!(top, json!({"web1": {"base": ["common", "web1-role"]}}));
}

#[test]
#[ignore = "needs Python Salt"]
fn events_that_wait_for_their_batch_are_sent_at_a_stop() {
    let master = master_with(
        Python::Salt3006,
        "event_return: recorder\nevent_return_queue: 2",
    );
    master.write("ext/returners/recorder.py", RECORDER);
    let daemon = master.start();
    let send = |tag| master.ask(&format!("run event.send {tag}")).exits(0);
    send("one");
    send("two");
    comes_to_hold(&master.path("recorded"), "event two");
    send("three");
    daemon.stop();
    assert_eq!(
        lines_of(&master.path("recorded")),
        ["event one", "event two", "event three"]
    );
}

#[test]
#[ignore = "needs Python Salt"]
fn a_top_module_that_fails_stops_the_highstate() {
    let python = Python::Salt3008;
    let master = master_with(python, "master_tops: {roles: True}");
    master.write(
        "ext/tops/roles.py",
        "def top(**_):\n    raise ValueError('the inventory is down')\n",
    );
    master.write("files/top.sls", "base: {'*': [common]}\n");
    master.write("files/common.sls", "part: test.succeed_with_changes\n");
    let daemon = master.start();
    let minion = Minion::accepted(&master, None, "web1", &python.as_child());
    minion
        .call("state.apply")
        .exits(1)
        .shows("master_tops has failed")
        .never_says("part");
    daemon.comes_to_say("the inventory is down");
}
