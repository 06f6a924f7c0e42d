//! Both ends against each other, in memory. The integration tests put Python Salt at each end.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::sync::LazyLock;

use bytes::Bytes;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use salt_rs_model::{Fields, HashType, MinionId, Pack, Packed};
use salt_rs_wire::request::{Envelope, Request, Session};
use salt_rs_wire::sign_in::{
    Attempt, Endorsement, MasterIdentity, MinionIdentity, Offer, Outcome, Refusal, SharedKey,
};
use salt_rs_wire::{
    Algorithms, Digest, InvalidKey, Nonce, PrivateKey, PublicKey, SealKey, WireError, publish,
};

static KEYS: LazyLock<[PrivateKey; 3]> =
    LazyLock::new(|| [(); 3].map(|()| PrivateKey::generate(2048).unwrap()));
static PAIR: LazyLock<Pair> = LazyLock::new(|| Pair::new(Algorithms::default()));

struct Pair {
    master: MasterIdentity,
    minion: MinionIdentity,
    shared: SharedKey,
    session_key: SealKey,
}

fn master_with(key: &PrivateKey) -> MasterIdentity {
    MasterIdentity {
        key: key.clone(),
        public_text: key.public().to_pem(),
        endorsement: Some(Endorsement::Key(KEYS[2].clone())),
        publish_port: 4505,
    }
}

fn offer(attempt: &Attempt<'_>) -> Offer {
    match Envelope::read(attempt.request(None).unwrap().into()).unwrap() {
        (3, Envelope::SignIn(offer)) => offer,
        other => panic!("{other:?}"),
    }
}

fn packed(bytes: Vec<u8>) -> Packed {
    Packed::new(bytes).unwrap()
}

impl Pair {
    fn new(algorithms: Algorithms) -> Self {
        let id = MinionId::new("web1").unwrap();
        Self {
            master: master_with(&KEYS[0]),
            minion: MinionIdentity::new(id, KEYS[1].clone(), algorithms).unwrap(),
            shared: SharedKey::generate(&KEYS[0]).unwrap(),
            session_key: SealKey::generate(),
        }
    }

    fn accept(&self, attempt: &Attempt<'_>, master: &MasterIdentity) -> Packed {
        let key = self.minion.public_key();
        packed(
            offer(attempt)
                .accept(master, key, &self.shared, &self.session_key)
                .unwrap(),
        )
    }

    fn session(&self) -> Session {
        let attempt = Attempt::new(&self.minion, Some(self.master.key.public()));
        match attempt.read(&self.accept(&attempt, &self.master)).unwrap() {
            Outcome::Accepted(session) => *session,
            other => panic!("{other:?}"),
        }
    }

    fn open(&self, request: Vec<u8>) -> Result<Request, WireError> {
        match Envelope::read(request.into())? {
            (_, Envelope::Sealed(sealed)) => sealed.open(&self.session_key),
            _ => Err(WireError::Field("enc")),
        }
    }
}

#[test]
fn a_minion_signs_in_and_is_answered_with_either_digest() {
    for digest in [Digest::Sha1, Digest::Sha224] {
        let pair = Pair::new(Algorithms {
            encryption: digest,
            signing: digest,
        });
        let session = pair.session();
        let nonce = Nonce::generate();
        assert!(session.master().is_endorsed_by(KEYS[2].public()));
        assert!(!session.master().is_endorsed_by(KEYS[1].public()));

        let request = session.request("_pillar", Fields::new().with("a", 1), nonce, 7);
        let request = pair.open(request).unwrap();
        let token = request.token.as_ref().unwrap();
        assert!(token.is_from(KEYS[1].public()) && !token.is_from(KEYS[2].public()));
        assert_eq!(
            format!("{:?}", request.public_fields(&[]).packed().unwrap().view()),
            "{'a': 1, 'cmd': '_pillar', 'id': 'web1'}"
        );

        let value = Fields::new().with("b", 2).packed().unwrap();
        let answer = packed(request.answer(&value));
        assert_eq!(session.read_answer(nonce, &answer).unwrap(), value);
        let pillar = request.answer_with_pillar(&value, &KEYS[0], KEYS[1].public());
        assert_eq!(
            session
                .read_pillar(nonce, &packed(pillar.unwrap()))
                .unwrap(),
            value
        );
    }
}

#[test]
fn a_minion_refuses_replayed_and_forged_answers() {
    let session = PAIR.session();
    let nonce = Nonce::generate();
    let other = Nonce::generate();
    let request = PAIR
        .open(session.request("x", Fields::new(), nonce, 0))
        .unwrap();
    let pillar = |signer| {
        packed(
            request
                .answer_with_pillar(Fields::new(), signer, KEYS[1].public())
                .unwrap(),
        )
    };
    let answer = packed(request.answer(true));
    assert_eq!(
        session.read_answer(other, &answer),
        Err(WireError::WrongNonce)
    );
    assert_eq!(
        session.read_pillar(other, &pillar(&KEYS[0])),
        Err(WireError::WrongNonce)
    );
    assert_eq!(
        session.read_pillar(nonce, &pillar(&KEYS[2])),
        Err(WireError::BadSignature)
    );

    let attempt = || Attempt::new(&PAIR.minion, Some(KEYS[0].public()));
    let first = attempt();
    let second = attempt();
    let impostor = master_with(&KEYS[2]);
    let replayed = second.read(&PAIR.accept(&first, &PAIR.master));
    assert_eq!(replayed.unwrap_err(), WireError::WrongNonce);
    let other_master = first.read(&PAIR.accept(&first, &impostor)).unwrap();
    assert!(
        matches!(other_master, Outcome::OtherMaster(master) if master.key == *KEYS[2].public())
    );
    let forged = packed(offer(&first).refuse(&impostor, Refusal::Refused).unwrap());
    assert_eq!(first.read(&forged).unwrap_err(), WireError::BadSignature);
}

