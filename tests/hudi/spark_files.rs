//! We read what Spark wrote as Spark does, and Spark's indexes take in what we wrote.

use std::fs;

use serde_json::{Value, json};

use super::{BY_DAY, row};
use crate::support::{
    lake::Lake,
    rows::{assert_same, delete, upsert},
    spark::{self, Hudi, Step},
};

const SCHEMA: &str = "id bigint, day string, value bigint";
const FLAGGED: &str = "id bigint, day string, value bigint, _hoodie_is_deleted boolean";
const NESTED: &str = "id bigint, day string, value bigint, maps array<map<string,int>>, lists array<array<int>>, \
                      ones array<struct<one:int>>, deep map<string,array<map<string,array<int>>>>, \
                      grid array<array<map<string,int>>>, long string";
const TAKEOVER: &str = "index.type: SIMPLE, key-scope: partition, compaction.delta_commits: 0";
const OPTIONS: [(&str, &str); 7] = [
    ("hoodie.table.name", "t"),
    ("hoodie.datasource.write.table.type", "MERGE_ON_READ"),
    ("hoodie.datasource.write.recordkey.field", "id"),
    ("hoodie.datasource.write.partitionpath.field", "day"),
    ("hoodie.datasource.write.precombine.field", "value"),
    ("hoodie.metadata.enable", "false"),
    ("hoodie.upsert.shuffle.parallelism", "1"),
];

fn new_lake() -> Lake {
    Lake::from_files("debezium-json", "", TAKEOVER)
}

fn write(lake: &Lake, schema: &str, rows: &[Value]) -> Step {
    Step::write(lake.table(), schema, rows).options(&OPTIONS)
}

/// Rows from pairs of key and ordering value.
fn rows(pairs: &[(i64, i64)]) -> Vec<Value> {
    pairs.iter().map(|&(id, value)| row(id, "a", value)).collect()
}

/// The same with Hudi's delete flag, which a negative value sets.
fn flagged(pairs: &[(i64, i64)]) -> Vec<Value> {
    let flagged = |&(id, value): &(i64, i64)| json!({"id": id, "day": "a", "value": value.abs(), "_hoodie_is_deleted": value < 0});
    pairs.iter().map(flagged).collect()
}

fn upserts(rows: Vec<Value>) -> Vec<Value> {
    rows.into_iter().map(upsert).collect()
}

/// The rows of each step.
fn run(hudi: Hudi, steps: &[Step]) -> Vec<Vec<Value>> {
    spark::run(hudi, steps).into_iter().map(|table| table.unwrap().rows).collect()
}

/// Three commits with late rows and late deletes, on which Hudi's releases disagree.
fn late_changes(lake: &Lake, options: &[(&str, &str)]) -> [Step; 3] {
    let commits = [
        flagged(&[(1, 10), (2, 10), (3, 10), (4, 10), (5, 10)]),
        flagged(&[(1, -9), (2, -20), (3, -20), (4, 20), (5, 5)]),
        flagged(&[(2, 15), (3, 5), (4, -15)]),
    ];
    commits.map(|rows| write(lake, FLAGGED, &rows).options(options))
}

fn log_files(lake: &Lake) -> Vec<String> {
    lake.data_files().into_iter().filter(|path| path.contains(".log.")).collect()
}

/// Changes a file, and drops the checksum that Hadoop keeps beside it.
fn replace_file(lake: &Lake, path: &str, content: &[u8]) {
    let (folder, name) = path.rsplit_once('/').unwrap();
    fs::remove_file(lake.table().join(format!("{folder}/.{name}.crc"))).ok();
    lake.write(&format!("table/{path}"), content);
}

fn with_instant(bytes: &[u8], from: &str, to: &str) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    while let Some(at) = bytes.windows(from.len()).position(|window| window == from.as_bytes()) {
        bytes[at..at + from.len()].copy_from_slice(to.as_bytes());
    }
    bytes
}

/// Puts before the last log's blocks what killed writers leave where logs are appended to: half a block of a write that
/// failed, a piece of a header, and half a block of a task that was then run again.
fn tear_last_log(lake: &Lake) {
    let path = log_files(lake).pop().unwrap();
    let instant = lake.instants(".deltacommit").pop().unwrap();
    let whole = &lake.files()[&path];
    let half = &whole[..whole.len() / 2];
    let failed = with_instant(half, &instant, &(instant.parse::<u64>().unwrap() - 1).to_string());
    replace_file(lake, &path, &[&failed, &whole[..20], half, whole].concat());
}

