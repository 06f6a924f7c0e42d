//! The frame decoders, on streams that are cut up, damaged or hostile.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use bytes::BytesMut;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use salt_rs_model::{Binary, Fields, Pack};
use salt_rs_wire::{Incoming, Link, Role, Transport, WireError};

const TRANSPORTS: [Transport; 2] = [Transport::ZeroMq, Transport::Tcp];

/// All that `role` makes of `stream` in pieces of `step`, and the error that ended it.
fn decode(
    transport: Transport,
    role: Role,
    stream: &[u8],
    step: usize,
) -> (Vec<Incoming>, Option<WireError>) {
    let mut link = Link::new(transport, role);
    let mut received = BytesMut::new();
    let mut all = vec![];
    for piece in stream.chunks(step) {
        received.extend_from_slice(piece);
        loop {
            match link.decode(&mut received) {
                Ok(Some(incoming)) => all.push(incoming),
                Ok(None) => break,
                Err(error) => return (all, Some(error)),
            }
        }
    }
    (all, None)
}

/// The stream of a requester that sends `payloads`, and what should be read from it.
fn requests(transport: Transport, payloads: &[Vec<u8>]) -> (Vec<u8>, Vec<Incoming>) {
    let mut link = Link::new(transport, Role::Requester);
    let mut stream = link.opening().to_vec();
    let mut expected = vec![Incoming::Ready];
    for payload in payloads {
        let body = Fields::new()
            .with("load", vec![Binary(payload)])
            .to_msgpack();
        let (route, framed) = link.request(&body);
        stream.extend(framed);
        expected.push(Incoming::Message {
            route,
            body: body.into(),
        });
    }
    (stream, expected)
}

fn after_opening(
    transport: Transport,
    roles: [Role; 2],
    bytes: &[u8],
) -> (Vec<Incoming>, Option<WireError>) {
    let stream = [&Link::new(transport, roles[0]).opening(), bytes].concat();
    decode(transport, roles[1], &stream, 1)
}

#[test]
fn a_huge_length_is_refused_from_its_header() {
    let cases: [(_, &[u8]); 5] = [
        (Transport::ZeroMq, b"\x02\xff\xff\xff\xff\xff\xff\xff\xff"),
        (Transport::ZeroMq, b"\x06\0\0\0\0\0\x01\0\0"),
        (Transport::ZeroMq, &b"\x01\x00".repeat(3000)),
        (Transport::Tcp, b"\x82\xa4head\xdb\x7f\xff\xff\xff"),
        (Transport::Tcp, b"\x82\xa4head\xdf\x7f\xff\xff\xff"),
    ];
    for (transport, header) in cases {
        let (_, error) = after_opening(transport, [Role::Requester, Role::Replier], header);
        assert!(
            matches!(error, Some(WireError::TooLarge(_))),
            "{header:?}: {error:?}"
        );
    }
}

#[test]
fn the_wrong_transport_or_port_is_named() {
    for [ours, theirs] in [TRANSPORTS, [Transport::Tcp, Transport::ZeroMq]] {
        let (stream, _) = requests(theirs, &[vec![]]);
        let (_, error) = decode(ours, Role::Replier, &stream[..1], 1);
        assert!(matches!(error, Some(WireError::OtherProtocol(_))));
    }
    let (_, error) = after_opening(Transport::ZeroMq, [Role::Subscriber, Role::Replier], b"");
    assert!(error.unwrap().to_string().contains("other port"));
}

#[test]
fn subscriptions_and_heartbeats_are_read_in_the_forms_of_both_versions() {
    let stream = b"\x00\x02\x01a\x04\x0b\x09SUBSCRIBEb\x04\x09\x04PING\x01\x2cxy\x04\x05\x04PONG";
    let (all, _) = after_opening(
        Transport::ZeroMq,
        [Role::Subscriber, Role::Publisher],
        stream,
    );
    let expected = [
        Incoming::Ready,
        Incoming::Subscribe("a".into()),
        Incoming::Subscribe("b".into()),
        Incoming::Ping("\x04\x07\x04PONGxy".into()),
        Incoming::Pong,
    ];
    assert_eq!(all, expected);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn how_a_stream_is_cut_up_makes_no_difference(
        payloads in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..400), 1..4),
        step in 1..300usize,
    ) {
        for transport in TRANSPORTS {
            let (stream, expected) = requests(transport, &payloads);
            prop_assert_eq!(decode(transport, Role::Replier, &stream, step), (expected, None));
        }
    }

    #[test]
    fn nor_does_it_to_a_damaged_one(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
        tail in prop::collection::vec(any::<u8>(), 0..40),
        step in 1..50usize,
    ) {
        for transport in TRANSPORTS {
            let (mut stream, _) = requests(transport, &[vec![1], vec![], vec![2; 20]]);
            stream.extend(&tail);
            for (position, byte) in &changes {
                *position.get_mut(&mut stream) = *byte;
            }
            for role in [Role::Replier, Role::Publisher, Role::Requester, Role::Subscriber] {
                let whole = decode(transport, role, &stream, stream.len());
                prop_assert_eq!(decode(transport, role, &stream, step), whole);
            }
        }
    }
}
