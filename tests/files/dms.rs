//! The files of AWS DMS, laid out as its user guide describes them.

use std::{
    fs::{self, File},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use arrow_array::{ArrayRef, Int64Array, StringArray};
use serde_json::{Value, json};

use super::{parquet_of, read_again};
use crate::support::{job::Job, lake::Lake, process::Signal, rows::sorted};

/// Each row is its `Op`, which is empty in a load without one, its id and its value.
type Rows<'a> = &'a [(&'a str, i64, &'a str)];

/// `form` is `parquet`, `header` or `bare`.
fn file(form: &str, rows: Rows<'_>) -> Vec<u8> {
    let has_op = !rows[0].0.is_empty();
    if form == "parquet" {
        let columns: [(_, ArrayRef); 3] = [
            ("Op", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.0)))),
            ("id", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))),
            ("v", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.2)))),
        ];
        return parquet_of(columns.into_iter().skip(usize::from(!has_op)));
    }
    let line = |op: &str, rest: &str| if has_op { format!("{op},{rest}\n") } else { format!("{rest}\n") };
    let header = if form == "header" { line("Op", "id,v") } else { String::new() };
    (header + &rows.iter().map(|(op, id, v)| line(op, &format!("{id},{v}"))).collect::<String>()).into()
}

fn source(form: &str, columns: &str) -> String {
    let format = match form {
        "parquet" => "dms-parquet".into(),
        "header" => "dms-csv".into(),
        _ => format!("dms-csv, dms.columns: {columns}"),
    };
    format!("type: file, path: ./in, monitor-interval: 20ms, format: {format}")
}

fn lake(form: &str, table: &str) -> Lake {
    Lake::new(&source(form, "{t: [id, v]}"), &format!("columns: {{id: bigint}}, {table}"), "commit-rows: 1")
}

fn two_tables(form: &str) -> Job {
    Job::new(&format!(
        "source: {{{}}}\ntables: {{a: {{key: id, columns: {{id: bigint}}}}, b: {{key: id, columns: {{id: bigint}}}}}}\n\
         sinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}",
        source(form, "{a: [id, v], b: [id, v]}")
    ))
}

fn rows(rows: &[(i64, &str)]) -> Vec<Value> {
    rows.iter().map(|(id, v)| json!({"id": id, "v": v})).collect()
}

#[test]
fn a_load_and_its_changes_are_applied_in_order_with_their_deletes() {
    for (form, load_op) in [("parquet", ""), ("parquet", "I"), ("header", ""), ("bare", ""), ("bare", "I")] {
        // `Op` counts although the table does not take it in.
        let lake = lake(form, if load_op.is_empty() { "" } else { "include: [v]" });
        let write = |name: &str, rows: Rows<'_>| lake.write(&format!("in/shop/t/{name}"), file(form, rows));
        write("LOAD00000009", &[(load_op, 1, "a"), (load_op, 2, "b")]);
        write("LOAD0000000A", &[(load_op, 3, "c"), (load_op, 4, "d")]);
        write("31/01/2024/20240131-235900000", &[("U", 1, "a1"), ("D", 2, "b"), ("D", 3, "c"), ("I", 3, "c1")]);
        write("01/02/2024/20240201-000100000", &[("U", 1, "a2"), ("I", 5, "e")]);
        lake.write("in/shop/other/LOAD00000001", file(form, &[(load_op, 9, "z")]));
        assert!(lake.run_once().assert_success().stderr.contains("no table is named `shop.other`"));
        assert_eq!(lake.rows(), rows(&[(1, "a2"), (3, "c1"), (4, "d"), (5, "e")]), "{form}");

        let mut job = lake.spawn(&[]);
        lake.write_at_once("in/shop/t/20240202-000100000", file(form, &[("D", 4, "")]));
        job.wait_until("the delete", || lake.ids() == [1, 3, 5]);
        job.stop(Signal::TERM).assert_success();
        let report = lake.run("verify", &[]).assert_success().stdout;
        assert!(!report.contains("not judged"), "{report}");
    }
}

