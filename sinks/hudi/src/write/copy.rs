//! Fills a new table from another one, with its rows and its position, on a timeline of its own.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Error, Op, OpenContext, Result, Split};
use anabranch_client_hudi::{
    format::properties::Properties,
    table::{Table, block, definition::UniqueKeys, read},
    transaction::{other_writers, publish},
};
use anabranch_storage::Storage;

use super::TableWriter;
use crate::{
    checkpoint,
    config::Concurrency,
    lease,
    settings::{Action, Settings},
    table::{inspect, open_table, tombstones::Tombstones},
};

/// Does nothing once the table has a commit or a position. Returns whether it has copied.
pub(crate) fn run(storage: &Storage, original: &Storage, settings: &Settings, memory_bytes: usize) -> Result<bool> {
    if !is_blank(storage, settings)? {
        return Ok(false);
    }
    let in_original = |error: Error| error.context("`copy-from`");
    let table = open_table(original.clone(), settings).map_err(in_original)?;
    // The original's lease keeps out its job, and a second process that would copy it.
    let lease = lease::take_lease(original, settings).map_err(in_original)?;
    if !is_blank(storage, settings)? {
        return Ok(false);
    }
    publish::keep_promise(&table, &lease)?;
    let table = inspect::inspect(original, settings).map_err(in_original)?.table;
    other_writers::check_no_restore_or_indexing(&table).map_err(in_original)?;
    if Properties::read(storage)?.is_none() {
        Table { storage: storage.clone(), definition: table.definition.clone() }.create()?;
    }
    let context = OpenContext::new(memory_bytes / 2, true);
    let (mut writer, ..) = TableWriter::open(storage.clone(), Arc::new(for_copying(settings, &table)), &context)?;
    writer.copy_rows(&table)?;
    writer.copy_tombstones(&table)?;
    writer.commit(&checkpoint::stored_position(original, settings)?)?;
    tracing::info!("copied {} to {}", original.location(), storage.location());
    writer.close().map(|()| true)
}

fn is_blank(storage: &Storage, settings: &Settings) -> Result<bool> {
    let Some(table) = Table::load(storage.clone(), &settings.table_options())? else { return Ok(true) };
    let has_commit = table.timeline()?.commits().next().is_some();
    Ok(!has_commit && checkpoint::stored_position(storage, settings)?.cursors.is_empty())
}

/// Settings under which every row is written as it is, whatever operation the job uses for its own rows.
fn for_copying(settings: &Settings, original: &Table) -> Settings {
    let mut settings = settings.clone();
    settings.action =
        if original.definition.unique_keys == UniqueKeys::InTable { Action::Upsert } else { Action::Append };
    settings.replaces = None;
    settings.partition_values.clear();
    settings.config.operation = None;
    settings.config.concurrency = Concurrency::SingleWriter;
    settings.config.write_time_field = None;
    settings.config.allows_empty_partition_values = true;
    settings
}

impl TableWriter {
    fn copy_rows(&mut self, original: &Table) -> Result<()> {
        let split = Split { stream: original.storage.location().to_string().into(), partition: 0 };
        read::all_rows(original, self.settings.config.listing_tasks, self.memory_bytes, |rows| {
            let count = rows.num_rows();
            self.write(ChangeBatch::new(rows, vec![Op::Upsert; count], split.clone(), vec![0; count].into()))?;
            if self.buffered_bytes > self.memory_bytes { self.flush() } else { Ok(()) }
        })
        .and_then(|()| self.flush())
        // The error must not point at a record of the job's source, since the row is from the other table.
        .map_err(|error| match error.record() {
            Some(_) => Error::failed(format!("cannot copy a row of {}: {}", split.stream, error.message())),
            None => error,
        })
    }

    fn copy_tombstones(&mut self, original: &Table) -> Result<()> {
        let timeline = original.timeline()?;
        let columns = block::key_columns(&original.schema(&timeline)?, original.definition.ordering.as_deref());
        let mut ours = Tombstones::load(&self.table, &self.snapshot.timeline, columns.clone())?;
        for entries in Tombstones::load(original, &timeline, columns)?.by_file() {
            let commit = self.take_open_commit()?;
            ours.add(&self.table, &self.snapshot.timeline, commit.transaction.instant(), entries?)?;
            self.open_commit = Some(commit);
        }
        self.tombstones = Some(ours);
        Ok(())
    }
}
