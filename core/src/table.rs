//! A replicated table, as configured and as checked.

use std::collections::BTreeMap;

use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{OneOrMany, Problem, types};

/// The index of a table among the tables of its job.
pub type TableId = usize;

/// One entry of `tables`.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    /// The columns that identify a row. Cannot change once the sink's table exists.
    #[serde(default)]
    #[schemars(example = ["id"])]
    pub key: OneOrMany,

    /// Column types, by their Flink SQL names. A column that is not listed takes its type from the messages'
    /// schema, else from the sink's table, else from its first JSON value.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"price": "decimal(12,2)"}))]
    pub columns: BTreeMap<String, String>,

    /// The topic, file or source table that feeds this table, by its whole name or its last dotted parts.
    /// Defaults to the table's own name.
    #[schemars(example = "shop.public.orders")]
    pub from: Option<String>,
}

/// A checked [`TableConfig`].
#[derive(Debug, Clone, PartialEq)]
pub struct TableSpec {
    pub name: String,
    pub key: Vec<String>,
    pub columns: BTreeMap<String, DataType>,
    pub from: String,
}

impl TableConfig {
    /// Parts that are in error are left out, so that the checks of sources and sinks can still run.
    pub fn check(self, name: &str, problems: &mut Vec<Problem>) -> TableSpec {
        let mut report = |key: String, message| problems.push(Problem::error(key, message).in_table(name));
        let mut columns = BTreeMap::new();
        for (column, text) in self.columns {
            match types::parse(&text) {
                Ok(data_type) => drop(columns.insert(column, data_type)),
                Err(message) => report(format!("columns.{column}"), message),
            }
        }
        let key = self.key.0;
        for (index, column) in key.iter().enumerate() {
            if column.is_empty() {
                report("key".into(), "a key column needs a name".into());
            } else if key[..index].contains(column) {
                report("key".into(), format!("the key lists `{column}` twice"));
            } else if let Some(nested) = columns.get(column).filter(|data_type| data_type.is_nested()) {
                report("key".into(), format!("`{column}` is {}, which cannot be a key", types::name(nested)));
            }
        }
        TableSpec { name: name.to_owned(), key, columns, from: self.from.unwrap_or_else(|| name.to_owned()) }
    }
}

impl TableSpec {
    /// Whether a topic or source table with this dotted name feeds the table.
    pub fn is_fed_by(&self, name: &str) -> bool {
        name.strip_suffix(&self.from).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    }
}
