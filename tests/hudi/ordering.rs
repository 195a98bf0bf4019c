//! With an ordering column, a late change loses for every reader.

use serde_json::{Value, json};

use super::{BY_DAY, row};
use crate::support::{
    lake::Lake,
    rows::{delete, upsert},
};

const ORDERED: &str = "hoodie.datasource.write.precombine.field: value, compaction.delta_commits: 0";

/// Each key has a row with the value 10, and then these changes, each in a commit of its own. A negative value is a
/// delete at its absolute value, and 0 a delete without one.
const HISTORIES: [(&[i64], Option<i64>); 12] = [
    (&[-20, 0, 15], None),
    (&[5], Some(10)),
    (&[15, 12], Some(15)),
    (&[-9], Some(10)),
    (&[-10], None),
    (&[-20, 25], Some(25)),
    (&[-20, 15], None),
    (&[-20, 5], None),
    (&[20, -15], Some(20)),
    (&[20, 0], None),
    (&[0, 15], Some(15)),
    (&[0, 5], Some(5)),
];

/// A table that has been through [`HISTORIES`], and its rows.
pub(super) fn table_with_late_changes(sink: &str) -> (Lake, Vec<Value>) {
    let lake =
        Lake::from_files("debezium-json", "", &format!("{ORDERED}, hoodie.bucket.index.num.buckets: 31, {sink}"));
    let histories = || (0..).zip(HISTORIES);
    lake.load(&histories().map(|(id, _)| upsert(row(id, "a", 10))).collect::<Vec<_>>());
    for step in 0..3 {
        let changes = histories().filter_map(|(id, (changes, _))| match *changes.get(step)? {
            value @ 1.. => Some(upsert(row(id, "a", value))),
            value => Some(delete(row(id, "a", -value))),
        });
        lake.load(&changes.collect::<Vec<_>>());
    }
    let rows = histories().filter_map(|(id, (_, left))| Some(row(id, "a", left?))).collect();
    (lake, rows)
}

/// A table whose one file group had to be rewritten while it was in a pending plan, and its rows.
pub(super) fn table_rewritten_under_a_plan() -> (Lake, Vec<Value>) {
    let lake = Lake::from_files("debezium-json", "", &format!("{ORDERED}, hoodie.bucket.index.num.buckets: 1"));
    lake.load(&[upsert(row(1, "a", 10)), upsert(row(2, "a", 10))]);
    lake.add(&[delete(json!({"id": 1}))]);
    lake.run_with(&["compaction.delta_commits=2"]).assert_success();
    lake.load(&[upsert(row(3, "a", 10))]);
    lake.load(&[upsert(row(1, "a", 5)), delete(json!({"id": 3})), delete(json!({"id": 2})), upsert(row(2, "a", 5))]);
    assert_eq!(lake.instants(".commit").len(), 1);
    (lake, vec![row(1, "a", 5), row(2, "a", 5)])
}

/// A table whose logs since a pending plan have copies, which Spark applies as well, and its rows.
pub(super) fn table_with_late_changes_under_a_plan() -> (Lake, Vec<Value>) {
    let lake = Lake::from_files("debezium-json", "", &format!("{ORDERED}, hoodie.bucket.index.num.buckets: 1"));
    lake.load(&[1, 2, 3].map(|id| upsert(row(id, "a", 10))));
    lake.add(&[upsert(row(1, "a", 11))]);
    lake.run_with(&["compaction.delta_commits=2"]).assert_success();
    lake.load(&[upsert(row(1, "a", 12)), delete(row(2, "a", 20)), upsert(row(3, "a", 12))]);
    lake.load(&[delete(row(1, "a", 20)), upsert(row(2, "a", 25)), delete(json!({"id": 3}))]);
    lake.load(&[upsert(row(1, "a", 15)), upsert(row(3, "a", 12))]);
    assert_eq!((lake.instants(".compaction.requested").len(), lake.instants(".commit").len()), (1, 0));
    (lake, vec![row(2, "a", 25), row(3, "a", 12)])
}

#[test]
fn late_changes_lose() {
    for sink in ["", BY_DAY, "hoodie.write.table.version: 9"] {
        let (lake, expected) = table_with_late_changes(sink);
        assert_eq!(lake.rows(), expected, "{sink}");
    }
}

#[test]
fn a_late_change_does_not_move_a_row_and_a_delete_may_come_before_its_row() {
    let lake = Lake::from_files("debezium-json", "", &format!("{ORDERED}, {BY_DAY}"));
    lake.load(&[upsert(row(1, "new", 10)), delete(row(2, "other", 10))]);
    lake.load(&[upsert(row(1, "old", 9)), upsert(row(2, "other", 9))]);
    assert_eq!(lake.rows(), [row(1, "new", 10)]);
}

#[test]
fn a_delete_outlasts_its_compaction() {
    let lake = Lake::from_files("debezium-json", "", ORDERED);
    lake.load(&[upsert(row(1, "a", 10))]);
    lake.add(&[delete(row(1, "a", 20))]);
    lake.run_with(&["compaction.delta_commits=2", "compaction.mode=synchronous"]).assert_success();
    // Kafka's tombstone.
    lake.load(&[delete(json!({"id": 1}))]);
    let log = lake.load(&[upsert(row(1, "a", 15))]).stderr;
    assert!(lake.rows().is_empty() && log.contains("1 rows lost to deletes"), "{log}");
    lake.load(&[upsert(row(1, "a", 20))]);
    assert_eq!(lake.rows(), [row(1, "a", 20)]);
}

#[test]
fn the_settings_that_change_who_wins() {
    let left_by = |sink: &str, changes: &[Value]| {
        let lake = Lake::from_files("debezium-json", "", &format!("{ORDERED}, {sink}"));
        lake.load(changes);
        lake.rows()
    };
    let late_update = [upsert(row(1, "a", 2)), upsert(row(1, "a", 1))];
    assert_eq!(left_by("", &late_update), [row(1, "a", 2)]);
    assert_eq!(left_by("hoodie.combine.before.upsert: false", &late_update), [row(1, "a", 1)]);
    let late_delete = [upsert(row(1, "a", 2)), delete(row(1, "a", 1))];
    assert_eq!(left_by("", &[&late_delete[..], &[delete(json!({"id": 1}))]].concat()), [row(1, "a", 2)]);
    assert!(left_by("ordered-deletes: false", &late_delete).is_empty());
}

#[test]
fn a_null_ordering_value_is_a_bad_record() {
    let lake = Lake::from_files("debezium-json", "", ORDERED);
    lake.add(&[upsert(row(1, "a", 2)), upsert(json!({"id": 2, "value": null}))]);
    lake.run_once().assert_error(&["line 2", "column `value`", "the ordering value is null"]);
}
