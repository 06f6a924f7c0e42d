//! The minions, and the commands that are sent through random masters.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use salt_rs_swarm::Swarm;

use crate::support::{Master, Run, eventually};

const EACH: usize = 6;
/// Which masters each part of the fleet is connected to. Like Salt's, these minions would run a repeat.
const PARTS: [(&str, &[usize]); 5] = [
    ("a", &[0]),
    ("b", &[1]),
    ("c", &[2]),
    ("d", &[0, 1]),
    ("e", &[1, 2]),
];

pub(super) struct Fleet {
    _swarms: Vec<Swarm>,
    echoes: Vec<PathBuf>,
    receipts: Vec<PathBuf>,
    /// Each target, and whom its preview selected before any fault.
    previews: Vec<(String, BTreeSet<String>)>,
    /// The minions whose keys come and go. They are sent no jobs.
    visitors: Vec<String>,
}

pub(super) struct Job {
    pub(super) text: String,
    pub(super) preview: BTreeSet<String>,
    pub(super) outcome: Run,
}

#[derive(Default)]
pub(super) struct KeyChanges {
    /// Whether each id is accepted, where its last change was acknowledged.
    pub(super) is_accepted: BTreeMap<String, bool>,
    pub(super) changes: usize,
}

fn ids_in(list: &serde_json::Value) -> BTreeSet<String> {
    let ids = list.as_array().unwrap().iter();
    ids.map(|id| id.as_str().unwrap().into()).collect()
}

/// The two words of each whole line of `files`.
fn pairs_in(files: &[PathBuf]) -> Vec<(String, String)> {
    let texts = Vec::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()));
    let lines = texts.iter().flat_map(|text| text.split_inclusive('\n'));
    let pairs = lines.filter_map(|line| line.strip_suffix('\n')?.split_once(' '));
    pairs.map(|(first, id)| (first.into(), id.into())).collect()
}

impl Fleet {
    pub(super) fn start(masters: &[Master]) -> Self {
        let key = format!("--key={}", masters[0].path("swarm.pem").display());
        let [mut echoes, mut receipts] = [const { Vec::new() }; 2];
        let mut swarms = Vec::new();
        for (prefix, homes) in PARTS {
            for master in homes.iter().map(|number| &masters[*number]) {
                let [echo, receipt] =
                    ["echoes", "receipts"].map(|it| master.path(&format!("{it}-{prefix}")));
                let logs = [
                    format!("--echoes={}", echo.display()),
                    format!("--receipts={}", receipt.display()),
                ];
                swarms.push(master.swarm(prefix, EACH, &[&key, &logs[0], &logs[1]]));
                echoes.push(echo);
                receipts.push(receipt);
            }
        }
        let first = &masters[0];
        first.comes_to_see(PARTS.len() * EACH);
        let preview = |target: &str| (target.into(), ids_in(&first.ask(target).exits(0).json()));
        let targets = [
            "[a-e]*",
            "[bd]*",
            "[ce]1*",
            "-C G@os:Ubuntu\tand\t[a-e]*",
            "-E [a-e][024]",
        ];
        let previews = Vec::from(targets.map(preview));
        swarms.push(masters[1].swarm_at_the_door("visitor", EACH, &[&key]));
        let pending = || ids_in(&first.ask("key -l pre").json()["minions_pre"]);
        eventually(|| Some(pending()).filter(|ids| ids.len() < EACH));
        Self {
            _swarms: swarms,
            echoes,
            receipts,
            previews,
            visitors: pending().into_iter().collect(),
        }
    }

    /// The text and the minion of each run.
    pub(super) fn runs(&self) -> Vec<(String, String)> {
        pairs_in(&self.echoes)
    }

    /// By job, the minions whose returns a master has acknowledged.
    pub(super) fn acknowledged(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut jobs = BTreeMap::<_, BTreeSet<_>>::new();
        for (jid, id) in pairs_in(&self.receipts) {
            jobs.entry(jid).or_default().insert(id);
        }
        jobs
    }
}

#[derive(Clone, Copy)]
pub(super) struct Workload<'a> {
    pub(super) masters: &'a [Master],
    pub(super) fleet: &'a Fleet,
    pub(super) is_over: &'a AtomicBool,
}

impl Workload<'_> {
    /// Calls `step` with a random master, again and again.
    fn repeat(self, seed: u64, stream: u64, mut step: impl FnMut(&Master, &mut StdRng)) {
        let random = &mut StdRng::seed_from_u64(seed << 8 | stream);
        while !self.is_over.load(Ordering::SeqCst) {
            step(self.masters.choose(random).unwrap(), random);
            sleep(Duration::from_millis(random.random_range(..400)));
        }
    }

    pub(super) fn send_jobs(self, seed: u64, stream: u64) -> Vec<Job> {
        let mut jobs = Vec::new();
        self.repeat(seed, stream, |master, random| {
            let (target, preview) = self.fleet.previews.choose(random).unwrap().clone();
            let text = format!("job-{stream}-{}", jobs.len());
            let outcome = master.ask(&format!("{target} test.echo {text} -t 2"));
            jobs.push(Job {
                text,
                preview,
                outcome,
            });
        });
        jobs
    }

    /// A lookup that claims to be whole must have every return that was acknowledged before it began.
    /// Gives how many did claim that.
    pub(super) fn look_up_returns(self, seed: u64) -> usize {
        let mut whole = 0;
        self.repeat(seed, 3, |master, random| {
            let recent = self.fleet.acknowledged().into_iter().rev().take(5);
            let Some((jid, ids)) = recent.choose(random) else {
                return;
            };
            let lookup = master.ask(&format!("run jobs.lookup_jid {jid}"));
            // With no daemon to ask, a command knows of no other master.
            if lookup.status == Some(0) && lookup.stderr.is_empty() {
                let found = lookup.json();
                assert!(
                    ids.iter().all(|id| found.get(id).is_some()),
                    "{jid} lacks some of {ids:?}: {lookup:#?}"
                );
                whole += 1;
            }
        });
        whole
    }

    pub(super) fn change_keys(self, seed: u64) -> KeyChanges {
        let mut keys = KeyChanges::default();
        self.repeat(seed, 4, |master, random| {
            let id = self.fleet.visitors.choose(random).unwrap();
            let accepts = keys
                .is_accepted
                .get(id)
                .map_or_else(|| random.random(), |it| !it);
            let (flag, section) = if accepts {
                ("-a", "Unaccepted Keys")
            } else {
                ("-d", "Accepted Keys")
            };
            let change = master.run(&["key", "-y", flag, id]);
            if change.status == Some(0) && change.stdout.contains(section) {
                keys.is_accepted.insert(id.clone(), accepts);
                keys.changes += 1;
            } else if change.status != Some(2) {
                keys.is_accepted.remove(id);
            }
        });
        keys
    }
}
