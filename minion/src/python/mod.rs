//! The host's own Python Salt, for all that the minion lacks. Each function runs in a child of its own.

#[cfg(unix)]
pub(crate) mod bus;
mod grains;
mod orphan;
mod site_modules;
pub(crate) mod timers;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use salt_rs_model::{Config, ConfigError, Fields, Jid, Map, Pack, Packed, Value, View};
use salt_rs_python::{Call, Host, Interpreter, Pool, Role};
use salt_rs_settings::{Program, value_for_python};
use tracing::error;

pub(crate) use grains::{PythonGrains, Wanted};
pub(crate) use orphan::Orphan;

use crate::functions::{Context, Failure, Reply};
use crate::settings::Settings;
use crate::source::Source;
use crate::state::Minion;
use crate::{guards, refresh_request};

pub(crate) struct Python {
    interpreter: Interpreter,
    /// Made on first use, because it needs the minion's id.
    host: OnceLock<Arc<Host>>,
    pool: OnceLock<Arc<Pool>>,
    /// Where `saltutil.sync_*` puts the site's modules.
    synced: PathBuf,
    /// Where the site's execution modules may be.
    module_folders: Vec<PathBuf>,
    /// Whether the first grains are the saved ones, so that no ping waits for Python.
    pub(crate) starts_on_saved_grains: bool,
    /// Whether the config has every function go through an executor.
    has_executors: bool,
    /// The setting `return`.
    returners: Vec<String>,
}

impl Python {
    /// `None` if the minion has no Python Salt.
    pub(crate) fn from_config(
        config: &Config,
        settings: &Settings,
    ) -> Result<Option<Self>, ConfigError> {
        let Some(interpreter) = Interpreter::from_config(config)? else {
            return Ok(None);
        };
        // This checks the settings.
        let host = Host::new(
            interpreter.clone(),
            config,
            Role::Minion,
            &settings.cachedir,
        )?;
        let setting = |name| value_for_python(config, Program::Call, name);
        let returners = setting("return")
            .and_then(Value::as_str)
            .unwrap_or_default();
        Ok(Some(Self {
            interpreter,
            host: OnceLock::new(),
            pool: OnceLock::new(),
            synced: host.extension_modules().into(),
            module_folders: site_modules::folders(host.extension_modules(), config)?,
            starts_on_saved_grains: false,
            has_executors: setting("module_executors")
                .or(setting("sudo_user"))
                .is_some(),
            returners: names_in(returners),
        }))
    }

    pub(crate) fn host(&self, minion: &Minion) -> io::Result<&Arc<Host>> {
        if let Some(host) = self.host.get() {
            return Ok(host);
        }
        minion.settings.create_own_dir()?;
        let mut config = minion.config.clone();
        config.set("id", minion.settled_id().as_str());
        let folder = std::path::absolute(minion.settings.own_dir("python"))?;
        let host = Host::new(self.interpreter.clone(), &config, Role::Minion, &folder)
            .map_err(io::Error::other)?;
        Ok(self.host.get_or_init(|| host.into()))
    }

    /// For the pillar of a minion that has no master.
    pub(crate) fn pool(&self, minion: &Minion) -> io::Result<Arc<Pool>> {
        let host = self.host(minion)?;
        Ok(self.pool.get_or_init(|| Pool::new(host.clone(), 1)).clone())
    }

    /// Whether the function `name` must run in Python, even if salt-rs has it.
    pub(crate) fn takes_over(&self, context: Context<'_>, name: &str) -> bool {
        let module = name.split('.').next().unwrap_or_default();
        let providers = context
            .minion
            .config
            .value("providers")
            .and_then(Value::as_map);
        self.has_executors
            || has_executors(context.job)
            || providers.is_some_and(|providers| providers.at(module).is_some())
            || site_modules::provide(&self.module_folders, module)
    }

