//! Runners and wheel functions: they run on the master, and are called by name with values.
//!
//! The command line, pillar templates, minions and Salt's clients all come through [`run`].

mod config;
mod context;
mod events;
mod fileserver;
mod git;
mod hosted;
mod jobs;
mod manage;
mod masking;
mod mine;
mod pillar;
mod poll;
mod registry;
mod templates;
mod wheel;

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Signature};
use salt_rs_model::{Map, Value};

pub use context::{Context, ShowEvent};
pub(crate) use git::git_remotes;
pub(crate) use hosted::HostedRunners;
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
    let name = call.name;
    let runner = (call.kind.functions().iter()).find(|runner| runner.signature.name == name);
    let runner =
        runner.ok_or_else(|| FleetErrorKind::Call.because(format!("'{name}' is not available")))?;
    let arguments = Arguments::bind(&runner.signature, call.positional, call.keywords)?;
    (runner.function)(context, &arguments).await
}
