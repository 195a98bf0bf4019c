//! Decodes messages into change batches, for every source whose records are bytes.
//!
//! A source runs a thread that fills [`Chunk`]s; [`spawn_reader`] decodes them on all cores and keeps their order.

// For the fuzz targets, which the tests include.
#[cfg(test)]
extern crate self as anabranch_formats;

mod avro;
mod chunk;
mod codecs;
mod columns;
mod decoder;
mod decoding;
mod dispatch;
mod facts;
mod fault;
mod format;
mod json;
mod mysql;
mod options;
mod originals;
mod protobuf;
mod reader;
mod record_limit;
mod registry;
mod routing;
mod scanner;
mod shards;
mod sorted;
mod stamps;
mod survey;
#[cfg(test)]
mod tests;
mod value;
mod varint;

pub use chunk::{Chunk, Message, Route};
pub use codecs::{DecimalMarks, TextFields};
pub use decoding::{Decoding, KeyFormat};
pub use dispatch::Dispatcher;
pub use facts::check_metadata;
pub use format::Format;
pub use json::is_complete_json;
pub use mysql::sql as mysql_sql;
pub use options::FormatOptions;
pub use reader::{Completion, Feeder, spawn_reader};
pub use record_limit::{MAX_RECORD_BYTES, Oversize, RecordLimit};
pub use registry::{AvroOptions, DebeziumAvroOptions, DebeziumProtobufOptions, ProtobufOptions, Registry};
pub use routing::{entry_of, is_named_after, takes_events_of};
pub use shards::unkeyed_merge;
pub use sorted::SortedOffsets;
pub use survey::{Mention, Sighting};
