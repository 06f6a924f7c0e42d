//! The promises of [`KeyStore`], checked on each implementation. A new one adds a test at the end.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::MinionId;

use super::KeyState::{Accepted, Denied, Pending, Rejected};
use super::{FileKeys, KeyEdit, KeyState, KeyStore, KeyVersion, MemoryKeys, Transition};

type Keys = Arc<dyn KeyStore>;

/// `keys` must be new and empty.
async fn check(keys: Keys) {
    a_new_store_differs_from_an_empty_one(&keys).await;
    check_prepared(keys).await;
}

/// For a store that is always there. `keys` must be empty.
pub(super) async fn check_prepared(keys: Keys) {
    states_and_ids_are_kept_apart(&keys).await;
    a_pending_or_rejected_key_overrules_an_accepted_one(&keys).await;
    a_transition_needs_all_that_it_expects(&keys).await;
    one_of_many_rival_transitions_wins(&keys).await;
    an_overwritten_key_is_a_change(&keys).await;
}

fn id(name: &str) -> MinionId {
    MinionId::new(name).unwrap()
}

async fn edit(keys: &Keys, name: &str, edit: KeyEdit) {
    assert!(
        keys.transition(Transition::new(&id(name), [edit]))
            .await
            .unwrap()
    );
}

async fn write(keys: &Keys, state: KeyState, name: &str, text: &str) {
    edit(keys, name, KeyEdit::Write(state, text.into())).await;
}

async fn text(keys: &Keys, state: KeyState, name: &str) -> Option<String> {
    keys.get(state, &id(name)).await.unwrap()
}

async fn is_accepted(keys: &Keys, name: &str) -> bool {
    let is_listed = keys
        .accepted()
        .await
        .unwrap()
        .ids
        .unwrap()
        .contains(&id(name));
    assert_eq!(keys.in_force(&id(name)).await.unwrap().is_some(), is_listed);
    is_listed
}

async fn a_new_store_differs_from_an_empty_one(keys: &Keys) {
    assert_eq!(keys.accepted().await.unwrap().ids, None);
    assert_eq!(keys.list(Pending).await.unwrap(), []);
    assert_eq!(text(keys, Accepted, "web1").await, None);
    keys.prepare().await.unwrap();
    assert_eq!(keys.accepted().await.unwrap().ids, Some([].into()));
}

async fn states_and_ids_are_kept_apart(keys: &Keys) {
    write(keys, Accepted, "web10", "ten").await;
    write(keys, Accepted, "web1", "one").await;
    write(keys, Denied, "web1", "other").await;
    assert_eq!(
        keys.list(Accepted).await.unwrap(),
        [id("web1"), id("web10")]
    );
    assert!(is_accepted(keys, "web1").await);

    let replace = KeyEdit::Move {
        from: Denied,
        to: Accepted,
    };
    edit(keys, "web1", replace.clone()).await;
    assert_eq!(text(keys, Accepted, "web1").await.unwrap(), "other");
    assert_eq!(keys.list(Denied).await.unwrap(), []);
    let again = keys.transition(Transition::new(&id("web1"), [replace]));
    again.await.unwrap_err();

    edit(keys, "web1", KeyEdit::Remove(Accepted)).await;
    edit(keys, "web1", KeyEdit::Remove(Accepted)).await;
    keys.sync().await.unwrap();
    assert_eq!(keys.list(Accepted).await.unwrap(), [id("web10")]);
}

async fn a_pending_or_rejected_key_overrules_an_accepted_one(keys: &Keys) {
    write(keys, Accepted, "db1", "key").await;
    for state in [Pending, Rejected] {
        write(keys, state, "db1", "key").await;
        assert!(!is_accepted(keys, "db1").await);
        edit(keys, "db1", KeyEdit::Remove(state)).await;
        assert!(is_accepted(keys, "db1").await);
    }
}

async fn a_transition_needs_all_that_it_expects(keys: &Keys) {
    write(keys, Pending, "app1", "seen").await;
    let remove = || Transition::new(&id("app1"), [KeyEdit::Remove(Pending)]);
    let right = || remove().expecting(Pending, Some("seen"));
    for wrong in [
        remove().expecting(Pending, Some("another")),
        remove().expecting(Pending, None),
        right().expecting(Accepted, Some("seen")),
    ] {
        assert!(!keys.transition(wrong).await.unwrap());
        assert_eq!(text(keys, Pending, "app1").await.unwrap(), "seen");
    }
    assert!(
        keys.transition(right().expecting(Accepted, None))
            .await
            .unwrap()
    );
    assert_eq!(text(keys, Pending, "app1").await, None);
}

async fn one_of_many_rival_transitions_wins(keys: &Keys) {
    let rivals = (0..16).map(|number| {
        let write = KeyEdit::Write(Accepted, number.to_string());
        keys.transition(Transition::new(&id("rival"), [write]).expecting(Accepted, None))
    });
    let outcomes = futures_util::future::try_join_all(rivals).await.unwrap();
    let winners = (0..).zip(outcomes).filter(|(_, has_won)| *has_won);
    let winners = Vec::from_iter(winners.map(|(number, _)| number.to_string()));
    assert_eq!(winners, [text(keys, Accepted, "rival").await.unwrap()]);
}

async fn an_overwritten_key_is_a_change(keys: &Keys) {
    let changes = async |version| keys.changes(vec![(id("lb1"), version)]).await;
    write(keys, Accepted, "lb1", "old").await;
    // A store may need a moment before it can give a version.
    let version: KeyVersion = loop {
        match changes(None).await[0].version {
            Some(version) => break version,
            None => tokio::time::sleep(Duration::from_millis(200)).await,
        }
    };
    assert!(changes(Some(version)).await.is_empty());
    write(keys, Accepted, "lb1", "new").await;
    let changed = changes(Some(version)).await.remove(0);
    assert_eq!(changed.text.unwrap().unwrap(), "new");
    edit(keys, "lb1", KeyEdit::Remove(Accepted)).await;
    assert_eq!(changes(Some(version)).await.remove(0).text.unwrap(), None);
}

#[tokio::test]
async fn files_conform() {
    let dir = tempfile::tempdir().unwrap();
    check(Arc::new(FileKeys::new(dir.path().join("pki")))).await;
}

#[tokio::test]
async fn memory_conforms() {
    check(Arc::new(MemoryKeys::default())).await;
}
