//! The `jobs.*` runners. All but `active` read the job cache, and need no daemon.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status, first_few};
use salt_rs_model::{Fields, Jid, Map, MinionId, Pack, Packed, Value, View, python};
use salt_rs_targeting::NamePattern;

use super::Context;
use super::manage::status_given;
use super::poll::has_gap;
use crate::jobs::store::{JobStore, JobStoreError, Steadiness};
use crate::jobs::{Call, Selector, Waiting};

impl From<JobStoreError> for FleetError {
    fn from(error: JobStoreError) -> Self {
        FleetErrorKind::Outage.in_context("cannot read the job cache", error)
    }
}

/// Reads the job store. One damaged record is named, and costs only itself.
struct Reader<'a> {
    store: Arc<dyn JobStore>,
    context: &'a Context<'a>,
    is_short: bool,
    steadiness: Steadiness,
    /// Why the group's store may have lacked something when the reading began.
    gap: Option<String>,
}

impl<'a> Reader<'a> {
    async fn new(context: &'a Context<'a>) -> Result<Self, FleetError> {
        let store = context.job_store()?;
        let steadiness = Steadiness::of(&*store).await;
        let overview = context.overview().await?;
        if overview.is_none() && salt_rs_fleet::group::name(context.config)?.is_some() {
            let note = "no master is running here, so returns that another has not stored yet go unnoticed";
            context.reporter.note(note);
        }
        Ok(Self {
            store,
            context,
            is_short: false,
            steadiness,
            gap: overview.and_then(|it| it.gap_in_jobs()),
        })
    }

    /// Whether all that was read is whole. This says why not.
    async fn status(&mut self) -> Status {
        let gap = self.steadiness.gap(&*self.store).await;
        match status_given(gap.or(self.gap.take()), self.context) {
            _ if self.is_short => Status::Incomplete,
            status => status,
        }
    }

    fn unless_damaged<T>(
        &mut self,
        read: Result<T, JobStoreError>,
    ) -> Result<Option<T>, FleetError> {
        match read {
            Err(error @ JobStoreError::Damaged { .. }) => {
                self.context.reporter.note(&error.to_string());
                self.is_short = true;
                Ok(None)
            }
            read => Ok(Some(read?)),
        }
    }

    async fn load(&mut self, jid: &Jid) -> Result<Option<Packed>, FleetError> {
        let load = self.store.load(jid).await;
        Ok(self.unless_damaged(load)?.flatten())
    }

    /// The id and the load of the job that the argument `jid` names.
    async fn named(&mut self, arguments: &Arguments) -> Result<(Jid, Packed), FleetError> {
        let jid = arguments.required_text("jid")?;
        let jid =
            Jid::new(jid.trim_matches(['"', '\''])).map_err(|error| arguments.error(error))?;
        let load = self.load(&jid).await?.unwrap_or_else(|| {
            let note = format!("job {jid} is not in the job cache");
            self.context.reporter.note(&note);
            Packed::empty_map()
        });
        Ok((jid, load))
    }

    /// Each minion's map with `return`, and perhaps `retcode` and `success`.
    async fn results(&mut self, jid: &Jid) -> Result<Vec<(MinionId, Packed)>, FleetError> {
        let mut results = Vec::new();
        for (id, record) in self.store.returns(jid).await? {
            if let Some(result) = self.unless_damaged(record)? {
                results.push((id, result));
            }
        }
        Ok(results)
    }

    /// The job with its returns, under its id.
    async fn print(mut self, jid: &Jid, load: &Packed) -> Result<Outcome, FleetError> {
        let results = Fields::from_iter(self.results(jid).await?);
        let job = summary(jid, load.view())
            .with("Minions", self.store.recipients(jid).await?)
            .with("Result", results);
        Outcome::of_entries([(jid, job)], self.status().await)
    }
}

/// A job under the names that Salt shows.
fn summary(jid: &Jid, load: View<'_>) -> Fields {
    let fields = [
        ("Function", "fun", Value::from("unknown-function")),
        ("Arguments", "arg", Value::List(Vec::new())),
        ("Target", "tgt", "unknown-target".into()),
        ("Target-type", "tgt_type", "list".into()),
        ("User", "user", "root".into()),
    ];
    let mut summary = Fields::new();
    for (label, name, default) in fields {
        summary = match load.get(name) {
            Some(value) => summary.with(label, value),
            None => summary.with(label, default),
        };
    }
    let start = jid
        .time()
        .map(|time| time.strftime("%Y, %b %d %H:%M:%S%.6f").to_string());
    summary
        .with_some("Metadata", metadata(load))
        .with("StartTime", start.unwrap_or_default())
}

