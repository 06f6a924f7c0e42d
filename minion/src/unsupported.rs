//! The settings of a minion that salt-rs does not carry out by itself.

use salt_rs_model::{Config, ConfigError};
use salt_rs_settings::{Program, Review};
use tracing::warn;

/// Fails on the settings that stop `program`, and logs those that it carries on without. Returns whether
/// any needs Python Salt.
pub(crate) fn refuse(config: &Config, program: Program) -> Result<bool, ConfigError> {
    let review = Review::of(config, program)?;
    for warning in review.warnings() {
        warn!("{warning}");
    }
    review.stopping.refuse()?;
    Ok(review.needs_python)
}
