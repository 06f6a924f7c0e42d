//! One connection's framing, whichever the transport.

mod tcp;
mod zmtp;

use bytes::{Bytes, BytesMut};
use salt_rs_model::{Config, ConfigError};

use crate::WireError;

/// How messages are framed. Both ends must be set to the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// ZMTP 3, as libzmq speaks it.
    ZeroMq,
    /// Msgpack maps, back to back.
    Tcp,
}

impl Transport {
    /// The transport that the setting `transport` names.
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let choices = [("zeromq", Self::ZeroMq), ("tcp", Self::Tcp)];
        Ok(config
            .choice("transport", &choices)?
            .unwrap_or(Self::ZeroMq))
    }

    /// A published job, framed for any number of subscribers.
    pub fn publication(self, envelope: &[u8]) -> Bytes {
        match self {
            Self::ZeroMq => zmtp::message(&[], envelope),
            Self::Tcp => tcp::publication(envelope),
        }
    }
}

/// Which end of which port a connection is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The master, on the request port.
    Replier,
    /// The master, on the publish port.
    Publisher,
    /// A minion, on the request port.
    Requester,
    /// A minion, on the publish port.
    Subscriber,
}

/// What leads an answer back to its request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route(Bytes);

/// Something that the peer sent.
#[derive(Debug, PartialEq, Eq)]
pub enum Incoming {
    /// The peer has shown that it speaks the transport. This comes first, and once.
    Ready,
    /// A request, an answer or a job.
    Message {
        /// An answer carries the route of its request.
        route: Route,
        /// The message, which should be msgpack but has not been checked.
        body: Bytes,
    },
    /// The peer wants the jobs under this topic. The empty topic means every job.
    Subscribe(Bytes),
    /// The peer checks that this end is alive. The bytes must be sent back.
    Ping(Bytes),
    /// The peer has answered a [`ping`](Link::ping).
    Pong,
}

/// The state of one connection.
#[derive(Debug)]
pub struct Link {
    framing: Framing,
    requests: u64,
}

#[derive(Debug)]
enum Framing {
    Zmtp(zmtp::Decoder),
    Tcp(tcp::Decoder),
}

impl Link {
    /// The largest message on the publish port that does not come from the master.
    const MAX_FROM_SUBSCRIBER: usize = 16 << 10;

    /// A connection on which nothing has passed yet.
    pub fn new(transport: Transport, role: Role) -> Self {
        let limit = match role {
            Role::Publisher => Self::MAX_FROM_SUBSCRIBER,
            _ => salt_rs_model::Packed::MAX_BYTES,
        };
        let framing = match transport {
            Transport::ZeroMq => Framing::Zmtp(zmtp::Decoder::new(role, limit)),
            Transport::Tcp => Framing::Tcp(tcp::Decoder::new(limit)),
        };
        Self {
            framing,
            requests: 0,
        }
    }

    /// What to send as soon as the connection is open.
    pub fn opening(&self) -> Bytes {
        match &self.framing {
            Framing::Zmtp(decoder) => zmtp::opening(decoder.role()),
            Framing::Tcp(_) => Bytes::new(),
        }
    }

    /// Takes the next thing from the front of `received`, if all of it is there. After an error the
    /// connection must be closed.
    pub fn decode(&mut self, received: &mut BytesMut) -> Result<Option<Incoming>, WireError> {
        match &mut self.framing {
            Framing::Zmtp(decoder) => decoder.decode(received),
            Framing::Tcp(decoder) => decoder.decode(received),
        }
    }

    /// Frames a request, and gives the route that its answer will have.
    pub fn request(&mut self, body: &[u8]) -> (Route, Bytes) {
        self.requests += 1;
        let route = match self.framing {
            Framing::Zmtp(_) => zmtp::delimiter(),
            Framing::Tcp(_) => tcp::route(self.requests),
        };
        let framed = self.answer(&route, body);
        (route, framed)
    }

    /// Frames the answer to a request.
    pub fn answer(&self, Route(route): &Route, body: &[u8]) -> Bytes {
        match self.framing {
            Framing::Zmtp(_) => zmtp::message(route, body),
            Framing::Tcp(_) => tcp::message(route, body),
        }
    }

    /// What a subscriber sends to get jobs: its `topics` on ZeroMQ, and its `hello` on TCP.
    pub fn subscription(&self, topics: &[&str], hello: &[u8]) -> Bytes {
        match self.framing {
            Framing::Zmtp(_) => topics.iter().flat_map(|t| zmtp::subscription(t)).collect(),
            Framing::Tcp(_) => tcp::message(tcp::NO_ROUTE, hello),
        }
    }

    /// What goes before a [publication](Transport::publication) to put it under `topic`.
    pub fn topic(&self, topic: &str) -> Bytes {
        match self.framing {
            Framing::Zmtp(_) => zmtp::topic(topic),
            Framing::Tcp(_) => Bytes::new(),
        }
    }

    /// A heartbeat that the peer will answer, if the transport has one and the peer is ready for it.
    pub fn ping(&self) -> Option<Bytes> {
        match &self.framing {
            Framing::Zmtp(decoder) => decoder.is_ready().then(zmtp::ping),
            Framing::Tcp(_) => None,
        }
    }
}
