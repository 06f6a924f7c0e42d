//! The two msgpack extension types that Salt defines. Any other reads as its bare payload.

use std::fmt;

use super::{MsgpackError, Node, View, check_document};

const DATETIME: u8 = 78;
const CONSTANT: u8 = 79;

pub(super) fn check(kind: u8, payload: &[u8], depth: usize) -> Result<(), MsgpackError> {
    if kind == CONSTANT {
        check_document(payload, depth)?;
    }
    if matches!(kind, DATETIME | CONSTANT) && decode(kind, payload).is_none() {
        return Err(MsgpackError::BadExtension);
    }
    Ok(())
}

pub(super) fn decode(kind: u8, payload: &[u8]) -> Option<Node<'_>> {
    match kind {
        DATETIME => {
            let moment = jiff::civil::DateTime::strptime("%Y%m%dT%H:%M:%S%.f", payload).ok()?;
            Some(Node::DateTime(DateTime(moment)))
        }
        CONSTANT => match View(payload).node() {
            Node::List(mut pair) if pair.len() == 2 => Some(Node::Constant(Constant {
                name: pair.next()?.as_str()?,
                value: pair.next()?,
            })),
            _ => None,
        },
        _ => None,
    }
}

/// A date and time without a zone. It displays as Python's `str()` of it.
#[derive(Clone, Copy, Debug)]
pub struct DateTime(jiff::civil::DateTime);

impl DateTime {
    fn microsecond(self) -> i32 {
        self.0.subsec_nanosecond() / 1000
    }

    pub(crate) fn repr(self) -> String {
        let date = self.0.strftime("%-Y, %-m, %-d, %-H, %-M");
        match (self.0.second(), self.microsecond()) {
            (0, 0) => format!("datetime.datetime({date})"),
            (second, 0) => format!("datetime.datetime({date}, {second})"),
            (second, micro) => format!("datetime.datetime({date}, {second}, {micro})"),
        }
    }
}

impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.strftime("%Y-%m-%d %H:%M:%S"))?;
        match self.microsecond() {
            0 => Ok(()),
            micro => write!(f, ".{micro:06}"),
        }
    }
}

/// A named constant, such as `NOT_SET`. It displays as Salt prints it.
#[derive(Clone, Copy, Debug)]
pub struct Constant<'a> {
    name: &'a str,
    value: View<'a>,
}

impl fmt::Display for Constant<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<Constant.{}", self.name)?;
        if !matches!(self.value.node(), Node::Null) {
            write!(f, " value={}", crate::python::str(self.value))?;
        }
        f.write_str(">")
    }
}
