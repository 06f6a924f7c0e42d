//! Functions, called with no master.

use std::fs;
use std::process::Command;

use super::masterless;
use crate::support::{Master, Run, eventually, key_pair};

#[test]
fn a_config_needs_only_file_client_and_file_roots() {
    let dir = Master::new("");
    let call = || Run::of(dir.command(&["call", "test.ping"]).env("PATH", ""));
    dir.write(
        "minion",
        "file_client: local\nfile_roots: {base: [/nowhere]}\n",
    );
    call().answers("local:\n    True");
    dir.write("minion", "\u{feff}file_client: local\r\n\r\n# Windows\r\nipc_mode: tcp\r\nmultiprocessing: False\r\nroot_dir: c:\\salt\r\npki_dir: /conf/pki/minion\r\n");
    call().answers("local:\n    True");

    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_salt-rs"), dir.path("salt-call")).unwrap();
    Run::of(&mut dir.command_of(
        &dir.path("salt-call"),
        &["--local", "test.echo", "hi", "--out=txt"],
    ))
    .answers("local: hi");
    dir.run(&["minion", "--log-file-level", "quiet"]).fails(
        78,
        "line 1: file_client: with no master a daemon has nothing to do",
    );
}

#[test]
fn mistakes_are_named_and_have_salts_statuses() {
    let (_files, minion) = masterless("disable_modules: [cp, test.false]");
    for function in ["no.such", "nodot", "cp.get_file", "test.false"] {
        minion
            .call(function)
            .fails(255, &format!("'{function}' is not available."));
    }
    minion
        .call("test.echo")
        .fails(
            1,
            "Passed invalid arguments to test.echo: 'text' is missing",
        )
        .says("Usage: test.echo TEXT");
    minion
        .call("cmd.run ls password=secret")
        .fails(1, "keyword arguments are not valid: password")
        .never_says("secret");
    minion
        .call("cmd.run ls timeout=soon")
        .fails(1, "'timeout' must be a number");
    minion
        .call("test.sleep -1")
        .fails(1, "'length' must be a number of seconds");
    minion.call("test.retcode 3").exits(1).gives("true");
    minion.call("test.retcode 3 --retcode-passthrough").exits(3);
    minion
        .call("test.retcode 256 --retcode-passthrough")
        .exits(1);
    minion.write("minion.d/more.conf", "sudo_user: app");
    minion
        .call("test.ping")
        .fails(78, "more.conf, line 1: sudo_user: salt-rs does not support");
}

#[test]
fn every_function_is_listed_and_documented() {
    let (_files, minion) = masterless("");
    minion
        .call("sys.list_functions key test.p*")
        .gives(r#"["key.finger", "key.finger_master", "test.ping"]"#);
    let names = minion.call("sys.list_functions").json();
    let docs = minion.call("--doc").json();
    let manual = fs::read_to_string(crate::support::repo_path("docs/functions.md")).unwrap();
    for name in names["local"]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| name.as_str().unwrap())
    {
        assert!(
            docs["local"][name]
                .as_str()
                .unwrap()
                .contains(&format!("Usage: {name}"))
        );
        let (module, function) = name.split_once('.').unwrap();
        let row = manual
            .lines()
            .find(|line| line.starts_with(&format!("| `{module}`")))
            .unwrap();
        assert!(
            row.contains(&format!("`{function}`")) || function.starts_with("sync_"),
            "{name}"
        );
    }
}

