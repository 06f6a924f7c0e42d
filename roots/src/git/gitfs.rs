//! `gitfs_remotes`: branches and tags as environments.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Value};
use salt_rs_targeting::NameFilter;

use super::objects::ObjectId;
use super::options::{Options, Role, joined};
use super::refs::{RefKind, Refs};
use super::tree::{Tree, Unfetched};
use super::{Remote, refuse_option};
use crate::layers::Layers;
use crate::mounted::mounted;
use crate::{Basis, FileSource, Snapshot, name};

/// The remotes, in the order that they are searched.
pub(crate) struct Gitfs(Vec<GitfsRemote>);

struct GitfsRemote {
    remote: Remote,
    kinds: Vec<RefKind>,
    base: String,
    root: String,
    mountpoint: String,
    /// What `saltenv` and `gitfs_saltenv` say of each environment.
    environments: BTreeMap<String, Overrides>,
    exposed: NameFilter,
    /// Whether a ref that no setting names is an environment.
    maps_refs: bool,
    /// `all_saltenvs`: the ref for every environment.
    for_all: Option<String>,
    fallback: Option<String>,
}

#[derive(Default)]
struct Overrides {
    reference: Option<String>,
    root: Option<String>,
    mountpoint: Option<String>,
}

impl Gitfs {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let list = config.value("gitfs_remotes").unwrap_or(&Value::Null);
        let mut gitfs = Self(Vec::new());
        for options in Options::of_each(config, Role::Gitfs, list)? {
            let remote = Remote::new(&options.id, &options, gitfs.remotes())?;
            gitfs.0.push(GitfsRemote::new(remote, &options)?);
        }
        Ok(gitfs)
    }

    pub(crate) fn remotes(&self) -> impl Iterator<Item = &Remote> {
        self.0.iter().map(|own| &own.remote)
    }
}

impl FileSource for Gitfs {
    fn environments(&self) -> io::Result<Vec<String>> {
        let mut all = BTreeSet::new();
        for own in &self.0 {
            let refs = own.remote.repository.refs()?;
            let refs = refs.ok_or_else(|| own.remote.never_fetched())?;
            let of_refs = own.kinds.iter().flat_map(|kind| refs.names(*kind));
            let names = of_refs.chain(own.environments.keys()).map(String::as_str);
            let offered = names.chain(["base"]).filter(|name| own.offers(&refs, name));
            all.extend(offered.map(String::from));
        }
        all.retain(|name| refuse_option(name).is_ok());
        Ok(all.into_iter().collect())
    }

    fn snapshot(&self, environment: &str) -> io::Result<Option<Arc<dyn Snapshot>>> {
        refuse_option(environment)?;
        let mut fetched = Fetched(Vec::new());
        for own in &self.0 {
            (fetched.0).push((own.remote.clone(), own.remote.repository.refs()?));
        }
        let with_refs = || self.0.iter().zip(fetched.0.iter().map(|(_, refs)| refs));
        let may_exist = ObjectId::new(environment).is_some()
            || with_refs().any(|(own, refs)| {
                refs.as_ref()
                    .is_none_or(|refs| own.offers(refs, environment))
            });
        let mut layers = Layers::default();
        for (own, refs) in with_refs() {
            if may_exist || own.fallback.is_some() {
                (layers.snapshots).extend(own.snapshot(refs.as_deref(), environment)?);
            }
        }
        layers.choice = Some(Arc::new(fetched));
        Ok(layers.unless_empty())
    }
}

impl GitfsRemote {
    fn new(remote: Remote, options: &Options<'_>) -> Result<Self, ConfigError> {
        let config = options.config;
        let mut environments = BTreeMap::new();
        add_overrides(&mut environments, config.value("gitfs_saltenv"))
            .map_err(|problem| config.error("gitfs_saltenv", problem))?;
        // Only a remote's own `saltenv` can move `base`.
        environments.entry("base".into()).or_default().reference = None;
        add_overrides(&mut environments, options.own("saltenv"))
            .map_err(|problem| options.error(format!("saltenv: {problem}")))?;
        let base = environments
            .entry("base".into())
            .or_default()
            .reference
            .take();
        Ok(Self {
            remote,
            kinds: RefKind::from_options(options)?,
            base: base.map_or_else(|| options.base(), Ok)?,
            root: options.folder("root")?,
            mountpoint: options.folder("mountpoint")?,
            environments,
            exposed: NameFilter::new(
                &options.texts("saltenv_whitelist")?,
                &options.texts("saltenv_blacklist")?,
            ),
            maps_refs: options.get("disable_saltenv_mapping", Config::flag)? != Some(true),
            for_all: options.text("all_saltenvs")?,
            fallback: options.text("fallback")?,
        })
    }

