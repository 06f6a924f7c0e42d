//! `salt-rs check`: what would change if salt-rs took this master's place. It prints no pillar value.

mod python;

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroUsize;

use futures_util::{StreamExt, stream};
use salt_rs_fleet::{Drivers, FleetError, FleetErrorKind, Snapshot, Unknowns, counted};
use salt_rs_fleet::{Outcome, Status};
use salt_rs_model::{Config, ConfigError, Fields, Map, MinionId, Unsupported, Value};
use salt_rs_pillar::{Compiled, Compiler};
use salt_rs_settings::{InPillar, Program, Review, unsupported_in_pillar};
use salt_rs_targeting::TargetKind;

use crate::access::Access;
use crate::auth::{AdmissionSettings, problem_in_reject_list};
use crate::daemon::Settings;
use crate::files::FileSettings;
use crate::git;
use crate::jobs::{JobSettings, store};
use crate::keys::OwnKeys;
use crate::runners::{Context, git_remotes};

/// So many records are in memory at once.
const BATCH: usize = 256;
/// Only our own minions have this grain.
const OWN_GRAIN: &str = "saltrsversion";

/// A Python minion has this, and so has one of ours that has used its Python Salt.
const PYTHON_GRAIN: &str = "pythonversion";

/// Each finding, with the minions that have it.
type ByFinding = BTreeMap<String, Vec<MinionId>>;

#[derive(Default)]
struct Findings {
    selected: usize,
    same: u64,
    errors: ByFinding,
    differences: ByFinding,
    not_compared: ByFinding,
    /// What our minions have in their pillar, and do not act on.
    not_run: ByFinding,
    /// What Python minions have in their pillar, and ours would not act on.
    needs_python: ByFinding,
    /// Why Python Salt compiles a whole pillar.
    in_python: ByFinding,
}

/// Lists the settings that salt-rs does not support, the caller's `other_problems` among them, and the unknown ones.
/// Then it compiles the pillar of each minion that the compound `target` selects from its cached
/// grains, and compares that with its cached pillar.
pub async fn check(
    context: &Context<'_>,
    target: &str,
    other_problems: Vec<String>,
) -> Result<Outcome, FleetError> {
    let mut review = Review::of(context.config, Program::Master)?;
    let invalid = invalid_settings(context.config, context.drivers, &mut review);
    let mut unsupported = Vec::from_iter(review.unsupported().map(ToString::to_string));
    unsupported.extend(invalid.into_iter().chain(other_problems));
    let unknown = Vec::from_iter(review.unknown.iter().map(ToString::to_string));

    let access = Access::from_config(context.config).unwrap_or_default();
    // What is wrong with the settings has been listed.
    if let Err(error) = context.fetch_new_remotes(None).await
        && error.kind() != FleetErrorKind::Config
    {
        unsupported.push(error.to_string());
    }
    let mut survey = python::survey(context).await;
    unsupported.append(&mut survey.problems);
    survey
        .uses
        .splice(..0, review.in_python.problems().map(ToString::to_string));
    if let Ok(host) = context.template_host()
        && !survey.uses.is_empty()
    {
        unsupported.extend(host.minions.misfit_with_python().await);
    }
    let findings = match compare_pillars(context, target).await {
        Ok(findings) => Some(findings),
        Err(error) if error.kind() == FleetErrorKind::Config => {
            let problem = error.to_string();
            if !unsupported.contains(&problem) {
                unsupported.push(problem);
            }
            None
        }
        Err(error) => {
            // What is known of the settings must not be lost with the cache.
            for line in unsupported.iter().chain(&unknown) {
                context.reporter.note(line);
            }
            return Err(error);
        }
    };
    report(unsupported, unknown, &access, survey, findings)
}

/// What the parts of a daemon would say of their settings as it started.
fn invalid_settings(
    config: &Config,
    drivers: &dyn Drivers,
    review: &mut Review<'_>,
) -> Vec<String> {
    let own_keys = || OwnKeys::find(config, &config.pki_dir()?)?.check();
    let problems = [
        Compiler::check_support(config, &mut review.stopping).err(),
        Settings::from_config(config).err(),
        // These are named even if an earlier part's settings are wrong too.
        AdmissionSettings::from_config(config).err(),
        JobSettings::from_config(config).err(),
        problem_in_reject_list(config),
        store::open(config, None).err(),
        drivers.group(config).err(),
        FileSettings::from_config(config).err(),
        git_remotes(config)
            .and_then(|remotes| git::require_program(config, &remotes))
            .err(),
        Access::from_config(config).err(),
    ];
    let mut lines = Vec::from_iter(problems.iter().flatten().map(ToString::to_string));
    lines.extend(own_keys().err().as_ref().map(FleetError::to_string));
    // Several parts read the same setting.
    let mut seen = HashSet::new();
    lines.retain(|line| seen.insert(line.clone()));
    lines
}

