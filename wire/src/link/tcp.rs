//! Salt's TCP transport: maps of `head` and `body`, with no length prefix.

use bytes::{Bytes, BytesMut};
use salt_rs_model::{Binary, Fields, MsgpackError, Pack, Packed, Scanner};

use super::{Incoming, Route};
use crate::WireError;
use crate::fields::Required;

/// The `head` of a message that expects no answer.
pub(super) const NO_ROUTE: &[u8] = b"\x80";
const MAX_ROUTE_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct Decoder {
    limit: usize,
    scanner: Scanner,
    is_ready: bool,
}

impl Decoder {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit,
            scanner: Scanner::default(),
            is_ready: false,
        }
    }

    pub(super) fn decode(
        &mut self,
        received: &mut BytesMut,
    ) -> Result<Option<Incoming>, WireError> {
        match received.first() {
            None => return Ok(None),
            Some(0x81..=0x8f) => {}
            Some(_) => return Err(WireError::OtherProtocol("Salt's TCP transport")),
        }
        if !self.is_ready {
            self.is_ready = true;
            return Ok(Some(Incoming::Ready));
        }
        let length = match self.scanner.scan(received) {
            Ok(None) if received.len() <= self.limit => return Ok(None),
            Ok(Some(length)) if length <= self.limit => length,
            Ok(_) | Err(MsgpackError::TooLarge) => return Err(WireError::TooLarge(self.limit)),
            Err(error) => return Err(error.into()),
        };
        let message = Packed::new(received.split_to(length))?;
        let head = message.view().get("head").map(|head| head.to_msgpack());
        let head = head.unwrap_or_else(|| NO_ROUTE.into());
        if head.len() > MAX_ROUTE_BYTES {
            return Err(WireError::TooLarge(MAX_ROUTE_BYTES));
        }
        let body = message.share(message.view().field("body")?).into_bytes();
        Ok(Some(Incoming::Message {
            route: Route(head.into()),
            body,
        }))
    }
}

pub(super) fn route(number: u64) -> Route {
    Route(
        Fields::new()
            .with("mid", number.to_string())
            .to_msgpack()
            .into(),
    )
}

pub(super) fn message(head: &[u8], body: &[u8]) -> Bytes {
    [b"\x82\xa4head", head, b"\xa4body", body].concat().into()
}

/// Minions from 3007 on take the envelope only as a byte string.
pub(super) fn publication(envelope: &[u8]) -> Bytes {
    message(NO_ROUTE, &Binary(envelope).to_msgpack())
}
