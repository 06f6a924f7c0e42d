//! Python Salt on a cache that it has no driver for.

use serde_json::json;

use crate::support::{Cluster, Layout, Master, Python};

fn python_reads_and_writes(python: Python, master: &Master) {
    let layout = match python {
        Python::Salt3008 => Layout::Salt3008,
        _ => Layout::Salt3006,
    };
    master.set(&python.as_child()).enrol_three(layout);
    let _daemon = master.start();

    let grains = python.ask("salt-run", master, "cache.grains os:Rocky tgt_type=grain");
    assert_eq!(grains, json!({"db1": {"os": "Rocky", "kernel": "Linux"}}));
    python
        .run("salt-run", master, "cache.store site/racks r1 [1,2]")
        .exits(0);
    assert_eq!(
        master.ask("run cache.fetch site/racks r1").json(),
        json!([1, 2])
    );
}

with_every_salt!(salt_run_works_on_sqlite);
fn salt_run_works_on_sqlite(python: Python) {
    python_reads_and_writes(python, &Master::new("cache: sqlite"));
}

with_every_salt!(salt_run_works_on_sealed_files);
fn salt_run_works_on_sealed_files(python: Python) {
    let master = Master::new("cache.encryption_key_file: keys");
    master.write("keys", "ab".repeat(32));
    python_reads_and_writes(python, &master);
}

#[test]
#[ignore = "needs Python Salt and redis-server"]
fn salt_run_works_on_sentinel_and_cluster() {
    for start in [Cluster::sentinel, Cluster::redis] {
        let cluster = start();
        python_reads_and_writes(Python::Salt3008, &Master::new(&cluster.settings));
    }
}
