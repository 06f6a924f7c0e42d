//! The mine, read without leaving out a connected minion whose data the cache lacks.

use salt_rs_cache::{CacheError, ErrorKind};
use salt_rs_fleet::{FleetError, MineAnswer, MineChange, MineQuery, Notes, Reporter};
use salt_rs_model::{MinionId, Packed};

use super::{MinionData, WRITE_TIMEOUT};

impl MinionData {
    /// If the cache is down, the minion is asked later for what it could not store.
    pub(crate) async fn change_mine(
        &self,
        id: &MinionId,
        change: MineChange<'_>,
    ) -> Result<(), CacheError> {
        let outcome = match self.finish_purge(id).await {
            Ok(()) => self.minions.change_mine(id, change).await,
            Err(error) => Err(error),
        };
        let adds_data = matches!(change, MineChange::Update(_) | MineChange::Replace(_));
        if adds_data
            && outcome
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::Unavailable)
        {
            self.healer.suspect_mine(id);
        }
        outcome
    }

    /// A purge from before the key of `id` was accepted again would remove what is stored now.
    async fn finish_purge(&self, id: &MinionId) -> Result<(), CacheError> {
        if self.writes.awaits_purge(id) {
            self.writes.hurry(WRITE_TIMEOUT).await;
        }
        if self.writes.awaits_purge(id) {
            let cause = format!("the data of the previous {id} has not been removed yet");
            return Err(self.minions.location().error(ErrorKind::Unavailable, cause));
        }
        Ok(())
    }

    /// Asks unknown minions for their data, and fails if the answer may still lack one.
    pub(crate) async fn read_mine(
        &self,
        query: MineQuery<'_>,
        reporter: &dyn Reporter,
    ) -> Result<Packed, FleetError> {
        let mut refresh = self.refresh(None);
        loop {
            let notes = Notes::default();
            let answer = self.search_mine(query, &notes).await?;
            if !refresh.wait_for(&answer.undecided).await {
                notes.pass_to(reporter);
                return self.unless_lacking(answer);
            }
        }
    }

    /// Searches the mine by what is known now.
    pub(crate) async fn search_mine(
        &self,
        query: MineQuery<'_>,
        reporter: &dyn Reporter,
    ) -> Result<MineAnswer, FleetError> {
        let unwritten = self.writes.snapshots();
        let answer = self
            .minions
            .search_mine(query, &unwritten, reporter)
            .await?;
        for id in &answer.unreadable {
            self.healer.suspect_mine(id);
        }
        Ok(answer)
    }

    /// Fails if the answer may lack a minion that is connected, here or to another master.
    pub(crate) fn unless_lacking(&self, answer: MineAnswer) -> Result<Packed, FleetError> {
        answer.unless_lacking(|id| self.presence.contains(id) || self.presence.is_elsewhere(id))
    }
}
