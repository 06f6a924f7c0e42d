//! Our minion beside Python's, and under Python's masters.

use std::fs;

use serde_json::json;

use super::masterless;
use crate::support::{BadNetwork, Master, Minion, Python, Run, eventually, repo_path};

macro_rules! under {
    ($($name:ident: $python:ident, $transport:literal;)*) => {$(
        #[test]
        #[ignore = "needs Python Salt"]
        fn $name() {
            serves_a_python_master(Python::$python, $transport);
        }
    )*};
}

under! {
    under_3006_on_zeromq: Salt3006, "zeromq";
    under_3006_on_tcp: Salt3006, "tcp";
    under_3008_on_zeromq: Salt3008, "zeromq";
    under_3008_on_tcp: Salt3008, "tcp";
}

fn serves_a_python_master(python: Python, transport: &str) {
    let master = Master::new(&format!(
        "transport: {transport}\ntimeout: 30\nnodegroups: {{fronts: 'G@roles:web and I@db:port:5432'}}"
    ));
    master.write("pillars/top.sls", "base: {'*': [db]}");
    master.write(
        "pillars/db.sls",
        "db: {port: 5432, owner: {{ grains['id'] }} }",
    );
    master.write(
        "files/_grains/site",
        "#!/bin/sh\necho '{\"site\": \"ams\"}'\n",
    );
    master.write("files/blob", [0xff, 0, 0xfe].repeat(500_000));
    let _daemon = python.start_master(&master);
    let network = BadNetwork::to(&master);
    let minion = Minion::ours(
        &master,
        "web1",
        &format!(
            "grains: {{roles: [web]}}\nmaster_alive_interval: 2\n{}",
            network.settings
        ),
    );
    let ask = |line: &str| python.ask("salt", &master, line)["web1"].take();

    assert_eq!(
        ask("-N fronts pillar.get db"),
        json!({"port": 5432, "owner": "web1"})
    );
    assert_eq!(
        ask("-L web1 saltutil.sync_all")["grains"],
        json!(["grains.site"])
    );
    let copy = minion.path("blob").display().to_string();
    assert_eq!(
        ask(&format!("-G site:ams cp.get_file salt://blob {copy}")),
        json!(copy)
    );
    assert!(fs::read(copy).unwrap() == fs::read(master.path("files/blob")).unwrap());
    assert_eq!(ask("web1 test.sleep 3 -t 1"), json!(true));
    minion
        .call("pillar.ls pillar={'extra':1}")
        .gives(r#"["extra", "db"]"#);
    minion
        .call("pillar.item db:port")
        .gives(r#"{"db:port": 5432}"#);

    for call in [
        "mine.flush",
        "mine.send test.ping",
        "mine.delete test.ping",
        "mine.flush",
    ] {
        minion.call(call).gives("true");
    }
    minion.call("cp.get_file_str salt://none").gives("false");
    minion.call("test.ping").never_says("job cache");

    network.links().iter().for_each(|link| link.go_silent());
    eventually(|| {
        Some(minion.process().stderr())
            .filter(|log| log.matches("connected to the master").count() < 2)
    });
    assert_eq!(ask("* event.send site/up"), json!(true));
}

#[test]
#[ignore = "needs Python Salt"]
fn grains_are_those_of_a_python_minion_on_this_host() {
    let (files, ours) = masterless("");
    let theirs = Minion::new(&files, Python::Salt3008, "web1", "");
    let [ours, theirs] =
        [ours, theirs].map(|minion| minion.call("--local grains.items").json()["local"].take());
    let ours = ours.as_object().unwrap();
    assert!(ours.len() > 55);
    for (name, value) in ours
        .iter()
        .filter(|(name, _)| !matches!(name.as_str(), "pid" | "saltrsversion"))
    {
        assert_eq!(value, &theirs[name], "{name}");
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn the_reference_grains_of_distributions_are_salts() {
    let reference = repo_path("minion/tests/distributions.json");
    let fresh = Python::Salt3008.script("distributions.py", &[reference.to_str().unwrap()]);
    assert_eq!(fresh.stdout, fs::read_to_string(reference).unwrap());
}

#[test]
#[ignore = "needs Python Salt"]
fn functions_return_what_pythons_do() {
    let calls = [
        "test.echo 007",
        "test.arg_clean 1 [a] k=v",
        "test.version",
        "test.retcode",
        "test.cross_test test.echo [hi]",
        "grains.get ipv4:0",
        "grains.get no:such default=1",
        "grains.item kernel no",
        "grains.has_value no",
        "grains.equals kernel Linux",
        "grains.filter_by {'L*':{'a':1},'all':{'a':0,'b':2}} kernel base=all merge={'c':3}",
        "grains.filter_by {'x':1}",
        "grains.setval a 1",
        "grains.setvals {'b':[1],'c':{'d':2}}",
        "grains.append b 2",
        "grains.append b 2",
        "grains.append a 2",
        "grains.append a 2 convert=True",
        "grains.append c:e [3,4]",
        "grains.remove c:e 3",
        "grains.remove b 9",
        "grains.set c 1",
        "grains.set c:d 2",
        "grains.set c:d [1]",
        "grains.set c:d:e 1",
        "grains.set c:d:e 1 force=True",
        "grains.set b:k v",
        "grains.delval c:e force=True",
        "grains.delkey c:e",
        "grains.delkey b",
        "grains.delkey b force=True",
        "grains.delkey none",
        "grains.item a b c",
        "cmd.run pwd",
        "cmd.retcode false",
        "cmd.run_stdout cat stdin=a\\nb",
        "cmd.run_stderr env rstrip=False",
        "cmd.run sleep\t9 timeout=1",
        "pillar.get a default={'b':1} merge=True",
        "pillar.items",
        "pillar.raw ''",
        "pillar.item no default=None",
        "grains.item no default=None",
        "grains.setval l [k,{'k':1},j]",
        "grains.set l:k v force=True",
        "test.conf_test",
        "grains.setval test.foo bar",
        "test.conf_test",
        "test.cross_test test.arg [a=b]",
        r#"test.cross_test cmd.run ["echo\x20a;b"]"#,
        "cmd.run_stderr cat\t/none redirect_stderr=True",
        "cmd.retcode sleep\t0 bg=True",
        "network.ip_addrs lo",
        "network.ip_addrs l* include_loopback=True",
        "network.ip_addrs * cidr=''",
        "network.ip_addrs []",
        "network.ip_addrs6 [x,l?] True",
        "saltutil.find_job 1",
        "saltutil.kill_job 1",
        "saltutil.sync_all",
    ];
    let (files, ours) = masterless("");
    let theirs = Minion::new(
        &files,
        Python::Salt3008,
        "web1",
        &fs::read_to_string(ours.path("minion.d/local.conf")).unwrap(),
    );
    let script = repo_path("tests/python/calls.py");
    let expected = Run::of(
        Python::Salt3008
            .program("python")
            .arg(script)
            .arg(theirs.path("minion"))
            .args(calls),
    )
    .exits(0)
    .json();
    for (call, expected) in calls.iter().zip(expected.as_array().unwrap()) {
        assert_eq!(&ours.call(call).json()["local"], expected, "{call}");
    }
    assert_eq!(
        fs::read(ours.path("grains")).unwrap(),
        fs::read(theirs.path("grains")).unwrap()
    );
}
