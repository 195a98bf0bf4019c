//! Decodes messages into change batches, for every source whose records are bytes.
//!
//! A source runs a thread that fills [`Chunk`]s; [`spawn_reader`] decodes them on all cores and keeps their order.

mod chunk;
mod json;
mod options;
mod reader;
mod routing;

pub use chunk::{Chunk, Message};
pub use json::is_complete_json;
pub use options::{Format, FormatOptions};
pub use reader::{Decoding, Feeder, spawn_reader};
pub use routing::Route;
