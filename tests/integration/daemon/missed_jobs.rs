//! A minion whose subscription is down for a moment, while its request connection stays up.

use std::net::Shutdown;

use crate::support::{Connection, Daemon, Impostor, Master, Process, Run};

struct Scene {
    master: Master,
    minion: Impostor,
    jobs: Connection,
    _daemon: Daemon,
}

impl Scene {
    fn new() -> Self {
        let master = Master::new("timeout: 1\ngather_job_timeout: 80\npresence_timeout: 600");
        let _daemon = master.start();
        let mut minion = Impostor::enrol(&master, "web1", 1);
        minion.report_grains("{role: web}");
        let jobs = minion.subscribe(&master);
        Self {
            master,
            minion,
            jobs,
            _daemon,
        }
    }

    fn next_jid(&mut self, function: &str) -> String {
        let job = self.minion.job(&mut self.jobs, function);
        job.view().text("jid").unwrap().into()
    }

    /// Starts the command of `line`. The minion loses its job with its subscription.
    fn miss(&mut self, line: &str, function: &str) -> (Process, String) {
        let command = self.master.start_asking(line);
        let jid = self.next_jid(function);
        self.jobs.stream.shutdown(Shutdown::Both).unwrap();
        self.jobs = self.minion.subscribe(&self.master);
        (command, jid)
    }

    fn deny(&mut self) {
        let question = self.next_jid("saltutil.find_job");
        self.minion.answer(&question, "{}");
    }

    fn answer_late(&mut self, line: &str, function: &str, value: &str) -> Run {
        let (command, jid) = self.miss(line, function);
        assert_eq!(self.next_jid(function), jid);
        self.minion.answer(&jid, value);
        command.finish()
    }
}

#[test]
fn a_minion_that_missed_a_ping_is_up() {
    let mut scene = Scene::new();
    for (line, expected) in [
        ("run manage.status", r#"{"up": ["web1"], "down": []}"#),
        ("run manage.up tgt=role:web tgt_type=grain", r#"["web1"]"#),
        ("* test.ping", r#"{"web1": true}"#),
    ] {
        (scene.answer_late(line, "test.ping", "true")).answers(expected);
    }
    (scene.answer_late("run manage.versions", "test.version", "'3008.4'"))
        .answers(r#"{"Up to date": {"web1": "3008.4"}, "Master": "3008.4"}"#);
}

#[test]
fn a_ping_is_sent_again_only_once() {
    let mut scene = Scene::new();
    let (command, jid) = scene.miss("-G role:web test.ping", "test.ping");
    assert_eq!(scene.next_jid("test.ping"), jid);
    scene.deny();
    scene.deny();
    (command.finish().exits(1)).shows("[Connected, but not running the job]");
}

#[test]
fn a_minion_that_denies_the_ping_keeps_its_key() {
    let mut scene = Scene::new();
    let (command, jid) = scene.miss("run manage.down removekeys=True", "test.ping");
    assert_eq!(scene.next_jid("test.ping"), jid);
    scene.deny();
    scene.deny();
    drop(scene.minion);
    (command.finish().exits(0)).says("connected, but did not answer: web1");
    assert!(scene.master.path("pki/minions/web1").exists());
}

#[test]
fn a_decline_stands_when_a_neighbour_subscribes_later() {
    let mut scene = Scene::new();
    let mut neighbour = Impostor::enrol(&scene.master, "web2", 2);
    neighbour.report_grains("{role: web}");
    let command = scene.master.spawn(&["-G", "role:web", "state.apply"]);
    let jid = scene.next_jid("state.apply");
    scene.deny();
    let mut later = neighbour.subscribe(&scene.master);
    scene.deny();
    neighbour.job(&mut later, "state.apply");
    neighbour.answer(&jid, "done");
    command.finish().exits(1).shows("[Declined: ");
}

#[test]
fn any_other_job_is_neither_sent_again_nor_taken_as_declined() {
    let mut scene = Scene::new();
    let (command, _) = scene.miss("-G role:web cmd.run reboot", "cmd.run");
    scene.deny();
    scene.deny();
    (command.finish().exits(1)).shows("[Connected, but not running the job]");

    scene.master.ask("--async * cmd.run uptime").exits(0);
    let next = scene.minion.job(&mut scene.jobs, "cmd.run");
    let arguments = salt_rs_model::python::repr(next.view().get("arg").unwrap());
    assert_eq!(arguments, "['uptime']");
}
