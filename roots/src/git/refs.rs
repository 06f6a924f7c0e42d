//! The branches and tags of a repository, as they were at the end of one fetch.

use std::collections::BTreeMap;

use salt_rs_model::ConfigError;

use super::objects::ObjectId;
use super::options::Options;

/// What `git for-each-ref` must print for [`Refs::parse`].
pub(super) const FORMAT: &str = "--format=%(objectname) %(refname)";

/// What the name of a ref can stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum RefKind {
    Branch,
    Tag,
    CommitId,
}

impl RefKind {
    /// The option `ref_types`, in the order of lookup.
    pub(super) fn from_options(options: &Options<'_>) -> Result<Vec<Self>, ConfigError> {
        let names = options.texts("ref_types")?;
        if names.is_empty() {
            return Ok(vec![Self::Branch, Self::Tag, Self::CommitId]);
        }
        let named = |name: &String| match &*name.to_lowercase() {
            "branch" => Ok(Self::Branch),
            "tag" => Ok(Self::Tag),
            "sha" => Ok(Self::CommitId),
            _ => Err(options.error("ref_types: expected some of branch, tag and sha")),
        };
        names.iter().map(named).collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct Refs {
    branches: BTreeMap<String, ObjectId>,
    tags: BTreeMap<String, ObjectId>,
}

impl Refs {
    /// `None` if the text is damaged.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut refs = Self::default();
        for line in text.lines() {
            let (id, name) = line.split_once(' ')?;
            let id = ObjectId::new(id)?;
            if let Some(tag) = name.strip_prefix("refs/tags/") {
                refs.tags.insert(tag.into(), id);
            } else if let Some(rest) = name.strip_prefix("refs/remotes/") {
                let branch = rest.split_once('/').map_or(rest, |(_, branch)| branch);
                refs.branches.insert(branch.into(), id);
            }
        }
        Some(refs)
    }

    fn of_kind(&self, kind: RefKind) -> Option<&BTreeMap<String, ObjectId>> {
        match kind {
            RefKind::Branch => Some(&self.branches),
            RefKind::Tag => Some(&self.tags),
            RefKind::CommitId => None,
        }
    }

    pub(super) fn get(&self, kind: RefKind, name: &str) -> Option<&ObjectId> {
        self.of_kind(kind)?.get(name)
    }

    pub(super) fn names(&self, kind: RefKind) -> impl Iterator<Item = &String> {
        self.of_kind(kind).into_iter().flat_map(BTreeMap::keys)
    }
}
