//! INT96, and the calendar of Spark 2.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use parquet::data_type::{Int32Type, Int64Type, Int96, Int96Type};
use serde_json::{Value, json};

use super::{by_pyarrow, by_value, leaf, load, rows_of};
use crate::support::{
    job::Job,
    kudu,
    lake::Lake,
    rows::assert_same,
    spark::{self, Hudi, Step},
};

const AS_INT96: &str = "use_deprecated_int96_timestamps=True";
/// 1970-01-01 and 9999-12-31 in the days of INT96.
const EPOCH: i32 = 2_440_588;
const LAST_DAY: i32 = 5_373_484;

fn int96(day: i32, nanos: i64) -> Int96 {
    vec![nanos as u32, (nanos >> 32) as u32, day as u32].into()
}

fn with_int96(values: &[Int96]) -> Vec<u8> {
    by_value("required int32 id; required int96 at;", &[], |group| {
        leaf::<Int32Type>(group, &(1..).take(values.len()).collect::<Vec<_>>(), None);
        leaf::<Int96Type>(group, values, None);
    })
}

fn column(rows: Vec<Value>, name: &str) -> Vec<Value> {
    rows.into_iter().map(|row| row[name].clone()).collect()
}

#[test]
#[ignore = "needs Python"]
fn int96_reaches_every_year_at_any_depth() {
    let file = by_pyarrow(
        "{'id': [1, 2], 'at': [first := datetime(1, 1, 1), last := datetime(9999, 12, 31, 23, 59, 59, 999999)], \
          'deep': [{'n': 1, 'all': [last, None, first]}, None], \
          'by': pa.array([[(last, first)], None], pa.map_(pa.timestamp('us'), pa.timestamp('us')))}",
        AS_INT96,
    );
    let first = "0001-01-01T00:00:00";
    let last = "9999-12-31T23:59:59.999999";
    assert_eq!(
        rows_of(&file, ""),
        [
            json!({"id": 1, "at": first, "deep": {"n": 1, "all": [last, null, first]}, "by": {last: first}}),
            json!({"id": 2, "at": last, "deep": null, "by": null}),
        ]
    );
}

#[test]
fn int96_is_never_rounded_or_wrapped() {
    let file = with_int96(&[int96(EPOCH, -1000), int96(EPOCH, 1)]);
    let (lake, finished) = load(&file, "");
    finished.assert_error(&["row 2", "column `at`", "does not fit"]);
    assert_eq!(column(lake.rows(), "at"), ["1969-12-31T23:59:59.999999000"]);
    assert_eq!(column(rows_of(&file, "columns: {at: bigint}"), "at"), [-1000, 1]);

    let file = with_int96(&[int96(LAST_DAY, 1)]);
    for table in ["", "columns: {at: bigint}", "columns: {at: timestamp(9)}"] {
        load(&file, table).1.assert_error(&["row 1", "column `at`", "INT96 timestamp value does not fit"]);
    }
    assert_eq!(column(rows_of(&file, "columns: {at: string}"), "at"), ["9999-12-31T00:00:00.000000001"]);

    load(&with_int96(&[int96(-105_000_000, -1000)]), "columns: {at: string}").1.assert_error(&["row 1", "malformed"]);
}

