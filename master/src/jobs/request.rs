//! A job, as whoever wants it describes it.

use std::num::NonZero;
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Fields, MinionId, Packed};
use salt_rs_targeting::{Parser, Target, TargetKind};
use serde::{Deserialize, Serialize};

use super::Definitions;
use crate::access::{Action, Guarded};

/// A job to send. It does not say who asks: its permit does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRequest {
    /// Where the job runs.
    pub selector: Selector,
    /// Runs it on only so many of those minions, drawn at random from the connected ones first.
    pub subset: Option<NonZero<usize>>,
    /// What the minions run.
    pub call: Call,
    /// Whether the job is only sent. Its timeout then bounds the wait for unknown minions' data.
    pub is_async: bool,
    /// How long to wait for returns.
    pub waiting: Waiting,
}

impl JobRequest {
    /// A job that is waited for as the master's settings say.
    pub fn new(selector: Selector, call: Call) -> Self {
        Self {
            selector,
            subset: None,
            call,
            is_async: false,
            waiting: Waiting::default(),
        }
    }
}

impl Guarded for JobRequest {
    fn action(&self) -> Action<'_> {
        Action::SendJob
    }
}

/// Which minions a job or a question is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selector {
    /// The minions that a target selects.
    Target(TargetText),
    /// The minions with these ids.
    Ids(Vec<MinionId>),
}

impl Selector {
    /// Every accepted minion.
    pub fn everyone() -> Self {
        Self::Target(TargetText::new(TargetKind::Glob, "*"))
    }
}

/// A target that has not been parsed yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetText {
    /// Salt's `tgt_type`.
    kind: String,
    text: String,
    /// What separates the parts of a grain or pillar path.
    pub delimiter: String,
    /// Whether minions whose cached data cannot decide it are sent the job, and decide for themselves.
    pub includes_unknown: bool,
    /// The comparisons that [narrow](Target::narrowed) the target.
    pub comparisons: Vec<String>,
    /// The nodegroups and aliases to read it with, if not the daemon's own.
    pub(crate) definitions: Option<Definitions>,
}

impl TargetText {
    /// A target with the usual delimiter, which leaves unknown minions out.
    pub fn new(kind: TargetKind, text: &str) -> Self {
        Self {
            kind: kind.name().into(),
            text: text.into(),
            delimiter: ":".into(),
            includes_unknown: false,
            comparisons: Vec::new(),
            definitions: None,
        }
    }

    pub(super) fn parse(&self, daemons: &Parser) -> Result<Target, FleetError> {
        let kind = TargetKind::from_name(&self.kind)
            .ok_or_else(|| FleetErrorKind::Call.because("unknown kind of target"))?;
        let parser = match &self.definitions {
            Some(own) => &own.parser()?,
            None => daemons,
        };
        let target = parser.parse_with_delimiter(kind, &self.text, &self.delimiter)?;
        Ok(target.narrowed(&self.comparisons, &self.delimiter)?)
    }

    /// The ids that it names, if it is a list.
    pub(super) fn listed_ids(&self) -> Vec<MinionId> {
        if self.kind != TargetKind::List.name() {
            return Vec::new();
        }
        self.text
            .split(',')
            .filter_map(|id| MinionId::new(id).ok())
            .collect()
    }
}

/// What minions are asked to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// The functions, in order. With more than one, each minion returns a map by function.
    pub functions: Vec<FunctionCall>,
    /// What else the minions are told.
    pub options: CallOptions,
}

/// One function and its arguments.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionCall {
    /// The function's name, such as `cmd.run`.
    pub name: String,
    /// The positional values, and then any map of keywords, as Salt's `arg` has them.
    pub arguments: Vec<Packed>,
}

/// The optional fields of a job. Only minions read them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallOptions {
    /// The returners that get each return too, with commas between.
    pub returners: String,
    /// Which of their configurations the returners use.
    pub return_config: Option<String>,
    /// Settings that outrank that configuration.
    pub return_kwargs: Option<Packed>,
    /// Any data, which comes back with each return.
    pub metadata: Option<Packed>,
    /// The executors that run the function.
    pub module_executors: Option<Packed>,
    /// The executors' settings.
    pub executor_opts: Option<Packed>,
    /// Whether each minion fires an event when it starts the job.
    pub start_event: bool,
}

impl Call {
    /// One function, with no arguments.
    pub fn of(function: &str) -> Self {
        let function = FunctionCall {
            name: function.into(),
            arguments: Vec::new(),
        };
        Self {
            functions: vec![function],
            options: CallOptions::default(),
        }
    }

    /// The call under Salt's names, as coming from `user`.
    pub fn fields(&self, user: &str) -> Fields {
        let functions = match &self.functions[..] {
            [one] => Fields::new()
                .with("fun", &one.name)
                .with("arg", &one.arguments),
            several => Fields::new()
                .with("fun", Vec::from_iter(several.iter().map(|one| &one.name)))
                .with(
                    "arg",
                    Vec::from_iter(several.iter().map(|one| &one.arguments)),
                ),
        };
        let options = &self.options;
        functions
            .with("ret", &options.returners)
            .with("user", user)
            .with_some("metadata", options.metadata.as_ref())
            .with_some("ret_config", options.return_config.as_ref())
            .with_some("ret_kwargs", options.return_kwargs.as_ref())
            .with_some("module_executors", options.module_executors.as_ref())
            .with_some("executor_opts", options.executor_opts.as_ref())
            .with_some("start_event", options.start_event.then_some(true))
    }
}

/// How long to wait for returns.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Waiting {
    /// Stands in for the setting `timeout`.
    pub timeout: Option<Duration>,
    /// Stands in for the setting `gather_job_timeout`.
    pub gather_timeout: Option<Duration>,
    /// Whether a minion that is alive but does not answer gets `busy_minion_timeout`.
    pub spares_busy: bool,
}

impl Default for Waiting {
    fn default() -> Self {
        Self {
            timeout: None,
            gather_timeout: None,
            spares_busy: true,
        }
    }
}
