//! Three masters as a group, on a store in memory.

use std::sync::Arc;
use std::time::Duration;

use salt_rs_cache::group::{GroupStore, MemoryGroupStore, Page};
use salt_rs_fleet::keys::KeyState;
use salt_rs_model::{Fields, Jid, MinionId};

use super::support::{
    JobReport, TestMaster, TestMinion, WORK, by_grain, group, id, job, pass_seconds,
};
use crate::events::Origin;
use crate::jobs::store::{GroupJobs, JobStore, MemoryJobs};
use crate::jobs::{Following, NoReturnReason, Selector};
use crate::keys::KeyAction;

/// Each master has one minion, of its own name.
struct Site {
    masters: [TestMaster; 3],
    stores: [Arc<MemoryGroupStore>; 3],
    minions: [Arc<TestMinion>; 3],
}

impl Site {
    async fn start() -> Self {
        let store = MemoryGroupStore::default();
        let stores = [(); 3].map(|()| Arc::new(store.connect()));
        let settings = |port| format!("{{master_group: g, ret_port: {port}}}");
        let a = TestMaster::first_of_group(&settings(1), stores[0].clone()).await;
        let b = a.beside(&settings(2), stores[1].clone()).await;
        let c = a.beside(&settings(3), stores[2].clone()).await;
        let minions = [
            a.enrol("a", "os: Debian").await,
            b.enrol("b", "os: Debian").await,
            c.enrol("c", "os: Rocky").await,
        ];
        pass_seconds(20).await;
        Self {
            masters: [a, b, c],
            stores,
            minions,
        }
    }

    async fn work(&self, master: usize, seconds: u64) -> JobReport {
        let mut report = self.masters[master]
            .run(job(Selector::everyone(), seconds))
            .await;
        report.returned.sort_unstable();
        report
    }

    fn runs(&self) -> [usize; 3] {
        self.minions.each_ref().map(|it| it.runs_of(WORK).len())
    }

    /// Who has returned, for a master that has nothing but the store.
    async fn stored_returns(&self, jid: &Jid) -> Vec<MinionId> {
        let store = GroupJobs::new(
            group(self.stores[0].connect().into()),
            Arc::new(MemoryJobs::default()),
        );
        assert!(store.load(jid).await.unwrap().is_some());
        store.returned(jid).await.unwrap()
    }
}

fn ids(names: &str) -> Vec<MinionId> {
    names.split_whitespace().map(id).collect()
}

#[tokio::test(start_paused = true)]
async fn a_job_reaches_each_minion_once_wherever_it_is() {
    let site = Site::start().await;
    let twin = TestMinion::new(&site.masters[2], "b", 1);
    assert!(twin.connect().await);
    pass_seconds(1).await;
    for master in 0..3 {
        let report = site.work(master, 40).await;
        assert_eq!(
            (report.returned, report.silent, report.seconds),
            (ids("a b c"), vec![], 40)
        );
        assert_eq!(
            site.stored_returns(&report.jid.unwrap()).await,
            ids("a b c")
        );
    }
    let [a, b, c] = site.runs();
    assert_eq!([a, b + twin.runs_of(WORK).len(), c], [3; 3]);
    let present = site.masters[0].services.liveness.confirmed().await;
    assert_eq!(Vec::from_iter(present.into_keys()), ids("a b c"));
}

