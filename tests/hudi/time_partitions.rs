//! Partitions by time, as Hudi's timestamp-based key generator makes them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    lake::Lake,
    rows::{assert_same, delete, upsert},
    spark::{Hudi, Step, Table},
};

type Options = [(&'static str, &'static str)];

const CLASS: &str = "hoodie.datasource.write.keygenerator.class";
const FIELDS: &str = "hoodie.datasource.write.partitionpath.field";
const TYPE: &str = "hoodie.keygen.timebased.timestamp.type";
const UNIT: &str = "hoodie.keygen.timebased.timestamp.scalar.time.unit";
const OUTPUT: &str = "hoodie.keygen.timebased.output.dateformat";
const TIMESTAMP_BASED: &str = "org.apache.hudi.keygen.TimestampBasedKeyGenerator";

const BY_TEXT: &Options = &[
    (CLASS, TIMESTAMP_BASED),
    (TYPE, "DATE_STRING"),
    (FIELDS, "at"),
    ("hoodie.deltastreamer.keygen.timebased.input.dateformat", "yyyy-MM-dd'T'HH:mm:ss.SSSSSSZ"),
    (OUTPUT, "yyyy/MM/dd"),
    ("hoodie.keygen.timebased.timezone", "GMT+8:00"),
];
const BY_TIMESTAMP: &Options =
    &[(CLASS, TIMESTAMP_BASED), (TYPE, "SCALAR"), (FIELDS, "at"), (UNIT, "MICROSECONDS"), (OUTPUT, "MM/dd")];
const BY_DATE_AND_TIMESTAMP: &Options = &[
    (CLASS, "org.apache.hudi.keygen.CustomKeyGenerator"),
    (TYPE, "SCALAR"),
    (FIELDS, "due:SIMPLE,at:TIMESTAMP"),
    (UNIT, "microseconds"),
    (OUTPUT, "yyyy-MM-dd"),
    ("hoodie.datasource.write.hive_style_partitioning", "true"),
];

fn sink(options: &Options) -> String {
    options.iter().map(|(key, value)| format!("{key}: {value:?}, ")).collect()
}

fn lake(at_type: &str, sink: &str) -> Lake {
    Lake::from_files("debezium-json", &format!("columns: {{at: '{at_type}', due: date}}"), sink)
}

/// At 20:00 UTC on a day of March 2024, when the next day has begun in China.
fn row(id: i64, day: u8, value: i64) -> Value {
    json!({"id": id, "at": format!("2024-03-{day:02}T20:00:00.123456Z"), "due": "2024-02-29", "value": value})
}

fn partitions(lake: &Lake) -> Vec<String> {
    let folders = lake.data_files().into_iter().map(|file| file.rsplit_once('/').unwrap().0.to_owned());
    BTreeSet::from_iter(folders).into_iter().collect()
}

#[test]
fn a_row_moves_with_its_time_and_a_delete_needs_only_the_key() {
    for (at_type, options, expected) in [
        ("string", BY_TEXT, ["1970/01/01", "2024/03/02", "2024/03/03"]),
        ("timestamp_ltz(6)", BY_TIMESTAMP, ["01/01", "03/01", "03/02"]),
    ] {
        let lake = lake(at_type, &sink(options));
        let timeless = json!({"id": 4, "at": null, "due": null, "value": 1});
        lake.load(&[row(1, 1, 1), row(2, 1, 1), row(3, 2, 1), timeless.clone()].map(upsert));
        lake.load(&[upsert(row(1, 2, 2)), delete(json!({"id": 3}))]);
        let rows = [row(1, 2, 2), row(2, 1, 1), timeless];
        assert_eq!(lake.rows(), rows);
        assert_eq!(partitions(&lake), expected);
        assert!(lake.run("compact", &[]).assert_success().stdout.contains("compacted"));
        assert_eq!(lake.rows(), rows);
        lake.run("verify", &[]).assert_success();
    }
}

#[test]
fn a_value_that_is_no_time_is_a_bad_record_unless_its_row_is_deleted() {
    let lake = lake("string", &format!("{}hoodie.datasource.write.precombine.field: value", sink(BY_TEXT)));
    let timeless = |id| json!({"id": id, "at": "", "value": 2});
    lake.load(&[upsert(row(1, 1, 1))]);
    lake.add(&[delete(timeless(1)), upsert(timeless(2)), upsert(row(3, 1, 1))]);
    lake.run_once().assert_error(&["column `at`: the value fits no pattern"]);
    lake.run("run", &["--once", "--set=on-bad-record=dead-letter", "--set=state=./state"]).assert_success();
    assert_eq!(lake.ids(), [3]);
}

