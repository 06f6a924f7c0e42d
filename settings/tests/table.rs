//! The table against itself, and against the code that reads settings.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::collections::BTreeSet;
use std::path::Path;

use salt_rs_settings::{Class, Role, class_of, names};

const SHARED: [&str; 7] = [
    "cli",
    "python/src",
    "model/src",
    "pillar/src",
    "roots/src",
    "targeting/src",
    "wire/src",
];
const OF_MASTER: [&str; 3] = ["cache/backends/src", "fleet/src", "master/src"];
const OF_MINION: [&str; 1] = ["minion/src"];

/// Each file of `folders` that handles a config or gives a name to a constant, without its
/// comments, tests and white space.
fn sources(folders: &[&str]) -> Vec<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let root = glob::Pattern::escape(root.to_str().unwrap());
    let files = folders
        .iter()
        .flat_map(|folder| glob::glob(&format!("{root}/{folder}/**/*.rs")).unwrap())
        .map(Result::unwrap)
        .filter(|path| !path.ends_with("tests.rs"));
    let code_of = |text: String| {
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let lines = lines.filter(|line| !line.trim_start().starts_with("//"));
        String::from_iter(lines.flat_map(str::split_whitespace))
    };
    files
        .map(|path| code_of(std::fs::read_to_string(path).unwrap()))
        .filter(|code| {
            ["config", "Config", ":&str="]
                .iter()
                .any(|sign| code.contains(sign))
        })
        .collect()
}

fn is_read(name: &str, code: &str) -> bool {
    let is_quoted = |text: &str| code.contains(&format!("\"{text}\""));
    // A map in YAML gives the defaults of the settings that are handed to minions.
    let is_in_map = ['{', ','].map(|before| code.contains(&format!("{before}{name}:")));
    // Redis's names are put together from a prefix and a last part.
    let is_composed = name.starts_with("cache.redis.")
        && name.rsplit_once('.').is_some_and(|(_, last)| {
            (code.contains("_prefix\"") || code.contains("cache.redis"))
                && (is_quoted(last) || code.contains(&format!("}}.{last}\"")))
        });
    // Those of git are the options of one remote, after the name of its role.
    let of_git = name
        .strip_prefix("gitfs_")
        .or(name.strip_prefix("git_pillar_"));
    let is_of_git = of_git.is_some_and(|option| code.contains("Options") && is_quoted(option));
    is_quoted(name)
        || is_composed
        || is_of_git
        || code.contains("STATE_SETTINGS") && is_in_map.contains(&true)
}

#[test]
fn a_name_has_one_class_for_each_role() {
    for role in [Role::Master, Role::Minion] {
        let mut seen = BTreeSet::new();
        for (name, class) in names(role) {
            assert!(seen.insert(name), "{name} is there twice for {role:?}");
            assert_eq!(class_of(name, role), Some(class), "{name}");
        }
    }
}

#[test]
fn what_the_table_calls_obeyed_is_read() {
    for (role, own) in [(Role::Master, &OF_MASTER[..]), (Role::Minion, &OF_MINION)] {
        let sources = sources(&[&SHARED, own].concat());
        let obeyed = names(role).filter(|(_, class)| *class == Class::Obeyed);
        let unread = obeyed.filter(|(name, _)| !sources.iter().any(|code| is_read(name, code)));
        assert_eq!(Vec::from_iter(unread), [], "{role:?}");
    }
}

#[test]
fn what_is_read_is_in_the_table_and_is_not_called_harmless() {
    let getters = "choice flag nonempty_text number seconds text texts under_root_dir value";
    let both = [Role::Master, Role::Minion];
    let readers = [
        (&OF_MASTER[..], &both[..1]),
        (&OF_MINION, &both[1..]),
        (&SHARED, &both),
    ];
    for (folders, roles) in readers {
        let mut read = BTreeSet::new();
        let sources = sources(folders);
        for code in &sources {
            for getter in getters.split(' ') {
                let call = format!("config.{getter}(\"");
                let arguments = code
                    .match_indices(&call)
                    .map(|(at, _)| &code[at + call.len()..]);
                read.extend(arguments.filter_map(|rest| rest.split('"').next()));
            }
        }
        assert!(read.len() > 10, "the search found only {read:?}");
        let is_heeded = |name, role| class_of(name, role).is_some_and(|c| c != Class::Harmless);
        read.retain(|name| !roles.iter().any(|role| is_heeded(name, *role)));
        assert_eq!(read, BTreeSet::new(), "{roles:?}");
    }
}
