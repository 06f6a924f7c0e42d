//! A minion's end of either port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use salt_rs_model::Packed;
use salt_rs_wire::{Incoming, Link, Role, Transport};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Connection {
    stream: TcpStream,
    pub(crate) link: Link,
    received: BytesMut,
}

impl Connection {
    pub(crate) async fn open(
        address: SocketAddr,
        transport: Transport,
        role: Role,
    ) -> io::Result<Self> {
        let greet = async {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let mut connection = Self {
                stream,
                link: Link::new(transport, role),
                received: BytesMut::new(),
            };
            connection.send(connection.link.opening()).await?;
            while transport == Transport::ZeroMq && connection.next().await? != Incoming::Ready {}
            Ok(connection)
        };
        timeout(GREETING_TIMEOUT, greet).await?
    }

    pub(crate) async fn send(&mut self, bytes: Bytes) -> io::Result<()> {
        self.stream.write_all(&bytes).await
    }

    /// Waits for the next message, and answers heartbeats meanwhile.
    pub(crate) async fn message(&mut self) -> io::Result<Bytes> {
        loop {
            match self.next().await? {
                Incoming::Message { body, .. } => return Ok(body),
                Incoming::Ping(answer) => self.send(answer).await?,
                _ => {}
            }
        }
    }

    async fn next(&mut self) -> io::Result<Incoming> {
        loop {
            if let Some(incoming) = self
                .link
                .decode(&mut self.received)
                .map_err(io::Error::other)?
            {
                return Ok(incoming);
            }
            if self.received.is_empty() {
                self.received = BytesMut::new();
                self.stream.readable().await?;
            }
            self.received.reserve(2 << 10);
            if self.stream.read_buf(&mut self.received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

struct Exchange {
    request: Vec<u8>,
    time_limit: Duration,
    answer: oneshot::Sender<io::Result<Packed>>,
}

/// A connection to the request port that stays open between requests, and is made again after a fault.
#[derive(Clone)]
pub(crate) struct RequestConnection(mpsc::UnboundedSender<Exchange>);

impl RequestConnection {
    pub(crate) fn new(master: SocketAddr, transport: Transport) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(serve_exchanges(receiver, master, transport));
        Self(sender)
    }

    pub(crate) async fn exchange(
        &self,
        request: Vec<u8>,
        time_limit: Duration,
    ) -> io::Result<Packed> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send(Exchange {
            request,
            time_limit,
            answer,
        });
        answered.await.map_err(io::Error::other)?
    }
}

async fn serve_exchanges(
    mut exchanges: mpsc::UnboundedReceiver<Exchange>,
    master: SocketAddr,
    transport: Transport,
) {
    let mut kept: Option<Connection> = None;
    loop {
        let exchange = tokio::select! {
            exchange = exchanges.recv() => exchange,
            Some(_) = async { Some(kept.as_mut()?.message().await) } => {
                kept = None;
                continue;
            }
        };
        let Some(Exchange {
            request,
            time_limit,
            answer,
        }) = exchange
        else {
            return;
        };
        let ask = async {
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => Connection::open(master, transport, Role::Requester).await?,
            };
            let (_, framed) = connection.link.request(&request);
            connection.send(framed).await?;
            let body = connection.message().await?;
            kept = Some(connection);
            Packed::new(body).map_err(io::Error::other)
        };
        let _ = answer.send(
            timeout(time_limit, ask)
                .await
                .unwrap_or_else(|late| Err(late.into())),
        );
    }
}
