//! Takes a table for writing: the lease, the safety checks, recovery from a crash, and the position.

use std::sync::Arc;

use anabranch_api::{Error, OpenContext, Position, Result, can_convert, types};
use anabranch_storage::{Lease, Storage};
use arrow_schema::SchemaRef;

use super::{TableWriter, admit::Admitter, checkpoint::Checkpoint, groups::Groups, plan::Planner, publish, sharing};
use crate::{
    clock,
    format::{
        properties::Properties,
        schema::TableSchema,
        timeline::{self, Timeline},
    },
    services::{Scheduler, ownership, rollback},
    settings::{Action, Settings},
    table::{
        Snapshot, Table, changelog,
        definition::{Definition, UniqueKeys},
        key_scope,
        obstacles::Obstacles,
        takeover, view,
    },
};

/// What a table was found to be.
pub(crate) struct Inspection {
    pub(crate) table: Table,
    /// `None` if the table does not exist.
    properties: Option<Properties>,
    snapshot: Snapshot,
    schema: TableSchema,
    checkpoint: Checkpoint,
}

pub(crate) fn lease_path(holder: &str) -> String {
    format!(".hoodie/.locks/anabranch-{holder}.lock")
}

pub(super) fn take_lease(storage: &Storage, settings: &Settings) -> Result<Lease> {
    Lease::acquire(storage, &lease_path("writer"), &format!("the table {}", storage.location()), settings.lease_term)
}

/// Works under the writer's lease. `None` if a job has that.
pub(super) fn as_writer<T>(settings: &Settings, work: impl FnOnce(&Table, &Lease) -> Result<T>) -> Result<Option<T>> {
    let storage = Storage::new(&settings.location)?;
    let what = format!("the table {}", storage.location());
    let Ok(lease) = Lease::try_acquire(&storage, &lease_path("writer"), &what, settings.lease_term)? else {
        return Ok(None);
    };
    let table = Table::open(storage, settings)?;
    publish::keep_promise(&table, &lease)?;
    work(&table, &lease).map(Some)
}

/// Refuses a table that cannot be written safely with these settings. Changes nothing.
pub(crate) fn inspect(storage: &Storage, settings: &Settings) -> Result<Inspection> {
    examine(storage, settings, false)
}

/// The error names every obstacle that can be seen.
fn examine(storage: &Storage, settings: &Settings, writes_rows: bool) -> Result<Inspection> {
    let mut obstacles = Obstacles::default();
    let inspection = find_obstacles(storage, settings, writes_rows, &mut obstacles);
    obstacles.conclude(inspection, storage.location())
}

/// Fails at an obstacle that hides the rest.
fn find_obstacles(
    storage: &Storage,
    settings: &Settings,
    writes_rows: bool,
    obstacles: &mut Obstacles,
) -> Result<Inspection> {
    let properties = Properties::read(storage)?;
    let unsupported = properties.as_ref().map(takeover::unsupported_features).unwrap_or_default();
    let has_usual_rows = unsupported.is_empty();
    obstacles.extend(unsupported);
    let definition = match &properties {
        Some(properties) => {
            if !settings.config.drop_metadata_table {
                obstacles.note(takeover::check_no_metadata_table(properties))?;
            }
            Definition::parse(properties, settings)?
        }
        None => {
            if [6, 9].into_iter().any(|v| Timeline::load(storage, v).is_ok_and(|found| !found.instants.is_empty())) {
                return Err(Error::failed("there is a timeline, but `hoodie.properties` is missing"));
            }
            Definition::for_new_table(settings)
        }
    };
    obstacles.extend(definition.mismatches(settings));
    let lack = settings.lack_for_concurrency(&definition);
    obstacles.extend(lack.map(|lack| Error::failed(format!("`hoodie.write.concurrency.mode` needs {lack}"))));
    let mut table = Table { storage: storage.clone(), definition };
    let snapshot = table.snapshot()?;
    if writes_rows {
        obstacles.extend(ownership::obstacles(&table, &snapshot.timeline)?);
    }
    let schema = table.schema(&snapshot.timeline)?;
    let checkpoint = Checkpoint::recover(storage, &snapshot.timeline)?;
    if properties.is_some() {
        let unsupported = takeover::unsupported_state(&table, &schema)?;
        let has_usual_rows = has_usual_rows && unsupported.is_empty();
        obstacles.extend(unsupported);
        if has_usual_rows && (!table.definition.is_recorded || checkpoint.has_later_foreign_write) {
            let mut groups = view::all_groups(&table, &snapshot, settings.config.listing_tasks)?;
            groups.retain(|group| group.replaced_at.is_none());
            let has_right_index = obstacles.note(takeover::check_index(&table.definition, &groups))?;
            obstacles.note(takeover::check_rows(&mut table, &snapshot, &schema, &groups, has_right_index))?;
            let is_changelog = changelog::is_in_use(&table, &snapshot.timeline, &schema);
            obstacles.note(is_changelog.map(|is_in_use| table.definition.has_operation_column |= is_in_use))?;
            if writes_rows && settings.config.key_scope.is_none() {
                obstacles.note(key_scope::check(&table, &snapshot.timeline, &schema, &groups))?;
            }
        }
    }
    Ok(Inspection { table, properties, snapshot, schema, checkpoint })
}

