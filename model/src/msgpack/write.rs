//! Building documents from plain Rust values and from parts of other documents.

use rmp::encode;

use super::{MsgpackError, Packed, View};
use crate::{Map, MinionId, Value};

/// Something with a msgpack form.
///
/// Writing to memory cannot fail. A length that msgpack cannot express is far past the size limit,
/// which [`packed`](Self::packed) checks.
pub trait Pack {
    /// Appends exactly one value.
    fn pack_into(&self, out: &mut Vec<u8>);

    /// The value's bytes, of any size.
    fn to_msgpack(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.pack_into(&mut out);
        out
    }

    /// The value as a document, if it is within the limits of one.
    fn packed(&self) -> Result<Packed, MsgpackError> {
        Packed::new(self.to_msgpack())
    }
}

/// A map with text keys, in the order they were added.
///
/// ```
/// use salt_rs_model::{Fields, Pack, python};
///
/// let event = Fields::new().with("id", "web1").with("ports", vec![80, 443]).packed()?;
/// assert_eq!(python::repr(event.view()), "{'id': 'web1', 'ports': [80, 443]}");
/// # Ok::<(), salt_rs_model::MsgpackError>(())
/// ```
#[derive(Clone, Default)]
pub struct Fields {
    count: u32,
    entries: Vec<u8>,
}

impl Fields {
    /// The empty map.
    pub fn new() -> Self {
        Self::default()
    }

    /// A copy of the entries of `map`, less those named in `except`.
    pub fn copy(map: View<'_>, except: &[&str]) -> Self {
        let entries = map.as_map().into_iter().flatten();
        Self::from_iter(entries.filter(|(key, _)| !except.iter().any(|name| key.is_text(name))))
    }

    /// Adds an entry. The key must be new.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Pack) -> Self {
        self.extend([(key, value)]);
        self
    }

    /// Adds an entry if there is a value for it.
    #[must_use]
    pub fn with_some(self, key: &str, value: Option<impl Pack>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }
}

impl<K: Pack, V: Pack> Extend<(K, V)> for Fields {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            key.pack_into(&mut self.entries);
            value.pack_into(&mut self.entries);
            self.count += 1;
        }
    }
}

impl<K: Pack, V: Pack> FromIterator<(K, V)> for Fields {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut fields = Self::new();
        fields.extend(entries);
        fields
    }
}

/// Bytes that are one value, and not a list of numbers.
#[derive(Clone, Copy)]
pub struct Binary<B>(pub B);

macro_rules! pack {
    ($([$($generics:tt)*] $type:ty: |$value:ident, $out:ident| $write:expr;)*) => {$(
        impl<$($generics)*> Pack for $type {
            fn pack_into(&self, $out: &mut Vec<u8>) {
                let $value = self;
                let _ = $write;
            }
        }
    )*};
}

pack! {
    [] (): |_unit, out| encode::write_nil(out);
    [] bool: |flag, out| encode::write_bool(out, *flag);
    [] i32: |number, out| encode::write_sint(out, (*number).into());
    [] i64: |number, out| encode::write_sint(out, *number);
    [] u16: |number, out| encode::write_uint(out, (*number).into());
    [] u32: |number, out| encode::write_uint(out, (*number).into());
    [] u64: |number, out| encode::write_uint(out, *number);
    [] f64: |number, out| encode::write_f64(out, *number);
    [] str: |text, out| encode::write_str(out, text);
    [] String: |text, out| encode::write_str(out, text);
    [] MinionId: |id, out| encode::write_str(out, id.as_str());
    [] Value: |value, out| rmp_serde::encode::write(out, value);
    [] Map: |map, out| Fields::from_iter(map.iter()).pack_into(out);
    [] View<'_>: |view, out| out.extend_from_slice(view.packed_bytes());
    [B: AsRef<[u8]>] Binary<B>: |bytes, out| encode::write_bin(out, bytes.0.as_ref());
    [T: Pack + ?Sized] &T: |value, out| T::pack_into(value, out);
    [T: Pack] Vec<T>: |items, out| items.as_slice().pack_into(out);
}

impl Pack for Packed {
    fn pack_into(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }

    fn packed(&self) -> Result<Packed, MsgpackError> {
        Ok(self.clone())
    }
}

impl Pack for Fields {
    fn pack_into(&self, out: &mut Vec<u8>) {
        let _ = encode::write_map_len(out, self.count);
        out.extend_from_slice(&self.entries);
    }
}

impl<T: Pack> Pack for Option<T> {
    fn pack_into(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.pack_into(out),
            None => ().pack_into(out),
        }
    }
}

impl<T: Pack> Pack for [T] {
    fn pack_into(&self, out: &mut Vec<u8>) {
        let _ = encode::write_array_len(out, self.len().try_into().unwrap_or(u32::MAX));
        for item in self {
            item.pack_into(out);
        }
    }
}
