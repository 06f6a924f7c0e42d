//! What a minion is sent when part of its pillar fails.

use std::os::unix::fs::symlink;

use crate::support::{Impostor, Master};

const GUARD: &str = "minion_blackout: True";

/// Asserts that `web1` is sent `rendered`, and then `_errors`.
#[track_caller]
fn assert_sent(master: &Master, rendered: &str) {
    let _daemon = master.start();
    let answer = Impostor::enrol(master, "web1", 1).ask("_pillar", "grains: {}");
    let start = format!("{{{rendered}, '_errors': [");
    assert!(answer.starts_with(&start), "{answer}");
}

fn with_files(settings: &str, files: &[(&str, &str)]) -> Master {
    let master = Master::new(settings);
    master.write("pillars/guard.sls", GUARD);
    for (name, text) in files {
        master.write(&format!("pillars/{name}.sls"), text);
    }
    master
}

#[test]
fn a_failed_file_spares_the_others() {
    let master = with_files(
        "",
        &[
            (
                "top",
                "base: {'*': [typo, absent, list, 'none.*', parent, odd, 'gu*']}",
            ),
            ("typo", "lost: {{ typo }}"),
            ("list", "- a"),
            ("parent", "include: [typo, absent, 7, child]\nparent: 1"),
            ("child", "child: 1"),
            ("odd", "include: child\nodd: 1"),
        ],
    );
    symlink("spin", master.path("pillars/spin")).unwrap();
    assert_sent(
        &master,
        "'child': 1, 'parent': 1, 'odd': 1, 'minion_blackout': True",
    );
}

#[test]
fn a_failed_part_of_a_top_file_spares_the_others() {
    let top = "include: [broken]\nbase: {'a and': [x], 'b': text, '*': [guard]}\nother: 1";
    let master = with_files("", &[("top", top), ("broken", "{{ typo }}")]);
    assert_sent(&master, "'minion_blackout': True");
}

#[test]
fn commands_run_after_a_failed_top_file_or_command() {
    let commands = format!(
        "ext_pillar: [cmd_json: /absent, cmd_yaml: 'echo a: 1; exit 3', cmd_yaml: 'echo {GUARD}']"
    );
    let master = with_files(&commands, &[("top", "{{ typo }}")]);
    assert_sent(&master, "'a': 1, 'minion_blackout': True");
}

#[test]
fn files_render_after_a_command_that_hung() {
    let settings =
        "pillar_timeout: 1\next_pillar_first: True\next_pillar: [cmd_json: /bin/sleep 600]";
    let master = with_files(settings, &[("top", "base: {'*': [guard]}")]);
    assert_sent(&master, "'minion_blackout': True");
}

#[test]
fn a_message_that_gpg_cannot_read_spares_the_rest_of_its_file() {
    let message = "-----BEGIN PGP MESSAGE----- x -----END PGP MESSAGE-----";
    let master = Master::new("");
    master.give_all(&format!("#!yaml|gpg\nkey: '{message}'\n{GUARD}"));
    assert_sent(
        &master,
        &format!("'key': '{message}', 'minion_blackout': True"),
    );
}

#[test]
fn a_guard_outside_the_tags_of_a_failed_file_holds() {
    for text in [
        format!("lost: 1\n{GUARD}\nkey: {{{{ salt['vault.read']('a') }}}}"),
        "include: [guard]\nkey: {{ salt['vault.read']('a') }}".into(),
        format!("{GUARD}\n{{% profile as 'x' %}}a: 1{{% endprofile %}}"),
        "include:\n{% if a %}\n- b\n{% endif %}\n- {{ c }}\n- guard".into(),
    ] {
        let master = with_files("", &[("top", "base: {'*': [own]}"), ("own", &text)]);
        assert_sent(&master, "'minion_blackout': True");
    }
}
