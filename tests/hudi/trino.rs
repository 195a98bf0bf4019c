//! What Trino reads of our tables, and what it cannot.

use serde_json::{Value, json};

use super::{BY_DAY, row};
use crate::support::{
    hadoop::Metastore,
    lake::Lake,
    process::Signal,
    rows::{delete, upsert},
    trino::Trino,
};

#[test]
#[ignore = "needs a Hive metastore and Trino"]
fn trino_reads_the_base_files_of_version_6_and_those_catch_up() {
    let metastore = Metastore::start(&[], &[]);
    let trino = Trino::start(&metastore);
    let table = |name: &str, columns: &str, sink: &str, rows: &[Value]| {
        let sink = format!("hive_sync.metastore.uris: '{}', hive_sync.table: {name}, {sink}", metastore.uri());
        let lake = Lake::from_files("debezium-json", &format!("columns: {{{columns}}}"), &sink);
        lake.load(&Vec::from_iter(rows.iter().cloned().map(upsert)));
        lake
    };
    merge_on_read_catches_up(
        &trino,
        &table("quiet", "", BY_DAY, &[row(1, "a", 0), row(2, "b/c é", 0), row(3, "d", 0)]),
    );

    let columns =
        "a: 'decimal(30,4)', b: date, c: 'timestamp(6)', d: 'array<row<x int>>', e: 'map<string,double>', f: bytes";
    let typed = json!({
        "id": 1, "a": "-5.5", "b": "2024-02-29", "c": "2024-02-29T01:02:03.456789Z", "d": [{"x": 1}], "e": {"k": 2.5}, "f": "aGk=",
    });
    let _typed = table("typed", columns, "table.type: COPY_ON_WRITE", &[typed]);
    let expected = json!([["-5.5000", "2024-02-29", "2024-02-29 01:02:03.456789000", [[1]], {"k": 2.5}, "aGk="]]);
    assert_eq!(trino.query("SELECT a, b, cast(c AS varchar), d, e, f FROM typed"), Ok(expected));

    let rows = [json!({"id": 1, "day": "2024-02-29"}), json!({"id": 2, "day": null})];
    let _tables = [table("texts", "day: string", BY_DAY, &rows), table("dates", "day: date", BY_DAY, &rows)];
    null_partitions_need_care(&trino);

    for version in [8, 9] {
        let _newer = table(&format!("v{version}"), "", &format!("hoodie.write.table.version: {version}"), &rows);
        assert_eq!(trino.query(&format!("SELECT id FROM v{version}")), Err("Internal error".into()));
    }
}

fn merge_on_read_catches_up(trino: &Trino, lake: &Lake) {
    let rows = |name: &str| trino.query(&format!("SELECT id, day, value FROM {name} ORDER BY id")).unwrap();
    lake.load(&[upsert(row(1, "a", 1)), delete(row(3, "d", 0))]);
    for name in ["quiet", "quiet_rt", "quiet_ro"] {
        assert_eq!(rows(name), json!([[1, "a", 0], [2, "b/c é", 0], [3, "d", 0]]), "{name}");
    }
    lake.run("compact", &[]).assert_success();
    assert_eq!(rows("quiet"), json!([[1, "a", 1], [2, "b/c é", 0]]));

    lake.load(&[upsert(row(2, "a", 2))]);
    let mut job = lake.spawn(&["--set=sinks.lake.compaction.delta_seconds=1"]);
    job.wait_until("a compaction by age", || lake.instants(".commit").len() == 2);
    job.stop(Signal::TERM).assert_success();
    assert_eq!(rows("quiet"), json!([[1, "a", 1], [2, "a", 2]]));
}

/// Trino turns the metastore's name for null into the text `\N`, and then parses that as the column's type.
fn null_partitions_need_care(trino: &Trino) {
    let days = |day: &str, table: &str| trino.query(&format!("SELECT {day} FROM {table} ORDER BY id"));
    assert_eq!(days("day", "texts"), Ok(json!([["2024-02-29"], ["\\N"]])));
    assert!(days("day", "dates").unwrap_err().contains("Can not parse partition value"));

    let right = Ok(json!([["2024-02-29"], [null]]));
    assert_eq!(days(r"nullif(day, '\N')", "texts"), right);
    let union =
        "(SELECT id, day FROM dates WHERE day IS NOT NULL UNION ALL SELECT id, NULL FROM dates WHERE day IS NULL)";
    assert_eq!(days("day", union), right);
}
