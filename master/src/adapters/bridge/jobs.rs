//! What Salt's job cache cannot find in its own files, because it is on other masters of the group.

use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Fields, Jid, View};

use crate::jobs::store::JobStore;

pub(super) async fn answer(store: &dyn JobStore, question: View<'_>) -> Result<Fields, FleetError> {
    let jid = question.text("jid").and_then(|jid| Jid::new(jid).ok());
    // That of an earlier reading may be left.
    store.take_caveat();
    let mut found = Fields::new();
    match (question.text("action").unwrap_or_default(), jid) {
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
        ("written", Some(jid)) => store.take_from_files(&jid).await?,
        ("load" | "returns" | "written", None) => {}
        _ => return Err(FleetErrorKind::Call.because("a job cache has no such function")),
    }
    Ok(Fields::new()
        .with("found", found)
        .with("caveat", store.take_caveat()))
}
