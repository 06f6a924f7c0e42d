//! From a target to minions: the accepted keys, one bulk read, and the matcher.

use std::sync::Arc;
use std::time::Instant;

use salt_rs_model::{MinionId, Packed, View};
use salt_rs_targeting::{Evidence, HintSearch, Index, Target, TypoSearch, Verdict};

use crate::keys::KeyState;
use crate::report::{SHOWN, counted, first_few};
use crate::storage::Damage;
use crate::storage::age::age_of;
use crate::storage::layout::Kind;
use crate::storage::warm::Held;
use crate::{FleetError, FleetErrorKind, Minions, Reporter, Snapshot};

/// What to do with a minion whose cached data cannot decide the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknowns {
    /// Leave it out.
    Exclude,
    /// Select it too.
    Include,
}

/// The outcome of a target. Each list is sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The minions that the target selects.
    pub selected: Vec<MinionId>,
    /// The minions whose cached data cannot decide it, whether or not they were selected too.
    pub unknown: Vec<MinionId>,
}

impl Selection {
    /// Judges each of these candidates by data that is newer than the cache's, where that decides `target`.
    pub fn amend<'a>(
        &mut self,
        target: &Target,
        newer: impl IntoIterator<Item = &'a (MinionId, Snapshot)>,
    ) -> Result<(), FleetError> {
        for (id, Snapshot { grains, pillar }) in newer {
            let pillar = pillar.as_ref().map(Packed::view);
            let verdict = target.verdict_on(id, Some(grains.view()), pillar)?;
            if verdict != Verdict::Unknown {
                set_member(&mut self.unknown, id, false);
                set_member(&mut self.selected, id, verdict == Verdict::Yes);
            }
        }
        Ok(())
    }
}

fn set_member(sorted: &mut Vec<MinionId>, id: &MinionId, is_member: bool) {
    match (sorted.binary_search(id), is_member) {
        (Err(position), true) => sorted.insert(position, id.clone()),
        (Ok(position), false) => _ = sorted.remove(position),
        _ => {}
    }
}

/// Minions in order, each with what was taken from one kind of its data, if that is known.
pub(crate) type Gathered<T> = Vec<(MinionId, Option<T>)>;

/// The candidates, each with its verdict.
pub(crate) struct Judged<'a> {
    pub(crate) ids: &'a [MinionId],
    pub(crate) evidence: Vec<Evidence>,
    verdicts: Vec<Verdict>,
}

impl Judged<'_> {
    fn ids(&self, is_wanted: impl Fn(Verdict) -> bool) -> Vec<MinionId> {
        let judged = self.ids.iter().zip(&self.verdicts);
        (judged
            .filter(|(_, verdict)| is_wanted(**verdict))
            .map(|(id, _)| id.clone()))
        .collect()
    }
}

