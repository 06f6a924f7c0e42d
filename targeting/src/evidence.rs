//! The verdicts of a target's terms on one minion.

use crate::Verdict;

/// A selection keeps evidence for every minion, so that of a usual target must need no allocation.
const IN_PLACE: usize = 16;

/// What one target has learnt from one minion's records. By default that is nothing.
#[derive(Clone, Debug)]
pub struct Evidence {
    first: [Verdict; IN_PLACE],
    #[expect(clippy::box_collection, reason = "it makes the usual case smaller")]
    rest: Option<Box<Vec<Verdict>>>,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            first: [Verdict::Unknown; IN_PLACE],
            rest: None,
        }
    }
}

impl Evidence {
    pub(crate) fn of_term(&self, term: usize) -> Verdict {
        let in_rest = || self.rest.as_ref()?.get(term - IN_PLACE);
        let found = self.first.get(term).or_else(in_rest);
        found.copied().unwrap_or(Verdict::Unknown)
    }

    #[inline]
    pub(crate) fn set(&mut self, term: usize, verdict: Verdict) {
        match self.first.get_mut(term) {
            Some(own) => *own = verdict,
            None => self.set_in_rest(term - IN_PLACE, verdict),
        }
    }

    fn set_in_rest(&mut self, position: usize, verdict: Verdict) {
        let rest = self.rest.get_or_insert_default();
        rest.resize(rest.len().max(position + 1), Verdict::Unknown);
        rest[position] = verdict;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_term_is_unknown_until_it_is_set() {
        let mut evidence = Evidence::default();
        for term in [40, 15, 16] {
            evidence.set(term, Verdict::Yes);
        }
        let known = (0..99).filter(|term| evidence.of_term(*term) != Verdict::Unknown);
        assert_eq!(Vec::from_iter(known), [15, 16, 40]);
    }
}
