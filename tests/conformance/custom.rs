//! `examples/custom_sink.rs`, a sink that knows only the library's public face.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{Columns, Subject, conformance};
use crate::support::{
    job::{ANABRANCH, Job},
    json_lines, process, python,
};

conformance!(arrow_file, ArrowFile, "needs Kafka and Python");

const READ_WITH_PYARROW: &str = "
import json, sys, pyarrow
for row in pyarrow.ipc.open_file(sys.argv[1]).read_all().to_pylist():
    print(json.dumps(row))";

struct ArrowFile;

impl Subject for ArrowFile {
    fn name(&self) -> &'static str {
        "custom"
    }

    fn settings(&self) -> String {
        "type: arrow, path: './out/${table}.arrow', commit-interval: 50ms".into()
    }

    fn own_rows(&self, job: &Job, table: &str, _columns: Columns<'_>) -> Option<Vec<Value>> {
        let mut python = Command::new(python::tool("python"));
        python.args(["-c", READ_WITH_PYARROW]).arg(job.path(format!("out/{table}.arrow")));
        Some(json_lines(&process::run(&mut python).assert_success().stdout))
    }

    fn program(&self) -> PathBuf {
        let program = Path::new(ANABRANCH).with_file_name("examples/custom_sink");
        assert!(program.exists(), "run `cargo test` without `--test`, which also builds the examples");
        program
    }
}

#[test]
fn a_custom_sink_gets_validation_a_schema_and_a_reference() {
    let config = "source: {type: file, path: ./in, format: json}\ntables: {t: {key: [id]}}\n\
                  sinks: {s: {type: arrow, path: ./t.arrow, commit-intervall: 1s}}\n";
    let report = Job::with_program(ArrowFile.program(), config).run("validate", &[]).assert_code(2).stdout;
    assert!(report.contains("did you mean `commit-interval`") && report.contains("needs `state`"), "{report}");
    assert!(Job::new(config).run("validate", &[]).assert_code(2).stdout.contains("`arrow`"));

    let printed = |arguments: &[&str]| process::run(Command::new(ArrowFile.program()).args(arguments)).assert_success();
    let reference = printed(&["explain", "arrow", "--format=markdown"]).stdout;
    assert!(reference.starts_with("# Arrow sink") && reference.contains("| `commit-interval` |"), "{reference}");
    assert!(printed(&["schema"]).stdout.contains("The table's file."));
}
