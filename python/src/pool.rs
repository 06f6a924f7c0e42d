//! Children that are kept for further calls, and only while there are any.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use salt_rs_model::Packed;

use crate::{Call, Child, Host, PythonError};

/// A child that has had no call for this long gives its memory back.
const LONGEST_IDLE: Duration = Duration::from_mins(1);
/// How deep the folders of synced modules are looked into.
const MODULE_LEVELS: usize = 4;

/// At most so many children, each of which starts when a call finds no other free.
pub struct Pool {
    host: Arc<Host>,
    size: usize,
    state: Mutex<State>,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    busy: usize,
    /// The one that was used last is at the end.
    idle: Vec<Idle>,
    has_sweeper: bool,
}

struct Idle {
    child: Child,
    modules: ModulesVersion,
    since: Instant,
}

/// Differs after `saltutil.sync_*` has changed a module, which a child may have loaded.
#[derive(Clone, Copy, PartialEq)]
struct ModulesVersion(u64);

/// One of the places for a call, until it is dropped.
struct Place<'a>(&'a Pool);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.state.lock().busy -= 1;
        self.0.has_room.notify_one();
    }
}

impl Pool {
    /// An empty pool.
    pub fn new(host: Arc<Host>, size: usize) -> Arc<Self> {
        Arc::new(Self {
            host,
            size,
            state: Mutex::default(),
            has_room: Condvar::new(),
        })
    }

    /// Waits for a free child, and has it carry out `call`. One that fails is replaced for the next.
    pub fn call(self: &Arc<Self>, call: Call<'_>) -> Result<Packed, PythonError> {
        let _place = self.wait_for_place();
        let modules = ModulesVersion::of(self.host.extension_modules());
        let mut child = match self.take_idle(modules) {
            Some(child) => child,
            None => self.host.start()?,
        };
        let outcome = child.call(call);
        if matches!(outcome, Ok(_) | Err(PythonError::Raised(_))) {
            self.keep(child, modules);
        }
        outcome
    }

    fn wait_for_place(&self) -> Place<'_> {
        let mut state = self.state.lock();
        self.has_room
            .wait_while(&mut state, |state| state.busy >= self.size);
        state.busy += 1;
        Place(self)
    }

    fn take_idle(&self, modules: ModulesVersion) -> Option<Child> {
        loop {
            let mut idle = self.state.lock().idle.pop()?;
            if idle.modules == modules && idle.child.is_fit() {
                return Some(idle.child);
            }
        }
    }

    fn keep(self: &Arc<Self>, mut child: Child, modules: ModulesVersion) {
        if !child.is_fit() {
            return;
        }
        let mut state = self.state.lock();
        let since = Instant::now();
        state.idle.push(Idle {
            child,
            modules,
            since,
        });
        if !state.has_sweeper {
            let pool = Arc::downgrade(self);
            state.has_sweeper = std::thread::Builder::new()
                .spawn(move || sweep(&pool))
                .is_ok();
        }
    }
}

/// Ends the children that have been idle for long, until there are none.
fn sweep(pool: &Weak<Pool>) {
    loop {
        std::thread::sleep(LONGEST_IDLE / 6);
        let Some(pool) = pool.upgrade() else { return };
        let mut state = pool.state.lock();
        let unused =
            Vec::from_iter((state.idle).extract_if(.., |idle| idle.since.elapsed() > LONGEST_IDLE));
        let is_done = state.idle.is_empty();
        state.has_sweeper = !is_done;
        drop(state);
        drop(unused);
        if is_done {
            return;
        }
    }
}

impl ModulesVersion {
    fn of(folder: &Path) -> Self {
        Self(digest_of_files(folder, MODULE_LEVELS))
    }
}

fn digest_of_files(folder: &Path, levels: usize) -> u64 {
    let digest = |entry: std::fs::DirEntry| {
        let found = entry.metadata().ok()?;
        if found.is_dir() && levels > 0 && entry.file_name() != "__pycache__" {
            return Some(digest_of_files(&entry.path(), levels - 1));
        }
        let mut hasher = DefaultHasher::new();
        (entry.path(), found.modified().ok(), found.len()).hash(&mut hasher);
        found.is_file().then(|| hasher.finish())
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(digest).fold(0, u64::wrapping_add)
}
