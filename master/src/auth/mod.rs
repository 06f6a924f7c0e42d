//! Who gets in, who a request is from, and who is put out again.

mod admission;
mod autosign;
mod revocation;
mod sign_in;
mod verify;

pub(crate) use admission::{Admission, AdmissionSettings};
pub(crate) use autosign::problem_in_reject_list;
pub(crate) use revocation::{Revocation, RevocationSettings, RevokeError};
pub(crate) use sign_in::{SignInError, SignIns};
pub(crate) use verify::{VerifiedMinion, VerifiedRequest, Verifier, VerifierSettings};
