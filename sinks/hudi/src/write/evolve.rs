//! Extends and widens a table's schema so that it holds a batch.

use std::sync::LazyLock;

use anabranch_api::{
    ChangeBatch, Fit, Result, convert, fit,
    names::{self, SourceNames},
    types,
};
use anabranch_client_hudi::{
    format::schema::{self, TableSchema},
    options::TableType,
    table::definition::Definition,
};
use arrow_array::Array;
use arrow_schema::{DataType, TimeUnit};
use hashbrown::HashMap;

use crate::{column_roles, settings::Settings};

pub(super) static WRITE_TIME: LazyLock<DataType> = LazyLock::new(|| types::instant(TimeUnit::Microsecond));

pub(super) struct Evolution {
    /// `None` if the table's schema stays as it is.
    pub(super) schema: Option<TableSchema>,
    /// Whether another batch with this one's schema would need nothing more.
    pub(super) is_complete: bool,
}

pub(super) fn evolve(
    stored: &TableSchema,
    batch: &ChangeBatch,
    settings: &Settings,
    table: &Definition,
) -> Result<Evolution> {
    let write_time = settings.config.write_time_field.as_deref();
    let mut added = Vec::new();
    let mut widened = Vec::new();
    let mut is_complete = true;
    let mut known: HashMap<_, _> = stored.logical.fields().iter().map(|f| (f.name().to_lowercase(), f)).collect();
    for (field, column) in batch.rows.schema_ref().fields().iter().zip(batch.rows.columns()) {
        let name = field.name();
        let data_type = field.data_type();
        let verdict = match known.get(&name.to_lowercase()) {
            _ if write_time == Some(name) => {
                Err(("it is the `write-time-field`, which the source cannot set".to_owned(), None))
            }
            Some(other) if other.name() == name => {
                if let Fit::Widen(wider) = fit(other.data_type(), data_type)
                    && may_widen(name, other.data_type(), &wider, settings, table)
                {
                    widened.push((name.as_str(), wider));
                } else if let Some(coarser) = with_more_years(other.data_type(), data_type) {
                    // The recorded type stays for as long as the values fit it, so each batch has to be checked.
                    is_complete = false;
                    widened.extend(convert(column, other.data_type()).is_err().then_some((name.as_str(), coarser)));
                }
                continue;
            }
            Some(other) => Err((format!("readers cannot tell it from `{}`", other.name()), None)),
            None => check_new_column(name, data_type, table),
        };
        // A column that cannot be stored loses nothing until it has a value.
        match (verdict, (0..column.len()).find(|&row| column.is_valid(row))) {
            (Err((why, hint)), Some(row)) => {
                let error = batch.refuse(row, format!("column `{}`: {why}", name.escape_debug()));
                return Err(hint.into_iter().fold(error, |error, hint| error.with_hint(hint)));
            }
            (Err(_), None) => is_complete = false,
            (Ok(()), _) => {
                known.insert(name.to_lowercase(), field);
                added.push((name.as_str(), data_type));
            }
        }
    }
    added.extend(write_time.filter(|name| stored.index_of(name).is_none()).map(|name| (name, &*WRITE_TIME)));
    let change = || stored.widened(&widened)?.extended(added.iter().copied());
    let schema = (!added.is_empty() || !widened.is_empty()).then(change).transpose();
    let schema = schema.map_err(|cause| batch.refuse(0, cause))?;
    let named = schema.as_ref().unwrap_or(stored).with_source_names(SourceNames::of(batch.rows.schema_ref()));
    Ok(Evolution { schema: named.map_err(|cause| batch.refuse(0, cause))?.or(schema), is_complete })
}

/// The type that a column in nanoseconds must take to hold an `incoming` type in a coarser unit, which reaches further
/// into the past and the future.
fn with_more_years(recorded: &DataType, incoming: &DataType) -> Option<DataType> {
    let coarser = (recorded != incoming).then(|| schema::without_nanoseconds(recorded))?;
    (coarser != *recorded && fit(&coarser, incoming) == Fit::Holds).then_some(coarser)
}

/// The `stored` schema, with the columns that this worker has added or widened. The error names a column that another
/// worker has changed in another way, and this one must then start again.
pub(super) fn merge(
    stored: &TableSchema,
    ours: &TableSchema,
    settings: &Settings,
    table: &Definition,
) -> Result<TableSchema, String> {
    let mut widened = Vec::new();
    for field in ours.logical.fields() {
        let Ok(theirs) = stored.logical.field_with_name(field.name()) else { continue };
        let name = field.name();
        let from = theirs.data_type();
        let to = field.data_type();
        let rewrite = Rewrite::between(&schema::stored_type(from), &schema::stored_type(to), table);
        if (fit(from, to) == Fit::Widen(to.clone()) || with_more_years(from, to).as_ref() == Some(to))
            && may_widen(name, from, to, settings, table)
            && rewrite == Rewrite::Nothing
        {
            widened.push((name.as_str(), to.clone()));
        } else if from != to {
            return Err(format!("another worker has made `{name}` {}", types::name(from)));
        }
    }
    let source_names = SourceNames::of(&ours.logical);
    for (path, theirs) in SourceNames::of(&stored.logical).0 {
        if source_names.0.get(&path).is_some_and(|name| !names::are_alike(name, &theirs)) {
            return Err(format!("another worker has made `{path}` from the source's `{theirs}`"));
        }
    }
    let columns = ours.logical.fields().iter().map(|field| (field.name().as_str(), field.data_type()));
    let merged = stored.widened(&widened)?.extended(columns)?;
    Ok(merged.with_source_names(source_names)?.unwrap_or(merged))
}

