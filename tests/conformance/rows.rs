//! Keys, order and values.

use serde_json::{Map, Value, json};

use super::{Columns, Replica, Subject};
use crate::support::rows::{delete, upsert};

const COLUMNS: Columns<'_> = &[("id", "bigint"), ("text", "string")];

fn row(id: i64, text: &str) -> Value {
    json!({"id": id, "text": text})
}

pub(super) fn changes_to_one_key_keep_their_order_within_and_across_runs(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    let put = |id, text| upsert(row(id, text));
    let gone = |id: i64| delete(json!({"id": id}));
    let first =
        [put(1, "a"), gone(1), put(1, "b"), put(2, "a"), put(2, "b"), gone(2), put(3, "a"), put(4, "a"), gone(9)];
    replica.load(&first);
    replica.assert_rows("t", COLUMNS, &[row(1, "b"), row(3, "a"), row(4, "a")]);
    replica.load(&[put(3, "b"), gone(4), gone(1), put(1, "c")]);
    replica.load(&[gone(3), put(4, "b"), put(2, "c"), upsert(json!({"id": 1, "text": null}))]);
    let expected = [json!({"id": 1}), row(2, "c"), row(4, "b")];
    replica.assert_rows("t", COLUMNS, &expected);

    let again = replica.run_once().assert_success();
    assert!(again.stderr.contains("nothing new"), "{}", again.stderr);
    replica.assert_read("t", &expected);
}

pub(super) fn a_composite_key_keeps_its_parts_apart(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [a, b, n]}");
    let parts = [
        ("x", "yz"),
        ("xy", "z"),
        ("x|y", "z"),
        ("x", "y|z"),
        ("x\u{0}", "\u{1}y"),
        ("x", "\u{0}\u{1}y"),
        ("größe", "\\"),
    ];
    let rows: Vec<_> = (0..).zip(parts).map(|(id, (a, b))| json!({"a": a, "b": b, "n": -1, "id": id})).collect();
    replica.load(&rows.iter().cloned().map(upsert).collect::<Vec<_>>());
    replica.assert_read("t", &rows);
    replica.load(&[delete(json!({"a": "x", "b": "yz", "n": -1})), delete(json!({"a": "xy", "b": "z", "n": 1}))]);
    replica.assert_read("t", &rows[1..]);
}

pub(super) fn every_type_reads_back_at_its_extremes(subject: Box<dyn Subject>) {
    let nines = "9".repeat(28);
    let cases = [
        ("boolean", json!([false, true])),
        ("tinyint", json!([i8::MIN, i8::MAX])),
        ("smallint", json!([i16::MIN, i16::MAX])),
        ("int", json!([i32::MIN, i32::MAX])),
        ("bigint", json!([i64::MIN, i64::MAX])),
        ("float", json!([-0.1, 3.4e38])),
        ("double", json!([5e-324, f64::MAX])),
        ("decimal(38,10)", json!([format!("-{nines}.9999999999"), format!("{nines}.0000000001")])),
        ("string", json!(["", "größe 谢谢 \"\u{0}\n"])),
        ("bytes", json!(["AA==", "AP8QgH8="])),
        ("date", json!(["0001-01-01", "9999-12-31"])),
        ("time(6)", json!(["00:00:00", "23:59:59.999999"])),
        ("timestamp(3)", json!(["1969-12-31T23:59:59.999", "9999-12-31T23:59:59"])),
        ("timestamp(6)", json!(["0001-01-01T00:00:00.000001", "9999-12-31T23:59:59.999999"])),
        ("timestamp_ltz(6)", json!(["1969-12-31T23:59:59.999999Z", "2026-01-01T00:00:00Z"])),
        ("array<bigint>", json!([[], [i64::MAX, null]])),
        ("map<string,string>", json!([{}, {"k": "v", "none": null}])),
        ("row<a decimal(4,2), b array<date>>", json!([{"a": null, "b": null}, {"a": "-0.05", "b": ["1969-12-31"]}])),
    ];
    let cases: Vec<_> = cases.into_iter().filter(|(data_type, _)| subject.holds(data_type)).enumerate().collect();
    let columns: String = cases.iter().map(|(index, (data_type, _))| format!(", c{index}: '{data_type}'")).collect();
    let replica = Replica::from_files(vec![subject], &format!("t: {{key: [id], columns: {{id: bigint{columns}}}}}"));
    // The third row is all nulls.
    let rows = [0, 1, 2].map(|id: usize| {
        let values = cases.iter().map(|(index, (_, values))| (format!("c{index}"), values[id].clone()));
        Value::Object(values.chain([("id".into(), id.into())]).collect::<Map<_, _>>())
    });
    replica.load(&rows.clone().map(upsert));
    replica.assert_read("t", &rows);
}

pub(super) fn a_row_may_be_only_its_key(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    replica.load(&[1, 2, 3].map(|id| upsert(json!({"id": id}))));
    replica.load(&[delete(json!({"id": 2}))]);
    replica.assert_rows("t", COLUMNS, &[json!({"id": 1}), json!({"id": 3})]);
}

pub(super) fn tables_can_be_created_ahead_and_are_filled_side_by_side(subject: Box<dyn Subject>) {
    let table = "{key: [id], columns: {id: bigint, text: string}}";
    let replica = Replica::from_files(vec![subject], &format!("t: {table}, u: {table}"));
    for expected in ["created", "exists"] {
        let created = replica.run("create", &[]).assert_success();
        let said = created.stdout + &created.stderr;
        assert_eq!(said.lines().filter(|line| line.ends_with(expected)).count(), 2, "{said}");
    }
    replica.assert_read("u", &[]);
    replica.add("u", &[upsert(row(1, "u"))]);
    replica.add("t", &[upsert(row(1, "t"))]);
    replica.run("validate", &["--connect", "--strict"]).assert_success();
    replica.run_once().assert_success();
    replica.assert_rows("t", COLUMNS, &[row(1, "t")]);
    replica.assert_rows("u", COLUMNS, &[row(1, "u")]);
}

pub(super) fn a_changed_key_setting_is_refused(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    replica.load(&[upsert(row(1, "a"))]);
    replica.add("t", &[upsert(row(2, "a"))]);
    replica.run("run", &["--once", "--set=tables.t.key=text"]).assert_error(&["key"]);
    replica.assert_rows("t", COLUMNS, &[row(1, "a")]);
}

pub(super) fn a_truncate_removes_the_rows_before_it(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    replica.load(&[upsert(row(1, "a")), upsert(row(2, "a"))]);
    replica.add("t", &[upsert(row(3, "a")), json!({"op": "t"}), upsert(row(2, "b"))]);
    replica.run("run", &["--once", "--set=source.on-truncate=apply"]).assert_success();
    replica.assert_rows("t", COLUMNS, &[row(2, "b")]);
}
