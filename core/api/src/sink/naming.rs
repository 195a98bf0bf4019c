//! The column names that a sink can store.

use std::borrow::Cow;

use arrow_schema::DataType;

use crate::{Shape, TableSpec, names::map_fields};

/// The names that a sink can store.
#[derive(Debug, Clone, Copy)]
pub struct Naming {
    /// Gives a name that the sink can store as it is, and another in the form of [`plain`](crate::names::plain).
    pub fit: fn(&str) -> Cow<'_, str>,
    /// Whether a table can have two columns whose names differ only in letter case.
    pub tells_case_apart: bool,
    /// Whether the fields of a `row` are named as columns are. Otherwise they are part of its value.
    pub names_fields: bool,
}

impl Naming {
    /// Gives the key and the columns of a [`TableSpec::in_sinks`] the names that a new table has for them.
    pub fn fit_table(&self, table: &TableSpec) -> TableSpec {
        let fit = |name: &String| (self.fit)(name).into_owned();
        let columns = table.columns.iter().map(|(name, data_type)| {
            let path = table.shape.source_name(name).unwrap_or(name);
            (fit(name), self.fit_type(data_type, path, &table.shape))
        });
        TableSpec { key: table.key.iter().map(fit).collect(), columns: columns.collect(), ..table.clone() }
    }

    fn fit_type(&self, data_type: &DataType, path: &str, shape: &Shape) -> DataType {
        if !self.names_fields {
            return data_type.clone();
        }
        map_fields(data_type, &mut |field| {
            let path = format!("{path}.{}", field.name());
            let name = (self.fit)(shape.rename.get(&path).unwrap_or(field.name()));
            field.clone().with_name(name).with_data_type(self.fit_type(field.data_type(), &path, shape))
        })
    }
}
