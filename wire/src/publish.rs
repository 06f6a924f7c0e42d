//! Everything on the publish port: jobs, and how a subscriber says who it is.

use bytes::Bytes;
use salt_rs_model::{Binary, Fields, HashType, MinionId, Pack, Packed, View};

use crate::fields::Required;
use crate::request::{Session, VERSION};
use crate::{Digest, PrivateKey, SealKey, WireError};

/// The topic of jobs for every minion. With `zmq_filtering`, a minion subscribes to it and to its
/// own [`topic`].
pub const BROADCAST: &str = "broadcast";

/// The topic of one minion's jobs.
pub fn topic(id: &MinionId) -> String {
    HashType::SHA1.hex(id.as_str())
}

/// Seals and signs a job. If it has a `serial`, a minion drops it unless that is above the last one
/// under this key.
pub fn seal(
    job: &Fields,
    shared: &SealKey,
    master: &PrivateKey,
    signing: Digest,
) -> Result<Vec<u8>, WireError> {
    let load = shared.seal(None, job);
    let envelope = Fields::new()
        .with("enc", "aes")
        .with("load", Binary(&load))
        .with("sig", Binary(master.sign(signing, &load)?))
        .with("sig_algo", signing.signing_name());
    Ok(envelope.to_msgpack())
}

/// A job that has been opened.
#[derive(Debug)]
pub struct Publication {
    /// The job's fields.
    pub job: Packed,
    /// Whether the master signed the job. If not, any accepted minion could have written it.
    pub is_signed: bool,
}

/// Tells a new job from a replayed one, by its serial.
#[derive(Debug, Default)]
pub struct Serials {
    /// The digest of the shared key, and the last serial under it. A new key starts the count again.
    last: Option<(String, u64)>,
}

impl Serials {
    /// Whether a job that `session` has opened is later than all before it. One with no serial passes.
    pub fn admit(&mut self, session: &Session, job: View<'_>) -> bool {
        let Some(serial) = job.get("serial").and_then(View::as_int) else {
            return true;
        };
        let key = HashType::SHA256.hex(session.shared.to_text());
        if self
            .last
            .as_ref()
            .is_some_and(|last| last.0 == key && last.1 >= serial)
        {
            return false;
        }
        self.last = Some((key, serial));
        true
    }
}

impl Session {
    /// The message in which a subscriber on TCP says which minion it is.
    pub fn hello(&self) -> Vec<u8> {
        let load = Fields::new()
            .with("id", &self.minion.id)
            .with("tok", &self.minion.token);
        let envelope = Fields::new().with("enc", "aes").with("version", VERSION);
        envelope
            .with("load", Binary(self.shared.seal(None, &load)))
            .to_msgpack()
    }

    /// Opens a job. [`WireError::WrongKey`] means that the master has a new shared key: sign in
    /// again, and open the same message.
    pub fn read_job(&self, body: Bytes) -> Result<Publication, WireError> {
        let mut envelope = Packed::new(body)?;
        // On TCP, masters from 3007 on send it as a byte string.
        if let Some(inner) = envelope.view().as_bytes() {
            envelope = Packed::new(inner.to_vec())?;
        }
        let envelope = envelope.view();
        let load = envelope.bytes("load")?;
        let signature = envelope.bytes("sig").ok();
        if let Some(signature) = signature {
            self.master
                .key
                .verify(Digest::signing_in(envelope)?, load, signature)?;
        }
        Ok(Publication {
            job: self.shared.open(None, load)?,
            is_signed: signature.is_some(),
        })
    }
}
