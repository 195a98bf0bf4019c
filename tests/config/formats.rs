//! What `validate` prints for tools.

use serde_json::Value;

use super::{FILE_JOB, json_list};
use crate::support::{job::Job, process::Finished};

/// An error in a file with an awkward name, a warning, and a notice from `--set`.
fn validate(format: &str) -> Finished {
    let job = Job::new(&format!("{FILE_JOB}    hoodie.upsert.shuffle.parallelism: 2\n"));
    job.write("a b,c.yaml", "memory-limit: \"5%\\n::error::[x](y)\"");
    job.run("validate", &["a b,c.yaml", "--set", "name=${env:ANABRANCH_UNSET}", "--format", format]).assert_code(2)
}

#[test]
fn json_has_the_stated_fields() {
    insta::assert_snapshot!(validate("json").stdout);
    assert_eq!(
        json_list(&Job::new(FILE_JOB).run("validate", &["--format", "json"]).assert_success()),
        Vec::<Value>::new()
    );
}

#[test]
fn github_annotations_keep_a_users_text_as_text() {
    insta::assert_snapshot!(validate("github").stdout);
}

#[test]
fn sarif_describes_each_rule_that_it_reports() {
    let log = validate("sarif").stdout;
    let run = &serde_json::from_str::<Value>(&log).unwrap()["runs"][0];
    for result in run["results"].as_array().unwrap() {
        assert!(run["tool"]["driver"]["rules"].as_array().unwrap().iter().any(|rule| rule["id"] == result["ruleId"]));
    }
    insta::assert_snapshot!(log.replace(&format!("\"{}\"", env!("CARGO_PKG_VERSION")), "\"VERSION\""));
}

#[test]
fn each_takes_every_file_as_a_job() {
    let job = Job::new(FILE_JOB);
    job.write("layer.yaml", "name: a");
    job.write("other.yaml", FILE_JOB.replace("./lake", "./other"));
    job.run("validate", &["layer.yaml", "other.yaml"]).assert_success();
    let found =
        json_list(&job.run("validate", &["layer.yaml", "other.yaml", "--each", "--format", "json"]).assert_code(2));
    let found: Vec<_> = found.iter().map(|problem| [&problem["file"], &problem["key"]]).collect();
    assert_eq!(found, [["layer.yaml", "source"], ["layer.yaml", "tables"], ["layer.yaml", "sinks"]]);
}

#[test]
fn each_job_is_laid_over_the_base() {
    let job = Job::new("name: a");
    job.write("base.yaml", FILE_JOB);
    job.write("other.yaml", "nam: b");
    job.run("validate", &["--each", "--base=base.yaml"]).assert_success();
    let found = job.run("validate", &["other.yaml", "--each", "--base=base.yaml", "--format=json"]).assert_code(2);
    assert_eq!(Vec::from_iter(json_list(&found).iter().map(|problem| problem["key"].clone())), ["nam"]);
}

#[test]
fn connect_passes_a_sound_job_and_writes_nothing() {
    let job = Job::new(&format!("{FILE_JOB}state: ./state\n"));
    job.write("in/orders.jsonl", r#"{"id": 1}"#);
    assert_eq!(job.run("validate", &["--connect"]).assert_success().stdout, "Checked 1 job: no problems.\n");
    assert!(!job.path("lake").exists() && !job.path("state").exists());
}

#[test]
fn connect_finds_a_table_that_the_config_does_not_fit() {
    let job = Job::new(FILE_JOB);
    job.write("in/orders.jsonl", r#"{"id": 1, "note": "a"}"#);
    job.run_once().assert_success();
    job.run("validate", &["--connect"]).assert_success();
    for change in ["tables.orders.key=note", "tables.orders.columns.note=int"] {
        job.run("validate", &["--set", change]).assert_success();
        let found = json_list(&job.run("validate", &["--set", change, "--connect", "--format", "json"]).assert_code(1));
        assert_eq!([&found[0]["code"], &found[0]["key"]], ["connection-check", "sinks.lake"], "{change}");
    }
}
