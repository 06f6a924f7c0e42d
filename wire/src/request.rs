//! Everything on the request port: the envelope, sealed requests, and their answers.

use std::fmt;

use bytes::Bytes;
use salt_rs_model::{Binary, Fields, MinionId, Pack, Packed, View};
use subtle::ConstantTimeEq;

use crate::fields::Required;
use crate::sign_in::{Introduction, MinionIdentity, Offer};
use crate::{Algorithms, Nonce, PrivateKey, PublicKey, SealKey, WireError};

/// The current envelope, with a session key for each minion.
pub const VERSION: u32 = 3;

/// salt-rs's own request, for the jobs that are still awaited from a minion, less those that it
/// lists as `started`. The answer is `{jobs: […]}`, and from Python Salt `{}`.
pub const MISSED_JOBS: &str = "_missed_jobs";

/// The field of a return that names the master that sent the job, if the minion has since moved on.
pub const SENT_BY: &str = "sent_by_master";

/// A minion's signature of a fixed text. It never changes, so whoever has it can pose as the minion.
#[derive(Clone)]
pub struct Token(Vec<u8>);

impl Token {
    const SIGNED: &[u8] = b"salt";

    pub(crate) fn of(key: &PrivateKey) -> Result<Self, WireError> {
        key.sign_x931(Self::SIGNED).map(Self)
    }

    pub(crate) fn in_load(load: View<'_>) -> Result<Self, WireError> {
        Ok(Self(load.bytes("tok")?.into()))
    }

    /// Whether the private half of `key` made it.
    pub fn is_from(&self, key: &PublicKey) -> bool {
        key.verify_x931(Self::SIGNED, &self.0).is_ok()
    }
}

impl PartialEq for Token {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Pack for Token {
    fn pack_into(&self, out: &mut Vec<u8>) {
        Binary(&self.0).pack_into(out);
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// A message on the request port, as the master reads it.
#[derive(Debug)]
pub enum Envelope {
    /// A sign-in.
    SignIn(Offer),
    /// The load of any other command in the clear.
    Clear(Packed),
    /// A request that claims to be from a minion that has signed in.
    Sealed(Sealed),
}

impl Envelope {
    /// Reads a message, and gives its version too.
    pub fn read(body: Bytes) -> Result<(u32, Self), WireError> {
        let message = Packed::new(body)?;
        let view = message.view();
        let version = view.get("version").and_then(View::as_int).unwrap_or(0);
        let load = view.field("load")?;
        let envelope = match view.parsed("enc", Some)? {
            "clear" if load.text("cmd") == Some("_auth") => {
                Self::SignIn(Offer::read(load, message.as_bytes().len())?)
            }
            "clear" => Self::Clear(message.share(load)),
            "aes" => Self::Sealed(Sealed {
                sender: (version >= VERSION).then(|| id_in(view)).transpose()?,
                algorithms: Algorithms::named_in(view)?,
                load: message.clone().into_bytes().slice_ref(view.bytes("load")?),
            }),
            _ => return Err(WireError::Field("enc")),
        };
        Ok((version, envelope))
    }

    /// The answer to a clear command that is not served.
    pub fn unknown_command() -> Vec<u8> {
        Fields::new().to_msgpack()
    }

    /// The answer that makes a minion sign in again and repeat its request. Stock minions take
    /// any other text that holds `key` for a pillar.
    pub fn bad_load() -> Vec<u8> {
        "bad load".to_msgpack()
    }

    /// The answer to a message that could not be [read](Self::read).
    pub fn unreadable(error: &WireError) -> Vec<u8> {
        let WireError::Algorithm(kind) = error else {
            return Self::bad_load();
        };
        let load = Fields::new().with("ret", format!("bad {kind} algo"));
        Fields::new()
            .with("enc", "clear")
            .with("load", load)
            .to_msgpack()
    }
}

pub(crate) fn id_in(message: View<'_>) -> Result<MinionId, WireError> {
    message.parsed("id", |id| MinionId::new(id).ok())
}

/// A request that has not been opened.
#[derive(Debug)]
pub struct Sealed {
    sender: Option<MinionId>,
    algorithms: Algorithms,
    load: Bytes,
}

impl Sealed {
    /// The minion whose session key should open the request. In version 2 this is `None`, and the
    /// shared key should.
    pub fn sender(&self) -> Option<&MinionId> {
        self.sender.as_ref()
    }

    /// How many bytes there are to open.
    pub fn bytes(&self) -> usize {
        self.load.len()
    }

    /// Opens the request. In version 3 it must name the same sender inside, and have a token and a
    /// time.
    pub fn open(&self, key: &SealKey) -> Result<Request, WireError> {
        let load = key.open(None, &self.load)?;
        let view = load.view();
        let id = id_in(view).ok();
        let token = Token::in_load(view).ok();
        let sent_at = view.get("ts").and_then(View::as_int);
        if self.sender.is_some() {
            if id != self.sender {
                return Err(WireError::Field("id"));
            }
            token.as_ref().ok_or(WireError::Field("tok"))?;
            sent_at.ok_or(WireError::Field("ts"))?;
        }
        Ok(Request {
            id,
            token,
            sent_at,
            nonce: view.parsed("nonce", Nonce::from_text)?,
            algorithms: self.algorithms,
            key: key.clone(),
            load,
        })
    }
}

/// An opened request. Its token and its time have not been checked.
pub struct Request {
    /// The minion that the request claims to be from.
    pub id: Option<MinionId>,
    /// The proof that the request is from that minion.
    pub token: Option<Token>,
    /// When the request was sent, in Unix seconds by the minion's clock.
    pub sent_at: Option<i64>,
    /// A value that is new for each request, but is kept when a request is repeated.
    pub nonce: Nonce,
    algorithms: Algorithms,
    key: SealKey,
    load: Packed,
}

impl Request {
    /// The fields that belong to the protocol. They must never reach a log or an event.
    const PRIVATE_FIELDS: [&str; 4] = ["tok", "nonce", "ts", "sig"];

    /// The name of the request's command.
    pub fn command(&self) -> &str {
        self.text("cmd").unwrap_or_default()
    }

    /// The request's field called `name`.
    pub fn get(&self, name: &str) -> Option<View<'_>> {
        self.load.view().get(name)
    }

    /// The request's field called `name`, if that is text.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.load.view().text(name)
    }

