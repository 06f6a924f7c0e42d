//! One connection to a master: messages out, messages in, and the timers that end a silent one.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use salt_rs_model::Packed;
use salt_rs_wire::{Incoming, Link, Role, Transport, WireError};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::LinkError;
use super::settings::LinkSettings;

const MIN_READ_BYTES: usize = 4 << 10;
/// The kernel takes up to this much of a request at once, and a slow link needs time to drain it.
const SEND_BUFFER_BYTES: usize = 4 << 20;
const SLOWEST_BYTES_PER_SECOND: f64 = 20_000.0;

/// A connection to one of a master's ports. Nothing is lost if a call of any method is dropped,
/// except for the answer to a request.
pub(super) struct Connection {
    stream: TcpStream,
    link: Link,
    heartbeat: Duration,
    received: BytesMut,
    unsent: VecDeque<Bytes>,
    received_at: Instant,
    pinged_at: Instant,
}

enum Progress {
    Read,
    Wrote(usize),
    TimedOut,
}

impl Connection {
    pub(super) async fn open(
        address: SocketAddr,
        role: Role,
        settings: &LinkSettings,
    ) -> Result<Self, LinkError> {
        let time_limit = settings.sign_in_timeout.min(settings.silence());
        let opening = async {
            let stream = TcpStream::connect(address).await?;
            let period = settings
                .heartbeat
                .clamp(Duration::from_secs(1), Duration::from_mins(5));
            SockRef::from(&stream)
                .set_tcp_keepalive(&TcpKeepalive::new().with_time(period).with_interval(period))?;
            stream.set_nodelay(true)?;
            let link = Link::new(settings.transport, role);
            let mut connection = Self {
                stream,
                unsent: VecDeque::from([link.opening()]),
                link,
                heartbeat: settings.heartbeat,
                received: BytesMut::new(),
                received_at: Instant::now(),
                pinged_at: Instant::now(),
            };
            // libzmq takes no message before its greeting is over.
            if settings.transport == Transport::ZeroMq {
                connection.next().await?;
            }
            Ok(connection)
        };
        timeout(time_limit, opening)
            .await
            .unwrap_or(Err(LinkError::Silent(time_limit)))
    }

    /// Sends a request and waits for its answer, for up to `time_limit` without progress.
    /// Heartbeats do not count as progress.
    pub(super) async fn exchange(
        &mut self,
        request: &[u8],
        time_limit: Duration,
    ) -> Result<Packed, LinkError> {
        let (route, framed) = self.link.request(request);
        let mut unwritten = framed.len();
        let time_limit = time_limit
            + Duration::from_secs_f64(
                unwritten.min(SEND_BUFFER_BYTES) as f64 / SLOWEST_BYTES_PER_SECOND,
            );
        self.unsent.push_back(framed);
        let mut deadline = Instant::now() + time_limit;
        let mut has_read = false;
        loop {
            match self.decode()? {
                Some(Incoming::Message { route: back, body }) if back == route => {
                    return Ok(Packed::new(body).map_err(WireError::from)?);
                }
                Some(_) => continue,
                None if std::mem::take(&mut has_read) && !self.received.is_empty() => {
                    deadline = Instant::now() + time_limit
                }
                None => {}
            }
            match self.advance(deadline).await? {
                Progress::TimedOut => return Err(LinkError::Silent(time_limit)),
                Progress::Read => has_read = true,
                Progress::Wrote(bytes) if unwritten > 0 => {
                    unwritten = unwritten.saturating_sub(bytes);
                    deadline = Instant::now() + time_limit;
                }
                Progress::Wrote(_) => {}
            }
        }
    }

    /// Asks for jobs. If the transport has heartbeats, one follows, and its answer shows that the
    /// subscription has arrived.
    pub(super) fn subscribe(&mut self, topics: &[&str], hello: &[u8]) {
        self.unsent.push_back(self.link.subscription(topics, hello));
        if let Some(ping) = self.link.ping() {
            self.unsent.push_back(ping);
        }
    }

    /// The next thing that the master sends, however long that takes, so long as it shows signs of life.
    pub(super) async fn next(&mut self) -> Result<Incoming, LinkError> {
        loop {
            if let Some(incoming) = self.decode()? {
                return Ok(incoming);
            }
            let next_beat = self.received_at.max(self.pinged_at) + self.heartbeat;
            if let Progress::TimedOut = self.advance(next_beat).await? {
                self.send_heartbeat()?;
            }
        }
    }

    fn send_heartbeat(&mut self) -> Result<(), LinkError> {
        let ping = self.link.ping();
        // Salt's TCP transport has no heartbeat, so between messages silence is normal.
        let expects_data = ping.is_some() || !self.received.is_empty();
        if expects_data && self.pinged_at >= self.received_at + self.heartbeat * 2 {
            return Err(LinkError::Silent(self.received_at.elapsed()));
        }
        self.pinged_at = Instant::now();
        if let Some(ping) = ping {
            self.unsent.push_back(ping);
        }
        Ok(())
    }

    fn decode(&mut self) -> Result<Option<Incoming>, LinkError> {
        loop {
            match self.link.decode(&mut self.received)? {
                // A master that pings and never reads must not fill the memory.
                Some(Incoming::Ping(pong)) => {
                    if self.unsent.len() < 8 {
                        self.unsent.push_back(pong);
                    }
                }
                incoming => return Ok(incoming),
            }
        }
    }

    async fn advance(&mut self, deadline: Instant) -> Result<Progress, LinkError> {
        self.unsent.retain(|bytes| !bytes.is_empty());
        if self.received.is_empty() {
            // An idle connection keeps no buffer.
            self.received = BytesMut::new();
        }
        let interest = if self.unsent.is_empty() {
            Interest::READABLE
        } else {
            Interest::READABLE | Interest::WRITABLE
        };
        loop {
            tokio::task::consume_budget().await;
            let ready = tokio::select! {
                biased;
                ready = self.stream.ready(interest) => ready?,
                () = sleep_until(deadline) => return Ok(Progress::TimedOut),
            };
            let attempt = if ready.is_writable() && !self.unsent.is_empty() {
                self.try_write()
            } else {
                self.try_read()
            };
            match attempt {
                Err(LinkError::Io(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                attempt => return attempt,
            }
        }
    }

    fn try_write(&mut self) -> Result<Progress, LinkError> {
        let Some(bytes) = self.unsent.front_mut() else {
            return Ok(Progress::Wrote(0));
        };
        let written = self.stream.try_write(bytes)?;
        bytes.advance(written);
        Ok(Progress::Wrote(written))
    }

    fn try_read(&mut self) -> Result<Progress, LinkError> {
        self.received.reserve(MIN_READ_BYTES);
        if self.stream.try_read_buf(&mut self.received)? == 0 {
            return Err(LinkError::Closed);
        }
        self.received_at = Instant::now();
        Ok(Progress::Read)
    }
}
