//! The `jobs.*`, `manage.*`, `mine.get`, `pillar.*` and `state.event` runners, and `salt-rs check`.

mod check;
mod events;
mod jobs;
mod manage;
mod pillar;

use std::collections::BTreeSet;
use std::time::Duration;

use salt_rs_fleet::runners::{Arguments, Outcome, Signature};
use salt_rs_fleet::{FleetError, Minions, OpenCache, Reporter};
use salt_rs_model::{Config, MinionId, Value};

pub use check::check;

use crate::control::{
    Answer, Client, Event, JobRequest, NoReturnReason, Standing, Update, Waiting,
};
use crate::pillar::Pillars;

/// Shows an event at once, over several lines if the flag is set. Returns false if nobody is reading.
pub type ShowEvent<'a> = dyn Fn(&Event, bool) -> bool + 'a;

/// What a runner works with.
pub struct Context<'a> {
    config: &'a Config,
    open_cache: &'a OpenCache<'a>,
    reporter: &'a dyn Reporter,
    show_event: &'a ShowEvent<'a>,
    timeout: Option<Duration>,
    comparisons: &'a [String],
}

impl<'a> Context<'a> {
    /// `timeout` stands in for the setting of that name.
    pub fn new(
        config: &'a Config,
        open_cache: &'a OpenCache<'a>,
        reporter: &'a dyn Reporter,
        show_event: &'a ShowEvent<'a>,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            config,
            open_cache,
            reporter,
            show_event,
            timeout,
            comparisons: &[],
        }
    }

    /// Has the runners [narrow](salt_rs_targeting::Target::narrowed) their targets.
    #[must_use]
    pub fn narrowed(self, comparisons: &'a [String]) -> Self {
        Self {
            comparisons,
            ..self
        }
    }

    fn client(&self) -> Result<Client, FleetError> {
        Ok(Client::new(self.config)?)
    }

    fn pillars(&self) -> Result<Pillars, FleetError> {
        let minions = Minions::new(self.config, (self.open_cache)(self.config)?)?;
        Ok(Pillars::new(self.config, minions.into())?)
    }

    /// Runs a quick job to its end. Both lists are sorted.
    async fn poll(
        &self,
        mut job_request: JobRequest,
        mut waiting: Waiting,
    ) -> Result<Poll, FleetError> {
        waiting.timeout = waiting.timeout.or(self.timeout);
        waiting.spares_busy = false;
        job_request.waiting = waiting;
        let mut updates = self.client()?.send(job_request).await?;
        let mut poll = Poll::default();
        while let Some(update) = updates.next().await? {
            match update {
                Update::Note(note) => self.reporter.note(&note),
                Update::Undecided(ids) => poll.undecided = ids,
                Update::Returned(answer) if answer.standing == Standing::Expected => {
                    poll.answers.push(answer)
                }
                Update::Silent { id, why, .. } if why != NoReturnReason::NoMatch => {
                    poll.silent.push((id, why))
                }
                _ => {}
            }
        }
        poll.answers.sort_by(|a, b| a.id.cmp(&b.id));
        poll.answers.dedup_by(|a, b| a.id == b.id);
        Ok(poll)
    }
}

/// An argument that is a list, or names separated by commas.
fn names(arguments: &Arguments<'_>, parameter: &str) -> Option<BTreeSet<String>> {
    Some(match arguments.value(parameter) {
        Value::Null => return None,
        Value::List(items) => items.iter().filter_map(Value::scalar_text).collect(),
        _ => arguments
            .word(parameter)?
            .split(',')
            .map(|name| name.trim().into())
            .collect(),
    })
}

#[derive(Default)]
struct Poll {
    answers: Vec<Answer>,
    silent: Vec<(MinionId, NoReturnReason)>,
    /// Connected minions that the target may or may not select.
    undecided: Vec<MinionId>,
}

/// One runner function.
#[derive(Debug)]
pub struct Runner {
    signature: Signature,
    job: Job,
}

