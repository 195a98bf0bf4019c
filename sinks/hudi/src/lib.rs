//! The Apache Hudi sink. The table format itself is in `anabranch-client-hudi`.
//!
//! `table` checks a table before it is written, `write` turns changes into commits, and `services` schedules the
//! upkeep, which `compact` runs on request. All of these block, while `sink` is async. `sync` registers the table in
//! the Hive metastore.

mod aliases;
mod checkpoint;
mod column_roles;
mod compact;
mod config;
mod foreign_options;
mod lease;
mod names;
mod permits;
mod read;
mod services;
mod settings;
mod sink;
mod sizing;
mod sync;
mod sync_config;
mod table;
#[cfg(test)]
mod tests;
mod time_config;
mod write;

pub use config::HudiConfig;
