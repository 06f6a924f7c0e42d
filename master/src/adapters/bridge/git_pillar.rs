//! The trees of git_pillar as folders, which is how Python Salt reads pillar. This blocks.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use salt_rs_fleet::{FleetError, FleetErrorKind};
use salt_rs_model::{Config, Fields, HashType, Value, View, files};
use salt_rs_roots::Snapshot;
use salt_rs_roots::git::{PillarRemote, PillarTree};

/// No render lasts this long, so none still reads a folder that nobody has asked for since.
const KEPT_FOR: Duration = Duration::from_hours(1);

pub(super) struct GitPillar {
    config: Config,
    folder: PathBuf,
    /// By what follows `git` in `ext_pillar`.
    remotes: Mutex<Vec<(Value, Arc<[PillarRemote]>)>>,
    /// Each folder that has been written, and when it was last asked for.
    written: Mutex<HashMap<PathBuf, Instant>>,
}

impl GitPillar {
    pub(super) fn new(config: Config, folder: PathBuf) -> Self {
        Self {
            config,
            folder,
            remotes: Mutex::default(),
            written: Mutex::default(),
        }
    }

    /// The `environment`, the `folder` and `is_mounted` of each tree that a request draws on.
    pub(super) fn trees(&self, question: View<'_>) -> Result<Vec<Fields>, FleetError> {
        let named = |field| question.text(field).filter(|name| !name.is_empty());
        let requested = named("pillarenv").or(named("saltenv")).unwrap_or("base");
        let failed = |error| FleetErrorKind::Outage.because(error);
        let mut trees = Vec::new();
        for remote in &*self.remotes(question.get("remotes").into())? {
            let environment = remote.environment(requested);
            if named("pillarenv").is_none_or(|only| only == environment)
                && let Some(tree) = remote.tree(requested).map_err(failed)?
            {
                let folder = self.folder_of(&tree).map_err(failed)?;
                let described = Fields::new()
                    .with("environment", environment)
                    .with("is_mounted", tree.is_mounted);
                trees.push(described.with("folder", &*folder.to_string_lossy()));
            }
        }
        Ok(trees)
    }

    fn remotes(&self, list: Value) -> Result<Arc<[PillarRemote]>, FleetError> {
        let mut known = self.remotes.lock();
        if let Some((_, remotes)) = known.iter().find(|(own, _)| *own == list) {
            return Ok(remotes.clone());
        }
        let remotes = Arc::from(PillarRemote::from_config(&self.config, &list)?);
        known.push((list, Arc::clone(&remotes)));
        Ok(remotes)
    }

    fn folder_of(&self, tree: &PillarTree) -> io::Result<PathBuf> {
        let folder = self
            .folder
            .join(&HashType::SHA256.hex(&tree.revision)[..32]);
        let mut written = self.written.lock();
        if !written.contains_key(&folder) {
            if written.is_empty() {
                // An earlier master has left these.
                files::if_present(fs_err::remove_dir_all(&self.folder))?;
            }
            for (unused, _) in written.extract_if(|_, asked| asked.elapsed() > KEPT_FOR) {
                files::if_present(fs_err::remove_dir_all(unused))?;
            }
            write(&*tree.files, &folder)?;
        }
        written.insert(folder.clone(), Instant::now());
        Ok(folder)
    }
}

/// A link becomes a copy of its file, so that none can lead outside.
fn write(tree: &dyn Snapshot, folder: &Path) -> io::Result<()> {
    files::create_dirs(folder)?;
    for name in tree.list("")?.files {
        if let Some(file) = tree.stat(&name)? {
            let mut contents = Vec::new();
            file.open()?.read_to_end(&mut contents)?;
            files::replace(&folder.join(name), &contents, 0o600)?;
        }
    }
    Ok(())
}
