//! Decodes messages into change batches, for every source whose records are bytes.
//!
//! A source runs a thread that fills [`Chunk`]s; [`spawn_reader`] decodes them on all cores and keeps their order.

// For the fuzz targets, which the tests include.
#[cfg(test)]
extern crate self as anabranch_formats;

mod avro;
mod chunk;
mod columns;
mod decoder;
mod dispatch;
mod fault;
mod format;
mod heading;
mod json;
mod key;
mod options;
mod originals;
mod protobuf;
mod reader;
mod registry;
mod routing;
mod shards;
mod sorted;
mod stamps;
mod survey;
#[cfg(test)]
mod tests;
mod value;

pub use chunk::{Chunk, MAX_RECORD_BYTES, Message};
pub use decoder::check_metadata;
pub use dispatch::Dispatcher;
pub use format::{DecimalMarks, Format, TextFields};
pub use json::is_complete_json;
pub use key::KeyFormat;
pub use options::{Decoding, FormatOptions};
pub use reader::{Completion, Feeder, spawn_reader};
pub use registry::{AvroOptions, DebeziumAvroOptions, DebeziumProtobufOptions, ProtobufOptions, Registry};
pub use routing::{Route, entry_of};
pub use shards::unkeyed_merge;
pub use sorted::SortedOffsets;
pub use survey::{Sighting, is_named_after};
