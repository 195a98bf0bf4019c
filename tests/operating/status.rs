//! `anabranch status`, and what `validate` and `verify` say of a table that is not well.

use std::fs;

use serde_json::{Value, json};

use crate::{
    streams::message,
    support::{
        job::Job,
        kafka::{Message, Topic},
        lake::Lake,
        process::Signal,
        wait,
    },
};

const STATE: &str = "--set=state=state";

fn status(lake: &Lake) -> Value {
    lake.run("status", &[STATE, "--format=json"]).assert_success().stdout.parse().unwrap()
}

#[test]
#[ignore = "needs Kafka"]
fn status_gives_the_position_the_lag_and_the_last_error_of_a_running_and_a_stopped_job() {
    let topic = Topic::create_with("t", 1, &[("retention.ms", "36000000")]);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "commit-interval: 10ms");
    assert_eq!((&status(&lake)["running"], &status(&lake)["tables"][0]["position"]), (&json!(false), &json!([])));

    topic.produce([message(1, 1)]);
    let mut running = lake.spawn(&[STATE]);
    running.wait_until("no lag", || status(&lake)["tables"][0]["lag_records"] == 0 && status(&lake)["running"] == true);
    running.stop(Signal::KILL);
    assert_eq!(status(&lake)["running"], false);

    topic.produce([Message::without_key("not JSON"), message(2, 2)]);
    lake.run("run", &[STATE, "--once"]).assert_code(1);
    let table = || status(&lake)["tables"][0].take();
    wait::until("a second of lag", || table()["lag_seconds"].as_f64().unwrap() >= 1.0);
    let table = table();
    assert_eq!((&table["position"][0]["offset"], &table["lag_records"]), (&json!(1), &json!(2)));
    let lag = table["lag_seconds"].as_f64().unwrap();
    let headroom = table["headroom_seconds"].as_f64().unwrap();
    assert!(lag < 600.0 && (lag + headroom - 36_000.0).abs() < 2.0, "{table}");
    let text = lake.run("status", &[STATE]).assert_success().stdout;
    assert!(
        ["is stopped", "lag        2 records", "last error", "partition 0, offset 1: "]
            .iter()
            .all(|part| text.contains(part)),
        "{text}"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn a_sink_that_has_used_up_half_of_the_retention_is_warned_of() {
    let topic = Topic::create_with("t", 1, &[("retention.ms", "36000000")]);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "commit-interval: 1h");
    topic.produce([message(1, 1).timestamp(jiff::Timestamp::now().as_millisecond() - 20_000_000)]);
    lake.spawn(&[]).wait_for_log("behind; the source may drop the changes that it lacks in");
}

/// The tables `a`, `b` and `c`, each from its own folder of `in`.
fn job_of_three_tables() -> Job {
    let job = Job::new(
        "state: ./state\nsource: {type: file, path: ./in, format: json, monitor-interval: 20ms}\n\
         tables: {a: {key: [id]}, b: {key: [id]}, c: {key: [id]}}\n\
         sinks: {lake: {type: hudi, path: './lake/${table}', commit-interval: 10ms}}",
    );
    for table in ["a", "b", "c"] {
        job.write(&format!("in/{table}/1.jsonl"), "{\"id\": 1}\n");
    }
    job
}

fn summary(job: &Job) -> Value {
    job.run("status", &["--format=json"]).assert_success().stdout.parse::<Value>().unwrap()["summary"].take()
}

#[test]
fn check_passes_only_a_job_that_runs_or_has_reached_its_end() {
    let job = job_of_three_tables();
    let check = |code| job.run("status", &["--check"]).assert_code(code).stdout;
    assert!(check(1).starts_with("Job anabranch is stopped. Tables: 3 stopped.\n"));
    job.run_once().assert_success();
    assert!(check(0).starts_with("Job anabranch is stopped. Tables: 3 ended.\n"));
    for signal in [Signal::TERM, Signal::KILL] {
        let mut running = job.spawn(&[]);
        running.wait_until("every table", || summary(&job) == json!({"running": 3}));
        check(0);
        running.stop(signal);
        assert!(check(1).starts_with("Job anabranch is stopped. Tables: 3 stopped.\n"));
    }
    let without_state = Lake::from_files("json", "", "");
    assert!(without_state.run("status", &["--check"]).assert_code(2).stderr.contains("`state`"));
}