    /// The ref that a setting gives to `environment`.
    fn assigned_ref(&self, environment: &str) -> Option<&str> {
        self.environments.get(environment)?.reference.as_deref()
    }

    /// Whether `environment` is listed for this remote. A ref that a setting gives to an environment
    /// is not offered under its own name.
    fn offers(&self, refs: &Refs, environment: &str) -> bool {
        let is_free = |name: &str| {
            let mut assigned = self
                .environments
                .values()
                .map(|own| own.reference.as_deref());
            self.kinds
                .iter()
                .any(|kind| refs.get(*kind, name).is_some())
                && !assigned.any(|assigned| assigned == Some(name))
        };
        let is_base =
            environment == "base" && (is_free(&self.base) || ObjectId::new(&self.base).is_some());
        let is_named_ref = self.maps_refs && environment != self.base && is_free(environment);
        self.exposed.admits(environment)
            && (is_base || is_named_ref || self.assigned_ref(environment).is_some())
    }

    fn ref_of<'a>(&'a self, environment: &'a str) -> Option<&'a str> {
        match &self.for_all {
            Some(name) => Some(name),
            None if environment == "base" => Some(&self.base),
            None => (self.assigned_ref(environment)).or(self.maps_refs.then_some(environment)),
        }
    }

    fn snapshot(
        &self,
        refs: Option<&Refs>,
        environment: &str,
    ) -> io::Result<Option<Arc<dyn Snapshot>>> {
        let wanted = self.ref_of(environment);
        let Some(wanted) = wanted.filter(|_| self.exposed.admits(environment)) else {
            return Ok(None);
        };
        let overrides = self.environments.get(environment);
        let root = overrides.and_then(|own| own.root.as_ref());
        let mountpoint = overrides.and_then(|own| own.mountpoint.as_ref());
        let mountpoint = mountpoint.unwrap_or(&self.mountpoint);
        let Some(refs) = refs else {
            let unfetched = Arc::new(Unfetched(self.remote.clone()));
            return Ok(Some(mounted(unfetched, mountpoint)));
        };
        for name in [wanted].into_iter().chain(self.fallback.as_deref()) {
            if let Some(commit) = self.remote.repository.resolve(refs, &self.kinds, name)? {
                let tree = Tree {
                    remote: self.remote.clone(),
                    label: name.into(),
                    commit,
                    root: root.unwrap_or(&self.root).clone(),
                };
                return Ok(Some(mounted(Arc::new(tree), mountpoint)));
            }
        }
        Ok(None)
    }
}

/// Lays `[{environment: [{ref: …}, {root: …}, {mountpoint: …}]}, …]` over `all`.
fn add_overrides(
    all: &mut BTreeMap<String, Overrides>,
    given: Option<&Value>,
) -> Result<(), &'static str> {
    const EXPECTED: &str =
        "expected a list of environments, each with a list of ref, root and mountpoint";
    for (environment, options) in joined(given.unwrap_or(&Value::Null)).ok_or(EXPECTED)? {
        let own = all
            .entry(environment.scalar_text().ok_or(EXPECTED)?)
            .or_default();
        for (option, value) in joined(&options).ok_or(EXPECTED)? {
            let value = value.scalar_text().ok_or(EXPECTED)?;
            let folder = || name::folder(&value).ok_or("a root or a mountpoint must not hold '..'");
            match option.as_str() {
                Some("root") => own.root = Some(folder()?),
                Some("mountpoint") => own.mountpoint = Some(folder()?),
                Some("ref") => own.reference = Some(value),
                _ => return Err(EXPECTED),
            }
        }
    }
    Ok(())
}

/// The refs that each remote had.
struct Fetched(Vec<(Remote, Option<Arc<Refs>>)>);

impl Basis for Fetched {
    fn still_holds(&self) -> bool {
        self.0
            .iter()
            .all(|(remote, seen)| match remote.repository.refs() {
                Ok(now) => now.as_ref().map(Arc::as_ptr) == seen.as_ref().map(Arc::as_ptr),
                Err(_) => false,
            })
    }
}

impl fmt::Debug for Fetched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let urls = self.0.iter().map(|(remote, _)| remote.url());
        f.debug_list().entries(urls).finish()
    }
}
