//! Binding a job's arguments to a function's parameters. One that fits none is an error.

use std::time::Duration;

use salt_rs_model::binding::{self, GivenTwice};
use salt_rs_model::{Map, Value};

use super::Failure;

#[derive(Debug)]
pub(super) struct Arguments {
    named: Map,
    /// What `*args` took.
    pub(super) rest: Vec<Value>,
    /// What `**kwargs` took.
    pub(super) keywords: Map,
}

/// How the function is called from a shell.
pub(super) fn usage(name: &str, parameters: &str) -> String {
    let mut is_keyword = false;
    let words = parameters.split_whitespace().filter_map(|parameter| {
        is_keyword |= parameter.starts_with('*');
        Some(match (parameter, parameter.strip_suffix('?')) {
            ("*", _) => return None,
            ("*args", _) => " [VALUE]...".into(),
            ("**kwargs", _) => " [NAME=VALUE]...".into(),
            (_, Some(name)) if is_keyword => format!(" [{name}=]"),
            (_, Some(name)) => format!(" [{}]", name.to_uppercase()),
            (_, None) => format!(" {}", parameter.to_uppercase()),
        })
    });
    name.to_owned() + &String::from_iter(words)
}

impl Arguments {
    pub(super) fn bind(
        parameters: &str,
        values: Vec<Value>,
        keywords: Map,
    ) -> Result<Self, Failure> {
        let parameters = Vec::from_iter(parameters.split_whitespace());
        let is_name = |parameter: &&&str| !parameter.starts_with('*');
        let positions = parameters.iter().take_while(is_name).count();
        let declared = Vec::from_iter(parameters.iter().filter(is_name));
        let names = Vec::from_iter(declared.iter().map(|name| name.trim_end_matches('?')));
        let count = values.len();
        let bound = binding::bind(&names, positions, values, keywords, Value::as_str)
            .map_err(|GivenTwice(name)| Failure::Arity(format!("'{name}' is given twice")))?;

        let mut keywords = Map::default();
        if parameters.contains(&"**kwargs") {
            keywords.extend(bound.extra_keywords);
        } else {
            refuse_keywords(&bound.extra_keywords)?;
        }
        if !bound.extra.is_empty() && !parameters.contains(&"*args") {
            return Err(Failure::Arity(format!(
                "it takes at most {positions} without a name, and was given {count}"
            )));
        }
        let mut named = Map::default();
        for ((parameter, name), value) in declared.into_iter().zip(names).zip(bound.named) {
            if let Some(value) = value {
                named.insert(name, value);
            } else if !parameter.ends_with('?') {
                return Err(Failure::Arity(format!("'{name}' is missing")));
            }
        }
        Ok(Self {
            named,
            rest: bound.extra,
            keywords,
        })
    }

    /// The argument as it was given, even `None`.
    pub(super) fn given(&self, name: &str) -> Option<&Value> {
        self.named.at(name)
    }

    /// The argument called `name`, unless it was not given or was given as `None`.
    pub(super) fn get(&self, name: &str) -> Option<&Value> {
        self.given(name).filter(|value| **value != Value::Null)
    }

    pub(super) fn value(&self, name: &str) -> Value {
        self.given(name).into()
    }

    pub(super) fn invalid(name: &str, expected: &str) -> Failure {
        Failure::invalid(format!("'{name}' must be {expected}"))
    }

    pub(super) fn text(&self, name: &str) -> Result<Option<String>, Failure> {
        let text = |value: &Value| {
            value
                .scalar_text()
                .ok_or_else(|| Self::invalid(name, "text, not a list or a map"))
        };
        self.get(name).map(text).transpose()
    }

    pub(super) fn required_text(&self, name: &str) -> Result<String, Failure> {
        self.text(name)?.ok_or_else(|| Self::invalid(name, "text"))
    }

    /// `None` for empty text too, which Salt's functions take for no value.
    pub(super) fn nonempty_text(&self, name: &str) -> Result<Option<String>, Failure> {
        Ok(self.text(name)?.filter(|text| !text.is_empty()))
    }

