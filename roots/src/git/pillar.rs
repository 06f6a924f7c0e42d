//! The remotes of `ext_pillar: [git: […]]`.

use std::io;
use std::sync::Arc;

use salt_rs_model::{Config, ConfigError, Value};

use super::options::{Options, Role};
use super::refs::RefKind;
use super::tree::Tree;
use super::{Remote, refuse_option};
use crate::mounted::mounted;
use crate::{ANY_ENVIRONMENT, Snapshot};

/// One `REF URL` of git_pillar.
pub struct PillarRemote {
    remote: Remote,
    kinds: Vec<RefKind>,
    /// `None` for `__env__`, which follows the request.
    branch: Option<String>,
    base: String,
    environment: Option<String>,
    root: String,
    mountpoint: String,
    /// `all_saltenvs`: the ref for every environment.
    for_all: Option<String>,
    fallback: Option<String>,
}

/// The files that a remote has for one request.
pub struct PillarTree {
    /// The files.
    pub files: Arc<dyn Snapshot>,
    /// Whether they are under a mountpoint, and so only there for other remotes to include.
    pub is_mounted: bool,
    /// Two trees with the same revision have the same files.
    pub revision: String,
}

impl PillarRemote {
    /// The remotes in `list`, which is what follows `git` in `ext_pillar`.
    pub fn from_config(config: &Config, list: &Value) -> Result<Vec<Self>, ConfigError> {
        let mut all = Vec::<Self>::new();
        for options in Options::of_each(config, Role::Pillar, list)? {
            let usual = config.nonempty_text("git_pillar_branch")?;
            let (branch, url) = match options.id.split_once(char::is_whitespace) {
                Some((branch, url)) => (branch, url.trim_start()),
                None => (usual.as_deref().unwrap_or("master"), &*options.id),
            };
            if branch.contains(':') {
                return Err(options.error("the branch must come before the URL"));
            }
            let follows_request = branch == ANY_ENVIRONMENT;
            if !follows_request && options.own("base").is_some() {
                return Err(options.error("the option base goes with __env__; use env"));
            }
            let mut remote = Remote::new(url, &options, all.iter().map(Self::remote))?;
            remote.branch = Some(branch.into());
            let for_all = options.text("all_saltenvs")?.filter(|_| follows_request);
            all.push(Self {
                remote,
                kinds: RefKind::from_options(&options)?,
                branch: (!follows_request).then(|| branch.into()),
                base: options.base()?,
                environment: options.text("env")?,
                root: options.folder("root")?,
                mountpoint: options.folder("mountpoint")?,
                for_all,
                fallback: options.text("fallback")?,
            });
        }
        Ok(all)
    }

    /// The remote, to fetch.
    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    /// Whether the environment that a request names decides what this gives.
    pub fn follows_request(&self) -> bool {
        self.branch.is_none() || self.environment.as_deref() == Some(ANY_ENVIRONMENT)
    }

    fn ref_for<'a>(&'a self, requested: &'a str) -> &'a str {
        match self.branch.as_ref().or(self.for_all.as_ref()) {
            Some(name) => name,
            None if requested == "base" => &self.base,
            None => requested,
        }
    }

    /// The environment that the remote is in, when a request names `requested`.
    pub fn environment<'a>(&'a self, requested: &'a str) -> &'a str {
        match self.environment.as_deref() {
            _ if self.for_all.is_some() => requested,
            Some(ANY_ENVIRONMENT) => requested,
            Some(named) => named,
            None if self.ref_for(requested) == self.base => "base",
            None => self.ref_for(requested),
        }
    }

    /// The files for a request that names `requested`. It is `None` if that chose the ref, and this
    /// remote lacks it. A missing ref that the config chose is an error.
    pub fn tree(&self, requested: &str) -> io::Result<Option<PillarTree>> {
        let repository = &self.remote.repository;
        let is_requested = self.branch.is_none() && self.for_all.is_none();
        let wanted = self.ref_for(requested);
        refuse_option(wanted)?;
        let refs = repository.refs()?;
        let refs = refs.ok_or_else(|| self.remote.never_fetched())?;
        let mut kinds = self.kinds.clone();
        if wanted == requested && is_requested {
            // A minion must not reach the secrets in old commits.
            kinds.retain(|kind| *kind != RefKind::CommitId);
        }
        let mut lacking = format!("no branch or tag '{wanted}'");
        for name in [wanted].into_iter().chain(self.fallback.as_deref()) {
            let Some(commit) = repository.resolve(&refs, &kinds, name)? else {
                continue;
            };
            let tree = Tree {
                remote: self.remote.clone(),
                label: name.into(),
                commit,
                root: self.root.clone(),
            };
            if tree.root_folder()?.is_none() {
                lacking = format!("no folder '{}' in '{name}'", self.root);
                break;
            }
            return Ok(Some(PillarTree {
                revision: format!(
                    "{}:{:?}:{:?}",
                    tree.commit.as_str(),
                    self.root,
                    self.mountpoint
                ),
                files: mounted(Arc::new(tree), &self.mountpoint),
                is_mounted: !self.mountpoint.is_empty(),
            }));
        }
        if is_requested && requested != "base" && self.fallback.is_none() {
            return Ok(None);
        }
        Err(io::Error::other(format!(
            "{} has {lacking}",
            self.remote.url()
        )))
    }
}
