//! `--where`, summaries, paths and chosen fields.

use crate::command_line::on_a_terminal;
use crate::support::{Layout, Master, Minion, Python, packed};

on_every_backend!(answers_are_the_same_in_both_layouts);
fn answers_are_the_same_in_both_layouts(master: &Master) {
    for layout in Layout::BOTH {
        master.wipe();
        master.enrol_varied(layout);
        for (line, answer) in [
            ("--where num_cpus>=16", r#"["db1", "web2"]"#),
            ("-G os:Rocky --where osrelease<8.9", r#"["web1"]"#),
            ("web* --where I@tier==2 --where os!=rocky", r#"["web2"]"#),
            ("--where age>52w", r#"["db1", "web1", "web2"]"#),
            ("--where num_cpus>99 --include-unknown", r#"["new1"]"#),
            ("run cache.summary roles", r#"{"db": 2, "web": 1}"#),
            (
                "run cache.summary os tier:2 pillar --where num_cpus<9",
                r#"{"Rocky": 1}"#,
            ),
            (
                "run cache.summary tier source=pillar",
                r#"{"2": 2, "1": 1}"#,
            ),
            (
                "run cache.paths web*",
                r#"{"ips": 1, "ips:eth0": 1, "num_cpus": 2, "os": 2, "osrelease": 2, "roles": 1}"#,
            ),
            (
                "run cache.grains web* fields=os,ips:eth0:0",
                r#"{"web1": {"os": "Rocky", "ips:eth0:0": "10.0.0.1"}, "web2": {"os": "Debian", "ips:eth0:0": null}}"#,
            ),
            (
                "--where num_cpus==32 run cache.pillar fields=tier",
                r#"{"db1": {"tier": 1}}"#,
            ),
            (
                "run mine.get * addr --where os==Debian",
                r#"{"web2": ["10.0.0.1"]}"#,
            ),
        ] {
            master.ask(line).exits(0).prints(answer);
        }
        master
            .ask("--where age<1h")
            .exits(2)
            .says("1 minion unknown and not selected");
    }
}

#[test]
fn a_comparison_is_never_dropped() {
    let master = Master::varied("");
    master
        .ask("* test.ping --where num_cpus=>4")
        .fails(64, "    num_cpus=>4\n            ^^");
    master
        .ask("run manage.alived --where num_cpus>4")
        .fails(64, "no target for --where");
    master.ask("--where num_cpus>4 key").exits(64);
    master
        .ask("run cache.clear_grains * --where num_cpus>4")
        .exits(0);
    master.ask("-G os:*").prints(r#"["web1"]"#);
    master
        .set("minion_data_cache: False")
        .ask("--where num_cpus>4")
        .fails(78, "minion_data_cache");
}

#[test]
#[ignore = "needs Python Salt"]
fn a_job_runs_only_where_the_comparison_holds() {
    let master = Master::new("");
    let _daemon = master.start();
    let minions = [
        (Some(Python::Salt3006), "old", "8.10"),
        (Some(Python::Salt3008), "new", "8.8"),
        (None, "ours", "9"),
    ];
    let minions = minions.map(|(python, id, release)| {
        Minion::enrolled(
            &master,
            python,
            id,
            &format!("grains: {{release: '{release}'}}"),
        )
    });
    minions.iter().for_each(Minion::wait_until_ready);
    master
        .run(&[
            "-G",
            "kernel:Linux",
            "--where",
            "release>8.9",
            "test.ping",
            "--out=csv",
        ])
        .answers("minion,value\nold,True\nours,True");
    master
        .ask("* --where release<8.9 test.ping")
        .answers(r#"{"new": true}"#);
    master
        .ask("run manage.up --where release==9")
        .answers(r#"["ours"]"#);
}

#[test]
fn a_terminal_gets_a_sorted_chart() {
    let shown =
        on_a_terminal(Master::varied("").command(&["run", "cache.summary", "roles", "--no-color"]));
    let long = "█".repeat(40);
    let short = "█".repeat(20);
    assert_eq!(
        shown,
        format!(
            "db   2 {long}\r\nweb  1 {short}\r\n4 minions, 1 without roles, 1 with no grains cached\r\n"
        )
    );
}

#[test]
fn cells_stay_text() {
    let master = Master::new("");
    let minions = [
        ("=id", r#"{a: '=1+1', b: -5, c: ['@x', y]}"#),
        ("中", r#"{a: " -2;+3", b: "\e[2J", c: "two\nlines, \"q\""}"#),
    ];
    master.enrol(
        Layout::Salt3008,
        &minions.map(|(id, grains)| (id.into(), packed(grains), packed("{}"))),
    );
    let show = |outputter| master.run(&["run", "cache.grains", "*", "fields=a,b,c", outputter]);
    show("--out=csv").answers(
        "minion,a,b,c\n'=id,'=1+1,-5,\"'@x, y\"\n中,' -2;'+3,?[2J,\"two\nlines, \"\"q\"\"\"",
    );
    show("--out=table").answers("minion  a       b     c\n=id     =1+1    -5    @x, y\n中       -2;+3  ?[2J  two lines, \"q\"");
}
