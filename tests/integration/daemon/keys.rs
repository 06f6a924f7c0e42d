//! `salt-rs key`, with no daemon.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use salt_rs_model::HashType;

use crate::support::{Layout, Master, Python, Run, key_pair};

fn with_keys() -> Master {
    let master = Master::new("");
    for (number, path) in [
        "minions/db1",
        "minions_denied/db1",
        "minions_pre/web1",
        "minions_pre/web2",
        "minions_rejected/bad",
    ]
    .into_iter()
    .enumerate()
    {
        master.write(
            &format!("pki/{path}"),
            key_pair(number % 4).public().to_pem(),
        );
    }
    master
}

fn typing(master: &Master, arguments: &[&str], input: &str) -> Run {
    master.write("input", input);
    Run::of(
        master
            .command(arguments)
            .stdin(File::open(master.path("input")).unwrap()),
    )
}

#[test]
#[ignore = "needs Python Salt"]
fn prints_what_salt_key_prints() {
    let [ours, theirs] = [(); 2].map(|()| with_keys());
    Python::Salt3006.ask("salt-key", &theirs, "-L");
    let lines = "-L|-l acc|-l un|-L --force-color|-f web*|-p db1|-f nope|-y -a nope|-y -r web2|-y -a bad,web1 --include-rejected|-y -d db1|-L";
    for line in lines.split('|') {
        let words = Vec::from_iter(line.split(' '));
        let expected = Run::of(
            Python::Salt3006
                .program("salt-key")
                .arg("-c")
                .arg(theirs.path(""))
                .args(&words),
        );
        assert_eq!(
            ours.run(&[&["key"], &words[..]].concat()).stdout.trim_end(),
            expected.stdout.trim_end(),
            "{line}"
        );
    }
    for line in ["-L", "-f web1"] {
        assert_eq!(
            ours.ask(&format!("key {line}")).json(),
            Python::Salt3006.ask("salt-key", &theirs, line)
        );
    }
}

