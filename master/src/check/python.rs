//! What `check` says of Python Salt: whether it has what the config names, and which files need it.

use std::io::{self, Read};

use salt_rs_fleet::blocking;
use salt_rs_model::{Config, Fields, Map, Value, View};
use salt_rs_pillar::Compiler;
use salt_rs_python::Call;
use salt_rs_roots::{Backends, Snapshot};

use crate::automation::AutomationSettings;
use crate::python;
use crate::runners::{self, Context};

/// The folders of `file_roots` whose modules run on the master.
const MASTERS_MODULES: [&str; 9] = [
    "_auth/",
    "_cache/",
    "_engines/",
    "_pillar/",
    "_queues/",
    "_runners/",
    "_sdb/",
    "_tops/",
    "_wheel/",
];
/// The state functions that only an orchestration has.
const ORCHESTRATING: [&str; 5] = [
    "salt.function",
    "salt.runner",
    "salt.state",
    "salt.wait_for_event",
    "salt.wheel",
];
const MAX_SLS_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Survey {
    /// What runs in Python Salt, or would need it.
    pub(super) uses: Vec<String>,
    /// What will not work.
    pub(super) problems: Vec<String>,
    /// The release of Salt, and where it is.
    pub(super) release: Option<String>,
}

pub(super) async fn survey(context: &Context<'_>) -> Survey {
    let config = context.config.clone();
    let host = context.python.clone();
    blocking(move || {
        let mut survey = Survey::default();
        // What is wrong with these settings has been listed.
        let automation = AutomationSettings::from_config(&config).ok();
        let reactions = automation
            .iter()
            .flat_map(AutomationSettings::reaction_files);
        if let Err(error) = survey.look_at_files(&config, reactions) {
            survey.problems.push(format!(
                "cannot look for Python in the files of states: {error}"
            ));
        }
        let Some(host) = host else { return survey };
        match host.probe() {
            Ok(release) => {
                survey.release = Some(format!(
                    "Salt {release}, in {}",
                    host.interpreter().path().display()
                ))
            }
            Err(error) => {
                survey.problems.push(error.to_string());
                return survey;
            }
        }
        let sources = Compiler::python_sources(&config).unwrap_or_default();
        let uses = sources
            .iter()
            .map(|name| config.error("ext_pillar", format!("Python Salt sees to {name}")));
        survey.uses.extend(uses.map(|line| line.to_string()));
        let mut wanted = automation
            .as_ref()
            .map(AutomationSettings::functions)
            .unwrap_or_default();
        wanted.push((
            "ext_pillar",
            sources
                .iter()
                .map(|name| format!("{name}.ext_pillar"))
                .collect(),
        ));
        wanted.extend(functions_of_maps(&config));
        let call = Call::new(
            "survey.master",
            Fields::new().with("wanted", Fields::from_iter(wanted)),
        );
        match host
            .start()
            .and_then(|mut child| child.call(call.within(host.timeout)))
        {
            Ok(lacking) => {
                let pairs = lacking
                    .view()
                    .as_list()
                    .into_iter()
                    .flatten()
                    .filter_map(View::as_list);
                let lines = pairs.filter_map(|mut pair| {
                    Some(config.error(pair.next()?.as_str()?, pair.next()?.as_str()?))
                });
                survey.problems.extend(lines.map(|line| line.to_string()));
            }
            Err(error) => survey
                .problems
                .push(config.error("python_salt", error).to_string()),
        }
        survey
    })
    .await
}

/// The functions that `external_auth`, `master_tops` and `schedule` need.
fn functions_of_maps(config: &Config) -> [(&'static str, Vec<String>); 3] {
    let entries = |name| {
        python::setting(config, name)
            .and_then(Value::as_map)
            .into_iter()
            .flat_map(Map::iter)
    };
    let of_keys = |name, function: &str| {
        let keys = entries(name).filter_map(|(key, _)| key.as_str());
        (name, keys.map(|key| format!("{key}.{function}")).collect())
    };
    let scheduled =
        entries("schedule").filter_map(|(_, job)| job.as_map()?.at("function")?.as_str());
    let is_ours = |name: &str| runners::signatures().any(|(_, runner)| runner.name == name);
    [
        of_keys("external_auth", "auth"),
        of_keys("master_tops", "top"),
        (
            "schedule",
            scheduled
                .filter(|name| !is_ours(name))
                .map(String::from)
                .collect(),
        ),
    ]
}

impl Survey {
    fn look_at_files(
        &mut self,
        config: &Config,
        reactions: impl Iterator<Item = String>,
    ) -> io::Result<()> {
        let Ok(backends) = Backends::from_config(config) else {
            return Ok(());
        };
        let base = backends.source().snapshot("base")?;
        for name in reactions {
            let is_there = match (name.strip_prefix("salt://"), &base) {
                _ if name.contains(['*', '?', '[']) => true,
                (Some(name), Some(base)) => base.stat(name)?.is_some(),
                (Some(_), None) => false,
                (None, _) => std::path::Path::new(&name).exists(),
            };
            if !is_there {
                self.problems.push(
                    config
                        .error("reactor", format!("there is no {name}"))
                        .to_string(),
                );
            }
        }
        let Some(base) = base else { return Ok(()) };
        for name in base.list("")?.files {
            if name.ends_with(".py")
                && MASTERS_MODULES
                    .iter()
                    .any(|folder| name.starts_with(folder))
            {
                self.uses
                    .push(format!("salt://{name}: a module for the master"));
            } else if name.ends_with(".sls")
                && let Some(line) = orchestrating_line(&*base, &name)?
            {
                self.uses
                    .push(format!("salt://{name}, line {line}: an orchestration"));
            }
        }
        Ok(())
    }
}

fn orchestrating_line(files: &dyn Snapshot, name: &str) -> io::Result<Option<usize>> {
    let Some(file) = files.stat(name)? else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    file.open()?.take(MAX_SLS_BYTES).read_to_end(&mut bytes)?;
    let is_step = |line: &str| ORCHESTRATING.contains(&line.trim().trim_end_matches(':'));
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .position(is_step)
        .map(|index| index + 1))
}
