//! Folders such as `day=2024-03-01`.

use std::sync::Arc;

use arrow_array::Int64Array;
use serde_json::{Value, json};

use super::parquet_of;
use crate::support::{job::Job, lake::Lake, rows::ids};

const FORMATS: [&str; 4] = ["parquet", "csv", "json", "debezium-json"];

/// A file with one row, which has only this id.
fn file(format: &str, id: i64) -> Vec<u8> {
    match format {
        "parquet" => parquet_of([("id", Arc::new(Int64Array::from(vec![id])) as _)]),
        "csv" => format!("id\n{id}\n").into(),
        "json" => json!({"id": id}).to_string().into(),
        _ => json!({"op": "c", "after": {"id": id}, "source": {"table": "t"}}).to_string().into(),
    }
}

fn by_text(mut rows: Vec<Value>) -> Vec<Value> {
    rows.sort_by_key(|row| (row["id"].as_i64(), row["day"].to_string()));
    rows
}

#[test]
fn folders_give_columns_that_serve_as_any_other_in_every_format() {
    for format in FORMATS {
        let table = "key: [day, id], columns: {id: bigint, day: date, _n: int}, exclude: [secret], rename: {_n: n}";
        let lake = Lake::from_files(format, table, "hoodie.datasource.write.partitionpath.field: day");
        lake.write("t/day=2024-03-01/_n=07/city=a%2Fb%3D%25 é/secret=x/part-0", file(format, 1));
        lake.write("t/day=2024-03-02/_n=__HIVE_DEFAULT_PARTITION__/city=007/secret=y/part-0", file(format, 1));
        lake.run_once().assert_success();
        // The sink's table gives the type as well.
        lake.write("t/day=2024-03-02/_n=9/city=100%/secret=z/part-0", file(format, 2));
        let config = std::fs::read_to_string(lake.path("job.yaml")).unwrap();
        lake.write("job.yaml", config.replace(", _n: int", ""));
        lake.run_once().assert_success();
        let expected = [
            json!({"id": 1, "day": "2024-03-01", "n": 7, "city": "a/b=% é"}),
            json!({"id": 1, "day": "2024-03-02", "n": null, "city": "007"}),
            json!({"id": 2, "day": "2024-03-02", "n": 9, "city": "100%"}),
        ];
        assert_eq!(by_text(lake.rows()), expected, "{format}");
        assert!(lake.path("table/2024-03-01").is_dir());
        lake.run("verify", &[]).assert_success();
    }
}

#[test]
fn folders_count_within_the_path_and_at_its_end() {
    for path in ["env=prod/in", "env=prod/in/y=2024", "env=prod/in/y=*/m=3/*", "env=prod/in/y=2024/m=3/a.json"] {
        let lake = Lake::new(&format!("type: file, path: './{path}', format: json"), "", "");
        lake.write("env=prod/in/y=2024/m=3/a.json", file("json", 1));
        lake.run_once().assert_success();
        assert_eq!(lake.rows(), [json!({"id": 1, "y": "2024", "m": "3"})], "{path}");
    }
}

#[test]
fn a_rows_own_value_goes_before_its_folders() {
    let lake = Lake::from_files("json", "", "");
    lake.write("t/at=10/a", "{\"id\":1,\"at\":1015}\n{\"id\":2}\n");
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "at": 1015}), json!({"id": 2, "at": 10})]);
}

#[test]
fn a_rows_own_null_stays_null() {
    for format in FORMATS {
        let lake = Lake::from_files(format, "columns: {id: bigint, year: bigint}", "");
        // The second folder's value would not even fit.
        for (id, folder, year) in [(1, "2024", None), (2, "2024", Some(1999)), (3, "2024", None), (4, "x", None)] {
            let row = json!({"id": id, "year": year});
            let content = match format {
                "parquet" => {
                    let column = |value: Option<i64>| Arc::new(Int64Array::from(vec![value])) as _;
                    parquet_of([("id", column(Some(id))), ("year", column(year))])
                }
                "csv" => format!("id,year\n{id},{}\n", year.map(|year| year.to_string()).unwrap_or_default()).into(),
                "json" => row.to_string().into(),
                _ => json!({"op": "c", "after": row, "source": {"table": "t"}}).to_string().into(),
            };
            lake.write(&format!("t/year={folder}/{id}"), content);
        }
        lake.write("t/year=2025/5", file(format, 5));
        lake.write("t/year=/6", file(format, 6));
        lake.run_once().assert_success();
        let years = Value::from_iter(lake.rows().iter().map(|row| row["year"].clone()));
        assert_eq!(years, json!([null, 1999, null, null, 2025, null]), "{format}");
    }
}

#[test]
fn a_field_outside_the_row_does_not_keep_a_folders_value_out() {
    let lake = Lake::from_files("debezium-json", "", "");
    lake.write("t/table=a/part-0", file("debezium-json", 1));
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "table": "a"})]);
}

#[test]
fn a_file_that_moves_to_another_partition_is_loaded_again() {
    let lake = Lake::from_files("json", "", "hoodie.datasource.write.operation: upsert");
    lake.write("t/state=new/a", file("json", 1));
    lake.run_once().assert_success();
    std::fs::rename(lake.path("t/state=new"), lake.path("t/state=old")).unwrap();
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "state": "old"})]);
}

#[test]
fn a_value_that_does_not_fit_makes_bad_records_that_a_replay_completes() {
    for format in ["parquet", "csv"] {
        let lake = Lake::from_files(format, "columns: {id: bigint, n: tinyint}", "");
        lake.write("t/n=1/a", file(format, 1));
        lake.write("t/n=300/a", file(format, 2));
        lake.run_once().assert_error(&["n=300/a", "column `n`, from its folder", "does not fit"]);
        let sets = ["--set=state=./state", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"];
        lake.run("run", &[&sets[..], &["--once"]].concat()).assert_success();
        assert_eq!(lake.ids(), [1]);
        lake.run("dead-letters replay", &[&sets[..], &["--set=tables.t.columns.n=int"]].concat()).assert_success();
        assert_eq!(lake.rows(), [json!({"id": 1, "n": 1}), json!({"id": 2, "n": 300})]);
    }
    let lake = Lake::from_files("json", "key: [id, day]", "");
    lake.write("t/day=__HIVE_DEFAULT_PARTITION__/a", file("json", 1));
    lake.run_once().assert_error(&["column `day`", "the key is null"]);
}

#[test]
fn partitions_feed_the_table_that_their_folder_is_named_after() {
    let job = Job::new(
        "source: {type: file, path: ./in, format: parquet}\ntables: {orders: {key: id}, items: {key: id}}\n\
         sinks: {lake: {type: hudi, path: './lake/${table}'}}",
    );
    job.write("in/orders/day=1/hour=2/part-0.parquet", file("parquet", 1));
    job.write("in/items/day=1/part-0.parquet", file("parquet", 2));
    job.run_once().assert_success();
    assert_eq!([ids(job.read("lake", "orders")), ids(job.read("lake", "items"))], [[1], [2]]);
}
