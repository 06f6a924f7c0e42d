//! The jobs that the minion gives itself: those of its schedule, and `startup_states`.

use std::sync::Arc;

use salt_rs_model::{Config, Fields, Jid, Map, Pack, Value, View, args};
use salt_rs_settings::{Program, value_for_python};
use tracing::{error, info};

use super::job::{Job, Origin};
use super::{Dispatcher, listing};
use crate::link::MasterLink;

impl Dispatcher {
    /// Starts a job that Python Salt has found due. This blocks.
    pub(crate) fn take_scheduled(self: &Arc<Self>, due: View<'_>, link: &Arc<MasterLink>) {
        let given = |name| due.get(name).filter(|value| value.is_truthy());
        let name = Value::from(due.get("schedule"));
        if let Some(most) = due.get("at_most").and_then(View::as_int)
            && self.runs_of(&name) >= most
        {
            let name = name.scalar_text().unwrap_or_default();
            return info!("skipped the scheduled job {name}, which is still running (maxrunning)");
        }
        let keywords = Map::from_iter(
            given("keywords")
                .and_then(View::as_map)
                .into_iter()
                .flatten(),
        );
        let arguments = args::join(Value::from(given("arguments")).members().into(), keywords);
        let returners = Vec::from_iter(
            given("returners")
                .and_then(View::as_list)
                .into_iter()
                .flatten()
                .filter_map(View::as_str),
        );
        let mut fields = Fields::new()
            .with("fun", due.get("name"))
            .with("arg", arguments)
            .with("ret", returners.join(","))
            .with("schedule", name);
        fields.extend(
            ["metadata", "ret_config", "ret_kwargs"]
                .into_iter()
                .filter_map(|name| Some((name, given(name)?))),
        );
        let origin = match given("return_job") {
            None => Origin::Unreported,
            Some(how) if how.is_text("nocache") => Origin::Own("nocache"),
            Some(_) => Origin::Own("req"),
        };
        self.take_own(fields, origin, link);
    }

    /// How many jobs of the schedule's entry `name` are running.
    fn runs_of(&self, name: &Value) -> usize {
        let jids = listing::jids(&self.minion).unwrap_or_default();
        let jobs = jids
            .iter()
            .filter_map(|jid| listing::describe(&self.minion, jid).ok()?);
        jobs.filter(|job| job.at("schedule") == Some(name)).count()
    }

    /// Applies the `startup_states`, if there are any, once a master has been reached.
    pub(crate) async fn apply_startup_states(self: Arc<Self>, link: Arc<MasterLink>) {
        if let Some(fields) = startup_states(&self.minion.config) {
            link.wait_for_remote().await;
            self.take_own(fields, Origin::Own("req"), &link);
        }
    }

    fn take_own(self: &Arc<Self>, fields: Fields, origin: Origin, link: &Arc<MasterLink>) {
        let target = vec![self.minion.id()];
        let fields = fields
            .with("jid", Jid::generate())
            .with("tgt", target)
            .with("tgt_type", "list");
        let job = fields.packed().map_err(|error| error.to_string());
        match job.and_then(|fields| Job::read(fields).map_err(|error| error.to_string())) {
            Ok(mut job) => {
                job.origin = origin;
                self.start(job, false, link);
            }
            Err(problem) => error!("dropped one of the minion's own jobs: {problem}"),
        }
    }
}

fn startup_states(config: &Config) -> Option<Fields> {
    let (function, argument) =
        match value_for_python(config, Program::Minion, "startup_states")?.as_str() {
            Some("sls") => ("state.sls", Some(config.value("sls_list"))),
            Some("top") => ("state.top", Some(config.value("top_file"))),
            _ => ("state.highstate", None),
        };
    Some(
        Fields::new()
            .with("fun", function)
            .with("arg", Vec::from_iter(argument)),
    )
}
