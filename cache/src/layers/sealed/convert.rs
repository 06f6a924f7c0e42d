//! Rewriting stored records under the newest key, or in clear, while others write.

use bytes::Bytes;
use futures_util::TryStreamExt;

use super::phase::mark;
use super::{SETTING, Sealed, place};
use crate::seal::{self, Keyring};
use crate::{Address, CacheError, ErrorKind, Record, Swap, Timestamp, Unreadable, Version, bulk};

/// What to make of the records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conversion {
    /// Seal plain records too.
    SealAll,
    /// Leave plain records, since anybody may have put them into a store that is sealed.
    Reseal,
    /// Store them in clear.
    Unseal,
}

/// What became of one record.
#[derive(Debug)]
pub enum Converted {
    /// It has its new form.
    Rewritten,
    /// It had that form already.
    Unchanged,
    /// Another writer came first, so it must be looked at again.
    Overtaken,
    /// It is left as it is.
    Failed(Unreadable),
}

impl Sealed {
    /// Converts those of `addresses` that exist, and keeps their write times. They are all held in memory.
    ///
    /// A plain value that `is_foreign` takes for another program's is passed over.
    pub async fn convert(
        &self,
        addresses: &[Address],
        conversion: Conversion,
        is_foreign: impl Fn(&Address, &Bytes) -> bool,
    ) -> Result<Vec<(Address, Converted)>, CacheError> {
        let keyring = self.keyring()?;
        let keyring = keyring.ok_or_else(|| self.misconfigured(format!("{SETTING} is not set")))?;
        let times = bulk::times(&*self.inner, addresses).await?;
        let mut outcomes = Vec::new();
        let mut swaps = Vec::new();
        for (index, stored) in self.inner.fetch_many(addresses).try_concat().await? {
            let address = addresses[index].clone();
            let expected = Version::of(stored.as_deref().ok(), times[index]);
            let new_form = match stored {
                _ if address == mark() => continue,
                Ok(stored) if !seal::is_sealed(&stored) && is_foreign(&address, &stored) => {
                    continue;
                }
                Ok(stored) => new_form(&keyring, &address, stored, conversion),
                Err(cause) => Err(cause),
            };
            match new_form {
                Ok(Some(value)) => {
                    let time = times[index].unwrap_or_else(Timestamp::now);
                    swaps.push(Swap::write(Record::dated(address, value, time), expected));
                }
                Ok(None) => outcomes.push((address, Converted::Unchanged)),
                Err(cause) => outcomes.push((address, Converted::Failed(cause))),
            }
        }
        // A record that is too large once it is sealed must cost only itself.
        if let Err(error) = self.apply(&swaps, &mut outcomes).await {
            if error.kind() != ErrorKind::Rejected {
                return Err(error);
            }
            for one in swaps.chunks(1) {
                match self.apply(one, &mut outcomes).await {
                    Err(error) if error.kind() == ErrorKind::Rejected => {
                        let failure = Converted::Failed(Unreadable::new(error));
                        outcomes.push((one[0].address().clone(), failure));
                    }
                    outcome => outcome?,
                }
            }
        }
        Ok(outcomes)
    }

    async fn apply(
        &self,
        swaps: &[Swap],
        outcomes: &mut Vec<(Address, Converted)>,
    ) -> Result<(), CacheError> {
        for (swap, is_applied) in swaps.iter().zip(self.inner.swap_many(swaps).await?) {
            let outcome = if is_applied {
                Converted::Rewritten
            } else {
                Converted::Overtaken
            };
            outcomes.push((swap.address().clone(), outcome));
        }
        Ok(())
    }
}

/// `None` if the record is right as it is.
fn new_form(
    keyring: &Keyring,
    address: &Address,
    stored: Bytes,
    conversion: Conversion,
) -> Result<Option<Bytes>, Unreadable> {
    let is_current = keyring.is_under_newest(&stored);
    let value = match conversion {
        _ if seal::is_sealed(&stored) => keyring
            .open(&place(address), stored)
            .map_err(Unreadable::new)?,
        Conversion::SealAll => stored,
        Conversion::Reseal => return Err(Unreadable::new("it is not sealed, and the store is")),
        Conversion::Unseal => return Ok(None),
    };
    Ok(match conversion {
        Conversion::Unseal => Some(value),
        _ if is_current => None,
        _ => Some(keyring.seal(&place(address), &value)),
    })
}
