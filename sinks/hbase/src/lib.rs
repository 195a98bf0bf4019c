//! The Apache HBase sink.
//!
//! It is laid out as every sink is, from `config` to `write`. Its own parts are `access`, which finds the cluster and
//! logs in; `format`, which has the bytes of cells and row keys; and `table`, which checks that the table still holds
//! what its checkpoint covers.

mod access;
mod checkpoint;
mod config;
mod foreign_options;
mod format;
mod names;
mod read;
mod settings;
mod sink;
mod sizing;
mod table;
#[cfg(test)]
mod tests;
mod write;
mod write_options;

pub use config::HBaseConfig;
pub use write_options::{HBaseWriteOptions, HBaseWriteOptionsBuilder};
