//! Rows and change events as JSON.

use serde_json::{Value, json};

/// In the order of their `id`, and of their text where that ties.
pub(crate) fn sorted(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_cached_key(|row| (row["id"].as_i64(), row.to_string()));
    rows
}

pub(crate) fn ids(rows: Vec<Value>) -> Vec<i64> {
    sorted(rows).iter().map(|row| row["id"].as_i64().expect("an integer id")).collect()
}

/// Compares without regard to order, and shows the first difference rather than both tables.
#[track_caller]
pub(crate) fn assert_same(found: Vec<Value>, expected: &[Value], reader: &str) {
    let found = sorted(found);
    let expected = sorted(expected.to_vec());
    if let Some((found, expected)) = found.iter().zip(&expected).find(|(found, expected)| found != expected) {
        panic!("{reader} has\n  {found}\ninstead of\n  {expected}");
    }
    assert_eq!(found.len(), expected.len(), "the number of rows by {reader}");
}

pub(crate) fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

/// A Debezium event without `before`, as PostgreSQL's default replica identity gives it.
pub(crate) fn upsert(row: Value) -> Value {
    json!({"before": null, "after": row, "op": "u"})
}

pub(crate) fn delete(before: Value) -> Value {
    json!({"before": before, "after": null, "op": "d"})
}
