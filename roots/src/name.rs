//! Checking the names that come from minions and templates.

use std::path::{Component, Path};

/// `name` with no `.` part or doubled `/`. `None` if it is empty, or could lead outside a folder.
pub(crate) fn normalised(name: &str) -> Option<String> {
    let mut parts = Vec::new();
    for component in Path::new(name).components() {
        match component {
            Component::CurDir => {}
            Component::Normal(part) => parts.push(part.to_str()?),
            Component::ParentDir | Component::RootDir | Component::Prefix(_) => return None,
        }
    }
    if parts.is_empty() || name.contains('\0') {
        return None;
    }
    Some(parts.join("/"))
}

/// A folder as a setting names it, perhaps after `salt://`. The top is empty, and `None` leads outside.
pub(crate) fn folder(setting: &str) -> Option<String> {
    let name = setting.strip_prefix("salt://").unwrap_or(setting);
    match name.trim_matches('/') {
        "" | "." => Some(String::new()),
        name => normalised(name),
    }
}
