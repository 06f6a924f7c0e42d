//! `schedule` and `beacons`. A child watches them, for as long as there are any.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use salt_rs_model::{Fields, Map, Unsupported, Value, View};
use salt_rs_python::Call;
use salt_rs_settings::{Program, unsupported_in_pillar, value_for_python};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tracing::error;

use super::surroundings;
use crate::blocking::on_own_thread;
use crate::error::BoxedError;
use crate::jobs::Dispatcher;
use crate::link::{MasterLink, Remote};
use crate::source::Source;
use crate::state::Minion;

const SETTINGS: [&str; 2] = ["beacons", "schedule"];
const POLL_PERIOD: Duration = Duration::from_millis(200);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
#[cfg(unix)]
const MOST_WAITING_EVENTS: usize = 1000;

pub(crate) struct Timers {
    minion: Arc<Minion>,
    dispatcher: Arc<Dispatcher>,
    /// The schedule comes from the first one's pillar, and returns there. Beacons go to all.
    links: Vec<Arc<MasterLink>>,
    news: Mutex<News>,
    has_news: Condvar,
}

/// What the child has yet to hear.
#[derive(Default)]
struct News {
    /// The tag and the data of each event that manages the schedule or the beacons.
    events: Vec<Value>,
    has_new_modules: bool,
}

impl Timers {
    pub(crate) fn new(
        minion: Arc<Minion>,
        dispatcher: Arc<Dispatcher>,
        links: Vec<Arc<MasterLink>>,
    ) -> Self {
        Self {
            minion,
            dispatcher,
            links,
            news: Mutex::default(),
            has_news: Condvar::new(),
        }
    }

    /// Passes on an event of `schedule.*` or `beacons.*`. The child answers on the bus.
    #[cfg(unix)]
    pub(super) fn manage(&self, tag: &str, data: View<'_>) {
        let mut news = self.news.lock();
        if news.events.len() < MOST_WAITING_EVENTS {
            news.events.push(Value::List(vec![tag.into(), data.into()]));
        }
        self.has_news.notify_one();
    }

    #[cfg(unix)]
    pub(super) fn reload_modules(&self) {
        self.news.lock().has_new_modules = true;
    }

    pub(crate) async fn keep_running(self: Arc<Self>) -> Infallible {
        let Some(link) = self.links.first().cloned() else {
            return std::future::pending().await;
        };
        let is_configured =
            |name| value_for_python(&self.minion.config, Program::Minion, name).is_some();
        // The child ends by itself once the config's entries have been deleted.
        let mut is_wanted = SETTINGS.into_iter().any(is_configured);
        let mut examined = std::sync::Weak::new();
        let mut pause = FIRST_PAUSE;
        loop {
            let remote = link.wait_for_remote().await;
            if let Some(pillar) = remote.master.pillar.last()
                && !examined.ptr_eq(&Arc::downgrade(&pillar))
            {
                let ignored = self.ignored();
                let mut found = unsupported_in_pillar(pillar.data.view()).into_iter();
                is_wanted |=
                    found.any(|found| found.runs_in_python && !ignored.contains(&found.key));
                examined = Arc::downgrade(&pillar);
            }
            if !is_wanted && self.news.lock().events.is_empty() {
                sleep(POLL_PERIOD).await;
                continue;
            }
            let start = Instant::now();
            let this = self.clone();
            let link = link.clone();
            let outcome = on_own_thread(move || this.run_child(&link, remote)).await;
            is_wanted = false;
            if let Err(cause) = outcome.unwrap_or_else(|error| Err(error.into())) {
                pause = if start.elapsed() > LONGEST_PAUSE {
                    FIRST_PAUSE
                } else {
                    LONGEST_PAUSE.min(pause * 2)
                };
                error!(
                    "the schedule and the beacons have stopped, and start again in {pause:?}: {cause}"
                );
                is_wanted = true;
                sleep(pause).await;
            }
        }
    }

    fn ignored(&self) -> Vec<&'static str> {
        let ignoring = Unsupported::new(&self.minion.config).ok();
        SETTINGS
            .into_iter()
            .filter(|name| ignoring.as_ref().is_some_and(|list| list.is_ignored(name)))
            .collect()
    }

    fn run_child(&self, link: &Arc<MasterLink>, remote: Arc<Remote>) -> Result<(), BoxedError> {
        let minion = &*self.minion;
        let host = minion
            .python
            .as_ref()
            .ok_or("there is no Python Salt")?
            .host(minion)?;
        minion.grains.include_python(minion);
        let describe = |remote| surroundings(minion, &Source::new(minion, Some(remote)), false);
        let data = |remote: &Remote| {
            (
                minion.grains(),
                remote
                    .master
                    .pillar
                    .last()
                    .map(|pillar| pillar.data.clone()),
            )
        };
        let mut told = data(&remote);
        let arguments = Fields::new()
            .with("surroundings", describe(remote)?)
            .with("ignored", self.ignored());
        let runtime = Handle::current();
        let call = Call::new("timers.run", arguments)
            .within(host.timeout)
            .answering(|question, details| {
                let _runtime = runtime.enter();
                match question {
                    "due" => self.dispatcher.take_scheduled(details, link),
                    "beacons" => self.send_beacons(details),
                    "grains" => return minion.grains().view().into(),
                    _ => {
                        let news = self.wait_for_news(details);
                        let changed = link.remote().filter(|remote| {
                            std::mem::replace(&mut told, data(remote)) != told
                                || news.has_new_modules
                        });
                        let changed = changed.and_then(|remote| describe(remote).ok());
                        return Map::default()
                            .with("surroundings", changed)
                            .with("events", Value::List(news.events))
                            .into();
                    }
                }
                Value::Null
            });
        host.start()?.call(call)?;
        Ok(())
    }

    fn wait_for_news(&self, seconds: View<'_>) -> News {
        let seconds = Value::from(seconds)
            .scalar_text()
            .and_then(|text| text.parse().ok());
        let longest = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let mut news = self.news.lock();
        (self.has_news).wait_while_for(
            &mut news,
            |news| news.events.is_empty(),
            longest.unwrap_or_default(),
        );
        std::mem::take(&mut news)
    }

    fn send_beacons(&self, events: View<'_>) {
        for link in &self.links {
            link.queue_event(Fields::new().with("events", events).with("pretag", ()));
        }
    }
}
