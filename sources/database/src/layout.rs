//! Which of a table's columns are decoded, and into what.

use std::sync::Arc;

use anabranch_api::{Error, LeftOut, Result, Shape, TableDefinition, TableSpec, nearest, types};
use arrow_schema::{DataType, Field, Schema};

use crate::{TableName, metadata::Metadata};

/// One version of a table's columns, as one table of the job needs them.
pub struct Layout {
    pub spec: Arc<TableSpec>,
    pub name: TableName,
    /// The columns to decode, in the table's order. [`Rows`](crate::Rows) goes by their places in this list.
    pub columns: Vec<Column>,
    /// No update of the table leaves values out.
    pub stays_whole: bool,
    pub(crate) metadata: Vec<(String, Metadata)>,
    pub(crate) left_out: LeftOut,
}

pub struct Column {
    pub name: String,
    /// Its place among all the columns that the source has listed.
    pub source_index: usize,
    /// The type of the values that the source pushes.
    pub data_type: DataType,
    pub is_key: bool,
    /// The type in `columns`, if that is another.
    pub(crate) declared: Option<DataType>,
}

impl Layout {
    /// `all` are the table's columns with their own types. It fails if they do not suit the config.
    pub fn new(spec: &Arc<TableSpec>, name: &TableName, all: &[(String, DataType)], stays_whole: bool) -> Result<Self> {
        let all_names = || all.iter().map(|(name, _)| name.as_str());
        let has = |column: &str| all_names().any(|name| name == column);
        if let Some(column) = spec.metadata.keys().find(|column| has(column)) {
            return Err(Error::failed(format!("`{name}` has a column `{column}`, and so has the table's `metadata`"))
                .with_hint("give the metadata column another name"));
        }
        if let Some(key) = spec.key.iter().find(|key| !has(key) && !spec.metadata.contains_key(*key)) {
            let meant = nearest(key, all_names()).map(|meant| format!("did you mean `{meant}`? "));
            return Err(Error::failed(format!("`{name}` has no column `{key}`, which is part of the key")).with_hint(
                meant.unwrap_or_default() + "A key cannot change, so write to a new table if it was renamed",
            ));
        }
        all_names().try_for_each(|column| check_namesakes(spec, name, column))?;
        let mut columns = Vec::new();
        for (source_index, (name, data_type)) in all.iter().enumerate() {
            let is_key = spec.key.contains(name);
            if is_key || spec.shape.needs(name) {
                let declared = spec.declared(name, has).filter(|declared| *declared != data_type).cloned();
                columns.push(Column {
                    name: name.clone(),
                    source_index,
                    data_type: data_type.clone(),
                    is_key,
                    declared,
                });
            }
        }
        let metadata = spec.metadata.iter().filter_map(|(column, name)| Some((column.clone(), Metadata::named(name)?)));
        Ok(Self {
            spec: spec.clone(),
            name: name.clone(),
            columns,
            stays_whole,
            metadata: metadata.collect(),
            left_out: spec.shape.left_out_of(all_names()),
        })
    }

    /// The columns as the sinks get them, so that those can be checked and made even for an empty table.
    pub(crate) fn definition(&self) -> TableDefinition {
        let of_column = |column: &Column| {
            Field::new(&column.name, column.declared.as_ref().unwrap_or(&column.data_type).clone(), true)
        };
        let metadata = self.metadata.iter().map(|(name, metadata)| Field::new(name, metadata.data_type(), true));
        let fields = Vec::from_iter(self.columns.iter().map(of_column).chain(metadata));
        let schema = self.left_out.attach(types::stated(Schema::new(fields)));
        TableDefinition { schema: Arc::new(schema), native: Arc::new(()) }
    }
}

/// Refuses a column that a pattern would pass, although the table may be one that keeps it from a sink.
fn check_namesakes(spec: &TableSpec, name: &TableName, column: &str) -> Result<()> {
    let keeps_out = |shape: &Shape| shape.excludes(column) || shape.replaces(column);
    let is_secret_in = |other: &&Arc<TableSpec>| other.shape.in_sinks.iter().chain([&other.shape]).any(keeps_out);
    match spec.namesakes.iter().find(is_secret_in).filter(|_| !spec.shape.hides(column)) {
        Some(other) => Err(Error::failed(format!(
            "`{name}` may be `{}` under a new name, or a copy of it, and has the column `{column}`, which that keeps out",
            other.name
        ))
        .with_hint("give it an entry of its own in `tables`, with or without `exclude`, or add it to the pattern's `except`")),
        None => Ok(()),
    }
}
