//! Comparisons that narrow a target, such as `num_cpus>=16`. They are no part of Salt's grammar.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use salt_rs_model::{Node, View, python};

use crate::error::{Place, Problem};
use crate::path::DataPath;
use crate::target::{DataTerm, Expr};
use crate::term::DataTest;
use crate::{Source, Target, TargetError, version};

const MAX_COMPARISONS: usize = 100;
const MAX_BYTES: usize = 16 << 10;
const SIGNS: [char; 5] = ['<', '>', '=', '!', '~'];
const UNITS: [(char, f64); 5] = [
    ('s', 1.0),
    ('m', 60.0),
    ('h', 3600.0),
    ('d', 86_400.0),
    ('w', 604_800.0),
];

/// Which orders of the value against the operand pass.
type Holds = fn(Ordering) -> bool;

#[derive(Debug)]
pub(crate) enum Comparison {
    Value(DataPath, Check),
    /// A test of the age of the grains' record, in seconds.
    Age(Holds, f64),
}

#[derive(Debug)]
pub(crate) enum Check {
    Presence(bool),
    /// Whether some member must equal the operand, or with `false` none may.
    Equality(bool, Operand),
    Order(Holds, Operand),
}

#[derive(Debug)]
pub(crate) struct Operand {
    text: String,
    number: Option<Number>,
}

#[derive(Clone, Copy, Debug)]
enum Number {
    Int(i128),
    Float(f64),
}

impl Target {
    /// Selects only the minions that also pass each comparison: `PATH OP VALUE`, `PATH present`,
    /// `PATH absent` or `age OP TIME`. A path is of grains, or after `I@` of pillar.
    pub fn narrowed(
        mut self,
        comparisons: &[String],
        delimiter: &str,
    ) -> Result<Self, TargetError> {
        if comparisons.is_empty() {
            return Ok(self);
        }
        let mut operands = vec![self.root];
        for text in comparisons {
            let at = |span, problem: &str| {
                Problem::new(problem)
                    .at(&Arc::from(&**text), &Place { span, via: None })
                    .in_comparison()
            };
            if text.len() > MAX_BYTES || operands.len() > MAX_COMPARISONS {
                return Err(at(
                    0..0,
                    &format!(
                        "past the limit of {MAX_COMPARISONS} comparisons, of {} KiB each",
                        MAX_BYTES >> 10
                    ),
                ));
            }
            let (source, comparison) =
                parse(text, delimiter).map_err(|(span, problem)| at(span, problem))?;
            operands.push(Expr::Data(self.data_terms.len()));
            self.data_terms.push(DataTerm {
                source,
                test: DataTest::Comparison(comparison),
                place: Place {
                    span: 0..0,
                    via: None,
                },
                text: text.trim().into(),
                word: None,
                is_from_alias: false,
                is_pattern: false,
            });
        }
        self.root = Expr::All(operands);
        self.is_expanded = true;
        Ok(self)
    }
}

/// Reads a length of time such as `90s`, `30m`, `1.5h`, `7d` or `2w`, in seconds.
pub fn parse_age(text: &str) -> Option<f64> {
    let (number, unit) = UNITS
        .into_iter()
        .find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)))?;
    number
        .trim_end()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .map(|number| number * unit)
}