#[test]
fn a_table_keeps_its_options_and_refuses_others() {
    let made = lake("string", &sink(BY_TEXT));
    made.load(&[upsert(row(1, 1, 1))]);
    for setting in [
        "hoodie.keygen.timebased.output.dateformat=yyyy/MM",
        "hoodie.keygen.timebased.timezone=UTC",
        "hoodie.keygen.timebased.input.dateformat.list.delimiter.regex=;",
    ] {
        made.run_with(&[setting]).assert_error(&["hoodie.keygen.timebased.", "but the table has"]);
    }
    let lake = lake("string", &format!("copy-from: '{}'", made.table().display()));
    lake.run("create", &[]).assert_success();
    lake.write("t/more.jsonl", upsert(row(2, 2, 1)).to_string());
    lake.run_once().assert_success();
    assert_eq!(partitions(&lake), ["2024/03/02", "2024/03/03"]);

    let plain = self::lake("string", &format!("{FIELDS}: due"));
    plain.load(&[upsert(row(1, 1, 1))]);
    assert_eq!(partitions(&plain), ["2024-02-29"]);
    plain.run_with(&[&format!("{CLASS}={TIMESTAMP_BASED}")]).assert_error(&["the table has time partitions by []"]);
}

#[test]
fn an_overwrite_finds_a_plain_field_behind_a_time_of_several_levels() {
    let lake = lake("timestamp_ltz(6)", &sink(BY_DATE_AND_TIMESTAMP));
    let levels = [&format!("{FIELDS}=at:TIMESTAMP,value:SIMPLE")[..], &format!("{OUTPUT}=yyyy/MM")].map(str::to_owned);
    let run = |more: &[&str]| lake.run_with(&[&[&levels[0][..], &levels[1]], more].concat());
    lake.add(&[row(1, 1, 1), row(2, 1, 2)].map(upsert));
    run(&[]).assert_success();
    assert_eq!(partitions(&lake), ["at=2024/03/value=1", "at=2024/03/value=2"]);
    lake.write("t/1.jsonl", upsert(row(3, 1, 2)).to_string());
    run(&["write-mode=INSERT_OVERWRITE", "partition=value=2"]).assert_success();
    assert_eq!(lake.ids(), [1, 3]);
    let refused = run(&["write-mode=INSERT_OVERWRITE", "partition=at=2024/03"]);
    assert!(refused.stderr.contains("`at` partitions by time"));
    assert_eq!(lake.ids(), [1, 3]);
}

#[test]
fn validate_names_each_option_and_type_that_does_not_fit() {
    let time = |more: &str| format!("{CLASS}: {TIMESTAMP_BASED}, {FIELDS}: at, {more}");
    let seconds = time(&format!("{TYPE}: UNIX_TIMESTAMP, {OUTPUT}: yyyy"));
    for (at_type, sink, parts) in [
        ("timestamp(3)", seconds.clone(), &["unit: MICROSECONDS"][..]),
        ("date", seconds.clone(), &["unit: DAYS"]),
        ("string", seconds, &["type: DATE_STRING"]),
        ("boolean", time("hoodie.datasource.write.precombine.field: at"), &["a table by time", "cannot order"]),
        ("int", time(&format!("{TYPE}: EPOCH, {OUTPUT}: yyyy-qq")), &["one of UNIX_TIMESTAMP", "`qq` is not"]),
        ("int", time("hoodie.keygen.timebased.timezone: UTC+8"), &["would take this for UTC"]),
        ("int", time("hoodie.keygen.timebased.timezone: Asia/Nowhere"), &["expected a time zone"]),
        ("int", format!("{FIELDS}: at, {OUTPUT}: yyyy"), &[TIMESTAMP_BASED]),
        ("int", format!("{FIELDS}: 'at:TIMESTAMP'"), &["CustomKeyGenerator"]),
        ("int", format!("{CLASS}: com.example.Own"), &["leave it out"]),
    ] {
        let report = lake(at_type, &sink).run("validate", &[]).assert_code(2).stdout;
        assert!(parts.iter().all(|part| report.contains(part)), "{sink}: {report}");
    }
    let incomplete = lake("int", &time(&format!("{TYPE}: SCALAR")));
    incomplete.run_once().assert_error(&[&format!("`{OUTPUT}` is not set")]);
}

