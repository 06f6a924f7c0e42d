//! The pillar that the minion keeps from one source, and the guards that come with it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use salt_rs_model::Packed;
use tracing::error;

use crate::guards::{Guards, SavedGuards};

/// One pillar, as it was fetched.
pub(crate) struct Pillar {
    pub(crate) data: Packed,
    /// The guards that this pillar sets. If it has errors, also all since the last pillar that had none.
    guards: Result<Vec<Guards>, GuardsLost>,
    generation: Generation,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the pillar fails to render, and its earlier guards cannot be read: {0}")]
struct GuardsLost(#[source] Arc<io::Error>);

/// How many times the pillar had been outdated when a fetch began.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Generation(u64);

/// Where the pillar from one source is kept. Masters that are served at once each have their own.
#[derive(Default)]
pub(crate) struct PillarSlot {
    last: Mutex<Option<Arc<Pillar>>>,
    generation: AtomicU64,
    /// `None` where a failed render is an error, and gives no pillar.
    saved: Option<SavedGuards>,
}

impl Pillar {
    pub(crate) fn has_errors(&self) -> bool {
        self.data.view().get("_errors").is_some()
    }

    /// The sets of guards, all of which apply.
    pub(crate) fn guards(&self) -> io::Result<&[Guards]> {
        self.guards
            .as_deref()
            .map_err(|lost| io::Error::other(lost.clone()))
    }
}

impl PillarSlot {
    pub(crate) fn saving_guards(saved: SavedGuards) -> Self {
        Self {
            saved: Some(saved),
            ..Self::default()
        }
    }

    pub(crate) fn last(&self) -> Option<Arc<Pillar>> {
        self.last.lock().clone()
    }

    /// The last pillar, unless it has been outdated.
    pub(crate) fn current(&self) -> Option<Arc<Pillar>> {
        self.last()
            .filter(|pillar| pillar.generation == self.generation())
    }

    /// Makes the next use fetch the pillar anew.
    pub(crate) fn outdate(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
    }

    pub(crate) fn generation(&self) -> Generation {
        Generation(self.generation.load(Ordering::SeqCst))
    }

    /// Takes `data`, whose fetch began in `generation`. This blocks.
    pub(crate) fn keep(&self, data: Packed, generation: Generation) -> Arc<Pillar> {
        let mut guards = match data.view().get("_errors") {
            Some(errors) => {
                error!("the pillar failed to render, so its earlier guards stay: {errors:?}");
                self.earlier_guards()
            }
            None => Ok(Vec::new()),
        };
        if let Ok(guards) = &mut guards {
            add_new(guards, Guards::in_pillar(data.view()));
            if let Some(Err(error)) = self.saved.as_ref().map(|saved| saved.save(guards)) {
                error!("cannot save the pillar's guards for the next start: {error}");
            }
        }
        let pillar = Arc::new(Pillar {
            data,
            guards,
            generation,
        });
        *self.last.lock() = Some(pillar.clone());
        pillar
    }

    fn earlier_guards(&self) -> Result<Vec<Guards>, GuardsLost> {
        let saved = self
            .saved
            .as_ref()
            .map_or(Ok(Vec::new()), SavedGuards::load);
        let Some(mut guards) = self.last().and_then(|last| last.guards.clone().ok()) else {
            return saved.map_err(|error| GuardsLost(error.into()));
        };
        // A call may have met newer ones. Those in memory do without a file that cannot be read.
        add_new(&mut guards, saved.unwrap_or_default());
        Ok(guards)
    }
}

fn add_new(guards: &mut Vec<Guards>, more: impl IntoIterator<Item = Guards>) {
    for set in more {
        if !guards.contains(&set) {
            guards.push(set);
        }
    }
}
