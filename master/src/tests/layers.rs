//! The order of the crate's modules, which keeps them free of circles.

use std::path::Path;

/// Each module may use only those before it.
const ORDER: [&str; 26] = [
    "outbox",
    "tasks",
    "timing",
    "metrics",
    "python",
    "access",
    "events",
    "presence",
    "sessions",
    "delivery",
    "keys",
    "files",
    "git",
    "minion_data",
    "auth",
    "group",
    "jobs",
    "liveness",
    "control",
    "runners",
    "pillar",
    "automation",
    "adapters",
    "command_python",
    "daemon",
    "check",
];

/// The code in a file, or in all the files under a folder, less its comments.
fn code_in(path: &Path) -> String {
    if path.is_dir() {
        let entries = path.read_dir().unwrap();
        return entries
            .map(|entry| code_in(&entry.unwrap().path()))
            .collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split_inclusive('\n');
    lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

/// The modules that `code` names after `crate::`.
fn modules_used(code: &str) -> impl Iterator<Item = &str> {
    code.split("crate::").skip(1).flat_map(|rest| {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split(';').next(),
            None => rest
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next(),
        };
        let words = paths
            .unwrap()
            .split(|c: char| !c.is_alphanumeric() && c != '_');
        words.filter(|word| ORDER.contains(word))
    })
}

#[test]
fn no_module_uses_a_later_one() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("src")
        .read_dir()
        .unwrap()
    {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "tests"].contains(&name) {
            continue;
        }
        let position = ORDER.iter().position(|known| *known == name);
        let later =
            &ORDER[position.unwrap_or_else(|| panic!("{name} has no place in ORDER")) + 1..];
        for used in modules_used(&code_in(&path)) {
            assert!(!later.contains(&used), "{name} uses {used}");
        }
    }
}
