//! What salt-rs adds to Salt's targets: unknown verdicts, aliases, hints, errors and limits.
//! Agreement with Salt itself is checked in the integration tests, on every backend.
#![allow(clippy::unwrap_used, reason = "these are tests")]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use salt_rs_model::{Config, MinionId, Packed, yaml};
use salt_rs_targeting::TargetKind::{self, Compound, Grain, GrainRegex, Nodegroup, Regex};
use salt_rs_targeting::Verdict::{self, No, Unknown, Yes};
use salt_rs_targeting::{Evidence, HintSearch, Parser, Published, Source, Target};

fn packed(text: &str) -> Packed {
    yaml::load(text).unwrap().pack().unwrap()
}

fn config(name: &str, value: &str) -> Config {
    let mut config = Config::default();
    config.set(name, yaml::load(value).unwrap());
    config
}

fn verdict(target: &Target, grains: Option<&str>, pillar: Option<&str>) -> Verdict {
    let mut evidence = Evidence::default();
    for (source, record) in [(Source::Grains, grains), (Source::Pillar, pillar)] {
        if let Some(record) = record.map(packed) {
            target
                .examine(source, record.view(), &mut evidence)
                .unwrap();
        }
    }
    let id = MinionId::new("web1").unwrap();
    target.verdict(&id, &evidence).unwrap()
}

fn compound(text: &str) -> Target {
    Parser::default().parse(Compound, text).unwrap()
}

fn error(kind: TargetKind, text: &str) -> String {
    Parser::default().parse(kind, text).unwrap_err().to_string()
}

#[test]
fn a_missing_record_is_unknown_only_where_it_matters() {
    let cases = [
        ("I@a:b", Unknown),
        ("not I@a:b", Unknown),
        ("db* and I@a:b", No),
        ("web* and I@a:b", Unknown),
        ("G@os:Debian or I@a:b", Yes),
        ("G@os:SUSE or I@a:b", Unknown),
        ("G@absent:x", No),
        ("not S@10.0.0.0/8", Yes),
    ];
    for (text, expected) in cases {
        let actual = verdict(&compound(text), Some("os: Debian"), None);
        assert_eq!(actual, expected, "{text}");
    }
}

#[test]
fn a_target_needs_only_the_records_that_it_names() {
    let needs = |text| [Source::Grains, Source::Pillar].map(|source| compound(text).needs(source));
    assert_eq!(needs("web* or E@db or L@a,b"), [false, false]);
    assert_eq!(needs("S@::1"), [true, false]);
    assert_eq!(needs("not J@a:b"), [false, true]);
}

#[test]
fn an_alias_applies_once_and_as_a_whole() {
    let aliases = "{'G@os:Linux': 'G@os:Linux or G@kernel:Linux', 'G@kernel:Linux': '*'}";
    let parser = Parser::default();
    let parser = parser
        .with_aliases(&config("target_aliases", aliases))
        .unwrap();
    let on = |kind, text, grains| verdict(&parser.parse(kind, text).unwrap(), Some(grains), None);
    assert_eq!(on(Grain, "os:Linux", "kernel: Linux"), Yes);
    assert_eq!(on(Grain, "os:linux", "kernel: Linux"), Yes);
    assert_eq!(on(Grain, "os:Linux", "kernel: Darwin"), No);
    assert_eq!(on(Compound, "not G@os:Linux", "kernel: Linux"), No);
    assert_eq!(on(GrainRegex, "os:Linux", "kernel: Linux"), No);
}

#[test]
fn a_bad_alias_is_a_config_error() {
    for aliases in [
        "[a]",
        "{a: 'b and'}",
        "{G@os: b}",
        "{N@a: b}",
        "{a: N@none}",
    ] {
        let error = Parser::default().with_aliases(&config("target_aliases", aliases));
        assert!(
            error
                .unwrap_err()
                .to_string()
                .starts_with("target_aliases: ")
        );
    }
}

