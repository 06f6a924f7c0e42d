//! ZMTP streams. The first byte picks the role and whether the peer's handshake is supplied. The
//! second picks the size of the pieces that the rest arrives in.
#![no_main]

use libfuzzer_sys::fuzz_target;
use salt_rs_fuzz::link::{ROLES, check_stream, decode};
use salt_rs_wire::{Incoming, Link, Transport};

const SUPPLY_HANDSHAKE: u8 = 4;

fuzz_target!(|input: &[u8]| {
    let [choices, piece_bytes, bytes @ ..] = input else {
        return;
    };
    let (role, peer) = ROLES[usize::from(*choices) % ROLES.len()];
    let mut stream = Vec::new();
    if choices & SUPPLY_HANDSHAKE != 0 {
        stream.extend(Link::new(Transport::ZeroMq, peer).opening());
    }
    stream.extend(bytes);
    let piece_bytes = usize::from(*piece_bytes) + 1;
    let decoded = check_stream(Transport::ZeroMq, role, &stream, piece_bytes);

    // The peer must read our answer to each of its heartbeats as one.
    for incoming in decoded.incoming {
        if let Incoming::Ping(answer) = incoming {
            let stream = [Link::new(Transport::ZeroMq, role).opening(), answer].concat();
            let read = decode(Transport::ZeroMq, peer, &stream, usize::MAX);
            assert_eq!(read.incoming, [Incoming::Ready, Incoming::Pong]);
        }
    }
});
