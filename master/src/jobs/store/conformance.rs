//! The promises of [`JobStore`], checked on each implementation. A new one adds a test at the end.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_model::{Config, Fields, Jid, MinionId, Pack, python};

use super::{FileJobs, GroupJobs, JobStore, MemoryJobs, StoredReturn};

/// `store` must be new and empty.
async fn check(store: &dyn JobStore) {
    what_is_not_there_is_no_error(store).await;
    a_job_reads_back(store).await;
    recipients_can_be_replaced(store).await;
    the_first_return_stands(store).await;
    a_return_needs_no_job(store).await;
    jobs_expire_with_their_returns(store).await;
}

fn ids<const N: usize>(names: [&str; N]) -> [MinionId; N] {
    names.map(|name| MinionId::new(name).unwrap())
}

async fn create(store: &dyn JobStore, recipients: &[MinionId]) -> Jid {
    let jid = Jid::generate();
    let load = Fields::new().with("fun", "test.ping");
    let durable = store.create(&jid, load, recipients).await.unwrap();
    durable.await.unwrap();
    jid
}

/// Returns whether it was the minion's first.
async fn add_return(store: &dyn JobStore, jid: &Jid, id: &MinionId, value: &str) -> bool {
    let stored = StoredReturn {
        value: value.packed().unwrap(),
        status: Fields::new().with("retcode", 0u32),
        outputter: Some("txt".into()),
    };
    let added = store.add_return(jid, id, stored).await.unwrap();
    added.durable.await.unwrap();
    added.is_first
}

async fn returns(store: &dyn JobStore, jid: &Jid) -> Vec<String> {
    let all = store.returns(jid).await.unwrap().into_iter();
    all.map(|(id, record)| format!("{id} {}", python::repr(record.unwrap().view())))
        .collect()
}

async fn what_is_not_there_is_no_error(store: &dyn JobStore) {
    let jid = Jid::generate();
    assert_eq!(store.load(&jid).await.unwrap(), None);
    assert_eq!(store.recipients(&jid).await.unwrap(), []);
    assert_eq!(store.returned(&jid).await.unwrap(), []);
    assert_eq!(store.jids().await.unwrap(), []);
    store.expire(Duration::ZERO).await.unwrap();
}

async fn a_job_reads_back(store: &dyn JobStore) {
    let older = create(store, &ids(["web1", "db1"])).await;
    let newer = create(store, &[]).await;
    let load = store.load(&older).await.unwrap().unwrap();
    assert_eq!(python::repr(load.view()), "{'fun': 'test.ping'}");
    assert_eq!(
        store.recipients(&older).await.unwrap(),
        ids(["db1", "web1"])
    );
    assert_eq!(store.jids().await.unwrap(), [older, newer]);
}

async fn recipients_can_be_replaced(store: &dyn JobStore) {
    let jid = create(store, &ids(["web1"])).await;
    let both = ids(["db1", "web1"]);
    let durable = store.set_recipients(&jid, &both).await.unwrap();
    durable.await.unwrap();
    assert_eq!(store.recipients(&jid).await.unwrap(), both);
}

async fn the_first_return_stands(store: &dyn JobStore) {
    // `jid` is also the name of one of Salt's files.
    let [odd, web1] = ids(["jid", "web1"]);
    let jid = create(store, &[odd.clone(), web1.clone()]).await;
    assert!(add_return(store, &jid, &web1, "first").await);
    assert!(!add_return(store, &jid, &web1, "second").await);
    assert!(add_return(store, &jid, &odd, "odd").await);
    let stored = store.read_return(&jid, &web1).await.unwrap().unwrap();
    assert_eq!(stored.value.view().as_str(), Some("first"));
    assert_eq!(stored.outputter.as_deref(), Some("txt"));
    assert_eq!(store.returned(&jid).await.unwrap(), [odd, web1]);
    assert_eq!(
        returns(store, &jid).await,
        [
            "jid {'return': 'odd', 'retcode': 0}",
            "web1 {'return': 'first', 'retcode': 0}"
        ]
    );
}

async fn a_return_needs_no_job(store: &dyn JobStore) {
    let jid = Jid::generate();
    let [web1] = ids(["web1"]);
    assert!(add_return(store, &jid, &web1, "late").await);
    assert_eq!(store.load(&jid).await.unwrap(), None);
    assert_eq!(store.returned(&jid).await.unwrap(), [web1]);
    assert!(store.jids().await.unwrap().contains(&jid));
}

async fn jobs_expire_with_their_returns(store: &dyn JobStore) {
    let jids = store.jids().await.unwrap();
    store.expire(Duration::from_hours(1)).await.unwrap();
    assert_eq!(store.jids().await.unwrap(), jids);
    tokio::time::sleep(Duration::from_millis(20)).await;
    store.expire(Duration::ZERO).await.unwrap();
    assert_eq!(store.jids().await.unwrap(), []);
    for jid in &jids {
        assert_eq!(store.returned(jid).await.unwrap(), []);
    }
}

#[tokio::test]
async fn files_conform() {
    let dir = tempfile::tempdir().unwrap();
    let mut config = Config::default();
    config.set("cachedir", dir.path().to_str().unwrap());
    check(&FileJobs::from_config(&config).unwrap()).await;
}

#[tokio::test]
async fn memory_conforms() {
    check(&MemoryJobs::default()).await;
}

#[tokio::test]
async fn a_group_conforms() {
    let group = crate::tests::support::group(Arc::default());
    check(&*GroupJobs::new(group, Arc::new(MemoryJobs::default()))).await;
}
