//! What the master shows a minion that signs in.

use std::path::Path;

use salt_rs_fleet::FleetError;
use salt_rs_model::Config;
use salt_rs_wire::sign_in::MasterIdentity;

use crate::keys::OwnKeys;

/// Makes any key pair that does not exist yet.
pub(super) fn load(
    config: &Config,
    dir: &Path,
    publish_port: u16,
) -> Result<MasterIdentity, FleetError> {
    let (key, endorsement) = OwnKeys::find(config, dir)?.load()?;
    Ok(MasterIdentity {
        public_text: key.public().to_pem().trim_end().into(),
        key,
        endorsement,
        publish_port,
    })
}
