//! What a source of your own is made of. `examples/custom_source.rs` is a whole one.
//!
//! A [`SourceConfig`] declares the parameters and yields a [`Source`]. That offers a [`Snapshot`] of its rows, a log of
//! their changes, or both. The log is a [`Log`] if it can be read again, and otherwise a [`ReadOnceLog`].
//! [`Program::with_source`](crate::Program::with_source) adds it to the commands.

#[doc(inline)]
pub use anabranch_api::{
    Attachment, ByteSize, ChangeBatch, Code, Completeness, ConsumerOffsets, Cursor, DeadLetterTopics, Discovery, Entry,
    EntryStream, Error, ErrorKind, Event, Facts, FilePath, ForeignOption, FoundTable, Hazard, IncrementalSnapshot,
    KeyRange, Lag, LeftOut, Log, Notes, Op, Original, Originals, Phase, Position, Problem, ReadOnceLog, ReadRequest,
    Reader, RecordId, Result, RetainedLog, RowLookup, SchemaRegistry, SeekableLog, Severity, Shape, Snapshot, Source,
    SourceCapabilities, SourceConfig, SourceContext, SourceKind, Split, Splits, Step, StreamRequest, TableChange,
    TableDefinition, TableDiscovery, TableId, TableRead, TableSpec, TimeSpan, Unchanged, blocking, cluster,
    convert_declared, dead_letters, order, types,
};
