//! The shape of the table, and looking a name up in it.

use std::fmt;

use salt_rs_python::HOW_TO_SET_UP;

use crate::table::TABLE;

/// Whose config a setting is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The file `master`, which the commands read too.
    Master,
    /// The file `minion`, which `call` reads too.
    Minion,
}

/// What salt-rs makes of a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The setting is read and carried out.
    Obeyed,
    /// Ignoring the setting changes no result, guard or secret.
    Harmless,
    /// The setting is not carried out, and is named whenever it is in use.
    Refused(Refusal),
}

/// Why, when and how firmly a setting is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The words that follow "salt-rs does not support".
    pub(crate) feature: &'static str,
    pub(crate) when: When,
    /// Whether the program stops. A warning is enough where what is missing fails loudly or is only absent.
    pub(crate) stops: bool,
    /// Whether Python Salt carries the setting out, so that it is refused only without that.
    pub(crate) runs_in_python: bool,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "salt-rs does not support {}", self.feature)?;
        if self.runs_in_python {
            write!(f, " without Python Salt; {HOW_TO_SET_UP}")?;
        }
        Ok(())
    }
}

/// The values that put a refused setting in use. One that is left out is never in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    /// True, or not empty.
    On,
    /// False.
    Off,
    /// On, and naming any other word than these.
    Unless(&'static [&'static str]),
    /// A map whose `enabled` is true.
    Enabled,
    /// A map or list of things to run, apart from Salt's own, that `enabled` does not turn off.
    HasEntries,
}

/// The programs to which a group of settings matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Master,
    /// The daemon and `call`.
    Minion,
    MinionDaemon,
    Both,
    /// Whichever compiles pillar: a master, or a minion that has none.
    Pillar,
}

impl Scope {
    fn covers(self, role: Role) -> bool {
        match self {
            Self::Master => role == Role::Master,
            Self::Minion | Self::MinionDaemon => role == Role::Minion,
            Self::Both | Self::Pillar => true,
        }
    }
}

pub(crate) struct Group {
    pub(crate) scope: Scope,
    pub(crate) class: Class,
    /// Names, separated by white space. One that ends in `.*` stands for every name that starts so.
    pub(crate) names: &'static str,
}

impl Group {
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_ascii_whitespace()
    }

    fn has(&self, name: &str) -> bool {
        self.names().any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => entry == name,
        })
    }
}

/// The class of the setting `name`, or `None` if Salt has no such setting for `role`.
pub fn class_of(name: &str, role: Role) -> Option<Class> {
    let mut groups = TABLE.iter().filter(|group| group.scope.covers(role));
    groups
        .find(|group| group.has(name))
        .map(|group| group.class)
}

/// Every entry of the table for one role. One that ends in `.*` stands for many names.
pub fn names(role: Role) -> impl Iterator<Item = (&'static str, Class)> {
    TABLE
        .iter()
        .filter(move |group| group.scope.covers(role))
        .flat_map(|group| group.names().map(|name| (name, group.class)))
}
