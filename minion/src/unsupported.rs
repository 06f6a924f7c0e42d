//! The settings of a minion that salt-rs does not carry out.

use salt_rs_model::{Config, ConfigError, Unsupported};
use salt_rs_settings::{Program, Review};
use tracing::warn;

pub(crate) fn for_calls(config: &Config) -> Result<Unsupported<'_>, ConfigError> {
    stopping(config, Program::Call)
}

pub(crate) fn for_daemons(config: &Config) -> Result<Unsupported<'_>, ConfigError> {
    stopping(config, Program::Minion)
}

/// The settings that stop `program`. Those that it carries on without are logged.
fn stopping(config: &Config, program: Program) -> Result<Unsupported<'_>, ConfigError> {
    let review = Review::of(config, program)?;
    for warning in review.warnings() {
        warn!("{warning}");
    }
    Ok(review.stopping)
}
