//! What `information_schema` says of the tables.

mod cascades;
mod columns;
mod indexes;

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Error, Result, TableSpec, names};
use anabranch_client_mysql::{quote_identifier, quote_literal};
use anabranch_database::{Layout, TableName};

pub(crate) use self::{
    cascades::{Cascade, ForeignKeys},
    columns::Column,
    indexes::{UniqueIndex, unique_indexes},
};
use crate::{
    charset,
    server::{Server, quoted, table_name},
    settings::Settings,
    values,
};

/// The user may not read a table, or one of its columns.
const READ_DENIED: [u16; 2] = [1142, 1143];
pub(crate) const NO_SUCH_TABLE: u16 = 1146;
/// The ends of the names that gh-ost and pt-online-schema-change give to their own tables.
const HELPER_SUFFIXES: [&str; 5] = ["_gho", "_ghc", "_del", "_new", "_old"];
/// The engines whose rows the binlog does not follow, each with the reason.
const REFUSED_ENGINES: [(&str, &str); 3] = [
    ("MRG_MYISAM", "its rows are those of other tables"),
    ("BLACKHOLE", "it logs rows that it does not keep"),
    ("FEDERATED", "its rows are on another server"),
];

#[derive(PartialEq)]
pub(crate) struct Table {
    pub(crate) columns: Vec<Column>,
    /// The index by which its rows can be read in ranges, if it has one.
    pub(crate) order: Option<UniqueIndex>,
}

impl Table {
    /// Returns `None` if the user sees no such table.
    pub(crate) async fn load(server: &Server, name: &TableName) -> Result<Option<Self>> {
        let condition = is_table(name);
        if base_tables(server, &condition).await?.is_empty() {
            return Ok(None);
        }
        let indexes = unique_indexes(server, &condition).await?.into_values().flatten();
        let order = indexes.into_iter().find(|index| index.gives_order);
        let columns = Column::load(server, name, &condition).await?;
        Ok((!columns.is_empty()).then_some(Self { columns, order }))
    }
}

pub(crate) fn is_in(database: &str) -> String {
    format!("TABLE_SCHEMA = {}", quote_literal(database))
}

pub(crate) fn is_table(name: &TableName) -> String {
    format!("{} AND TABLE_NAME = {}", is_in(&name.database), quote_literal(&name.table))
}

/// The names of the tables that meet a condition, without views.
pub(crate) async fn base_tables(server: &Server, condition: &str) -> Result<BTreeSet<String>> {
    let sql =
        format!("SELECT TABLE_NAME FROM information_schema.TABLES WHERE {condition} AND TABLE_TYPE = 'BASE TABLE'");
    Ok(server.select(&sql).await?.into_iter().map(|[name]| name).collect())
}

pub(crate) async fn column_names(server: &Server, name: &TableName) -> Result<Vec<String>> {
    let sql = format!("SELECT COLUMN_NAME FROM information_schema.COLUMNS WHERE {}", is_table(name));
    Ok(server.select(&sql).await?.into_iter().map(|[name]| name).collect())
}

async fn check_engine(server: &Server, name: &TableName) -> Result<()> {
    let sql = format!("SELECT ENGINE FROM information_schema.TABLES WHERE {}", is_table(name));
    let [engine] = server.select(&sql).await?.pop().unwrap_or_default();
    let Some((_, reason)) = REFUSED_ENGINES.iter().find(|(refused, _)| refused.eq_ignore_ascii_case(&engine)) else {
        return Ok(());
    };
    Err(Error::failed(format!("`{name}` has the engine {engine}, which cannot be replicated: {reason}"))
        .with_hint("take it out of `tables`; `except` does that for a pattern"))
}

/// Every table of the database with its key. The passing tables of an online schema change are among them only if one
/// of the `entries` names them in full.
pub(crate) async fn all_tables(server: &Server, entries: &[Arc<TableSpec>]) -> Result<Vec<(TableName, Vec<String>)>> {
    let database = &server.database;
    let tables = base_tables(server, &is_in(database)).await?;
    let exists = format!("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {}", quote_literal(database));
    if tables.is_empty() && server.query(&exists).await?.is_empty() {
        let action = format!("read the database `{database}`, or that does not exist");
        return Err(server.lack_of_right(action, &format!("SELECT ON {}.*", quote_identifier(database))).await);
    }
    let indexes = unique_indexes(server, &is_in(database)).await?;
    let is_named = |table: &str| entries.iter().any(|entry| server.table_of(entry).table == table);
    let with_key = |table: &String| {
        let key = indexes.get(table).and_then(|indexes| indexes.first());
        (table_name(database, table), key.map(|index| index.columns.clone()).unwrap_or_default())
    };
    Ok(tables.iter().filter(|table| !is_helper(table, &tables) || is_named(table)).map(with_key).collect())
}

/// Whether it is named after another table as `_orders_gho` or `_orders_20240301101500_del` is after `orders`.
fn is_helper(table: &str, all: &BTreeSet<String>) -> bool {
    let stems = HELPER_SUFFIXES.iter().filter_map(|suffix| table.strip_prefix('_')?.strip_suffix(suffix));
    let undated = |stem| str::trim_end_matches(stem, |c: char| c.is_ascii_digit()).trim_end_matches('_');
    stems.flat_map(|stem| [stem, stem.trim_start_matches('_'), undated(stem)]).any(|original| all.contains(original))
}

/// Looks up the table that feeds `spec`. It fails if that cannot be replicated exactly, and says what would mend it.
pub(crate) async fn open(server: &Server, settings: &Settings, spec: &Arc<TableSpec>) -> Result<(Table, Layout)> {
    let name = server.table_of(spec);
    check_engine(server, &name).await?;
    // The catalog hides the columns that the user may not read, but the binlog does not.
    if let Err(error) = server.try_query(&format!("SELECT * FROM {} LIMIT 0", quoted(&name))).await?
        && error.code().is_some_and(|code| READ_DENIED.contains(&code))
    {
        return Err(server.lack_of_right(format!("read `{name}`"), &format!("SELECT ON {}", quoted(&name))).await);
    }
    let Some(table) = Table::load(server, &name).await? else {
        return Err(Error::failed(format!("the table `{name}` does not exist"))
            .with_hint("create it and run again, or take it out of `tables`; `except` does that for a pattern"));
    };
    let described = Vec::from_iter(table.columns.iter().map(Column::described));
    let layout = Layout::new(spec, &name, &values::typed(spec, &described), true)?;
    let mut columns = layout.columns.iter().map(|column| &table.columns[column.source_index]);
    if let Some(Column { name: column, charset, .. }) = columns.find(|column| column.charset == charset::UNSUPPORTED) {
        let cause = format!("column `{column}` of `{name}` has the character set {charset}, which is not supported");
        return Err(Error::failed(cause).with_hint(format!(
            "leave it out with `exclude: [{}]`, or run: ALTER TABLE {} CONVERT TO CHARACTER SET utf8mb4;",
            names::in_yaml(column),
            quoted(&name)
        )));
    }
    if !settings.logs_cascades()
        && let Some(hidden) = ForeignKeys::default().cascades_into(server, settings, &name).await?.hidden
    {
        let action = format!("see the foreign keys of `{hidden}`, whose cascades reach `{name}`");
        return Err(server.lack_of_right(action, &format!("REFERENCES ON {}", quoted(&hidden))).await);
    }
    Ok((table, layout))
}
