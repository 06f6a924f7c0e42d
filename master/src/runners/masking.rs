//! Keeping credentials out of the events of runners and wheel functions.

use salt_rs_model::{Map, Value};

const MASK: &str = "**********";

/// Whether a setting or a keyword of this name holds a credential.
pub(super) fn is_secret(name: &str) -> bool {
    let mut words = name.split(['_', '.', ':', '-']);
    // Such a URL can have a password in several places.
    name == "cache.postgres.url"
        || words.any(|word| {
            matches!(
                word,
                "pass"
                    | "passphrase"
                    | "passwd"
                    | "password"
                    | "bindpw"
                    | "priv"
                    | "secret"
                    | "sharedsecret"
                    | "token"
            )
        })
}

/// `value`, less what is under the name of a credential, and less the logins in URLs.
pub(super) fn masked(value: Value) -> Value {
    match value {
        Value::Map(map) => {
            let entry = |(name, value): (Value, Value)| match name.as_str() {
                Some(text) if is_secret(text) && value.is_truthy() => (name, MASK.into()),
                _ => (masked(name), masked(value)),
            };
            Map::from_iter(map.into_iter().map(entry)).into()
        }
        Value::List(members) => members.into_iter().map(masked).collect(),
        Value::Str(text) => without_login(&text).unwrap_or(text).into(),
        other => other,
    }
}

pub(super) fn mask() -> Value {
    MASK.into()
}

fn without_login(text: &str) -> Option<String> {
    let (scheme, rest) = text.split_once("://")?;
    let at = rest.split('/').next()?.rfind('@')?;
    Some(format!("{scheme}://{MASK}{}", &rest[at..]))
}

#[cfg(test)]
mod tests {
    use salt_rs_model::yaml;

    use super::*;

    #[test]
    fn passwords_are_masked_by_name_and_in_urls() {
        let load = |text: &str| yaml::load(&text.replace("MASK", MASK)).unwrap();
        assert_eq!(
            masked(load(
                "{cache.postgres.url: 'postgres://h?password=e', consul.token: a, passive: b, r: ['https://u:c@h/x': [password: d]], key_pass: ''}"
            )),
            load(
                "{cache.postgres.url: 'MASK', consul.token: 'MASK', passive: b, r: ['https://MASK@h/x': [password: 'MASK']], key_pass: ''}"
            )
        );
    }
}
