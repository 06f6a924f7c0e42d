//! `_auth`: a minion shows its public key, and if that is accepted gets two symmetric keys.
//!
//! Signing in proves nothing about the minion. Only the holder of the private key can use the answer.

use base64::prelude::{BASE64_STANDARD, Engine};
use salt_rs_model::{Binary, Fields, HashType, MinionId, Node, Pack, Packed, View};

use crate::fields::Required;
use crate::request::{Session, VERSION};
use crate::{Algorithms, Digest, Nonce, PrivateKey, PublicKey, SealKey, WireError};

/// The size limit of a sign-in. An 8192-bit key, its token and some grains fit many times over.
const MAX_BYTES: usize = 64 << 10;

/// The key that seals jobs, which all minions share, with the master's signature of it.
#[derive(Debug)]
pub struct SharedKey {
    key: SealKey,
    proof: Vec<u8>,
}

impl SharedKey {
    /// Makes a random key, and has `master` sign it.
    pub fn generate(master: &PrivateKey) -> Result<Self, WireError> {
        let key = SealKey::generate();
        let proof = master.sign_x931(Self::digest(&key).as_bytes())?;
        Ok(Self { key, proof })
    }

    /// The key, without its signature.
    pub fn key(&self) -> &SealKey {
        &self.key
    }

    fn digest(key: &SealKey) -> String {
        HashType::SHA256.hex(key.to_text())
    }
}

/// How a master presents itself.
#[derive(Debug)]
pub struct MasterIdentity {
    /// The master's key pair.
    pub key: PrivateKey,
    /// The public key as minions have pinned it. Stock ones compare the text.
    pub public_text: String,
    /// With `master_sign_pubkey`, what vouches for `public_text`.
    pub endorsement: Option<Endorsement>,
    /// The port on which the master publishes jobs.
    pub publish_port: u16,
}

/// A second key's word for the master's, so that minions can trust several masters.
#[derive(Debug)]
pub enum Endorsement {
    /// The key that signs.
    Key(PrivateKey),
    /// A signature made elsewhere, in base64.
    Signature(String),
}

/// Why a minion gets no keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The key is not accepted yet. The minion asks again.
    Pending,
    /// The key is rejected or denied. A stock minion exits, so this never answers a temporary
    /// fault.
    Refused,
    /// The master has `max_minions` already.
    Full,
}

/// A sign-in, as the master reads it.
#[derive(Debug)]
pub struct Offer {
    /// Who the minion says it is. `None` if that cannot be an id.
    pub id: Option<MinionId>,
    /// The minion's public key, in PEM, unchecked.
    pub public_text: String,
    /// The grains that the minion shows for `autosign_grains_dir`.
    pub autosign_grains: Option<Packed>,
    algorithms: Algorithms,
    nonce: Nonce,
    challenge: Option<Vec<u8>>,
}

impl Offer {
    pub(crate) fn read(load: View<'_>, size: usize) -> Result<Self, WireError> {
        if size > MAX_BYTES {
            return Err(WireError::TooLarge(MAX_BYTES));
        }
        Ok(Self {
            id: load.text("id").and_then(|id| MinionId::new(id).ok()),
            public_text: load.parsed("pub", Some)?.into(),
            autosign_grains: load.get("autosign_grains").map(Packed::from),
            algorithms: Algorithms::named_in(load)?,
            nonce: load.parsed("nonce", Nonce::from_text)?,
            challenge: load.bytes("token").ok().map(Vec::from),
        })
    }

