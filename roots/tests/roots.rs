//! A small tree with every kind of link, beside a file that must stay out of reach.
#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::fs;
use std::os::unix::fs::symlink;

use salt_rs_model::Config;
use salt_rs_roots::Roots;
use tempfile::TempDir;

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

fn read(roots: &Roots, environment: &str, name: &str) -> Option<String> {
    Some(fs::read_to_string(roots.find(environment, name).unwrap()?.path).unwrap())
}

fn joined<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    Vec::from_iter(names.into_iter().map(String::as_str)).join(" ")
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
        assert!(roots.list(environment, "").unwrap().files.is_empty());
    }
    let (_dir, roots) = tree("fileserver_followsymlinks: True");
    assert_eq!(read(&roots, "base", "out").unwrap(), "secret");
    assert_eq!(read(&roots, "base", "../secret"), None);
}

#[test]
fn listings_follow_links_as_far_as_the_settings_allow() {
    let (dir, roots) = tree("");
    let all = roots.list("base", "").unwrap();
    assert_eq!(
        joined(&all.files),
        "alias/init.sls only other top.sls web/init.sls website"
    );
    assert_eq!(joined(&all.folders), "alias alias/up empty web web/up");
    assert_eq!(joined(&all.empty_folders), "empty");
    assert_eq!(joined(all.links.keys()), "alias alias/up web/up");
    assert_eq!(
        all.escaping,
        [dir.path().canonicalize().unwrap().join("a/out")]
    );
    assert_eq!(
        joined(&roots.list("base", "/web/").unwrap().files),
        "web/init.sls website"
    );
    assert_eq!(
        joined(&roots.list("base", "web/i").unwrap().files),
        "web/init.sls"
    );

    let (_dir, roots) = tree("fileserver_followsymlinks: False");
    let all = roots.list("base", "").unwrap();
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
    symlink("spin", dir.path().join("a/spin")).unwrap();
    for name in ["spin", "spin/init.sls"] {
        let error = roots.find("base", name).unwrap_err().to_string();
        assert!(error.contains("a/spin"), "{error}");
    }
    assert_eq!(roots.list("base", "").unwrap().links["spin"], "spin");

    fs::remove_dir_all(dir.path().join("a")).unwrap();
    symlink("a", dir.path().join("a")).unwrap();
    assert!(roots.find("base", "top.sls").is_err());
    assert!(roots.list("base", "").is_err());
    let (listing, errors) = roots.list_readable("base", "");
    assert_eq!(joined(&listing.files), "only top.sls");
    assert_eq!(errors.len(), 1);

    let setting = format!("file_roots: {{base: ['{}/a/*']}}", dir.path().display());
    fs::write(dir.path().join("master"), setting).unwrap();
    assert!(Roots::files(&Config::load_master(&dir.path().join("master")).unwrap()).is_err());
}
