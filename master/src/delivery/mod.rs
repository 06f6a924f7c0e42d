//! Getting a job to minions: sealing it, and queueing it for each subscriber.

mod subscribers;

use std::sync::Arc;

use salt_rs_fleet::blocking;
use salt_rs_model::{Config, ConfigError, Fields, Jid, MinionId};
use salt_rs_targeting::Published;
use salt_rs_wire::{Digest, Transport, WireError, publish};
use tracing::error;

pub(crate) use subscribers::Subscribers;

use crate::metrics::Metrics;
use crate::sessions::Sessions;

// The functions that the master sends of its own accord. Such jobs are not stored and fire no events.
pub(crate) const PING: &str = "test.ping";
pub(crate) const FIND_JOB: &str = "saltutil.find_job";
pub(crate) const REFRESH: &str = "saltutil.refresh_pillar";
pub(crate) const MINE_UPDATE: &str = "mine.update";

/// How many ids one part of a split job lists. Each part costs a signature.
const IDS_IN_A_PART: usize = 100;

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
    /// The serial of the last job. It is held until that job is queued, because a minion drops a
    /// job that comes after a later one.
    serial: tokio::sync::Mutex<u64>,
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

    /// A job as minions get it. `call` is the function, its arguments and who asks.
    pub(crate) fn job(&self, jid: &Jid, call: Fields, target: &Published) -> Fields {
        call.with("jid", jid)
            .with("tgt", &target.target)
            .with("tgt_type", target.kind.name())
            .with_some("master_id", self.settings.master_id.as_ref())
    }

    /// Sends `job` to all of `audience`. If it lists them, `part` gives the same job for only some.
    ///
    /// A list of 10,000 ids to each of 10,000 subscribers is gigabytes. So one that has said who it is
    /// gets a list that is short, and has its id.
    pub(crate) async fn publish(
        &self,
        job: Fields,
        audience: &[MinionId],
        part: impl Fn(&[MinionId]) -> Option<Fields>,
    ) -> Result<(), WireError> {
        let mut jobs = vec![job];
        if audience.len() > IDS_IN_A_PART && self.subscribers.any_has_a_name() {
            jobs.extend(audience.chunks(IDS_IN_A_PART).map_while(part));
        }
        let mut last_serial = self.serial.lock().await;
        *last_serial += 1;
        let sealed = self.seal(jobs, *last_serial).await?;
        let whole = &sealed[0];
        let own_forms = audience.iter().enumerate().map(|(position, id)| {
            let part = sealed.get(1 + position / IDS_IN_A_PART);
            (id, part.unwrap_or(whole))
        });
        self.subscribers.send(whole, own_forms);
        Ok(())
    }

    async fn seal(&self, jobs: Vec<Fields>, serial: u64) -> Result<Vec<bytes::Bytes>, WireError> {
        let sessions = self.sessions.clone();
        let DeliverySettings {
            transport, digest, ..
        } = self.settings;
        blocking(move || {
            let shared = sessions.shared();
            let signer = &sessions.identity().key;
            let seal = |job| publish::seal(job, serial, shared.key(), signer, digest);
            let sealed = jobs.into_iter().map(seal);
            sealed.map(|job| Ok(transport.publication(&job?))).collect()
        })
        .await
    }

    /// Sends `ids` a job of the master's own.
    pub(crate) async fn publish_own(
        &self,
        jid: &Jid,
        function: &str,
        arguments: &[&str],
        ids: &[MinionId],
    ) {
        if ids.is_empty() {
            return;
        }
        let job =
            |ids: &[MinionId]| self.job(jid, own_call(function, arguments), &Published::ids(ids));
        if let Err(error) = self.publish(job(ids), ids, |some| Some(job(some))).await {
            error!("cannot publish {function}: {error}");
        }
    }

    /// Has `ids` run a function for its side effects.
    pub(crate) async fn prompt(&self, function: &str, ids: &[MinionId]) {
        self.publish_own(&Jid::generate(), function, &[], ids).await;
    }

    /// Has `ids` run a function, and with them every minion whose subscription has no name.
    pub(crate) async fn prompt_everyone(&self, function: &str, ids: &[MinionId]) {
        let job = self.job(
            &Jid::generate(),
            own_call(function, &[]),
            &Published::everyone(),
        );
        if let Err(error) = self.publish(job, ids, |_| None).await {
            error!("cannot publish {function}: {error}");
        }
    }
}

fn own_call(function: &str, arguments: &[&str]) -> Fields {
    Fields::new()
        .with("fun", function)
        .with("arg", arguments)
        .with("ret", "")
        .with("user", "salt-rs")
}
