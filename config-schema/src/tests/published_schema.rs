//! The published schema judges as the pipeline does.

use serde_json::{Value, json};

use super::{CATALOG, Case};
use crate::{
    Severity,
    generate::{Extent, json_schema},
};

#[test]
fn the_schema_and_the_pipeline_agree_on_every_kind_of_parameter() {
    let validator = jsonschema::draft202012::new(&json_schema(&CATALOG, "test", Extent::WholeJob)).unwrap();
    let good = json!([
        {"flush": "Yes"}, {"flush": {"max-size": "0.5 GiB"}},
        {"flush": {"wait": {"interval": 5}}}, {"flush.wait": {"interval": "5 Minutes"}}, {"flush.max_rows": "12"},
        {"flush.max_rows": "${env:ROWS}"}, {"flush.max_rows": null}, {"table": {"type": "tall"}}, {"preset": "Bulk"},
        {"families": {"d": ["a"], "x": "b"}}, {"families.d": ["a"]}, {"tables": {"t": {"flush": true}}},
        {"jvm.heap": 1}, {"jvm": {"heap": 1}}, {"flush": {"threads": 2}}, {"wal.enabled": true}, {"pin": 1},
    ]);
    let bad = json!([
        {"flush": "maybe"}, {"flush": {"max-sise": 1}}, {"flush.max-size": "2 parsecs"}, {"flush.max-size": 1u64 << 31},
        {"flush.max_rows": -1}, {"flush.max_rows": 1.5}, {"flush.max_rows": 1u64 << 32}, {"flush.wait.interval": -1},
        {"flush.wait": 1}, {"table.type": "short"}, {"preset": "slow"}, {"families": {"d": [["a"]]}}, {"families": "d"},
        {"path": ["a"]}, {"path": ""}, {"tables": {"t": {"type": "store"}}}, {"tables": {"t": {"flsh": true}}},
        {"wal.enabled": false}, {"type": "shop"}, {"type": null},
    ]);
    for (cases, expected) in [(good, true), (bad, false)] {
        for settings in cases.as_array().unwrap() {
            let mut sink = json!({"type": "store"});
            sink.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
            let job: Value = json!({"source": {"type": "queue"}, "tables": {"t": null}, "sinks": {"s": sink}});
            let diagnostics = Case::default().file("a.json", job.to_string()).load().diagnostics;
            let ours = diagnostics.iter().all(|diagnostic| diagnostic.severity < Severity::Error);
            assert_eq!((ours, validator.is_valid(&job)), (expected, expected), "{settings}");
        }
    }
}
