//! Runners: functions that run on the master, called by name with values.
//!
//! The command line and pillar templates both come through [`run`].

mod context;
mod events;
mod jobs;
mod manage;
mod mine;
mod pillar;
mod poll;
mod registry;
mod templates;

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Signature};
use salt_rs_model::{Map, Value};

pub use context::{Context, ShowEvent};
pub(crate) use templates::{TemplateData, TemplateHost};

use crate::access::{Action, Guarded, Permit};

/// One call of a runner.
#[derive(Debug)]
pub struct RunnerCall {
    /// The runner's name, such as `cache.grains`.
    pub name: String,
    /// The values that are given by position.
    pub positional: Vec<Value>,
    /// The values that are given by name.
    pub keywords: Map,
}

impl Guarded for RunnerCall {
    fn action(&self) -> Action<'_> {
        Action::CallRunner(&self.name)
    }
}

/// How each runner is called, in the order of the manual.
pub fn signatures() -> impl Iterator<Item = &'static Signature> {
    registry::ALL.iter().map(|runner| &runner.signature)
}

/// Calls a runner.
pub async fn run(permit: Permit<RunnerCall>, context: &Context<'_>) -> Result<Outcome, FleetError> {
    let (_, call) = permit.into_parts();
    let name = call.name;
    let runner = registry::ALL
        .iter()
        .find(|runner| runner.signature.name == name);
    let runner =
        runner.ok_or_else(|| FleetErrorKind::Call.because(format!("'{name}' is not available")))?;
    let arguments = Arguments::bind(&runner.signature, call.positional, call.keywords)?;
    (runner.function)(context, &arguments).await
}