    /// The answer that hands `shared` and `session` to the holder of `minion`'s private half.
    pub fn accept(
        &self,
        master: &MasterIdentity,
        minion: &PublicKey,
        shared: &SharedKey,
        session: &SealKey,
    ) -> Result<Vec<u8>, WireError> {
        let Algorithms {
            encryption,
            signing,
        } = self.algorithms;
        let for_minion = |secret: &[u8]| minion.encrypt(encryption, secret).map(Binary);
        // A minion that pinned another master's key must still learn ours, to say so.
        let response = self.challenge.as_ref().and_then(|challenge| {
            for_minion(&master.key.decrypt(encryption, challenge).ok()?).ok()
        });
        let endorsement = match &master.endorsement {
            None => None,
            Some(Endorsement::Signature(signature)) => Some(signature.clone()),
            Some(Endorsement::Key(key)) => {
                Some(BASE64_STANDARD.encode(key.sign(signing, master.public_text.as_bytes())?))
            }
        };
        let answer = Fields::new()
            .with("enc", "pub")
            .with("pub_key", &master.public_text)
            .with("publish_port", master.publish_port)
            .with("aes", for_minion(shared.key.to_text().as_bytes())?)
            .with("session", for_minion(session.to_text().as_bytes())?)
            .with("sig", Binary(&shared.proof))
            .with_some("token", response)
            .with_some("pub_sig", endorsement);
        self.signed(master, answer)
    }

    /// The answer that gives no keys.
    pub fn refuse(&self, master: &MasterIdentity, why: Refusal) -> Result<Vec<u8>, WireError> {
        let answer = match why {
            Refusal::Full => Fields::new().with("ret", "full"),
            _ => Fields::new().with("ret", why == Refusal::Pending),
        };
        self.signed(master, answer)
    }

    fn signed(&self, master: &MasterIdentity, answer: Fields) -> Result<Vec<u8>, WireError> {
        let load = answer.with("nonce", self.nonce).to_msgpack();
        let signature = master.key.sign(self.algorithms.signing, &load)?;
        let envelope = Fields::new()
            .with("enc", "clear")
            .with("load", Binary(load));
        Ok(envelope.with("sig", Binary(signature)).to_msgpack())
    }
}

/// Who a minion is.
#[derive(Clone, Debug)]
pub struct MinionIdentity {
    pub(crate) id: MinionId,
    pub(crate) key: PrivateKey,
    pub(crate) algorithms: Algorithms,
    pub(crate) token: crate::request::Token,
}

impl MinionIdentity {
    /// Makes the token that goes with every request, which takes one signature.
    pub fn new(id: MinionId, key: PrivateKey, algorithms: Algorithms) -> Result<Self, WireError> {
        let token = crate::request::Token::of(&key)?;
        Ok(Self {
            id,
            key,
            algorithms,
            token,
        })
    }

    /// The minion's id.
    pub fn id(&self) -> &MinionId {
        &self.id
    }

    /// The minion's public key.
    pub fn public_key(&self) -> &PublicKey {
        self.key.public()
    }
}

/// A sign-in, as the minion makes it.
#[derive(Debug)]
pub struct Attempt<'a> {
    minion: &'a MinionIdentity,
    pinned: Option<&'a PublicKey>,
    nonce: Nonce,
    challenge: SealKey,
}

/// What came of an [`Attempt`].
#[derive(Debug)]
pub enum Outcome {
    /// The key is accepted, by a master that holds the private half of [`Session::master`].
    Accepted(Box<Session>),
    /// The key is not accepted. If no master's key is pinned, the refusal cannot be checked.
    Refused(Refusal),
    /// The master has another key than the pinned one.
    OtherMaster(Box<Introduction>),
    /// The master did not understand, in these words.
    NotUnderstood(String),
}

/// A master's public key, as it sent it.
#[derive(Clone, Debug)]
pub struct Introduction {
    /// The master's public key.
    pub key: PublicKey,
    text: String,
    endorsement: Option<Vec<u8>>,
    signing: Digest,
}

impl Introduction {
    /// Whether `signer` vouches for the key.
    pub fn is_endorsed_by(&self, signer: &PublicKey) -> bool {
        let holds = |signature| {
            signer
                .verify(self.signing, self.text.as_bytes(), signature)
                .is_ok()
        };
        self.endorsement.as_deref().is_some_and(holds)
    }
}

