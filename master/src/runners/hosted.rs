//! Runners and wheel functions that the daemon runs for a minion, for one of Salt's clients, or by itself.
//! Those that salt-rs lacks run in Python Salt.

use std::sync::Arc;

use salt_rs_fleet::{FleetError, FleetErrorKind, Minions, NoDrivers, Outcome, Reporter, Status};
use salt_rs_model::{Config, Document, Fields, Jid, Pack, Packed, Value, View};
use salt_rs_python::{Call, Host};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tracing::{info, warn};

use super::context::InDaemon;
use super::masking::{is_secret, mask, masked};
use super::{Context, History, Kind, RunnerCall};
use crate::access::Permit;
use crate::events::{Events, Origin};
use crate::jobs::store::JobStore;
use crate::python::Workers;
use crate::tasks::on_own_thread;

/// Each has a thread, and may wait long for minions.
const RUNS_AT_ONCE: usize = 32;
/// These use a terminal, or open other caches than the daemon's.
const FOR_COMMAND_LINE: [&str; 9] = [
    "cache.export",
    "cache.import",
    "cache.migrate",
    "cache.seal",
    "cache.unseal",
    "group.forget",
    "group.join",
    "group.leave",
    "state.event",
];

pub(crate) struct HostedRunners {
    config: Config,
    minions: Arc<Minions>,
    job_store: Arc<dyn JobStore>,
    events: Arc<Events>,
    python: Option<Workers>,
    history: Option<History>,
    turns: Semaphore,
}

/// A call that has begun. It goes on if this is dropped.
pub(crate) struct Run {
    pub(crate) jid: Jid,
    /// What the tags of its events start with.
    pub(crate) tag: String,
    task: JoinHandle<Finished>,
}

pub(crate) struct Finished {
    /// What the function returned. As in Salt, that is text if it failed.
    pub(crate) value: Packed,
    pub(crate) is_success: bool,
    /// The call, its `return` and its `success`, under Salt's names.
    pub(crate) report: Fields,
}

/// What of a result is for the caller alone, and stays out of its event.
enum Hiding {
    Nothing,
    Credentials,
    Everything,
}

impl Hiding {
    fn of(call: &RunnerCall) -> Self {
        let setting = call.positional.first().or(call.keywords.at("key"));
        match call.name.as_str() {
            "config.get" if setting.and_then(Value::as_str).is_some_and(is_secret) => {
                Self::Everything
            }
            "config.get" | "config.values" | "key.gen" | "key.gen_accept" => Self::Credentials,
            _ => Self::Nothing,
        }
    }

    fn apply(&self, result: &Packed) -> Option<Value> {
        match self {
            Self::Nothing => None,
            Self::Credentials => Some(masked(result.view().into())),
            Self::Everything => Some(mask()),
        }
    }
}

impl Run {
    pub(crate) async fn finish(self) -> Finished {
        match self.task.await {
            Ok(finished) => finished,
            Err(error) => Finished::of(
                Fields::new(),
                "the master",
                Err(FleetErrorKind::Operation.because(error)),
            ),
        }
    }
}

impl Finished {
    fn of(call: Fields, name: &str, outcome: Result<(Packed, bool), FleetError>) -> Self {
        let (value, is_success) = outcome.unwrap_or_else(|error| {
            warn!("{name} failed: {error}");
            let text = format!("Exception occurred in {name}: {error}");
            (text.packed().unwrap_or(Packed::empty_map()), false)
        });
        let report = call.with("return", &value).with("success", is_success);
        Self {
            value,
            is_success,
            report,
        }
    }
}

impl HostedRunners {
    pub(crate) fn new(
        config: Config,
        minions: Arc<Minions>,
        job_store: Arc<dyn JobStore>,
        events: Arc<Events>,
        python: Option<&Arc<Host>>,
        history: Option<History>,
    ) -> Self {
        Self {
            config,
            minions,
            job_store,
            events,
            python: python.map(|host| Workers::new(host, RUNS_AT_ONCE)),
            history,
            turns: Semaphore::new(RUNS_AT_ONCE),
        }
    }

