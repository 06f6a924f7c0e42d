//! `_master_tops`: the states that the site's modules assign to a minion, beside its top file.

use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Fields, View};
use salt_rs_python::Host;
use salt_rs_wire::request::Request;
use tracing::error;

use super::reply::{Reply, RequestError};
use crate::auth::VerifiedMinion;
use crate::python::{self, Workers};

/// The answer has no place for an error. A state that does not exist stops the highstate, and is shown.
const NO_SUCH_STATE: &str = "master_tops has failed, and the log of the master says why";

/// It has workers if `master_tops` is set.
pub(crate) struct Tops(Option<Workers>);

impl Tops {
    pub(crate) fn new(config: &Config, host: Option<&Arc<Host>>) -> Result<Self, ConfigError> {
        let size = python::worker_count(config)?;
        let host = host.filter(|_| python::setting(config, "master_tops").is_some());
        Ok(Self(host.map(|host| Workers::new(host, size))))
    }

    /// The modules are given the minion's settings and grains, with its true id in both.
    pub(super) async fn get(
        &self,
        minion: Option<&VerifiedMinion>,
        request: &Request,
    ) -> Result<Reply, RequestError> {
        let Some(workers) = &self.0 else {
            return Ok(Reply::of(Fields::new()));
        };
        let id = minion.ok_or(RequestError::Incomplete("a token"))?.id();
        let with_id = |map: Option<View<'_>>, except| {
            map.map_or(Fields::new(), |map| Fields::copy(map, except))
                .with("id", id)
        };
        let opts = request.get("opts");
        let grains = with_id(opts.and_then(|opts| opts.get("grains")), &["id"]);
        let opts = with_id(opts, &["id", "grains"]).with("grains", grains);
        let found = workers
            .ask("pillar.master_tops", Fields::new().with("opts", opts))
            .await;
        Ok(match found {
            Ok(found) => Reply::of(found),
            Err(cause) => {
                error!("cannot get master_tops for {id}: {cause}");
                Reply::of(Fields::new().with("base", vec![NO_SUCH_STATE]))
            }
        })
    }
}
