//! A client that has no answer in time sends the same command again.

use std::io::Write;
use std::time::Duration;

use rustix::process::Signal;
use salt_rs_model::Packed;
use salt_rs_wire::Role;

use super::envelope;
use crate::support::{Connection, Daemon, Impostor, Master};

struct Scene {
    master: Master,
    daemon: Daemon,
    minion: Impostor,
    jobs: Connection,
    command: Packed,
}

impl Scene {
    fn new(transport: &str) -> Self {
        let master = Master::new(&format!("transport: {transport}"));
        let daemon = master.start();
        let mut minion = Impostor::enrol(&master, "web1", 1);
        let jobs = minion.subscribe(&master);
        let command = envelope(&format!(
            "cmd: publish, tgt: '*', fun: once, key: '{}'",
            master.client_key()
        ));
        Self {
            master,
            daemon,
            minion,
            jobs,
            command,
        }
    }

    fn connect(&self) -> Connection {
        Connection::open(&self.master, Role::Requester)
    }

    fn send(&self, connection: &mut Connection) {
        let framed = connection.link.request(self.command.as_bytes()).1;
        connection.stream.write_all(&framed).unwrap();
    }

    /// The next job that the minion gets, but for the master's requests for its grains.
    fn next_function(&mut self) -> String {
        loop {
            let sealed = self.jobs.message().unwrap();
            let job = self.minion.session.read_job(sealed).unwrap().job;
            match job.view().text("fun").unwrap() {
                "saltutil.refresh_pillar" => {}
                function => return function.into(),
            }
        }
    }

    /// The minion has been sent the job `count` times, and no more.
    fn has_run(&mut self, count: usize) {
        for _ in 0..count {
            assert_eq!(self.next_function(), "once");
        }
        self.master.ask("* last --async").exits(0);
        assert_eq!(self.next_function(), "last");
        assert_eq!(self.master.jobs().len(), count + 1);
    }
}

#[test]
fn on_one_connection_each_try_gets_the_same_answer() {
    let mut scene = Scene::new("tcp");
    let mut connection = scene.connect();
    scene.daemon.signal(Signal::STOP);
    for _ in 0..3 {
        scene.send(&mut connection);
    }
    scene.daemon.signal(Signal::CONT);
    let mut answer = || {
        let answer = Packed::new(connection.message().unwrap()).unwrap();
        answer
            .view()
            .get("load")
            .unwrap()
            .text("jid")
            .unwrap()
            .to_owned()
    };
    let jids = [answer(), answer(), answer()];
    assert!(jids.iter().all(|jid| *jid == jids[0]), "{jids:?}");
    scene.has_run(1);
}

#[test]
fn nothing_is_sent_for_a_client_that_has_given_up() {
    let mut scene = Scene::new("tcp");
    scene.daemon.signal(Signal::STOP);
    let mut connection = scene.connect();
    scene.send(&mut connection);
    scene.send(&mut connection);
    connection
        .stream
        .shutdown(std::net::Shutdown::Write)
        .unwrap();
    scene.daemon.signal(Signal::CONT);
    while connection.message().is_some() {}
    scene.daemon.comes_to_say("its client has gone");
    scene.has_run(0);
}

#[test]
fn the_same_command_after_a_late_answer_is_another_job() {
    let mut scene = Scene::new("zeromq");
    let mut first = scene.connect();
    scene.daemon.signal(Signal::STOP);
    scene.send(&mut first);
    std::thread::sleep(Duration::from_secs(1));
    scene.daemon.signal(Signal::CONT);
    let late = first.message().unwrap();
    let second = scene.connect().exchange(scene.command.as_bytes());
    assert_ne!(second.unwrap().as_bytes(), late);
    scene.has_run(2);
}
