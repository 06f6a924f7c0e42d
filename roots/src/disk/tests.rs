//! The conformance suite, and what only a disk has: several folders, links and wildcards.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use salt_rs_model::{Config, yaml};
use tempfile::TempDir;

use super::Roots;
use crate::conformance::{self, Fixture, joined, read};
use crate::{FileSource, Listing, PartialListing};

struct Folders {
    dir: TempDir,
    roots: Roots,
}

impl Folders {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().display();
        let folders = format!("{{qa: [{root}/qa], base: [{root}/base]}}");
        let mut config = Config::default();
        config.set("pillar_roots", yaml::load(&folders).unwrap());
        let roots = Roots::pillar(&config).unwrap();
        Self { dir, roots }
    }
}

impl Fixture for Folders {
    fn write(&self, environment: &str, name: &str, contents: &str) {
        let path = self.dir.path().join(environment).join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// A link to itself stops root too, which permissions do not.
    fn make_unreadable(&self, environment: &str, name: &str) {
        let path = self.dir.path().join(environment).join(name);
        symlink(&path, &path).unwrap();
    }

    fn source(&self) -> &dyn FileSource {
        &self.roots
    }
}

conformance::suite!(Folders::new());

/// A small tree with every kind of link, beside a file that must stay out of reach.
fn tree(settings: &str) -> (TempDir, Roots) {
    let dir = tempfile::tempdir().unwrap();
    let path = |name| dir.path().join(name);
    for name in [
        "a/top.sls",
        "a/web/init.sls",
        "a/website",
        "b/top.sls",
        "b/only",
        "envs/qa/x",
        "secret",
    ] {
        fs::create_dir_all(path(name).parent().unwrap()).unwrap();
        fs::write(path(name), name).unwrap();
    }
    fs::create_dir(path("a/empty")).unwrap();
    let links = [
        ("alias", "web"),
        ("other", "../b/only"),
        ("out", "../secret"),
        ("web/up", ".."),
    ];
    for (link, target) in links {
        symlink(target, path("a").join(link)).unwrap();
    }
    let root = dir.path().display();
    let roots = format!("file_roots: {{base: ['{root}/[ab]'], __env__: [{root}/envs/__env__]}}");
    fs::write(path("master"), format!("{roots}\n{settings}")).unwrap();
    let roots = Roots::files(&Config::load_master(&path("master")).unwrap()).unwrap();
    (dir, roots)
}

fn list(roots: &Roots, prefix: &str) -> Result<Listing, PartialListing> {
    roots.snapshot("base").unwrap().unwrap().list(prefix)
}

#[test]
fn the_first_folder_with_a_file_wins() {
    let (_dir, roots) = tree("");
    assert_eq!(read(&roots, "base", "./top.sls").unwrap(), "a/top.sls");
    assert_eq!(read(&roots, "base", "only").unwrap(), "b/only");
    assert_eq!(read(&roots, "base", "other").unwrap(), "b/only");
    assert_eq!(
        read(&roots, "base", "alias//init.sls").unwrap(),
        "a/web/init.sls"
    );
    assert_eq!(read(&roots, "qa", "x").unwrap(), "envs/qa/x");
}

#[test]
fn no_name_or_environment_leads_outside() {
    let (dir, roots) = tree("");
    let absolute = dir.path().join("secret");
    let names = [
        "../secret",
        "web/../../secret",
        "out",
        "",
        "web",
        "top.sls\0",
        "top.sls/x",
    ];
    for name in names.into_iter().chain(absolute.to_str()) {
        assert_eq!(read(&roots, "base", name), None, "{name}");
    }
    for environment in ["..", "qa/../..", "", ".", dir.path().to_str().unwrap()] {
        assert_eq!(read(&roots, environment, "secret"), None, "{environment}");
        assert!(roots.snapshot(environment).unwrap().is_none());
    }
    let (_dir, roots) = tree("fileserver_followsymlinks: True");
    assert_eq!(read(&roots, "base", "out").unwrap(), "secret");
    assert_eq!(read(&roots, "base", "../secret"), None);
}

#[test]
fn listings_follow_links_as_far_as_the_settings_allow() {
    let (dir, roots) = tree("");
    let all = list(&roots, "").unwrap();
    assert_eq!(
        joined(&all.files),
        "alias/init.sls only other top.sls web/init.sls website"
    );
    assert_eq!(joined(&all.folders), "alias alias/up empty web web/up");
    assert_eq!(joined(&all.empty_folders), "empty");
    assert_eq!(joined(all.links.keys()), "alias alias/up web/up");
    assert_eq!(
        all.escaping_links,
        [format!(
            "{}/a/out",
            dir.path().canonicalize().unwrap().display()
        )]
    );
    assert_eq!(
        joined(&list(&roots, "/web/").unwrap().files),
        "web/init.sls website"
    );
    assert_eq!(
        joined(&list(&roots, "web/i").unwrap().files),
        "web/init.sls"
    );

    let (_dir, roots) = tree("fileserver_followsymlinks: False");
    let all = list(&roots, "").unwrap();
    assert_eq!(
        joined(&all.files),
        "only other out top.sls web/init.sls website"
    );
    assert_eq!(all.links["out"], "../secret");
    assert_eq!(read(&roots, "base", "out"), None);
}

#[test]
fn what_cannot_be_read_is_an_error_and_not_absence() {
    let (dir, roots) = tree("");
    let base = roots.snapshot("base").unwrap().unwrap();
    symlink("spin", dir.path().join("a/spin")).unwrap();
    for name in ["spin", "spin/init.sls"] {
        let error = base.stat(name).unwrap_err().to_string();
        assert!(error.contains("a/spin"), "{error}");
    }
    assert_eq!(list(&roots, "").unwrap().links["spin"], "spin");

    fs::remove_dir_all(dir.path().join("a")).unwrap();
    symlink("a", dir.path().join("a")).unwrap();
    assert!(base.stat("top.sls").is_err());
    let partial = list(&roots, "").unwrap_err();
    assert_eq!(joined(&partial.readable.files), "only top.sls");
    assert_eq!(partial.errors.len(), 1);

    let setting = format!("file_roots: {{base: ['{}/a/*']}}", dir.path().display());
    fs::write(dir.path().join("master"), setting).unwrap();
    assert!(Roots::files(&Config::load_master(&dir.path().join("master")).unwrap()).is_err());
}

#[test]
fn the_basis_of_a_listing_holds_until_the_listing_would_differ() {
    type Edit = fn(&Path);
    let edits: [(Edit, bool); 7] = [
        (
            |dir| fs::write(dir.join("a/web/init.sls"), "edited").unwrap(),
            true,
        ),
        (|dir| fs::write(dir.join("a/empty/new"), "").unwrap(), false),
        (
            |dir| fs::remove_file(dir.join("a/web/init.sls")).unwrap(),
            false,
        ),
        (
            |dir| fs::rename(dir.join("a"), dir.join("old")).unwrap(),
            false,
        ),
        (|dir| fs::remove_file(dir.join("secret")).unwrap(), false),
        (|dir| fs::write(dir.join("unrelated"), "").unwrap(), true),
        (
            |dir| fs::rename(dir.join("envs"), dir.join("b/envs")).unwrap(),
            false,
        ),
    ];
    let basis = |roots: &Roots| {
        let listing = roots.snapshot("base").unwrap().unwrap().list("");
        listing.unwrap().basis.unwrap()
    };
    // So many folders are watched, and not checked one by one.
    let cases = [0, 300]
        .into_iter()
        .flat_map(|more| edits.map(|edit| (edit, more)));
    let trees = Vec::from_iter(cases.map(|(edit, more)| {
        let (dir, roots) = tree("");
        for number in 0..more {
            fs::create_dir(dir.path().join(format!("a/web/{number}"))).unwrap();
        }
        (edit, dir, roots)
    }));
    // A folder that has only just changed could change again unnoticed.
    let (_dir, fresh) = tree("");
    assert!(!basis(&fresh).still_holds());
    while !basis(&fresh).still_holds() {
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    for (number, ((edit, holds), dir, roots)) in trees.iter().enumerate() {
        let before = basis(roots);
        assert!(before.still_holds(), "before edit {number}");
        edit(dir.path());
        assert_eq!(before.still_holds(), *holds, "edit {number}");
    }
}
