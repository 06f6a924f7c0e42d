//! Globs as Python's `fnmatch` reads them: no braces, no escapes, and `[!x]` to negate.

use std::ops::RangeInclusive;

#[derive(Debug)]
pub(crate) struct Glob(Vec<Piece>);

#[derive(Debug)]
enum Piece {
    Star,
    AnyChar,
    Char(char),
    Class {
        negated: bool,
        ranges: Vec<RangeInclusive<char>>,
    },
}

impl Glob {
    /// Every text is a valid glob: a `[` that is never closed stands for itself.
    pub(crate) fn new(pattern: &str) -> Self {
        let chars: Vec<char> = pattern.chars().collect();
        // Past the last `]` no class can close, and looking for one each time would be quadratic.
        let after_last_close = chars.iter().rev().take_while(|c| **c != ']').count();
        let mut pieces = Vec::new();
        let mut rest = chars.as_slice();
        while let Some(&c) = rest.split_off_first() {
            pieces.push(match c {
                '*' if matches!(pieces.last(), Some(Piece::Star)) => continue,
                '*' => Piece::Star,
                '?' => Piece::AnyChar,
                '[' if rest.len() > after_last_close => class(&mut rest).unwrap_or(Piece::Char(c)),
                _ => Piece::Char(c),
            });
        }
        Self(pieces)
    }

    /// Whether `pattern` matches nothing but itself.
    pub(crate) fn is_literal(pattern: &str) -> bool {
        !pattern.contains(['*', '?', '['])
    }

    /// Whether the glob matches all of `text`. Only the latest star is ever retried, so the worst
    /// case is pattern length times text length.
    pub(crate) fn matches(&self, text: &str) -> bool {
        let mut pieces = self.0.as_slice();
        let mut chars = text.chars();
        let mut after_star = None;
        loop {
            let advanced = match pieces.split_off_first() {
                Some(Piece::Star) if pieces.is_empty() => return true,
                Some(Piece::Star) => {
                    after_star = Some((pieces, chars.clone()));
                    true
                }
                Some(piece) => chars.next().is_some_and(|c| piece.accepts(c)),
                None if chars.as_str().is_empty() => return true,
                None => false,
            };
            if !advanced {
                let Some((resume, swallowed)) = &mut after_star else {
                    return false;
                };
                if swallowed.next().is_none() {
                    return false;
                }
                pieces = resume;
                chars = swallowed.clone();
            }
        }
    }
}

impl Piece {
    fn accepts(&self, c: char) -> bool {
        match self {
            Self::Star | Self::AnyChar => true,
            Self::Char(expected) => c == *expected,
            Self::Class { negated, ranges } => ranges.iter().any(|r| r.contains(&c)) != *negated,
        }
    }
}

/// Reads a class from just after its `[`. Leaves `rest` alone if the class is not closed.
fn class(rest: &mut &[char]) -> Option<Piece> {
    let negated = rest.first() == Some(&'!');
    let body = &rest[usize::from(negated)..];
    // A `]` in first position is a member.
    let length = 1 + body.iter().skip(1).position(|c| *c == ']')?;
    let mut members = &body[..length];
    *rest = &body[length + 1..];
    let mut ranges = Vec::new();
    loop {
        let (range, more) = match members {
            [low, '-', high, more @ ..] => (*low..=*high, more),
            [only, more @ ..] => (*only..=*only, more),
            [] => return Some(Piece::Class { negated, ranges }),
        };
        ranges.push(range);
        members = more;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The definition, with no thought for speed.
    fn by_definition(pieces: &[Piece], text: &[char]) -> bool {
        match (pieces, text) {
            ([], _) => text.is_empty(),
            ([Piece::Star, rest @ ..], _) => {
                (0..=text.len()).any(|taken| by_definition(rest, &text[taken..]))
            }
            ([piece, rest @ ..], [c, more @ ..]) => piece.accepts(*c) && by_definition(rest, more),
            (_, []) => false,
        }
    }

    #[test]
    fn classes() {
        for (pattern, text) in [("[]]", "]"), ("[!]]", "a"), ("[]", "[]"), ("[!]", "[!]")] {
            assert!(Glob::new(pattern).matches(text), "{pattern}");
        }
        assert!(Glob::new("[a-c-e]").matches("-"));
        assert!(!Glob::new("[a-c-e]").matches("d"));
    }

    #[test]
    fn many_stars_do_not_explode() {
        assert!(!Glob::new(&("*a".repeat(200) + "b")).matches(&"a".repeat(1000)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn agrees_with_the_definition(pattern in r"[aé*?\[\]!-]{0,7}", text in "[aé!]{0,5}") {
            let glob = Glob::new(&pattern);
            let chars: Vec<char> = text.chars().collect();
            prop_assert_eq!(glob.matches(&text), by_definition(&glob.0, &chars));
        }
    }
}
