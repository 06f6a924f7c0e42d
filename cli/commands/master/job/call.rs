//! From the words of a command line to the function and arguments that minions are sent.

use salt_rs_master::control::user_name;
use salt_rs_model::{Fields, Pack, Packed, args};

use crate::exit::{Exit, Failure};
use crate::flags::JobFlags;

/// Well below what a subscriber may fall behind by.
const MAX_BYTES: usize = 16 << 20;

pub(super) fn build(function: &str, words: &[String], flags: &JobFlags) -> Result<Packed, Failure> {
    let functions = Vec::from_iter(function.split(','));
    let call = match functions[..] {
        [one] => Fields::new()
            .with("fun", one)
            .with("arg", args::from_words(words, &flags.no_parse)),
        _ => {
            let groups = split(words, functions.len(), &flags.args_separator)?;
            let groups = Vec::from_iter(
                groups
                    .iter()
                    .map(|words| args::from_words(words, &flags.no_parse)),
            );
            Fields::new().with("fun", functions).with("arg", groups)
        }
    };
    let yaml = |flag: &Option<String>| flag.as_deref().map(args::parse_value);
    let call = call
        .with("ret", flags.returner.as_deref().unwrap_or_default())
        .with("user", user_name())
        .with_some("metadata", yaml(&flags.metadata))
        .with_some("ret_config", flags.return_config.as_ref())
        .with_some("ret_kwargs", yaml(&flags.return_kwargs))
        .with_some("module_executors", yaml(&flags.module_executors))
        .with_some("executor_opts", yaml(&flags.executor_opts))
        .with_some("start_event", flags.start_event.then_some(true));
    let call = call
        .packed()
        .map_err(|error| Exit::Usage.because(format!("cannot send the job: {error}")))?;
    match call.as_bytes().len() {
        ..=MAX_BYTES => Ok(call),
        _ => Err(Exit::Usage.because(format!(
            "the arguments are past the limit of {} MiB",
            MAX_BYTES >> 20
        ))),
    }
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
            groups.extend((position > 0).then(Vec::new));
            groups
                .last_mut()
                .into_iter()
                .for_each(|group| group.extend((!part.is_empty()).then(|| part.into())));
        }
    }
    match groups.len() {
        found if found == functions => Ok(groups),
        found => Err(Exit::Usage.because(format!(
            "{functions} functions need {functions} groups of arguments, separated by '{separator}', and there are {found}"
        ))),
    }
}
