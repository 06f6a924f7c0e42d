//! What a minion must check, shown with a stand-in for a master that breaks the rules.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use bytes::BytesMut;
use salt_rs_model::{Fields, HashType, Jid, Pack, Packed};
use salt_rs_wire::request::{Envelope, Request};
use salt_rs_wire::sign_in::{MasterIdentity, SharedKey};
use salt_rs_wire::{Digest, Incoming, Link, PublicKey, Role, SealKey, Transport, publish};

use crate::support::{Master, Minion, key_pair};

const SCRIPT: &str = "#!/bin/sh\necho '{}'\n";

struct Rogue {
    identity: MasterIdentity,
    shared: SharedKey,
    session: SealKey,
    pillar_signer: usize,
    returns: mpsc::Sender<String>,
    /// Whether it says that it has stored what it is sent.
    stores: AtomicBool,
}

impl Rogue {
    /// It takes the ports of `master`, and lets in anyone.
    fn start(
        master: &Master,
        pillar_signer: usize,
    ) -> (Arc<Self>, TcpListener, mpsc::Receiver<String>) {
        let [requests, jobs] = [master.request_port, master.publish_port]
            .map(|port| TcpListener::bind(("127.0.0.1", port)).unwrap());
        let (returns, returned) = mpsc::channel();
        let rogue = Arc::new(Self {
            identity: MasterIdentity {
                key: key_pair(0).clone(),
                public_text: key_pair(0).public().to_pem(),
                endorsement: None,
                publish_port: master.publish_port,
            },
            shared: SharedKey::generate(key_pair(0)).unwrap(),
            session: SealKey::generate(),
            pillar_signer,
            returns,
            stores: AtomicBool::new(true),
        });
        let server = rogue.clone();
        let key_file = master.path("pki/minions/web1");
        thread::spawn(move || {
            for stream in requests.incoming().flatten() {
                let server = server.clone();
                let key =
                    PublicKey::from_pem(&std::fs::read_to_string(&key_file).unwrap()).unwrap();
                thread::spawn(move || server.serve(stream, &key));
            }
        });
        (rogue, jobs, returned)
    }

    fn serve(&self, mut stream: TcpStream, minion: &PublicKey) {
        let mut link = Link::new(Transport::Tcp, Role::Replier);
        let mut received = BytesMut::new();
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = stream.read(&mut buffer) {
            received.extend(&buffer[..length]);
            while let Some(incoming) = link.decode(&mut received).unwrap() {
                let Incoming::Message { route, body } = incoming else {
                    continue;
                };
                let answer = match Envelope::read(body).unwrap().1 {
                    Envelope::SignIn(offer) => offer
                        .accept(&self.identity, minion, &self.shared, &self.session)
                        .unwrap(),
                    Envelope::Sealed(sealed) => {
                        self.answer(&sealed.open(&self.session).unwrap(), minion)
                    }
                    Envelope::Clear(_) => unreachable!(),
                };
                let _ = stream.write_all(&link.answer(&route, &answer));
            }
        }
    }

    fn answer(&self, request: &Request, minion: &PublicKey) -> Vec<u8> {
        match request.command() {
            "_pillar" => request
                .answer_with_pillar(Fields::new(), key_pair(self.pillar_signer), minion)
                .unwrap(),
            "_file_list" => request.answer(vec![
                "_grains/../../../out",
                "_grains//out",
                "_grains/..",
                "_grains/good",
            ]),
            "_file_hash" => request.answer(
                Fields::new()
                    .with("hash_type", "sha256")
                    .with("hsum", HashType::SHA256.hex(SCRIPT)),
            ),
            "_serve_file" => {
                let is_first = request.get("loc").unwrap().as_int() == Some(0);
                request.answer(
                    Fields::new()
                        .with("data", if is_first { SCRIPT } else { "" })
                        .with("dest", "../../../out"),
                )
            }
            "_return" => {
                let stores = self.stores.load(Ordering::SeqCst);
                let value = format!("{:?}", request.get("return").unwrap());
                request.answer(self.returns.send(value).is_ok() && stores)
            }
            "_mine" | "_mine_delete" | "_mine_flush" | "_minion_event" => {
                request.answer(self.stores.load(Ordering::SeqCst))
            }
            _ => request.answer(Fields::new()),
        }
    }

