//! Several masters' keys on one store in memory, which fails and goes back in time.

use std::collections::BTreeMap;
use std::fs;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use salt_rs_cache::group::{GroupStore, MemoryGroupStore, Row};
use tempfile::TempDir;

use super::*;
use crate::keys::KeyEdit;
use crate::keys::KeyState::{Accepted, Denied, Pending};

struct Member {
    dir: TempDir,
    store: Arc<MemoryGroupStore>,
    secret: u8,
    keys: Arc<GroupKeys>,
}

fn open(dir: &TempDir, store: &Arc<MemoryGroupStore>, secret: u8) -> Arc<GroupKeys> {
    let mut config = Config::default();
    config.set("pki_dir", dir.path().to_str().unwrap());
    let read_secret = Box::new(move || Ok(vec![secret; 32]));
    let group = Group::new(
        "g".into(),
        store.clone(),
        Duration::from_secs(5),
        read_secret,
    );
    GroupKeys::new(&config, group.into()).unwrap()
}

fn id(name: &str) -> MinionId {
    MinionId::new(name).unwrap()
}

fn pem(body: &str) -> String {
    format!("{body}\n-----END PUBLIC KEY-----\n")
}

impl Member {
    fn of(store: &MemoryGroupStore, secret: u8) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Arc::new(store.connect());
        let keys = open(&dir, &store, secret);
        Self {
            dir,
            store,
            secret,
            keys,
        }
    }

    /// A new process, with only what is on the disk.
    fn restart(&mut self) -> &Self {
        self.keys = open(&self.dir, &self.store, self.secret);
        self
    }

    async fn accept(&self, name: &str, body: &str) -> Result<bool, KeyError> {
        let write = Transition::new(&id(name), [KeyEdit::Write(Accepted, pem(body))]);
        self.keys.transition(write.expecting(Accepted, None)).await
    }

    async fn edit(&self, name: &str, edit: KeyEdit) {
        assert!(
            self.keys
                .transition(Transition::new(&id(name), [edit]))
                .await
                .unwrap()
        );
    }

    async fn accepted(&self) -> String {
        let ids = self.keys.accepted().await.unwrap().ids.unwrap();
        Vec::from_iter(ids.iter().map(MinionId::as_str)).join(" ")
    }

    fn write_file(&self, name: &str, body: &str) {
        salt_rs_model::files::replace(&self.dir.path().join(name), pem(body).as_bytes(), 0o644)
            .unwrap();
    }

    fn has_file(&self, name: &str) -> bool {
        self.dir.path().join(name).exists()
    }
}

#[tokio::test]
async fn the_group_conforms() {
    let member = Member::of(&MemoryGroupStore::default(), 1);
    crate::keys::conformance::check_prepared(member.keys.clone()).await;
}

#[tokio::test]
async fn two_masters_never_accept_different_keys() {
    let store = MemoryGroupStore::default();
    let [a, b] = [1, 1].map(|secret| Member::of(&store, secret));
    let (first, second) = tokio::join!(a.accept("web1", "one"), b.accept("web1", "two"));
    assert_ne!(first.unwrap(), second.unwrap());
    b.store.set_cut_off(true);
    b.accept("web2", "key").await.unwrap_err();
    assert_eq!(b.accepted().await, "web1");
    assert!(b.keys.caveat().unwrap().contains("cut off"));
}

#[tokio::test]
async fn a_deletion_during_an_outage_outranks_an_acceptance_that_it_has_missed() {
    let store = MemoryGroupStore::default();
    let [a, mut b] = [1, 1].map(|secret| Member::of(&store, secret));
    b.edit("web1", KeyEdit::Write(Pending, pem("key"))).await;
    b.store.set_cut_off(true);
    a.accept("web1", "key").await.unwrap();
    b.edit("web1", KeyEdit::Remove(Pending)).await;
    b.restart().store.set_cut_off(false);
    b.keys.repair().await.unwrap();
    assert_eq!(a.accepted().await, "");
}

