//! The master's `schedule`. Python Salt says when a job is due, and the job is a runner.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use salt_rs_model::{Fields, Packed, Value, View, python};
use salt_rs_python::Call;
use tokio::runtime::Handle;
use tracing::{error, info, warn};

use super::{Automation, keep_calling};
use crate::python::Workers;
use crate::runners::RunnerCall;

const USER: &str = "Scheduler";

struct Schedule {
    uses: Automation,
    returners: Workers,
    /// How many runs of each job are under way.
    running: Mutex<HashMap<String, usize>>,
}

pub(super) async fn keep_running(uses: Automation) {
    let host = uses.host.clone();
    let schedule = Arc::new(Schedule {
        returners: Workers::new(&host, 1),
        running: Mutex::default(),
        uses,
    });
    let runtime = Handle::current();
    let timeout = host.timeout;
    let call = || {
        let schedule = schedule.clone();
        let runtime = runtime.clone();
        Call::new("schedule.of_master", Fields::new())
            .within(timeout)
            .answering(move |question, job| {
                if question == "due" {
                    runtime.spawn(schedule.clone().run(job.into()));
                }
                Value::Null
            })
    };
    keep_calling("the schedule", host, call).await;
}

impl Schedule {
    async fn run(self: Arc<Self>, job: Packed) {
        let job = job.view();
        let name = job
            .get("schedule")
            .map(python::str)
            .unwrap_or_default()
            .into_owned();
        if let Some(group) = &self.uses.group {
            match group.lead(&format!("schedule/{name}")).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    return warn!(
                        "skipped the scheduled job {name}, which another master may run: {error}"
                    );
                }
            }
        }
        let at_most = job
            .get("at_most")
            .and_then(View::as_int)
            .unwrap_or(usize::MAX);
        {
            let mut running = self.running.lock();
            let count = running.entry(name.clone()).or_default();
            if *count >= at_most {
                return info!(
                    "skipped the scheduled job {name}, which is still running (maxrunning)"
                );
            }
            *count += 1;
        }
        self.run_and_return(&name, job).await;
        self.running
            .lock()
            .entry(name)
            .and_modify(|count| *count -= 1);
    }

    async fn run_and_return(&self, name: &str, job: View<'_>) {
        let Some(run) = self.uses.run(USER, RunnerCall::from_python(job)) else {
            return;
        };
        let given = |field| job.get(field).filter(|value| value.is_truthy());
        let load = Fields::new().with("jid", &run.jid);
        let finished = run.finish().await;
        let Some(returners) = given("returners") else {
            return;
        };
        let mut load = (load
            .with("fun", job.get("name"))
            .with("fun_args", job.get("arguments")))
        .with("schedule", name)
        .with("return", finished.value)
        .with("success", finished.is_success);
        load.extend(
            ["metadata", "ret_config", "ret_kwargs"]
                .into_iter()
                .filter_map(|field| Some((field, given(field)?))),
        );
        let arguments = Fields::new().with("names", returners).with("load", load);
        if let Err(error) = self.returners.ask("returners.send_return", arguments).await {
            error!("cannot send the result of the scheduled job {name} to its returner: {error}");
        }
    }
}