#[test]
fn nothing_changes_without_a_yes() {
    let master = with_keys();
    let pending = || {
        master.ask("key -l pre").json()["minions_pre"]
            .as_array()
            .unwrap()
            .len()
    };
    typing(&master, &["key", "-A"], "n\n")
        .exits(0)
        .shows("web2\nProceed? [n/Y] ");
    typing(&master, &["key", "-D"], "\n")
        .exits(0)
        .shows("Proceed? [N/y] ");
    typing(&master, &["key", "-A"], "")
        .exits(1)
        .says("nothing was changed");
    assert_eq!(pending(), 2);
    typing(&master, &["key", "-a", "web1"], "\r\n")
        .exits(0)
        .shows("Key for minion web1 accepted.");
    master
        .ask("key -y -a web2")
        .exits(0)
        .prints(r#"{"minions_pre": ["web2"]}"#)
        .says("web2 accepted");
    assert_eq!(pending(), 0);
}

/// Runs `key` up to its prompt, does `meanwhile`, and then says yes.
fn agreeing_after(master: &Master, line: &str, meanwhile: impl FnOnce()) -> Run {
    let mut command = master.command(&Vec::from_iter(line.split(' ')));
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut process = command.spawn().unwrap();
    let mut shown = Vec::new();
    while !shown.ends_with(b"] ") {
        let mut byte = [0];
        process
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut byte)
            .unwrap();
        shown.extend(byte);
    }
    meanwhile();
    process.stdin.take().unwrap().write_all(b"y\n").unwrap();
    let output = process.wait_with_output().unwrap();
    Run {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn fingerprint(key: usize) -> String {
    key_pair(key).public().fingerprint(HashType::SHA256)
}

#[test]
fn a_key_that_is_accepted_while_the_prompt_waits_is_not_called_deleted_or_rejected() {
    for (line, done) in [("key -d web*", "deleted"), ("key -r web*", "rejected")] {
        let master = with_keys();
        let accept = || _ = master.run(&["key", "-y", "-a", "web1"]).exits(0);
        agreeing_after(&master, line, accept)
            .exits(1)
            .prints(&format!("Key for minion web2 {done}."))
            .says("the keys of web1 changed after they were listed");
        master.ask("web*").answers(r#"["web1"]"#);
    }
    let master = with_keys();
    let pre_seed = || master.write("pki/minions/web1", key_pair(4).public().to_pem());
    agreeing_after(&master, "key -d web1", pre_seed).fails(1, "changed after");
}

#[test]
fn only_the_key_that_was_shown_is_changed() {
    for (line, replaced) in [
        ("key -a db1 --only denied", "minions_denied/db1"),
        ("key -a db1 --only denied", "minions/db1"),
        ("key -a db1 --only denied", "minions_rejected/db1"),
        ("key -a web1", "minions_pre/web1"),
        ("key -d db1 --only accepted", "minions/db1"),
    ] {
        let master = with_keys();
        let mut before = None;
        let run = agreeing_after(&master, line, || {
            master.write(&format!("pki/{replaced}"), key_pair(4).public().to_pem());
            before = Some(master.ask("key -F").stdout);
        });
        assert_eq!(
            run.stderr.contains(&fingerprint(1)),
            line.ends_with("denied")
        );
        run.fails(1, "changed after they were listed");
        assert_eq!(Some(master.ask("key -F").stdout), before, "{line}");
    }
}

#[test]
fn the_suggested_command_accepts_only_the_fingerprint_beside_it() {
    let master = with_keys();
    let advice = master.run(&["key", "-f", "db1"]).stderr;
    let (_, command) = advice
        .split_once("To use the denied key: salt-rs ")
        .unwrap();
    let command = format!("{} -y", command.trim());
    master.write("pki/minions_denied/db1", key_pair(4).public().to_pem());
    master.ask(&command).fails(2, "nothing was changed");
    assert_eq!(
        master.ask("key -f db1").json()["minions"]["db1"],
        fingerprint(0)
    );
    master.write("pki/minions_denied/db1", key_pair(1).public().to_pem());
    master.ask(&command).exits(0);
    assert_eq!(
        master.ask("key -f db1").json()["minions"]["db1"],
        fingerprint(1)
    );
}

#[test]
fn a_glob_that_matches_nothing_fails_except_under_salts_name() {
    let master = with_keys();
    master
        .run(&["key", "-y", "-a", "db1"])
        .exits(2)
        .prints("The key glob 'db1' does not match any unaccepted keys.");
    master.run(&["key", "-l", "nonsense"]).exits(64);
    symlink(env!("CARGO_BIN_EXE_salt-rs"), master.path("salt-key")).unwrap();
    Run::of(&mut master.command_of(&master.path("salt-key"), &["-y", "-d", "nope"])).exits(0);
}

fn only_losing_an_accepted_key_purges(master: &Master) {
    for layout in Layout::BOTH {
        master.wipe();
        master.enrol_three(layout);
        let cached = || {
            Vec::from_iter(
                master
                    .ask("run cache.mine")
                    .json()
                    .as_object()
                    .unwrap()
                    .keys()
                    .cloned(),
            )
            .join(" ")
        };
        // Another master has accepted db1, and here it is only pending.
        fs::remove_file(master.path("pki/minions/db1")).unwrap();
        master.write("pki/minions_pre/db1", "key");
        master.write("pki/minions_denied/web1", "key");
        master.run(&["key", "-y", "-d", "db1"]).exits(0);
        master
            .run(&["key", "-y", "-d", "web1", "--only", "denied"])
            .exits(0);
        master.ask("*").answers(r#"["web1", "web10"]"#);
        assert_eq!(cached(), "db1 web1 web10");
        master.run(&["key", "-y", "-d", "web1"]).exits(0);
        master
            .run(&["key", "-y", "-d", "web10", "--preserve-minions=True"])
            .exits(0);
        assert_eq!(cached(), "db1 web10");
    }
}
on_every_backend!(only_losing_an_accepted_key_purges);

#[test]
fn a_denied_copy_of_the_accepted_key_is_called_harmless() {
    let master = with_keys();
    master.write(
        "pki/minions_denied/db1",
        key_pair(0).public().to_pem().trim(),
    );
    master
        .run(&["key", "-f", "db1"])
        .exits(0)
        .says("They are one key");
    master
        .run(&["key", "-f", "web1"])
        .exits(0)
        .never_says("db1");
}

#[test]
fn a_file_that_is_no_key_is_not_accepted_and_cannot_drive_the_terminal() {
    let master = with_keys();
    master.write(
        "pki/minions_pre/x\x1b[2J\nAccepted Keys:",
        "\x1b]0;title\x07",
    );
    for flag in ["-L", "-P", "-F"] {
        master
            .run(&["key", flag])
            .exits(0)
            .shows("x?[2J?Accepted Keys:")
            .never_says("\x1b");
    }
    master
        .run(&["key", "-y", "-a", "x*"])
        .exits(69)
        .says("it is not an RSA key")
        .never_says("\x1b");
}

#[test]
fn a_generated_pair_is_private_and_never_replaces_one() {
    let master = Master::new("");
    let dir = format!("--gen-keys-dir={}", master.path("new").display());
    let made = master
        .ask(&format!("key --gen-keys=web1 {dir}"))
        .exits(0)
        .json();
    assert_eq!(
        master
            .path("new/web1.pem")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o400
    );
    master
        .ask(&format!("key --gen-keys=web1 {dir}"))
        .fails(1, "exists");
    master
        .ask(&format!("key --gen-keys=../web1 {dir}"))
        .fails(64, "not a minion id");
    fs::copy(master.path("new/web1.pub"), master.path("pki/minions/web1")).unwrap();
    assert_eq!(
        master.ask("key -f web1").json()["minions"]["web1"],
        made["return"]
    );
}
