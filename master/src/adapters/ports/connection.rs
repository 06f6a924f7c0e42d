//! One connection: bytes in, messages out, and the timers that end a silent one.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use salt_rs_wire::{Incoming, Link, Role, Route, Transport, WireError};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep_until, timeout};

use super::PortSettings;
use super::limiter::{ConnectionSlot, Trust};
use crate::adapters::local_clients::LastCommand;
use crate::adapters::requests::Overloaded;

const LEAST_READ: usize = 4 << 10;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(super) enum Disconnection {
    /// The other end closed it, or a part of the master that has logged its own reason.
    #[error("it was closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it showed no sign of life for {0:?} (presence_timeout)")]
    Silent(Duration),
    #[error(transparent)]
    Overloaded(#[from] Overloaded),
}

pub(super) enum Step {
    Message(Route, Bytes),
    Subscribe(Bytes),
    /// A heartbeat or the answer to one must be sent.
    Send(Bytes),
    /// The other end answered a heartbeat.
    Alive,
}

pub(super) struct Connection<'a> {
    pub(super) stream: TcpStream,
    pub(super) last_command: LastCommand,
    pub(super) link: Link,
    pub(super) slot: ConnectionSlot<'a>,
    settings: &'a PortSettings,
    received: BytesMut,
    next_beat: Instant,
    /// How many beats have passed since the other end sent anything.
    silent_beats: u8,
}

impl<'a> Connection<'a> {
    pub(super) async fn greet(
        stream: TcpStream,
        role: Role,
        slot: ConnectionSlot<'a>,
        settings: &'a PortSettings,
    ) -> Result<Self, Disconnection> {
        let mut connection = Self {
            stream,
            last_command: LastCommand::default(),
            link: Link::new(settings.transport, role),
            slot,
            settings,
            received: BytesMut::new(),
            next_beat: in_step(Instant::now() + settings.timing.heartbeat(), settings),
            silent_beats: 0,
        };
        connection.send(connection.link.opening()).await?;
        Ok(connection)
    }

    /// Nothing is lost if this is dropped before it is done.
    pub(super) async fn next(&mut self) -> Result<Step, Disconnection> {
        self.next_unless_heard(|| None).await
    }

    /// Like [`next`](Self::next). It sends no heartbeat while `heard_elsewhere` shows that the other
    /// end answers those of another connection.
    pub(super) async fn next_unless_heard(
        &mut self,
        heard_elsewhere: impl Fn() -> Option<Instant>,
    ) -> Result<Step, Disconnection> {
        loop {
            if self.slot.close.is_cancelled() {
                return Err(Disconnection::Closed);
            }
            match self.link.decode(&mut self.received)? {
                Some(Incoming::Ready) => self.slot.promote(Trust::Greeted),
                Some(Incoming::Message { route, body }) => return Ok(Step::Message(route, body)),
                Some(Incoming::Subscribe(topic)) => return Ok(Step::Subscribe(topic)),
                Some(Incoming::Ping(answer)) => return Ok(Step::Send(answer)),
                Some(Incoming::Pong) => return Ok(Step::Alive),
                None => {
                    if let Some(ping) = self.wait(&heard_elsewhere).await? {
                        return Ok(Step::Send(ping));
                    }
                }
            }
        }
    }

    /// Waits for bytes or for the next beat, which may call for a ping.
    async fn wait(
        &mut self,
        heard_elsewhere: impl Fn() -> Option<Instant>,
    ) -> Result<Option<Bytes>, Disconnection> {
        self.slot.hold(self.received.len());
        if self.received.is_empty() {
            // An idle connection keeps no buffer.
            self.received = BytesMut::new();
        }
        // A peer that never pauses must not keep this thread to itself.
        tokio::task::consume_budget().await;
        tokio::select! {
            biased;
            () = self.slot.close.cancelled() => Err(Disconnection::Closed),
            ready = self.stream.readable() => ready.map_err(Disconnection::Io).and_then(|()| self.read()).map(|()| None),
            () = sleep_until(self.next_beat) => self.beat(heard_elsewhere()),
        }
    }

    fn read(&mut self) -> Result<(), Disconnection> {
        self.received.reserve(LEAST_READ);
        match self.stream.try_read_buf(&mut self.received) {
            Ok(0) => return Err(Disconnection::Closed),
            Ok(_) => {
                self.silent_beats = 0;
                self.beat_at(Instant::now() + self.settings.timing.heartbeat());
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn beat_at(&mut self, time: Instant) {
        self.next_beat = in_step(time, self.settings);
    }

    fn beat(&mut self, heard_elsewhere: Option<Instant>) -> Result<Option<Bytes>, Disconnection> {
        self.beat_at(Instant::now() + self.settings.timing.heartbeat());
        // Salt's TCP transport has no heartbeat, so between messages silence is normal.
        if self.settings.transport == Transport::Tcp && self.received.is_empty() {
            return Ok(None);
        }
        // This connection then ends no later than the other one would.
        let second_beat = heard_elsewhere.map(|heard| heard + 2 * self.settings.timing.heartbeat());
        if let Some(second_beat) = second_beat.map(|time| in_step(time, self.settings))
            && second_beat > Instant::now()
            && self.received.is_empty()
        {
            self.next_beat = second_beat;
            self.silent_beats = 1;
            return Ok(None);
        }
        self.silent_beats += 1;
        match self.silent_beats {
            ..3 => Ok(self.link.ping()),
            _ => Err(Disconnection::Silent(self.settings.timing.presence_timeout)),
        }
    }

    /// A slow reader may take any time in all, but must keep reading.
    pub(super) async fn send(&mut self, mut bytes: impl Buf) -> Result<(), Disconnection> {
        let time_limit = self.settings.timing.presence_timeout;
        while bytes.has_remaining() {
            tokio::select! {
                // What fits at once still goes out while the master stops.
                biased;
                written = timeout(time_limit, self.stream.write_buf(&mut bytes)) => {
                    written.map_err(|_| Disconnection::Silent(time_limit))??;
                }
                () = self.slot.close.cancelled() => return Err(Disconnection::Closed),
            }
        }
        Ok(())
    }
}

/// `time`, or up to a tenth of a heartbeat earlier. Beats that come together share one waking of the master,
/// which costs more than a beat does.
fn in_step(time: Instant, settings: &PortSettings) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let step = (settings.timing.heartbeat() / 10).as_nanos();
    time - Duration::from_nanos_u128((time - *ORIGIN).as_nanos() % step)
}
