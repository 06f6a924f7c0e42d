//! The Windows build, under Wine. `scripts/test` makes it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Master, Process, Run};

fn salt_rs(config: &Master, words: &[&str]) -> Command {
    let mut command = Command::new("wine");
    let exe = std::env::var("SALT_RS_EXE").expect("no SALT_RS_EXE; run scripts/test");
    command
        .env("WINEDEBUG", "-all")
        .env("WINEPREFIX", config.path("wine"))
        .arg(exe)
        .arg("-c")
        .arg(on_windows(config, ""))
        .args(words);
    command
}

fn on_windows(config: &Master, name: &str) -> String {
    format!("Z:{}", config.path(name).display()).replace('/', "\\")
}

/// Stops the one Wine server of this prefix.
struct Server<'a>(&'a Master);

impl Drop for Server<'_> {
    fn drop(&mut self) {
        let _ = Command::new("wineserver")
            .env("WINEPREFIX", self.0.path("wine"))
            .arg("-k")
            .status();
    }
}

#[test]
#[ignore = "needs Wine and the Windows build"]
fn under_wine_it_works_with_no_master_and_with_one() {
    let master = Master::new("auto_accept: True");
    let _server = Server(&master);
    // Wine's own processes would keep a pipe open.
    let call = |words: &[&str]| -> Run {
        Process::start(&mut salt_rs(
            &master,
            &[&["call", "--out=json"], words].concat(),
        ))
        .finish()
    };
    master.write(
        "minion",
        format!(
            "file_client: local\r\nfile_roots:\r\n  base:\r\n    - {}\r\n",
            on_windows(&master, "files")
        ),
    );
    master.write("files/_grains/site.bat", "@echo {\"site\": \"ams\"}\r\n");
    master.write("files/_modules/demo.cmd", "@echo [\"%1\", %2]\r\n");
    master.write("files/_modules/unix", "#!/bin/sh\n");

    call(&["test.ping"]).gives("true");
    let synced = call(&["saltutil.sync_all"])
        .exits(0)
        .says("skipped salt://_modules/unix")
        .json();
    assert_eq!(
        format!(
            "{}{}",
            synced["local"]["grains"], synced["local"]["modules"]
        ),
        r#"["grains.site"]["modules.demo"]"#
    );
    assert!(
        master
            .path("wine/drive_c/ProgramData/Salt Project/Salt/var/cache/salt/minion")
            .is_dir()
    );
    let grains = &call(&["grains.items"]).json()["local"];
    assert_eq!(
        ["os", "kernel", "cpuarch", "site"].map(|name| grains[name].as_str().unwrap()),
        ["Windows", "Windows", "AMD64", "ams"]
    );
    assert!(
        grains["mem_total"].as_u64().unwrap() > 0
            && grains["osfinger"].as_str().unwrap().starts_with("Windows-")
    );
    call(&["demo.add", "7"]).gives(r#"["add", 7]"#);
    call(&[
        "cmd.run",
        "echo \"a  b\" %A%& exit 3",
        "env={A: x}",
        "--retcode-passthrough",
    ])
    .exits(3)
    .gives(r#""\"a  b\" x""#);
    call(&["grains.setval", "rack", "7"]).exits(0);

    // Wine adds the parent's rights even to an ACL that inherits nothing, so each parent has none to add.
    let root = master.path("wine/drive_c/ProgramData/Salt Project/Salt");
    let private =
        ["", "conf/pki/minion", "var/cache/salt/minion/salt-rs"].map(|dir| root.join(dir));
    for dir in &private {
        fs::create_dir_all(dir).unwrap();
        fs::set_permissions(dir, Permissions::from_mode(0o755)).unwrap();
        fs::set_permissions(dir.parent().unwrap(), Permissions::from_mode(0o700)).unwrap();
    }
    let _daemon = master.start();
    master.write(
        "minion",
        format!("id: win1\r\nmaster: 127.0.0.1:{}\r\n", master.request_port),
    );
    let _minion = Process::start(&mut salt_rs(&master, &["minion"]));
    master.comes_to(
        "-C G@os:Windows\tand\tG@rack:7 test.ping",
        r#"{"win1": true}"#,
    );
    // Wine keeps an ACL as a mode, whose last digit is for everyone.
    for path in private
        .iter()
        .chain([&root.join("conf/pki/minion/minion.pem")])
    {
        let mode = path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o7, 0, "{}", path.display());
    }
    master
        .run(&["win1", "cmd.run", "echo hi", "--out=txt"])
        .answers("win1: hi");
    master
        .run(&["win1", "cmd.run", "ping -n 99 127.0.0.1", "timeout=1"])
        .exits(1)
        .shows("Timed out after 1 seconds");
}
