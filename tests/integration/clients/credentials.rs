//! Who is served in the clear, and what becomes of a key.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::process::Command;

use salt_rs_model::{Fields, Pack};

use super::envelope;
use crate::support::{Impostor, Master, Process, Run, eventually, packed};

const PING: &str = "cmd: publish, tgt: '*', fun: test.ping, arg: [], ret: ''";

#[test]
fn cve_2020_11651_and_2021_25281_every_command_needs_the_key() {
    let master = Master::new("");
    let daemon = master.start();
    master.accept("web1");
    master.write("pki/minions_pre/new", "key");
    let key = master.client_key();
    for (command, error) in [
        (PING, "'AuthenticationError'"),
        (
            "cmd: runner, fun: event.send, kwarg: {tag: a}",
            "'UserAuthenticationError'",
        ),
        (
            "cmd: wheel, fun: key.delete, match: '*'",
            "'UserAuthenticationError'",
        ),
    ] {
        for credentials in [
            "user: root".into(),
            "user: root, key: ''".into(),
            format!("user: sudo_al, key: '{}'", &key[1..]),
            format!("key: ['{key}']"),
            format!("key: '{key}', token: hunter2"),
            format!("key: '{key}', kwargs: {{eauth: pam, username: al, password: hunter2}}"),
        ] {
            let answer = master.clear(&format!("{command}, {credentials}"));
            let is_external = credentials.contains("hunter2");
            let error = if is_external {
                "AuthenticationError'"
            } else {
                error
            };
            assert!(
                answer.starts_with("{'error'") && answer.contains(error),
                "{answer}"
            );
        }
    }
    for command in [
        "_prep_auth_info",
        "_send_pub",
        "mk_token",
        "get_token",
        "ping",
    ] {
        assert_eq!(master.clear(&format!("cmd: {command}, key: '{key}'")), "{}");
    }
    assert!(master.jobs().is_empty() && master.path("pki/minions_pre/new").exists());
    let log = daemon
        .stop()
        .says("refused the command wheel of key.delete");
    log.never_says(&key[1..]).never_says("hunter2");
}

#[test]
fn the_key_reaches_no_log_event_job_or_minion_and_outlives_a_restart() {
    let master = Master::new("");
    let daemon = master.start();
    let events = master.watch_events();
    let mut minion = Impostor::enrol(&master, "web1", 1);
    let mut jobs = minion.subscribe(&master);
    let key = master.client_key();
    let credentials = format!(
        "key: '{key}', user: sudo_al, kwargs: {{key: '{key}', id: ca, metadata: {{n: 1}}}}"
    );
    assert!(
        master
            .clear(&format!("{PING}, {credentials}"))
            .contains("'minions': ['web1']")
    );
    let job = minion.job(&mut jobs, "test.ping");
    assert!(job.view().get("metadata").is_some() && job.view().get("id").is_none());
    assert!(
        !job.as_bytes()
            .windows(key.len())
            .any(|part| part == key.as_bytes())
    );
    let pair = master.clear(&format!(
        "cmd: wheel, fun: key.gen_accept, id_: web2, key: '{key}'"
    ));
    assert!(pair.contains("PRIVATE KEY") && master.path("pki/minions/web2").exists());
    eventually(|| Some(events.stdout()).filter(|seen| !seen.contains("PUBLIC KEY")));
    assert!(!events.stdout().contains(&key) && !events.stdout().contains("PRIVATE"));
    assert_eq!(master.jobs(), ["sudo_al test.ping"]);
    Run::of(
        Command::new("grep")
            .args(["-rF", "--", &key])
            .arg(master.path("cache/jobs")),
    )
    .exits(1);

    for (jid, problem) in [
        ("../../x", "20 digits"),
        (job.view().text("jid").unwrap(), "is in use"),
    ] {
        let answer = master.clear(&format!("{PING}, {credentials}, jid: '{jid}'"));
        assert!(answer.contains(problem), "{answer}");
    }
    let file = master.path("cache/.root_key");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(
        master
            .path("run/publish_pull.ipc")
            .metadata()
            .unwrap()
            .file_type()
            .is_socket()
    );
    daemon.stop().never_says(&key);
    assert!(!master.path("run/publish_pull.ipc").exists());
    master.start().stop();
    assert_eq!(master.client_key(), key);
    fs::set_permissions(&file, PermissionsExt::from_mode(0o644)).unwrap();
    master.start().stop();
    assert_ne!(master.client_key(), key);
}

#[test]
fn a_setting_turns_them_off() {
    let master = Master::new("");
    master.start().stop();
    let daemon = master.set("local_clients: False").start();
    master.accept("web1");
    assert_eq!(
        master.clear(&format!("{PING}, key: '{}'", master.client_key())),
        "{}"
    );
    daemon.comes_to_say("local_clients is off");
    assert!(master.jobs().is_empty() && !master.path("run/publish_pull.ipc").exists());
}

/// The master is in a network of its own, which is linked to a second one. Both end with their processes.
#[test]
#[ignore = "needs root and ip"]
fn as_root_a_client_at_another_address_is_refused_even_with_the_key() {
    let master = Master::new("transport: tcp");
    master.start().stop();
    master.set("interface: 192.0.2.1").accept("web1");
    let isolated = || {
        let process = Process::start(Command::new("unshare").args([
            "-n",
            "sh",
            "-c",
            "echo ready >&2; exec sleep 600",
        ]));
        process.comes_to_say("ready");
        process
    };
    let (near, far) = (isolated(), isolated());
    let inside = |network: &Process| {
        let mut command = Command::new("nsenter");
        command.args(["-n", "-t", &network.id().to_string()]);
        command
    };
    let link = format!(
        "ip link add name v type veth peer name v netns {}",
        far.id()
    );
    for (network, address, first) in [(&near, 1, &*link), (&far, 2, "true")] {
        let script = format!(
            "{first} && ip addr add 192.0.2.{address}/24 dev v && ip link set dev v up && ip link set lo up"
        );
        Run::of(inside(network).args(["sh", "-c", &script])).exits(0);
    }
    let mut command = inside(&near);
    let daemon = Process::start(
        command
            .arg(env!("CARGO_BIN_EXE_salt-rs"))
            .args(["master", "-l", "info", "-c"])
            .arg(master.path("")),
    );
    daemon.comes_to_say("listening on");

    let body = envelope(&format!("{PING}, key: '{}'", master.client_key()));
    let head = packed("{mid: x}");
    master.write(
        "request",
        Fields::new()
            .with("head", head)
            .with("body", body)
            .to_msgpack(),
    );
    let script = format!(
        "exec 3<>/dev/tcp/192.0.2.1/{}; cat {} >&3; head -c 1 <&3 >/dev/null",
        master.request_port,
        master.path("request").display()
    );
    Run::of(inside(&far).args(["bash", "-c", &script])).exits(0);
    daemon.comes_to_say("refused a command from 192.0.2.2");
    assert!(master.jobs().is_empty());
    Run::of(inside(&near).args(["bash", "-c", &script])).exits(0);
    assert_eq!(master.jobs(), ["root test.ping"]);
}
