//! Writing what minions report.

use futures_util::TryStreamExt;
use salt_rs_cache::{Bytes, CacheError, ErrorKind, Record, Timestamp};
use salt_rs_model::{Fields, MinionId, Pack, Packed, View};

use super::rewrite::MOST_ATTEMPTS;
use super::{Edit, MinionStore, data_in, rewrite};
use crate::Snapshot;
use crate::storage::layout::{Kind, Layout};

impl MinionStore {
    /// Returns the minions whose data the store refused, after removing what it had of theirs.
    pub(crate) async fn write(
        &self,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<Vec<(MinionId, CacheError)>, CacheError> {
        if snapshots.is_empty() {
            return Ok(Vec::new());
        }
        let is_refusal = |error: &CacheError| error.kind() == ErrorKind::Rejected;
        let layout = self.layout(&[]).await?;
        match self.write_all(layout, snapshots).await {
            Err(error) if is_refusal(&error) => {}
            outcome => return outcome.map(|()| Vec::new()),
        }
        let mut refused = Vec::new();
        for one in snapshots {
            match self.write_all(layout, std::slice::from_ref(one)).await {
                Err(error) if is_refusal(&error) => {
                    let stale =
                        [Kind::Grains, Kind::Pillar].map(|kind| layout.address(&one.0, kind));
                    match self.cache.flush_many(&stale).await {
                        Err(error) if !is_refusal(&error) => return Err(error),
                        _ => refused.push((one.0.clone(), error)),
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(refused)
    }

    /// Those with a pillar go first, so a minion may have one of each, in that order.
    async fn write_all(
        &self,
        layout: Layout,
        snapshots: &[(MinionId, Snapshot)],
    ) -> Result<(), CacheError> {
        let mut rendered = Vec::new();
        let mut failed = Vec::new();
        for (id, Snapshot { grains, pillar }) in snapshots {
            let Some(pillar) = pillar else {
                failed.push((id.clone(), grains.clone()));
                continue;
            };
            let record = self.grains_record(layout, grains, Some(pillar.view()))?;
            rendered.push((id, Kind::Grains, record));
            if !layout.shares_record(Kind::Grains, Kind::Pillar) {
                rendered.push((id, Kind::Pillar, self.storable(pillar)?));
            }
        }
        self.put(layout, &rendered).await?;
        self.mark_rendered(snapshots).await?;

        if layout.shares_record(Kind::Grains, Kind::Pillar) {
            self.replace_grains(layout, &failed, None).await?;
        } else {
            let mut records = Vec::new();
            for (id, grains) in &failed {
                records.push((id, Kind::Grains, self.storable(grains)?));
            }
            self.put(layout, &records).await?;
        }
        self.mark_failed(&Vec::from_iter(failed.into_iter().map(|(id, _)| id)))
            .await
    }

    async fn put(
        &self,
        layout: Layout,
        values: &[(&MinionId, Kind, Packed)],
    ) -> Result<(), CacheError> {
        if values.is_empty() {
            return Ok(());
        }
        let now = Timestamp::now();
        let records = Vec::from_iter(values.iter().map(|(id, kind, value)| {
            Record::dated(layout.address(id, *kind), value.clone().into_bytes(), now)
        }));
        self.cache.store_many(&records).await?;
        for (id, kind, value) in values {
            self.note(id, *kind, Some(value), now);
        }
        Ok(())
    }

    /// Gives each minion new grains, and leaves it the pillar that it has. Returns those that were
    /// passed over, because their record was written after `learned`.
    pub(crate) async fn replace_grains(
        &self,
        layout: Layout,
        minions: &[(MinionId, Packed)],
        learned: Option<Timestamp>,
    ) -> Result<Vec<MinionId>, CacheError> {
        let addresses = Vec::from_iter(
            minions
                .iter()
                .map(|(id, _)| layout.address(id, Kind::Grains)),
        );
        let mut written = vec![None; minions.len()];
        let now = Timestamp::now();
        let edit = |position: usize, stored: Option<Result<Bytes, _>>, time: Option<Timestamp>| {
            let (id, grains) = &minions[position];
            written[position] = None;
            if stored.is_some() && learned.is_some() && time > learned {
                return Ok(Edit::Keep);
            }
            // A pillar from before a write that the store has lost is not the last good one.
            let is_current = |value: &Bytes| {
                (self.receipts.as_ref())
                    .is_none_or(|receipts| !receipts.is_outdated(id, Kind::Grains, value, time))
            };
            let old = stored.and_then(Result::ok).filter(is_current);
            let old = old.and_then(|value| Packed::new(value).ok());
            let pillar = (old.as_ref().zip(layout.member(Kind::Pillar)))
                .and_then(|(old, member)| data_in(old, Some(member)).ok()?);
            let record = self.grains_record(layout, grains, pillar)?;
            written[position] = Some(record.clone());
            Ok(Edit::Write(record, now))
        };
        rewrite(&*self.cache, &addresses, edit).await?;
        let mut passed_over = Vec::new();
        for ((id, _), record) in minions.iter().zip(written) {
            match record {
                Some(record) => self.note(id, Kind::Grains, Some(&record), now),
                None => passed_over.push(id.clone()),
            }
        }
        Ok(passed_over)
    }

    /// The record that holds `grains`. In the 3006 layout it holds `pillar` too.
    fn grains_record(
        &self,
        layout: Layout,
        grains: &Packed,
        pillar: Option<View<'_>>,
    ) -> Result<Packed, CacheError> {
        match layout.member(Kind::Grains).zip(layout.member(Kind::Pillar)) {
            Some((of_grains, of_pillar)) => self.storable(
                &Fields::new()
                    .with(of_grains, grains)
                    .with_some(of_pillar, pillar),
            ),
            None => self.storable(grains),
        }
    }

    fn storable(&self, value: &impl Pack) -> Result<Packed, CacheError> {
        (value.packed().and_then(|value| value.portable()))
            .map_err(|error| self.location().error(ErrorKind::Rejected, error))
    }

    fn note(&self, id: &MinionId, kind: Kind, value: Option<&Packed>, time: Timestamp) {
        if let Some(receipts) = &self.receipts {
            receipts.note(id, kind, value.map(Packed::as_bytes), time);
        }
    }

    /// Replaces a minion's mine with what `change` makes of it. An unreadable one counts as empty.
    /// If another master changes it meanwhile, `change` is called again.
    pub(crate) async fn change_mine(
        &self,
        id: &MinionId,
        change: impl Fn(Option<View<'_>>) -> Option<Fields>,
    ) -> Result<(), CacheError> {
        let address = [self.layout(&[]).await?.address(id, Kind::Mine)];
        for _ in 0..MOST_ATTEMPTS {
            // A bulk read never comes from memory.
            let stored = self.cache.fetch_many(&address).try_concat().await?.pop();
            let stored = stored.map(|(_, bytes)| bytes).transpose();
            let old = stored
                .clone()
                .ok()
                .flatten()
                .and_then(|bytes| Packed::new(bytes).ok());
            let Some(new) = change(old.as_ref().and_then(|old| data_in(old, None).ok()?)) else {
                return Ok(());
            };
            let new = self.storable(&new)?;
            let now = Timestamp::now();
            let value = new.clone().into_bytes();
            let is_stored = match stored {
                Ok(expected) => {
                    self.cache
                        .store_if(&address[0], expected.as_deref(), value)
                        .await?
                }
                Err(_) => self.cache.store(&address[0], value).await.map(|()| true)?,
            };
            if is_stored {
                self.note(id, Kind::Mine, Some(&new), now);
                return Ok(());
            }
        }
        let cause = format!("other masters keep changing the mine of {id}");
        Err(self.location().error(ErrorKind::Unavailable, cause))
    }

    pub(crate) async fn flush_mine(&self, id: &MinionId) -> Result<(), CacheError> {
        let now = Timestamp::now();
        self.clear_usual_records(std::slice::from_ref(id), &[Kind::Mine])
            .await?;
        self.note(id, Kind::Mine, None, now);
        Ok(())
    }
}
