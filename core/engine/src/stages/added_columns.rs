//! The columns that `write-as` adds to a table.

use std::{sync::Arc, time::Duration};

use anabranch_api::{
    ChangeBatch, Error, Facts, Result, SINKS_ENTRY, TableSpec,
    changelog::{CHANGED_AT, OP, SEQUENCE},
    names, types,
};
use arrow_array::{ArrayRef, RecordBatch, TimestampMillisecondArray, cast::AsArray, types::TimestampMillisecondType};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use jiff::Timestamp;

use crate::WriteAs;

pub(super) const DELETED: &str = "_deleted";

/// How long a stage holds changes back from a sink that shows them before their commit, to pass many on at once.
pub(super) const LINGER: Duration = Duration::from_millis(200);

impl WriteAs {
    fn added_columns(self) -> Vec<(&'static str, DataType)> {
        let instant = types::instant(TimeUnit::Millisecond);
        match self {
            Self::Mirror => Vec::new(),
            Self::SoftDelete => vec![(DELETED, DataType::Boolean), ("_deleted_at", instant)],
            Self::Changelog => vec![(OP, DataType::Utf8), (CHANGED_AT, instant), (SEQUENCE, DataType::Int64)],
        }
    }

    /// The key and the columns that the sink's table has for rows of this `table`.
    pub fn stored_table(self, mut table: TableSpec) -> TableSpec {
        table.columns.extend(self.added_columns().into_iter().map(|(name, data_type)| (name.to_owned(), data_type)));
        if self == Self::Changelog {
            table.key = vec![SEQUENCE.to_owned()];
            table.is_changelog = true;
        }
        table
    }

    /// The indexes of the columns that hold the source's values.
    pub(super) fn own_columns(self, schema: &Schema) -> Vec<usize> {
        let added = self.added_columns();
        let is_own = |&index: &usize| added.iter().all(|(name, _)| name != schema.field(index).name());
        (0..schema.fields().len()).filter(is_own).collect()
    }

    pub(super) fn without_added_columns(self, schema: &Schema) -> SchemaRef {
        let fields = Vec::from_iter(self.own_columns(schema).into_iter().map(|index| schema.fields()[index].clone()));
        Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone()))
    }

    /// Appends the added columns, which have these `values` in their order. The batch loses the facts that are only for stages.
    pub(super) fn add_columns(self, batch: &ChangeBatch, values: Vec<ArrayRef>) -> Result<ChangeBatch> {
        let schema = batch.rows.schema_ref();
        let mut fields = schema.fields().to_vec();
        for (name, data_type) in self.added_columns() {
            if let Some(own) = fields.iter().find(|field| names::are_alike(field.name(), name)) {
                let own = own.name();
                let message = format!("the source has a column `{own}`, and `write-as` adds one of that name");
                let hint = format!("give it another, with `rename: {{{own}: source{name}}}` in {SINKS_ENTRY}");
                return Err(Error::blocked(batch.record(0), message).at_row(0).with_hint(hint));
            }
            fields.push(Arc::new(Field::new(name, data_type, true)));
        }
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        let rows = RecordBatch::try_new(Arc::new(schema), [batch.rows.columns(), &values].concat())?;
        let mut facts = Facts::default();
        if let Some(flags) = batch.facts.get(Facts::MAY_LACK_ROW) {
            facts.set(Facts::MAY_LACK_ROW, flags.clone());
        }
        Ok(ChangeBatch { rows, facts, ..batch.clone() })
    }
}

/// Gives a time to the changes for which the source has stated none: that of their event, or else the present.
pub(crate) fn note_time_of_changes(batch: &mut ChangeBatch, made_at: Option<Timestamp>) {
    batch.facts.set(Facts::CHANGED_AT, Arc::new(times_of(batch, made_at.unwrap_or_else(Timestamp::now))));
}

pub(super) fn times_of(batch: &ChangeBatch, otherwise: Timestamp) -> TimestampMillisecondArray {
    let stated = batch.facts.get(Facts::CHANGED_AT).and_then(|it| it.as_primitive_opt::<TimestampMillisecondType>());
    let otherwise = otherwise.as_millisecond();
    let times = match stated {
        Some(stated) => {
            TimestampMillisecondArray::from_iter_values(stated.iter().map(|time| time.unwrap_or(otherwise)))
        }
        None => TimestampMillisecondArray::from_value(otherwise, batch.len()),
    };
    times.with_timezone("UTC")
}
