//! `_pillar`.

use salt_rs_model::{Packed, python};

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
    let query = PillarQuery {
        inputs: RenderInputs {
            grains: request.get("grains").map(Packed::from),
            saltenv: environment("saltenv"),
            pillarenv: environment("pillarenv"),
            overrides: given("pillar_override").map(Packed::from),
            extra: given("extra_minion_data").map(Packed::from),
            on_demand: given("ext").map(Packed::from),
        },
        is_refresh: given("clean_cache").is_some(),
        learned: verified.first_seen(),
    };
    let pillar = pillars.serve(minion, query).await?;
    Ok(Reply::Pillar(pillar, minion.key().clone()))
}
