//! Configs as users meet them: `validate`, `show`, `schema`, `explain`, `init` and `advise`.

mod advise;
mod cluster;
mod collisions;
mod commands;
mod diagnostics;
mod examples;
mod formats;
mod kafka;
mod kudu_job;
mod parity;
mod secrets;
mod show;

use serde_json::Value;

use crate::support::{job::Job, process::Finished};

/// A valid job that needs no server.
const FILE_JOB: &str = "\
source:
  type: file
  path: ./in
  format: json
tables:
  orders:
    key: [id]
sinks:
  lake:
    type: hudi
    path: ./lake/${table}
";

/// A valid job whose broker is never asked.
const KAFKA_JOB: &str = "\
source:
  type: kafka
  topic: shop.public.orders
  format: debezium-json
  properties.bootstrap.servers: 127.0.0.1:9092
tables:
  orders:
    key: [id]
sinks:
  lake:
    type: hudi
    path: ./lake/${table}
";

#[track_caller]
fn json_list(finished: &Finished) -> Vec<Value> {
    serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error}: {finished:?}"))
}

/// The code and key of each problem.
#[track_caller]
fn problems(job: &Job, arguments: &[&str]) -> Vec<String> {
    let found = json_list(&job.run("validate", &[&["--format", "json"], arguments].concat()));
    found.iter().map(|problem| format!("{} {}", problem["code"], problem["key"]).replace('"', "")).collect()
}
