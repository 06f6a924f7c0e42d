//! The settings that shape pillar, and those that salt-rs does not carry out.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use salt_rs_model::{Config, ConfigError, Map, Unsupported, Value};
use salt_rs_python::{HOW_TO_SET_UP, Interpreter};
use salt_rs_roots::{Backends, FileSource};
use salt_rs_settings::{Program, for_python, refused};
use salt_rs_targeting::Parser;

use crate::external::{self, Step};
use crate::jinja::Syntax;
use crate::master_id;
use crate::merge::Strategy;
use crate::render::{self, Renderer};

pub(crate) struct Settings {
    pub(crate) config: Config,
    pub(crate) files: Arc<dyn FileSource>,
    pub(crate) parser: Parser,
    pub(crate) top_file: String,
    pub(crate) pillarenv: Option<String>,
    pub(crate) takes_pillarenv_from_saltenv: bool,
    pub(crate) environment_order: Vec<String>,

    pub(crate) renderers: Vec<Renderer>,
    pub(crate) top_syntax: Syntax,
    pub(crate) sls_syntax: Syntax,
    pub(crate) gpg_keydir: PathBuf,
    pub(crate) strategy: Strategy,
    pub(crate) includes_override: bool,

    /// The setting `pillar`, which every other source outranks.
    pub(crate) in_config: Map,
    /// `ssh_merge_pillar`: whether the setting `pillar` is used. Salt's default is on for a minion, and
    /// off for a master.
    pub(crate) uses_config: Option<bool>,
    pub(crate) external: Vec<Step>,
    /// The entries of `ext_pillar` that count, as Python Salt takes them.
    pub(crate) entries_of_external: Vec<Value>,
    /// The settings that make Python Salt compile every pillar.
    pub(crate) reasons_for_python: Vec<String>,
    pub(crate) is_external_first: bool,
    pub(crate) timeout: Duration,
    /// `pillar_safe_render_error`.
    pub(crate) hides_error_details: bool,
    /// Found on first use, because that may ask DNS and few templates want it.
    master_id: OnceLock<Result<String, ConfigError>>,
    state_files: OnceLock<Result<Arc<dyn FileSource>, ConfigError>>,
}

impl Settings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let flag = |name, default| Ok::<_, ConfigError>(config.flag(name)?.unwrap_or(default));
        let top_file = config
            .text("state_top")?
            .unwrap_or_else(|| "top.sls".into());
        let renderers = config
            .text("renderer")?
            .unwrap_or_else(|| "jinja|yaml".into());
        let reason = |(name, _)| config.error(name, "only Python Salt has it").to_string();
        let mut reasons_for_python =
            Vec::from_iter(for_python(config, Program::Pillar).into_iter().map(reason));
        let mut syntax = |setting| match Syntax::from_config(config, setting) {
            Err(error) if Interpreter::is_in(config) => {
                reasons_for_python.push(error.to_string());
                Ok(Syntax::default())
            }
            read => read,
        };
        let external = external::from_config(config)?;
        Ok(Self {
            files: salt_rs_roots::pillar_roots(config)?,
            parser: Parser::from_config(config)?,
            top_file: top_file
                .trim_start_matches("salt://")
                .trim_start_matches('/')
                .into(),
            pillarenv: config.text("pillarenv")?,
            takes_pillarenv_from_saltenv: flag("pillarenv_from_saltenv", false)?,
            environment_order: config.texts("env_order")?,

            renderers: render::pipeline(&renderers),
            top_syntax: syntax("jinja_env")?,
            sls_syntax: syntax("jinja_sls_env")?,
            gpg_keydir: config.text("gpg_keydir")?.map_or_else(
                || config.main_file().with_file_name("gpgkeys"),
                PathBuf::from,
            ),
            strategy: Strategy::from_config(config)?,
            includes_override: flag("pillar_includes_override_sls", false)?,

            in_config: match config.value("pillar") {
                None | Some(Value::Null) => Map::default(),
                Some(Value::Map(pillar)) => pillar.clone(),
                Some(_) => return Err(config.error("pillar", "expected a map")),
            },
            uses_config: config.flag("ssh_merge_pillar")?,
            external: external.sources,
            entries_of_external: external.entries,
            reasons_for_python,
            is_external_first: flag("ext_pillar_first", false)?,
            timeout: Duration::from_secs_f64(
                config
                    .number("pillar_timeout", 0.1..=3600.0)?
                    .unwrap_or(30.0),
            ),
            hides_error_details: flag("pillar_safe_render_error", true)?,
            master_id: OnceLock::new(),
            state_files: OnceLock::new(),
            config: config.clone(),
        })
    }

    /// What `salt://` names.
    pub(crate) fn state_files(&self) -> Result<Arc<dyn FileSource>, ConfigError> {
        let open = || Ok(Backends::from_config(&self.config)?.source());
        self.state_files.get_or_init(open).clone()
    }

    pub(crate) fn master_id(&self) -> Result<&String, &ConfigError> {
        self.master_id
            .get_or_init(|| master_id::of(&self.config))
            .as_ref()
    }
}

pub(crate) fn check_support(
    config: &Config,
    found: &mut Unsupported<'_>,
) -> Result<(), ConfigError> {
    for (name, refusal) in refused(config, Program::Pillar) {
        found.add(name, refusal);
    }
    let unsupported = external::from_config(config)?.not_in_rust;
    if !unsupported.is_empty() && !Interpreter::is_in(config) {
        let others = unsupported.join(", ");
        found.add(
            "ext_pillar",
            format!(
                "salt-rs does not support {others} without Python Salt; {HOW_TO_SET_UP}. \
                 To leave one source out, add ext_pillar.NAME to ignore_unsupported"
            ),
        );
    }
    Ok(())
}
