//! Options of Flink's Kafka connectors and formats that are not parameters here.

use anabranch_core::ForeignOption;

pub(crate) const FOREIGN_OPTIONS: &[ForeignOption] = &[
    ForeignOption::only(&["connector"], &["kafka", "upsert-kafka"], "`type` selects the source"),
    ForeignOption::only(&["scan.startup.mode"], &["earliest-offset"], "a new job starts at the earliest offset"),
    ForeignOption::refused(
        &["scan.startup.specific-offsets", "scan.startup.timestamp-millis"],
        "a new job starts at the earliest offset",
    ),
    ForeignOption::only(&["scan.bounded.mode"], &["unbounded"], "`run --once` stops at the latest offsets"),
    ForeignOption::refused(
        &["scan.bounded.specific-offsets", "scan.bounded.timestamp-millis"],
        "`run --once` stops at the latest offsets",
    ),
    ForeignOption::refused(&["topic-pattern"], "list the topics in `topic`"),
    ForeignOption::refused(&["value.format"], "use `format`"),
    ForeignOption::only(&["key.format"], &["json"], "message keys are read as JSON"),
    ForeignOption::refused(&["key.fields", "key.fields-prefix"], "name the key columns in `tables.<name>.key`"),
    ForeignOption::only(&["value.fields-include"], &["ALL"], "a message's value must hold every column"),
    ForeignOption::ignored(&["debezium-json.schema-include"], "embedded schemas are recognised in each message"),
    ForeignOption::only(
        &["json.ignore-parse-errors", "debezium-json.ignore-parse-errors"],
        &["false"],
        "a bad record stops the job, and is never skipped",
    ),
    ForeignOption::only(&["json.fail-on-missing-field"], &["false"], "a missing field is null"),
    ForeignOption::ignored(
        &["json.timestamp-format.standard", "debezium-json.timestamp-format.standard"],
        "timestamps are read in both the SQL and the ISO 8601 form",
    ),
    ForeignOption::ignored(&["scan.parallelism", "scan.watermark.*"], "it tunes Flink's runtime"),
];