#[tokio::test(start_paused = true)]
async fn a_minion_that_turns_up_on_another_master_gets_the_job() {
    let site = Site::start().await;
    site.minions[1].disconnect();
    let running = site.masters[0].run(job(Selector::Ids(ids("b")), 1));
    pass_seconds(2).await;
    let moved = TestMinion::new(&site.masters[2], "b", 1);
    assert!(moved.connect().await);
    assert_eq!(running.await.returned, ids("b"));
    assert_eq!((site.runs()[1], moved.runs_of(WORK).len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn stale_and_missing_data_is_mended_across_masters() {
    let site = Site::start().await;
    site.minions[1].set_grains("os: Rocky");
    let report = site.masters[0].run(job(by_grain("os:Debian"), 1)).await;
    assert_eq!(report.silent, [(id("b"), NoReturnReason::Stale)]);
    site.masters[2].put_key(KeyState::Accepted, "d", 1).await;
    let unknown = TestMinion::new(&site.masters[2], "d", 1);
    unknown.set_grains("os: Rocky");
    assert!(unknown.connect().await);
    tokio::time::sleep(Duration::from_millis(200)).await;
    let report = site.masters[0].run(job(by_grain("os:Rocky"), 1)).await;
    assert_eq!((report.sent_to, report.silent), (ids("b c d"), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_master_that_is_cut_off_serves_its_own_says_so_and_catches_up() {
    let site = Site::start().await;
    site.stores[1].set_cut_off(true);
    let mut unfollowed = job(Selector::Ids(ids("b")), 1);
    unfollowed.following = Following::Caller;
    let unfollowed = site.masters[0].run(unfollowed);
    let (outside, inside, _) = tokio::join!(site.work(0, 1), site.work(1, 1), unfollowed);
    for (report, returned, silent) in [(&outside, "a c", "b"), (&inside, "b", "a c")] {
        assert_eq!(report.returned, ids(returned));
        let out_of_reach = ids(silent)
            .into_iter()
            .map(|id| (id, NoReturnReason::OutOfReach));
        assert_eq!(report.silent, Vec::from_iter(out_of_reach));
        assert!(report.notes.concat().contains("partial"), "{report:?}");
    }
    site.stores[1].set_cut_off(false);
    pass_seconds(30).await;
    assert_eq!(site.runs(), [1; 3], "a job ran after it was given up");
    assert_eq!(site.stored_returns(&inside.jid.unwrap()).await, ids("b"));
    let report = site.work(1, 1).await;
    assert_eq!((report.returned, report.notes), (ids("a b c"), vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_master_that_has_only_just_gone_makes_the_overview_partial() {
    let site = Site::start().await;
    let membership = site.masters[0].services.group.as_ref().unwrap();
    assert_eq!(membership.confirmed_overview().await.gap_in_jobs(), None);
    site.masters[1].tasks.stop.cancel();
    assert!(
        membership
            .confirmed_overview()
            .await
            .gap()
            .unwrap()
            .ends_with(":2")
    );
    site.masters[1]
        .services
        .group
        .as_ref()
        .unwrap()
        .say_goodbye()
        .await;
    pass_seconds(1).await;
    let overview = membership.confirmed_overview().await;
    assert_eq!(overview.gap_in_jobs(), None);
    assert!(
        overview
            .doubt_about_the_absent()
            .unwrap()
            .contains("stopped")
    );

    // Only its disk now has what it gave the store. A master that comes later is told so too.
    site.stores[0].restore();
    pass_seconds(10).await;
    let store = site.stores[0].connect().into();
    let newcomer = site.masters[0]
        .beside("{master_group: g, ret_port: 4}", store)
        .await;
    pass_seconds(5).await;
    for master in [&site.masters[0], &newcomer] {
        let overview = master
            .services
            .group
            .as_ref()
            .unwrap()
            .confirmed_overview()
            .await;
        assert_eq!(overview.gap(), None);
        assert!(overview.gap_in_jobs().unwrap().ends_with(":2"));
    }
}

#[tokio::test(start_paused = true)]
async fn masters_with_one_host_name_do_not_hide_each_others_silence() {
    for victim in 0..2 {
        let site = Site::start().await;
        let store = site.stores[0].connect().into();
        let namesake = site.masters[0]
            .beside("{master_group: g, ret_port: 1}", store)
            .await;
        pass_seconds(5).await;
        let pair = [&site.masters[0], &namesake];
        let survivor = pair[1 - victim].services.group.as_ref().unwrap();
        assert_eq!(survivor.confirmed_overview().await.gap(), None);
        pair[victim].tasks.stop.cancel();
        assert!(survivor.confirmed_overview().await.gap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn playing_the_log_again_runs_nothing() {
    let site = Site::start().await;
    site.work(0, 0).await;
    let store = &site.stores[0];
    let Page::Entries(recorded) = store.read("messages", None, Duration::ZERO).await.unwrap()
    else {
        panic!("the log is broken");
    };
    let newcomer = site.masters[0].beside("{master_group: g, ret_port: 2}", store.connect().into());
    let twin = TestMinion::new(&newcomer.await, "b", 1);
    assert!(twin.connect().await);
    for (_, entry) in recorded {
        store.append("messages", entry).await.unwrap();
    }
    pass_seconds(10).await;
    assert_eq!((site.runs(), twin.runs_of(WORK).len()), ([1; 3], 0));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_goes_back_loses_no_key_no_deletion_and_no_return() {
    for has_backup in [false, true] {
        let site = Site::start().await;
        if has_backup {
            site.stores[0].back_up();
        }
        let jid = site.work(0, 1).await.jid.unwrap();
        site.masters[0]
            .change_key(KeyAction::Delete, KeyState::Accepted, "c")
            .await;
        pass_seconds(2).await;
        assert!(!site.minions[2].is_connected());
        assert_eq!(site.masters[0].cached("grains", "c", "os"), None);

        site.stores[0].restore();
        pass_seconds(3).await;
        assert_eq!(site.stored_returns(&jid).await, ids("a b c"));
        let store = site.stores[0].connect().into();
        let newcomer = site.masters[0]
            .beside("{master_group: g, ret_port: 4}", store)
            .await;
        let report = newcomer.run(job(Selector::everyone(), 1)).await;
        assert_eq!((report.sent_to, report.silent), (ids("a b"), vec![]));
        assert!(!site.minions[2].connect().await);
    }
}

#[tokio::test(start_paused = true)]
async fn every_master_shows_an_event_and_one_acts_on_it() {
    let site = Site::start().await;
    let [a, b, _] = site.masters.each_ref().map(|it| &it.services.events);
    let (mut shown, mut acted_on) = (b.listen(), b.follow("a test"));
    a.fire(Origin::Master, "first", Fields::new());
    pass_seconds(1).await;
    b.fire(Origin::Master, "second", Fields::new());
    assert_eq!(shown.next().await.unwrap().tag, "first");
    assert_eq!(acted_on.next().await.tag, "second");
}

#[tokio::test(start_paused = true)]
async fn a_leader_stays_until_it_is_cut_off() {
    let site = Site::start().await;
    let [a, b, _] = site
        .masters
        .each_ref()
        .map(|it| it.services.group.as_ref().unwrap());
    assert!(a.lead("task").await.unwrap());
    pass_seconds(60).await;
    assert!(!b.lead("task").await.unwrap());
    site.stores[0].set_cut_off(true);
    pass_seconds(11).await;
    assert!(b.lead("task").await.unwrap());
    site.stores[0].set_cut_off(false);
    pass_seconds(5).await;
    assert!(!a.lead("task").await.unwrap());
}