/// One command's questions about the minions, and where its notes go.
pub(crate) struct Lookup<'a> {
    pub(crate) minions: &'a Minions,
    pub(crate) reporter: &'a dyn Reporter,
    /// Whether the operator wants every remark on the target, even if it selects someone.
    pub(crate) is_in_doubt: bool,
    /// Its answers include every write that ended before this.
    pub(crate) asked: Instant,
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(minions: &'a Minions, reporter: &'a dyn Reporter) -> Self {
        Self {
            minions,
            reporter,
            is_in_doubt: false,
            asked: Instant::now(),
        }
    }

    pub(crate) async fn select(
        &self,
        target: &Target,
        unknowns: Unknowns,
    ) -> Result<Selection, FleetError> {
        let unknowns = if self.minions.caches(Kind::Grains) {
            unknowns
        } else {
            Unknowns::Include
        };
        let candidates = self.candidates().await?;
        let judged = self
            .judge(&candidates, target, unknowns, None, |_, _, _, _| Ok(()))
            .await?;
        let least = match unknowns {
            Unknowns::Exclude => Verdict::Yes,
            Unknowns::Include => Verdict::Unknown,
        };
        Ok(Selection {
            selected: judged.ids(|verdict| verdict >= least),
            unknown: judged.ids(|verdict| verdict == Verdict::Unknown),
        })
    }

    pub(crate) async fn select_among(
        &self,
        ids: &[MinionId],
        target: &Target,
    ) -> Result<Vec<MinionId>, FleetError> {
        Ok(self.selection_among(ids, target).await?.selected)
    }

    /// Unknown minions are not selected.
    pub(crate) async fn selection_among(
        &self,
        ids: &[MinionId],
        target: &Target,
    ) -> Result<Selection, FleetError> {
        let judged = self
            .judge(ids, target, Unknowns::Exclude, None, |_, _, _, _| Ok(()))
            .await?;
        Ok(Selection {
            selected: judged.ids(|verdict| verdict == Verdict::Yes),
            unknown: judged.ids(|verdict| verdict == Verdict::Unknown),
        })
    }

    /// What `take` makes of one kind of data of the minions that `target` selects. It may also be
    /// shown that of others.
    pub(crate) async fn gather<T>(
        &self,
        target: &Target,
        kind: Kind,
        mut take: impl FnMut(View<'_>) -> Result<T, FleetError>,
    ) -> Result<Gathered<T>, FleetError> {
        let candidates = &self.candidates().await?;
        let needed = self.kinds_needed(target);
        let layout = if needed.is_empty() || self.minions.warm.is_some() {
            None
        } else {
            Some(self.minions.store.layout(candidates).await?)
        };
        // If it comes in the records that the target needs, one read does for both.
        if !layout.is_some_and(|layout| {
            needed
                .iter()
                .any(|other| layout.shares_record(*other, kind))
        }) {
            return self
                .gather_from(self.select_among(candidates, target).await?, kind, take)
                .await;
        }
        let mut taken = Vec::from_iter(candidates.iter().map(|_| None));
        let keep = |position: usize, id: &MinionId, data: View<'_>, evidence: &Evidence| {
            if target.verdict(id, evidence)? != Verdict::No {
                taken[position] = Some(take(data)?);
            }
            Ok(())
        };
        let judged = self
            .judge(candidates, target, Unknowns::Exclude, Some(kind), keep)
            .await?;
        let all = candidates.iter().cloned().zip(taken).zip(judged.verdicts);
        Ok(all
            .filter_map(|(data, verdict)| (verdict == Verdict::Yes).then_some(data))
            .collect())
    }

    pub(crate) async fn gather_from<T>(
        &self,
        ids: Vec<MinionId>,
        kind: Kind,
        take: impl FnMut(View<'_>) -> Result<T, FleetError>,
    ) -> Result<Gathered<T>, FleetError> {
        Ok(self.gather_with_unreadable(ids, kind, take).await?.0)
    }

    /// Like [`gather_from`](Self::gather_from), with the minions whose record is unreadable.
    pub(crate) async fn gather_with_unreadable<T>(
        &self,
        ids: Vec<MinionId>,
        kind: Kind,
        mut take: impl FnMut(View<'_>) -> Result<T, FleetError>,
    ) -> Result<(Gathered<T>, Vec<MinionId>), FleetError> {
        let mut found = Vec::from_iter(ids.iter().map(|_| None));
        let mut unreadable = Vec::new();
        if self.minions.caches(kind) {
            let reading = self.read(&ids, std::slice::from_ref(&kind), |position, _, data| {
                take(data).map(|taken| found[position] = Some(taken))
            });
            let damage = reading.await?;
            unreadable.extend(damage.iter().map(|damage| damage.id.clone()));
            self.report_damage(damage);
        }
        Ok((ids.into_iter().zip(found).collect(), unreadable))
    }

    async fn hold(&self, ids: &[MinionId], kind: Kind) -> Result<Option<Held<'a>>, FleetError> {
        match &self.minions.warm {
            Some(warm) => Ok(warm
                .hold(&self.minions.store, ids, kind, self.asked)
                .await?),
            None => Ok(None),
        }
    }

    /// As the minion store reads, but from memory where a daemon has the data there.
    async fn read(
        &self,
        ids: &[MinionId],
        kinds: &[Kind],
        mut visit: impl FnMut(usize, Kind, View<'_>) -> Result<(), FleetError>,
    ) -> Result<Vec<Damage>, FleetError> {
        let mut damage = Vec::new();
        let mut cold = Vec::new();
        for &kind in kinds {
            match self.hold(ids, kind).await? {
                None => cold.push(kind),
                Some(held) => {
                    held.records()
                        .try_for_each(|(position, data)| visit(position, kind, data))?;
                    damage.extend(held.damage(ids));
                }
            }
        }
        if !cold.is_empty() {
            damage.extend(self.minions.store.read(ids, &cold, visit).await?);
        }
        Ok(damage)
    }

    pub(crate) async fn candidates(&self) -> Result<Arc<[MinionId]>, FleetError> {
        if let Some(accepted) = self.minions.keys.accepted_ids(self.reporter).await? {
            return Ok(accepted);
        }
        let dir = self.minions.keys.place(KeyState::Accepted);
        (self.reporter).note(&format!(
            "the key directory {dir} does not exist, so the candidates are the ids in the cache"
        ));
        Ok(self.cached_ids().await?.into())
    }

    pub(crate) async fn cached_ids(&self) -> Result<Vec<MinionId>, FleetError> {
        let ids = self.minions.store.ids().await?;
        if ids.is_empty() {
            (self.reporter).note(&format!(
                "the {} holds no minions",
                self.minions.store.location()
            ));
        }
        Ok(ids)
    }

    fn kinds_needed(&self, target: &Target) -> Vec<Kind> {
        let is_needed = |kind: &Kind| kind.source().is_some_and(|source| target.needs(source));
        (Kind::ALL
            .into_iter()
            .filter(is_needed)
            .filter(|kind| self.minions.caches(*kind)))
        .collect()
    }

    /// `show` gets each record of the kind `shown`, with its minion's position and the evidence so far.
    pub(crate) async fn judge<'i>(
        &self,
        ids: &'i [MinionId],
        target: &Target,
        unknowns: Unknowns,
        shown: Option<Kind>,
        mut show: impl FnMut(usize, &MinionId, View<'_>, &Evidence) -> Result<(), FleetError>,
    ) -> Result<Judged<'i>, FleetError> {
        if target.is_narrowed() && !self.minions.caches(Kind::Grains) {
            return Err(FleetErrorKind::Config
                .because("a comparison needs cached data, and minion_data_cache is False"));
        }
        let mut evidence = Vec::from_iter(ids.iter().map(|_| Evidence::default()));
        if target.needs_age() {
            for (time, evidence) in self
                .minions
                .store
                .times(ids, Kind::Grains)
                .await?
                .into_iter()
                .zip(&mut evidence)
            {
                time.inspect(|time| target.examine_age(age_of(*time), evidence));
            }
        }
        let mut hints = HintSearch::new(target);
        let mut typos = TypoSearch::new(target);
        let mut kinds = self.kinds_needed(target);
        kinds.extend(shown.filter(|shown| !kinds.contains(shown)));
        let mut damage = Vec::new();
        let mut unindexed = Vec::new();
        for kind in kinds {
            if let Some(source) = kind
                .source()
                .filter(|source| shown.is_none() && Index::can_examine(target, *source))
                && let Some(held) = self.hold(ids, kind).await?
            {
                held.index().examine(
                    target,
                    source,
                    &held.rows,
                    &mut evidence,
                    (&mut hints, &mut typos),
                )?;
                damage.extend(held.damage(ids));
            } else {
                unindexed.push(kind);
            }
        }
        let reading = self.read(ids, &unindexed, |position, kind, data| {
            let evidence = &mut evidence[position];
            if let Some(source) = kind.source() {
                target.examine(source, data, evidence)?;
                typos.observe(source, data);
            }
            if kind == Kind::Grains {
                hints.observe(data, evidence);
            }
            if shown == Some(kind) {
                show(position, &ids[position], data, evidence)
            } else {
                Ok(())
            }
        });
        damage.extend(reading.await?);
        self.report_damage(damage);
        let verdicts = ids
            .iter()
            .zip(&evidence)
            .map(|(id, evidence)| target.verdict(id, evidence));
        let verdicts = verdicts.collect::<Result<_, _>>()?;
        let judged = Judged {
            ids,
            evidence,
            verdicts,
        };
        self.report_unknown(&judged.ids(|verdict| verdict == Verdict::Unknown), unknowns);
        let is_in_doubt = self.is_in_doubt || !judged.verdicts.contains(&Verdict::Yes);
        let typos = typos
            .finish()
            .into_iter()
            .filter(|typo| typo.has_suggestions || is_in_doubt);
        let remarks = (target.traps(is_in_doubt).into_iter()).chain(typos.map(|typo| typo.message));
        for remark in remarks.chain(hints.finish().iter().map(ToString::to_string)) {
            self.reporter.note(&remark);
        }
        Ok(judged)
    }

    fn report_unknown(&self, unknown: &[MinionId], unknowns: Unknowns) {
        if unknown.is_empty() {
            return;
        }
        self.reporter.lacking(unknown);
        let why = if self.minions.caches(Kind::Grains) {
            format!(
                "the {} has no usable data for this target",
                self.minions.store.location()
            )
        } else {
            "minion_data_cache is False".into()
        };
        let treatment = match unknowns {
            Unknowns::Exclude => "not selected",
            Unknowns::Include => "included",
        };
        let count = counted(unknown.len(), "minion");
        let names = first_few(unknown);
        self.reporter.note(&format!(
            "{count} unknown and {treatment}, because {why}: {names}"
        ));
    }

    fn report_damage(&self, mut damage: Vec<Damage>) {
        damage.sort_unstable_by(|a, b| (&a.id, a.kind).cmp(&(&b.id, b.kind)));
        for Damage { id, kind, cause } in damage.iter().take(SHOWN) {
            (self.reporter).note(&format!(
                "the {} record of {id} is unreadable: {cause}",
                kind.name()
            ));
        }
        if damage.len() > SHOWN {
            (self.reporter).note(&format!("{} records in all are unreadable", damage.len()));
        }
    }
}
