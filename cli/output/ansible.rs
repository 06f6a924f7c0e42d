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
            for member in members(value).filter_map(View::as_str) {
                let group = format!(
                    "{name}_{}",
                    member.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
                );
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
