//! What is particular to the two backends on disk.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use salt_rs_cache::Address;

use crate::support::{Layout, Master, Run, repo_path};

const NOBODY: u32 = 65534;
const SQLITE_FILE: &str = "cache/cache.sqlite3";

fn mode(master: &Master, path: &str) -> u32 {
    fs::metadata(master.path(path)).unwrap().mode() & 0o777
}

#[test]
fn localfs_files_are_private_and_strays_are_not_keys() {
    let master = Master::new("");
    master
        .enrol_three(Layout::Salt3008)
        .write("cache/pillar/tmpx1y2z3", "half a write");
    assert_eq!(mode(&master, "cache/pillar/db1.p"), 0o600);
    master
        .ask("run cache.list pillar")
        .answers(r#"["db1", "web1", "web10"]"#);
}

#[test]
fn a_huge_file_or_a_pipe_costs_one_minion() {
    let master = Master::new("");
    master.enrol_three(Layout::Salt3008);
    fs::File::create(master.path("cache/grains/web1.p"))
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    fs::remove_file(master.path("cache/grains/web10.p")).unwrap();
    Run::of(std::process::Command::new("mkfifo").arg(master.path("cache/grains/web10.p"))).exits(0);
    (master.ask("-G kernel:Linux").prints(r#"["db1"]"#))
        .says("larger than the limit of 64 MiB")
        .says("web10 is unreadable");
}

#[test]
fn a_cachedir_that_is_a_file_is_an_error() {
    for settings in ["cache: localfs", "cache: sqlite"] {
        let master = Master::new(settings);
        master.enrol_three(Layout::Salt3008).set("cachedir: master");
        master.ask("-G os:Debian").fails(69, "Not a directory");
    }
}

#[test]
fn reading_creates_nothing() {
    for settings in ["cache: localfs", "cache: sqlite"] {
        let master = Master::new(settings);
        master.accept("web1");
        master
            .set("cachedir: absent")
            .ask("-G a:b")
            .exits(2)
            .says("1 minion unknown")
            .says("/absent");
        master
            .ask("run cache.pillar")
            .prints("{}")
            .says("holds no minions");
        master.ask("run cache.flush a").answers("false");
        assert!(!master.path("absent").exists());
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_new_files_go_to_the_owner_of_the_cache() {
    for (settings, file) in [
        ("cache: localfs", "cache/a/b/k.p"),
        ("cache: sqlite", SQLITE_FILE),
    ] {
        let master = Master::new(settings);
        chown(master.path("cache"), Some(NOBODY), Some(NOBODY)).unwrap();
        master.ask("run cache.store a/b k 1").exits(0);
        for path in [
            master.path(file).as_path(),
            master.path(file).parent().unwrap(),
        ] {
            assert_eq!(fs::metadata(path).unwrap().uid(), NOBODY, "{path:?}");
        }
    }
}

#[test]
#[ignore = "needs root"]
fn as_root_a_user_who_may_not_read_the_cache_gets_an_error() {
    for settings in ["cache: localfs", "cache: sqlite"] {
        let master = Master::new(settings);
        master.enrol_three(Layout::Salt3008);
        for dir in ["", "cache/grains"]
            .map(|dir| master.path(dir))
            .iter()
            .filter(|dir| dir.exists())
        {
            fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
        }
        // A child process does the copying: a file that this one had open for writing could not be run.
        let program = master.path("salt-rs");
        Run::of(
            std::process::Command::new("cp")
                .arg(env!("CARGO_BIN_EXE_salt-rs"))
                .arg(&program),
        )
        .exits(0);
        let mut command = master.command_of(&program, &["-G", "os:Debian"]);
        Run::of(command.uid(NOBODY).gid(NOBODY)).fails(69, "cache at");
    }
}

#[test]
fn sqlite_is_private_versioned_and_in_wal_mode() {
    let master = Master::new("cache: sqlite");
    master.with_cache(async |cache| {
        cache
            .store(&Address::new("a", "k").unwrap(), "v".into())
            .await
            .unwrap();
        for suffix in ["", "-wal", "-shm"] {
            assert_eq!(mode(&master, &format!("{SQLITE_FILE}{suffix}")), 0o600);
        }
    });
    let db = rusqlite::Connection::open(master.path(SQLITE_FILE)).unwrap();
    let sql = "SELECT journal_mode, user_version FROM pragma_journal_mode, pragma_user_version";
    let found: (String, i32) = db.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(found, ("wal".into(), 2));
}

/// The fixture was written by the first release. It must open in every later one.
#[test]
fn sqlite_schema_1_opens() {
    let master = Master::new("cache: sqlite");
    fs::copy(
        repo_path("tests/data/schema-1.sqlite3"),
        master.path(SQLITE_FILE),
    )
    .unwrap();
    master
        .ask("run cache.fetch grains web1")
        .answers(r#"{"os": "Debian"}"#);
    master.ask("run cache.store grains db1 1").exits(0);
    master
        .ask("run cache.list grains")
        .answers(r#"["db1", "web1"]"#);
}

#[test]
fn sqlite_leaves_alone_what_it_does_not_know() {
    let changes = [
        ("PRAGMA user_version = 3", "schema is version 3"),
        ("PRAGMA application_id = 0", "another program's database"),
    ];
    for (change, reason) in changes {
        let master = Master::new("cache: sqlite");
        master.enrol_three(Layout::Salt3008);
        rusqlite::Connection::open(master.path(SQLITE_FILE))
            .unwrap()
            .execute_batch(change)
            .unwrap();
        let before = fs::read(master.path(SQLITE_FILE)).unwrap();
        master.ask("-G os:Debian").fails(69, reason);
        master.ask("run cache.store a k 1").fails(69, reason);
        assert!(fs::read(master.path(SQLITE_FILE)).unwrap() == before);
    }
    let master = Master::new("cache: sqlite\ncache.sqlite.path: notes");
    master.write("cache/notes", "text ".repeat(100));
    master.ask("run cache.list a").fails(69, "not a database");
}

#[test]
fn a_stuck_sqlite_writer_blocks_writers_but_not_readers() {
    let master = Master::new("cache: sqlite");
    master.enrol_three(Layout::Salt3008);
    let stuck = rusqlite::Connection::open(master.path(SQLITE_FILE)).unwrap();
    stuck
        .execute_batch("BEGIN IMMEDIATE; DELETE FROM entries")
        .unwrap();
    master.ask("-G os:Rocky").answers(r#"["db1"]"#);
    master
        .set("cache.timeout: 0.5")
        .ask("run cache.store a k 1")
        .fails(69, "sqlite cache at");
}

#[test]
fn flushing_a_linked_bank_removes_its_entries_and_nothing_else() {
    let master = Master::new("");
    master.write("disk/web1.p", [0x80]);
    master.write("disk/notes", "");
    std::os::unix::fs::symlink(master.path("disk"), master.path("cache/pillar")).unwrap();
    master.ask("run cache.flush pillar").answers("true");
    assert!(!master.path("disk/web1.p").exists() && master.path("cache/pillar/notes").exists());
}
