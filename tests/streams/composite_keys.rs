//! Composite keys that Hudi's own spelling does not tell apart.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    lake::Lake,
    rows::{assert_same, delete, upsert},
};

/// Pairs of keys with one plain record key.
const KEYS: [[&str; 2]; 4] = [["1,b:2", "3"], ["1", "2,b:3"], ["x", "__empty__"], ["x", ""]];
const PLAIN: [&str; 4] = ["a:1,b:2,b:3", "a:1,b:2,b:3", "a:x,b:__empty__", "a:x,b:__empty__"];
const ORDERED: &str = "hoodie.datasource.write.precombine.field: v";

fn row(key: usize, value: i64) -> Value {
    json!({"a": KEYS[key][0], "b": KEYS[key][1], "v": value})
}

#[track_caller]
fn assert_rows(lake: &Lake, expected: &[Value]) {
    let mut rows = lake.read("lake", "t");
    rows.iter_mut().for_each(|row| drop(row.as_object_mut().expect("a row").remove("plain")));
    assert_same(rows, expected, "read");
}

/// A table with names that were made to fit, and with keys that Hudi would spell alike.
pub(crate) fn table_with_odd_names_and_keys() -> (Lake, Vec<Value>) {
    let table = "key: [a, b], columns: {ship to: 'row<`zip-code` string>'}";
    let lake = Lake::from_files("debezium-json", table, "hoodie.datasource.write.partitionpath.field: 30 days");
    let event = |key: usize, value: i64| {
        let [a, b] = KEYS[key];
        upsert(json!({"id": key, "a": a, "b": b, "30 days": "d", "ship to": {"zip-code": "1"}, "m²": value,
                      "_hoodie_record_key": "theirs"}))
    };
    lake.load(&[0, 1, 2, 3].map(|key| event(key, 1)));
    lake.load(&[event(1, 2), event(2, 2)]);
    let row = |(key, value): (usize, i64)| {
        let [a, b] = KEYS[key];
        json!({"id": key, "a": a, "b": b, "_30_days": "d", "ship_to": {"zip_code": "1"}, "m_xb2": value,
               "source_hoodie_record_key": "theirs"})
    };
    (lake, [(0, 1), (1, 2), (2, 2), (3, 1)].map(row).into())
}

/// A table whose rows have the record keys that Hudi gives them. They are written as one key column, which holds that
/// text, and the table is then told that its key is the two others.
fn spelled_plainly(keys: &[usize], sink: &str, first_run: &[&str]) -> Lake {
    let lake =
        Lake::from_files("debezium-json", "key: [plain]", &format!("hoodie.bucket.index.num.buckets: 1, {sink}"));
    let event = |&key: &usize| {
        let mut row = row(key, 5);
        row["plain"] = PLAIN[key].into();
        upsert(row)
    };
    lake.add(&Vec::from_iter(keys.iter().map(event)));
    lake.run_with(first_run).assert_success();
    let read = |file| fs::read_to_string(lake.path(file)).unwrap();
    let properties = read("table/.hoodie/hoodie.properties").replace("=plain", "=a,b");
    lake.write("table/.hoodie/hoodie.properties", properties.replace("names-in-key=false", "names-in-key=true"));
    lake.write("job.yaml", read("job.yaml").replace("[plain]", "[a, b]"));
    lake
}

#[test]
fn keys_with_one_plain_spelling_are_rows_of_their_own() {
    for sink in ["", "table.type: COPY_ON_WRITE", "index.type: SIMPLE"] {
        let lake = Lake::from_files("debezium-json", "key: [a, b]", sink);
        lake.load(&[0, 1, 2, 3].map(|key| upsert(row(key, 1))));
        lake.load(&[upsert(row(0, 2)), delete(row(2, 1)), upsert(row(3, 2))]);
        assert_rows(&lake, &[row(0, 2), row(1, 1), row(3, 2)]);
        lake.run("verify", &[]).assert_success();
        let properties = fs::read_to_string(lake.path("table/.hoodie/hoodie.properties")).unwrap();
        assert!(properties.contains("anabranch.distinct-keys=true"), "later runs would read the keys again");
    }
}

#[test]
fn a_row_that_is_stored_under_its_plain_spelling_goes_on_there() {
    for ([old, old_mark], [new, new_mark]) in [([0, 2], [1, 3]), ([1, 3], [0, 2])] {
        let lake = spelled_plainly(&[old, old_mark], "", &[]);
        lake.load(&[delete(row(new, 0)), delete(row(new_mark, 0))]);
        assert_rows(&lake, &[row(old, 5), row(old_mark, 5)]);
        lake.load(&[new, new_mark, old, old_mark].map(|key| upsert(row(key, 6))));
        assert_rows(&lake, &[0, 1, 2, 3].map(|key| row(key, 6)));
        lake.load(&[delete(row(old, 0)), delete(row(old_mark, 0))]);
        lake.load(&[upsert(row(new, 7)), upsert(row(new_mark, 7))]);
        assert_rows(&lake, &[row(new, 7), row(new_mark, 7)]);
        lake.load(&[upsert(row(old, 8)), upsert(row(old_mark, 8))]);
        assert_rows(&lake, &[row(new, 7), row(new_mark, 7), row(old, 8), row(old_mark, 8)]);
    }
}

#[test]
fn a_late_change_loses_to_the_delete_of_a_row_that_had_its_plain_spelling() {
    let lake = spelled_plainly(&[0], ORDERED, &[]);
    lake.load(&[upsert(row(0, 4))]);
    assert_rows(&lake, &[row(0, 5)]);
    lake.load(&[delete(row(0, 7))]);
    lake.load(&[upsert(row(0, 6)), upsert(row(1, 6))]);
    assert_rows(&lake, &[row(1, 6)]);
}

#[test]
fn two_rows_under_one_record_key_stop_a_change_to_them_until_the_table_is_copied() {
    let lake = spelled_plainly(&[0, 1], "", &["hoodie.datasource.write.operation=bulk_insert"]);
    lake.add(&[upsert(row(1, 6))]);
    lake.run_once().assert_error(&["different keys under the one record key", "`copy-from`"]);
    assert_rows(&lake, &[row(0, 5), row(1, 5)]);
    let config = fs::read_to_string(lake.path("job.yaml")).unwrap();
    lake.write("job.yaml", config.replace("path: ./table", "path: ./copy, copy-from: ./table"));
    lake.run_once().assert_success();
    assert_rows(&lake, &[row(0, 5), row(1, 6)]);
}
