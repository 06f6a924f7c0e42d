//! Getting a job to the minions that it is for, and to no other.

mod probe;
mod subscribers;
mod subscription;

use std::sync::Arc;

use bytes::Bytes;
use salt_rs_fleet::blocking;
use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId};
use salt_rs_targeting::Published;
use salt_rs_wire::{Digest, Transport, WireError, publish};
use tokio::sync::{Mutex, MutexGuard};
use tracing::error;

pub(crate) use probe::Secret;
pub(crate) use subscribers::{Moment, Route, Subscribers};
pub(crate) use subscription::Notice;

use crate::metrics::Metrics;
use crate::sessions::Sessions;

// The functions that the master sends of its own accord. Such jobs are not stored and fire no events.
pub(crate) const PING: &str = "test.ping";
pub(crate) const FIND_JOB: &str = "saltutil.find_job";
pub(crate) const REFRESH: &str = "saltutil.refresh_pillar";
pub(crate) const MINE_UPDATE: &str = "mine.update";

/// How long the target in one copy of a job may be. A longer list is split, and each part costs a signature.
pub(crate) const TARGET_BYTES: usize = 2000;

#[derive(Clone)]
pub(crate) struct DeliverySettings {
    transport: Transport,
    digest: Digest,
    master_id: Option<String>,
}

impl DeliverySettings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            transport: Transport::from_config(config)?,
            digest: Digest::for_signing(config, "publish_signing_algorithm")?,
            master_id: config.text("master_id")?,
        })
    }
}

pub(crate) struct Publisher {
    settings: DeliverySettings,
    sessions: Arc<Sessions>,
    subscribers: Subscribers,
    /// The serial of the last job.
    serial: Mutex<u64>,
}

/// A job that is ready to send. No other is sealed until it is dropped, because a minion ignores a job
/// that comes after a later one.
pub(crate) struct SealedJob<'a> {
    subscribers: &'a Subscribers,
    bytes: Bytes,
    /// That of the key that sealed it, or of an earlier one.
    pub(crate) key_number: u64,
    serial: MutexGuard<'a, u64>,
}

impl SealedJob<'_> {
    /// Returns false if the subscription has closed.
    pub(crate) fn send(&self, route: &Route) -> bool {
        self.subscribers.send_job(route, &self.bytes, *self.serial)
    }
}

impl Publisher {
    pub(crate) fn new(
        settings: DeliverySettings,
        sessions: Arc<Sessions>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            settings,
            sessions,
            subscribers: Subscribers::new(metrics),
            serial: 0.into(),
        }
    }

    pub(crate) fn subscribers(&self) -> &Subscribers {
        &self.subscribers
    }

    /// The number of the key that seals jobs now.
    pub(crate) fn key_number(&self) -> u64 {
        self.sessions.key_number()
    }

    /// A job as minions get it. `call` is the function, its arguments and who asks.
    pub(crate) fn job(&self, jid: &Jid, call: Fields, target: &Published) -> Fields {
        call.with("jid", jid)
            .with("tgt", &target.target)
            .with("tgt_type", target.kind.name())
            .with_some("master_id", self.settings.master_id.as_ref())
    }

    pub(crate) async fn seal(&self, job: Fields) -> Result<SealedJob<'_>, WireError> {
        let mut serial = self.serial.lock().await;
        *serial += 1;
        let key_number = self.key_number();
        Ok(SealedJob {
            key_number,
            bytes: self.sign(job.with("serial", *serial)).await?,
            subscribers: &self.subscribers,
            serial,
        })
    }

    async fn sign(&self, job: Fields) -> Result<Bytes, WireError> {
        let sessions = self.sessions.clone();
        let DeliverySettings {
            transport, digest, ..
        } = self.settings;
        blocking(move || {
            let signer = &sessions.identity().key;
            let sealed = publish::seal(&job, sessions.shared().key(), signer, digest)?;
            Ok(transport.publication(&sealed))
        })
        .await
    }

    /// Sends a job of the master's own to those of `ids` that are subscribed now.
    pub(crate) async fn publish_own(
        &self,
        jid: &Jid,
        function: &str,
        arguments: &[&str],
        ids: &[MinionId],
    ) {
        let call = own_call(function, arguments);
        for part in parts(ids) {
            let job = self.job(jid, call.clone(), &Published::ids(part));
            let sealed = match self.seal(job).await {
                Ok(sealed) => sealed,
                Err(error) => return error!("cannot publish {function}: {error}"),
            };
            for route in part.iter().flat_map(|id| self.subscribers.routes(id)) {
                sealed.send(&route);
            }
        }
    }

    /// Has `ids` run a function for its side effects.
    pub(crate) async fn prompt(&self, function: &str, ids: &[MinionId]) {
        self.publish_own(&Jid::generate(), function, &[], ids).await;
    }

    /// Sends up to `most` of the probes that are due. They have no serial, and so hold up no job.
    pub(crate) async fn send_probes(&self, most: usize) {
        for probe in self.subscribers.take_probes(most) {
            let job = self.job(&probe.jid(), as_own(probe.call()), &Published::everyone());
            match self.sign(job).await {
                Ok(job) => self.subscribers.send_probe(probe.secret, job),
                Err(error) => {
                    error!("cannot ask a subscriber who it is: {error}");
                    self.subscribers.leave(probe.secret);
                }
            }
        }
    }
}

/// Splits `ids` into lists that each fit in the target of one copy of a job.
pub(crate) fn parts(ids: &[MinionId]) -> impl Iterator<Item = &[MinionId]> {
    let mut rest = ids;
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|id| {
            bytes += id.as_str().len() + 1;
            bytes <= TARGET_BYTES
        });
        rest.split_off(..fitting.count().max(1))
    })
}

/// The call of a job of the master's own.
pub(crate) fn own_call(function: &str, arguments: &[&str]) -> Fields {
    as_own(Fields::new().with("fun", function).with("arg", arguments))
}

fn as_own(call: Fields) -> Fields {
    call.with("ret", "").with("user", "salt-rs")
}
