//! Checks a batch against the table, and works out where each of its rows belongs.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Error, Op, Result, Unchanged, convert};
use anabranch_client_hudi::{
    clock,
    format::{
        column_names::DELETE_FLAG,
        keys::{
            self,
            ambiguous::{self, Ambiguity},
        },
        rank::Rank,
        schema::{self, TableSchema},
    },
    table::definition::Definition,
};
use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchOptions, StringArray, TimestampMicrosecondArray, builder::StringBuilder,
    cast::AsArray, new_null_array,
};
use arrow_schema::{DataType, Schema, SchemaRef, TimeUnit};
use hashbrown::HashSet;

use super::{
    evolve::{Evolution, WRITE_TIME, evolve, log_changes},
    file_groups::{FileGroups, PartitionId},
    partition::{Partitioner, with_partition_values, without_empty_partitions_in_deletes},
    row_sizes,
};
use crate::settings::{Action, Settings};

/// What a flush allocates for each row.
const FLUSH_BYTES_PER_ROW: usize = 112;

/// A batch whose columns are the first ones of the table's schema, in their stored types.
pub(super) struct Admitted {
    pub(super) changes: ChangeBatch,
    pub(super) keys: StringArray,
    /// The rows whose plain record key another key may have too.
    pub(super) ambiguous_rows: Vec<usize>,
    pub(super) places: Vec<Place>,
    /// The size of each row.
    pub(super) row_bytes: Vec<u32>,
    /// Empty without an ordering column.
    pub(super) ranks: Vec<Option<Rank>>,
}

/// Where a row belongs in the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Place {
    /// `None` for a delete whose partition value cannot be trusted.
    pub(super) partition: Option<PartitionId>,
    /// 0 in a table without buckets.
    pub(super) bucket: u32,
}

impl Admitted {
    pub(super) fn size_bytes(&self) -> usize {
        let per_row = size_of::<Place>() + size_of::<u32>() + FLUSH_BYTES_PER_ROW;
        self.changes.size_bytes()
            + self.keys.get_array_memory_size()
            + self.places.len() * per_row
            + size_of_val(&self.ranks[..])
    }

    /// Converts the columns that have been widened since the batch was admitted.
    pub(super) fn widen(&mut self, schema: &TableSchema) -> Result<()> {
        let rows = &self.changes.rows;
        let fields = &schema.stored.fields()[..rows.num_columns()];
        let columns = rows.columns().iter().zip(fields).map(|(column, field)| convert(column, field.data_type()));
        let columns = columns.collect::<Result<_, _>>().map_err(|error| Error::internal(error.cause))?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        self.changes.rows = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?;
        Ok(())
    }

    /// One row as a batch of its own, which does not move to another key.
    pub(super) fn row(&self, row: usize) -> Self {
        Self {
            changes: ChangeBatch { moved: Vec::new(), ..self.changes.slice(row, 1) },
            keys: self.keys.slice(row, 1),
            ambiguous_rows: Vec::from_iter(self.ambiguous_rows.binary_search(&row).is_ok().then_some(0)),
            places: vec![self.places[row]],
            row_bytes: vec![self.row_bytes[row]],
            ranks: Vec::from_iter(self.ranks.get(row).cloned()),
        }
    }

    pub(super) fn rank(&self, row: usize) -> Option<&Rank> {
        self.ranks.get(row)?.as_ref()
    }
}

/// Where the table spells ambiguous keys otherwise than a new table would. The sets hold digests of record keys.
#[derive(Default)]
pub(super) struct Respellings {
    /// The keys that take their other spelling, each by the one that it would have in a new table.
    pub(super) respelled: HashSet<u128>,
    /// The plain record keys that rows with different keys have. Only writes without a look-up leave those.
    pub(super) shared: HashSet<u128>,
}

pub(super) struct Admitter {
    pub(super) schema: Arc<TableSchema>,
    /// The last batch's schema, which the table's is known to cover.
    covered: Option<SchemaRef>,
    partitioner: Partitioner,
    /// They are looked for when the first ambiguous key is flushed.
    pub(super) respellings: Option<Respellings>,
}

impl Admitter {
    pub(super) fn new(schema: TableSchema, table: &Definition) -> Result<Self> {
        Ok(Self { schema: Arc::new(schema), covered: None, partitioner: Partitioner::new(table)?, respellings: None })
    }

    /// A batch that is refused changes nothing.
    pub(super) fn admit(
        &mut self,
        batch: ChangeBatch,
        settings: &Settings,
        table: &Definition,
        groups: &mut FileGroups,
    ) -> Result<Admitted> {
        let mut batch = with_partition_values(batch, settings, &self.schema)?;
        if settings.table.is_changelog {
            batch = without_empty_partitions_in_deletes(batch, &table.partitioning.fields)?;
        }
        apply_action(&mut batch, settings.action)?;
        let only_deletes = matches!(settings.action, Action::Delete | Action::NamePartition);
        if only_deletes || self.covered.as_ref() == Some(batch.rows.schema_ref()) {
            return self.place(batch, settings, table, groups);
        }
        let Evolution { schema, is_complete } = evolve(&self.schema, &batch, settings, table)?;
        let before = self.schema.clone();
        let covered = is_complete.then(|| batch.rows.schema());
        self.schema = schema.map_or_else(|| before.clone(), Arc::new);
        let admitted = self.place(batch, settings, table, groups);
        if admitted.is_ok() {
            log_changes(&settings.table.name, &before, &self.schema);
            self.covered = covered;
        } else {
            self.schema = before;
        }
        admitted
    }

