//! `publisher_acl`, with accounts that every Linux has.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::support::{Master, Minion, Process, Python, Run, eventually};

const NOBODY: u32 = 65534;
/// The account `daemon`, which no rule names.
const STRANGER: u32 = 1;
const RULES: &str = "\
publisher_acl: {nobody: [test.ping, 'web*': [test.echo: {args: [hi$]}, cmd.run]], 'bi?': [test.ping]}
publisher_acl_blacklist: {modules: ['cmd.*']}
";

fn shared_master() -> Master {
    let master = Master::new(RULES);
    fs::set_permissions(master.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    master
}

/// The binary is run through an open file, since the user may not get through the folders above it.
fn ask_as(uid: u32, master: &Master, line: &str) -> Run {
    let binary = File::open(env!("CARGO_BIN_EXE_salt-rs")).unwrap();
    let program = format!("/proc/self/fd/{}", binary.as_raw_fd());
    let words = Vec::from_iter(line.split(' ').chain(["--out=json", "--out-indent=-1"]));
    let mut command = master.command_of(program.as_ref(), &words);
    Run::of(
        command
            .uid(uid)
            .gid(uid)
            .current_dir("/")
            .env("SUDO_USER", "root"),
    )
}

/// The user may read any file here, in order to reach Python. What it could read otherwise is tested apart.
fn as_nobody() -> Command {
    let mut command = Command::new("setpriv");
    command
        .args([
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "--securebits=+no_setuid_fixup",
        ])
        .args([
            "--inh-caps=+dac_read_search",
            "--ambient-caps=+dac_read_search",
        ])
        .env("HOME", "/nonexistent");
    command
}

fn can_read(uid: u32, path: &std::path::Path) -> bool {
    Run::of(
        Command::new("cat")
            .arg(path)
            .stdout(std::process::Stdio::null())
            .uid(uid)
            .gid(uid),
    )
    .status
        == Some(0)
}

#[test]
#[ignore = "needs root"]
fn as_root_a_user_runs_what_the_rules_allow_and_is_recorded() {
    let master = shared_master();
    let daemon = master.start();
    let _minions = ["web1", "db1"].map(|id| Minion::ours(&master, id, ""));
    ask_as(NOBODY, &master, "* test.ping --static").answers(r#"{"db1": true, "web1": true}"#);
    ask_as(NOBODY, &master, "web* test.echo hi").answers(r#"{"web1": "hi"}"#);
    ask_as(NOBODY, &master, "-G id:db1").answers(r#"["db1"]"#);
    for (uid, line, reason) in [
        (
            NOBODY,
            "* test.echo hi",
            "the user nobody may not run test.echo on '*': no one rule covers",
        ),
        (
            NOBODY,
            "web1 test.echo hunter2",
            "no rule of publisher_acl allows it",
        ),
        (
            NOBODY,
            "web1 test.ping,test.version ,",
            "run test.ping,test.version on 'web1'",
        ),
        (
            NOBODY,
            "web1 cmd.run id",
            "publisher_acl_blacklist forbids it",
        ),
        (NOBODY, "run state.event", "may not listen to all events"),
        (NOBODY, "run event.send a", "may not fire an event"),
        (
            STRANGER,
            "web1 test.ping",
            "the user daemon may not run test.ping on 'web1'",
        ),
        (
            0,
            "db1 cmd.run id",
            "the user sudo_root may not run cmd.run on 'db1'",
        ),
    ] {
        ask_as(uid, &master, line).fails(77, reason);
        daemon.comes_to_say(reason);
    }
    assert_eq!(master.jobs(), ["nobody test.ping", "nobody test.echo"]);
    daemon.stop().never_says("hunter2");
    master
        .ask("check")
        .exits(0)
        .shows("'test.ping' also matches every function");
}

#[test]
#[ignore = "needs root and Python Salt"]
fn as_root_a_user_of_salts_own_client_has_a_key_and_hears_of_no_other_job() {
    let master = shared_master();
    let daemon = master.start();
    let _minion = Minion::ours(&master, "web1", "");
    let key = |name| master.path(&format!("cache/.{name}_key"));
    assert!(can_read(NOBODY, &key("nobody")) && key("bin").exists() && !key("daemon").exists());
    assert!(!can_read(NOBODY, &key("root")) && !can_read(STRANGER, &key("nobody")));

    let salt = |line| {
        let mut command = as_nobody();
        command.arg(Python::Salt3008.venv().join("bin/salt"));
        command
            .args(["--out=json", "--log-file=/dev/null", "-c"])
            .arg(master.path(""));
        Run::of(command.args(str::split(line, ' ')))
    };
    assert_eq!(
        salt("web1 test.echo hi").exits(0).json(),
        json!({"web1": "hi"})
    );
    salt("web1 test.version").shows("Authorization error");
    assert_eq!(master.jobs(), ["nobody test.echo"]);
    let files = Run::of(
        Command::new("find")
            .arg(master.path("cache/jobs"))
            .args(["-type", "f"]),
    )
    .stdout;
    let readable = |uid| {
        files
            .lines()
            .filter(|file| can_read(uid, file.as_ref()))
            .count()
    };
    assert_eq!([NOBODY, STRANGER].map(readable), [2, 0], "{files}");

    let script = "import socket, sys\n\
                  bus = socket.socket(socket.AF_UNIX)\n\
                  bus.connect(sys.argv[1])\n\
                  while True: print(ascii(bus.recv(9999)), flush=True)";
    let mut listen = as_nobody();
    listen
        .arg(Python::Helpers.venv().join("bin/python"))
        .args(["-c", script]);
    let listener = Process::start(listen.arg(master.path("run/master_event_pub.ipc")));
    eventually(|| {
        master.ask("web1 test.echo hunter2").exits(0);
        ask_as(NOBODY, &master, "web1 test.ping").exits(0);
        Some(listener.stdout()).filter(|heard| heard.matches("/ret/web1").count() < 2)
    });
    assert!(!listener.stdout().contains("hunter2"));

    // A key is worth nothing to another user who has come by it.
    fs::copy(key("root"), key("nobody")).unwrap();
    salt("web1 test.echo stolen").shows("Authentication error");
    daemon.comes_to_say("it has the key of root, and comes from the user nobody");
}
