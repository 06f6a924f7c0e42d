//! Salt's ways of keeping a minion from running something. Each refuses when it cannot tell.

mod modules;
mod programs;
mod saved;

use std::io;

use salt_rs_model::{Map, Value, View};
use salt_rs_targeting::NamePattern;

pub(crate) use modules::AllowedModules;
pub(crate) use programs::ProgramGuards;
pub(crate) use saved::SavedGuards;

use crate::error::BoxedError;
use crate::functions::Failure;
use crate::mine_definitions::{Definition, MINE_FUNCTIONS, by_name};
use crate::source::Source;
use crate::state::Minion;

const BLACKOUT: &str = "minion_blackout";
const BLACKOUT_WHITELIST: &str = "minion_blackout_whitelist";
const COMMAND_BLACKLIST: &str = "cmd_blacklist_glob";
const COMMAND_WHITELIST: &str = "cmd_whitelist_glob";

/// The guards that one pillar or the grains set.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Guards(Map);

impl Guards {
    fn in_grains(grains: View<'_>) -> Self {
        let names = [
            BLACKOUT,
            BLACKOUT_WHITELIST,
            COMMAND_BLACKLIST,
            COMMAND_WHITELIST,
        ];
        let entry = |name| Some((name, grains.get(name)?));
        Self(names.into_iter().filter_map(entry).collect())
    }

    /// The guards that `pillar` sets, or `None` if it sets none.
    pub(crate) fn in_pillar(pillar: View<'_>) -> Option<Self> {
        let mut guards = Map::default();
        // `pillar_opts` puts the master's settings there, and Salt reads these two from them.
        for name in [COMMAND_BLACKLIST, COMMAND_WHITELIST] {
            if let Some(globs) = pillar.get("master").and_then(|master| master.get(name)) {
                guards.insert(name, globs);
            }
        }
        guards.extend(Self::in_grains(pillar).0);
        let audiences = mine_audiences(pillar);
        if !audiences.is_empty() {
            guards.insert(MINE_FUNCTIONS, audiences);
        }
        (!guards.is_empty()).then_some(Self(guards))
    }

    /// Who may see the result of the mine function `name`, if not every minion may.
    pub(crate) fn mine_audience(&self, name: &Value) -> Option<&Map> {
        self.0.at(MINE_FUNCTIONS)?.as_map()?.get(name)?.as_map()
    }

    fn blacks_out(&self, function: &str) -> bool {
        let is_spared = match self.0.at(BLACKOUT_WHITELIST) {
            Some(Value::Str(names)) => names.split([',', ' ']).any(|name| name == function),
            Some(Value::Map(names)) => names.at(function).is_some(),
            Some(names) => names.members().contains(&function.into()),
            None => false,
        };
        self.0.at(BLACKOUT).is_some_and(Value::is_truthy) && !is_spared
    }
}

/// The pillar's `mine_functions` that have an `allow_tgt`, less their arguments, which may be secrets.
fn mine_audiences(pillar: View<'_>) -> Map {
    let settings = [Some(pillar), pillar.get("master")]
        .into_iter()
        .filter_map(|place| place?.get(MINE_FUNCTIONS));
    let definitions = Map::from_iter(settings.flat_map(|setting| by_name(&setting.into())));
    definitions
        .into_iter()
        .filter_map(|(name, written)| Some((name, Definition::read(&written).audience?)))
        .collect()
}

/// Fails if `minion_blackout` in grains or pillar forbids `function`.
pub(crate) fn check_blackout(
    minion: &Minion,
    source: &Source<'_>,
    function: &str,
) -> Result<(), Failure> {
    if function == "saltutil.refresh_pillar" {
        return Ok(());
    }
    let forbids = |guards: &Guards| guards.blacks_out(function);
    let pillar = source.kept_pillar().map_err(unknown)?;
    let remedy = if forbids(&Guards::in_grains(minion.grains().view())) {
        "set 'minion_blackout' to False in grains"
    } else if !pillar.guards().map_err(unknown)?.iter().any(forbids) {
        return Ok(());
    } else if pillar.has_errors() {
        "mend the pillar, which fails to render, set 'minion_blackout' to False there"
    } else {
        "set 'minion_blackout' to False in pillar"
    };
    Err(Failure::invalid(format!(
        "Minion in blackout mode. To end it, {remedy}, and run saltutil.refresh_pillar."
    )))
}