fn parse(
    text: &str,
    delimiter: &str,
) -> Result<(Source, Comparison), (Range<usize>, &'static str)> {
    let end = text.trim_end().len();
    let path_before = |end: usize| {
        let written = text[..end].trim();
        let (source, path) = match written.strip_prefix("I@") {
            Some(path) => (Source::Pillar, path),
            None => (
                Source::Grains,
                written.strip_prefix("G@").unwrap_or(written),
            ),
        };
        match path {
            "" => Err((
                end..end,
                "expected the path of a grain, or I@ and one of pillar",
            )),
            _ if path.contains(" and ") || path.contains(" or ") || path.starts_with("not ") => {
                Err((
                    0..end,
                    "expected one path; 'and', 'or' and 'not' belong in the target",
                ))
            }
            _ => Ok((source, DataPath::new(path, delimiter))),
        }
    };
    let Some(start) = text.find(SIGNS) else {
        return match text[..end].rsplit_once(char::is_whitespace) {
            Some((path, word @ ("present" | "absent"))) => {
                path_before(path.len()).map(|(source, path)| {
                    (
                        source,
                        Comparison::Value(path, Check::Presence(word == "present")),
                    )
                })
            }
            _ => Err((
                end..end,
                "expected ==, !=, <, <=, >, >=, 'present' or 'absent'",
            )),
        };
    };
    let after = text[start..].trim_start_matches(SIGNS);
    let sign = start..text.len() - after.len();
    let operand = after.trim();
    let holds: Option<Holds> = match &text[sign.clone()] {
        "==" | "=" | "!=" => None,
        "<" => Some(Ordering::is_lt),
        "<=" => Some(Ordering::is_le),
        ">" => Some(Ordering::is_gt),
        ">=" => Some(Ordering::is_ge),
        _ => return Err((sign, "expected ==, !=, <, <=, > or >=")),
    };
    let (source, path) = path_before(start)?;
    let place = end - operand.len()..end;
    if text[..start].trim() == "age" {
        let holds = holds.ok_or((
            sign,
            "an age takes <, <=, > or >=; the grain of that name is G@age",
        ))?;
        let seconds =
            parse_age(operand).ok_or((place, "expected a time, such as 90s, 30m, 12h or 7d"))?;
        return Ok((source, Comparison::Age(holds, seconds)));
    }
    let unquoted = ['\'', '"']
        .into_iter()
        .find_map(|quote| operand.strip_prefix(quote)?.strip_suffix(quote));
    if unquoted.is_none() && operand.is_empty() {
        return Err((place, "expected a value; write '' for empty text"));
    }
    if unquoted.is_none()
        && (operand.contains(SIGNS) || operand.contains(" and ") || operand.contains(" or "))
    {
        return Err((
            place,
            "expected one value; repeat --where for more comparisons, or put the value in quotes",
        ));
    }
    if unquoted.is_none() && operand.contains(['*', '?', ',']) {
        return Err((
            place,
            "a comparison has no wildcards or lists; use the target for those, or put the value in quotes",
        ));
    }
    let operand = unquoted.unwrap_or(operand);
    let operand = Operand {
        text: operand.to_lowercase(),
        number: Number::parse(operand),
    };
    let check = match holds {
        None => Check::Equality(&text[sign] != "!=", operand),
        Some(holds)
            if operand.number.is_some()
                || version::is_version(&operand.text)
                    && operand
                        .text
                        .trim_start_matches(|c: char| c == 'v' || c.is_ascii_digit())
                        .starts_with('.')
                    && !operand.text.contains([' ', ',']) =>
        {
            Check::Order(holds, operand)
        }
        Some(_) => {
            return Err((
                place,
                "expected a number with no unit or comma, or a version such as 8.9",
            ));
        }
    };
    Ok((source, Comparison::Value(path, check)))
}

impl Check {
    /// A list or a map passes by any member or key. Only `absent` passes without a value.
    pub(crate) fn passes(&self, value: Option<View<'_>>) -> bool {
        let any = |passes: &dyn Fn(View<'_>) -> bool| {
            value.is_some_and(|value| crate::members(value).any(passes))
        };
        match self {
            Self::Presence(is_wanted) => value.is_some() == *is_wanted,
            Self::Equality(is_wanted, operand) => {
                value.is_some() && any(&|member| operand.equals(member)) == *is_wanted
            }
            Self::Order(holds, operand) => {
                any(&|member| operand.order_of(member).is_some_and(holds))
            }
        }
    }
}

impl Operand {
    fn equals(&self, value: View<'_>) -> bool {
        let is_numeric = |text: &str| text.chars().all(|c| c.is_ascii_digit() || c == '.');
        match value.as_str() {
            // As versions, the serial numbers 1a-01 and 1a1 would be equal.
            Some(text) if !is_numeric(text) || !is_numeric(&self.text) => {
                text.to_lowercase() == self.text
            }
            _ => self.order_of(value).map_or_else(
                || python::str(value).to_lowercase() == self.text,
                Ordering::is_eq,
            ),
        }
    }

