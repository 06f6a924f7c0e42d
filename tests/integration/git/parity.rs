//! The same remotes through salt-rs and through Python Salt.

use salt_rs_model::json as model_json;
use salt_rs_wire::Nonce;
use serde_json::{Map, Value, json};

use crate::support::{Impostor, Master, Python, Repositories};

/// The answer to a minion's request, as JSON.
fn ask(minion: &mut Impostor, command: &str, load: Value) -> Value {
    let nonce = Nonce::generate();
    let request = minion.request(command, &load.to_string(), nonce);
    let sealed = minion.connection.exchange(&request).unwrap();
    let answer = match command {
        "_pillar" => minion.session.read_pillar(nonce, &sealed),
        _ => minion.session.read_answer(nonce, &sealed),
    };
    let mut text = Vec::new();
    model_json::write(
        &mut text,
        answer.unwrap().view(),
        model_json::Style::default(),
    )
    .unwrap();
    serde_json::from_slice(&text).unwrap()
}

/// Compares what `ours` gets from a master with each of the `settings` with what each series of Salt serves.
fn compare(settings: &[String], environments: &[&str], ours: impl Fn(&mut Impostor) -> Value) {
    let ours = Vec::from_iter(settings.iter().map(|settings| {
        let master = with_roots(settings);
        let _daemon = master.start();
        ours(&mut Impostor::enrol(&master, "web1", 1))
    }));
    for python in [Python::Salt3006, Python::Salt3008] {
        let masters = Vec::from_iter(settings.iter().map(|settings| with_roots(settings)));
        let mut words = vec![environments.join(",")];
        words.extend(
            masters
                .iter()
                .map(|master| master.path("").display().to_string()),
        );
        let theirs = python.script(
            "served_files.py",
            &Vec::from_iter(words.iter().map(String::as_str)),
        );
        assert_eq!(theirs.stdout.lines().count(), settings.len());
        for ((theirs, ours), settings) in theirs.stdout.lines().zip(&ours).zip(settings) {
            let parts = serde_json::from_str::<Map<_, _>>(theirs)
                .unwrap()
                .into_iter();
            for (part, theirs) in parts.filter(|(_, served)| !served.is_null()) {
                assert_eq!(
                    ours[&part], theirs,
                    "'{part}' in {python:?} with\n{settings}"
                );
            }
        }
    }
}

fn with_roots(settings: &str) -> Master {
    let master = Master::new("gitfs_provider: gitpython\ngit_pillar_provider: gitpython\n");
    master.set(settings);
    master.write("files/both", "in roots");
    master.write("pillars/top.sls", "base: {'*': [local]}");
    master.write("pillars/local.sls", "from: roots\nlocal: 1");
    master
}

