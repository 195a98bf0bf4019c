//! Checks a batch against the table, and works out where each of its rows belongs.

use std::sync::{Arc, LazyLock};

use anabranch_core::{ChangeBatch, Op, Result, Unchanged, convert, types};
use arrow_array::{
    Array, ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, builder::StringBuilder, cast::AsArray,
    new_null_array,
};
use arrow_schema::{DataType, SchemaRef, TimeUnit};
use hashbrown::HashMap;

use super::{
    groups::{Groups, PartitionId},
    partition::{Partitioner, with_partition_values},
};
use crate::{
    format::{
        keys,
        rank::{self, Rank},
        schema::{self, TableSchema},
    },
    settings::{Action, Settings},
    table::definition::Definition,
};

pub(super) static WRITE_TIME: LazyLock<DataType> = LazyLock::new(|| types::instant(TimeUnit::Microsecond));
/// Hudi's readers hide a row in which this column is true.
const DELETE_FLAG: &str = "_hoodie_is_deleted";
/// What a flush allocates for each row.
const FLUSH_BYTES_PER_ROW: usize = 112;

/// A batch whose columns are the first ones of the table's schema, in their stored types.
pub(super) struct Admitted {
    pub(super) changes: ChangeBatch,
    pub(super) keys: StringArray,
    pub(super) places: Vec<Place>,
    /// The average.
    pub(super) row_bytes: usize,
    /// Empty without an ordering column.
    pub(super) ranks: Vec<Option<Rank>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    /// `None` for a delete that does not say.
    pub(super) partition: Option<PartitionId>,
    /// 0 in a table without buckets.
    pub(super) bucket: u32,
}

impl Admitted {
    pub(super) fn size_bytes(&self) -> usize {
        let per_row = size_of::<Place>() + FLUSH_BYTES_PER_ROW;
        self.changes.size_bytes()
            + self.keys.get_array_memory_size()
            + self.places.len() * per_row
            + size_of_val(&self.ranks[..])
    }

    pub(super) fn rank(&self, row: usize) -> Option<&Rank> {
        self.ranks.get(row)?.as_ref()
    }
}

pub(super) struct Admitter {
    pub(super) schema: Arc<TableSchema>,
    /// The last batch's schema, which the table's is known to cover.
    covered: Option<SchemaRef>,
    partitioner: Partitioner,
}

impl Admitter {
    pub(super) fn new(schema: TableSchema) -> Self {
        Self { schema: Arc::new(schema), covered: None, partitioner: Partitioner::default() }
    }

    pub(super) fn admit(
        &mut self,
        batch: ChangeBatch,
        settings: &Settings,
        table: &Definition,
        groups: &mut Groups,
    ) -> Result<Admitted> {
        let mut batch = with_partition_values(batch, settings, &self.schema)?;
        apply_action(&mut batch, settings.action)?;
        let only_deletes = matches!(settings.action, Action::Delete | Action::NamePartition);
        if !only_deletes && self.covered.as_ref() != Some(batch.rows.schema_ref()) {
            self.extend_schema(&batch, settings, table)?;
        }
        let changes = self.conform(batch, settings)?;
        let ranks = self.ranks(&changes, settings, table)?;
        let keys = match settings.action {
            Action::NamePartition => StringArray::new_repeated("", changes.len()),
            _ => self.record_keys(&changes, table)?,
        };
        let partitions = self.partitioner.of_rows(&changes, &ranks, settings, table, &self.schema, groups)?;
        let bucket_of = |row| table.buckets.as_ref().map_or(0, |buckets| buckets.of(keys.value(row)));
        let places =
            partitions.into_iter().enumerate().map(|(row, partition)| Place { partition, bucket: bucket_of(row) });
        let row_bytes = changes.size_bytes() / changes.len().max(1);
        Ok(Admitted { places: places.collect(), row_bytes, changes, keys, ranks })
    }

    fn extend_schema(&mut self, batch: &ChangeBatch, settings: &Settings, table: &Definition) -> Result<()> {
        let write_time = settings.config.write_time_field.as_deref();
        let (mut added, mut is_covered) = (Vec::new(), true);
        let mut names: HashMap<_, _> =
            self.schema.stored.fields().iter().map(|f| (f.name().to_lowercase(), f.name())).collect();
        for (field, column) in batch.rows.schema_ref().fields().iter().zip(batch.rows.columns()) {
            let (name, data_type) = (field.name(), field.data_type());
            let verdict = match names.get(&name.to_lowercase()) {
                _ if write_time == Some(name) => {
                    Err("it is the `write-time-field`, which the source cannot set".to_owned())
                }
                Some(other) if *other == name => continue,
                Some(other) => Err(format!("readers cannot tell it from `{other}`")),
                None => check_new_column(name, data_type, table),
            };
            // A column that cannot be stored loses nothing until it has a value.
            match (verdict, (0..column.len()).find(|&row| column.is_valid(row))) {
                (Err(why), Some(row)) => {
                    return Err(batch.refuse(row, format!("column `{}`: {why}", name.escape_debug())));
                }
                (Err(_), None) => is_covered = false,
                (Ok(()), _) => {
                    names.insert(name.to_lowercase(), name);
                    added.push((name.as_str(), data_type));
                }
            }
        }
        added.extend(write_time.filter(|name| self.schema.index_of(name).is_none()).map(|name| (name, &*WRITE_TIME)));
        for (name, data_type) in added.iter().filter(|_| !self.schema.is_empty()) {
            tracing::info!("table {}: adding the column {name} {}", settings.table.name, types::name(data_type));
        }
        drop(names);
        if !added.is_empty() {
            self.schema = Arc::new(self.schema.extended(added.into_iter()).map_err(|cause| batch.refuse(0, cause))?);
        }
        self.covered = is_covered.then(|| batch.rows.schema());
        Ok(())
    }

