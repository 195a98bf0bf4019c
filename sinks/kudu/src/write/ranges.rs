//! Adds the ranges that rows need.

use anabranch_api::{ChangeBatch, Error, Op, Result, SINKS_ENTRY, names};
use anabranch_client_kudu::{Alteration, Definition, ErrorKind, Range, Table};
use arrow_schema::DataType;

use super::KuduWriter;
use crate::{
    RangeUnit,
    cluster::from_kudu,
    schema::{binding, mirror, time_ranges},
};

const MAX_RANGES: u32 = 1000;
/// How often other workers may be first with a range, before the writer starts anew.
const ATTEMPTS: usize = 8;

impl KuduWriter {
    /// Refuses the first row that has no value for the column that the sink has added to the key.
    pub(super) fn check_range_values(&self, batch: &ChangeBatch) -> Result<()> {
        let Some(name) = self.settings.appended_column() else { return Ok(()) };
        let nulls = batch.rows.column_by_name(name).map(|values| values.logical_nulls());
        let is_null = |row| nulls.as_ref().is_none_or(|nulls| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)));
        let Some(row) = (0..batch.len()).find(|&row| batch.ops[row] == Op::Upsert && is_null(row)) else {
            return Ok(());
        };
        let is_date = batch.rows.column_by_name(name).is_some_and(|values| *values.data_type() == DataType::Date32);
        let start_of_1970 = if is_date { "DATE '1970-01-01'" } else { "TIMESTAMP '1970-01-01 00:00:00'" };
        let shape = &self.settings.spec.shape;
        let column = shape.source_name(name).unwrap_or(name);
        let value = if shape.replaces(column) { "<its expression>".to_owned() } else { format!("`{column}`") };
        let hint = format!(
            "give such rows a value, with `computed: {{{}: \"COALESCE({value}, {start_of_1970})\"}}` in {SINKS_ENTRY}, \
             and run once with `--keep-old-rows`",
            names::in_yaml(column)
        );
        Err(batch
            .refuse(row, format!("the range column `{name}` is null or missing, so no range holds the row"))
            .with_hint(hint))
    }

    /// Adds the ranges that the settings provide for the batch. `table` has just been opened.
    pub(super) async fn add_ranges(&mut self, table: Table, batch: &ChangeBatch) -> Result<Table> {
        let config = &self.settings.config;
        if let Some(unit) = config.layout.range_unit {
            return self.add_time_ranges(table, unit, batch).await;
        }
        if !config.create_table || config.layout.range_splits.0.is_empty() {
            return Ok(table);
        }
        // A crash may have cut the table's creation short.
        let stored = table.definition();
        let wanted = Definition { partitioning: self.settings.partitioning(stored.key())?, ..stored.clone() };
        let missing = mirror::new_ranges(stored, &wanted);
        self.alter_table(table, &missing).await
    }

    async fn add_time_ranges(&mut self, mut table: Table, unit: RangeUnit, batch: &ChangeBatch) -> Result<Table> {
        for _ in 0..ATTEMPTS {
            let additions = self.additions(&table, unit, batch)?;
            if additions.is_empty() {
                return Ok(table);
            }
            self.prove_ownership().await?;
            match table.alter(&additions).await {
                // The master refuses a call if any of its ranges overlaps one that another worker has just added.
                Err(error) if error.kind() == ErrorKind::SchemaChanged => {
                    table = self.refresh().await?.unwrap_or(table);
                }
                altered => {
                    let altered = altered.map_err(from_kudu)?;
                    tracing::info!("Kudu table {}: ranges added: {}", table.name(), additions.len());
                    return self.use_table(altered).await;
                }
            }
        }
        Err(Error::unavailable(format!("others keep altering the Kudu table `{}`", table.name())))
    }

    fn additions(&self, table: &Table, unit: RangeUnit, batch: &ChangeBatch) -> Result<Vec<Alteration>> {
        let definition = table.definition();
        let partitioning = &definition.partitioning;
        let bound = binding::bind(definition, batch, &self.settings)?;
        let input = partitioning.range_columns.first().and_then(|&index| bound.inputs[index].as_ref());
        let cells = &input.ok_or_else(|| Error::internal("a range column without values"))?.values;
        let rows = (0..batch.len()).filter(|&row| batch.ops[row] == Op::Upsert && cells.is_valid(row));
        let missing = time_ranges::missing(definition, unit, cells, rows)?;

        let limit = self.settings.config.layout.max_ranges.unwrap_or(MAX_RANGES);
        let present = partitioning.ranges.len();
        if !missing.is_empty() && present + missing.len() > limit as usize {
            return Err(Error::failed(format!(
                "the Kudu table `{}` has {present} ranges and the next rows need {} more, but `max-ranges` is {limit}",
                table.name(),
                missing.len()
            ))
            .with_hint(
                "raise `max-ranges` or drop old ranges; or give stray values one wide range with \
                 `kudu table add_range_partition`",
            ));
        }
        let add = |bounds| Alteration::AddRange(Range { bounds, hash: partitioning.hash.clone() });
        Ok(missing.into_iter().map(add).collect())
    }
}
