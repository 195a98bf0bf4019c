//! Hudi's bytes and names.

pub(crate) mod avro_rows;
pub(crate) mod changelog;
mod float_order;
pub(crate) mod history;
pub(crate) mod keys;
pub(crate) mod log;
#[cfg(test)]
mod log_fuzz;
pub(crate) mod metadata;
pub(crate) mod names;
pub(crate) mod parquet_file;
pub(crate) mod properties;
pub(crate) mod rank;
pub(crate) mod records;
pub(crate) mod schema;
pub(crate) mod timeline;
