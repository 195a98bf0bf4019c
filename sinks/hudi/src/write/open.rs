//! Takes a table for writing: the lease, the safety checks, recovery from a crash, and the position.

use std::sync::Arc;

use anabranch_api::{Error, OpenContext, Position, Result};
use anabranch_client_hudi::{
    clock,
    format::{
        properties::Properties,
        schema::TableSchema,
        timeline::{self, Timeline},
    },
    table::{
        Table,
        definition::{Definition, UniqueKeys},
        metadata_table,
    },
    transaction::{other_writers, publish},
};
use anabranch_storage::Storage;
use arrow_schema::SchemaRef;

use super::{Planner, TableWriter, admit::Admitter, file_groups::FileGroups, indexing};
use crate::{
    checkpoint::Checkpoint,
    lease::{lease_path, take_lease, wait_for_lease},
    services::scheduler::Scheduler,
    settings::{Action, Settings},
    table::{
        inspect::{Inspection, inspect, inspect_for_writing},
        key_index::KeyIndex,
        open_table, recovery,
    },
};

/// Returns false if the table exists.
pub(crate) fn create(storage: &Storage, settings: &Settings) -> Result<bool> {
    if inspect(storage, settings)?.properties.is_some() {
        return Ok(false);
    }
    let _lease = take_lease(storage, settings)?;
    let mut definition = Definition::for_new_table(&settings.table_options());
    let columns = &settings.table.columns;
    let needed = || definition.key.iter().chain(&definition.partitioning.fields).chain(&definition.ordering);
    // Readers fail on a schema that lacks one of these columns. So the table gets a schema now only if all are
    // declared, and otherwise with its first commit.
    let mut schema = TableSchema::empty(&definition.name)?;
    if needed().all(|name| columns.contains_key(name)) {
        let in_order = definition.key.iter().chain(columns.keys()).filter_map(|name| columns.get_key_value(name));
        let write_time = settings.config.write_time_field.as_deref().map(|name| (name, &*super::evolve::WRITE_TIME));
        let declared = in_order.map(|(name, t)| (name.as_str(), t)).chain(write_time);
        schema = schema.extended(declared).map_err(Error::failed)?;
        definition.create_schema = Some(schema.avro_text.clone());
    }
    definition.choose_key_generator(&schema);
    Table { storage: storage.clone(), definition }.create().map(|()| true)
}

/// Warns of a timeline that is in the future. The rows are right all the same, so the table goes on.
fn warn_if_ahead(timeline: &Timeline) {
    if let Some(last) = timeline.instants.last().filter(|last| timeline::is_ahead(&last.time)) {
        tracing::warn!(
            "{} is ahead of this machine's clock, and new commits must come after it, so queries by time miss them; \
             if the clock is right, stop the job, set `copy-from` to this path, and give the sink a new `path`",
            timeline.describe(last)
        );
    }
}

impl TableWriter {
    pub(crate) fn open(
        storage: Storage,
        settings: Arc<Settings>,
        context: &OpenContext,
    ) -> Result<(Self, Position, Option<SchemaRef>)> {
        // A table that has never had our lease is inspected before that is taken, so that a refusal leaves not even a
        // lock file behind.
        if !storage.head(&lease_path("writer")).is_ok_and(|lock| lock.is_some())
            && (Properties::read(&storage)?.is_some() || !settings.config.create_table)
        {
            inspect_for_writing(&storage, &settings)?;
        }
        let part = context.ownership.splits.clone();
        let lease = if part.is_some() { wait_for_lease } else { take_lease }(&storage, &settings)?;
        if lease.note().is_some() && Properties::read(&storage)?.is_some() {
            publish::keep_promise(&open_table(storage.clone(), &settings)?, &lease)?;
        }
        clock::start(&storage)?;
        let inspection = inspect_for_writing(&storage, &settings)?;
        let Inspection { mut table, properties, mut snapshot, schema, mut checkpoint } = inspection;
        let exists = properties.is_some();
        if let Some(mut properties) = properties {
            if settings.config.drop_metadata_table {
                metadata_table::remove(&storage, &mut properties)?;
            }
            let found = properties.clone();
            if settings.action == Action::Append || checkpoint.has_later_foreign_write {
                table.definition.unique_keys = UniqueKeys::Unknown;
            }
            if checkpoint.has_later_foreign_write {
                properties.remove(super::stored_keys::DISTINCT_KEYS);
            }
            table.definition.is_recorded = true;
            table.definition.record_index(&mut properties);
            if properties != found {
                properties.replace(&storage)?;
            }
            warn_if_ahead(&snapshot.timeline);
            other_writers::warn_of_foreign(&snapshot.timeline)?;
            recovery::roll_back(&table, &mut snapshot.timeline, part.as_ref())?;
        }
        Checkpoint::remove_unfinished_copy(&storage)?;
        // The store's clock is read now, since the write time is set where no request may be made.
        if settings.config.write_time_field.is_some() {
            clock::now(&storage)?;
        }
        if let Some(part) = &part {
            let mut position = checkpoint.position.clone();
            part.add_missing_cursors(&mut position);
            checkpoint.keep_copy(&storage, None, &position)?;
            checkpoint.position = position;
        }
        // An overwrite replaces the rows with those of the whole source, so it reads that from the start.
        let position = if settings.replaces.is_some() { Position::default() } else { checkpoint.position.clone() };
        let lease = part.is_none().then_some(lease);

        let mut services = Scheduler::new(table.clone(), settings.clone(), context);
        if exists {
            services.at_open(&snapshot.timeline)?;
            snapshot = table.snapshot()?;
        }
        let index_bytes = indexing::share_of(context.memory_bytes);
        let key_index = match indexing::is_kept(&table.definition, &settings, part.is_some()) {
            true if exists => {
                KeyIndex::open(&storage, &snapshot.timeline, checkpoint.key_index.as_deref(), index_bytes)?
            }
            true => Some(KeyIndex::empty(&storage, index_bytes)),
            false => None,
        };
        let known_schema = (!schema.is_empty()).then(|| schema.logical.clone());
        let mut writer = Self {
            admitter: Admitter::new(schema, &table.definition)?,
            groups: FileGroups::new(settings.replaces.is_some() || !exists, part.is_some(), &snapshot),
            buffer: Vec::new(),
            buffered_bytes: 0,
            key_index,
            tombstones: None,
            open_commit: None,
            rewrite: Default::default(),
            flushes: 0,
            flush_metric: context.flushes.clone(),
            planner: Planner::new(),
            is_bounded: context.bounded,
            memory_bytes: context.memory_bytes,
            settings,
            table,
            exists,
            lease,
            part,
            snapshot,
            checkpoint,
            services,
        };
        writer.schedule_tick();
        Ok((writer, position, known_schema))
    }
}
