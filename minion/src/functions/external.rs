//! The functions of the programs from `_modules/`.

use salt_rs_model::{Map, Value};

use super::{Call, Failure, Function, Outcome, Reply, function, reply};
use crate::extensions::ProgramError;

/// What runs for any name that no built-in function has.
pub(super) const FUNCTION: Function = function("", "*args **kwargs", "", run);
/// Linux takes no longer argument. Stdin has each of them, of any length.
const MAX_WORD_BYTES: usize = 100 << 10;

#[derive(Debug, thiserror::Error)]
enum ModuleError {
    #[error("an argument has no JSON form: {0}")]
    Argument(#[source] serde_json::Error),
    #[error("the module '{module}' failed: {source}")]
    Program {
        module: String,
        source: ProgramError,
    },
}

/// `demo.greet` is the program `demo`, with `greet` as its first argument.
fn run(call: &Call<'_>) -> Outcome {
    let (module, function) = call.name.split_once('.').ok_or(Failure::Unknown)?;
    let is_name = function.starts_with(char::is_alphabetic)
        && function.chars().all(|c| c.is_alphanumeric() || c == '_');
    let program = call
        .minion
        .extensions
        .module(module)?
        .filter(|_| is_name)
        .ok_or(Failure::Unknown)?;

    let word = |value: &Value| match value.as_str() {
        Some(text) => Ok(text.to_owned()),
        None => serde_json::to_string(value)
            .map_err(|error| Failure::invalid(ModuleError::Argument(error))),
    };
    let mut words = vec![function.to_owned()];
    for value in &call.args.rest {
        words.push(word(value)?);
    }
    for (name, value) in call.args.keywords.iter() {
        words.push(format!("{}={}", word(name)?, word(value)?));
    }
    if words.iter().any(|word| word.len() > MAX_WORD_BYTES) {
        return Err(Failure::invalid(format!(
            "an argument is larger than the limit of {} KiB",
            MAX_WORD_BYTES >> 10
        )));
    }
    let input = Map::default()
        .with("fun", function)
        .with("args", Value::from_iter(&call.args.rest))
        .with("kwargs", call.args.keywords.clone())
        .with("grains", call.minion.grains().view())
        .with("pillar", call.source.pillar()?.view());
    match call
        .minion
        .extensions
        .call(&program, &words, &input.into(), call.control)
    {
        Ok((value, 0)) => reply(value),
        Ok((value, retcode)) => Ok(Reply::new(value, retcode)),
        Err(source) => {
            let module = module.into();
            Err(Failure::failed(ModuleError::Program { module, source }))
        }
    }
}
