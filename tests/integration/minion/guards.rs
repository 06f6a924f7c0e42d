//! Blackouts and lists of commands, which hold when what they rest on is broken.

use std::fs;
use std::os::unix::fs::symlink;

use super::enrolment::two_masters;
use super::masterless;
use crate::support::{Master, Minion, eventually, key_pair};

const ANSWERS: &str = r#"{"web1": true}"#;
const BLACKOUT: &str = "Minion in blackout mode";
const REFUSAL: &str = "is not permitted";

fn set_pillar(master: &Master, text: &str) {
    master.write("pillars/top.sls", "base: {'*': [guards]}");
    master.write("pillars/guards.sls", text);
}

fn restart(minion: &mut Minion) {
    minion.process = None;
    minion.start();
    minion.wait_until_ready();
}

#[test]
fn a_blackout_outlasts_a_broken_pillar_and_a_restart() {
    let master = Master::new("");
    // The master cannot read a value in a tag from a file that fails, so only the minion has it.
    let blackout =
        "minion_blackout: {{ true }}\nminion_blackout_whitelist: [test.ping, pillar.items]\n";
    set_pillar(&master, blackout);
    let _daemon = master.start();
    let mut minion = Minion::ours(&master, "web1", "");
    let command = || master.ask("web1 cmd.run uname");
    command().exits(1).shows(BLACKOUT);

    set_pillar(&master, &format!("{blackout}a: {{{{ typo }}}}"));
    master.ask("web1 pillar.items").shows("_errors");
    command().exits(1).shows(BLACKOUT);
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    command().exits(1).shows("mend the pillar");
    master.ask("web1 test.ping").answers(ANSWERS);

    restart(&mut minion);
    command().exits(1).shows(BLACKOUT);
    master.ask("web1 test.ping").answers(ANSWERS);

    for saved in fs::read_dir(minion.path("cache/salt-rs/guards")).unwrap() {
        fs::write(saved.unwrap().path(), "damaged").unwrap();
    }
    restart(&mut minion);
    command().exits(1).shows("earlier guards cannot be read");

    set_pillar(&master, "minion_blackout: False");
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    command().exits(0);
    set_pillar(&master, "a: {{ typo }}");
    restart(&mut minion);
    command().exits(0);
}

#[test]
fn lists_of_commands_outlast_a_broken_pillar_in_jobs_and_calls() {
    let master = Master::new("");
    set_pillar(
        &master,
        "cmd_blacklist_glob: ['date']\ncmd_whitelist_glob: ['*e']",
    );
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    let check = || {
        for line in ["date", "pwd"] {
            let call = format!("cmd.run {line}");
            master.ask(&format!("web1 {call}")).exits(1).shows(REFUSAL);
            minion.call(&call).fails(1, REFUSAL);
        }
        master.ask("web1 cmd.run uname").exits(0);
        minion.call("cmd.run uname").exits(0);
    };
    check();
    set_pillar(&master, "a: {{ typo }}");
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    check();
}

#[test]
fn a_list_of_commands_binds_a_call_from_wherever_salt_reads_it() {
    let (files, minion) = masterless("");
    let touch = format!("touch {}", files.path("touched").display());
    let call = || minion.call_with(&["cmd.run", &touch]);
    let list = "cmd_blacklist_glob: ['touch *']";

    minion.write("grains", list);
    call().fails(1, REFUSAL);
    minion.write("grains", &format!("{list}\nbroken: ["));
    call().fails(1, "grains, line");
    minion.write("grains", "");
    for pillar in [list, &format!("master: {{{list}}}")] {
        set_pillar(&files, pillar);
        call().fails(1, REFUSAL);
    }
    set_pillar(&files, &format!("{list}\na: {{{{ typo }}}}"));
    call().fails(1, "cannot tell whether this is permitted");
    assert!(!files.path("touched").exists());

    set_pillar(&files, list);
    minion.write("minion.d/test.conf", "cmd_blacklist_glob: []");
    call().exits(0);
}

