//! Streams of Salt's TCP transport. The first byte picks the role, and the second picks the size of
//! the pieces that the rest arrives in.
#![no_main]

use libfuzzer_sys::fuzz_target;
use salt_rs_fuzz::link::{ROLES, check_stream};
use salt_rs_model::Packed;
use salt_rs_wire::{Incoming, Transport};

fuzz_target!(|input: &[u8]| {
    let [choice, piece_bytes, stream @ ..] = input else {
        return;
    };
    let (role, _) = ROLES[usize::from(*choice) % ROLES.len()];
    let piece_bytes = usize::from(*piece_bytes) + 1;
    for incoming in check_stream(Transport::Tcp, role, stream, piece_bytes).incoming {
        if let Incoming::Message { body, .. } = incoming {
            Packed::new(body).expect("a body is exactly one document");
        }
    }
});
