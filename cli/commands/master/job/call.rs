//! From the words of a command line to the function and arguments that minions are sent.

use salt_rs_master::jobs::{Call, CallOptions, FunctionCall};
use salt_rs_model::{MsgpackError, Pack, Value, args};

use crate::exit::{Exit, Failure};
use crate::flags::JobFlags;

/// The limit on a call, which is well below what a subscriber may fall behind by.
const MAX_BYTES: usize = 16 << 20;

pub(super) fn build(function: &str, words: &[String], flags: &JobFlags) -> Result<Call, Failure> {
    let names = Vec::from_iter(function.split(','));
    let groups = match names.len() {
        1 => vec![words.to_vec()],
        count => split(words, count, &flags.args_separator)?,
    };
    let unsendable = |error| Exit::Usage.because(format!("cannot send the job: {error}"));
    let call = encode(&names, &groups, flags).map_err(unsendable)?;
    let as_sent = call.fields("").packed().map_err(unsendable)?;
    if as_sent.as_bytes().len() > MAX_BYTES {
        let limit = MAX_BYTES >> 20;
        return Err(Exit::Usage.because(format!("the arguments are past the limit of {limit} MiB")));
    }
    Ok(call)
}

/// `groups` has the words of each of the functions in `names`.
fn encode(names: &[&str], groups: &[Vec<String>], flags: &JobFlags) -> Result<Call, MsgpackError> {
    let mut functions = Vec::new();
    for (name, words) in names.iter().zip(groups) {
        let values = args::from_words(words, &flags.no_parse);
        functions.push(FunctionCall {
            name: name.to_string(),
            arguments: values.iter().map(Value::packed).collect::<Result<_, _>>()?,
        });
    }
    let yaml = |flag: &Option<String>| {
        flag.as_deref()
            .map(|text| args::parse_value(text).packed())
            .transpose()
    };
    let options = CallOptions {
        returners: flags.returner.clone().unwrap_or_default(),
        return_config: flags.return_config.clone(),
        return_kwargs: yaml(&flags.return_kwargs)?,
        metadata: yaml(&flags.metadata)?,
        module_executors: yaml(&flags.module_executors)?,
        executor_opts: yaml(&flags.executor_opts)?,
        start_event: flags.start_event,
    };
    Ok(Call { functions, options })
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
