//! Reads a table's rows by intervals of its key.

mod order;

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_api::{Error, Result, TableSpec};
use anabranch_client_mysql::{self as mysql, binlog::ColumnType, quote_identifier, quote_literal};
use anabranch_database::{self as database, Chunk, Key, KeyInterval, Layout, Scanner, TableScan, Value, list, text};
use arrow_schema::DataType;
use async_trait::async_trait;

use self::order::Order;
use crate::{
    catalog::{self, Column, NO_SUCH_TABLE, Table},
    hidden::Hidden,
    server::{Server, quoted},
    settings::Settings,
    values::{NO_DATE, zero_date},
};

/// A database, a column, a table or an index is missing.
const SIGNS_OF_DDL: [u16; 4] = [1049, 1054, NO_SUCH_TABLE, 1176];
/// A table that is replaced in two statements is missing for a moment.
const MISSING_TABLE_PAUSES: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(400), Duration::from_millis(1500)];

pub(crate) struct Tables(pub(crate) Arc<Server>);

#[async_trait]
impl Scanner for Tables {
    async fn estimate_rows(&self, specs: &[Arc<TableSpec>]) -> Result<Vec<u64>> {
        let names = Vec::from_iter(specs.iter().map(|spec| self.0.table_of(spec).table));
        let sql = format!(
            "SELECT TABLE_NAME, TABLE_ROWS FROM information_schema.TABLES WHERE {} AND TABLE_NAME IN ({})",
            catalog::is_in(&self.0.database),
            list(names.iter().map(|name| quote_literal(name)))
        );
        let estimates = BTreeMap::from_iter(self.0.select(&sql).await?.into_iter().map(|[name, rows]| (name, rows)));
        Ok(names.iter().map(|name| estimates.get(name).and_then(|rows| rows.parse().ok()).unwrap_or(0)).collect())
    }

    async fn open_table(&self, spec: &Arc<TableSpec>, resumes: bool) -> Result<Arc<dyn TableScan>> {
        let server = self.0.clone();
        if !resumes {
            server.wait_for_commits().await?;
        }
        for pause in MISSING_TABLE_PAUSES {
            if !catalog::base_tables(&server, &catalog::is_table(&server.table_of(spec))).await?.is_empty() {
                break;
            }
            tokio::time::sleep(pause).await;
        }
        let settings = Settings::load(&server).await?;
        let (table, layout) = catalog::open(&server, &settings, spec).await?;
        let hidden = Hidden::at_present(&server, &settings, spec).await?;
        hidden.check(spec, table.columns.iter().map(|column| &column.name))?;
        let mut selected =
            Vec::from_iter(layout.columns.iter().map(|column| expression(&table.columns[column.source_index])));
        let order = Order::new(&table, &mut selected);
        let index = table.order.iter().map(|index| format!(" FORCE INDEX ({})", quote_identifier(&index.name)));
        let from = quoted(&layout.name) + &String::from_iter(index);
        Ok(Arc::new(Scan { server, table, layout: Arc::new(layout), selected: list(selected), from, order }))
    }
}

/// What gives the column's exact value as text. The server rounds a `float`, and a `double` that has a scale.
fn expression(column: &Column) -> String {
    let name = quote_identifier(&column.name);
    match column.column_type {
        ColumnType::Float | ColumnType::Double => format!("{name} * 1e0"),
        ColumnType::Bit { .. } => format!("{name} + 0"),
        _ if column.definition.ends_with(" zerofill") => format!("{name} + 0"),
        _ => name,
    }
}

#[inline]
fn value<'a>(column: &database::Column, text: Option<&'a [u8]>) -> Result<Value<'a>, &'static str> {
    let Some(text) = text else { return Ok(Value::Null) };
    match &column.data_type {
        DataType::Utf8 | DataType::Binary => Ok(Value::Bytes(Cow::Borrowed(text))),
        DataType::Boolean => Ok(Value::Boolean(text == b"1")),
        DataType::Date32 | DataType::Timestamp(..) => match text {
            [_, _, _, _, b'-', b'0', b'0', ..] | [_, _, _, _, b'-', _, _, b'-', b'0', b'0', ..] => zero_date(column),
            _ => text::parse(text, &column.data_type).ok_or(NO_DATE),
        },
        data_type => text::parse(text, data_type).ok_or("the value is not of the column's type"),
    }
}

struct Scan {
    server: Arc<Server>,
    table: Table,
    layout: Arc<Layout>,
    /// The layout's columns, and then what else the order needs.
    selected: String,
    from: String,
    order: Order,
}

