//! Starting, stopping and watching the daemon.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use salt_rs_model::{MinionId, Packed};
use salt_rs_wire::sign_in::{Attempt, MinionIdentity};
use salt_rs_wire::{Algorithms, PublicKey, Role};

use crate::settings::utf16;
use crate::support::{
    Connection, Impostor, Master, Minion, Process, Python, Run, eventually, key_pair,
};

#[test]
fn with_no_master_every_command_that_needs_one_exits_69() {
    let master = Master::new("");
    let lines = "* test.ping|* test.ping --static|* test.ping -b 1|* test.ping --async|run manage.up|run manage.alived|\
                 run manage.not_alived|run jobs.active|run state.event";
    let all_fail = || {
        lines
            .split('|')
            .for_each(|line| _ = master.ask(line).fails(69, "the master is not running"))
    };
    all_fail();
    // A killed master leaves its socket behind.
    drop(master.start());
    all_fail();
}

#[test]
fn a_job_that_a_frozen_master_did_not_take_never_runs() {
    let master = Master::new("");
    let daemon = master.start();
    master.accept("web1");
    daemon.signal(Signal::STOP);
    master.ask("* test.ping").fails(69, "did not answer");
    daemon.signal(Signal::CONT);
    let waiting = master.spawn(&["*", "test.echo", "-v", "-t", "600"]);
    waiting.comes_to_say("Executing job");
    daemon.stop();
    waiting
        .finish()
        .exits(69)
        .says("jobs.lookup_jid 20")
        .says("the master stopped");
    master
        .ask("run jobs.list_jobs")
        .shows("test.echo")
        .never_says("test.ping");
}

