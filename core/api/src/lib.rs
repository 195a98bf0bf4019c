//! The contract between connectors and the engine: batches, types, positions, errors and the traits.
//!
//! A source implements [`Source`], and a sink [`Sink`] and [`Writer`]. This crate does no I/O and knows no connector.

mod advice;
mod alarm;
mod batch;
pub mod changelog;
mod checkpoint;
pub mod cluster;
mod convert;
pub mod dead_letters;
pub mod envelope;
mod error;
mod event;
mod facts;
pub mod fence;
mod fit;
pub mod json_rows;
mod lease_term;
mod left_out;
pub mod location;
pub mod memory;
mod merge;
pub mod names;
pub mod order;
mod position;
pub mod shape;
mod sink;
mod source;
mod split;
mod table;
pub mod types;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use advice::{Advice, Volumes};
pub use alarm::{Alarm, Raised};
pub use anabranch_config_schema::{
    ByteSize, Code, ExpressionText, FilePath, ForeignOption, OneOrMany, Preset, Problem, Severity, TimeSpan, defaults,
    nearest,
};
pub use batch::{ChangeBatch, Op, SINKS_ENTRY, Unchanged};
pub use checkpoint::{Checkpoint, CheckpointChange, CheckpointFile, CheckpointStore};
pub use convert::{can_convert, column_type, convert, convert_declared, parse_value, relabel};
pub use error::{Error, ErrorKind, Misfit, Result};
pub use event::{Event, Hazard, KeyRange, Original, Originals, Step, TableChange, TableDefinition};
pub use facts::Facts;
pub use fit::{Fit, fit};
pub use lease_term::{DEFAULT_LEASE_TERM, LeaseTerm};
pub use left_out::LeftOut;
pub use location::Location;
pub use position::{
    Buffered, Completeness, Durable, KeptRows, Mark, Notes, Numbering, Phase, Position, RowSource, RowSources, Seen,
    SeenColumns, Share, SplitMap,
};
pub use shape::Shape;
pub use sink::{
    ClusterIdentity, CommitPolicy, DeletedRows, Lookup, LossyEncoding, Maintenance, MergeRule, Merging, Mirror, Naming,
    OpenContext, Opened, ReadBack, RowStream, RowValues, Sink, SinkCapabilities, SinkConfig, SinkContext, Upkeep,
    Writer, row_stream,
};
pub use source::{
    Attachment, ConsumerOffsets, DeadLetterTopics, Discovery, Entry, EntryStream, FoundTable, IncrementalSnapshot, Lag,
    Log, ReadOnceLog, ReadRequest, Reader, RetainedLog, RowLookup, SchemaRegistry, SeekableLog, Snapshot, Source,
    SourceCapabilities, SourceConfig, SourceContext, SourceKind, StreamRequest, TableDiscovery, TableRead,
};
pub use split::{Cursor, RecordId, Split, Splits, TableId};
pub use table::{TableConfig, TableSpec, check_renames};

/// Runs CPU-heavy or blocking work off the async threads. A panic in it becomes an error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// Locks a mutex even if another holder has panicked, since that panic is reported as an error of its own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A command line as it would be typed into a shell, for printing.
pub fn shell_words(words: Vec<String>) -> String {
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@".contains(c));
    let quote = |word: String| if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
