//! A log that can be read only once.

use std::sync::Arc;

use arrow_array::RecordBatch;
use async_trait::async_trait;
use jiff::Timestamp;

use crate::{ChangeBatch, Op, Result, Split, Step, TableId, TableSpec};

/// A log that has one reader and forgets what that reader acknowledges, such as a PostgreSQL replication slot or an
/// HBase replication peer. A source offers it in place of a [`Log`](super::Log).
///
/// The engine copies it into a *journal* under the job's `state`, and the sinks read that, each from its own position.
/// So the log is read once for all sinks, and a sink that is slow or down does not make the source keep a backlog.
///
/// A place in the log is a *resume token*: any text that the source likes, such as an LSN or a GTID set. The engine
/// stores it with the changes before it and hands it back, but never looks into it. It should name the server too, so
/// that the source can tell when it has been pointed at another one.
///
/// # Errors
///
/// After [`Error::unavailable`](crate::Error::unavailable) from any method, the engine drops the stream and
/// opens a new one with a backoff. Any other error stops all tables, once they have what the journal holds.
#[async_trait]
pub trait ReadOnceLog: Send + Sync {
    /// Starts to read after [`StreamRequest::after`]. A job has at most one stream at a time.
    ///
    /// The process may have died between storing a token and acknowledging it. So the log may still hold changes up
    /// to that token, and the stream must pass over them.
    ///
    /// It must fail if the log has forgotten any change after the token. Starting later would lose those in silence.
    async fn open(&self, request: StreamRequest) -> Result<Box<dyn EntryStream>>;

    /// Hears that all changes up to `token` are durable in the journal, so that the log may forget them.
    ///
    /// Tokens come in the log's order. Some are left out, and one may come again after a restart. The call overlaps
    /// with [`EntryStream::next`], and the journal waits for it, so it should return promptly.
    async fn acknowledge(&self, token: &str) -> Result<()>;

    /// Finds the log's present end, if the source can tell. It writes nothing.
    ///
    /// A stream must come to a token that [has reached](Self::has_reached) it, even if nothing more is written. It must
    /// also give a [note](Entry::notes) or a stop to each table that has no note yet. A snapshot waits for both.
    async fn present_end(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Whether every change before `end`, a result of [`present_end`](Self::present_end), comes before `token`.
    fn has_reached(&self, _token: &str, _end: &str) -> bool {
        true
    }
}

/// What an [`EntryStream`] is to deliver.
#[derive(Debug, Clone)]
pub struct StreamRequest {
    /// The last token in the journal. Without one, the source chooses where to start.
    pub after: Option<String>,
    /// All of the job's tables, by [`TableId`]. When the job finds more, it opens a new stream. A preview has only one.
    pub tables: Vec<Arc<TableSpec>>,
    /// The stream is to end at the log's present end, as for `run --once`. Otherwise it waits for new changes.
    pub is_bounded: bool,
    /// The size that an entry should keep to, and the most that the stream may fetch ahead.
    pub memory_bytes: usize,
    /// For each table, the last of its [`Entry::notes`] up to `after`.
    pub notes: Vec<Option<String>>,
    /// The user has asked for a resync. So if the log has forgotten changes after `after`, the stream may start later.
    /// Its first entry must then say that every table is [rewritten](crate::TableChange::Rewritten), and until that
    /// entry its token must be `after`.
    pub accepts_gap: bool,
    /// The stream is for `verify`. Nothing of it is stored or acknowledged, and it must change nothing in the source.
    /// It may fail as unavailable while the job reads the log, and must not disturb that read.
    pub is_preview: bool,
}

/// One read of a [`ReadOnceLog`]. Dropping it ends the read.
#[async_trait]
pub trait EntryStream: Send {
    /// Waits for the next changes. Returns `None` at the end of a bounded stream.
    ///
    /// The engine applies backpressure by not calling this method, so a source whose server expects signs of life
    /// sends them from a task of its own. The engine drops the stream after it has dropped this future, so the
    /// call need not be safe to cancel.
    async fn next(&mut self) -> Result<Option<Entry>>;

    /// Returns the place just after the last entry, or before the first one the place where the stream began.
    fn resume_token(&self) -> String;
}

/// Changes that enter the journal together or not at all.
///
/// An entry without steps only moves the resume token, which lets a log forget the changes to other tables. Each step
/// is stored with its schema, so rows that are at hand together should share one.
#[derive(Debug, Clone, Default)]
pub struct Entry {
    /// In the log's order for each table.
    ///
    /// The journal gives the records its own split and offsets. The source's offsets only say which neighbouring rows
    /// of a batch are one record, as those of a change of key are. The journal cannot store what is in a source's own
    /// terms: it refuses a dropped range, and keeps only the schema of a table's definition.
    pub steps: Vec<(TableId, Step)>,
    /// When the source made the first of these changes, if it knows. Latency counts from then.
    pub made_at: Option<Timestamp>,
    /// Later entries bring the rest of the source's transaction. A sink whose commits are atomic waits for them. It
    /// commits only between entries, so an entry should end where a large transaction does.
    pub is_within_transaction: bool,
    /// What the source wants to remember of a table from here on, such as its definition. Each note starts a new file
    /// of the journal, so they should be short and rare.
    pub notes: Vec<(TableId, String)>,
}

impl Entry {
    /// Adds whole rows of a table, each of which is a record. `ops` has one item for each row.
    pub fn push_rows(&mut self, table: TableId, rows: RecordBatch, ops: Vec<Op>) {
        let split = Split::default();
        let offsets = (0..ops.len() as u64).collect();
        let batch = ChangeBatch::new(rows, ops, split, offsets);
        self.steps.push((table, Step::Rows(batch)));
    }
}
