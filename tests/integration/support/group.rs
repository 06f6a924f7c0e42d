//! Masters in a group.

use super::{Master, eventually, key_pair};

impl Master {
    /// A master of the group `site`, which has nothing but a config and the key pair.
    pub(crate) fn in_group(settings: &str) -> Self {
        let master = Self::new("master_group: site\ncache.timeout: 30\n");
        master.set(settings);
        master.write("pki/master.pem", key_pair(0).to_pem().unwrap());
        master
    }

    /// Waits until it hears the rest of its group, and none of them has anything to catch up on.
    #[track_caller]
    pub(crate) fn comes_to_see_its_group(&self) {
        eventually(|| Some(self.ask("run group.status")).filter(|run| run.status != Some(0)));
    }

    /// Waits until so many minions are connected to its group.
    #[track_caller]
    pub(crate) fn comes_to_see(&self, minions: usize) {
        eventually(|| {
            let run = self.ask("run manage.present");
            let count = || run.json().as_array().unwrap().len();
            (run.stdout.is_empty() || count() != minions).then_some(run)
        });
    }

    /// The setting that has a minion use all of `masters`.
    pub(crate) fn all_of(masters: &[&Self]) -> String {
        let addresses = Vec::from_iter(
            masters
                .iter()
                .map(|it| format!("127.0.0.1:{}", it.request_port)),
        );
        format!("master: {addresses:?}\n")
    }
}
