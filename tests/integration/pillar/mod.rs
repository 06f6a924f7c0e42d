//! Pillar, the mine and states.

mod faults;
mod generated;
mod mine;
mod parity;
mod partial;
mod serving;
mod sources;
mod states;

use std::fs;

use crate::support::{Layout, Master, Run, packed, repo_path};

const GRAINS: &str = "tests/data/pillar/grains.yaml";

impl Master {
    /// Gives the cached minion `web1` the grains that the cases expect.
    pub(crate) fn with_web1(settings: &str) -> Self {
        let master = Self::new(settings);
        let grains = packed(&fs::read_to_string(repo_path(GRAINS)).unwrap());
        master.enrol(Layout::Salt3008, &[("web1".into(), grains, packed("{}"))]);
        master
    }

    /// Makes `text` the only SLS file of every minion.
    fn give_all(&self, text: &str) -> &Self {
        self.write("pillars/top.sls", "base: {'*': [all]}");
        self.write("pillars/all.sls", text);
        self
    }

    pub(crate) fn pillar_of_web1(&self) -> Run {
        self.ask("run pillar.show_pillar web1")
    }
}
