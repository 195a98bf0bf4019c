//! What the catalog says of the job's tables now. The log may still be at an earlier time.

mod fitness;
mod types;

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Error, Result, TableSpec};
use anabranch_client_postgres::{quote_identifier, quote_literal};
use anabranch_database::{Layout, TableName, find_table, list};
use arrow_schema::DataType;
use serde::{Deserialize, Deserializer};

pub(crate) use self::types::Types;
use crate::server::Server;

#[derive(Default)]
pub(crate) struct Catalog {
    /// The server's major version.
    pub(crate) version: u32,
    tables: Vec<(TableName, Arc<Table>)>,
    pub(crate) types: Types,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Table {
    pub(crate) id: u32,
    schema: String,
    name: String,
    pub(crate) is_partitioned: bool,
    is_partition: bool,
    pub(crate) is_owned: bool,
    is_readable: bool,
    hides_rows: bool,
    #[serde(deserialize_with = "or_empty")]
    pub(crate) columns: Vec<Column>,
    /// The primary key, or else the index that is the replica identity.
    pub(crate) key: Option<Index>,
    #[serde(deserialize_with = "or_empty")]
    unique_indexes: Vec<UniqueIndex>,
    /// What holds the rows: the table itself, or its lowest partitions.
    #[serde(deserialize_with = "or_empty")]
    pub(crate) parts: Vec<Part>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Column {
    /// It stays through a rename, and is never used again.
    pub(crate) number: i16,
    pub(crate) name: String,
    pub(crate) type_id: u32,
    pub(crate) type_modifier: i32,
    pub(crate) dimensions: u32,
    /// The transaction that last altered the column.
    pub(crate) version: u32,
    pub(crate) is_virtual: bool,
    /// A digest of the expression of a generated column.
    pub(crate) generation: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Index {
    is_primary: bool,
    is_immediate: bool,
    pub(crate) columns: Vec<String>,
    /// Where the operators are that compare its values.
    pub(crate) operator_schemas: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct UniqueIndex {
    /// That of its constraint if it has one, since that stays when the index is built anew.
    id: u32,
    is_immediate: bool,
    columns: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Part {
    pub(crate) id: u32,
    schema: String,
    pub(crate) name: String,
    /// It starts as `id`, and changes when the rows are rewritten or truncated.
    pub(crate) file: u32,
    /// The transactions that attached it and the partitions above it.
    pub(crate) attachment: String,
    /// The transaction that made it, if that also attached it.
    pub(crate) made_attached_by: Option<String>,
    is_logged: bool,
    logs_whole_rows: bool,
    identity: Vec<String>,
    /// The columns that were added with a default, which older rows have without storing it.
    pub(crate) columns_with_old_default: Vec<String>,
}

/// `json_agg` gives null for no rows.
fn or_empty<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

impl Catalog {
    /// Has every table that may feed one of `specs`, none of which is a pattern.
    pub(crate) async fn load(server: &Server, specs: &[Arc<TableSpec>]) -> Result<Self> {
        let mut names = BTreeSet::new();
        for from in specs.iter().map(|spec| spec.from.as_str()) {
            names.insert(from);
            names.extend(from.match_indices('.').map(|(dot, _)| &from[dot + 1..]));
        }
        let query = include_str!("tables.sql");
        let tables: Vec<Table> =
            server.select(&query.replace("{names}", &list(names.into_iter().map(quote_literal)))).await?;
        let mut types = Types::default();
        types.load(server, tables.iter().flat_map(|table| &table.columns).map(|column| column.type_id)).await?;
        let named = |table: Table| (name_in(server, &table.schema, &table.name), Arc::new(table));
        Ok(Self { version: server.version().await?, tables: tables.into_iter().map(named).collect(), types })
    }

    /// The table that feeds `spec`. It may be [unfit](Table::check).
    pub(crate) fn find(&self, spec: &TableSpec) -> Result<(&TableName, &Arc<Table>)> {
        match find_table(spec, &self.tables, |(name, _)| name)? {
            Some((name, table)) => Ok((name, table)),
            None => Err(Error::failed(format!("the database has no table `{}`", spec.from))
                .with_hint("create it, correct its name, or take it out of `tables`")),
        }
    }

    /// The type that a column's values are decoded into. Declared as a string, it keeps PostgreSQL's own text.
    pub(crate) fn data_type(
        &self,
        spec: &TableSpec,
        name: &str,
        type_id: u32,
        modifier: i32,
        dimensions: u32,
    ) -> DataType {
        match spec.columns.get(name) {
            Some(DataType::Utf8) => DataType::Utf8,
            _ => self.types.data_type(type_id, modifier, dimensions),
        }
    }

    pub(crate) fn typed(&self, spec: &TableSpec, column: &Column) -> (String, DataType) {
        let Column { name, type_id, type_modifier, dimensions, .. } = column;
        (name.clone(), self.data_type(spec, name, *type_id, *type_modifier, *dimensions))
    }

    /// Finds the table that feeds `spec`, if it can be replicated as it is now.
    pub(crate) fn layout(&self, spec: &Arc<TableSpec>, user: &str) -> Result<(Arc<Table>, Layout)> {
        let (name, table) = self.find(spec)?;
        let columns = Vec::from_iter(table.columns.iter().map(|column| self.typed(spec, column)));
        let layout = Layout::new(spec, name, &columns, table.logs_whole_rows())?;
        table.check(name, spec, user, self.version)?;
        Ok((table.clone(), layout))
    }
}

impl Table {
    pub(crate) fn quoted(&self) -> String {
        quoted(&self.schema, &self.name)
    }

    /// The table as a query names it. Tables that inherit from it are tables of their own, but its partitions are not.
    pub(crate) fn in_query(&self) -> String {
        if self.is_partitioned { self.quoted() } else { format!("ONLY {}", self.quoted()) }
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    fn unique_indexes_within(&self, key: &[String]) -> impl Iterator<Item = &UniqueIndex> {
        self.unique_indexes.iter().filter(move |index| index.columns.iter().all(|column| key.contains(column)))
    }

    /// The ids of the indexes that keep two rows from ever having one value of `key`.
    pub(crate) fn guards_of(&self, key: &[String]) -> Vec<u32> {
        self.unique_indexes_within(key).filter(|index| index.is_immediate).map(|index| index.id).collect()
    }

    pub(crate) fn has_generated_columns(&self) -> bool {
        self.columns.iter().any(|column| column.generation.is_some())
    }

    pub(crate) fn is_in_identity(&self, column: &String) -> bool {
        self.parts.iter().all(|part| part.logs_whole_rows || part.identity.contains(column))
    }

    pub(crate) fn logs_whole_rows(&self) -> bool {
        self.parts.iter().all(|part| part.logs_whole_rows)
    }
}

impl Part {
    pub(crate) fn quoted(&self) -> String {
        quoted(&self.schema, &self.name)
    }
}

fn quoted(schema: &str, table: &str) -> String {
    format!("{}.{}", quote_identifier(schema), quote_identifier(table))
}

fn name_in(server: &Server, schema: &str, table: &str) -> TableName {
    TableName { database: server.config.database.clone(), schema: Some(schema.to_owned()), table: table.to_owned() }
}

/// Lists all tables with their keys. A partition is part of its table.
pub(crate) async fn all_tables(server: &Server) -> Result<Vec<(TableName, Vec<String>)>> {
    #[derive(Deserialize)]
    struct Listed {
        schema: String,
        name: String,
        key: Vec<String>,
    }
    let query = "
        SELECT n.nspname AS schema, c.relname AS name, ARRAY(
            SELECT a.attname
            FROM (
                SELECT indkey, indnkeyatts FROM pg_index WHERE indrelid = c.oid AND (indisprimary OR indisreplident)
                ORDER BY indisprimary AND indimmediate DESC, indimmediate DESC LIMIT 1
            ) i
            CROSS JOIN unnest(i.indkey::int2[]) WITH ORDINALITY k(number, place)
            JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.number
            WHERE k.place <= i.indnkeyatts ORDER BY k.place
        ) AS key
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        WHERE c.relkind IN ('r', 'p') AND NOT c.relispartition
            AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
        ORDER BY n.nspname <> 'public', n.nspname, c.relname";
    let listed: Vec<Listed> = server.select(query).await?;
    Ok(listed.into_iter().map(|table| (name_in(server, &table.schema, &table.name), table.key)).collect())
}
