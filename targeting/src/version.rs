//! The order of versions, in which 8.10 is above 8.9.

use std::cmp::Ordering;

const PRERELEASES: [&str; 5] = ["alpha", "beta", "dev", "pre", "rc"];

/// One part of a version. The variants are in rising order. A version that has run out of parts
/// goes on with `Zero`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Tilde,
    Prerelease(String),
    Zero,
    Word(String),
    /// A run of digits, after its length so that no number is too large to compare.
    Number(usize, &'a str),
}

pub(crate) fn is_version(text: &str) -> bool {
    without_v(text).starts_with(|c: char| c.is_ascii_digit())
}

pub(crate) fn compare(a: &str, b: &str) -> Ordering {
    let mut a = parts(a);
    let mut b = parts(b);
    loop {
        let order = match (a.next(), b.next()) {
            (None, None) => return Ordering::Equal,
            (a, b) => a.unwrap_or(Part::Zero).cmp(&b.unwrap_or(Part::Zero)),
        };
        if order.is_ne() {
            return order;
        }
    }
}

fn without_v(text: &str) -> &str {
    text.strip_prefix(['v', 'V']).unwrap_or(text)
}

/// Runs of digits and of letters. Anything else but `~` only separates them.
fn parts(text: &str) -> impl Iterator<Item = Part<'_>> {
    let mut rest = without_v(text);
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(|c: char| !c.is_ascii_alphanumeric() && c != '~');
        let first = rest.chars().next()?;
        let ends_run =
            |c: char| !c.is_ascii_alphanumeric() || c.is_ascii_digit() != first.is_ascii_digit();
        let (run, after) = rest.split_at(rest.find(ends_run).unwrap_or(rest.len()).max(1));
        rest = after;
        Some(match run.trim_start_matches('0') {
            "~" => Part::Tilde,
            "" => Part::Zero,
            digits if first.is_ascii_digit() => Part::Number(digits.len(), digits),
            word => match word.to_ascii_lowercase() {
                word if PRERELEASES.contains(&&*word) => Part::Prerelease(word),
                word => Part::Word(word),
            },
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn versions_rise_as_people_expect() {
        let rising = [
            "1.1.1",
            "1.1.1k",
            "1.1.2",
            "5.4.0-200-generic",
            "5.15",
            "5.15.0-9-generic",
            "5.15.0-91-generic",
            "8~1",
            "8",
            "8.9",
            "v8.10",
            "22.04",
            "22.10",
            "3008.0beta2",
            "3008.0rc1",
            "3008.0",
            "99999999999999999999999999999999999999999",
        ];
        for pair in rising.windows(2) {
            assert_eq!(compare(pair[0], pair[1]), Ordering::Less, "{pair:?}");
        }
        assert_eq!(compare("8", "8.0.00"), Ordering::Equal);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_order_is_total(mut texts in prop::array::uniform3("([019.~é-]|rc|k){0,5}")) {
            texts.sort_by(|a, b| compare(a, b));
            prop_assert!(compare(&texts[0], &texts[2]).is_le());
            prop_assert_eq!(compare(&texts[0], &texts[1]), compare(&texts[1], &texts[0]).reverse());
        }
    }
}
