//! From the words of a command line to the function and arguments that minions are sent.

use salt_rs_master::jobs::{Call, CallOptions, FunctionCall};
use salt_rs_model::{MsgpackError, Pack, args};

use crate::exit::{Exit, Failure};
use crate::flags::JobFlags;

pub(super) fn build(function: &str, words: &[String], flags: &JobFlags) -> Result<Call, Failure> {
    let names = Vec::from_iter(function.split(','));
    let groups = match names.len() {
        1 => vec![words.to_vec()],
        count => split(words, count, &flags.args_separator)?,
    };
    let mut functions = Vec::new();
    for (name, words) in names.iter().zip(groups) {
        functions.push(FunctionCall::new(
            name,
            &args::from_words(&words, &flags.no_parse),
        )?);
    }
    let mut call = Call::new(functions);
    call.options = options(flags)
        .map_err(|error| Exit::Usage.because(format!("cannot send the job: {error}")))?;
    call.check_size()?;
    Ok(call)
}

fn options(flags: &JobFlags) -> Result<CallOptions, MsgpackError> {
    let yaml = |flag: &Option<String>| {
        flag.as_deref()
            .map(|text| args::parse_value(text).packed())
            .transpose()
    };
    Ok(CallOptions {
        returners: flags.returner.clone().unwrap_or_default(),
        return_config: flags.return_config.clone(),
        return_kwargs: yaml(&flags.return_kwargs)?,
        metadata: yaml(&flags.metadata)?,
        module_executors: yaml(&flags.module_executors)?,
        executor_opts: yaml(&flags.executor_opts)?,
        start_event: flags.start_event,
    })
}

/// The words of each function. If the separators do not all stand alone, they are looked for inside words too.
fn split(words: &[String], functions: usize, separator: &str) -> Result<Vec<Vec<String>>, Failure> {
    let mut groups = Vec::from_iter(words.split(|word| word == separator).map(Vec::from));
    if groups.len() != functions && !separator.is_empty() {
        groups = vec![Vec::new()];
        for (position, part) in words
            .iter()
            .flat_map(|word| word.split(separator).enumerate())
        {
            if position > 0 {
                groups.push(Vec::new());
            }
            if let Some(group) = groups.last_mut().filter(|_| !part.is_empty()) {
                group.push(part.into());
            }
        }
    }
    match groups.len() {
        found if found == functions => Ok(groups),
        found => Err(Exit::Usage.because(format!(
            "{functions} functions need {functions} groups of arguments, separated by '{separator}', and there are {found}"
        ))),
    }
}
