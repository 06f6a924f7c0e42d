//! Limits, and what a template or a minion must not reach.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Layout, Master, packed};

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    let master = Master::with_web1("");
    master.write(
        "pillars/map.jinja",
        "\n\n{% set x = salt['cmd.run']('id') %}",
    );
    master.write("pillars/data.yaml", "a: 1\n\na: 2");
    for (text, place, cause) in [
        (
            "{% import_yaml 'data.yaml' as d %}",
            "all.sls, line 1",
            "data.yaml, as rendered, line 3",
        ),
        ("a: 1\n{# b\n#}{# c\n\nd: 1\n", "all.sls, line 3", "comment"),
        ("a: 1\nb: {{ 'c }}\n\nd: 1\n", "all.sls, line 2", "string"),
        (
            "included: absent\ninclude:\n- all\n- absent",
            "all.sls, line 4",
            "'absent'",
        ),
        (
            "a: 1\nb: {{ grains.rolse }}",
            "all.sls, line 2",
            "grains.rolse",
        ),
        (
            "a: 1\n\nb: {{ 1 | http_query }}",
            "all.sls, line 3",
            "http_query",
        ),
        (
            "{% import 'map.jinja' as m %}",
            "map.jinja, line 3",
            "cmd.run",
        ),
        ("a: 1\na: 2", "all.sls, line 2", "'a'"),
        ("a: 1\ninclude: [absent]", "all.sls, line 2", "'absent'"),
        ("#!mako|yaml\na: 1", "all.sls, line 1", "'mako'"),
    ] {
        master
            .give_all(text)
            .pillar_of_web1()
            .fails(1, place)
            .says(cause);
    }
}

#[test]
fn what_would_never_end_stops_at_a_limit() {
    let master = Master::with_web1("pillar_timeout: 2");
    master.write("pillars/again.jinja", "{% include 'again.jinja' %}");
    master.write("pillars/cycle.jinja", "{% import 'cycle.jinja' as again %}");
    let doubled = |start: &str, step: &str| {
        format!(
            "{{% set n = namespace(v={start}) %}}{{% for _ in range(99) %}}{{% set n.v = {step} %}}{{% endfor %}}a: {{{{ n.v }}}}"
        )
    };
    let nested = |step: &str| doubled("1", step).replace("range(99)", "range(99999)");
    let laughs = (1..40).fold("a0: &a0 [x]\n".to_owned(), |text, n| {
        text + &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
    });
    for text in [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}",
        "{% set l = [1] %}{% for a in l %}{% do l.append(a) %}{% endfor %}{{ l.no }}",
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{% include 'again.jinja' %}",
        "{% import 'cycle.jinja' as m %}",
        "{% set l = [] %}{% do l.append(l) %}a: {{ l }}",
        "a: {{ 'x' * 99999999999 }}",
        "a: {{ [0] * 99999999999 }}",
        "a: {{ '%99999999999s' % 'x' }}",
        "a: {{ '{:99999999999}'.format('x') }}",
        "a: {{ 'x'.ljust(99999999999) }}",
        "a: {{ 'x' | indent(99999999999, true) }}",
        "a: {{ [1] | batch(99999999999, 0) | list }}",
        "a: {{ 9 ** 99999999 }}",
        "a: {{ '{:.70000e}'.format(1.5) }}",
        "{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}",
        "{% macro m(a=m()) %}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% for a in [1] if m() %}{% endfor %}{% endmacro %}{{ m() }}",
        "{% macro m() %}{% call m() %}{{ caller }}{% endcall %}{{ caller }}{% endmacro %}{{ m() }}",
        "{% macro m() %}{{ dict(a=[{1: 1 | d(m())}]) }}{% endmacro %}{{ m() }}",
        "{% import_yaml 'all.sls' as again with context %}",
        &format!(
            "{}{}",
            "{% with %}".repeat(9999),
            "{% endwith %}".repeat(9999)
        ),
        &nested("[n.v]"),
        &nested("(n.v,)"),
        &nested("n.v | select"),
        &nested("n.v | items"),
        &nested("{n.v: 1}.items() | first"),
        &nested("[none] | map('d', loop, true)"),
        &doubled("'x'", "n.v ~ n.v"),
        &doubled("[1]", "n.v + n.v"),
        &doubled("[1]", "[n.v, n.v]"),
        &format!("a: {{{{ {}1{} }}}}", "[".repeat(9999), "]".repeat(9999)),
        &format!("a: {{{{ 1{} }}}}", " + 1".repeat(999_999)),
        &format!("a: {{{{ {}no }}}}", "not ".repeat(4990)),
        &format!("a: {{{{ no{} }}}}", "|string".repeat(4990)),
        &format!("a: {{{{ no{} }}}}", " % 1".repeat(4990)),
        &format!("a: {{{{ {}no }}}}", "1 if 0 else ".repeat(4990)),
        &format!(
            "{{% if 0 %}}{}{{% else %}}{{{{ no{} }}}}{{% endif %}}",
            "{% elif 0 %}".repeat(4990),
            ".a".repeat(4990)
        ),
        &laughs,
    ] {
        master.give_all(text).pillar_of_web1().fails(1, "/pillars/");
    }
    master
        .give_all("")
        .set("ext_pillar: [cmd_yaml: /bin/sleep 600]");
    master
        .pillar_of_web1()
        .fails(1, "limit of 2s (pillar_timeout)");
}