#[test]
fn each_refusal_is_told_apart() {
    for why in [Refusal::Pending, Refusal::Refused, Refusal::Full] {
        let attempt = Attempt::new(&PAIR.minion, None);
        let answer = packed(offer(&attempt).refuse(&PAIR.master, why).unwrap());
        assert!(matches!(attempt.read(&answer).unwrap(), Outcome::Refused(read) if read == why));
    }
}

#[test]
fn a_job_opens_only_with_the_current_key_and_the_masters_signature() {
    let session = PAIR.session();
    let job = |key, signer| {
        let sealed = publish::seal(
            &Fields::new().with("serial", 9u64),
            key,
            signer,
            Digest::Sha224,
        );
        session.read_job(sealed.unwrap().into())
    };
    let opened = job(PAIR.shared.key(), &KEYS[0]).unwrap();
    assert_eq!(format!("{:?}", opened.job.view()), "{'serial': 9}");
    assert_eq!(
        job(&PAIR.session_key, &KEYS[0]).unwrap_err(),
        WireError::WrongKey
    );
    assert_eq!(
        job(PAIR.shared.key(), &KEYS[1]).unwrap_err(),
        WireError::BadSignature
    );
}

#[test]
fn a_request_cannot_name_another_minion_inside() {
    let load = Fields::new().with("id", "db1");
    let request = PAIR.session().request("x", load, Nonce::generate(), 0);
    assert_eq!(PAIR.open(request).err(), Some(WireError::Field("id")));
}

#[test]
fn a_key_is_the_same_however_it_was_saved() {
    let key = KEYS[0].public();
    let pem = key.to_pem();
    let spellings = [
        pem.trim_end().into(),
        format!("\u{feff}{}\r\n\r\n", pem.replace('\n', "\r\n")),
        format!("# web1\n  {}", pem.replace('\n', " \n  ")),
        pem.replace('\n', " "),
    ];
    for text in spellings {
        let read = PublicKey::from_pem(&text).unwrap();
        assert_eq!(
            read.fingerprint(HashType::SHA256),
            key.fingerprint(HashType::SHA256)
        );
        assert_eq!(read, *key);
    }
    let private = KEYS[0].to_pem().unwrap();
    assert_eq!(PrivateKey::from_pem(&private).unwrap().public(), key);
    assert_eq!(PublicKey::from_pem(&private), Err(InvalidKey::NotAKey));
    assert_eq!(PrivateKey::generate(512).unwrap_err(), InvalidKey::Size);
}

/// One of each message, the session that can read them, and their nonce.
static SAMPLES: LazyLock<(Vec<Vec<u8>>, Session, Nonce)> = LazyLock::new(|| {
    let session = PAIR.session();
    let nonce = Nonce::generate();
    let attempt = Attempt::new(&PAIR.minion, None);
    let request = session.request("x", Fields::new(), nonce, 0);
    let opened = PAIR.open(request.clone()).unwrap();
    let samples = vec![
        attempt.request(None).unwrap(),
        PAIR.accept(&attempt, &PAIR.master).as_bytes().into(),
        request,
        opened.answer(true),
        opened
            .answer_with_pillar(Fields::new(), &KEYS[0], KEYS[1].public())
            .unwrap(),
        publish::seal(
            &Fields::new().with("serial", 1),
            PAIR.shared.key(),
            &KEYS[0],
            Digest::Sha1,
        )
        .unwrap(),
    ];
    (samples, session, nonce)
});

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    })]

    /// Whatever is changed, a reader fails or finds what was sent.
    #[test]
    fn damaged_messages_never_say_something_else(
        sample in 0..6usize,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let (samples, session, nonce) = &*SAMPLES;
        let mut bytes = samples[sample].clone();
        for (position, byte) in changes {
            *position.get_mut(&mut bytes) = byte;
        }
        if let Ok((_, Envelope::SignIn(offer))) = Envelope::read(bytes.clone().into()) {
            let _ = PublicKey::from_pem(&offer.public_text);
        }
        if let Ok(request) = PAIR.open(bytes.clone()) {
            prop_assert_eq!(request.command(), "x");
        }
        let bytes = Bytes::from(bytes);
        if let (5, Ok(opened)) = (sample, session.read_job(bytes.clone())) {
            prop_assert_eq!(format!("{:?}", opened.job.view()), "{'serial': 1}");
        }
        if let Ok(message) = Packed::new(bytes) {
            let outcome = Attempt::new(&PAIR.minion, None).read(&message);
            prop_assert!(!matches!(outcome, Ok(Outcome::Accepted(_))));
            prop_assert!(session.read_answer(*nonce, &message).ok().is_none_or(|v| v.view().is_truthy()));
            prop_assert!(session.read_pillar(*nonce, &message).ok().is_none_or(|v| v == Packed::empty_map()));
        }
    }
}