#[test]
fn after_a_stop_on_tcp_a_minions_first_try_to_reconnect_fails() {
    let master = Master::new("transport: tcp");
    let daemon = master.start();
    let mut minion = Impostor::enrol(&master, "web1", 1);
    let mut jobs = minion.subscribe(&master);

    let asked = Instant::now();
    daemon.signal(Signal::TERM);
    while jobs.message().is_some() {}
    assert!(TcpStream::connect(("127.0.0.1", master.publish_port)).is_err());
    daemon.stop();
    assert!(asked.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_master_that_stops_leaves_the_pid_file_of_the_next() {
    let master = Master::new("");
    let daemon = master.start();
    master.write("var/run/salt-master.pid", "1");
    daemon.stop();
    assert!(master.path("var/run/salt-master.pid").exists());
}

#[test]
fn a_port_in_use_is_named_and_the_running_master_is_unharmed() {
    let master = Master::new("");
    let taken = TcpListener::bind(("127.0.0.1", master.request_port)).unwrap();
    master.run(&["master"]).fails(
        69,
        &format!(
            "cannot listen on 127.0.0.1:{} (ret_port)",
            master.request_port
        ),
    );
    drop(taken);
    let daemon = master.start();
    master
        .run(&["master"])
        .fails(69, "Is another master running?");
    master.ask("run manage.alived").answers("[]");
    assert_eq!(
        fs::read_to_string(master.path("var/run/salt-master.pid")).unwrap(),
        daemon.id().to_string()
    );
    daemon.stop();
    assert_eq!(master.path("run").read_dir().unwrap().count(), 0);
    assert!(!master.path("var/run/salt-master.pid").exists());
}

#[test]
fn what_would_be_silently_wrong_stops_the_daemon() {
    let master = Master::new(
        "reactor: [{x: y}]\nfileserver_backend: [roots, hgfs]\npeer: {}\nopen_mode: 'False'\nworker_threads: 9",
    );
    (master
        .run(&["master"])
        .fails(78, "line 12: reactor: salt-rs does not support the reactor"))
    .says("'ignore_unsupported: [reactor, fileserver_backend]'");
    master
        .set("ignore_unsupported: [reactor, fileserver_backend]")
        .start()
        .stop();

    for (setting, reason) in [
        ("transport: ws", "zeromq, tcp"),
        ("user: nobody-here", "no user"),
        ("log_level: loud", "one of"),
        ("interface: eth0", "IP address"),
    ] {
        Master::new("")
            .set(setting)
            .run(&["master"])
            .fails(78, reason);
    }
}

#[test]
fn a_damaged_master_key_is_never_replaced() {
    let master = Master::new("");
    master.write("pki/master.pub", key_pair(0).public().to_pem());
    master.run(&["master"]).fails(78, "master.pem");
    symlink("unmounted.pem", master.path("pki/master.pem")).unwrap();
    master.run(&["master"]).fails(78, "master.pem");
    master.write("pki/unmounted.pem", "-----BEGIN ENCRYPTED PRIVATE KEY-----");
    master.run(&["master"]).fails(78, "passphrase");
}

/// The answer that a running master gives to a sign-in.
fn welcome(master: &Master) -> Packed {
    master.write("pki/minions/web1", key_pair(1).public().to_pem());
    let id = MinionId::new("web1").unwrap();
    let identity = MinionIdentity::new(id, key_pair(1).clone(), Algorithms::default()).unwrap();
    let request = Attempt::new(&identity, None).request(None).unwrap();
    let answer = Connection::open(master, Role::Requester)
        .exchange(&request)
        .unwrap();
    let load = answer.view().get("load").unwrap();
    Packed::new(load.as_bytes().unwrap().to_vec()).unwrap()
}

fn key_in_use(master: &Master) -> PublicKey {
    let _daemon = master.start_as_it_is();
    PublicKey::from_pem(welcome(master).view().text("pub_key").unwrap()).unwrap()
}

#[test]
fn a_key_named_after_the_id_is_used_and_no_new_one_is_made_beside_it() {
    let pem = |number| key_pair(number).to_pem().unwrap();
    for (settings, name) in [
        ("id: alpha", "alpha"),
        ("id: alpha_master", "alpha"),
        ("id: alpha\nappend_domain: example", "alpha.example"),
        ("id:", "a-former-host-name"),
    ] {
        let master = Master::new("");
        master
            .set(settings)
            .write(&format!("pki/{name}.pem"), utf16(&pem(2)));
        assert_eq!(&key_in_use(&master), key_pair(2).public(), "{settings}");
        assert!(!master.path("pki/master.pem").exists());
    }

    let master = Master::new("");
    master.set("id: beta").write("pki/alpha.pem", pem(2));
    master
        .run(&["master"])
        .fails(78, "no new key is made beside alpha.pem");
    master.ask("check").exits(1).shows("beside alpha.pem");
    master.write("pki/master.pem", pem(0));
    assert_eq!(&key_in_use(&master), key_pair(0).public());
    assert_eq!(&key_in_use(master.set("id: alpha")), key_pair(2).public());

    master.set("master_sign_pubkey: True\nmaster_use_pubkey_signature: True");
    for (file, signature) in [("master", "b2xk"), ("alpha", "bmV3")] {
        master.write(
            &format!("pki/{file}_pubkey_signature"),
            utf16(&format!("{signature}\r\n")),
        );
        let _daemon = master.start_as_it_is();
        assert_eq!(welcome(&master).view().text("pub_sig"), Some(signature));
    }
}

#[test]
fn with_a_passphrase_no_key_of_the_master_is_written_in_clear() {
    let master =
        Master::new("key_pass: hunter2\nsigning_key_pass: hunter3\nmaster_sign_pubkey: True");
    let key = key_in_use(&master);
    for name in ["master", "master_sign"] {
        let pem = fs::read_to_string(master.path(&format!("pki/{name}.pem"))).unwrap();
        assert!(pem.contains("ENCRYPTED"), "{name}");
    }
    assert_eq!(key_in_use(&master), key);
    let fingerprints = master.ask("key -F").json();
    assert_eq!(
        fingerprints["local"]["master.pem"],
        fingerprints["local"]["master.pub"]
    );
    for (folder, is_protected) in [("pki", true), ("for_a_minion", false)] {
        let dir = format!("--gen-keys-dir={}", master.path(folder).display());
        master.run(&["key", "--gen-keys=next", &dir]).exits(0);
        let pem = fs::read_to_string(master.path(folder).join("next.pem")).unwrap();
        assert_eq!(pem.contains("ENCRYPTED"), is_protected, "{folder}");
    }

    for (settings, reason) in [
        (
            "signing_key_pass: hunter4",
            "signing_key_pass is set, and the passphrase does not open it",
        ),
        ("key_pass:", "it has a passphrase, and key_pass is not set"),
    ] {
        master
            .set(settings)
            .run(&["master"])
            .fails(78, reason)
            .never_says("hunter");
    }
    let master = Master::new("key_pass: sdb://vault/salt");
    master.run(&["master"]).fails(78, "key_pass: sdb://");
    master
        .set("key_pass: hunter2")
        .write("pki/master.pem", key_pair(0).to_pem().unwrap());
    master
        .run(&["master"])
        .fails(78, "key_pass is set, and it has no passphrase");
}

#[test]
#[ignore = "needs Python Salt"]
fn salt_and_salt_rs_open_each_others_protected_keys() {
    let open_with_salt = |master: &Master| {
        let code = "import sys, salt.config, salt.crypt\n\
                    print(salt.crypt.MasterKeys(salt.config.master_config(sys.argv[1])).get_pub_str())";
        let mut python = Python::Salt3008.program("python");
        let run = Run::of(python.args(["-c", code]).arg(master.path("master")));
        PublicKey::from_pem(&run.exits(0).stdout).unwrap()
    };
    let theirs = Master::new("key_pass: hunter2");
    let key = open_with_salt(theirs.set("id:\nuser:"));
    for link in ["pki/master.pem", "pki/master.pub"] {
        fs::remove_file(theirs.path(link)).unwrap();
    }
    assert_eq!(key_in_use(&theirs), key);

    let ours = Master::new("key_pass: hunter2");
    assert_eq!(key_in_use(&ours), open_with_salt(&ours));
}

#[test]
fn the_log_follows_salts_options_and_survives_rotation() {
    let master = Master::new("log_file: logs/master\nlog_level_logfile: debug");
    let socket = UnixDatagram::bind(master.path("notify")).unwrap();
    symlink(env!("CARGO_BIN_EXE_salt-rs"), master.path("salt-master")).unwrap();
    let daemon = Process::start(
        master
            .command_of(&master.path("salt-master"), &[])
            .env("NOTIFY_SOCKET", master.path("notify")),
    );
    let mut message = [0; 7];
    socket
        .set_read_timeout(Some(std::time::Duration::from_secs(90)))
        .unwrap();
    socket.recv(&mut message).unwrap();
    assert_eq!(&message, b"READY=1");

    fs::rename(master.path("logs/master"), master.path("logs/master.1")).unwrap();
    daemon.signal(Signal::HUP);
    Impostor::enrol(&master, "a\x1b[2J\nb", 1).ask("nonsense", "{}");
    daemon.signal(Signal::TERM);
    let line = "a?[2J b sent the command 'nonsense', which salt-rs does not serve\n";
    assert_eq!(
        daemon.finish().exits(0).stderr,
        format!("[WARNING ] {line}")
    );
    let log = fs::read_to_string(master.path("logs/master")).unwrap();
    assert!(log.contains(line) && log.contains("[INFO    ]"), "{log}");
}

#[test]
fn in_the_background_it_still_says_why_it_cannot_start() {
    let master = Master::new("");
    let pid_file = format!("--pid-file={}", master.path("pid").display());
    master.run(&["master", "-d", &pid_file]).answers("");
    let pid = Pid::from_raw(
        fs::read_to_string(master.path("pid"))
            .unwrap()
            .parse()
            .unwrap(),
    )
    .unwrap();
    let presence = master.ask("run manage.alived");
    let second = master.run(&["master", "-d"]);
    kill_process(pid, Signal::TERM).unwrap();
    presence.answers("[]");
    second.fails(69, "cannot listen");
    eventually(|| master.path("pid").metadata().ok());
}

#[test]
fn the_config_can_send_it_to_the_background() {
    let master = Master::new("daemon: True");
    let pid_file = format!("--pid-file={}", master.path("pid").display());
    master.run(&["master", &pid_file]).answers("");
    let pid = fs::read_to_string(master.path("pid")).unwrap();
    let presence = master.ask("run manage.alived");
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    presence.answers("[]");
    eventually(|| master.path("pid").metadata().ok());
}

#[test]
#[ignore = "needs root"]
fn as_root_the_daemon_becomes_its_user() {
    let master = Master::new("");
    master.set("user: nobody\npki_dir: etc/pki/master\ncachedir: var/cache/master");
    fs::set_permissions(master.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let daemon = master.start_as_it_is();
    let nobody: u32 = Run::of(std::process::Command::new("id").args(["-u", "nobody"]))
        .stdout
        .trim()
        .parse()
        .unwrap();
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    assert!(
        status.contains(&format!("Uid:\t{nobody}\t{nobody}\t{nobody}\t{nobody}\n")),
        "{status}"
    );

    let mut connection = Connection::open(&master, Role::Requester);
    connection.sign_in("web1", key_pair(1), None);
    master.run(&["key", "-y", "-A"]).exits(0);
    master.ask("web1 test.ping --async").exits(0);
    for file in [
        "etc/pki/master/master.pem",
        "etc/pki/master/minions/web1",
        "var/cache/master/jobs",
        "var/log/salt/master",
    ] {
        assert_eq!(
            master.path(file).metadata().unwrap().uid(),
            nobody,
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn events_have_salts_tags_and_reach_python_listeners() {
    for (python, prefix) in [(Python::Salt3008, false), (Python::Salt3006, true)] {
        let master = Master::new(&format!("event_bus_length_prefix: {prefix}"));
        let _daemon = master.start();
        let events = master.watch_events();
        let minion = Minion::enrolled(&master, python, "web1", "");
        minion.wait_until_ready();
        let jid = master
            .ask("web1 event.send myco/deploy step=1 --async")
            .json()["jid"]
            .as_str()
            .unwrap()
            .to_owned();
        let tags = [
            "salt/auth",
            "minion/refresh/web1",
            "salt/minion/web1/start",
            "myco/deploy",
            &format!("salt/job/{jid}/new"),
            &format!("salt/job/{jid}/ret/web1"),
        ];
        tags.iter()
            .for_each(|tag| events.comes_to_say(&format!("\n{tag}\t{{")));
        assert!(!events.stdout().contains("\"tok\""));

        assert_eq!(
            python.ask("salt-run", &master, "event.send from/python {}"),
            true
        );
        events.comes_to_say("from/python\t");
        let mut theirs = Process::start(
            python
                .program("salt-run")
                .arg("-c")
                .arg(master.path(""))
                .args(["state.event", "salt/job/*/ret/*", "count=1"]),
        );
        let mut ours = master.spawn(&["run", "state.event", "salt/job/*/ret/web1", "count=1"]);
        eventually(|| {
            (!(theirs.has_ended() && ours.has_ended())).then(|| master.ask("web1 test.echo héllo"))
        });
        theirs.finish().shows(r#""return": "héllo""#);
        assert!(
            ours.finish()
                .exits(0)
                .shows(r#""return": "héllo""#)
                .stdout
                .ends_with("}\nNone\n")
        );
    }
}
