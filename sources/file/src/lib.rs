//! The file source: JSON lines, JSON arrays, CSV, Parquet and the files of AWS DMS, from a file, a folder or a glob.
//!
//! Each file is a split. Its cursor holds a checksum of the records before it, which tells a file that has grown
//! from one that was replaced, and finds it again after a rotation.

mod allowance;
mod bookmark;
mod config;
mod dms;
mod fingerprint;
mod folder_columns;
mod foreign_options;
mod listing;
mod load;
mod natural_order;
mod opened;
mod parquet_rows;
mod plan;
mod records;
mod routing;
mod settings;
mod source;
mod time_units;

pub use config::FileConfig;
