//! Fetching: when it happens, over HTTP and SSH, and when it fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{
    Impostor, Master, Process, Python, Repositories, Run, eventually, free_port, repo_path,
};

const PASSWORD: &str = "hunter2 $(x)'%";

fn with_both() -> Repositories {
    let repositories = Repositories::new();
    let files = [("top.sls", "base: {'*': [a]}"), ("a.sls", "version: 1")];
    repositories.commit("site", "master", &files);
    repositories
}

/// Settings for gitfs and git_pillar from one `remote`.
fn using(remote: &str) -> String {
    format!(
        "fileserver_backend: [gitfs]\ngitfs_remotes: [{remote}]\next_pillar: [git: [{remote}]]\n"
    )
}

fn serve(protocol: &str, repositories: &Repositories, more: &[&str]) -> (Process, u16) {
    let port = free_port();
    let mut command = Python::Helpers.program("python");
    command
        .arg(repo_path("tests/python/git_server.py"))
        .arg(protocol);
    let server = Process::start(
        command
            .arg(repositories.path(""))
            .arg(port.to_string())
            .args(more),
    );
    server.comes_to_say("listening");
    (server, port)
}

/// The file `a.sls` and the pillar, as a minion gets them.
fn served(minion: &mut Impostor) -> String {
    let file = minion.ask("_serve_file", "{path: a.sls, saltenv: base, loc: 0}");
    format!("{file} {}", minion.ask("_pillar", "grains: {}"))
}

fn version(number: u32) -> String {
    format!("{{'data': 'version: {number}', 'dest': 'a.sls'}} {{'version': {number}}}")
}

