//! Real Spark with Java Hudi, to read our tables and to write tables for us.
//!
//! A start takes many seconds and only one Spark runs at a time, so give [`run`] all of a test's steps at once.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use super::{hadoop::Metastore, project_path, servers};

/// The longest wait for a Spark job that queues behind those of other tests.
pub(crate) const QUEUED_LIMIT: std::time::Duration = std::time::Duration::from_secs(900);

/// A release of Hudi.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hudi {
    V0_15,
    V1_2,
}

impl Hudi {
    pub(crate) const ALL: [Self; 2] = [Self::V0_15, Self::V1_2];

    pub(crate) fn version(self) -> &'static str {
        match self {
            Self::V0_15 => "0.15.0",
            Self::V1_2 => "1.2.0",
        }
    }

    /// A `spark-submit` that has the bundle and stays on loopback. It waits its turn behind other tests' Spark.
    pub(crate) fn spark_submit(self) -> PathBuf {
        project_path(&format!("xtask/servers/spark-submit-hudi-{}", self.version()))
    }
}

/// One thing for Spark to do, as `spark.py` takes it.
#[derive(Clone, Debug)]
pub(crate) struct Step(Value);

impl Step {
    /// Reads a table: a snapshot unless told otherwise, without the meta columns.
    pub(crate) fn read(path: impl AsRef<Path>) -> Self {
        Self(json!({"action": "read", "path": path.as_ref(), "options": {}}))
    }

    /// The rows of a query, without the meta columns.
    pub(crate) fn sql(query: &str) -> Self {
        Self(json!({"action": "sql", "query": query}))
    }

    /// Appends rows in the format of [`Table::rows`]. `schema` is DDL, such as `id bigint, price decimal(12,2)`.
    pub(crate) fn write(path: impl AsRef<Path>, schema: &str, rows: &[Value]) -> Self {
        let path = path.as_ref();
        Self(json!({"action": "write", "path": path, "options": {}, "schema": schema, "rows": rows}))
    }

    /// Upserts rows, each with its `_hoodie_operation`, through the write client that Flink uses too. Hudi 0.15 only.
    pub(crate) fn changelog(path: impl AsRef<Path>, changes: &[(&str, Value)]) -> Self {
        Self(json!({"action": "changelog", "path": path.as_ref(), "options": {}, "changes": changes}))
    }

    /// An option of a read or a write, such as `hoodie.datasource.query.type` or `as.of.instant`.
    pub(crate) fn option(mut self, key: &str, value: &str) -> Self {
        self.field("options")[key] = value.into();
        self
    }

    pub(crate) fn options(self, options: &[(&str, &str)]) -> Self {
        options.iter().fold(self, |step, (key, value)| step.option(key, value))
    }

    fn field(&mut self, name: &str) -> &mut Value {
        self.0.get_mut(name).unwrap_or_else(|| panic!("this kind of step has no {name}"))
    }
}

/// What a step gives. Empty for a write.
#[derive(Debug, Deserialize)]
pub(crate) struct Table {
    /// In Spark's order. Nulls are present, decimals are strings, binary is base64, and timestamps have six
    /// fractional digits, with a `Z` unless they are local.
    pub(crate) rows: Vec<Value>,
    /// As DDL: `id BIGINT NOT NULL,price DECIMAL(12,2)`.
    pub(crate) schema: String,
}

/// Runs the steps in order, in one start of Spark. A step that fails gives its error, and the rest go on.
#[track_caller]
pub(crate) fn run(hudi: Hudi, steps: &[Step]) -> Vec<Result<Table, String>> {
    run_with(hudi, &[], &[], steps)
}

/// As [`run`], with the tables of a metastore, and with these environment variables.
#[track_caller]
pub(crate) fn run_by_name(
    hudi: Hudi,
    metastore: &Metastore,
    variables: &[(&str, String)],
    steps: &[Step],
) -> Vec<Result<Table, String>> {
    let scratch = TempDir::new().expect("a temporary folder");
    let settings = [
        "spark.sql.catalogImplementation=hive".into(),
        format!("spark.hadoop.hive.metastore.uris={}", metastore.uri()),
        format!("spark.hadoop.hive.exec.scratchdir=file:{}/hive", scratch.path().display()),
    ];
    run_with(hudi, &settings, variables, steps)
}

#[track_caller]
fn run_with(
    hudi: Hudi,
    settings: &[String],
    variables: &[(&str, String)],
    steps: &[Step],
) -> Vec<Result<Table, String>> {
    let file = NamedTempFile::new().expect("a temporary file");
    let steps: Value = steps.iter().map(|step| step.0.clone()).collect();
    fs::write(&file, steps.to_string()).expect("the file of steps");
    let mut script = servers::script("spark");
    script.args(["python", hudi.version()]).arg(project_path("tests/support/spark.py")).arg(file.path());
    script.args(settings).envs(variables.iter().cloned());
    serde_json::from_str(&servers::call(&mut script)).expect("a result per step")
}
