//! The index gives what examining each record gives: verdicts, hints and suggestions.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use salt_rs_model::{Fields, MinionId, Pack, Packed, yaml};
use salt_rs_targeting::{
    Evidence, HintSearch, Index, Parser, Source, Target, TargetKind, TypoSearch,
};

const ROWS: usize = 6;

/// Names repeat, and some are not text.
fn records() -> impl Strategy<Value = Packed> {
    let value = r"x|X|y|1|\[x, y\]|\[10\.0\.0\.1\]|\{role: x\}|\{role: \{y: x\}\}|\[\{role: y\}\]|\{\}|null";
    let load = |text: &String| yaml::load(text).unwrap().pack().unwrap();
    prop::collection::vec(("role|roles|os|ipv4|80", value), 0..4).prop_map(move |entries| {
        Fields::from_iter(
            entries
                .iter()
                .map(|(name, value)| (load(name), load(value))),
        )
        .packed()
        .unwrap()
    })
}

fn targets() -> impl Strategy<Value = Target> {
    let term = r"G@(role|roles|rols|os|os:role|os:rle|os:\*|os:0):(x|y|z|1|x\*|role)|P@(os|roles):[xz]\.\*|S@10\.0\.0\.0/8|web[0-2]";
    let text = term.prop_recursive(2, 4, 2, |inner| {
        (inner.clone(), "and|or|and not", inner).prop_map(|(a, op, b)| format!("( {a} {op} {b} )"))
    });
    let comparisons = prop::collection::vec("os>0|role absent|os:role=x", 0..2);
    (text, comparisons).prop_map(|(text, more)| {
        Parser::default()
            .parse(TargetKind::Compound, &text)
            .unwrap()
            .narrowed(&more, ":")
            .unwrap()
    })
}

fn outcome(
    target: &Target,
    rows: &[usize],
    examine: impl FnOnce(&mut [Evidence], &mut HintSearch<'_>, &mut TypoSearch<'_>),
) -> String {
    let mut evidence = vec![Evidence::default(); rows.len()];
    let mut hints = HintSearch::new(target);
    let mut typos = TypoSearch::new(target);
    examine(&mut evidence, &mut hints, &mut typos);
    let verdict = |(row, evidence)| {
        target
            .verdict(&MinionId::new(&format!("web{row}")).unwrap(), evidence)
            .unwrap()
    };
    format!(
        "{:?} {evidence:?} {:?} {:?}",
        Vec::from_iter(rows.iter().zip(&evidence).map(verdict)),
        hints.finish(),
        typos.finish()
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_index_agrees_with_a_scan_after_any_changes(
        changes in prop::collection::vec((0..ROWS, prop::option::weighted(0.8, records())), 0..16),
        rows in prop::sample::subsequence(Vec::from_iter(0..ROWS), 0..=ROWS).prop_shuffle(),
        target in targets(),
    ) {
        let mut index = Index::default();
let mut stored = vec![None; ROWS];
        for (row, new) in changes {
            index.replace(row, stored[row].as_ref(), new.as_ref());
            stored[row] = new;
        }
        prop_assert!(Index::can_examine(&target, Source::Grains));
        let indexed = outcome(&target, &rows, |evidence, hints, typos| index.examine(&target, Source::Grains, &rows, evidence, (hints, typos)).unwrap());
        let scanned = outcome(&target, &rows, |evidence, hints, typos| {
            for (record, evidence) in rows.iter().zip(evidence).filter_map(|(row, evidence)| Some((stored[*row].as_ref()?.view(), evidence))) {
                target.examine(Source::Grains, record, evidence).unwrap();
                typos.observe(Source::Grains, record);
                hints.observe(record, evidence);
            }
        });
        prop_assert_eq!(indexed, scanned);
    }
}

#[test]
fn a_path_that_may_mean_several_names_is_left_to_a_scan() {
    for text in ["*:x", "80:x", "True:x"] {
        let target = Parser::default().parse(TargetKind::Grain, text).unwrap();
        assert!(!Index::can_examine(&target, Source::Grains), "{text}");
    }
}