#[tokio::test]
async fn a_row_that_is_replayed_moved_or_forged_admits_nobody() {
    let store = MemoryGroupStore::default();
    let mut a = Member::of(&store, 1);
    a.accept("web1", "key").await.unwrap();
    let read = async || {
        store
            .get(KEYS, &["web1".into()])
            .await
            .unwrap()
            .remove(0)
            .unwrap()
    };
    let old = read().await;
    a.edit("web1", KeyEdit::Remove(Accepted)).await;
    let row = |key: &str, value| Row {
        table: KEYS.into(),
        key: key.into(),
        value,
    };
    assert!(
        store
            .replace(&row("web1", old.clone()), &read().await)
            .await
            .unwrap()
    );
    let forged = Member::of(&store, 2)
        .keys
        .group
        .row(KEYS, "forged", &Record::default());
    store
        .insert(&[row("moved", old), forged.unwrap()])
        .await
        .unwrap();
    assert_eq!(a.restart().accepted().await, "");
    a.keys.repair().await.unwrap();
    assert_eq!(Member::of(&store, 1).accepted().await, "");
    let stranger = Member::of(&store, 2).keys.prepare().await.unwrap_err();
    assert!(stranger.to_string().contains("another key pair"));
}

#[tokio::test]
async fn a_stale_master_that_writes_one_state_brings_back_no_other() {
    let store = MemoryGroupStore::default();
    let [a, b] = [1, 1].map(|secret| Member::of(&store, secret));
    b.accept("web1", "key").await.unwrap();
    store.back_up();
    a.edit("web1", KeyEdit::Remove(Accepted)).await;
    store.restore();
    b.edit("web1", KeyEdit::Write(Denied, pem("rival"))).await;
    a.keys.repair().await.unwrap();
    assert_eq!(b.accepted().await, "");
    assert_eq!(a.keys.list(Denied).await.unwrap(), [id("web1")]);
}

/// Each key is accepted once and deleted at most once, so the right outcome needs no order.
#[tokio::test]
async fn whatever_the_store_loses_the_masters_agree_on_what_was_acknowledged() {
    for seed in 0..12 {
        let random = &mut StdRng::seed_from_u64(seed);
        let store = MemoryGroupStore::default();
        let mut members = [1; 3].map(|secret| Member::of(&store, secret));
        for member in &members {
            member.keys.prepare().await.unwrap();
        }
        let mut is_in_force = BTreeMap::new();
        for step in 0..60 {
            let member = &mut members[random.random_range(..3usize)];
            let name = format!("m{step:02}");
            match random.random_range(..10u8) {
                0 => store.back_up(),
                1 => store.restore(),
                2 => member.restart().store.set_cut_off(random.random()),
                3 => _ = member.keys.repair().await,
                4..7 if member.accept(&name, "key").await.is_ok() => {
                    _ = is_in_force.insert(name, true)
                }
                _ => {
                    let known = member.accepted().await;
                    if let Some(name) = known.split_whitespace().nth(random.random_range(..3usize))
                    {
                        member.edit(name, KeyEdit::Remove(Accepted)).await;
                        is_in_force.insert(name.into(), false);
                    }
                }
            }
        }
        for member in &mut members {
            member.restart().store.set_cut_off(false);
            member.keys.repair().await.unwrap();
        }
        is_in_force.retain(|_, is_in_force| *is_in_force);
        let expected = Vec::from_iter(is_in_force.into_keys()).join(" ");
        for member in &members {
            assert_eq!(member.accepted().await, expected, "seed {seed}");
            assert_eq!(member.keys.digest(), members[0].keys.digest());
        }
    }
}

