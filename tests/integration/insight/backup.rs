//! `cache.export` and `cache.import`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Layout, Master, Run, packed, repo_path};

fn import(master: &Master, text: impl AsRef<[u8]>) -> Run {
    master.write("input", text);
    let input = fs::File::open(master.path("input")).unwrap();
    Run::of(
        master
            .command(&["run", "cache.import", "-", "--out=json"])
            .stdin(input),
    )
}

fn export(master: &Master) -> String {
    master.run(&["run", "cache.export"]).exits(0).stdout
}

on_every_backend!(an_export_restores_whole);
fn an_export_restores_whole(master: &Master) {
    for layout in Layout::BOTH {
        let source = Master::new("");
        source.enrol_varied(layout).put(
            "notes/é",
            "a b",
            packed("[!!binary /w==, 1.5]").into_bytes(),
        );
        master.wipe();
        import(master, export(&source)).exits(0);
        assert_eq!(master.dump(), source.dump());

        let file = master.path("backup");
        let copy = Master::new("");
        master
            .run(&["run", "cache.export", file.to_str().unwrap()])
            .exits(0);
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        copy.run(&["run", "cache.import", file.to_str().unwrap()])
            .exits(0);
        assert_eq!(copy.dump(), source.dump());
    }
}

#[test]
fn format_1_opens_in_either_layout_however_it_was_saved() {
    let text = fs::read_to_string(repo_path("tests/data/export-1.jsonl")).unwrap();
    for (layout, text) in [
        ("3008", text.clone()),
        (
            "3006",
            format!("\u{feff}{}", text.replace('\n', "\r\n\r\n")),
        ),
    ] {
        let master = Master::new(&format!("cache.layout: {layout}"));
        import(&master, &text).exits(0);
        master.accept("web1");
        master
            .ask("-G os:Debian --where I@role==web --where age>52w")
            .answers(r#"["web1"]"#);
    }
}

#[test]
fn a_damaged_import_names_the_record_and_changes_nothing() {
    let text = export(&Master::varied(""));
    let last = text.lines().nth_back(1).unwrap();
    let names: serde_json::Value = serde_json::from_str(last).unwrap();
    let named = format!(
        "line 10: '{}' in '{}'",
        names["key"].as_str().unwrap(),
        names["bank"].as_str().unwrap()
    );
    let master = Master::new("");
    for (damaged, reason) in [
        (
            text.replace(last, &last.replace("\"value\":\"", "\"value\":\"AAAA")),
            &*named,
        ),
        (
            text.replace(last, &last[..last.len() - 9]),
            "line 10: the record {\"bank\":",
        ),
        (text.replace(last, ""), "8 of its 9 records"),
        (
            text.replace(last, &format!("{last}\n{last}")),
            "there twice",
        ),
        (text.replace("{\"records\":9}", ""), "cut short"),
        (text.repeat(2), "more after the last line"),
        (text.replace("export\":1", "export\":3"), "format 3"),
        (
            r#"{"web1": {"os": "A"}} {"web2": {"os": hunter2}}"#.into(),
            "the grains of 'web2'",
        ),
        (
            r#"{"web1": {"os": "A"}} {"../x": {"os": "A"}}"#.into(),
            "../x",
        ),
        (r#"{"web1": {"os": "A"}} "hunter2""#.into(), "line 1"),
        (r#"{"web1": true}"#.into(), "no minion's grains"),
        (String::new(), "no minion's grains"),
    ] {
        import(&master, &damaged)
            .fails(1, reason)
            .never_says("hunter2");
        assert_eq!(master.dump(), []);
    }
}

#[test]
fn grains_come_from_salts_json_and_pillar_stays() {
    let streamed = "{\n  \"web1\": {\"id\": \"web1\", \"os\": \"New\"}\n}\n{\"new1\": {\"os\": \"New\"}}\n{\"db1\": \"Minion did not return. [No response]\"}\n";
    let at_once = r#"{"local": {"id": "web1", "os": "New"}, "new1": {"os": "New"}, "db1": false}"#;
    for (layout, text) in Layout::BOTH.into_iter().zip([streamed, at_once]) {
        let master = Master::new("");
        import(master.enrol_varied(layout), text)
            .exits(0)
            .says("passed over 1 minion with no grains in the input: db1");
        master.ask("-G os:New").answers(r#"["new1", "web1"]"#);
        master
            .ask("run cache.pillar web1")
            .answers(r#"{"web1": {"tier": 2}}"#);
    }
}

#[test]
fn a_slip_destroys_neither_grains_nor_a_backup() {
    let master = Master::varied("");
    let before = master.dump();
    let file = master.path("backup").display().to_string();
    import(&master, &master.ask("run cache.pillar").stdout).fails(1, "lacks its id");
    assert_eq!(master.dump(), before);

    for to_stdout in [&[][..], &["-"], &["file=-"]] {
        master
            .run(&[&["run", "cache.export", "--out-file", &file], to_stdout].concat())
            .fails(64, "--out-file");
    }
    master.run(&["run", "cache.export", &file]).exits(0);
    let backup = fs::read(&file).unwrap();
    master.put("grains", "web1", vec![0x81]);
    master
        .run(&["run", "cache.export", &file])
        .exits(1)
        .says("grains")
        .says("backup.partial");
    master.wipe();
    master.run(&["run", "cache.export", &file]).exits(1);
    assert_eq!(fs::read(&file).unwrap(), backup);
}

#[test]
fn one_hosts_bare_grains_make_no_other_minion() {
    let master = Master::new("");
    let nested = r#""dns": {"search": []}, "selinux": {"enabled": true}"#;
    for (text, reason) in [
        (format!(r#"{{"os": "Rocky", {nested}}}"#), "no grain 'id'"),
        (format!("{{{nested}}}"), "'dns' has no accepted key"),
        (
            r#"{"local": {"os": "Rocky"}}"#.into(),
            "'local' has no accepted key",
        ),
    ] {
        import(&master, text).fails(1, reason);
        assert_eq!(master.dump(), []);
    }
    import(
        &master,
        format!(r#"{{"id": "oak", "os": "Rocky", {nested}}}"#),
    )
    .exits(0);
    master.ask("run cache.list grains").answers(r#"["oak"]"#);
    master.accept("oak");
    master.ask("-G selinux:enabled:True").answers(r#"["oak"]"#);

    let one_is_named_id = r#"{"id": "Minion did not return. [No response]", "elm": {"id": "elm"}}"#;
    import(&master, one_is_named_id)
        .exits(0)
        .says("passed over 1 minion");
    master
        .ask("run cache.list grains")
        .answers(r#"["elm", "oak"]"#);
}

#[test]
fn an_import_honours_a_byte_order_mark() {
    let master = Master::new("");
    let marked = |text: &str, order: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(order))
    };
    let grains = "{\"oak\": {\"id\": \"oak\", \"site\": \"Zürich\"}}\r\n";
    let mut cut_short = marked(grains, u16::to_le_bytes);
    cut_short.pop();
    import(&master, cut_short).fails(1, "not valid UTF-16LE");
    import(&master, b"{\"oak\": {\"site\": \"Z\xfcrich\"}}").fails(1, "not valid UTF-8");
    assert_eq!(master.dump(), []);

    import(&master, marked(grains, u16::to_le_bytes)).exits(0);
    assert_eq!(
        master.ask("run cache.fetch grains oak").json()["site"],
        "Zürich"
    );
    let copy = Master::new("");
    import(&copy, marked(&export(&master), u16::to_be_bytes)).exits(0);
    assert_eq!(copy.dump(), master.dump());
}
