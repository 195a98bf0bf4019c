//! `show`, and the date macros that it makes visible.

use serde_json::{Value, json};

use super::{FILE_JOB, json_list};
use crate::support::{job::Job, process};

#[track_caller]
fn entry(entries: &[Value], key: &str) -> Value {
    entries.iter().find(|entry| entry["key"] == key).unwrap_or_else(|| panic!("no {key} in {entries:?}")).clone()
}

#[test]
fn each_value_comes_with_its_layer_and_line() {
    let job = Job::new(&format!("{FILE_JOB}profiles:\n  prod:\n    name: shop\n"));
    job.write("conf/more.toml", "state = 'state'\n[sinks.lake.tables.orders]\ncommit-rows = '1_000'\n");
    let mut command =
        job.command("show", &["conf/more.toml", "--profile=prod", "--set=memory-limit=1 GiB", "--format=json"]);
    let entries =
        json_list(&process::run(command.env("ANABRANCH__SINKS__LAKE__COMMIT_INTERVAL", "5000")).assert_success());
    for (key, value, layer, origin, line) in [
        ("on-bad-record", json!("stop"), "default", "default", None),
        ("tables.orders.key", json!(["id"]), "file", "job.yaml:7", Some(7)),
        ("state", json!("conf/state"), "file", "conf/more.toml:1", Some(1)),
        ("sinks.lake.tables.orders.commit-rows", json!(1000), "file", "conf/more.toml:3", Some(3)),
        ("name", json!("shop"), "profile", "job.yaml:14, profile prod", Some(14)),
        (
            "sinks.lake.commit-interval",
            json!("5s"),
            "variable",
            "variable ANABRANCH__SINKS__LAKE__COMMIT_INTERVAL",
            None,
        ),
        ("memory-limit", json!("1gb"), "set", "--set", None),
    ] {
        let file = line.and(origin.split(':').next());
        let expected =
            json!({"key": key, "value": value, "layer": layer, "origin": origin, "file": file, "line": line});
        assert_eq!(entry(&entries, key), expected);
    }
}

#[test]
fn what_is_shown_is_a_config_with_the_same_values() {
    let job = Job::new(&format!("{FILE_JOB}name: 'a: #b'\ntables.orders.columns.price: decimal(9, 2)\n"));
    let values = || {
        let entries = json_list(&job.run("show", &["--format", "json"]).assert_success());
        entries.iter().map(|entry| [entry["key"].clone(), entry["value"].clone()]).collect::<Vec<_>>()
    };
    let before = values();
    job.write("job.yaml", job.run("show", &[]).assert_success().stdout);
    assert_eq!(values(), before);
}

#[test]
fn date_macros_expand_in_the_jobs_time_zone() {
    let job = Job::new(&FILE_JOB.replace("./in", "in/${dateformat(yyyy-MM-dd'T'HH, -1, DAY)}/${timestamp()}"));
    for (zone, now, expected) in [
        ("UTC", "2024-03-31T22:30:00Z", "in/2024-03-30T22/1711924200000"),
        // The day before is 23 hours earlier here, since the clocks went forward.
        ("Europe/Berlin", "2024-03-31T10:00:00Z", "in/2024-03-30T12/1711879200000"),
        ("GMT+8", "2024-03-31T22:30:00Z", "in/2024-03-31T06/1711924200000"),
        ("-03:30", "2024-03-01", "in/2024-02-29T00/1709263800000"),
    ] {
        let shown = job.run("show", &["--format=json", "--now", now, &format!("--set=time-zone={zone}")]);
        assert_eq!(entry(&json_list(&shown.assert_success()), "source.path")["value"], expected, "{zone}");
    }
}

#[test]
fn date_macros_need_once() {
    let job = Job::new(&FILE_JOB.replace("./in", "./${dateformat(yyyyMMdd)}"));
    job.write("20240229/orders.jsonl", r#"{"id": 1}"#);
    assert!(job.run("run", &[]).assert_code(2).stderr.contains("error[needs-once]"));
    job.run("run", &["--once", "--now", "2024-02-29"]).assert_success();
    assert_eq!(job.read("lake", "orders"), [json!({"id": 1})]);
}
