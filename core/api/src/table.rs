//! A replicated table, as configured and as checked.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_config_schema::matches_pattern;
use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{ExpressionText, OneOrMany, Problem, Shape, changelog, names, types};

/// One entry of `tables`. In a name, `*` stands for any characters, and the entry then serves every source table
/// that matches and has no entry of its own. Columns have the source's names here, and their new names in a sink.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TableConfig {
    /// The columns that identify a row. Defaults to those of the message key, or to a Kudu table's primary key.
    /// Cannot change once the sink's table exists.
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

    /// For a pattern: the source tables that it does not stand for, by their whole names or their last dotted parts.
    /// `*` stands for any characters.
    #[serde(default)]
    #[schemars(example = ["heartbeat", "tmp_*"])]
    pub except: OneOrMany,

    /// The only columns to replicate, besides the key. `*` stands for any characters. A column that is named in full
    /// is never taken for an excluded one.
    #[serde(default)]
    #[schemars(example = ["status", "price"])]
    pub include: OneOrMany,

    /// Columns to leave out. `*` stands for any characters. The table stops at a column that nearly matches, or that
    /// may be one of them under a new name.
    #[serde(default)]
    #[schemars(example = ["card_number"])]
    pub exclude: OneOrMany,

    /// The name that a source column has in the sinks. A field of a `row` column is listed as `column.field`.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"ts": "placed_at"}))]
    pub rename: BTreeMap<String, String>,

    /// Columns to add, each with what it holds: the message's `topic`, `partition`, `offset` or `timestamp`, or the
    /// change event's `op`, `source.database`, `source.schema`, `source.table` or `source.timestamp`.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"changed_at": "source.timestamp"}))]
    pub metadata: BTreeMap<String, String>,

    /// Columns to add, each with a Flink SQL expression over the source's columns and the metadata columns. One that
    /// has a source column's name replaces it.
    #[serde(default)]
    #[schemars(example = serde_json::json!({"day": "CAST(created_at AS DATE)"}))]
    pub computed: BTreeMap<String, ExpressionText>,

    /// A Flink SQL condition over the source's columns and the metadata columns. The sinks hold only the rows for which
    /// it is true.
    #[schemars(example = &"tenant <> 'test'")]
    pub filter: Option<ExpressionText>,
}

/// A checked [`TableConfig`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TableSpec {
    pub name: String,
    pub key: Vec<String>,
    pub columns: BTreeMap<String, DataType>,
    pub from: String,
    /// The source tables that a pattern leaves out.
    pub except: Vec<String>,
    /// The engine applies it. A source need not decode a column that it leaves out.
    pub shape: Shape,
    /// The source checks what each column is to hold, and adds it.
    pub metadata: BTreeMap<String, String>,
    /// A sink stores when and how each row has changed, so the source should give those [`Facts`](crate::Facts).
    pub wants_change_facts: bool,
    /// For a sink: each row is a change, and the key is its number. The row of a delete may have little but its `_op`.
    pub is_changelog: bool,
    /// For a table that a pattern has found: the entries whose tables' names are part of its own, as `users` is of
    /// `users_old`. It may be such a table under a new name, or a copy of it.
    pub namesakes: Vec<Arc<TableSpec>>,
}

impl TableConfig {
    /// Parts that are in error are left out, so that the checks of sources and sinks can still run. The expressions are
    /// left to the caller.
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
            } else if self.exclude.0.contains(column) {
                report("exclude".into(), format!("`{column}` is part of the key, and cannot be left out"));
            }
        }
        if !self.except.0.is_empty() && !name.contains('*') {
            report("except".into(), "names tables that a pattern leaves out; for columns, use `exclude`".into());
        }
        check_renames(&self.rename, &self.metadata, &mut report);
        let stated: Vec<_> = key.iter().chain(self.metadata.keys()).cloned().collect();
        let mut shape = Shape {
            include: self.include.0,
            exclude: self.exclude.0,
            rename: self.rename,
            always: stated.clone(),
            stated,
            entry: name.to_owned(),
            ..Shape::default()
        };
        columns.iter().for_each(|(column, data_type)| shape.note_nested(column, data_type));
        TableSpec {
            name: name.to_owned(),
            shape,
            key,
            columns,
            from: self.from.unwrap_or_else(|| name.to_owned()),
            except: self.except.0,
            metadata: self.metadata,
            wants_change_facts: false,
            is_changelog: false,
            namesakes: Vec::new(),
        }
    }
}

