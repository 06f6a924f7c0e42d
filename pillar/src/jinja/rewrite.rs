//! Edits a template's tags before minijinja reads it. Every line stays where it was.
//!
//! | As written | As run |
//! |---|---|
//! | `[1]`, `{'a': 1}`, what `set` assigns | `__own(…)`, which can change in place |
//! | `a % b`, `a // b`, `a < b`, `a in b` and the like | `(a)\|__mod(b)`, with Python's meaning |
//! | `for x in y` | `for x in __iterable(y)`, which refuses `None` |
//! | `endmacro` | The same, and then a [guard](super::guards::Macro) if it has defaults |
//! | `do x` | `set __ = (x)`, for any expression |
//! | `import_yaml 'f' as x`, `load_yaml as x` | `set`, with a function or a filter |
//! | `include 'f'` | The same inside `with`, so that its variables stay its own |

use std::ops::Range;

use minijinja::machinery::{Token, tokenize};

use super::Syntax;
use super::templates::ALONE;

/// How loosely the tokens between operands bind.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Boundary,
    Comparison,
    Sum,
    Concatenation,
    Product,
}

/// The order of edits at one place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Closes,
    EndsTag,
    OpensStatement,
    OpensOperand,
    OpensLiteral,
    Replaces,
}

type Edit = (Range<usize>, Rank, String);

/// minijinja takes a frame of stack for each link of `a + b + …` or `elif`, with no limit of its own.
const MAX_LINKS: usize = 5000;

pub(super) fn rewrite(source: &str, syntax: Syntax) -> Result<String, String> {
    let (mut links, mut branches, mut macros) = (0, 0, Vec::new());
    let (mut edits, mut is_statement) = (Vec::<Edit>::new(), false);
    let mut tokens = Vec::<(_, Range<usize>)>::new();
    // The parser reports what cannot be read, with its place.
    for (token, span) in tokenize(source, false, syntax.config()).map_while(Result::ok) {
        match token {
            Token::BlockStart | Token::VariableStart => links = 0,
            Token::Ident("elif") => branches += 1,
            Token::Ident("not" | "and" | "or" | "if" | "is" | "in") => links += 1,
            Token::Ident(_)
            | Token::Str(_)
            | Token::String(_)
            | Token::Int(_)
            | Token::Float(_) => {}
            Token::Comma
            | Token::Colon
            | Token::BraceOpen
            | Token::BraceClose
            | Token::BracketClose
            | Token::ParenClose => {}
            _ => links += 1,
        }
        if links.max(branches) > MAX_LINKS {
            return Err(format!(
                "line {}: past the limit of {MAX_LINKS} operators in a tag, or elif tags in a file",
                span.start_line
            ));
        }
        match token {
            Token::TemplateData(_) => {}
            Token::BlockStart | Token::VariableStart => {
                is_statement = matches!(token, Token::BlockStart)
            }
            Token::BlockEnd | Token::VariableEnd => {
                // Jinja allows Python's colon after `if`, `for` and `else`.
                if let (
                    true,
                    [
                        (Token::Ident("if" | "elif" | "else" | "for" | "macro"), _),
                        ..,
                        (Token::Colon, colon),
                    ],
                ) = (is_statement, &tokens[..])
                {
                    edits.push((colon.clone(), Rank::Replaces, String::new()));
                    tokens.pop();
                }
                let mut tag = Tag::new(std::mem::take(&mut tokens), is_statement, &mut edits);
                tag.guard_macro(&mut macros);
                tag.edit()
            }
            token => tokens.push((token, span.start_offset as usize..span.end_offset as usize)),
        }
    }
    edits.sort_by_key(|(range, rank, _): &Edit| (range.start, *rank));
    let (mut rewritten, mut copied) = (String::new(), 0);
    for (range, _, text) in edits {
        rewritten += source.get(copied..range.start).unwrap_or_default();
        rewritten += &text;
        copied = copied.max(range.end);
    }
    Ok(rewritten + &source[copied..])
}

