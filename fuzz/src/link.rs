//! The properties of a [`Link`], whichever its transport.

use bytes::BytesMut;
use salt_rs_wire::{Incoming, Link, Role, Transport, WireError};

/// Each role, and the role at the other end of its connection.
pub const ROLES: [(Role, Role); 4] = [
    (Role::Replier, Role::Requester),
    (Role::Publisher, Role::Subscriber),
    (Role::Requester, Role::Replier),
    (Role::Subscriber, Role::Publisher),
];

/// What a link read from a stream, and the error that ended the stream.
#[derive(Debug, Default, PartialEq)]
pub struct Decoded {
    pub incoming: Vec<Incoming>,
    pub error: Option<WireError>,
}

/// Gives a new link the stream in pieces of `piece_bytes`.
pub fn decode(transport: Transport, role: Role, stream: &[u8], piece_bytes: usize) -> Decoded {
    let mut link = Link::new(transport, role);
    let mut received = BytesMut::new();
    let mut decoded = Decoded::default();
    for piece in stream.chunks(piece_bytes) {
        received.extend_from_slice(piece);
        loop {
            match link.decode(&mut received) {
                Ok(Some(incoming)) => decoded.incoming.push(incoming),
                Ok(None) => break,
                Err(error) => {
                    decoded.error = Some(error);
                    return decoded;
                }
            }
        }
    }
    decoded
}

/// Checks what `role` reads from any stream, and returns it.
pub fn check_stream(
    transport: Transport,
    role: Role,
    stream: &[u8],
    piece_bytes: usize,
) -> Decoded {
    let whole = decode(transport, role, stream, usize::MAX);
    let in_pieces = decode(transport, role, stream, piece_bytes);
    assert_eq!(whole, in_pieces, "splitting the stream changes its meaning");

    for (position, incoming) in whole.incoming.iter().enumerate() {
        let is_ready = *incoming == Incoming::Ready;
        assert_eq!(is_ready, position == 0, "Ready must come first, and once");
    }
    if role == Role::Replier {
        check_answers(transport, &whole.incoming);
    }
    whole
}

/// An answer reaches the requester with the route of its request, and with its body unchanged.
fn check_answers(transport: Transport, requests: &[Incoming]) {
    let replier = Link::new(transport, Role::Replier);
    let mut stream = replier.opening().to_vec();
    let mut expected = Vec::new();
    for request in requests {
        if let Incoming::Message { route, body } = request {
            stream.extend(replier.answer(route, body));
            expected.push(request);
        }
    }
    let answers = decode(transport, Role::Requester, &stream, usize::MAX);
    assert_eq!(answers.error, None);
    assert_eq!(Vec::from_iter(answers.incoming.iter().skip(1)), expected);
}
