//! ZMTP 3.0 with the NULL mechanism, and the heartbeats of 3.1, which libzmq sends and answers
//! whatever version its peer claims.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::{Incoming, Role, Route};
use crate::WireError;

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

const GREETING_BYTES: usize = 64;
/// The signature, the version, and the mechanism. Zeros follow.
const GREETING: &[u8] = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL";
/// The size limit for a command, and for all the frames that come before a body.
const MAX_SMALL_BYTES: usize = 4 << 10;

impl Role {
    /// Our socket type, and those that may be at the other end.
    fn socket_types(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Replier => ("ROUTER", &["REQ", "DEALER"]),
            Self::Publisher => ("PUB", &["SUB", "XSUB"]),
            Self::Requester => ("REQ", &["ROUTER", "REP"]),
            Self::Subscriber => ("SUB", &["PUB", "XPUB"]),
        }
    }
}

#[derive(Debug, PartialEq)]
enum Expecting {
    Greeting,
    Ready,
    Traffic,
}

#[derive(Debug)]
pub(super) struct Decoder {
    role: Role,
    limit: usize,
    expecting: Expecting,
    /// The frames of the message so far, still framed.
    route: BytesMut,
}

impl Decoder {
    pub(super) fn new(role: Role, limit: usize) -> Self {
        Self {
            role,
            limit,
            expecting: Expecting::Greeting,
            route: BytesMut::new(),
        }
    }

    pub(super) fn role(&self) -> Role {
        self.role
    }

    pub(super) fn is_ready(&self) -> bool {
        self.expecting == Expecting::Traffic
    }

    pub(super) fn decode(
        &mut self,
        received: &mut BytesMut,
    ) -> Result<Option<Incoming>, WireError> {
        if self.expecting == Expecting::Greeting {
            check_greeting(received)?;
            if received.len() < GREETING_BYTES {
                return Ok(None);
            }
            received.advance(GREETING_BYTES);
            self.expecting = Expecting::Ready;
        }
        while let Some((flags, body)) = self.frame(received)? {
            let incoming = match (flags & COMMAND != 0, self.is_ready()) {
                (true, false) => Some(self.ready(&body)?),
                (true, true) => command(&body)?,
                (false, false) => return Err(WireError::Framing("a message came before READY")),
                (false, true) => self.data(flags, body),
            };
            if incoming.is_some() {
                return Ok(incoming);
            }
        }
        Ok(None)
    }

    fn frame(&self, received: &mut BytesMut) -> Result<Option<(u8, Bytes)>, WireError> {
        let mut rest = &received[..];
        let Ok(flags) = rest.try_get_u8() else {
            return Ok(None);
        };
        if flags & !(MORE | LONG | COMMAND) != 0 {
            return Err(WireError::Framing("a frame has unknown flags"));
        }
        let Ok(length) = rest.try_get_uint(if flags & LONG == 0 { 1 } else { 8 }) else {
            return Ok(None);
        };
        let (limit, used) = match flags & (MORE | COMMAND) {
            0 => (self.limit, 0),
            _ => (MAX_SMALL_BYTES, self.route.len()),
        };
        if length.saturating_add(used as u64) > limit as u64 {
            return Err(WireError::TooLarge(limit));
        }
        if rest.len() < length as usize {
            return Ok(None);
        }
        received.advance(received.len() - rest.len());
        Ok(Some((flags, received.split_to(length as usize).freeze())))
    }

    fn ready(&mut self, body: &[u8]) -> Result<Incoming, WireError> {
        let (_, peers) = self.role.socket_types();
        let peer = body
            .strip_prefix(b"\x05READY")
            .and_then(socket_type)
            .ok_or(WireError::Framing("it did not start with READY"))?;
        if !peers.iter().any(|known| known.as_bytes() == peer) {
            return Err(WireError::Framing("its socket type is for the other port"));
        }
        self.expecting = Expecting::Traffic;
        Ok(Incoming::Ready)
    }

