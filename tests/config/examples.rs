//! Every example and every config in the docs is valid, by our judgement and by an independent one.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{FILE_JOB, KAFKA_JOB, json_list};
use crate::support::{
    job::{Job, anabranch},
    process, project_path, python,
};

/// On the line before a fenced block that is something else, such as a CI workflow.
const NOT_A_CONFIG: &str = "<!-- not a config -->";

struct Example {
    /// Where it is from, as a file name that ends in its format.
    name: String,
    text: String,
}

impl Example {
    fn is_whole_job(&self) -> bool {
        let starts = |key| self.text.lines().any(|line| line.trim_start_matches([' ', '[', '"']).starts_with(key));
        ["source", "tables", "sinks"].into_iter().all(starts) && self.text.contains("format")
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).expect("a folder of the checkout").map(|entry| entry.expect("an entry").path());
    // The quick start writes its table there.
    let paths = paths.filter(|path| !path.ends_with("examples/lake"));
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn examples() -> Vec<Example> {
    let is_config = |format: &str| ["yaml", "yml", "toml", "json", "properties"].contains(&format);
    let mut examples = Vec::new();
    let readme = Some(project_path("README.md")).filter(|path| path.exists());
    for path in files_in(&project_path("docs")).into_iter().chain(files_in(&project_path("examples"))).chain(readme) {
        let name = path.file_name().expect("a file name").to_string_lossy().into_owned();
        let text = || fs::read_to_string(&path).expect("a text file");
        if name.rsplit('.').next().is_some_and(is_config) {
            examples.push(Example { name, text: text() });
        } else if name.ends_with(".md") {
            let page = text();
            let parts: Vec<_> = page.split("\n```").collect();
            for (index, pair) in parts.chunks_exact(2).enumerate() {
                let (format, text) = pair[1].split_once('\n').unwrap_or_default();
                // Most JSON in the docs is data or output.
                let is_other =
                    pair[0].trim_end().ends_with(NOT_A_CONFIG) || (format == "json" && !text.contains("\"sinks"));
                if is_config(format) && !is_other {
                    examples.push(Example { name: format!("{name}-block-{}.{format}", index + 1), text: text.into() });
                }
            }
        }
    }
    let manifests = fs::read_to_string(project_path("packaging/kubernetes.yaml")).unwrap();
    let job = manifests.lines().skip_while(|line| !line.ends_with("job.yaml: |")).skip(1);
    let text = job.map_while(|line| line.strip_prefix("    ")).collect::<Vec<_>>().join("\n");
    examples.push(Example { name: "config-map.yaml".into(), text });
    assert!(examples.iter().filter(|example| example.name.starts_with("configuration.md")).count() >= 3);
    assert!(examples.iter().any(|example| example.name.starts_with("files-to-hudi.md")));
    examples
}

/// A part of a config is laid over a job with the sink `lake` and the table `orders`.
#[test]
fn every_example_is_valid_without_a_warning() {
    for example in examples() {
        let bases = if example.is_whole_job() { &[""][..] } else { &[KAFKA_JOB, FILE_JOB] };
        let validate = |base: &&str| {
            let job = Job::new(base);
            job.write(&example.name, &example.text);
            job.run("validate", &[&example.name, "--strict"])
        };
        let results: Vec<_> = bases.iter().map(validate).collect();
        let hint = format!("If the block is not a config, put `{NOT_A_CONFIG}` on the line before it.");
        assert!(results.iter().any(|result| result.code == Some(0)), "{}{hint}", results[0].stdout);
    }
}

#[test]
fn the_examples_in_four_formats_are_one_job() {
    let values = |format| {
        let shown = process::run(
            anabranch().arg("show").arg(project_path(&format!("examples/shop.{format}"))).arg("--format=json"),
        );
        let entries = json_list(&shown.assert_success());
        entries.iter().map(|entry| [entry["key"].clone(), entry["value"].clone()]).collect::<Vec<_>>()
    };
    for format in ["toml", "json", "properties"] {
        assert_eq!(values(format), values("yaml"), "{format}");
    }
}

/// The names of the files that `check-jsonschema` refuses.
fn refused_by_schema(job: &Job, schema: &Value, files: &[&str]) -> Vec<String> {
    job.write("schema.json", schema.to_string());
    let mut command = Command::new(python::tool("check-jsonschema"));
    command.current_dir(job.path("")).args(["--schemafile", "schema.json", "--output-format", "json"]).args(files);
    let finished = process::run(&mut command);
    let report: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    assert!(report["parse_errors"].as_array().is_none_or(Vec::is_empty), "{report:#}");
    let errors = report["errors"].as_array().expect("a list of errors");
    let mut names: Vec<_> = errors.iter().filter_map(|error| error["filename"].as_str().map(str::to_owned)).collect();
    names.dedup();
    names
}

fn schema(arguments: &[&str]) -> Value {
    serde_json::from_str(&process::run(anabranch().arg("schema").args(arguments)).assert_success().stdout)
        .expect("JSON")
}

#[test]
#[ignore = "needs check-jsonschema"]
fn an_independent_validator_accepts_every_example() {
    let job = Job::new("");
    let mut examples = examples();
    examples.retain(|example| !example.name.ends_with(".properties"));
    for source in ["kafka", "file"] {
        let text = process::run(anabranch().args(["init", "--source", source])).assert_success().stdout;
        examples.push(Example { name: format!("init-{source}.yaml"), text });
    }
    examples.iter().for_each(|example| job.write(&example.name, &example.text));
    let names =
        |whole| examples.iter().filter(|e| e.is_whole_job() == whole).map(|e| e.name.as_str()).collect::<Vec<_>>();
    assert_eq!(refused_by_schema(&job, &schema(&[]), &names(true)), [""; 0]);
    assert_eq!(refused_by_schema(&job, &schema(&["--layer"]), &names(false)), [""; 0]);
}

#[test]
#[ignore = "needs check-jsonschema"]
fn an_independent_validator_agrees_on_changed_configs() {
    let sink = |line: &str| format!("{KAFKA_JOB}    {line}\n");
    let top = |line: &str| format!("{KAFKA_JOB}{line}\n");
    let servers = |lines: &str| KAFKA_JOB.replace("properties.bootstrap.servers: 127.0.0.1:9092", lines);
    let good = [
        sink("hoodie: {bucket: {index: {num: {buckets: 8}}}}"),
        sink("hoodie.bucket: {index.num: {buckets: '8'}}"),
        sink("table: {type: copy_on_write}"),
        sink("commit-interval: 30000 ms"),
        sink("commit-rows: ${env:ANABRANCH_UNSET}"),
        sink("hoodie.upsert.shuffle.parallelism: 2"),
        sink("tables: {orders: {commit-interval: 1}}"),
        top("memory-limit: 2 GiB"),
        top("profiles: {prod: {sinks: {lake: {commit-rows: 5}}}}"),
        top("source.properties.client.id: 7"),
        servers("properties: {bootstrap: {servers: ['127.0.0.1:9092']}, client: {id: a}}"),
    ];
    let bad = [
        sink("comit-interval: 30s"),
        sink("commit-interval: soon"),
        sink("table.type: MERGE_ON_RAED"),
        sink("hoodie.bucket.index.num.buckets: 0"),
        sink("hoodie: {bucket: {index: {num: {buckets: four}}}}"),
        sink("hoodie: {bucket: {index: {nmu: {buckets: 4}}}}"),
        sink("hoodie.metadata.enable: true"),
        sink("hoodie.bootstrap.base.path: /old"),
        sink("tables: {orders: {commit-rows: [1]}}"),
        top("memory-limit: 1024"),
        top("memory-limit: 2 parsecs"),
        top("on-bad-record: ignore"),
        top("nmae: a"),
        top("profiles: {prod: {sinks: {lake: {comit-rows: 5}}}}"),
        servers("properties: {client.id: a}"),
        servers("properties: {bootstrap.servers: '127.0.0.1:9092', max.poll.records: 0}"),
        KAFKA_JOB.replace("type: hudi", "type: iceberg"),
        KAFKA_JOB.replace("  type: kafka\n", ""),
        KAFKA_JOB.replace("    path: ./lake/${table}\n", ""),
        KAFKA_JOB.replace("debezium-json", "csv"),
        KAFKA_JOB.replace("key: [id]", "key: {id: 1}"),
        KAFKA_JOB.replace("key: [id]", "keys: [id]"),
        KAFKA_JOB.replace("tables:\n  orders:\n    key: [id]\n", ""),
        "{}".into(),
    ];
    let job = Job::new(KAFKA_JOB);
    let write = |kind: &str, configs: &[String]| -> Vec<String> {
        let named = configs.iter().enumerate().map(|(index, text)| (format!("{kind}-{index}.yaml"), text));
        named.inspect(|(name, text)| job.write(name, text)).map(|(name, _)| name).collect()
    };
    let good = write("good", &good);
    let bad = write("bad", &bad);
    let files: Vec<_> = good.iter().chain(&bad).map(String::as_str).collect();
    assert_eq!(refused_by_schema(&job, &schema(&[]), &files), bad);
    let ours = json_list(&job.run("validate", &[&files[..], &["--each", "--format=json"]].concat()));
    // The good configs are variants of one job, and so share its target.
    let is_error = |found: &&Value| found["severity"] == "error" && found["code"] != "same-target";
    let mut ours: Vec<_> = ours.iter().filter(is_error).filter_map(|found| found["file"].as_str()).collect();
    ours.dedup();
    assert_eq!(ours, bad);
}
