//! Reading a message's fields, where a missing one is an error.

use salt_rs_model::{Packed, View};

use crate::WireError;

/// Reading the fields that a message must have.
pub(crate) trait Required<'a> {
    fn field(self, name: &'static str) -> Result<View<'a>, WireError>;

    fn bytes(self, name: &'static str) -> Result<&'a [u8], WireError>
    where
        Self: Sized,
    {
        self.field(name)?.as_bytes().ok_or(WireError::Field(name))
    }

    /// The field, read from its text.
    fn parsed<T>(
        self,
        name: &'static str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T, WireError>
    where
        Self: Sized,
    {
        self.field(name)?
            .as_str()
            .and_then(parse)
            .ok_or(WireError::Field(name))
    }

    /// The field, which is a byte string that holds a document.
    fn document(self, name: &'static str) -> Result<Packed, WireError>
    where
        Self: Sized,
    {
        Ok(Packed::new(self.bytes(name)?.to_vec())?)
    }
}

impl<'a> Required<'a> for View<'a> {
    fn field(self, name: &'static str) -> Result<View<'a>, WireError> {
        self.get(name).ok_or(WireError::Field(name))
    }
}
