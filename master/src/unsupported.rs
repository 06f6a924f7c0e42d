//! The settings of a master that salt-rs does not carry out.

use salt_rs_model::{Config, ConfigError, Unsupported};
use salt_rs_pillar::Compiler;
use salt_rs_settings::{Program, Review};
use tracing::warn;

/// The settings that stop the daemon. Those that it carries on without are logged.
pub(crate) fn in_use(config: &Config) -> Result<Unsupported<'_>, ConfigError> {
    let mut review = Review::of(config, Program::Master)?;
    review.warnings().for_each(|warning| warn!("{warning}"));
    Compiler::check_support(config, &mut review.stopping)?;
    Ok(review.stopping)
}
