//! `salt`: the execution functions that a template may call. None runs a command or writes a file.

mod data;
mod files;
mod matching;
mod presence;

use std::sync::Arc;

use minijinja::Value;
use salt_rs_model::{self as model, Map};
use salt_rs_targeting::{in_subnet, is_private};
use tracing::{debug, error, info, warn};

use super::call::{self, Builtin, Call};
use super::values::{self, from_data, to_data};
use super::{Globals, Result, formats, printing, problem, unsupported};

const MAX_NAME_BYTES: usize = 256;

macro_rules! log {
    ($name:literal, $level:ident) => {
        ($name, "message", |call| {
            $level!("{}: {}", call.state.name, call.text("message")?);
            Ok(true.into())
        })
    };
}

const FUNCTIONS: &[Builtin] = &[
    log!("log.debug", debug),
    log!("log.info", info),
    log!("log.warning", warn),
    log!("log.error", error),
    log!("log.critical", error),
    log!("log.exception", error),
    ("network.ip_in_subnet", "ip_addr cidr", |call| {
        let addresses = match call.value("ip_addr")? {
            one if one.as_str().is_some() => vec![one.clone()],
            many => values::items(many)?,
        };
        for address in addresses {
            let is_within = in_subnet(&printing::text(&address)?, &call.text("cidr")?);
            if is_within.ok_or_else(|| problem("it is not an IP address"))? {
                return Ok(true.into());
            }
        }
        Ok(false.into())
    }),
    ("network.is_private", "ip_addr", |call| {
        let address = call.str("ip_addr")?.parse();
        let address = address.map_err(|_| problem("it is not an IP address"))?;
        Ok(is_private(address).into())
    }),
    ("hashutil.base64_b64encode", "instr", formats::encode),
    ("hashutil.base64_b64decode", "instr", formats::decode),
    ("hashutil.md5_digest", "instr", |call| {
        formats::digest(call, "md5")
    }),
    ("hashutil.sha256_digest", "instr", |call| {
        formats::digest(call, "sha256")
    }),
    ("hashutil.sha512_digest", "instr", |call| {
        formats::digest(call, "sha512")
    }),
    ("saltutil.runner", "name arg kwarg *", runner),
];

/// `salt`, one of its modules, or a function: whatever has been named so far. Any name gives one, so
/// that calling it fails by name.
pub(super) struct Name {
    globals: Arc<Globals>,
    path: String,
}

values::opaque!(Name);

impl Name {
    pub(super) fn root(globals: &Arc<Globals>) -> Value {
        Value::from_object(Self {
            globals: globals.clone(),
            path: String::new(),
        })
    }

    fn joined(&self, part: &str) -> Self {
        let separator = if self.path.is_empty() { "" } else { "." };
        Self {
            globals: self.globals.clone(),
            path: [&self.path, separator, part].concat(),
        }
    }

    pub(super) fn child(&self, part: &str) -> Result<Value> {
        match self.path.len() + part.len() {
            ..MAX_NAME_BYTES => Ok(Value::from_object(self.joined(part))),
            _ => Err(problem(format!(
                "a name in salt is past the limit of {MAX_NAME_BYTES} bytes"
            ))),
        }
    }

    /// Python's `in`, which finds functions and not modules.
    pub(super) fn has(&self, name: &Value) -> Result<bool> {
        match values::as_text(values::defined(name)?) {
            Some(name) if self.path.is_empty() => {
                Ok(name.contains('.') && self.joined(name).exists()?)
            }
            _ => Err(problem(
                "only a name such as 'test.ping' can be looked for, and only in salt itself",
            )),
        }
    }

    /// Whether Salt would have this module or function, even if salt-rs cannot call it.
    pub(super) fn exists(&self) -> Result<bool> {
        let session = &self.globals.session;
        let is_masterless = session.request.runners.is_none();
        Ok(self.path.is_empty()
            || presence::exists(&self.path, &session.settings.config, is_masterless)?)
    }

    pub(super) fn function(&self) -> Result<&'static Builtin> {
        let path = &self.path;
        if let Some(setting) = presence::disabled_by(path, &self.globals.session.settings.config)? {
            return Err(problem(format!("salt['{path}'] is ruled out by {setting}")));
        }
        let tables = [
            FUNCTIONS,
            data::FUNCTIONS,
            files::FUNCTIONS,
            matching::FUNCTIONS,
        ];
        call::find(&tables, path).ok_or_else(|| unsupported(format!("salt['{path}'] in pillar")))
    }
}

fn runner(call: &Call<'_>) -> Result<Value> {
    let session = &call.state.globals.session;
    let runners = session
        .request
        .runners
        .as_ref()
        .ok_or_else(|| problem("saltutil.runner needs a master"))?;
    session.deadline.time_left()?;
    let given = call.optional("kwarg").map(values::entries).transpose()?;
    let mut keywords = Map::default();
    for (name, value) in given.iter().flatten().chain(&call.keywords) {
        keywords.insert(to_data(name)?, to_data(value)?);
    }
    let arguments = call
        .optional("arg")
        .map_or(Ok(model::Value::Null), to_data)?;
    let result = runners.run(call.str("name")?, arguments.members(), &keywords);
    result.map(|result| from_data(&result)).map_err(problem)
}
