//! `computed`, `filter`, `write-as` and the settings for one sink.

mod changes;
mod expressions;
mod model;
mod one_sink;
mod unchanged;
mod validate;
mod write_as;

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::job::{CONFIG, Job};

const LEFT_OUT: &str = "__debezium_unavailable_value";

/// A Debezium event from PostgreSQL, made `second` seconds into 2026.
fn event(op: &str, second: i64, row: Value) -> Value {
    let (before, after) = if op == "d" { (row, Value::Null) } else { (Value::Null, row) };
    let source = json!({"connector": "postgresql", "ts_ms": 1_767_225_600_000 + 1000 * second});
    json!({"before": before, "after": after, "source": source, "op": op})
}

/// A text that PostgreSQL could store outside its row.
fn long(word: &str) -> String {
    format!("{word} ").repeat(600)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn sha256(text: &str) -> String {
    hex(&openssl::sha::sha256(text.as_bytes()))
}

#[track_caller]
fn edit_config(job: &Job, from: &str, to: &str) {
    let config = fs::read_to_string(job.path(CONFIG)).unwrap();
    assert!(config.contains(from), "{config}");
    job.write(CONFIG, config.replace(from, to));
}

/// Whether any file under `folder` has these bytes.
pub(crate) fn is_in_files(folder: &Path, text: &str) -> bool {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match fs::read(&path) {
        Ok(bytes) => bytes.windows(text.len()).any(|window| window == text.as_bytes()),
        Err(_) => is_in_files(&path, text),
    })
}
