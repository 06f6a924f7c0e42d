//! What a master must enforce, by the advisory that each rule comes from.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use salt_rs_model::{Binary, Fields, Pack, python};
use salt_rs_wire::sign_in::Outcome;
use salt_rs_wire::{Nonce, Role, WireError};

use crate::support::{Connection, Daemon, Impostor, Master, eventually, key_pair, packed};

/// `web1` has signed in, and is about to misbehave. `db1` is accepted too.
fn with_minion(settings: &str) -> (Master, Daemon, Impostor) {
    let master = Master::new(settings);
    let daemon = master.start();
    master.write("pki/minions/db1", key_pair(2).public().to_pem());
    let minion = Impostor::enrol(&master, "web1", 1);
    (master, daemon, minion)
}

/// Without the register of masters, which the master writes when it sees fit.
fn files_under(master: &Master, folder: &str) -> String {
    eventually(|| Some(master.path("pki/.salt-rs-register-1")).filter(|file| !file.exists()));
    let mut find = std::process::Command::new("find");
    crate::support::Run::of(
        find.arg(master.path(folder))
            .args(["-path", "*/cache/salt-rs/masters", "-prune", "-o"])
            .args(["-name", ".root_key", "-o"])
            .args(["-type", "f", "-printf", "%P "]),
    )
    .stdout
}

