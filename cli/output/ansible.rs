//! A dynamic inventory for Ansible. Minions write their own grains, so none may steer the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use salt_rs_model::{Map, Node, Value, View, python};
use salt_rs_targeting::members;

use super::Top;

/// Each value of these makes a group, such as `os_Debian`.
const GROUPED: [&str; 4] = ["os", "os_family", "role", "roles"];

pub(super) fn write(out: &mut impl Write, top: Top<'_>) -> io::Result<()> {
    let hosts = match top {
        Top::Map(entries) => Vec::from_iter(
            entries
                .into_iter()
                .map(|(id, data)| (python::str(id), Some(data))),
        ),
        Top::Other(ids) => members(ids).map(|id| (python::str(id), None)).collect(),
    };
    let is_host_name = |id: &str| {
        !id.starts_with('-')
            && id
                .chars()
                .all(|c| c.is_alphanumeric() || "._-:@".contains(c))
    };
    if let Some((id, _)) = hosts.iter().find(|(id, _)| !is_host_name(id)) {
        return Err(io::Error::other(format!(
            "'{id}' is not safe as a host name; leave it out of the target"
        )));
    }
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    out.write_all(br#"{"_meta":{"hostvars":{"#)?;
    for (position, (id, data)) in hosts.iter().enumerate() {
        for (name, value) in GROUPED
            .iter()
            .filter_map(|name| Some((name, data.as_ref()?.get(name)?)))
        {
            for member in members(value).filter_map(group_text) {
                let group = Group {
                    grain: name,
                    value: member,
                };
                groups.entry(group).or_default().insert(&**id);
            }
        }
        // Under one name, a grain cannot pass for a variable such as `ansible_ssh_executable`.
        let variables = Value::from(Map::from_iter(data.map(|data| ("salt", inert(data)))));
        write!(
            out,
            "{}\n{}:",
            if position > 0 { "," } else { "" },
            serde_json::to_string(id)?
        )?;
        serde_json::to_writer(&mut *out, &variables)?;
    }
    out.write_all(b"}}")?;
    let mut groups = named(groups);
    groups.insert(
        "salt_minions".into(),
        hosts.iter().map(|(id, _)| &**id).collect(),
    );
    for (name, ids) in groups {
        write!(
            out,
            ",\n\"{name}\":{{\"hosts\":{}}}",
            serde_json::to_string(&ids)?
        )?;
    }
    out.write_all(b"}")
}

/// The minions that have one value of one grain.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    grain: &'static str,
    value: String,
}

impl Group {
    /// Its name, with `replace` for each character that Ansible does not allow in one.
    fn name(&self, replace: impl Fn(char) -> String) -> String {
        let spell = |c: char| {
            if c.is_ascii_alphanumeric() {
                c.into()
            } else {
                replace(c)
            }
        };
        format!(
            "{}_{}",
            self.grain,
            String::from_iter(self.value.chars().map(spell))
        )
    }

    fn is_spelled_out(&self) -> bool {
        (self.value.chars()).all(|c| c.is_ascii_alphanumeric() || c == '_')
    }
}

fn group_text(member: View<'_>) -> Option<String> {
    let is_number = matches!(member.node(), Node::Int(_) | Node::Float(_) | Node::Bool(_));
    (is_number || member.as_str().is_some()).then(|| python::str(member).into())
}

/// Gives no two groups one name. Where `_` for each odd character would, a value that has none keeps
/// the name, and the others spell theirs by code point: `c++` is `c_u2b_u2b`.
fn named<T>(groups: BTreeMap<Group, T>) -> BTreeMap<String, T> {
    let mut by_plain_name = BTreeMap::<_, Vec<_>>::new();
    for (group, hosts) in groups {
        by_plain_name
            .entry(group.name(|_| "_".into()))
            .or_default()
            .push((group, hosts));
    }
    let mut named = BTreeMap::new();
    let mut ambiguous = Vec::new();
    for (name, mut rivals) in by_plain_name {
        // The last, so that `os_family_Debian` is of `os_family` and never of `os`.
        let keeper = rivals
            .iter()
            .rposition(|(group, _)| rivals.len() == 1 || group.is_spelled_out());
        named.extend(keeper.map(|position| (name, rivals.remove(position).1)));
        ambiguous.extend(rivals);
    }
    for (group, hosts) in ambiguous {
        let mut name = group.name(|c| format!("_u{:x}", u32::from(c)));
        while named.contains_key(&name) {
            name.push('_');
        }
        named.insert(name, hosts);
    }
    named
}

fn is_template(text: &str) -> bool {
    ["{{", "{%", "{#", "#jinja2:"]
        .iter()
        .any(|mark| text.contains(mark))
}

/// Marks the text that Ansible would evaluate, and leaves out the keys that it would.
fn inert(value: View<'_>) -> Value {
    match value.node() {
        Node::Map(entries) => {
            let entries = entries.map(|(key, inner)| (python::str(key), inner));
            let kept =
                entries.filter(|(key, _)| !key.starts_with("__ansible") && !is_template(key));
            Map::from_iter(kept.map(|(key, inner)| (key.into_owned(), inert(inner)))).into()
        }
        Node::List(items) => items.map(inert).collect(),
        Node::Null | Node::Bool(_) | Node::Int(_) | Node::Float(_) => value.into(),
        _ => match python::str(value).into_owned() {
            text if is_template(&text) => Map::default().with("__ansible_unsafe", text).into(),
            text => text.into(),
        },
    }
}
