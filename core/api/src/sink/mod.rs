//! The contract that every sink keeps.
//!
//! A [`SinkConfig`] yields a [`Sink`] for each table, and that opens a [`Writer`].

mod capabilities;
mod config;
mod lookup;
mod naming;
mod writer;

use std::time::Duration;

use arrow_array::RecordBatch;
use async_trait::async_trait;

pub use self::{
    capabilities::{
        ClusterIdentity, DeletedRows, LossyEncoding, Maintenance, MergeRule, Merging, Mirror, ReadBack,
        SinkCapabilities, Upkeep,
    },
    config::{SinkConfig, SinkContext},
    lookup::{Lookup, RowValues},
    naming::Naming,
    writer::{OpenContext, Opened, Writer},
};
use crate::{Buffered, ChangeBatch, Position, Result, Split};

/// One table in one target system.
///
/// The value is made from the config alone and lives as long as the job, so it should connect only when a method
/// needs to. Only [`open`](Self::open) and [`create`](Self::create) may change the target. The other methods may be
/// called at any time, also by another process while a job writes, and so they take no lease.
///
/// # Errors
///
/// Return [`Error::unavailable`](crate::Error::unavailable) for a failure that may pass, and the engine tries again
/// with a backoff. Any other error stops this table of this sink, and the rest of the job goes on.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Names the target in messages. Two sinks that would write to the same table must return the same text, since
    /// that is how validation finds them.
    fn target(&self) -> String;

    /// Says when the engine is to call [`Writer::commit`], and what a crash between two commits leaves behind.
    fn commit_policy(&self) -> CommitPolicy;

    /// Says what this sink has or needs beyond the contract. It is called often, so it must be cheap and do no I/O.
    fn capabilities(&self) -> SinkCapabilities<'_> {
        SinkCapabilities::default()
    }

    /// Returns the position of the last commit, or the default position if there has been none.
    ///
    /// A stored position that cannot be read is an error. Treating it as none would write the whole source again.
    async fn position(&self) -> Result<Position>;

    /// Checks for `validate --connect` that the target can be reached and written with these settings.
    async fn probe(&self) -> Result<()> {
        self.position().await.map(drop)
    }

    /// Undoes or completes what a crashed writer left, and returns a new writer with the last committed position.
    ///
    /// The engine calls it at the start, and again after each error of the writer, once it has dropped that writer.
    /// It then replays the source from the returned position. So a commit that succeeded although its reply was lost
    /// must be found here. The call is cancelled if the job stops meanwhile.
    async fn open(&self, context: &OpenContext) -> Result<Opened>;

    /// Creates the table for the `create` command, with the columns that the config lists. Returns false if the table
    /// exists. A run does not call it: there, the writer creates the table from its first batch.
    ///
    /// The default gives a new writer a batch that has those columns and no rows, and commits it.
    async fn create(&self, context: &OpenContext) -> Result<bool> {
        // A job may be writing a table that has a position, and then no second writer must be opened.
        if !self.position().await?.is_unset() {
            return Ok(false);
        }
        let Opened { mut writer, schema, .. } = self.open(context).await?;
        if schema.is_none() {
            let no_rows = RecordBatch::new_empty(context.listed_columns.clone());
            writer.write(ChangeBatch::deleting(no_rows, Split { stream: "create".into(), partition: 0 }, 0)).await?;
            writer.commit(Buffered::new(Position::default())).await?;
        }
        writer.close().await?;
        Ok(schema.is_none())
    }

    /// Returns a snapshot of the table's committed rows, with their key columns, in any order.
    ///
    /// `read` and `verify` use it, and so does the engine when it has to delete rows whose keys it does not know,
    /// or needs stored values from a writer that has no [`Lookup`]. The read may hold about `memory_bytes`, and must
    /// end when the receiver is dropped.
    async fn read(&self, memory_bytes: usize) -> Result<RowStream>;
}

/// A table's current rows, in bounded batches.
pub type RowStream = tokio::sync::mpsc::Receiver<Result<RecordBatch>>;

/// The stream of a table that fits in one batch.
pub fn row_stream(rows: RecordBatch) -> RowStream {
    let (sender, stream) = tokio::sync::mpsc::channel(1);
    if rows.num_rows() > 0 {
        // The channel is new, so it has room.
        let _ = sender.try_send(Ok(rows));
    }
    stream
}

/// When the engine commits: as soon as either limit is reached, and at the end of a run.
#[derive(Debug, Clone, Copy)]
pub struct CommitPolicy {
    /// The longest that a change may wait for its commit.
    pub interval: Option<Duration>,
    pub rows: Option<u64>,
    /// Commit only when a bounded run reaches its end, so that a stopped or failed load leaves the table as it was.
    pub all_or_nothing: bool,
    /// Rows show only with the commit that holds their position, so a crash leaves nothing past the position.
    pub is_atomic: bool,
}

impl CommitPolicy {
    /// Commits by time alone, and assumes nothing about the target.
    pub fn every(interval: Duration) -> Self {
        Self { interval: Some(interval), rows: None, all_or_nothing: false, is_atomic: false }
    }
}