#[test]
fn a_long_chain_of_branches_renders() {
    let master = Master::with_web1("pillar_timeout: 600");
    let branches = "{% elif 0 %}".repeat(99_999);
    let text = format!("{{% if 0 %}}{branches}{{% else %}}a: 1{{% endif %}}");
    let pillar = master.give_all(&text).pillar_of_web1();
    pillar.answers(r#"{"a": 1}"#);
}

#[test]
fn what_would_fill_the_memory_stops_at_a_limit() {
    let master = Master::with_web1("pillar_timeout: 600");
    let start = "{% set s = 'a' * 16000000 %}{% set n = namespace(v=[1], name=salt) %}";
    let repeated = |tag: &str| format!("{{% for i in range(60) %}}{{% {tag} %}}{{% endfor %}}");
    for (text, limit) in [
        ("{{ ([s] * 1000) | sort | length }}".into(), "512 MiB"),
        (
            "{{ ([[s]] * 1000) | groupby(0) | length }}".into(),
            "512 MiB",
        ),
        (repeated("do n.v.append(s ~ i)"), "512 MiB"),
        (
            repeated("set n.v = [n.v, n.v]") + "{{ n.v | json }}",
            "16 MiB",
        ),
        (repeated("set n.name = n.name[s]"), "256 bytes"),
    ] {
        master
            .give_all(&format!("{start}{text}"))
            .pillar_of_web1()
            .fails(1, limit);
    }
    // What is no longer held does not count.
    let text = format!("{start}{}a: 1", repeated("set n.v = s ~ i"));
    master
        .give_all(&text)
        .pillar_of_web1()
        .answers(r#"{"a": 1}"#);
}

#[test]
fn nothing_outside_the_roots_is_read() {
    let master = Master::with_web1("");
    master.write("outside.sls", "secret: hunter2");
    master.give_all("");
    symlink(master.path("outside.sls"), master.path("pillars/link.sls")).unwrap();
    let absolute = master.path("outside.sls").display().to_string();
    for text in [
        "{% include '../outside.sls' %}",
        "{% import_text 'a/../../outside.sls' as t %}{{ t }}",
        &format!("{{% import_yaml '{absolute}' as t %}}{{{{ t }}}}"),
        "{{ salt['cp.get_file_str']('salt://../outside.sls') }}",
        "include: [../outside]",
        "include: [..outside]",
    ] {
        master
            .give_all(text)
            .pillar_of_web1()
            .fails(1, "all.sls")
            .never_says("hunter2");
    }
    master
        .give_all("include: ['li*']")
        .pillar_of_web1()
        .fails(1, "link.sls: a link leads out of the roots");
    master
        .set("fileserver_followsymlinks: True")
        .pillar_of_web1()
        .shows("hunter2");
}

#[test]
fn no_shell_interprets_an_id() {
    let id = r#"a b;$(exit)`exit`'"*"#;
    let show = |source: &str, script: &str| {
        let master = Master::new("");
        master.enrol(Layout::Salt3008, &[(id.into(), packed("{}"), packed("{}"))]);
        master.write("script", script);
        let source = source.replace("SCRIPT", &master.path("script").display().to_string());
        master.set(&format!("ext_pillar:\n- {source}"));
        master.run(&["run", "pillar.show_pillar", id, "--out=json"])
    };
    for source in [
        "cmd_json: /bin/sh -c 'echo %s'",
        "cmd_json: /bin/sh -xc 'echo %s'",
        "cmd_yaml: echo echo %s | /bin/sh",
        "cmd_json: /bin/sh SCRIPT host echo %s",
    ] {
        show(source, r#"shift; exec /bin/sh -c "$*""#).fails(1, "another shell");
    }
    let script = r#"printf 'id: |-\n  %s\n' "$SALT_RS_MINION_ID""#;
    assert_eq!(
        show("cmd_yaml: /bin/sh SCRIPT", script).json(),
        json!({"id": id})
    );
}

#[test]
fn what_cannot_be_read_is_no_empty_pillar() {
    for (link, target, cause) in [
        ("pillars", "pillars", "pillars/top.sls"),
        ("pillars", "unmounted", "pillars: the link leads nowhere"),
        ("pillars/top.sls", "top.sls", "pillars/top.sls"),
        ("pillars/optional.sls", "optional.sls", "optional.sls"),
        ("pillars/optional", "optional", "optional/init.sls"),
        ("pillars/parts/more", "more", "parts/more"),
        ("pillars/part.jinja", "part.jinja", "part.jinja"),
    ] {
        let master = Master::with_web1("");
        let top = "base: {'*': [ignore_missing: True, optional, 'parts.*']}";
        master.write("pillars/top.sls", top);
        master.write(
            "pillars/parts/a.sls",
            "a: 1{% include 'part.jinja' ignore missing %}",
        );
        master.pillar_of_web1().answers(r#"{"a": 1}"#);
        let link = master.path(link);
        if link.exists() {
            fs::rename(&link, master.path("former")).unwrap();
        }
        symlink(target, link).unwrap();
        master.pillar_of_web1().fails(1, cause);
    }
}

#[test]
fn files_may_be_utf_16_and_other_encodings_are_an_error() {
    let master = Master::with_web1("");
    for (name, text) in [
        ("top.sls", "base: {'*': [all]}"),
        (
            "all.sls",
            "{% import_yaml 'data.yaml' as data %}\r\né: {{ data.a }}",
        ),
        ("data.yaml", "a: ü"),
    ] {
        let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        master.write(
            &format!("pillars/{name}"),
            Vec::from_iter(units.flat_map(u16::to_le_bytes)),
        );
    }
    assert_eq!(master.pillar_of_web1().json(), json!({"é": "ü"}));
    master.write("pillars/data.yaml", b"a: caf\xe9");
    master
        .pillar_of_web1()
        .fails(1, "data.yaml: it is not valid UTF-8");
}

#[test]
fn a_command_may_print_utf_16_and_other_encodings_are_an_error() {
    for source in ["cmd_json", "cmd_yaml"] {
        let master = Master::with_web1("");
        let output = master.path("output");
        master.set(&format!(
            "ext_pillar: [{source}: /bin/cat {}]",
            output.display()
        ));
        let marked = "\u{feff}{\"é\": \"ü\"}\r\n";
        let utf_16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        for bytes in [marked.as_bytes(), &utf_16] {
            master.write("output", bytes);
            assert_eq!(master.pillar_of_web1().json(), json!({"é": "ü"}));
        }
        master.write("output", b"{\"a\": \"caf\xe9\"}");
        master.pillar_of_web1().fails(1, "not valid UTF-8");
    }
}

#[test]
fn a_failed_command_is_no_empty_pillar() {
    for (command, reason) in [
        ("cmd_yaml: exit 3 hunter2", "it exited with"),
        ("cmd_json: /bin/echo hunter2", "not JSON"),
        ("cmd_yaml: echo hunter2", "not a map"),
        ("cmd_json: /absent hunter2", "cannot start it"),
    ] {
        Master::with_web1(&format!("ext_pillar:\n- {command}"))
            .pillar_of_web1()
            .fails(1, reason)
            .never_says("hunter2");
    }
    Master::with_web1("ext_pillar: [mysql: [query]]")
        .pillar_of_web1()
        .fails(78, "does not support mysql");
}

#[test]
fn a_file_that_renders_itself_is_an_error() {
    let master = Master::with_web1("");
    let path = master.path("pillars/a.sls").display().to_string();
    master.write("pillars/top.sls", "base: {'*': [a]}");
    master.write(
        "pillars/a.sls",
        format!("a: {{{{ salt.slsutil.renderer('{path}') }}}}"),
    );
    master.pillar_of_web1().fails(1, "limit");
}

#[test]
fn check_lists_what_would_change_and_no_value() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3006).accept("new1");
    master.give_all("role: {{ 'db' if grains.os == 'Rocky' else 'web' }}");
    let before = master.dump();
    master.ask("check").answers(r#"{"summary": "0 unsupported settings; the same pillar for 3 of 4 minions", "not compared": {"no grains are cached": ["new1"]}}"#);

    master.give_all("role: hunter2\nkey: {{ salt['vault.read']('hunter2') if grains.id == 'db1' else 'hunter2' }}");
    master.set("reactor: [a: b]");
    let report = master
        .ask("check")
        .exits(1)
        .never_says("hunter2")
        .shows("the reactor")
        .json();
    assert_eq!(
        report["pillar differences"],
        json!({"key is only in salt-rs's": ["web1", "web10"], "role has another value": ["web1", "web10"]})
    );
    let (error, ids) = report["pillar errors"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    assert!(
        error.contains("all.sls, line 2") && error.contains("vault.read"),
        "{error}"
    );
    assert_eq!(ids, &json!(["db1"]));
    master.ask("check db*").shows("0 of 1 minion");
    assert_eq!(master.dump(), before);
    assert!(!fs::exists(master.path("pki/master.pem")).unwrap());
}

#[test]
fn a_synced_module_is_not_taken_for_missing_whatever_the_cachedir() {
    let master = Master::with_web1("");
    master.give_all("a: {{ 'site.role' in salt }}");
    master.pillar_of_web1().answers(r#"{"a": false}"#);
    master.write("var/cache/salt/master/extmods/modules/site.py", "");
    master.pillar_of_web1().exits(1).says("cannot tell whether");
}
