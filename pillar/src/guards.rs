//! The keys of a pillar that restrict what a minion runs. They are kept when the rest is lost, since
//! Salt may well render a file that salt-rs cannot.

use salt_rs_model::{Map, Value, yaml};

use crate::jinja;

/// The guards. `minion_blackout_whitelist` only loosens a blackout, so it may be lost.
const KEYS: [&str; 3] = [
    "minion_blackout",
    "cmd_blacklist_glob",
    "cmd_whitelist_glob",
];
/// Stands for the output of a tag. It is for private use, and YAML takes it for a letter.
const GAP: char = '\u{e000}';

pub(crate) fn is_guard(key: &Value) -> bool {
    key.as_str().is_some_and(|key| KEYS.contains(&key))
}

/// The guards and the `include` that an SLS file has outside all of its tags, as far as they can be read.
pub(crate) fn written_in(source: &str) -> Map {
    let text = jinja::fixed_text(source, GAP);
    let is_gap = |line: &str| line.chars().all(|c| c == GAP || c.is_whitespace());
    let lines = Vec::from_iter(text.split_inclusive('\n').filter(|line| !is_gap(line)));
    let mut entries = Vec::<String>::new();
    for line in lines {
        match entries.last_mut() {
            Some(entry) if line.starts_with([' ', '-', '#', ']']) => *entry += line,
            // Its key is in a tag.
            None if line.starts_with(' ') => {}
            _ => entries.push(line.into()),
        }
    }
    // An alias can only be read together with the other entries.
    let loaded = load(&entries.concat()).unwrap_or_else(|| {
        let read = |entry: &String| load(entry).or_else(|| load_by_line(entry));
        entries.iter().filter_map(read).flatten().collect()
    });
    let known = |(key, value): (Value, Value)| {
        let value = without_gaps(key.as_str()?, value)?;
        Some((key, value))
    };
    loaded.into_iter().filter_map(known).collect()
}

fn load(text: &str) -> Option<Map> {
    yaml::load(text).ok()?.as_map().cloned()
}

/// The key of `entry`, with the value on its line or else each member that has a line to itself.
fn load_by_line(entry: &str) -> Option<Map> {
    let mut lines = entry.lines();
    let (key, mut value) = load(lines.next()?)?.into_iter().next()?;
    if value == Value::Null {
        let lists = lines.filter_map(|line| yaml::load(line).ok());
        let members = lists.flat_map(|list| match list {
            Value::List(members) => members,
            _ => Vec::new(),
        });
        value = members.collect();
    }
    Some(Map::from_iter([(key, value)]))
}

/// A list is made no looser than it could be. A value that is all a tag's may be false, and is left out.
fn without_gaps(key: &str, value: Value) -> Option<Value> {
    Some(match (key, value) {
        ("include", Value::List(members)) => members.into_iter().filter_map(included).collect(),
        ("cmd_blacklist_glob", Value::List(globs)) => {
            let widened = |glob: Value| match glob {
                Value::Str(glob) => Some(Value::from(glob.replace(GAP, "*"))),
                Value::Null => None,
                other => Some(other),
            };
            globs.into_iter().filter_map(widened).collect()
        }
        ("cmd_whitelist_glob", Value::List(globs)) => {
            // It fits no command, whereas an empty list would allow them all.
            let narrowed = |glob: Value| {
                if has_gap(&glob) || glob == Value::Null {
                    Value::from("")
                } else {
                    glob
                }
            };
            globs.into_iter().map(narrowed).collect()
        }
        (key, value) if KEYS.contains(&key) && !has_gap(&value) => value,
        _ => return None,
    })
}

/// A member of `include` whose name is known, less the `defaults` that are not.
fn included(member: Value) -> Option<Value> {
    if !has_gap(&member) {
        return (member != Value::Null).then_some(member);
    }
    let (name, options) = member.as_map()?.iter().next()?;
    let options = options.as_map()?;
    // Under a key, nothing is a guard.
    if has_gap(name) || options.at("key").is_some_and(Value::is_truthy) {
        return None;
    }
    let defaults = options.at("defaults").and_then(Value::as_map).cloned();
    let known = defaults
        .into_iter()
        .flatten()
        .filter(|(_, value)| !has_gap(value));
    let options = Map::default().with("defaults", Map::from_iter(known));
    Some(Map::from_iter([(name.clone(), Value::from(options))]).into())
}

