//! Hudi's bytes and names.

pub(crate) mod avro_rows;
pub(crate) mod changelog;
pub mod column_names;
mod compression;
mod dictionaries;
mod float_order;
pub(crate) mod history;
pub mod keys;
pub mod log;
#[cfg(test)]
mod log_fuzz;
pub mod metadata;
pub mod names;
pub(crate) mod parquet_file;
pub mod properties;
pub mod rank;
pub(crate) mod records;
pub mod schema;
pub mod timeline;
