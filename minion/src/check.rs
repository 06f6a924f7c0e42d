//! The bad values in a minion's config, found without starting one.

use salt_rs_model::{Config, Unsupported};
use salt_rs_pillar::Compiler;
use salt_rs_python::{Host, Interpreter, Role};

use crate::link::Authenticator;
use crate::state::Minion;

/// What a daemon or a call would say of the values in `config`. It contacts nobody.
pub fn problems_in(config: &Config) -> Vec<String> {
    let minion = match Minion::new(config.clone()) {
        Ok(minion) => minion,
        Err(error) => return vec![error.to_string()],
    };
    let mut problems = Vec::from_iter(problem_with_python(config));
    if minion.settings.has_master {
        problems.extend(Authenticator::problems_in(&minion).map(|error| error.to_string()));
        return problems;
    }
    let of_pillar = Unsupported::new(config).and_then(|mut found| {
        Compiler::check_support(config, &mut found)?;
        Compiler::new(config)?;
        Ok(Vec::from_iter(found.problems().map(ToString::to_string)))
    });
    problems.extend(of_pillar.unwrap_or_else(|error| vec![error.to_string()]));
    problems
}

/// A child is started from a scratch folder, so that nothing is left behind.
fn problem_with_python(config: &Config) -> Option<String> {
    let interpreter = Interpreter::from_config(config).ok()??;
    let mut config = config.clone();
    // Python would look one up, and save it.
    config.set("id", "check");
    let folder = match tempfile::tempdir() {
        Ok(folder) => folder,
        Err(error) => return Some(format!("cannot try Python Salt: {error}")),
    };
    let probed =
        Host::new(interpreter, &config, Role::Minion, folder.path()).and_then(|host| host.probe());
    probed.err().map(|error| error.to_string())
}
