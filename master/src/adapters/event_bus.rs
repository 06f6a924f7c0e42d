//! Salt's two event sockets, for Python programs that listen to the master or fire events at it.

use std::io;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use salt_rs_fleet::FleetError;
use salt_rs_model::{Binary, Config, Fields, Pack, Packed, Scanner};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tracing::{debug, warn};

use super::local_socket::LocalSocket;
use crate::access::{Access, Action, Principal};
use crate::control;
use crate::events::{Events, Origin};
use crate::tasks::Tasks;

/// The first byte of a map of two entries. A length prefix within the size limit never starts with it.
const MESSAGE_START: u8 = 0x82;

pub(crate) struct EventBus {
    listeners: LocalSocket,
    writers: LocalSocket,
    /// Listeners of 3006.29 expect a length before each event, and those of other releases do not.
    has_length_prefix: bool,
}

impl EventBus {
    pub(crate) fn bind(config: &Config) -> Result<Self, FleetError> {
        let length = |name, default: &str| {
            config
                .text(name)
                .map(|text| text.map_or(default.len(), |t| t.len()))
        };
        // Salt moves its sockets when that makes their path much shorter.
        let is_long = length("sock_dir", control::DEFAULT_SOCK_DIR)?
            > length("cachedir", "/var/cache/salt/master")? + 10;
        let dir = if is_long {
            config.cachedir()?.join(".salt-unix")
        } else {
            control::sock_dir(config)?
        };
        Ok(Self {
            has_length_prefix: config.flag("event_bus_length_prefix")?.unwrap_or(false),
            listeners: LocalSocket::bind(dir.join("master_event_pub.ipc"))?,
            writers: LocalSocket::bind(dir.join("master_event_pull.ipc"))?,
        })
    }

    pub(crate) async fn serve(self, events: Arc<Events>, access: Access, tasks: Tasks) {
        let has_prefix = self.has_length_prefix;
        loop {
            let ((stream, uid), is_listener) = tokio::select! {
                client = self.listeners.accept() => (client, true),
                client = self.writers.accept() => (client, false),
            };
            let sudo_user = None;
            if let Err(forbidden) =
                access.authorize(&Principal::LocalUser { uid, sudo_user }, Action::Administer)
            {
                warn!("refused a client of the event bus: {forbidden}");
                continue;
            }
            let events = events.clone();
            tasks.until_stopped(async move {
                let outcome = if is_listener {
                    send_events(stream, &events, has_prefix).await
                } else {
                    receive_events(stream, &events, uid).await
                };
                debug!("a client left the event bus: {outcome:?}");
            });
        }
    }
}

async fn send_events(mut stream: UnixStream, events: &Events, has_prefix: bool) -> io::Result<()> {
    let mut events = events.listen();
    loop {
        let event = tokio::select! {
            event = events.next() => event,
            closed = stream.read_u8() => return closed.map(drop),
        };
        let Some(event) = event else {
            warn!("dropped a listener from the event bus: it fell too far behind");
            return Ok(());
        };
        let data = event.data.portable().map_err(io::Error::other)?;
        let body = Binary([event.tag.as_bytes(), b"\n\n", data.as_bytes()].concat());
        let message = Fields::new()
            .with("head", Fields::new())
            .with("body", body)
            .to_msgpack();
        if has_prefix {
            stream.write_u32(message.len() as u32).await?;
        }
        stream.write_all(&message).await?;
    }
}

async fn receive_events(mut stream: UnixStream, events: &Events, uid: u32) -> io::Result<()> {
    let mut received = BytesMut::new();
    let mut scanner = Scanner::default();
    while stream.read_buf(&mut received).await? > 0 {
        while let Some(&first) = received.first() {
            let prefix = if first == MESSAGE_START { 0 } else { 4 };
            let rest = received.get(prefix..).unwrap_or_default();
            let Some(length) = scanner.scan(rest).map_err(io::Error::other)? else {
                break;
            };
            received.advance(prefix);
            let message = Packed::new(received.split_to(length)).map_err(io::Error::other)?;
            let (tag, data) = unpack(&message).ok_or(io::ErrorKind::InvalidData)?;
            events.relay(Origin::LocalUser(uid), tag, data);
        }
    }
    Ok(())
}

fn unpack(message: &Packed) -> Option<(&str, Packed)> {
    let body = message.view().get("body")?.as_bytes()?;
    let end = body.windows(2).position(|pair| pair == b"\n\n")?;
    Some((
        str::from_utf8(&body[..end]).ok()?,
        Packed::new(body[end + 2..].to_vec()).ok()?,
    ))
}
