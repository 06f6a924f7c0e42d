//! Who gets in, and who is put out.

use std::net::Ipv4Addr;
use std::time::Duration;

use salt_rs_fleet::keys::KeyState::{Accepted, Denied, Pending, Rejected};
use salt_rs_fleet::keys::{KeyEdit, KeyStore, Transition};
use salt_rs_model::Fields;
use salt_rs_wire::sign_in::{Outcome, Refusal};
use tokio_util::sync::CancellationToken;

use super::support::{TestMaster, TestMinion, id, pass_seconds};
use crate::delivery::Notice;
use crate::keys::KeyAction;

/// Whether the keys that `minion` holds open the next job.
async fn can_read_jobs(master: &TestMaster, minion: &TestMinion) -> bool {
    let subscribers = master.services.publisher.subscribers();
    let mut tap = subscribers.join(Ipv4Addr::LOCALHOST.into(), CancellationToken::new());
    matches!(tap.next().await, Some(Notice::Send(probe)) if minion.open(&probe).is_some())
}

#[tokio::test(start_paused = true)]
async fn a_new_key_waits_for_an_operator() {
    let master = TestMaster::start("{}").await;
    let minion = TestMinion::new(&master, "web1", 1);
    assert!(matches!(
        minion.sign_in().await,
        Some(Outcome::Refused(Refusal::Pending))
    ));
    assert_eq!(master.key_states("web1").await, [Pending]);
    master.change_key(KeyAction::Accept, Pending, "web1").await;
    assert!(minion.connect().await);
}

#[tokio::test(start_paused = true)]
async fn a_second_key_for_an_id_is_denied_even_under_auto_accept() {
    let master = TestMaster::start("{auto_accept: true}").await;
    let first = TestMinion::new(&master, "web1", 1);
    assert!(first.connect().await);
    assert!(!TestMinion::new(&master, "web1", 2).connect().await);
    assert_eq!(master.key_states("web1").await, [Accepted, Denied]);
    assert!(first.is_connected() && can_read_jobs(&master, &first).await);
}

#[tokio::test(start_paused = true)]
async fn a_rejected_id_stays_out_under_auto_accept() {
    let master = TestMaster::start("{auto_accept: true}").await;
    master.put_key(Rejected, "web1", 2).await;
    assert!(!TestMinion::new(&master, "web1", 1).connect().await);
    assert_eq!(master.key_states("web1").await, [Rejected]);
}

#[tokio::test(start_paused = true)]
async fn no_more_keys_are_stored_than_the_limit() {
    let master = TestMaster::start("{max_pending_keys: 2}").await;
    for name in ["a", "b", "c"] {
        TestMinion::new(&master, name, 1).sign_in().await;
    }
    assert_eq!(master.keys.list(Pending).await.unwrap(), [id("a"), id("b")]);
}

#[tokio::test(start_paused = true)]
async fn a_full_master_turns_away_only_those_that_are_not_connected() {
    let master = TestMaster::start("{max_minions: 1, auto_accept: true}").await;
    let first = master.enrol("web1", "{}").await;
    assert!(!TestMinion::new(&master, "web2", 2).connect().await);
    assert!(matches!(first.sign_in().await, Some(Outcome::Accepted(_))));
}

#[tokio::test(start_paused = true)]
async fn while_the_keys_cannot_be_read_nobody_is_served_and_nobody_is_revoked() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    master.keys.set_down(true);
    pass_seconds(5).await;
    assert!(matches!(
        minion.sign_in().await,
        Some(Outcome::Refused(Refusal::Pending))
    ));
    assert_eq!(minion.request("_master_tops", Fields::new()).await, None);
    master.keys.set_down(false);
    assert!(
        minion
            .request("_master_tops", Fields::new())
            .await
            .is_some()
    );
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_overwritten_behind_the_masters_back_is_revoked() {
    let master = TestMaster::start("{}").await;
    let minion = master.enrol("web1", "{}").await;
    pass_seconds(2).await;
    master.put_key(Accepted, "web1", 2).await;
    pass_seconds(2).await;
    assert!(!minion.is_connected() && !can_read_jobs(&master, &minion).await);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_deleted_during_a_sign_in_gets_nothing() {
    let master = TestMaster::start("{}").await;
    master.put_key(Accepted, "web1", 1).await;
    pass_seconds(2).await;
    let minion = TestMinion::new(&master, "web1", 1);
    master.keys.set_latency(Duration::from_secs(1));
    let delete = async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        master.keys.set_latency(Duration::ZERO);
        let delete = Transition::new(&id("web1"), [KeyEdit::Remove(Accepted)]);
        master.keys.transition(delete).await.unwrap();
        master.services.revocation.review_all().await.unwrap();
    };
    tokio::join!(minion.sign_in(), delete);
    assert!(!can_read_jobs(&master, &minion).await);
}

#[tokio::test(start_paused = true)]
async fn an_operator_changes_only_the_key_that_was_shown() {
    let master = TestMaster::start("{}").await;
    master.put_key(Pending, "web1", 1).await;
    let config = salt_rs_model::Config::default();
    let keys = crate::keys::Keys::new(&config, master.keys.clone()).unwrap();
    let seen = keys.look_at(&[(Pending, id("web1"))]).await.unwrap();
    master.put_key(Pending, "web1", 2).await;
    let (changes, outcome) = keys.change(KeyAction::Accept, &seen, |_| {}).await;
    assert!(changes.changed.is_empty() && outcome.is_err());
    assert_eq!(master.key_states("web1").await, [Pending]);
}
