//! The same files through salt-rs and through Python Salt's compiler.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::GRAINS;
use crate::support::{Master, Python, Run, repo_path};

#[derive(Clone, Copy, PartialEq)]
enum Expected {
    Same,
    SameAs3008,
    BothFail,
    Refused,
}

struct Case {
    name: String,
    expected: Expected,
    ours: Run,
}

/// What follows each line that starts with `mark`, under the rest of that line.
fn sections<'a>(text: &'a str, mark: &str) -> Vec<(&'a str, &'a str)> {
    let starts = text.match_indices(mark).map(|(at, _)| at);
    let starts = Vec::from_iter(starts.filter(|at| *at == 0 || text[..*at].ends_with('\n')));
    let ends = starts.iter().skip(1).copied().chain([text.len()]);
    let section =
        |(start, end): (&usize, usize)| text[start + mark.len()..end].split_once('\n').unwrap();
    starts.iter().zip(ends).map(section).collect()
}

fn data(name: &str) -> String {
    fs::read_to_string(repo_path("tests/data/pillar").join(name)).unwrap()
}

fn folder(master: &Master) -> String {
    master.path("").display().to_string()
}

/// Compares as text, because the order of keys shows in the files that states write.
#[track_caller]
fn compare(cases: &[Case], mode: &str, names: &[String]) {
    let grains = repo_path(GRAINS).display().to_string();
    let arguments = Vec::from_iter(
        [&grains, mode]
            .into_iter()
            .chain(names.iter().map(String::as_str)),
    );
    let mut differences = Vec::new();
    for python in [Python::Salt3006, Python::Salt3008] {
        let theirs = python.script("render_pillar.py", &arguments).stdout;
        assert_eq!(theirs.lines().count(), cases.len());
        for (
            Case {
                name,
                expected,
                ours,
            },
            theirs,
        ) in cases.iter().zip(theirs.lines())
        {
            let is_refused =
                ours.status == Some(1) && ours.stdout.is_empty() && ours.stderr.contains(".sls");
            let agrees = match expected {
                Expected::SameAs3008 if python != Python::Salt3008 => continue,
                Expected::Same | Expected::SameAs3008 => {
                    ours.status == Some(0) && ours.stdout.trim_end() == theirs
                }
                Expected::BothFail => is_refused && theirs == "null",
                Expected::Refused => is_refused && ours.stderr.contains("line 1"),
            };
            if !agrees {
                differences.push(format!(
                    "{name}\n  {python:?}: {theirs}\n  salt-rs:  {}{}",
                    ours.stdout, ours.stderr
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.concat());
}

#[test]
#[ignore = "needs Python Salt"]
fn templates_render_as_in_salt() {
    let text = data("templates.txt");
    let master = Master::with_web1("site: paris");
    let mut files = sections(&text, "--- ");
    let (_, templates) = files.pop().unwrap();
    for (name, text) in files {
        master.write(&format!("pillars/{name}"), text);
    }
    let mut cases = Vec::new();
    let mut names = vec![folder(&master)];
    for (number, line) in templates.lines().enumerate() {
        let (expected, text) = match line.split_once(' ').unwrap() {
            ("=", expression) => (
                Expected::Same,
                format!("value: {{{{ ({expression}) | json(sort_keys=False) }}}}"),
            ),
            ("+", text) => (Expected::Same, text.into()),
            ("x", text) => (Expected::BothFail, text.into()),
            (_, text) => (Expected::Refused, text.into()),
        };
        master.write(&format!("pillars/t{number}.sls"), text.replace('⏎', "\n"));
        master.write("pillars/top.sls", format!("base: {{'*': [t{number}]}}"));
        names.push(format!("t{number}"));
        cases.push(Case {
            name: line.into(),
            expected,
            ours: master.pillar_of_web1(),
        });
    }
    compare(&cases, "files", &names);
}

/// `save` stands for the editor.
fn trees(save: fn(&str) -> String) -> (Vec<Case>, Vec<Master>) {
    let tree = |(name, files): (&str, &str)| {
        let master = Master::with_web1("");
        for (path, text) in sections(files, "--- ") {
            // These are data, and count byte for byte.
            let save = if path.starts_with("raw/") {
                str::to_owned
            } else {
                save
            };
            master.write(path, save(&text.replace("ROOT/", &folder(&master))));
        }
        let expected = if name.starts_with("x ") {
            Expected::BothFail
        } else if name.starts_with("3008: ") {
            Expected::SameAs3008
        } else {
            Expected::Same
        };
        (
            Case {
                name: name.into(),
                expected,
                ours: master.pillar_of_web1(),
            },
            master,
        )
    };
    sections(&data("trees.txt"), "=== ")
        .into_iter()
        .map(tree)
        .unzip()
}

#[test]
#[ignore = "needs Python Salt"]
fn trees_compile_as_in_salt() {
    let (cases, masters) = trees(str::to_owned);
    compare(&cases, "trees", &Vec::from_iter(masters.iter().map(folder)));
}

#[test]
fn crlf_and_a_bom_change_nothing() {
    let windows = trees(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))).0;
    for (clean, windows) in trees(str::to_owned).0.iter().zip(windows) {
        assert_eq!(
            (clean.ours.status, &clean.ours.stdout),
            (windows.ours.status, &windows.ours.stdout),
            "{}",
            clean.name
        );
    }
}

#[test]
#[ignore = "needs gpg and Python Salt"]
fn gpg_decrypts_as_in_salt() {
    let master = Master::with_web1("");
    let keys = master.path("gpgkeys");
    master.set(&format!("gpg_keydir: {}", keys.display()));
    fs::create_dir(&keys).unwrap();
    fs::set_permissions(&keys, fs::Permissions::from_mode(0o700)).unwrap();
    let tool = |name: &str, line: &str| {
        Run::of(
            Command::new(name)
                .arg("--homedir")
                .arg(&keys)
                .args(line.split(' '))
                .current_dir(master.path("")),
        )
        .exits(0)
        .stdout
    };
    tool(
        "gpg",
        "--batch --passphrase= --quick-generate-key pillar future-default default never",
    );
    master.write("plain", "hunter2\n");
    let message = tool(
        "gpg",
        "--batch --armor --recipient pillar --output - --encrypt plain",
    );
    let block = message.replace('\n', "\n    ");
    let flat = message.replace('\n', "\\n");
    master.give_all(&format!("#!jinja|yaml|gpg\ndb:\n  password: |\n    {block}\n  urls: ['{{{{ grains.id }}}}:{flat}']\n"));
    // With the environment, because gpg is found on PATH.
    let show = || {
        Run::of(
            master
                .command(&[
                    "run",
                    "pillar.show_pillar",
                    "web1",
                    "--out=json",
                    "--out-indent=-1",
                ])
                .envs(std::env::vars_os()),
        )
    };
    let case = Case {
        name: "gpg".into(),
        expected: Expected::Same,
        ours: show().shows("\"hunter2\""),
    };
    compare(&[case], "trees", &[folder(&master)]);

    master.give_all(&format!(
        "#!yaml|gpg\ngood: '{flat}'\nbad: '{}'",
        flat.replacen("\\n\\n", "\\n\\nAAAA", 1)
    ));
    show()
        .fails(1, "all.sls: under 'bad': cannot decrypt it")
        .never_says("hunter2");
    tool("gpgconf", "--kill gpg-agent");
}
