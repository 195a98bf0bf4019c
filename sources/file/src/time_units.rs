//! Stops a table before a numeric column would mix time units, such as milliseconds and microseconds. That can happen
//! where `columns` declares a Parquet time as a number.
//!
//! Nothing is stored. A read learns a column's unit from a file that was loaded earlier, or else from the first file
//! that it loads.

use std::collections::{BTreeMap, btree_map::Entry};

use anabranch_api::{Error, Result, TableId, TableRead, TableSpec, names, types};
use arrow_schema::{DataType, Schema, TimeUnit};

use crate::{
    fingerprint::is_finished,
    listing::{self, InputFile},
    parquet_rows::ParquetFile,
    plan::splits_of,
    routing::route,
    settings::Settings,
};

/// How many of the files that were loaded last are searched for a column, which may be new.
const MAX_RECALLED_FILES: usize = 16;

/// The unit of each time that becomes a number, by its column and its path within that.
type Units = BTreeMap<(String, String), &'static str>;

#[derive(Default)]
pub(crate) struct TimeUnits(BTreeMap<TableId, Units>);

impl TimeUnits {
    /// The error that stops the table, if `file` with this `schema` counts in another unit than earlier files.
    pub(crate) fn conflict(
        &mut self,
        settings: &Settings,
        (read, table): (&TableRead, &TableSpec),
        file: &InputFile,
        schema: &Schema,
    ) -> Result<Option<Error>> {
        let found = units_of(schema, table);
        let known = self.0.entry(read.id).or_default();
        recall(known, &found, settings, read, table)?;
        for (place, unit) in found {
            match known.entry(place) {
                Entry::Vacant(entry) => _ = entry.insert(unit),
                Entry::Occupied(entry) if *entry.get() == unit => {}
                Entry::Occupied(entry) => {
                    let (column, path) = entry.key();
                    let first = entry.get();
                    let source = names::in_yaml(column);
                    let new = names::in_yaml(&format!("{column}_2"));
                    let cause = format!("column `{column}{path}` counts {unit}, but in earlier files {first}");
                    return Ok(Some(Error::failed(format!("{}: {cause}", file.path)).with_hint(format!(
                        "write the file again in {first}; or go on in a new column, with `rename: {{{source}: {new}}}` \
                         and `columns: {{{source}: string}}` in the table's entry of `tables`"
                    ))));
                }
            }
        }
        Ok(None)
    }
}

/// Adds the units of the files that the table has had, until all that are `wanted` are known.
fn recall(known: &mut Units, wanted: &Units, settings: &Settings, read: &TableRead, table: &TableSpec) -> Result<()> {
    let is_done = |known: &Units| wanted.keys().all(|place| known.contains_key(place));
    if is_done(known) {
        return Ok(());
    }
    let logs = listing::list(settings)?.unwrap_or_default();
    let logs =
        logs.iter().rev().filter(|log| route(settings, &log.path).is_ok_and(|it| it.tables().contains(&read.id)));
    let loaded = logs.flat_map(|log| {
        let streams = log.streams();
        log.named_files().filter(move |file| {
            let mut cursors = streams.iter().flat_map(|stream| splits_of(&read.furthest, stream));
            cursors.any(|(_, cursor)| is_finished(cursor, &file.info))
        })
    });
    for file in loaded.take(MAX_RECALLED_FILES) {
        let parquet = ParquetFile::open(file.content()?)?;
        let first_row = 0..parquet.rows().min(1);
        let tables = std::slice::from_ref(table);
        parquet.check_fits(&file.path, first_row.clone(), tables, settings.allowance, 0)?;
        let rows = parquet.batches(first_row, tables, 1)?.next().transpose()?;
        for (place, unit) in rows.map(|rows| units_of(rows.schema_ref(), table)).unwrap_or_default() {
            known.entry(place).or_insert(unit);
        }
        if is_done(known) {
            break;
        }
    }
    Ok(())
}

fn units_of(schema: &Schema, table: &TableSpec) -> Units {
    let mut units = Units::new();
    for field in schema.fields().iter().filter(|field| table.shape.needs(field.name())) {
        if let Some(declared) = table.declared(field.name(), |name| schema.index_of(name).is_ok()) {
            visit_counts(field.data_type(), declared, "", &mut |path, unit| {
                units.insert((field.name().clone(), path.to_owned()), unit);
            });
        }
    }
    units
}

fn visit_counts(from: &DataType, to: &DataType, path: &str, visit: &mut dyn FnMut(&str, &'static str)) {
    use DataType::*;
    match (from, to) {
        (List(from) | Map(from, _), List(to)) => visit_counts(from.data_type(), to.data_type(), path, visit),
        (Map(from, _), Map(to, _)) => visit_counts(types::map_value(from), types::map_value(to), path, visit),
        (Struct(from), Struct(to)) => {
            for (from, (_, to)) in from.iter().filter_map(|field| Some((field, to.find(field.name())?))) {
                visit_counts(from.data_type(), to.data_type(), &format!("{path}.{}", from.name()), visit);
            }
        }
        _ if !to.is_numeric() => {}
        (Date32, _) => visit(path, "days"),
        (Timestamp(unit, _) | Time32(unit) | Time64(unit), _) => visit(path, unit_name(*unit)),
        _ if *from == types::INT96 => visit(path, unit_name(TimeUnit::Nanosecond)),
        _ => {}
    }
}

fn unit_name(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "seconds",
        TimeUnit::Millisecond => "milliseconds",
        TimeUnit::Microsecond => "microseconds",
        TimeUnit::Nanosecond => "nanoseconds",
    }
}
