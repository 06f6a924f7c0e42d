//! Salt's grammar of rules: `function`, `target: [function, …]` and
//! `target: [function: {args: […], kwargs: {…}}]`. Every regex is anchored only at its start.

use std::fmt::Display;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Map, Value, args, python};
use salt_rs_targeting::{NamePattern, Parser, Source, TargetKind};

use super::{Invocation, MasterCall};

pub(super) const EXTERNAL_AUTH: &str = "external_auth";

const FREE_KEYWORDS_RUN_CODE: [&str; 6] = [
    "cmd.run",
    "cmd.run_all",
    "cmd.script",
    "cmd.shell",
    "state.apply",
    "state.sls",
];

/// Allows the functions that one regex matches.
#[derive(Debug)]
pub(super) struct Rule {
    pub(super) place: Place,
    function: NamePattern,
    /// The arguments must meet one of these. `None` allows any.
    conditions: Option<Vec<Condition>>,
}

/// Where the functions of a rule may run.
#[derive(Clone, Debug)]
pub(super) enum Place {
    EveryMinion,
    /// The minions of a compound target.
    Minions(Arc<str>),
    /// The master. This is what follows `@`: `runner`, `wheel`, or a module of either.
    Master(Arc<str>),
}

/// Arguments that must be there, each with the regex for its text unless any will do.
#[derive(Debug, Default)]
struct Condition {
    positional: Vec<Option<NamePattern>>,
    keywords: Vec<(Value, Option<NamePattern>)>,
}

impl Rule {
    pub(super) fn allows(&self, call: Invocation<'_>) -> bool {
        let is_met = |conditions: &Vec<Condition>| {
            let given = Vec::from_iter(call.arguments.iter().map(|one| Value::from(one.view())));
            if given.iter().any(may_be_keyword_or_not) {
                return false;
            }
            // A minion takes `name=value` for a keyword wherever it stands, so the rule must too.
            let (positional, keywords) = args::split(&given);
            (conditions.iter()).any(|condition| condition.is_met(&positional, &keywords))
        };
        !matches!(self.place, Place::Master(_))
            && self.function.matches(call.function)
            && self.conditions.as_ref().is_none_or(is_met)
    }

    /// `kind` is `runner` or `wheel`.
    pub(super) fn allows_on_master(&self, kind: &str, call: MasterCall<'_>) -> bool {
        let (Place::Master(named), Some((module, short_name))) =
            (&self.place, call.name.split_once('.'))
        else {
            return false;
        };
        let is_of_kind = named.strip_suffix('s').unwrap_or(named) == kind;
        let is_met = |conditions: &Vec<Condition>| {
            (conditions.iter()).any(|condition| condition.is_met(call.positional, call.keywords))
        };
        (is_of_kind && self.function.matches(call.name)
            || **named == *module && self.function.matches(short_name))
            && self.conditions.as_ref().is_none_or(is_met)
    }
}

/// Releases of Python differ on which letters beyond ASCII can be in a keyword's name.
fn may_be_keyword_or_not(argument: &Value) -> bool {
    let name = argument.as_str().and_then(|word| word.split_once('='));
    name.is_some_and(|(name, _)| !name.is_ascii() && !name.contains(' '))
}

impl Condition {
    fn is_met(&self, positional: &[Value], keywords: &Map) -> bool {
        let fits = |pattern: &Option<NamePattern>, value: Option<&Value>| {
            let packed = value.and_then(|value| value.pack().ok());
            packed.is_some_and(|value| {
                (pattern.as_ref()).is_none_or(|pattern| pattern.matches(&python::str(value.view())))
            })
        };
        let mut by_position = self.positional.iter().enumerate();
        by_position.all(|(position, pattern)| fits(pattern, positional.get(position)))
            && (self.keywords.iter()).all(|(name, pattern)| fits(pattern, keywords.get(name)))
    }
}

/// What an operator should know about the rules.
#[derive(Debug, Default)]
pub(super) struct Findings {
    /// Rules that allow more than they seem to.
    pub(super) loose: Vec<ConfigError>,
    /// Rules that allow nothing.
    pub(super) void: Vec<ConfigError>,
}

/// Reads the rules under one key of a setting. A malformed one is noted and left out.
pub(super) struct RuleReader<'a> {
    pub(super) config: &'a Config,
    pub(super) setting: &'static str,
    /// The key: a user, or a regex for minions.
    pub(super) owner: &'a str,
    pub(super) parser: &'a Parser,
    pub(super) findings: &'a mut Findings,
}

