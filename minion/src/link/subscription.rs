//! The connection that jobs arrive on, and the checks that each must pass.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use salt_rs_model::Packed;
use salt_rs_wire::publish::{self, Serials};
use salt_rs_wire::{Incoming, Role, Transport, WireError};
use tokio::time::Instant;
use tracing::{debug, warn};

use super::LinkError;
use super::connection::Connection;
use super::remote::Remote;

/// Anyone on the path can send jobs that do not open, and each sign-in costs the master.
const MIN_SIGN_IN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Subscription {
    remote: Arc<Remote>,
    connection: Connection,
    early: Option<Bytes>,
    renewed: Option<Instant>,
}

impl Subscription {
    pub(super) async fn open(remote: Arc<Remote>) -> Result<Self, LinkError> {
        let settings = remote.settings();
        let session = remote.session();
        let mut address = remote.address;
        address.set_port(settings.publish_port.unwrap_or(session.publish_port()));
        let mut connection = Connection::open(address, Role::Subscriber, settings)
            .await
            .map_err(|error| LinkError::PublishPort {
                port: address.port(),
                source: error.into(),
            })?;
        let own_topic = publish::topic(remote.authenticator.minion.id());
        let topics: &[&str] = if settings.filters {
            &[&own_topic, publish::BROADCAST]
        } else {
            &[""]
        };
        connection.subscribe(topics, &session.hello());
        let mut early = None;
        if settings.transport == Transport::ZeroMq
            && let Incoming::Message { body, .. } = connection.next().await?
        {
            early = Some(body);
        }
        Ok(Self {
            remote,
            connection,
            early,
            renewed: None,
        })
    }

    /// The next job that is the master's own, and no replay.
    pub(super) async fn next(&mut self, serials: &mut Serials) -> Result<Packed, LinkError> {
        loop {
            let body = match self.early.take() {
                Some(body) => body,
                None => match self.connection.next().await? {
                    Incoming::Message { body, .. } => body,
                    _ => continue,
                },
            };
            let mut session = self.remote.session();
            let mut opened = session.read_job(body.clone());
            if matches!(opened, Err(WireError::WrongKey)) {
                if let Some(renewed) = self.renewed {
                    tokio::time::sleep_until(renewed + MIN_SIGN_IN_INTERVAL).await;
                }
                self.remote.renew(&session).await?;
                session = self.remote.session();
                self.renewed = Some(Instant::now());
                opened = session.read_job(body);
            }
            let master = &self.remote.master;
            match opened {
                Err(error) => warn!("dropped a job from {master}: {error}"),
                Ok(job) if !job.is_signed && self.remote.settings().needs_signed_jobs => warn!(
                    "dropped a job from {master}: it is not signed, so any minion could have written it. \
                     Set 'sign_pub_messages: True' on the master, or to False here"
                ),
                Ok(job) if serials.admit(&session, job.job.view()) => return Ok(job.job),
                Ok(_) => debug!("dropped a job from {master}: its serial has been used"),
            }
        }
    }
}
