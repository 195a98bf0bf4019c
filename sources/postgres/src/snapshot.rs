//! Reads a table's rows: by intervals of its key, or by single keys.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, RowLookup, Split, Step, TableSpec, lock};
use anabranch_client_postgres::{self as postgres, Row, quote_identifier, quote_literal};
use anabranch_database::{Chunk, Key, KeyInterval, Layout, RowKind, Rows, Scanner, TableScan, list};
use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;

use crate::{
    catalog::{Catalog, Table},
    server::Server,
    values,
};

/// About how many rows are looked at to divide a table.
const SAMPLE_ROWS: f64 = 20_000.0;
const WRITERS_REPORTED_AFTER: Duration = Duration::from_secs(5);
const WRITERS_WAIT_LIMIT: Duration = Duration::from_secs(600);
const WRITERS_PAUSE: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(500)];
/// A table, a column or an operator is missing, or a key is no longer of its column's type.
const SIGNS_OF_DDL: [&str; 4] = ["42P01", "42703", "42883", "22P02"];

pub(crate) struct Tables(pub(crate) Arc<Server>);

#[async_trait]
impl Scanner for Tables {
    async fn estimate_rows(&self, specs: &[Arc<TableSpec>]) -> Result<Vec<u64>> {
        let catalog = Catalog::load(&self.0, specs).await?;
        let tables = Vec::from_iter(specs.iter().map(|spec| catalog.find(spec).ok().map(|(_, table)| &**table)));
        let estimates = estimate_parts(&self.0, tables.iter().flatten().copied()).await?;
        let rows = |table: &Table| table.parts.iter().filter_map(|part| estimates.get(&part.id)).sum();
        Ok(tables.into_iter().map(|table| table.map_or(0, rows)).collect())
    }

    async fn open_table(&self, spec: &Arc<TableSpec>, resumes: bool) -> Result<Arc<dyn TableScan>> {
        // Rows whose changes the log will not bring must not be loaded.
        if let Some(refusal) = lock(&self.0.refusals).get(&spec.name) {
            return Err(refusal.clone());
        }
        let scan = Scan::open(&self.0, spec).await?;
        if !resumes {
            scan.wait_for_writers().await?;
        }
        Ok(Arc::new(scan))
    }
}

#[async_trait]
impl RowLookup for Tables {
    async fn present_rows(&self, spec: &TableSpec, handles: &[&str]) -> Result<Vec<Step>> {
        let scan = Scan::open(&self.0, &Arc::new(spec.clone())).await?;
        let mut conditions = Vec::new();
        for handle in handles {
            conditions.push(format!("({})", has_key(&serde_json::from_str(handle).map_err(Error::internal)?)));
        }
        conditions.push("false".into());
        let sql = format!("{} WHERE {}", scan.select, conditions.join(" OR "));
        let mut rows = Rows::new(scan.layout.clone());
        let now_ms = Timestamp::now().as_millisecond();
        let mut connection = self.0.connect().await?;
        let mut found = connection.stream(&sql).await.map_err(|error| scan.error(error))?;
        while let Some(row) = found.next().await.map_err(|error| scan.error(error))? {
            scan.push(&row, &mut rows);
            rows.end_row(RowKind::Snapshot, now_ms);
        }
        self.0.keep(connection);
        rows.finish(&Split::default(), 0)
    }
}

/// The values of a row's key as text, by their columns. As JSON, it is the row's handle.
pub(crate) type NamedKey = BTreeMap<String, String>;

/// The SQL condition for the row with this key.
pub(crate) fn has_key(key: &NamedKey) -> String {
    let parts = key.iter().map(|(column, value)| format!("{} = {}", quote_identifier(column), quote_literal(value)));
    Vec::from_iter(parts).join(" AND ")
}

