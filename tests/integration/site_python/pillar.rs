//! Pillar that only Python can compile.

use serde_json::json;

use super::master_with;
use crate::support::{Layout, Master, Minion, Python, Repositories};

const INVENTORY: &str = "
def ext_pillar(minion_id, pillar, rack):
    seen = __context__.setdefault('seen', [])
    seen.append(minion_id)
    return {'rack': f'{rack}-{pillar[\"role\"]}-{__grains__[\"os\"]}', 'seen': seen}
";

fn pillar_of(master: &Master, id: &str) -> serde_json::Value {
    master
        .ask(&format!("run pillar.show_pillar {id}"))
        .exits(0)
        .json()
}

with_every_salt!(what_our_compiler_lacks_is_compiled_by_salt);
fn what_our_compiler_lacks_is_compiled_by_salt(python: Python) {
    let master = master_with(python, "ext_pillar: [{inventory: r1}]\nworker_threads: 1");
    master.write("ext/pillar/inventory.py", INVENTORY);
    master.write("pillars/top.sls", "base:\n  'web*': [web]\n  db1: [db]\n");
    master.write("pillars/db.sls", "role: db\n");
    master.write(
        "pillars/web.sls",
        "#!py\ndef run():\n    return {'role': 'web', 'id': __grains__['id']}\n",
    );
    let _daemon = master.start();
    let minions =
        ["web1", "web2", "db1"].map(|id| Minion::ours(&master, id, "grains: {os: Plan9}"));

    let expected = [
        json!({"role": "web", "id": "web1", "rack": "r1-web-Plan9", "seen": ["web1"]}),
        json!({"role": "web", "id": "web2", "rack": "r1-web-Plan9", "seen": ["web2"]}),
        json!({"role": "db", "rack": "r1-db-Plan9", "seen": ["db1"]}),
    ];
    for (minion, expected) in minions.iter().zip(expected) {
        assert_eq!(
            minion.call("pillar.items").exits(0).json()["local"],
            expected
        );
    }
    let targeted = master.run(&["-I", "rack:r1-web-*", "--preview-target"]);
    targeted.prints_lines(&["- web1", "- web2"]);
}

#[test]
#[ignore = "needs Python Salt"]
fn functions_filters_and_sdb_give_what_salt_gives() {
    let python = Python::Salt3008;
    let master = master_with(python, "vault: {driver: yaml, files: [ROOT/vault.yaml]}");
    master.write("vault.yaml", "password: hunter2\n");
    master.write("pillars/top.sls", "base: {'*': [all]}\n");
    master.write(
        "pillars/all.sls",
        "secret: {{ salt['sdb.get']('sdb://vault/password') }}\n\
         sum: {{ salt['test.fib'](6)[0] }}\n\
         hosts: {{ '10.0.0.0/30' | network_hosts | json }}\n",
    );
    let expected = json!({"secret": "hunter2", "sum": 8, "hosts": ["10.0.0.1", "10.0.0.2"]});
    assert_eq!(pillar_of(&master, "web1"), expected);
}

#[test]
#[ignore = "needs Python Salt"]
fn a_real_error_stays_an_error_and_shows_no_secret() {
    let master = master_with(Python::Salt3008, "");
    master.write("pillars/top.sls", "base: {'*': [broken]}\n");
    master.write(
        "pillars/broken.sls",
        "# A header\n---\npassword: hunter2\nport: {{ no_such_name }}\n",
    );
    let shown = master.ask("run pillar.show_pillar web1");
    shown.fails(1, "no_such_name").never_says("hunter2");
}

#[test]
#[ignore = "needs Python Salt"]
fn a_source_that_salt_lacks_is_an_error_unless_it_is_ignored() {
    let master = master_with(
        Python::Salt3008,
        "ext_pillar: [{absent: {}}, {cmd_yaml: 'echo \"a: 1\"'}]",
    );
    master
        .ask("run pillar.show_pillar web1")
        .fails(1, "Failed to load ext_pillar absent");
    master.set("ignore_unsupported: [ext_pillar.absent]");
    assert_eq!(pillar_of(&master, "web1"), json!({"a": 1}));
    master.start().comes_to_say("ext_pillar.absent");
}

#[test]
#[ignore = "needs Python Salt"]
fn git_pillar_may_need_python_too() {
    let remotes = Repositories::new();
    let files = [
        ("top.sls", "base: {'*': [made]}\n"),
        ("made.sls", "#!py\ndef run():\n    return {'from': 'git'}\n"),
    ];
    remotes.commit("pillar", "master", &files);
    let master = master_with(
        Python::Salt3006,
        &remotes.fill_in("ext_pillar: [{git: [master URL/pillar]}]"),
    );
    master.enrol_three(Layout::Salt3006);
    master.run(&["run", "git_pillar.update"]).exits(0);
    assert_eq!(pillar_of(&master, "web1"), json!({"from": "git"}));
}

#[test]
#[ignore = "needs Python Salt"]
fn a_template_that_is_compiled_once_is_still_fresh_for_each_minion() {
    let master = master_with(Python::Salt3008, "worker_threads: 1");
    master.write("pillars/top.sls", "base: {'*': [secret, own]}\n");
    master.write(
        "pillars/secret.sls",
        "password: x{{ 32 | random_str | md5 }}\n",
    );
    master.write("pillars/own.sls", "id: {{ grains.id }}\n");
    let _daemon = master.start();
    let pillar_of = |id| {
        Minion::accepted(&master, None, id, "")
            .call("pillar.items")
            .json()["local"]
            .take()
    };

    let (first, second) = (pillar_of("web1"), pillar_of("web2"));
    assert_ne!(first["password"], second["password"]);
    assert_eq!([&first["id"], &second["id"]], ["web1", "web2"]);
    master.write("pillars/own.sls", "id: new-{{ grains.id }}\n");
    assert_eq!(pillar_of("web3")["id"], "new-web3");
}
