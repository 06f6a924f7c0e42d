//! Owned values, as YAML and command-line arguments produce them.

mod deserialize;
mod map;

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use serde::{Serialize, Serializer};

pub use map::Map;

use crate::{MsgpackError, Node, Packed, View, python};

/// A value of one of the Python types that Salt passes around.
#[derive(Clone, Debug)]
pub enum Value {
    /// `None`.
    Null,
    /// `True` or `False`.
    Bool(bool),
    /// A whole number.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// Text.
    Str(String),
    /// Binary data.
    Bytes(Vec<u8>),
    /// A list.
    List(Vec<Value>),
    /// A map.
    Map(Map),
}

impl Value {
    /// Encodes the value as msgpack that every Salt cache driver reads.
    pub fn pack(&self) -> Result<Packed, MsgpackError> {
        // Writing to memory fails only on a length that msgpack cannot express.
        let bytes = rmp_serde::to_vec(self).map_err(|_| MsgpackError::TooLarge)?;
        Packed::new(bytes)
    }

    /// The text, if this is text.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The map, if this is one.
    pub fn as_map(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    /// The members of a list. Anything else is a list of one, and `None` an empty one.
    pub fn members(&self) -> &[Self] {
        match self {
            Self::List(items) => items,
            Self::Null => &[],
            single => std::slice::from_ref(single),
        }
    }

    /// Whether Python takes the value for true.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(flag) => *flag,
            Self::Int(number) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Str(text) => !text.is_empty(),
            Self::Bytes(bytes) => !bytes.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.is_empty(),
        }
    }

    /// Lays `later` over this. Maps merge at every depth. If it `joins_lists`, a list gains the
    /// members that it lacks. Anything else is replaced.
    pub fn merge(&mut self, later: Self, joins_lists: bool) {
        match (self, later) {
            (Self::Map(earlier), Self::Map(later)) => earlier.merge(later, joins_lists),
            (Self::List(earlier), Self::List(mut later)) if joins_lists => {
                let known: HashSet<_> = earlier.iter().collect();
                later.retain(|item| !known.contains(item));
                earlier.append(&mut later);
            }
            (earlier, later) => *earlier = later,
        }
    }

    pub(crate) fn identify(&mut self, count: &mut usize) {
        match self {
            Self::Map(map) => map.identify(count),
            Self::List(items) => {
                for item in items {
                    item.identify(count);
                }
            }
            _ => {}
        }
    }

    /// A scalar as Python's `str()` gives it. Binary data, lists and maps give `None`.
    pub fn scalar_text(&self) -> Option<String> {
        Some(match self {
            Self::Null => "None".into(),
            Self::Bool(true) => "True".into(),
            Self::Bool(false) => "False".into(),
            Self::Int(number) => number.to_string(),
            Self::Float(number) => python::float(*number),
            Self::Str(text) => text.clone(),
            Self::Bytes(_) | Self::List(_) | Self::Map(_) => return None,
        })
    }
}

/// Floats compare by their bits, so that any value can be a map key.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Str(a), Self::Str(b)) => a == b,
            (Self::Bytes(a), Self::Bytes(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            (Self::Map(a), Self::Map(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        discriminant(self).hash(state);
        match self {
            Self::Null => {}
            Self::Bool(flag) => flag.hash(state),
            Self::Int(number) => number.hash(state),
            Self::Float(number) => number.to_bits().hash(state),
            Self::Str(text) => text.hash(state),
            Self::Bytes(bytes) => bytes.hash(state),
            Self::List(items) => items.hash(state),
            // Equal maps may differ in order.
            Self::Map(map) => map.len().hash(state),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => to.serialize_unit(),
            Self::Bool(flag) => to.serialize_bool(*flag),
            Self::Int(number) => match (i64::try_from(*number), u64::try_from(*number)) {
                (Ok(signed), _) => to.serialize_i64(signed),
                (_, Ok(unsigned)) => to.serialize_u64(unsigned),
                // Salt stores wider integers as decimal text.
                _ => to.collect_str(number),
            },
            Self::Float(number) => to.serialize_f64(*number),
            Self::Str(text) => to.serialize_str(text),
            Self::Bytes(bytes) => to.serialize_bytes(bytes),
            Self::List(items) => to.collect_seq(items),
            Self::Map(map) => to.collect_map(map.iter()),
        }
    }
}

/// Datetimes and constants become their text.
impl From<View<'_>> for Value {
    fn from(view: View<'_>) -> Self {
        match view.node() {
            Node::Null => Self::Null,
            Node::Bool(flag) => Self::Bool(flag),
            Node::Int(number) => Self::Int(number),
            Node::Float(number) => Self::Float(number),
            Node::Bytes(bytes) => Self::Bytes(bytes.into()),
            Node::List(items) => items.collect(),
            Node::Map(entries) => Self::Map(entries.collect()),
            _ => Self::Str(python::str(view).into()),
        }
    }
}

impl From<&Self> for Value {
    fn from(value: &Self) -> Self {
        value.clone()
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Int(count as i128)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Str(text)
    }
}

impl From<Map> for Value {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}
