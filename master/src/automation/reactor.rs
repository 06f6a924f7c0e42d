//! `reactor`: the master matches each event, and Python Salt renders the reactions, one event at a time.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use salt_rs_model::{Config, ConfigError, Fields, HashType, Map, Pack, Value, View, text, yaml};
use salt_rs_targeting::NamePattern;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tracing::error;

use super::{Automation, only_entry};
use crate::events::{BACKLOG_BYTES, Event, Following, Origin};
use crate::outbox::{Inbox, Outbox, outbox};
use crate::python::{self, Workers};
use crate::runners::RunnerCall;
use crate::tasks::Tasks;

const SETTING: &str = "reactor";
/// The user of a reaction's runners. Their events get no reaction, which could never end.
const USER: &str = "Reactor";
const EXPECTED: &str = "expected a list of tags, each with a list of files";
const MANAGING: &str = "salt/reactors/manage/";

pub(super) struct Settings {
    table: Table,
    /// If the setting names a file, which is read again whenever it changes.
    file: Option<(PathBuf, Option<SystemTime>)>,
    runners_at_once: usize,
    most_runners: usize,
}

#[derive(Default)]
struct Table(Vec<Entry>);

struct Entry {
    tag: String,
    glob: NamePattern,
    files: Vec<String>,
}

impl Entry {
    fn new(tag: String, files: &Value) -> Option<Self> {
        Some(Self {
            glob: NamePattern::glob(&tag),
            files: files
                .members()
                .iter()
                .map(Value::scalar_text)
                .collect::<Option<_>>()?,
            tag,
        })
    }
}

impl Table {
    fn of(list: &Value) -> Option<Self> {
        let entry = |member| only_entry(member).and_then(|(tag, files)| Entry::new(tag, files));
        list.members()
            .iter()
            .map(entry)
            .collect::<Option<_>>()
            .map(Self)
    }

    fn in_file(path: &Path) -> Result<Self, String> {
        let read = || {
            let text = text::read(path).map_err(|error| error.to_string())?;
            let list = yaml::load(&text).map_err(|error| error.to_string())?;
            Self::of(&list).ok_or_else(|| EXPECTED.to_owned())
        };
        read().map_err(|cause| format!("{}: {cause}", path.display()))
    }

    fn to_value(&self) -> Value {
        let entry =
            |entry: &Entry| Map::default().with(&entry.tag, Value::from_iter(entry.files.clone()));
        self.0.iter().map(entry).collect()
    }
}

impl Settings {
    pub(super) fn from_config(config: &Config) -> Result<Option<Self>, ConfigError> {
        let (table, file) = match python::setting(config, SETTING) {
            None => return Ok(None),
            Some(Value::Str(path)) => (Table::in_file(path.as_ref()), Some((path.into(), None))),
            Some(list) => (Table::of(list).ok_or_else(|| EXPECTED.into()), None),
        };
        if config.flag("local_clients")? == Some(false) {
            return Err(config.error(
                SETTING,
                "its jobs are sent by Salt's own client, and local_clients is off",
            ));
        }
        Ok(Some(Self {
            table: table.map_err(|cause| config.error(SETTING, cause))?,
            file,
            runners_at_once: config
                .number("reactor_worker_threads", 1..=1024)?
                .unwrap_or(10),
            most_runners: config
                .number("reactor_worker_hwm", 1..=10_000_000)?
                .unwrap_or(10_000),
        }))
    }

    pub(super) fn files(&self) -> Vec<String> {
        self.table
            .0
            .iter()
            .flat_map(|entry| entry.files.clone())
            .collect()
    }

    /// The files of every entry that matches `tag`, in order.
    fn files_for(&mut self, tag: &str) -> Vec<String> {
        if let Some((path, seen)) = &mut self.file {
            let modified = path.metadata().and_then(|file| file.modified()).ok();
            if std::mem::replace(seen, modified) != modified {
                match Table::in_file(path) {
                    Ok(table) => self.table = table,
                    Err(cause) => error!("the reactor stays as it was: {cause}"),
                }
            }
        }
        let matching = self.table.0.iter().filter(|entry| entry.glob.matches(tag));
        matching.flat_map(|entry| entry.files.clone()).collect()
    }

