//! `key.*`.

use super::{Call, Failure, Function, Outcome, function, reply, test};
use crate::link::{MASTER_KEY_FILE, OWN_KEY_FILE, read_public};

pub(super) const FUNCTIONS: &[Function] = &[
    function(
        "key.finger",
        "hash_type?",
        "The fingerprint of the minion's key.",
        |call| finger(call, OWN_KEY_FILE),
    ),
    function(
        "key.finger_master",
        "hash_type?",
        "The fingerprint of the master's key, as the minion first met it.",
        |call| finger(call, MASTER_KEY_FILE),
    ),
];

fn finger(call: &Call<'_>, file: &str) -> Outcome {
    let path = call.minion.settings.pki_dir.join(file);
    let key = read_public(&path)?.ok_or_else(|| {
        Failure::failed(format!(
            "there is no {} until the minion has tried a master",
            path.display()
        ))
    })?;
    reply(key.fingerprint(test::hash_type(call)?))
}
