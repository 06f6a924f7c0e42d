//! `publish.publish` and `publish.runner`: a minion has the master send a job, or call a runner.
//!
//! What the rules refuse is answered with an empty map, which is what Salt's modules look for.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Fields, Jid, Map, Pack, Packed, Value, args, python};
use salt_rs_wire::request::Request;
use tracing::warn;

use super::reply::{Reply, RequestError};
use crate::access::{Access, Action, Principal};
use crate::auth::{VerifiedMinion, VerifiedRequest};
use crate::jobs::{Call, Following, FunctionCall, JobRequest, Jobs, Selector};
use crate::runners::{HostedRunners, Kind, RunnerCall};

const MAX_NAMES_BYTES: usize = 4 << 10;
/// They are read as YAML before any rule can judge them.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct Peers {
    pub(crate) access: Arc<Access>,
    pub(crate) jobs: Arc<Jobs>,
    pub(crate) runners: Arc<HostedRunners>,
}

impl Peers {
    /// `minion_pub` or `minion_runner`. It goes on if its minion leaves, so that a repeat finds it done.
    pub(super) async fn act(
        &self,
        minion: &VerifiedMinion,
        verified: &Arc<VerifiedRequest>,
    ) -> Result<Reply, RequestError> {
        let this = self.clone();
        let principal = Principal::Minion(minion.id().clone());
        let verified = verified.clone();
        let acting = tokio::spawn(async move {
            let answering = this.answer(&principal, &verified.request);
            verified
                .answer_once(answering, RequestError::FailedBefore)
                .await
        });
        let stopped = |error| RequestError::Peer(FleetErrorKind::Operation.because(error));
        acting.await.map_err(stopped)?.map(Reply::Msgpack)
    }

    async fn answer(
        &self,
        principal: &Principal,
        request: &Request,
    ) -> Result<Bytes, RequestError> {
        let function = request
            .text("fun")
            .ok_or(RequestError::Incomplete("a function"))?;
        let answering = async {
            self.access.authorize(principal, Action::ActAsPeer)?;
            let arguments = request.get("arg").map(Packed::from);
            if function.len() > MAX_NAMES_BYTES
                || arguments.is_some_and(|given| given.as_bytes().len() > MAX_ARGUMENT_BYTES)
            {
                return Err(FleetErrorKind::Call
                    .because("it is past the limit of 4 KiB of functions, or 1 MiB of arguments"));
            }
            match request.command() {
                "minion_pub" => self.publish(principal, function, request).await,
                _ => self.call_runner(principal, function, request).await,
            }
        };
        match answering.await {
            Ok(answer) => Ok(answer.into()),
            Err(error) if error.kind() == FleetErrorKind::Forbidden => {
                Ok(Fields::new().to_msgpack().into())
            }
            Err(error) => Err(RequestError::Peer(error)),
        }
    }

    async fn publish(
        &self,
        principal: &Principal,
        function: &str,
        request: &Request,
    ) -> Result<Vec<u8>, FleetError> {
        let target =
            (request.get("tgt")).ok_or_else(|| FleetErrorKind::Call.because("it has no target"))?;
        let selector = Selector::published(target, request.text("tgt_type").unwrap_or("glob"))?;
        let mut job = JobRequest::new(selector.without_aliases(), call(function, request)?);
        job.following = Following::Caller;
        job.call.options.returners = request.text("ret").unwrap_or_default().into();
        let seconds = request
            .get("tmo")
            .and_then(|seconds| python::str(seconds).parse().ok());
        job.waiting.timeout = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let mut answer = Fields::new();
        if let Some(job) = self
            .jobs
            .prepare(self.access.authorize(principal, job)?)
            .await?
        {
            answer = answer.with("jid", &job.jid).with("minions", &job.minions);
            job.release();
        }
        Ok(answer.to_msgpack())
    }

    async fn call_runner(
        &self,
        principal: &Principal,
        name: &str,
        request: &Request,
    ) -> Result<Vec<u8>, FleetError> {
        let (positional, keywords) = arguments(field(request, "arg").members(), request);
        let call = RunnerCall {
            kind: Kind::Runner,
            name: name.into(),
            positional,
            keywords,
        };
        let result = self
            .runners
            .start(self.access.authorize(principal, call)?)
            .finish()
            .await
            .value;
        Ok(match result.view().as_map() {
            // Salt would take a `serial` at the top for its own.
            Some(_) => Fields::copy(result.view(), &["serial"]).to_msgpack(),
            None => result.to_msgpack(),
        })
    }

    /// `pub_ret`: the returns so far of a job that this minion published.
    pub(super) async fn returns(
        &self,
        minion: &VerifiedMinion,
        request: &Request,
    ) -> Result<Reply, RequestError> {
        let jid = request
            .get("jid")
            .and_then(|jid| Jid::new(&python::str(jid)).ok());
        let jid = jid.ok_or(RequestError::Incomplete("a jid"))?;
        let principal = Principal::Minion(minion.id().clone());
        let returns = self.jobs.returns_for(&principal, &jid).await;
        let Some(returns) = returns.map_err(|error| RequestError::Peer(error.into()))? else {
            warn!(
                "refused: {principal} may not read the returns of job {jid}: it did not publish that"
            );
            return Ok(Reply::of(Fields::new()));
        };
        let returns = returns.iter().filter(|(id, _)| id.as_str() != "serial");
        let entries = returns
            .map(|(id, record)| (id, Fields::new().with("ret", record.view().get("return"))));
        Ok(Reply::of(Fields::from_iter(entries)))
    }
}

fn field(request: &Request, name: &str) -> Value {
    request.get(name).into()
}

/// `given`, read as the command line reads its words.
fn arguments(given: &[Value], request: &Request) -> (Vec<Value>, Map) {
    let unparsed = field(request, "no_parse");
    let unparsed = Vec::from_iter(unparsed.members().iter().filter_map(Value::scalar_text));
    args::split_words(given, &unparsed)
}

/// With commas between several functions, each member of `arg` has the words of one of them.
fn call(function: &str, request: &Request) -> Result<Call, FleetError> {
    let one = |name, given: &[Value]| {
        let (positional, keywords) = arguments(given, request);
        FunctionCall::new(name, &args::join(positional, keywords))
    };
    let given = field(request, "arg");
    if !function.contains(',') {
        return Ok(Call::new(vec![one(function, given.members())?]));
    }
    let mut functions = Vec::new();
    for (position, name) in function.split(',').enumerate() {
        let words = match given.members().get(position) {
            Some(Value::Str(line)) => line.split_whitespace().collect(),
            other => Value::from(other),
        };
        functions.push(one(name, words.members())?);
    }
    Ok(Call::new(functions))
}