/// Sets the delete flag of the last log's last row. Spark's readers honour it, but its writer makes a delete block of it.
fn flag_last_row(lake: &Lake) {
    const BYTES_AFTER_CONTENT: usize = 12;
    let path = log_files(lake).pop().unwrap();
    let mut log = lake.files().remove(&path).unwrap();
    *log.iter_mut().nth_back(BYTES_AFTER_CONTENT).unwrap() = 1;
    replace_file(lake, &path, &log);
}

#[test]
#[ignore = "needs Spark"]
fn we_read_and_go_on_with_the_tables_of_hudi_0_15_as_it_does() {
    let lakes = [(); 4].map(|()| new_lake());
    let [latest, event_time, changelog, nested] = &lakes;
    let nested_row = |id: i64, value: i64| {
        json!({
            "id": id, "day": "a", "value": value, "maps": [{"k": 1, "l": null}, {}], "lists": [[1, 2], [], [3]],
            "ones": [{"one": 1}, {"one": null}], "deep": {"k": [{"l": [1]}, {}], "m": null},
            "grid": [[{"k": 1}], []],
            // Hadoop compresses a page of this size in several pieces.
            "long": "lz4".repeat(100_000),
        })
    };
    let compacts_logs = [("hoodie.log.compaction.inline", "true"), ("hoodie.log.compaction.blocks.threshold", "1")];
    let with_operations = [("hoodie.allow.operation.metadata.field", "true")];
    let change = |changes: &[(&str, i64)]| {
        let changes: Vec<_> =
            changes.iter().map(|&(operation, id)| (operation, flagged(&[(id, 11)]).remove(0))).collect();
        Step::changelog(changelog.table(), &changes).options(&OPTIONS).options(&with_operations)
    };
    let mut steps = vec![
        write(latest, SCHEMA, &rows(&[(1, 10), (2, 10), (3, 10), (4, 10)])),
        write(latest, SCHEMA, &rows(&[(1, 20), (2, 5), (3, 20)])).option("hoodie.logfile.data.block.format", "parquet"),
        write(latest, SCHEMA, &rows(&[(1, 15)])).options(&compacts_logs),
        write(changelog, FLAGGED, &flagged(&[(1, 10), (2, 10), (3, 10), (4, 10)])).options(&with_operations),
        change(&[("D", 1), ("U", 2)]),
        change(&[("U", 4)]),
        write(nested, NESTED, &[nested_row(1, 10), nested_row(2, 10)]).options(&[
            ("hoodie.datasource.write.table.type", "COPY_ON_WRITE"),
            ("hoodie.parquet.compression.codec", "lz4"),
        ]),
    ];
    let payload = ("hoodie.datasource.write.payload.class", "org.apache.hudi.common.model.DefaultHoodieRecordPayload");
    steps.extend(late_changes(event_time, &[payload]));
    let reads = lakes.each_ref().map(|lake| Step::read(lake.table()));
    let by_spark = run(Hudi::V0_15, &[&steps[..], &reads].concat()).split_off(steps.len());
    assert_eq!(latest.instants(".logcompaction.requested").len(), 1);
    tear_last_log(event_time);
    let made = [
        rows(&[(1, 20), (2, 5), (3, 20), (4, 10)]),
        flagged(&[(2, 15), (3, 10), (4, 20), (5, 10)]),
        flagged(&[(2, 11), (3, 10), (4, 11)]),
        vec![nested_row(1, 10), nested_row(2, 10)],
    ];
    for ((lake, by_spark), made) in lakes.iter().zip(by_spark).zip(&made) {
        assert_same(by_spark, made, "Spark");
        assert_same(lake.rows(), made, "read");
    }

    // Under the default payload the later write wins, unless the config names the ordering field.
    latest.add(&upserts(rows(&[(1, 19), (2, 6)])));
    latest.run_with(&["hoodie.datasource.write.precombine.field=value"]).assert_success();
    latest.load(&upserts(rows(&[(3, 1), (4, 1)])));
    nested.load(&[upsert(row(1, "a", 1))]);
    event_time.load(&upserts(flagged(&[(2, 16), (4, 19)])));
    flag_last_row(changelog);
    changelog.load(&upserts(flagged(&[(2, 12)])));
    let mut emptied = row(1, "a", 1);
    ["maps", "lists", "ones", "deep", "grid", "long"].into_iter().for_each(|name| emptied[name] = Value::Null);
    let changed = [
        rows(&[(1, 20), (2, 6), (3, 1), (4, 1)]),
        flagged(&[(2, 16), (3, 10), (4, 20), (5, 10)]),
        flagged(&[(2, 12), (3, 10)]),
        vec![emptied, nested_row(2, 10)],
    ];
    for ((lake, by_spark), changed) in lakes.iter().zip(run(Hudi::V0_15, &reads)).zip(&changed) {
        assert_same(by_spark, changed, "Spark after our writes");
        assert_same(lake.rows(), changed, "read after our writes");
    }

    for (lake, changed) in [(latest, &changed[0]), (changelog, &changed[2])] {
        lake.add(&[delete(row(9, "a", 1))]);
        lake.run_with(&["compaction.delta_commits=1", "compaction.mode=synchronous"]).assert_success();
        assert_eq!(lake.instants(".commit").len(), 1);
        assert_same(lake.rows(), changed, "read after our compaction");
    }
    // Hudi 0.15 could not read such a row from a log.
    latest.add(&[upsert(json!({"id": 1, "day": "a", "value": null}))]);
    latest.run_once().assert_error(&["column `value`", "the ordering value is null"]);
}

