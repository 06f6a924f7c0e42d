//! Slow pillar renders: what they may write when they end, and for whom they run.

use std::fs;

use salt_rs_wire::Nonce;

use crate::support::{Daemon, Impostor, Master, eventually};

/// A master whose next render waits until it is released. Each render notes its minion.
fn with_a_slow_render(settings: &str) -> (Master, Daemon) {
    let master = Master::new(settings);
    let root = master.path("");
    let script = format!(
        "cd {}; echo $SALT_RS_MINION_ID >> rendered\n\
         if mkdir slow 2>/dev/null; then until [ -e released ]; do sleep 0.05; done; fi\n\
         echo 'secret: 1'",
        root.display()
    );
    master.write("render.sh", script);
    master.write("rendered", "");
    let script = master.path("render.sh");
    master.with_metrics().set(&format!(
        "ext_pillar: [cmd_yaml: /bin/sh {}]\npillar_timeout: 120\npresence_timeout: 600",
        script.display()
    ));
    let daemon = master.start();
    (master, daemon)
}

fn start_slow_render(master: &Master, id: &str) -> (Impostor, Nonce) {
    let mut minion = Impostor::enrol(master, id, 1);
    let nonce = Nonce::generate();
    minion.begin("_pillar", "grains: {role: old}", nonce);
    eventually(|| (!master.path("slow").exists()).then_some("no render"));
    (minion, nonce)
}

fn waiting_comes_to(master: &Master, count: f64) {
    master.metric_comes_to(r#"queue_depth{queue="pillars"}"#, |depth| depth == count);
}

#[test]
fn one_that_ends_after_a_newer_one_does_not_put_old_grains_back() {
    let (master, _daemon) = with_a_slow_render("");
    let (mut slow, nonce) = start_slow_render(&master, "web1");
    Impostor::enrol(&master, "web1", 1).ask("_pillar", "grains: {role: new}");
    master.write("released", "");
    assert_eq!(slow.receive(nonce), "{'secret': 1}");
    master.ask("-G role:new").answers(r#"["web1"]"#);

    slow.begin("_pillar", "grains: {role: old}", nonce);
    slow.receive(nonce);
    master.ask("-G role:new").answers(r#"["web1"]"#);
}

#[test]
fn one_that_began_before_its_key_or_its_data_was_removed_brings_nothing_back() {
    for (removal, answer) in [
        ("key -y -d web1", "bad load"),
        ("run cache.clear_all web1", "{'secret': 1}"),
    ] {
        let (master, daemon) = with_a_slow_render("");
        let (mut slow, nonce) = start_slow_render(&master, "web1");
        master.ask(removal).exits(0);
        master.write("released", "");
        assert_eq!(slow.receive(nonce), answer);
        daemon.stop();
        for bank in ["grains", "pillar"] {
            master.ask(&format!("run cache.list {bank}")).answers("[]");
        }
    }
}

#[test]
fn none_runs_for_a_minion_that_has_left_and_one_serves_its_repeats() {
    for transport in ["zeromq", "tcp"] {
        let (master, _daemon) =
            with_a_slow_render(&format!("pillar_workers: 1\ntransport: {transport}"));
        let (first_try, slow_nonce) = start_slow_render(&master, "slow");
        let [mut gone, mut patient] = ["gone", "patient"].map(|id| Impostor::enrol(&master, id, 1));
        let nonce = Nonce::generate();
        gone.begin("_pillar", "grains: {}", nonce);
        patient.begin("_pillar", "grains: {}", nonce);
        patient.begin("_pillar", "grains: {}", nonce);
        waiting_comes_to(&master, 4.0);
        drop([gone, first_try]);
        waiting_comes_to(&master, 2.0);
        let mut second_try = Impostor::enrol(&master, "slow", 1);
        second_try.begin("_pillar", "grains: {role: old}", slow_nonce);
        waiting_comes_to(&master, 3.0);

        master.write("released", "");
        assert_eq!(second_try.receive(slow_nonce), "{'secret': 1}");
        assert_eq!([0, 1].map(|_| patient.receive(nonce)), ["{'secret': 1}"; 2]);
        let rendered = fs::read_to_string(master.path("rendered")).unwrap();
        assert_eq!(rendered, "slow\npatient\n");
        master.ask("-G role:old").exits(0).prints(r#"["slow"]"#);
    }
}
