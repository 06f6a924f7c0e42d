//! `_pillar`.

use salt_rs_model::{Fields, Pack, Packed, Value, python};
use tracing::error;

use super::reply::{Reply, RequestError};
use crate::auth::{VerifiedMinion, VerifiedRequest};
use crate::pillar::{PillarQuery, Pillars, RenderInputs};

pub(super) async fn get(
    pillars: &Pillars,
    minion: &VerifiedMinion,
    verified: &VerifiedRequest,
) -> Result<Reply, RequestError> {
    let request = &verified.request;
    let given = |name| request.get(name).filter(|value| value.is_truthy());
    let environment = |name| given(name).map(|value| python::str(value).into());
    if given("ext").is_some() {
        error!(
            "no pillar for {}: salt-rs does not serve on-demand ext pillar",
            minion.id()
        );
        return Ok(Reply::Pillar(no_on_demand_pillar(), minion.key().clone()));
    }
    let query = PillarQuery {
        inputs: RenderInputs {
            grains: request.get("grains").map(Packed::from),
            saltenv: environment("saltenv"),
            pillarenv: environment("pillarenv"),
            overrides: given("pillar_override").map(Packed::from),
        },
        is_refresh: given("clean_cache").is_some(),
        learned: verified.first_seen(),
    };
    let pillar = pillars.serve(minion, query).await?;
    Ok(Reply::Pillar(pillar, minion.key().clone()))
}

fn no_on_demand_pillar() -> Packed {
    let errors = Value::from_iter(["On-demand ext pillar is not supported."]);
    let pillar = Fields::new().with("_errors", errors).packed();
    pillar.expect("this is a small map")
}
