//! Follows the changes of the source's definition: its columns, their attributes and its ranges.

use anabranch_api::{Error, Result, TableChange, TableDefinition};
use anabranch_client_kudu::{Alteration, ColumnBounds, Definition, Table};

use super::KuduWriter;
use crate::{
    cluster::from_kudu,
    schema::{key_blocks, mirror},
    settings::Settings,
};

impl KuduWriter {
    /// Creates or alters the table to match a Kudu source. Returns false for a source of another kind.
    pub(super) async fn follow(&mut self, definition: &TableDefinition) -> Result<bool> {
        let Some(source) = definition.native.downcast_ref::<Table>() else { return Ok(false) };
        let settings = self.settings.clone();
        if settings.cluster.is_target(source).await.map_err(from_kudu)? {
            return Err(Error::failed(format!("the source table `{}` is itself a sink of this job", source.name()))
                .with_hint("write to another cluster, or leave the copies out of the pattern with `except`"));
        }
        let wanted = settings.mirror_of(source.definition(), &definition.schema)?;
        if let Some(table) = self.refresh().await? {
            self.check_direction(&table, source).await?;
            self.check_other_writers(&table, Some(source)).await?;
            settings.check_key(&table, &wanted.key().iter().map(|column| column.name.as_str()).collect::<Vec<_>>())?;
            let stored = table.definition();
            for column in &wanted.columns {
                if stored.column(&column.name).is_some_and(|own| !mirror::has_same_old_values(own, column)) {
                    self.check_is_not_own(&column.name)?;
                }
            }
            self.state.mirrored_columns.retain(|name| stored.column(name).is_some());
            self.note_mirrored(&wanted.columns.iter().map(|column| &column.name).collect::<Vec<_>>()).await?;
            let mut alterations = mirror::new_columns(stored, &wanted);
            alterations.extend(mirror::defaults_for_kept(stored, &wanted, &self.state.mirrored_columns));
            if settings.config.create_table {
                alterations.extend(mirror::new_attributes(stored, &key_blocks::with_blocks_of(wanted.clone(), stored)));
            }
            alterations.extend(mirror::new_ranges(stored, &wanted));
            self.alter_table(table, &alterations).await?;
        } else {
            let table = self.create(&key_blocks::with_small_blocks(wanted.clone())).await?;
            self.state.mirrored_columns = wanted.columns.iter().map(|column| column.name.clone()).collect();
            self.check_direction(&table, source).await?;
        }
        self.wanted = Some(wanted);
        Ok(true)
    }

    /// Fails if the source adds a column whose name only this table had so far. The source would not send its old rows
    /// again, so they would keep this table's values.
    pub(super) fn check_is_not_own(&self, name: &String) -> Result<()> {
        let Settings { spec, name: table, .. } = &*self.settings;
        let mirrored = &self.state.mirrored_columns;
        let is_snapshot = mirrored.is_empty() || (self.wanted.is_none() && self.position.cursors.is_empty());
        // The source sends all rows again to a table that the config reshapes.
        if is_snapshot || mirrored.contains(name) || !spec.shape.is_identity() || !spec.columns.is_empty() {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the source now has a column `{name}`, but the Kudu table `{table}` has one of its own by that name"
        ))
        .with_hint("drop or rename the sink's column, or overwrite it with `anabranch run --resync`"))
    }

    /// Stores the names of columns that the source feeds. It is called before they are created, so that a restart does
    /// not take them for the table's own.
    pub(super) async fn note_mirrored(&mut self, names: &[&String]) -> Result<()> {
        let mirrored = &mut self.state.mirrored_columns;
        let new: Vec<String> = names.iter().filter(|name| !mirrored.contains(name)).map(|&name| name.clone()).collect();
        if new.is_empty() {
            return Ok(());
        }
        mirrored.extend(new);
        self.save().await
    }

    /// The alterations that apply a change. Returns `None` if Kudu has none for it, and the engine must apply it by
    /// rows.
    pub(super) fn alterations_for(&self, change: &TableChange, stored: &Definition) -> Option<Vec<Alteration>> {
        Some(match change {
            TableChange::ColumnRenamed { from, .. } if stored.column(from).is_none() => Vec::new(),
            TableChange::ColumnRenamed { from, to } if stored.column(to).is_none() => {
                vec![Alteration::RenameColumn { from: from.clone(), to: to.clone() }]
            }
            TableChange::ColumnDropped { name } => {
                stored.column(name).map(|_| Alteration::DropColumn(name.clone())).into_iter().collect()
            }
            // A table with its own partitioning keeps its ranges, since it would not get them back when the source
            // does.
            TableChange::RangeDropped(range) if self.settings.config.layout.partitioned_by().is_none() => {
                let mut dropped = range.native().downcast_ref::<ColumnBounds>()?.clone();
                for column in &mut dropped.columns {
                    column.name = self.settings.spec.shape.sink_name(&column.name)?.into();
                }
                mirror::dropped_ranges(stored, &dropped)?
            }
            _ => return None,
        })
    }

    pub(super) async fn drop_leftovers(&mut self) -> Result<()> {
        let (Some(table), Some(wanted)) = (self.refresh().await?, &self.wanted) else { return Ok(()) };
        let drops = self.settings.leftovers(table.definition(), wanted, &self.state.mirrored_columns);
        if !drops.is_empty() {
            tracing::info!(
                "Kudu table {}: dropping {} columns and ranges that the source lacks",
                table.name(),
                drops.len()
            );
        }
        self.alter_table(table, &drops).await.map(drop)
    }
}
