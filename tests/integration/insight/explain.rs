//! `--explain`, `--why`, and the notes on a doubtful target.

use crate::support::Master;

const GROUPS: &str = "nodegroups: {either: 'G@os:Debian or db*', secret: 'I@db:password:h*'}\ntarget_aliases: {'G@os:EL': 'G@os:Rocky'}";

#[test]
fn explain_counts_at_each_branch_and_runs_nothing() {
    let expected = "    yes      no  unknown
      1       2        1  and
      2       1        1  ├─ or
      1       2        1  │  ├─ G@os:Debian (from nodegroup 'either')
      1       3        0  │  └─ db* (from nodegroup 'either')
      1       2        1  └─ not
      2       1        1     └─ G@os:Rocky (from the alias of 'os:EL')";
    let master = Master::varied(GROUPS);
    master
        .run(&[
            "-C",
            "( N@either ) and not G@os:EL",
            "test.ping",
            "--explain",
        ])
        .exits(0)
        .prints(expected)
        .never_says("brackets");
    master.ask("nobody --explain").exits(2).prints(
        r#"[{"depth": 0, "term": "nobody", "from": null, "yes": 0, "no": 4, "unknown": 0}]"#,
    );
}

#[test]
fn why_shows_values_verdicts_and_ages() {
    let master = Master::varied("");
    let why = |id| {
        master.run(&[
            "-C",
            "G@roles:db and not G@ips:eth1:*",
            "--where",
            "age>1d",
            "--why",
            id,
        ])
    };
    (why("web1")
        .exits(0)
        .shows("web1 is selected")
        .shows("roles is ['web', 'db']")
        .shows("ips:eth1 is absent"))
    .shows("  yes      └─ where age>1d\n")
    .shows("d ago, at 2020-09-13T12:26:40Z");
    why("web2")
        .exits(2)
        .shows("the target rules it out")
        .shows("roles is absent");
    why("new1")
        .exits(2)
        .shows("cannot decide")
        .shows("grains: not cached");
    master.write("pki/minions_pre/late", "key");
    why("late").exits(2).shows("its key is pending");
    master.put("grains", "web1", "\u{c1}");
    why("web1").exits(2).shows("grains: unreadable");
}

#[test]
fn a_pillar_value_is_shown_only_for_the_path_that_was_typed() {
    let master = Master::varied(GROUPS);
    let why = |words: &[&str]| master.run(&[words, &["--why", "db1"]].concat());
    why(&["-I", "db:password:x"]).shows("db:password is 'hunter2'");
    for words in [
        &["-I", "db:password"][..],
        &["-I", "db:passwd:x"],
        &["-I", "*:x"],
        &["-N", "secret"],
        &["--where", "I@db:password present"],
        &["--where", "I@db:password:x==1"],
        &["--where", "I@db==1"],
    ] {
        why(words).shows("pillar: written").never_says("hunter2");
    }
    master
        .ask("run cache.paths source=pillar")
        .shows(r#""db:password": 1"#)
        .never_says("hunter2");
    master
        .ask("run cache.summary db source=pillar")
        .prints(r#"{"password": 1}"#)
        .never_says("hunter2");
}

#[test]
fn typos_and_traps_are_named() {
    let master = Master::varied(GROUPS);
    for (words, note) in [
        (
            &["-G", "rolse:db"][..],
            "no minion has the grain 'rolse'; did you mean 'roles'?",
        ),
        (&["-G", "ips:eht0:10.*"], "did you mean 'ips:eth0'?"),
        (&["-I", "teir:1"], "the pillar 'teir'; did you mean 'tier'?"),
        (&["--where", "cpus absent"], "did you mean 'num_cpus'?"),
        (&["run", "cache.summary", "OS"], "did you mean 'os'?"),
        (
            &["-C", "(web1 or web2 or db1)"],
            "'(web1': a bracket needs a space",
        ),
        (
            &["-C", "N@either and web*"],
            "nodegroup 'either' gets no brackets",
        ),
        (&["G@os:Rocky and web*"], "needs -C"),
        (&["os:Rocky"], "needs -G"),
        (&["web1,web2"], "needs -L"),
        (&["-G", "num_cpus:>4"], "use --where"),
    ] {
        master.run(words).says(note);
    }
    master
        .run(&["-C", "G@ips:eth0:10.* or E@web(1|2)"])
        .exits(0)
        .never_says("no minion has")
        .never_says("bracket");
}
