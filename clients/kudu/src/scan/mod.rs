//! Reads a tablet in key order, at a snapshot or between two, and goes on after its last key when a server fails.

mod across_ranges;
mod columnar;
mod compare;
mod find;
mod keep_alive;
mod quorum;
mod request;

use std::time::Duration;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use bytes::Bytes;

pub use self::{across_ranges::Matches, compare::Original};
use self::{keep_alive::Remote, quorum::Quorum};
use crate::{
    Error, ReplicaSelection, Result, Table, Timestamp,
    attempts::{self, Attempts, Purpose},
    error::Fault,
    proto,
    rpc::{Address, Call, Reply},
};

/// What to read. Keys are [encoded](crate::encode_keys) primary keys.
#[derive(Debug, Clone, Default)]
pub struct Scan {
    /// An index into [`Table::tablets`].
    pub tablet: usize,
    /// Indexes into [`Definition::columns`](crate::Definition::columns).
    pub columns: Vec<usize>,
    pub at: Timestamp,
    /// Makes it a diff scan: each key that was written at this time or later and before `at`, once.
    pub since: Option<Timestamp>,
    /// The first key.
    pub start: Option<Bytes>,
    /// The first key that is left out.
    pub stop: Option<Bytes>,
    /// An earlier scan's [`Batch::last_key`], after which to go on.
    pub after: Option<Bytes>,
    predicates: Vec<proto::Predicate>,
    /// Without an order the server need not read keys, but the scan cannot go on after a failure.
    is_unordered: bool,
}

