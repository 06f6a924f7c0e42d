//! How far a store is sealed. A sealed record in the store says so, and each host keeps a copy, because
//! a writer to the store could remove that record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::{SETTING, Sealed, place};
use crate::seal::{self, Keyring};
use crate::{Address, CacheBackend, CacheError, ErrorKind};

/// How long a writer goes by the last look at the mark.
const TRUST: Duration = Duration::from_mins(1);
const MIXED: &[u8] = b"\xa5mixed";
const SEALED: &[u8] = b"\xa6sealed";

/// How far a store is sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// There are no keys.
    Off,
    /// What is written is sealed, and what was there before may be plain.
    Mixed,
    /// A plain record is not accepted.
    Sealed,
}

#[derive(Default)]
pub(super) struct Knowledge {
    is_sealed: bool,
    /// When the mark was last found to fit the keys.
    checked: Option<Instant>,
    /// The mark as it was then.
    mark: Option<Bytes>,
}

impl Knowledge {
    /// Has the next write look at the mark.
    pub(super) fn doubt(&mut self) {
        self.checked = None;
    }

    /// Whether `keyring` is known to fit the store. The file of keys can change at any time.
    fn trusts(&self, keyring: Option<&Keyring>) -> bool {
        let opens = |mark: &Bytes| keyring.is_some_and(|keyring| keyring.has_key_of(mark));
        self.checked.is_some_and(|at| at.elapsed() < TRUST) && self.mark.as_ref().is_none_or(opens)
    }
}

pub(super) fn mark() -> Address {
    Address::new("salt-rs/encryption", "phase").expect("these are valid names")
}

/// Credentials that were made for Salt may have no rights on the mark's bank.
fn unless_denied<T>(outcome: Result<T, CacheError>) -> Result<Option<T>, CacheError> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Denied => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Sealed {
    /// How far the store is sealed. It fails if the keys do not fit the store.
    pub async fn phase(&self) -> Result<Phase, CacheError> {
        let marked = self.marked_phase().await?;
        Ok(match self.keyring()? {
            None => Phase::Off,
            Some(_) if self.is_known_to_be_sealed() => Phase::Sealed,
            Some(_) => marked.unwrap_or(Phase::Mixed),
        })
    }

    pub(super) async fn accepts_plain(&self) -> Result<bool, CacheError> {
        if !self.source.has_keys() {
            return Ok(true);
        }
        Ok(!self.is_known_to_be_sealed() && self.phase().await? != Phase::Sealed)
    }

    fn is_known_to_be_sealed(&self) -> bool {
        let mut known = self.known.lock();
        known.is_sealed = known.is_sealed || self.source.kept_mark().is_some();
        known.is_sealed
    }

    async fn marked_phase(&self) -> Result<Option<Phase>, CacheError> {
        let address = [mark()];
        let found = unless_denied(self.inner.fetch_many(&address).try_concat().await)?;
        let stored = found
            .into_iter()
            .flatten()
            .find_map(|(_, value)| value.ok());
        let Some(stored) = stored.filter(|stored| seal::is_sealed(stored)) else {
            return self.check_kept_mark().map(|()| None);
        };
        let opened = self.open(&address[0], stored.clone())?;
        self.known.lock().mark = Some(stored.clone());
        match opened {
            Ok(value) if value == MIXED => return Ok(Some(Phase::Mixed)),
            // A user who may only read goes by the store's mark each time.
            Ok(_) if self.source.kept_mark().as_ref() != Some(&stored) => {
                _ = self.source.keep_mark(Some(&stored));
            }
            _ => {}
        }
        self.known.lock().is_sealed = true;
        Ok(Some(Phase::Sealed))
    }

    /// Fails if the store was sealed under a key that this host no longer has.
    fn check_kept_mark(&self) -> Result<(), CacheError> {
        let Some(kept) = self.source.kept_mark() else {
            return Ok(());
        };
        if !self.keyring()?.is_some_and(|it| it.has_key_of(&kept)) {
            return Err(self.misconfigured(format!(
                "it was sealed with a key that is not in {SETTING}; \
                 if it has since been unsealed or emptied, remove {}",
                self.source.place_of_mark()
            )));
        }
        self.known.lock().mark = Some(kept);
        Ok(())
    }

    /// The keys to seal with. A writer whose keys do not fit the store would leak or hide its data.
    pub(super) async fn keys_for_writing(&self) -> Result<Option<Arc<Keyring>>, CacheError> {
        let keyring = self.keyring()?;
        if self.known.lock().trusts(keyring.as_deref()) {
            return Ok(keyring);
        }
        if let (None, Some(keyring)) = (self.marked_phase().await?, &keyring) {
            let top = unless_denied(self.inner.list(None).await)?;
            let is_sealed = self.is_known_to_be_sealed() || top.is_some_and(|top| top.is_empty());
            let value = keyring.seal(&place(&mark()), if is_sealed { SEALED } else { MIXED });
            unless_denied(self.inner.store_if(&mark(), None, value).await)?;
            self.marked_phase().await?;
        }
        self.known.lock().checked = Some(Instant::now());
        Ok(keyring)
    }

    /// Records the phase, in the store and on this host.
    pub async fn set_phase(&self, phase: Phase) -> Result<(), CacheError> {
        let value = if phase == Phase::Sealed {
            SEALED
        } else {
            MIXED
        };
        let keyring = self.keyring()?.filter(|_| phase != Phase::Off);
        let sealed = keyring.map(|keyring| keyring.seal(&place(&mark()), value));
        match &sealed {
            Some(sealed) => self.inner.store(&mark(), sealed.clone()).await?,
            None => _ = self.inner.flush(&mark()).await?,
        }
        *self.known.lock() = Knowledge::default();
        let kept = sealed.filter(|_| phase == Phase::Sealed);
        let keeping = self.source.keep_mark(kept.as_deref());
        keeping.map_err(|error| self.location().error(ErrorKind::Other, error))
    }
}
