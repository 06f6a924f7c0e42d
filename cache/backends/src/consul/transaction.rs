//! The steps of a Consul transaction, and what it answers.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

/// How many steps a transaction may have, before Consul 1.14.
pub(super) const MAX_OPERATIONS: usize = 64;

#[derive(Serialize)]
pub(super) struct Operation {
    #[serde(rename = "KV")]
    kv: KeyOperation,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct KeyOperation {
    verb: &'static str,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<u64>,
}

impl Operation {
    fn new(verb: &'static str, key: String, value: Option<&[u8]>, index: Option<u64>) -> Self {
        let value = value.map(|value| BASE64_STANDARD.encode(value));
        Self {
            kv: KeyOperation {
                verb,
                key,
                value,
                index,
            },
        }
    }

    pub(super) fn get(key: String) -> Self {
        Self::new("get", key, None, None)
    }

    pub(super) fn set(key: String, value: &[u8]) -> Self {
        Self::new("set", key, Some(value), None)
    }

    pub(super) fn delete(key: String) -> Self {
        Self::new("delete", key, None, None)
    }

    /// Writes `value`, or with `None` deletes, if the key still has `index`. A missing key has 0.
    pub(super) fn change_if(key: String, index: u64, value: Option<&[u8]>) -> Self {
        let verb = if value.is_some() { "cas" } else { "delete-cas" };
        Self::new(verb, key, value, Some(index))
    }

    pub(super) fn require_absent(key: String) -> Self {
        Self::new("check-not-exists", key, None, None)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Answer {
    /// The steps that failed, or null if all were applied. The field is required, so that other
    /// JSON is no answer.
    #[serde(deserialize_with = "Option::deserialize")]
    pub(super) errors: Option<Vec<Failure>>,
    pub(super) results: Option<Vec<Outcome>>,
}

#[derive(Deserialize)]
pub(super) struct Outcome {
    #[serde(rename = "KV")]
    pub(super) entry: Entry,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Entry {
    pub(super) key: String,
    /// The value in base64. It is null if it is empty, and in the outcome of a write.
    pub(super) value: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Failure {
    pub(super) op_index: usize,
    what: String,
}

impl Failure {
    pub(super) fn is_missing_key(&self) -> bool {
        self.what.ends_with("doesn't exist")
    }
}