    /// Gives the batch the columns that the table has now.
    pub(super) fn place(
        &mut self,
        batch: ChangeBatch,
        settings: &Settings,
        table: &Definition,
        groups: &mut FileGroups,
    ) -> Result<Admitted> {
        let changes = self.conform(batch, settings)?;
        let ranks = self.ranks(&changes, settings, table)?;
        let (keys, ambiguous_rows) = match settings.action {
            Action::NamePartition => (StringArray::new_repeated("", changes.len()), Vec::new()),
            _ => self.record_keys(&changes, table)?,
        };
        let partitions = self.partitioner.of_rows(&changes, &ranks, settings, table, &self.schema, groups)?;
        let bucket_of = |row| table.buckets.as_ref().map_or(0, |buckets| buckets.of(keys.value(row)));
        let places =
            partitions.into_iter().enumerate().map(|(row, partition)| Place { partition, bucket: bucket_of(row) });
        let row_bytes = row_sizes::of(&changes.rows);
        Ok(Admitted { places: places.collect(), row_bytes, changes, keys, ambiguous_rows, ranks })
    }

    fn conform(&self, batch: ChangeBatch, settings: &Settings) -> Result<ChangeBatch> {
        let TableSchema { logical, stored, required, .. } = &*self.schema;
        let mut columns = Vec::with_capacity(stored.fields().len());
        let mut unchanged = Vec::new();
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
                        clock::now_unasked(&settings.location).as_millisecond() * 1000,
                        batch.len(),
                    );
                    Arc::new(now.with_data_type(WRITE_TIME.clone())) as ArrayRef
                }
                Some(found) => convert(batch.rows.column(found), logical.data_type()).map_err(|error| {
                    batch.refuse_type(error.row, name, logical.data_type(), given[found].data_type())
                })?,
                None => new_null_array(stored.data_type(), batch.len()),
            };
            let column = convert(&column, stored.data_type()).map_err(|error| {
                let error = batch.refuse(error.row, format!("column `{name}`: {}", error.cause));
                match column.data_type() {
                    DataType::Timestamp(TimeUnit::Nanosecond, _) => error.with_hint(
                        "Hudi keeps microseconds; to keep nanoseconds, list the column as `bigint` in `columns`, with \
                         a new table if this one exists",
                    ),
                    _ => error,
                }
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
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
        Ok(ChangeBatch {
            rows: RecordBatch::try_new_with_options(stored.clone(), columns, &options)?,
            unchanged,
            ..batch
        })
    }

    /// The record key of each row, and the rows whose keys are ambiguous.
    fn record_keys(&self, batch: &ChangeBatch, table: &Definition) -> Result<(StringArray, Vec<usize>)> {
        let parts = table.key.iter().map(|name| match batch.rows.column_by_name(name) {
            Some(column) => Ok((name.as_str(), column.as_ref())),
            None => Err(batch.refuse(0, format!("column `{name}`: the key is null or missing"))),
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let mut keys = StringBuilder::with_capacity(batch.len(), batch.len() * 8);
        let mut key = String::new();
        let mut ambiguous_rows = Vec::new();
        for row in 0..batch.len() {
            if !keys::record_key(&mut key, &parts, table.names_in_key, row) {
                return Err(batch.refuse(row, format!("column `{}`: Hudi allows no empty key", table.key.join("`, `"))));
            }
            if let Some(ambiguity) = ambiguous::classify(&key, &parts, row) {
                ambiguous_rows.push(row);
                if ambiguity == Ambiguity::NeedsLengths {
                    key = ambiguous::with_lengths(&key, &parts, row);
                }
            }
            keys.append_value(&key);
        }
        Ok((keys.finish(), ambiguous_rows))
    }

    fn ranks(&self, batch: &ChangeBatch, settings: &Settings, table: &Definition) -> Result<Vec<Option<Rank>>> {
        let Some(name) = table.compared_column().filter(|_| settings.action != Action::NamePartition) else {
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
            // The row has only moved, and has taken its ordering value along. That value must not keep out the next row
            // that takes the former key.
            (_, _) if row > 0 && batch.changes_key(row - 1) => Ok(None),
            (_, rank) => Ok(rank.filter(|rank| settings.config.ordered_deletes && !rank.is_made_up())),
        };
        let ranks = batch.ops.iter().enumerate().map(rank).collect::<Result<_>>()?;
        // The values were checked even where the source's order decides, since Hudi 0.x cannot read a log row without
        // one. They are kept only if the writer compares them.
        Ok(if table.ordering.is_some() { ranks } else { Vec::new() })
    }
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
