use tempfile::TempDir;

use super::*;
use crate::yaml;

fn load(files: &[(&str, &str)]) -> (TempDir, Result<Config, ConfigError>) {
    // The brackets must not be read as part of an include pattern.
    let dir = TempDir::with_prefix("config[1]").unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let config = Config::load_master(&dir.path().join("master"));
    (dir, config)
}

fn master(text: &str) -> Config {
    load(&[("master", text)]).1.unwrap()
}

#[test]
fn drop_ins_merge_with_each_other_but_replace_the_main_file() {
    let (_dir, config) = load(&[
        ("master", "groups: {main: a}\ninclude: extra\nwho: main"),
        ("master.d/a.conf", "groups: {one: [a]}\nwho: a\nonly: a"),
        ("master.d/b.conf", "groups: {one: [a, b], two: c}\nwho: b"),
        ("master.d/.hidden.conf", "hidden: true"),
        ("master.d/c.conf.bak", "hidden: true"),
        ("extra", "who: extra"),
    ]);
    let config = config.unwrap();
    let groups = yaml::load("{one: [a, b], two: c}").unwrap();
    assert_eq!(config.value("groups"), Some(&groups));
    assert_eq!(config.text("who").unwrap().unwrap(), "extra");
    assert_eq!(config.text("only").unwrap().unwrap(), "a");
    assert_eq!(config.value("hidden"), None);
}

#[test]
fn an_include_is_relative_to_the_file_that_names_it() {
    let (_dir, config) = load(&[
        ("master", "include: [sub/a, missing/*]"),
        ("sub/a", "include: b"),
        ("sub/b", "cache: redis"),
    ]);
    let config = config.unwrap();
    assert_eq!(config.text("cache").unwrap().unwrap(), "redis");
    assert!(config.warnings()[0].ends_with("include 'missing/*' matches no files"));
}

#[test]
fn an_include_loop_is_an_error() {
    let (_dir, config) = load(&[("master", "include: a"), ("a", "include: master")]);
    assert!(config.unwrap_err().message.contains("including itself"));
}

#[test]
fn errors_name_the_file_the_line_and_the_setting() {
    let (dir, config) = load(&[("master.d/r.conf", "\nport: many")]);
    assert_eq!(
        config.unwrap().number("port", 1..=9).unwrap_err().message,
        format!(
            "{}/master.d/r.conf, line 2: port: expected a number from 1 to 9",
            dir.path().display()
        )
    );
    let (_dir, config) = load(&[("master.d/r.conf", "a: 1\n b: 2")]);
    assert!(
        config
            .unwrap_err()
            .message
            .contains("r.conf, line 2, column ")
    );
}

#[test]
fn quoted_and_empty_values() {
    let config = master("port: '8500'\non_: 'False'\npassword: 1234\nunset:");
    assert_eq!(config.number("port", 1..=u16::MAX).unwrap(), Some(8500));
    assert_eq!(config.flag("on_").unwrap(), Some(false));
    assert_eq!(config.text("password").unwrap().unwrap(), "1234");
    assert_eq!(config.text("unset").unwrap(), None);
}

#[test]
fn directories_move_under_root_dir_once() {
    let cachedir = |text| master(text).cachedir().unwrap();
    assert_eq!(cachedir(""), Path::new("/var/cache/salt/master"));
    assert_eq!(cachedir("cachedir: c"), Path::new("/c"));
    assert_eq!(cachedir("root_dir: /r\ncachedir: c"), Path::new("/r/c"));
    assert_eq!(cachedir("root_dir: /r\ncachedir: /c"), Path::new("/r/c"));
    assert_eq!(cachedir("root_dir: /r/\ncachedir: /r/c"), Path::new("/r/c"));
    assert_eq!(cachedir("root_dir: /r\ncachedir: /rc"), Path::new("/r/rc"));
    let here = std::env::current_dir().unwrap();
    assert_eq!(cachedir("root_dir: r\ncachedir: c"), here.join("r/c"));
}

#[test]
fn root_dir_can_follow_the_config() {
    let (dir, config) = load(&[(
        "master",
        "root_dir: .\nroot_dir_from_config: True\npki_dir: p",
    )]);
    assert_eq!(config.unwrap().pki_dir().unwrap(), dir.path().join("p"));
}
