//! Python's minions, clients, reactor and schedule, on a group of masters.

use serde_json::json;

use super::automation::add_notes;
use super::{comes_to_hold, lines_of};
use crate::support::{Master, Minion, Python, Server, eventually};

fn member(python: Python, redis: &Server, settings: &str) -> Master {
    let master = Master::in_group(&redis.settings());
    let extensions = format!("extension_modules: {}", master.path("ext").display());
    master
        .set(&python.as_child())
        .set(&extensions)
        .set(settings);
    master
}

with_every_salt!(salts_minions_and_clients_work_on_any_master);
fn salts_minions_and_clients_work_on_any_master(python: Python) {
    let redis = Server::redis(&[]);
    let [a, b, c] = [(); 3].map(|()| member(python, &redis, ""));
    let _daemons = [&a, &b, &c].map(Master::start);
    let minion = Minion::enrolled(&b, python, "web1", &Master::all_of(&[&b, &c]));
    minion.wait_until_ready();
    eventually(|| {
        Some(a.ask("run group.status").stdout)
            .filter(|it| it.matches(r#""minions": 1"#).count() < 2)
    });
    a.comes_to("web1 test.ping", r#"{"web1": true}"#);

    let runs = minion.path("runs");
    a.run(&["web1", "cmd.run", &format!("echo x >> {}", runs.display())])
        .exits(0);
    assert_eq!(
        python.ask("salt", &a, "web1 test.echo hi"),
        json!({"web1": "hi"})
    );
    let jobs = python.ask("salt-run", &c, "jobs.list_jobs search_function=test.echo");
    let jid = jobs.as_object().unwrap().keys().next().unwrap();
    assert_eq!(
        python.ask("salt-run", &a, &format!("jobs.lookup_jid {jid}")),
        json!({"web1": "hi"})
    );
    assert_eq!(lines_of(&runs), ["x"]);

    python.run("salt-key", &a, "-y -d web1").exits(0);
    c.comes_to("key -l acc", r#"{"minions": []}"#);
}

#[test]
#[ignore = "needs Python Salt and redis-server"]
fn a_reaction_and_a_scheduled_job_run_once() {
    let python = Python::Salt3008;
    let redis = Server::redis(&[]);
    let settings = "reactor: ['site/*': [salt://react.sls]]\n\
                    schedule: {tick: {function: notes.add, args: [tick], seconds: 1}}";
    let masters = [(); 2].map(|()| member(python, &redis, settings));
    for master in &masters {
        add_notes(master);
        master.write(
            "files/react.sls",
            "note: {runner.notes.add: [args: [line: '{{ tag }}']]}",
        );
    }
    let mut daemons = masters.each_ref().map(|master| Some(master.start()));
    let both = Master::all_of(&[&masters[0], &masters[1]]);
    let minion = Minion::accepted(&masters[0], None, "web1", &both);
    masters[1].comes_to("key -l acc", r#"{"minions": ["web1"]}"#);
    minion.call("event.send site/both").exits(0);
    let last = Minion::accepted(&masters[1], None, "web2", "");
    masters[1].comes_to("key -l acc", r#"{"minions": ["web1", "web2"]}"#);
    last.call("event.send site/last").exits(0);
    let notes = masters.each_ref().map(|master| master.path("notes"));
    comes_to_hold(&notes[1], "site/last");
    let count = |line| {
        notes
            .each_ref()
            .map(|it| lines_of(it).iter().filter(|found| *found == line).count())
    };
    eventually(|| Some(count("tick")).filter(|[a, b]| a + b < 4));
    eventually(|| Some(count("site/both")).filter(|[a, b]| a + b == 0));
    let leader = count("tick").iter().position(|ticks| *ticks > 0).unwrap();
    assert_eq!(count("tick")[1 - leader], 0);
    daemons[leader] = None;
    comes_to_hold(&notes[1 - leader], "tick");
    assert_eq!(count("site/both").iter().sum::<usize>(), 1);
    assert_eq!(count("site/last"), [0, 1]);
}

#[test]
#[ignore = "needs Python Salt and redis-server"]
fn a_login_token_holds_on_every_master_unless_it_was_put_straight_into_the_store() {
    let python = Python::Salt3008;
    let redis = Server::redis(&[]);
    let [a, b] = [(); 2].map(|()| member(python, &redis, ""));
    let _daemons = [&a, &b].map(Master::start);
    python
        .run("salt-run", &a, "cache.store tokens ours x")
        .exits(0);
    a.ask("run cache.store tokens forged x").exits(0);
    let token = |name| python.ask("salt-run", &b, &format!("cache.fetch tokens {name}"));
    assert_eq!(["ours", "forged"].map(token), [json!("x"), json!({})]);
}
