//! The `gpg` renderer: each armoured message in a value is replaced by what it holds.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use salt_rs_model::{Map, Value};
use salt_rs_process::{self as process, Control, Options};

use crate::deadline::OutOfTime;
use crate::session::Session;

const BEGIN: &str = "-----BEGIN PGP MESSAGE-----";
const END: &str = "-----END PGP MESSAGE-----";

#[derive(Debug, thiserror::Error)]
enum GpgError {
    #[error(transparent)]
    OutOfTime(#[from] OutOfTime),
    #[error("cannot run gpg: {0}")]
    Start(#[source] io::Error),
    #[error("cannot decrypt it with the keys in {}: {last_line}", keydir.display())]
    Refused { keydir: PathBuf, last_line: String },
}

/// A message that was not decrypted.
#[derive(Debug, thiserror::Error)]
#[error("{place}{source}")]
pub(crate) struct DecryptionError {
    /// The keys that lead to the message, as in `under 'db': `.
    place: String,
    source: GpgError,
}

/// Decrypts the messages of one file. One that cannot be decrypted stays as it is.
pub(crate) struct Decryption<'a> {
    session: &'a Session,
    /// The plain text of each message so far, because an anchor repeats its messages.
    known: HashMap<String, Vec<u8>>,
    /// The keys that lead to the value at hand.
    path: Vec<Value>,
    failure: Option<DecryptionError>,
}

impl<'a> Decryption<'a> {
    pub(crate) fn new(session: &'a Session) -> Self {
        Self {
            session,
            known: HashMap::new(),
            path: Vec::new(),
            failure: None,
        }
    }

    pub(crate) fn apply(&mut self, mut value: Value) -> Value {
        self.decrypt_value(&mut value);
        value
    }

    /// The first message that was not decrypted.
    pub(crate) fn failure(self) -> Option<DecryptionError> {
        self.failure
    }

    /// Maps are changed in place, so that they keep their [identity](Map::identity).
    fn decrypt_value(&mut self, value: &mut Value) {
        match value {
            Value::Map(map) => self.decrypt_map(map),
            Value::List(items) => {
                for item in items {
                    self.decrypt_value(item);
                }
            }
            Value::Str(text) if text.contains(BEGIN) => *value = self.decrypt_text(text),
            _ => {}
        }
    }

    fn decrypt_map(&mut self, map: &mut Map) {
        for key in Vec::from_iter(map.iter().map(|(key, _)| key.clone())) {
            if let Some(value) = map.get_mut(&key) {
                self.path.push(key);
                self.decrypt_value(value);
                self.path.pop();
            }
        }
    }

    fn decrypt_text(&mut self, text: &str) -> Value {
        let mut plain = Vec::new();
        let mut rest = text;
        while let Some(start) = rest.find(BEGIN)
            && let Some(length) = rest[start..].find(END)
        {
            let (message, after) = rest[start..].split_at(length + END.len());
            plain.extend(rest[..start].bytes());
            plain.extend(self.decrypt_message(message));
            rest = after;
        }
        if rest.len() == text.len() {
            return text.into();
        }
        plain.extend(rest.bytes());
        while plain.pop_if(|byte| *byte == b'\n').is_some() {}
        String::from_utf8(plain).map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Str)
    }

    fn decrypt_message(&mut self, message: &str) -> &[u8] {
        self.known.entry(message.into()).or_insert_with(|| {
            run_gpg(message, self.session).unwrap_or_else(|source| {
                let under =
                    |key: &Value| format!("under '{}': ", key.scalar_text().unwrap_or_default());
                let place = String::from_iter(self.path.iter().map(under));
                self.failure
                    .get_or_insert(DecryptionError { place, source });
                message.into()
            })
        })
    }
}

fn run_gpg(message: &str, session: &Session) -> Result<Vec<u8>, GpgError> {
    let mut command = Command::new("gpg");
    command
        .arg("--homedir")
        .arg(&session.settings.gpg_keydir)
        .args(["--no-tty", "--batch", "--decrypt"]);
    let options = Options {
        stdin: Some(message.replace("\\n", "\n").into()),
        timeout: Some(session.deadline.time_left()?),
        merges_stderr: false,
    };
    let finished = process::run(command, options, &Control::default()).map_err(GpgError::Start)?;
    match finished.code {
        None => Err(session.deadline.error().into()),
        // gpg also fails for a signature that it cannot check, which Salt lets pass.
        Some(_) if !finished.stdout.text.is_empty() && !finished.stdout.is_cut => Ok(finished
            .stdout
            .binary
            .unwrap_or(finished.stdout.text.into())),
        Some(_) => {
            let last_line = finished.stderr.text.lines().next_back().unwrap_or_default();
            Err(GpgError::Refused {
                keydir: session.settings.gpg_keydir.clone(),
                last_line: last_line.into(),
            })
        }
    }
}
