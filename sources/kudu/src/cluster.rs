//! The source cluster, with what all reads of it have in common.

use anabranch_api::{Error, Result, TableSpec};
use anabranch_client_kudu::{Client, Table, TabletRemoval};

use crate::{
    checkpoint::{Change, Layout},
    config::KuduSourceConfig,
    error::{RESYNC, from_kudu},
    known_bugs::KnownBugs,
    schedule::Schedule,
};

pub(crate) const TABLES_OPENED_AT_ONCE: usize = 8;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) config: KuduSourceConfig,
    pub(crate) schedule: Schedule,
    pub(crate) known_bugs: KnownBugs,
}

impl Cluster {
    pub(crate) fn new(client: Client, config: KuduSourceConfig) -> Self {
        let schedule = Schedule::new(client.clone(), config.discovery_interval.0, config.safety_margin.0);
        Self { client, config, schedule, known_bugs: KnownBugs::default() }
    }

    /// Finds the table's full name, since `from` may give only its last parts, as in `impala::shop.orders`. The inner
    /// error holds two names that both match.
    pub(crate) async fn whole_name(&self, table: &TableSpec) -> Result<Result<String, [String; 2]>> {
        let mut names = self.client.list_tables().await.map_err(from_kudu)?;
        names.retain(|name| table.is_fed_by(name));
        Ok(match &names[..] {
            [only] => Ok(only.clone()),
            [first, second, ..] if !names.contains(&table.from) => Err([first.clone(), second.clone()]),
            _ => Ok(table.from.clone()),
        })
    }

    /// Gives the layout the table's ranges, and returns the drops. Fails if a tablet is gone for another reason.
    pub(crate) async fn follow_ranges(&self, layout: &mut Layout, table: &Table) -> Result<Vec<Change>> {
        let changes = layout.follow_ranges(Layout::of(table).ranges);
        for tablet in &changes.maybe_replaced {
            let what = match self.client.removal_of(tablet).await.map_err(from_kudu)? {
                TabletRemoval::Dropped => continue,
                TabletRemoval::Replaced => "was replaced",
                TabletRemoval::Unknown => "was replaced, or its range was dropped and added again",
            };
            let name = table.name();
            let message = format!("tablet {tablet} of the Kudu table `{name}` {what}, and its rows are gone there");
            return Err(
                Error::failed(message).with_hint(format!("copy them back from a sink if you need them; then {RESYNC}"))
            );
        }
        Ok(changes.drops)
    }
}
