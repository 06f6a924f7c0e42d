//! Who gets in, and who a request is from.

mod admission;
mod autosign;
mod credentials;
mod identity;
mod replay;
mod revocation;
mod verify;

pub(crate) use admission::{Admission, sign_in};
pub(crate) use autosign::problem_in_reject_list;
pub(crate) use credentials::Credentials;
pub(crate) use revocation::{
    has_lost_its_key, review, review_all, review_files, rotate_on_schedule, watch_keys,
};
pub(crate) use verify::{Call, Denial, VerifiedMinion, authenticate, identify};
