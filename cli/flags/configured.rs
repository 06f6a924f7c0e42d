//! Flags that were not typed take their values from the config, under the names that Salt gives them.

use std::path::PathBuf;

use salt_rs_model::{Config, ConfigError};

use super::{CallFlags, DaemonFlags, OutputFlags};

fn is_on(config: &Config, name: &str) -> Result<bool, ConfigError> {
    Ok(config.flag(name)?.unwrap_or(false))
}

/// `no_parse` is a list, or names with commas between them, as `SALT_NO_PARSE` is.
fn unparsed_keywords(config: &Config) -> Result<Vec<String>, ConfigError> {
    let mut entries = config.texts("no_parse")?;
    if entries.is_empty() {
        entries.extend(std::env::var("SALT_NO_PARSE"));
    }
    let names = entries.iter().flat_map(|entry| entry.split(','));
    Ok(names.map(|name| name.trim().into()).collect())
}

/// The setting is not read at all if the flag was typed.
fn fill<T>(
    flag: &mut Option<T>,
    setting: impl FnOnce() -> Result<Option<T>, ConfigError>,
) -> Result<(), ConfigError> {
    if flag.is_none() {
        *flag = setting()?;
    }
    Ok(())
}

impl OutputFlags {
    pub(crate) fn fill_from(&mut self, config: &Config) -> Result<(), ConfigError> {
        fill(&mut self.out_file, || {
            Ok(config.nonempty_text("output_file")?.map(PathBuf::from))
        })?;
        self.out_file_append |= is_on(config, "output_file_append")?;
        if !self.no_color && !self.force_color {
            self.no_color = is_on(config, "no_color")?;
            self.force_color = is_on(config, "force_color")?;
        }
        Ok(())
    }
}

impl CallFlags {
    pub(crate) fn fill_from(&mut self, config: &Config) -> Result<(), ConfigError> {
        self.local |= is_on(config, "local")?;
        self.retcode_passthrough |= is_on(config, "retcode_passthrough")?;
        self.metadata |= is_on(config, "print_metadata")?;
        self.no_return_event |= is_on(config, "no_return_event")?;
        if self.no_parse.is_empty() {
            self.no_parse = unparsed_keywords(config)?;
        }
        Ok(())
    }
}

impl DaemonFlags {
    pub(crate) fn fill_from(&mut self, config: &Config) -> Result<(), ConfigError> {
        self.daemon |= is_on(config, "daemon")?;
        Ok(())
    }
}

#[cfg(feature = "master-core")]
pub(super) mod master {
    use std::num::NonZero;
    use std::path::PathBuf;

    use clap::{Args, Command};
    use salt_rs_model::{Config, ConfigError, Value, args, json};

    use super::{fill, is_on, unparsed_keywords};
    use crate::flags::{
        CallFlags, CommonFlags, DaemonFlags, JobFlags, KeyFlags, OutputFlags, RunFlags, TargetFlags,
    };
    use salt_rs_master::jobs::BatchSize;

    /// The bad values among the settings that fill the flags of a master's commands.
    pub(crate) fn problems_for_master(config: &Config) -> impl Iterator<Item = ConfigError> {
        let problems = [
            problem_for(config, OutputFlags::fill_from),
            problem_for(config, DaemonFlags::fill_from),
            problem_for(config, TargetFlags::fill_from),
            problem_for(config, KeyFlags::fill_from),
        ];
        problems.into_iter().flatten()
    }

    /// The bad values among the settings that fill the flags of a minion's commands.
    pub(crate) fn problems_for_minion(config: &Config) -> impl Iterator<Item = ConfigError> {
        let problems = [
            problem_for(config, OutputFlags::fill_from),
            problem_for(config, DaemonFlags::fill_from),
            problem_for(config, CallFlags::fill_from),
        ];
        problems.into_iter().flatten()
    }

    /// Fills the flags of a command line that has none.
    fn problem_for<Flags: Args>(
        config: &Config,
        fill_from: fn(&mut Flags, &Config) -> Result<(), ConfigError>,
    ) -> Option<ConfigError> {
        let command = Flags::augment_args(Command::new("")).ignore_errors(true);
        let mut flags = Flags::from_arg_matches(&command.get_matches_from([""]))
            .expect("every flag is optional or has a default");
        fill_from(&mut flags, config).err()
    }