#[test]
fn csv_has_the_nulls_quotes_and_timestamp_column_of_dms() {
    let load = "2024-03-01 10:00:00.000001,1,,NULL,\"\",\"NULL\",\"a,\"\"b\"\"\n\"\n";
    let expected = |empty: Value, word: Value| {
        [
            json!({"at": "2024-03-01T10:00:00.000001", "id": 1, "a": empty, "b": word, "c": "", "d": "NULL", "e": "a,\"b\"\n"}),
        ]
    };
    for (literal, expected) in [
        ("", expected(Value::Null, Value::Null)),
        ("csv.null-literal: 'NULL'", expected(json!(""), Value::Null)),
        ("csv.null-literal: ''", expected(Value::Null, json!("NULL"))),
    ] {
        let source = format!("{}, {literal}", source("bare", "{t: [at, id, a, b, c, d, e]}"));
        let lake = Lake::new(&source, "columns: {id: int, at: timestamp(6), a: string, b: string}", "");
        lake.write("in/LOAD00000001.csv", format!("{load}2024-03-01 10:00:00.000002,2,,,,,\n"));
        lake.write("in/20240301-101500123.csv", "D,2024-03-01 10:14:00.000000,2,,,,,\n");
        lake.run_once().assert_success();
        assert_eq!(lake.rows(), expected, "{literal}");
    }
}

#[test]
fn changes_in_transaction_order_go_to_the_tables_that_they_name() {
    let job = two_tables("bare");
    job.write("in/shop/a/LOAD00000001.csv", "1,a\n2,b\n");
    job.write("in/changes/CDC_TXN-20240301-101500123.csv", "D,a,shop,1,a\nI,other,shop,7\nU,a,shop,2,b1\n");
    job.run_once().assert_success();
    // Its load ends while the changes of other tables flow.
    job.write("in/shop/b/LOAD00000001.csv", "1,x\n");
    job.write("in/changes/CDC_TXN-20240301-101600123.csv", "U,b,shop,1,x1\nI,a,shop,3,c\n");
    job.run_once().assert_success();
    assert_eq!(sorted(job.read("lake", "a")), rows(&[(2, "b1"), (3, "c")]));
    assert_eq!(job.read("lake", "b"), rows(&[(1, "x1")]));
    job.run("verify", &[]).assert_success();
    job.write("in/shop/b/LOAD00000002.csv", "2,y\n");
    job.run_once().assert_error(&["LOAD00000002.csv belongs before", "101600123"]);
}

#[test]
fn a_file_that_comes_too_late_or_a_new_load_stops_the_table_until_it_is_read_again() {
    for form in ["parquet", "bare"] {
        let lake = lake(form, "");
        let write = |name: &str, rows: Rows<'_>| lake.write(&format!("in/{name}"), file(form, rows));
        write("20240301-110000000", &[("U", 1, "a2"), ("D", 2, "b")]);
        lake.run_once().assert_success();
        write("LOAD00000001", &[("", 1, "a"), ("", 2, "b"), ("", 3, "c")]);
        lake.run_once().assert_error(&["LOAD00000001 belongs before", "20240301-110000000", "seek"]);
        assert_eq!(lake.rows(), rows(&[(1, "a2")]));
        read_again(&lake);
        assert_eq!(lake.rows(), rows(&[(1, "a2"), (3, "c")]));

        write("20240301-100000000", &[("U", 1, "a1")]);
        lake.run_once().assert_error(&["20240301-100000000 belongs before"]);

        fs::remove_dir_all(lake.path("in")).unwrap();
        write("LOAD00000001", &[("", 1, "a3")]);
        lake.run_once().assert_error(&["LOAD00000001 has changed", "loaded anew"]);
        read_again(&lake);
        assert_eq!(lake.rows(), rows(&[(1, "a3")]));
    }
}

#[test]
fn a_new_load_is_noticed_although_its_file_is_the_same_or_empty() {
    let lake = lake("bare", "");
    let load = "in/LOAD00000001.csv";
    let changes = "in/20240301-101500123.csv";
    lake.write(load, "1,a\n2,b\n");
    lake.write(changes, "D,1,a\nU,2,c\n");
    lake.run_once().assert_success();
    // Neither a copy nor the expiry of old changes is a new load.
    lake.write(load, "1,a\n2,b\n");
    lake.run_once().assert_success();
    fs::remove_file(lake.path(changes)).unwrap();
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), rows(&[(2, "c")]));

    lake.write(load, "1,a\n2,b\n");
    lake.run_once().assert_error(&["LOAD00000001.csv was written again", "101500123.csv is gone"]);
    read_again(&lake);
    assert_eq!(lake.rows(), rows(&[(1, "a"), (2, "b")]));

    lake.write(load, "");
    lake.write("in/20240302-101500123.csv", "I,3,d\n");
    lake.run_once().assert_error(&["LOAD00000001.csv has changed", "loaded anew"]);
    read_again(&lake);
    assert_eq!(lake.rows(), rows(&[(3, "d")]));
}

