//! Judging one config by the table.

use salt_rs_model::{Config, ConfigError, Map, Unsupported, Value};

use salt_rs_python::Interpreter;

use crate::group::{Class, Refusal, Role, Scope, When, class_of, names};
use crate::table::TABLE;

const IGNORE: &str = "ignore_unsupported";
/// Below this share of common letters, the nearest name is no help.
const MIN_SIMILARITY: f64 = 0.6;

/// What is about to run on a config.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// The master's daemon.
    Master,
    /// The minion's daemon.
    Minion,
    /// One function on a minion's config.
    Call,
    /// The pillar compiler alone.
    Pillar,
}

impl Program {
    fn is_affected_by(self, scope: Scope) -> bool {
        match scope {
            Scope::Master => self == Self::Master,
            Scope::Minion => matches!(self, Self::Minion | Self::Call),
            Scope::MinionDaemon => self == Self::Minion,
            Scope::Both => self != Self::Pillar,
            Scope::Pillar => matches!(self, Self::Master | Self::Pillar),
        }
    }

    /// The role of a daemon. Others run too often to repeat the names that a site keeps for itself.
    fn daemon(self) -> Option<Role> {
        match self {
            Self::Master => Some(Role::Master),
            Self::Minion => Some(Role::Minion),
            Self::Call | Self::Pillar => None,
        }
    }
}

/// What a config asks for that salt-rs does not do, less what it lists under `ignore_unsupported`.
#[derive(Debug)]
pub struct Review<'a> {
    /// The refused settings that stop the program.
    pub stopping: Unsupported<'a>,
    /// The refused settings that the program carries on without.
    passed_over: Unsupported<'a>,
    /// The settings that Python Salt carries out.
    pub in_python: Unsupported<'a>,
    /// Whether one of those would stop the program, so that Python Salt must work.
    pub needs_python: bool,
    /// For a daemon, what it runs without.
    ignoring: Option<ConfigError>,
    /// For a daemon, the names that neither Salt nor salt-rs has.
    pub unknown: Vec<ConfigError>,
}

impl<'a> Review<'a> {
    /// Judges `config` for `program`. This fails only if `ignore_unsupported` is malformed.
    pub fn of(config: &'a Config, program: Program) -> Result<Self, ConfigError> {
        let mut stopping = Unsupported::new(config)?;
        let mut passed_over = Unsupported::new(config)?;
        for (name, refusal) in refused(config, program) {
            if refusal.stops {
                stopping.add(name, refusal);
            } else {
                passed_over.add(name, refusal);
            }
        }
        let mut in_python = Unsupported::new(config)?;
        let mut needs_python = false;
        for (name, refusal) in for_python(config, program) {
            in_python.add(
                name,
                format_args!("Python Salt sees to {}", refusal.feature),
            );
            needs_python |= refusal.stops;
        }
        let mut ignored = config.texts(IGNORE)?;
        ignored.retain(|name| {
            program.daemon().is_some() && (is_known(config, name) || config.value(name).is_none())
        });
        let ignoring = (!ignored.is_empty())
            .then(|| config.error(IGNORE, format!("running without {}", ignored.join(", "))));
        let mut unknown = Vec::new();
        if let Some(role) = program.daemon() {
            for name in config.names() {
                if !is_known(config, name) && !stopping.is_ignored(name) {
                    unknown.push(config.error(name, describe_unknown(name, role)));
                }
            }
        }
        Ok(Self {
            stopping,
            passed_over,
            in_python,
            needs_python,
            ignoring,
            unknown,
        })
    }

    /// Every refused setting, whether or not it stops the program.
    pub fn unsupported(&self) -> impl Iterator<Item = &ConfigError> {
        self.stopping.problems().chain(self.passed_over.problems())
    }

    /// A line for the log about each finding that does not stop the program.
    pub fn warnings(&self) -> impl Iterator<Item = &ConfigError> {
        (self.passed_over.problems().chain(&self.ignoring)).chain(&self.unknown)
    }
}

