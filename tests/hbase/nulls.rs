//! The string `null` and empty bytes, which have the bytes of null in Flink's format.

use std::fs;

use serde_json::{Value, json};

use super::{CREATING, Serving, Way, on_both_transports};
use crate::support::rows::upsert;

on_both_transports!(a_new_table_tells_every_value_from_null);

const TABLE: &str = "key: [id], columns: {id: tinyint, b: bytes, s: string}";
const ESCAPED: [&str; 4] = ["01 d:b ", "01 d:s 6e756c6c", "02 d:b efbfbf", "02 d:s 6e756c6cefbfbf"];
const AS_FLINK: [&str; 4] = ["01 d:b ", "01 d:s 6e756c6c", "02 d:b ", "02 d:s 6e756c6c"];

fn rows() -> [Value; 2] {
    [json!({"id": 1, "b": null, "s": null}), json!({"id": 2, "b": "", "s": "null"})]
}

#[track_caller]
fn assert_exact(job: &Serving) {
    assert_eq!(job.table.lines(), ESCAPED);
    assert_eq!(job.read("s", "t"), rows());
    job.run("verify", &[]).assert_success();
}

fn a_new_table_tells_every_value_from_null(way: &Way) {
    let job = way.job(TABLE, "family: d");
    job.run("create", &[]).assert_success();
    job.load(&rows().map(upsert));
    assert_exact(&job);
    job.run_with("escape-null-lookalikes=false").assert_error(&["`escape-null-lookalikes: true`", "cannot change"]);
    job.table.run("put 02 d:s 6e756c6c");
    assert!(job.run("verify", &[]).assert_code(3).stdout.contains(r#"differs {"id":2} in s"#));
    if way.is_native() {
        // The table itself says that it escapes.
        fs::remove_dir_all(job.path("state")).unwrap();
        assert_eq!(job.read("s", "t")[1]["b"], "");
    }
}

#[test]
#[ignore = "needs HBase"]
fn a_new_table_with_flinks_options_has_flinks_bytes() {
    for option in ["connector: hbase-2.2", "null-string-literal: 'null'"] {
        let job = Way::native().job(TABLE, &format!("{CREATING}, {option}"));
        job.load(&rows().map(upsert));
        assert_eq!(job.table.lines(), AS_FLINK, "{option}");
        job.run("verify", &[]).assert_success();
    }
}

#[test]
#[ignore = "needs HBase"]
fn an_existing_table_stops_at_such_a_value_until_the_config_decides() {
    let job = Way::native().job(TABLE, "family: d");
    job.table.run("create d");
    job.add(&rows().map(upsert));
    job.run_once().assert_error(&["line 2", "a value of `b` is empty", "escape-null-lookalikes"]);
    assert_eq!(job.table.lines(), AS_FLINK[..2]);
    job.run_with("escape-null-lookalikes=false").assert_success();
    assert_eq!(job.table.lines(), AS_FLINK);

    // So a table may be that was written before there were escapes.
    job.downgrade_record();
    assert!(job.run("verify", &[]).assert_code(3).stdout.contains(r#"differs {"id":2}"#));
    job.configure(TABLE, "family: d, escape-null-lookalikes: true");
    job.run("verify", &["--repair"]).assert_success();
    assert_exact(&job);
}