    /// The stored type decides: a number compares as one, and text as a version.
    fn order_of(&self, value: View<'_>) -> Option<Ordering> {
        let number = match value.node() {
            Node::Int(number) => Some(Number::Int(number)),
            Node::Float(number) => Some(Number::Float(number)),
            Node::Str(text) if text.starts_with('-') || self.text.starts_with('-') => {
                Number::parse(text)
            }
            Node::Str(_) => None,
            _ => return None,
        };
        match number.zip(self.number) {
            Some((Number::Int(a), Number::Int(b))) => Some(a.cmp(&b)),
            Some((a, b)) => a.float().partial_cmp(&b.float()),
            // `1.5G` is no version of a number.
            None if number.is_some() && self.text.contains(char::is_alphabetic) => None,
            None => {
                let text = python::str(value);
                (version::is_version(&text) && version::is_version(&self.text))
                    .then(|| version::compare(&text, &self.text))
            }
        }
    }
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let float = || {
            text.parse()
                .ok()
                .filter(|number: &f64| number.is_finite())
                .map(Self::Float)
        };
        text.parse().ok().map(Self::Int).or_else(float)
    }

    fn float(self) -> f64 {
        match self {
            Self::Int(number) => number as f64,
            Self::Float(number) => number,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use salt_rs_model::{MinionId, yaml};

    use crate::{Parser, Target, TargetError, TargetKind, Verdict};

    fn narrowed(comparison: &str) -> Result<Target, TargetError> {
        Parser::default()
            .parse(TargetKind::Glob, "*")?
            .narrowed(&[comparison.into()], ":")
    }

    fn passes(comparison: &str, grains: &str) -> bool {
        let id = MinionId::new("web1").unwrap();
        let grains = yaml::load(grains).unwrap().pack().unwrap();
        narrowed(comparison)
            .unwrap()
            .verdict_on(&id, Some(grains.view()), None)
            .unwrap()
            == Verdict::Yes
    }

    #[test]
    fn the_stored_type_decides_how_values_compare() {
        let grains = "{cpus: 16, text: '9', load: 0.5, low: '-3', release: '8.10', os: Rocky, roles: [web, db], disks: {sda: {gb: 20}}, virtual: false, none: null, empty: '', age: 3, big: 9007199254740993}";
        for (yes, no) in [
            ("cpus>=16", "cpus>16"),
            (" cpus > 9 ", "cpus<9"),
            ("cpus==16.0", "cpus!=16"),
            ("cpus>1.5", "cpus>1.5G"),
            ("text<10", "text>10"),
            ("load>0.25", "load<0.25"),
            ("low<-2", "low>1"),
            ("release>8.9", "release<8.9"),
            ("release=8.10", "release==8.1"),
            ("os==rocky", "os>1"),
            ("os!='a or b'", "os<1"),
            ("roles==db", "roles!=db"),
            ("disks==sda", "disks:sda:gb>20"),
            ("virtual==False", "virtual==0"),
            ("none present", "none absent"),
            ("empty==''", "empty==0"),
            ("gpu absent", "gpu!=1"),
            ("G@age==3", "G@age>3"),
            ("big>9007199254740992", "big==9007199254740992"),
        ] {
            assert_eq!(
                (passes(yes, grains), passes(no, grains)),
                (true, false),
                "{yes}, {no}"
            );
        }
    }

    #[test]
    fn a_malformed_comparison_points_at_the_place() {
        for (text, column) in [
            ("cpus", 5),
            ("cpus=>4", 5),
            (">4", 1),
            ("cpus>", 6),
            ("cpus> many", 7),
            ("mem>8G", 5),
            ("mem>16,000", 5),
            ("os!=Rock*", 5),
            ("a>1 and b<2", 3),
            ("age>3", 5),
            ("age==1d", 4),
            ("", 1),
        ] {
            let message = narrowed(text).unwrap_err().to_string();
            assert!(
                message.starts_with(&format!("bad comparison at column {column}:")),
                "{message}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_read_or_refused(text in "([<>=! é\u{a0}1a:'-]|I@|age|absent){0,7}") {
            match narrowed(&text) {
                Ok(target) => prop_assert!(target.is_narrowed()),
                Err(error) => prop_assert!(error.to_string().ends_with('^')),
            }
        }

        #[test]
        fn whole_numbers_keep_their_order_even_as_text(a: i32, b: i32) {
            for grains in [format!("n: {a}"), format!("n: '{a}'")] {
                prop_assert_eq!(passes(&format!("n<{b}"), &grains), a < b);
                let same = format!("n=={a}");
                prop_assert!(passes(&same, &grains));
            }
        }
    }
}
