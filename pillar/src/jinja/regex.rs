//! Salt's filters on regexes.

use minijinja::Value;
use salt_rs_targeting::{Groups, Search};

use super::call::{Builtin, Call};
use super::values::{check_text_length, tuple};
use super::{Result, problem};

/// Compiling a regex takes about as long as this many steps.
const STEPS: u64 = 200;

pub(super) const FILTERS: &[Builtin] = &[
    ("regex_search", "txt rgx ignorecase multiline", |call| {
        groups(call, false)
    }),
    ("regex_match", "txt rgx ignorecase multiline", |call| {
        groups(call, true)
    }),
    ("regex_replace", "txt rgx val ignorecase multiline", replace),
];

fn compile(call: &Call<'_>) -> Result<Search> {
    call.state.spend(STEPS)?;
    let flags = [("ignorecase", "(?i)"), ("multiline", "(?m)")]
        .map(|(name, flag)| if call.flag(name) { flag } else { "" });
    Search::new(&(flags.concat() + call.str("rgx")?)).map_err(problem)
}

/// The groups of the first match, or the match itself if the regex has none.
pub(super) fn groups(call: &Call<'_>, is_anchored: bool) -> Result<Value> {
    let text = call.str("txt")?;
    let regex = compile(call)?;
    let found = regex.matches(text).next().transpose().map_err(problem)?;
    let found = found
        .filter(|groups| !is_anchored || groups[0].as_ref().is_some_and(|whole| whole.start == 0));
    let texts = |groups: Groups| {
        tuple(
            groups[usize::from(groups.len() > 1)..]
                .iter()
                .map(|group| group.clone().map(|range| &text[range])),
        )
    };
    Ok(found.map(texts).into())
}

fn replace(call: &Call<'_>) -> Result<Value> {
    let text = call.str("txt")?;
    let template = call.str("val")?;
    let regex = compile(call)?;
    let mut out = String::new();
    let mut copied = 0;
    for groups in regex.matches(text) {
        let groups = groups.map_err(problem)?;
        let whole = groups[0].clone().unwrap_or_default();
        out += &text[copied..whole.start];
        expand(&mut out, template, |number| {
            groups
                .get(number)
                .map(|group| group.clone().map_or("", |range| &text[range]))
        })?;
        copied = whole.end;
    }
    Ok((out + &text[copied..]).into())
}

fn expand<'a>(
    out: &mut String,
    mut template: &str,
    group: impl Fn(usize) -> Option<&'a str>,
) -> Result<()> {
    while let Some((before, escape)) = template.split_once('\\') {
        *out += before;
        let digits = escape
            .bytes()
            .take(2)
            .take_while(u8::is_ascii_digit)
            .count();
        let numbered = |digits: &str| {
            digits
                .parse()
                .ok()
                .and_then(&group)
                .ok_or_else(|| problem("the replacement names no numbered group"))
        };
        let (piece, rest) = match (
            escape
                .strip_prefix("g<")
                .and_then(|rest| rest.split_once('>')),
            escape.split_at(escape.ceil_char_boundary(1)),
        ) {
            (Some((number, rest)), _) => (numbered(number)?.into(), rest),
            _ if digits > 0 && !escape.starts_with('0') => {
                (numbered(&escape[..digits])?.into(), &escape[digits..])
            }
            (_, ("n", rest)) => ("\n".into(), rest),
            (_, ("t", rest)) => ("\t".into(), rest),
            (_, ("r", rest)) => ("\r".into(), rest),
            (_, ("\\", rest)) => ("\\".into(), rest),
            (_, (other, rest)) if other.contains(|c: char| !c.is_ascii_alphanumeric()) => {
                (format!("\\{other}"), rest)
            }
            _ => {
                return Err(problem(
                    "the replacement has an escape that salt-rs does not support",
                ));
            }
        };
        *out += &piece;
        check_text_length(out.len())?;
        template = rest;
    }
    *out += template;
    check_text_length(out.len())
}
