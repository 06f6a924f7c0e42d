//! The bad values in a minion's config, found without starting one.

use salt_rs_model::{Config, Unsupported};
use salt_rs_pillar::Compiler;

use crate::link::Authenticator;
use crate::state::Minion;

/// What a daemon or a call would say of the values in `config`. It contacts nobody.
pub fn problems_in(config: &Config) -> Vec<String> {
    let minion = match Minion::new(config.clone()) {
        Ok(minion) => minion,
        Err(error) => return vec![error.to_string()],
    };
    if minion.settings.has_master {
        return Vec::from_iter(Authenticator::problems_in(&minion).map(|error| error.to_string()));
    }
    let of_pillar = Unsupported::new(config).and_then(|mut found| {
        Compiler::check_support(config, &mut found)?;
        Compiler::new(config)?;
        Ok(Vec::from_iter(found.problems().map(ToString::to_string)))
    });
    of_pillar.unwrap_or_else(|error| vec![error.to_string()])
}
