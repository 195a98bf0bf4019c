//! Hudi's seven operations, and the write modes of a batch load.

use std::fs;

use serde_json::{Value, json};

use super::{BY_DAY, row};
use crate::support::{lake::Lake, process::Signal, rows::lines};

const OPERATION: &str = "hoodie.datasource.write.operation";

/// Runs `check` on a table of each type that holds rows 1 and 2 in the partition `a`, and 3 in `b`.
fn on_each_type(input: &[Value], check: impl Fn(&Lake)) {
    for table in ["table.type: MERGE_ON_READ", "table.type: COPY_ON_WRITE, index.type: BLOOM"] {
        let lake = Lake::from_files("json", "", &format!("{BY_DAY}, {table}"));
        lake.load(&[row(1, "a", 0), row(2, "a", 0), row(3, "b", 0)]);
        fs::remove_file(lake.path("t/1.jsonl")).unwrap();
        lake.add(input);
        check(&lake);
    }
}

#[track_caller]
fn assert_outcome(settings: &[&str], input: &[Value], expected: &[Value]) {
    on_each_type(input, |lake| {
        for _ in 0..2 {
            lake.run_with(settings).assert_success();
            assert_eq!(lake.rows(), expected, "{settings:?}");
        }
    });
}

#[test]
fn a_batch_load_inserts_and_stops_at_a_key_that_exists() {
    on_each_type(&[row(4, "a", 1), row(3, "a", 1), row(5, "a", 1)], |lake| {
        lake.run_once().assert_error(&["2.jsonl, line 2", "the key \"3\" exists already", "dup.policy"]);
        assert_eq!(lake.rows(), [row(1, "a", 0), row(2, "a", 0), row(3, "b", 0), row(4, "a", 1)]);
    });
    on_each_type(&[row(4, "a", 1), row(4, "a", 2)], |lake| lake.run_once().assert_error(&["line 2", "exists already"]));
}

#[test]
fn the_operations_on_rows() {
    let input = [row(1, "a", 1), row(4, "a", 1), row(4, "a", 2)];
    let old = [row(1, "a", 0), row(2, "a", 0), row(3, "b", 0)];
    assert_outcome(&[&format!("{OPERATION}=upsert")], &input, &[&input[..1], &old[1..], &input[2..]].concat());
    assert_outcome(&["hoodie.insert.dup.policy=DROP"], &input, &[&old[..], &input[1..2]].concat());
    let both = [&old[..1], &input[..1], &old[1..], &input[1..]].concat();
    assert_outcome(&["hoodie.insert.dup.policy=NONE"], &input, &both);
    assert_outcome(&[&format!("{OPERATION}=bulk_insert")], &input, &both);
    assert_outcome(
        &[&format!("{OPERATION}=delete")],
        &[json!({"id": 1}), json!({"id": 3}), json!({"id": 9})],
        &old[1..2],
    );
}

#[test]
fn the_operations_and_modes_that_replace() {
    let input = [row(7, "a", 1)];
    let kept = row(3, "b", 0);
    assert_outcome(&[&format!("{OPERATION}=insert_overwrite")], &input, &[kept.clone(), input[0].clone()]);
    assert_outcome(&["write-mode=INSERT_OVERWRITE"], &input, &[kept.clone(), input[0].clone()]);
    assert_outcome(&[&format!("{OPERATION}=insert_overwrite_table")], &input, &input);
    assert_outcome(&["write-mode=TRUNCATE+LOAD"], &input, &input);
    on_each_type(&[], |lake| {
        // A file without a byte is a failed export, and one with an empty array an empty load.
        for (content, left) in [("", &[1, 2, 3][..]), ("[]", &[3])] {
            lake.write("t/2.jsonl", content);
            lake.run_with(&["write-mode=TRUNCATE+LOAD", "partition=day=a"]).assert_success();
            assert_eq!(lake.ids(), left);
        }
    });
    assert_outcome(
        &["write-mode=INSERT_OVERWRITE", "partition=day=a"],
        &[json!({"id": 7, "value": 1})],
        &[kept, input[0].clone()],
    );
}

#[test]
fn an_overwrite_stops_at_a_key_that_a_partition_which_stays_has_too() {
    const OVERWRITE: &str = "write-mode=INSERT_OVERWRITE";
    let moved = row(3, "a", 1);
    let stops = |lake: &Lake| {
        lake.run_with(&[OVERWRITE]).assert_error(&["the key \"3\"", "the partition \"b\"", "key-scope: partition"]);
        assert_eq!(lake.ids(), [1, 2, 3]);
    };
    on_each_type(std::slice::from_ref(&moved), |lake| {
        stops(lake);
        lake.run_with(&[OVERWRITE, "key-scope=partition"]).assert_success();
        assert_eq!(lake.rows(), [moved.clone(), row(3, "b", 0)]);
        lake.run_with(&["key-scope=table"]).assert_error(&["the table has partition"]);
    });
    on_each_type(std::slice::from_ref(&moved), |lake| {
        stops(lake);
        lake.add(&[row(4, "b", 1)]);
        lake.run_with(&[OVERWRITE]).assert_success();
        assert_eq!(lake.rows(), [moved.clone(), row(4, "b", 1)]);
    });
}

