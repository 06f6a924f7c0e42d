//! Signing in, deciding whether to trust a master, and saying what to do when either fails.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use salt_rs_model::{ConfigError, Fields, Pack, Packed};
use salt_rs_wire::request::Session;
use salt_rs_wire::sign_in::{Attempt, Introduction, MinionIdentity, Outcome, Refusal};
use salt_rs_wire::{PublicKey, Role, WireError};
use tokio::time::timeout;

use super::LinkError;
use super::connection::Connection;
use super::key_settings::KeySettings;
use super::keys::{self, MASTER_KEY_FILE};
use super::remote::Remote;
use super::settings::{LinkSettings, Master};
use crate::MinionError;
use crate::blocking::blocking;
use crate::error::Unavailable;
use crate::state::Minion;

pub(crate) struct Authenticator {
    pub(crate) settings: LinkSettings,
    pub(super) minion: Arc<Minion>,
    identity: MinionIdentity,
    pin_file: PathBuf,
    keys: KeySettings,
}

impl Authenticator {
    /// Reads the settings and the minion's key, and makes the key if there is none. This blocks.
    pub(crate) fn new(minion: Arc<Minion>) -> Result<Arc<Self>, MinionError> {
        let config = &minion.config;
        let pki_dir = &minion.settings.pki_dir;
        let settings = LinkSettings::of(&minion)?;
        let key_settings = KeySettings::from_config(config, pki_dir)?;
        let key = keys::own_key(pki_dir, key_settings.bits).map_err(Unavailable::OwnKey)?;
        let identity =
            MinionIdentity::new(minion.settled_id().clone(), key, key_settings.algorithms);
        Ok(Arc::new(Self {
            identity: identity
                .map_err(|error| Unavailable::OwnKey(std::io::Error::other(error)))?,
            pin_file: pki_dir.join(MASTER_KEY_FILE),
            keys: key_settings,
            settings,
            minion,
        }))
    }

    /// What [`new`](Self::new) would say of the settings. It writes nothing.
    pub(crate) fn problems_in(minion: &Minion) -> impl Iterator<Item = ConfigError> {
        let of_keys = KeySettings::from_config(&minion.config, &minion.settings.pki_dir);
        [LinkSettings::of(minion).err(), of_keys.err()]
            .into_iter()
            .flatten()
    }

