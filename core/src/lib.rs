//! Change batches, the [`Source`] and [`Sink`] contract, and the engine that joins them.
//!
//! This crate knows no connector.

mod advice;
mod batch;
mod convert;
pub mod engine;
mod error;
pub mod json_rows;
mod lease;
mod location;
mod position;
mod retry;
mod sink;
mod source;
pub mod storage;
mod table;
pub mod types;

pub use advice::{Advice, Volumes};
pub use anabranch_config_schema::{
    ByteSize, Code, FilePath, ForeignOption, OneOrMany, Preset, Problem, Severity, TimeSpan, nearest,
};
pub use batch::{ChangeBatch, Op, Unchanged};
pub use convert::{Misfit, can_convert, convert, parse_value};
pub use error::{Error, ErrorKind, RecordId, Result};
pub use lease::Lease;
pub use location::Location;
pub use position::{Buffered, Cursor, Durable, Position, Split};
pub use sink::{CommitPolicy, Maintenance, OpenContext, Opened, RowStream, Sink, SinkConfig, SinkContext, Writer};
pub use source::{Event, ReadRequest, Reader, Source, SourceConfig, SourceContext, SourceKind, TableRead};
pub use table::{TableConfig, TableId, TableSpec};

/// Runs CPU-heavy or blocking work off the async threads. A panic in it becomes an error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// A command line as it would be typed into a shell, for printing.
pub fn shell_words(words: Vec<String>) -> String {
    let is_plain = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,@".contains(c));
    let quote = |word: String| if is_plain(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}
