//! The keys of a minion's pillar that set a Python minion to work.

use salt_rs_model::{Value, View};

use crate::review::entries;
use crate::table::IN_PILLAR;

/// Something in a pillar that a Python minion would run, and ours by itself does not.
#[derive(Debug, PartialEq, Eq)]
pub struct InPillar {
    /// The key in the pillar, such as `schedule`.
    pub key: &'static str,
    /// The words that follow "salt-rs does not support".
    pub feature: String,
    /// Whether a minion of ours that has Python Salt does run it.
    pub runs_in_python: bool,
    /// The names of the jobs, beacons or resources, without their values.
    pub entries: Vec<String>,
}

/// Each key of `pillar` that has something to run, and is not turned off.
pub fn unsupported_in_pillar(pillar: View<'_>) -> Vec<InPillar> {
    let mut found = Vec::new();
    for (key, feature, runs_in_python) in IN_PILLAR {
        let mut names = entries_under(pillar, key);
        // Salt also takes the beacons of the master's config, where `pillar_opts` shows them.
        if key == "beacons"
            && let Some(master) = pillar.get("master")
        {
            names.extend(entries_under(master, key));
        }
        if !names.is_empty() {
            let unless = if runs_in_python {
                " without Python Salt"
            } else {
                ""
            };
            found.push(InPillar {
                key,
                feature: format!("{feature}{unless}"),
                runs_in_python,
                entries: names,
            });
        }
    }
    found
}

fn entries_under(data: View<'_>, key: &str) -> Vec<String> {
    match data.get(key).map(Value::from) {
        Some(Value::Map(map)) => entries(&map),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use salt_rs_model::yaml;

    use super::*;

    #[test]
    fn only_what_would_run_is_named() {
        for (pillar, expected) in [
            ("schedule: {enabled: True, backup: {}}", "schedule backup"),
            ("schedule: {enabled: False, backup: {}}", ""),
            ("schedule: {__mine_interval: {}}", ""),
            ("{beacons: {}, schedule: daily}", ""),
            (
                "master: {beacons: {load: []}, schedule: {a: {}}}",
                "beacons load",
            ),
        ] {
            let packed = yaml::load(pillar).unwrap().pack().unwrap();
            let found = unsupported_in_pillar(packed.view()).into_iter();
            let named = found.map(|found| format!("{} {}", found.key, found.entries.join(" ")));
            assert_eq!(String::from_iter(named), expected, "{pillar}");
        }
    }
}
