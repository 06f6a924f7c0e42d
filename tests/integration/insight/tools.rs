//! Real shells, and real Ansible.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::{Layout, Master, Run, packed, repo_path};

const BINARY: &str = env!("CARGO_BIN_EXE_salt-rs");

/// With salt-rs on `PATH`, and the master's folder as its config and as home.
fn beside(master: &Master, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let path = format!(
        "{}:{}",
        Path::new(BINARY).parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = Command::new(program);
    command
        .env("PATH", path)
        .env("SALT_CONFIG_DIR", master.path(""))
        .env("HOME", master.path(""))
        .env("LC_ALL", "C.UTF-8")
        .current_dir(master.path(""));
    command
}

#[test]
fn completion_offers_ids_paths_and_grain_values() {
    let master = Master::varied("");
    for (line, offered) in [
        ("salt-rs we", "web1\nweb2"),
        ("salt-rs -L db1,n", "db1,new1"),
        ("salt-rs -G os", "os:\nosrelease:"),
        ("salt-rs -G 'ips:eth0:", "ips:eth0:10.0.0.1"),
        ("salt-rs -C 'web* and G@roles:w", "web* and G@roles:web"),
        ("salt-rs -I db:", "db:password:"),
        ("salt-rs -I db:password:", ""),
        ("salt-rs '*' --where num", "num_cpus"),
        (
            "salt-rs run cache.grains '*' fields=os,ro",
            "fields=os,roles",
        ),
        ("salt-rs web1 we", ""),
    ] {
        candidates(&master, line).answers(offered);
    }
}

fn candidates(master: &Master, line: &str) -> Run {
    Run::of(beside(master, BINARY).args(["completions", "bash", "--line", line]))
}

#[test]
#[ignore = "needs zsh and fish"]
fn each_shell_completes_a_grain_and_keeps_it_text() {
    let master = Master::new("");
    master.enrol(
        Layout::Salt3008,
        &[("web1".into(), packed("os: 'Ro $(echo x)'"), packed("{}"))],
    );
    let bash = r#"source <(salt-rs completions bash); COMP_LINE='salt-rs -G os:R' COMP_POINT=15 COMP_WORDS=(salt-rs -G os : R) COMP_CWORD=4
        _salt-rs-with-fleet salt-rs R :; echo "${COMPREPLY[@]}""#;
    Run::of(beside(&master, "bash").args(["-c", bash])).answers(r"Ro\ \$\(echo\ x\)");
    let fish = "salt-rs completions fish | source; complete -C 'salt-rs -G os:R'";
    Run::of(beside(&master, "fish").args(["-c", fish]))
        .exits(0)
        .shows("os:Ro $(echo x)");
    // zsh completes only on a terminal.
    let zsh = r#"zmodload zsh/zpty; salt-rs completions zsh >_salt-rs; zpty z zsh -f
        zpty -w z 'fpath=($PWD $fpath); autoload compinit; compinit -u; bindkey -s ^T "^Aprint -r -- ^E >line; exit^M"; bindkey ^A beginning-of-line; bindkey ^E end-of-line; echo set"up"'
        zpty -r z out '*setup*'; zpty -n -w z $'salt-rs -G os:R\t\C-t'; zpty -r z >/dev/null; cat line"#;
    Run::of(
        beside(&master, "timeout")
            .args(["60", "zsh", "-fc", zsh])
            .env("TERM", "xterm"),
    )
    .exits(0)
    .prints("salt-rs -G os:Ro $(echo x)");
}

#[test]
#[ignore = "needs Ansible"]
fn ansible_takes_the_inventory_and_evaluates_no_grain() {
    let master = Master::new("");
    let grains =
        packed("{os: Rocky Linux, roles: [web], note: '{{ 6 * 7 }}', ansible_connection: ssh}");
    master.enrol(Layout::Salt3008, &[("web1".into(), grains, packed("{}"))]);
    master.write(
        "inventory",
        "#!/bin/sh\nexec salt-rs run cache.grains '*' --out=ansible\n",
    );
    fs::set_permissions(master.path("inventory"), fs::Permissions::from_mode(0o755)).unwrap();
    let venv = std::env::var("ANSIBLE_VENV").expect("run scripts/test");
    let ansible = |program: &str, words: &[&str]| {
        Run::of(
            beside(&master, format!("{venv}/bin/{program}"))
                .args(["-i", "inventory"])
                .args(words),
        )
        .exits(0)
        .never_says("WARNING")
    };
    let listed = ansible("ansible-inventory", &["--list"]).json();
    for group in ["salt_minions", "os_Rocky_Linux", "roles_web"] {
        assert_eq!(listed[group]["hosts"], json!(["web1"]));
    }
    assert_eq!(
        Vec::from_iter(
            listed["_meta"]["hostvars"]["web1"]
                .as_object()
                .unwrap()
                .keys()
        ),
        ["salt"]
    );
    ansible(
        "ansible",
        &[
            "roles_web",
            "-c",
            "local",
            "-m",
            "debug",
            "-a",
            "var=salt.note",
        ],
    )
    .shows("{{ 6 * 7 }}");

    master.accept("-oProxyCommand=x");
    master
        .run(&["run", "cache.grains", "*", "--out=ansible"])
        .fails(1, "not safe as a host name");
}

#[test]
fn no_two_values_share_an_ansible_group() {
    let master = Master::new("");
    let minions = [
        (
            "a",
            "{roles: [c++, 数据, web-1, db.1, 7], os_family: Debian}",
        ),
        (
            "b",
            "{roles: [c--, 网页, web_1, c_u2b_u2b], os: family_Debian}",
        ),
    ];
    master.enrol(
        Layout::Salt3008,
        &minions.map(|(id, grains)| (id.into(), packed(grains), packed("{}"))),
    );
    let mut inventory = master
        .run(&["run", "cache.grains", "*", "--out=ansible"])
        .exits(0)
        .json();
    inventory.as_object_mut().unwrap().remove("_meta");
    let [a, b] = ["a", "b"].map(|id| json!({"hosts": [id]}));
    let expected = json!({
        "salt_minions": {"hosts": ["a", "b"]},
        "os_family_Debian": a, "os_family_u5fDebian": b,
        "roles_c_u2b_u2b_": a, "roles_c_u2d_u2d": b, "roles_c_u2b_u2b": b,
        "roles__u6570_u636e": a, "roles__u7f51_u9875": b,
        "roles_web_u2d1": a, "roles_web_1": b,
        "roles_db_1": a, "roles_7": a,
    });
    assert_eq!(inventory, expected);
}

#[test]
fn the_manual_shows_real_output() {
    let master = Master::new("");
    let page = fs::read_to_string(repo_path("docs/questions.md")).unwrap();
    let examples = Vec::from_iter(
        page.split("```text\n$ ")
            .skip(1)
            .map(|rest| rest.split_once("```").unwrap().0),
    );
    assert_eq!(examples.len(), 4);
    let timeless = |text: &str| {
        Vec::from_iter(
            text.lines()
                .filter(|line| !line.contains(": written "))
                .map(String::from),
        )
    };
    for (line, shown) in examples
        .into_iter()
        .map(|example| example.split_once('\n').unwrap())
    {
        let as_on_a_terminal = if line.contains("cache.summary") {
            "--out=chart"
        } else {
            ""
        };
        let mut shell = beside(&master, "sh");
        shell
            .env("SALT_CONFIG_DIR", repo_path("examples/fleet"))
            .args(["-c", &format!("{line} {as_on_a_terminal} 2>&1")]);
        assert_eq!(timeless(&Run::of(&mut shell).stdout), timeless(shown));
    }
}
