//! The queue of pillar renders. It renders for nobody who has left, and once for a minion's repeats.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use salt_rs_model::MinionId;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::error;

type Work<T> = Box<dyn FnOnce() -> T + Send>;

/// What a request for pillar is known by.
#[derive(Clone)]
pub(super) struct RenderKey {
    pub(super) id: MinionId,
    /// A number that is equal for requests that would give the same pillar at the same moment.
    pub(super) digest: u64,
    pub(super) first_seen: Instant,
}

/// Runs renders on threads of their own, so that slow ones leave the shared pool to jobs and sign-ins.
pub(super) struct RenderQueue<T> {
    most_workers: usize,
    state: Arc<Mutex<State<T>>>,
}

struct State<T> {
    workers: usize,
    /// Only its askers keep a render alive. The key is its minion's place, and its own number.
    queue: BTreeMap<(u64, u64), Weak<Render<T>>>,
    unserved: HashMap<MinionId, Unserved<T>>,
    last_number: u64,
}

/// A minion that has asked since it was last answered.
struct Unserved<T> {
    /// Its place in the queue, which it keeps when it gives up and asks again. At the back of the queue each time, it might
    /// never be served.
    place: u64,
    renders: Vec<Weak<Render<T>>>,
}

struct Render<T> {
    digest: u64,
    stage: Mutex<Stage<T>>,
    /// The inner `None` is a render that could not run to its end.
    result: watch::Sender<Option<Option<T>>>,
}

enum Stage<T> {
    Queued(Work<T>),
    Started(Instant),
}

impl<T: Clone + Send + Sync + 'static> RenderQueue<T> {
    pub(super) fn new(most_workers: usize) -> Self {
        let state = State {
            workers: 0,
            queue: BTreeMap::new(),
            unserved: HashMap::new(),
            last_number: 0,
        };
        Self {
            most_workers,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// The result of `work`, or of an equal render that started after the request was first seen.
    /// `None` if it panicked, or no thread could be started for it.
    pub(super) async fn run(
        &self,
        key: RenderKey,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let render = self.state.lock().join_or_queue(&key, Box::new(work));
        if !self.add_worker() {
            return None;
        }
        let mut result = render.result.subscribe();
        let result = result.wait_for(Option::is_some).await.ok()?.clone();
        self.state.lock().unserved.remove(&key.id);
        result.flatten()
    }

    /// Starts a worker if there is room and work. Returns false if that failed, and there is no other.
    fn add_worker(&self) -> bool {
        let mut state = self.state.lock();
        if state.workers >= self.most_workers || state.queue.is_empty() {
            return true;
        }
        let shared = self.state.clone();
        match std::thread::Builder::new().spawn(move || work_off(&shared)) {
            Ok(_) => state.workers += 1,
            Err(error) => error!("cannot start a thread for pillar: {error}"),
        }
        state.workers > 0
    }
}

fn work_off<T>(state: &Mutex<State<T>>) {
    let next = || state.lock().next_or_retire();
    while let Some((render, work)) = next() {
        let result = std::panic::catch_unwind(AssertUnwindSafe(work)).ok();
        render.result.send_replace(Some(result));
    }
}

impl<T> State<T> {
    fn join_or_queue(&mut self, key: &RenderKey, work: Work<T>) -> Arc<Render<T>> {
        self.last_number += 1;
        let minion = self.unserved.entry(key.id.clone()).or_insert(Unserved {
            place: self.last_number,
            renders: Vec::new(),
        });
        minion.renders.retain(|render| render.strong_count() > 0);
        let mut known = minion.renders.iter().filter_map(Weak::upgrade);
        if let Some(render) = known.find(|render| render.serves(key)) {
            return render;
        }
        let render = Arc::new(Render {
            digest: key.digest,
            stage: Mutex::new(Stage::Queued(work)),
            result: watch::Sender::new(None),
        });
        minion.renders.push(Arc::downgrade(&render));
        (self.queue).insert((minion.place, self.last_number), Arc::downgrade(&render));
        render
    }

    /// With `None`, the worker that asked is no longer counted.
    fn next_or_retire(&mut self) -> Option<(Arc<Render<T>>, Work<T>)> {
        while let Some((_, render)) = self.queue.pop_first() {
            let Some(render) = render.upgrade() else {
                continue;
            };
            let stage =
                std::mem::replace(&mut *render.stage.lock(), Stage::Started(Instant::now()));
            if let Stage::Queued(work) = stage {
                return Some((render, work));
            }
        }
        self.workers -= 1;
        None
    }
}

impl<T> Render<T> {
    /// A render that started before the request may have read a file that has been edited since.
    fn serves(&self, key: &RenderKey) -> bool {
        self.digest == key.digest
            && match *self.stage.lock() {
                Stage::Queued(_) => true,
                Stage::Started(at) => at >= key.first_seen,
            }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_queue_skips_who_has_left_merges_repeats_and_keeps_places() {
        let renders = RenderQueue::new(1);
        let rendered = Arc::new(Mutex::new(Vec::new()));
        let key = |id| RenderKey {
            id: MinionId::new(id).unwrap(),
            digest: 0,
            first_seen: Instant::now(),
        };
        let ask = |id, label: &'static str| {
            let rendered = rendered.clone();
            let work = move || {
                rendered.lock().push(label);
                label
            };
            let mut asking = Box::pin(renders.run(key(id), work));
            assert_eq!((&mut asking).now_or_never(), None);
            asking
        };
        let (release, held) = mpsc::channel::<()>();
        let mut first = Box::pin(renders.run(key("slow"), move || held.recv().map_or("", |()| "")));
        assert_eq!((&mut first).now_or_never(), None);

        drop(ask("gone", "gone"));
        drop(ask("back", "back, first try"));
        let twice = [ask("twice", "twice"), ask("twice", "merged")];
        let back = ask("back", "back, second try");
        drop(release);

        assert_eq!(back.await, Some("back, second try"));
        for asking in twice {
            assert_eq!(asking.await, Some("twice"));
        }
        assert_eq!(*rendered.lock(), ["back, second try", "twice"]);
    }
}