    impl CommonFlags {
        pub(crate) fn fill_timeout_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            fill(&mut self.timeout, || config.seconds("timeout"))
        }
    }

    impl TargetFlags {
        pub(crate) fn fill_target_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            if !self.is_typed("delimiter")
                && let Some(delimiter) = config.nonempty_text("delimiter")?
            {
                self.delimiter = delimiter;
            }
            Ok(())
        }

        /// For a job as well as its target.
        pub(crate) fn fill_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            self.fill_target_from(config)?;
            self.preview_target |= is_on(config, "preview_target")?;
            if !self.is_typed("batch_safe_size")
                && let Some(size) = batch_size(config, "batch_safe_size")?
            {
                self.job.batch_safe_size = size;
            }
            if !self.is_typed("args_separator")
                && let Some(separator) = config.nonempty_text("args_separator")?
            {
                self.job.args_separator = separator;
            }
            self.job.fill_pace_from(config)?;
            self.job.fill_report_from(config)?;
            self.job.fill_call_from(config)
        }

        fn is_typed(&self, flag: &str) -> bool {
            self.typed.iter().any(|id| id == flag)
        }
    }

    impl JobFlags {
        fn fill_pace_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            let is_batch_typed = self.batch.is_some();
            fill(&mut self.batch, || batch_size(config, "batch"))?;
            if self.is_async && self.batch.is_some() && !is_batch_typed {
                return Err(
                    config.error("batch", "--async does not wait, so it cannot send batches")
                );
            }
            fill(&mut self.batch_wait, || config.seconds("batch_wait"))?;
            fill(&mut self.batch_safe_limit, || {
                // To Salt, 1 is no limit either.
                let limit = config.number("batch_safe_limit", 0..=usize::MAX)?;
                Ok(limit.filter(|limit| *limit > 1))
            })?;
            fill(&mut self.subset, || {
                Ok((config.number("subset", 0..=usize::MAX)?).and_then(NonZero::new))
            })?;
            self.failhard |= is_on(config, "failhard")?;
            self.is_static |= !self.is_async && is_on(config, "static")?;
            self.is_async |= !self.is_static && self.batch.is_none() && is_on(config, "async")?;
            Ok(())
        }

        fn fill_report_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            self.progress |= is_on(config, "progress")?;
            self.verbose |= is_on(config, "verbose")?;
            self.hide_timeout |= config.flag("show_timeout")? == Some(false);
            Ok(())
        }

        fn fill_call_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            fill(&mut self.returner, || {
                let names = config.texts("return")?.join(",");
                Ok(Some(names).filter(|names| !names.is_empty() && names != "None"))
            })?;
            fill(&mut self.return_config, || {
                config.nonempty_text("return_config")
            })?;
            fill(&mut self.return_kwargs, || as_yaml(config, "return_kwargs"))?;
            fill(&mut self.metadata, || as_yaml(config, "metadata"))?;
            fill(&mut self.module_executors, || {
                as_yaml(config, "module_executors")
            })?;
            fill(&mut self.executor_opts, || as_yaml(config, "executor_opts"))?;
            self.start_event |= is_on(config, "start_event")?;
            if self.no_parse.is_empty() {
                self.no_parse = unparsed_keywords(config)?;
            }
            Ok(())
        }
    }

    impl RunFlags {
        pub(crate) fn fill_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            self.quiet |= is_on(config, "quiet")?;
            let unparsed = unparsed_keywords(config)?;
            let would_change = |(name, text): &(&str, &str)| {
                unparsed.iter().any(|listed| listed == name)
                    && args::parse_value(text).as_str() != Some(text)
            };
            let mut keywords = (self.arguments.iter()).filter_map(|word| args::split_keyword(word));
            match keywords.find(would_change) {
                Some((name, _)) => Err(config.error(
                    "no_parse",
                    format!(
                        "a runner's arguments are always read as YAML, which would change {name}"
                    ),
                )),
                None => Ok(()),
            }
        }
    }

    impl KeyFlags {
        pub(crate) fn fill_from(&mut self, config: &Config) -> Result<(), ConfigError> {
            self.yes |= is_on(config, "yes")?;
            self.quiet |= is_on(config, "quiet")?;
            self.include_accepted |= is_on(config, "include_accepted")?;
            self.include_rejected |= is_on(config, "include_rejected")?;
            self.include_denied |= is_on(config, "include_denied")?;
            self.include_all |= is_on(config, "include_all")?;
            fill(&mut self.preserve_minions, || {
                config.flag("preserve_minions")
            })?;
            if self.action.gen_keys.is_some() {
                fill(&mut self.keysize, || config.number("keysize", 2048..=8192))?;
                fill(&mut self.gen_keys_dir, || {
                    Ok(config.nonempty_text("gen_keys_dir")?.map(PathBuf::from))
                })?;
            }
            Ok(())
        }
    }

    fn batch_size(config: &Config, name: &str) -> Result<Option<BatchSize>, ConfigError> {
        let text = config
            .nonempty_text(name)?
            .filter(|_| config.value(name).is_some_and(Value::is_truthy));
        (text.map(|text| text.trim().parse()).transpose()).map_err(|why| config.error(name, why))
    }

    /// A setting that may be a list or a map, as the text of its flag.
    fn as_yaml(config: &Config, name: &str) -> Result<Option<String>, ConfigError> {
        match config.value(name).filter(|value| value.is_truthy()) {
            None => Ok(None),
            Some(value @ (Value::List(_) | Value::Map(_))) => {
                let packed = value.pack().map_err(|error| config.error(name, error))?;
                let mut line = Vec::new();
                json::write(&mut line, packed.view(), json::Style::default())
                    .map_err(|error| config.error(name, error))?;
                Ok(Some(String::from_utf8_lossy(&line).into()))
            }
            Some(_) => config.nonempty_text(name),
        }
    }
}