impl Scan {
    /// The read is then opened again, and so finds the table as it is now.
    fn altered(&self) -> Error {
        Error::unavailable(format!("`{}` has been altered while it was read", self.layout.name))
    }

    fn error(&self, error: mysql::Error) -> Error {
        match error.code() {
            Some(code) if SIGNS_OF_DDL.contains(&code) => self.altered(),
            _ => self.server.error(error).context(format!("`{}`", self.layout.name)),
        }
    }

    /// The key of the row that has `offset` others of the interval before it.
    async fn key_at(&self, interval: &KeyInterval, direction: &str, offset: u64) -> Result<Option<Key>> {
        let Self { order, from, .. } = self;
        let condition = order.condition(interval)?;
        let sorting = order.sorting(direction);
        let sql =
            format!("SELECT {} FROM {from} WHERE {condition} ORDER BY {sorting} LIMIT {offset}, 1", order.selected());
        let mut connection = self.server.connect().await?;
        let mut rows = connection.stream(&sql).await.map_err(|error| self.error(error))?;
        let mut key = None;
        while let Some(row) = rows.next().await.map_err(|error| self.error(error))? {
            key = Some(row.values().map(|value| hex::encode(value.unwrap_or_default())).collect());
        }
        self.server.keep(connection);
        Ok(key)
    }
}

#[async_trait]
impl TableScan for Scan {
    fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    fn order(&self) -> &[String] {
        self.table.order.as_ref().map_or(&[], |index| &index.columns)
    }

    /// A table that is replaced by one with the same key is marked as rewritten by the binlog.
    fn identity(&self) -> String {
        let columns = self.order().iter().filter_map(|name| self.table.columns.iter().find(|it| it.name == *name));
        list(columns.map(|column| format!("{} {} {}", column.name, column.definition, column.collation)))
    }

    async fn bounds(&self, count: usize) -> Result<Vec<Key>> {
        let all = KeyInterval::default();
        let Some(last) = self.key_at(&all, "DESC", 0).await? else { return Ok(Vec::new()) };
        let first = if count > 1 { self.key_at(&all, "ASC", 0).await? } else { None };
        let Some(first) = first else { return Ok(vec![last]) };
        if let Some(steps) = self.order.even_steps(&first, &last, count) {
            return Ok(steps.into_iter().chain([last]).collect());
        }
        // Other keys can only be found by counting rows.
        let estimates = Tables(self.server.clone()).estimate_rows(std::slice::from_ref(&self.layout.spec)).await?;
        let step = estimates.iter().sum::<u64>() / count as u64;
        let mut bounds = Vec::new();
        while bounds.len() + 1 < count {
            let rest = KeyInterval { after: bounds.last().cloned(), until: Some(last.clone()) };
            let Some(bound) = self.key_at(&rest, "ASC", step).await? else { break };
            bounds.push(bound);
        }
        bounds.push(last);
        Ok(bounds)
    }

    async fn read(&self, interval: &KeyInterval, limit: usize, chunk: &mut Chunk) -> Result<Option<Key>> {
        let mut sql = format!("SELECT {} FROM {}", self.selected, self.from);
        let is_ordered = self.table.order.is_some();
        if is_ordered {
            let condition = self.order.condition(interval)?;
            sql += &format!(" WHERE {condition} ORDER BY {} LIMIT {limit}", self.order.sorting("ASC"));
        }
        let mut connection = self.server.connect().await?;
        let mut rows = connection.stream(&sql).await.map_err(|error| self.error(error))?;
        let mut count = 0;
        let mut last_key = None;
        let mut has_refused = false;
        while let Some(row) = rows.next().await.map_err(|error| self.error(error))? {
            for (index, (column, text)) in self.layout.columns.iter().zip(row.values()).enumerate() {
                match value(column, text) {
                    Ok(value) => chunk.rows().push(index, &value),
                    Err(cause) => {
                        chunk.rows().refuse(index, cause);
                        has_refused = true;
                    }
                }
            }
            count += 1;
            if is_ordered && count == limit {
                last_key = Some(self.order.key_of(row));
            }
            chunk.end_row().await?;
        }
        self.server.keep(connection);
        // A value may be wrong only because its column has a new type.
        if has_refused && Table::load(&self.server, &self.layout.name).await?.as_ref() != Some(&self.table) {
            return Err(self.altered());
        }
        Ok(last_key)
    }
}
