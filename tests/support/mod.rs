//! What test cases are written with: the real binary, real servers, and independent readers of its tables.
//!
//! A helper panics with the cause when it cannot do its job, and every wait has a bound.

pub(crate) mod azure;
pub(crate) mod binlog;
pub(crate) mod databases;
pub(crate) mod hadoop;
pub(crate) mod hbase;
pub(crate) mod http;
pub(crate) mod hudi_rs;
pub(crate) mod job;
pub(crate) mod kafka;
pub(crate) mod kerberos;
pub(crate) mod kudu;
pub(crate) mod lake;
pub(crate) mod mysql;
pub(crate) mod orders;
pub(crate) mod postgres;
pub(crate) mod process;
pub(crate) mod prometheus;
pub(crate) mod proxy;
pub(crate) mod python;
pub(crate) mod registry;
pub(crate) mod rows;
pub(crate) mod s3;
pub(crate) mod s3_faults;
mod servers;
pub(crate) mod spark;
pub(crate) mod trino;
pub(crate) mod wait;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

/// A path in the checkout.
pub(crate) fn project_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// The text of a file under `tests/fixtures`.
pub(crate) fn fixture(relative: &str) -> String {
    let path = project_path("tests/fixtures").join(relative);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))).collect()
}