/// A table in which keys with duplicates have been changed, and its rows.
pub(super) fn table_with_changed_duplicates() -> (Lake, Vec<Value>) {
    let lake = Lake::from_files("json", "", "hoodie.bucket.index.num.buckets: 1, compaction.delta_commits: 0");
    let load = |operation: &str, rows: &[Value]| {
        lake.add(rows);
        lake.run_with(&[&format!("{OPERATION}={operation}")]).assert_success();
        lake.data_files().iter().filter(|name| name.contains(".log.")).count()
    };
    load("upsert", &[1, 2, 3].map(|id| row(id, "a", 0)));
    load("bulk_insert", &[1, 2].map(|id| row(id, "a", 1)));
    assert_eq!(load("upsert", &[row(3, "a", 2)]), 1, "a key without duplicates goes to a log");
    assert_eq!(load("upsert", &[row(1, "a", 2)]), 1);
    assert_eq!(load("delete", &[json!({"id": 2})]), 1);
    assert_eq!(load("upsert", &[row(1, "a", 3)]), 2, "the key has no duplicates any more");
    (lake, vec![row(1, "a", 3), row(3, "a", 2)])
}

#[test]
fn a_change_to_a_key_with_duplicates_goes_to_a_new_base_file() {
    let (lake, expected) = table_with_changed_duplicates();
    assert_eq!(lake.rows(), expected);
}

#[test]
fn compact_spares_later_runs_the_search_for_duplicates_only_if_there_are_none_and_no_job_writes() {
    let lake = Lake::from_files("json", "", "hoodie.bucket.index.num.buckets: 1, compaction.delta_commits: 0");
    let load = |operation: &str, id: i64| {
        lake.add(&[row(id, "a", 0)]);
        lake.run_with(&[&format!("{OPERATION}={operation}")]).assert_success();
    };
    let path = lake.table().join(".hoodie/hoodie.properties");
    let has_property = || fs::read_to_string(&path).unwrap().contains("anabranch.unique-keys");
    let compact = || lake.run("compact", &["--planned-only"]).assert_success().stdout;
    load("upsert", 1);
    // The first release did not write the property.
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("anabranch.unique-keys=true\n", "")).unwrap();
    lake.add(&[row(2, "a", 0)]);
    let mut running = lake.spawn(&["--set=sinks.lake.commit-interval=50ms"]);
    running.wait_until("the second row", || lake.ids() == [1, 2]);
    assert!(compact().contains("stop the job") && !has_property());
    running.stop(Signal::TERM);

    assert!(compact().contains("no base file has a key twice"));
    load("upsert", 1);
    assert!(has_property() && compact().ends_with("nothing to do\n"));

    load("bulk_insert", 1);
    assert!(compact().contains("has a key more than once") && !has_property());
    assert_eq!(lake.ids(), [1, 1, 2]);
}

#[test]
fn delete_partitions_needs_no_key_and_leaves_the_usual_jobs_position() {
    for key in ["[]", "id"] {
        let sink = "hoodie.datasource.write.partitionpath.field: month, hoodie.datasource.write.precombine.field: id";
        let lake = Lake::from_files("json", "", sink);
        lake.load(&[1, 2, 3].map(|id| json!({"id": id, "month": id})));
        let drop = |input: &str, settings: &[&str]| {
            lake.write("drop.json", input);
            let sets = [format!("--set=tables.t.key={key}"), format!("--set=sinks.lake.{OPERATION}=delete_partitions")];
            lake.run("run", &[&["--once", "--set=source.path=./drop.json", &sets[0], &sets[1]], settings].concat())
        };
        drop(r#"{"moth": 1}"#, &[]).assert_error(&["column `month`", "needs a value"]);
        drop(r#"{"month": 1}"#, &[]).assert_success();
        drop("[]", &["--set=sinks.lake.partition=month=02"]).assert_success();
        lake.load(&[json!({"id": 4, "month": 1})]);
        assert_eq!(lake.ids(), [3, 4]);
    }
}

#[test]
fn a_failed_overwrite_leaves_the_old_data() {
    let many: Vec<_> = (10..60_000).map(|id| row(id, "a", id)).collect();
    let lake = Lake::from_files("json", "", BY_DAY);
    lake.load(&[row(1, "a", 0)]);
    let before = lake.data_files();
    let overwrite = [
        "--once",
        "--set=memory-limit=64mb",
        "--set=sinks.lake.write-mode=INSERT_OVERWRITE",
        "--set=sinks.lake.partition=day=a",
    ];
    for (last_line, cause) in [("{".to_owned(), "malformed"), (row(2, "b", 0).to_string(), "outside `partition`")] {
        lake.write("t/2.jsonl", lines(&many) + &last_line + "\n");
        lake.run("run", &overwrite).assert_error(&["line 59991", cause]);
        assert_eq!(lake.ids(), [1]);
    }
    assert!(lake.run("run", &overwrite[1..]).assert_code(2).stderr.contains("needs `--once`"));
    fs::remove_file(lake.path("t/2.jsonl")).unwrap();
    lake.run_once().assert_success();
    assert_eq!(lake.instants(".rollback").len(), 2);
    assert_eq!(lake.data_files(), before);
}
