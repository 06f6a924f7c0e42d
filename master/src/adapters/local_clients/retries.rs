//! Telling a client's second try from a second job.
//!
//! A client that has no answer in time sends the same bytes again, with nothing to mark them. It opens
//! a connection for each command. On TCP its tries share that, and on ZeroMQ it closes one for the next.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use salt_rs_model::{HashType, Packed};
use tokio::time::Instant;

use crate::jobs::HeldJob;

/// No client gives up sooner than a second after it asked.
const LATE: Duration = Duration::from_millis(800);
/// How long a client that gave up just as its answer came may take to ask again.
const RETRY_TIME: Duration = Duration::from_secs(1);

/// It covers the key, so only whoever has that can be given the same answer.
pub(super) fn digest(load: &Packed) -> String {
    HashType::SHA256.hex(load.as_bytes())
}

/// The last command of one connection that was carried out, and its answer.
#[derive(Default)]
pub(crate) struct LastCommand(Option<Box<(String, Vec<u8>)>>);

impl LastCommand {
    pub(super) fn answer_to(&self, digest: &str) -> Option<Vec<u8>> {
        let (known, answer) = self.0.as_deref()?;
        (known == digest).then(|| answer.clone())
    }

    pub(super) fn remember(&mut self, digest: String, answer: &[u8]) {
        self.0 = Some(Box::new((digest, answer.into())));
    }
}

/// The answers that their clients may have missed, by the digest of the command.
#[derive(Default)]
pub(crate) struct LateAnswers(Mutex<HashMap<String, Vec<u8>>>);

/// A job whose client is about to be answered.
pub(super) struct Unsent {
    job: HeldJob,
    digest: String,
    answer: Vec<u8>,
    asked_at: Instant,
    late_answers: Arc<LateAnswers>,
}

impl LateAnswers {
    pub(super) fn get(&self, digest: &str) -> Option<Vec<u8>> {
        self.0.lock().get(digest).cloned()
    }

    pub(super) fn watch(
        self: &Arc<Self>,
        job: HeldJob,
        digest: &str,
        answer: &[u8],
        asked_at: Instant,
    ) -> Unsent {
        Unsent {
            job,
            digest: digest.into(),
            answer: answer.into(),
            asked_at,
            late_answers: self.clone(),
        }
    }
}

impl Unsent {
    /// After a late answer the job is held back, and meanwhile the same command gets the same answer.
    /// A client that did get its answer waits for returns, so it cannot be sending a second job.
    pub(super) fn send(self) {
        if self.asked_at.elapsed() < LATE {
            return self.job.release();
        }
        (self.late_answers.0.lock()).insert(self.digest.clone(), self.answer);
        tokio::spawn(async move {
            tokio::time::sleep(RETRY_TIME).await;
            self.late_answers.0.lock().remove(&self.digest);
            self.job.release();
        });
    }
}
