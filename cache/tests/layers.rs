//! The layers and the conformance suite, against a store that fails on request.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use salt_rs_cache::layers::{Memoized, Retry, Timeout};
use salt_rs_cache::{
    Address, Bank, Bytes, CacheBackend, CacheError, ErrorKind, Listing, Location, Timestamp,
    async_trait, conformance,
};

const LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Call {
    Works,
    Fails(ErrorKind),
    Takes(Duration),
}

const DOWN: Call = Call::Fails(ErrorKind::Unavailable);
const FROZEN: Call = Call::Takes(Duration::from_hours(1));

struct Faulty {
    location: Location,
    entries: Mutex<BTreeMap<Address, (Bytes, Timestamp)>>,
    /// What the next calls do. After these, they work.
    script: Mutex<VecDeque<Call>>,
    /// The defect of Salt's Consul driver.
    flushes_by_prefix: bool,
}

impl Faulty {
    fn new(flushes_by_prefix: bool) -> Arc<Self> {
        Arc::new(Self {
            location: Location::new("faulty", "nowhere"),
            entries: Mutex::default(),
            script: Mutex::default(),
            flushes_by_prefix,
        })
    }

    fn next_calls(&self, calls: &[Call]) {
        *self.script.lock().unwrap() = calls.to_vec().into();
    }

    /// Does the work first, so that a slow call returns what has since gone stale.
    async fn call<T>(
        &self,
        work: impl FnOnce(&mut BTreeMap<Address, (Bytes, Timestamp)>) -> T,
    ) -> Result<T, CacheError> {
        let call = self.script.lock().unwrap().pop_front();
        if let Some(Call::Fails(kind)) = call {
            return Err(self.location.error(kind, "as scripted"));
        }
        let done = work(&mut self.entries.lock().unwrap());
        if let Some(Call::Takes(time)) = call {
            tokio::time::sleep(time).await;
        }
        Ok(done)
    }
}

#[async_trait]
impl CacheBackend for Faulty {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn store(&self, address: &Address, value: Bytes) -> Result<(), CacheError> {
        let entry = (value, Timestamp::now());
        self.call(|all| drop(all.insert(address.clone(), entry)))
            .await
    }

    async fn fetch(&self, address: &Address) -> Result<Option<Bytes>, CacheError> {
        self.call(|all| Some(all.get(address)?.0.clone())).await
    }

    async fn updated(&self, address: &Address) -> Result<Option<Timestamp>, CacheError> {
        self.call(|all| Some(all.get(address)?.1)).await
    }

    async fn flush(&self, address: &Address) -> Result<bool, CacheError> {
        self.call(|all| all.remove(address).is_some()).await
    }

    async fn flush_bank(&self, bank: &Bank) -> Result<bool, CacheError> {
        let is_doomed = |address: &Address, _: &mut _| {
            if self.flushes_by_prefix {
                address.bank().as_str().starts_with(bank.as_str())
            } else {
                address.bank().is_within(bank)
            }
        };
        self.call(|all| all.extract_if(.., is_doomed).count() > 0)
            .await
    }

    async fn list(&self, bank: Option<&Bank>) -> Result<Listing, CacheError> {
        self.call(|all| Listing::of(bank, all.keys().cloned()))
            .await
    }
}

async fn seeded(count: usize) -> (Arc<Faulty>, Vec<Address>) {
    let store = Faulty::new(false);
    let addresses = Vec::from_iter((0..count).map(|n| Address::new("b", &n.to_string()).unwrap()));
    for address in &addresses {
        store.store(address, "old".into()).await.unwrap();
    }
    (store, addresses)
}

#[tokio::test]
async fn the_layers_keep_the_promises() {
    let timed = Timeout::new(Arc::new(Retry::new(Faulty::new(false), 2)), LIMIT);
    let layered = Memoized::new(Arc::new(timed), Duration::from_secs(60), 1000);
    conformance::check(&layered).await.unwrap();
}

#[tokio::test]
async fn the_suite_catches_a_defect() {
    let failures = conformance::check(&*Faulty::new(true)).await.unwrap_err();
    assert!(failures.to_string().contains("spares_its_neighbours"));
}

