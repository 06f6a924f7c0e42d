//! Who is connected to another master on this cache.

use std::collections::{BTreeSet, HashMap};

use salt_rs_model::MinionId;

/// A store that comes back empty or stale lists nobody until the other masters have written again.
const READINGS_REMEMBERED: u8 = 4;

/// Who is connected to another master on this cache, some seconds out of date. Each has the number of
/// readings of the register since the last that listed it.
#[derive(Default)]
pub(super) struct Elsewhere(HashMap<MinionId, u8>);

impl Elsewhere {
    pub(super) fn contains(&self, id: &MinionId) -> bool {
        self.0.contains_key(id)
    }

    pub(super) fn take_in(&mut self, listed: BTreeSet<MinionId>) {
        self.0.retain(|_, readings| {
            *readings += 1;
            *readings < READINGS_REMEMBERED
        });
        self.0.extend(listed.into_iter().map(|id| (id, 0)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_register_that_is_empty_for_a_moment_loses_nobody() {
        let mut elsewhere = Elsewhere::default();
        let id = MinionId::new("web1").unwrap();
        let known = [true, false, false, true, false, false, false, false].map(|is_listed| {
            elsewhere.take_in(is_listed.then(|| id.clone()).into_iter().collect());
            elsewhere.contains(&id)
        });
        assert_eq!(known, [true, true, true, true, true, true, true, false]);
    }
}
