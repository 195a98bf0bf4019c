//! The Apache HBase sink.
//!
//! `access` knows the way to the cluster, `format` the bytes of cells and row keys, `layout` which column is which
//! cell, `state` what a checkpoint records of the table, `fate` whether the table still holds that, and `write` how
//! changes become flushes.

mod access;
mod config;
mod fate;
mod foreign_options;
mod format;
mod inspect;
mod layout;
mod pages;
mod read;
mod sample;
mod settings;
mod shared;
mod sink;
mod sizing;
mod state;
#[cfg(test)]
mod tests;
mod witness;
mod write;
mod write_options;

pub use config::HBaseConfig;
pub use write_options::{HBaseWriteOptions, HBaseWriteOptionsBuilder};
