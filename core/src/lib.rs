//! Change batches, the [`Source`] and [`Sink`] contract, and the engine that joins them.
//!
//! This crate knows no connector.

mod advice;
mod alarm;
mod batch;
mod checkpoint;
pub mod cluster;
mod convert;
pub mod dead_letters;
pub mod engine;
mod error;
mod event;
mod exclusion;
mod fit;
pub mod json_rows;
mod keys;
mod lease;
mod location;
pub mod names;
mod order;
mod position;
mod retry;
mod shape;
mod sink;
mod source;
mod spool;
mod state_file;
pub mod storage;
mod table;
pub mod types;
mod versioned;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use advice::{Advice, Volumes};
pub use alarm::Alarm;
pub use anabranch_client_kerberos::LoginOptions;
pub use anabranch_config_schema::{
    ByteSize, Code, FilePath, ForeignOption, OneOrMany, Preset, Problem, Severity, TimeSpan, nearest,
};
pub use batch::{ChangeBatch, Op, Unchanged};
pub use checkpoint::{Checkpoint, CheckpointFile, Claim};
pub use convert::{Misfit, can_convert, column_type, convert, convert_declared, parse_value};
pub use error::{Error, ErrorKind, RecordId, Result};
pub use event::{Event, Hazard, KeyRange, Original, Originals, Step, TableChange, TableDefinition};
pub use exclusion::LeftOut;
pub use fit::{Fit, fit};
pub use lease::{DEFAULT_LEASE_TERM, Lease, LeaseTerm};
pub use location::Location;
pub use order::{Act, Disorder, Horizon, Order, Passage, Place, Stamp, Stamps, Timing, lead_bytes};
pub use position::{Buffered, Cursor, Durable, Notes, Position, Split, Splits};
pub use shape::Shape;
pub use sink::{
    CommitPolicy, Division, Maintenance, MergeRule, OpenContext, Opened, ReadBack, RowStream, Sink, SinkConfig,
    SinkContext, Writer,
};
pub use source::{
    Discovers, Discovery, FoundTable, Lag, ReadRequest, Reader, Source, SourceConfig, SourceContext, SourceKind,
    TableRead,
};
use state_file::StateFile;
pub use table::{TableConfig, TableId, TableSpec};

/// Runs CPU-heavy or blocking work off the async threads. A panic in it becomes an error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// Also after a panic in another holder, which is reported as an error of its own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A command line as it would be typed into a shell, for printing.
pub fn shell_words(words: Vec<String>) -> String {
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@".contains(c));
    let quote = |word: String| if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