#[test]
#[ignore = "needs Python Salt"]
fn gitfs_serves_what_salt_does() {
    let repositories = Repositories::new();
    let files = [
        ("both", "in one"),
        ("top.sls", "base: {}"),
        ("salt/web/init.sls", "web"),
        ("salt/web/run", "#!/bin/sh"),
        ("salt/web/link", "-> ../../both"),
        ("salt/ü ñ.swp", ""),
    ];
    repositories.commit("one", "master", &files);
    repositories.git("one", "tag -a v1 -m first");
    let first = repositories.git("one", "rev-parse HEAD");
    repositories.commit("one", "master", &[("both", "newer")]);
    repositories.commit("one", "dev", &[("salt/dev", "dev")]);
    repositories.commit("one", "feature/x", &[("x", "x")]);
    repositories.commit("two", "main", &[("both", "in two"), ("two/a", "main")]);
    repositories.commit("two", "qa", &[("two/a", "qa")]);
    let settings = [
        "[URL/one, URL/two]\nfile_ignore_glob: ['*.swp']",
        "[URL/two: [base: main], URL/one]\nfileserver_backend: [roots, git]",
        "[URL/one: [root: salt/, mountpoint: 'salt://deep/er'], URL/two: [all_saltenvs: qa, root: two]]",
        "[URL/one: [saltenv: [qa: [ref: dev, root: salt], dev: [mountpoint: m]]], URL/two]\n\
         gitfs_saltenv: [qa: [mountpoint: all], other: [ref: main]]",
        "[URL/one: [disable_saltenv_mapping: True, saltenv: [qa: [ref: v1]]], URL/two: [fallback: qa]]",
        "[URL/one: [ref_types: [tag]], URL/two]\ngitfs_base: main\ngitfs_saltenv_blacklist: ['q.']",
        "[URL/one]\ngitfs_saltenv_whitelist: [base, 'feature/*']\ngitfs_root: salt",
    ];
    let settings = settings.map(|rest| {
        let backends = if rest.contains("backend") {
            ""
        } else {
            "fileserver_backend: [gitfs]\n"
        };
        repositories.fill_in(&format!("{backends}gitfs_remotes: {rest}"))
    });
    let environments = [
        "base",
        "dev",
        "feature/x",
        "main",
        "master",
        "other",
        "qa",
        "v1",
        &first,
    ];
    compare(&settings, &environments, |minion| {
        let mut served = json!({"": ask(minion, "_file_envs", json!({}))});
        for environment in environments {
            let load = json!({"saltenv": environment});
            let mut files = Map::new();
            for name in ask(minion, "_file_list", load.clone()).as_array().unwrap() {
                let found = ask(
                    minion,
                    "_file_hash_and_stat",
                    json!({"saltenv": environment, "path": name}),
                );
                files.insert(
                    name.as_str().unwrap().into(),
                    json!([found[0]["hsum"], found[1][0]]),
                );
            }
            served[environment] = json!({
                "files": files,
                "folders": ask(minion, "_dir_list", load.clone()),
                "links": ask(minion, "_symlink_list", load),
            });
        }
        served
    });
}

#[test]
#[ignore = "needs Python Salt"]
fn git_pillar_gives_what_salt_does() {
    let repositories = Repositories::new();
    let top = "{{ saltenv }}: {'G@os:Debian': [main]}";
    let main = "from: one\nseen: {{ [saltenv, pillar.get('local'), salt.pillar.file_exists('other.sls')] | json }}\n\
                deep: {one: 1}\ninclude: [branch]";
    let files = [
        ("top.sls", top),
        ("main.sls", main),
        ("branch.sls", "branch: master"),
    ];
    repositories.commit("one", "master", &files);
    repositories.commit("one", "dev", &[("branch.sls", "branch: dev")]);
    let files = [
        ("pillar/top.sls", top),
        ("pillar/main.sls", "from: two\ndeep: {two: 2}"),
        ("pillar/other.sls", "other: 1"),
    ];
    repositories.commit("two", "master", &files);
    repositories.commit(
        "three",
        "master",
        &[("top.sls", "base: {'*': [at.other, at.main]}")],
    );
    let settings = [
        "['master URL/one', 'dev URL/one']]",
        "[URL/one, 'master URL/two': [root: pillar]]]",
        "['master URL/two': [root: pillar], URL/one]]\ngit_pillar_includes: False\next_pillar_first: True",
        "['__env__ URL/one', '__env__ URL/two': [root: pillar]]]",
        "['__env__ URL/one': [fallback: dev], '__env__ URL/two': [root: pillar, all_saltenvs: master]]]",
        "['dev URL/one': [env: base], 'master URL/two': [env: qa, root: pillar]]]",
        "['master URL/three', 'master URL/two': [root: pillar, mountpoint: at]]]",
    ];
    let settings = settings.map(|rest| repositories.fill_in(&format!("ext_pillar: [git: {rest}")));
    let environments = ["base", "dev", "qa"];
    compare(&settings, &environments, |minion| {
        let pillar = |environment: &str| {
            let load = json!({"grains": {"os": "Debian"}, "pillarenv": environment});
            (environment.to_owned(), ask(minion, "_pillar", load))
        };
        Map::from_iter([""].into_iter().chain(environments).map(pillar)).into()
    });
}
