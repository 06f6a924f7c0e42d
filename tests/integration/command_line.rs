//! Flags, names, output and config errors.

use std::io::Read;
use std::process::{Command, Stdio};

use crate::support::{Layout, Master, Run, packed};

fn three() -> Master {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    master
}

#[test]
fn a_preview_runs_nothing_whatever_else_is_given() {
    let master = three();
    master
        .ask("db* cmd.run reboot --preview-target --static -b 10% -t 5 -v --async")
        .answers(r#"["db1"]"#);
    master
        .ask("db* test.ping")
        .fails(69, "the master is not running");
    master
        .ask("--preview-target run cache.clear_all *")
        .fails(64, "use -L run");
    assert_eq!(master.dump().len(), 9);
}

#[test]
fn no_match_is_exit_2_with_data_alone_on_stdout() {
    let master = three();
    master
        .run(&["nobody"])
        .exits(2)
        .prints("")
        .says("ERROR: No return received");
    master.ask("nobody").exits(2).prints("[]");
    master.run(&["nobody", "--out=quiet"]).exits(2).prints("");
}

#[test]
fn a_list_takes_commas_or_spaces() {
    let master = three();
    for list in ["db1,web1", "db1, web1", " db1  web1"] {
        master.run(&["-L", list]).answers("- db1\n- web1");
    }
}

#[test]
fn a_preview_obeys_the_delimiter() {
    let master = three();
    master.put("grains", "web1", packed("url: http://repo:80").into_bytes());
    master
        .ask("-G url|http://repo:* --delimiter=|")
        .answers(r#"["web1"]"#);
    master
        .ask("-J role=>d. --delimiter =>")
        .answers(r#"["db1"]"#);
    master
        .ask("-C G@os:Rocky --delimiter=|")
        .exits(0)
        .says("does not reach into a compound");
    master
        .ask("-G a:b --delimiter=")
        .fails(64, "the delimiter is empty");
}

#[test]
fn a_minion_named_like_a_command_is_reached_with_a_flag() {
    let master = Master::new("");
    for name in ["run", "master", "key", "completions"] {
        master.accept(name);
        master.run(&["-L", name]).answers(&format!("- {name}"));
        master
            .run(&[name, "test.ping"])
            .fails(64, &format!("use -L {name}"));
    }
}

#[test]
fn after_the_target_no_word_is_a_command() {
    let master = three();
    for word in [
        "master",
        "key",
        "run",
        "check",
        "call",
        "minion",
        "completions",
    ] {
        for line in [
            "db1 WORD",
            "db1 test.echo WORD",
            "db1 test.arg a WORD -t 5 WORD",
            "db1 -t 5 WORD",
            "--metadata WORD db1 test.echo -v WORD",
            "-G os:Rocky test.echo WORD",
        ] {
            let line = line.replace("WORD", word);
            master.ask(&line).fails(69, "the master is not running");
            (master.ask(&format!("{line} --preview-target"))).answers(r#"["db1"]"#);
        }
        master
            .ask(&format!("-L {word} test.echo {word}"))
            .fails(69, "the master is not running");
    }
    master.ask("db1 test.echo key -y").fails(64, "'-y'");
    master.run(&["db1", "--version"]).shows("salt-rs ");
}

#[test]
fn links_take_salts_names() {
    let master = three();
    let run = |name: &str, arguments: &[&str]| {
        let _ = std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_salt-rs"), master.path(name));
        Run::of(&mut master.command_of(&master.path(name), arguments))
    };
    run("salt", &["--preview-target", "-G", "os:Rocky"]).answers("- db1");
    run("salt", &["db1"]).fails(64, "add --preview-target");
    run("salt", &["--preview-target", "run"]).exits(2);
    run("salt-run", &["cache.pillar", "db1", "--out", "txt"]).answers("db1: {'role': 'db'}");
    run("salt-key", &["-l", "acc"]).answers("Accepted Keys:\ndb1\nweb1\nweb10");
}

#[test]
fn bad_flags_are_exit_64() {
    let master = three();
    master.ask("--nope *").fails(64, "--nope");
    master.ask("-G -E a").fails(64, "cannot be used with");
    master
        .ask("--include-unknown run cache.clear_all *")
        .fails(64, "takes no target flags");
    master.ask("-G").fails(64, "a target is missing");
}

#[test]
fn help_has_examples_and_completions_work_in_bash() {
    let master = Master::new("");
    assert!(
        master
            .run(&["--help"])
            .exits(0)
            .stdout
            .contains("salt-rs -G 'os:Ubuntu'")
    );
    assert!(
        master
            .run(&["run", "--help"])
            .exits(0)
            .stdout
            .contains("cache.fetch bank key")
    );
    assert_eq!(
        master
            .run(&["run", "-d", "cache.clear_mine"])
            .stdout
            .lines()
            .count(),
        4
    );

    let script = master.run(&["completions", "bash"]).exits(0).stdout;
    let complete = r#"COMP_WORDS=(salt-rs run cache.mi); COMP_CWORD=2
        "$(complete -p salt-rs | sed 's/.* -F \([^ ]*\).*/\1/')" salt-rs cache.mi run
        echo "${COMPREPLY[@]}""#;
    Run::of(Command::new("bash").args(["-c", &(script + complete)]))
        .answers("cache.mine cache.migrate");
}

#[test]
fn nested_is_the_default_and_can_be_coloured() {
    let master = Master::new("");
    master.put(
        "b",
        "k",
        packed(r#"web1: {z: "one\n\ntwo\n", B: 2.5, l: [null, {k: v}]}"#).into_bytes(),
    );
    let expected = "\
web1:
    ----------
    B:
        2.5
    l:
        - None
        |_
          ----------
          k:
              v
    z:
        one
        \n        two";
    master
        .run(&["run", "cache.fetch", "b", "k"])
        .answers(expected);
    master
        .run(&["run", "cache.fetch", "b", "k", "--out=bogus"])
        .prints(expected)
        .says("Invalid outputter bogus");
    master
        .run(&["run", "cache.list", "b", "--force-color"])
        .answers("\x1b[0;32m- k\x1b[0;0m");
    master
        .set("output: yaml")
        .run(&["run", "cache.fetch", "b", "none"])
        .answers("{}");
}

/// What a terminal is sent, on stdout and stderr together.
pub(crate) fn on_a_terminal(mut command: Command) -> String {
    use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, Vec::new()).unwrap();
    let flags =
        rustix::fs::OFlags::WRONLY | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
    let terminal = || rustix::fs::open(&name, flags, rustix::fs::Mode::empty()).unwrap();
    command
        .env("TERM", "xterm")
        .stdout(terminal())
        .stderr(terminal());
    let mut process = command.spawn().unwrap();
    drop(command);
    let mut shown = Vec::new();
    // Linux ends the stream with an error, once the other side is closed.
    let _ = std::fs::File::from(screen).read_to_end(&mut shown);
    assert!(process.wait().unwrap().success());
    String::from_utf8(shown).unwrap()
}

#[test]
fn a_terminal_gets_colour_and_a_progress_bar() {
    let master = three();
    let show = |arguments| on_a_terminal(master.command(arguments));
    assert_eq!(show(&["db1"]), "\x1b[0;32m- db1\x1b[0;0m\r\n");
    assert_eq!(show(&["db1", "--no-color"]), "- db1\r\n");
    let migrate = ["run", "cache.migrate", "dst_driver=sqlite", "--quiet"];
    let shown = show(&migrate);
    assert!(
        shown.contains("copying [") && shown.contains("/9"),
        "{shown}"
    );
    master.run(&migrate).answers("");
}

#[test]
fn a_minion_cannot_send_escapes_to_the_terminal() {
    let master = Master::new("");
    master.accept("evil\x1b[2J");
    master.accept("web1");
    master.put(
        "grains",
        "web1",
        packed(r#"{"\e]0;x\a": "\u009b2J\u202eyes"}"#).into_bytes(),
    );
    let run = master
        .run(&["run", "cache.grains", "*"])
        .exits(0)
        .says("evil?[2J");
    run.never_says("\x1b")
        .never_says("\x07")
        .never_says("\u{9b}");
    for outputter in ["nested", "json", "table", "csv"] {
        master
            .run(&["run", "cache.grains", "web1", "--out", outputter])
            .exits(0)
            .never_says("\u{202e}");
    }
}

#[test]
fn output_can_go_to_a_file() {
    let master = three();
    let file = master.path("out").display().to_string();
    master.run(&["web1", "--out-file", &file]).answers("");
    master.run(&["db1", "--out-file", &file]).answers("");
    master
        .run(&["web10", "--out-file", &file, "--out-file-append"])
        .answers("");
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "- db1\n- web10\n");
    master
        .run(&["db1", "--out-file", &format!("{file}/x")])
        .fails(1, "cannot write");
}

#[test]
fn a_closed_pipe_is_not_a_failure() {
    let master = Master::new("");
    master.put(
        "b",
        "k",
        packed(&format!("[{}]", "word, ".repeat(100_000))).into_bytes(),
    );
    for outputter in ["--out=nested", "--out=json", "--out=yaml"] {
        let mut command = master.command(&["run", "cache.fetch", "b", "k", outputter]);
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        process.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert!(process.wait().unwrap().success(), "{outputter}");
    }
}

#[test]
fn bad_config_names_the_file_and_the_setting() {
    let cases = [
        ("cache: etcd", "line 1: cache: no backend is called 'etcd'"),
        (
            "cache: redis\ncache.redis.port: 70000",
            "line 2: cache.redis.port: expected a number",
        ),
        (
            "cache: redis\ncache.redis.host: redis://:hunter2@db",
            "line 2: cache.redis.host",
        ),
        (
            "cache: redis\ncache.redis.password: [hunter2]",
            "line 2: cache.redis.password",
        ),
        (
            "cache: redis\ncache.redis.cluster_mode: maybe",
            "line 2: cache.redis.cluster_mode",
        ),
        (
            "cache: consul\nconsul.host: a:hunter2@b",
            "line 2: consul.host",
        ),
        (
            "cache: consul\nconsul.prefix: a/../b",
            "line 2: consul.prefix",
        ),
        (
            "cache: consul\nconsul.token: sdb://vault/hunter2",
            "line 2: consul.token: sdb://",
        ),
        (
            "cache: consul\nconsul.scheme: https\nconsul.verify: /none",
            "line 3: consul.verify: cannot read",
        ),
        (
            "cache.layout: 2019",
            "line 1: cache.layout: expected one of auto, 3006, 3007, 3008",
        ),
        ("keys.cache_driver: mmap_key", "line 1: keys.cache_driver"),
        ("nodegroups: text", "line 1: nodegroups"),
        (
            "target_aliases: {a: 'b or'}",
            "line 1: target_aliases: 'a': nothing follows 'or'",
        ),
        ("a: 1\na: 2", "line 2, column 1: duplicate key 'a'"),
        ("a: \"hunter2", "line 1, column 4: unclosed quote"),
    ];
    for (settings, reason) in cases {
        let master = Master::new("");
        master
            .set(settings)
            .ask("*")
            .fails(78, &format!("master.d/000.conf, {reason}"))
            .never_says("hunter2");
    }
    let master = Master::new("");
    master
        .run(&["-c", "/no/such/dir", "*"])
        .fails(78, "/no/such/dir");
}
