//! Change streams in each format, through a real broker into every sink.

mod avro;
mod binlog;
mod cases;
mod debezium_settings;
mod followers;
mod mysql;
mod postgres;
mod postgres_types;
mod protobuf;

use serde_json::Value;

use crate::{
    conformance::{Replica, all_sinks, one_sink},
    support::{kafka, process::Signal, registry, rows},
};

fn sink_names() -> Vec<&'static str> {
    all_sinks().iter().map(|sink| sink.name()).collect()
}

/// Without nulls, and in the order of the names. Kudu keeps a nested value as its JSON text.
fn comparable(mut rows: Vec<Value>, sink: &str) -> Vec<Value> {
    for row in &mut rows {
        let columns = row.as_object_mut().unwrap();
        columns.retain(|_, value| !value.is_null());
        for value in columns.values_mut().filter(|value| sink == "kudu" && (value.is_array() || value.is_object())) {
            *value = value.to_string().into();
        }
        row.sort_all_objects();
    }
    rows
}

/// As [`Replica::assert_read`], for a job with all sinks and a table with nested columns.
#[track_caller]
fn assert_nested(replica: &Replica, table: &str, expected: &[Value]) {
    for sink in sink_names() {
        rows::assert_same(comparable(replica.read(sink, table), sink), &comparable(expected.to_vec(), sink), sink);
    }
}

/// What a producer in Python has printed: a JSON list of a key and a value for each message, in hexadecimal.
fn keys_and_values(printed: &str) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let hex: Vec<(String, Option<String>)> = serde_json::from_str(printed).unwrap();
    let bytes =
        |hex: String| (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    hex.into_iter().map(|(key, value)| (bytes(key), value.map(bytes))).collect()
}

/// A source for all that one Debezium connector writes, its own topics included.
fn captured(prefix: &str, format: &str) -> String {
    let registry =
        if format.contains("avro") { format!(", {format}.url: '{}'", registry::url()) } else { String::new() };
    format!(
        "type: kafka, topic-pattern: '{prefix}.*', format: {format}, properties.bootstrap.servers: '{}', \
         scan.topic-partition-discovery.interval: 200ms{registry}",
        kafka::address()
    )
}

/// Runs the job until each table has this many rows in every sink.
#[track_caller]
fn run_until(replica: &Replica, counts: &[(&str, usize)]) {
    let mut job = replica.spawn(&[]);
    for &(table, count) in counts {
        job.wait_until(&format!("{count} rows in {table}"), || replica.count(table) == count);
    }
    job.stop(Signal::TERM).assert_success();
}

/// `rows` with some values replaced. Each change is the row's index, a column and its value.
fn changed<const N: usize>(rows: &[Value], changes: [(usize, &str, Value); N]) -> Vec<Value> {
    let mut rows = rows.to_vec();
    changes.into_iter().for_each(|(row, column, value)| rows[row][column] = value);
    rows
}
