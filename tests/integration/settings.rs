//! No setting is ignored without a word: the table of settings, `check`, and flags from the config.

use std::fs;
use std::os::unix::fs::symlink;

use salt_rs_settings::{Role, class_of};
use serde_json::json;

use crate::support::{Layout, Master, Minion, Python, Run, key_pair, packed};

/// `text` as Windows PowerShell saves it.
pub(crate) fn utf16(text: &str) -> Vec<u8> {
    let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
    units.flat_map(u16::to_le_bytes).collect()
}

#[test]
#[ignore = "needs Python Salt"]
fn every_setting_of_salt_has_a_class_and_no_default_stops_a_daemon() {
    for python in [Python::Salt3006, Python::Salt3007, Python::Salt3008] {
        let salt = python.script("settings.py", &[]).json();
        for (group, roles) in [
            ("master", &[Role::Master][..]),
            ("minion", &[Role::Minion]),
            ("either", &[Role::Master, Role::Minion]),
        ] {
            let names = salt["names"][group].as_array().unwrap();
            assert!(names.len() > 200, "{python:?} has only {names:?}");
            let names = names.iter().map(|name| name.as_str().unwrap());
            let lacking = names.filter(|name| roles.iter().all(|r| class_of(name, *r).is_none()));
            assert_eq!(Vec::from_iter(lacking), [""; 0], "{python:?}, {group}");
        }

        let master = Master::new("");
        let minion = Minion::new(&master, None, "web1", "");
        master.set(&fs::read_to_string(master.path("master")).unwrap());
        master.set("user:");
        master.write("master", salt["defaults"]["master"].to_string());
        let check = master.ask("check");
        assert_eq!(
            names_in(listed(&check, "unsupported settings")),
            ["runner_returns"]
        );
        assert_eq!(listed(&check, "unknown settings"), [""; 0]);
        master.set("ignore_unsupported: [runner_returns]");
        let log = master.start().stop().says("running without runner_returns");
        assert_eq!(log.stderr.matches("WARNING").count(), 1, "{log:?}");

        fs::rename(minion.path("minion"), minion.path("minion.d/own.conf")).unwrap();
        minion.write("minion", &salt["defaults"]["minion"].to_string());
        minion.write(
            "minion.d/z.conf",
            "ignore_unsupported: [enable_gpu_grains, pillar_mask_output]",
        );
        check_minion(&minion).answers(r#"{"summary": "0 unsupported settings"}"#);
        minion.call("--local test.ping").exits(0);
    }
}

fn check_minion(minion: &Minion) -> Run {
    Run::of((minion.command("check")).args(["--minion", "--out=json", "--out-indent=-1"]))
}

/// What `check` lists under `section`, without the file and line of each.
fn listed(run: &Run, section: &str) -> Vec<String> {
    let report = run.json();
    let lines = report[section].as_array().into_iter().flatten();
    let without_place = |line: &str| match line.split_once(", line ") {
        Some((_, rest)) => rest.split_once(": ").unwrap().1.into(),
        None => line.to_owned(),
    };
    lines
        .map(|line| without_place(line.as_str().unwrap()))
        .collect()
}

fn names_in(lines: Vec<String>) -> Vec<String> {
    let mut names = Vec::from_iter(
        lines
            .iter()
            .map(|line| line.split(':').next().unwrap().into()),
    );
    names.sort_unstable();
    names
}

#[test]
fn what_is_only_missing_is_named_and_the_master_starts() {
    let master = Master::new(
        "rest_cherrypy: {port: 8000, ssl_key: hunter2}\nrunner_dirs: [/srv/runners]\n\
         auto_acept: True\nour_own_thing: hunter2\nworker_threads: 9\nmine_interval: 5",
    );
    let check = master.ask("check").exits(1).never_says("hunter2");
    assert_eq!(
        names_in(listed(&check, "unsupported settings")),
        ["rest_cherrypy", "runner_dirs"]
    );
    let unknown = [
        "auto_acept: not a known setting; the nearest is auto_accept",
        "our_own_thing: not a known setting",
    ];
    assert_eq!(listed(&check, "unknown settings"), unknown);
    check.shows("2 unsupported settings");
    let log = master.start().stop().never_says("hunter2");
    (log.says("rest_cherrypy: salt-rs does not").says(unknown[0])).never_says("worker_threads");

    master.set("ignore_unsupported: [rest_cherrypy, runner_dirs, our_own_thing]");
    assert_eq!(
        listed(&master.ask("check").exits(0), "unknown settings"),
        unknown[..1]
    );
}

#[test]
fn a_refused_setting_counts_only_when_it_is_in_use() {
    let master = Master::new(
        "syndic_master: masterofmasters\nssl: None\nreactor: []\nenable_ssh_minions: 'no'\n\
         fileserver_backend: roots\nmetrics: {enabled: False, exporter: x}\noutput_file: None\n\
         schedule: {enabled: True, __own: {function: x}}",
    );
    master.ask("check").exits(0).shows("0 unsupported settings");
    master.set(
        "syndic_master: top\nenable_ssh_minions: True\nfileserver_backend: [{a: b}]\n\
         metrics: {enabled: True}\nschedule: {backup: {function: x}}\npillar_opts: True",
    );
    assert_eq!(
        names_in(listed(
            &master.ask("check").exits(1),
            "unsupported settings"
        )),
        [
            "enable_ssh_minions",
            "fileserver_backend",
            "metrics",
            "pillar_opts",
            "schedule",
            "syndic_master"
        ]
    );
    master
        .run(&["master"])
        .fails(78, "enable_ssh_minions: salt-rs does not support");
}

#[test]
fn check_names_whatever_would_stop_the_master_beside_the_rest() {
    for bad in [
        "autoreject_file: missing",
        "batch: lots",
        "batch_safe_size: abc",
        "cache: etcd",
        "ext_pillar: [nonsense]",
        "file_ignore_regex: ['(']",
        "jinja_env: {line_statement_prefix: '%'}",
        "key_pass: sdb://vault/hunter2",
        "keys.cache_driver: mmap_key",
        "log_file: udp://loghost:514",
        "transport: ws",
        "user: no-such-user",
    ] {
        let master = Master::new("open_mode: True");
        let check = master.set(bad).ask("check").exits(1).never_says("hunter2");
        let mut expected = [bad.split(':').next().unwrap(), "open_mode"];
        expected.sort_unstable();
        assert_eq!(names_in(listed(&check, "unsupported settings")), expected);
    }
    let master = Master::new("open_mode: True");
    master.write("pki/minions_pre", "a file in place of a folder");
    master
        .ask("check")
        .fails(69, "open_mode: salt-rs does not support");
}

#[test]
fn check_names_a_schedule_or_beacons_in_pillar() {
    let master = Master::new("");
    let pillar = "{schedule: {backup: {function: cmd.run}}, beacons: {}}";
    master.write("pillars/top.sls", "base: {'*': [all]}");
    master.write("pillars/all.sls", pillar);
    let minions = [("ours", "saltrsversion: 1"), ("python", "os: Debian")];
    master.enrol(
        Layout::Salt3008,
        &minions.map(|(id, grains)| (id.into(), packed(grains), packed(pillar))),
    );
    let finding =
        "the pillar has 'schedule', and salt-rs does not support the scheduler without Python Salt";
    let report = master.ask("check").exits(1).json();
    assert_eq!(
        report["unsupported settings in pillar"],
        json!({finding: ["ours"]})
    );
    let report = master.ask("check python").exits(0).json();
    assert_eq!(
        report["must stay Python minions"],
        json!({finding: ["python"]})
    );
    (master.set("ignore_unsupported: [schedule]").ask("check")).exits(0);
}

#[test]
fn a_minions_settings_are_checked_and_logged() {
    let master = Master::new("auto_accept: True");
    let mut minion = Minion::new(&master, None, "web1", "cache_jobs: True\nmaster_fingr: ab");
    let check = check_minion(&minion).exits(1);
    assert_eq!(
        names_in(listed(&check, "unsupported settings")),
        ["cache_jobs"]
    );
    check.shows("the nearest is master_finger");
    (minion.call("--local test.ping").exits(0).says("cache_jobs")).never_says("master_fingr");
    minion.write("pki/minion.pem", &key_pair(1).to_pem().unwrap());
    minion.start();
    minion
        .process()
        .comes_to_say("the nearest is master_finger");

    for guard in ["grains_dirs: [a]", "pass_to_ext_pillars: [a]"] {
        minion.write("minion.d/test.conf", guard);
        let name = guard.split(':').next().unwrap();
        minion.call("--local test.ping").fails(78, name);
    }
    minion.write(
        "minion.d/test.conf",
        "enable_lspci: False\nenable_gpu_grains: False\npillar_mask_output: True",
    );
    assert_eq!(
        names_in(listed(&check_minion(&minion), "unsupported settings")),
        ["enable_lspci", "pillar_mask_output"]
    );
    for bad in [
        "mine_interval: often",
        "transport: ws",
        "master_port: 99999",
        "keysize: 5",
        "signing_algorithm: X",
        "retcode_passthrough: perhaps",
        "user: no-such-user",
        "ext_pillar: [{mysql: [a]}]\nfile_client: local",
    ] {
        minion.write("minion.d/test.conf", &format!("{bad}\ncache_jobs: False"));
        let found = names_in(listed(
            &check_minion(&minion).exits(1),
            "unsupported settings",
        ));
        assert_eq!(found, [bad.split(':').next().unwrap()]);
    }
}

#[test]
fn the_config_fills_the_flags_of_a_job() {
    let master = Master::new("timeout: 60");
    let _daemon = master.start();
    let _minions = ["web1", "web2"].map(|id| Minion::ours(&master, id, ""));
    let with = |settings: &str, line: &str| {
        master.write("master.d/flags.conf", settings);
        master.ask(line)
    };
    let one_at_a_time = "Executing run on ['web1']";

    let careful = "batch_safe_limit: 2\nbatch_safe_size: 1";
    with(careful, "* test.ping")
        .exits(0)
        .says("Too many minions")
        .says(one_at_a_time);
    with(careful, "web1 test.ping").answers(r#"{"web1": true}"#);
    with(careful, "* test.ping --batch-safe-size 8").says("Executing run on ['web1', 'web2']");
    with(careful, "* test.ping --batch-safe-limit 0").never_says("Executing run");
    with(careful, "* test.ping --async").fails(64, "at least 2 minions");
    with("batch: 50%", "* test.ping")
        .exits(0)
        .says(one_at_a_time);
    with("batch: 1", "* test.ping --async").fails(78, "flags.conf, line 1: batch: --async");
    with("batch: some", "* test.ping").fails(78, "batch: expected a number");
    with("failhard: True", "* test.retcode 3 -b 1")
        .exits(1)
        .says("not sent to web2");

    master.write("master.d/flags.conf", "batch_wait: 86400");
    let mut waiting = master.spawn(&["*", "test.echo", "first", "-b", "1"]);
    waiting.comes_to_say("first");
    master
        .ask("* test.ping -b 1 --batch-wait 0")
        .exits(0)
        .shows("web2");
    assert!(!waiting.has_ended() && !waiting.stdout().contains("web2"));

    with("static: True", "* test.ping").answers(r#"{"web1": true, "web2": true}"#);
    with("async: True", "* test.ping").exits(0).shows("jid");
    assert_eq!(
        with("subset: 1", "* test.ping")
            .exits(0)
            .stdout
            .lines()
            .count(),
        1
    );
    with("preview_target: True", "* test.ping").answers(r#"["web1", "web2"]"#);
    with("delimiter: '|'", "-G id|web1 test.ping").answers(r#"{"web1": true}"#);
    with("delimiter: '|'", "-G id:web1 --delimiter :").answers(r#"["web1"]"#);
    with("no_parse: [n]", "web1 test.arg n=007 m=007")
        .shows(r#""n": "007""#)
        .shows(r#""m": 7"#);
    with("args_separator: +", "web1 test.ping,test.echo + a,b").shows(r#""test.echo": "a,b""#);
    with("verbose: True", "web1 test.ping").says("Executing job with jid");
    with("return: [mysql, slack]", "web1 test.ping")
        .exits(1)
        .shows("returner");
    let jid = &with("metadata: {ticket: 7}", "web1 test.ping --async").json()["jid"];
    with("", &format!("run jobs.list_job {}", jid.as_str().unwrap())).shows(r#"{"ticket": 7}"#);
    master.accept("ghost");
    with("show_timeout: False", "ghost test.ping -t 1")
        .exits(0)
        .never_says("ghost");
}

#[test]
fn the_config_fills_the_flags_of_run_key_and_call() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    let with = |settings: &str, line: &str| {
        master.write("master.d/flags.conf", settings);
        master.run(&Vec::from_iter(line.split(' ')))
    };
    with("quiet: True", "run cache.grains *").answers("");
    with("no_parse: data", "run cache.store a b data=007").fails(78, "would change data");
    with("no_parse: data", "run cache.store a b data=text").exits(0);
    with("force_color: True", "db1").shows("\x1b[");
    with("force_color: True", "db1 --no-color").answers("- db1");
    let to_file = format!(
        "output_file: {}\noutput_file_append: True",
        master.path("out").display()
    );
    for id in ["db1", "web1"] {
        with(&to_file, id).answers("");
    }
    assert_eq!(
        fs::read_to_string(master.path("out")).unwrap(),
        "- db1\n- web1\n"
    );

    with("'yes': True\npreserve_minions: True", "key -d db1")
        .exits(0)
        .shows("db1 deleted");
    with("", "run cache.pillar").shows("db1");
    with("include_accepted: True", "key -y -r web1")
        .exits(0)
        .shows("web1 rejected");
    with("keysize: 100", "key --gen-keys new").fails(78, "keysize");
    with(
        &format!("gen_keys_dir: {}", master.path("made").display()),
        "key --gen-keys new",
    )
    .exits(0);
    assert!(master.path("made/new.pem").exists());
    with(
        "rotate_aes_key: False",
        "key -y -d web10 --rotate-aes-key=True",
    )
    .fails(64, "rotate_aes_key");

    let settings = "local: True\nretcode_passthrough: True\nprint_metadata: True\nno_parse: [n]";
    let minion = Minion::new(&master, None, "web1", settings);
    minion.call("test.retcode 7").exits(7).shows("fun_args");
    minion
        .call("test.arg n=007")
        .exits(0)
        .shows(r#""n": "007""#);
    minion.write("minion.d/z.conf", "no_parse:");
    let mut call = minion.command("call");
    call.env("SALT_NO_PARSE", "m, k");
    Run::of(call.args(["test.arg", "k=007", "--out=json"])).shows(r#""k": "007""#);
}

#[test]
fn a_users_saltrc_is_obeyed_and_a_saltfile_is_refused() {
    let master = Master::new("");
    master.accept("web1");
    let at_home = |line: &str| {
        let mut command = master.command(&Vec::from_iter(line.split(' ')));
        Run::of(
            command
                .env("HOME", master.path("home"))
                .current_dir(master.path("files")),
        )
    };
    master.write("home/.saltrc", "output: json\noutput_indent: -1");
    master.write("files/Saltfile", "salt-ssh: {config_dir: x}");
    at_home("*").answers(r#"["web1"]"#);
    master.write("home/.config/salt/saltrc", "output: raw");
    at_home("*").answers("['web1']");

    master.write(
        "files/Saltfile",
        "salt: {batch_safe_limit: 2}\nsalt-call: {local: True}",
    );
    at_home("* test.ping").fails(
        78,
        "Saltfile, line 1: salt: salt-rs does not support a Saltfile",
    );
    at_home("call --local test.ping").fails(78, "Saltfile, line 2: salt-call:");
    at_home("key -l acc").exits(0);
    master.set("ignore_unsupported: [saltfile]");
    at_home("*").exits(0);
}

#[test]
fn a_config_is_read_however_it_was_saved_or_else_is_an_error() {
    let master = Master::new("include: more");
    master.accept("web1");
    master.write(
        "master.d/groups.conf",
        utf16("nodegroups:\r\n  café: web*\r\n"),
    );
    master.write("more", "\u{feff}output: raw\r\n");
    master.run(&["-N", "café"]).answers("['web1']");
    master.write("more", b"# caf\xe9");
    master
        .run(&["*"])
        .fails(78, "more: cannot read it: it is not valid UTF-8");

    for name in ["master.d", "master"] {
        let master = Master::new("");
        fs::rename(master.path(name), master.path("former")).unwrap();
        symlink("unmounted", master.path(name)).unwrap();
        master
            .run(&["*"])
            .fails(78, &format!("{name}: cannot read it"));
    }
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_salt-rs"));
    command
        .env_clear()
        .env("SALT_MASTER_CONFIG", master.path("none"));
    Run::of(command.arg("*")).fails(78, "SALT_MASTER_CONFIG names");
}
