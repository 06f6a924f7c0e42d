//! Running `git`. Credentials reach it through its environment, which only its own user can read.

use std::io;
use std::path::Path;
use std::process::Command;

use salt_rs_model::{Config, ConfigError, files};

use super::options::Options;
use super::url::{Login, Url};

/// Git runs this through a shell, in which `printf` is built in.
const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$SALT_RS_GIT_USER" "$SALT_RS_GIT_PASSWORD"; }; f"#;
/// It gives the passphrase, and fails on any other question, such as whether to trust a host.
const SSH_ASKPASS: &str = r#"#!/bin/sh
case $1 in "Enter passphrase"*) printf '%s\n' "$SALT_RS_GIT_PASSPHRASE" ;; *) exit 1 ;; esac
"#;
/// A command that is run from a git hook has these, and they are about another repository.
const OF_OTHER_REPOSITORY: [&str; 7] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_QUARANTINE_PATH",
    "GIT_WORK_TREE",
];

/// `git`, on the bare repository `git_dir`, whose parent exists.
pub(super) fn git(git_dir: &Path) -> io::Result<Command> {
    let program = salt_rs_process::which(&format!("git{}", std::env::consts::EXE_SUFFIX));
    let program = program.ok_or_else(|| io::Error::other("the program git is not installed"))?;
    let folder = git_dir.parent().unwrap_or(git_dir);
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env("GIT_DIR", git_dir)
        .env("GIT_NO_REPLACE_OBJECTS", "1")
        .env("LC_ALL", "C");
    for name in OF_OTHER_REPOSITORY {
        command.env_remove(name);
    }
    #[cfg(unix)]
    run_as_owner_of(folder, &mut command)?;
    Ok(command)
}

/// A command of root's must leave files that the master's user can replace, and use that user's setup.
#[cfg(unix)]
fn run_as_owner_of(folder: &Path, command: &mut Command) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    use std::os::unix::process::CommandExt;

    use nix::unistd::{Uid, User};

    let owner = fs_err::metadata(folder)?;
    if Uid::effective().is_root() && owner.uid() != 0 {
        command.uid(owner.uid()).gid(owner.gid());
    }
    // A daemon that has given up root still has root's `HOME`.
    let home = std::env::var_os("HOME").and_then(|home| Path::new(&home).metadata().ok());
    if home.is_none_or(|home| home.uid() != owner.uid())
        && let Some(user) = User::from_uid(Uid::from_raw(owner.uid()))?
    {
        command.env("HOME", user.dir);
    }
    Ok(())
}

/// How a remote is reached.
#[derive(Clone)]
pub(super) struct Transport {
    pub(super) url: Url,
    login: Option<Login>,
    private_key: Option<String>,
    passphrase: Option<String>,
    verifies_tls: bool,
    proxy: Option<String>,
}

impl Transport {
    pub(super) fn new(url: &str, options: &Options<'_>) -> Result<Self, ConfigError> {
        let (url, in_url) = Url::parse(url);
        if url.has_stray_login() {
            return Err(
                options.error("write a '/' in its password as %2F, or an '@' in its path as %40")
            );
        }
        if url.http_origin().is_some() && url.as_str().contains('?') {
            return Err(
                options.error("its URL must have no '?'; give a token as the option password")
            );
        }
        let mut login = in_url;
        if let Some(user) = options.text("user")?
            && url.http_origin().is_some()
            && login.as_ref().is_none_or(|login| login.password.is_none())
        {
            if url.is_plain_http() && options.get("insecure_auth", Config::flag)? != Some(true) {
                return Err(options.error(
                    "its password would cross the network in the clear; use https, or set insecure_auth",
                ));
            }
            let password = options.get("password", Config::text)?;
            login = Some(Login { user, password });
        }
        Ok(Self {
            url,
            login,
            private_key: options.text("privkey")?,
            passphrase: options.text("passphrase")?,
            verifies_tls: options.get("ssl_verify", Config::flag)?.unwrap_or(true),
            proxy: options.text("proxy")?,
        })
    }

    /// Lets `command` reach the remote without asking anybody. It may need a file in `folder`.
    pub(super) fn prepare(&self, command: &mut Command, folder: &Path) -> io::Result<()> {
        let mut settings = vec![
            // What outlives a killed master must end by itself.
            ("http.lowSpeedLimit".to_owned(), "1"),
            ("http.lowSpeedTime".into(), "300"),
            ("gc.autoDetach".into(), "false"),
            ("maintenance.autoDetach".into(), "false"),
        ];
        if !self.verifies_tls {
            settings.push(("http.sslVerify".into(), "false"));
        }
        if let Some(proxy) = &self.proxy {
            settings.push(("http.proxy".into(), proxy));
        }
        if let Some((login, origin)) = self.login.as_ref().zip(self.url.http_origin()) {
            // These hold for one host, so a redirect cannot take the password to another.
            let setting = |name| format!("credential.{origin}.{name}");
            if login.password.is_some() {
                // The account's own helpers must neither answer first nor store the password.
                settings.push((setting("helper"), ""));
            }
            settings.push((setting("username"), &login.user));
            settings.push((setting("helper"), CREDENTIAL_HELPER));
            command.env("SALT_RS_GIT_USER", &login.user).env(
                "SALT_RS_GIT_PASSWORD",
                login.password.as_deref().unwrap_or_default(),
            );
        }
        // Settings that the master was started with keep their numbers.
        let inherited = std::env::var("GIT_CONFIG_COUNT").ok();
        let inherited = inherited.and_then(|count| count.parse().ok()).unwrap_or(0);
        command.env("GIT_CONFIG_COUNT", (inherited + settings.len()).to_string());
        for (number, (name, value)) in (inherited..).zip(settings) {
            command.env(format!("GIT_CONFIG_KEY_{number}"), name);
            command.env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ASKPASS", "");
        self.prepare_ssh(command, folder)
    }

    fn prepare_ssh(&self, command: &mut Command, folder: &Path) -> io::Result<()> {
        command.env("SSH_ASKPASS_REQUIRE", "force");
        match &self.passphrase {
            Some(passphrase) => {
                let script = folder.join("askpass");
                files::replace(&script, SSH_ASKPASS.as_bytes(), 0o700)?;
                command
                    .env("SSH_ASKPASS", script)
                    .env("SALT_RS_GIT_PASSPHRASE", passphrase)
            }
            None => command.env("SSH_ASKPASS", "false"),
        };
        if let Some(key) = &self.private_key {
            command.env("SALT_RS_GIT_KEY", key).env(
                "GIT_SSH_COMMAND",
                r#"ssh -i "$SALT_RS_GIT_KEY" -o IdentitiesOnly=yes"#,
            );
        }
        Ok(())
    }

    /// `message` with every secret hidden. Git quotes some, and a server may echo any.
    pub(super) fn without_secrets(&self, message: &str) -> String {
        let proxy_login = self.proxy.as_ref().and_then(|proxy| Url::parse(proxy).1);
        let logins = self.login.iter().chain(&proxy_login);
        let of_logins = logins.flat_map(|login| login.password.iter().chain([&login.user]));
        let secrets = self.proxy.iter().chain(&self.passphrase).chain(of_logins);
        // A user called `git` is no secret, and hiding it would garble the message.
        let could_be_token = |secret: &&String| secret.len() > 3;
        secrets
            .filter(could_be_token)
            .fold(message.into(), |message, secret| {
                message.replace(secret, "***")
            })
    }
}