#[test]
fn an_int96_that_fits_no_type_is_set_aside_with_all_its_digits() {
    let lake = Lake::from_files("parquet", "", "");
    lake.write("t/in", with_int96(&[int96(LAST_DAY, 0), int96(LAST_DAY, 1), int96(EPOCH, 0)]));
    let settings = ["--set=state=./state", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"];
    lake.run("run", &[&settings[..], &["--once"]].concat()).assert_success();
    assert_eq!(lake.ids(), [1, 3]);
    let letters = lake.run("dead-letters list", &[&settings[..], &["--format=json"]].concat()).assert_success().stdout;
    let original = BASE64_STANDARD.encode(r#"{"id":2,"at":"9999-12-31T00:00:00.000000001"}"#);
    assert!(letters.contains(&original), "{letters}");
}

#[test]
fn a_load_goes_on_at_the_row_that_stopped_it() {
    let (lake, finished) = load(&with_int96(&[int96(EPOCH, 0), int96(EPOCH, 1000)]), "columns: {at: timestamp(3)}");
    finished.assert_error(&["row 2", "does not fit timestamp(3)"]);
    lake.run("run", &["--once", "--set=tables.t.columns.at=timestamp(6)"]).assert_success();
    assert_eq!(column(lake.rows(), "at"), ["1970-01-01T00:00:00", "1970-01-01T00:00:00.000001"]);
}

#[test]
#[ignore = "needs Kudu"]
fn kudu_gets_the_far_years_or_the_nanoseconds_of_int96() {
    for (value, cell) in [(int96(LAST_DAY, 0), "253402214400000000"), (int96(EPOCH, 1_000_000_001), "1000000001")] {
        let table = kudu::Cluster::shared().new_table();
        let job = Job::new(&format!(
            "state: ./state\nsource: {{type: file, path: ./in, format: parquet}}\ntables: {{t: {{key: [id]}}}}\n\
             sinks: {{s: {{type: kudu, masters: '{}', table-name: {}, create-table: true}}}}\n",
            table.cluster().masters(),
            table.name()
        ));
        job.write("in", with_int96(&[value]));
        job.run_once().assert_success();
        assert_eq!(table.dump(), [format!("id=1 at={cell}")]);
        job.run("verify", &[]).assert_success();
    }
}

#[test]
fn the_footer_tells_which_values_are_in_the_old_calendar() {
    // The Julian 1500-06-15 is the Gregorian 1500-06-25.
    const DAY: i32 = -171_489;
    let old = "1500-06-15";
    let new = "1500-06-25";
    let version = "org.apache.spark.version";
    let write = |notes: &[(&str, &str)]| {
        let fields = "required int32 id; required int32 day (DATE); required int64 at (TIMESTAMP_MILLIS); \
                      required int96 wide; required int64 clock (TIMESTAMP(MILLIS,false));";
        by_value(fields, notes, |group| {
            leaf::<Int32Type>(group, &[1], None);
            leaf::<Int32Type>(group, &[DAY], None);
            leaf::<Int64Type>(group, &[i64::from(DAY) * 86_400_000], None);
            leaf::<Int96Type>(group, &[int96(EPOCH + DAY, 0)], None);
            leaf::<Int64Type>(group, &[i64::from(DAY) * 86_400_000], None);
        })
    };
    for (notes, [day, at, wide]) in [
        (&[][..], [new, new, new]),
        (&[(version, "2.4.8")], [old, old, old]),
        (&[(version, "3.0.3")], [new, new, old]),
        (&[(version, "10.0.0")], [new, new, new]),
        (&[(version, "3.1.2"), ("org.apache.spark.legacyDateTime", "")], [old, old, new]),
        (&[(version, "3.1.2"), ("org.apache.spark.legacyINT96", "")], [new, new, old]),
        (&[("writer.date.proleptic", "false")], [old, new, new]),
    ] {
        let [at, wide, clock] = [at, wide, new].map(|day| format!("{day}T00:00:00"));
        let expected = json!({"id": 1, "day": day, "at": at + "Z", "wide": wide, "clock": clock});
        assert_eq!(rows_of(&write(notes), ""), [expected], "{notes:?}");
    }
    let unknown = write(&[(version, "2.4.8"), ("org.apache.spark.timeZone", "Middle/Earth")]);
    load(&unknown, "").1.assert_error(&["column `at`", "time zone `Middle/Earth`"]);
}

#[test]
#[ignore = "needs Spark"]
fn what_spark_writes_in_its_legacy_mode_is_read_as_spark_reads_it() {
    // A row for every 97 days from before the year 1 to 1920, and for the days around the change of calendars.
    let query = "SELECT id, day, at, array(named_struct('day', day, 'at', at)) AS deep FROM (\
                 SELECT id, date_from_unix_date(int(id)) AS day, timestamp_micros(id * 86400000000 + pmod(id * 7654321987, 86400000000)) AS at \
                 FROM (SELECT id FROM range(-730000, -18000, 97) UNION SELECT id FROM range(-141440, -141400)))";
    let numbers = "id, unix_date(day) AS day, unix_micros(at) AS at, \
                   array(named_struct('day', unix_date(deep[0].day), 'at', unix_micros(deep[0].at))) AS deep";
    // Only Java writes LZ4 in Hadoop's framing, so that is tried here too.
    let settings = [
        "compression.codec=lz4",
        "datetimeRebaseModeInWrite=LEGACY",
        "int96RebaseModeInWrite=LEGACY",
        "writeLegacyFormat=true",
    ];
    let mut steps: Vec<_> = settings.map(|setting| Step::sql(&format!("SET spark.sql.parquet.{setting}"))).into();
    let mut lakes = Vec::new();
    for (zone, stored_as) in [
        ("UTC", "INT96"),
        ("America/Los_Angeles", "TIMESTAMP_MICROS"),
        ("Asia/Shanghai", "TIMESTAMP_MILLIS"),
        ("GMT+05:30", "INT96"),
    ] {
        let lake = Lake::from_files("parquet", "", "");
        let folder = lake.path("t").display().to_string();
        steps.extend([
            Step::sql(&format!("SET spark.sql.session.timeZone={zone}")),
            Step::sql(&format!("SET spark.sql.parquet.outputTimestampType={stored_as}")),
            Step::sql(&format!("INSERT OVERWRITE DIRECTORY '{folder}' USING parquet {query}")),
            Step::sql(&format!("SELECT {numbers} FROM parquet.`{folder}`")),
        ]);
        lakes.push((lake, steps.len() - 1, zone));
    }
    let results: Vec<_> = spark::run(Hudi::V1_2, &steps).into_iter().map(Result::unwrap).collect();
    for (lake, step, zone) in lakes {
        lake.run_once().assert_success();
        assert_same(lake.rows().into_iter().map(as_numbers).collect(), &results[step].rows, zone);
    }
}

/// With days and microseconds since 1970 in place of each `day` and `at`.
fn as_numbers(mut row: Value) -> Value {
    let micros = |text: &str| {
        // `read` gives a year before 0 four digits, and the parser wants six.
        let text = text.strip_prefix('-').map_or(text.to_owned(), |rest| format!("-00{rest}"));
        let clock: jiff::civil::DateTime = text.trim_end_matches('Z').parse().unwrap();
        clock.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0)).as_micros() as i64
    };
    row["day"] = (micros(row["day"].as_str().unwrap()) / 86_400_000_000).into();
    row["at"] = micros(row["at"].as_str().unwrap()).into();
    if let Some(deep) = row.pointer_mut("/deep/0") {
        *deep = as_numbers(deep.take());
    }
    row
}

