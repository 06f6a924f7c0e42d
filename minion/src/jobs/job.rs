//! One published job: whether it is for this minion, running it, and the shape of its return.

use std::io;

use salt_rs_model::{Fields, InvalidJid, Jid, Map, Pack, Packed, Value, View, python};
use salt_rs_process::Control;
use salt_rs_python::HOW_TO_SET_UP;
use salt_rs_targeting::{Source as Record, TargetError, TargetKind, Verdict};
use tracing::{info, warn};

use super::listing;
use crate::functions::{self, Context, Failure, Reply};
use crate::guards;
use crate::python::has_executors;
use crate::source::Source;
use crate::state::Minion;

/// Under the limit of a message, with room for the envelope.
const MAX_RETURN_BYTES: usize = Packed::MAX_BYTES - (1 << 20);

/// Why a message from the master is not a job.
#[derive(Debug, thiserror::Error)]
pub(super) enum MalformedJob {
    #[error("it has no '{0}'")]
    Missing(&'static str),
    #[error(transparent)]
    Jid(#[from] InvalidJid),
    #[error("it has not as many lists of arguments as functions")]
    UnevenLists,
}

/// Why the minion cannot tell whether a job's target selects it.
#[derive(Debug, thiserror::Error)]
enum MatchError {
    #[error("salt-rs has no targets of the type '{0:.40}'")]
    UnknownKind(String),
    #[error("it has no target")]
    NoTarget,
    #[error("{}", .0.cause())]
    Target(#[from] TargetError),
    #[error("it is targeted by pillar: {0}")]
    Pillar(#[source] io::Error),
}

pub(super) struct Job {
    pub(super) jid: Jid,
    fields: Packed,
    /// Each function with its arguments.
    calls: Vec<(String, Vec<Value>)>,
    pub(super) origin: Origin,
}

/// Who wants a job, and what becomes of its return.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Master,
    /// The minion itself. The master is sent the return under this jid, which is `req` or `nocache`.
    Own(&'static str),
    /// The minion itself, and the master is not told.
    Unreported,
}

impl Job {
    pub(super) fn read(fields: Packed) -> Result<Self, MalformedJob> {
        let field = |name| fields.view().get(name).ok_or(MalformedJob::Missing(name));
        let jid = Jid::new(&python::str(field("jid")?))?;
        let call = |function, arguments| {
            (
                python::str(function).into(),
                Value::from(arguments).members().to_vec(),
            )
        };
        let function = field("fun")?;
        let arguments = field("arg")?;
        field("tgt")?;
        let calls = match (function.as_list(), arguments.as_list()) {
            (None, _) => vec![call(function, arguments)],
            (Some(functions), Some(lists)) if functions.len() == lists.len() => {
                functions.zip(lists).map(|(f, a)| call(f, a)).collect()
            }
            _ => return Err(MalformedJob::UnevenLists),
        };
        Ok(Self {
            jid,
            fields,
            calls,
            origin: Origin::Master,
        })
    }

    fn get(&self, name: &str) -> Option<View<'_>> {
        self.fields.view().get(name)
    }

    /// Whether the job changes nothing and never waits. Such a job needs no journal and no slot.
    pub(super) fn is_instant(&self) -> bool {
        self.calls
            .iter()
            .all(|(function, _)| functions::is_instant(function))
    }

    /// The job that this job asks about, if it is a `saltutil.find_job`.
    pub(super) fn queried_jid(&self) -> Option<Jid> {
        let (function, arguments) = self.calls.first()?;
        Jid::new(
            &arguments
                .first()
                .filter(|_| function == "saltutil.find_job")?
                .scalar_text()?,
        )
        .ok()
    }

    pub(super) fn wants_start_event(&self) -> bool {
        self.get("start_event").is_some_and(View::is_truthy)
    }

    /// The job's fields, as `saltutil.running` and `test.arg` show them.
    pub(super) fn summary(&self) -> Map {
        let entries = self.fields.view().as_map().into_iter().flatten();
        entries
            .filter(|(name, _)| !name.is_text("serial"))
            .collect()
    }

    /// Whether the job's target selects this minion. This blocks.
    pub(super) fn is_for(&self, minion: &Minion, source: &Source<'_>) -> bool {
        let verdict = self.verdict(minion, source);
        match &verdict {
            Err(problem) => warn!("ignored job {}: {problem}", self.jid),
            Ok(Verdict::Unknown) => warn!(
                "ignored job {}: it is targeted by pillar, which failed to render",
                self.jid
            ),
            Ok(_) => {}
        }
        matches!(verdict, Ok(Verdict::Yes))
    }

    fn verdict(&self, minion: &Minion, source: &Source<'_>) -> Result<Verdict, MatchError> {
        let kind = self.fields.view().text("tgt_type").unwrap_or("glob");
        let kind =
            TargetKind::from_name(kind).ok_or_else(|| MatchError::UnknownKind(kind.into()))?;
        let delimiter = self.fields.view().text("delimiter").unwrap_or(":");
        let target = self.get("tgt").ok_or(MatchError::NoTarget)?;
        let parser = &minion.settings.parser;
        let target = parser.parse_published(kind, target, delimiter)?;
        let mut grains = None;
        if target.needs(Record::Grains) {
            minion.grains.reread(minion);
            grains = Some(minion.grains());
        }
        let mut pillar = None;
        if target.needs(Record::Pillar) {
            pillar = Some(source.kept_pillar().map_err(MatchError::Pillar)?);
        }
        let grains = grains.as_ref().map(Packed::view);
        let pillar = pillar.as_ref().map(|pillar| pillar.data.view());
        Ok(target.verdict_on(minion.id(), grains, pillar)?)
    }

    /// Runs the job's functions, and gives its return. This blocks.
    pub(super) fn run(&self, minion: &Minion, source: &Source<'_>, control: &Control) -> Packed {
        let summary = self.summary();
        let has_returners = self.get("ret").is_some_and(View::is_truthy);
        if minion.python.is_none() && (has_returners || has_executors(&summary)) {
            let why = format!(
                "The job was not run: returners and executors need Python Salt; {HOW_TO_SET_UP}."
            );
            return self.failure(&why, 1);
        }
        let context = Context {
            minion,
            source,
            control,
            job: &summary,
        };
        let _listed = (!self.is_instant()).then(|| listing::add(minion, &self.jid, context.job));
        let run = |(function, arguments): &(String, Vec<Value>)| {
            info!("job {} runs {function}", self.jid);
            let outcome = match control.fatal_signal() {
                None => guards::check_blackout(minion, source, function),
                Some(_) => Err(Failure::failed("the job was killed")),
            };
            outcome
                .and_then(|()| functions::run(context, function, arguments))
                .unwrap_or_else(|failure| {
                    Reply::new(failure.in_function(function).to_string().into(), 1)
                })
        };
        let replies = Vec::from_iter(self.calls.iter().map(run));
        let outputter = match &replies[..] {
            [only] if self.get("fun").and_then(View::as_list).is_none() => only.outputter.as_ref(),
            _ => None,
        };
        let column = |cell: fn(&Reply) -> Value| -> Value {
            let names = self.calls.iter().map(|(function, _)| function.as_str());
            match &replies[..] {
                [only] if self.get("fun").and_then(View::as_list).is_none() => cell(only),
                all if minion.settings.orders_multiple_returns => all.iter().map(cell).collect(),
                all => Map::from_iter(names.zip(all.iter().map(cell))).into(),
            }
        };
        let result = self
            .outline()
            .with("return", column(|reply| reply.value.clone()))
            .with("retcode", column(|reply| Value::Int(reply.retcode.into())))
            .with("success", column(|reply| (reply.retcode == 0).into()))
            .with_some("out", outputter);
        match result.packed() {
            Ok(result) if result.as_bytes().len() <= MAX_RETURN_BYTES => result,
            Ok(_) => self.failure(
                &format!(
                    "The job ran, but its return is larger than the limit of {} MiB.",
                    MAX_RETURN_BYTES >> 20
                ),
                1,
            ),
            Err(error) => self.failure(
                &format!("The job ran, but its return cannot be sent: {error}."),
                1,
            ),
        }
    }

    /// A return that says why there is no other.
    pub(super) fn failure(&self, why: &str, retcode: i64) -> Packed {
        let with_reason = |fields: Fields| {
            fields
                .with("return", why)
                .with("retcode", retcode)
                .with("success", false)
                .with("out", "nested")
                .packed()
        };
        // The arguments alone may be too large to repeat.
        let briefly = Fields::new()
            .with("jid", self.reported_jid())
            .with_some("fun", self.get("fun"));
        with_reason(self.outline())
            .or_else(|_| with_reason(briefly))
            .unwrap_or(Packed::empty_map())
    }

    /// Sends `result` to the returners of the job and of the config, if there are any. This blocks.
    pub(super) fn send_to_returners(&self, minion: &Minion, source: &Source<'_>, result: &Packed) {
        let mut load = Fields::copy(result.view(), &["jid"]).with("jid", &self.jid);
        load.extend(
            ["ret_config", "ret_kwargs"]
                .into_iter()
                .filter_map(|name| Some((name, self.get(name)?))),
        );
        if let Some(python) = &minion.python {
            python.send_return(minion, source, &self.returners(minion), load);
        }
    }

    pub(super) fn returners(&self, minion: &Minion) -> Vec<String> {
        // A master sends these by itself, and often.
        let is_probe =
            self.queried_jid().is_some() || self.jid.as_str().len() > 20 && self.is_instant();
        let python = minion.python.as_ref().filter(|_| !is_probe);
        python.map_or_else(Vec::new, |python| {
            python.returners(self.fields.view().text("ret").unwrap_or_default())
        })
    }

    fn reported_jid(&self) -> &str {
        match self.origin {
            Origin::Own(jid) => jid,
            Origin::Master | Origin::Unreported => self.jid.as_str(),
        }
    }

    pub(super) fn outline(&self) -> Fields {
        let mut fields = Fields::new()
            .with("jid", self.reported_jid())
            .with_some("fun_args", self.get("arg"));
        fields.extend(
            ["fun", "user", "master_id", "metadata", "schedule"]
                .into_iter()
                .filter_map(|name| Some((name, self.get(name)?))),
        );
        fields
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use salt_rs_model::{Config, yaml};

    use super::*;

    fn job(text: &str) -> Result<Job, MalformedJob> {
        Job::read(yaml::load(text).unwrap().pack().unwrap())
    }

    fn minion(id: &str) -> Minion {
        let mut config = Config::default();
        config.set("id", id);
        Minion::new(config).unwrap()
    }

    #[test]
    fn a_target_may_be_a_list_of_ids_or_of_words() {
        let minion = minion("a,b");
        let set_pillar = |text| {
            let slot = &minion.masterless_pillar;
            slot.keep(yaml::load(text).unwrap().pack().unwrap(), slot.generation());
        };
        set_pillar("motd: Hello World");
        let is_for = |kind, target| {
            job(&format!(
                "{{jid: '20260101000000000000', fun: f, arg: [], tgt_type: {kind}, tgt: {target}}}"
            ))
            .unwrap()
            .is_for(&minion, &Source::new(&minion, None))
        };
        assert!(is_for("list", "['a,b']"));
        assert!(!is_for("list", "[a, b]"));
        assert!(is_for("compound", "['a*', and, 'I:@motd:Hello World']"));
        assert!(!is_for("compound", "['x ) or ( *']"));
        assert!(!is_for("range", "'*'"));
        assert!(is_for("compound", "not I@role:db"));
        set_pillar("_errors: [broken]");
        assert!(!is_for("compound", "not I@role:db"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_job_of_any_shape_is_refused_or_can_be_answered(
            [jid, function, arguments, target] in prop::array::uniform4(prop::sample::select(
                &["'20260101000000000000'", "../x", "~", "1", "[]", "[[]]", "[a, b]", "[[1], {a: 1}]", "{a: 1}", "'*'"][..],
            )),
        ) {
            if let Ok(job) = job(&format!("{{jid: {jid}, fun: {function}, arg: {arguments}, tgt: {target}}}")) {
                let minion = minion("web1");
                prop_assert_eq!(job.is_for(&minion, &Source::new(&minion, None)), target == "'*'");
                let failure = job.failure("why", 1);
                prop_assert_eq!(failure.view().text("jid"), Some("20260101000000000000"));
            }
        }
    }
}