    /// Carries out what the runner `reactor.<action>` asks. Gives the end of the answer's tag, and its data.
    fn manage(&mut self, action: &str, data: View<'_>) -> Option<(&'static str, Fields)> {
        let entries = &mut self.table.0;
        let tag = data.text("event").unwrap_or_default();
        let position = entries.iter().position(|entry| entry.tag == tag);
        let (ending, status, comment) = match (action, position) {
            ("list", _) => ("list-results", true, ""),
            ("add", Some(_)) => ("add-complete", false, "Reactor already exists."),
            ("add", None) => {
                entries.push(Entry::new(tag.into(), &data.get("reactors").into())?);
                ("add-complete", true, "Reactor added.")
            }
            ("delete", None) => ("delete-complete", false, "Reactor does not exists."),
            ("delete", Some(position)) => {
                entries.remove(position);
                ("delete-complete", true, "Reactor deleted.")
            }
            _ => return None,
        };
        let result = Fields::new()
            .with("status", status)
            .with("comment", comment);
        Some((
            ending,
            Fields::new()
                .with("reactors", self.table.to_value())
                .with("result", result),
        ))
    }
}

/// An event, and the files that react to it.
type Match = (Event, Vec<String>);

struct Reactor {
    uses: Automation,
    workers: Workers,
    /// For the runners that wait or run.
    places: Semaphore,
    turns: Semaphore,
}

pub(super) fn start(settings: Settings, uses: Automation, tasks: &Tasks) {
    let events = uses.events.follow("the reactor");
    // The sender keeps within the budget, so this never overflows.
    let (matches, waiting) = outbox(usize::MAX, CancellationToken::new());
    let reactor = Arc::new(Reactor {
        workers: Workers::new(&uses.host, 1),
        places: Semaphore::new(settings.most_runners),
        turns: Semaphore::new(settings.runners_at_once),
        uses,
    });
    tasks.until_stopped(reactor.clone().match_events(settings, events, matches));
    tasks.until_stopped(reactor.react(waiting));
}

impl Reactor {
    async fn match_events(
        self: Arc<Self>,
        mut settings: Settings,
        mut events: Following,
        matches: Outbox<Match>,
    ) {
        loop {
            let event = events.next().await;
            if event.data.view().text("user") == Some(USER) {
                continue;
            }
            if let Some((_, action)) = event.tag.split_once(MANAGING) {
                if matches!(event.origin, Origin::LocalUser(_))
                    && let Some((ending, answer)) = settings.manage(action, event.data.view())
                {
                    self.uses
                        .events
                        .fire(Origin::Master, &format!("{MANAGING}{ending}"), answer);
                }
                continue;
            }
            let files = settings.files_for(&event.tag);
            if files.is_empty() {
                continue;
            }
            if matches.bytes() > BACKLOG_BYTES {
                error!(
                    "no reaction to {}: the reactor is {} MiB behind",
                    event.tag,
                    BACKLOG_BYTES >> 20
                );
                continue;
            }
            let bytes = event.bytes();
            matches.send((event, files), bytes);
        }
    }

    /// A reaction that fails is not tried again, since part of it may have run.
    async fn react(self: Arc<Self>, mut waiting: Inbox<Match>) {
        while let Some((event, files)) = waiting.next().await {
            if self.is_taken_by_another_master(&event).await {
                continue;
            }
            let arguments = Fields::new()
                .with("tag", &event.tag)
                .with("data", &event.data)
                .with("files", files);
            let this = self.clone();
            let runtime = Handle::current();
            let call = self
                .workers
                .quick("reactor.react", arguments)
                .answering(move |_, call| {
                    runtime.spawn(this.clone().run(RunnerCall::from_python(call)));
                    Value::Null
                });
            if let Err(error) = self.workers.call(call).await {
                error!("the reaction to {} has failed: {error}", event.tag);
            }
        }
    }

    /// A minion with several masters sends an event to each. A return is told from its repeats as it is stored.
    async fn is_taken_by_another_master(&self, event: &Event) -> bool {
        let (Some(group), Origin::Minion(id)) = (&self.uses.group, &event.origin) else {
            return false;
        };
        if event.tag.starts_with("salt/job/") {
            return false;
        }
        let mut content = format!("{id}/{}\n", event.tag).into_bytes();
        content.extend(Fields::copy(event.data.view(), &["_stamp"]).to_msgpack());
        let task = format!("reaction/{:.32}", HashType::SHA256.hex(content));
        // A master that is cut off goes on serving its own minions.
        !group.claim(&task).await.unwrap_or(true)
    }

    async fn run(self: Arc<Self>, call: RunnerCall) {
        let Ok(_place) = self.places.try_acquire() else {
            return error!(
                "a reaction cannot call {}: too many are waiting (reactor_worker_hwm)",
                call.name
            );
        };
        let _turn = self.turns.acquire().await;
        if let Some(run) = self.uses.run(USER, call) {
            run.finish().await;
        }
    }
}