#[test]
fn a_hint_names_the_grains_that_hold_the_value() {
    let hints = |text| {
        let target = compound(text);
        let mut search = HintSearch::new(&target);
        for grains in [
            "{os: Debian, kernel: Linux, tags: {base: [linux, Linux]}}",
            "{os: SUSE, kernel: Linux, was: Debian, cpus: 2}",
        ] {
            let grains = packed(grains);
            let mut evidence = Evidence::default();
            target
                .examine(Source::Grains, grains.view(), &mut evidence)
                .unwrap();
            search.observe(grains.view(), &evidence);
        }
        Vec::from_iter(search.finish().iter().map(ToString::to_string))
    };
    assert_eq!(
        hints("web* or G@os:Linux"),
        ["no minion has os:Linux, but 2 minions have kernel:Linux; 1 minion has tags:base:Linux"]
    );
    for text in ["G@was:Debian", "G@os:Plan9", "G@x:*", "G@x:2", "I@os:Linux"] {
        assert_eq!(hints(text), [""; 0], "{text}");
    }
}

#[test]
fn errors_point_at_the_place() {
    assert_eq!(
        error(Compound, "G@os:Debian and"),
        "bad target at column 13: nothing follows 'and'\n    G@os:Debian and\n                ^^^"
    );
    assert_eq!(
        error(Compound, "é or P@os:a(b"),
        "bad target at column 12: invalid regex: '(' is never closed\n    \
         é or P@os:a(b\n               ^"
    );
    assert!(error(Compound, "a AND b").contains("column 3: operators are lower case"));
    assert!(error(Compound, "( a or b)").contains("column 1: '(' is never closed"));
    assert!(error(Compound, " ").contains("it is empty"));
    assert!(error(Grain, "os").contains("'os' has no ':'"));

    let parser = Parser::from_config(&config("nodegroups", "{g: a or}")).unwrap();
    let message = parser.parse(Compound, "b or ( N@g )").unwrap_err();
    assert!(message.to_string().contains("column 12: expected a term"));
    let message = parser.parse(Nodegroup, "g").unwrap_err().to_string();
    assert!(message.contains("in nodegroup 'g': nothing follows 'or'"));
}

#[test]
fn oversized_targets_are_refused_with_a_short_message() {
    let targets = [
        (Compound, "( ".repeat(100_000)),
        (Compound, "a or ".repeat(30_000) + "a"),
        (Compound, "G@a:b or ".repeat(2_000) + "a"),
        (Compound, "a".repeat(5 << 20)),
        (Compound, r"E@\w{400} or ".repeat(40) + "a"),
        (Grain, "a:".repeat(100)),
        (Regex, "a".repeat(100_000)),
    ];
    for (kind, text) in targets {
        let message = error(kind, &text);
        assert!(
            message.contains("limit") && message.len() < 500,
            "{message}"
        );
    }
}

#[test]
fn a_nodegroup_with_several_words_in_a_list_item_is_told_so() {
    let groups = "{pair: [oak, birch], rest: ['N@pair and not birch'], split: ['a* or', 'b*']}";
    let parser = Parser::from_config(&config("nodegroups", groups)).unwrap();
    for name in ["rest", "split"] {
        let message = parser.parse(Nodegroup, name).unwrap_err().to_string();
        assert!(message.contains("each word is a list item"), "{message}");
    }
}

#[test]
fn a_nodegroup_bomb_is_refused() {
    let groups: String = (1..30)
        .map(|level| format!("g{level}: N@g{0} or N@g{0} or N@g{0}\n", level - 1))
        .collect();
    let parser = Parser::from_config(&config("nodegroups", &(groups + "g0: a"))).unwrap();
    let message = parser.parse(Nodegroup, "g29").unwrap_err().to_string();
    assert!(message.contains("expands past the limit"), "{message}");
}

#[test]
fn stacked_wildcards_over_deep_data_are_refused() {
    let grains = packed(&("{a: ".repeat(100) + "x" + &"}".repeat(100)));
    let target = compound(&format!("G@{}y", "*:".repeat(60)));
    let examined = target.examine(Source::Grains, grains.view(), &mut Evidence::default());
    assert!(examined.unwrap_err().to_string().contains("limit"));
}

