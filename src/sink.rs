//! What a sink of your own is made of. `examples/custom_sink.rs` is a whole one.
//!
//! A [`SinkConfig`] declares the parameters and yields a [`Sink`] for each table, which opens a [`Writer`].
//! [`Program::with_sink`](crate::Program::with_sink) adds it to the commands.

#[doc(inline)]
pub use anabranch_api::{
    Alarm, Buffered, ByteSize, ChangeBatch, Checkpoint, CheckpointFile, CommitPolicy, Durable, Error, FilePath, Misfit,
    Op, OpenContext, Opened, Position, Problem, ReadBack, Result, RowStream, Sink, SinkConfig, SinkContext,
    TableChange, TableSpec, TimeSpan, Unchanged, Writer, convert, names::Naming,
};
