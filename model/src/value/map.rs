//! The maps inside a [`Value`].

use indexmap::IndexMap;

use super::Value;

/// A map that keeps its keys in the order they arrived. Keys need not be text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Map(Box<IndexMap<Value, Value>>);

impl Map {
    /// The value under `key`.
    pub fn get(&self, key: &Value) -> Option<&Value> {
        self.0.get(key)
    }

    /// The value under a key that is text.
    pub fn at(&self, key: &str) -> Option<&Value> {
        self.get(&key.into())
    }

    /// The value under `key`, to change.
    pub fn get_mut(&mut self, key: &Value) -> Option<&mut Value> {
        self.0.get_mut(key)
    }

    /// Sets `key`, and returns the value it had. A key that exists keeps its position.
    pub fn insert(&mut self, key: impl Into<Value>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    /// The same, for building a map in one expression.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.insert(key, value);
        self
    }

    /// Takes out `key`. The others keep their order.
    pub fn remove(&mut self, key: &Value) -> Option<Value> {
        self.0.shift_remove(key)
    }

    /// The entries, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&Value, &Value)> {
        self.0.iter()
    }

    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Value::merge`].
    pub fn merge(&mut self, later: Self, joins_lists: bool) {
        for (key, value) in later {
            match self.get_mut(&key) {
                Some(existing) => existing.merge(value, joins_lists),
                None => drop(self.insert(key, value)),
            }
        }
    }
}

impl IntoIterator for Map {
    type Item = (Value, Value);
    type IntoIter = std::vec::IntoIter<(Value, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from_iter(*self.0).into_iter()
    }
}

impl<K: Into<Value>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        (self.0).extend(entries.into_iter().map(|(k, v)| (k.into(), v.into())));
    }
}

impl<K: Into<Value>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}