impl RuleReader<'_> {
    fn finding(&self, text: impl Display) -> ConfigError {
        (self.config).error(self.setting, format!("under '{}', {text}", self.owner))
    }

    pub(super) fn note_loose(&mut self, text: impl Display) {
        self.findings.loose.push(self.finding(text));
    }

    fn note_void<T>(&mut self, what: impl Display, why: impl Display) -> Option<T> {
        let finding = self.finding(format!("{what} allows nothing: {why}"));
        self.findings.void.push(finding);
        None
    }

    /// `others` says what else the regex matches if its end is open.
    fn pattern(&mut self, text: &str, others: &str) -> Option<NamePattern> {
        let Some(pattern) = NamePattern::regex(text) else {
            return self.note_void(
                format!("'{text}'"),
                "it is not a regex; .* matches anything",
            );
        };
        let has_closed_end = |branch: &str| {
            [".*", ".+", "$", r"\Z"]
                .iter()
                .any(|end| branch.ends_with(end))
        };
        let is_closed = if text.contains('(') {
            has_closed_end(text)
        } else {
            text.split('|').all(has_closed_end)
        };
        if !is_closed {
            self.note_loose(format!("'{text}' also matches {others}; end it with $"));
        }
        Some(pattern)
    }

    /// The key itself, as a regex for minions.
    pub(super) fn minion_pattern(&mut self) -> Option<NamePattern> {
        self.pattern(self.owner, "every id that starts so")
    }

    fn function(&mut self, rule: &Value) -> Option<NamePattern> {
        let Some(text) = rule.as_str() else {
            return self.note_void("an entry", "expected a regex for functions");
        };
        if text.starts_with('@') {
            return self.note_void(format!("'{text}'"), "names with @ are for external_auth");
        }
        if let Some(module) = text.strip_suffix(".*")
            && !module.is_empty()
            && module.chars().all(|c| c.is_alphanumeric() || c == '_')
        {
            self.note_loose(format!(
                r"'{text}' also matches every module whose name starts so; write {module}\..*"
            ));
        }
        self.pattern(text, "every function whose name starts so")
    }

    fn list<'v>(&mut self, rules: &'v Value) -> &'v [Value] {
        match rules {
            Value::List(rules) => rules,
            _ => self
                .note_void("the value", "expected a list")
                .unwrap_or_default(),
        }
    }

    pub(super) fn runners(&mut self, rules: &Value) -> Vec<NamePattern> {
        let rules = self.list(rules).iter();
        rules.filter_map(|rule| self.function(rule)).collect()
    }

    pub(super) fn rules(&mut self, rules: &Value) -> Vec<Rule> {
        let mut read = Vec::new();
        for rule in self.list(rules) {
            match rule {
                Value::Map(map) => read.extend(self.under_target(map).into_iter().flatten()),
                Value::Str(text) if text.starts_with('@') => {
                    let place = self.on_master(text);
                    read.extend(place.and_then(|place| self.rule(place, &".*".into())));
                }
                function => read.extend(self.rule(Place::EveryMinion, function)),
            }
        }
        read
    }

    fn only_entry<'v>(&mut self, map: &'v Map) -> Option<(&'v Value, &'v Value)> {
        let entry = map.iter().next().filter(|_| map.len() == 1);
        entry.or_else(|| {
            self.note_void(
                "an entry",
                "it must have one key; indent what is under that",
            )
        })
    }

    fn on_master(&mut self, text: &str) -> Option<Place> {
        match text
            .strip_prefix('@')
            .filter(|_| self.setting == EXTERNAL_AUTH)
        {
            Some(name) => Some(Place::Master(name.into())),
            None => self.note_void(format!("'{text}'"), "names with @ are for external_auth"),
        }
    }

    fn on_minions(&mut self, text: &str) -> Option<Place> {
        match self.parser.parse(TargetKind::Compound, text) {
            Ok(target) if target.needs(Source::Grains) => self.note_loose(format!(
                "the target '{text}' rests on grains, which each minion chooses for itself"
            )),
            Ok(_) => {}
            Err(error) => return self.note_void(format!("the target '{text}'"), error.cause()),
        }
        Some(if text == "*" {
            Place::EveryMinion
        } else {
            Place::Minions(text.into())
        })
    }

    fn under_target(&mut self, map: &Map) -> Option<Vec<Rule>> {
        let (target, functions) = self.only_entry(map)?;
        let text = target.scalar_text().unwrap_or_default();
        let place = if text.starts_with('@') {
            self.on_master(&text)?
        } else {
            self.on_minions(&text)?
        };
        let functions = functions.members().iter();
        Some(Vec::from_iter(
            functions.filter_map(|function| self.rule(place.clone(), function)),
        ))
    }

    fn rule(&mut self, place: Place, rule: &Value) -> Option<Rule> {
        let (function, conditions) = match rule {
            Value::Map(map) => {
                let (function, conditions) = self.only_entry(map)?;
                let conditions = conditions.members().iter();
                let conditions = conditions.filter_map(|condition| self.condition(condition));
                (function, Some(conditions.collect()))
            }
            function => (function, None),
        };
        let text = function.as_str().unwrap_or_default();
        let function = self.function(function)?;
        if conditions.is_some()
            && FREE_KEYWORDS_RUN_CODE
                .iter()
                .any(|name| function.matches(name))
        {
            self.note_loose(format!(
                "the rule on the arguments of '{text}' leaves other keywords free, and shell=, env= or pillar= can run any command"
            ));
        }
        Some(Rule {
            place,
            function,
            conditions,
        })
    }

    fn condition(&mut self, given: &Value) -> Option<Condition> {
        const EXPECTED: &str = "expected a list under args, a map under kwargs, or both";
        let Some(given) = given.as_map() else {
            return self.note_void("a rule on arguments", EXPECTED);
        };
        let mut condition = Condition::default();
        for (key, wanted) in given.iter() {
            match (key.as_str(), wanted) {
                (Some("args"), Value::List(patterns)) => {
                    for pattern in patterns {
                        condition.positional.push(self.argument(pattern)?);
                    }
                }
                (Some("kwargs"), Value::Map(patterns)) => {
                    for (name, pattern) in patterns.iter() {
                        condition
                            .keywords
                            .push((name.clone(), self.argument(pattern)?));
                    }
                }
                _ => return self.note_void("a rule on arguments", EXPECTED),
            }
        }
        Some(condition)
    }

    /// The inner `None` allows any value.
    fn argument(&mut self, pattern: &Value) -> Option<Option<NamePattern>> {
        match pattern {
            Value::Null => Some(None),
            Value::Str(text) => {
                (self.pattern(text, "an argument with anything after that")).map(Some)
            }
            _ => self.note_void(
                "a rule on arguments",
                "each regex must be text; put it in quotes",
            ),
        }
    }
}
