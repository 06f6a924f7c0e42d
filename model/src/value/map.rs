//! The maps inside a [`Value`].

use indexmap::IndexMap;

use super::Value;

/// A map that keeps its keys in the order they arrived. Keys need not be text.
#[derive(Clone, Debug, Default)]
pub struct Map(Box<Inner>);

#[derive(Clone, Debug, Default)]
struct Inner {
    entries: IndexMap<Value, Value>,
    identity: Option<usize>,
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.0.entries == other.0.entries
    }
}

impl Eq for Map {}

impl Map {
    /// The value under `key`.
    pub fn get(&self, key: &Value) -> Option<&Value> {
        self.0.entries.get(key)
    }

    /// The value under a key that is text.
    pub fn at(&self, key: &str) -> Option<&Value> {
        self.get(&key.into())
    }

    /// The value under `key`, to change.
    pub fn get_mut(&mut self, key: &Value) -> Option<&mut Value> {
        self.0.entries.get_mut(key)
    }

    /// Sets `key`, and returns the value it had. A key that exists keeps its position.
    pub fn insert(&mut self, key: impl Into<Value>, value: impl Into<Value>) -> Option<Value> {
        self.0.entries.insert(key.into(), value.into())
    }

    /// Adds an entry, for building a map in one expression.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.insert(key, value);
        self
    }

    /// Takes out `key`. The others keep their order.
    pub fn remove(&mut self, key: &Value) -> Option<Value> {
        self.0.entries.shift_remove(key)
    }

    /// The entries, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.0.entries.iter()
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.entries.len()
    }

    /// Whether the map has no entries.
    pub fn is_empty(&self) -> bool {
        self.0.entries.is_empty()
    }

    /// The maps of one YAML document that share this came from one anchor. To Python they are one
    /// object, so merging into any of them changes all.
    pub fn identity(&self) -> Option<usize> {
        self.0.identity
    }

    /// Numbers this map and those inside it, unless they have numbers.
    pub(crate) fn identify(&mut self, count: &mut usize) {
        if self.0.identity.is_none() {
            *count += 1;
            self.0.identity = Some(*count);
            for value in self.0.entries.values_mut() {
                value.identify(count);
            }
        }
    }

    /// Lays the entries of `later` over this map's, as [`Value::merge`] does.
    pub fn merge(&mut self, later: Self, joins_lists: bool) {
        for (key, value) in later {
            match self.get_mut(&key) {
                Some(existing) => existing.merge(value, joins_lists),
                None => {
                    self.insert(key, value);
                }
            }
        }
    }
}

impl IntoIterator for Map {
    type Item = (Value, Value);
    type IntoIter = std::vec::IntoIter<(Value, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(self.0.entries).into_iter()
    }
}

impl<K: Into<Value>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.0
            .entries
            .extend(entries.into_iter().map(|(k, v)| (k.into(), v.into())));
    }
}

impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}
