//! hudi-rs, through its Python package, as a second independent reader.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{process, project_path, python};

/// Each table's rows, in no order and in the format of [`super::spark::Table::rows`], or the reader's error.
#[track_caller]
pub(crate) fn read(tables: &[impl AsRef<Path>]) -> Vec<Result<Vec<Value>, String>> {
    let mut command = Command::new(python::tool("python"));
    command.arg(project_path("tests/support/hudi_rs.py")).args(tables.iter().map(AsRef::as_ref));
    serde_json::from_str(&process::run(&mut command).assert_success().stdout).expect("a result per table")
}