#[test]
fn cve_2020_11651_and_2025_22236_no_minion_can_publish_or_pass_for_a_client() {
    let (master, _daemon, mut web) = with_minion("allow_minion_key_revoke: False");
    let mut jobs = web.subscribe(&master);
    let load = "fun: cmd.run, arg: [id], tgt: '*', jid: '20260101000000000000', ret: '', key: x, user: root";
    let commands = "publish _send_pub _prep_auth_info runner wheel mk_token minion_pub minion_publish minion_runner \
                    _syndic_return pub_ret revoke_auth _file_recv __init__";
    for command in commands.split(' ') {
        let clear = packed(&format!(
            "{{enc: clear, version: 3, load: {{cmd: {command}, {load}}}}}"
        ));
        let answer = python::repr(web.connection.exchange(clear.as_bytes()).unwrap().view());
        assert!(
            answer == "{}" || answer.contains("AuthenticationError"),
            "{command}: {answer}"
        );
        let answer = web.ask(command, &format!("{{{load}, path: [x], data: x, loc: 0}}"));
        assert!(
            ["False", "{}", "bad load"].contains(&&*answer),
            "{command}: {answer}"
        );
    }
    for tag in [
        "salt/job/20260101000000000000/publish",
        "cluster/publish",
        "custom",
    ] {
        web.ask(
            "_minion_event",
            &format!("{{tag: {tag}, data: {{{load}}}}}"),
        );
    }
    master.ask("* test.last --async").exits(0);
    let functions =
        std::iter::repeat_with(|| web.session.read_job(jobs.message().unwrap()).unwrap().job);
    let mut before_last = functions.take_while(|job| job.view().text("fun") != Some("test.last"));
    assert!(before_last.all(|job| job.view().text("fun") != Some("cmd.run")));
    master.ask("*").answers(r#"["db1", "web1"]"#);
    assert!(!master.path("cache/minions").exists());
    assert_eq!(
        master
            .path("run/salt-rs.sock")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn cve_2020_11652_2024_22232_and_2025_22240_files_come_only_from_the_roots() {
    let (master, daemon, mut web) =
        with_minion("file_ignore_glob: ['*.swp']\nfile_ignore_regex: ['/\\.git($|/)']");
    for name in [
        "files/ok",
        "files/a.swp",
        "files/x/.git/config",
        "files/what?",
        "dev/ok",
        "secret",
    ] {
        master.write(name, name);
    }
    symlink("../secret", master.path("files/link")).unwrap();
    let before = files_under(&master, "cache");
    let mut read = |path: &str, environment: &str| {
        web.ask(
            "_serve_file",
            &format!(r#"{{path: "{path}", saltenv: "{environment}", loc: 0}}"#),
        )
    };
    assert_eq!(read("ok", "base"), "{'data': 'files/ok', 'dest': 'ok'}");
    assert_eq!(
        read("ok?saltenv=dev", "base"),
        "{'data': 'dev/ok', 'dest': 'ok'}"
    );
    assert_eq!(
        read("|what?", "base"),
        "{'data': 'files/what?', 'dest': 'what?'}"
    );
    let secret = master.path("secret").display().to_string();
    let paths = [
        "../secret",
        "|../secret",
        "x/../../secret",
        "link",
        &secret,
        &format!("|{secret}"),
        "secret?saltenv=..",
        "ok\\0",
        "a.swp",
        "x/.git/config",
    ];
    for (path, environment) in paths
        .map(|path| (path, "base"))
        .into_iter()
        .chain([("secret", ".."), ("secret", "")])
    {
        assert_eq!(
            read(path, environment),
            "{'data': '', 'dest': ''}",
            "{path}"
        );
    }
    assert_eq!(
        web.ask("_file_hash", "{path: ../secret, saltenv: base}"),
        "''"
    );
    assert_eq!(
        web.ask("_file_find", "{path: link, saltenv: base}"),
        "{'path': '', 'rel': ''}"
    );
    assert_eq!(
        web.ask("_file_list", "{saltenv: base, prefix: ''}"),
        "['ok', 'what?']"
    );
    assert_eq!(web.ask("_file_list", "{saltenv: base, prefix: ../}"), "[]");
    assert_eq!(web.ask("_dir_list", "{saltenv: ../../x}"), "[]");
    daemon.comes_to_say("not serving links that leave file_roots");
    assert_eq!(files_under(&master, "cache"), before);
}

/// The other half, that a minion checks all this, is in the tests of the `wire` crate.
#[test]
fn cve_2022_22934_to_22936_jobs_are_signed_and_numbered() {
    let (master, _daemon, mut web) = with_minion("");
    web.report_grains("{}");
    let mut jobs = web.subscribe(&master);
    let commands = Vec::from_iter((0..10).map(|_| master.spawn(&["*", "test.echo", "--async"])));
    commands
        .into_iter()
        .for_each(|command| _ = command.finish().exits(0));
    let opened =
        Vec::from_iter((0..10).map(|_| web.session.read_job(jobs.message().unwrap()).unwrap()));
    assert!(opened.iter().all(|job| job.is_signed));
    assert!(
        opened
            .iter()
            .map(|job| job
                .job
                .view()
                .get("serial")
                .unwrap()
                .as_int::<u64>()
                .unwrap())
            .is_sorted_by(|a, b| a < b)
    );
}

#[test]
fn cve_2024_22231_2025_22238_and_22241_no_id_or_jid_becomes_a_path() {
    let (master, _daemon, mut web) = with_minion("auto_accept: True");
    let before = files_under(&master, "pki");
    for id in [
        "",
        ".",
        "..",
        "../x",
        "a/b",
        "a\\b",
        "a\0",
        ".hidden",
        &"x".repeat(256),
    ] {
        let load = (Fields::new()
            .with("cmd", "_auth")
            .with("id", id)
            .with("nonce", Nonce::generate()))
        .with("pub", key_pair(1).public().to_pem());
        let request = Fields::new()
            .with("enc", "clear")
            .with("version", 3)
            .with("load", load);
        let answer = web.connection.exchange(&request.to_msgpack()).unwrap();
        assert!(
            answer
                .view()
                .get("load")
                .unwrap()
                .as_bytes()
                .unwrap()
                .starts_with(b"\x82\xa3ret\xc2"),
            "{id:?}"
        );
    }
    for jid in [
        "../../pki/x",
        "",
        "2026010100000000000/",
        "20260101000000000000",
    ] {
        web.answer(jid, "x");
    }
    web.ask(
        "_pillar",
        "{grains: {}, pillarenv: ../x, saltenv: ../x, ext: {virtkey: ../x}}",
    );
    assert_eq!(
        (files_under(&master, "pki"), files_under(&master, "cache")),
        (before, String::new())
    );
}

#[test]
fn cve_2024_38822_and_38825_every_command_needs_the_private_key_of_its_id() {
    let (master, daemon, mut web) = with_minion("");
    let _db = Impostor::enrol(&master, "db1", 2);
    for command in [
        "_pillar",
        "_return",
        "_minion_event",
        "_file_list",
        "_serve_file",
        "_master_opts",
        "unknown",
    ] {
        assert_eq!(web.ask(command, "id: db1"), "bad load");
        assert_eq!(web.ask(command, "tok: null"), "bad load");
        let nonce = Nonce::generate();
        let forged = web.session.request(
            command,
            Fields::new().with("tok", Binary([1; 256])),
            nonce,
            Impostor::now(),
        );
        assert_eq!(web.send(&forged, nonce), "bad load");
    }
    // Its own session key, in an envelope with the other's name.
    let nonce = Nonce::generate();
    let own = salt_rs_model::Packed::new(web.request("_file_envs", "id: db1", nonce)).unwrap();
    assert_eq!(
        web.send(
            &Fields::copy(own.view(), &["id"])
                .with("id", "db1")
                .to_msgpack(),
            nonce
        ),
        "bad load"
    );
    daemon.comes_to_say("its token is not from the key of web1");
    master.ask("run manage.alived").answers("[]");
    assert_eq!(web.ask("_file_envs", "{}"), "['base', 'dev']");
}

#[test]
fn cve_2024_38823_a_replayed_request_changes_nothing() {
    let (master, _daemon, mut web) = with_minion("");
    let events = master.watch_events();
    let recorded = [
        ("_pillar", "grains: {os: Old}"),
        ("_minion_event", "{tag: once, data: {}}"),
        ("_return", "{jid: req, return: 1}"),
    ]
    .map(|(command, load)| (Nonce::generate(), command, load))
    .map(|(nonce, command, load)| (web.request(command, load, nonce), nonce));
    recorded
        .iter()
        .for_each(|(request, nonce)| _ = web.send(request, *nonce));
    web.report_grains("{os: New}");
    web.connection = Connection::open(&master, Role::Requester);
    master.comes_to("run manage.alived", "[]");
    assert_eq!(
        recorded.map(|(request, nonce)| web.send(&request, nonce)),
        ["{}", "None", "None"]
    );
    master.ask("run manage.alived").answers("[]");
    master.ask("-G os:New").exits(0).prints(r#"["web1"]"#);
    assert_eq!(master.jobs().len(), 1);
    web.ask("_minion_event", "{tag: last, data: {}}");
    events.comes_to_say("last\t");
    assert_eq!(events.stdout().matches("once\t").count(), 1);
}

#[test]
fn cve_2024_38823_a_requests_time_is_bounded_both_ways_and_a_wrong_clock_still_works() {
    let at = |web: &mut Impostor, offset: i64| {
        let nonce = Nonce::generate();
        web.send(
            &web.session.request(
                "_master_tops",
                Fields::new(),
                nonce,
                Impostor::now() + offset,
            ),
            nonce,
        )
    };
    let (master, daemon, mut web) = with_minion("");
    assert_eq!(
        [7200, 7200, 0, 7200].map(|offset| at(&mut web, offset)),
        ["{}", "{}", "bad load", "bad load"]
    );
    web = Impostor::enrol(&master, "web1", 1);
    assert_eq!(
        [0, 7200].map(|offset| at(&mut web, offset)),
        ["{}", "bad load"]
    );

    daemon.stop();
    let _daemon = master.set("request_server_ttl: 60").start();
    web = Impostor::enrol(&master, "web1", 1);
    assert_eq!(
        [-120, 120, 0].map(|offset| at(&mut web, offset)),
        ["bad load", "bad load", "{}"]
    );
}

#[test]
fn cve_2025_22237_on_demand_pillar_is_refused() {
    let (master, _daemon, mut web) = with_minion("");
    let load = format!(
        "{{grains: {{}}, ext: {{cmd_json: 'touch {}'}}}}",
        master.path("ran").display()
    );
    assert!(web.ask("_pillar", &load).contains("_errors"));
    assert!(!master.path("ran").exists());
}

#[test]
fn cve_2025_22239_reserved_tags_are_refused_in_every_form_and_events_hold_no_secrets() {
    let (master, daemon, mut web) = with_minion("");
    let events = master.watch_events();
    for load in [
        "{tag: salt/job/1/ret/db1, data: {forged: 1}}",
        "{tag: salt/minion/db1/start, data: forged}",
        "{events: [{tag: salt/auth, data: {forged: 1}}]}",
        "{events: [{tag: job/1/new, data: {}}], pretag: salt}",
        "{events: [{tag: salt/beacon/web1/load, data: {a: 1}}]}",
        "{tag: mine, data: text}",
    ] {
        assert_eq!(web.ask("_minion_event", load), "None");
    }
    events.comes_to_say("mine\t{\"tag\": \"mine\", \"data\": \"text\", \"cmd\": \"_minion_event\", \"id\": \"web1\", \"_stamp\": \"20");
    let seen = events.stdout();
    assert!(
        seen.contains("salt/beacon/web1/load\t{\"a\": 1")
            && !seen.contains("forged")
            && !seen.contains("salt/job")
    );
    daemon.comes_to_say("the tag 'salt/job/1/new' is not for it to use");
}

#[test]
fn cve_2025_62349_version_2_needs_the_operators_word() {
    let (master, daemon, mut web) = with_minion("");
    web.session = web.session.in_version_2();
    assert_eq!(web.ask("_file_envs", "{}"), "bad load");
    daemon.stop().says("minimum_auth_version is 3");

    let _daemon = master.set("minimum_auth_version: 2").start();
    let _db = Impostor::enrol(&master, "db1", 2);
    let mut web = Impostor::enrol(&master, "web1", 1);
    web.session = web.session.in_version_2();
    assert_eq!(
        web.ask("_file_envs", "{id: null, tok: null}"),
        "['base', 'dev']"
    );
    assert_eq!(web.ask("_pillar", "{grains: {}, tok: null}"), "{}");
    assert_eq!(
        web.ask("_minion_event", "{id: db1, tag: x, data: {}}"),
        "bad load"
    );
    assert_eq!(
        web.ask("_minion_event", "{id: db1, tok: null, tag: x, data: {}}"),
        "bad load"
    );
}

#[test]
fn a_return_is_taken_only_from_a_minion_that_the_job_could_have_targeted() {
    let (master, daemon, mut web) = with_minion("");
    for (target, load) in [("db*", "{}"), ("web1", "{resource_id: db1}")] {
        let jid = master.ask(&format!("{target} test.ping --async")).json()["jid"]
            .as_str()
            .unwrap()
            .to_owned();
        web.ask(
            "_return",
            &format!("{{<<: {load}, jid: '{jid}', return: forged}}"),
        );
        master
            .ask(&format!("run jobs.lookup_jid {jid}"))
            .answers("{}");
    }
    daemon.comes_to_say("could not have targeted it");
}

#[test]
fn losing_its_key_costs_a_minion_its_session_its_connection_and_the_next_job() {
    let removals: [&dyn Fn(&Master); 4] = [
        &|master| _ = master.run(&["key", "-y", "-d", "web1"]).exits(0),
        &|master| {
            _ = master
                .run(&["key", "-y", "-r", "web1", "--include-accepted"])
                .exits(0)
        },
        &|master| fs::remove_file(master.path("pki/minions/web1")).unwrap(),
        &|master| {
            master.write("pki/minions/web1", key_pair(3).public().to_pem());
            let signed_in =
                Connection::open(master, Role::Requester).sign_in("web1", key_pair(3), None);
            assert!(matches!(signed_in, Outcome::Accepted(_)));
        },
    ];
    for remove in removals {
        let (master, _daemon, mut web) = with_minion("");
        web.report_grains("{}");
        let mut jobs = web.subscribe(&master);
        remove(&master);
        master.ask("db1 test.secret --async").exits(0);
        assert_eq!(jobs.message(), None);
        let probe = web.start_subscribing(&master).message().unwrap();
        assert_eq!(
            web.session.read_job(probe).unwrap_err(),
            WireError::WrongKey
        );
        assert_eq!(web.ask("_file_envs", "{}"), "hung up");
        web.connection = Connection::open(&master, Role::Requester);
        assert_eq!(web.ask("_file_envs", "{}"), "bad load");
    }
}

#[test]
fn both_keys_expire_with_publish_session() {
    let (_master, daemon, mut web) = with_minion("publish_session: 1");
    crate::support::eventually(|| {
        Some(web.ask("_master_tops", "{}")).filter(|answer| answer != "bad load")
    });
    daemon.comes_to_say("publish_session has passed");
}
