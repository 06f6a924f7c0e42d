//! `pkg.version` for dpkg and rpm, and `service.status` for systemd.

use std::path::Path;

use salt_rs_model::{Map, Value};

use super::host::system_program;
use super::{Arguments, Call, Failure, Function, Outcome, function, reply};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "pkg.version",
        "*args",
        "The installed version of each package, or nothing.",
        versions,
    ),
    function(
        "service.status",
        "name sig?",
        "Whether a service is running.",
        status,
    ),
];

fn plain_name(given: &Value) -> Result<String, Failure> {
    let name = given
        .scalar_text()
        .ok_or_else(|| Arguments::invalid("name", "text"))?;
    if name.contains(['*', '?', '[']) {
        return Err(Failure::NeedsPython("salt-rs takes no glob here".into()));
    }
    Ok(name)
}

fn versions(call: &Call<'_>) -> Outcome {
    let version = match call.minion.grains().view().text("os_family") {
        Some("Debian") => of_dpkg,
        Some("RedHat" | "Suse") => of_rpm,
        _ => {
            return Err(Failure::NeedsPython(
                "salt-rs knows only dpkg and rpm".into(),
            ));
        }
    };
    let mut found = Vec::new();
    for name in &call.args.rest {
        found.push((name, version(call, &plain_name(name)?)?));
    }
    match &found[..] {
        [] => reply(""),
        [(_, only)] => reply(only.as_str()),
        _ => reply(Map::from_iter(found)),
    }
}

fn of_dpkg(call: &Call<'_>, name: &str) -> Result<String, Failure> {
    const FORMAT: &str = "${db:Status-Status} ${Architecture} ${Version}\n";
    let query = system_program(
        call,
        "dpkg-query",
        &["--show", "--showformat", FORMAT, "--", name],
    )?;
    // With 1, it knows no such package.
    if !matches!(query.code, Some(0 | 1)) {
        return Err(Failure::failed(format!(
            "dpkg-query failed: {}",
            query.stderr.text.trim()
        )));
    }
    let grains = call.minion.grains();
    let is_meant = |architecture| {
        name.contains(':')
            || architecture == "all"
            || grains.view().text("osarch") == Some(architecture)
    };
    let mut installed = query
        .stdout
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("installed ")?.split_once(' '));
    Ok(installed
        .find(|(architecture, _)| is_meant(architecture))
        .map_or("", |(_, version)| version)
        .into())
}

fn of_rpm(call: &Call<'_>, name: &str) -> Result<String, Failure> {
    const FORMAT: &str = "installed %|EPOCH?{%{EPOCH}:}|%{VERSION}-%{RELEASE}\n";
    let query = system_program(
        call,
        "rpm",
        &["--query", "--queryformat", FORMAT, "--", name],
    )?;
    // It also exits with 1 if the package is not installed, and then says so on stdout.
    if query.code != Some(0) && query.stderr.text.contains("error") {
        return Err(Failure::failed(format!(
            "rpm failed: {}",
            query.stderr.text.trim()
        )));
    }
    let installed = query
        .stdout
        .text
        .lines()
        .filter_map(|line| line.strip_prefix("installed "));
    Ok(Vec::from_iter(installed).join(","))
}

fn status(call: &Call<'_>) -> Outcome {
    let name = plain_name(&call.args.value("name"))?;
    if !Path::new("/run/systemd/system").is_dir() {
        return Err(Failure::NeedsPython(
            "this host does not run systemd".into(),
        ));
    }
    let query = system_program(call, "systemctl", &["is-active", "--", &name])?;
    // It prints no state if it cannot ask.
    if query.stdout.text.trim().is_empty() {
        return Err(Failure::failed(format!(
            "systemctl failed: {}",
            query.stderr.text.trim()
        )));
    }
    reply(query.code == Some(0))
}