#[tokio::test(start_paused = true)]
async fn only_an_unavailable_store_is_retried_and_not_for_ever() {
    let (store, addresses) = seeded(1).await;
    let cache = Retry::new(store.clone(), 2);
    let cases: [(&[Call], _); 3] = [
        (&[DOWN, DOWN], Ok(true)),
        (&[DOWN, DOWN, DOWN], Err(ErrorKind::Unavailable)),
        (&[Call::Fails(ErrorKind::Denied)], Err(ErrorKind::Denied)),
    ];
    for (calls, expected) in cases {
        store.next_calls(calls);
        let outcome = cache.contains(&addresses[0]).await;
        assert_eq!(outcome.map_err(|error| error.kind()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn pauses_double_from_100_ms_up_to_2_s_and_may_be_half_as_long() {
    let (store, addresses) = seeded(1).await;
    let cache = Retry::new(store.clone(), 7);
    store.next_calls(&[DOWN; 7]);
    let start = tokio::time::Instant::now();
    assert!(cache.contains(&addresses[0]).await.unwrap());
    let steps = Duration::from_millis(100 + 200 + 400 + 800 + 1600 + 2000 + 2000);
    assert!((steps / 2..=steps).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_broken_bulk_read_resumes_without_repeats() {
    let (store, addresses) = seeded(3).await;
    store.next_calls(&[Call::Works, Call::Works, DOWN]);
    let cache = Retry::new(store, 1);
    let fetched = cache.fetch_many(&addresses).try_concat().await.unwrap();
    assert_eq!(
        Vec::from_iter(fetched.iter().map(|found| found.0)),
        [0, 1, 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_frozen_store_is_an_error_at_the_limit() {
    let (store, addresses) = seeded(3).await;
    let cache = Timeout::new(store.clone(), LIMIT);
    store.next_calls(&[FROZEN; 9]);
    let start = tokio::time::Instant::now();
    let errors = [
        cache.fetch(&addresses[0]).await.err(),
        cache.list(None).await.err(),
        cache.fetch_many(&addresses).try_concat().await.err(),
    ];
    assert_eq!(start.elapsed(), 3 * LIMIT);
    for error in errors {
        let expected = "faulty cache at nowhere: no answer within 5 s";
        assert_eq!(error.unwrap().to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn long_work_on_a_live_store_is_not_cut_off() {
    let (store, addresses) = seeded(9).await;
    let cache = Timeout::new(store.clone(), LIMIT);
    store.next_calls(&[Call::Takes(LIMIT / 2); 9]);
    let fetched = cache.fetch_many(&addresses).try_concat().await.unwrap();
    assert_eq!(fetched.len(), 9);
    store.next_calls(&[Call::Takes(LIMIT * 10)]);
    assert!(cache.flush_bank(addresses[0].bank()).await.unwrap());
}

#[tokio::test]
async fn a_memoized_value_serves_point_reads_only() {
    let (store, addresses) = seeded(1).await;
    let cache = Memoized::new(store.clone(), Duration::from_hours(1), 10);
    cache.fetch(&addresses[0]).await.unwrap();
    store.store(&addresses[0], "new".into()).await.unwrap();
    assert_eq!(cache.fetch(&addresses[0]).await.unwrap().unwrap(), "old");
    let fetched = cache.fetch_many(&addresses).try_concat().await.unwrap();
    assert_eq!(fetched, [(0, Ok("new".into()))]);
}

#[tokio::test]
async fn a_busy_key_still_expires() {
    let (store, addresses) = seeded(1).await;
    let cache = Memoized::new(store.clone(), Duration::from_millis(50), 10);
    cache.fetch(&addresses[0]).await.unwrap();
    store.store(&addresses[0], "new".into()).await.unwrap();
    for _ in 0..20 {
        tokio::time::sleep(Duration::from_millis(5)).await;
        cache.fetch(&addresses[0]).await.unwrap();
    }
    assert_eq!(cache.fetch(&addresses[0]).await.unwrap().unwrap(), "new");
}

#[tokio::test(start_paused = true)]
async fn a_slow_load_cannot_hide_a_later_write() {
    let (store, addresses) = seeded(1).await;
    let cache = Memoized::new(store.clone(), Duration::from_hours(1), 10);
    store.next_calls(&[Call::Takes(LIMIT)]);
    let write = async {
        tokio::time::sleep(LIMIT / 2).await;
        cache.store(&addresses[0], "new".into()).await
    };
    let (loaded, ()) = tokio::try_join!(cache.fetch(&addresses[0]), write).unwrap();
    assert_eq!(loaded.unwrap(), "old");
    assert_eq!(cache.fetch(&addresses[0]).await.unwrap().unwrap(), "new");
}
