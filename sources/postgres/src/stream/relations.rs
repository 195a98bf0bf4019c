//! Applies the messages about tables and rows.

use std::collections::BTreeMap;

use anabranch_api::{Result, TableChange};
use anabranch_client_postgres::pgoutput::{Message, Relation};
use anabranch_database::{Changes, RowKind};

use super::{
    decoder::{Change, Decoder},
    watch::{Watch, rewrite},
};
use crate::{catalog::Table, server::Server};

pub(super) struct Relations {
    pub(super) watch: Watch,
    /// The tables as the log last described them.
    described: BTreeMap<u32, Relation>,
    decoders: BTreeMap<u32, Decoder>,
    /// Before the first change in a partition, the server describes its table and then the partition.
    just_described: Option<u32>,
}

/// The table and the change that a message is about, if it is about a row.
pub(super) fn as_change<'a>(message: &Message<'a>) -> Option<(u32, Change<'a>)> {
    Some(match *message {
        Message::Insert { relation, new } => (relation, Change { old: None, new: Some(new), kind: RowKind::Insert }),
        Message::Update { relation, old, new } => (relation, Change { old, new: Some(new), kind: RowKind::Update }),
        Message::Delete { relation, old } => (relation, Change { old: Some(old), new: None, kind: RowKind::Delete }),
        _ => return None,
    })
}

impl Relations {
    pub(super) fn new(watch: Watch) -> Self {
        Self { watch, described: BTreeMap::new(), decoders: BTreeMap::new(), just_described: None }
    }

    pub(super) async fn look_at_catalog(&mut self, server: &Server, changes: &mut Changes) -> Result<()> {
        if self.watch.look(server, changes).await? {
            self.decoders.clear();
        }
        Ok(())
    }

    pub(super) async fn describe(&mut self, server: &Server, relation: Relation, changes: &mut Changes) -> Result<()> {
        let id = relation.id;
        self.just_described = Some(id);
        if self.described.get(&id) == Some(&relation) {
            return Ok(());
        }
        // The sinks should hear of DDL before they get its rows.
        if self.watch.followed.get(&id).is_some_and(|(table, _)| !has_columns_of(table, &relation)) {
            self.look_at_catalog(server, changes).await?;
        }
        self.described.insert(id, relation);
        self.decoders.remove(&id);
        Ok(())
    }

    /// The decoder for the next change of a table.
    #[inline]
    pub(super) async fn decoder(&mut self, server: &Server, id: u32, changes: &mut Changes) -> Result<&mut Decoder> {
        if self.just_described.is_some() || !self.decoders.contains_key(&id) {
            Box::pin(self.prepare(server, id, changes)).await?;
        }
        Ok(self.decoders.entry(id).or_default())
    }

    async fn prepare(&mut self, server: &Server, id: u32, changes: &mut Changes) -> Result<()> {
        if let Some(partition) = self.just_described.take().filter(|described| *described != id) {
            self.check_partition(server, id, partition, changes).await?;
        }
        if !self.decoders.contains_key(&id) {
            let relation =
                self.described.get(&id).ok_or_else(|| server.unexpected("a change comes before its table"))?;
            self.decoders.insert(id, Decoder::new(server, &mut self.watch, relation, changes).await?);
        }
        Ok(())
    }

    /// A partition that is made and dropped between two looks leaves no trace in the catalog, but its rows must go.
    async fn check_partition(&mut self, server: &Server, id: u32, partition: u32, changes: &mut Changes) -> Result<()> {
        let tables_without_it = |watch: &Watch| match watch.followed.get(&id) {
            Some((table, ids)) if table.is_partitioned && table.parts.iter().all(|part| part.id != partition) => {
                ids.clone()
            }
            _ => Vec::new(),
        };
        if !tables_without_it(&self.watch).is_empty() {
            self.look_at_catalog(server, changes).await?;
        }
        let cause = "a partition was dropped or detached";
        tables_without_it(&self.watch).into_iter().try_for_each(|table| changes.change_table(table, rewrite(cause)))
    }

    /// A label that is added, used and renamed between two looks leaves no trace in the catalog.
    pub(super) async fn check_labels(
        &mut self,
        server: &Server,
        id: u32,
        change: &Change<'_>,
        changes: &mut Changes,
    ) -> Result<()> {
        self.look_at_catalog(server, changes).await?;
        self.decoders.remove(&id);
        let decoder = self.decoder(server, id, changes).await?;
        if decoder.meets_new_label(change) {
            decoder
                .tables()
                .try_for_each(|table| changes.change_table(table, rewrite("an enum's label was renamed")))?;
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, ids: &[u32], changes: &mut Changes) -> Result<()> {
        self.just_described = None;
        let tables = ids.iter().filter_map(|id| self.watch.followed.get(id)).flat_map(|(_, tables)| tables);
        tables.into_iter().try_for_each(|&table| changes.change_table(table, TableChange::Truncated))
    }
}

fn has_columns_of(table: &Table, relation: &Relation) -> bool {
    relation.columns.iter().all(|logged| {
        let column = table.column(&logged.name).filter(|_| logged.is_identity == table.is_in_identity(&logged.name));
        column.is_some_and(|column| (column.type_id, column.type_modifier) == (logged.type_id, logged.type_modifier))
    })
}
