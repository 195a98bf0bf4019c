//! `advise`, and the warnings of the sizing rules.

use serde_json::{Value, json};

use super::{FILE_JOB, json_list, problems};
use crate::support::job::Job;

const BUCKETS: &str = "hoodie.bucket.index.num.buckets";
const FLUSH_TASKS: &str = "hoodie.sink.flush.tasks";
const LISTING_TASKS: &str = "hoodie.context.flatmap.parallelism";
const PARTITIONS: &str = "hoodie.datasource.write.partitionpath.field";
const BY_DAY: &str = "--set=sinks.lake.hoodie.datasource.write.partitionpath.field=day";

#[track_caller]
fn advice(job: &Job, arguments: &str, key: &str) -> Value {
    let arguments: Vec<_> = arguments.split_whitespace().chain(["--format=json"]).collect();
    json_list(&job.run("advise", &arguments).assert_success())
        .into_iter()
        .find(|advice| advice["key"] == key)
        .expect(key)
}

#[test]
fn each_rule_gives_its_value_on_both_sides_of_its_steps() {
    let job = Job::new(FILE_JOB);
    let by_rate = format!("{BY_DAY} --records-per-second=100 --record-size=1kb");
    for (arguments, key, expected) in [
        ("--table-size=1mb", BUCKETS, json!(4)),
        ("--table-size=4gb", BUCKETS, json!(4)),
        ("--table-size=4.1gb", BUCKETS, json!(6)),
        ("--table-size=100gb", BUCKETS, json!(100)),
        ("--partition-size=1gb", BUCKETS, json!(1)),
        ("--partition-size=1.1gb", BUCKETS, json!(2)),
        ("--partition-size=7gb", BUCKETS, json!(8)),
        (&by_rate, BUCKETS, json!(10)),
        (&format!("{BY_DAY} --table-size=1tb"), BUCKETS, json!(null)),
        ("--table-size=10gb", FLUSH_TASKS, json!(5)),
        ("--partition-size=4gb --partitions-per-commit=3", FLUSH_TASKS, json!(10)),
        ("--latency=1min", "commit-interval", json!("30s")),
    ] {
        assert_eq!(advice(&job, arguments, key)["value"], expected, "{arguments}");
    }
    for (partitions, flush, listing) in
        [(5, 2, 5), (6, 5, 5), (10, 5, 5), (11, 10, 10), (25, 10, 10), (26, 20, 20), (50, 20, 20), (51, 30, 30)]
    {
        let arguments = format!("--partition-size=1gb --partitions-per-commit={partitions}");
        let values = [FLUSH_TASKS, LISTING_TASKS].map(|key| advice(&job, &arguments, key)["value"].clone());
        assert_eq!(values, [flush, listing], "{partitions}");
    }
    for (arguments, verdict) in [
        (
            "--table-size=1tb --update-percent=10",
            ": partition it by creation date, such as the table's `computed: {day: CAST(created_at AS DATE)}`",
        ),
        ("--table-size=1tb --update-percent=90", ": leave it without partitions"),
        ("--table-size=1gb", ": leave it without partitions"),
    ] {
        assert!(advice(&job, arguments, PARTITIONS)["rule"].as_str().unwrap().ends_with(verdict), "{arguments}");
    }
}

#[test]
fn the_advice_is_a_layer_that_passes_a_strict_validation() {
    let job = Job::new(FILE_JOB);
    let layer = job
        .run("advise", &["--table-size", "21 GB", "--update-percent", "80", "--latency", "2min"])
        .assert_success()
        .stdout;
    insta::assert_snapshot!(layer);
    job.write("advice.yaml", layer);
    job.run("validate", &["advice.yaml", "--strict"]).assert_success();
    assert_eq!(advice(&job, "advice.yaml --table-size=1gb", BUCKETS)["current"], 22);
    job.run("advise", &["--table", "items", "--table-size=1gb"]).assert_code(2);
}

#[test]
fn volumes_that_are_not_stated_are_sampled() {
    let job = Job::new(&FILE_JOB.replace("format: json", "format: debezium-json"));
    let event = |index: u32| {
        let row = json!({"id": index % 250, "day": format!("day {}", index % 5), "note": "x".repeat(1000)});
        json!({"op": if index < 250 { "c" } else { "u" }, "after": row, "source": {"table": "orders"}}).to_string()
            + "\n"
    };
    job.write("in/orders.jsonl", (0..1000).map(event).collect::<String>());
    let text = job.run("advise", &[]).assert_success().stdout;
    // 250 rows of 8 bytes for the id, 5 and 1,000 for the texts, and 4 for the offset of each text.
    assert!(
        text.starts_with("# orders: 249.") && text.contains(" KiB in all, 102") && text.contains("75% updates"),
        "{text}"
    );
    assert_eq!(advice(&job, &format!("{BY_DAY} --sample --table-size=40gb"), BUCKETS)["value"], 8);
    assert!(!job.path("lake").exists());
}

#[test]
fn validate_warns_only_where_a_rule_is_plainly_contradicted() {
    let job = Job::new(FILE_JOB);
    for (key, value, by_day, warns) in [
        (BUCKETS, 2, false, true),
        (BUCKETS, 2, true, false),
        (BUCKETS, 4, false, false),
        (FLUSH_TASKS, 30, false, false),
        (FLUSH_TASKS, 31, false, true),
        (LISTING_TASKS, 31, false, true),
    ] {
        let set = format!("--set=sinks.lake.{key}={value}");
        let arguments: Vec<_> = [set.as_str()].into_iter().chain(by_day.then_some(BY_DAY)).collect();
        assert_eq!(
            problems(&job, &arguments),
            Vec::from_iter(warns.then(|| format!("sizing sinks.lake.{key}"))),
            "{set}"
        );
    }
}
