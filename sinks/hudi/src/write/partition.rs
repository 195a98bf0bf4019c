//! Finds the partition of each row, and applies the `partition` setting.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Error, Op, Result, changelog, types};
use anabranch_client_hudi::{
    format::{
        keys::{self, time::TimeFormat},
        rank::Rank,
        schema::TableSchema,
    },
    table::definition::Definition,
};
use arrow_array::{
    Array, RecordBatch,
    cast::AsArray,
    new_null_array,
    types::{Date32Type, Decimal128Type, Int32Type, Int64Type},
};
use arrow_schema::{DataType, Schema};
use hashbrown::HashMap;

use super::file_groups::{FileGroups, PartitionId};
use crate::settings::{Action, Settings};

/// A pattern of months has an entry for each day, and one without a date could have any number.
const MAX_CACHED_VALUES: usize = 1 << 16;

pub(super) struct Partitioner {
    time: Option<TimeFormat>,
    /// A cache of partitions, by the joined [fingerprints](push_fingerprint) of their columns.
    ids: HashMap<Vec<u8>, PartitionId>,
}

impl Partitioner {
    pub(super) fn new(table: &Definition) -> Result<Self> {
        Ok(Self { time: table.partitioning.time_format()?, ids: HashMap::new() })
    }

    /// The partition of each row, or `None` for a delete whose partition value cannot be trusted.
    pub(super) fn of_rows(
        &mut self,
        batch: &ChangeBatch,
        ranks: &[Option<Rank>],
        settings: &Settings,
        table: &Definition,
        schema: &TableSchema,
        groups: &mut FileGroups,
    ) -> Result<Vec<Option<PartitionId>>> {
        let fields = &table.partitioning.fields;
        if fields.is_empty() {
            return Ok(vec![Some(groups.partition_id("")); batch.len()]);
        }
        // A delete's partition value can be trusted if it is part of the key, or if the source sent the real old row,
        // which an ordering value shows.
        let is_in_key = table.partition_identifies();
        let knows_partition =
            |row: usize| batch.ops[row] == Op::Upsert || is_in_key || ranks.get(row).is_some_and(Option::is_some);
        let Some(first) = (0..batch.len()).find(|&row| knows_partition(row)) else {
            return Ok(vec![None; batch.len()]);
        };
        let mut columns = Vec::new();
        for field in fields {
            let Some(index) = schema.index_of(field) else {
                return Err(batch
                    .refuse(first, format!("column `{field}`: it partitions the table, but the row lacks it"))
                    .with_hint("check the name; if it is only null so far, give its type in `columns`"));
            };
            if let Some(row) =
                batch.unchanged.iter().find(|marks| marks.column == index).and_then(|m| m.rows.set_indices().next())
            {
                return Err(
                    batch.refuse(row, format!("column `{field}`: it partitions the table, but the source left it out"))
                );
            }
            columns.push(batch.rows.column(index).as_ref());
        }
        let allows_empty = settings.config.allows_empty_partition_values || settings.action == Action::NamePartition;
        let must_be_exact = |row: usize| !allows_empty && batch.ops[row] == Op::Upsert;
        let is_time = |field| table.partitioning.time_fields.contains(field);
        let times: Vec<_> = fields.iter().map(|field| self.time.as_ref().filter(|_| is_time(field))).collect();
        let mut values = Vec::new();
        let mut last = (Vec::new(), None);
        let mut find = |row: usize| {
            values.clear();
            for ((field, column), time) in fields.iter().zip(&columns).zip(&times) {
                if let Some(text) = column.as_string_opt::<i32>().filter(|_| time.is_none())
                    && keys::passes_for_null(text.value(row))
                    && text.is_valid(row)
                    && must_be_exact(row)
                {
                    return Err(refuse_empty(batch, row, field, text.value(row)));
                }
                push_fingerprint(&mut values, *column, row, *time)
                    .map_err(|why| batch.refuse(row, format!("column `{field}`: {why}")))?;
            }
            if last.1.is_none() || values != last.0 {
                let id = match self.ids.get(&values) {
                    Some(&id) => id,
                    None => {
                        let path = partition_path(&columns, row, self.time.as_ref(), settings, table, schema)
                            .map_err(|cause| batch.refuse(row, cause))?;
                        if self.ids.len() == MAX_CACHED_VALUES {
                            self.ids.clear();
                        }
                        *self.ids.entry(values.clone()).or_insert(groups.partition_id(&path))
                    }
                };
                last.1 = Some(id);
                std::mem::swap(&mut last.0, &mut values);
            }
            Ok(last.1)
        };
        let mut ids = Vec::with_capacity(batch.len());
        for row in 0..batch.len() {
            ids.push(match if knows_partition(row) { find(row) } else { Ok(None) } {
                // The source may have made the value up, and the key alone finds the row.
                Err(_) if self.time.is_some() && batch.ops[row] != Op::Upsert && !is_in_key => None,
                found => found?,
            });
        }
        Ok(ids)
    }
}

