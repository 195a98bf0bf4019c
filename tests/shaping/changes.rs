//! Expressions that change after a table has rows.

use serde_json::json;

use super::{edit_config, event, sha256};
use crate::support::lake::Lake;

fn filled(table: &str) -> Lake {
    let lake = Lake::from_files("json", table, "hoodie.datasource.write.operation: upsert");
    lake.load(&[1, 2, 3].map(|id| json!({"id": id, "email": "a@x"})));
    lake
}

#[test]
fn a_changed_expression_stops_the_table_until_a_repair_has_written_its_rows_again() {
    let lake = filled("filter: id <> 1");
    edit_config(&lake, "filter: id <> 1", "filter: '(`id`<>1) -- the same'");
    lake.run_once().assert_success();

    edit_config(&lake, "filter: '(`id`<>1) -- the same'", "filter: id <> 2, computed: {email: SHA256(email)}");
    lake.add(&[json!({"id": 4, "email": "a@x"})]);
    lake.run_once().assert_error(&["`filter`, `computed.email` have changed", "--repair --sink lake --table t"]);
    assert_eq!(lake.ids(), [2, 3]);
    let report = lake.run("verify", &[]).stdout;
    assert!(report.contains("1 missing, 1 extra, 1 differing") && report.contains("before a change of"), "{report}");
    lake.run("verify", &["--repair", "--sink", "lake", "--table", "t"]).assert_success();
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [1, 3, 4].map(|id| json!({"id": id, "email": sha256("a@x")})));
}

#[test]
fn a_repair_applies_a_new_filter_under_an_ordering_column_and_with_changes_still_to_come() {
    let sink = "hoodie.datasource.write.operation: upsert, hoodie.datasource.write.precombine.field: v";
    let lake = Lake::from_files("json", "", sink);
    lake.load(&[1, 2, 3].map(|id| json!({"id": id, "v": 5})));
    edit_config(&lake, "key: [id], ", "key: [id], filter: id = 1");
    lake.add(&[json!({"id": 3, "v": 6})]);
    let report = lake.run("verify", &["--repair"]).stdout;
    assert!(report.contains("repaired 1 of 2"), "{report}");
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), [1]);
}

#[test]
fn a_repair_does_not_vouch_for_the_rows_that_are_marked_as_deleted() {
    let lake = Lake::from_files("debezium-json", "", "write-as: soft-delete");
    lake.load(&[event("c", 0, json!({"id": 1, "email": "a@x"})), event("d", 0, json!({"id": 1}))]);
    edit_config(&lake, "key: [id], ", "key: [id], computed: {email: SHA256(email)}");
    assert!(lake.run("verify", &["--repair"]).stdout.contains("only with `--keep-old-rows`"));
    lake.run_once().assert_error(&["`computed.email` has changed", "write to a new table"]);
}

#[test]
fn a_filter_that_has_kept_every_row_out_cannot_change_unnoticed() {
    let lake = Lake::from_files("json", "filter: id > 5", "");
    lake.load(&[json!({"id": 1})]);
    edit_config(&lake, "id > 5", "id > 0");
    lake.run_once().assert_error(&["`filter` has changed"]);
}

#[test]
fn the_old_rows_stay_as_they_are_only_when_the_user_says_so() {
    let lake = filled("");
    edit_config(&lake, "key: [id], ", "key: [id], computed: {twice: id * 2}");
    assert!(
        lake.run("validate", &["--connect", "--strict"]).assert_code(1).stdout.contains("`computed.twice` has changed")
    );
    lake.run_once().assert_error(&["`computed.twice` has changed", "--keep-old-rows"]);
    assert!(lake.run("run", &["--once", "--keep-old-rows"]).assert_success().stderr.contains("stay as they are"));
    lake.load(&[json!({"id": 4})]);
    assert_eq!(Vec::from_iter(lake.rows().iter().map(|row| row["twice"].as_i64())), [None, None, None, Some(8)]);
}

#[test]
fn another_secret_zone_or_mode_is_a_change_too() {
    let lake = Lake::from_files("json", "computed: {email: \"HMAC_SHA256(email, '${env:KEY}')\"}", "");
    let lake = lake.with_variables(vec![("KEY", "first key".into())]);
    lake.load(&[json!({"id": 1, "email": "a@x"})]);
    lake.run("run", &["--once", "--set=time-zone=Asia/Tokyo"]).assert_error(&["`time-zone` has changed"]);
    lake.run_with(&["write-as=soft-delete"]).assert_error(&["`write-as` has changed"]);
    let lake = lake.with_variables(vec![("KEY", "second key".into())]);
    lake.run_once().assert_error(&["`computed.email` has changed"]);
}

#[test]
fn a_table_never_becomes_a_changelog_or_stops_being_one() {
    let mirror = filled("");
    assert_eq!(mirror.run("run", &["--once", "--keep-old-rows", "--set=sinks.lake.write-as=changelog"]).code, Some(1));
    assert_eq!(mirror.ids(), [1, 2, 3]);
    let changelog = Lake::from_files("json", "", "write-as: changelog");
    changelog.load(&[json!({"id": 1})]);
    assert_eq!(changelog.run("run", &["--once", "--keep-old-rows", "--set=sinks.lake.write-as=mirror"]).code, Some(1));
}