/// Which jobs are wanted.
struct Search {
    functions: Option<Vec<NamePattern>>,
    targets: Option<Vec<NamePattern>>,
    /// As in Salt, a job's metadata need have only one of these entries.
    metadata: Map,
}

impl Search {
    /// `prefix` goes before the name of each parameter.
    fn of(arguments: &Arguments, prefix: &str) -> Result<Self, FleetError> {
        let metadata = format!("{prefix}metadata");
        Ok(Self {
            functions: globs(arguments, &format!("{prefix}function"))?,
            targets: globs(arguments, &format!("{prefix}target"))?,
            metadata: match arguments.value(&metadata) {
                Value::Map(entries) => entries.clone(),
                Value::Null => Map::default(),
                _ => return Err(arguments.error(format!("{metadata} must be a map"))),
            },
        })
    }

    fn finds(&self, load: View<'_>) -> bool {
        let mut entries = metadata(load).and_then(View::as_map).into_iter().flatten();
        let is_wanted = |(key, value): (View<'_>, View<'_>)| {
            self.metadata.get(&key.into()) == Some(&value.into())
        };
        any_matches(&self.functions, load.get("fun"))
            && any_matches(&self.targets, load.get("tgt"))
            && (self.metadata.is_empty() || entries.any(is_wanted))
    }
}

