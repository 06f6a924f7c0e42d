//! A master that has accepted the minion, and the session with it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use salt_rs_model::Fields;
use salt_rs_wire::request::Session;

use super::LinkError;
use super::authenticator::Authenticator;
use super::settings::{LinkSettings, Master};

/// A master that has accepted the minion.
pub(crate) struct Remote {
    pub(crate) master: Arc<Master>,
    pub(super) authenticator: Arc<Authenticator>,
    pub(super) address: SocketAddr,
    /// Whether the master has shown that it is salt-rs, by offering missed jobs.
    pub(super) offers_jobs: AtomicBool,
    session: Mutex<Arc<Session>>,
    renewing: tokio::sync::Mutex<()>,
}

impl Remote {
    pub(super) fn new(
        master: Arc<Master>,
        authenticator: Arc<Authenticator>,
        address: SocketAddr,
        session: Session,
    ) -> Self {
        Self {
            master,
            authenticator,
            address,
            offers_jobs: AtomicBool::new(false),
            session: Mutex::new(session.into()),
            renewing: Default::default(),
        }
    }

    /// The masters that the minion serves at the same time as this one.
    pub(crate) fn other_masters(&self) -> impl Iterator<Item = &Arc<Master>> {
        let has_this =
            |group: &[Arc<Master>]| group.iter().any(|one| Arc::ptr_eq(one, &self.master));
        self.settings()
            .groups
            .iter()
            .filter(move |group| !has_this(group))
            .flatten()
    }

    /// Gives one of the [other masters](Self::other_masters), after signing in there unless the
    /// daemon has.
    pub(crate) async fn reach_other(&self, master: &Arc<Master>) -> Result<Arc<Self>, LinkError> {
        let known = master.signed_in.lock().upgrade();
        match known {
            Some(remote) => Ok(remote),
            None => self.authenticator.reach(master).await,
        }
    }

    /// The `settings` and the `keys` with which Python Salt can use this session. They are secrets.
    pub(crate) fn for_python(&self) -> Fields {
        let settings = Fields::new()
            .with("master", &self.master.host)
            .with("master_ip", self.address.ip().to_string())
            .with("master_port", u32::from(self.address.port()))
            .with("master_uri", format!("tcp://{}", self.address));
        Fields::new()
            .with("settings", settings)
            .with("keys", self.session().keys_for_python())
    }

    pub(super) fn session(&self) -> Arc<Session> {
        self.session.lock().clone()
    }

    /// Signs in again, unless someone else has already replaced the `stale` session.
    pub(super) async fn renew(&self, stale: &Arc<Session>) -> Result<(), LinkError> {
        let _lock = self.renewing.lock().await;
        if Arc::ptr_eq(stale, &self.session()) {
            let session = self
                .authenticator
                .sign_in(&self.master, self.address)
                .await?;
            *self.session.lock() = session.into();
        }
        Ok(())
    }

    pub(super) fn settings(&self) -> &LinkSettings {
        &self.authenticator.settings
    }
}