#[test]
fn a_push_is_served_after_an_update_or_after_the_interval() {
    let repositories = with_both();
    let master = Master::new(&repositories.fill_in(&using("URL/site")));
    master
        .ask("run fileserver.file_list")
        .answers(r#"["a.sls", "top.sls"]"#);
    let daemon = master.start();
    let mut minion = Impostor::enrol(&master, "web1", 1);
    master.ask("run fileserver.update").answers("true");
    let report = |outcome| repositories.fill_in(&format!(r#"{{"master URL/site": {outcome}}}"#));
    master.ask("run git_pillar.update").answers(&report("null"));
    assert_eq!(served(&mut minion), version(1));

    repositories.commit("site", "master", &[("a.sls", "version: 2")]);
    assert_eq!(served(&mut minion), version(1));
    master.ask("run fileserver.update").answers("true");
    master
        .ask("run git_pillar.update branch=master")
        .answers(&report("true"));
    master
        .ask("run git_pillar.update branch=dev")
        .fails(64, "no such git remote");
    assert_eq!(served(&mut minion), version(2));
    master
        .ask("run fileserver.clear_cache")
        .exits(0)
        .shows("successfully cleared");
    assert_eq!(served(&mut minion), version(2));

    daemon.stop();
    let _daemon = master
        .set("gitfs_update_interval: 1\ngit_pillar_update_interval: 1")
        .start();
    let mut minion = Impostor::enrol(&master, "web1", 1);
    repositories.commit("site", "master", &[("a.sls", "version: 3")]);
    eventually(|| Some(served(&mut minion)).filter(|served| *served != version(3)));
}

#[test]
fn a_remote_that_was_never_fetched_and_an_option_as_environment_are_errors() {
    let repositories = Repositories::new();
    let master = Master::new(&repositories.fill_in(&using("URL/site")));
    master
        .ask("run fileserver.envs")
        .fails(69, "cannot fetch file://");
    master.ask("check").exits(1).shows("cannot fetch file://");
    let daemon = master.start();
    daemon.comes_to_say("its files are an error until that succeeds");
    let mut minion = Impostor::enrol(&master, "web1", 1);
    for command in ["_file_envs", "_file_list", "_file_hash"] {
        assert_eq!(
            minion.ask(command, "{path: a.sls, saltenv: base}"),
            "bad load"
        );
    }
    assert!(minion.ask("_pillar", "grains: {}").contains("_errors"));

    repositories.commit("site", "dev", &[("a.sls", "")]);
    master.ask("run git_pillar.update").exits(0);
    master
        .ask("run pillar.show_pillar")
        .fails(1, "has no branch or tag 'master'");
    master.ask("run fileserver.update").answers("true");
    let marker = master.path("touched");
    let load = format!(
        "{{path: a.sls, saltenv: '--upload-pack=touch {}'}}",
        marker.display()
    );
    assert_eq!(minion.ask("_file_hash", &load), "bad load");
    daemon.comes_to_say("it starts with '-', as an option of git does");
    assert!(!marker.exists());
}

#[test]
#[ignore = "needs Python"]
fn over_http_a_failed_or_hung_fetch_keeps_the_files_and_shows_no_password() {
    let repositories = with_both();
    let (server, port) = serve("http", &repositories, &[PASSWORD]);
    let url = format!("127.0.0.1:{port}/site");
    let login = format!("insecure_auth: True, user: deploy, password: \"{PASSWORD}\"");
    let master = Master::new(&using(&format!("'http://{url}': [{login}]")));
    // The same password, in the URL.
    master.set(&format!(
        "ext_pillar: [git: ['http://deploy:hunter2%20$(x)%27%25@{url}']]\ngit_fetch_timeout: 4"
    ));
    let daemon = master.with_metrics().start();
    let mut minion = Impostor::enrol(&master, "web1", 1);
    assert_eq!(served(&mut minion), version(1));

    repositories.commit("site", "master", &[("a.sls", "version: 2")]);
    fs::write(repositories.path("hang"), "").unwrap();
    let updates =
        ["run fileserver.update", "run git_pillar.update"].map(|line| master.start_asking(line));
    server.comes_to_say("hanging");
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let words = fs::read_to_string(process.path().join("cmdline")).unwrap_or_default();
        assert!(
            !(words.contains(&url) && words.contains("hunter2")),
            "{words}"
        );
    }
    assert_eq!(served(&mut minion), version(1));
    let [files, pillar] = updates.map(Process::finish);
    files.fails(69, "git_fetch_timeout");
    pillar.exits(1).shows("false").never_says("hunter2");
    master.metric_comes_to("git_remotes_failing", |count| count == 2.0);
    assert_eq!(master.metric(r#"errors_total{kind="git"}"#), 2.0);

    fs::remove_file(repositories.path("hang")).unwrap();
    master.ask("run fileserver.update").answers("true");
    master.ask("run git_pillar.update").exits(0);
    assert_eq!(served(&mut minion), version(2));
    assert_eq!(master.metric("git_remotes_failing"), 0.0);
    daemon
        .stop()
        .says("what was fetched before is still served")
        .never_says("hunter2");

    master.set(&format!("gitfs_remotes: ['http://deploy:hunter3@{url}']"));
    master
        .ask("run fileserver.update")
        .fails(69, "Authentication failed")
        .never_says("hunter3");
    let stored = Run::of(
        Command::new("grep")
            .args(["-r", "hunter[23]"])
            .arg(master.path("cache")),
    );
    stored.exits(1);
}

#[test]
#[ignore = "needs Python and ssh"]
fn over_ssh_a_key_is_opened_with_its_passphrase_and_the_host_is_checked() {
    let repositories = with_both();
    let path = |name| repositories.path(name).display().to_string();
    for (name, passphrase) in [("host", ""), ("client", PASSWORD)] {
        let options = [
            "-q",
            "-t",
            "ed25519",
            "-a",
            "1",
            "-N",
            passphrase,
            "-f",
            &path(name),
        ];
        Run::of(Command::new("ssh-keygen").args(options)).exits(0);
    }
    let (_server, port) = serve("ssh", &repositories, &[]);
    // This keeps ssh from the files of the user who runs the tests.
    let search_path = std::env::var("PATH").unwrap();
    let ssh = format!(
        "#!/bin/sh\nPATH='{search_path}' exec ssh -F none -o UserKnownHostsFile={} \"$@\"\n",
        path("known_hosts")
    );
    fs::write(path("ssh"), ssh).unwrap();
    fs::set_permissions(path("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
    let master = Master::new(&using(&format!("'ssh://git@127.0.0.1:{port}/site'")));
    master.set(&format!(
        "gitfs_privkey: {}\ngitfs_passphrase: \"{PASSWORD}\"",
        path("client")
    ));
    let list = || {
        let mut command = master.command(&["run", "fileserver.file_list", "--out=txt"]);
        Run::of(command.env("PATH", format!("{}:{search_path}", path(""))))
    };
    list().fails(69, "Host key verification failed");

    let host_key = fs::read_to_string(path("host.pub")).unwrap();
    fs::write(
        path("known_hosts"),
        format!("[127.0.0.1]:{port} {host_key}"),
    )
    .unwrap();
    master.set("gitfs_passphrase: hunter3");
    list().fails(69, "Permission denied").never_says("hunter3");
    master.set(&format!("gitfs_passphrase: \"{PASSWORD}\""));
    list().answers("['a.sls', 'top.sls']");
}

#[test]
fn a_shallow_remote_is_served_and_a_branch_like_an_option_is_not_listed() {
    let repositories = with_both();
    repositories.commit("site", "master", &[("a.sls", "version: 2")]);
    repositories.git(
        "",
        &repositories.fill_in("clone -q --depth 1 URL/site shallow"),
    );
    repositories.git("shallow", "update-ref refs/heads/-wip HEAD");
    let master = Master::with_web1(&repositories.fill_in(&using("URL/shallow")));
    master.ask("run fileserver.envs").answers(r#"["base"]"#);
    master.pillar_of_web1().answers(r#"{"version": 2}"#);
}

#[test]
fn a_slip_in_a_pillar_remote_is_an_error_that_shows_no_secret() {
    let repositories = with_both();
    for (remote, status, reason) in [
        (
            "'__env__ URL/site': [base: mian]",
            1,
            "no branch or tag 'mian'",
        ),
        ("'__env__ URL/site': [root: pilar]", 1, "no folder 'pilar'"),
        (
            "'https://me:hunter2@localhost/a.git master'",
            78,
            "before the URL",
        ),
        ("'https://localhost/a.git?token=hunter2'", 78, "no '?'"),
    ] {
        Master::with_web1(&repositories.fill_in(&format!("ext_pillar: [git: [{remote}]]")))
            .pillar_of_web1()
            .fails(status, reason)
            .never_says("hunter2");
    }
}
