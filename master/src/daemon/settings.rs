//! The settings of every part of the daemon, checked once at start. Each part reads its own.

use std::net::SocketAddr;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError};

use crate::access::Access;
use crate::adapters::ports::PortSettings;
use crate::adapters::requests::RequestSettings;
use crate::adapters::{local_clients, metrics_endpoint};
use crate::auth::{AdmissionSettings, RevocationSettings, VerifierSettings};
use crate::automation::AutomationSettings;
use crate::delivery::DeliverySettings;
use crate::files::Uploads;
use crate::git::GitSettings;
use crate::jobs::JobSettings;
use crate::liveness::LivenessSettings;
use crate::minion_data::DataSettings;
use crate::sessions::SessionSettings;
use crate::timing::Timing;

pub(crate) struct Settings {
    pub(super) ports: PortSettings,
    pub(super) metrics_address: Option<SocketAddr>,
    pub(super) timing: Timing,
    pub(super) sessions: SessionSettings,
    pub(super) delivery: DeliverySettings,
    pub(super) data: DataSettings,
    pub(super) revocation: RevocationSettings,
    pub(super) admission: AdmissionSettings,
    pub(super) verifier: VerifierSettings,
    pub(super) jobs: JobSettings,
    pub(super) liveness: LivenessSettings,
    pub(super) requests: RequestSettings,
    pub(super) access: Arc<Access>,
    pub(super) serves_local_clients: bool,
    pub(super) uploads: Uploads,
    pub(super) git: GitSettings,
    pub(crate) automation: AutomationSettings,
}

impl Settings {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            ports: PortSettings::from_config(config)?,
            metrics_address: metrics_endpoint::address(config)?,
            timing: Timing::from_config(config)?,
            sessions: SessionSettings::from_config(config)?,
            delivery: DeliverySettings::from_config(config)?,
            data: DataSettings::from_config(config)?,
            revocation: RevocationSettings::from_config(config)?,
            admission: AdmissionSettings::from_config(config)?,
            verifier: VerifierSettings::from_config(config)?,
            jobs: JobSettings::from_config(config)?,
            liveness: LivenessSettings::from_config(config)?,
            requests: RequestSettings::from_config(config)?,
            access: Access::from_config(config)?.into(),
            serves_local_clients: local_clients::are_served(config)?,
            uploads: Uploads::from_config(config)?,
            git: GitSettings::from_config(config)?,
            automation: AutomationSettings::from_config(config)?,
        })
    }
}