/// Fails if `cmd_blacklist_glob` or `cmd_whitelist_glob` forbids the command `line`.
pub(crate) fn check_command(
    minion: &Minion,
    source: &Source<'_>,
    line: &str,
) -> Result<(), Failure> {
    for (name, must_match) in [(COMMAND_BLACKLIST, false), (COMMAND_WHITELIST, true)] {
        for globs in command_lists(minion, source, name).map_err(unknown)? {
            if globs.is_truthy() && any_matches(name, &globs, line)? != must_match {
                return Err(Failure::failed(format!(
                    "The shell command \"{line}\" is not permitted"
                )));
            }
        }
    }
    Ok(())
}

/// The lists that Python Salt must enforce, where it cannot find them in a pillar that has errors.
pub(crate) fn command_lists_for_python(
    minion: &Minion,
    source: &Source<'_>,
) -> Result<Map, Failure> {
    let mut settings = Map::default();
    if !source.kept_pillar().map_err(unknown)?.has_errors() {
        return Ok(settings);
    }
    let lists = |name| command_lists(minion, source, name).map_err(unknown);
    settings.insert(
        COMMAND_BLACKLIST,
        Value::from_iter(lists(COMMAND_BLACKLIST)?.iter().flat_map(Value::members)),
    );
    let mut whitelists = lists(COMMAND_WHITELIST)?;
    whitelists.retain(Value::is_truthy);
    whitelists.dedup();
    match &whitelists[..] {
        [] => None,
        [only] => settings.insert(COMMAND_WHITELIST, only),
        // No one list can say that a command must be in several, so this allows none.
        _ => settings.insert(COMMAND_WHITELIST, Value::from_iter([""])),
    };
    Ok(settings)
}

/// The setting from the first of the config, grains and pillar that has it. A pillar with errors
/// may stand for several.
fn command_lists(minion: &Minion, source: &Source<'_>, name: &str) -> io::Result<Vec<Value>> {
    let own = minion.config.value(name).cloned();
    if let Some(globs) = own.or_else(|| minion.grains().view().get(name).map(Value::from)) {
        return Ok(vec![globs]);
    }
    let pillar = source.kept_pillar()?;
    let lists = pillar.guards()?.iter().filter_map(|set| set.0.at(name));
    Ok(lists.cloned().collect())
}

fn any_matches(name: &str, globs: &Value, line: &str) -> Result<bool, Failure> {
    let globs = match globs {
        Value::Map(globs) => Vec::from_iter(globs.iter().map(|(glob, _)| glob)),
        globs => Vec::from_iter(globs.members()),
    };
    let mut is_matched = false;
    for glob in globs {
        let glob = glob
            .as_str()
            .filter(|glob| !glob.starts_with("sdb://"))
            .ok_or_else(|| unknown(format!("{name} must be a list of globs, as text")))?;
        is_matched |= NamePattern::glob(&as_compared(glob)).matches(&as_compared(line));
    }
    Ok(is_matched)
}

/// On Windows, Python's `fnmatch` ignores case and the kind of slash.
fn as_compared(text: &str) -> String {
    if cfg!(windows) {
        text.to_lowercase().replace('/', "\\")
    } else {
        text.into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot tell whether this is permitted: {0}")]
struct Undecided(#[source] BoxedError);

fn unknown(cause: impl Into<BoxedError>) -> Failure {
    Failure::failed(Undecided(cause.into()))
}

#[cfg(test)]
mod tests {
    use salt_rs_model::yaml;

    use super::*;

    #[test]
    fn a_list_of_globs_in_any_form_applies_or_is_an_error() {
        let matches = |globs| any_matches("list", &yaml::load(globs).unwrap(), "rm x").ok();
        for globs in ["['ls', 'rm *']", "'rm *'", "{'rm *': yes}"] {
            assert_eq!(matches(globs), Some(true), "{globs}");
        }
        assert_eq!(matches("['ls *']"), Some(false));
        for globs in ["[['rm *']]", "[{rm: '*'}]", "sdb://vault/globs", "true"] {
            assert_eq!(matches(globs), None, "{globs}");
        }
    }
}
