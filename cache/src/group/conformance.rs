//! The promises of [`GroupStore`], for the tests of each implementation. A broken one is a panic.
#![allow(clippy::unwrap_used, reason = "only tests call this")]

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use super::{GroupStore, Page, Position, Row};

const LONG: Duration = Duration::from_secs(60);

/// `one` and `other` are connections to one store, which is empty.
pub async fn check(one: &dyn GroupStore, other: &dyn GroupStore) {
    nothing_is_no_error(one).await;
    the_first_insert_stands(one, other).await;
    rival_replacements_lose_nothing(one, other).await;
    only_idle_tables_expire(one).await;
    a_reader_misses_no_entry(one, other).await;
    a_trimmed_position_is_broken(one).await;
    a_lease_has_one_holder(one, other).await;
    assert_eq!(one.identity().await.unwrap(), one.identity().await.unwrap());
}

fn row(table: &str, key: &str, value: impl Into<Bytes>) -> Row {
    Row {
        table: table.into(),
        key: key.into(),
        value: value.into(),
    }
}

async fn value(store: &dyn GroupStore, table: &str, key: &str) -> Option<Bytes> {
    store.get(table, &[key.into()]).await.unwrap().remove(0)
}

async fn entries(
    store: &dyn GroupStore,
    log: &str,
    after: Option<&Position>,
    wait: Duration,
) -> Vec<(Position, Bytes)> {
    match store.read(log, after, wait).await.unwrap() {
        Page::Entries(entries) => entries,
        Page::Broken => panic!("the log {log} is broken"),
    }
}

async fn nothing_is_no_error(store: &dyn GroupStore) {
    assert_eq!(value(store, "t", "k").await, None);
    assert!(store.get("t", &[]).await.unwrap().is_empty());
    assert!(store.keys("t").await.unwrap().is_empty());
    assert!(store.tables("").await.unwrap().is_empty());
    assert!(!store.replace(&row("t", "k", "v"), b"").await.unwrap());
    assert_eq!(store.end("log").await.unwrap(), None);
    assert_eq!(entries(store, "log", None, Duration::ZERO).await, []);
    let gone = store.read("log", Some(&Position(1, 1)), Duration::ZERO);
    assert_eq!(gone.await.unwrap(), Page::Broken);
    store.trim("log", LONG).await.unwrap();
    store.expire("", LONG).await.unwrap();
}

async fn the_first_insert_stands(one: &dyn GroupStore, other: &dyn GroupStore) {
    let all_bytes = Bytes::from_iter(0..=255);
    let rows = [
        row("a/1", "Web", all_bytes.clone()),
        row("a/1", "web", ""),
        row("a/10", "é {x}'", "first"),
        row("a/10", "é {x}'", "second"),
    ];
    assert_eq!(one.insert(&rows).await.unwrap(), [true, true, true, false]);
    assert_eq!(other.insert(&rows).await.unwrap(), [false; 4]);
    let found = other
        .get("a/1", &["web", "x", "Web"].map(String::from))
        .await;
    assert_eq!(found.unwrap(), [Some(Bytes::new()), None, Some(all_bytes)]);
    assert_eq!(value(other, "a/10", "é {x}'").await.unwrap(), "first");
    assert_eq!(other.keys("a/10").await.unwrap(), ["é {x}'"]);

    let rivals = [one, other].repeat(4).into_iter();
    let rivals = rivals.map(async |store| store.insert(&[row("b", "k", "")]).await.unwrap()[0]);
    assert_eq!(join_all(rivals).await.iter().filter(|won| **won).count(), 1);
}

async fn rival_replacements_lose_nothing(one: &dyn GroupStore, other: &dyn GroupStore) {
    let add_one = async |store: &dyn GroupStore| loop {
        let old = value(store, "b", "k").await.unwrap();
        let new = row("b", "k", [&old[..], b"\0"].concat());
        if store.replace(&new, &old).await.unwrap() {
            return;
        }
    };
    join_all([one, other].repeat(4).into_iter().map(add_one)).await;
    assert_eq!(value(one, "b", "k").await.unwrap().len(), 8);
}

async fn only_idle_tables_expire(store: &dyn GroupStore) {
    store.expire("a/", LONG).await.unwrap();
    assert_eq!(store.tables("a/").await.unwrap().len(), 2);
    sleep(Duration::from_millis(20)).await;
    store.expire("a/", Duration::ZERO).await.unwrap();
    assert_eq!(store.tables("").await.unwrap(), ["b"]);
    assert_eq!(value(store, "a/1", "web").await, None);
}

async fn a_reader_misses_no_entry(one: &dyn GroupStore, other: &dyn GroupStore) {
    const EACH: u8 = 50;
    let write = async |(writer, store): (u8, &dyn GroupStore)| {
        for number in 0..EACH {
            let entry = Bytes::from(vec![writer, number]);
            store.append("log", entry).await.unwrap();
        }
    };
    let read = async {
        let mut next = [0; 4];
        let mut after = None;
        while next != [EACH; 4] {
            let found = entries(one, "log", after.as_ref(), LONG).await;
            assert!(!found.is_empty(), "only {next:?} have come");
            for (position, entry) in found {
                assert_eq!(entry[1], next[usize::from(entry[0])]);
                next[usize::from(entry[0])] += 1;
                after = Some(position);
            }
        }
        after
    };
    let writers = join_all((0..).zip([one, other].repeat(2)).map(write));
    let (last, _) = join(read, writers).await;
    assert_eq!(other.end("log").await.unwrap(), last);
    let moment = Duration::from_millis(20);
    assert_eq!(entries(one, "log", last.as_ref(), moment).await, []);
}

async fn a_trimmed_position_is_broken(store: &dyn GroupStore) {
    store.append("short", "old".into()).await.unwrap();
    let old = store.end("short").await.unwrap();
    sleep(Duration::from_millis(20)).await;
    store.append("short", "new".into()).await.unwrap();
    store.trim("short", LONG).await.unwrap();
    let later = entries(store, "short", old.as_ref(), Duration::ZERO).await;
    store.trim("short", Duration::ZERO).await.unwrap();
    let page = store.read("short", old.as_ref(), Duration::ZERO).await;
    assert_eq!(page.unwrap(), Page::Broken);
    assert_eq!(entries(store, "short", None, Duration::ZERO).await, later);
    assert_eq!(later[0].1, "new");
}

async fn a_lease_has_one_holder(one: &dyn GroupStore, other: &dyn GroupStore) {
    assert!(one.claim("lease", "one", LONG).await.unwrap());
    assert!(!other.claim("lease", "other", LONG).await.unwrap());
    assert!(other.claim("second", "other", LONG).await.unwrap());
    let moment = Duration::from_millis(1);
    assert!(one.claim("lease", "one", moment).await.unwrap());
    sleep(Duration::from_millis(20)).await;
    assert!(other.claim("lease", "other", LONG).await.unwrap());
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn memory_conforms() {
    let store = super::MemoryGroupStore::default();
    check(&store, &store.connect()).await;
}