    /// Starts the call, between the events `<tag>/new` and `<tag>/ret`.
    pub(crate) fn start(self: &Arc<Self>, permit: Permit<RunnerCall>) -> Run {
        let jid = Jid::generate();
        let request = permit.request();
        let (area, family) = match request.kind {
            Kind::Runner => ("run", "runner"),
            Kind::Wheel => ("wheel", "wheel"),
        };
        let tag = format!("salt/{area}/{jid}");
        let name = format!("{family} {}", request.name);
        info!("running the {name} as {jid}, for {}", permit.principal());
        let mut arguments = request.positional.clone();
        arguments
            .extend((!request.keywords.is_empty()).then(|| Value::from(request.keywords.clone())));
        let call = Fields::new()
            .with("fun", format!("{family}.{}", request.name))
            .with("jid", &jid)
            .with("tag", &tag)
            .with("user", permit.principal().name())
            .with("fun_args", masked(Value::List(arguments)));
        let hiding = Hiding::of(request);
        self.events
            .fire(Origin::Master, &format!("{tag}/new"), call.clone());
        let this = self.clone();
        let run = Fields::new()
            .with("jid", &jid)
            .with("tag", &tag)
            .with("user", permit.principal().name());
        let last_tag = format!("{tag}/ret");
        // Python Salt keeps its own. Each listing of jobs would hold all the earlier ones.
        let is_kept =
            request.kind == Kind::Runner && request.is_ours() && !request.name.starts_with("jobs.");
        let kept_as = is_kept.then(|| jid.clone());
        let task = tokio::spawn(async move {
            let outcome = match &this.python {
                Some(python) if !permit.request().is_ours() => in_python(python, permit, run).await,
                _ => this.clone().in_rust(permit).await,
            };
            let finished = Finished::of(call.clone(), &name, outcome);
            let report = match hiding.apply(&finished.value) {
                Some(shown) => call
                    .clone()
                    .with("return", shown)
                    .with("success", finished.is_success),
                None => finished.report.clone(),
            };
            if let Some((history, jid)) = this.history.as_ref().zip(kept_as) {
                history.keep(&jid, call, &report).await;
            }
            this.events.fire(Origin::Master, &last_tag, report);
            finished
        });
        Run { jid, tag, task }
    }

    /// Calls one of our own, with no events. Gives its result, and whether it succeeded.
    ///
    /// Runners are written for a command's single thread, and their futures cannot move between several.
    pub(crate) async fn in_rust(
        self: Arc<Self>,
        permit: Permit<RunnerCall>,
    ) -> Result<(Packed, bool), FleetError> {
        let _turn = self.turns.acquire().await;
        let runtime = Handle::current();
        let this = self.clone();
        let outcome = on_own_thread(move || runtime.block_on(this.run(permit))).await;
        outcome.map_err(|error| FleetErrorKind::Operation.because(error))?
    }

    async fn run(&self, permit: Permit<RunnerCall>) -> Result<(Packed, bool), FleetError> {
        if FOR_COMMAND_LINE.contains(&&*permit.request().name) {
            return Err(FleetErrorKind::Call.because("it is only for the command line"));
        }
        let caller = permit.principal().name();
        let mut context = Context::new(&self.config, &NoDrivers, &Logged);
        context.python = self.python.as_ref().map(|python| python.host.clone());
        context.daemon = Some(InDaemon {
            minions: &self.minions,
            job_store: &self.job_store,
            caller: &caller,
        });
        let Outcome {
            document, status, ..
        } = super::run(permit, &context).await?;
        let value = match document {
            Document::Whole(value) => value,
            Document::Map(entries) => (Fields::from_iter(entries).packed())
                .map_err(|error| FleetErrorKind::Operation.in_context("its result", error))?,
        };
        Ok((
            value,
            matches!(status, Status::Success | Status::NothingMatched),
        ))
    }
}

/// There is no limit on its time, since an orchestration can run for hours.
async fn in_python(
    python: &Workers,
    permit: Permit<RunnerCall>,
    run: Fields,
) -> Result<(Packed, bool), FleetError> {
    let call = permit.into_request();
    let arguments = Fields::new()
        .with("is_wheel", call.kind == Kind::Wheel)
        .with("name", call.name)
        .with("arguments", call.positional)
        .with("keywords", call.keywords)
        .with("run", run);
    let answer = python.call(Call::new("runners.call", arguments)).await;
    let answer = answer.map_err(|error| FleetErrorKind::Operation.because(error))?;
    let value = answer
        .view()
        .get("return")
        .map_or(Packed::empty_map(), Packed::from);
    Ok((
        value,
        answer.view().get("success").is_some_and(View::is_truthy),
    ))
}

struct Logged;

impl Reporter for Logged {
    fn note(&self, line: &str) {
        warn!("a runner notes: {line}");
    }
}
