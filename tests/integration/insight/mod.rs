//! Explaining targets, questioning the cache, and looking after it.

mod backup;
mod explain;
mod questions;
mod races;
mod restore;
mod tools;
mod upkeep;

use crate::support::{Layout, Master, packed};

impl Master {
    /// Three minions with data, and `new1` with only a key.
    fn enrol_varied(&self, layout: Layout) -> &Self {
        let minions = [
            (
                "db1",
                "{os: Rocky, osrelease: '8.10', num_cpus: 32, roles: [db, db]}",
                "{tier: 1, db: {password: hunter2}}",
            ),
            (
                "web1",
                "{os: Rocky, osrelease: '8.8', num_cpus: 4, roles: [web, db], ips: {eth0: [10.0.0.1]}}",
                "{tier: 2}",
            ),
            (
                "web2",
                "{os: Debian, osrelease: '12', num_cpus: 16}",
                "{tier: 2}",
            ),
        ];
        self.enrol(
            layout,
            &minions.map(|(id, grains, pillar)| (id.into(), packed(grains), packed(pillar))),
        );
        self.accept("new1");
        self
    }

    fn varied(settings: &str) -> Self {
        let master = Self::new(settings);
        master.enrol_varied(Layout::Salt3008);
        master
    }
}