    fn job(&self, text: &str, serial: u64, signer: usize) -> Packed {
        let job = Fields::new()
            .with("jid", Jid::generate())
            .with("tgt", "*")
            .with("fun", "test.echo")
            .with("arg", vec![text]);
        Packed::new(
            publish::seal(
                &job.with("serial", serial),
                self.shared.key(),
                key_pair(signer),
                Digest::default(),
            )
            .unwrap(),
        )
        .unwrap()
    }
}

#[test]
fn only_a_signed_job_with_a_new_serial_is_run() {
    let master = Master::new("transport: tcp");
    let (rogue, jobs, returned) = Rogue::start(&master, 0);
    let minion = Minion::ours(&master, "web1", "");
    let (mut subscriber, _) = jobs.accept().unwrap();
    let mut publish = |job: Packed| {
        subscriber
            .write_all(&Transport::Tcp.publication(job.as_bytes()))
            .unwrap()
    };

    publish(rogue.job("first", 5, 0));
    assert_eq!(returned.recv().unwrap(), "'first'");
    publish(rogue.job("an old serial", 5, 0));
    publish(rogue.job("another's signature", 6, 4));
    publish(
        Fields::copy(rogue.job("no signature", 7, 0).view(), &["sig"])
            .packed()
            .unwrap(),
    );
    publish("no envelope".packed().unwrap());
    publish(rogue.job("last", 6, 0));
    assert_eq!(returned.recv().unwrap(), "'last'");
    let log = minion.process().stderr();
    assert_eq!(log.matches("runs test.echo").count(), 2, "{log}");
    assert!(
        log.contains("a signature does not verify") && log.contains("it is not signed"),
        "{log}"
    );
}

#[test]
fn a_pillar_must_be_signed_by_the_master() {
    let master = Master::new("transport: tcp");
    let _rogue = Rogue::start(&master, 4);
    let minion = Minion::enrolled(&master, None, "web1", "");
    minion.process().comes_to_say("a signature does not verify");
    minion
        .call("pillar.items")
        .fails(1, "a signature does not verify");
}

#[test]
fn names_from_a_master_stay_inside_the_cache() {
    let master = Master::new("transport: tcp");
    let _rogue = Rogue::start(&master, 0);
    let minion = Minion::ours(&master, "web1", "");
    minion
        .call("saltutil.sync_grains")
        .gives(r#"["grains.good"]"#);
    let found = crate::support::Run::of(
        std::process::Command::new("find")
            .arg(minion.path(""))
            .args(["-name", "out"]),
    );
    found.answers("");
}

#[test]
fn what_a_master_did_not_store_is_a_failure_and_a_return_is_kept() {
    let master = Master::new("transport: tcp");
    let (rogue, jobs, returned) = Rogue::start(&master, 0);
    let minion = Minion::ours(&master, "web1", "mine_functions: {test.ping: []}");
    rogue.stores.store(false, Ordering::SeqCst);
    for call in [
        "mine.update",
        "mine.send test.ping",
        "mine.delete a",
        "mine.flush",
        "event.send a",
    ] {
        minion.call(call).fails(1, "did not store what it was sent");
    }

    let (mut subscriber, _) = jobs.accept().unwrap();
    let job = Transport::Tcp.publication(rogue.job("kept", 1, 0).as_bytes());
    subscriber.write_all(&job).unwrap();
    assert_eq!(returned.recv().unwrap(), "'kept'");
    minion.process().comes_to_say("will be sent again");
    assert_eq!(returned.recv().unwrap(), "'kept'");
    minion
        .call("test.ping")
        .says("has not reached the job cache");
}
