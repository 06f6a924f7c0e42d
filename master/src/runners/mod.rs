//! Runners and wheel functions: they run on the master, and are called by name with values.
//!
//! The command line, pillar templates, minions and Salt's clients all come through [`run`].

mod config;
mod context;
mod events;
mod fileserver;
mod git;
mod group;
mod history;
mod hosted;
mod jobs;
mod manage;
mod masking;
mod mine;
mod pillar;
mod poll;
mod registry;
mod sealing;
mod templates;
mod wheel;

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Signature};
use salt_rs_model::{Map, Value, View};

pub use context::{Context, ShowEvent};
pub(crate) use git::git_remotes;
pub(crate) use history::History;
pub(crate) use hosted::{HostedRunners, Run};
pub(crate) use templates::{TemplateData, TemplateHost};

use crate::access::{Action, Guarded, MasterCall, Permit};

/// Salt's two families of functions for the master. Access rules tell them apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// What `salt-run` calls.
    Runner,
    /// What manages the master itself, such as its keys.
    Wheel,
}

impl Kind {
    fn functions(self) -> &'static [registry::Runner] {
        match self {
            Self::Runner => registry::ALL,
            Self::Wheel => wheel::ALL,
        }
    }
}

/// One call of a runner or a wheel function.
#[derive(Debug)]
pub struct RunnerCall {
    /// Which of the two it is.
    pub kind: Kind,
    /// The function's name, such as `cache.grains`.
    pub name: String,
    /// The values that are given by position.
    pub positional: Vec<Value>,
    /// The values that are given by name.
    pub keywords: Map,
}

impl RunnerCall {
    /// A call that Python Salt has described, with `is_wheel`, `name`, `arguments` and `keywords`.
    pub(crate) fn from_python(call: View<'_>) -> Self {
        let is_wheel = call.get("is_wheel").is_some_and(View::is_truthy);
        Self {
            kind: if is_wheel { Kind::Wheel } else { Kind::Runner },
            name: call.text("name").unwrap_or_default().into(),
            positional: Value::from(call.get("arguments")).members().into(),
            keywords: call
                .get("keywords")
                .and_then(View::as_map)
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    fn runner(&self) -> Option<&'static registry::Runner> {
        (self.kind.functions().iter()).find(|runner| runner.signature.name == self.name)
    }

    fn is_ours(&self) -> bool {
        self.runner().is_some()
    }
}

impl Guarded for RunnerCall {
    fn action(&self) -> Action<'_> {
        let call = MasterCall {
            name: &self.name,
            positional: &self.positional,
            keywords: &self.keywords,
        };
        match self.kind {
            Kind::Runner => Action::CallRunner(call),
            Kind::Wheel => Action::CallWheel(call),
        }
    }
}

/// How each runner and then each wheel function is called, in the order of the manual. No two have
/// the same name.
pub fn signatures() -> impl Iterator<Item = (Kind, &'static Signature)> {
    let of_kind = |kind: Kind| {
        kind.functions()
            .iter()
            .map(move |one| (kind, &one.signature))
    };
    [Kind::Runner, Kind::Wheel].into_iter().flat_map(of_kind)
}

/// Calls a runner or a wheel function.
pub async fn run(permit: Permit<RunnerCall>, context: &Context<'_>) -> Result<Outcome, FleetError> {
    let call = permit.into_request();
    let Some(runner) = call.runner() else {
        let name = call.name;
        return Err(
            FleetErrorKind::Call.because(format!("'{name}' is not available without Python Salt"))
        );
    };
    let arguments = Arguments::bind(&runner.signature, call.positional, call.keywords)?;
    (runner.function)(context, &arguments).await
}
