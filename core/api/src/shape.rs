//! Which of a source table's columns reach the sinks, and under what names.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_config_schema::matches_pattern;
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use crate::{
    ChangeBatch, Error, LeftOut, Result, Step, TableChange, TableDefinition, Unchanged,
    names::{self, SourceNames, are_alike, map_fields},
};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Shape {
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub rename: BTreeMap<String, String>,
    /// The entries of `rename` that are known to be paths of nested fields. A column's own name may have dots too.
    pub nested: BTreeSet<String>,
    /// The key, the metadata columns and the computed ones.
    pub always: Vec<String>,
    /// Those of `always` that the config states, as opposed to a key that the source gave.
    pub stated: Vec<String>,
    /// The name of the entry of `tables`, which may be a pattern.
    pub entry: String,
    /// In one sink's shape: the further lists of `include` from its own settings. A column must be in each.
    pub further_includes: Vec<Vec<String>>,
    /// In one sink's shape: the columns that expressions give. Each replaces the source's column of that name.
    pub computed: Vec<String>,
    /// In one sink's shape: the columns that are converted to a type of its own.
    pub retyped: Vec<String>,
    /// In one sink's shape: the columns that its expressions read. In the source's shape: those of all sinks.
    pub inputs: Vec<String>,
    /// In one sink's shape: its rows are not the source's, as under a filter, so it is no mirror of them.
    pub changes_rows: bool,
    /// In the source's shape: the shapes of the sinks that differ from it. They are applied to what this one passes.
    pub in_sinks: Vec<Shape>,
}

impl Shape {
    /// Whether every column passes as it is, under its own name.
    pub fn is_identity(&self) -> bool {
        self.includes().next().is_none()
            && self.exclude.is_empty()
            && self.rename.is_empty()
            && self.in_sinks.is_empty()
    }