#[test]
#[ignore = "needs Python"]
fn a_base_file_with_int96_keeps_its_years() {
    let lake = Lake::from_files("json", "columns: {at: timestamp_ltz(6)}", "table.type: COPY_ON_WRITE");
    lake.load(&[json!({"id": 1, "at": "2000-01-01T00:00:00Z"})]);
    let base_file = lake.table().join(&lake.data_files()[0]);
    let columns =
        format!("pq.ParquetFile('{}').read().to_pydict() | {{'at': [datetime(9999, 12, 31)]}}", base_file.display());
    fs::write(base_file, by_pyarrow(&columns, AS_INT96)).unwrap();
    lake.load(&[json!({"id": 2, "at": null})]);
    assert_eq!(lake.rows(), [json!({"id": 1, "at": "9999-12-31T00:00:00Z"}), json!({"id": 2, "at": null})]);
}

fn with_count(id: i32, unit: &str, count: i64) -> Vec<u8> {
    by_value(&format!("required int32 id; required int64 at (TIMESTAMP({unit},false));"), &[], |group| {
        leaf::<Int32Type>(group, &[id], None);
        leaf::<Int64Type>(group, &[count], None);
    })
}

#[test]
fn a_timestamp_that_is_declared_a_number_stops_at_a_second_unit() {
    let lake = Lake::from_files("parquet", "columns: {at: bigint}", "");
    lake.write("t/1", with_count(2, "MICROS", 1_000_000));
    lake.write("t/2", with_count(3, "MILLIS", 2000));
    // The second run has not read the first file.
    for _ in 0..2 {
        lake.run_once().assert_error(&["`at` counts milliseconds", "write the file again in microseconds"]);
        assert_eq!(column(lake.rows(), "at"), [1_000_000]);
    }
    lake.write("t/2", with_count(3, "MICROS", 2_000_000));
    lake.run_once().assert_success();
    assert_eq!(column(lake.rows(), "at"), [1_000_000, 2_000_000]);

    lake.write("t/3", with_int96(&[int96(EPOCH, 1)]));
    lake.run_once().assert_error(&["counts nanoseconds", "`rename: {at: at_2}` and `columns: {at: string}`"]);
    lake.run("run", &["--once", "--set=tables.t.rename.at=at_2", "--set=tables.t.columns.at=string"]).assert_success();
    assert_eq!(column(lake.rows(), "at_2"), [json!("1970-01-01T00:00:00.000000001"), Value::Null, Value::Null]);
}

#[test]
fn a_hudi_column_that_is_recorded_in_nanoseconds_gets_the_far_years() {
    let lake = Lake::from_files("parquet", "", "");
    lake.write("t/1", with_count(3, "NANOS", 1000));
    lake.write("t/2", with_count(4, "MICROS", 2));
    lake.run_once().assert_success();
    assert_eq!(column(lake.rows(), "at"), ["1970-01-01T00:00:00.000001000", "1970-01-01T00:00:00.000002000"]);
    lake.write("t/3", with_int96(&[int96(EPOCH, 0)]));
    lake.write("t/4", with_count(2, "MICROS", 253_402_214_400_000_000));
    lake.run_once().assert_success();
    assert_eq!(
        column(lake.rows(), "at"),
        ["1970-01-01T00:00:00", "9999-12-31T00:00:00", "1970-01-01T00:00:00.000001", "1970-01-01T00:00:00.000002"]
    );
    lake.run("verify", &[]).assert_success();
}
