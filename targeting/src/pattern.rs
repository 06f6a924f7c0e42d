//! Comparing one grain or pillar value with the end of a term.

use std::borrow::Cow;

use salt_rs_model::{View, python};

use crate::error::Problem;
use crate::glob::Glob;
use crate::regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Glob,
    Regex,
    Exact,
}

/// Salt lower-cases both sides, even a regex, so `\D` behaves as `\d`.
#[derive(Debug)]
pub(crate) enum Pattern {
    Literal(String),
    Glob(Glob),
    Regex(Box<Regex>),
    /// A regex that does not compile. That is no error until it is applied: `os:(?:a|b)` also
    /// splits into `os:(?` and `a|b)`.
    Invalid(Problem),
}

impl Pattern {
    pub(crate) fn new(syntax: Syntax, text: &str) -> Self {
        let text = text.to_lowercase();
        match syntax {
            Syntax::Regex => Regex::new(&text)
                .map(Box::new)
                .map_or_else(Self::Invalid, Self::Regex),
            Syntax::Glob if !Glob::is_literal(&text) => Self::Glob(Glob::new(&text)),
            Syntax::Glob | Syntax::Exact => Self::Literal(text),
        }
    }

    /// A value is compared as Python prints it.
    #[inline]
    pub(crate) fn matches_value(&self, value: View<'_>) -> Result<bool, Problem> {
        match (self, value.as_bytes()) {
            // By far the commonest case, which needs no decoding.
            (Self::Literal(literal), Some(text)) if text.is_ascii() => {
                Ok(literal.as_bytes().eq_ignore_ascii_case(text))
            }
            _ => self.matches(&python::str(value)),
        }
    }

    pub(crate) fn matches(&self, text: &str) -> Result<bool, Problem> {
        match self {
            Self::Literal(literal) if text.is_ascii() => Ok(literal.eq_ignore_ascii_case(text)),
            Self::Literal(literal) => Ok(*literal == lowercase(text)),
            Self::Glob(glob) => Ok(glob.matches(&lowercase(text))),
            Self::Regex(regex) => regex.matches(&lowercase(text)),
            Self::Invalid(problem) => Err(problem.clone()),
        }
    }
}

fn lowercase(text: &str) -> Cow<'_, str> {
    if text
        .bytes()
        .all(|b| b.is_ascii() && !b.is_ascii_uppercase())
    {
        return text.into();
    }
    text.to_lowercase().into()
}
