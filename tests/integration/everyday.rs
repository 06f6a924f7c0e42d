//! The commands that scripts and deploy hooks call, beside Salt's own.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::{Master, Minion, Python, Run, eventually, key_pair, packed};

/// What Salt's runners or wheel functions give for each of `lines`.
fn in_salt(master: &Master, lines: &[&str]) -> Vec<Value> {
    let folder = master.path("").display().to_string();
    let run = Python::Salt3006.script("master_calls.py", &[&[&*folder], lines].concat());
    serde_json::from_str(run.stdout.lines().last().unwrap()).unwrap()
}

#[test]
#[ignore = "needs Python Salt"]
fn runners_give_salts_answers() {
    let master =
        Master::new("site: {racks: [a, b]}\ncache.layout: 3006\nfile_ignore_glob: ['*.swp']");
    master.write("pillars/top.sls", "base: {'*': [a]}");
    master.write("pillars/a.sls", "role: {{ grains.get('role') }}");
    for name in ["web/init.sls", "web/a.swp", "top.sls"] {
        master.write(&format!("files/{name}"), "");
    }
    master.write("dev/b", "");
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "web1", "");
    master.accept("absent");
    master
        .run(&[
            "*",
            "test.echo",
            "first",
            "--metadata={env: prod, n: 1}",
            "-t",
            "0.1",
        ])
        .exits(1);
    let sent = master.ask("web1 test.ping --async").json();
    let jid = sent["jid"].as_str().unwrap();
    master.comes_to(&format!("run jobs.exit_success {jid}"), r#"{"web1": true}"#);
    let first = master.ask("run jobs.last_run function=test.echo").json();
    let first = first.as_object().unwrap().keys().next().unwrap();
    let of_jobs = [
        format!("jobs.print_job {jid}"),
        format!("jobs.exit_success {first}"),
    ];
    let lines = [
        &of_jobs[0],
        &of_jobs[1],
        "jobs.last_run",
        "jobs.last_run function=cmd.*",
        r#"jobs.last_run metadata={"env":"prod"}"#,
        r#"jobs.list_jobs search_metadata={"env":"dev","n":1}"#,
        r#"jobs.list_jobs search_metadata={"env":"dev"}"#,
        "fileserver.envs",
        "fileserver.file_list",
        "fileserver.file_list saltenv=dev backend=roots",
        "fileserver.dir_list",
        "fileserver.update",
        "fileserver.clear_cache",
        "config.get site:racks:1",
        "config.get site/racks delimiter=/",
        "config.get site:none default=5",
        "config.get nothing",
        "config.get cachedir",
        "config.get file_recv_max_size",
        "pillar.show_pillar web1 role=db",
    ];
    for (line, theirs) in lines.iter().zip(in_salt(&master, &lines)) {
        assert_eq!(
            master.ask(&format!("run {line}")).exits(0).json(),
            theirs,
            "{line}"
        );
    }
    master
        .ask("run config.get worker_pools")
        .fails(1, "does not know Salt's default");
    master
        .ask("run pillar.clear_pillar_cache web1")
        .answers("true");
}

#[test]
#[ignore = "needs Python Salt"]
fn wheel_functions_give_salts_answers() {
    let with_keys = || {
        let master = Master::new("");
        master.start().stop();
        let keys = [
            "minions/web1",
            "minions/Web2",
            "minions_pre/db1",
            "minions_pre/db2",
            "minions_pre/db3",
        ];
        for name in keys
            .into_iter()
            .chain(["minions_rejected/old", "minions_denied/web1"])
        {
            master.write(&format!("pki/{name}"), key_pair(1).public().to_pem());
        }
        master
    };
    let lines = [
        "key.list_all",
        "key.list un",
        "key.name_match db[12],web1",
        "key.print old",
        "key.finger web1",
        "key.finger master.pub hash_type=md5",
        "key.finger_master",
        "key.accept db1",
        "key.accept old",
        "key.accept old include_rejected=True",
        r#"key.accept_dict {"minions_pre":["db2"]}"#,
        "key.reject db*",
        "key.reject db1 include_accepted=True",
        r#"key.delete_dict {"minions_denied":["web1"]}"#,
        "key.delete db?",
        "key.gen_accept web1",
        "key.list all",
    ];
    let ours = with_keys();
    for (line, theirs) in lines.iter().zip(in_salt(&with_keys(), &lines)) {
        assert_eq!(
            ours.ask(&format!("run {line}")).exits(0).json(),
            theirs,
            "{line}"
        );
    }
}

