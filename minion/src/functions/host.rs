//! What an operator asks any host: `disk.usage`, `status.*` and `file.file_exists`.

use std::path::PathBuf;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use salt_rs_model::{Map, Value};
use salt_rs_process::{self as process, Finished, Options};

use super::{Call, Failure, Function, Outcome, function, reply};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "disk.usage",
        "",
        "The size and the use of each file system.",
        disk_usage,
    ),
    function(
        "file.file_exists",
        "path",
        "Whether there is a regular file at a path.",
        |call| {
            let path = call.args.required_text("path")?;
            let in_home = path.strip_prefix("~/").zip(std::env::home_dir());
            match in_home {
                Some((rest, home)) => reply(home.join(rest).is_file()),
                None if path.starts_with('~') => {
                    Err(Failure::NeedsPython("salt-rs does not expand ~user".into()))
                }
                None => reply(PathBuf::from(path).is_file()),
            }
        },
    ),
    function(
        "status.loadavg",
        "",
        "The load over 1, 5 and 15 minutes.",
        |_| {
            let loads = numbers_in("/proc/loadavg")?.into_iter().map(Value::Float);
            reply(Map::from_iter(
                ["1-min", "5-min", "15-min"].into_iter().zip(loads),
            ))
        },
    ),
    function(
        "status.uptime",
        "",
        "How long the host has been up.",
        uptime,
    ),
];

/// Runs a program of the system's, in the C locale. Where there is none, Python Salt may know another.
pub(super) fn system_program(
    call: &Call<'_>,
    name: &str,
    arguments: &[&str],
) -> Result<Finished, Failure> {
    let program = process::which(name)
        .ok_or_else(|| Failure::NeedsPython(format!("this host has no {name}")))?;
    let mut command = Command::new(program);
    command.args(arguments).env("LC_ALL", "C");
    Ok(process::run(command, Options::default(), call.control)?)
}

/// The numbers that a file of the kernel's starts with.
fn numbers_in(path: &str) -> Result<Vec<f64>, Failure> {
    if !cfg!(target_os = "linux") {
        return Err(Failure::NeedsPython("salt-rs has it only on Linux".into()));
    }
    let text = fs_err::read_to_string(path)?;
    Ok(text
        .split_whitespace()
        .map_while(|word| word.parse().ok())
        .collect())
}

fn disk_usage(call: &Call<'_>) -> Outcome {
    // It exits with 1 if it cannot look at one mount, and still lists the others.
    let listing = system_program(call, "df", &["-P", "-k"])?;
    let usage = Map::from_iter(listing.stdout.text.lines().skip(1).filter_map(file_system));
    if usage.is_empty() && listing.code != Some(0) {
        return Err(Failure::failed(format!(
            "df failed: {}",
            listing.stderr.text.trim()
        )));
    }
    reply(usage)
}

/// One line of `df -P`. Both the device and the mount point may have spaces.
fn file_system(line: &str) -> Option<(String, Map)> {
    let words = Vec::from_iter(line.split_whitespace());
    let first = words
        .iter()
        .position(|word| word.bytes().all(|byte| byte.is_ascii_digit()))?;
    let (figures, mount) = words[first..].split_at_checked(4)?;
    let mut usage = Map::default().with("filesystem", words[..first].join(" "));
    usage.extend(
        ["1K-blocks", "used", "available", "capacity"]
            .into_iter()
            .zip(figures.iter().copied()),
    );
    Some((mount.join(" "), usage))
}

fn uptime(_: &Call<'_>) -> Outcome {
    let seconds = numbers_in("/proc/uptime")?
        .first()
        .map_or(0, |seconds| *seconds as i64);
    let since = Timestamp::now() - SignedDuration::from_secs(seconds);
    let number = |number: i64| Value::Int(number.into());
    let mut uptime = Map::default()
        .with("seconds", number(seconds))
        .with(
            "since_iso",
            since.strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string(),
        )
        .with("since_t", number(since.as_second()))
        .with("days", number(seconds / 86_400))
        .with(
            "time",
            format!("{}:{}", seconds % 86_400 / 3600, seconds % 3600 / 60),
        );
    if let Some(sessions) = process::probe(&["who", "-s"]) {
        // Salt counts no session as one.
        uptime.insert("users", sessions.split('\n').count());
    }
    reply(uptime)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_and_a_mount_point_may_have_spaces() {
        let (mount, usage) = file_system("map auto 100 40 60 40% /mnt/my disk").unwrap();
        assert_eq!(mount, "/mnt/my disk");
        assert_eq!(usage.at("filesystem"), Some(&"map auto".into()));
        assert_eq!(usage.at("capacity"), Some(&"40%".into()));
    }
}
