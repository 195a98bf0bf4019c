//! The file source.

mod bad_records;
mod csv;
mod dms;
mod folder_columns;
mod formats;
mod growth;
mod names;
mod parquet;
mod positions;
mod rotation;
mod s3;
mod unfinished;

use std::{fs::OpenOptions, io::Write};

use arrow_array::{ArrayRef, RecordBatch};
use serde_json::Value;

use crate::support::{job::Job, lake::Lake, process::Finished};

/// Loads one file. `source` is more entries of its YAML map.
fn load(name: &str, content: impl AsRef<[u8]>, source: &str, table: &str) -> (Lake, Finished) {
    let lake = Lake::new(&format!("type: file, path: './{name}', {source}"), table, "");
    lake.write(name, content);
    let finished = lake.run_once();
    (lake, finished)
}

#[track_caller]
fn rows_of(name: &str, content: impl AsRef<[u8]>, source: &str, table: &str) -> Vec<Value> {
    let (lake, finished) = load(name, content, source, table);
    finished.assert_success();
    lake.rows()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn append(lake: &Lake, path: &str, content: impl AsRef<[u8]>) {
    let mut file = OpenOptions::new().create(true).append(true).open(lake.path(path)).unwrap();
    file.write_all(content.as_ref()).unwrap();
}

/// Follows the hint of a table that has had records in the wrong order, or in part.
#[track_caller]
fn read_again(job: &Job) {
    job.run("seek", &["--to=earliest"]).assert_success();
    let upsert = "--set=sinks.lake.hoodie.datasource.write.operation=upsert";
    job.run("run", &["--once", upsert]).assert_success();
    job.run("verify", &["--repair", upsert]).assert_success();
    job.run("verify", &[upsert]).assert_success();
}

fn parquet_of(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ::parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}