/// The variables that any `set` in `source` assigns.
pub(super) fn assigned_names(source: &str, syntax: Syntax) -> Vec<&str> {
    let tokens = Vec::from_iter(
        tokenize(source, false, syntax.config())
            .map_while(Result::ok)
            .map(|(token, _)| token),
    );
    let mut names = Vec::from_iter(tokens.windows(3).filter_map(|tokens| match tokens {
        [Token::BlockStart, Token::Ident("set"), Token::Ident(name)] => Some(*name),
        _ => None,
    }));
    names.sort_unstable();
    names.dedup();
    names
}

/// The tokens between a pair of delimiters.
struct Tag<'a, 'e> {
    tokens: Vec<(Token<'a>, Range<usize>)>,
    /// For each bracket, the position of the other one.
    partners: Vec<Option<usize>>,
    is_statement: bool,
    edits: &'e mut Vec<Edit>,
}

impl<'a, 'e> Tag<'a, 'e> {
    fn new(
        tokens: Vec<(Token<'a>, Range<usize>)>,
        is_statement: bool,
        edits: &'e mut Vec<Edit>,
    ) -> Self {
        let (mut partners, mut open) = (vec![None; tokens.len()], Vec::new());
        for (position, (token, _)) in tokens.iter().enumerate() {
            match token {
                Token::BracketOpen | Token::ParenOpen | Token::BraceOpen => open.push(position),
                Token::BracketClose | Token::ParenClose | Token::BraceClose => {
                    partners[position] = open
                        .pop()
                        .inspect(|opening| partners[*opening] = Some(position));
                }
                _ => {}
            }
        }
        Self {
            tokens,
            partners,
            is_statement,
            edits,
        }
    }

    fn token(&self, position: usize) -> Option<&Token<'a>> {
        self.tokens.get(position).map(|(token, _)| token)
    }

    /// A name that is not an attribute, a filter or a test.
    fn word(&self, position: usize) -> Option<&'a str> {
        let before = |steps| {
            position
                .checked_sub(steps)
                .and_then(|position| self.token(position))
        };
        match (before(2), before(1), self.token(position)?) {
            (_, Some(Token::Dot | Token::Pipe | Token::Ident("is")), _)
            | (Some(Token::Ident("is")), Some(Token::Ident("not")), _) => None,
            (_, _, Token::Ident(word)) => Some(word),
            _ => None,
        }
    }

    fn follows_operand(&self, position: usize) -> bool {
        position
            .checked_sub(1)
            .is_some_and(|before| match self.token(before) {
                Some(Token::Ident(_)) => self.level(before).is_none(),
                Some(
                    Token::Str(_)
                    | Token::String(_)
                    | Token::Int(_)
                    | Token::Int128(_)
                    | Token::Float(_),
                ) => true,
                token => matches!(
                    token,
                    Some(Token::BracketClose | Token::ParenClose | Token::BraceClose)
                ),
            })
    }

    /// `None` for part of an operand.
    fn level(&self, position: usize) -> Option<Level> {
        Some(match (self.token(position)?, self.word(position)) {
            _ if self.is_statement && position == 0 => Level::Boundary,
            (
                _,
                Some(
                    "and" | "or" | "not" | "if" | "else" | "as" | "import" | "recursive" | "with"
                    | "without" | "ignore",
                ),
            ) => Level::Boundary,
            (Token::Comma | Token::Colon | Token::Assign, _) => Level::Boundary,
            (Token::Eq | Token::Ne | Token::Lt | Token::Lte | Token::Gt | Token::Gte, _)
            | (_, Some("in")) => Level::Comparison,
            (Token::Tilde, _) => Level::Concatenation,
            (Token::Plus | Token::Minus, _) if self.follows_operand(position) => Level::Sum,
            (Token::Mul | Token::Div | Token::FloorDiv | Token::Mod, _)
                if self.follows_operand(position) =>
            {
                Level::Product
            }
            _ => return None,
        })
    }

