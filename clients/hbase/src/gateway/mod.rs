//! A Thrift gateway, for networks in which the region servers are out of reach.
//!
//! The methods and the ids of their fields are those of `Hbase.thrift`. Field 0 of a reply is its result.

mod messages;
mod pool;
mod socket;

use std::{
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anabranch_client_backoff::Backoff;
use anabranch_client_thrift::{self as thrift, ApplicationErrorKind, Connection, Protocol, Struct, Value};
use async_trait::async_trait;

use self::{
    messages::{attributes, batch_mutation, column_descriptor, name_of, names_of, naming, rows, scan_request},
    pool::Pool,
};
use crate::{
    Column, Error, ErrorKind, Family, Kerberos, Mutation, MutationKind, NewTable, Page, Result, Row, Scan, TableInfo,
    TableName, Timeouts, Transport,
    model::{CLOCK_QUALIFIER, clock_row, key_after},
    retry::{pause_after, retry},
};

const MAX_CALL_BYTES: usize = 4 << 20;
/// Room in a frame for the names of the call, the table and the columns to get.
const FRAME_RESERVE_BYTES: usize = 64 << 10;
/// What Thrift adds to a row.
const ROW_OVERHEAD_BYTES: usize = 16;
/// How far the server's clock may be ahead of ours without the cell that tells the time ever being visible.
const CLOCK_MARGIN: Duration = Duration::from_secs(120);

/// Nothing is negotiated, so these must be the gateway's own settings.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Gateway {
    /// As `host:port`.
    pub address: String,
    /// `None` for the unframed transport.
    pub max_frame_bytes: Option<usize>,
    pub protocol: Protocol,
    /// It cannot be combined with the framed transport.
    pub kerberos: Option<Kerberos>,
}

impl Gateway {
    /// The largest [`Mutation::size_bytes`] that fits a frame. A cell takes less room in Thrift than that counts.
    pub fn max_mutation_bytes(&self) -> Option<usize> {
        self.max_frame_bytes.map(|frame| frame.saturating_sub(FRAME_RESERVE_BYTES))
    }
}

pub(crate) struct GatewayClient {
    pool: Arc<Pool>,
    max_call_bytes: usize,
    operation_timeout: Duration,
}

impl GatewayClient {
    pub(crate) fn new(gateway: Gateway, timeouts: Timeouts) -> Self {
        let max_call_bytes = gateway.max_mutation_bytes().unwrap_or(usize::MAX).min(MAX_CALL_BYTES);
        Self { pool: Pool::new(gateway, timeouts.call), max_call_bytes, operation_timeout: timeouts.operation }
    }

    /// Makes one call on a table, with retries.
    async fn call(&self, table: &TableName, method: &'static str, arguments: Struct) -> Result<Struct> {
        self.with_retries(table, move |connection| connection.call(method, &arguments)).await
    }

    /// Repeats some calls on a table, which all use the same connection, until they succeed or the time is up.
    async fn with_retries<T: Send + 'static>(
        &self,
        table: &TableName,
        work: impl Fn(&mut Connection) -> thrift::Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let work = Arc::new(work);
        let mut backoff = Backoff::for_call(self.operation_timeout);
        loop {
            let work = work.clone();
            let error = match self.pool.call(move |connection| work(connection)).await {
                Ok(value) => return Ok(value),
                Err(error) if error.kind == ErrorKind::Down => return Err(error),
                Err(error) => error,
            };
            // A gateway's message does not distinguish a missing or disabled table from a transient fault.
            let state = self.check_enabled(table).await.err();
            let error = state.filter(|state| state.kind != ErrorKind::Transient).unwrap_or(error);
            pause_after(error, &mut backoff).await?;
        }
    }

    async fn check_enabled(&self, table: &TableName) -> Result<()> {
        let arguments = naming(table);
        match self.pool.call(move |connection| connection.call("isTableEnabled", &arguments)).await {
            Ok(reply) if reply.get(0) == Some(&Value::Bool(true)) => Ok(()),
            Ok(_) => Err(Error::disabled(table)),
            Err(error) if error.is_exception("TableNotFoundException") => Err(Error::no_table(table)),
            Err(error) => Err(error),
        }
    }

    /// Cuts items into the runs that fit one call.
    fn runs<'a, T>(&self, items: &'a [T], size: impl Fn(&T) -> usize) -> Vec<&'a [T]> {
        let mut runs = Vec::new();
        let mut start = 0;
        let mut bytes = 0;
        for (index, item) in items.iter().enumerate() {
            let added = size(item) + ROW_OVERHEAD_BYTES;
            if index > start && bytes + added > self.max_call_bytes {
                runs.push(&items[start..index]);
                start = index;
                bytes = 0;
            }
            bytes += added;
        }
        runs.extend(Some(&items[start..]).filter(|rest| !rest.is_empty()));
        runs
    }
}

#[async_trait]
impl Transport for GatewayClient {
    async fn describe(&self, table: &TableName) -> Result<Option<TableInfo>> {
        match retry(self.operation_timeout, || self.check_enabled(table)).await {
            Err(error) if error.kind == ErrorKind::NoTable => return Ok(None),
            state => state?,
        }
        let columns = self.call(table, "getColumnDescriptors", naming(table)).await?;
        let family = |(name, descriptor): &(Value, Value)| {
            let name = name.bytes().unwrap_or_default();
            let ttl_seconds = descriptor.fields().integer(9).and_then(|seconds| seconds.try_into().ok());
            Family::new(name.strip_suffix(b":").unwrap_or(name), ttl_seconds)
        };
        Ok(Some(TableInfo {
            families: columns.entries(0).iter().map(family).collect(),
            attributes: Vec::new(),
            region_ids: self.region_ids(table).await?,
        }))
    }

