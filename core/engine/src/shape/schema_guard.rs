//! Tracks a sink's columns, enforces a frozen schema, and decodes raw text for a sink that needs UTF-8.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{ChangeBatch, Error, Fit, Op, RecordId, Result, SINKS_ENTRY, Unchanged, convert, fit, types};
use arrow_array::{Array, RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, Schema};

use crate::{OnSchemaChange, Target};

pub(crate) struct SchemaGuard {
    /// Empty until the sink has a table.
    columns: BTreeMap<String, DataType>,
    /// The columns that the config lists. They may be added even to a frozen schema.
    declared: BTreeMap<String, DataType>,
    is_frozen: bool,
    takes_raw_text: bool,
}

impl SchemaGuard {
    pub(crate) fn new(target: &Target, schema: Option<&Schema>) -> Self {
        let mut guard = Self {
            columns: BTreeMap::new(),
            declared: target.view().columns,
            is_frozen: target.config.on_schema_change == Some(OnSchemaChange::Stop),
            takes_raw_text: target.sink.capabilities().takes_raw_text,
        };
        schema.inspect(|schema| guard.learn(schema));
        guard
    }

    pub(crate) fn has_table(&self) -> bool {
        !self.columns.is_empty()
    }

    pub(crate) fn has_column(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    pub(crate) fn learn(&mut self, schema: &Schema) {
        for field in schema.fields() {
            if !self.has_column(field.name()) {
                self.columns.insert(field.name().clone(), types::logical(field).clone());
            }
        }
    }

    pub(crate) fn forget(&mut self, name: &str) {
        self.columns.remove(name);
    }

    fn refuses_changes(&self) -> bool {
        self.is_frozen && self.has_table()
    }

    fn type_of(&self, name: &str) -> Option<&DataType> {
        self.columns.get(name).or(self.declared.get(name))
    }

    /// Fails if the schema is frozen and lacks one of `names`.
    pub(crate) fn check_has<'a>(&self, at: &RecordId, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
        match names.find(|name| self.refuses_changes() && self.type_of(name).is_none()) {
            Some(name) => Err(frozen(at.clone(), format!("column `{name}` is new"))),
            None => Ok(()),
        }
    }

    /// Returns the batch with the columns and types that the writer may be given.
    pub(crate) fn admit(&self, batch: ChangeBatch) -> Result<ChangeBatch> {
        let fields = batch.rows.schema_ref().fields();
        let must_decode = |field: &Field| !self.takes_raw_text && types::logical(field) != field.data_type();
        if !self.refuses_changes() && !fields.iter().any(|field| must_decode(field)) {
            return Ok(batch);
        }
        let mut kept_fields = Vec::new();
        let mut columns = Vec::new();
        let mut unchanged = Vec::new();
        for (index, (field, column)) in fields.iter().zip(batch.rows.columns()).enumerate() {
            let name = field.name();
            let incoming = types::logical(field);
            let mut column = column.clone();
            if must_decode(field) {
                let refuse =
                    |row| batch.refuse(row, format!("column `{name}`: the string is not UTF-8, as this sink needs"));
                column = convert(&column, incoming).map_err(|misfit| refuse(misfit.row))?;
            }
            match self.type_of(name) {
                _ if !self.refuses_changes() => {}
                Some(stored) if fit(stored, incoming) == Fit::Holds => {}
                // A sink may keep a nested value as JSON text, and else refuses it itself.
                Some(DataType::Utf8) if incoming.is_nested() => {}
                Some(stored) => {
                    let change =
                        format!("column `{name}` is now {}, not {}", types::name(incoming), types::name(stored));
                    column = convert(&column, stored).map_err(|misfit| frozen(batch.record(misfit.row), change))?;
                }
                // A new column loses nothing until it has a value.
                None => match (0..batch.len()).find(|&row| batch.ops[row] == Op::Upsert && column.is_valid(row)) {
                    Some(row) => return Err(frozen(batch.record(row), format!("column `{name}` is new"))),
                    None => continue,
                },
            }
            let marks = batch.unchanged.iter().filter(|marks| marks.column == index);
            unchanged.extend(marks.map(|marks| Unchanged { column: columns.len(), rows: marks.rows.clone() }));
            kept_fields.push(match column.data_type() {
                same if same == field.data_type() => field.clone(),
                other => Arc::new(Field::new(name, other.clone(), true)),
            });
            columns.push(column);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
        let schema = Schema::new_with_metadata(kept_fields, batch.rows.schema_ref().metadata().clone());
        let rows = RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?;
        Ok(ChangeBatch { rows, unchanged, ..batch })
    }
}

fn frozen(at: RecordId, change: String) -> Error {
    Error::blocked(at, format!("{change}, and the schema is frozen")).with_hint(format!(
        "run with `on-schema-change: apply` to take the change, or leave the column out with `exclude` in {SINKS_ENTRY}"
    ))
}
