//! Moving a backup over the SQLite file.

use std::fs;

use rusqlite::Connection;

use crate::support::{Daemon, Impostor, Layout, Master};

const FILE: &str = "cache/cache.sqlite3";

/// A master with three minions and a backup of that, whose daemon has since written much more.
fn with_a_full_log() -> (Master, Daemon, Impostor) {
    let master = Master::new("cache: sqlite");
    master.enrol_three(Layout::Salt3008);
    let backup = [master.path("backup").display().to_string()];
    Connection::open(master.path(FILE))
        .unwrap()
        .execute("VACUUM INTO ?1", backup)
        .unwrap();
    let daemon = master.start();
    let mut minion = Impostor::enrol(&master, "new1", 1);
    minion.report_grains(&format!("{{os: Rocky, big: {}}}", "x".repeat(100_000)));
    master.comes_to("-G os:Rocky", r#"["db1", "new1"]"#);
    master.ask("run cache.clear_all db1").answers("true");
    assert!(
        master
            .path("cache/cache.sqlite3-wal")
            .metadata()
            .unwrap()
            .len()
            > 100_000
    );
    (master, daemon, minion)
}

fn assert_is_sound(master: &Master) {
    let db = Connection::open(master.path(FILE)).unwrap();
    let pragma = |name| {
        db.pragma_query_value(None, name, |row| row.get::<_, String>(0))
            .unwrap()
    };
    assert_eq!(
        [pragma("integrity_check"), pragma("journal_mode")],
        ["ok", "wal"]
    );
}

#[test]
fn a_running_master_takes_up_the_backup() {
    let (master, daemon, mut minion) = with_a_full_log();
    fs::rename(master.path("backup"), master.path(FILE)).unwrap();
    master
        .ask("run cache.list grains")
        .answers(r#"["db1", "web1", "web10"]"#);
    master.ask("-G os:Rocky").prints(r#"["db1"]"#);
    daemon.comes_to_say("the file has been replaced");

    minion.report_grains("{os: Rocky}");
    master.comes_to("-G os:Rocky", r#"["db1", "new1"]"#);
    daemon.stop();
    master.ask("-G os:Rocky").answers(r#"["db1", "new1"]"#);
    assert_is_sound(&master);
}

#[test]
fn the_log_of_a_killed_master_goes_with_its_own_file_and_no_other() {
    let (master, daemon, _) = with_a_full_log();
    drop(daemon);
    let copy = Master::new("cache: sqlite");
    for suffix in ["", "-wal", "-shm", "-owner"] {
        let name = format!("{FILE}{suffix}");
        fs::copy(master.path(&name), copy.path(&name)).unwrap();
    }
    copy.ask("run cache.list grains")
        .answers(r#"["new1", "web1", "web10"]"#);

    fs::rename(master.path("backup"), master.path(FILE)).unwrap();
    master
        .ask("run cache.list grains")
        .answers(r#"["db1", "web1", "web10"]"#);
    assert_is_sound(&master);
}