    async fn cluster_id(&self) -> Result<Option<String>> {
        let ask = |connection: &mut Connection| match connection.call("getClusterId", &Struct::new()) {
            Err(thrift::Error::Application(cause)) if cause.kind == ApplicationErrorKind::UnknownMethod => Ok(None),
            reply => Ok(reply?.get(0).map(Value::text)),
        };
        retry(self.operation_timeout, || self.pool.call(ask)).await
    }

    async fn region_ids(&self, table: &TableName) -> Result<Vec<u64>> {
        let arguments = naming(table);
        let list = move |connection: &mut Connection| match connection.call("getTableRegions", &arguments)?.items(0) {
            // Either the table is gone, which `with_retries` finds out, or its regions are in transition.
            [] => Err(thrift::Error::Malformed("the table has no regions".into())),
            regions => Ok(regions.iter().filter_map(|region| region.fields().integer(3)?.try_into().ok()).collect()),
        };
        self.with_retries(table, list).await
    }

    async fn clock_ms(&self, table: &TableName, family: &str) -> Result<i64> {
        let column = name_of(&Column::new(family, Some(CLOCK_QUALIFIER)));
        let row = naming(table).with(2, &clock_row());
        let append = row.clone().with(3, Value::strings([&column[..]])).with(4, Value::strings([""]));
        let append = Struct::new().with(1, append);
        let delete = move |connection: &mut Connection, timestamp: i64| {
            connection.call("deleteAllTs", &row.clone().with(3, &column).with(4, timestamp).with(5, attributes(None)))
        };
        let read_clock = move |connection: &mut Connection| {
            // A gateway's append cannot expire. So the cell is deleted beforehand, and the reply still holds it.
            let hidden_until = (SystemTime::now() + CLOCK_MARGIN).duration_since(UNIX_EPOCH).unwrap_or_default();
            let hidden_until_ms = hidden_until.as_millis() as i64;
            delete(connection, hidden_until_ms)?;
            let cells = connection.call("append", &append)?;
            let stamp_ms = cells.items(0).first().and_then(|cell| cell.fields().integer(2));
            let stamp_ms = stamp_ms.ok_or_else(|| thrift::Error::Malformed("an append has no cell".into()))?;
            if stamp_ms > hidden_until_ms {
                delete(connection, stamp_ms)?;
            }
            Ok(stamp_ms)
        };
        self.with_retries(table, read_clock).await
    }

    async fn create(&self, table: &NewTable) -> Result<bool> {
        if !table.split_keys.is_empty() {
            return Err(Error::refused("a Thrift gateway cannot create a table with split keys"));
        }
        let create = || {
            let families = Vec::from_iter(table.families.iter().map(|name| column_descriptor(name)));
            let arguments = naming(&table.name).with(2, families);
            let call = self.pool.call(move |connection| connection.call("createTable", &arguments));
            async move { call.await.map_err(Error::of_creation) }
        };
        match retry(self.operation_timeout, create).await {
            Err(error) if error.is_exception("TableExistsException") => Ok(false),
            created => created.map(|_| true),
        }
    }

    async fn apply(&self, table: &TableName, mutations: &[Mutation<'_>], ttl: Option<Duration>) -> Result<()> {
        // A call has one timestamp. The newest go first, so that a row that is deleted and put never seems gone.
        let mut ordered: Vec<_> = mutations.iter().collect();
        ordered.sort_by_key(|mutation| std::cmp::Reverse(mutation.timestamp));
        for alike in ordered.chunk_by(|a, b| (a.timestamp, a.kind) == (b.timestamp, b.kind)) {
            let timestamp = alike[0].timestamp;
            let ttl = ttl.filter(|_| alike[0].kind == MutationKind::Put);
            for run in self.runs(alike, |mutation| mutation.size_bytes()) {
                let rows = Vec::from_iter(run.iter().map(|mutation| batch_mutation(mutation)));
                let arguments = naming(table).with(2, rows).with(3, timestamp).with(4, attributes(ttl));
                self.call(table, "mutateRowsTs", arguments).await?;
            }
        }
        Ok(())
    }

    async fn get(&self, table: &TableName, keys: &[&[u8]], columns: &[Column]) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        for run in self.runs(keys, |key| key.len()) {
            let keys = Value::strings(run.iter().copied());
            let arguments = naming(table).with(2, keys).with(3, names_of(columns)).with(4, attributes(None));
            found.extend(rows(&self.call(table, "getRowsWithColumns", arguments).await?)?);
        }
        Ok(found)
    }

    async fn scan(&self, table: &TableName, scan: &Scan) -> Result<Page> {
        if scan.hiding.is_some() {
            return Ok(Page { rows: Vec::new(), next: None });
        }
        let count = i32::try_from(scan.max_rows).unwrap_or(i32::MAX);
        let open = naming(table).with(2, scan_request(scan, count)).with(3, attributes(None));
        let read_page = move |connection: &mut Connection| {
            let id = connection.call("scannerOpenWithScan", &open)?.get(0).cloned();
            let scanner =
                Struct::new().with(1, id.ok_or_else(|| thrift::Error::Malformed("a scanner has no id".into()))?);
            match connection.call("scannerGetList", &scanner.clone().with(2, count)) {
                Err(broken @ (thrift::Error::Io(_) | thrift::Error::Malformed(_))) => Err(broken),
                page => connection.call("scannerClose", &scanner).and(page),
            }
        };
        let rows = rows(&self.with_retries(table, read_page).await?)?;
        Ok(Page { next: rows.last().and_then(|row| key_after(&row.key)), rows })
    }
}