    /// Runs one function. `arguments` are as a job has them. This blocks.
    pub(crate) fn run(
        &self,
        context: Context<'_>,
        name: &str,
        arguments: Vec<Value>,
        is_nested: bool,
    ) -> Result<Reply, Failure> {
        let Context {
            minion,
            source,
            control,
            job,
        } = context;
        let is_call = job.at("tgt") == Some(&"salt-call".into());
        let host = self.host(minion)?;
        let had_grains = PythonGrains::are_saved(minion);
        minion.grains.include_python(minion);
        if is_call && !had_grains {
            refresh_request::send(&minion.settings)?;
        }
        let jid = job
            .at("jid")
            .and_then(|jid| Jid::new(&jid.scalar_text()?).ok());
        let is_whole_job = !is_call && !is_nested && job.at("fun") == Some(&name.into());
        let result_file = jid
            .as_ref()
            .filter(|_| is_whole_job)
            .map(|jid| Orphan::file(minion, jid));
        let own_job = job
            .clone()
            .with("fun", name)
            .with("arg", Value::List(arguments.clone()));
        let call = Fields::new()
            .with("surroundings", surroundings(minion, source, is_call)?)
            .with(
                "job",
                own_job.with("jid", jid.unwrap_or_else(Jid::generate).as_str()),
            )
            .with("arguments", arguments)
            .with("is_nested", is_nested)
            .with(
                "result_file",
                result_file.as_ref().map(|path| path.display().to_string()),
            );
        let call = Call::new("job.run", call)
            .part_of(control)
            .answering(|_, _| {
                minion.grains.refresh(minion);
                minion.grains().view().into()
            });
        let grains_before = minion.grains();
        let outcome = host.start().and_then(|mut child| {
            let answer = child.call(call)?;
            child.dismiss();
            Ok(answer)
        });
        if let Some(file) = result_file {
            // It is missing if the child did not start.
            let _ = std::fs::remove_file(file);
        }
        // The next job may be targeted by a grain that this one has set.
        minion.grains.reread(minion);
        if minion.grains() != grains_before
            && source.has_master()
            && let Err(cause) = source.refresh_every_pillar()
        {
            error!("cannot send the new grains yet: {cause}");
        }
        read_reply(outcome.map_err(Failure::failed)?.view())
    }

    /// The returners for a job whose `ret` is `wanted`.
    pub(crate) fn returners(&self, wanted: &str) -> Vec<String> {
        let mut names = names_in(wanted);
        names.extend(self.returners.iter().cloned());
        names.sort_unstable();
        names.dedup();
        names
    }

    /// A failure is only logged, since the master has the return. This blocks.
    pub(crate) fn send_return(
        &self,
        minion: &Minion,
        source: &Source<'_>,
        names: &[String],
        load: Fields,
    ) {
        let send = || -> Result<Packed, Failure> {
            let host = self.host(minion)?;
            minion.grains.include_python(minion);
            let arguments = Fields::new()
                .with("names", names)
                .with("load", load)
                .with("surroundings", surroundings(minion, source, false)?);
            let call = Call::new("returners.send_return", arguments).within(host.timeout);
            host.start()
                .and_then(|mut child| child.call(call))
                .map_err(Failure::failed)
        };
        if let Err(cause) = send() {
            error!("cannot send a return to {}: {cause}", names.join(", "));
        }
    }
}

fn names_in(list: &str) -> Vec<String> {
    list.split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .map(String::from)
        .collect()
}

/// Whether `job` names another executor than the usual one.
pub(crate) fn has_executors(job: &Map) -> bool {
    let named = job.at("module_executors").map_or(&[][..], Value::members);
    named
        .iter()
        .any(|name| name.as_str() != Some("direct_call"))
}

/// What Salt's modules are loaded with.
fn surroundings(minion: &Minion, source: &Source<'_>, is_call: bool) -> Result<Map, Failure> {
    let mut settings = guards::command_lists_for_python(minion, source)?;
    settings.insert(
        "cachedir",
        std::path::absolute(&minion.settings.cachedir)?
            .display()
            .to_string(),
    );
    if is_call {
        settings.extend([("__cli", Value::from("salt-call")), ("caller", true.into())]);
    }
    let master = source.master_for_python().map(|master| master.packed());
    let master = master.transpose().map_err(Failure::failed)?;
    Ok(Map::default()
        .with("grains", minion.grains.with_names(minion).view())
        .with("pillar", source.pillar()?.view())
        .with("master", master.as_ref().map(Packed::view))
        .with("settings", settings))
}

fn read_reply(answer: View<'_>) -> Result<Reply, Failure> {
    if let Some(why) = answer.text("unavailable") {
        return Err(Failure::UnknownToPython(why.into()));
    }
    if let Some(why) = answer.text("raised") {
        return Err(Failure::failed(why));
    }
    Ok(Reply {
        value: answer.get("return").into(),
        retcode: answer.get("retcode").and_then(View::as_int).unwrap_or(1),
        outputter: answer.text("out").map(String::from),
    })
}
