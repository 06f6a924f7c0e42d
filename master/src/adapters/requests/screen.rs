//! The first look at a message on the request port: a sign-in is answered, and a request is verified.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use salt_rs_model::Packed;
use salt_rs_wire::request::{Envelope, Sealed};
use salt_rs_wire::sign_in::Offer;
use tracing::{debug, error, warn};

use super::Requests;
use crate::auth::{SignInError, VerifiedRequest};
use crate::metrics::Fault;

pub(crate) enum Screened {
    /// The message was a sign-in or did not pass, and this is its answer.
    Answered(Vec<u8>),
    Passed(Arc<VerifiedRequest>),
    /// The load of a command in the clear, which no minion sends. Nothing about it has been checked.
    Clear(Packed),
}

/// The message gets no answer, and its connection should be closed.
#[derive(Debug, thiserror::Error)]
#[error("too many minions are signing in; it will try again")]
pub(crate) struct Overloaded;

impl Requests {
    pub(crate) async fn screen(
        &self,
        body: Bytes,
        address: IpAddr,
    ) -> Result<Screened, Overloaded> {
        let least = self.settings.least_version;
        let refusal = match Envelope::read(body) {
            Err(error) => {
                warn!("refused a request from {address}: {error}");
                Envelope::unreadable(&error)
            }
            Ok((_, Envelope::Clear(load))) => return Ok(Screened::Clear(load)),
            Ok((version, envelope)) if version < least => {
                let id = match &envelope {
                    Envelope::SignIn(offer) => offer.id.as_ref(),
                    _ => None,
                };
                warn!(
                    "refused a request from {} at {address}: it is of protocol version {version}, and \
                     minimum_auth_version is {least}. Upgrade that minion, or lower the setting",
                    id.map_or("a minion", |id| id.as_str())
                );
                Envelope::bad_load()
            }
            Ok((_, Envelope::SignIn(offer))) => return self.sign_in(offer, address).await,
            Ok((_, Envelope::Sealed(sealed))) => return Ok(self.verify(sealed, address).await),
        };
        self.metrics.fail(Fault::Request);
        Ok(Screened::Answered(refusal))
    }

    async fn sign_in(&self, offer: Offer, address: IpAddr) -> Result<Screened, Overloaded> {
        match self.sign_ins.answer(offer, address).await {
            Ok(answer) => Ok(Screened::Answered(answer)),
            Err(SignInError::Overloaded) => Err(Overloaded),
            Err(SignInError::Sealing(error)) => {
                error!("cannot answer {address}: {error}");
                Ok(Screened::Answered(Envelope::bad_load()))
            }
        }
    }

    async fn verify(&self, sealed: Sealed, address: IpAddr) -> Screened {
        match self.verifier.verify(sealed).await {
            Ok(verified) => return Screened::Passed(verified.into()),
            Err(denial) if denial.is_routine() => {
                debug!("asked {address} to sign in again: {denial}")
            }
            Err(denial) => {
                warn!("refused a request from {address}: {denial}");
                self.metrics.fail(Fault::Request);
            }
        }
        Screened::Answered(Envelope::bad_load())
    }
}
