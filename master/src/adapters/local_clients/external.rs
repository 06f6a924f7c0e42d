//! Passwords and tokens. Python Salt checks them, and keeps tokens in its own store, where `salt-api`
//! removes one at logout. So none is remembered here.

use std::sync::Arc;

use salt_rs_model::{Config, Fields, Packed, View};
use salt_rs_python::{Host, PythonError};

use crate::access::{Access, Principal};
use crate::python::{self, Workers};

/// A wrong password keeps its child for a second, which also bounds the rate of guesses.
const PASSWORDS_AT_ONCE: usize = 4;
const TOKENS_AT_ONCE: usize = 2;

pub(crate) struct ExternalAuth {
    access: Arc<Access>,
    passwords: Workers,
    tokens: Workers,
}

/// What a client shows.
pub(super) enum Credentials {
    Token(String),
    /// `eauth`, `username`, `password`, and perhaps `token_expire`.
    Password(Fields),
    /// A token that no store could have given, and that must not reach one.
    Malformed,
}

impl Credentials {
    pub(super) fn in_fields(fields: View<'_>) -> Option<Self> {
        match fields.get("token") {
            Some(token) => Some(Self::token(token)),
            None => fields.get("eauth").map(|_| Self::password(fields)),
        }
    }

    pub(super) fn token(token: View<'_>) -> Self {
        let is_digest = |text: &&str| {
            (32..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        token
            .as_str()
            .filter(is_digest)
            .map_or(Self::Malformed, |token| Self::Token(token.into()))
    }

    pub(super) fn password(fields: View<'_>) -> Self {
        let names = ["eauth", "username", "password", "token_expire"].into_iter();
        Self::Password(
            names
                .filter_map(|name| Some((name, fields.get(name)?)))
                .collect(),
        )
    }
}

impl ExternalAuth {
    /// `None` without the setting `external_auth`.
    pub(crate) fn new(
        config: &Config,
        host: Option<&Arc<Host>>,
        access: Arc<Access>,
    ) -> Option<Self> {
        let host = host.filter(|_| python::setting(config, "external_auth").is_some())?;
        Some(Self {
            access,
            passwords: Workers::new(host, PASSWORDS_AT_ONCE),
            tokens: Workers::new(host, TOKENS_AT_ONCE),
        })
    }

    /// The record of a token, or of a new one for a password. It is `None` if either is refused.
    pub(super) async fn token(
        &self,
        credentials: Credentials,
    ) -> Result<Option<Packed>, PythonError> {
        let function = match credentials {
            Credentials::Password(_) => "auth.log_in",
            _ => "auth.look_up",
        };
        self.ask(function, credentials).await
    }

    /// Who shows `credentials`, or `None` if they are refused.
    pub(super) async fn identify(
        &self,
        credentials: Credentials,
    ) -> Result<Option<Principal>, PythonError> {
        let user = self.ask("auth.identify", credentials).await?;
        Ok(user.and_then(|user| {
            Some(Principal::External {
                name: user.view().text("name")?.into(),
                rules: user.view().get("rules").into(),
            })
        }))
    }

    async fn ask(
        &self,
        function: &'static str,
        credentials: Credentials,
    ) -> Result<Option<Packed>, PythonError> {
        let (workers, credentials) = match credentials {
            Credentials::Token(token) => (&self.tokens, Fields::new().with("token", token)),
            Credentials::Password(fields) => (&self.passwords, fields),
            Credentials::Malformed => return Ok(None),
        };
        let access = self.access.clone();
        let call = workers.quick(function, Fields::new().with("credentials", credentials));
        let call = call.answering(move |_, user| {
            let text = |name| user.text(name).unwrap_or_default();
            let groups = user
                .get("groups")
                .and_then(View::as_list)
                .into_iter()
                .flatten();
            access.external_rules(
                text("backend"),
                text("name"),
                &Vec::from_iter(groups.filter_map(View::as_str)),
            )
        });
        let answer = workers.call(call).await?;
        Ok(Some(answer).filter(|answer| answer.view().is_truthy()))
    }
}
