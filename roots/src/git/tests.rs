//! Real repositories on this machine. The integration tests compare with Salt, and use HTTP and SSH.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, yaml};
use salt_rs_process::Control;
use tempfile::TempDir;

use super::{Fetch, PillarRemote};
use crate::conformance::{self, Fixture, joined, read};
use crate::{Backends, FileSource};

/// A repository called `origin`, and a `cachedir`.
struct Site {
    dir: TempDir,
}

impl Site {
    fn new() -> Self {
        let site = Self {
            dir: tempfile::tempdir().unwrap(),
        };
        fs::create_dir(site.origin()).unwrap();
        site.git("init -q -b master");
        site.git("commit -q --allow-empty -m start");
        site
    }

    fn origin(&self) -> PathBuf {
        self.dir.path().join("origin")
    }

    fn git(&self, line: &str) -> String {
        let output = Command::new("git")
            .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(line.split(' '))
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(self.origin())
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// Lets `change` make the file `name`, and commits that to `branch`. A new branch starts empty.
    fn commit(&self, branch: &str, name: &str, change: impl FnOnce(&Path)) {
        let is_new = self.git(&format!("branch --list {branch}")).is_empty();
        self.git(&format!(
            "switch -q {}{branch}",
            if is_new { "--orphan " } else { "" }
        ));
        let path = self.origin().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        change(&path);
        self.git("add -A");
        self.git("commit -q -m change");
    }

    fn write(&self, branch: &str, name: &str, contents: impl AsRef<[u8]>) {
        self.commit(branch, name, |path| fs::write(path, contents).unwrap());
    }

    /// `settings` is YAML, in which `URL` is the origin.
    fn config(&self, settings: &str) -> Config {
        let mut config = Config::default();
        config.set("cachedir", self.dir.path().join("cache").to_str().unwrap());
        config.set("fileserver_backend", "gitfs");
        let settings = settings.replace("URL", self.origin().to_str().unwrap());
        for (name, value) in yaml::load(&settings).unwrap().as_map().unwrap().iter() {
            config.set(name.as_str().unwrap(), value.clone());
        }
        config
    }

    fn gitfs(&self, settings: &str) -> Result<Backends, ConfigError> {
        Backends::from_config(&self.config(settings))
    }

    fn fetched(&self, settings: &str) -> Arc<dyn FileSource> {
        let backends = self.gitfs(settings).unwrap();
        fetch(&backends);
        backends.source()
    }
}

fn fetch(backends: &Backends) -> bool {
    let remotes = backends.remotes().iter();
    let changes = remotes.map(|remote| remote.fetch(Fetch::Changes, &Control::default()).unwrap());
    Vec::from_iter(changes).contains(&true)
}

struct Fetching {
    site: Site,
    backends: Backends,
    source: Arc<dyn FileSource>,
}

impl Fetching {
    fn new() -> Self {
        let site = Site::new();
        let backends = site.gitfs("gitfs_remotes: [URL]").unwrap();
        let source = backends.source();
        Self {
            site,
            backends,
            source,
        }
    }
}

impl Fixture for Fetching {
    fn write(&self, environment: &str, name: &str, contents: &str) {
        self.site
            .write(&environment.replace("base", "master"), name, contents);
        fetch(&self.backends);
    }

    /// A link whose object is lost. So few objects are fetched as files of their own.
    fn make_unreadable(&self, _: &str, name: &str) {
        self.site
            .commit("master", name, |path| symlink("lost", path).unwrap());
        fetch(&self.backends);
        let id = self.site.git(&format!("rev-parse master:{name}"));
        let objects = self.backends.remotes()[0].folder().join("git/objects");
        fs::remove_file(objects.join(&id[..2]).join(&id[2..])).unwrap();
    }

    fn source(&self) -> &dyn FileSource {
        &*self.source
    }

