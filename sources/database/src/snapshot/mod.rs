//! Reads tables in parallel and without locks, in a way that can be resumed.
//!
//! A table is divided into a few *intervals* of its key, which the server compares, since its collation is not byte
//! order. Each interval is read in *chunks*: one short statement gives the next rows after the last key. A chunk is in
//! memory before it waits for the sinks, so a slow sink keeps no statement open. The cursor holds what is left of each
//! interval.

mod chunk;
mod progress;
mod reader;
mod spool;

use std::{path::PathBuf, sync::Arc};

use anabranch_api::{ReadRequest, Reader, Result, SourceContext, TableSpec};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

pub use self::chunk::Chunk;
use self::{chunk::Throttle, reader::SnapshotReader};
use crate::{DatabaseOptions, Layout};

/// The values of the columns that a scan is ordered by, in whatever text the source likes.
pub type Key = Vec<String>;

/// A table that has no order is one interval without ends.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyInterval {
    pub after: Option<Key>,
    /// It is part of the interval.
    pub until: Option<Key>,
}

/// A database, as its snapshot reads it. An error that is not an outage stops only the table that it is for.
#[async_trait]
pub trait Scanner: Send + Sync {
    /// Guesses the number of rows in each of these tables, for the progress bar.
    async fn estimate_rows(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<u64>>;

    /// Looks a table up. Unless the read `resumes`, every change that the log has given must be visible on return.
    async fn open_table(&self, table: &Arc<TableSpec>, resumes: bool) -> Result<Arc<dyn TableScan>>;
}

#[async_trait]
pub trait TableScan: Send + Sync {
    fn layout(&self) -> &Arc<Layout>;

    /// The columns of a unique index without nulls, by which chunks are read. It is empty if the table has none.
    fn order(&self) -> &[String];

    /// A text that changes whenever the keys of an earlier scan may mean something else, as in a replaced table.
    fn identity(&self) -> String;

    /// Finds up to `count` keys in rising order that divide the rows about evenly, and the last of which is the greatest.
    /// An empty table has none. It is called only for a table with an order.
    async fn bounds(&self, count: usize) -> Result<Vec<Key>>;

    /// Reads the first `limit` rows of the interval in their order, or all rows of a table that has none. Each goes
    /// into [`Chunk::rows`], and is followed by [`Chunk::end_row`].
    ///
    /// Returns the key of the last row if there were `limit` of them.
    async fn read(&self, interval: &KeyInterval, limit: usize, chunk: &mut Chunk) -> Result<Option<Key>>;
}

/// All the snapshots of one job, which share a throttle.
pub struct Snapshots {
    parallelism: usize,
    throttle: Option<Arc<Throttle>>,
    state_folder: Option<PathBuf>,
}

impl Snapshots {
    pub fn new(options: &DatabaseOptions, job: &SourceContext<'_>) -> Self {
        let throttle = options.max_rows_per_second.map(|rate| Arc::new(Throttle::new(rate)));
        Self {
            parallelism: options.parallelism.max(1) as usize,
            throttle,
            state_folder: job.state_folder.map(PathBuf::from),
        }
    }

    pub async fn open(&self, scanner: Arc<dyn Scanner>, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(SnapshotReader::start(self, scanner, request).await?))
    }
}
