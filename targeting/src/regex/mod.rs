//! Regular expressions as Python's `re.match` applies them: anchored at the start only.

mod escape;
mod search;
mod translate;

use std::sync::OnceLock;

use fancy_regex::RegexBuilder;

pub use search::{Groups, Search};

use crate::error::Problem;

const MAX_BYTES: usize = 64 << 10;
/// How many steps a match may backtrack. Only look-around and back-references backtrack. Everything
/// else runs in linear time.
const MAX_BACKTRACKS: usize = 100_000;
const MAX_COMPILED_BYTES: usize = 32 << 20;

/// What a translation may assume about the text that it will meet.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    /// ASCII with no final newline, as nearly all ids and grains are. Then `\w` needs no Unicode
    /// tables, and `$` needs no look-ahead, which would bring in backtracking.
    Plain,
    Any,
}

#[derive(Debug)]
pub(crate) struct Regex {
    for_plain_text: Translation,
    for_any_text: Translation,
    /// Roughly how many bytes the regex takes once compiled.
    pub(crate) weight: usize,
}

#[derive(Debug)]
struct Translation {
    text: String,
    /// Compiled on first use, because most ways to split a term never reach a value.
    compiled: OnceLock<Result<fancy_regex::Regex, Problem>>,
}

impl Regex {
    pub(crate) fn new(pattern: &str) -> Result<Self, Problem> {
        if pattern.len() > MAX_BYTES {
            let limit = MAX_BYTES >> 10;
            return Err(Problem::new(format!("a regex is limited to {limit} KiB")));
        }
        let translation = |text| Translation {
            text,
            compiled: OnceLock::new(),
        };
        let (for_any_text, weight) = translate::from_python(pattern, Subject::Any)?;
        Ok(Self {
            for_plain_text: translation(translate::from_python(pattern, Subject::Plain)?.0),
            for_any_text: translation(for_any_text),
            weight,
        })
    }

    pub(crate) fn matches(&self, text: &str) -> Result<bool, Problem> {
        if text.is_ascii() && !text.ends_with('\n') {
            self.for_plain_text.matches(text)
        } else {
            self.for_any_text.matches(text)
        }
    }
}

impl Translation {
    fn matches(&self, text: &str) -> Result<bool, Problem> {
        let compiled = self.compiled.get_or_init(|| compile(&self.text));
        compiled
            .as_ref()
            .map_err(Problem::clone)?
            .is_match(text)
            .map_err(|_| backtrack_limit_problem())
    }
}

fn compile(translated: &str) -> Result<fancy_regex::Regex, Problem> {
    RegexBuilder::new(translated)
        .backtrack_limit(MAX_BACKTRACKS)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .build()
        .map_err(|error| Problem::new(format!("this regex is past a limit: {error}")))
}

fn backtrack_limit_problem() -> Problem {
    Problem::new(format!(
        "this regex backtracks past the limit of {MAX_BACKTRACKS} steps"
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn is_match(pattern: &str, text: &str) -> bool {
        Regex::new(pattern).unwrap().matches(text).unwrap()
    }

    #[test]
    fn syntax_that_rust_would_read_differently() {
        let matching = [
            (r"a$", "a\n"),
            (r"\<a\>", "<a>"),
            (r"\101\0", "A\0"),
            (r"[[a]+$", "[a"),
            (r"[a&&b]", "&"),
            (r"[[:digit:]]", ":]"),
            (r"a{,2}b{}c{x}", "aab{}c{x}"),
            (r"(?x) a [ ] b # comment", "a b"),
            (r"(?P<n>a)(?(n)b|c)(?P=n)", "aba"),
            (r"(?i)a(?-i:b)", "Ab"),
            (r"\s", "\x1c"),
            (r"a(?#note)+$", "aa"),
        ];
        for (pattern, text) in matching {
            assert!(is_match(pattern, text), "{pattern}");
        }
        for (pattern, text) in [
            (r"a\Z", "a\n"),
            (r"(?a)\w", "é"),
            ("a++a", "aa"),
            ("b", "ab"),
        ] {
            assert!(!is_match(pattern, text), "{pattern}");
        }
    }

    #[test]
    fn what_python_refuses_is_refused() {
        let patterns = r"( a) *a a** a{2,1} [a [b-a] [a--b] \p{L} \z \1 (?<n>a) (?<=a+) a(?i) ^* \";
        for pattern in patterns.split(' ') {
            assert!(Regex::new(pattern).is_err(), "{pattern}");
        }
    }

    #[test]
    fn an_anchor_alone_does_not_make_a_regex_backtrack() {
        assert!(!is_match(
            r"(\w+\.?)+\.org$",
            "web10.ams1.example.company.internal"
        ));
    }

    #[test]
    fn runaway_and_oversized_patterns_are_refused() {
        let runaway = Regex::new(r"(a*)*\1b").unwrap();
        assert!(runaway.matches(&("a".repeat(60) + "cb")).is_err());
        let enormous = Regex::new(r"((\w{999}){999}){999}").unwrap();
        assert!(enormous.matches("a").is_err());
        assert!(Regex::new(&"(".repeat(50_000)).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn escaped_text_matches_only_itself(text in r"[ -~é\n]{1,12}") {
            let escape = |c: char| if c.is_alphanumeric() { c.into() } else { format!("\\{c}") };
            let pattern = text.chars().map(escape).collect::<String>() + r"\Z";
            prop_assert!(is_match(&pattern, &text));
            prop_assert!(!is_match(&pattern, &(text + "x")));
        }
    }
}
