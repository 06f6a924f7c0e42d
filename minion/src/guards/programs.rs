//! The guards that grain programs set, on disk, so that they hold if a program fails at a start.

use std::path::PathBuf;

use salt_rs_model::{Map, Pack, Value};
use tracing::error;

use super::{BLACKOUT, COMMAND_BLACKLIST, Guards, SavedGuards};

/// A folder with a file of [saved guards](SavedGuards) for each program that sets any.
pub(crate) struct ProgramGuards(pub(crate) PathBuf);

impl ProgramGuards {
    fn of(&self, program: &str) -> SavedGuards {
        SavedGuards(self.0.join(program))
    }

    /// Saves the guards among the `grains` that `program` has just given.
    pub(crate) fn remember(&self, program: &str, grains: &Map) {
        let Ok(grains) = grains.packed() else { return };
        let guards = Some(Guards::in_grains(grains.view())).filter(|set| !set.0.is_empty());
        if let Err(error) = self.of(program).save(guards.as_slice()) {
            error!("cannot save the guards of the custom grain '{program}': {error}");
        }
    }

    /// The guards that `program` last gave, as grains. If they are lost, these forbid everything.
    pub(crate) fn recall(&self, program: &str) -> Map {
        match self.of(program).load() {
            Ok(guards) => guards.into_iter().flat_map(|set| set.0).collect(),
            Err(error) => {
                error!("nothing is permitted until the custom grain '{program}' works: {error}");
                Map::default()
                    .with(BLACKOUT, true)
                    .with(COMMAND_BLACKLIST, Value::from_iter(["*"]))
            }
        }
    }
}
