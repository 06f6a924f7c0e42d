//! The guards that grain programs set, on disk, so that they hold if a program fails at a start.

use std::collections::BTreeMap;
use std::fs::DirEntry;
use std::io;
use std::path::PathBuf;

use salt_rs_model::{Map, Pack, Value, files};
use tracing::error;

use super::{BLACKOUT, COMMAND_BLACKLIST, Guards, SavedGuards};

/// A folder with a file of [saved guards](SavedGuards) for each program that sets any.
pub(crate) struct ProgramGuards(pub(crate) PathBuf);

impl ProgramGuards {
    fn of(&self, program: &str) -> SavedGuards {
        SavedGuards(self.0.join(program))
    }

    /// Saves the guards among the `grains` that `program` has just given.
    pub(crate) fn save(&self, program: &str, grains: &Map) {
        let Ok(grains) = grains.packed() else { return };
        let guards = Some(Guards::in_grains(grains.view())).filter(|set| !set.0.is_empty());
        if let Err(error) = self.of(program).save(guards.as_slice()) {
            error!("cannot save the guards of the custom grain '{program}': {error}");
        }
    }

    /// The guards that `program` last gave, as grains. If they are lost, these forbid everything.
    pub(crate) fn load(&self, program: &str) -> Map {
        match self.of(program).load() {
            Ok(guards) => guards.into_iter().flat_map(|set| set.0).collect(),
            Err(error) => {
                error!("nothing is permitted until the custom grain '{program}' works: {error}");
                forbid_everything()
            }
        }
    }

    /// What [`load`](Self::load) gives for each program that has saved any.
    pub(crate) fn load_all(&self) -> BTreeMap<String, Map> {
        let name =
            |file: io::Result<DirEntry>| Ok(file?.file_name().to_string_lossy().into_owned());
        let names: io::Result<Vec<String>> = self
            .0
            .read_dir()
            .and_then(|files| files.map(name).collect());
        match files::if_present(names) {
            Ok(names) => names
                .into_iter()
                .flatten()
                .map(|name| (name.clone(), self.load(&name)))
                .collect(),
            Err(error) => {
                error!("nothing is permitted until the custom grains work: {error}");
                BTreeMap::from([(String::new(), forbid_everything())])
            }
        }
    }
}

fn forbid_everything() -> Map {
    Map::default()
        .with(BLACKOUT, true)
        .with(COMMAND_BLACKLIST, Value::from_iter(["*"]))
}
