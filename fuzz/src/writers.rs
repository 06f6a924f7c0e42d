//! The properties of the writers that print a stored document.

use salt_rs_model::{View, json, python, yaml};

pub const YAML_STYLES: [yaml::Style; 2] = [yaml::Style::Block(2), yaml::Style::Flow];

/// The value as YAML, with the keys of its maps in their own order.
pub fn to_yaml(value: View<'_>, style: yaml::Style) -> String {
    let mut out = Vec::new();
    yaml::write_unsorted(&mut out, value, style).expect("every document has a YAML form");
    String::from_utf8(out).expect("YAML is UTF-8")
}

/// Every writer takes every document. Compact JSON holds no control character.
pub fn check_writers(value: View<'_>) {
    for style in YAML_STYLES {
        yaml::write(&mut Vec::new(), value, style).expect("every document has a YAML form");
    }

    let style = json::Style {
        indent: None,
        sorts_keys: true,
    };
    let mut out = Vec::new();
    json::write(&mut out, value, style).expect("every document has a JSON form");
    let text = String::from_utf8(out).expect("JSON is UTF-8");
    assert!(!text.contains(char::is_control), "{text:?}");

    python::repr(value);
}
