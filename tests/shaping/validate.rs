//! What `validate` says about expressions.

use serde_json::json;

use crate::support::{job::Job, lake::Lake};

/// The line, the column and the message of each problem.
fn problems(job: &Job, arguments: &[&str]) -> Vec<String> {
    let found = job.run("validate", &[&["--format", "json"], arguments].concat()).stdout;
    let found: Vec<serde_json::Value> = serde_json::from_str(&found).unwrap();
    found.iter().map(|it| format!("{}:{} {}", it["line"], it["column"], it["message"].as_str().unwrap())).collect()
}

#[test]
fn each_fault_is_shown_within_its_expression_however_that_is_quoted() {
    let job = Job::new(
        r#"source: {type: file, path: ./in, format: json}
tables:
  t:
    key: [id]
    columns: {id: bigint, name: string}
    filter: >
      name <> 'test'
      AND UPER(name) = 'X'
    computed:
      a: "CONCAT('\"', name, NOW())"
      b: 'name = ''x'' AND SHA256(id) IS NULL'
      c: id > ${env:LEAST:-1}
      d: HMAC_SHA256(name, '${env:NO_SUCH_KEY}')
sinks:
  lake:
    type: hudi
    path: ./lake
    tables:
      t:
        filter: id + 1
        computed:
          id: CONCAT(name, 'x')
"#,
    );
    insta::assert_snapshot!(job.run("validate", &[]).assert_code(2).stdout);
}

#[test]
fn connect_checks_expressions_and_partitions_against_the_columns_that_the_source_has() {
    let sink = "hoodie.datasource.write.partitionpath.field: day";
    let lake = Lake::from_files(
        "json",
        "filter: tennant <> 'x', computed: {day: CAST(ms AS DATE), gone: gone_at IS NULL}",
        sink,
    );
    lake.add(&[json!({"id": 1, "tenant": "a", "ms": 1_767_225_600_000_i64, "gone_at": null})]);
    assert_eq!(problems(&lake, &[]), [""; 0]);
    let found = problems(&lake, &["--connect"]);
    assert!(found.len() == 2 && found[0].starts_with("2:33 ") && found[0].contains("no column `tennant`"), "{found:?}");
    assert!(found[1].contains("`computed.day`") && found[1].contains("bigint"), "{found:?}");
    lake.run("run", &["--once", "--set=tables.t.filter=true"]).assert_error(&["`computed.day`", "bigint"]);

    let by_time = ["--set=tables.t.filter=true", "--set=tables.t.computed.day=TO_TIMESTAMP_LTZ(ms, 3)"];
    assert_eq!(problems(&lake, &by_time), [""; 0]);
    let found = problems(&lake, &[&by_time[..], &["--connect"]].concat());
    assert!(found.len() == 1 && found[0].contains("`day`") && found[0].contains("timestamp"), "{found:?}");
}

#[test]
fn a_key_that_is_written_out_gets_a_warning_and_is_not_shown() {
    let lake = Lake::from_files("json", "computed: {email: \"HMAC_SHA256(email, 'hunter2')\"}", "");
    let report = lake.run("validate", &["--strict"]).assert_code(2).stdout;
    assert!(report.contains("literal-secret") && !report.contains("hunter2"), "{report}");
    let shown = lake.run("show", &[]).assert_success();
    assert!(shown.stdout.contains("HMAC_SHA256(email, ") && !format!("{shown:?}").contains("hunter2"), "{shown:?}");
}

#[test]
fn a_table_without_a_key_is_pointed_to_the_changelog() {
    let job = Job::new(
        "source: {type: file, path: ./in, format: json}\ntables: {t: {}}\nsinks: {lake: {type: hudi, path: ./lake}}",
    );
    let found = problems(&job, &[]);
    assert!(found.len() == 1 && found[0].contains("`write-as: changelog`"), "{found:?}");
    assert_eq!(problems(&job, &["--set=sinks.lake.write-as=changelog"]), [""; 0]);
}
