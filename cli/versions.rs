//! `--versions-report`.

use std::ffi::OsString;

use salt_rs_model::SALT_VERSION;
use salt_rs_process::probe;

/// As in Salt, the flag outranks all else, and needs none of a command's arguments.
pub(crate) fn is_asked_for(arguments: &[OsString]) -> bool {
    let mut flags = arguments.iter().skip(1).take_while(|word| *word != "--");
    flags.any(|word| word == "--versions-report")
}

/// The layout is Salt's, because scripts look for its line `Salt: VERSION`.
pub(crate) fn report() -> String {
    let program = |name| {
        let output = probe(&[name, "--version"]).unwrap_or_default();
        let mut words = output.lines().next().unwrap_or_default().split_whitespace();
        let version = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()));
        (name, version.unwrap_or("Not Installed").to_owned())
    };
    let sections = [
        (
            "Salt Version",
            [
                ("Salt", SALT_VERSION.into()),
                ("salt-rs", env!("CARGO_PKG_VERSION").into()),
            ],
        ),
        ("Dependency Versions", ["git", "gpg"].map(program)),
        (
            "System Versions",
            [
                ("machine", std::env::consts::ARCH.into()),
                ("system", std::env::consts::OS.into()),
            ],
        ),
    ];
    let section = |(title, entries): (&str, [(&str, String); 2])| {
        let lines = entries.map(|(name, value)| format!("{name:>14}: {value}\n"));
        format!("{title}:\n{}", lines.concat())
    };
    sections.map(section).join("\n")
}