/// Without `findings`, a bad setting kept pillar from being compared.
fn report(
    unsupported: Vec<String>,
    unknown: Vec<String>,
    access: &Access,
    survey: python::Survey,
    findings: Option<Findings>,
) -> Result<Outcome, FleetError> {
    let compared = findings.as_ref().map_or_else(
        || "no pillar was compared".into(),
        |found| {
            let minions = counted(found.selected, "minion");
            format!("the same pillar for {} of {minions}", found.same)
        },
    );
    let found = findings.unwrap_or_default();
    let count = unsupported.len() + found.not_run.len();
    let is_clean = count == 0 && found.errors.is_empty() && found.differences.is_empty();
    let status = if is_clean {
        Status::Success
    } else {
        Status::Incomplete
    };
    let list = |lines: Vec<String>| Some(lines).filter(|lines| !lines.is_empty());
    let rules = |found: &[ConfigError]| list(found.iter().map(ToString::to_string).collect());
    let section = |findings: ByFinding| (!findings.is_empty()).then(|| Fields::from_iter(findings));
    let summary = format!("{}; {compared}", counted(count, "unsupported setting"));
    let in_python = if survey.release.is_some() {
        "runs in Python"
    } else {
        "needs Python Salt, which is not set up"
    };
    let report = (Fields::new().with("summary", summary))
        .with_some("Python", survey.release)
        .with_some(in_python, list(survey.uses))
        .with_some(
            "pillar that is compiled in Python",
            section(found.in_python),
        )
        .with_some("unsupported settings", list(unsupported))
        .with_some("unsupported settings in pillar", section(found.not_run))
        .with_some("unknown settings", list(unknown))
        .with_some(
            "access rules that allow more than they seem to",
            rules(access.loose_rules()),
        )
        .with_some(
            "access rules that allow nothing",
            rules(access.void_rules()),
        )
        .with_some("pillar errors", section(found.errors))
        .with_some("pillar differences", section(found.differences))
        .with_some("not compared", section(found.not_compared))
        .with_some("must stay Python minions", section(found.needs_python));
    Outcome::of(report, status)
}

async fn compare_pillars(context: &Context<'_>, target: &str) -> Result<Findings, FleetError> {
    let host = context.template_host()?;
    let minions = &host.minions;
    let target = minions.parser().parse(TargetKind::Compound, target)?;
    let selection = minions.select(&target, Unknowns::Include, context.reporter);
    let ids = selection.await?.selected;
    let mut findings = Findings {
        selected: ids.len(),
        ..Findings::default()
    };
    let refused = Unsupported::new(context.config)?;
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let compile = |(id, snapshot): (&MinionId, Option<Snapshot>)| {
        let work = snapshot.map(|snapshot| {
            let grains = Map::from_iter(snapshot.grains.view().as_map().into_iter().flatten());
            (host.command_request(id, grains), snapshot)
        });
        let id = id.clone();
        let compiler = host.compiler.clone();
        tokio::task::spawn_blocking(move || {
            let result = work.map(|(pillar_request, snapshot)| {
                (compiler.compile_explained(pillar_request), snapshot)
            });
            (id, result)
        })
    };
    for (number, batch) in ids.chunks(BATCH).enumerate() {
        (context.reporter).progress("compiling", number * BATCH, ids.len());
        let mut results = stream::iter(batch.iter().zip(minions.snapshots(batch).await?))
            .map(compile)
            .buffered(threads);
        while let Some(result) = results.next().await {
            match result.map_err(|error| FleetErrorKind::Operation.because(error))? {
                (id, Some((ours, cached))) => findings.add(&id, ours, &cached, &refused),
                (id, None) => note(&mut findings.not_compared, "no grains are cached", &id),
            }
        }
    }
    Ok(findings)
}

fn note(findings: &mut ByFinding, finding: impl Into<String>, id: &MinionId) {
    findings.entry(finding.into()).or_default().push(id.clone());
}

impl Findings {
    fn add(
        &mut self,
        id: &MinionId,
        compiled: Compiled,
        cached: &Snapshot,
        refused: &Unsupported<'_>,
    ) {
        let ours = compiled.pillar;
        for reason in compiled.reasons_for_python {
            note(&mut self.in_python, reason, id);
        }
        if let Some(pillar) = ours.as_ref().ok().or(cached.pillar.as_ref()) {
            let findings = match cached.grains.view().get(OWN_GRAIN) {
                Some(_) => &mut self.not_run,
                None => &mut self.needs_python,
            };
            let has_python = cached.grains.view().get(PYTHON_GRAIN).is_some();
            for InPillar {
                key,
                feature,
                runs_in_python,
                ..
            } in unsupported_in_pillar(pillar.view())
            {
                if refused.is_ignored(key) || runs_in_python && has_python {
                    continue;
                }
                let line =
                    format!("the pillar has '{key}', and salt-rs does not support {feature}");
                note(findings, line, id);
            }
        }
        match (ours, &cached.pillar) {
            (Err(error), _) => {
                for detail in error.details() {
                    note(&mut self.errors, detail, id);
                }
            }
            (Ok(_), None) => {
                let why = "it compiles, and no pillar is cached";
                note(&mut self.not_compared, why, id);
            }
            (Ok(_), Some(cached)) if cached.view().get("_errors").is_some() => {
                let why = "it compiles, and the cached pillar has errors";
                note(&mut self.not_compared, why, id);
            }
            (Ok(ours), Some(cached)) => {
                let mut found = Vec::new();
                compare(&ours.view().into(), &cached.view().into(), "", &mut found);
                self.same += u64::from(found.is_empty());
                for difference in found {
                    note(&mut self.differences, difference, id);
                }
            }
        }
    }
}

/// Lists are compared whole, because their members are values.
fn compare(ours: &Value, cached: &Value, path: &str, found: &mut Vec<String>) {
    let (Value::Map(ours), Value::Map(cached)) = (ours, cached) else {
        if ours != cached {
            found.push(format!("{path} has another value"));
        }
        return;
    };
    let below = |key: &Value| {
        format!(
            "{path}{}{}",
            if path.is_empty() { "" } else { ":" },
            key.scalar_text().unwrap_or_default()
        )
    };
    for (key, value) in ours.iter() {
        match cached.get(key) {
            Some(theirs) => compare(value, theirs, &below(key), found),
            None => found.push(format!("{} is only in salt-rs's", below(key))),
        }
    }
    found.extend(
        cached
            .iter()
            .filter(|(key, _)| ours.get(key).is_none())
            .map(|(key, _)| format!("{} is only in the cached one", below(key))),
    );
}
