//! Leaving a cache whose driver only Python Salt has.

use serde_json::json;

use super::master_with;
use crate::support::{Master, Python, Server};

const OWN_DRIVER: &str = "
import json, os

__func_alias__ = {'list_': 'list'}

def _all():
    path = os.path.join(__opts__['root_dir'], 'own.json')
    return path, json.load(open(path)) if os.path.exists(path) else {}

def store(bank, key, data):
    path, banks = _all()
    banks.setdefault(bank, {})[key] = data
    json.dump(banks, open(path, 'w'))

def fetch(bank, key):
    if key == 'damaged':
        raise ValueError('hunter2')
    return _all()[1].get(bank, {}).get(key, {})

def contains(bank, key):
    return key in _all()[1].get(bank, {})

def list_(bank):
    return list(_all()[1].get(bank, {}))
";

/// The config still names the old driver, as it does on the day of a migration.
fn is_left(python: Python, master: &Master, driver: &str) {
    master.set(&format!("cache: {driver}")).accept("web1");
    let records = match python {
        Python::Salt3008 => [
            r#"("store", "grains", "web1", {"os": "Debian"})"#,
            r#"("store", "mine", "web1", {})"#,
        ],
        _ => [
            r#"("store", "minions/web1", "data", {"grains": {"os": "Debian"}})"#,
            r#"("store", "minions/web1", "mine", {})"#,
        ],
    };
    python.peer("call", master, &records);
    python.peer("call", master, &[r#"("store", "cloud", "é", [1, "ü"])"#]);
    let migrate = format!("run cache.migrate src_driver={driver} dst_driver=sqlite");
    assert_eq!(master.ask(&migrate).exits(0).json()["verified"], 3);
    master
        .set("cache: sqlite")
        .ask("-G os:Debian")
        .answers(r#"["web1"]"#);
    assert_eq!(
        master.ask("run cache.fetch cloud é").json(),
        json!([1, "ü"])
    );
}

#[test]
#[ignore = "needs Python Salt and etcd"]
fn etcd() {
    for python in [Python::Salt3006, Python::Salt3008] {
        let server = Server::etcd();
        let master = master_with(python, &server.settings());
        is_left(python, &master, "etcd");
        drop(server);
        master
            .ask("run cache.migrate src_driver=etcd dst_driver=localfs")
            .fails(69, "cannot read the etcd cache");
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn mmap_cache() {
    is_left(
        Python::Salt3008,
        &master_with(Python::Salt3008, "mmap_cache_size: 1000"),
        "mmap_cache",
    );
}

#[test]
#[ignore = "needs Python Salt"]
fn a_sites_own_driver() {
    let python = Python::Salt3006;
    let master = master_with(python, "");
    master.write("ext/cache/own.py", OWN_DRIVER);
    is_left(python, &master, "own");
    python.peer(
        "call",
        master.set("cache: own"),
        &[r#"("store", "cloud", "damaged", 1)"#],
    );
    let migrate = |driver| {
        master.ask(&format!(
            "run cache.migrate src_driver={driver} dst_driver=sqlite"
        ))
    };
    migrate("own")
        .exits(1)
        .shows("cloud/damaged")
        .never_says("hunter2");
    migrate("nonesuch").fails(69, "nonesuch");
    master.set("python_salt: False");
    migrate("own").fails(64, "need Python Salt");
}