#[test]
fn a_generated_key_gets_its_minion_in_and_runners_reach_it() {
    let master = Master::new("");
    let _daemon = master.start();
    let events = master.watch_events();
    let pair = master.ask("run wheel.key.gen_accept web1").exits(0).json();
    let mut minion = Minion::new(&master, None, "web1", "mine_functions: {test.ping: []}");
    minion.write("pki/minion.pem", pair["priv"].as_str().unwrap());
    minion.start();
    minion.wait_until_ready();
    master.comes_to("run minions.connected", r#"["web1"]"#);
    master
        .ask(r#"run mine.update * mine_functions={"test.echo":["hi"]}"#)
        .exits(0);
    master
        .ask("run mine.get * test.echo")
        .answers(r#"{"web1": "hi"}"#);
    master.accept("absent");
    master
        .ask("run mine.update absent -t 0.1")
        .exits(1)
        .prints(r#"{"absent": false}"#);
    master
        .ask(r#"run event.send site/deployed {"ref":"v1"}"#)
        .answers("true");
    eventually(|| {
        Some(events.stdout()).filter(|seen| !seen.contains("site/deployed\t{\"ref\": \"v1\""))
    });
}

fn copies_to(python: Option<Python>) {
    let master = Master::new("salt_cp_chunk_size: 4000");
    let _daemon = master.start();
    let minion = Minion::enrolled(&master, python, "web1", "");
    minion.wait_until_ready();
    let binary = Vec::from_iter((0..10_000_u32).map(|number| (number % 251) as u8));
    master.write("source/a=b", "one\r\ntwo");
    master.write("source/deep/binary", &binary);
    master.write("source/deep/empty", "");
    fs::create_dir(master.path("source/hollow")).unwrap();
    fs::set_permissions(
        master.path("source/deep/binary"),
        PermissionsExt::from_mode(0o750),
    )
    .unwrap();
    let copy = |flags: &str, source: &str, destination: &str| {
        let (source, destination) = (master.path(source), minion.path(destination));
        master.ask(&format!(
            "cp {flags} {} {}",
            source.display(),
            destination.display()
        ))
    };
    let expected = json!({"web1": {minion.path("a=b").to_str().unwrap(): true}});
    assert_eq!(
        copy("-G id:web1", "source/a=b", "").exits(0).json(),
        expected
    );
    assert_eq!(
        fs::read_to_string(minion.path("a=b")).unwrap(),
        "one\r\ntwo"
    );
    copy("web1", "source/a=b", "no/folder")
        .exits(1)
        .shows("Destination unavailable");
    copy("web1", "source/deep/binary", "x").fails(1, "is not UTF-8; add --chunked");
    copy("nobody", "source/a=b", "x").exits(2);

    copy("-C web1", "source", "new").exits(0);
    let copied = minion.path("new/source/deep/binary");
    assert!(fs::read(&copied).unwrap() == binary);
    assert_eq!(
        copied.metadata().unwrap().permissions().mode() & 0o777,
        0o750
    );
    assert!(
        minion.path("new/source/hollow").is_dir() && minion.path("new/source/deep/empty").is_file()
    );
    master.accept("absent");
    copy("-C * -t 0.5", "source/deep/binary", "renamed")
        .exits(1)
        .shows("Not connected");
    assert!(fs::read(minion.path("renamed")).unwrap() == binary);
}

#[test]
fn files_are_copied_to_our_minion() {
    copies_to(None);
}

#[test]
#[ignore = "needs Python Salt"]
fn files_are_copied_to_salts_minion() {
    copies_to(Some(Python::Salt3008));
}

#[test]
fn every_program_has_a_versions_report() {
    let master = Master::new("");
    for name in ["salt-rs", "salt", "salt-call", "salt-cp", "salt-run"] {
        symlink(env!("CARGO_BIN_EXE_salt-rs"), master.path(name)).unwrap();
        let report = Run::of(&mut master.command_of(&master.path(name), &["--versions-report"]));
        report
            .exits(0)
            .shows("Salt Version:\n          Salt: 3008.4\n       salt-rs: ");
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn pprint_breaks_lines_as_python_does() {
    let master = Master::new("");
    let words = "some words, and it's ".repeat(9);
    let values = [
        json!({"b": [1, 2.5, null, {}], "a": "short"}),
        json!({"text": format!("{words}\nnext\r\n\n{}", "x".repeat(90)), "é": {"k": [[words, []], "y".repeat(66)]}}),
        json!(Vec::from_iter(0..30)),
        json!(words),
        json!({"fits": "z".repeat(68)}),
        json!({"over": ["z".repeat(30), "z".repeat(33)]}),
    ];
    let script =
        "import json, pprint, sys; pprint.pprint(json.loads(sys.argv[1]), indent=int(sys.argv[2]))";
    for value in values.map(|value| value.to_string()) {
        master.put("notes", "a", packed(&value).into_bytes());
        for indent in ["1", "4"] {
            let theirs = Run::of(
                Python::Helpers
                    .program("python")
                    .args(["-c", script, &value, indent]),
            );
            let ours = master.run(&[
                "run",
                "cache.fetch",
                "notes",
                "a",
                "--out=pprint",
                "--out-indent",
                indent,
            ]);
            ours.answers(theirs.exits(0).stdout.trim_end());
        }
    }
}