impl Scan {
    /// A scan of a whole tablet.
    pub fn new(tablet: usize, columns: Vec<usize>, at: Timestamp) -> Self {
        Self { tablet, columns, at, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ScanOptions {
    /// A hint. A batch may be larger by up to 128 rows.
    pub batch_bytes: u32,
    /// The time limit for each call, including its retries.
    pub timeout: Duration,
    /// How often to send a keep-alive for a scanner that is not being read.
    pub keep_alive_period: Duration,
    pub replica_selection: ReplicaSelection,
    /// Scans a replica only once a majority has confirmed that it lacks no write, as a deposed leader may. The followers
    /// can take a heartbeat to confirm a snapshot of the present.
    pub needs_quorum: bool,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self {
            batch_bytes: 1 << 20,
            timeout: Duration::from_secs(30),
            keep_alive_period: Duration::from_secs(15),
            replica_selection: ReplicaSelection::default(),
            needs_quorum: false,
        }
    }
}

/// One or more rows of a scan.
#[derive(Debug, Clone)]
pub struct Batch {
    pub len: usize,
    /// One for each of [`Scan::columns`]. See [`ColumnType::arrow`](crate::ColumnType::arrow).
    pub columns: Vec<ArrayRef>,
    /// In a diff scan, the rows that are gone. All but their key is null.
    pub deleted: Option<BooleanBuffer>,
    pub last_key: Bytes,
}

/// A scan in progress. Dropping it frees the server's scanner.
pub struct Scanner {
    table: Table,
    scan: Scan,
    options: ScanOptions,
    remote: Option<Remote>,
    /// The rows that the latest of the server's scanners has given.
    remote_rows: u64,
    is_done: bool,
}

impl Table {
    /// Prepares a scan. The first call to the server is made by [`Scanner::next`].
    pub fn scan(&self, scan: Scan, options: ScanOptions) -> Scanner {
        Scanner { table: self.clone(), scan, options, remote: None, remote_rows: 0, is_done: false }
    }

    /// Counts the rows of a tablet in a snapshot, without reading any column.
    pub async fn count(&self, tablet: usize, at: Timestamp, options: ScanOptions) -> Result<u64> {
        let mut scanner = self.scan(Scan { is_unordered: true, ..Scan::new(tablet, Vec::new(), at) }, options);
        while scanner.call().await?.0.has_more() {}
        Ok(scanner.remote_rows)
    }

    /// The keys that divide a tablet into parts of about this size on disk. They change as the tablet does.
    pub async fn split_keys(&self, tablet: usize, target_bytes: u64, options: ScanOptions) -> Result<Vec<Bytes>> {
        let mut attempts = Attempts::new(self, tablet, Purpose::Read(options.replica_selection), options.timeout)?;
        loop {
            let server = attempts.server().await?;
            let request =
                proto::SplitKeyRange { tablet_id: attempts.tablet_id(), target_bytes, token: attempts.token() };
            let reply = attempts.send(&server, Call::to_tablet_server("SplitKeyRange", &request)).await;
            let read = |reply: Reply| {
                let proto::KeyRanges { error, ranges } = reply.decode()?;
                attempts::check(&error).map(|()| ranges)
            };
            match reply.and_then(read) {
                Ok(ranges) => {
                    return Ok(ranges.into_iter().filter_map(|r| r.start).filter(|k| !k.is_empty()).collect());
                }
                Err(fault) => attempts.failed(server, fault).await?,
            }
        }
    }
}

impl Scanner {
    /// `None` once the server has said that there is no more. May be cancelled, and called again after an error.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        while !self.is_done {
            let (scanned, reply) = self.call().await?;
            let block = scanned.block.as_ref().filter(|block| block.rows() > 0);
            let decode = |block| {
                let last_key = scanned.last_key.as_deref().ok_or_else(|| Error::protocol("rows without a last key"))?;
                // A copy, since a part of the reply would keep all of it in memory.
                columnar::decode(block, &reply.sidecars, &self.table, &self.scan, Bytes::copy_from_slice(last_key))
            };
            let batch = block.map(decode).transpose().inspect_err(|_| self.remote = None)?;
            self.is_done = !scanned.has_more();
            if let Some(batch) = batch {
                self.scan.after = Some(batch.last_key.clone());
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    /// Whether [`Self::next`] is known to have nothing left.
    pub fn is_done(&self) -> bool {
        self.is_done
    }

    async fn call(&mut self) -> Result<(proto::Scanned, Reply)> {
        let table = self.table.clone();
        let options = self.options;
        let purpose = Purpose::Read(options.replica_selection);
        let mut attempts = Attempts::new(&table, self.scan.tablet, purpose, options.timeout)?;
        loop {
            // A server never sends a batch twice, so its scanner is of no use after a call that did not succeed.
            let remote = self.remote.take();
            let (server, call) = match &remote {
                Some(remote) => remote.next_call(options.batch_bytes),
                None => (attempts.server().await?, request::open(&table, &self.scan, &options, &attempts)?),
            };
            let attempt = async {
                if options.needs_quorum && remote.is_none() {
                    Quorum { table: &table, attempts: &attempts, snapshot: self.scan.at }.confirm(&server).await?;
                }
                let reply = attempts.send(&server, call).await?;
                Ok((self.read(&reply)?, reply))
            };
            match attempt.await {
                Ok((scanned, reply)) => {
                    let rows = scanned.block.as_ref().map_or(0, |block| block.rows().unsigned_abs());
                    self.remote_rows = if remote.is_some() { self.remote_rows.saturating_add(rows) } else { rows };
                    self.remote = self.continuation(remote, server, &scanned);
                    return Ok((scanned, reply));
                }
                Err(fault) => attempts.failed(server, fault).await?,
            }
        }
    }

    fn read(&self, reply: &Reply) -> Result<proto::Scanned, Fault> {
        let scanned: proto::Scanned = reply.decode()?;
        let is_past_greatest_key =
            |error: &proto::Failure| error.status.text().contains("No lexicographically greater key");
        if self.scan.after.is_some() && scanned.error.as_ref().is_some_and(is_past_greatest_key) {
            return Ok(proto::Scanned::default());
        }
        attempts::check(&scanned.error).map(|()| scanned)
    }

    fn continuation(&self, remote: Option<Remote>, server: Address, scanned: &proto::Scanned) -> Option<Remote> {
        match (remote, scanned.has_more()) {
            (Some(remote), true) => Some(remote.advanced()),
            (None, true) => {
                let id = Bytes::copy_from_slice(scanned.scanner_id());
                Some(Remote::start(self.table.0.client.clone(), server, id, self.options))
            }
            (remote, false) => {
                remote.into_iter().for_each(Remote::exhausted);
                None
            }
        }
    }
}
