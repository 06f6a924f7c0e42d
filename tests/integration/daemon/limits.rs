//! Malformed, oversized and slow peers, and floods. Each costs only its own connection.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};

use salt_rs_model::{Binary, Fields, Pack, python};
use salt_rs_wire::sign_in::{Outcome, Refusal};
use salt_rs_wire::{Nonce, Role};

use crate::support::{Connection, Impostor, Master, eventually, key_pair};

const TRANSPORTS: [&str; 2] = ["transport: zeromq", "transport: tcp"];

fn is_served(minion: &mut Impostor) {
    assert_eq!(minion.ask("_file_envs", "{}"), "['base', 'dev']");
}

fn sign_in_request(id: &str, more: Fields) -> Vec<u8> {
    let load = (more
        .with("cmd", "_auth")
        .with("id", id)
        .with("nonce", Nonce::generate()))
    .with("pub", key_pair(2).public().to_pem());
    Fields::new()
        .with("enc", "clear")
        .with("version", 3)
        .with("load", load)
        .to_msgpack()
}

#[test]
fn a_peer_that_breaks_the_framing_or_stalls_is_dropped() {
    for transport in TRANSPORTS {
        let master = Master::new(&format!("{transport}\npresence_timeout: 1"));
        let daemon = master.start();
        let (huge, unfinished): (&[u8], &[u8]) = if transport.contains("tcp") {
            (b"\x82\xa4body\xdb\xff\xff\xff\xff", b"\x82\xa4head")
        } else {
            (b"\x02\x7f\xff\xff\xff\xff\xff\xff\xff", b"\x00\x09abc")
        };
        for role in [Role::Requester, Role::Subscriber] {
            for bytes in [b"GET / HTTP/1.1\r\n\r\n", huge, unfinished] {
                let mut stream = Connection::open(&master, role).stream;
                stream.write_all(bytes).unwrap();
                let ending = stream
                    .read_to_end(&mut Vec::new())
                    .map_err(|error| error.kind());
                assert!(
                    matches!(ending, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)),
                    "{ending:?}"
                );
            }
        }
        is_served(&mut Impostor::enrol(&master, "web1", 1));
        daemon
            .stop()
            .says("larger than the limit")
            .says("no sign of life")
            .never_says("panicked");
    }
}

#[test]
fn every_request_is_answered_even_a_bad_one() {
    let master = Master::new("");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let mut answer_to =
        |request: &[u8]| python::str(web.connection.exchange(request).unwrap().view()).into_owned();
    let oversized = sign_in_request("big", Fields::new().with("token", Binary([0; 70_000])));
    for request in [&b""[..], b"\xc1", b"\x80", &[0x91; 100_000], &oversized] {
        assert_eq!(answer_to(request), "bad load");
    }
    let unknown = sign_in_request("web2", Fields::new().with("sig_algo", "PSS"));
    assert_eq!(
        answer_to(&unknown),
        "{'enc': 'clear', 'load': {'ret': 'bad sig algo'}}"
    );

    let fields = [
        "grains",
        "pillar_override",
        "jid",
        "return",
        "retcode",
        "events",
        "tag",
        "data",
        "path",
        "saltenv",
        "prefix",
        "loc",
    ];
    for command in [
        "_pillar",
        "_return",
        "_minion_event",
        "_serve_file",
        "_file_hash_and_stat",
        "_symlink_list",
    ] {
        for value in [
            "null",
            "-1",
            "1.5",
            "''",
            "req",
            "[[], 1]",
            "{1: {}}",
            "!!binary /w==",
            "18446744073709551615",
        ] {
            let load = fields.map(|field| format!("{field}: {value}\n")).concat();
            assert!(
                !["hung up", "bad load"].contains(&web.ask(command, &load).as_str()),
                "{command} {value}"
            );
        }
    }
    daemon.stop().never_says("panicked");
}

#[test]
fn a_flood_of_sign_ins_neither_fills_the_disk_nor_shuts_out_the_fleet() {
    let master = Master::new("max_pending_keys: 20");
    let daemon = master.start();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for flooder in 0..20 {
            let master = &master;
            let is_over = &is_over;
            scope.spawn(move || {
                let mut connection = Connection::open(master, Role::Requester);
                (0..200)
                    .take_while(|_| !is_over.load(Ordering::Relaxed))
                    .all(|n| {
                        connection
                            .exchange(&sign_in_request(&format!("x{flooder}-{n}"), Fields::new()))
                            .is_some()
                    })
            });
        }
        daemon.comes_to_say("more like this are left out");
        is_served(&mut Impostor::enrol(&master, "web1", 1));
        is_over.store(true, Ordering::Relaxed);
    });
    assert_eq!(
        master.ask("key -l pre").json()["minions_pre"]
            .as_array()
            .unwrap()
            .len(),
        20
    );
    let late = Connection::open(&master, Role::Requester).sign_in("late", key_pair(3), None);
    assert!(matches!(late, Outcome::Refused(Refusal::Pending)));
}

#[test]
fn idle_connections_past_the_limit_make_room_for_minions() {
    for transport in TRANSPORTS {
        let master = Master::new(&format!("{transport}\nmax_open_files: 64"));
        let daemon = master.start();
        let mut first = Impostor::enrol(&master, "web1", 1);
        is_served(&mut first);
        let _idle = Vec::from_iter(
            (0..200).map(|_| TcpStream::connect(("127.0.0.1", master.request_port)).unwrap()),
        );
        daemon.comes_to_say("at the limit of 48 (max_open_files)");
        is_served(&mut Impostor::enrol(&master, "web2", 2));
        is_served(&mut first);
    }
}

#[test]
fn a_subscriber_that_stops_reading_stalls_nobody() {
    let master = Master::new("presence_timeout: 600");
    let daemon = master.start();
    let mut web = Impostor::enrol(&master, "web1", 1);
    let _stalled = web.subscribe(&master);
    let mut jobs = web.subscribe(&master);
    let filler = "x".repeat(120_000);
    let words = [&["web1", "test.arg", "--async"], &[filler.as_str(); 12][..]].concat();
    eventually(|| {
        master.run(&words).exits(0);
        web.job(&mut jobs, "test.arg");
        (!daemon.stderr().contains("MiB of jobs behind")).then_some("it is still subscribed")
    });
    master.run(&["web1", "test.last", "--async"]).exits(0);
    web.job(&mut jobs, "test.last");
}