fn has_gap(value: &Value) -> bool {
    match value {
        Value::Str(text) => text.contains(GAP),
        Value::List(members) => members.iter().any(has_gap),
        Value::Map(map) => map
            .iter()
            .any(|(key, value)| has_gap(key) || has_gap(value)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[track_caller]
    fn assert_written(source: &str, expected: &str) {
        assert_eq!(written_in(source), load(expected).unwrap(), "{source}");
    }

    #[test]
    fn a_blackout_holds_beside_any_tag() {
        const GUARD: &str = "minion_blackout: True";
        for tag in [
            "{% profile as 'x' %}a: 1{% endprofile %}",
            r"a: {{ '\N{BULLET}' }}",
            "a: {{ 9999999999999999999999999999999999999999999 }}",
            "{% if a ? b %}\nminion_blackout: False\n{% endif %}",
            "{% set a | f(b=1) %}\nminion_blackout: False\n{% endset %}{% set b = 1 %}",
            "{% load_yaml as a %}\nminion_blackout: False\n{% endload %}",
            "{%- for a in b %}\n{{ a }}: 1\n{% endfor -%}",
            "{% if a %}\nb:\n{% else %}\nc:\n{% endif %}\n  d: 1",
            "{% raw %}a: '{% if %}'{% endraw %}",
        ] {
            assert_written(&format!("{tag}\n{GUARD}\n"), GUARD);
            assert_written(&format!("{GUARD}\n{tag}\n"), GUARD);
        }
        assert_written(&format!("{{% with %}}\n{GUARD}\n{{% endwith %}}"), GUARD);
        assert_written("a: &on True\nb: {{ c }}\nminion_blackout: *on", GUARD);
    }

    #[test]
    fn no_blackout_is_made_up() {
        for source in [
            "minion_blackout: {{ a }}",
            "minion_blackout: {% if a %}True{% endif %}",
            "{% if a %}\nminion_blackout: True\n{% endif %}",
            "{% macro a() %}\nminion_blackout: True\n{% endmacro %}",
            "{# \nminion_blackout: True\n#}",
            "{{ a }}\n  minion_blackout: True",
        ] {
            let written = written_in(source);
            assert!(!written.iter().any(|(_, on)| on.is_truthy()), "{source}");
        }
    }

    #[test]
    fn an_include_loses_only_what_a_tag_gives() {
        for list in [
            "\n{% if a %}\n  - b\n{% endif %}\n  - guard",
            "\n  {% if a %}- b{% endif %}\n  - guard",
            "\n  - {{ 'o' }}\n  - guard\n  - a.{{ b }}",
            "\n  - b: {key: {{ c }}}\n  - guard",
            " [{% if a %}b, {% endif %}guard, {{ c }}]",
        ] {
            assert_written(&format!("include:{list}"), "include: [guard]");
        }
        assert_written(
            "include:\n- guard:\n    defaults:\n      a: 1\n      b: {{ c }}",
            "include: [guard: {defaults: {a: 1}}]",
        );
    }

    #[test]
    fn a_gap_never_loosens_a_glob() {
        for list in [
            "\n  - echo *\n  - rm /home/{{ grains.id }}",
            "\n- 'echo *'\n{% if a %}\n- b\n{% endif %}\n- 'rm /home/{% if a %}b{% endif %}'",
            " ['echo *', 'rm /home/{{ grains.id }}']",
            "\n  - echo *\n  - 'a'{{ b }}\n  - rm /home/{{ grains.id }}",
        ] {
            assert_written(
                &format!("cmd_blacklist_glob:{list}"),
                "cmd_blacklist_glob: ['echo *', 'rm /home/*']",
            );
        }
        assert_written(
            "cmd_whitelist_glob: [ls, 'rm {{ a }}']",
            "cmd_whitelist_glob: [ls, '']",
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_blackout_holds_whatever_follows(
            rest in r"(\{\{|\}\}|\{%|%\}|\{#|#\}| if | endif | raw |[é'?\\ \n:\u{a0}]){0,16}",
        ) {
            let written = written_in(&format!("minion_blackout: True\na: {rest}"));
            prop_assert_eq!(written.at("minion_blackout"), Some(&Value::from(true)));
        }
    }
}
