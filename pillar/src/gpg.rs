//! The `gpg` renderer: each armoured message in a value is replaced by what it holds.

use std::collections::HashMap;
use std::process::Command;

use salt_rs_model::{Map, Value};
use salt_rs_process::{self as process, Control, Options};

use crate::compiler::Session;

const BEGIN: &str = "-----BEGIN PGP MESSAGE-----";
const END: &str = "-----END PGP MESSAGE-----";

/// The messages of one file. One that cannot be decrypted stays as it is.
pub(crate) struct Decryption<'a> {
    session: &'a Session,
    /// An anchor repeats its messages.
    known: HashMap<String, Vec<u8>>,
    /// The keys that lead to the value at hand.
    path: Vec<Value>,
    failure: Option<String>,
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
        self.within(&mut value);
        value
    }

    /// The place of the first message that was not decrypted, and why.
    pub(crate) fn failure(self) -> Option<String> {
        self.failure
    }

    /// Maps are changed in place, so that they keep their [identity](Map::identity).
    fn within(&mut self, value: &mut Value) {
        match value {
            Value::Map(map) => self.within_map(map),
            Value::List(items) => items.iter_mut().for_each(|item| self.within(item)),
            Value::Str(text) if text.contains(BEGIN) => *value = self.text(text),
            _ => {}
        }
    }

    fn within_map(&mut self, map: &mut Map) {
        for key in Vec::from_iter(map.iter().map(|(key, _)| key.clone())) {
            if let Some(value) = map.get_mut(&key) {
                self.path.push(key);
                self.within(value);
                self.path.pop();
            }
        }
    }

    fn text(&mut self, text: &str) -> Value {
        let mut plain = Vec::new();
        let mut rest = text;
        while let Some(start) = rest.find(BEGIN)
            && let Some(length) = rest[start..].find(END)
        {
            let (message, after) = rest[start..].split_at(length + END.len());
            plain.extend(rest[..start].bytes());
            plain.extend(self.message(message));
            rest = after;
        }
        if rest.len() == text.len() {
            return text.into();
        }
        plain.extend(rest.bytes());
        while plain.pop_if(|byte| *byte == b'\n').is_some() {}
        String::from_utf8(plain).map_or_else(|binary| Value::Bytes(binary.into_bytes()), Value::Str)
    }

    fn message(&mut self, message: &str) -> &[u8] {
        self.known.entry(message.into()).or_insert_with(|| {
            run_gpg(message, self.session).unwrap_or_else(|why| {
                let under =
                    |key: &Value| format!("under '{}': ", key.scalar_text().unwrap_or_default());
                let place = String::from_iter(self.path.iter().map(under));
                self.failure.get_or_insert(place + &why);
                message.into()
            })
        })
    }
}

fn run_gpg(message: &str, session: &Session) -> Result<Vec<u8>, String> {
    let mut command = Command::new("gpg");
    command
        .arg("--homedir")
        .arg(&session.settings.gpg_keydir)
        .args(["--no-tty", "--batch", "--decrypt"]);
    let options = Options {
        stdin: Some(message.replace("\\n", "\n").into()),
        timeout: Some(session.time_left()?),
        merges_stderr: false,
    };
    let finished = process::run(command, options, &Control::default())
        .map_err(|error| format!("cannot run gpg: {error}"))?;
    match finished.code {
        None => Err(session.out_of_time()),
        // It also fails for a signature that it cannot check, which Salt lets pass.
        Some(_) if !finished.stdout.text.is_empty() && !finished.stdout.is_cut => Ok(finished
            .stdout
            .binary
            .unwrap_or(finished.stdout.text.into())),
        Some(_) => {
            let dir = session.settings.gpg_keydir.display();
            let said = finished.stderr.text.lines().next_back().unwrap_or_default();
            Err(format!("cannot decrypt it with the keys in {dir}: {said}"))
        }
    }
}