#[test]
fn a_value_that_is_spelled_as_the_key_makes_no_header() {
    let lake = lake("bare", "");
    lake.write("in/LOAD00000001.csv", "1,id\n2,b\n");
    lake.write("in/LOAD00000002.csv", "ID,V\n3,c\n");
    lake.write("in/20240301-101500123.csv", "U,2,ID\n");
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), rows(&[(1, "id"), (2, "ID"), (3, "c")]));
}

#[test]
fn a_table_whose_folder_is_in_another_letter_case_stops_alone() {
    let job = two_tables("bare");
    job.write("in/SHOP/A/LOAD00000001.csv", "1,a\n");
    job.write("in/SHOP/b/LOAD00000001.csv", "1,b\n");
    job.run_once().assert_error(&["another letter case", "`from: SHOP.A`"]);
    assert_eq!(job.read("lake", "b"), rows(&[(1, "b")]));
    job.run("run", &["--once", "--set=tables.a.from=SHOP.A"]).assert_success();
    assert_eq!(job.read("lake", "a"), rows(&[(1, "a")]));
}

#[test]
fn changes_that_an_earlier_load_has_left_are_not_applied_to_a_new_one() {
    let lake = lake("header", "");
    let stale = "in/20240301-100000000.csv";
    lake.write(stale, file("header", &[("U", 1, "old")]));
    File::open(lake.path(stale)).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(1_709_287_200)).unwrap();
    lake.write("in/LOAD00000001.csv", file("header", &[("", 1, "new")]));
    lake.run_once().assert_error(&["20240301-100000000.csv was written before", "move it"]);
    fs::remove_file(lake.path(stale)).unwrap();
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), rows(&[(1, "new")]));
}

#[test]
fn a_table_with_two_folders_stops_alone() {
    let job = two_tables("parquet");
    for folder in ["shop/a", "hr/a", "shop/b"] {
        job.write(&format!("in/{folder}/LOAD00000001.parquet"), file("parquet", &[("", 1, folder)]));
    }
    job.run_once().assert_error(&["in/hr/a and", "in/shop/a match", "`from`"]);
    assert_eq!(job.read("lake", "b"), rows(&[(1, "shop/b")]));
    job.run("run", &["--once", "--set=tables.a.from=hr.a"]).assert_success();
    assert_eq!(job.read("lake", "a"), rows(&[(1, "hr/a")]));
}

#[test]
fn what_cannot_be_read_as_dms_wrote_it_is_refused() {
    for (form, name, content, parts) in [
        ("header", "LOAD00000001.csv", b"1,a\n".to_vec(), ["no header", "`dms.columns`"]),
        ("header", "LOAD00000001.csv", b"1,id\n".to_vec(), ["no header", "`dms.columns`"]),
        ("header", "20240301-1.csv", b"U,a,ID\n".to_vec(), ["no header", "`dms.columns`"]),
        ("bare", "LOAD00000001.csv", b"1,a,b\n".to_vec(), ["line 1", "does not start with I, U or D"]),
        ("bare", "20240301-1.csv", b"U,1\n".to_vec(), ["line 1", "do not fit the 2 fields"]),
        ("parquet", "20240301-1", file("parquet", &[("X", 1, "a")]), ["row 1", "not I, U or D"]),
        ("parquet", "20240301-1", file("parquet", &[("", 1, "a")]), ["no column `Op`", "format: parquet"]),
        ("parquet", "hr/x/LOAD00000001", file("parquet", &[("", 1, "a")]), ["feeds a table", "from: hr.x"]),
    ] {
        let lake = lake(form, "");
        lake.write(&format!("in/{name}"), content);
        lake.run_once().assert_error(&parts);
    }
}

#[test]
fn a_list_of_columns_that_cannot_be_right_is_a_config_error() {
    for (setting, cause) in [
        ("source.dms.columns.other=id", "no entry `other`"),
        ("source.dms.columns.t=id,id", "lists `id` twice"),
        ("tables.t.columns.v=bytes", "how it spells bytes"),
    ] {
        let refused = lake("bare", "").run("validate", &[&format!("--set={setting}")]).assert_code(2);
        assert!(format!("{refused:?}").contains(cause), "{refused:?}");
    }
}
