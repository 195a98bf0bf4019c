//! What a sink of your own is made of. `examples/custom_sink.rs` is a whole one.
//!
//! A [`SinkConfig`] declares the parameters and yields a [`Sink`] for each table, which opens a [`Writer`].
//! [`Program::with_sink`](crate::Program::with_sink) adds it to the commands.

#[doc(inline)]
pub use anabranch_api::{
    Advice, Alarm, Buffered, ByteSize, ChangeBatch, Checkpoint, CheckpointFile, ClusterIdentity, Code, CommitPolicy,
    DeletedRows, Durable, Error, ErrorKind, FilePath, Fit, ForeignOption, KeyRange, LeaseTerm, Location, Lookup,
    LossyEncoding, Maintenance, MergeRule, Merging, Mirror, Misfit, Naming, Op, OpenContext, Opened, Position, Preset,
    Problem, ReadBack, RecordId, Result, RowStream, RowValues, Sink, SinkCapabilities, SinkConfig, SinkContext,
    SourceKind, Split, TableChange, TableDefinition, TableSpec, TimeSpan, Unchanged, Upkeep, Volumes, Writer, convert,
    fit, row_stream,
};
use anabranch_storage::Storage;

/// Reads a whole file from a disk, HDFS or an object store. Returns `None` if it does not exist.
pub async fn read_file(path: &FilePath) -> Result<Option<Vec<u8>>> {
    let (folder, name) = folder_and_name(path)?;
    Storage::run(&folder, move |storage| Ok(storage.get_if_present(&name)?.map(Vec::from))).await
}

/// Creates or replaces a file, and the folders above it. A crash leaves either the old content or all of the new.
pub async fn replace_file(path: &FilePath, content: Vec<u8>) -> Result<()> {
    let (folder, name) = folder_and_name(path)?;
    Storage::run(&folder, move |storage| storage.put(&name, content)).await
}

fn folder_and_name(path: &FilePath) -> Result<(Location, String)> {
    let location = Location::parse(path).map_err(|cause| Error::failed(cause).context(path.0.display()))?;
    let (folder, name) = location.split().ok_or_else(|| Error::failed(format!("{location} names no file")))?;
    Ok((folder, name.to_owned()))
}
