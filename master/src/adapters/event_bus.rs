//! Salt's two event sockets, for Python programs that listen to the master or fire events at it.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use salt_rs_fleet::{FleetError, blocking};
use salt_rs_model::Config;
use salt_rs_python::bus;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tokio::sync::{mpsc, oneshot};
use tracing::{debug, error, warn};

use super::local_socket::{LocalSocket, OpenTo};
use crate::access::{Access, Action, LocalUser, Principal};
use crate::events::{Event, Events, Origin};
use crate::outbox::Inbox;
use crate::tasks::Tasks;

/// How many of a user's latest jobs a listener hears of, if it may hear of no others.
const MOST_FOLLOWED: usize = 1000;

pub(crate) struct EventBus {
    listeners: LocalSocket,
    writers: LocalSocket,
    /// Whether each event has a length before it. Without the setting, that goes by each listener.
    has_length_prefix: Option<bool>,
    asks: mpsc::Receiver<oneshot::Sender<()>>,
}

/// Lets a job wait until those who have connected to the bus are sure to hear of it. A listener
/// does not wait to be accepted before it publishes.
#[derive(Clone)]
pub(crate) struct WaitingListeners(mpsc::Sender<oneshot::Sender<()>>);

impl WaitingListeners {
    pub(super) async fn admit(&self) {
        let (tell, admitted) = oneshot::channel();
        if self.0.send(tell).await.is_ok() {
            let _ = admitted.await;
        }
    }
}

impl EventBus {
    pub(crate) fn bind(
        config: &Config,
        access: &Access,
    ) -> Result<(Self, WaitingListeners), FleetError> {
        let dir = bus::folder(config, "master")?;
        let (ask, asks) = mpsc::channel(1);
        let bus = Self {
            has_length_prefix: config.flag("event_bus_length_prefix")?,
            listeners: LocalSocket::bind(
                dir.join("master_event_pub.ipc"),
                OpenTo::for_rules(access),
            )?,
            writers: LocalSocket::bind(
                dir.join("master_event_pull.ipc"),
                OpenTo::for_rules(access),
            )?,
            asks,
        };
        Ok((bus, WaitingListeners(ask)))
    }

    pub(crate) async fn serve(mut self, events: Arc<Events>, access: Arc<Access>, tasks: Tasks) {
        let has_prefix = self.has_length_prefix;
        let admit = |(stream, peer)| {
            let listening =
                serve_listener(stream, peer, events.listen(), access.clone(), has_prefix);
            tasks.until_stopped(async {
                let end = listening.await;
                debug!("a listener left the event bus: {end:?}");
            });
        };
        loop {
            tokio::select! {
                listener = self.listeners.accept() => admit(listener),
                (stream, peer) = self.writers.accept() => {
                    let writing = serve_writer(stream, peer, events.clone(), access.clone());
                    tasks.until_stopped(async {
                        let end = writing.await;
                        debug!("a writer left the event bus: {end:?}");
                    });
                }
                Some(tell) = self.asks.recv() => {
                    std::iter::from_fn(|| self.listeners.accept_waiting()).for_each(admit);
                    let _ = tell.send(());
                }
            }
        }
    }
}

/// The jobs of one user, who may hear of nothing else.
struct OwnJobs {
    user: String,
    jids: VecDeque<String>,
}

impl OwnJobs {
    fn concerns(&mut self, event: &Event) -> bool {
        let about_job = event.tag.strip_prefix("salt/job/");
        let Some((jid, rest)) = about_job.and_then(|rest| rest.split_once('/')) else {
            return false;
        };
        let is_new = rest == "new" && event.origin == Origin::Master;
        if is_new && event.data.view().text("user") == Some(&self.user) {
            self.jids.truncate(MOST_FOLLOWED);
            self.jids.push_front(jid.into());
        }
        self.jids.iter().any(|own| own == jid)
    }
}

async fn serve_listener(
    mut stream: UnixStream,
    peer: UCred,
    mut events: Inbox<Event>,
    access: Arc<Access>,
    has_prefix: Option<bool>,
) -> io::Result<()> {
    let user = blocking(move || LocalUser::look_up(peer.uid())).await;
    let mut own_jobs = (!access.is_administrator(&user)).then(|| OwnJobs {
        user: user.account().into(),
        jids: VecDeque::new(),
    });
    (access.authorize(&Principal::LocalUser(user), Action::FollowOwnJobs))
        .map_err(io::Error::other)?;
    let has_prefix = match has_prefix {
        Some(setting) => setting,
        None => blocking(move || bus::expects_length(peer.pid())).await,
    };
    loop {
        let event = tokio::select! {
            event = events.next() => event,
            closed = stream.read_u8() => return closed.map(drop),
        };
        let Some(event) = event else {
            warn!("dropped a listener from the event bus: it fell too far behind");
            return Ok(());
        };
        if own_jobs.as_mut().is_some_and(|own| !own.concerns(&event)) {
            continue;
        }
        stream
            .write_all(&bus::encode(&event.tag, &event.data, has_prefix)?)
            .await?;
    }
}

async fn serve_writer(
    mut stream: UnixStream,
    peer: UCred,
    events: Arc<Events>,
    access: Arc<Access>,
) -> io::Result<()> {
    let uid = peer.uid();
    let user = Principal::LocalUser(blocking(move || LocalUser::look_up(uid)).await);
    (access.authorize(&user, Action::Administer("fire an event"))).map_err(io::Error::other)?;
    let mut decoder = bus::Decoder::default();
    while stream.read_buf(&mut decoder.received).await? > 0 {
        while let Some((tag, data)) = decoder.next_event()? {
            if tag.starts_with("salt/batch/") && data.view().text("driver") == Some("master") {
                error!(
                    "{tag}: salt-rs does not support --async with --batch, so only the first batch runs"
                );
            }
            events.relay(Origin::LocalUser(uid), &tag, data);
        }
    }
    Ok(())
}
