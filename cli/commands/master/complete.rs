//! What the completion scripts ask for: the ids, paths and values that could come next on a line.

use std::path::PathBuf;

use salt_rs_backends::Registry;
use salt_rs_fleet::{Fleet, FleetError};
use salt_rs_model::Config;
use salt_rs_targeting::Source;

use crate::commands::{Role, block_on, config_file};
use crate::exit::{Exit, Failure};

/// The whole words of `line`, and the one that is being typed.
pub(super) fn split(line: &str) -> (Vec<String>, String) {
    // The mark keeps an empty last word, and the quotes close one that is open.
    let closed = |quote| shlex::split(&format!("{line}_{quote}"));
    let mut words = ["", "'", "\""]
        .into_iter()
        .find_map(closed)
        .unwrap_or_default();
    let mut typed = words.pop().unwrap_or_default();
    typed.pop();
    (words, typed)
}

/// `line` ends at the cursor. Each candidate replaces the whole of its last word.
pub(super) fn run(line: &str, backends: &Registry) -> Result<Exit, Failure> {
    let (words, typed) = split(line);
    let words = Vec::from_iter(words.iter().skip(1).map(String::as_str));
    let dir = words
        .windows(2)
        .rfind(|pair| matches!(pair[0], "-c" | "--config-dir"))
        .map(|pair| pair[1]);
    let dir = dir.or(words
        .iter()
        .rev()
        .find_map(|word| word.strip_prefix("--config-dir=")));
    let config = Config::load_master(&config_file(Role::Master, dir.map(PathBuf::from))?)?;
    let drivers = super::Registered(backends);
    let fleet = Fleet::new(&config, &drivers, &())?;
    let found = block_on(tokio::runtime::Builder::new_current_thread(), async {
        Ok(candidates(&fleet, &words, &typed).await?)
    })?;
    super::print(&String::from_iter(
        found
            .into_iter()
            .filter(|word| !word.contains(salt_rs_model::terminal::obeys))
            .map(|word| word + "\n"),
    ))
}

async fn candidates(
    fleet: &Fleet<'_>,
    before: &[&str],
    typed: &str,
) -> Result<Vec<String>, FleetError> {
    let after = |mark: &[char]| typed.split_at(typed.rfind(mark).map_or(0, |at| at + 1));
    let is_value = |position: usize| {
        position > 0
            && matches!(
                before[position - 1],
                "-c" | "--config-dir" | "--where" | "--why" | "--out" | "-t"
            )
    };
    let is_first_word =
        (0..before.len()).all(|position| before[position].starts_with('-') || is_value(position));
    // What stays of the word, what is completed, and for a path its source and whether a value follows.
    let ((lead, rest), path) = match before.last().copied().unwrap_or_default() {
        _ if typed.starts_with('-') => return Ok(Vec::new()),
        "-G" | "--grain" | "-P" | "--grain-pcre" => (("", typed), Some((Source::Grains, true))),
        "-I" | "--pillar" | "-J" | "--pillar-pcre" | "--pillar-exact" => {
            (("", typed), Some((Source::Pillar, true)))
        }
        "-C" | "--compound" => {
            let (earlier, term) = after(&[' ']);
            match term.get(..2) {
                Some("G@" | "P@") => (
                    typed.split_at(earlier.len() + 2),
                    Some((Source::Grains, true)),
                ),
                Some("I@" | "J@") => (
                    typed.split_at(earlier.len() + 2),
                    Some((Source::Pillar, true)),
                ),
                _ => (after(&[' ', '@', ',']), None),
            }
        }
        "--where" if typed.starts_with("I@") => (typed.split_at(2), Some((Source::Pillar, false))),
        "--where" | "cache.summary" => (("", typed), Some((Source::Grains, false))),
        _ if typed.starts_with("fields=") => (
            after(&['=', ',']),
            Some((
                if before.contains(&"cache.pillar") {
                    Source::Pillar
                } else {
                    Source::Grains
                },
                false,
            )),
        ),
        "-L" | "--list" | "--why" | "cache.grains" | "cache.pillar" | "cache.mine"
        | "pillar.show_pillar" => (after(&[',']), None),
        "-N" | "--nodegroup" | "-S" | "--ipcidr" => return Ok(Vec::new()),
        _ if is_first_word && !is_value(before.len()) => (("", typed), None),
        _ => return Ok(Vec::new()),
    };
    let found = match path {
        Some((source, is_term)) => fleet.complete_path(source, rest, is_term).await?,
        None => fleet.complete_id(rest).await?,
    };
    Ok(found
        .into_iter()
        .map(|word| [lead, &word].concat())
        .collect())
}
