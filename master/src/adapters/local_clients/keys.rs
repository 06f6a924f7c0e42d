//! The keys of Salt's clients: `<cachedir>/.<user>_key`, which only that user can read.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use nix::unistd::{Uid, User};
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, files};
use subtle::ConstantTimeEq;
use tracing::warn;

use crate::access::{Access, LocalUser};

/// As many as Salt's own keys have.
const RANDOM_BYTES: usize = 56;
/// A shorter file is taken for damaged.
const LEAST_KEY_BYTES: usize = 32;

pub(super) struct ClientKeys(Vec<(Vec<u8>, LocalUser)>);

impl ClientKeys {
    /// Makes a key for the master's user and for each account that `publisher_acl` matches. One that
    /// is there is kept, because a client that runs for long reads its key only once.
    pub(super) fn prepare(config: &Config, access: &Access) -> Result<Self, FleetError> {
        let cachedir = config.cachedir()?;
        let failed =
            |error| FleetErrorKind::Outage.in_context("cannot write the clients' key", error);
        let own = LocalUser::look_up(Uid::effective().as_raw());
        // Root's client looks for the key of the `user` setting.
        let configured = config
            .nonempty_text("user")?
            .unwrap_or_else(|| "root".into());
        let mut keys = Self(Vec::new());
        for name in BTreeSet::from([own.account(), &configured]) {
            keys.add(&cachedir, name, own.clone()).map_err(failed)?;
        }
        for user in publishers(access)
            .into_iter()
            .filter(|user| !user.is_root_or_own())
        {
            let name = user.account().to_owned();
            if let Err(error) = keys
                .add(&cachedir, &name, user)
                .and_then(|()| files::let_pass(&cachedir))
            {
                warn!("the user {name} can use salt-rs, but not Salt's own clients: {error}");
            }
        }
        Ok(keys)
    }

    fn add(&mut self, cachedir: &Path, name: &str, user: LocalUser) -> io::Result<()> {
        let path = cachedir.join(format!(".{name}_key"));
        let key = match self.usable_key(&path) {
            Some(key) => key,
            None => {
                let random: [u8; RANDOM_BYTES] = std::array::from_fn(|_| rand::random());
                let key = BASE64_STANDARD.encode(random).into_bytes();
                files::replace(&path, &key, 0o600)?;
                key
            }
        };
        if Uid::effective().is_root() {
            lchown(&path, Some(user.uid()), None).map_err(|error| files::error_at(&path, error))?;
        } else if !user.is_root_or_own() {
            files::let_read(&path, user.uid())?;
        }
        self.0.push((key, user));
        Ok(())
    }

    /// A key that anyone could have read or chosen, or that another user has too, is no key.
    fn usable_key(&self, path: &Path) -> Option<Vec<u8>> {
        let file = path.symlink_metadata().ok()?;
        let is_private = file.is_file() && file.mode() & 0o027 == 0 && file.len() < 1024;
        let key = is_private.then(|| std::fs::read(path).ok())??;
        (key.len() >= LEAST_KEY_BYTES && self.user_of(&key).is_none()).then_some(key)
    }

    /// Whose key `given` is. The time that this takes tells nothing about any key.
    pub(super) fn user_of(&self, given: &[u8]) -> Option<LocalUser> {
        let mut found = None;
        for (key, user) in &self.0 {
            if key.ct_eq(given).into() {
                found = Some(user);
            }
        }
        found.cloned()
    }
}

/// The accounts that `publisher_acl` matches. A directory server may not list its accounts, so each
/// key is also tried as a name.
fn publishers(access: &Access) -> Vec<LocalUser> {
    let mut names = BTreeSet::from_iter(access.publishers().map(String::from));
    let is_plain = |name: &String| {
        name.chars()
            .all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    if !names.iter().all(is_plain) {
        let accounts = salt_rs_process::probe(&["getent", "passwd"]).unwrap_or_default();
        let listed = accounts.lines().filter_map(|line| line.split(':').next());
        names.extend(
            listed
                .filter(|name| access.is_publisher(name))
                .map(String::from),
        );
    }
    let accounts = names.iter().filter_map(|name| User::from_name(name).ok()?);
    let usable = accounts.filter(|user| !user.name.contains('/'));
    usable
        .map(|user| LocalUser::new(user.uid.as_raw(), user.name))
        .collect()
}
