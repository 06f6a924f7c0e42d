//! The mine.

use serde_json::{Value, json};

use crate::support::{Impostor, Master, Minion, Python};

on_every_backend!(changes_made_at_once_are_all_kept);
fn changes_made_at_once_are_all_kept(master: &Master) {
    master.set("memcache_expire_seconds: 600");
    let _daemon = master.start();
    let mut peers = Vec::from_iter((0..4).map(|_| Impostor::enrol(master, "web1", 1)));
    std::thread::scope(|scope| {
        for (peer, name) in peers.iter_mut().zip('a'..) {
            scope.spawn(move || {
                (0..10).for_each(|n| {
                    assert_eq!(
                        peer.ask("_mine", &format!("data: {{{name}{n}: {n}}}")),
                        "True"
                    )
                })
            });
        }
    });
    let stored = || master.ask("run cache.mine web1").json()["web1"].clone();
    assert_eq!(stored().as_object().unwrap().len(), 40);

    let web = &mut peers[0];
    web.ask("_mine", "{data: {a: 1, b: false, c: 3}, clear: true}");
    web.ask("_mine_delete", "fun: c");
    assert_eq!(stored(), json!({"a": 1, "b": false}));
    assert_eq!(
        web.ask("_mine_get", "{tgt: '*', fun: b}"),
        "{'web1': False}"
    );
    assert_eq!(
        web.ask("_mine_get", "{tgt: '*', fun: 'a,b'}"),
        "{'a': {'web1': 1}, 'b': {'web1': False}}"
    );
    web.ask("_mine_flush", "{}");
    assert_eq!(web.ask("_mine_get", "{tgt: '*', fun: a}"), "{}");
}

#[test]
fn the_master_limits_who_reads_what() {
    let master = Master::new("mine_get: {'web.*': ['net.*']}");
    master.give_all("password: hunter2");
    let _daemon = master.start();
    let [mut web, mut db] =
        [("web1", 1), ("db1", 2)].map(|(id, key)| Impostor::enrol(&master, id, key));
    db.ask("_pillar", "grains: {}");
    db.ask("_mine", "data: {network: 1, keys: 2}");
    assert_eq!(
        web.ask("_mine_get", "{tgt: db1, fun: [network, keys]}"),
        "{'network': {'db1': 1}}"
    );
    assert_eq!(db.ask("_mine_get", "{tgt: db1, fun: network}"), "{}");
    // With a pattern, a minion could guess a secret letter by letter.
    for (kind, target, answer) in [
        ("pillar", "password:hunter2", "{'db1': 1}"),
        ("pillar", "password:h*", "{}"),
        ("pillar_pcre", "password:h.*", "{}"),
        ("compound", "I@password:h* or J@password:h.*", "{}"),
    ] {
        assert_eq!(
            web.ask(
                "_mine_get",
                &format!("{{tgt: '{target}', tgt_type: {kind}, fun: network}}")
            ),
            answer,
            "{target}"
        );
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn python_minions_and_ours_share_one_mine() {
    let master = Master::new("");
    master.give_all(
        "mine_functions:\n  network.ip_addrs: {include_loopback: True, cidr: 127.0.0.0/8}\n  \
         for_web: [mine_function: test.echo, '{{ grains.id }}', allow_tgt: 'job:web', allow_tgt_type: grain]",
    );
    let _daemon = master.start();
    let minions = [
        (Some(Python::Salt3006), "old", "web"),
        (Some(Python::Salt3008), "new", "db"),
        (None, "ours", "web"),
    ];
    let minions = minions.map(|(python, id, job)| {
        Minion::enrolled(&master, python, id, &format!("grains: {{job: {job}}}"))
    });
    minions.iter().for_each(Minion::wait_until_ready);
    let addresses = r#"{"new": ["127.0.0.1"], "old": ["127.0.0.1"], "ours": ["127.0.0.1"]}"#;
    master.comes_to("run mine.get * network.ip_addrs", addresses);

    let each = |line: &str| -> Value { master.ask(&format!("* {line} --static")).exits(0).json() };
    let names = json!({"new": "new", "old": "old", "ours": "ours"});
    assert_eq!(
        each("mine.get * for_web"),
        json!({"old": names, "ours": names, "new": {}})
    );
    each("mine.send said mine_function=test.echo text=hi");
    each("mine.delete for_web");
    let said = json!({"said": {"old": "hi", "ours": "hi"}});
    assert_eq!(
        each("mine.get G@job:web [said,for_web] tgt_type=compound"),
        json!({"old": said, "ours": said, "new": said})
    );
    each("mine.flush");
    master.comes_to("run mine.get * said", "{}");
}