    /// The lists of `include` that are set.
    pub fn includes(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.include].into_iter().chain(&self.further_includes).filter(|list| !list.is_empty())
    }

    /// Whether the values of any column may be kept from a sink.
    pub fn leaves_out_columns(&self) -> bool {
        !self.exclude.is_empty()
            || !self.computed.is_empty()
            || self.includes().any(|list| list.iter().all(|item| item != "*"))
            || self.in_sinks.iter().any(Self::leaves_out_columns)
    }

    /// Whether a computed column may take the place of this source column.
    pub fn replaces(&self, column: &str) -> bool {
        self.computed.iter().any(|name| names::stands_for(column, name))
    }

    /// Whether this source column's values are kept from any sink, so that no message may show them.
    pub fn hides(&self, column: &str) -> bool {
        self.sink_name(column).is_none() || self.replaces(column) || self.in_sinks.iter().any(|it| it.hides(column))
    }

    /// Whether a source must decode this column: a sink may get it, or an expression reads it.
    pub fn needs(&self, column: &str) -> bool {
        self.sink_name(column).is_some() || self.is_input(column)
    }

    fn is_input(&self, column: &str) -> bool {
        self.inputs.iter().any(|name| names::stands_for(column, name))
    }

    /// What one sink's shape means for the source's own columns. One that its expression replaces counts as excluded.
    pub fn before_expressions(&self) -> Self {
        let mut shape = self.clone();
        shape.always.retain(|name| !self.computed.contains(name));
        shape.stated.retain(|name| !self.computed.contains(name));
        shape.exclude.extend(self.computed.iter().filter(|name| self.inputs.contains(name)).cloned());
        shape
    }

    /// Whether `exclude` keeps this column out.
    pub fn excludes(&self, column: &str) -> bool {
        self.exclude.iter().any(|item| matches_pattern(item, column)) && !self.always.iter().any(|name| name == column)
    }

    /// The name in `include` that would let this column pass, but for its letter case.
    pub fn included_like(&self, column: &str) -> Option<&String> {
        let name = self.includes().flatten().find(|name| are_alike(name, column))?;
        let is_undecided = self.sink_name(column).is_none() && !self.excludes(column);
        (is_undecided && !self.excludes(name) && !self.always.contains(name)).then_some(name)
    }

    /// Whether a source must report this column as [left out](LeftOut) if it has not decoded it. That also tells an
    /// expression's column that is null so far from one that the table lacks.
    pub fn watches(&self, column: &str) -> bool {
        self.excludes(column) || self.included_like(column).is_some() || self.is_input(column)
    }

    /// What is left out of records that all have these `columns`.
    pub fn left_out_of<'a>(&self, columns: impl IntoIterator<Item = &'a str>) -> LeftOut {
        let excluded = columns.into_iter().filter(|column| self.watches(column));
        LeftOut {
            runs: excluded.map(|column| (column.to_owned(), vec![[0, u64::MAX]])).collect(),
            ..LeftOut::default()
        }
    }

    /// Whether the config asks for this column by its very name, which shows that it is not an excluded one under a new name.
    pub fn is_named_to_pass(&self, column: &str) -> bool {
        self.includes().flatten().chain(&self.stated).any(|name| name == column)
    }

    /// Whether the config treats this column by itself, so that it is not taken for another spelling of a second one.
    pub fn sets_apart(&self, column: &str) -> bool {
        self.rename.contains_key(column) || self.excludes(column)
    }

    /// Notes the entries of `rename` that lie within the source's column or field at `path`.
    pub fn note_nested(&mut self, path: &str, data_type: &DataType) {
        if self.rename.is_empty() || !data_type.is_nested() {
            return;
        }
        for field in names::fields_within(data_type) {
            let path = format!("{path}.{}", field.name());
            self.note_nested(&path, field.data_type());
            if self.rename.contains_key(&path) {
                self.nested.insert(path);
            }
        }
    }

    /// This shape, knowing which entries of `rename` lie within the columns of a sink.
    pub fn with_nested_of(&self, stored: &Schema) -> Self {
        let source_names = SourceNames::of(stored);
        let mut shape = self.clone();
        for field in stored.fields().iter().filter_map(|field| source_names.in_source(field, self)) {
            shape.note_nested(field.name(), field.data_type());
        }
        shape
    }

    /// The entries of `rename` that are not for nested fields.
    pub fn renamed_columns(&self) -> impl Iterator<Item = (&String, &String)> {
        self.rename.iter().filter(|(from, _)| !self.nested.contains(*from))
    }

    /// The columns and patterns that `rename`, `include`, `exclude` and the expressions name.
    pub fn listed(&self) -> impl Iterator<Item = &String> {
        self.rename.keys().chain(self.includes().flatten()).chain(&self.exclude).chain(&self.inputs)
    }

    /// `None` for a column that is left out.
    pub fn sink_name<'a>(&'a self, column: &'a str) -> Option<&'a str> {
        let is_in = |patterns: &[String]| patterns.iter().any(|pattern| matches_pattern(pattern, column));
        let is_selected = self.includes().all(|list| is_in(list)) && !is_in(&self.exclude);
        (is_selected || self.always.iter().any(|name| name == column))
            .then(|| self.rename.get(column).map_or(column, String::as_str))
    }

    /// `None` for a column of a sink that no source column feeds.
    pub fn source_name<'a>(&'a self, column: &'a str) -> Option<&'a str> {
        let renamed = self.renamed_columns().find(|(_, to)| *to == column).map(|(from, _)| from.as_str());
        Some(renamed.unwrap_or(column)).filter(|name| self.sink_name(name) == Some(column))
    }

    /// Those of a sink's columns that hold a source column as it is, under the source's names.
    pub fn in_source(&self, schema: &SchemaRef) -> SchemaRef {
        let source_names = SourceNames::of(schema);
        let shape = self.with_nested_of(schema);
        let fields = schema.fields().iter().filter_map(|field| source_names.in_source(field, &shape));
        let fields = fields.filter(|field| !self.replaces(field.name()) && !self.retyped.contains(field.name()));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// `None` if nothing of the step concerns the sinks.
    pub fn apply(&self, step: Step) -> Result<Option<Step>> {
        if self.is_identity() {
            return Ok(Some(step));
        }
        let name = |column: &str| self.sink_name(column).map(str::to_owned);
        let (offset, change) = match step {
            Step::Rows(batch) => return self.apply_to_rows(batch).map(Some),
            Step::Table { offset, change } => (offset, change),
            other => return Ok(Some(other)),
        };
        let change = match change {
            TableChange::Defined(TableDefinition { schema, native }) => {
                let fields: Vec<_> = self.fields(&schema).into_iter().map(|(_, field)| field).collect();
                Some(TableChange::Defined(TableDefinition { schema: Arc::new(Schema::new(fields)), native }))
            }
            TableChange::ColumnRenamed { from, to } => match (name(&from), name(&to)) {
                (Some(from), Some(to)) => (from != to).then_some(TableChange::ColumnRenamed { from, to }),
                (from, _) => from.map(|name| TableChange::ColumnDropped { name }),
            },
            TableChange::ColumnDropped { name: column } => {
                name(&column).map(|name| TableChange::ColumnDropped { name })
            }
            other => Some(other),
        };
        Ok(change.map(|change| Step::Table { offset, change }))
    }

    fn fields(&self, schema: &Schema) -> Vec<(usize, FieldRef)> {
        let kept = schema.fields().iter().enumerate().filter_map(|(index, field)| {
            Some((index, Arc::new(field.as_ref().clone().with_name(self.sink_name(field.name())?))))
        });
        kept.collect()
    }

    /// A name that `rename` gives to one of these columns, and that another has too. Such rows stop their table.
    pub fn name_taken_twice(&self, schema: &Schema) -> Option<&String> {
        let holders =
            |to: &str| schema.fields().iter().filter(|field| self.sink_name(field.name()) == Some(to)).count();
        self.rename.values().find(|to| holders(to) > 1)
    }

    fn apply_to_rows(&self, batch: ChangeBatch) -> Result<Step> {
        if let Some(to) = self.name_taken_twice(batch.rows.schema_ref()).filter(|_| !batch.is_empty()) {
            let error =
                Error::blocked(batch.record(0), format!("`rename` gives a column the name `{to}`, which another has"))
                    .with_hint("rename or exclude that one too");
            return Ok(Step::Stop { offset: batch.offsets[0], error });
        }
        let fields = self.fields(batch.rows.schema_ref());
        select(batch, fields).map(Step::Rows)
    }
}