/// Appends bytes that only values of one partition share, which is quicker than spelling the value.
#[inline]
fn push_fingerprint(
    out: &mut Vec<u8>,
    column: &dyn Array,
    row: usize,
    time: Option<&TimeFormat>,
) -> Result<(), &'static str> {
    let is_null = column.is_null(row);
    out.push(is_null.into());
    match (time, column.data_type()) {
        _ if is_null => {}
        (Some(time), _) => {
            let period = time.period(column, row)?;
            out.extend(period.start_millis.to_le_bytes());
            out.extend(period.offset.seconds().to_le_bytes());
        }
        (_, DataType::Date32) => out.extend(column.as_primitive::<Date32Type>().value(row).to_le_bytes()),
        (_, DataType::Int64) => out.extend(column.as_primitive::<Int64Type>().value(row).to_le_bytes()),
        // The column may be widened while the cache lives.
        (_, DataType::Int32) => out.extend(i64::from(column.as_primitive::<Int32Type>().value(row)).to_le_bytes()),
        (_, DataType::Decimal128(..)) => out.extend(column.as_primitive::<Decimal128Type>().value(row).to_le_bytes()),
        (_, DataType::Boolean) => out.push(column.as_boolean().value(row).into()),
        (_, DataType::Utf8) => push_with_length(out, column.as_string::<i32>().value(row)),
        // Only a table that another program made has such a partition column.
        _ => {
            let mut text = String::new();
            keys::push_text(&mut text, column, row);
            push_with_length(out, &text);
        }
    }
    Ok(())
}

/// The length makes joined values unambiguous.
fn push_with_length(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u32).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
}

fn refuse_empty(batch: &ChangeBatch, row: usize, field: &str, value: &str) -> Error {
    batch
        .refuse(row, format!("column `{field}`: it partitions the table, and Hudi would read {value:?} there as null"))
        .with_hint(
            "set `allow-empty-partition-values: true` to accept that, or partition a new table by another column",
        )
}

fn partition_path(
    columns: &[&dyn Array],
    row: usize,
    time: Option<&TimeFormat>,
    settings: &Settings,
    table: &Definition,
    schema: &TableSchema,
) -> Result<String, String> {
    let mut folders = Vec::new();
    for (field, column) in table.partitioning.fields.iter().zip(columns) {
        let value =
            table.partitioning.value(time, field, *column, row).map_err(|why| format!("column `{field}`: {why}"))?;
        if settings.action == Action::NamePartition && column.is_null(row) {
            return Err(format!("column `{field}`: a partition that is to be deleted needs a value"));
        }
        if let Some((_, wanted)) = settings
            .partition_values
            .iter()
            .find(|(name, wanted)| name == field && spelled(schema, name, wanted) != value)
        {
            return Err(format!("column `{field}`: {value:?} is outside `partition`, which says {wanted:?}"));
        }
        folders.push(table.partitioning.folder(field, &value).map_err(|why| format!("column `{field}`: {why}"))?);
    }
    Ok(folders.join("/"))
}

/// A value of `partition` as its column's type spells it, so that `01` names the folder `1` of an integer.
pub(super) fn spelled(schema: &TableSchema, column: &str, text: &str) -> String {
    let field = schema.stored.field_with_name(column).ok();
    let Some(value) = field.and_then(|field| anabranch_api::parse_value(text, field.data_type())) else {
        return text.to_owned();
    };
    let mut spelled = String::new();
    keys::push_text(&mut spelled, &value, 0);
    spelled
}

/// Gives the values in `partition` to rows that lack them.
pub(super) fn with_partition_values(
    batch: ChangeBatch,
    settings: &Settings,
    table: &TableSchema,
) -> Result<ChangeBatch> {
    if settings.partition_values.is_empty() {
        return Ok(batch);
    }
    let mut fields = batch.rows.schema_ref().fields().to_vec();
    let mut columns = batch.rows.columns().to_vec();
    for (name, text) in &settings.partition_values {
        let given = fields.iter().position(|field| field.name() == name);
        let known = table.logical.field_with_name(name).ok().map(|field| field.data_type());
        let data_type = given.map(|index| fields[index].data_type()).or(settings.table.columns.get(name)).or(known);
        let data_type = data_type.unwrap_or(&DataType::Utf8).clone();
        let value = anabranch_api::parse_value(text, &data_type).ok_or_else(|| {
            Error::failed(format!("`partition` gives `{name}` {text:?}, which is no {}", types::name(&data_type)))
        })?;
        let own = given.map_or_else(|| new_null_array(&data_type, batch.len()), |index| columns[index].clone());
        let picks: Vec<_> = (0..batch.len()).map(|row| if own.is_null(row) { (1, 0) } else { (0, row) }).collect();
        let filled = arrow_select::interleave::interleave(&[&own, &value], &picks)?;
        match given {
            Some(index) => columns[index] = filled,
            None => {
                fields.push(Arc::new(arrow_schema::Field::new(name, data_type, true)));
                columns.push(filled);
            }
        }
    }
    let schema = Schema::new_with_metadata(fields, batch.rows.schema_ref().metadata().clone());
    Ok(ChangeBatch { rows: RecordBatch::try_new(Arc::new(schema), columns)?, ..batch })
}

/// Debezium makes up an empty string for a column that a delete lacks. In a changelog's row that counts as null, so that
/// the row has a partition.
pub(super) fn without_empty_partitions_in_deletes(batch: ChangeBatch, fields: &[String]) -> Result<ChangeBatch> {
    let Some(ops) = batch.rows.column_by_name(changelog::OP).and_then(|ops| ops.as_string_opt::<i32>()) else {
        return Ok(batch);
    };
    let mut columns = batch.rows.columns().to_vec();
    for (index, _) in fields.iter().filter_map(|field| batch.rows.schema_ref().fields().find(field)) {
        let Some(texts) = columns[index].as_string_opt::<i32>() else { continue };
        let is_made_up = texts.iter().zip(ops).map(|(text, op)| text == Some("") && op == Some(changelog::DELETE));
        columns[index] = arrow_select::nullif::nullif(texts, &Vec::from_iter(is_made_up).into())?;
    }
    Ok(ChangeBatch { rows: RecordBatch::try_new(batch.rows.schema(), columns)?, ..batch })
}
