//! Options of Flink's filesystem connector and formats that are not parameters here.

use anabranch_api::ForeignOption;

pub(crate) const FOREIGN_OPTIONS: &[ForeignOption] = &[
    ForeignOption::only(&["connector"], &["filesystem"], "`type` selects the source"),
    ForeignOption::refused(&["source.monitor-interval"], "use `monitor-interval`"),
    ForeignOption::refused(&["source.path.regex-pattern"], "use a glob in `path`"),
    ForeignOption::ignored(&["source.report-statistics"], "it serves Flink's query planner"),
    ForeignOption::ignored(&["debezium-json.schema-include"], "embedded schemas are recognised in each record"),
    ForeignOption::only(
        &["csv.ignore-parse-errors", "json.ignore-parse-errors", "debezium-json.ignore-parse-errors"],
        &["false"],
        "a bad record is never skipped; `on-bad-record: dead-letter` sets it aside",
    ),
    ForeignOption::only(&["csv.quote-character"], &["\""], "fields are quoted as in RFC 4180"),
    ForeignOption::only(
        &["csv.disable-quote-character", "csv.allow-comments"],
        &["false"],
        "CSV is read as in RFC 4180",
    ),
    ForeignOption::refused(&["csv.escape-character", "csv.array-element-delimiter"], "CSV is read as in RFC 4180"),
];
