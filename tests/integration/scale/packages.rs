//! The Debian packages, installed by dpkg into a scratch root beside a package that has Salt's names.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Run, repo_path};

const NAMES: [&str; 7] = [
    "salt",
    "salt-cp",
    "salt-key",
    "salt-master",
    "salt-run",
    "salt-call",
    "salt-minion",
];

#[test]
#[ignore = "needs dpkg-dev"]
fn with_dpkg_the_packages_install_take_over_and_give_back() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    let root = scratch.path().join("root");
    let shell = |script: &str| {
        let dpkg = r#"dpkg() { command dpkg --root="$DPKG_ROOT" --log=/dev/null --force-script-chrootless,not-root,depends "$@"; }"#;
        let mut command = Command::new("sh");
        command.current_dir(dir).args([
            "-euc",
            &format!("PATH=$PATH:/usr/sbin:/sbin\n{dpkg}\n{script}"),
        ]);
        Run::of(command.env("DPKG_ROOT", &root))
    };
    let mut build = Command::new(repo_path("scripts/debs"));
    build
        .env("SALT_RS", env!("CARGO_BIN_EXE_salt-rs"))
        .env("DPKG_DEB_COMPRESSOR_TYPE", "none");
    Run::of(build.arg(dir))
        .exits(0)
        .shows("salt-rs-master_")
        .shows("salt-rs-minion_");
    let salt = |version| {
        format!(
            "mkdir -p salt/DEBIAN salt/usr/bin root/var/lib/dpkg && for name in {}; do echo {version} >salt/usr/bin/$name; done
            printf 'Package: salt\\nVersion: {version}\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n' >salt/DEBIAN/control
            dpkg-deb -b salt salt.deb && dpkg -i salt.deb",
            NAMES.join(" ")
        )
    };
    let owners = || {
        let owner = |path: &Path| {
            fs::read_link(path).map_or_else(
                |_| fs::read_to_string(path).unwrap(),
                |to| to.display().to_string(),
            )
        };
        NAMES
            .map(|name| owner(&root.join("usr/bin").join(name)).trim().to_owned())
            .join(" ")
    };

    shell(&format!("{}\ndpkg -i salt-rs*.deb", salt(1))).exits(0);
    assert_eq!(owners(), "1 1 1 1 1 1 1");
    let listing =
        shell("cd root && find . -type f && zcat usr/share/man/man1/salt-rs-key.1.gz").exits(0);
    for part in [
        "system/salt-rs-master.service",
        "system/salt-rs-minion.service",
        "completions/salt-rs",
        "_salt-rs",
        "salt-rs.fish",
        "man8/salt-rs-takeover.8.gz",
        r"\-\-accept",
    ] {
        assert!(listing.stdout.contains(part), "{part}");
    }
    assert!(!root.join("etc/systemd").exists());

    let takeover = |words: &str| shell(&format!("root/usr/sbin/salt-rs-takeover {words}"));
    for _ in 0..2 {
        takeover("master").exits(0);
        assert_eq!(owners(), "salt-rs salt-rs salt-rs salt-rs salt-rs 1 1");
    }
    shell("root/usr/bin/salt-run --doc cache.summary")
        .exits(0)
        .shows("cache.summary");
    takeover("")
        .exits(0)
        .shows("salt-key: salt-rs")
        .shows("salt-call: not taken");
    takeover("everything").exits(64);
    // Upgrading either side keeps the takeover, and the way back leads to the new Salt.
    shell(&format!("{}\ndpkg -i salt-rs*.deb", salt(2))).exits(0);
    assert_eq!(owners(), "salt-rs salt-rs salt-rs salt-rs salt-rs 2 2");
    takeover("--undo master").exits(0);
    assert_eq!(owners(), "2 2 2 2 2 2 2");

    takeover("master minion").exits(0);
    shell("dpkg -r salt-rs-master salt-rs-minion salt-rs").exits(0);
    assert_eq!(owners(), "2 2 2 2 2 2 2");
}