    /// A list, or text with commas.
    pub(super) fn texts(&self, name: &str) -> Result<Vec<String>, Failure> {
        let texts: Option<Vec<_>> = self
            .value(name)
            .members()
            .iter()
            .map(Value::scalar_text)
            .collect();
        let texts = texts.ok_or_else(|| Self::invalid(name, "a flat list"))?;
        Ok(texts
            .iter()
            .flat_map(|text| text.split(','))
            .map(|text| text.trim().into())
            .collect())
    }

    pub(super) fn flag(&self, name: &str, default: bool) -> Result<bool, Failure> {
        match self.text(name)?.map(|text| text.to_lowercase()).as_deref() {
            None => Ok(default),
            Some("true" | "yes" | "on" | "1") => Ok(true),
            Some("false" | "no" | "off" | "0") => Ok(false),
            Some(_) => Err(Self::invalid(name, "True or False")),
        }
    }

    pub(super) fn number<N: std::str::FromStr>(&self, name: &str) -> Result<Option<N>, Failure> {
        let number = |text: String| {
            text.trim()
                .parse()
                .map_err(|_| Self::invalid(name, "a number in range"))
        };
        self.text(name)?.map(number).transpose()
    }

    pub(super) fn seconds(&self, name: &str) -> Result<Option<Duration>, Failure> {
        let time = |seconds| {
            Duration::try_from_secs_f64(seconds)
                .map_err(|_| Self::invalid(name, "a number of seconds"))
        };
        self.number(name)?.map(time).transpose()
    }

    pub(super) fn map(&self, name: &str) -> Result<Map, Failure> {
        let map = self.get(name).map(|value| {
            value
                .as_map()
                .cloned()
                .ok_or_else(|| Self::invalid(name, "a map"))
        });
        Ok(map.transpose()?.unwrap_or_default())
    }

    pub(super) fn delimiter(&self) -> Result<String, Failure> {
        Ok(self
            .nonempty_text("delimiter")?
            .unwrap_or_else(|| ":".into()))
    }
}

/// Fails if there are keywords that fit no parameter. Their values stay out of the message, because
/// one may be a password.
fn refuse_keywords(keywords: &[(Value, Value)]) -> Result<(), Failure> {
    let unknown: Vec<_> = keywords
        .iter()
        .map(|(name, _)| name.scalar_text().unwrap_or_default())
        // Salt's own tools add these to calls that they pass on.
        .filter(|name| !name.starts_with("__pub_"))
        .collect();
    if unknown.is_empty() {
        return Ok(());
    }
    Err(Failure::NeedsPython(format!(
        "The following keyword arguments are not valid: {}",
        unknown.join(", ")
    )))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bind(parameters: &str, line: &str) -> Result<Arguments, Failure> {
        let words = Vec::from_iter(line.split_whitespace().map(String::from));
        let (values, keywords) =
            salt_rs_model::args::split(&salt_rs_model::args::from_words(&words, &[]));
        Arguments::bind(parameters, values, keywords)
    }

    #[test]
    fn each_mistake_is_named() {
        let problem = |line| {
            bind("key default? * delimiter?", line)
                .unwrap_err()
                .in_function("f")
                .to_string()
        };
        assert_eq!(
            problem("default=1"),
            "Passed invalid arguments to f: 'key' is missing\n"
        );
        assert_eq!(
            problem("a key=b"),
            "Passed invalid arguments to f: 'key' is given twice\n"
        );
        assert!(problem("a b c").contains("at most 2 without a name, and was given 3"));
        assert!(problem("a password=x").starts_with(
            "ERROR executing 'f': The following keyword arguments are not valid: password."
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_argument_is_ever_dropped(
            parameters in "(a )?(b\\? )?(\\* |\\*args )?(c\\? )?(\\*\\*kwargs)?",
            line in "(1 ){0,3}(a=1 )?(b=1 )?(c=1 )?(d=1 )?",
        ) {
            if let Ok(bound) = bind(&parameters, &line) {
                prop_assert_eq!(bound.named.len() + bound.rest.len() + bound.keywords.len(), line.split_whitespace().count());
            }
        }
    }
}