    /// Looks the master's name up afresh, and signs in at the first address that answers.
    pub(crate) async fn reach(
        self: &Arc<Self>,
        master: &Arc<Master>,
    ) -> Result<Arc<Remote>, LinkError> {
        let time_limit = self.settings.sign_in_timeout;
        let lookup = timeout(
            time_limit,
            tokio::net::lookup_host((master.host.as_str(), master.port)),
        )
        .await;
        let mut addresses = Vec::from_iter(lookup.map_err(|_| LinkError::DnsTimeout)??);
        addresses.sort_by_key(|address| address.is_ipv6() != self.settings.prefers_ipv6);
        let mut first_error = None;
        for address in addresses {
            match self.sign_in(master, address).await {
                Ok(session) => {
                    let remote =
                        Arc::new(Remote::new(master.clone(), self.clone(), address, session));
                    *master.signed_in.lock() = Arc::downgrade(&remote);
                    return Ok(remote);
                }
                Err(error @ LinkError::SignIn(_)) => return Err(error),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(LinkError::Closed))
    }

    pub(super) async fn sign_in(
        self: &Arc<Self>,
        master: &Master,
        address: SocketAddr,
    ) -> Result<Session, LinkError> {
        let mut connection = Connection::open(address, Role::Requester, &self.settings).await?;
        let this = self.clone();
        let pinned = blocking(move || this.pinned()).await?;
        let this = self.clone();
        let grains = blocking(move || this.shown_grains()).await;
        // A signer may vouch for any key, so then none is expected.
        let attempt = Attempt::new(
            &self.identity,
            pinned.as_ref().filter(|_| self.keys.signer.is_none()),
        );
        let request = attempt.request(grains.as_ref())?;
        let answer = connection
            .exchange(&request, self.settings.sign_in_timeout)
            .await?;
        let problem = match (attempt.read(&answer), &pinned) {
            (Ok(Outcome::Accepted(session)), _) => {
                self.trust(master, session.master())?;
                return Ok(*session);
            }
            (Ok(Outcome::Refused(refusal)), _) => self.refusal(master, refusal),
            (Ok(Outcome::OtherMaster(other)), Some(pinned)) => {
                self.changed_key(master, pinned, Some(&other.key))
            }
            (Err(WireError::BadSignature), Some(pinned)) => self.changed_key(master, pinned, None),
            (Ok(Outcome::NotUnderstood(answer)), _) => {
                let master = master.to_string();
                Unavailable::NotUnderstood { master, answer }.into()
            }
            (Ok(Outcome::OtherMaster(_)), None) => return Err(WireError::Field("ret").into()),
            (Err(error), _) => return Err(error.into()),
        };
        Err(problem.into())
    }

    /// The master's key as the minion first met it. The file is read each time, so that removing it
    /// takes no restart.
    fn pinned(&self) -> Result<Option<PublicKey>, MinionError> {
        Ok(keys::read_public(&self.pin_file).map_err(Unavailable::ReadMasterKey)?)
    }

    fn shown_grains(&self) -> Option<Packed> {
        if self.keys.autosign_grains.is_empty() {
            return None;
        }
        let grains = self.minion.grains();
        Fields::from_iter(
            self.keys
                .autosign_grains
                .iter()
                .map(|name| (name, grains.view().get(name))),
        )
        .packed()
        .ok()
    }

    fn trust(&self, master: &Master, offered: &Introduction) -> Result<(), MinionError> {
        // It is read again, because another master may have answered in the meantime.
        let pinned = self.pinned()?;
        if let Some(pinned) = pinned
            .as_ref()
            .filter(|pinned| self.keys.signer.is_none() && **pinned != offered.key)
        {
            return Err(self.changed_key(master, pinned, Some(&offered.key)));
        }
        let finger = self.finger(&offered.key);
        let is_pinned = pinned.as_ref() == Some(&offered.key);
        if let Some(expected) = self
            .keys
            .master_finger
            .as_ref()
            .filter(|expected| !expected.trim().eq_ignore_ascii_case(&finger))
        {
            return Err(MinionError::Untrusted(format!(
                "the master at {master} has the key {finger}, and master_finger is {expected}. If it is the right master, \
                 set master_finger to what 'salt-rs key -F' shows there for master.pub, and restart the minion"
            )));
        }
        if let Some(signer) = self
            .keys
            .signer
            .as_ref()
            .filter(|_| self.keys.always_checks_signer || !is_pinned)
            && !offered.is_endorsed_by(signer)
        {
            return Err(MinionError::Untrusted(format!(
                "the master at {master} has the key {finger}, which is not signed by {} (verify_master_pubkey_sign). \
                 Set 'master_sign_pubkey: True' there, with that signing key",
                self.finger(signer)
            )));
        }
        if !is_pinned {
            keys::write_public(&self.pin_file, &offered.key).map_err(Unavailable::SaveMasterKey)?;
        }
        Ok(())
    }

    fn refusal(&self, master: &Master, refusal: Refusal) -> MinionError {
        let id = self.identity.id();
        let finger = self.finger(self.identity.public_key());
        let word = shlex::try_quote(id.as_str()).unwrap_or_default();
        match refusal {
            Refusal::Pending => MinionError::Pending(format!(
                "the master at {master} has not accepted the key of {id} yet. If 'salt-rs key -f {word}' there \
                 shows {finger}, run 'salt-rs key -a {word}'"
            )),
            Refusal::Refused => MinionError::Refused(format!(
                "the master at {master} refuses the key of {id}: it is rejected, or another key is known under that id. \
                 This one is {finger}. Compare with 'salt-rs key -f {word}' there, and to let it in run \
                 'salt-rs key -a {word} --include-rejected --include-denied'"
            )),
            Refusal::Full => {
                let master = master.to_string();
                Unavailable::MasterFull { master }.into()
            }
        }
    }

    /// The error for a master whose key is not the pinned one. `offered` may be unknown, because a
    /// master shows its key only to minions that it accepts.
    fn changed_key(
        &self,
        master: &Master,
        pinned: &PublicKey,
        offered: Option<&PublicKey>,
    ) -> MinionError {
        let now = offered.map_or_else(|| "another".into(), |key| self.finger(key));
        let hint = match self.settings.groups.iter().flatten().nth(1) {
            Some(_) => " Several masters need one key, or verify_master_pubkey_sign.",
            None => "",
        };
        let file = self.pin_file.display().to_string();
        let remove = if cfg!(windows) {
            format!("del \"{file}\"")
        } else {
            format!("rm {}", shlex::try_quote(&file).unwrap_or_default())
        };
        MinionError::Untrusted(format!(
            "the key of the master at {master} has changed: it was {}, and is now {now}.{hint} If that is expected, and \
             'salt-rs key -F' there agrees, run this here: {remove}",
            self.finger(pinned)
        ))
    }

    fn finger(&self, key: &PublicKey) -> String {
        key.fingerprint(self.minion.settings.hash)
    }

    /// Whether a refusal should end the attempts to sign in. Without a signer, a refusal is checked
    /// against the pinned key. With a signer it could be forged.
    pub(super) fn trusts_refusals(&self) -> bool {
        self.keys.signer.is_none() && !self.settings.retries_when_refused
    }
}