    fn data(&mut self, flags: u8, body: Bytes) -> Option<Incoming> {
        if flags & MORE != 0 {
            put_frame(&mut self.route, MORE, &body);
            return None;
        }
        let route = Route(self.route.split().freeze());
        match (self.role, body.first()) {
            (Role::Publisher, Some(1)) => Some(Incoming::Subscribe(body.slice(1..))),
            (Role::Publisher, _) => None,
            _ => Some(Incoming::Message { route, body }),
        }
    }
}

/// Checks as much as has arrived, so that a peer with another protocol is told apart at once.
fn check_greeting(received: &[u8]) -> Result<(), WireError> {
    let fits = |(position, byte): (usize, &u8)| match position {
        1..=8 | 11 => true,
        9 => byte & 1 == 1,
        10 => *byte >= 3,
        _ => *byte == GREETING.get(position).copied().unwrap_or(0),
    };
    if received.iter().take(32).enumerate().all(fits) {
        Ok(())
    } else {
        Err(WireError::OtherProtocol("ZeroMQ"))
    }
}

fn socket_type(mut properties: &[u8]) -> Option<&[u8]> {
    loop {
        let length = properties.try_get_u8().ok()?;
        let name = properties.split_off(..usize::from(length))?;
        let length = properties.try_get_u32().ok()?;
        let value = properties.split_off(..length as usize)?;
        if name.eq_ignore_ascii_case(b"Socket-Type") {
            return Some(value);
        }
    }
}

fn command(body: &Bytes) -> Result<Option<Incoming>, WireError> {
    Ok(match &body[..] {
        [4, b'P', b'I', b'N', b'G', _, _, context @ ..] => Some(Incoming::Ping(frame(
            COMMAND,
            &[b"\x04PONG", context].concat(),
        ))),
        [4, b'P', b'O', b'N', b'G', ..] => Some(Incoming::Pong),
        _ if body.starts_with(b"\x05ERROR") => return Err(WireError::Framing("it sent ERROR")),
        _ => body
            .strip_prefix(b"\x09SUBSCRIBE")
            .map(|t| Incoming::Subscribe(body.slice_ref(t))),
    })
}

pub(super) fn opening(role: Role) -> Bytes {
    let (own, _) = role.socket_types();
    let mut ready = BytesMut::from(&b"\x05READY\x0bSocket-Type"[..]);
    ready.put_u32(own.len() as u32);
    ready.put_slice(own.as_bytes());

    let mut out = BytesMut::from(GREETING);
    out.resize(GREETING_BYTES, 0);
    put_frame(&mut out, COMMAND, &ready);
    out.freeze()
}

pub(super) fn message(route: &[u8], body: &[u8]) -> Bytes {
    let mut out = BytesMut::from(route);
    put_frame(&mut out, 0, body);
    out.freeze()
}

pub(super) fn delimiter() -> Route {
    Route(frame(MORE, b""))
}

pub(super) fn topic(topic: &str) -> Bytes {
    frame(MORE, topic.as_bytes())
}

pub(super) fn subscription(topic: &str) -> Bytes {
    frame(0, &[b"\x01", topic.as_bytes()].concat())
}

/// A time to live of zero asks nothing of the peer's own timers.
pub(super) fn ping() -> Bytes {
    frame(COMMAND, b"\x04PING\0\0")
}

fn frame(flags: u8, body: &[u8]) -> Bytes {
    let mut out = BytesMut::new();
    put_frame(&mut out, flags, body);
    out.freeze()
}

fn put_frame(out: &mut BytesMut, flags: u8, body: &[u8]) {
    match u8::try_from(body.len()) {
        Ok(length) => out.put_slice(&[flags, length]),
        Err(_) => {
            out.put_u8(flags | LONG);
            out.put_u64(body.len() as u64);
        }
    }
    out.put_slice(body);
}
