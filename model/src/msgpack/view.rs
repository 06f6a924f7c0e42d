//! Reading a checked document in place.

use super::extension::{self, Constant, DateTime};
use super::token::{self, Token};

/// One value inside a [`Packed`](super::Packed) document. Nothing is decoded until it is asked for.
// The slice starts at the value and may run past its end: finding the end is the costly part.
#[derive(Clone, Copy)]
pub struct View<'a>(pub(super) &'a [u8]);

/// The top level of a [`View`], decoded.
#[derive(Clone, Debug)]
pub enum Node<'a> {
    /// `None`.
    Null,
    /// `True` or `False`.
    Bool(bool),
    /// A whole number.
    Int(i128),
    /// A floating-point number.
    Float(f64),
    /// Any `str` or `bin` that is valid UTF-8. Salt's drivers disagree on which of the two they
    /// write, so the difference must not show.
    Str(&'a str),
    /// Any `str` or `bin` that is not valid UTF-8.
    Bytes(&'a [u8]),
    /// A Python `datetime`.
    DateTime(DateTime),
    /// One of Salt's named constants.
    Constant(Constant<'a>),
    /// A list.
    List(Items<'a>),
    /// A map.
    Map(Entries<'a>),
}

impl<'a> View<'a> {
    /// Decodes this value, but not its members.
    #[inline]
    pub fn node(self) -> Node<'a> {
        let Ok((token, rest)) = token::read(self.0) else {
            return Node::Null;
        };
        match token {
            Token::Nil => Node::Null,
            Token::Bool(flag) => Node::Bool(flag),
            Token::Unsigned(number) => Node::Int(number.into()),
            Token::Signed(number) => Node::Int(number.into()),
            Token::Float(number) => Node::Float(number),
            Token::Str(bytes) | Token::Bin(bytes) => text_or_bytes(bytes),
            Token::Ext(kind, payload) => {
                extension::decode(kind, payload).unwrap_or_else(|| text_or_bytes(payload))
            }
            Token::List(items) => Node::List(Items::new(rest, items as usize)),
            Token::Map(entries) => Node::Map(Entries(Items::new(rest, 2 * entries as usize))),
        }
    }

    /// The text, if this is text.
    pub fn as_str(self) -> Option<&'a str> {
        match self.node() {
            Node::Str(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if this is a whole one that fits.
    pub fn as_int<N: TryFrom<i128>>(self) -> Option<N> {
        match self.node() {
            Node::Int(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// Whether Python takes the value for true.
    pub fn is_truthy(self) -> bool {
        match self.node() {
            Node::Null | Node::Bool(false) | Node::Int(0) | Node::Str("") => false,
            Node::Float(number) => number != 0.0,
            Node::List(items) => items.len() > 0,
            Node::Map(entries) => entries.len() > 0,
            _ => true,
        }
    }

    /// The members, if this is a list.
    #[inline]
    pub fn as_list(self) -> Option<Items<'a>> {
        match token::read(self.0) {
            Ok((Token::List(items), rest)) => Some(Items::new(rest, items as usize)),
            _ => None,
        }
    }

    /// The text under `key`, if this is a map that has text there.
    pub fn text(self, key: &str) -> Option<&'a str> {
        self.get(key)?.as_str()
    }

    /// The entries, if this is a map.
    #[inline]
    pub fn as_map(self) -> Option<Entries<'a>> {
        match token::read(self.0) {
            Ok((Token::Map(entries), rest)) => {
                Some(Entries(Items::new(rest, 2 * entries as usize)))
            }
            _ => None,
        }
    }

    /// The value under `key`, if this is a map that has it.
    pub fn get(self, key: &str) -> Option<Self> {
        let mut entries = self.as_map()?;
        let (_, value) = entries.find(|(candidate, _)| candidate.is_text(key))?;
        Some(value)
    }

    /// Whether this is exactly `text`.
    #[inline]
    pub fn is_text(self, text: &str) -> bool {
        self.as_bytes() == Some(text.as_bytes())
    }

    /// The bytes, if this is text or binary data. Unlike text, they need no checking.
    #[inline]
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match token::read(self.0) {
            Ok((Token::Str(bytes) | Token::Bin(bytes), _)) => Some(bytes),
            _ => None,
        }
    }

    pub(super) fn packed_bytes(self) -> &'a [u8] {
        &self.0[..self.0.len() - token::skip(self.0).len()]
    }
}

impl std::fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&crate::python::repr(*self))
    }
}

#[inline]
fn text_or_bytes(bytes: &[u8]) -> Node<'_> {
    str::from_utf8(bytes).map_or(Node::Bytes(bytes), Node::Str)
}

/// The members of a list.
#[derive(Clone, Debug)]
pub struct Items<'a> {
    position: View<'a>,
    /// Whether `position` was already yielded. Skipping it waits until the next one is wanted.
    yielded: bool,
    remaining: usize,
}

impl<'a> Items<'a> {
    fn new(bytes: &'a [u8], remaining: usize) -> Self {
        Self {
            position: View(bytes),
            yielded: false,
            remaining,
        }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = View<'a>;

    #[inline]
    fn next(&mut self) -> Option<View<'a>> {
        self.remaining = self.remaining.checked_sub(1)?;
        if std::mem::replace(&mut self.yielded, true) {
            self.position = View(token::skip(self.position.0));
        }
        Some(self.position)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Items<'_> {}

/// The keys and values of a map, in stored order.
#[derive(Clone, Debug)]
pub struct Entries<'a>(Items<'a>);

impl<'a> Iterator for Entries<'a> {
    type Item = (View<'a>, View<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?, self.0.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.remaining / 2, Some(self.0.remaining / 2))
    }
}

impl ExactSizeIterator for Entries<'_> {}
