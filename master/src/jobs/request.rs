//! A job, as whoever wants it describes it.

use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use salt_rs_fleet::{FleetError, FleetErrorKind, first_few};
use salt_rs_model::{Fields, Jid, MinionId, MsgpackError, Pack, Packed, Value, View, python};
use salt_rs_targeting::{Target, TargetKind};
use serde::{Deserialize, Serialize};

use super::{Definitions, JobSettings};
use crate::access::{Action, Guarded, Invocation};

/// The limit on a call, which is well below what a subscriber may fall behind by.
const MAX_CALL_BYTES: usize = 16 << 20;

/// A job to send. It does not say who asks: its permit does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRequest {
    /// Where the job runs.
    pub selector: Selector,
    /// Runs it on only so many of those minions, drawn at random from the connected ones first.
    pub subset: Option<NonZero<usize>>,
    /// What the minions run.
    pub call: Call,
    /// Who waits for the returns.
    pub following: Following,
    /// The id that the caller has chosen. One in use is refused, unless this is a further batch of
    /// that job: the same call from the same caller, to other minions.
    pub jid: Option<Jid>,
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
            following: Following::Master,
            jid: None,
            waiting: Waiting::default(),
        }
    }
}

/// Who waits for the returns of a job. That decides how long a minion that is not there may still get it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Following {
    /// The master, which passes them on.
    Master,
    /// The caller, on the event bus or in the job cache. The job is on offer for its timeout.
    Caller,
    /// Nobody. The timeout only bounds the wait for unknown minions' data.
    Nobody,
}

impl Guarded for JobRequest {
    fn action(&self) -> Action<'_> {
        let Call {
            functions, options, ..
        } = &self.call;
        let calls = functions.iter().map(|call| Invocation {
            function: &call.name,
            arguments: &call.arguments,
        });
        let powerful = [
            &options.return_kwargs,
            &options.module_executors,
            &options.executor_opts,
        ];
        Action::SendJob {
            target: self.selector.to_string(),
            calls: calls.collect(),
            has_powerful_options: powerful
                .into_iter()
                .flatten()
                .any(|one| one.view().is_truthy()),
        }
    }
}

impl Guarded for Selector {
    fn action(&self) -> Action<'_> {
        Action::Select(self.to_string())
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

    /// From the `tgt` and the `tgt_type` that Salt's programs send.
    pub(crate) fn published(target: View<'_>, kind: &str) -> Result<Self, FleetError> {
        let kind = TargetKind::from_name(kind).ok_or_else(|| {
            FleetErrorKind::Call.because(format!("salt-rs does not support tgt_type '{kind:.40}'"))
        })?;
        let words = target
            .as_list()
            .map(|words| Vec::from_iter(words.map(python::str)));
        let text = match (words, kind) {
            (None, _) => python::str(target),
            (Some(ids), TargetKind::List) => {
                return Ok(Self::Ids(
                    ids.iter().flat_map(|id| MinionId::new(id)).collect(),
                ));
            }
            (Some(words), TargetKind::Compound) => words.join(" ").into(),
            (Some(_), _) => {
                let problem = format!("a {} target cannot be a list", kind.name());
                return Err(FleetErrorKind::Call.because(problem));
            }
        };
        Ok(Self::Target(TargetText::new(kind, &text)))
    }

    /// Has a target read without `target_aliases`, because no operator typed it.
    pub(crate) fn without_aliases(mut self) -> Self {
        if let Self::Target(target) = &mut self {
            target.knows_aliases = false;
        }
        self
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Target(target) => f.write_str(&target.text),
            Self::Ids(ids) => f.write_str(&first_few(ids)),
        }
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
    knows_aliases: bool,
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
            knows_aliases: true,
        }
    }

    pub(super) fn parse(&self, daemons: &JobSettings) -> Result<Target, FleetError> {
        let kind = TargetKind::from_name(&self.kind)
            .ok_or_else(|| FleetErrorKind::Call.because("unknown kind of target"))?;
        let parser = match &self.definitions {
            Some(own) => &own.parser()?,
            None if self.knows_aliases => &daemons.parser,
            None => &daemons.plain_parser,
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
    /// The functions, in order.
    pub functions: Vec<FunctionCall>,
    /// Whether each minion returns a map by function even if there is only one, as it does for several.
    pub is_list: bool,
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

impl FunctionCall {
    /// A call of the function `name` with `arguments`, which are a job's `arg`.
    pub fn new(name: &str, arguments: &[Value]) -> Result<Self, FleetError> {
        let arguments = arguments.iter().map(Value::packed);
        Ok(Self {
            name: name.into(),
            arguments: arguments.collect::<Result<_, _>>().map_err(unsendable)?,
        })
    }
}

fn unsendable(error: MsgpackError) -> FleetError {
    FleetErrorKind::Call.in_context("cannot send the job", error)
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
        Self::new(vec![FunctionCall {
            name: function.into(),
            arguments: Vec::new(),
        }])
    }

    /// These functions, with no options.
    pub fn new(functions: Vec<FunctionCall>) -> Self {
        Self {
            functions,
            is_list: false,
            options: CallOptions::default(),
        }
    }

    /// Fails if the call is past the limit of what minions are sent.
    pub fn check_size(&self) -> Result<(), FleetError> {
        let packed = self.fields("").packed().map_err(unsendable)?;
        if packed.as_bytes().len() > MAX_CALL_BYTES {
            let limit = MAX_CALL_BYTES >> 20;
            let problem = format!("the arguments are past the limit of {limit} MiB");
            return Err(FleetErrorKind::Call.because(problem));
        }
        Ok(())
    }

    /// The call under Salt's names, as coming from `user`.
    pub fn fields(&self, user: &str) -> Fields {
        let functions = match &self.functions[..] {
            [one] if !self.is_list => Fields::new()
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
