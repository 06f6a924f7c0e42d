//! The distinct values of one top-level entry, and the rows that have each.
//!
//! In a fifth of the columns every minion has its own value, so a value must cost little beside its bytes.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use hashbrown::HashTable;
use salt_rs_model::{Node, Packed, View};

#[derive(Debug, Default)]
pub(super) struct Column {
    /// Each value as a map of one entry. They lie side by side, so that a term reads memory in order.
    bytes: Vec<u8>,
    /// How many of those belong to values that have gone.
    unused_bytes: usize,
    values: Vec<Value>,
    /// Positions in `values`, by their bytes.
    positions: HashTable<u32>,
    /// How often each text occurs inside the values, by the digest of its lower case.
    texts: HashMap<u32, u32>,
    hasher: RandomState,
}

#[derive(Debug)]
struct Value {
    start: usize,
    length: u32,
    /// The row that brought the value. It counts only while there is no `shared_by`.
    row: u32,
    /// All its rows, in order, once it has had more than one.
    #[expect(clippy::box_collection, reason = "it makes the usual case smaller")]
    shared_by: Option<Box<Vec<u32>>>,
}

impl Value {
    fn range(&self) -> Range<usize> {
        self.start..self.start + self.length as usize
    }

    fn rows(&self) -> &[u32] {
        match &self.shared_by {
            Some(rows) => rows,
            None => std::slice::from_ref(&self.row),
        }
    }

    fn add_row(&mut self, row: u32) {
        let rows = self.shared_by.get_or_insert_with(|| vec![self.row].into());
        rows.insert(rows.partition_point(|other| *other < row), row);
    }
}

impl Column {
    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Each distinct value, with its rows.
    pub(super) fn values(&self) -> impl Iterator<Item = (View<'_>, &[u32])> {
        self.values.iter().filter_map(|value| {
            let entry = View::of(&self.bytes[value.range()]).ok()?;
            Some((entry, value.rows()))
        })
    }

    /// False only if no value holds `text`, in any case.
    pub(super) fn may_hold(&self, text: &str) -> bool {
        self.texts.contains_key(&self.digest(text))
    }

    pub(super) fn add(&mut self, row: u32, entry: &Packed) {
        let wanted = entry.as_bytes();
        let hash = self.hasher.hash_one(wanted);
        if let Some(position) = self.position_of(hash, wanted) {
            return self.values[position].add_row(row);
        }
        for text in self.texts_in(entry) {
            *self.texts.entry(text).or_default() += 1;
        }
        self.values.push(Value {
            start: self.bytes.len(),
            length: wanted.len() as u32,
            row,
            shared_by: None,
        });
        self.bytes.extend_from_slice(wanted);
        let rehash = |at: &u32| {
            self.hasher
                .hash_one(&self.bytes[self.values[*at as usize].range()])
        };
        self.positions
            .insert_unique(hash, self.values.len() as u32 - 1, rehash);
    }

    pub(super) fn remove(&mut self, row: u32, entry: &Packed) {
        let hash = self.hasher.hash_one(entry.as_bytes());
        let Some(position) = self.position_of(hash, entry.as_bytes()) else {
            return;
        };
        let value = &mut self.values[position];
        let Ok(place) = value.rows().binary_search(&row) else {
            return;
        };
        if let Some(rows) = &mut value.shared_by
            && rows.len() > 1
        {
            rows.remove(place);
            return;
        }
        self.remove_value(hash, position);
        for text in self.texts_in(entry) {
            let others = self.texts.remove(&text).unwrap_or(1) - 1;
            if others > 0 {
                self.texts.insert(text, others);
            }
        }
    }

    fn position_of(&self, hash: u64, wanted: &[u8]) -> Option<usize> {
        let is_wanted = |at: &u32| self.bytes[self.values[*at as usize].range()] == *wanted;
        self.positions.find(hash, is_wanted).map(|at| *at as usize)
    }

    /// The last value takes the place of the one that goes.
    fn remove_value(&mut self, hash: u64, position: usize) {
        if let Ok(found) = self
            .positions
            .find_entry(hash, |at| *at as usize == position)
        {
            found.remove();
        }
        self.unused_bytes += self.values.swap_remove(position).range().len();
        if let Some(moved) = self.values.get(position) {
            let hash = self.hasher.hash_one(&self.bytes[moved.range()]);
            let last = self.values.len();
            if let Some(at) = self.positions.find_mut(hash, |at| *at as usize == last) {
                *at = position as u32;
            }
        }
        if self.unused_bytes > self.bytes.len() / 4 {
            self.compact();
        }
    }

    fn compact(&mut self) {
        let mut bytes = Vec::with_capacity(self.bytes.len() - self.unused_bytes);
        for value in &mut self.values {
            let start = bytes.len();
            bytes.extend_from_slice(&self.bytes[value.range()]);
            value.start = start;
        }
        self.bytes = bytes;
        self.unused_bytes = 0;
    }

    fn digest(&self, text: &str) -> u32 {
        self.hasher.hash_one(text.to_lowercase()) as u32
    }

    fn texts_in(&self, entry: &Packed) -> HashSet<u32> {
        let mut pending = vec![entry.view()];
        let mut texts = HashSet::new();
        while let Some(value) = pending.pop() {
            match value.node() {
                Node::Str(text) => {
                    texts.insert(self.digest(text));
                }
                Node::List(items) => pending.extend(items),
                Node::Map(entries) => pending.extend(entries.map(|(_, inner)| inner)),
                _ => {}
            }
        }
        texts
    }
}
