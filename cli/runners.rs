//! From the words of a command line to a call of a runner.

use salt_rs_fleet::{FleetError, Signature};
use salt_rs_master::runners::{self, Kind, RunnerCall};
use salt_rs_model::{Map, Value, args};
use salt_rs_python::HOW_TO_SET_UP;
use salt_rs_targeting::TargetKind;

use crate::exit::{Exit, Failure};

/// The parameters whose words are text as typed. Salt reads all others as YAML, which would make a
/// number of `007`, a date of `2026-12-25` and nothing of `#`.
const VERBATIM: [&str; 13] = [
    "delimiter",
    "end_time",
    "file",
    "jid",
    "master",
    "max_age",
    "minion",
    "older_than",
    "path",
    "source",
    "start_time",
    "tag",
    "tagmatch",
];
/// The parameters whose words are a YAML list, `None`, or else names as typed.
const NAMES: [&str; 12] = [
    "branch",
    "fields",
    "function",
    "id_",
    "match",
    "pillarenv",
    "repo",
    "saltenv",
    "search_function",
    "search_target",
    "subset",
    "target",
];

/// A runner or a wheel function.
pub(crate) type Runner = (Kind, &'static Signature);

/// The name of a wheel function may start with `wheel.`.
pub(crate) fn find(name: &str) -> Result<Runner, Failure> {
    let is_named = |(kind, runner): &Runner| {
        runner.name == name
            || *kind == Kind::Wheel && name.strip_prefix("wheel.") == Some(runner.name)
    };
    runners::signatures().find(is_named).ok_or_else(|| {
        let names = Vec::from_iter(runners::signatures().map(|(_, runner)| runner.name)).join(", ");
        Exit::Usage.because(format!(
            "'{name}' is not available. Other runners than these need Python Salt ({HOW_TO_SET_UP}): {names}\nTo target a minion named 'run', use -L run"
        ))
    })
}

/// Reads `words`, which are positional or `name=value`.
pub(crate) fn read_call(
    (family, runner): Runner,
    words: &[String],
) -> Result<RunnerCall, FleetError> {
    let mut positions = runner.names();
    let mut positional = Vec::new();
    let mut keywords = Vec::new();
    for word in words {
        match args::split_keyword(word) {
            // Base64 often ends in `=`, and what comes before that may be a secret.
            Some((name, "")) if runner.names().all(|known| known != name) => {
                return Err(runner.error("a value that ends in '=' needs NAME= before it"));
            }
            Some(keyword) => keywords.push(keyword),
            None => positional.push((positions.next().unwrap_or_default(), word.as_str())),
        }
    }
    let kind = positional
        .iter()
        .chain(&keywords)
        .find(|(name, _)| *name == "tgt_type");
    let kind = kind.and_then(|(_, word)| TargetKind::from_name(args::parse_value(word).as_str()?));
    let mut call = RunnerCall {
        kind: family,
        name: runner.name.into(),
        positional: positional
            .iter()
            .map(|(name, word)| read(name, word, kind))
            .collect(),
        keywords: Map::default(),
    };
    for (name, word) in keywords {
        if call.keywords.insert(name, read(name, word, kind)).is_some() {
            return Err(runner.error(format!("{name} is given twice")));
        }
    }
    Ok(call)
}

fn read(parameter: &str, word: &str, kind: Option<TargetKind>) -> Value {
    if VERBATIM.contains(&parameter) {
        return word.into();
    }
    let value = args::parse_value(word);
    let is_meant = match (parameter, &value) {
        ("tgt", Value::Null | Value::Str(_)) => true,
        // YAML would make a list of the glob `[ab]`, and a number of the id `007`.
        ("tgt", Value::List(_)) => matches!(kind, Some(TargetKind::List | TargetKind::Compound)),
        ("tgt", _) => false,
        ("match", Value::Map(_)) | (_, Value::Null | Value::List(_)) => true,
        _ => !NAMES.contains(&parameter),
    };
    if is_meant { value } else { word.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(runner: &str, line: &str) -> Vec<Value> {
        let words = Vec::from_iter(line.split(' ').map(String::from));
        let call = read_call(find(runner).unwrap(), &words).unwrap();
        let keywords = call.keywords.into_iter().map(|(_, value)| value);
        call.positional.into_iter().chain(keywords).collect()
    }

    #[test]
    fn a_target_is_a_list_only_where_its_kind_takes_one() {
        assert_eq!(values("cache.grains", "007"), ["007".into()]);
        assert_eq!(values("cache.grains", "[ab]"), ["[ab]".into()]);
        let list = Value::from_iter(["ab"]);
        assert_eq!(values("cache.grains", "[ab] tgt_type=list")[0], list);
    }

    #[test]
    fn other_words_are_yaml_unless_their_parameter_is_text() {
        let stored = values("cache.store", "bank 007 True");
        assert_eq!(stored, ["bank".into(), Value::Int(7), true.into()]);
        assert_eq!(values("manage.alived", "subset=007"), ["007".into()]);
        assert_eq!(values("pillar.show_pillar", "None"), ["None".into()]);
    }
}
