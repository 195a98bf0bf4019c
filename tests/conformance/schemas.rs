//! Schemas that change while the table lives.

use serde_json::{Value, json};

use super::{Replica, Subject};

/// A Debezium event with an embedded schema. The types are Kafka Connect's.
pub(crate) fn stated(fields: &[(&str, &str)], row: Value) -> Value {
    let fields: Vec<_> =
        fields.iter().map(|(name, kind)| json!({"field": name, "type": kind, "optional": true})).collect();
    let side = |name| json!({"field": name, "type": "struct", "optional": true, "fields": fields});
    let envelope = [side("before"), side("after"), json!({"field": "op", "type": "string"})];
    json!({"schema": {"type": "struct", "fields": envelope}, "payload": {"before": null, "after": row, "op": "u"}})
}

pub(super) fn columns_come_and_go(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    let id = ("id", "int64");
    let old = ("old", "string");
    let new = ("new", "int32");
    replica.load(&[1, 2, 3].map(|key| stated(&[id, old], json!({"id": key, "old": "x"}))));
    replica.load(&[
        stated(&[id, old, new], json!({"id": 2, "old": "y", "new": 7})),
        stated(&[id, new], json!({"id": 3, "new": 8})),
        stated(&[id, old], json!({"id": 4, "old": "z"})),
    ]);
    let expected = [
        json!({"id": 1, "old": "x"}),
        json!({"id": 2, "old": "y", "new": 7}),
        json!({"id": 3, "new": 8}),
        json!({"id": 4, "old": "z"}),
    ];
    replica.assert_rows("t", &[("id", "bigint"), ("old", "string"), ("new", "int")], &expected);
}

/// Whether a type is widened is up to the sink. If it is not, the table stops at the first value that needs it.
pub(super) fn a_changed_type_never_changes_a_value(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    let event = |kind, row: &Value| stated(&[("id", "int64"), ("n", kind)], row.clone());
    let rows = [
        json!({"id": 1, "n": -1}),
        json!({"id": 2, "n": 2}),
        json!({"id": 3, "n": 3}),
        json!({"id": 4, "n": 1_i64 << 40}),
    ];
    replica.load(&[event("int32", &rows[0]), event("int16", &rows[1])]);
    replica.add("t", &[event("int64", &rows[2]), event("int64", &rows[3])]);
    let run = replica.run_once();
    if run.code == Some(0) {
        replica.assert_read("t", &rows);
        replica.add("t", &[event("string", &json!({"id": 5, "n": "five"}))]);
        replica.run_once().assert_error(&["`n`", "string", "bigint", "line 1"]);
        replica.assert_read("t", &rows);
    } else {
        run.assert_error(&["`n`", "bigint", " int", "line 2", "hint: "]);
        replica.assert_rows("t", &[("id", "bigint"), ("n", "int")], &rows[..3]);
    }
}
