//! Why a target selects whom it does.

use salt_rs_model::MinionId;
use salt_rs_targeting::{Branch, Evidence, Target, Verdict};

use crate::keys::KeyState;
use crate::selection::Lookup;
use crate::storage::age::{age_of, age_text};
use crate::storage::layout::Kind;
use crate::{Fleet, FleetError, Unknowns, storage};

/// How many minions get each verdict at one branch of a target.
#[derive(Clone, Debug)]
pub struct Count {
    /// The operator or term.
    pub branch: Branch,
    /// How many minions the term selects.
    pub yes: usize,
    /// How many minions the term rules out.
    pub no: usize,
    /// Those whose data cannot decide it.
    pub unknown: usize,
}

/// One minion's way through a target.
#[derive(Clone, Debug)]
pub struct Reasons {
    /// Each branch, its verdict, and what its term looked at. The first is the whole target.
    pub steps: Vec<(Branch, Verdict, Option<String>)>,
    /// The state of the grains' and the pillar's record, such as `written 3h ago`.
    pub records: Vec<(&'static str, String)>,
    /// Why no target can select it, if none can.
    pub obstacle: Option<String>,
}

impl Fleet<'_> {
    /// The verdicts of all candidates, at each branch of `target`.
    pub async fn explain(
        &self,
        target: &Target,
        unknowns: Unknowns,
    ) -> Result<Vec<Count>, FleetError> {
        let lookup = Lookup {
            is_in_doubt: true,
            ..self.lookup()
        };
        let candidates = lookup.candidates().await?;
        let judged = lookup
            .judge(&candidates, target, unknowns, None, |_, _, _, _| Ok(()))
            .await?;
        let mut counts = Vec::from_iter(target.outline().into_iter().map(|branch| Count {
            branch,
            yes: 0,
            no: 0,
            unknown: 0,
        }));
        for (id, evidence) in judged.ids.iter().zip(&judged.evidence) {
            target.trace(id, evidence, |position, verdict| {
                let count = &mut counts[position];
                *match verdict {
                    Verdict::Yes => &mut count.yes,
                    Verdict::No => &mut count.no,
                    Verdict::Unknown => &mut count.unknown,
                } += 1;
            })?;
        }
        Ok(counts)
    }

    /// What each term of `target` makes of one minion.
    pub async fn reasons(&self, target: &Target, id: &MinionId) -> Result<Reasons, FleetError> {
        let ids = std::slice::from_ref(id);
        let store = &self.minions.store;
        let mut steps = Vec::from_iter(
            target
                .outline()
                .into_iter()
                .map(|branch| (branch, Verdict::Unknown, None)),
        );
        let mut evidence = Evidence::default();
        let mut found = Vec::new();
        let mut is_incomplete = false;
        let kinds = Vec::from_iter(
            [Kind::Grains, Kind::Pillar]
                .into_iter()
                .filter(|kind| self.minions.caches(*kind)),
        );
        let reading = store.read(ids, &kinds, |_, kind, data| {
            found.push(kind);
            is_incomplete |= kind == Kind::Pillar && storage::is_incomplete(data);
            let Some(source) = kind.source() else {
                return Ok(());
            };
            for (branch, _, seen) in &mut steps {
                *seen = seen
                    .take()
                    .or_else(|| target.looked_at(branch, source, data));
            }
            Ok(target.examine(source, data, &mut evidence)?)
        });
        let damage = reading.await?;
        let mut records = Vec::new();
        for kind in kinds {
            let time = store.times(ids, kind).await?.pop().flatten();
            time.filter(|_| kind == Kind::Grains)
                .inspect(|time| target.examine_age(age_of(*time), &mut evidence));
            let is_cached = found.contains(&kind);
            let mut state = match (damage.iter().find(|damage| damage.kind == kind), time) {
                (Some(damage), _) => format!("unreadable: {}", damage.cause),
                _ if !is_cached => "not cached".into(),
                (_, Some(time)) => format!("written {} ago, at {time}", age_text(age_of(time))),
                (_, None) => "written at an unknown time".into(),
            };
            if kind == Kind::Pillar {
                if is_incomplete {
                    state +=
                        "; its latest render failed, and this is only the part that did render";
                } else if let Some(failed) = store.failed_renders(ids).await?.remove(id) {
                    state += &format!(
                        "; its latest render failed {} ago",
                        age_text(age_of(failed))
                    );
                    if is_cached {
                        state += ", and this is the last good one";
                    }
                }
            }
            records.push((kind.name(), state));
        }
        target.trace(id, &evidence, |position, verdict| {
            steps[position].1 = verdict
        })?;
        for trap in target.traps(true) {
            self.reporter.note(&trap);
        }

        let candidates = self.lookup().candidates().await?;
        let obstacle = match candidates.binary_search(id) {
            Ok(_) => None,
            Err(_) => Some(self.key_trouble(id, &candidates).await?),
        };
        Ok(Reasons {
            steps,
            records,
            obstacle,
        })
    }

    async fn key_trouble(
        &self,
        id: &MinionId,
        candidates: &[MinionId],
    ) -> Result<String, FleetError> {
        for state in [KeyState::Pending, KeyState::Rejected, KeyState::Denied] {
            if self.minions.keys.get(state, id).await?.is_some() {
                return Ok(format!("its key is {}", state.name()));
            }
        }
        let longer = candidates.iter().find(|other| {
            other
                .as_str()
                .strip_prefix(id.as_str())
                .is_some_and(|rest| rest.starts_with('.'))
        });
        Ok(longer.map_or("it has no accepted key".into(), |other| {
            format!("it has no accepted key; did you mean {other}?")
        }))
    }
}