    /// The positions from `start` on that are inside no further brackets, until those around it close.
    fn onwards(&self, start: usize) -> impl Iterator<Item = usize> + use<'_, 'a, 'e> {
        let next = |position: &usize| {
            Some(
                self.partners
                    .get(*position)?
                    .unwrap_or(*position)
                    .max(*position)
                    + 1,
            )
        };
        std::iter::successors(Some(start), next)
    }

    /// The first position from `start` that `ends` the operand, or else where its brackets or the tag end.
    fn end_from(&self, start: usize, ends: impl Fn(usize) -> bool) -> usize {
        let is_closing = |position: usize| {
            self.partners
                .get(position)
                .is_none_or(|partner| partner.is_some_and(|other| other < position))
        };
        self.onwards(start)
            .find(|position| is_closing(*position) || ends(*position))
            .unwrap_or(self.tokens.len())
    }

    /// Where the operand before `end` starts.
    fn start_before(&self, mut end: usize, ends: impl Fn(Level) -> bool) -> usize {
        while let Some(before) = end.checked_sub(1) {
            match self.partners[before] {
                Some(opening) if opening < before => end = opening,
                None if !self.level(before).is_some_and(&ends) => end = before,
                _ => break,
            }
        }
        end
    }

    fn wrap(&mut self, positions: Range<usize>, rank: Rank, before: &str, after: &str) {
        if let Some([(_, first), .., (_, last)] | [(_, first @ last)]) = self.tokens.get(positions)
        {
            self.edits
                .push((first.start..first.start, rank, before.into()));
            self.edits.push((
                last.end..last.end,
                if rank == Rank::OpensStatement {
                    Rank::EndsTag
                } else {
                    Rank::Closes
                },
                after.into(),
            ));
        }
    }

    fn replace(&mut self, position: usize, text: &str) {
        self.edits.extend(
            self.tokens
                .get(position)
                .map(|(_, range)| (range.clone(), Rank::Replaces, text.into())),
        );
    }

    /// `open` has what is to follow each macro that has not ended.
    fn guard_macro(&mut self, open: &mut Vec<Option<String>>) {
        match self.word(0).filter(|_| self.is_statement) {
            Some("macro") => {
                let sign = self.end_from(3, |position| {
                    matches!(self.token(position), Some(Token::Assign))
                });
                let name = self
                    .word(1)
                    .filter(|_| matches!(self.token(sign), Some(Token::Assign)));
                open.push(name.map(|name| {
                    format!(
                        " +%}}{{%+ set {name} = __macro({name}, {})",
                        sign.saturating_sub(4) / 2
                    )
                }));
            }
            Some("endmacro") => {
                if let Some(guard) = open.pop().flatten() {
                    self.wrap(0..1, Rank::OpensStatement, "", &guard);
                }
            }
            _ => {}
        }
    }

    fn edit(mut self) {
        let loop_in = (self.is_statement && self.word(0) == Some("for"))
            .then(|| self.end_from(1, |position| self.word(position) == Some("in")));
        for position in 0..self.tokens.len() {
            match self.token(position) {
                Some(Token::BracketOpen | Token::BraceOpen) if !self.follows_operand(position) => {
                    self.wrap(
                        position..self.partners[position].map_or(0, |closing| closing + 1),
                        Rank::OpensLiteral,
                        " __own(",
                        ")",
                    );
                }
                Some(Token::Tilde) => self.operator(position, "concat"),
                Some(Token::Mod) => self.operator(position, "mod"),
                Some(Token::FloorDiv) => self.operator(position, "floordiv"),
                Some(Token::Lt) => self.operator(position, "lt"),
                Some(Token::Lte) => self.operator(position, "le"),
                Some(Token::Gt) => self.operator(position, "gt"),
                Some(Token::Gte) => self.operator(position, "ge"),
                Some(Token::Ident("in")) if Some(position) != loop_in => {
                    self.operator(position, "in")
                }
                _ => {}
            }
        }
        if let Some(keyword) = self.word(0).filter(|_| self.is_statement) {
            self.statement(keyword);
        }
    }

    fn operator(&mut self, position: usize, name: &str) {
        let Some(level) = self.level(position) else {
            return;
        };
        let is_negated = name == "in" && self.word(position.wrapping_sub(1)) == Some("not");
        let first = position - usize::from(is_negated);
        let start = self.start_before(first, |other| other < level || other == Level::Comparison);
        let end = self.end_from(position + 1, |other| {
            self.level(other).is_some_and(|other| other <= level)
        });
        // `a < b < c` is no pair of operands.
        let is_chained = level == Level::Comparison
            && [start.wrapping_sub(1), end]
                .into_iter()
                .any(|other| self.level(other) == Some(level));
        if !is_chained && start < first && position + 1 < end {
            self.wrap(start..end, Rank::OpensOperand, " (", ")");
            (first..position).for_each(|not| self.replace(not, ""));
            self.replace(
                position,
                &format!(")|__{}{name}(", if is_negated { "not_" } else { "" }),
            );
        }
    }

    fn statement(&mut self, keyword: &str) {
        let end = self.tokens.len();
        let word_from = |start, words: &[&str]| {
            self.end_from(start, |position| {
                self.word(position)
                    .is_some_and(|word| words.contains(&word))
            })
        };
        let has_context = self.word(end.wrapping_sub(2)) == Some("with");
        match keyword {
            "set" => {
                let sign = self.end_from(1, |position| {
                    matches!(self.token(position), Some(Token::Assign))
                });
                self.wrap(sign + 1..end, Rank::OpensStatement, " __own((", "))");
            }
            "for" => {
                let start = word_from(1, &["in"]) + 1;
                self.wrap(
                    start..word_from(start, &["if", "recursive"]),
                    Rank::OpensStatement,
                    " __iterable((",
                    "))",
                );
            }
            "do" => {
                self.replace(0, "set __ =");
                self.wrap(1..end, Rank::OpensStatement, " (", ")");
            }
            "import" | "from" if !has_context => {
                self.wrap(
                    1..word_from(1, &["as", "import"]),
                    Rank::OpensStatement,
                    " (",
                    &format!(") ~ '{ALONE}' "),
                );
            }
            "include" => {
                let name = 1..word_from(1, &["ignore", "with", "without"]);
                if self.word(end.wrapping_sub(2)) == Some("without") {
                    self.wrap(name, Rank::OpensStatement, " (", &format!(") ~ '{ALONE}' "));
                }
                self.wrap(
                    0..end,
                    Rank::OpensStatement,
                    "with +%}{%+ ",
                    " +%}{%+ endwith",
                );
            }
            "import_yaml" | "import_json" | "import_text" => {
                let name = word_from(1, &["as"]);
                if let Some(target) = self.word(name + 1) {
                    self.replace(0, &format!("set {target} = __output_of({has_context},"));
                    self.replace(name, &format!(")|{}", keyword.replace("import", "load")));
                    (name + 1..end).for_each(|position| self.replace(position, ""));
                }
            }
            "load_yaml" | "load_json" | "load_text" if self.word(1) == Some("as") => {
                self.replace(0, "set");
                self.replace(1, "");
                self.wrap(2..end, Rank::OpensStatement, "", &format!("|{keyword}"));
            }
            "endload" => self.replace(0, "endset"),
            _ => {}
        }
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
        fn lines_stay_where_they_were_whatever_a_tag_holds(
            source in r"(é\n?\{%-? (set|for|do|from|include|import_yaml|load_json|if)( |\n|[\[\](){}%<,=.|-]|a|'é'|in|as|is|not|with|import){0,12} -?%\}){1,3}",
        ) {
            let rewritten = rewrite(&source, Syntax::default()).unwrap();
            prop_assert_eq!(rewritten.matches('\n').count(), source.matches('\n').count());
        }
    }
}
