//! A Python minion's two event sockets. Salt's modules use them to reach the daemon.

use std::convert::Infallible;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Uid;
use salt_rs_model::{Fields, Pack, Packed, View, files};
use salt_rs_python::bus;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tracing::{debug, error, warn};

use super::timers::Timers;
use crate::blocking::blocking;
use crate::link::MasterLink;
use crate::source::Source;
use crate::state::Minion;

/// How many events a listener may fall behind.
const BACKLOG: usize = 256;

type Event = Arc<(String, Packed)>;

pub(crate) struct Bus {
    minion: Arc<Minion>,
    links: Vec<Arc<MasterLink>>,
    timers: Arc<Timers>,
    events: broadcast::Sender<Event>,
}

fn listen(path: &Path) -> io::Result<UnixListener> {
    let listen = || {
        if std::os::unix::net::UnixStream::connect(path).is_ok() {
            return Err(io::Error::other("another minion is using it"));
        }
        files::create_dirs(path.parent().unwrap_or(path))?;
        files::if_present(std::fs::remove_file(path))?;
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
        Ok(listener)
    };
    listen().map_err(|error| files::error_at(path, error))
}

/// A socket's mode is set only after it exists, so each user must still be checked.
async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((stream, _))
                if stream
                    .peer_cred()
                    .is_ok_and(|peer| [0, Uid::effective().as_raw()].contains(&peer.uid())) =>
            {
                return stream;
            }
            Ok(_) => {}
            Err(error) => {
                warn!("cannot accept on the event bus: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

impl Bus {
    /// Takes the sockets in `folder` now, and serves them once the result is awaited.
    pub(crate) fn open(
        minion: Arc<Minion>,
        links: Vec<Arc<MasterLink>>,
        timers: Arc<Timers>,
        folder: &Path,
    ) -> io::Result<impl Future<Output = Infallible> + use<>> {
        let hash = minion.settings.hash.hex(minion.settled_id().as_str());
        let socket = |kind| listen(&folder.join(format!("minion_event_{hash:.10}_{kind}.ipc")));
        let listeners = socket("pub")?;
        let writers = socket("pull")?;
        let events = broadcast::Sender::new(BACKLOG);
        let bus = Arc::new(Self {
            minion,
            links,
            timers,
            events,
        });
        Ok(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    // A program listens before it fires, and must hear the answer.
                    biased;
                    stream = accept(&listeners) => { connections.spawn(serve_listener(stream, bus.events.subscribe())); }
                    stream = accept(&writers) => { connections.spawn(bus.clone().serve_writer(stream)); }
                    Some(end) = connections.join_next() => debug!("a program left the event bus: {end:?}"),
                }
            }
        })
    }

    async fn serve_writer(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let mut decoder = bus::Decoder::default();
        while stream.read_buf(&mut decoder.received).await? > 0 {
            while let Some(event) = decoder.next_event()? {
                let event = Arc::new(event);
                // It fails only if nobody listens.
                let _ = self.events.send(event.clone());
                self.handle(&event.0, event.1.view()).await;
            }
        }
        Ok(())
    }

    async fn handle(&self, tag: &str, data: View<'_>) {
        match tag {
            "fire_master" => {
                let given = |name| Some((name, data.get(name).filter(|value| value.is_truthy())?));
                let mut load = Fields::from_iter(["tag", "events"].into_iter().filter_map(given));
                load.extend([("data", data.get("data")), ("pretag", data.get("pretag"))]);
                self.links
                    .iter()
                    .for_each(|link| link.queue_event(load.clone()));
            }
            "_minion_mine" => {
                let mut commands = ["_mine", "_mine_delete", "_mine_flush"].into_iter();
                if let Some(command) = commands.find(|command| data.text("cmd") == Some(command)) {
                    let load = Fields::copy(data, &["_stamp", "cmd", "id", "tok"]);
                    self.links
                        .iter()
                        .for_each(|link| link.queue_request(command, load.clone()));
                }
            }
            "pillar_refresh" | "grains_refresh" => {
                let is_done = self.refresh().await;
                self.complete("/salt/minion/minion_pillar_refresh_complete", is_done);
            }
            "module_refresh" | "beacons_refresh" => {
                self.timers.reload_modules();
                self.complete("/salt/minion/minion_mod_refresh_complete", true);
            }
            "manage_schedule" | "manage_beacons" => self.timers.manage(tag, data),
            "environ_setenv" => warn!("salt-rs does not support update_minion of environ.setenv"),
            _ => {}
        }
    }

    async fn refresh(&self) -> bool {
        let minion = self.minion.clone();
        let remote = self.links.first().and_then(|link| link.remote());
        let refreshed = blocking(move || {
            minion.grains.refresh(&minion);
            Source::new(&minion, remote).refresh_every_pillar()
        });
        let refreshed = refreshed.await;
        refreshed
            .inspect_err(|error| error!("cannot refresh the pillar: {error}"))
            .is_ok()
    }

    fn complete(&self, tag: &str, is_done: bool) {
        if let Ok(data) = Fields::new().with("complete", is_done).packed() {
            let _ = self.events.send(Arc::new((tag.into(), data)));
        }
    }
}

async fn serve_listener(
    mut stream: UnixStream,
    mut events: broadcast::Receiver<Event>,
) -> io::Result<()> {
    let pid = stream.peer_cred()?.pid();
    let has_length = blocking(move || bus::expects_length(pid)).await;
    loop {
        let event = tokio::select! {
            event = events.recv() => event.map_err(io::Error::other)?,
            closed = stream.read_u8() => return closed.map(drop),
        };
        stream
            .write_all(&bus::encode(&event.0, &event.1, has_length)?)
            .await?;
    }
}