    fn conform(&self, batch: ChangeBatch, settings: &Settings) -> Result<ChangeBatch> {
        let TableSchema { logical, stored, required, .. } = &*self.schema;
        let (mut columns, mut unchanged) = (Vec::with_capacity(stored.fields().len()), Vec::new());
        let given = batch.rows.schema_ref().fields();
        for (index, (logical, stored)) in logical.fields().iter().zip(stored.fields()).enumerate() {
            let name = stored.name();
            let found = given
                .get(index)
                .filter(|field| field.name() == name)
                .map(|_| index)
                .or_else(|| Some(given.find(name)?.0));
            let column = match found {
                _ if settings.config.write_time_field.as_ref() == Some(name) => {
                    let now = TimestampMicrosecondArray::from_value(
                        jiff::Timestamp::now().as_millisecond() * 1000,
                        batch.len(),
                    );
                    Ok(Arc::new(now.with_data_type(WRITE_TIME.clone())) as ArrayRef)
                }
                Some(found) => convert(batch.rows.column(found), logical.data_type()),
                None => Ok(new_null_array(stored.data_type(), batch.len())),
            };
            let column = column.and_then(|column| convert(&column, stored.data_type())).map_err(|misfit| {
                batch.refuse(misfit.row, format!("column `{name}`: {}", misfit.cause)).with_hint(format!(
                    "the table's column is {}, and cannot change; write to a new path, with the wider type in `columns`",
                    types::name(logical.data_type())
                ))
            })?;
            let marks = batch.unchanged.iter().find(|marks| Some(marks.column) == found).map(|marks| &marks.rows);
            if let Some(required) = required[index].as_ref().filter(|_| settings.action != Action::NamePartition) {
                let is_written =
                    |row: usize| batch.ops[row] == Op::Upsert && marks.is_none_or(|marks| !marks.value(row));
                if let Some(row) =
                    (0..batch.len()).find(|&row| is_written(row) && schema::lacks_required(&column, row, required))
                {
                    return Err(batch.refuse(row, format!("column `{name}`: the table's schema allows no null there")));
                }
            }
            unchanged.extend(marks.map(|rows| Unchanged { column: index, rows: rows.clone() }));
            columns.push(column);
        }
        let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(batch.len()));
        Ok(ChangeBatch {
            rows: RecordBatch::try_new_with_options(stored.clone(), columns, &options)?,
            unchanged,
            ..batch
        })
    }

    fn record_keys(&self, batch: &ChangeBatch, table: &Definition) -> Result<StringArray> {
        let parts = table.key.iter().map(|name| match batch.rows.column_by_name(name) {
            Some(column) => Ok((name.as_str(), column.as_ref())),
            None => Err(batch.refuse(0, format!("column `{name}`: the key is null or missing"))),
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let (mut keys, mut key) = (StringBuilder::with_capacity(batch.len(), batch.len() * 8), String::new());
        for row in 0..batch.len() {
            if !keys::record_key(&mut key, &parts, table.names_in_key, row) {
                return Err(batch.refuse(row, format!("column `{}`: Hudi allows no empty key", table.key.join("`, `"))));
            }
            keys.append_value(&key);
        }
        Ok(keys.finish())
    }

    fn ranks(&self, batch: &ChangeBatch, settings: &Settings, table: &Definition) -> Result<Vec<Option<Rank>>> {
        let Some(name) = table.ordering.as_ref().filter(|_| settings.action != Action::NamePartition) else {
            return Ok(Vec::new());
        };
        let column = batch.rows.column_by_name(name);
        // Spark records `ts` by default, whether or not there is such a column.
        if column.is_none() && settings.config.ordering.is_none() {
            return Ok(Vec::new());
        }
        let rank = |(row, op): (usize, &Op)| match (op, column.and_then(|column| Rank::of(column, row))) {
            (Op::Upsert, None) => {
                Err(batch.refuse(row, format!("column `{name}`: the ordering value is null or missing")))
            }
            (Op::Upsert, rank) => Ok(rank),
            (_, rank) => Ok(rank.filter(|rank| settings.config.ordered_deletes && !rank.is_made_up())),
        };
        batch.ops.iter().enumerate().map(rank).collect()
    }
}

fn check_new_column(name: &String, data_type: &DataType, table: &Definition) -> Result<(), String> {
    schema::check_column(name, data_type)?;
    if table.partitioning.fields.contains(name) {
        keys::check_partition_type(data_type)?;
    }
    if table.key.contains(name) && data_type.is_nested() {
        return Err(format!("{} cannot be a key", types::name(data_type)));
    }
    if table.ordering.as_ref() == Some(name) && !rank::can_order(data_type) {
        return Err(format!("{} cannot order changes", types::name(data_type)));
    }
    Ok(())
}

fn apply_action(batch: &mut ChangeBatch, action: Action) -> Result<()> {
    if let Some(flags) = batch.rows.column_by_name(DELETE_FLAG).and_then(|flags| flags.as_boolean_opt()) {
        batch.ops.iter_mut().zip(flags).filter(|(_, flag)| *flag == Some(true)).for_each(|(op, _)| *op = Op::Delete);
    }
    match (action, batch.ops.iter().position(|&op| op != Op::Upsert)) {
        (Action::Delete, _) => batch.ops.iter_mut().filter(|op| **op == Op::Upsert).for_each(|op| *op = Op::Delete),
        (Action::Upsert, _) | (_, None) => {}
        (_, Some(row)) => {
            return Err(batch
                .refuse(row, "this operation cannot apply a delete or a change of key")
                .with_hint("set `hoodie.datasource.write.operation: upsert`"));
        }
    }
    Ok(())
}
