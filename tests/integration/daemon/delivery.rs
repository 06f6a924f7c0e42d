//! A job goes to the selected minions and to no other, with no change to their config.

use std::io::Write;

use salt_rs_model::MinionId;
use salt_rs_wire::{Role, publish};

use super::three_series;
use crate::support::{Connection, Impostor, Master, Minion, Python, eventually};

#[test]
fn a_minion_that_replays_anothers_topic_or_hello_is_sent_only_its_own_jobs() {
    for transport in ["zeromq", "tcp"] {
        let master = Master::new(&format!("transport: {transport}"));
        let _daemon = master.with_metrics().start();
        let mut web = Impostor::enrol(&master, "web1", 1);
        let mut webs_jobs = web.subscribe(&master);
        let mut spy = Impostor::enrol(&master, "spy", 2);
        let mut jobs = Connection::open(&master, Role::Subscriber);
        let stolen = publish::topic(&MinionId::new("web1").unwrap());
        let claim = jobs
            .link
            .subscription(&[&stolen, publish::BROADCAST], &web.session.hello());
        jobs.stream.write_all(&claim).unwrap();
        let session = spy.session.clone();
        let mut next = || session.read_job(jobs.message().unwrap()).unwrap().job;
        let probe = next();
        assert_eq!(master.metric("subscribers_unnamed"), 1.0);

        master.ask("--async web1 test.echo secret").exits(0);
        spy.answer(probe.view().text("jid").unwrap(), "true");
        master.ask("--async web1 test.echo secret").exits(0);
        master.ask("--async * test.true").exits(0);
        let first_job =
            std::iter::repeat_with(next).find(|job| job.view().text("user") != Some("salt-rs"));
        assert_eq!(first_job.unwrap().view().text("fun"), Some("test.true"));
        web.job(&mut webs_jobs, "test.echo");
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn minions_that_cannot_ping_or_return_still_get_their_jobs() {
    let master = Master::new("");
    let _daemon = master.with_metrics().start();
    let settings = [
        "disable_modules: [test, event]",
        "grains: {minion_blackout: True, minion_blackout_whitelist: [cmd.run]}",
        "pub_ret: False",
    ];
    let _python = three_series(&master, settings);
    let _ours = Minion::ours(&master, "ours", "pub_ret: False");
    master.metric_comes_to("subscribers", |count| count == 4.0);
    master.metric_comes_to("subscribers_unnamed", |count| count == 0.0);
    for id in ["old", "mid", "new", "ours"] {
        let mark = master.path(id);
        let touch = format!("touch {}", mark.display());
        master.run(&["--async", id, "cmd.run", &touch]).exits(0);
        eventually(|| Some(&mark).filter(|mark| !mark.exists()));
    }
}

#[test]
#[ignore = "needs Python Salt"]
fn a_python_minion_gets_the_job_that_was_sent_before_it_connected() {
    let master = Master::new("");
    let _daemon = master.with_metrics().start();
    let mut minion = Minion::accepted(&master, Python::Salt3006, "web1", "");
    let command = master.start_asking("web1 test.echo late -t 80");
    master.metric_comes_to(r#"queue_depth{queue="jobs"}"#, |depth| depth == 1.0);
    minion.start();
    command.finish().answers(r#"{"web1": "late"}"#);
}

#[test]
fn a_minion_with_no_subscription_is_reported_as_not_sent_the_job() {
    let master = Master::new("timeout: 0.1\ngather_job_timeout: 0.1");
    let _daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    web.report_grains("{}");
    let run = master.ask("web1 test.true").exits(1);
    run.shows("[Connected, but not subscribed: the job was not sent]");
}

#[test]
#[ignore = "needs Python Salt"]
fn a_minion_that_loads_hardly_any_module_gets_its_job_in_the_end() {
    let master = Master::new("");
    let _daemon = master.with_metrics().start();
    let settings = "whitelist_modules: [cmd, config, grains, pillar]";
    let mut minion = Minion::accepted(&master, Python::Salt3006, "web1", settings);
    minion.start();
    let command = master.start_asking("web1 cmd.run pwd -t 80");
    command.finish().exits(0);
}
