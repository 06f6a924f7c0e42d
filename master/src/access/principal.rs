//! Who asks.

use std::fmt;

use nix::unistd::{Uid, User};
use salt_rs_model::{MinionId, Value};

/// Who asks, as the adapter that took the request has established it.
#[derive(Clone, Debug, PartialEq)]
pub enum Principal {
    /// A user of this host.
    LocalUser(LocalUser),
    /// A user whose password or token a backend of `external_auth` has accepted.
    External {
        /// The name that the backend knows.
        name: String,
        /// The list of the user's rules.
        rules: Value,
    },
    /// A minion that has proved its id.
    Minion(MinionId),
    /// A runner inside the master, which the caller of this name was allowed to call.
    RunnerFor(String),
    /// A template in the master's own pillar.
    PillarTemplate,
}

/// An account that the kernel or a key file vouches for.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalUser {
    uid: u32,
    account: String,
    /// Who ran `sudo` to become root or the master's user, by the caller's own word. It grants nothing.
    sudo_user: Option<String>,
}

impl LocalUser {
    /// This blocks, because the name may come from a directory server.
    pub(crate) fn look_up(uid: u32) -> Self {
        match User::from_uid(Uid::from_raw(uid)) {
            Ok(Some(user)) => Self::new(uid, user.name),
            _ => Self::new(uid, uid.to_string()),
        }
    }

    pub(crate) fn new(uid: u32, account: String) -> Self {
        Self {
            uid,
            account,
            sudo_user: None,
        }
    }

    /// Any other user could pass for somebody else with this, so there it is dropped.
    pub(crate) fn through_sudo(mut self, sudo_user: Option<String>) -> Self {
        self.sudo_user = sudo_user.filter(|_| self.is_root_or_own());
        self
    }

    pub(crate) fn uid(&self) -> u32 {
        self.uid
    }

    pub(crate) fn account(&self) -> &str {
        &self.account
    }

    pub(crate) fn sudo_user(&self) -> Option<&str> {
        self.sudo_user.as_deref()
    }

    pub(crate) fn is_root_or_own(&self) -> bool {
        [0, Uid::effective().as_raw()].contains(&self.uid)
    }
}

impl Principal {
    /// The user of this process. This blocks.
    pub fn this_process() -> Self {
        Self::LocalUser(LocalUser::look_up(Uid::effective().as_raw()).through_sudo(sudo_user()))
    }

    /// Who a job is recorded as coming from. As in Salt, that is `sudo_alice` under sudo. No account
    /// has a colon in its name, so none can pass for a minion.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::LocalUser(user) => match user.sudo_user() {
                Some(name) => format!("sudo_{name}"),
                None => user.account.clone(),
            },
            Self::Minion(id) => format!("minion:{id}"),
            Self::External { name, .. } | Self::RunnerFor(name) => name.clone(),
            Self::PillarTemplate => "salt-rs".into(),
        }
    }

    pub(crate) fn minion(&self) -> Option<&MinionId> {
        match self {
            Self::Minion(id) => Some(id),
            _ => None,
        }
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LocalUser(_) => write!(f, "the user {}", self.name()),
            Self::External { name, .. } => write!(f, "the user {name:.100} of external_auth"),
            Self::Minion(id) => write!(f, "the minion {id}"),
            Self::RunnerFor(name) => write!(f, "a runner for {name}"),
            Self::PillarTemplate => f.write_str("a template"),
        }
    }
}

/// Who started this process through `sudo`, if anyone did.
pub(crate) fn sudo_user() -> Option<String> {
    std::env::var("SUDO_USER").ok()
}
