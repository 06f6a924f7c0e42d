//! Several sources as one. The first that has a file wins, and listings are joined.

use std::collections::BTreeSet;
use std::fmt;
use std::io;
use std::sync::Arc;

use crate::{Basis, FileInfo, FileSource, Listing, PartialListing, Snapshot};

/// Sources, in the order that they are searched.
pub(crate) struct Layered(pub(crate) Vec<Arc<dyn FileSource>>);

impl FileSource for Layered {
    fn environments(&self) -> io::Result<Vec<String>> {
        let mut all = BTreeSet::new();
        for source in &self.0 {
            all.extend(source.environments()?);
        }
        Ok(all.into_iter().collect())
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let mut layers = Layers::default();
        let mut lacking = Vec::new();
        for source in &self.0 {
            match source.snapshot(environment)? {
                Some(snapshot) => layers.snapshots.push(snapshot),
                None => lacking.push(source.clone()),
            }
        }
        layers.choice = Some(Arc::new(StillLacking {
            sources: lacking,
            environment: environment.into(),
        }));
        Ok(layers.unless_empty())
    }
}

/// Snapshots, in the order that they are searched.
#[derive(Default)]
pub(crate) struct Layers {
    pub(crate) snapshots: Vec<Arc<dyn Snapshot>>,
    /// Whether these would still be the ones. Without it, that is unknown.
    pub(crate) choice: Option<Arc<dyn Basis>>,
}

impl Layers {
    pub(crate) fn unless_empty(self) -> Option<Arc<dyn Snapshot>> {
        if self.snapshots.is_empty() {
            return None;
        }
        Some(Arc::new(self))
    }
}

impl Snapshot for Layers {
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        let mut answers = self.snapshots.iter().map(|snapshot| snapshot.stat(name));
        answers.find_map(Result::transpose).transpose()
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        let mut all = Listing::default();
        let mut errors = Vec::new();
        let mut bases = vec![self.choice.clone()];
        for snapshot in &self.snapshots {
            let (listing, own_errors) = Listing::with_errors(snapshot.list(prefix));
            bases.push(all.add(listing).map(Arc::from));
            errors.extend(own_errors);
        }
        if let Some(bases) = bases.into_iter().collect() {
            all.basis = Some(Box::new(AllOf(bases)));
        }
        all.unless(errors)
    }

    fn origins(&self) -> Vec<String> {
        let snapshots = self.snapshots.iter();
        snapshots.flat_map(|snapshot| snapshot.origins()).collect()
    }
}

#[derive(Debug)]
struct AllOf(Vec<Arc<dyn Basis>>);

impl Basis for AllOf {
    fn still_holds(&self) -> bool {
        self.0.iter().all(|basis| basis.still_holds())
    }
}

/// The sources that did not have an environment.
struct StillLacking {
    sources: Vec<Arc<dyn FileSource>>,
    environment: String,
}

impl Basis for StillLacking {
    fn still_holds(&self) -> bool {
        let mut sources = self.sources.iter();
        sources.all(|source| matches!(source.snapshot(&self.environment), Ok(None)))
    }
}

impl fmt::Debug for StillLacking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StillLacking({})", self.environment)
    }
}

/// A source whose one environment is made of `snapshots`.
pub fn single_environment(name: &str, snapshots: Vec<Arc<dyn Snapshot>>) -> Arc<dyn FileSource> {
    let choice = None;
    Arc::new(SingleEnvironment {
        name: name.into(),
        files: Arc::new(Layers { snapshots, choice }),
    })
}

struct SingleEnvironment {
    name: String,
    files: Arc<dyn Snapshot>,
}

impl FileSource for SingleEnvironment {
    fn environments(&self) -> io::Result<Vec<String>> {
        Ok(vec![self.name.clone()])
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        Ok((environment == self.name).then(|| self.files.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemorySource;
    use crate::conformance::{joined, read};

    fn two_sources() -> (Arc<MemorySource>, Arc<MemorySource>, Layered) {
        let first = Arc::new(MemorySource::default());
        let second = Arc::new(MemorySource::default());
        first.write("base", "both", "first");
        second.write("base", "both", "second");
        second.write("base", "later", "second");
        second.write("dev", "later", "second");
        let layered = Layered(vec![first.clone(), second.clone()]);
        (first, second, layered)
    }

    #[test]
    fn the_first_source_that_has_a_file_wins() {
        let (_, _, layered) = two_sources();
        assert_eq!(layered.environments().unwrap(), ["base", "dev"]);
        assert_eq!(read(&layered, "base", "both").unwrap(), "first");
        assert_eq!(read(&layered, "base", "later").unwrap(), "second");
        let base = layered.snapshot("base").unwrap().unwrap();
        assert_eq!(joined(&base.list("").unwrap().files), "both later");
        assert!(layered.snapshot("qa").unwrap().is_none());
    }

    #[test]
    fn a_file_that_cannot_be_looked_up_is_not_taken_from_a_later_source() {
        let (first, _, layered) = two_sources();
        first.make_unreadable("base", "later");
        let base = layered.snapshot("base").unwrap().unwrap();
        assert!(base.stat("later").is_err() && base.list("").is_err());
    }

    #[test]
    fn a_listing_is_outdated_when_another_source_gains_its_environment() {
        let (first, _, layered) = two_sources();
        let dev = layered.snapshot("dev").unwrap().unwrap();
        let basis = dev.list("").unwrap().basis.unwrap();
        assert!(basis.still_holds());
        first.write("dev", "new", "");
        assert!(!basis.still_holds());
    }
}