#[derive(Debug)]
enum Job {
    List,
    Describe,
    LookUp,
    Active,
    Present,
    Absent,
    Ping(manage::Report),
    Versions,
    Events,
    Mine,
    Pillar,
    Top,
}

const fn runner(
    name: &'static str,
    parameters: &'static str,
    summary: &'static str,
    job: Job,
) -> Runner {
    Runner {
        signature: Signature {
            name,
            parameters,
            summary,
        },
        job,
    }
}

const SUBSET: &str = "[subset] [show_ip]";

/// Every runner, in the order of the manual.
pub static ALL: &[Runner] = &[
    runner(
        "jobs.list_jobs",
        "[search_function] [search_target] [start_time] [end_time]",
        "The jobs in the job cache, oldest first.",
        Job::List,
    ),
    runner(
        "jobs.list_job",
        "jid",
        "One job, whom it was sent to, and its returns.",
        Job::Describe,
    ),
    runner(
        "jobs.lookup_jid",
        "jid [returned] [missing]",
        "What each minion returned for one job.",
        Job::LookUp,
    ),
    runner(
        "jobs.active",
        "",
        "The jobs that minions are running now.",
        Job::Active,
    ),
    runner(
        "manage.alived",
        SUBSET,
        "The minions that are connected.",
        Job::Present,
    ),
    runner("manage.present", SUBSET, "The same.", Job::Present),
    runner(
        "manage.not_alived",
        SUBSET,
        "The accepted minions that are not connected.",
        Job::Absent,
    ),
    runner("manage.not_present", SUBSET, "The same.", Job::Absent),
    runner(
        "manage.up",
        "[tgt] [tgt_type] [timeout] [gather_job_timeout]",
        "The minions that answer a ping.",
        Job::Ping(manage::Report::Up),
    ),
    runner(
        "manage.down",
        "[removekeys] [tgt] [tgt_type] [timeout] [gather_job_timeout]",
        "The minions that do not.",
        Job::Ping(manage::Report::Down),
    ),
    runner(
        "manage.status",
        "[output] [tgt] [tgt_type] [timeout] [gather_job_timeout]",
        "Both lists.",
        Job::Ping(manage::Report::Both),
    ),
    runner(
        "manage.versions",
        "",
        "Each minion's release of Salt.",
        Job::Versions,
    ),
    runner(
        "mine.get",
        "tgt fun [tgt_type]",
        "What the minions have sent to the mine.",
        Job::Mine,
    ),
    runner(
        "pillar.show_pillar",
        "[minion] [saltenv] [pillarenv]",
        "A minion's pillar, compiled now from its cached grains.",
        Job::Pillar,
    ),
    runner(
        "pillar.show_top",
        "[minion] [saltenv] [pillarenv]",
        "The pillar top files, as rendered for a minion.",
        Job::Top,
    ),
    runner(
        "state.event",
        "[tagmatch] [count] [quiet] [pretty]",
        "Print events as they happen.",
        Job::Events,
    ),
];

impl Runner {
    /// How it is called.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Runs it. `words` are positional or `name=value`, and are read as Salt reads them.
    pub async fn run(
        &'static self,
        context: &Context<'_>,
        words: &[String],
    ) -> Result<Outcome, FleetError> {
        let arguments = &Arguments::bind(&self.signature, words)?;
        match self.job {
            Job::List => jobs::list(context, arguments),
            Job::Describe => jobs::describe(context, arguments),
            Job::LookUp => jobs::look_up(context, arguments),
            Job::Active => jobs::active(context).await,
            Job::Present => manage::present(context, arguments).await,
            Job::Absent => manage::absent(context, arguments).await,
            Job::Ping(report) => manage::ping(context, arguments, report).await,
            Job::Versions => manage::versions(context).await,
            Job::Mine => pillar::mine(context, arguments).await,
            Job::Pillar => pillar::show(context, arguments).await,
            Job::Top => pillar::show_top(context, arguments).await,
            Job::Events => events::watch(context, arguments).await,
        }
    }
}
