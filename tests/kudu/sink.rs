//! The sink with a stream as its source: types, new tables, and rows that it cannot store.

use serde_json::{Value, json};

use super::{
    mirror::{assert_fails, start},
    stream::Stream,
};
use crate::support::rows::{delete, upsert};

#[test]
#[ignore = "needs Kudu"]
fn each_type_is_stored_exactly_and_reads_back() {
    let cases = [
        ("boolean", json!(true), "true"),
        ("tinyint", json!(-128), "-128"),
        ("smallint", json!(32767), "32767"),
        ("int", json!(-1), "-1"),
        ("float", json!(1.5), "0x3fc00000"),
        ("double", json!(-0.0), "0x8000000000000000"),
        ("decimal(9,2)", json!("-9999999.99"), "-9999999.99"),
        ("decimal(18,0)", json!("-999999999999999999"), "-999999999999999999"),
        ("decimal(38,1)", json!("9999999999999999999999999999999999999.9"), "9999999999999999999999999999999999999.9"),
        ("string", json!("ö"), r#""\xc3\xb6""#),
        ("bytes", json!("AP8="), r#""\x00\xff""#),
        ("date", json!("0001-01-01"), "-719162"),
        ("time(3)", json!("00:00:01.002"), "1002000"),
        ("time(6)", json!("00:00:01.000002"), "1000002"),
        ("time(9)", json!("00:00:01.000000002"), "1000000002"),
        ("timestamp(3)", json!("1969-12-31T23:59:59.999"), "-1000"),
        ("timestamp_ltz(6)", json!("1970-01-01T00:00:00.000001Z"), "1"),
        ("timestamp(9)", json!("1970-01-01T00:00:00.000000001"), "1"),
    ];
    let mut columns = json!({"id": "bigint"});
    let mut row = json!({"id": 1});
    let mut expected = vec!["id=1".to_owned()];
    for (index, (data_type, value, cell)) in cases.into_iter().enumerate() {
        let name = format!("c{index:02}");
        columns[&name] = data_type.into();
        row[&name] = value;
        expected.push(format!("{name}={cell}"));
    }
    columns["nested"] = "row<a array<int>>".into();
    row["nested"] = json!({"a": [1, null]});
    expected.push(r#"nested="{\x22a\x22:[1,null]}""#.into());
    let stream = Stream::new(&format!("columns: {columns}"), "");
    assert!(stream.run("create", &[]).assert_success().stdout.contains("created"));
    stream.run("validate", &["--connect"]).assert_success();
    stream.load(&[upsert(row.clone()), upsert(json!({"id": 2}))]).assert_success();
    let dump = stream.sink.dump();
    assert_eq!(dump[0], expected.join(" "));
    assert_eq!(dump[1].matches("=NULL").count(), expected.len() - 1);
    row["nested"] = r#"{"a":[1,null]}"#.into();
    assert!(stream.read("copy", "t").contains(&row), "{:?}", stream.read("copy", "t"));
}

#[test]
#[ignore = "needs Kudu"]
fn a_new_table_gets_the_stated_partitions_and_a_delete_needs_only_the_key() {
    let layout =
        "hash-columns: [id], hash-buckets: 3, range-column: day, range-splits: [2026-02-01, 2026-01-01], replicas: 1";
    let stream = Stream::new("key: [day, id], columns: {day: date}", layout);
    let rows = ["2025-12-31", "2026-01-01", "2027-01-01"].map(|day| json!({"id": 1, "day": day, "v": "x"}));
    stream.load(&rows.map(upsert)).assert_success();
    stream
        .load(&[delete(json!({"id": 1, "day": "2026-01-01"})), delete(json!({"id": 9, "day": "2026-01-01"}))])
        .assert_success();
    assert_eq!(stream.sink.dump(), [r#"day=20453 id=1 v="x""#, r#"day=20819 id=1 v="x""#]);
    let partitions = &stream.sink.describe()[3..8];
    assert_eq!(
        partitions,
        [
            "range VALUES < 2026-01-01 HASH(id) PARTITIONS 3",
            "range 2026-01-01 <= VALUES < 2026-02-01 HASH(id) PARTITIONS 3",
            "range VALUES >= 2026-02-01 HASH(id) PARTITIONS 3",
            "hash [id] 3 seed=0",
            "range-columns [day]"
        ]
    );
}

#[test]
#[ignore = "needs Kudu"]
fn a_new_column_is_added_and_one_that_is_left_out_becomes_null() {
    let stream = Stream::new("", "");
    stream.load(&[upsert(json!({"id": 1, "a": "x"})), upsert(json!({"id": 2, "a": "x"}))]).assert_success();
    stream.load(&[upsert(json!({"id": 1, "b": 5}))]).assert_success();
    assert_eq!(stream.sink.dump(), ["id=1 a=NULL b=5", r#"id=2 a="x" b=NULL"#]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_wider_type_is_taken_as_far_as_its_values_fit() {
    let stream = Stream::new("columns: {n: int, at: timestamp(3)}", "");
    stream.load(&[upsert(json!({"id": 1, "n": 1, "at": 1}))]).assert_success();
    stream.add(&[upsert(json!({"id": 2, "n": 2, "at": 2})), upsert(json!({"id": 3, "n": 1i64 << 40}))]);
    let wider = ["tables.t.columns.n=bigint", "tables.t.columns.at=timestamp(6)", "--once"];
    assert_fails(
        start(&stream, &wider).wait(),
        &["line 2", "column `n` is now bigint, which the table's int cannot hold"],
    );
    assert_eq!(stream.sink.dump(), ["id=1 n=1 at=1000", "id=2 n=2 at=2"]);
    assert!(stream.read("copy", "t").iter().any(|row| row["at"] == "1970-01-01T00:00:00.000002"));
}

fn rows_that_do_not_fit() -> [(Value, &'static str); 6] {
    [
        (
            json!({"id": 2, "k": "", "n": 1, "text": "x".repeat(65_537)}),
            "column `text`: it has 65537 bytes, and Kudu takes 65536",
        ),
        (json!({"id": 3, "k": "", "n": null}), "column `n`: it is null"),
        (json!({"id": 10, "k": "", "n": 1}), "holds its `id`"),
        (json!({"id": 4, "k": "", "n": 1, "short": "größe"}), "its 5 characters do not fit VARCHAR(3)"),
        (json!({"id": 5, "k": "", "n": 1, "day": -719_163}), "years 1 to 9999"),
        (json!({"id": 6, "k": "x".repeat(16_384), "n": 1}), "its key has 16392 bytes"),
    ]
}

fn strict_table() -> Stream {
    let stream = Stream::new("key: [id, k]", "");
    stream.sink.create("id:int64:key k:string:key n:int32:required text:string short:varchar day:date range=0..10");
    stream
}

#[test]
#[ignore = "needs Kudu"]
fn a_row_that_cannot_be_stored_stops_the_job_with_all_before_it_written() {
    for (row, cause) in rows_that_do_not_fit() {
        let stream = strict_table();
        let events = [json!({"id": 1, "k": "", "n": 1, "short": "grö"}), row, json!({"id": 9, "k": "", "n": 1})];
        assert_fails(stream.load(&events.map(upsert)), &["line 2", cause]);
        assert_eq!(stream.sink.dump(), [r#"id=1 k="" n=1 text=NULL short="gr\xc3\xb6" day=NULL"#]);
    }
}

#[test]
#[ignore = "needs Kudu"]
fn rows_that_cannot_be_stored_become_dead_letters_and_the_others_are_written() {
    let stream = strict_table();
    let bad = rows_that_do_not_fit();
    let good = |id| json!({"id": id, "k": "good", "n": 1});
    stream.add(&bad.iter().zip(0..).flat_map(|((row, _), id)| [row.clone(), good(id)]).map(upsert).collect::<Vec<_>>());
    start(&stream, &["on-bad-record=dead-letter", "--once"]).wait().assert_success();
    assert_eq!(stream.sink.dump().iter().map(|row| row.contains("good")).collect::<Vec<_>>(), [true; 6]);
    let mut list = crate::support::job::anabranch();
    list.current_dir(stream.path("")).args(["dead-letters", "list", "job.yaml", "--set=on-bad-record=dead-letter"]);
    let letters = crate::support::process::run(&mut list).assert_success().stdout;
    bad.iter().for_each(|(_, cause)| assert!(letters.contains(cause), "{cause}"));
}

#[test]
#[ignore = "needs Kudu"]
fn a_range_that_is_added_by_hand_is_found_and_the_cell_limit_can_be_set() {
    let stream = strict_table();
    let mut running = start(&stream, &["sinks.copy.commit-interval=20ms", "sinks.copy.max-cell-size=5"]);
    stream.add(&[upsert(json!({"id": 1, "k": "", "n": 1})), delete(json!({"id": 15, "k": ""}))]);
    running.wait_until("the first row", || stream.sink.dump().len() == 1);
    stream.sink.alter("add_range_partition [10] [20]");
    stream.add(&[
        upsert(json!({"id": 15, "k": "", "n": 1})),
        upsert(json!({"id": 2, "k": "", "n": 1, "text": "longer"})),
    ]);
    assert_fails(running.wait(), &["it has 6 bytes, and Kudu takes 5"]);
    assert_eq!(stream.sink.dump().len(), 2);
}

#[test]
#[ignore = "needs Kudu"]
fn a_table_with_another_key_or_an_unfit_type_fails_the_connection_check() {
    let stream = Stream::new("columns: {n: date}", "");
    stream.sink.create("id:int64:key n:int32");
    for (key, expected) in
        [("id", "column `n` is date, but int in the Kudu table"), ("n", "is [id], but the source's is [n]")]
    {
        let finished = stream.run("validate", &["--connect", &format!("--set=tables.t.key={key}")]);
        assert!(finished.code != Some(0) && format!("{finished:?}").contains(expected), "{finished:?}");
    }
}