fn metadata(load: View<'_>) -> Option<View<'_>> {
    load.get("metadata")
        .or_else(|| load.get("kwargs")?.get("metadata"))
}

pub(super) async fn list(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let search = Search::of(arguments, "search_")?;
    let period = time(arguments, "start_time")?.unwrap_or(Timestamp::MIN)
        ..=time(arguments, "end_time")?.unwrap_or(Timestamp::MAX);
    let mut reader = Reader::new(context).await?;
    let mut jobs = Vec::new();
    for jid in reader.store.jids().await? {
        if jid.time().is_none_or(|time| period.contains(&time))
            && let Some(load) = reader.load(&jid).await?
            && search.finds(load.view())
        {
            jobs.push((jid.clone(), summary(&jid, load.view())));
        }
    }
    Outcome::of_entries(jobs, reader.status().await)
}

pub(super) async fn last_run(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let search = Search::of(arguments, "")?;
    let mut reader = Reader::new(context).await?;
    for jid in reader.store.jids().await?.into_iter().rev() {
        if let Some(load) = reader.load(&jid).await?
            && search.finds(load.view())
        {
            return reader.print(&jid, &load).await;
        }
    }
    Outcome::of(false, reader.status().await)
}

pub(super) async fn print(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let mut reader = Reader::new(context).await?;
    let (jid, load) = reader.named(arguments).await?;
    reader.print(&jid, &load).await
}

/// Salt goes by the value alone. Here a return with a failing exit status is no success either.
pub(super) async fn exit_success(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let mut reader = Reader::new(context).await?;
    let (jid, _) = reader.named(arguments).await?;
    let recipients = reader.store.recipients(&jid).await?;
    let mut verdicts = BTreeMap::from_iter(recipients.into_iter().map(|id| (id, false)));
    for (id, result) in reader.results(&jid).await? {
        let is_truthy = |name| result.view().get(name).is_some_and(View::is_truthy);
        verdicts.insert(id, is_truthy("return") && !is_truthy("retcode"));
    }
    Outcome::of_entries(verdicts, reader.status().await)
}

fn globs(arguments: &Arguments, name: &str) -> Result<Option<Vec<NamePattern>>, FleetError> {
    let patterns = |globs: Vec<String>| globs.iter().map(|glob| NamePattern::glob(glob)).collect();
    Ok(arguments.list(name)?.map(patterns))
}

fn any_matches(globs: &Option<Vec<NamePattern>>, value: Option<View<'_>>) -> bool {
    let mut texts = value
        .into_iter()
        .flat_map(|value| value.as_list().map_or(vec![value], Vec::from_iter));
    globs.as_ref().is_none_or(|globs| {
        texts.any(|text| globs.iter().any(|glob| glob.matches(&python::str(text))))
    })
}

fn time(arguments: &Arguments, name: &str) -> Result<Option<Timestamp>, FleetError> {
    let parse = |text: &str| {
        let as_shown = ["%Y, %b %d %H:%M:%S%.f", "%Y, %b %d %H:%M"]
            .iter()
            .find_map(|form| jiff::civil::DateTime::strptime(form, text).ok());
        let in_utc = || {
            jiff::tz::TimeZone::UTC
                .to_timestamp(as_shown.or_else(|| text.parse().ok())?)
                .ok()
        };
        (text.parse().ok().or_else(in_utc))
            .ok_or_else(|| arguments.error(format!("{name} must be like 2026-12-25 08:00, in UTC")))
    };
    arguments.text(name)?.as_deref().map(parse).transpose()
}

pub(super) async fn describe(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let mut reader = Reader::new(context).await?;
    let (jid, load) = reader.named(arguments).await?;
    let job = (summary(&jid, load.view()).with("jid", &jid))
        .with("Minions", reader.store.recipients(&jid).await?)
        .with("Result", Fields::from_iter(reader.results(&jid).await?));
    Outcome::of(job, reader.status().await)
}

pub(super) async fn look_up(
    context: &Context<'_>,
    arguments: &Arguments,
) -> Result<Outcome, FleetError> {
    let shows_returned = arguments.given("returned").is_none() || arguments.flag("returned")?;
    let shows_missing = arguments.flag("missing")?;
    let mut reader = Reader::new(context).await?;
    let (jid, _) = reader.named(arguments).await?;
    let mut shown = BTreeMap::new();
    if shows_missing {
        let silence = "Minion did not return".packed().ok();
        shown.extend(
            reader
                .store
                .recipients(&jid)
                .await?
                .into_iter()
                .map(|id| (id, silence.clone())),
        );
    }
    for (id, result) in reader.results(&jid).await? {
        let value = result.share(result.view().get("return").unwrap_or(result.view()));
        shown.insert(id, shows_returned.then_some(value));
    }
    Outcome::of_entries(
        shown
            .into_iter()
            .filter_map(|(id, value)| Some((id, value?))),
        reader.status().await,
    )
}

pub(super) async fn active(context: &Context<'_>) -> Result<Outcome, FleetError> {
    let poll = context
        .poll(
            Selector::everyone(),
            Call::of("saltutil.running"),
            Waiting::default(),
        )
        .await?;
    let mut reader = Reader::new(context).await?;
    let silent = poll.silent.iter().filter(|(_, why)| !why.is_absence());
    let failed = poll
        .answers
        .iter()
        .filter(|one| one.value.view().as_list().is_none());
    let unheard = Vec::from_iter(silent.map(|(id, _)| id).chain(failed.map(|one| &one.id)));
    if !unheard.is_empty() {
        context.reporter.note(&format!(
            "connected, but did not say what they run: {}",
            first_few(&unheard)
        ));
        reader.is_short = true;
    }
    reader.is_short |= has_gap(&poll.silent);
    let mut running = BTreeMap::<Jid, (View<'_>, Vec<Fields>)>::new();
    for answer in &poll.answers {
        for job in answer.value.view().as_list().into_iter().flatten() {
            if let Some(jid) = job.text("jid").and_then(|jid| Jid::new(jid).ok()) {
                let process = Fields::new().with(answer.id.as_str(), job.get("pid"));
                running
                    .entry(jid)
                    .or_insert((job, Vec::new()))
                    .1
                    .push(process);
            }
        }
    }
    let mut jobs = Vec::new();
    for (jid, (job, processes)) in running {
        // The stored job has the target as it was typed.
        let stored = reader.load(&jid).await?;
        let returned = reader.store.returned(&jid).await?;
        let summary = summary(&jid, stored.as_ref().map_or(job, Packed::view));
        jobs.push((
            jid,
            summary
                .with("Running", processes)
                .with("Returned", returned),
        ));
    }
    Outcome::of_entries(jobs, reader.status().await)
}
