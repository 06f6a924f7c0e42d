//! Laying one source of pillar over another, as Salt does.
//!
//! Python loads a YAML anchor and its aliases as one object, and merges in place. So a later file
//! that adds to one of them adds to all, and trees depend on that. Hence the shared nodes here.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use indexmap::IndexMap;
use salt_rs_model::{Config, ConfigError, MAX_DEPTH, Map, Value};

/// The limit on values in one pillar. Shared maps multiply when they are written out.
const MAX_VALUES: usize = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Strategy {
    Recurse {
        joins_lists: bool,
    },
    /// A later top-level key replaces the earlier one whole.
    Overwrite,
    /// Salt's `none`: environments are not mixed, and lists never join.
    Separate,
}

/// A map that is being merged into.
#[derive(Clone, Default)]
pub(crate) struct Tree(Rc<RefCell<IndexMap<Value, Node>>>);

#[derive(Clone)]
enum Node {
    Map(Tree),
    List(Vec<Node>),
    Leaf(Value),
}

impl Strategy {
    pub(crate) fn from_config(config: &Config) -> Result<Self, ConfigError> {
        Ok(
            match config.text("pillar_source_merging_strategy")?.as_deref() {
                Some("overwrite") => Self::Overwrite,
                Some("none") => Self::Separate,
                _ => Self::Recurse {
                    joins_lists: config.flag("pillar_merge_lists")?.unwrap_or(false),
                },
            },
        )
    }

    pub(crate) fn merge(self, earlier: Tree, later: Tree) -> Tree {
        match self {
            Self::Overwrite => earlier.0.borrow_mut().extend(later.0.take()),
            _ => {
                let joins_lists = self == Self::Recurse { joins_lists: true };
                let mut budget = MAX_VALUES;
                earlier.update(&later, joins_lists, &mut budget, 0);
            }
        }
        earlier
    }
}

impl Tree {
    /// A copy that shares nothing with any other.
    pub(crate) fn of(map: &Map) -> Self {
        Self::sharing(map, &mut HashMap::new())
    }

    fn sharing(map: &Map, shared: &mut HashMap<usize, Self>) -> Self {
        if let Some(tree) = map.identity().and_then(|identity| shared.get(&identity)) {
            return tree.clone();
        }
        let entries = map
            .iter()
            .map(|(key, value)| (key.clone(), Node::of(value, shared)));
        let tree = Self(Rc::new(RefCell::new(entries.collect())));
        if let Some(identity) = map.identity() {
            shared.insert(identity, tree.clone());
        }
        tree
    }

    /// A map that has this tree under `key`.
    pub(crate) fn under(self, key: &str) -> Self {
        Self(Rc::new(RefCell::new(
            [(key.into(), Node::Map(self))].into(),
        )))
    }

    /// The entries whose keys are `wanted`.
    pub(crate) fn only(self, wanted: fn(&Value) -> bool) -> Self {
        self.0.borrow_mut().retain(|key, _| wanted(key));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    /// A merge that stops at a limit leaves a tree that is past that limit too, and is refused later.
    fn update(&self, later: &Self, joins_lists: bool, budget: &mut usize, depth: usize) {
        let entries = later.0.borrow().clone();
        for (key, node) in entries {
            *budget = budget.saturating_sub(1);
            let earlier = self.0.borrow().get(&key).cloned();
            let merged = match (earlier, node) {
                (Some(Node::Map(earlier)), Node::Map(later))
                    if depth <= MAX_DEPTH && *budget > 0 =>
                {
                    earlier.update(&later, joins_lists, budget, depth + 1);
                    Node::Map(earlier)
                }
                (Some(Node::List(mut earlier)), Node::List(mut later)) if joins_lists => {
                    let mut value = |node: &Node| node.to_value(budget, depth);
                    let known: HashSet<_> = earlier.iter().filter_map(&mut value).collect();
                    later.retain(|node| value(node).is_none_or(|value| !known.contains(&value)));
                    earlier.append(&mut later);
                    Node::List(earlier)
                }
                (_, node) => node,
            };
            self.0.borrow_mut().insert(key, merged);
        }
    }

    /// The tree as plain data, or `None` if it is too deep or too large.
    pub(crate) fn to_map(&self) -> Option<Map> {
        let mut budget = MAX_VALUES;
        self.entries(&mut budget, 0)
    }

    fn entries(&self, budget: &mut usize, depth: usize) -> Option<Map> {
        self.0
            .borrow()
            .iter()
            .map(|(key, node)| Some((key, node.to_value(budget, depth + 1)?)))
            .collect()
    }
}

impl Node {
    fn of(value: &Value, shared: &mut HashMap<usize, Tree>) -> Self {
        match value {
            Value::Map(map) => Self::Map(Tree::sharing(map, shared)),
            Value::List(items) => {
                Self::List(items.iter().map(|item| Self::of(item, shared)).collect())
            }
            other => Self::Leaf(other.clone()),
        }
    }

    fn to_value(&self, budget: &mut usize, depth: usize) -> Option<Value> {
        *budget = budget.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        match self {
            Self::Map(tree) => tree.entries(budget, depth).map(Value::Map),
            Self::List(items) => items
                .iter()
                .map(|item| item.to_value(budget, depth + 1))
                .collect(),
            Self::Leaf(value) => Some(value.clone()),
        }
    }
}