/// A table whose last log is of a write that began before its compaction was planned, and completed afterwards.
fn table_with_a_write_across_a_plan() -> Lake {
    let sink = "hoodie.write.table.version: 9, hoodie.bucket.index.num.buckets: 1, compaction.delta_commits: 0";
    let lake = Lake::from_files("debezium-json", "", &format!("{sink}, {BY_DAY}"));
    lake.load(&upserts(rows(&[(1, 1)])));
    lake.add(&upserts(rows(&[(1, 2)])));
    lake.run_with(&["compaction.delta_commits=2", "compaction.mode=synchronous"]).assert_success();
    lake.load(&upserts(rows(&[(1, 3), (2, 3)])));
    let [write, plan] = [".deltacommit", ".commit"].map(|suffix| lake.instants(suffix).pop().unwrap());
    // Just after the first write began, where no other instant can be.
    let earlier = (lake.instants(".deltacommit")[0].parse::<u64>().unwrap() + 1).to_string();
    assert!(earlier < plan);
    for (path, content) in lake.files().into_iter().filter(|(path, _)| path.contains(&write)) {
        fs::remove_file(lake.table().join(&path)).unwrap();
        lake.write(&format!("table/{}", path.replace(&write, &earlier)), with_instant(&content, &write, &earlier));
    }
    (10..14).for_each(|id| drop(lake.load(&[upsert(row(id, "b", 1))])));
    lake
}

