//! Python Salt's answers to targets.

use std::fs;
use std::path::Path;

use salt_rs::Registry;
use salt_rs_fleet::{FleetError, Minions, Unknowns, keys};
use salt_rs_model::{MinionId, Node, Packed};
use salt_rs_targeting::TargetKind;

use crate::support::{Layout, Master, Python, block_on, repo_path};

const DATA: &str = "tests/data/targeting";

struct Case {
    kind: String,
    target: String,
    /// Sorted, or `None` where Salt rejects the target.
    selects: Option<Vec<String>>,
}

/// Gives `master` the fleet and the nodegroups in `dir`, and returns the cases there.
fn load(dir: &Path, master: &Master, layout: Layout) -> Vec<Case> {
    let read = |name| fs::read_to_string(dir.join(name)).unwrap();
    let fleet = Packed::new(fs::read(dir.join("fleet.msgpack")).unwrap()).unwrap();
    let Node::List(minions) = fleet.view().node() else {
        panic!("the fleet is a list");
    };
    let minions = minions.map(|minion| {
        let [id, grains, pillar] = ["id", "grains", "pillar"].map(|name| minion.get(name).unwrap());
        (
            id.as_str().unwrap().to_owned(),
            grains.into(),
            pillar.into(),
        )
    });
    let minions: Vec<_> = minions.collect();
    master.enrol(layout, &minions);
    master.set(&format!("nodegroups: {}", read("nodegroups.json")));

    let case = |line: &str| {
        let case: serde_json::Value = line.parse().unwrap();
        let id = |index: &serde_json::Value| minions[index.as_u64().unwrap() as usize].0.clone();
        let mut selects = case["selects"]
            .as_array()
            .map(|all| Vec::from_iter(all.iter().map(id)));
        selects.iter_mut().for_each(|ids| ids.sort());
        let [kind, target] = ["type", "target"].map(|name| case[name].as_str().unwrap().into());
        Case {
            kind,
            target,
            selects,
        }
    };
    read("cases.jsonl").lines().map(case).collect()
}

fn assert_agreement(master: &Master, cases: &[Case]) {
    let config = master.config();
    assert_agreement_of(
        &Minions::new(
            &config,
            Registry::builtin().open(&config).unwrap(),
            keys::open(&config, None).unwrap(),
        )
        .unwrap(),
        cases,
    );
}

fn assert_agreement_of(fleet: &Minions, cases: &[Case]) {
    let select = async |case: &Case| {
        let kind = TargetKind::from_name(&case.kind).unwrap();
        let target = fleet.parser().parse(kind, &case.target)?;
        let selection = fleet.select(&target, Unknowns::Exclude, &()).await?;
        assert_eq!(selection.unknown, []);
        Ok(Vec::from_iter(
            selection.selected.iter().map(MinionId::to_string),
        ))
    };
    let mut disagreements = Vec::new();
    block_on(async {
        for case in cases {
            match (select(case).await, &case.selects) {
                (Ok(ours), Some(salts)) if ours == *salts => {}
                (Err(FleetError::Target(_)), None) => {}
                (ours, salts) => {
                    let kind = &case.kind;
                    let target = &case.target;
                    let ours = ours.map_err(|e| e.to_string());
                    disagreements.push(format!(
                        "{kind} {target:?}: Salt {salts:?}, salt-rs {ours:?}"
                    ));
                }
            }
        }
    });
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

on_every_backend!(all_reference_cases_pass);
fn all_reference_cases_pass(master: &Master) {
    for layout in Layout::BOTH {
        master.wipe();
        let cases = load(&repo_path(DATA), master, layout);
        assert_eq!(cases.len(), 1759);
        assert_agreement(master, &cases);
    }
}

#[test]
fn all_reference_cases_pass_in_the_daemons_index() {
    let master = Master::new("");
    let cases = load(&repo_path(DATA), &master, Layout::Salt3008);
    let config = master.config();
    let cache = Registry::builtin().open(&config).unwrap();
    let keys = keys::open(&config, None).unwrap();
    assert_agreement_of(&Minions::warmed(&config, cache, keys).unwrap(), &cases);
}

#[test]
fn the_written_cases_pass_through_the_command_line() {
    let master = Master::new("");
    for case in &load(&repo_path(DATA), &master, Layout::Salt3008)[..259] {
        let flag = format!("--{}", case.kind.replace('_', "-"));
        let flag = if case.kind == "glob" {
            "--preview-target"
        } else {
            &flag
        };
        let run = master.run(&["--out=json", flag, &case.target]);
        match &case.selects {
            None => drop(run.fails(64, "bad target at column")),
            Some(ids) => {
                let run = run.exits(if ids.is_empty() { 2 } else { 0 });
                assert_eq!(run.json(), serde_json::json!(ids), "{}", case.target);
            }
        }
    }
}

/// `SEED=anything` tries other cases.
fn assert_agreement_on_fresh_cases(generate: impl FnOnce(&str, &str)) {
    let master = Master::new("");
    let dir = master.path("");
    generate(
        dir.to_str().unwrap(),
        &std::env::var("SEED").unwrap_or("1".into()),
    );
    let cases = load(&dir, &master, Layout::Salt3008);
    assert!(cases.len() > 1000);
    assert_agreement(&master, &cases);
}

#[test]
#[ignore = "needs Python Salt"]
fn fresh_realistic_cases_pass() {
    assert_agreement_on_fresh_cases(|dir, seed| {
        Python::Salt3006.script("targeting_cases.py", &[dir, "--seed", seed]);
    });
}

#[test]
#[ignore = "needs Python Salt"]
fn fresh_quirky_cases_pass() {
    assert_agreement_on_fresh_cases(|dir, seed| {
        Python::Salt3008.script("peer.py", &["quirky_targets", dir, seed]);
    });
}
