//! Saying why an id has two keys, and what to do about it.

use salt_rs_fleet::keys::{KeyError, KeyState, KeyStore};
use salt_rs_model::{HashType, MinionId};
use salt_rs_wire::PublicKey;

const UNUSABLE: &str = "(unusable";

pub(super) fn fingerprint(text: &str, hash: HashType) -> String {
    PublicKey::from_pem(text).map_or_else(
        |error| format!("{UNUSABLE}: {error})"),
        |key| key.fingerprint(hash),
    )
}

pub(super) async fn explain(
    keys: &dyn KeyStore,
    hash: HashType,
    id: &MinionId,
) -> Result<Vec<String>, KeyError> {
    let mut lines = explain_denied(keys, hash, id).await?;
    let is_accepted = keys.get(KeyState::Accepted, id).await?.is_some();
    for state in [KeyState::Pending, KeyState::Rejected] {
        if is_accepted && keys.get(state, id).await?.is_some() {
            let state = state.name();
            let word = as_argument(id);
            lines.push(format!(
                "{id} is both accepted and {state}, so it gets no jobs."
            ));
            lines.push(format!(
                "  To keep the accepted key: salt-rs key -d {word} --only {state}"
            ));
        }
    }
    Ok(lines)
}

pub(crate) async fn explain_denied(
    keys: &dyn KeyStore,
    hash: HashType,
    id: &MinionId,
) -> Result<Vec<String>, KeyError> {
    let Some(denied) = keys.get(KeyState::Denied, id).await? else {
        return Ok(Vec::new());
    };
    let accepted = keys.get(KeyState::Accepted, id).await?;
    let pending = keys.get(KeyState::Pending, id).await?;
    let (state, first) = match (accepted, pending) {
        (Some(accepted), _) => ("accepted", accepted),
        (_, Some(pending)) => ("pending", pending),
        _ => return Ok(Vec::new()),
    };
    let first = fingerprint(&first, hash);
    let denied = fingerprint(&denied, hash);
    let word = as_argument(id);
    let remove = format!("salt-rs key -d {word} --only denied");
    let mut lines = vec![
        format!("{id} is both {state} and denied."),
        format!("  The {state} key is {first}."),
        format!("  The denied key is {denied}."),
    ];
    if first == denied {
        lines.push(format!(
            "  They are one key, so the denial means nothing. To remove it: {remove}"
        ));
    } else {
        lines.extend([
            "  Two machines use this id, or one was reinstalled. 'salt-call --local key.finger' shows a machine's key.".into(),
            format!("  To keep the {state} key: {remove}"),
        ]);
        // Each new denial replaces the last, so the command names the key that was shown.
        if !denied.starts_with(UNUSABLE) {
            lines.push(format!(
                "  To use the denied key: salt-rs key -a {word} --only denied --fingerprint {denied}"
            ));
        }
    }
    Ok(lines)
}

/// A stranger chose the id, and an operator will paste this. So it must be one word to a shell, no
/// flag to us, and a glob that matches nothing else.
fn as_argument(id: &MinionId) -> String {
    let escape = |(position, c): (usize, char)| match c {
        '*' | '?' | '[' => format!("[{c}]"),
        '-' if position == 0 => "[-]".into(),
        // Commas separate globs, and control characters are shown as `?` anyway.
        _ if c == ',' || salt_rs_model::terminal::obeys(c) => "?".into(),
        _ => c.into(),
    };
    let glob = String::from_iter(id.as_str().char_indices().map(escape));
    if glob
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    {
        glob
    } else {
        format!("'{}'", glob.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_text_in_a_suggested_command() {
        let cases = [
            ("web-1.example", "web-1.example"),
            ("*", "'[*]'"),
            ("-A", "'[-]A'"),
            ("a,b';$(x)", r"'a?b'\'';$(x)'"),
        ];
        for (id, word) in cases {
            assert_eq!(as_argument(&MinionId::new(id).unwrap()), word);
        }
    }
}
