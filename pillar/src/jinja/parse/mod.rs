//! Jinja's grammar, with Salt's tags.

mod expressions;
mod statements;
mod tokens;
pub(super) mod tree;

use std::collections::BTreeMap;
use std::sync::Arc;

use tokens::Token;
pub(super) use tokens::masked;
use tree::{Block, Mention, Name, Statement};

use super::{Error, Result, Syntax, problem};

/// The tree is built, run and dropped by recursion, so its depth is limited.
const MAX_NESTING: usize = 200;
/// Each operator in a chain makes the tree one level deeper.
const MAX_OPERATORS: usize = 5000;

pub(super) fn parse(source: &str, syntax: Syntax) -> Result<Arc<Block>> {
    let source = source.replace('\r', "\n");
    let mut parser = Parser {
        tokens: tokens::read(&source, syntax)?,
        position: 0,
        nesting: 0,
        operators: 0,
        bare_includes: 0,
        frame: Frame::default(),
        special_names: Vec::new(),
    };
    let block = parser.block(false, |parser| parser.statements(&[]));
    block.map_err(|error| error.on_line(parser.line()))
}

struct Parser<'a> {
    tokens: Vec<(Token<'a>, usize)>,
    position: usize,
    nesting: usize,
    /// How many operators the current tag has had.
    operators: usize,
    /// How many includes have had no context.
    bare_includes: usize,
    frame: Frame,
    /// Each use of `loop`, `caller`, `varargs` or `kwargs`, which exist only where they are used.
    special_names: Vec<&'a str>,
}

/// What is known of the innermost block.
#[derive(Default)]
struct Frame {
    mentions: BTreeMap<Name, Mention>,
    is_under_condition: bool,
    is_in_loop: bool,
}

impl<'a> Parser<'a> {
    fn peek(&self, ahead: usize) -> &Token<'a> {
        self.tokens
            .get(self.position + ahead)
            .map_or(&Token::End, |(token, _)| token)
    }

    fn line(&self) -> usize {
        let token = self.tokens.get(self.position).or(self.tokens.last());
        token.map_or(1, |(_, line)| *line)
    }

    /// The text of a name or a symbol, and `""` for any other token.
    fn word(&self, ahead: usize) -> &'a str {
        match self.peek(ahead) {
            Token::Name(word) | Token::Symbol(word) => word,
            _ => "",
        }
    }

    fn is_at(&self, word: &str) -> bool {
        self.word(0) == word
    }

    fn eat(&mut self, word: &str) -> bool {
        self.eat_all(&[word])
    }

    fn eat_all(&mut self, words: &[&str]) -> bool {
        let is_there = words
            .iter()
            .enumerate()
            .all(|(ahead, word)| self.word(ahead) == *word);
        if is_there {
            self.position += words.len();
        }
        is_there
    }

    fn expect(&mut self, word: &str) -> Result<()> {
        if self.eat(word) {
            Ok(())
        } else {
            Err(self.unexpected(&format!("'{word}'")))
        }
    }

    fn name(&mut self) -> Result<&'a str> {
        let &Token::Name(name) = self.peek(0) else {
            return Err(self.unexpected("a name"));
        };
        self.position += 1;
        Ok(name)
    }

    fn unexpected(&self, expected: &str) -> Error {
        let found = match self.peek(0) {
            Token::Name(word) | Token::Symbol(word) => format!("'{word}'"),
            Token::Text(_) | Token::String(_) => "text".into(),
            Token::Number(_) => "a number".into(),
            Token::End => "the end of the file".into(),
        };
        problem(format!("syntax error: expected {expected}, found {found}"))
    }

    /// Parses what lies between commas, up to and including `closing`.
    fn separated<T>(
        &mut self,
        closing: &str,
        member: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut members = Vec::new();
        while !self.eat(closing) {
            members.push(member(self)?);
            if !self.eat(",") {
                self.expect(closing)?;
                break;
            }
        }
        Ok(members)
    }

    fn nested<T>(&mut self, inner: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting == MAX_NESTING {
            return Err(problem(format!(
                "tags or brackets nest deeper than the limit of {MAX_NESTING}"
            )));
        }
        self.nesting += 1;
        let parsed = inner(self);
        self.nesting -= 1;
        parsed
    }

    fn count_operator(&mut self) -> Result<()> {
        self.operators += 1;
        match self.operators {
            ..=MAX_OPERATORS => Ok(()),
            _ => Err(problem(format!(
                "past the limit of {MAX_OPERATORS} operators in a tag"
            ))),
        }
    }

    fn block(
        &mut self,
        is_in_loop: bool,
        statements: impl FnOnce(&mut Self) -> Result<Vec<Statement>>,
    ) -> Result<Arc<Block>> {
        let outer = std::mem::replace(
            &mut self.frame,
            Frame {
                is_in_loop,
                ..Frame::default()
            },
        );
        let statements = statements(self)?;
        let mentions = std::mem::replace(&mut self.frame, outer).mentions;
        Ok(Arc::new(Block {
            statements,
            mentions,
        }))
    }

    fn note_read(&mut self, name: &'a str) -> Name {
        if matches!(name, "loop" | "caller" | "varargs" | "kwargs") {
            self.special_names.push(name);
        }
        let name = Name::from(name);
        self.frame
            .mentions
            .entry(name.clone())
            .or_insert(Mention::Uses);
        name
    }

    fn note_assigned(&mut self, name: &Name) {
        let mention = if self.frame.is_under_condition {
            Mention::Uses
        } else {
            Mention::Defines
        };
        self.frame.mentions.entry(name.clone()).or_insert(mention);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_syntax_error_has_a_line_whatever_a_tag_holds(
            source in r"(é\n?\{%-? (set|for|do|from|include|import_yaml|load_json|if)( |\u{a0}|\n|[\[\](){}%<,=.|\\-]|a|'é'|'\\x'|in|as|is|not|with|import){0,12} -?%\}){1,3}",
        ) {
            if let Err(error) = parse(&source, Syntax::default()) {
                prop_assert!(error.to_string().starts_with(", line "), "{error}");
            }
        }
    }
}