#[test]
#[ignore = "needs Spark"]
fn we_read_the_logs_of_hudi_1_2_and_it_indexes_our_base_files() {
    let event_time = new_lake();
    let archived = table_with_a_write_across_a_plan();
    let archives = [
        ("hoodie.metadata.enable", "false"),
        ("hoodie.compact.inline", "false"),
        ("hoodie.compact.inline.max.delta.commits", "1"),
        ("hoodie.clean.commits.retained", "1"),
        ("hoodie.keep.min.commits", "2"),
        ("hoodie.keep.max.commits", "3"),
        ("hoodie.commits.archival.batch", "1"),
        ("hoodie.datasource.write.operation", "upsert"),
    ];
    let columns = "columns: {price: 'decimal(9,2)', born: date, seen: timestamp_ltz(6), share: float}";
    let indexed = Lake::from_files("json", columns, &format!("hoodie.write.table.version: 9, {BY_DAY}"));
    let typed_row = |id: i64, day: &str| {
        json!({
            "id": id, "day": day, "price": format!("-{id}.50"), "born": format!("2026-01-0{id}"), "is_odd": id % 2 == 1,
            "seen": format!("2026-01-0{id}T00:00:00Z"), "share": id as f64 / 4.0, "weight": id as f64 + 0.5,
            "note": format!("{}{id}", "é".repeat(100)),
        })
    };
    // Keys 1 and 5 share a bucket, so each column has two values in their file.
    indexed.load(&[typed_row(1, "a"), typed_row(5, "a"), typed_row(2, "b")]);
    let filters = [
        "_hoodie_record_key = '1'",
        "_hoodie_partition_path = 'a' and id = 1",
        "_hoodie_commit_time > '2' and _hoodie_commit_seqno > '2' and _hoodie_file_name > '0' and id = 1",
        "price = -1.50 and born = date'2026-01-01' and is_odd and seen < timestamp'2026-01-02'",
        "share < 0.3",
        "weight = 1.5",
        &format!("note = '{}1'", "é".repeat(100)),
    ];
    let found = filters.map(|filter| format!("select \"{filter}\" filter, count(*) count from indexed where {filter}"));
    let path = indexed.table().display().to_string();
    let mut steps = vec![
        Step::write(archived.table(), SCHEMA, &[row(14, "b", 1)]).options(&archives),
        // With its default settings, Spark's first write builds the column index.
        Step::sql(&format!("create table indexed using hudi location '{path}'")),
        Step::sql("update indexed set weight = 9 where id = 2"),
    ];
    steps.extend(late_changes(&event_time, &[]));
    let lakes = [&event_time, &archived];
    let reads = lakes.map(|lake| Step::read(lake.table()));
    let counts = Step::sql(&found.join(" union all "));
    let mut by_spark = run(Hudi::V1_2, &[&steps[..], &reads, &[counts]].concat()).split_off(steps.len());

    assert!(indexed.table().join(".hoodie/metadata/column_stats").exists());
    let counts = by_spark.pop().unwrap();
    assert!(counts.len() == filters.len() && counts.iter().all(|found| found["count"] == 1), "{counts:?}");
    assert!(archived.instants(".commit").is_empty(), "Spark has archived the compaction and the write across it");
    let expected = [
        flagged(&[(4, 20), (1, 10), (5, 10)]),
        [rows(&[(1, 3), (2, 3)]), (10..15).map(|id| row(id, "b", 1)).collect()].concat(),
    ];
    for ((lake, by_spark), expected) in lakes.iter().zip(by_spark).zip(&expected) {
        assert_same(by_spark, expected, "Spark");
        assert_same(lake.rows(), expected, "read");
    }
    archived.add(&upserts(rows(&[(2, 3)])));
    archived.run_with(&["compaction.delta_commits=1", "compaction.mode=synchronous"]).assert_success();
    assert_same(archived.rows(), &expected[1], "read after our compaction");
}

fn table_with_a_log() -> Lake {
    let lake = Lake::from_files("debezium-json", "", "hoodie.bucket.index.num.buckets: 1");
    lake.load(&upserts(rows(&[(1, 1), (2, 1)])));
    lake.load(&[upsert(row(1, "a", 2)), delete(row(2, "a", 2))]);
    lake
}

#[test]
fn a_committed_log_that_is_cut_short_is_an_error() {
    let lake = table_with_a_log();
    let path = log_files(&lake).pop().unwrap();
    let whole = &lake.files()[&path];
    for length in [3, 20, whole.len() / 3, whole.len() - 1] {
        lake.write(&format!("table/{path}"), &whole[..length]);
        lake.run("read", &[]).assert_error(&[&path, "is damaged or cut short", "restore the file"]);
    }
    lake.write(&format!("table/{path}"), whole);
    assert_eq!(lake.rows(), rows(&[(1, 2)]));
}

#[test]
fn read_refuses_a_table_whose_rows_it_cannot_work_out() {
    let lake = table_with_a_log();
    lake.add(&[upsert(row(3, "a", 1))]);
    let properties = &lake.files()[".hoodie/hoodie.properties"];
    for (addition, cause) in [
        ("hoodie.compaction.payload.class=org.apache.hudi.common.model.AWSDmsAvroPayload", "a custom payload class"),
        ("hoodie.table.partial.update.mode=IGNORE_DEFAULTS", "partial updates"),
        ("hoodie.record.merge.property.hoodie.payload.delete.field=op", "a delete marker of its own"),
        ("hoodie.table.ordering.fields=day,value\nhoodie.record.merge.mode=EVENT_TIME_ORDERING", "several ordering"),
        ("hoodie.datasource.write.drop.partition.columns=true", "files without the partition columns"),
    ] {
        lake.write("table/.hoodie/hoodie.properties", [properties, addition.as_bytes()].concat());
        lake.run("read", &[]).assert_error(&[cause]);
        lake.run_once().assert_error(&[cause]);
    }
}
