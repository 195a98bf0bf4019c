//! Makes sure that a writer still owns its table, and fences off the writers before it.

use anabranch_api::Result;
use anabranch_client_kudu::{Table, WriterEpoch};

use super::KuduWriter;
use crate::{cluster::from_kudu, standby::role};

impl KuduWriter {
    /// Returns this writer's epoch. The first call begins it, and fences off the earlier writers. A late write of
    /// theirs before that does no harm, since this writer will repeat it.
    pub(super) async fn epoch(&mut self, table: &Table) -> Result<WriterEpoch> {
        self.renew_epoch().await?;
        if let Some(epoch) = &self.epoch {
            return Ok(epoch.clone());
        }
        let splits = self.ownership.split_names();
        let (id, is_new) = match self.settings.mirrors() {
            true => (role::mirror_client_id(table), false),
            false => self.state.client_ids.take(splits.as_deref()),
        };
        let epoch = self.settings.cluster.client.begin_epoch(&id).await.map_err(from_kudu)?;
        epoch.renew(self.prove_ownership()).await?;
        let predecessors = self.state.client_ids.predecessors(splits.as_deref());
        let limit = self.settings.timeout();
        for id in predecessors.iter().chain((!is_new).then_some(&id)) {
            epoch.with_client_id(id).fence_predecessors(table, limit).await.map_err(from_kudu)?;
        }
        self.state.client_ids.forget(&predecessors);
        Ok(self.epoch.insert(epoch).clone())
    }

    pub(super) async fn renew_epoch(&mut self) -> Result<()> {
        match self.epoch.clone().filter(WriterEpoch::needs_renewal) {
            Some(epoch) => epoch.renew(self.prove_ownership()).await,
            None => Ok(()),
        }
    }

    /// Proves ownership by saving the checkpoint, which fails once the lease has expired or another worker has claimed
    /// the splits.
    pub(super) async fn prove_ownership(&mut self) -> Result<()> {
        if let Some(table) = self.table.as_ref().filter(|_| self.settings.mirrors()) {
            self.settings.check_not_promoted(table).await?;
        }
        self.save().await
    }
}