/// Each refused setting that `config` has in use and that matters to `program`.
pub fn refused(config: &Config, program: Program) -> Vec<(&'static str, Refusal)> {
    let mut found = not_in_rust(config, program);
    found.retain(|(_, refusal)| !(refusal.runs_in_python && Interpreter::is_in(config)));
    found
}

/// Each setting that Python Salt is to carry out for `program`. One that is ignored stays off.
pub fn for_python(config: &Config, program: Program) -> Vec<(&'static str, Refusal)> {
    let ignored = config.texts(IGNORE).unwrap_or_default();
    let mut found = not_in_rust(config, program);
    found.retain(|(name, refusal)| {
        refusal.runs_in_python
            && Interpreter::is_in(config)
            && !ignored.iter().any(|other| other == name)
    });
    found
}

/// The value of the setting `name`, if it is among those [`for_python`].
pub fn value_for_python<'a>(config: &'a Config, program: Program, name: &str) -> Option<&'a Value> {
    let is_on = for_python(config, program)
        .iter()
        .any(|(own, _)| *own == name);
    config.value(name).filter(|_| is_on)
}

fn not_in_rust(config: &Config, program: Program) -> Vec<(&'static str, Refusal)> {
    let mut found = Vec::new();
    for group in TABLE
        .iter()
        .filter(|group| program.is_affected_by(group.scope))
    {
        if let Class::Refused(refusal) = group.class {
            let in_use = group
                .names()
                .filter(|name| is_in_use(config, name, refusal.when));
            found.extend(in_use.map(|name| (name, refusal)));
        }
    }
    found
}

fn is_in_use(config: &Config, name: &str, when: When) -> bool {
    let Some(value) = config.value(name) else {
        return false;
    };
    let is_false = matches!(config.flag(name), Ok(Some(false)));
    // Salt's own config file shows an unset option as `None`, which YAML reads as text.
    let is_on = value.is_truthy() && !is_false && value.as_str() != Some("None");
    match when {
        When::On => is_on,
        When::Off => is_false,
        When::Unless(words) => {
            let is_listed = |word: &String| words.contains(&word.as_str());
            is_on
                && !config
                    .texts(name)
                    .is_ok_and(|given| given.iter().all(is_listed))
        }
        When::Enabled => value.as_map().and_then(enabled_flag) == Some(true),
        When::HasEntries => is_on && value.as_map().is_none_or(|map| !entries(map).is_empty()),
    }
}

fn enabled_flag(map: &Map) -> Option<bool> {
    map.at("enabled").map(Value::is_truthy)
}

/// The names of the things that `map` has to run. Every Python minion leaves entries of its own,
/// such as `__mine_interval`, in its `schedule`.
pub(crate) fn entries(map: &Map) -> Vec<String> {
    if enabled_flag(map) == Some(false) {
        return Vec::new();
    }
    let names = map.iter().filter_map(|(name, _)| name.scalar_text());
    names
        .filter(|name| !name.starts_with("__") && name != "enabled")
        .collect()
}

/// Whether `name` is a setting of either role, since Salt ignores those of the other, or of a cache
/// backend that a program has added, which keeps its settings under its own name.
fn is_known(config: &Config, name: &str) -> bool {
    let is_in_table = |name: &str| {
        class_of(name, Role::Master)
            .or_else(|| class_of(name, Role::Minion))
            .is_some()
    };
    let backend = config.value("cache").and_then(Value::as_str);
    let is_of_added_backend = backend.is_some_and(|backend| {
        let prefix = format!("{backend}.");
        name.starts_with(&prefix) && names(Role::Master).all(|(known, _)| !known.contains(&prefix))
    });
    is_in_table(name) || is_of_added_backend
}

fn describe_unknown(name: &str, role: Role) -> String {
    let lower_case = name.to_lowercase();
    let similarity = |known| strsim::normalized_damerau_levenshtein(&lower_case, known);
    let nearest = names(role)
        .map(|(known, _)| (similarity(known), known))
        .filter(|(similarity, _)| *similarity >= MIN_SIMILARITY)
        .min_by(|a, b| b.0.total_cmp(&a.0));
    match nearest {
        Some((_, known)) => format!("not a known setting; the nearest is {known}"),
        None => "not a known setting".into(),
    }
}
