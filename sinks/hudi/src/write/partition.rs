//! Finds the partition of each row, and applies the `partition` setting.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Error, Op, Result, types};
use anabranch_client_hudi::{
    format::{keys, rank::Rank, schema::TableSchema},
    table::definition::Definition,
};
use arrow_array::{Array, RecordBatch, new_null_array};
use arrow_schema::{DataType, Schema};
use hashbrown::HashMap;

use super::file_groups::{FileGroups, PartitionId};
use crate::settings::{Action, Settings};

#[derive(Default)]
pub(super) struct Partitioner {
    /// A cache of partitions, by the joined values of their columns.
    ids: HashMap<String, PartitionId>,
}

impl Partitioner {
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
        let mut values = String::new();
        let mut last = (String::new(), None);
        let mut ids = Vec::with_capacity(batch.len());
        for row in 0..batch.len() {
            if !knows_partition(row) {
                ids.push(None);
                continue;
            }
            values.clear();
            for (field, column) in fields.iter().zip(&columns) {
                let start = values.len();
                keys::push_text(&mut values, *column, row);
                if keys::passes_for_null(&values[start..]) && column.is_valid(row) && must_be_exact(row) {
                    return Err(refuse_empty(batch, row, field, &values[start..]));
                }
                // The length makes the joined values unambiguous.
                values.extend(["\0", itoa::Buffer::new().format(values.len() - start), "\0"]);
            }
            if last.1.is_none() || values != last.0 {
                if !self.ids.contains_key(&values) {
                    let path = partition_path(&columns, row, settings, table, schema)
                        .map_err(|cause| batch.refuse(row, cause))?;
                    self.ids.insert(values.clone(), groups.partition_id(&path));
                }
                last.1 = self.ids.get(&values).copied();
                std::mem::swap(&mut last.0, &mut values);
            }
            ids.push(last.1);
        }
        Ok(ids)
    }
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
    settings: &Settings,
    table: &Definition,
    schema: &TableSchema,
) -> Result<String, String> {
    let mut folders = Vec::new();
    for (field, column) in table.partitioning.fields.iter().zip(columns) {
        let mut value = String::new();
        keys::push_text(&mut value, *column, row);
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