#[tokio::test]
async fn a_change_to_the_files_goes_to_the_group_unless_it_is_outdated() {
    let store = MemoryGroupStore::default();
    let [mut a, b] = [1, 1].map(|secret| Member::of(&store, secret));
    for name in ["by_hand", "in_group", "kept", "blank"] {
        b.accept(name, "key").await.unwrap();
    }
    a.keys.prepare().await.unwrap();
    fs::remove_file(a.dir.path().join("minions/by_hand")).unwrap();
    fs::write(a.dir.path().join("minions/blank"), "").unwrap();
    a.write_file("minions/seeded", "key");
    b.edit("in_group", KeyEdit::Remove(Accepted)).await;
    a.restart().keys.prepare().await.unwrap();
    assert_eq!(b.accepted().await, "blank kept seeded");
    assert!(!a.has_file("minions/in_group"));

    a.keys.prepare().await.unwrap();
    fs::remove_dir_all(a.dir.path().join("minions")).unwrap();
    a.restart().keys.prepare().await.unwrap();
    assert_eq!(b.accepted().await, "blank kept seeded");
    assert!(a.has_file("minions/kept"));
}

#[tokio::test]
async fn joining_overrules_nothing_and_leaving_keeps_all() {
    let store = MemoryGroupStore::default();
    let [a, mut b] = [1, 1].map(|secret| Member::of(&store, secret));
    for name in ["deleted", "rival", "same", "waits"] {
        a.accept(name, "key").await.unwrap();
    }
    a.edit("deleted", KeyEdit::Remove(Accepted)).await;
    for (name, body) in [
        ("deleted", "key"),
        ("rival", "other"),
        ("same", "key"),
        ("new", "key"),
    ] {
        b.write_file(&format!("minions/{name}"), body);
    }
    b.write_file("minions_pre/waits", "key");
    assert!(
        b.keys
            .prepare()
            .await
            .unwrap_err()
            .to_string()
            .contains("group.join")
    );
    let joined = b.keys.join().await.unwrap();
    assert_eq!((joined.added, joined.known), (1, 2));
    assert_eq!(
        joined.left_out,
        ["deleted", "rival"].map(|it| format!("left_out_of_group/minions/{it}"))
    );
    assert!(b.has_file(&joined.left_out[1]));
    assert_eq!(a.accepted().await, "new rival same waits");
    assert_eq!(a.keys.list(Pending).await.unwrap(), []);

    assert_eq!(b.restart().keys.leave().await.unwrap(), 4);
    let rival = fs::read_to_string(b.dir.path().join("minions/rival")).unwrap();
    assert_eq!(rival, pem("key"));
}

#[tokio::test]
async fn a_journal_outlives_a_torn_line_and_its_compaction() {
    let store = MemoryGroupStore::default();
    let mut a = Member::of(&store, 1);
    a.accept("web1", "key").await.unwrap();
    let path = a.dir.path().join(".salt-rs-group-g.keys");
    let version_1 = r#"["old",[{"version":1,"text":"k"},{"version":0,"text":null},{"version":0,"text":null},{"version":0,"text":null}]]"#;
    fs::write(
        &path,
        format!("{}{version_1}\n[\"torn", fs::read_to_string(&path).unwrap()),
    )
    .unwrap();
    a.accept("web2", "key").await.unwrap();
    let other = open(&a.dir, &a.store, 1);
    other.prepare().await.unwrap();
    assert_eq!(a.accepted().await, "old web1 web2");
    let all = Lines::from_iter(a.keys.records.lock().all().clone());
    a.keys
        .with_journal(move |journal, pair| journal.compact(pair, &all))
        .await
        .unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap().lines().count(), 4);
    a.store.set_cut_off(true);
    let removal = Transition::new(&id("web1"), [KeyEdit::Remove(Accepted)]);
    assert!(other.transition(removal).await.unwrap());
    assert!(
        other
            .sync()
            .await
            .unwrap_err()
            .to_string()
            .contains("holds on this master")
    );
    assert_eq!(a.accepted().await, "old web2");
    assert_eq!(a.restart().accepted().await, "old web2");
}
