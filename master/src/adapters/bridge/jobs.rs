//! What Salt's job cache cannot find in its own files, because it is on other masters of the group.

use futures_util::future::OptionFuture;
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Fields, Jid, View};

use crate::group::Membership;
use crate::jobs::store::{JobStore, Steadiness};

pub(super) async fn answer(
    store: &dyn JobStore,
    group: Option<&Membership>,
    question: View<'_>,
) -> Result<Fields, FleetError> {
    let action = question.text("action").unwrap_or_default();
    let jid = question.text("jid").and_then(|jid| Jid::new(jid).ok());
    if action == "written" {
        if let Some(jid) = jid {
            store.take_from_files(&jid).await?;
        }
        return Ok(Fields::new());
    }
    let steadiness = Steadiness::of(store).await;
    let overview = OptionFuture::from(group.map(Membership::confirmed_overview)).await;
    let found = read(store, action, jid).await?;
    let gap = steadiness.gap(store).await;
    let gap = gap.or_else(|| overview?.gap_in_jobs());
    Ok(Fields::new().with("found", found).with_some("gap", gap))
}

async fn read(store: &dyn JobStore, action: &str, jid: Option<Jid>) -> Result<Fields, FleetError> {
    let mut found = Fields::new();
    match (action, jid) {
        ("loads", _) => {
            for jid in store.jids().await? {
                found = found.with_some(jid.as_str(), store.load(&jid).await?);
            }
        }
        ("load", Some(jid)) => {
            if let Some(load) = store.load(&jid).await? {
                found =
                    Fields::copy(load.view(), &[]).with("Minions", store.recipients(&jid).await?);
            }
        }
        ("returns", Some(jid)) => {
            for (id, record) in store.returns(&jid).await? {
                found = found.with(id.as_str(), record?);
            }
        }
        ("load" | "returns", None) => {}
        _ => return Err(FleetErrorKind::Call.because("a job cache has no such function")),
    }
    Ok(found)
}