/// A statement that lets the rest of its query find `more` schemas, and the operators of a table's key. Without it, the values of an
/// extension's type, such as `citext`, would be compared as text, and so in another order than they are sorted in.
pub(crate) fn search_path<'a>(table: &'a Table, more: impl IntoIterator<Item = &'a String>) -> String {
    let schemas =
        table.key.iter().flat_map(|key| &key.operator_schemas).chain(more).map(|schema| quote_identifier(schema));
    format!("SET LOCAL search_path = {};", list(["pg_catalog".to_owned()].into_iter().chain(schemas)))
}

async fn estimate_parts(server: &Server, tables: impl Iterator<Item = &Table>) -> Result<BTreeMap<u32, u64>> {
    #[derive(Deserialize)]
    struct Estimate {
        id: u32,
        rows: u64,
    }
    let query = format!(
        "SELECT oid::int8 AS id, greatest(reltuples::int8, pg_stat_get_live_tuples(oid), 0) AS rows FROM pg_class WHERE oid IN ({})",
        list(tables.flat_map(|table| &table.parts).map(|part| part.id))
    );
    Ok(server.select(&query).await?.into_iter().map(|Estimate { id, rows }| (id, rows)).collect())
}

struct Scan {
    server: Arc<Server>,
    table: Arc<Table>,
    layout: Arc<Layout>,
    /// A query up to its `WHERE`. It gives the layout's columns, and then those of the order that are not among them.
    select: String,
    /// The places of the order's columns in those rows.
    order_places: Vec<usize>,
}

impl Scan {
    async fn open(server: &Arc<Server>, spec: &Arc<TableSpec>) -> Result<Self> {
        let catalog = Catalog::load(server, std::slice::from_ref(spec)).await?;
        let (table, layout) = catalog.layout(spec, &server.config.user)?;
        let mut columns = Vec::from_iter(layout.columns.iter().map(|column| &column.name));
        let mut order_places = Vec::new();
        for name in table.key.iter().flat_map(|key| &key.columns) {
            order_places.push(columns.iter().position(|column| *column == name).unwrap_or_else(|| {
                columns.push(name);
                columns.len() - 1
            }));
        }
        // With poor statistics, the server would sort the rest of the interval for each chunk.
        let select = format!(
            "{} SET LOCAL enable_sort = off; SELECT {} FROM {}",
            search_path(&table, []),
            list(columns.into_iter().map(|name| quote_identifier(name))),
            table.in_query()
        );
        Ok(Self { server: server.clone(), table, layout: Arc::new(layout), select, order_places })
    }

    /// Waits until the transactions that are writing to the table have ended.
    ///
    /// The log lacks what they wrote before the table was published. And it has a commit before other sessions see it,
    /// for as long as a synchronous standby takes. Either change would be missed by both the snapshot and the log.
    async fn wait_for_writers(&self) -> Result<()> {
        #[derive(PartialEq, Deserialize)]
        struct Writer {
            transaction: String,
            process: Option<u32>,
        }
        let query = format!(
            "SELECT virtualtransaction AS transaction, pid AS process FROM pg_locks
            WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND relation IN ({})
                AND granted AND mode = 'RowExclusiveLock'",
            list(self.table.parts.iter().map(|part| part.id))
        );
        let began = Instant::now();
        let mut has_reported = false;
        let mut writers: Vec<Writer> = self.server.select(&query).await?;
        while let Some(writer) = writers.first() {
            let who =
                writer.process.map_or("a prepared transaction".into(), |id| format!("the transaction of process {id}"));
            let cause = format!("the snapshot of `{}` waits for {who}, which is writing to it", self.layout.name);
            if began.elapsed() > WRITERS_WAIT_LIMIT {
                return Err(Error::unavailable(cause));
            }
            if began.elapsed() > WRITERS_REPORTED_AFTER && !std::mem::replace(&mut has_reported, true) {
                tracing::warn!("{cause}");
            }
            tokio::time::sleep(began.elapsed().clamp(WRITERS_PAUSE[0], WRITERS_PAUSE[1])).await;
            let now: Vec<Writer> = self.server.select(&query).await?;
            writers.retain(|writer| now.contains(writer));
        }
        Ok(())
    }