fn expressions() -> impl Strategy<Value = String> {
    "web1|db1|G@a:[12]|I@b:[12]".prop_recursive(4, 16, 2, |inner| {
        (inner.clone(), "and|or|not|or not", inner)
            .prop_map(|(left, operator, right)| format!("( {left} {operator} {right} )"))
    })
}

#[test]
fn a_target_that_would_nest_too_deep_for_a_minion_is_published_as_ids() {
    let nested = |term: &str, levels| {
        let opening = format!("{term} and not ( ").repeat(levels);
        compound(&format!("{opening}db1{}", " )".repeat(levels)))
    };
    let ids = [MinionId::new("web1").unwrap()];

    let deepest = nested("G@os:Debian", 50).limited_to(&ids);
    let sent = deepest.target.pack().unwrap();
    assert_eq!(deepest.kind, Compound);
    (Parser::default().parse_published(Compound, sent.view(), ":")).unwrap();

    let too_deep = nested("G@os:Debian", 51).limited_to(&ids);
    assert_eq!(too_deep, Published::ids(&ids));
    assert_eq!(nested("web*", 51).without_list(), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn more_data_never_changes_a_known_verdict(text in expressions()) {
        let target = compound(&text);
        let complete = verdict(&target, Some("a: 1"), Some("b: 2"));
        prop_assert_ne!(complete, Unknown);
        for (grains, pillar) in [(None, None), (Some("a: 1"), None), (None, Some("b: 2"))] {
            prop_assert!([Unknown, complete].contains(&verdict(&target, grains, pillar)));
        }
    }

    #[test]
    fn not_distributes_over_and(a in expressions(), b in expressions()) {
        let of = |text: String| verdict(&compound(&text), Some("a: 1"), None);
        prop_assert_eq!(of(format!("not ( {a} and {b} )")), of(format!("not {a} or not {b}")));
    }

    #[test]
    fn any_text_is_matched_or_refused_at_a_place(
        text in r"([GPIJLESN]?[|İ]?@?[ab01İ:*?()\[\]\\|{}/.-]{0,8}( | or | not | \( | \) )){1,3}",
    ) {
        let grains = packed("{a: {b: [0, {İ: a}]}, ipv4: [0.0.0.0]}");
        let outcome = Parser::default().parse(Compound, &text).and_then(|target| {
            let mut evidence = Evidence::default();
            target.examine(Source::Grains, grains.view(), &mut evidence)?;
            target.examine(Source::Pillar, grains.view(), &mut evidence)?;
            target.verdict(&MinionId::new("a").unwrap(), &evidence)
        });
        match outcome {
            Ok(verdict) => prop_assert_ne!(verdict, Unknown),
            Err(error) => prop_assert!(error.to_string().ends_with('^')),
        }
    }
}

#[test]
fn long_terms_on_ids_are_cut_down_to_the_selected_minions() {
    let listed = Vec::from_iter((0..400).map(|number| format!("web{number}")));
    let ids = ["db1", "web1", "web399"].map(|id| MinionId::new(id).unwrap());
    let records = ["Debian", "Rocky"].map(|os| packed(&format!("os: {os}")));
    let parser = Parser::default();
    for text in [
        format!("L@{} and G@os:Debian", listed.join(",")),
        format!("not L@{} or G@os:Debian", listed.join(",")),
        format!("{} or G@os:Debian", listed.join(" or ")),
        format!(
            "G@os:Rocky or not ( G@os:Debian and L@{} )",
            listed[2..399].join(",")
        ),
    ] {
        let target = parser.parse(TargetKind::Compound, &text).unwrap();
        let sent = target.limited_to(&ids);
        let words = sent.target.pack().unwrap();
        assert!(words.as_bytes().len() < 200, "{:?}", words.view());
        let read = parser
            .parse_published(sent.kind, words.view(), ":")
            .unwrap();
        for (id, grains) in ids
            .iter()
            .flat_map(|id| records.iter().map(move |grains| (id, grains)))
        {
            let verdict =
                |target: &Target| target.verdict_on(id, Some(grains.view()), None).unwrap();
            assert_eq!(
                verdict(&read),
                verdict(&target),
                "{id} in {:?}",
                words.view()
            );
        }
    }
}
