//! The Apache Kudu sink.
//!
//! It is laid out as every sink is, from `config` to `write`. Its own parts are `cluster`, the client that a process's
//! tables share; `schema`, which defines and alters a table; and `standby`, which keeps a mirror from destroying data.

mod checkpoint;
mod cluster;
mod config;
mod foreign_options;
mod history;
mod names;
mod read;
mod schema;
mod settings;
mod sink;
mod standby;
#[cfg(test)]
mod tests;
mod write;

pub use anabranch_client_kudu::{LoginOptions, SecurityOptions};
pub use config::{KuduSinkConfig, LayoutOptions, RangeUnit, WriterOptions};
