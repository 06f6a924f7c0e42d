//! The grammar of compound targets. `not` binds tightest, then `and`, then `or`.

use std::iter::Peekable;

use salt_rs_model::python;

use crate::TargetError;
use crate::error::{Place, quoted};
use crate::parser::Builder;
use crate::target::Expr;

pub(crate) const MAX_NESTING: usize = 100;

/// A word of a compound target, after nodegroups are expanded.
pub(crate) struct Word {
    pub(crate) text: String,
    pub(crate) place: Place,
}

pub(crate) fn is_operator(word: &str) -> bool {
    matches!(word, "and" | "or" | "not" | "(" | ")")
}

/// The words of `text` with their offsets. Only white space separates them, not even brackets.
pub(crate) fn split_words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut offset = 0;
    text.split_inclusive(python::is_space)
        .filter_map(move |piece| {
            let start = offset;
            let word = piece.trim_end_matches(python::is_space);
            offset += piece.len();
            (!word.is_empty()).then_some((start, word))
        })
}

/// What to add to an error if any of `words` is really several, as only a list can make it.
pub(crate) fn advice_on<'a>(words: impl IntoIterator<Item = &'a str>) -> &'static str {
    if words
        .into_iter()
        .any(|word| split_words(word).nth(1).is_some())
    {
        "; in a list each word is a list item, as in [N@a, and, not, b], or write the target as one string"
    } else {
        ""
    }
}

/// Parses `words`, which stand for the text at `whole`.
pub(crate) fn parse(
    words: &[Word],
    whole: &Place,
    builder: &mut Builder<'_>,
) -> Result<Expr, TargetError> {
    let Some(last) = words.last() else {
        return Err(builder.error(whole, "it is empty"));
    };
    let mut grammar = Grammar {
        words: words.iter().peekable(),
        last,
        all: words,
        builder,
        nesting: 0,
    };
    let expr = grammar.any()?;
    match grammar.words.next() {
        None => Ok(expr),
        Some(extra) => Err(grammar.unexpected(extra)),
    }
}

struct Grammar<'a, 'b> {
    words: Peekable<std::slice::Iter<'a, Word>>,
    last: &'a Word,
    all: &'a [Word],
    builder: &'a mut Builder<'b>,
    nesting: usize,
}

impl Grammar<'_, '_> {
    fn eat(&mut self, operator: &str) -> bool {
        self.words.next_if(|word| word.text == operator).is_some()
    }

    fn any(&mut self) -> Result<Expr, TargetError> {
        let mut operands = vec![self.all()?];
        while self.eat("or") {
            operands.push(self.all()?);
        }
        Ok(join(operands, Expr::Any))
    }

    /// `a not b` is short for `a and not b`.
    fn all(&mut self) -> Result<Expr, TargetError> {
        let mut operands = vec![self.negation()?];
        while self.eat("and") || self.words.peek().is_some_and(|word| word.text == "not") {
            operands.push(self.negation()?);
        }
        Ok(join(operands, Expr::All))
    }

    /// Salt refuses `not not a`.
    fn negation(&mut self) -> Result<Expr, TargetError> {
        if self.eat("not") {
            Ok(Expr::Not(Box::new(self.operand()?)))
        } else {
            self.operand()
        }
    }

    fn operand(&mut self) -> Result<Expr, TargetError> {
        let Some(word) = self.words.next() else {
            return Err(self.error(self.last, format!("nothing follows '{}'", self.last.text)));
        };
        match word.text.as_str() {
            "(" => self.bracketed(word),
            text if is_operator(text) => {
                Err(self.error(word, format!("expected a term, found '{text}'")))
            }
            _ => self.builder.word(word),
        }
    }

    fn bracketed(&mut self, opening: &Word) -> Result<Expr, TargetError> {
        // Salt evaluates the expression as Python, where `( )` is an empty tuple, and so false.
        if self.eat(")") {
            return Ok(Expr::Any(Vec::new()));
        }
        if self.nesting == MAX_NESTING {
            let problem = format!("brackets nest deeper than the limit of {MAX_NESTING}");
            return Err(self.error(opening, problem));
        }
        self.nesting += 1;
        let inner = self.any()?;
        self.nesting -= 1;
        match self.words.next() {
            Some(closing) if closing.text == ")" => Ok(inner),
            Some(extra) => Err(self.unexpected(extra)),
            None => Err(self.error(opening, "'(' is never closed; ')' needs a space before it")),
        }
    }

    /// A word where an operator or the end should be.
    fn unexpected(&self, word: &Word) -> TargetError {
        let problem = match word.text.as_str() {
            ")" => "')' has no '('; '(' needs a space after it".into(),
            text if is_operator(&text.to_lowercase()) && text != "(" => {
                format!("operators are lower case: write '{}'", text.to_lowercase())
            }
            text => format!("expected 'and' or 'or' before {}", quoted(text)),
        };
        self.error(word, problem)
    }

    fn error(&self, word: &Word, problem: impl Into<String>) -> TargetError {
        let advice = advice_on(self.all.iter().map(|word| word.text.as_str()));
        self.builder.error(&word.place, problem.into() + advice)
    }
}

fn join(operands: Vec<Expr>, operator: fn(Vec<Expr>) -> Expr) -> Expr {
    <[Expr; 1]>::try_from(operands).map_or_else(operator, |[only]| only)
}