#[test]
fn a_failed_table_comes_first_with_its_hint_and_validate_and_verify_tell_of_it() {
    let job = job_of_three_tables();
    job.run_once().assert_success();
    let frozen = "--set=on-schema-change=stop";
    job.write("in/b/2.jsonl", "{\"id\": 2, \"late\": 1}\n");
    let mut running = job.spawn(&[frozen]);
    running.wait_until("the failure", || summary(&job) == json!({"failed": 1, "running": 2}));
    let report: Value = job.run("status", &["--check", "--format=json"]).assert_code(1).stdout.parse().unwrap();
    assert_eq!((&report["ok"], &report["tables"][1]["state"]), (&json!(false), &json!("failed")));
    let [cause, hint] = ["message", "hint"].map(|part| report["tables"][1]["last_error"][part].as_str().unwrap());
    assert!(cause.contains("`late`") && running.stderr().contains(&format!("hint: {hint}")), "{report}");
    let text = job.run("status", &[]).assert_success().stdout;
    let first = text.split("\n\n").nth(1).unwrap();
    assert!(first.starts_with("sink lake, table b (") && first.contains("\n  state      failed\n"), "{text}");
    assert!(first.ends_with(&format!("\n  hint       {hint}")), "{text}");

    let validated = job.run("validate", &["--connect"]).assert_code(1).stdout;
    assert!(validated.contains("table b has failed") && validated.contains(hint), "{validated}");
    assert!(job.run("verify", &["--table=b"]).assert_success().stdout.contains("note: the table failed at"));
    running.stop(Signal::TERM).assert_code(1);
    assert_eq!(summary(&job), json!({"failed": 1, "stopped": 2}));
    assert!(job.run("validate", &["--connect"]).assert_success().stdout.contains("table b failed in the last run"));
    job.run("validate", &["--connect", "--strict"]).assert_code(1);

    job.run_once().assert_success();
    job.run("status", &["--check"]).assert_success();
    job.run("validate", &["--connect", "--strict"]).assert_success();
}

#[test]
fn the_tables_of_a_shard_that_is_missing_or_has_failed_are_not_hidden_by_one_that_runs() {
    let job = job_of_three_tables();
    let mut first = job.spawn(&["--shard=0/2"]);
    first.wait_until("its tables", || {
        let summary = summary(&job);
        summary["running"].is_u64() && summary["starting"].is_null()
    });
    let ours = summary(&job)["running"].take();
    let theirs = summary(&job)["stopped"].take();
    assert_eq!(ours.as_u64().unwrap() + theirs.as_u64().unwrap(), 3);
    job.run("status", &["--check"]).assert_code(1);

    let mut second = job.spawn(&["--shard=1/2"]);
    second.wait_until("every table", || job.run("status", &["--check"]).code == Some(0));
    second.stop(Signal::KILL);
    assert_eq!(summary(&job), json!({"stopped": theirs, "running": ours}));
    job.run("run", &["--shard=1/2", "--set=sinks.lake.path=./job.yaml/${table}"]).assert_code(1);
    assert_eq!(summary(&job), json!({"failed": theirs, "running": ours}));
}

#[test]
fn the_errors_that_the_first_release_recorded_are_shown() {
    let job = job_of_three_tables();
    let content = json!({"lake": {"b": {"time": "2026-03-01T06:00:00Z", "message": "a cause", "recovered": false}}});
    let crc32 = 1_588_147_192_u32;
    job.write("state/anabranch/errors.json", json!({"version": 1, "crc32": crc32, "content": content}).to_string());
    assert!(job.run("status", &[]).assert_success().stdout.contains("last error 2026-03-01T06:00:00Z: a cause\n"));
}

#[test]
fn a_job_that_cannot_record_its_states_does_not_pass_for_well() {
    let job = job_of_three_tables();
    job.run_once().assert_success();
    let mut running = job.spawn(&["--set=on-schema-change=stop"]);
    running.wait_until("every table", || summary(&job) == json!({"running": 3}));
    let errors = job.path("state/anabranch/errors.json");
    fs::remove_file(&errors).unwrap();
    fs::create_dir(&errors).unwrap();
    job.write_at_once("in/b/2.jsonl", "{\"id\": 2, \"late\": 1}\n");
    running.wait_until("the old states to go", || !job.path("state/anabranch/states.json").exists());
    fs::remove_dir(&errors).unwrap();
    running.wait_until("the new ones", || summary(&job) == json!({"failed": 1, "running": 2}));
}

#[test]
fn verify_fails_for_a_sink_without_a_position_unless_the_source_is_empty() {
    let lake = Lake::from_files("json", "columns: {id: bigint}", "");
    lake.run("create", &[]).assert_success();
    lake.run("verify", &[]).assert_success();
    lake.add(&[json!({"id": 1})]);
    for arguments in [&[][..], &["--repair"], &["--format=json"]] {
        lake.run("verify", arguments).assert_error(&["sink lake, table t: the sink has no position", "run the job"]);
    }
    lake.run_once().assert_success();
    assert!(lake.run("verify", &[]).assert_success().stdout.contains("1 row equal"));
}
