//! What is directly inside a bank.

use std::collections::BTreeSet;

use crate::{Address, Bank, Key};

/// The keys of a bank and the banks directly below it, each sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The entries of the bank itself.
    pub keys: BTreeSet<Key>,
    /// The full paths of the bank's children.
    pub banks: BTreeSet<Bank>,
}

impl Listing {
    /// The listing of `parent`, or of the top level, in a store that holds `addresses`.
    pub fn of(parent: Option<&Bank>, addresses: impl IntoIterator<Item = Address>) -> Self {
        let mut listing = Self::default();
        for address in addresses {
            if parent == Some(address.bank()) {
                listing.keys.insert(address.key().clone());
            }
            listing.add_branch(parent, address.bank());
        }
        listing
    }

    /// Adds the child of `parent` on the way to `descendant`, if `descendant` is below `parent`.
    pub fn add_branch(&mut self, parent: Option<&Bank>, descendant: &Bank) {
        let path = descendant.as_str();
        let Some(below) = parent.map_or(Some(path), |parent| descendant.below(parent)) else {
            return;
        };
        let deeper = below.find('/').map_or(0, |slash| below.len() - slash);
        if let Ok(child) = Bank::new(&path[..path.len() - deeper]) {
            self.banks.insert(child);
        }
    }

    /// Keys and children by their own names, mixed as Salt lists them. A name that is both comes once.
    pub fn names(&self) -> BTreeSet<&str> {
        let children = self
            .banks
            .iter()
            .filter_map(|bank| bank.as_str().rsplit('/').next());
        self.keys.iter().map(Key::as_str).chain(children).collect()
    }

    /// Whether the bank holds nothing.
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.banks.is_empty()
    }
}