#[test]
fn a_plain_partition_by_a_timestamp_is_refused_with_settings_that_work() {
    let declared = lake("timestamp(3)", &format!("{FIELDS}: at"));
    let offline = declared.run("validate", &[]).assert_code(2).stdout;

    let lake = Lake::from_files("debezium-json", "", &format!("{FIELDS}: at"));
    let fields = json!([{"field": "id", "type": "int64"}, {"field": "at", "type": "int64", "name": "io.debezium.time.Timestamp"}]);
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    lake.add(&[json!({"schema": schema, "payload": upsert(json!({"id": 1, "at": 1_709_251_199_999_i64}))})]);
    let running = lake.run_once().assert_code(1).stderr;
    for message in [&offline, &running] {
        assert!(message.contains("`computed: {at_day: CAST(at AS DATE)}`"), "{message}");
    }
    let (_, second_way) = running.split_once("of a Spark job").unwrap();
    let settings = second_way.lines().next().unwrap().split('`').skip(1).step_by(2).map(|line| line.replace(": ", "="));
    let settings: Vec<_> = settings.collect();
    assert!(settings.iter().all(|setting| offline.contains(&setting.replace('=', ": "))), "{offline}");
    lake.run_with(&Vec::from_iter(settings.iter().map(String::as_str))).assert_success();
    assert_eq!(partitions(&lake), ["2024-02-29"]);
}

/// Tables that Spark and the job write in turns, within the starts of Spark that another test makes.
pub(super) struct SharedTables {
    tables: Vec<(Lake, Vec<&'static str>)>,
    /// For Spark's first start.
    pub(super) writes: Vec<Step>,
}

impl SharedTables {
    pub(super) fn new(hudi: Hudi) -> Self {
        let mut shared = Self { tables: Vec::new(), writes: Vec::new() };
        let version = if hudi == Hudi::V0_15 { 6 } else { 9 };
        let by_text = ["2024/03/02", "2024/03/03", "2024/03/04"];
        let by_both = ["due=2024-02-29/at=2024-03-01", "due=2024-02-29/at=2024-03-02", "due=2024-02-29/at=2024-03-03"];
        // The job is given only this many of the options, since Spark records the others.
        let unrecorded = if hudi == Hudi::V0_15 { [2, 5] } else { [0, 5] };
        for (at_type, spark_type, options, folders, unrecorded) in [
            ("string", "string", BY_TEXT, by_text, unrecorded[0]),
            ("timestamp_ltz(6)", "timestamp", BY_DATE_AND_TIMESTAMP, by_both, unrecorded[1]),
        ] {
            let write = |lake: &Lake, rows: &[Value]| {
                let schema = format!("id bigint, at {spark_type}, due date, value bigint");
                Step::write(lake.table(), &schema, rows).options(&[
                    ("hoodie.table.name", "t"),
                    ("hoodie.datasource.write.table.type", "MERGE_ON_READ"),
                    ("hoodie.datasource.write.recordkey.field", "id"),
                    ("hoodie.datasource.write.precombine.field", "value"),
                    ("hoodie.datasource.write.operation", "upsert"),
                    ("hoodie.metadata.enable", "false"),
                ])
            };
            let common = "index.type: SIMPLE, hoodie.datasource.write.precombine.field: value";
            let sparks = lake(at_type, &format!("{}{common}", sink(&options[..unrecorded])));
            shared.writes.push(write(&sparks, &[row(1, 1, 1), row(2, 1, 2), row(3, 2, 1)]).options(options));
            let ours = lake(at_type, &format!("{}{common}, hoodie.write.table.version: {version}", sink(options)));
            ours.load(&[row(1, 1, 1), row(2, 1, 1), row(3, 2, 1)].map(upsert));
            // Spark finds the options in our table, except those of `CustomKeyGenerator` in version 6.
            let told = if options == BY_TEXT || version > 6 { &[] } else { options };
            shared.writes.push(write(&ours, &[row(2, 1, 2)]).options(told));
            shared.tables.extend([sparks, ours].map(|lake| (lake, folders.to_vec())));
        }
        // Hudi 1.2 could not read this one if it recorded the generator that the config names.
        let only_ours = lake("timestamp_ltz(6)", &sink(BY_TIMESTAMP));
        only_ours.load(&[row(1, 1, 1), row(2, 1, 2), row(3, 2, 1)].map(upsert));
        shared.tables.push((only_ours, vec!["03/01", "03/02", "03/03"]));
        shared
    }

    /// Writes after Spark, and returns the steps for Spark's second start.
    pub(super) fn go_on(&self) -> Vec<Step> {
        for (lake, folders) in &self.tables {
            lake.load(&[upsert(row(1, 3, 3)), delete(json!({"id": 3}))]);
            assert_eq!(lake.rows(), Self::rows());
            assert_eq!(partitions(lake), *folders);
        }
        self.tables.iter().map(|(lake, _)| Step::read(lake.table())).collect()
    }

    pub(super) fn check(results: Vec<Result<Table, String>>, hudi: Hudi) {
        results.into_iter().for_each(|table| assert_same(table.unwrap().rows, &Self::rows(), hudi.version()));
    }

    fn rows() -> [Value; 2] {
        [row(1, 3, 3), row(2, 1, 2)]
    }
}