#[test]
fn a_grain_program_that_breaks_keeps_its_blackout() {
    let master = Master::new("");
    let script = format!("#!/bin/sh\ncat {}\n", master.path("json").display());
    master.write("files/_grains/guard", script);
    master.write("json", r#"{"minion_blackout": true}"#);
    let _daemon = master.start();
    let mut minion = Minion::ours(&master, "web1", "");
    master.ask("web1 saltutil.sync_grains").exits(0);
    master.write("json", "{");
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    minion.process().comes_to_say("'guard' stays as it was");
    let is_blacked_out = || master.ask("web1 test.ping").exits(1).shows(BLACKOUT);
    is_blacked_out();
    restart(&mut minion);
    is_blacked_out();

    let programs = minion.path("cache/salt-rs/extensions/grains");
    fs::rename(&programs, minion.path("aside")).unwrap();
    symlink(&programs, &programs).unwrap();
    restart(&mut minion);
    is_blacked_out();
    fs::remove_file(&programs).unwrap();
    fs::rename(minion.path("aside"), &programs).unwrap();

    minion.write("cache/salt-rs/grain-guards/guard", "damaged");
    minion.call("cmd.run uname").fails(1, REFUSAL);
    master.write("json", "{}");
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    master.write("json", "{");
    minion.call("cmd.run uname").exits(0);
}

#[test]
fn mine_functions_wait_for_the_end_of_a_blackout() {
    let master = Master::new("");
    let ran = master.path("ran");
    set_pillar(&master, "minion_blackout: True");
    let _daemon = master.start();
    let settings = format!(
        "log_level: debug\nmine_functions: {{cmd.run: ['touch {}']}}",
        ran.display()
    );
    let minion = Minion::ours(&master, "web1", &settings);
    minion.process().comes_to_say("the mine is not updated");
    assert!(!ran.exists());

    set_pillar(&master, "");
    master.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    master.comes_to("run mine.get web1 cmd.run", r#"{"web1": ""}"#);
}

#[test]
fn a_broken_pillar_does_not_widen_who_sees_a_mine_result() {
    let master = Master::new("");
    master.write("pillars/top.sls", "base: {'*': [functions, audience]}");
    master.write(
        "pillars/functions.sls",
        "mine_functions: {test.echo: {text: secret}, test.true: []}",
    );
    master.write(
        "pillars/audience.sls",
        "mine_functions: {test.echo: {allow_tgt: 'db*'}}",
    );
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "mine_enabled: False");
    minion.call("mine.update").gives("true");
    minion.call("mine.delete test.true").gives("true");

    master.write("pillars/audience.sls", "{{ typo }}");
    minion
        .call("mine.update")
        .exits(1)
        .shows("'test.echo' is left out: its allow_tgt has changed");
    minion.call("mine.get web1 test.echo").gives("{}");
    minion.call("mine.get web1 test.true").gives(ANSWERS);
}

#[test]
fn a_refresh_by_a_call_reaches_the_daemon() {
    let master = Master::new("");
    let _daemon = master.start();
    let minion = Minion::ours(&master, "web1", "");
    set_pillar(&master, "minion_blackout: True");
    minion.call("saltutil.refresh_pillar").gives("true");
    eventually(|| Some(master.ask("web1 test.ping")).filter(|run| !run.stdout.contains(BLACKOUT)));
}

#[test]
fn each_masters_pillar_guards_its_own_jobs() {
    let (masters, settings) = two_masters("");
    let [first, second] = &masters;
    set_pillar(first, "minion_blackout: True");
    let _daemons = masters.each_ref().map(Master::start);
    let _minion = Minion::ours(first, "web1", &settings);
    second.comes_to("web1 saltutil.refresh_pillar", ANSWERS);
    second.ask("web1 test.ping").answers(ANSWERS);
    eventually(|| Some(first.ask("web1 test.ping")).filter(|run| !run.stdout.contains(BLACKOUT)));

    set_pillar(first, "");
    second.ask("web1 saltutil.refresh_pillar").answers(ANSWERS);
    first.ask("web1 test.ping").answers(ANSWERS);
}

#[test]
fn a_link_that_leads_nowhere_is_not_an_absent_file() {
    let master = Master::new("auto_accept: True");
    let _daemon = master.start();
    let minion = Minion::new(&master, None, "web1", "");
    minion.write("pki/minion.pem", &key_pair(1).to_pem().unwrap());
    for name in ["grains", "pki/minion_master.pub"] {
        symlink("gone", minion.path(name)).unwrap();
        let call = minion.call("cmd.run uname").says(name);
        assert_ne!(call.status, Some(0), "{name}");
        fs::remove_file(minion.path(name)).unwrap();
    }
    minion.call("cmd.run uname").exits(0);
}
