//! A snapshot that appears under a folder.

use std::io;
use std::sync::Arc;

use crate::name::normalised;
use crate::source::Unchanging;
use crate::{FileInfo, Listing, PartialListing, Snapshot};

/// `inner` under `mountpoint`, which is a [folder name](crate::name::folder).
pub(crate) fn mounted(inner: Arc<dyn Snapshot>, mountpoint: &str) -> Arc<dyn Snapshot> {
    if mountpoint.is_empty() {
        return inner;
    }
    let lead = format!("{mountpoint}/");
    Arc::new(Mounted { inner, lead })
}

struct Mounted {
    inner: Arc<dyn Snapshot>,
    /// The mountpoint and a `/`.
    lead: String,
}

impl Snapshot for Mounted {
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        let Some(name) = normalised(name) else {
            return Ok(None);
        };
        let Some(inside) = name.strip_prefix(&self.lead) else {
            return Ok(None);
        };
        let file = self.inner.stat(inside)?;
        Ok(file.map(|file| FileInfo { name, ..file }))
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        let prefix = prefix.trim_matches('/');
        let is_whole = self.lead.starts_with(prefix);
        let Some(inside) = is_whole.then_some("").or(prefix.strip_prefix(&self.lead)) else {
            return Ok(Listing {
                basis: Some(Box::new(Unchanging)),
                ..Listing::default()
            });
        };
        let (listing, errors) = Listing::with_errors(self.inner.list(inside));
        let mut listing = listing.renamed(|name| Some(self.lead.clone() + &name));
        if is_whole {
            let mountpoint = self.lead.trim_end_matches('/');
            listing.folders.insert(mountpoint.into());
        }
        listing.unless(errors)
    }

    fn origins(&self) -> Vec<String> {
        self.inner.origins()
    }
}