#[test]
fn commands_take_their_options() {
    let (_files, minion) = masterless("cmd_blacklist_glob: ['rm *']");
    let run = |words: &[&str]| minion.call_with(&[&["cmd.run"], words].concat());
    run(&["echo out; echo err >&2; exit 3"])
        .exits(1)
        .gives(r#""out\nerr""#);
    run(&[
        "pwd; cat; echo $A $LC_TIME",
        "cwd=/usr",
        "env={A: 1}",
        r"stdin=x\ny",
    ])
    .gives(r#""/usr\nx\ny1 C""#);
    run(&["echo $0", "shell=/bin/sh"]).gives(r#""/bin/sh""#);
    run(&["echo '$A' \"b  c\"; ls", "python_shell=False"]).gives(r#""$A b  c; ls""#);
    run(&["[echo, '$A; b']"]).gives(r#""$A; b""#);
    run(&[r"printf 'caf\351\0'"])
        .exits(0)
        .gives(r#""caf\ufffd\u0000""#);
    run(&["exit 4", "success_retcodes=[4]"]).exits(0);
    run(&["ls", "cwd=usr"]).fails(
        1,
        "Specified cwd 'usr' either not absolute or does not exist",
    );
    run(&["ls", "shell=/no/shell"]).fails(1, "Unable to run '/no/shell'");
    run(&["ls", "runas=no-such-user"]).fails(1, "User 'no-such-user' is not available");
    run(&["[echo a|tr a b]", "python_shell=True"]).gives(r#""b""#);
    run(&["[echo, a]", "python_shell=True"]).fails(1, "must be one line");
    run(&["rm nothing"]).fails(1, "is not permitted");
    minion
        .call_with(&["cmd.retcode", "kill -9 $$"])
        .exits(1)
        .gives("-9");
}

#[test]
fn a_timeout_kills_all_that_the_command_started() {
    let (files, minion) = masterless("");
    let line = format!(
        "setsid sleep 500 & echo $! >{}; wait",
        files.path("pid").display()
    );
    minion
        .call_with(&["cmd.run", &line, "timeout=2"])
        .exits(1)
        .shows("Timed out after 2 seconds");
    has_died(&fs::read_to_string(files.path("pid")).unwrap());
}

#[track_caller]
pub(super) fn has_died(pid: &str) {
    eventually(|| {
        fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
            .ok()
            .filter(|state| !state.contains(") Z "))
    });
}

#[test]
#[ignore = "needs root"]
fn as_root_a_command_runs_with_another_users_groups_and_home() {
    let (_files, minion) = masterless("");
    let groups = Run::of(Command::new("id").args(["-G", "daemon"])).stdout;
    let expected = format!(r#""daemon\n{}\ndaemon /usr/sbin""#, groups.trim());
    minion
        .call_with(&[
            "cmd.run",
            "id -un; id -G; echo $USER $PWD",
            "runas=daemon",
            "shell=/bin/sh",
        ])
        .gives(&expected);
}

#[test]
fn written_grains_are_layered_and_a_broken_file_is_never_overwritten() {
    let (_files, minion) = masterless("grains: {site: ams, os: Mine}\ngrains_blacklist: [cpu_*]");
    minion.write("grains", "\u{feff}# ours\r\nsite: fra\r\nrack: '07'\r\n");
    minion
        .call("grains.item site rack os cpu_model")
        .gives(r#"{"site": "ams", "rack": "07", "os": "Mine", "cpu_model": ""}"#);
    minion
        .call("grains.setval site lon")
        .fails(1, "'site' is set under 'grains' in the minion's config");
    minion.call("grains.setval on [1,yes,'no']").exits(0);
    assert_eq!(
        fs::read_to_string(minion.path("grains")).unwrap(),
        "site: fra\nrack: '07'\ntrue:\n- 1\n- true\n- 'no'\n"
    );

    minion.write("grains", "a: [1\nb: 2\n");
    minion.call("grains.get rack").fails(1, "grains, line 2");
    minion.call("grains.setval c 3").fails(1, "grains, line 2");
    assert_eq!(
        fs::read_to_string(minion.path("grains")).unwrap(),
        "a: [1\nb: 2\n"
    );
}

#[test]
fn the_id_comes_from_the_config_then_the_file_then_the_host() {
    let (_files, minion) = masterless("id: ~");
    let host = minion.call("grains.get fqdn").json()["local"].to_string();
    minion.call("grains.get id").gives(&host);
    minion.write("etc/salt/minion_id", "\u{feff}saved\r\n");
    minion.call("grains.get id").gives(r#""saved""#);
    minion.call("grains.get id --id 007").gives(r#""007""#);
    minion
        .call("test.ping --id a/b")
        .fails(78, "is not a minion id");
}

#[test]
fn files_that_powershell_saved_are_read_and_undecodable_ones_are_errors() {
    let (files, minion) = masterless("id: ~");
    let utf16 = |text: &str| {
        let marked = format!("\u{feff}{text}");
        Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes))
    };
    for (name, text) in [
        ("grains", "site: Zürich\r\n"),
        ("etc/salt/minion_id", "saved\r\n"),
        ("pki/minion.pub", &key_pair(1).public().to_pem()),
    ] {
        minion.write(name, "");
        fs::write(minion.path(name), utf16(text)).unwrap();
    }
    files.write(
        "files/_grains/rack",
        utf16("#!/bin/sh\r\necho '{\"rack\": 7}'\r\n"),
    );
    minion.call("saltutil.sync_grains").exits(0);
    minion
        .call("grains.item id site rack")
        .gives(r#"{"id": "saved", "site": "Zürich", "rack": 7}"#);
    minion.call("key.finger").exits(0);
    files.write("files/motd", utf16("Grüezi"));
    minion
        .call("cp.get_file_str salt://motd")
        .gives(r#""Grüezi""#);

    fs::write(minion.path("grains"), b"site: Z\xfcrich").unwrap();
    minion
        .call("grains.get site")
        .fails(1, "grains: cannot read it: it is not valid UTF-8");
}

#[test]
fn a_network_that_cannot_be_read_is_an_error_and_not_an_empty_list() {
    let (_files, minion) = masterless("");
    let within = |cidr| minion.call(&format!("network.ip_addrs l? True {cidr}"));
    within("127.0.0.0/24").gives(r#"["127.0.0.1"]"#);
    for cidr in ["127.0.0.1/8", "127.0.0.0/33", "local"] {
        within(cidr).fails(1, "'cidr' must be a network");
    }
}

#[test]
fn modules_that_cannot_be_listed_are_not_missing() {
    let (_files, minion) = masterless("");
    minion.write("cache/salt-rs/extensions/modules", "not a folder");
    minion.call("demo.run").fails(1, "extensions/modules");
}