/// Reports, by key and message, the entries of `rename` whose new names are empty or taken.
pub fn check_renames(
    rename: &BTreeMap<String, String>,
    metadata: &BTreeMap<String, String>,
    mut report: impl FnMut(String, String),
) {
    let mut new_names = BTreeMap::new();
    for (from, to) in rename {
        // The fields of different rows may have one name.
        let parent = from.rsplit_once('.').map(|(parent, _)| parent);
        if to.is_empty() {
            report(format!("rename.{from}"), "a column needs a name".into());
        } else if let Some(other) = new_names.insert((parent, to), from) {
            report(format!("rename.{from}"), format!("`{other}` and `{from}` would both be named `{to}`"));
        } else if metadata.contains_key(to) {
            report(format!("rename.{from}"), format!("`{to}` is also the name of a metadata column"));
        }
    }
}

impl TableSpec {
    pub fn new(name: &str, key: &[&str]) -> Self {
        let key = key.iter().map(|&column| column.to_owned()).collect();
        Self { name: name.to_owned(), key, from: name.to_owned(), ..Self::default() }
    }

    /// Whether the table is a changelog, in which a delete's row may have no value for this column.
    pub fn lacks_in_deletes(&self, column: &str) -> bool {
        self.is_changelog && ![changelog::OP, changelog::CHANGED_AT, changelog::SEQUENCE].contains(&column)
    }

    /// Whether the entry stands for any number of tables.
    pub fn is_pattern(&self) -> bool {
        self.name.contains('*')
    }

    /// Whether a topic or source table with this dotted name feeds the table.
    pub fn is_fed_by(&self, name: &str) -> bool {
        match self.is_pattern() {
            true => tails(name).any(|tail| matches_pattern(&self.from, tail)) && !self.leaves_out(name),
            false => tails(name).any(|tail| self.from == tail),
        }
    }

    /// Whether `except` names this topic or source table.
    pub fn leaves_out(&self, name: &str) -> bool {
        self.except.iter().any(|pattern| tails(name).any(|tail| matches_pattern(pattern, tail)))
    }

    /// Whether a source's column may be the key column `key` in another letter case, since the config has no other use
    /// for it.
    pub fn is_like_key(&self, column: &str, key: &str) -> bool {
        names::are_alike(column, key) && !self.key.iter().any(|other| other == column) && !self.shape.sets_apart(column)
    }

    /// The type that `columns` gives a source's column. That may be under another spelling, unless the source `has`
    /// a column of that name too.
    pub fn declared(&self, column: &str, has: impl Fn(&str) -> bool) -> Option<&DataType> {
        self.columns.get(column).or_else(|| {
            let (_, data_type) = self.columns.iter().find(|(name, _)| names::stands_for(column, name) && !has(name))?;
            (!self.shape.sets_apart(column)).then_some(data_type)
        })
    }

    /// The table with the column names that its sinks see.
    pub fn in_sinks(&self) -> Self {
        let renamed = |column: &String| self.shape.sink_name(column).map(str::to_owned);
        let columns = self.columns.iter().filter_map(|(name, data_type)| Some((renamed(name)?, data_type.clone())));
        Self { key: self.key.iter().filter_map(renamed).collect(), columns: columns.collect(), ..self.clone() }
    }
}

/// A dotted name, and what follows each of its dots.
fn tails(name: &str) -> impl Iterator<Item = &str> {
    std::iter::once(name).chain(name.match_indices('.').map(|(dot, _)| &name[dot + 1..]))
}
