//! The file source: JSON lines, JSON arrays, CSV and Parquet, from a file, a folder or a glob.
//!
//! Each file is a split. Its cursor holds a checksum of the records before it, which tells a file that has grown
//! from one that was replaced.

mod config;
mod fingerprint;
mod foreign_options;
mod listing;
mod load;
mod parquet_rows;
mod records;
mod renames;
mod source;

pub use config::FileConfig;
