//! Spark works on our tables, and we go on afterwards.

use serde_json::Value;

use super::{BY_DAY, EAGER_SERVICES, row};
use crate::support::{
    lake::Lake,
    process::Signal,
    rows::{assert_same, delete, upsert},
    spark::{self, Hudi, Step},
};

/// What the manual tells Spark writers to set.
fn spark_upsert(lake: &Lake, rows: &[Value]) -> Step {
    Step::write(lake.table(), "id bigint, day string, value bigint", rows).options(&[
        ("hoodie.datasource.write.operation", "upsert"),
        ("hoodie.metadata.enable", "false"),
        ("hoodie.write.auto.upgrade", "false"),
        ("hoodie.index.type", "BUCKET"),
        ("hoodie.bucket.index.num.buckets", "4"),
    ])
}

fn rows(ids: std::ops::Range<i64>, value: i64) -> Vec<Value> {
    ids.map(|id| row(id, ["a", "b"][id as usize % 2], value)).collect()
}

fn upserts(ids: std::ops::Range<i64>, value: i64) -> Vec<Value> {
    rows(ids, value).into_iter().map(upsert).collect()
}

#[test]
#[ignore = "needs Spark"]
fn spark_runs_our_plan_and_upserts_and_then_we_continue() {
    for (hudi, version) in [(Hudi::V0_15, 6), (Hudi::V1_2, 6), (Hudi::V1_2, 9)] {
        let sink = format!(
            "{BY_DAY}, {EAGER_SERVICES}, hoodie.write.table.version: {version}, commit-rows: 1, \
             hoodie.datasource.write.precombine.field: value, compaction.async.enabled: false, spark.submit: '{}'",
            hudi.spark_submit().display()
        );
        let lake = Lake::from_files("debezium-json", "", &sink);
        // Enough commits for an archive, a clean and then a plan.
        for value in 1..=12 {
            lake.add(&upserts(0..20, value));
            lake.run_with(if value < 12 { &["compaction.mode=synchronous"] } else { &[] }).assert_success();
        }
        let mut job = lake.spawn(&[]);
        lake.add(&[upserts(0..4, 13), vec![delete(row(19, "b", 13))]].concat());
        job.wait_until("a commit after the plan", || lake.ids().len() == 19);
        let compacting = crate::support::process::Running::spawn(
            &mut lake.command("compact", &["--engine=spark", "--planned-only"]),
        );
        assert!(
            compacting.wait_within(spark::QUEUED_LIMIT).assert_success().stdout.contains("Spark ran the compaction")
        );
        lake.add(&upserts(20..22, 13));
        job.wait_until("a commit after Spark's compaction", || lake.ids().len() == 21);
        job.stop(Signal::TERM).assert_success();

        // An unfinished write of ours, for Spark to roll back.
        lake.add(&upserts(90..94, 14));
        lake.run_with(&["compaction.delta_commits=0"]).assert_success();
        let unfinished = lake.undo_last_commit();
        std::fs::remove_file(lake.path("t/15.jsonl")).unwrap();

        // Spark also cleans and archives here, over our instants.
        let services = [
            ("hoodie.cleaner.commits.retained", "1"),
            ("hoodie.keep.min.commits", "2"),
            ("hoodie.keep.max.commits", "3"),
        ];
        let write = |ids, value| {
            spark_upsert(&lake, &rows(ids, value))
                .option("hoodie.write.table.version", &version.to_string())
                .options(&services)
        };
        let results = spark::run(hudi, &[write(2..6, 20), write(22..24, 20), Step::read(lake.table())]);
        let mut expected =
            [rows(0..2, 13), rows(2..6, 20), rows(6..19, 12), rows(20..22, 13), rows(22..24, 20)].concat();
        let found: Vec<_> =
            results.into_iter().map(|result| result.unwrap_or_else(|error| panic!("{hudi:?}: {error}"))).collect();
        assert_same(found[2].rows.clone(), &expected, hudi.version());
        assert!(!lake.instants(".requested").contains(&unfinished));
        assert_same(lake.rows(), &expected, "read after Spark");

        lake.add(&upserts(4..8, 30));
        let log = lake.run_with(&["compaction.mode=synchronous", "compaction.delta_commits=1"]).assert_success().stderr;
        assert!(log.contains("4 changes in 1 commit") && log.contains("compacted"), "{log}");
        expected.splice(4..8, rows(4..8, 30));
        assert_same(lake.rows(), &expected, "read at the end");
        assert_same(spark::run(hudi, &[Step::read(lake.table())]).remove(0).unwrap().rows, &expected, hudi.version());
    }
}

#[test]
#[ignore = "needs Spark"]
fn after_spark_upgrades_our_table_and_builds_a_metadata_table_we_refuse_until_told() {
    let sink = format!(
        "{BY_DAY}, {EAGER_SERVICES}, compaction.mode: synchronous, hoodie.datasource.write.precombine.field: value"
    );
    let lake = Lake::from_files("debezium-json", "", &sink);
    (1..=8).for_each(|value| drop(lake.load(&upserts(0..8, value))));
    let defaults = Step::write(lake.table(), "id bigint, day string, value bigint", &rows(0..2, 9));
    spark::run(Hudi::V1_2, &[defaults.option("hoodie.datasource.write.operation", "upsert")]).remove(0).unwrap();
    assert!(lake.table().join(".hoodie/timeline").exists());

    lake.add(&upserts(7..10, 10));
    lake.run_once().assert_error(&["has a metadata table", "drop-metadata-table: true"]);
    assert!(lake.run_with(&["drop-metadata-table=true"]).assert_success().stderr.contains("3 changes in 1 commit"));
    let expected = [rows(0..2, 9), rows(2..7, 8), rows(7..10, 10)].concat();
    assert_same(lake.rows(), &expected, "read");
    assert_same(spark::run(Hudi::V1_2, &[Step::read(lake.table())]).remove(0).unwrap().rows, &expected, "Spark");
}
