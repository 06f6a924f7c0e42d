//! Our modules, linked into `extension_modules` so that Salt's own programs load them too.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use salt_rs_model::files;
use salt_rs_python::Host;
use tracing::error;

use crate::tasks::every;

/// `saltutil.sync_all` removes what it does not know, and a script's next command may follow at once.
const PERIOD: Duration = Duration::from_millis(200);

/// Each link and its target. The links are removed when this is dropped.
pub(crate) struct Links(Vec<(PathBuf, PathBuf)>);

impl Links {
    pub(crate) fn create(host: &Host) -> io::Result<Self> {
        let links = Self(host.install_modules()?);
        // Those of an earlier master lead into code that has been removed.
        for (link, _) in links
            .0
            .iter()
            .filter(|(link, _)| link.is_symlink() && !link.exists())
        {
            fs_err::remove_file(link)?;
        }
        // `keep` reports a failure. Our own children do without the links.
        let _ = links.restore();
        Ok(links)
    }

    /// A module of the site's own that has the same name stays.
    fn restore(&self) -> io::Result<()> {
        for (link, target) in self
            .0
            .iter()
            .filter(|(link, _)| link.symlink_metadata().is_err())
        {
            files::create_dirs(link.parent().unwrap_or(Path::new("")))?;
            symlink(target, link).map_err(|error| files::error_at(link, error))?;
        }
        Ok(())
    }

    pub(crate) async fn keep(self) {
        let mut timer = every(PERIOD);
        let mut has_failed = false;
        while !self.0.is_empty() {
            timer.tick().await;
            let outcome = self.restore();
            if let (Err(error), false) = (&outcome, has_failed) {
                error!("Salt's own programs cannot reach the cache or git: {error}");
            }
            has_failed = outcome.is_err();
        }
    }
}

impl Drop for Links {
    fn drop(&mut self) {
        for (link, target) in &self.0 {
            if link.read_link().is_ok_and(|found| found == *target) {
                let _ = std::fs::remove_file(link);
            }
        }
    }
}