    fn environments(&self) -> [&str; 2] {
        ["base", "qa"]
    }
}

conformance::suite!(Fetching::new());

#[test]
fn a_snapshot_stays_at_its_commit_and_its_listing_is_outdated_by_a_fetch() {
    let git = Fetching::new();
    git.write("base", "a", "old");
    git.write("base", "b", "old");
    let before = git.source.snapshot("base").unwrap().unwrap();
    let basis = before.list("").unwrap().basis.unwrap();
    assert!(!fetch(&git.backends) && basis.still_holds());

    git.write("base", "b", "new");
    let file = before.stat("b").unwrap().unwrap();
    assert_eq!(
        std::io::read_to_string(file.open().unwrap()).unwrap(),
        "old"
    );
    assert_eq!(read(&*git.source, "base", "b").unwrap(), "new");
    assert!(!basis.still_holds());
}

#[test]
fn another_process_sees_a_fetch_a_forced_push_and_a_deleted_branch() {
    let git = Fetching::new();
    git.write("base", "a", "first");
    git.write("dev", "a", "dev");
    let other = git.site.gitfs("gitfs_remotes: [URL]").unwrap().source();
    assert_eq!(other.environments().unwrap(), ["base", "dev"]);
    git.site.git("switch -q master");
    git.site.git("reset -q --hard dev");
    git.site.git("branch -q -D dev");
    assert!(fetch(&git.backends));
    assert_eq!(other.environments().unwrap(), ["base"]);
    assert_eq!(read(&*other, "base", "a").unwrap(), "dev");
}

#[test]
fn a_failed_fetch_keeps_the_old_files_and_what_a_killed_one_left_fails_no_other() {
    let git = Fetching::new();
    git.write("base", "a", "old");
    git.site.write("master", "a", "new");
    let remote = &git.backends.remotes()[0];
    let moved = git.site.dir.path().join("moved");
    fs::rename(git.site.origin(), &moved).unwrap();
    for what in [Fetch::Changes, Fetch::Everything] {
        assert!(remote.fetch(what, &Control::default()).is_err());
        assert_eq!(read(&*git.source, "base", "a").unwrap(), "old");
    }
    fs::rename(moved, git.site.origin()).unwrap();
    fs::write(
        remote.folder().join("git/refs/remotes/origin/master.lock"),
        "",
    )
    .unwrap();
    assert!(fetch(&git.backends));
    assert!(
        !remote
            .fetch(Fetch::Everything, &Control::default())
            .unwrap()
    );
    assert_eq!(read(&*git.source, "base", "a").unwrap(), "new");
}

#[test]
fn a_remote_that_has_never_been_fetched_is_an_error_for_its_own_files() {
    let site = Site::new();
    site.write("master", "a", "here");
    let backends = site
        .gitfs("gitfs_remotes: [URL/gone: [mountpoint: 'salt://far'], URL]")
        .unwrap();
    assert!(
        backends.remotes()[0]
            .fetch(Fetch::Changes, &Control::default())
            .is_err()
    );
    backends.remotes()[1]
        .fetch(Fetch::Changes, &Control::default())
        .unwrap();
    let source = backends.source();
    let base = source.snapshot("base").unwrap().unwrap();
    assert!(
        base.stat("far/a")
            .unwrap_err()
            .to_string()
            .contains("never been fetched")
    );
    assert!(
        source.environments().is_err() && base.list("").is_err() && base.list("far/x").is_err()
    );
    assert_eq!(read(&*source, "base", "a").unwrap(), "here");
    assert_eq!(joined(&base.list("a").unwrap().files), "a");
}

#[test]
fn a_link_is_followed_only_within_its_commit() {
    let site = Site::new();
    site.write("master", "shared/a", "shared");
    fs::write(site.dir.path().join("secret"), "secret").unwrap();
    for (name, target) in [
        ("up", "../shared/a"),
        ("folder", "../shared"),
        ("out", "../../secret"),
        ("absolute", "/etc/passwd"),
        ("loop", "loop"),
    ] {
        site.commit("master", &format!("salt/{name}"), |path| {
            symlink(target, path).unwrap()
        });
    }
    let source = site.fetched("gitfs_remotes: [URL: [root: salt]]");
    for name in ["up", "folder/a"] {
        assert_eq!(read(&*source, "base", name).unwrap(), "shared");
    }
    for name in ["out", "absolute", "loop", "folder", "../shared/a"] {
        assert_eq!(read(&*source, "base", name), None, "{name}");
    }
}

#[test]
fn a_large_file_is_read_by_several_at_once() {
    let site = Site::new();
    let contents = String::from_iter((0..400_000).map(|number| format!("{number}\n")));
    site.write("master", "large", &contents);
    let source = site.fetched("gitfs_remotes: [URL]");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(read(&*source, "base", "large").unwrap() == contents));
        }
    });
}

#[test]
fn cve_2025_22237_an_environment_is_never_a_revision_an_option_or_a_path() {
    let site = Site::new();
    site.write("master", "a", "old");
    let old = site.git("rev-parse master");
    site.write("master", "a", "new");
    let source = site.fetched("gitfs_remotes: [URL]");
    assert_eq!(read(&*source, "base", "a").unwrap(), "new");
    assert_eq!(read(&*source, &old[..10], "a").unwrap(), "old");
    for environment in [
        "master",
        "HEAD",
        "origin/master~1",
        &format!("{old}^"),
        "../x",
        "a\nb",
    ] {
        assert_eq!(read(&*source, environment, "a"), None, "{environment}");
    }
    assert!(source.snapshot("--upload-pack=touch x").is_err());

    let config = site.config("list: [__env__ URL]");
    let remote = PillarRemote::from_config(&config, config.value("list").unwrap())
        .unwrap()
        .remove(0);
    assert!(remote.tree("base").is_err());
    remote
        .remote()
        .fetch(Fetch::Changes, &Control::default())
        .unwrap();
    assert!(remote.tree("base").unwrap().is_some() && remote.tree(&old).unwrap().is_none());
    assert!(remote.tree("--help").is_err());
}

#[test]
fn a_bad_remote_is_named_by_its_position_and_never_quoted() {
    let site = Site::new();
    for (remote, problem) in [
        (
            "'https://me:hunter2@host/a': [rot: salt]",
            "an option that is none of",
        ),
        ("'https://me:hunter2@host/a': salt", "expected a URL"),
        (
            "{'https://me:hunter2@host/a': null, root: salt}",
            "expected a URL",
        ),
        ("'https://me:hunter2/x@host/a'", "as %2F"),
        (
            "'http://host/a': [user: me, password: hunter2]",
            "insecure_auth",
        ),
        ("URL: [root: ../x]", "must not hold '..'"),
        ("URL: [ref_types: [hunter2]]", "ref_types"),
        ("URL: [saltenv: [dev: [rev: x]]]", "saltenv"),
        ("URL: [update_interval: hunter2]", "update_interval"),
    ] {
        let error = site
            .gitfs(&format!("gitfs_remotes: [URL, {remote}]"))
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.contains("git remote 2") && error.contains(problem),
            "{remote}: {error}"
        );
        assert!(!error.contains("hunter2"), "{error}");
    }
}
