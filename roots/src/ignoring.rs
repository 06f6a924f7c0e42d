//! `file_ignore_glob` and `file_ignore_regex`. As in Salt, they hide nothing in git.

use std::io;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError};
use salt_rs_targeting::NamePattern;

use crate::{FileInfo, FileSource, Listing, PartialListing, Snapshot};

/// A source or a snapshot, less the files that a pattern matches.
pub(crate) struct Ignoring<T: ?Sized> {
    patterns: Arc<[NamePattern]>,
    inner: Arc<T>,
}

impl Ignoring<dyn FileSource> {
    pub(crate) fn around(
        inner: Arc<dyn FileSource>,
        config: &Config,
    ) -> Result<Arc<dyn FileSource>, ConfigError> {
        let patterns = patterns(config)?;
        if patterns.is_empty() {
            return Ok(inner);
        }
        let patterns = patterns.into();
        Ok(Arc::new(Self { patterns, inner }))
    }
}

impl FileSource for Ignoring<dyn FileSource> {
    fn environments(&self) -> io::Result<Vec<String>> {
        self.inner.environments()
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let Some(inner) = self.inner.snapshot(environment)? else {
            return Ok(None);
        };
        let patterns = self.patterns.clone();
        Ok(Some(Arc::new(Ignoring { patterns, inner })))
    }
}

impl Ignoring<dyn Snapshot> {
    fn ignores(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.may_match(name))
    }
}

impl Snapshot for Ignoring<dyn Snapshot> {
    fn stat(&self, name: &str) -> io::Result<Option<FileInfo>> {
        // The description has links resolved, so a link cannot expose an ignored file.
        let is_served =
            |file: &FileInfo| !self.ignores(&file.name) && !self.ignores(&file.description);
        Ok(self.inner.stat(name)?.filter(is_served))
    }

    fn list(&self, prefix: &str) -> Result<Listing, PartialListing> {
        let (listing, errors) = Listing::with_errors(self.inner.list(prefix));
        let served = listing.renamed(|name| Some(name).filter(|name| !self.ignores(name)));
        served.unless(errors)
    }

    fn origins(&self) -> Vec<String> {
        self.inner.origins()
    }
}

fn patterns(config: &Config) -> Result<Vec<NamePattern>, ConfigError> {
    let mut patterns = Vec::new();
    for glob in config.texts("file_ignore_glob")? {
        patterns.push(NamePattern::glob(&glob));
    }
    for regex in config.texts("file_ignore_regex")? {
        if regex.is_empty() {
            continue;
        }
        let Some(pattern) = NamePattern::search(&regex) else {
            let problem = format!("'{regex}' is not a valid regex");
            return Err(config.error("file_ignore_regex", problem));
        };
        patterns.push(pattern);
    }
    Ok(patterns)
}

#[cfg(test)]
mod tests {
    use salt_rs_model::Value;

    use super::*;
    use crate::MemorySource;
    use crate::conformance::joined;

    fn base(globs: &[&str], regexes: &[&str]) -> Arc<dyn Snapshot> {
        let mut config = Config::default();
        config.set("file_ignore_glob", Value::from_iter(globs.iter().copied()));
        config.set(
            "file_ignore_regex",
            Value::from_iter(regexes.iter().copied()),
        );
        let source = MemorySource::default();
        for name in ["top.sls", "web/init.sls", "web/init.sls.swp", ".git/config"] {
            source.write("base", name, name);
        }
        let source = Ignoring::around(Arc::new(source), &config).unwrap();
        source.snapshot("base").unwrap().unwrap()
    }

    #[test]
    fn an_ignored_file_is_neither_listed_nor_served() {
        let base = base(&["*.swp"], &[r"^\.git", ""]);
        let listing = base.list("").unwrap();
        assert_eq!(joined(&listing.files), "top.sls web/init.sls");
        assert_eq!(joined(&listing.folders), "web");
        for name in ["web/init.sls.swp", ".git/config", "./.git//config"] {
            assert!(base.stat(name).unwrap().is_none(), "{name}");
        }
    }

    #[test]
    fn a_pattern_also_matches_where_the_file_is() {
        let base = base(&["*base/web/*"], &[]);
        assert!(base.stat("web/init.sls").unwrap().is_none());
        assert!(base.stat("top.sls").unwrap().is_some());
    }
}
