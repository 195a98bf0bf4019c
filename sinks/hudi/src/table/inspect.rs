//! Finds out what a table is, and whether it can be written with these settings. Changes nothing.

use anabranch_api::{Error, Result, can_convert, types};
use anabranch_client_hudi::{
    format::{properties::Properties, schema::TableSchema, timeline::Timeline},
    table::{Snapshot, Table, changelog, compatibility, definition::Definition, metadata_table, view},
    transaction::other_writers,
};
use anabranch_storage::Storage;

use super::{key_scope, mismatches::mismatches, obstacles::Obstacles, takeover};
use crate::{
    checkpoint::Checkpoint,
    settings::{Action, Settings},
};

/// What a table was found to be.
pub(crate) struct Inspection {
    pub(crate) table: Table,
    /// `None` if the table does not exist.
    pub(crate) properties: Option<Properties>,
    pub(crate) snapshot: Snapshot,
    pub(crate) schema: TableSchema,
    pub(crate) checkpoint: Checkpoint,
}

/// Refuses a table that cannot be written safely with these settings. Changes nothing.
pub(crate) fn inspect(storage: &Storage, settings: &Settings) -> Result<Inspection> {
    examine(storage, settings, false)
}

/// As [`inspect`], but also refuses another program's unfinished write, and a missing table that may not be created.
pub(crate) fn inspect_for_writing(storage: &Storage, settings: &Settings) -> Result<Inspection> {
    let inspection = examine(storage, settings, true)?;
    let only_deletes = matches!(settings.action, Action::Delete | Action::NamePartition);
    if inspection.properties.is_some() || (settings.config.create_table && !only_deletes) {
        return Ok(inspection);
    }
    let error = Error::failed(format!("there is no Hudi table at {}", storage.location()));
    Err(if only_deletes { error } else { error.with_hint("run `anabranch create`, or set `create-table: true`") })
}

/// Inspects a table. The error names every obstacle that can be found, so that the user can remove them all at once.
fn examine(storage: &Storage, settings: &Settings, writes_rows: bool) -> Result<Inspection> {
    let mut obstacles = Obstacles::default();
    let inspection = find_obstacles(storage, settings, writes_rows, &mut obstacles);
    obstacles.conclude(inspection, storage.location())
}

/// Adds what it finds to `obstacles`. It fails only at one that makes further checks impossible.
fn find_obstacles(
    storage: &Storage,
    settings: &Settings,
    writes_rows: bool,
    obstacles: &mut Obstacles,
) -> Result<Inspection> {
    let properties = Properties::read(storage)?;
    let unsupported = properties.as_ref().map(compatibility::unsupported_features).unwrap_or_default();
    let has_usual_rows = unsupported.is_empty();
    obstacles.extend(unsupported);
    let definition = match &properties {
        Some(properties) => {
            if !settings.config.drop_metadata_table {
                let hint = "set `drop-metadata-table: true` on the sink, and give other writers \
                            `hoodie.metadata.enable=false`";
                obstacles.note(metadata_table::check_absent(properties).map_err(|error| error.with_hint(hint)))?;
            }
            Definition::parse(properties, &settings.table_options())?
        }
        None => {
            if [6, 9].into_iter().any(|v| Timeline::load(storage, v).is_ok_and(|found| !found.instants.is_empty())) {
                return Err(Error::failed("there is a timeline, but `hoodie.properties` is missing"));
            }
            Definition::for_new_table(&settings.table_options())
        }
    };
    obstacles.extend(mismatches(&definition, settings));
    let lack = settings.lack_for_concurrency(&definition);
    obstacles.extend(lack.map(|lack| Error::failed(format!("`hoodie.write.concurrency.mode` needs {lack}"))));
    let mut table = Table { storage: storage.clone(), definition };
    let snapshot = table.snapshot()?;
    if writes_rows {
        obstacles.extend(other_writers::obstacles(&table, &snapshot.timeline)?);
    }
    let schema = table.schema(&snapshot.timeline)?;
    let mut checkpoint = Checkpoint::recover(storage, &snapshot.timeline)?;
    if properties.is_some() {
        let is_takeover = !table.definition.is_recorded || checkpoint.has_later_foreign_write;
        let mut unsupported = compatibility::unsupported_state(&table, &schema);
        unsupported.extend(takeover::check_time_columns(&table.definition, &schema));
        let is_unchanged = checkpoint.is_of_last_commit(&table, &snapshot.timeline)?;
        if !is_unchanged {
            checkpoint.key_index = None;
        }
        if is_takeover || !is_unchanged {
            unsupported.extend(compatibility::unsupported_folders(&table)?);
        }
        let has_usual_rows = has_usual_rows && unsupported.is_empty();
        obstacles.extend(unsupported);
        if has_usual_rows && is_takeover {
            let groups = view::live_groups(&table, &snapshot, settings.config.listing_tasks)?;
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