impl SourceNames {
    /// The name behind the stored column or field at `path`, unless `rename` now maps that name to the stored one.
    pub fn behind(&self, path: &str, shape: &Shape) -> Option<&str> {
        let name = self.0.get(path)?;
        let is_renamed = shape.rename.get(name).is_some_and(|to| to != name && are_alike(to, path));
        (!is_renamed).then_some(name)
    }

    /// A column of a sink as the source has it. `None` if no source column feeds it.
    pub fn in_source(&self, column: &Field, shape: &Shape) -> Option<Field> {
        let name = shape.source_name(self.behind(column.name(), shape).unwrap_or(column.name()))?;
        let data_type = self.type_in_source(column.data_type(), column.name(), name, shape);
        Some(column.clone().with_name(name).with_data_type(data_type))
    }

    fn type_in_source(&self, data_type: &DataType, path: &str, source_path: &str, shape: &Shape) -> DataType {
        map_fields(data_type, &mut |field| {
            let path = format!("{path}.{}", field.name());
            let name = self.0.get(&path).unwrap_or(field.name());
            let mut renamed = shape.rename.iter().filter(|(_, to)| *to == name);
            let former = renamed.find_map(|(from, _)| from.strip_prefix(source_path)?.strip_prefix('.'));
            let name = former.unwrap_or(name);
            let data_type = self.type_in_source(field.data_type(), &path, &format!("{source_path}.{name}"), shape);
            field.clone().with_name(name).with_data_type(data_type)
        })
    }
}

/// The batch with only some of its columns, each given by its index and its new field, in order.
pub fn select(batch: ChangeBatch, columns: Vec<(usize, FieldRef)>) -> Result<ChangeBatch> {
    let (kept, fields): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let columns = kept.iter().map(|&index| batch.rows.column(index).clone()).collect();
    let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
    let schema = Schema::new_with_metadata(fields, batch.rows.schema_ref().metadata().clone());
    let rows = RecordBatch::try_new_with_options(Arc::new(LeftOut::detach(schema)), columns, &options)?;
    let unchanged = batch.unchanged.iter().filter_map(|marks| {
        Some(Unchanged { column: kept.binary_search(&marks.column).ok()?, rows: marks.rows.clone() })
    });
    Ok(ChangeBatch { rows, unchanged: unchanged.collect(), ..batch })
}
