//! The MySQL source: a snapshot in chunks, and the changes from the binlog.
//!
//! The binlog describes each table before its rows, so no history of schemas is kept. Wherever rows have changed and the
//! binlog does not say how, the table is marked as rewritten, and the engine takes a new snapshot of it.

mod attachment;
mod catalog;
mod charset;
mod config;
mod hidden;
mod server;
mod settings;
mod snapshot;
mod source;
mod stream;
mod token;
mod values;

pub use config::MySqlConfig;
