//! Our minion's side of the mine.

use super::enrolment::two_masters;
use crate::support::{Master, Minion};

const ANSWERS: &str = r#"{"web1": true}"#;

#[test]
fn a_mine_function_gets_no_shell_and_no_job() {
    let master = Master::new("");
    let _daemon = master.start();
    let minion = Minion::ours(
        &master,
        "web1",
        "mine_functions:\n  \
         plain: [mine_function: cmd.run, 'echo a;b|c #d']\n  \
         asked: [mine_function: cmd.run, 'echo a|tr a b', python_shell: True]\n  \
         words: [mine_function: test.arg, a=b]",
    );
    let stored = |name: &str, expected: &str| {
        let expected = format!(r#"{{"web1": {expected}}}"#);
        master.comes_to(&format!("run mine.get web1 {name}"), &expected);
    };
    stored("plain", r#""a;b|c #d""#);
    stored("asked", r#""b""#);
    stored("words", r#"{"args": ["a=b"], "kwargs": {}}"#);

    let send = || minion.call_with(&["mine.send", "cmd.run", "echo a;echo b"]);
    send().gives("true");
    stored("cmd.run", r#""a;echo b""#);
    minion.write("minion.d/more.conf", "cmd_safe: False");
    send().gives("true");
    stored("cmd.run", r#""a\nb""#);
}

#[test]
fn an_update_that_leaves_something_out_says_so() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {'*': [mine]}");
    master.write(
        "pillars/mine.sls",
        "master: {mine_functions: {test.true: []}}",
    );
    let _daemon = master.start();
    let minion = Minion::ours(
        &master,
        "web1",
        "mine_enabled: False\nmine_functions: {no.such: []}",
    );
    minion
        .call("mine.update")
        .exits(1)
        .shows("'no.such' is left out");
    master.ask("run mine.get web1 test.true").answers(ANSWERS);

    master.write("pillars/mine.sls", "{{ typo }}");
    minion
        .call("mine.update clear=True")
        .fails(1, "the pillar fails to render");
    master.ask("run mine.get web1 test.true").answers(ANSWERS);
}

#[test]
fn changes_and_events_reach_every_master_or_fail() {
    let (masters, settings) = two_masters("mine_enabled: False\nmine_functions: {test.true: []}");
    let [first, second] = &masters;
    let [_daemon, second_daemon] = masters.each_ref().map(Master::start);
    let events = masters.each_ref().map(Master::watch_events);
    let minion = Minion::ours(first, "web1", &settings);
    for master in &masters {
        master.comes_to("web1 test.ping", ANSWERS);
    }
    let all_hold = |function: &str, expected: &str| {
        for master in &masters {
            master
                .ask(&format!("run mine.get web1 {function}"))
                .prints(expected);
        }
    };
    first.ask("web1 mine.update").answers(ANSWERS);
    all_hold("test.true", ANSWERS);
    minion.call("mine.send test.ping").gives("true");
    all_hold("test.ping", ANSWERS);
    second.ask("web1 mine.delete test.ping").answers(ANSWERS);
    all_hold("test.ping", "{}");
    minion.call("mine.flush").gives("true");
    all_hold("test.true", "{}");
    first.ask("web1 event.send site/up").answers(ANSWERS);
    events.iter().for_each(|seen| seen.comes_to_say("site/up"));

    drop(second_daemon);
    first
        .ask("web1 mine.send test.ping")
        .exits(1)
        .shows(&format!("the master at localhost:{}", second.request_port))
        .shows("Every other master has it");
    first.ask("run mine.get web1 test.ping").answers(ANSWERS);
}