impl<'a> Attempt<'a> {
    /// `pinned` is the master's key, if the minion knows it.
    pub fn new(minion: &'a MinionIdentity, pinned: Option<&'a PublicKey>) -> Self {
        Self {
            minion,
            pinned,
            nonce: Nonce::generate(),
            challenge: SealKey::generate(),
        }
    }

    /// The sign-in message to send.
    pub fn request(&self, autosign_grains: Option<&Packed>) -> Result<Vec<u8>, WireError> {
        let MinionIdentity {
            id,
            key,
            algorithms,
            ..
        } = self.minion;
        let challenge = self.pinned.map(|master| {
            master.encrypt(algorithms.encryption, self.challenge.to_text().as_bytes())
        });
        let load = Fields::new()
            .with("cmd", "_auth")
            .with("id", id)
            .with("pub", key.public().to_pem().trim_end())
            .with("nonce", self.nonce)
            .with_some("token", challenge.transpose()?.map(Binary))
            .with_some("autosign_grains", autosign_grains);
        let envelope = Fields::new().with("enc", "clear").with("version", VERSION);
        Ok(envelope.with("load", algorithms.add_to(load)).to_msgpack())
    }

    /// Checks the master's answer.
    pub fn read(&self, answer: &Packed) -> Result<Outcome, WireError> {
        let answer = answer.view();
        let signing = self.minion.algorithms.signing;
        if let Some(words) = answer.as_str().or_else(|| answer.get("load")?.text("ret")) {
            return Ok(Outcome::NotUnderstood(words.chars().take(80).collect()));
        }
        let signed = answer.bytes("load")?;
        let signature = answer.bytes("sig")?;
        let load = answer.document("load")?;
        let load = load.view();
        if load.parsed("nonce", Nonce::from_text)? != self.nonce {
            return Err(WireError::WrongNonce);
        }
        if let Some(refusal) = load.get("ret") {
            if let Some(master) = self.pinned {
                master.verify(signing, signed, signature)?;
            }
            return Ok(Outcome::Refused(match refusal.node() {
                Node::Str("full") => Refusal::Full,
                _ if refusal.is_truthy() => Refusal::Pending,
                _ => Refusal::Refused,
            }));
        }
        let master = Introduction {
            key: load.parsed("pub_key", |text| PublicKey::from_pem(text).ok())?,
            text: load.parsed("pub_key", Some)?.into(),
            endorsement: load
                .text("pub_sig")
                .and_then(|s| BASE64_STANDARD.decode(s.trim()).ok()),
            signing,
        };
        master.key.verify(signing, signed, signature)?;
        match self.pinned {
            Some(pinned) if *pinned != master.key => Ok(Outcome::OtherMaster(master.into())),
            _ => Ok(Outcome::Accepted(self.session(load, master)?.into())),
        }
    }

    fn session(&self, load: View<'_>, master: Introduction) -> Result<Session, WireError> {
        let MinionIdentity {
            key, algorithms, ..
        } = self.minion;
        let secret = |name| key.decrypt(algorithms.encryption, load.bytes(name)?);
        let seal_key = |name| SealKey::from_text(&secret(name)?).ok_or(WireError::Field(name));
        let shared = seal_key("aes")?;
        master
            .key
            .verify_x931(SharedKey::digest(&shared).as_bytes(), load.bytes("sig")?)?;
        if self.pinned.is_some() && secret("token")? != self.challenge.to_text().as_bytes() {
            return Err(WireError::BadSignature);
        }
        let publish_port = load.field("publish_port")?;
        let publish_port = publish_port
            .as_int()
            .or_else(|| publish_port.as_str()?.parse().ok());
        Ok(Session {
            minion: self.minion.clone(),
            master,
            publish_port: publish_port.ok_or(WireError::Field("publish_port"))?,
            // A master that knows only version 2 sends none.
            own: load
                .get("session")
                .map(|_| seal_key("session"))
                .transpose()?,
            shared,
        })
    }
}
