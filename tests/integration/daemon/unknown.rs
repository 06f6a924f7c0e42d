//! A job or `mine.get` meets a connected minion whose data the cache lacks.

use salt_rs_wire::Nonce;

use crate::support::{Impostor, Layout, Master, Minion, packed};

const ROLE: &str = "grains: {roles: [web]}";

#[test]
fn it_is_asked_for_its_data_and_then_judged() {
    let master = Master::new("timeout: 60");
    let _daemon = master.start();
    let web = Minion::ours(&master, "web1", ROLE);
    let _db = Minion::ours(&master, "db1", "grains: {roles: [db]}");
    web.call("mine.send test.echo text=hi").exits(0);

    for (line, expected) in [
        ("-G roles:web test.echo hi", r#"{"web1": "hi"}"#),
        ("-C not\tG@roles:db test.echo hi", r#"{"web1": "hi"}"#),
        ("run manage.up tgt=roles:web tgt_type=grain", r#"["web1"]"#),
        (
            "run mine.get roles:web test.echo grain",
            r#"{"web1": "hi"}"#,
        ),
        (
            "db1 mine.get roles:web test.echo tgt_type=grain",
            r#"{"db1": {"web1": "hi"}}"#,
        ),
    ] {
        master.ask("run cache.clear_grains *").exits(0);
        master.ask(line).exits(0).prints(expected);
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn python_minions_are_asked_too() {
    let master = Master::new("timeout: 60");
    let _daemon = master.start();
    let _minions = super::three_series(&master, [ROLE, "", ROLE]);
    master.ask("run cache.clear_grains *").exits(0);
    (master.ask("-G roles:web test.ping --static")).answers(r#"{"new": true, "old": true}"#);
}

#[test]
fn one_that_stays_unknown_is_a_failure_while_it_is_connected_and_then_a_note() {
    let master = Master::new("timeout: 0.3");
    let _daemon = master.start();
    let mut mute = Impostor::enrol(&master, "web1", 1);
    let mut reader = Impostor::enrol(&master, "lb1", 2);
    mute.ask("_mine", "data: {address: 1}");
    reader.report_grains("{roles: [lb]}");
    let from_web = |function| format!("{{tgt: 'roles:web', tgt_type: grain, fun: {function}}}");

    for flags in ["", " --async", " -b 1", " --hide-timeout", " --static"] {
        let run = master.ask(&format!("-G roles:web test.ping{flags}"));
        let run = run.exits(1).says("still unknown").says("web1");
        run.never_says("No minions matched");
    }
    master.ask("-G roles:lb test.ping --async").exits(1);
    (master.ask("run manage.up tgt=roles:web tgt_type=grain")).exits(1);
    (master.ask("run mine.get roles:web address grain")).fails(1, "web1");
    assert_eq!(reader.ask("_mine_get", &from_web("address")), "bad load");
    assert_eq!(reader.ask("_mine_get", &from_web("other")), "{}");

    // The daemon does not answer for a command that has other settings.
    master.set("timeout: 0.4");
    (master.ask("run mine.get roles:web address grain")).fails(1, "web1");

    drop(mute);
    master.comes_to("run manage.alived", r#"["lb1"]"#);
    (master.ask("-G roles:lb test.ping --async").exits(0)).says("1 minion unknown");
    assert_eq!(reader.ask("_mine_get", &from_web("address")), "{}");
}

#[test]
fn a_reader_that_allow_tgt_cannot_judge_is_asked_for_its_grains() {
    let master = Master::new("timeout: 60");
    let _daemon = master.start();
    let mut reader = Impostor::enrol(&master, "lb1", 1);
    let mut jobs = reader.subscribe(&master);
    reader.report_grains("{role: lb}");
    let entry = "{__saltmine_acl__: 1, __data__: 7, allow_tgt: 'role:lb', allow_tgt_type: grain}";
    Impostor::enrol(&master, "web1", 2).ask("_mine", &format!("data: {{port: {entry}}}"));
    master.ask("run cache.clear_grains lb1").exits(0);

    let nonce = Nonce::generate();
    reader.begin("_mine_get", "{tgt: web1, fun: port}", nonce);
    reader.job(&mut jobs, "saltutil.refresh_pillar");
    Impostor::enrol(&master, "lb1", 1).report_grains("{role: lb}");
    assert_eq!(reader.receive(nonce), "{'web1': 7}");
}

#[test]
fn a_pillar_that_reads_the_mine_lacks_no_connected_minion_and_does_not_wait_for_itself() {
    let master = Master::new("timeout: 80\npillar_timeout: 80\npillar_workers: 1");
    master.write("pillars/top.sls", "base: {'*': [peers]}");
    master.write(
        "pillars/peers.sls",
        "{% set mine = salt['saltutil.runner']('mine.get', tgt='roles:web', fun='test.echo', tgt_type='grain') %}\n\
         {% set same = salt['saltutil.runner']('mine.get', tgt='a:b', fun='test.echo', tgt_type='pillar') %}\n\
         {% set cached = salt['saltutil.runner']('cache.grains', tgt='roles:web', tgt_type='grain') %}\n\
         {a: b, peers: {{ mine | json }}, counts: [{{ same | length }}, {{ cached | length }}]}",
    );
    let _daemon = master.start();
    let minions = ["web1", "web2"].map(|id| Minion::ours(&master, id, ROLE));
    for minion in &minions {
        minion.call("mine.send test.echo text=hi").exits(0);
    }
    master.ask("run cache.clear_grains *").exits(0);
    master.ask("run cache.clear_pillar *").exits(0);
    (master.ask("web1 pillar.items")).answers(
        r#"{"web1": {"a": "b", "peers": {"web1": "hi", "web2": "hi"}, "counts": [2, 2]}}"#,
    );
}

#[test]
#[ignore = "needs redis-server"]
fn data_that_the_store_will_not_take_yet_still_decides_a_job() {
    let master = Master::on_redis("cache.layout: 3008");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    web.report_grains("{role: db}");
    web.ask("_mine", "data: {a: 1}");
    master.configure_redis("maxmemory", "1");
    web.report_grains("{role: web}");
    master.ask("-G role:web test.ping --async").exits(0);
    master.ask("-G role:db test.ping --async").exits(2);
    let of_role = |role| format!("{{tgt: 'role:{role}', tgt_type: grain, fun: a}}");
    assert_eq!(web.ask("_mine_get", &of_role("web")), "{'web1': 1}");
    assert_eq!(web.ask("_mine_get", &of_role("db")), "{}");
}

#[test]
fn a_pillar_fails_if_a_connected_minion_of_the_mine_stays_unknown() {
    let master = Master::new("timeout: 0.3");
    master.write("pillars/top.sls", "base: {lb1: [peers]}");
    master.write(
        "pillars/peers.sls",
        "a: {{ salt['saltutil.runner']('mine.get', tgt='role:web', fun='address', tgt_type='grain') | json }}",
    );
    let daemon = master.start();
    let mut mute = Impostor::enrol(&master, "web1", 1);
    mute.ask("_mine", "data: {address: 1}");
    let _reader = Minion::ours(&master, "lb1", "");
    master.ask("lb1 pillar.items").shows("_errors");
    daemon.comes_to_say("are not in the cache: web1");
}

#[test]
fn our_minion_takes_a_job_for_what_its_pillar_with_errors_does_show() {
    let master = Master::new("timeout: 60");
    master.write("pillars/top.sls", "base: {'*': [role, other]}");
    master.write("pillars/role.sls", "role: web");
    master.write("pillars/other.sls", "a: 1");
    let _daemon = master.start();
    let _minion = Minion::ours(&master, "web1", "");
    master.write("pillars/other.sls", "a: {{ typo }}");
    master.ask("web1 saltutil.refresh_pillar").exits(0);
    (master.ask("-I role:web test.ping")).answers(r#"{"web1": true}"#);
}

#[test]
fn what_a_pillar_with_errors_lacks_is_unknown() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    master.put(
        "pillar",
        "db1",
        packed("{_errors: [x], tier: 1}").into_bytes(),
    );
    let check = || {
        let others = master.ask("-C not\tI@role:db").exits(0);
        others
            .prints(r#"["web1", "web10"]"#)
            .says("1 minion unknown");
        master.ask("-I tier:1").answers(r#"["db1"]"#);
    };
    check();
    let _daemon = master.start();
    check();
}

#[test]
fn a_mine_that_was_lost_with_the_cache_while_the_master_was_stopped_is_asked_for() {
    let master = Master::new("");
    let daemon = master.start();
    let _minion = Minion::ours(&master, "web1", "mine_functions: {test.ping: []}");
    master.comes_to("run mine.get * test.ping", r#"{"web1": true}"#);
    daemon.stop();
    master.wipe();
    let _daemon = master.start();
    master.comes_to("run mine.get * test.ping", r#"{"web1": true}"#);
}