    fn quoted_order(&self) -> impl Iterator<Item = String> {
        self.order().iter().map(|name| quote_identifier(name))
    }

    #[inline]
    fn push(&self, row: &Row<'_>, rows: &mut Rows) {
        for (index, (column, text)) in self.layout.columns.iter().zip(row.values()).enumerate() {
            values::push(rows, index, &column.data_type, text);
        }
    }

    /// After DDL the read is opened again, and so finds the table as it is now.
    fn error(&self, error: postgres::Error) -> Error {
        match error.code() {
            Some(code) if SIGNS_OF_DDL.contains(&code) => {
                Error::unavailable(format!("`{}` has been altered while it was read", self.layout.name))
            }
            _ => self.server.error(error).context(format!("`{}`", self.layout.name)),
        }
    }
}

#[async_trait]
impl TableScan for Scan {
    fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    fn order(&self) -> &[String] {
        self.table.key.as_ref().map_or(&[], |key| &key.columns)
    }

    fn identity(&self) -> String {
        let columns = self.order().iter().filter_map(|name| self.table.column(name));
        format!("{}: {}", self.table.id, list(columns.map(|column| format!("{} {}", column.number, column.version))))
    }

    async fn bounds(&self, count: usize) -> Result<Vec<Key>> {
        let table = self.table.in_query();
        let order = list(self.quoted_order());
        let mut sql = String::new();
        if count > 1 {
            let rows: u64 = estimate_parts(&self.server, [&*self.table].into_iter()).await?.values().sum();
            let percent = (100.0 * SAMPLE_ROWS / rows.max(1) as f64).min(100.0);
            let names = list((0..self.order().len()).map(|index| format!("key_{index}")));
            sql = format!(
                "SELECT {names} FROM (
                    SELECT row_number() OVER (ORDER BY {order}), count(*) OVER (), {order} FROM {table} TABLESAMPLE SYSTEM ({percent})
                ) sample(place, total, {names}) WHERE place % (total / {count} + 1) = 0 ORDER BY place;"
            );
        }
        let descending = list(self.quoted_order().map(|column| column + " DESC"));
        sql += &format!("SELECT {order} FROM {table} ORDER BY {descending} LIMIT 1");
        let keys = self.server.try_query(&sql).await?.map_err(|error| self.error(error))?;
        Ok(keys.into_iter().map(|key| key.into_iter().flatten().collect()).collect())
    }

    async fn read(&self, interval: &KeyInterval, limit: usize, chunk: &mut Chunk) -> Result<Option<Key>> {
        let mut sql = format!("{} WHERE true", self.select);
        let order = list(self.quoted_order());
        for (operator, key) in [(">", &interval.after), ("<=", &interval.until)] {
            if let Some(key) = key {
                sql += &format!(" AND ({order}) {operator} ({})", list(key.iter().map(|value| quote_literal(value))));
            }
        }
        let is_ordered = !self.order().is_empty();
        if is_ordered {
            sql += &format!(" ORDER BY {order} LIMIT {limit}");
        }
        let mut connection = self.server.connect().await?;
        let mut rows = connection.stream(&sql).await.map_err(|error| self.error(error))?;
        let mut count = 0;
        let mut last_key = None;
        while let Some(row) = rows.next().await.map_err(|error| self.error(error))? {
            self.push(&row, chunk.rows());
            count += 1;
            if is_ordered && count == limit {
                let text = |&place: &usize| {
                    String::from_utf8_lossy(row.values().nth(place).flatten().unwrap_or_default()).into_owned()
                };
                last_key = Some(self.order_places.iter().map(text).collect());
            }
            chunk.end_row().await?;
        }
        self.server.keep(connection);
        Ok(last_key)
    }
}