    /// A copy of the fields, less the protocol's own and those in `except`.
    pub fn public_fields(&self, except: &[&str]) -> Fields {
        Fields::copy(
            self.load.view(),
            &[&Self::PRIVATE_FIELDS[..], except].concat(),
        )
    }

    /// The answer to anything but `_pillar`. A map must have no `serial`, which Salt takes for its own.
    pub fn answer(&self, value: impl Pack) -> Vec<u8> {
        Binary(self.key.seal(Some(self.nonce), &value)).to_msgpack()
    }

    /// The answer to `_pillar`: signed, and sealed with a key of its own that only `minion` can open.
    pub fn answer_with_pillar(
        &self,
        pillar: impl Pack,
        master: &PrivateKey,
        minion: &PublicKey,
    ) -> Result<Vec<u8>, WireError> {
        let key = SealKey::generate();
        let wrapped = Binary(minion.encrypt(self.algorithms.encryption, key.to_text().as_bytes())?);
        let outline = Fields::new().with("key", wrapped);
        let data = outline
            .clone()
            .with("pillar", pillar)
            .with("nonce", self.nonce)
            .to_msgpack();
        let signature = master.sign(self.algorithms.signing, &data)?;
        let signed = Fields::new()
            .with("data", Binary(data))
            .with("sig", Binary(signature));
        Ok(outline
            .with("pillar", Binary(key.seal(None, &signed)))
            .to_msgpack())
    }
}

/// What a minion holds once it has signed in.
#[derive(Clone, Debug)]
pub struct Session {
    pub(crate) minion: MinionIdentity,
    pub(crate) master: Introduction,
    pub(crate) publish_port: u16,
    pub(crate) own: Option<SealKey>,
    pub(crate) shared: SealKey,
}

impl Session {
    /// The master that accepted the minion.
    pub fn master(&self) -> &Introduction {
        &self.master
    }

    /// The port on which the session's master publishes jobs.
    pub fn publish_port(&self) -> u16 {
        self.publish_port
    }

    /// The session's keys, as a Python minion holds them. They are secrets.
    pub fn keys_for_python(&self) -> Fields {
        Fields::new()
            .with("aes", self.shared.to_text())
            .with(
                "session",
                self.own.as_ref().unwrap_or(&self.shared).to_text(),
            )
            .with("publish_port", u32::from(self.publish_port))
    }

    /// Whether the session's answers can come only from the master. In version 2 any minion could
    /// seal one.
    pub fn is_private(&self) -> bool {
        self.own.is_some()
    }

    /// Makes the session speak version 2, as Salt 3006.9 does.
    #[must_use]
    pub fn in_version_2(self) -> Self {
        Self { own: None, ..self }
    }

    /// Seals a request. `now` is in Unix seconds. A field in `load` outranks one that is added here.
    pub fn request(&self, command: &str, load: Fields, nonce: Nonce, now: i64) -> Vec<u8> {
        let MinionIdentity {
            id,
            algorithms,
            token,
            ..
        } = &self.minion;
        let load = load
            .with("cmd", command)
            .with("id", id)
            .with("nonce", nonce)
            .with("ts", now)
            .with("tok", token);
        let envelope = Fields::new()
            .with("enc", "aes")
            .with("version", if self.own.is_some() { VERSION } else { 2 })
            .with("id", id)
            .with("load", Binary(self.key().seal(None, &load)));
        algorithms.add_to(envelope).to_msgpack()
    }

    /// Opens an answer. [`WireError::WrongKey`] means that it is time to sign in again.
    pub fn read_answer(&self, nonce: Nonce, answer: &Packed) -> Result<Packed, WireError> {
        let sealed = answer.view().as_bytes().ok_or(WireError::WrongKey)?;
        self.key().open(Some(nonce), sealed)
    }

    /// Opens the answer to `_pillar`, and checks that the master wrote it for this request.
    pub fn read_pillar(&self, nonce: Nonce, answer: &Packed) -> Result<Packed, WireError> {
        let MinionIdentity {
            key, algorithms, ..
        } = &self.minion;
        let wrapped = answer
            .view()
            .bytes("key")
            .map_err(|_| WireError::WrongKey)?;
        let key = SealKey::from_text(&key.decrypt(algorithms.encryption, wrapped)?);
        let signed = key
            .ok_or(WireError::Field("key"))?
            .open(None, answer.view().bytes("pillar")?)?;
        let signed = signed.view();
        self.master.key.verify(
            algorithms.signing,
            signed.bytes("data")?,
            signed.bytes("sig")?,
        )?;
        let data = signed.document("data")?;
        let view = data.view();
        if view.bytes("key")? != wrapped || view.parsed("nonce", Nonce::from_text)? != nonce {
            return Err(WireError::WrongNonce);
        }
        let pillar = view
            .get("pillar")
            .filter(|pillar| pillar.as_map().is_some());
        Ok(data.share(pillar.ok_or(WireError::Field("pillar"))?))
    }

    fn key(&self) -> &SealKey {
        self.own.as_ref().unwrap_or(&self.shared)
    }
}
