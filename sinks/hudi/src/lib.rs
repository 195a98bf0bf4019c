//! The Apache Hudi sink: a native writer and reader.
//!
//! `format` knows bytes and names, `table` what a table holds, `write` how changes become a commit, and `services`
//! the upkeep. All four block; `sink` is async. `sync` registers the table in the Hive metastore.

mod clock;
mod column_names;
mod config;
mod foreign_options;
mod format;
mod parallel;
mod services;
mod settings;
mod sink;
mod sizing;
mod sync;
mod table;
#[cfg(test)]
mod tests;
mod turns;
mod write;

pub use config::HudiConfig;