pub(super) fn log_changes(table: &str, before: &TableSchema, after: &TableSchema) {
    for (index, field) in after.logical.fields().iter().enumerate().filter(|_| !before.is_empty()) {
        let name = field.name();
        let data_type = types::name(field.data_type());
        match before.logical.fields().get(index) {
            None => tracing::info!("table {table}: adding the column {name} {data_type}"),
            Some(old) if old != field => tracing::info!("table {table}: widening the column {name} to {data_type}"),
            Some(_) => {}
        }
    }
}

fn may_widen(name: &String, from: &DataType, to: &DataType, settings: &Settings, table: &Definition) -> bool {
    let stored_from = schema::stored_type(from);
    let stored_to = schema::stored_type(to);
    // Java compares ordering values of one class only, and a key's or a folder's text must stay the same.
    let is_in_text = table.key.contains(name) || table.partitioning.fields.contains(name);
    let may_change = table.ordering.as_ref() != Some(name) && (!is_in_text || to.is_signed_integer());
    // A load that overwrites some partitions does not know the files of the others, so it cannot rewrite them.
    let may_rewrite = settings.replaces.is_none() || settings.replaces_whole_table();
    keeps_units(from, to)
        && (stored_from == stored_to || may_change)
        && (may_rewrite || Rewrite::between(&stored_from, &stored_to, table) == Rewrite::Nothing)
        && schema::check_column(name, to).is_ok()
}

/// Whether no time of day changes its unit. The files hold those as plain integers, which do not say their unit.
fn keeps_units(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::Time32(_) | DataType::Time64(_), _) => from == to,
        _ => parts(from, to).into_iter().all(|(from, to)| keeps_units(from, to)),
    }
}

/// The types within a nested type, each with what it is widened to.
fn parts<'a>(from: &'a DataType, to: &'a DataType) -> Vec<(&'a DataType, &'a DataType)> {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => vec![(from.data_type(), to.data_type())],
        (DataType::Map(from, _), DataType::Map(to, _)) => vec![(types::map_value(from), types::map_value(to))],
        (DataType::Struct(from), DataType::Struct(to)) => {
            from.iter().zip(to).map(|(from, to)| (from.data_type(), to.data_type())).collect()
        }
        _ => Vec::new(),
    }
}

/// The file groups that a commit must write again, because Spark would not read them under its schema.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rewrite {
    #[default]
    Nothing,
    ThoseWithLogs,
    All,
}

impl Rewrite {
    pub(super) fn after(before: &TableSchema, after: &TableSchema, table: &Definition) -> Self {
        let columns = before.stored.fields().iter().zip(after.stored.fields());
        columns.map(|(from, to)| Self::between(from.data_type(), to.data_type(), table)).max().unwrap_or_default()
    }

    fn between(from: &DataType, to: &DataType, table: &Definition) -> Self {
        let is_changed =
            |(from, to)| Self::between(from, to, table) != Self::Nothing || (!DataType::is_nested(from) && from != to);
        match from {
            _ if from == to => Self::Nothing,
            // Spark's vectorized reader takes new fields within a column, but no new types.
            nested if nested.is_nested() && parts(from, to).into_iter().any(is_changed) => Self::All,
            nested if nested.is_nested() => Self::Nothing,
            // Spark widens a float through its decimal text, and so would read another number than the file holds.
            DataType::Float32 => Self::All,
            // Hudi 0.15 promotes types in base files, but not in Parquet log blocks.
            _ if table.version < 8 && table.table_type == TableType::MergeOnRead => Self::ThoseWithLogs,
            _ => Self::Nothing,
        }
    }
}

/// The error is the cause, and a hint if there is one.
fn check_new_column(name: &String, data_type: &DataType, table: &Definition) -> Result<(), (String, Option<String>)> {
    schema::check_column(name, data_type).map_err(|cause| (cause, None))?;
    let misfit = column_roles::misfits(name, data_type, &schema::stored_type(data_type), table).into_iter().next();
    misfit.map_or(Ok(()), |misfit| Err((misfit.cause, misfit.hint)))
}
