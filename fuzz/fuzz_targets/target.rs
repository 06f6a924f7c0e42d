//! Targets, matched against a small fleet. The first line of the input names the kind of target, the
//! second is its text, and each further line is a comparison, as `--where` takes one.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use salt_rs_model::{Config, MinionId, Packed, yaml};
use salt_rs_targeting::{
    Evidence, HintSearch, Index, Parser, Published, Source, Target, TargetKind, TypoSearch, Verdict,
};

struct Minion {
    id: MinionId,
    grains: Packed,
    pillar: Packed,
}

/// Each minion's id, grains and pillar.
const FLEET: [[&str; 3]; 4] = [
    [
        "web1",
        "{os: Debian, kernel: Linux, cpus: 4, release: '12.1', roles: [web, db], ipv4: [10.0.0.1]}",
        "{app: {port: 80, url: 'http://a', users: [{name: x}]}}",
    ],
    [
        "db2.example.com",
        "{os: SUSE, cpus: 1.5, efi: true, 80: http, disks: {sda: null}, ipv6: ['fe80::1']}",
        "{app: {port: '443'}, _errors: [failed]}",
    ],
    ["web1,db2", "{os: 'a b', roles: [], ipv4: 7}", "{}"],
    ["É [x]", "{os: İß, roles: {web: [é]}}", "{app: []}"],
];

static MINIONS: LazyLock<[Minion; 4]> = LazyLock::new(|| {
    FLEET.map(|[id, grains, pillar]| Minion {
        id: MinionId::new(id).unwrap(),
        grains: yaml::load(grains).unwrap().pack().unwrap(),
        pillar: yaml::load(pillar).unwrap().pack().unwrap(),
    })
});

static GRAINS_INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for (row, minion) in MINIONS.iter().enumerate() {
        index.replace(row, None, Some(&minion.grains));
    }
    index
});

static MASTER_PARSER: LazyLock<Parser> = LazyLock::new(|| {
    let nodegroups = "{web: 'web* or G@roles:web', both: 'N@web and not L@a,b', ids: [web1, db2]}";
    let aliases = "{'G@os:Linux': 'G@kernel:Linux'}";
    let mut config = Config::default();
    config.set("nodegroups", yaml::load(nodegroups).unwrap());
    config.set("target_aliases", yaml::load(aliases).unwrap());
    let parser = Parser::from_config(&config).unwrap();
    parser.with_aliases(&config).unwrap()
});

fuzz_target!(|input: &str| {
    let mut lines = input.split('\n');
    let Some(kind) = lines.next().and_then(TargetKind::from_name) else {
        return;
    };
    let text = lines.next().unwrap_or_default();
    let comparisons = Vec::from_iter(lines.map(String::from));
    let parsed = MASTER_PARSER.parse(kind, text);
    match parsed.and_then(|target| target.narrowed(&comparisons, ":")) {
        Ok(target) => check_target(&target),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});

fn check_target(target: &Target) {
    // A pattern may turn out to be invalid, or run away, only when it is matched.
    let Some(verdicts) = verdicts(target) else {
        return;
    };
    check_missing_records(target, &verdicts);
    check_published_forms(target, &verdicts);
    check_index(target);
    check_explanations(target);
}

fn verdicts(target: &Target) -> Option<Vec<Verdict>> {
    let verdict = |minion: &Minion| {
        let grains = Some(minion.grains.view());
        let pillar = Some(minion.pillar.view());
        target.verdict_on(&minion.id, grains, pillar).ok()
    };
    MINIONS.iter().map(verdict).collect()
}

/// Without a minion's records, the verdict is the same or else unknown.
fn check_missing_records(target: &Target, verdicts: &[Verdict]) {
    for (minion, verdict) in MINIONS.iter().zip(verdicts) {
        let blind = target.verdict_on(&minion.id, None, None).unwrap();
        assert!(blind == Verdict::Unknown || blind == *verdict);
    }
}

/// A job runs on exactly the minions that the master selected.
fn check_published_forms(target: &Target, verdicts: &[Verdict]) {
    let mut selected = Vec::new();
    for (minion, verdict) in MINIONS.iter().zip(verdicts) {
        if *verdict == Verdict::Yes {
            selected.push(minion.id.clone());
        }
    }
    if selected.is_empty() {
        return;
    }
    if let Some(published) = target.without_list() {
        assert_eq!(reached_by(&published), selected, "{published:?}");
    }
    let published = target.limited_to(&selected);
    assert_eq!(reached_by(&published), selected, "{published:?}");

    // Whatever the target's text, it cannot reach past the list of ids.
    let published = target.limited_to(&selected[..1]);
    assert_eq!(reached_by(&published), selected[..1], "{published:?}");
}

/// The minions that would run a job. They know none of the master's nodegroups and aliases.
fn reached_by(published: &Published) -> Vec<MinionId> {
    let sent = published.target.pack().unwrap();
    let target = Parser::default()
        .parse_published(published.kind, sent.view(), ":")
        .expect("a minion can read what the master publishes");
    let verdicts = verdicts(&target).expect("a minion can match what the master publishes");
    let judged = MINIONS.iter().zip(verdicts);
    let reached = judged.filter(|(_, verdict)| *verdict == Verdict::Yes);
    reached.map(|(minion, _)| minion.id.clone()).collect()
}

/// The index gives the evidence, hints and suggestions that a scan gives.
fn check_index(target: &Target) {
    if !Index::can_examine(target, Source::Grains) {
        return;
    }
    let rows = Vec::from_iter(0..MINIONS.len());
    let mut evidence = vec![Evidence::default(); rows.len()];
    let mut hints = HintSearch::new(target);
    let mut typos = TypoSearch::new(target);
    let searches = (&mut hints, &mut typos);
    (GRAINS_INDEX.examine(target, Source::Grains, &rows, &mut evidence, searches)).unwrap();
    let indexed = format!("{evidence:?} {:?} {:?}", hints.finish(), typos.finish());

    let mut evidence = vec![Evidence::default(); rows.len()];
    let mut hints = HintSearch::new(target);
    let mut typos = TypoSearch::new(target);
    for (minion, evidence) in MINIONS.iter().zip(&mut evidence) {
        let grains = minion.grains.view();
        target.examine(Source::Grains, grains, evidence).unwrap();
        hints.observe(grains, evidence);
        typos.observe(Source::Grains, grains);
    }
    let scanned = format!("{evidence:?} {:?} {:?}", hints.finish(), typos.finish());
    assert_eq!(indexed, scanned);
}

/// A trace gives one verdict for each branch of the outline, and every branch can be explained.
fn check_explanations(target: &Target) {
    let [minion, ..] = &*MINIONS;
    let outline = target.outline();
    let mut traced = Vec::new();
    let evidence = Evidence::default();
    (target.trace(&minion.id, &evidence, |position, _| traced.push(position))).unwrap();
    traced.sort_unstable();
    assert_eq!(traced, Vec::from_iter(0..outline.len()));

    for branch in &outline {
        target.looked_at(branch, Source::Grains, minion.grains.view());
        target.looked_at(branch, Source::Pillar, minion.pillar.view());
    }
    target.traps(true);
}
