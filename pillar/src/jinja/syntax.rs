//! Jinja's options for white space, from the config and from a file's `#jinja2:` line.

use std::borrow::Cow;

use minijinja::syntax::SyntaxConfig;
use salt_rs_model::{Config, ConfigError, Map, Value};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Syntax {
    trim_blocks: bool,
    lstrip_blocks: bool,
    keep_trailing_newline: bool,
}

/// The other options are accepted with these values, which are Jinja's own.
const USUAL: [(&str, &str); 9] = [
    ("block_start_string", "{%"),
    ("block_end_string", "%}"),
    ("variable_start_string", "{{"),
    ("variable_end_string", "}}"),
    ("comment_start_string", "{#"),
    ("comment_end_string", "#}"),
    ("newline_sequence", "\n"),
    ("line_statement_prefix", "None"),
    ("line_comment_prefix", "None"),
];

#[derive(Debug, thiserror::Error)]
#[error("salt-rs does not support changing Jinja's {0}")]
pub(super) struct UnsupportedOption(String);

impl Syntax {
    pub(crate) fn from_config(config: &Config, setting: &str) -> Result<Self, ConfigError> {
        let options = config
            .value(setting)
            .and_then(Value::as_map)
            .cloned()
            .unwrap_or_default();
        let mut syntax = Self::default()
            .with(&options)
            .map_err(|why| config.error(setting, why))?;
        syntax.trim_blocks |= config.flag("jinja_trim_blocks")?.unwrap_or(false);
        syntax.lstrip_blocks |= config.flag("jinja_lstrip_blocks")?.unwrap_or(false);
        Ok(syntax)
    }

    fn with(mut self, options: &Map) -> Result<Self, UnsupportedOption> {
        for (name, value) in options.iter() {
            let name = name.scalar_text().unwrap_or_default().to_lowercase();
            let text = value.scalar_text().unwrap_or_default();
            match name.as_str() {
                "trim_blocks" => self.trim_blocks = value.is_truthy(),
                "lstrip_blocks" => self.lstrip_blocks = value.is_truthy(),
                "keep_trailing_newline" => self.keep_trailing_newline = value.is_truthy(),
                _ if USUAL.contains(&(&name, &text.replace("\\n", "\n"))) => {}
                _ => return Err(UnsupportedOption(name)),
            }
        }
        Ok(self)
    }

    /// The options for `text`, and the text with its `#jinja2:` line left blank.
    pub(super) fn in_file(self, text: &str) -> Result<(Self, Cow<'_, str>), UnsupportedOption> {
        let line = text
            .lines()
            .nth(usize::from(text.starts_with("#!")))
            .unwrap_or_default();
        match line
            .strip_prefix("#jinja2:")
            .and_then(|json| serde_json::from_str(json).ok())
        {
            Some(Value::Map(options)) => {
                Ok((self.with(&options)?, text.replacen(line, "", 1).into()))
            }
            _ => Ok((self, text.into())),
        }
    }

    pub(super) fn keeps_last_newline(self) -> bool {
        self.keep_trailing_newline
    }

    pub(super) fn config(self) -> SyntaxConfig {
        SyntaxConfig::builder()
            .trim_blocks(self.trim_blocks)
            .lstrip_blocks(self.lstrip_blocks)
            .keep_trailing_newline(self.keep_trailing_newline)
            .build()
            .unwrap_or_default()
    }
}
