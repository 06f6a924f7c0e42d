//! `config.get`.

use std::path::PathBuf;

use salt_rs_fleet::{Arguments, FleetError, FleetErrorKind, Outcome, Status};
use salt_rs_model::{Config, ConfigError, Fields, Pack, Value, yaml};
use salt_rs_targeting::follow_path;

use super::Context;
use crate::control;

/// Salt's defaults for the settings that scripts ask about.
const DEFAULTS: &str = "
{auto_accept: false, cache: localfs, ext_pillar: [], external_auth: {}, file_recv: false,
 file_recv_max_size: 100, file_roots: {base: [/srv/salt, /srv/spm/salt]}, fileserver_backend: [roots],
 gather_job_timeout: 10, gitfs_remotes: [], hash_type: sha256, interface: 0.0.0.0, ipv6: false,
 job_cache: true, keep_jobs_seconds: 86400, master_job_cache: local_cache, minion_data_cache: true,
 nodegroups: {}, pillar_roots: {base: [/srv/pillar, /srv/spm/pillar]}, pillarenv: null,
 publish_port: 4505, publisher_acl: {}, reactor: [], renderer: jinja|yaml, ret_port: 4506,
 state_output: full, state_top: top.sls, state_verbose: true, timeout: 5, transport: zeromq,
 user: root, worker_threads: 5}";

pub(super) fn get(context: &Context<'_>, arguments: &Arguments) -> Result<Outcome, FleetError> {
    let key = arguments.required_text("key")?;
    let delimiter = arguments.text("delimiter")?.filter(|text| !text.is_empty());
    let delimiter = delimiter.as_deref().unwrap_or(":");
    let name = key.split(delimiter).next().unwrap_or_default();
    let setting = setting(context.config, name)?;
    if setting.is_none() && salt_rs_pillar::has_default_in_salt(name) {
        return Err(FleetErrorKind::Operation.because(format!(
            "salt-rs does not know Salt's default for {name}; set it in the config"
        )));
    }
    let settings = Fields::new().with_some(name, setting).packed();
    let settings = settings.map_err(|error| arguments.error(error))?;
    match follow_path(settings.view(), &key, delimiter) {
        Some(found)
            if found
                .as_str()
                .is_some_and(|text| text.starts_with("sdb://")) =>
        {
            Err(context
                .config
                .error(name, "sdb:// lookups are not supported")
                .into())
        }
        Some(found) => Outcome::of(found, Status::Success),
        None => Outcome::of(
            arguments.given("default").unwrap_or(&"".into()),
            Status::Success,
        ),
    }
}

/// Paths are given as they are used, under `root_dir`.
fn setting(config: &Config, name: &str) -> Result<Option<Value>, ConfigError> {
    let path: PathBuf = match name {
        "cachedir" => config.cachedir()?,
        "conf_file" => config.main_file().into(),
        "id" => return Ok(Some(salt_rs_pillar::master_id(config)?.into())),
        "pki_dir" => config.pki_dir()?,
        "root_dir" => config.root_dir()?.components().collect(),
        "sock_dir" => control::sock_dir(config)?,
        _ => {
            let defaults = yaml::load(DEFAULTS).expect("the defaults are YAML");
            let default = defaults.as_map().and_then(|defaults| defaults.at(name));
            return Ok(config.value(name).or(default).cloned());
        }
    };
    Ok(Some(path.display().to_string().into()))
}
