//! From a target to minions: the accepted keys, one bulk read, and the matcher.

use salt_rs_model::{MinionId, Packed};
use salt_rs_targeting::{HintSearch, Target, Verdict};

use crate::layout::Kind;
use crate::report::{SHOWN, counted, first_few};
use crate::store::Damage;
use crate::{FleetError, KeyState, Reporter, Roster};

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
#[non_exhaustive]
pub struct Selection {
    /// The minions that the target selects.
    pub selected: Vec<MinionId>,
    /// The minions whose cached data cannot decide it, whether or not they were selected too.
    pub unknown: Vec<MinionId>,
}

/// Minions in order, each with one kind of its data if that is known.
pub(crate) type DataById = Vec<(MinionId, Option<Packed>)>;

/// The candidates, each with its verdict.
struct Judged {
    ids: Vec<MinionId>,
    verdicts: Vec<Verdict>,
    /// The data that was asked to be kept, if it came in the records that the target needed.
    kept: Option<Vec<Option<Packed>>>,
}

impl Judged {
    fn ids(&self, is_wanted: impl Fn(Verdict) -> bool) -> Vec<MinionId> {
        let judged = self.ids.iter().zip(&self.verdicts);
        (judged
            .filter(|(_, verdict)| is_wanted(**verdict))
            .map(|(id, _)| id.clone()))
        .collect()
    }
}

/// A roster, and where the notes on one command's questions go.
pub(crate) struct Inquiry<'a> {
    pub(crate) roster: &'a Roster,
    pub(crate) reporter: &'a dyn Reporter,
}

impl Inquiry<'_> {
    pub(crate) async fn select(
        &self,
        target: &Target,
        unknowns: Unknowns,
    ) -> Result<Selection, FleetError> {
        let unknowns = if self.roster.caches(Kind::Grains) {
            unknowns
        } else {
            Unknowns::Include
        };
        let judged = self
            .judge(self.candidates().await?, target, unknowns, None)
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
        ids: Vec<MinionId>,
        target: &Target,
    ) -> Result<Vec<MinionId>, FleetError> {
        let judged = self.judge(ids, target, Unknowns::Exclude, None).await?;
        Ok(judged.ids(|verdict| verdict == Verdict::Yes))
    }

    /// One kind of data of the minions that `target` selects, or of every cached one.
    pub(crate) async fn data(
        &self,
        target: Option<&Target>,
        kind: Kind,
    ) -> Result<DataById, FleetError> {
        let Some(target) = target else {
            return self.data_of(self.cached_ids().await?, kind).await;
        };
        let candidates = self.candidates().await?;
        let mut judged = self
            .judge(candidates, target, Unknowns::Exclude, Some(kind))
            .await?;
        let Some(kept) = judged.kept.take() else {
            return self
                .data_of(judged.ids(|verdict| verdict == Verdict::Yes), kind)
                .await;
        };
        let all = judged.ids.into_iter().zip(kept).zip(judged.verdicts);
        Ok(all
            .filter_map(|(data, verdict)| (verdict == Verdict::Yes).then_some(data))
            .collect())
    }

    async fn data_of(&self, ids: Vec<MinionId>, kind: Kind) -> Result<DataById, FleetError> {
        let mut found = vec![None; ids.len()];
        if self.roster.caches(kind) {
            let reading =
                self.roster
                    .store
                    .read(&ids, std::slice::from_ref(&kind), |position, _, data| {
                        found[position] = Some(data.into());
                        Ok(())
                    });
            self.report_damage(&reading.await?);
        }
        Ok(ids.into_iter().zip(found).collect())
    }

    async fn candidates(&self) -> Result<Vec<MinionId>, FleetError> {
        if let Some(accepted) = self.roster.keys.accepted(self.reporter).await? {
            return Ok(accepted);
        }
        let dir = self.roster.keys.folder(KeyState::Accepted);
        (self.reporter).note(&format!(
            "the key directory {} does not exist, so the candidates are the ids in the cache",
            dir.display()
        ));
        self.cached_ids().await
    }

    async fn cached_ids(&self) -> Result<Vec<MinionId>, FleetError> {
        let ids = self.roster.store.ids().await?;
        if ids.is_empty() {
            (self.reporter).note(&format!(
                "the {} holds no minions",
                self.roster.store.location()
            ));
        }
        Ok(ids)
    }

    fn kinds_needed(&self, target: &Target) -> Vec<Kind> {
        let is_needed = |kind: &Kind| kind.source().is_some_and(|source| target.needs(source));
        (Kind::ALL
            .into_iter()
            .filter(is_needed)
            .filter(|kind| self.roster.caches(*kind)))
        .collect()
    }

    async fn judge(
        &self,
        ids: Vec<MinionId>,
        target: &Target,
        unknowns: Unknowns,
        keep: Option<Kind>,
    ) -> Result<Judged, FleetError> {
        let mut evidence = vec![target.no_evidence(); ids.len()];
        let mut hints = HintSearch::new(target);
        let mut kinds = self.kinds_needed(target);
        let mut kept = None;
        if !kinds.is_empty() {
            let layout = self.roster.store.layout(&ids).await?;
            if let Some(keep) =
                keep.filter(|keep| kinds.iter().any(|k| layout.shares_record(*k, *keep)))
            {
                kinds.extend((!kinds.contains(&keep)).then_some(keep));
                kept = Some(vec![None; ids.len()]);
            }
            let reading = self
                .roster
                .store
                .read(&ids, &kinds, |position, kind, data| {
                    let evidence = &mut evidence[position];
                    if let Some(source) = kind.source() {
                        target.examine(source, data, evidence)?;
                    }
                    if kind == Kind::Grains {
                        hints.observe(data, evidence);
                    }
                    if let Some(kept) = kept.as_mut().filter(|_| keep == Some(kind))
                        && target.verdict(&ids[position], evidence)? != Verdict::No
                    {
                        kept[position] = Some(data.into());
                    }
                    Ok(())
                });
            self.report_damage(&reading.await?);
        }
        let verdicts = ids
            .iter()
            .zip(&evidence)
            .map(|(id, evidence)| target.verdict(id, evidence));
        let verdicts = verdicts.collect::<Result<_, _>>()?;
        let judged = Judged {
            ids,
            verdicts,
            kept,
        };
        self.report_unknown(&judged.ids(|verdict| verdict == Verdict::Unknown), unknowns);
        for hint in hints.finish() {
            self.reporter.note(&hint.to_string());
        }
        Ok(judged)
    }

    fn report_unknown(&self, unknown: &[MinionId], unknowns: Unknowns) {
        if unknown.is_empty() {
            return;
        }
        let why = match self.roster.caches(Kind::Grains) {
            true => format!(
                "the {} has no usable data for this target",
                self.roster.store.location()
            ),
            false => "minion_data_cache is False".into(),
        };
        let fate = match unknowns {
            Unknowns::Exclude => "not selected",
            Unknowns::Include => "included",
        };
        let (count, names) = (counted(unknown.len(), "minion"), first_few(unknown));
        self.reporter.note(&format!(
            "{count} unknown and {fate}, because {why}: {names}"
        ));
    }

    fn report_damage(&self, damage: &[Damage]) {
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
