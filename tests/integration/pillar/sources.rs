//! The sources `file_tree` and `nodegroups`.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::{Master, Python};

fn with_tree(options: &str) -> Master {
    let master = Master::with_web1(
        "nodegroups: {webs: 'G@roles:web', dbs: 'db*', all: ['web*', or, 'db*']}",
    );
    for (name, text) in [
        ("hosts/web1/plain", "{{ grains.os }}\n"),
        ("hosts/web1/tls/key.pem", "two\nlines\n"),
        ("hosts/web1/tls/empty", ""),
        ("hosts/db1/secret", "hunter2"),
        ("nodegroups/webs/plain", "outranked"),
        ("nodegroups/webs/tls/ca.pem", "ca\n"),
        ("nodegroups/dbs/secret", "hunter2"),
    ] {
        master.write(&format!("tree/{name}"), text);
    }
    symlink("tls", master.path("tree/hosts/web1/linked")).unwrap();
    let root = master.path("tree").display().to_string();
    master.set(&format!(
        "ext_pillar: [file_tree: {{root_dir: {root}, {options}}}, nodegroups: {{pillar_name: groups}}]"
    ));
    master
}

/// Salt's runner prints a file's bytes as `b'…'`. A minion receives them as text.
fn as_received(printed: Value) -> Value {
    match printed {
        Value::Object(map) => Value::from_iter(
            map.into_iter()
                .map(|(key, value)| (key, as_received(value))),
        ),
        Value::String(text) if text.starts_with("b'") => {
            text[2..text.len() - 1].replace(r"\n", "\n").into()
        }
        other => other,
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn they_give_what_salts_do() {
    for options in [
        "",
        "keep_newline: ['tls/*.pem'], follow_dir_links: True",
        "keep_newline: True, template: True, render_default: jinja",
    ] {
        let master = with_tree(options);
        let theirs = Python::Salt3008.ask("salt-run", &master, "pillar.show_pillar web1");
        let theirs = as_received(theirs);
        assert_eq!(theirs["groups"], json!(["webs", "all"]));
        assert_eq!(master.pillar_of_web1().exits(0).json(), theirs, "{options}");
    }
}

#[test]
fn what_cannot_be_read_or_judged_is_an_error() {
    let master = with_tree("template: True");
    master.pillar_of_web1().fails(1, "render_default");
    master
        .set("ext_pillar: [file_tree: {root_dir: /no/such/folder}]")
        .pillar_of_web1()
        .fails(1, "/no/such/folder is not a folder");
    master
        .set("ext_pillar: [nodegroups: ~]\nnodegroups: {tier: 'I@tier:1'}")
        .pillar_of_web1()
        .fails(1, "'tier' here, because it rests on pillar");
    master
        .set("ext_pillar: [file_tree: {root: /srv}]")
        .pillar_of_web1()
        .fails(78, "root_dir");
}
