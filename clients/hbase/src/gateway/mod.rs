//! A Thrift gateway, for networks in which the region servers are out of reach.

mod pool;
mod sasl;
mod socket;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anabranch_client_backoff::Backoff;
use async_trait::async_trait;
use bytes::Bytes;
use hbase_thrift::{hbase as idl, hbase::THbaseSyncClient};
use thrift::{ApplicationErrorKind, new_application_error};

use self::{pool::Pool, socket::Client};
use crate::{
    Column, Error, ErrorKind, Family, Kerberos, Mutation, MutationKind, NewTable, Page, Result, Row, Scan, StoredCell,
    TableInfo, TableName, Timeouts, Transport,
    model::{CLOCK_QUALIFIER, TTL_ATTRIBUTE, clock_row, key_after, ttl_bytes},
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
    pub protocol: ThriftProtocol,
    /// Not with the framed transport.
    pub kerberos: Option<Kerberos>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ThriftProtocol {
    Binary,
    Compact,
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

    /// Repeats a call on a table. `prepare` makes each attempt, which is given the table's name.
    async fn call<T: Send + 'static, W>(&self, table: &TableName, prepare: impl Fn() -> W) -> Result<T>
    where
        W: FnOnce(&mut Client, Vec<u8>) -> thrift::Result<T> + Send + 'static,
    {
        let mut backoff = Backoff::for_call(self.operation_timeout);
        loop {
            let (work, name) = (prepare(), table.to_string().into_bytes());
            let error = match self.pool.call(move |client| work(client, name)).await {
                Ok(value) => return Ok(value),
                Err(error) if error.kind == ErrorKind::Down => return Err(error),
                Err(error) => error,
            };
            // A gateway's message does not tell a missing or disabled table from a passing fault.
            let state = self.check_enabled(table).await.err();
            let error = state.filter(|state| state.kind != ErrorKind::Transient).unwrap_or(error);
            pause_after(error, &mut backoff).await?;
        }
    }

    async fn check_enabled(&self, table: &TableName) -> Result<()> {
        let name = table.to_string().into_bytes();
        match self.pool.call(move |client| client.is_table_enabled(name)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::disabled(table)),
            Err(error) if error.is_exception("TableNotFoundException") => Err(Error::no_table(table)),
            Err(error) => Err(error),
        }
    }

    /// Cuts items into the runs that fit one call.
    fn runs<'a, T>(&self, items: &'a [T], size: impl Fn(&T) -> usize) -> Vec<&'a [T]> {
        let (mut runs, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, item) in items.iter().enumerate() {
            let added = size(item) + ROW_OVERHEAD_BYTES;
            if index > start && bytes + added > self.max_call_bytes {
                runs.push(&items[start..index]);
                (start, bytes) = (index, 0);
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
        let columns = self.call(table, || |client: &mut Client, name| client.get_column_descriptors(name)).await?;
        let family = |(name, column): (Vec<u8>, idl::ColumnDescriptor)| {
            Family::new(name.strip_suffix(b":").unwrap_or(&name), column.time_to_live)
        };
        Ok(Some(TableInfo {
            families: columns.into_iter().map(family).collect(),
            attributes: Vec::new(),
            region_ids: self.region_ids(table).await?,
        }))
    }

    async fn cluster_id(&self) -> Result<Option<String>> {
        let ask = |client: &mut Client| match client.get_cluster_id() {
            Err(thrift::Error::Application(cause)) if cause.kind == ApplicationErrorKind::UnknownMethod => Ok(None),
            id => id.map(Some),
        };
        retry(self.operation_timeout, || self.pool.call(ask)).await
    }

    async fn region_ids(&self, table: &TableName) -> Result<Vec<u64>> {
        let list = |client: &mut Client, name| match client.get_table_regions(name)? {
            // Either the table is gone, which `call` finds out, or its regions are in transition.
            regions if regions.is_empty() => {
                Err(new_application_error(ApplicationErrorKind::InternalError, "the table has no regions"))
            }
            regions => Ok(regions.iter().filter_map(|region| region.id?.try_into().ok()).collect()),
        };
        self.call(table, || list).await
    }

    async fn clock_ms(&self, table: &TableName, family: &str) -> Result<i64> {
        let (key, column) = (clock_row(), name_of(&Column::new(family, Some(CLOCK_QUALIFIER))));
        let attempt = || {
            let (key, column) = (key.clone(), column.clone());
            move |client: &mut Client, name: Vec<u8>| {
                let delete = |client: &mut Client, timestamp: i64| {
                    client.delete_all_ts(name.clone(), key.clone(), column.clone(), timestamp, BTreeMap::new())
                };
                // A gateway's append cannot expire. So it is deleted beforehand, and its reply still holds the cell.
                let hidden_until = (SystemTime::now() + CLOCK_MARGIN).duration_since(UNIX_EPOCH).unwrap_or_default();
                let hidden_until_ms = hidden_until.as_millis() as i64;
                delete(client, hidden_until_ms)?;
                let append = idl::TAppend::new(name.clone(), key.clone(), vec![column.clone()], vec![Vec::new()]);
                let lost = || new_application_error(ApplicationErrorKind::InternalError, "an append has no cell");
                let stamp_ms = client.append(append)?.first().and_then(|cell| cell.timestamp).ok_or_else(lost)?;
                if stamp_ms > hidden_until_ms {
                    delete(client, stamp_ms)?;
                }
                Ok(stamp_ms)
            }
        };
        self.call(table, attempt).await
    }

    async fn create(&self, table: &NewTable) -> Result<bool> {
        if !table.split_keys.is_empty() {
            return Err(Error::refused("a Thrift gateway cannot create a table with split keys"));
        }
        let family = |name: &String| {
            let name = format!("{name}:").into_bytes();
            idl::ColumnDescriptor::new(name, 1, "NONE".to_owned(), false, "ROW".to_owned(), 0, 0, true, i32::MAX)
        };
        let create = || {
            let (name, families) = (table.name.to_string().into_bytes(), table.families.iter().map(family).collect());
            let call = self.pool.call(move |client| client.create_table(name, families));
            async move { call.await.map_err(Error::of_creation) }
        };
        match retry(self.operation_timeout, create).await {
            Err(error) if error.is_exception("TableExistsException") => Ok(false),
            created => created.map(|()| true),
        }
    }

    async fn apply(&self, table: &TableName, mutations: &[Mutation<'_>], ttl: Option<Duration>) -> Result<()> {
        // A call has one timestamp. The newest go first, so that a row that is deleted and put never seems gone.
        let mut ordered: Vec<_> = mutations.iter().collect();
        ordered.sort_by_key(|mutation| std::cmp::Reverse(mutation.timestamp));
        for group in ordered.chunk_by(|a, b| (a.timestamp, a.kind) == (b.timestamp, b.kind)) {
            let (timestamp, ttl) = (group[0].timestamp, ttl.filter(|_| group[0].kind == MutationKind::Put));
            for run in self.runs(group, |mutation| mutation.size_bytes()) {
                let attempt = || {
                    let rows = run.iter().map(|mutation| batch_mutation(mutation)).collect();
                    let attributes = BTreeMap::from_iter(ttl.map(|ttl| (TTL_ATTRIBUTE.to_vec(), ttl_bytes(ttl))));
                    move |client: &mut Client, name| client.mutate_rows_ts(name, rows, timestamp, attributes)
                };
                self.call(table, attempt).await?;
            }
        }
        Ok(())
    }

    async fn get(&self, table: &TableName, keys: &[&[u8]], columns: &[Column]) -> Result<Vec<Row>> {
        let mut found = Vec::new();
        for run in self.runs(keys, |key| key.len()) {
            let attempt = || {
                let (keys, columns) =
                    (run.iter().map(|key| key.to_vec()).collect(), columns.iter().map(name_of).collect());
                move |client: &mut Client, name| client.get_rows_with_columns(name, keys, columns, BTreeMap::new())
            };
            found.extend(self.call(table, attempt).await?.into_iter().filter_map(row));
        }
        Ok(found)
    }

    async fn scan(&self, table: &TableName, scan: &Scan) -> Result<Page> {
        if scan.hiding.is_some() {
            return Ok(Page { rows: Vec::new(), next: None });
        }
        let count = i32::try_from(scan.max_rows).unwrap_or(i32::MAX);
        let attempt = || {
            let request = idl::TScan {
                start_row: Some(scan.start.to_vec()),
                stop_row: None,
                timestamp: scan.before,
                columns: Some(scan.columns.iter().map(name_of).collect()),
                caching: Some(count),
                filter_string: None,
                batch_size: None,
                sort_columns: None,
                reversed: None,
                cache_blocks: Some(false),
            };
            move |client: &mut Client, name| {
                let scanner = client.scanner_open_with_scan(name, request, BTreeMap::new())?;
                match client.scanner_get_list(scanner, count) {
                    Err(broken @ (thrift::Error::Transport(_) | thrift::Error::Protocol(_))) => Err(broken),
                    rows => client.scanner_close(scanner).and(rows),
                }
            }
        };
        let rows: Vec<_> = self.call(table, attempt).await?.into_iter().filter_map(row).collect();
        Ok(Page { next: rows.last().and_then(|row| key_after(&row.key)), rows })
    }
}

/// A family alone has no colon.
fn name_of(column: &Column) -> Vec<u8> {
    match &column.qualifier {
        Some(qualifier) => [&column.family[..], b":", qualifier].concat(),
        None => column.family.to_vec(),
    }
}

fn batch_mutation(mutation: &Mutation<'_>) -> idl::BatchMutation {
    let is_delete = mutation.kind == MutationKind::Delete;
    let cells = mutation.cells.iter();
    let cells = cells.map(|cell| idl::Mutation::new(is_delete, name_of(cell.column), cell.value.to_vec(), true));
    idl::BatchMutation::new(mutation.row.to_vec(), cells.collect::<Vec<_>>())
}

fn row(result: idl::TRowResult) -> Option<Row> {
    let cell = |(name, cell): (Vec<u8>, idl::TCell)| {
        let (colon, name) = (name.iter().position(|&byte| byte == b':')?, Bytes::from(name));
        let (family, qualifier) = (name.slice(..colon), name.slice(colon + 1..));
        Some(StoredCell { family, qualifier, timestamp: cell.timestamp?, value: cell.value?.into() })
    };
    Some(Row { key: result.row?.into(), cells: result.columns?.into_iter().filter_map(cell).collect() })
}
