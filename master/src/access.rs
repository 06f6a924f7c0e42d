//! Who may do what. [`Access::authorize`] is the only source of [`Permit`]s, and no job or runner
//! starts without one.

use nix::unistd::{Uid, User};
use salt_rs_fleet::{FleetError, FleetErrorKind};

/// The runners that only read, and that a render can wait for.
const TEMPLATE_RUNNERS: [&str; 4] = [
    "mine.get",
    "cache.grains",
    "manage.alived",
    "manage.present",
];

/// Who asks, as the adapter that took the request has established it.
#[derive(Clone, Debug, PartialEq)]
pub enum Principal {
    /// A user of this host.
    LocalUser {
        /// The user's id, which the kernel vouches for.
        uid: u32,
        /// Who ran `sudo` to become that user, by the caller's own account. It grants nothing.
        sudo_user: Option<String>,
    },
    /// A template in the master's own pillar.
    PillarTemplate,
}

impl Principal {
    /// The user of this process.
    pub fn this_process() -> Self {
        Self::LocalUser {
            uid: Uid::effective().as_raw(),
            sudo_user: sudo_user(),
        }
    }

    /// Who a job is recorded as coming from. As in Salt, that is `sudo_alice` under sudo.
    /// This blocks, because the name may come from a directory server.
    pub(crate) fn user_name(&self) -> String {
        match self {
            Self::LocalUser {
                sudo_user: Some(name),
                ..
            } => format!("sudo_{name}"),
            Self::LocalUser { uid, .. } => match User::from_uid(Uid::from_raw(*uid)) {
                Ok(Some(user)) => user.name,
                _ => uid.to_string(),
            },
            Self::PillarTemplate => "salt-rs".into(),
        }
    }
}

/// Who started this process through `sudo`, if anyone did.
pub(crate) fn sudo_user() -> Option<String> {
    std::env::var("SUDO_USER").ok()
}

/// What a request would do, as far as the rules care.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// Send a job to minions.
    SendJob,
    /// Call the runner of this name.
    CallRunner(&'a str),
    /// Ask the running master about its state, tell it of a change, or use its event bus.
    Administer,
}

/// A request that needs a [`Permit`].
pub trait Guarded {
    /// What the request would do.
    fn action(&self) -> Action<'_>;
}

impl Guarded for Action<'_> {
    fn action(&self) -> Action<'_> {
        *self
    }
}

/// A request that its principal may make. It holds the request, so it cannot be used for another.
#[derive(Debug)]
pub struct Permit<T> {
    principal: Principal,
    request: T,
}

impl<T> Permit<T> {
    pub(crate) fn into_parts(self) -> (Principal, T) {
        (self.principal, self.request)
    }
}

/// Why a request gets no [`Permit`].
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Forbidden {
    /// The user with this id is neither root nor the master's own.
    #[error("the user {0} is neither root nor the master's own")]
    NotAdministrator(u32),
    /// A template asked for more than it may.
    #[error("in pillar salt-rs supports the runners mine.get, cache.grains and manage.alived")]
    NotInTemplates,
}

impl From<Forbidden> for FleetError {
    fn from(error: Forbidden) -> Self {
        FleetErrorKind::Call.because(error)
    }
}

/// The access rules of one process.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    own_uid: u32,
}

impl Access {
    /// Rules under which root and this process's user may do anything.
    pub fn for_this_process() -> Self {
        Self {
            own_uid: Uid::effective().as_raw(),
        }
    }

    /// Decides whether `principal` may make `request`.
    pub fn authorize<T: Guarded>(
        &self,
        principal: &Principal,
        request: T,
    ) -> Result<Permit<T>, Forbidden> {
        match (principal, request.action()) {
            (Principal::LocalUser { uid, .. }, _) if [0, self.own_uid].contains(uid) => {}
            (Principal::LocalUser { uid, .. }, _) => return Err(Forbidden::NotAdministrator(*uid)),
            (Principal::PillarTemplate, Action::CallRunner(name))
                if TEMPLATE_RUNNERS.contains(&name) => {}
            (Principal::PillarTemplate, _) => return Err(Forbidden::NotInTemplates),
        }
        Ok(Permit {
            principal: principal.clone(),
            request,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACCESS: Access = Access { own_uid: 500 };

    fn user(uid: u32, sudo_user: &str) -> Principal {
        let sudo_user = Some(sudo_user.into());
        Principal::LocalUser { uid, sudo_user }
    }

    #[test]
    fn only_root_and_the_masters_user_are_administrators() {
        let may_send = |uid| {
            ACCESS
                .authorize(&user(uid, "root"), Action::SendJob)
                .is_ok()
        };
        assert_eq!([0, 500, 501].map(may_send), [true, true, false]);
    }

    #[test]
    fn a_template_may_only_read() {
        let may = |action| ACCESS.authorize(&Principal::PillarTemplate, action).is_ok();
        assert!(may(Action::CallRunner("mine.get")));
        assert!(!may(Action::CallRunner("cache.clear_all")));
        assert!(!may(Action::SendJob));
        assert!(!may(Action::Administer));
    }

    #[test]
    fn a_job_is_recorded_under_the_name_that_salt_gives() {
        assert_eq!(user(0, "alice").user_name(), "sudo_alice");
        let root = Principal::LocalUser {
            uid: 0,
            sudo_user: None,
        };
        assert_eq!(root.user_name(), "root");
    }
}