pub(crate) fn position(storage: &Storage, settings: &Settings) -> Result<Position> {
    let definition = match Properties::read(storage)? {
        Some(properties) => Definition::parse(&properties, settings)?,
        None => Definition::for_new_table(settings),
    };
    Ok(Checkpoint::recover(storage, &Table { storage: storage.clone(), definition }.timeline()?)?.position)
}

impl Inspection {
    pub(crate) fn check_column_types(&self, settings: &Settings) -> Result<()> {
        let stored = settings
            .table
            .columns
            .iter()
            .filter_map(|(name, ours)| Some((name, ours, self.schema.logical.field_with_name(name).ok()?)));
        match stored.into_iter().find(|(_, ours, stored)| {
            !can_convert(ours, stored.data_type()) || (ours.is_floating() && !stored.data_type().is_floating())
        }) {
            Some((name, ours, stored)) => Err(Error::failed(format!(
                "column `{name}` is {} in `columns`, but {} in {}",
                types::name(ours),
                types::name(stored.data_type()),
                self.table.storage.location()
            ))),
            None => Ok(()),
        }
    }
}

pub(crate) fn inspect_for_writing(storage: &Storage, settings: &Settings) -> Result<Inspection> {
    let inspection = examine(storage, settings, true)?;
    let only_deletes = matches!(settings.action, Action::Delete | Action::NamePartition);
    if inspection.properties.is_some() || (settings.config.create_table && !only_deletes) {
        return Ok(inspection);
    }
    let error = Error::failed(format!("there is no Hudi table at {}", storage.location()));
    Err(if only_deletes { error } else { error.with_hint("run `anabranch create`, or set `create-table: true`") })
}

/// Returns false if the table exists.
pub(crate) fn create(storage: &Storage, settings: &Settings) -> Result<bool> {
    if inspect(storage, settings)?.properties.is_some() {
        return Ok(false);
    }
    let _lease = take_lease(storage, settings)?;
    let mut definition = Definition::for_new_table(settings);
    let columns = &settings.table.columns;
    let needed = || definition.key.iter().chain(&definition.partitioning.fields).chain(&definition.ordering);
    // Readers fail on a schema that lacks one of these. Without a schema, the first commit brings it.
    if needed().all(|name| columns.contains_key(name)) {
        let in_order = definition.key.iter().chain(columns.keys()).filter_map(|name| columns.get_key_value(name));
        let write_time = settings.config.write_time_field.as_deref().map(|name| (name, &*super::evolve::WRITE_TIME));
        let schema = TableSchema::empty(&definition.name)?
            .extended(in_order.map(|(name, t)| (name.as_str(), t)).chain(write_time));
        definition.create_schema = Some(schema.map_err(Error::failed)?.avro_text);
    }
    create_files(&Table { storage: storage.clone(), definition }).map(|()| true)
}

pub(super) fn create_files(table: &Table) -> Result<()> {
    // Java's readers list these folders, and fail if they are missing.
    table.storage.create_folder(if table.definition.version < 8 {
        ".hoodie/archived"
    } else {
        ".hoodie/timeline/history"
    })?;
    table.definition.to_properties().create(&table.storage)?;
    tracing::info!("created the Hudi table {}", table.storage.location());
    Ok(())
}

/// The rows are right all the same, so the table goes on.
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
        // A table that is refused is left without even a lock file. One that has had a lease is inspected under it.
        if !storage.head(&lease_path("writer")).is_ok_and(|lock| lock.is_some())
            && (Properties::read(&storage)?.is_some() || !settings.config.create_table)
        {
            inspect_for_writing(&storage, &settings)?;
        }
        let part = context.part.clone();
        let lease = if part.is_some() { sharing::await_turn } else { take_lease }(&storage, &settings)?;
        if lease.note().is_some() && Properties::read(&storage)?.is_some() {
            publish::keep_promise(&Table::open(storage.clone(), &settings)?, &lease)?;
        }
        clock::start(&storage)?;
        let inspection = inspect_for_writing(&storage, &settings)?;
        let Inspection { mut table, properties, mut snapshot, schema, mut checkpoint } = inspection;
        let exists = properties.is_some();
        if let Some(mut properties) = properties {
            if settings.config.drop_metadata_table {
                takeover::drop_metadata_table(&storage, &mut properties)?;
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
            ownership::warn_of_foreign(&snapshot.timeline)?;
            rollback::run(&table, &mut snapshot.timeline, part.as_ref())?;
        }
        Checkpoint::remove_unfinished_copy(&storage)?;
        // Rows are admitted where no request can be made.
        if settings.config.write_time_field.is_some() {
            clock::now(&storage)?;
        }
        if let Some(part) = &part {
            let mut position = checkpoint.position.clone();
            part.complete(&mut position);
            checkpoint.keep_copy(&storage, None, &position)?;
            checkpoint.position = position;
        }
        // What an overwrite leaves is the whole source, so it reads all of that.
        let position = if settings.replaces.is_some() { Position::default() } else { checkpoint.position.clone() };
        let lease = part.is_none().then_some(lease);

        let mut services = Scheduler::new(table.clone(), settings.clone(), context);
        if exists {
            services.at_open(&snapshot.timeline)?;
            snapshot = table.snapshot()?;
        }
        let known_schema = (!schema.is_empty()).then(|| schema.logical.clone());
        let mut writer = Self {
            admitter: Admitter::new(schema),
            groups: Groups::new(settings.replaces.is_some() || !exists, part.is_some(), &snapshot),
            buffer: Vec::new(),
            buffered_bytes: 0,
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
