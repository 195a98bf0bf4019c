//! Each of PostgreSQL's types, from the real Debezium connector in each of its modes.
//!
//! The expected rows are those of `postgres-types.sql`, as `read` prints them.

use serde_json::{Value, json};

use super::{assert_nested, captured, cases::dead_letters, changed, comparable, run_until, sink_names};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        databases::{Postgres, as_avro, without_schemas},
        fixture, json_lines,
        process::Signal,
        registry::Permit,
        rows,
        spark::{self, Hudi, Step},
    },
};

const LAST_DAY: &str = "+5881580-07-11";
const FIRST_DAY: &str = "-5877641-06-23";
/// The infinities are the extremes of their unit.
const MICROS: [&str; 2] = ["+294247-01-10T04:00:54.775807", "-290308-12-21T19:59:05.224192"];

fn numbers() -> Vec<Value> {
    let nines = |whole: usize, places: usize| format!("{}.{}", "9".repeat(whole), "9".repeat(places));
    vec![
        json!({"id": 1, "fixed": "12.5000000000", "wide": "12.50000000000000000000", "free": "12.5", "cash": "12.50"}),
        json!({"id": 2, "fixed": nines(28, 10), "wide": nines(40, 20),
               "free": "123456789012345678901234567890123456789012345.678", "cash": "92233720368547758.07"}),
        json!({"id": 3, "fixed": format!("-{}", nines(28, 10)), "wide": "-0.00000000000000000001",
               "free": "-0.000000000000000000001", "cash": "-0.01"}),
        json!({"id": 4}),
    ]
}

/// With every time and timestamp in microseconds.
fn times() -> Vec<Value> {
    let infinite = |id: i64, day: &str, time: &str| json!({"id": id, "day": day, "stamp3": time, "stamp6": time, "instant": format!("{time}Z")});
    vec![
        json!({"id": 1, "day": "2024-02-29", "time3": "23:59:59.999000", "time6": "12:00:00.123456",
               "stamp3": "2024-02-29T23:59:59.999000", "stamp6": "1969-12-31T23:59:59.999999", "instant": "2024-07-01T06:59:59.500000Z"}),
        json!({"id": 2, "day": "0001-01-01", "time3": "00:00:00", "time6": "00:00:00",
               "stamp3": "0001-01-01T00:00:00", "stamp6": "1582-10-10T12:00:00", "instant": "1000-01-01T00:00:00Z"}),
        json!({"id": 3, "day": "9999-12-31", "stamp3": "9999-12-31T23:59:59.999000",
               "stamp6": "9999-12-31T23:59:59.999999", "instant": "9999-12-31T23:59:59.999999Z"}),
        infinite(4, LAST_DAY, MICROS[0]),
        infinite(5, FIRST_DAY, MICROS[1]),
        json!({"id": 6, "day": "-0043-03-15", "stamp3": "-0043-03-15T12:00:00",
               "stamp6": "+20000-01-01T00:00:00", "instant": "+20000-01-01T00:00:00Z"}),
        json!({"id": 7}),
    ]
}

fn others() -> Vec<Value> {
    vec![
        json!({"id": 1, "flag": true, "small": i16::MAX, "big": i64::MAX, "single": 3.402_823_5e38, "twice": f64::MAX,
               "words": "007 \"é\" \\ \n😀", "padded": "a  ", "raw": "AP8Q", "uid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
               "doc": r#"{"a": [1, 2.50]}"#, "markup": "<a/>", "feeling": "glad", "address": "10.0.0.1", "span": "[1,5)",
               "pairs": r#"{"k":"v"}"#, "path": "a.b", "one_bit": true, "bits": "AQI=",
               "spot": {"x": 1.5, "y": 2.0, "wkb": "AQEAAAAAAAAAAAD4PwAAAAAAAABA", "srid": null},
               "lapse": 86_401_500_000_i64, "zoned": "10:00:00Z", "counts": [1, null, 3], "labels": ["a", "b c"],
               "prices": ["1.50", "-999.99"], "days": ["2024-02-29"]}),
        json!({"id": 2, "flag": false, "small": i16::MIN, "big": i64::MIN, "single": "NaN", "twice": "-Infinity",
               "words": "", "raw": "AA==", "counts": []}),
    ]
}

fn database() -> Postgres {
    let database = Postgres::create();
    database.execute(&fixture("databases/postgres-types.sql"));
    database
}

/// Runs the job until it has the tables `numbers` and `times`. Kudu sets aside the dates that it cannot hold,
/// outside the years 1 to 9999.
#[track_caller]
fn replicate_times(replica: &Replica, times: &[Value]) {
    let is_held =
        |sink: &str, row: &Value| sink != "kudu" || !row["day"].as_str().is_some_and(|day| day.starts_with(['+', '-']));
    let mut job = replica.spawn(&["--set=on-bad-record=dead-letter"]);
    job.wait_until("the numbers", || replica.count("numbers") == numbers().len());
    for sink in sink_names() {
        let expected = Vec::from_iter(times.iter().filter(|row| is_held(sink, row)).cloned());
        let read = || json_lines(&replica.run("read", &["--sink", sink, "--table", "times"]).stdout);
        job.wait_until("the times", || read().len() >= expected.len());
        rows::assert_same(comparable(read(), sink), &comparable(expected, sink), sink);
    }
    job.stop(Signal::TERM).assert_success();
    assert_eq!(dead_letters(replica).len(), times.iter().filter(|row| !is_held("kudu", row)).count());
}

const IN_MICROS: &str =
    "times: {columns: {time3: time(6), time6: time(6), stamp3: timestamp(6), stamp6: timestamp(6)}}";

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium, the registry, Spark and every sink's server"]
fn every_type_reaches_every_sink_from_json_and_from_avro_and_spark_reads_it() {
    let database = database();
    let permit = Permit::take();
    let sources = [("debezium-json", json!({})), ("debezium-avro-confluent", as_avro(&permit))]
        .map(|(format, connector)| captured(&database.capture(&[connector]), format));
    let replicas = sources.map(|source| {
        let replica = Replica::new(all_sinks(), &source, &format!("numbers: {{}}, {IN_MICROS}"));
        replicate_times(&replica, &times());
        replica.assert_read("numbers", &numbers());
        let others_only = Replica::new(all_sinks(), &source, "others: {}");
        run_until(&others_only, &[("others", 2)]);
        assert_nested(&others_only, "others", &others());
        [replica, others_only]
    });

    drop(permit);

    // Spark prints six digits and a zone for every timestamp, and has no times of day.
    let mut in_spark = changed(
        &times(),
        [
            (0, "time3", json!(86_399_999_000_i64)),
            (0, "time6", json!(43_200_123_456_i64)),
            (1, "time3", json!(0)),
            (1, "time6", json!(0)),
        ],
    );
    for row in &mut in_spark {
        for column in ["stamp3", "stamp6", "instant"] {
            let Some(text) = row[column].as_str().map(|text| text.trim_end_matches('Z')) else { continue };
            row[column] = format!("{text}{}Z", if text.contains('.') { "" } else { ".000000" }).into();
        }
    }
    let tables = [("numbers", numbers()), ("times", in_spark), ("others", others())];
    let [replica, others_only] = &replicas[0];
    let reads =
        [replica.path("lake/numbers"), replica.path("lake/times"), others_only.path("lake/others")].map(Step::read);
    for hudi in Hudi::ALL {
        for (found, (_, expected)) in spark::run(hudi, &reads).into_iter().zip(&tables) {
            let mut found = found.unwrap().rows;
            found.iter_mut().for_each(|row| row.as_object_mut().unwrap().retain(|_, value| !value.is_null()));
            rows::assert_same(found, expected, hudi.version());
        }
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium and every sink's server"]
fn each_mode_for_times_and_decimals_reaches_every_sink_with_and_without_schemas() {
    let database = database();
    // What these modes lose, Debezium has lost.
    let in_millis = changed(
        &times(),
        [
            (0, "time6", json!("12:00:00.123000")),
            (0, "stamp6", json!("1969-12-31T23:59:59.999000")),
            (2, "stamp6", json!("9999-12-31T23:59:59.999000")),
        ],
    );
    let mut in_nanos = times();
    [1, 2, 5]
        .into_iter()
        .for_each(|row| ["stamp3", "stamp6"].into_iter().for_each(|column| in_nanos[row][column] = Value::Null));
    let fixed = |values: [Value; 3]| {
        Vec::from_iter((1..).zip(values).map(|(id, value)| json!({"id": id, "fixed": value})).chain([json!({"id": 4})]))
    };
    let exact = fixed([0, 1, 2].map(|row| numbers()[row]["fixed"].clone()));
    let doubles = fixed([12.5, 1e28, -1e28].map(Value::from));
    let numeric = json!({"value.converter.decimal.format": "NUMERIC"});
    let cases = [
        ("microseconds", "precise", without_schemas(), times()),
        ("adaptive_time_microseconds", "precise", numeric, times()),
        ("connect", "string", without_schemas(), in_millis.clone()),
        ("connect", "double", json!({}), in_millis),
        ("microseconds", "precise", json!({}), times()),
        ("nanoseconds", "string", json!({}), in_nanos),
        ("isostring", "precise", json!({}), times()),
        ("structured", "precise", json!({}), times()),
        ("structured", "double", without_schemas(), times()),
    ];
    let sources = cases.each_ref().map(|(time, decimal, connector, _)| {
        let modes = json!({"time.precision.mode": time, "decimal.handling.mode": decimal, "table.include.list": "public.(times|numbers)"});
        let source = captured(&database.capture(&[modes, connector.clone()]), "debezium-json");
        format!("{source}, time.precision.mode: {time}, decimal.handling.mode: {decimal}")
    });
    for (source, (_, decimal, connector, times)) in sources.iter().zip(cases) {
        let has_schemas = connector != without_schemas();
        let tables = if has_schemas {
            IN_MICROS.to_owned()
        } else {
            IN_MICROS.replace("{time3", "{day: date, instant: timestamp_ltz(6), time3")
        };
        let columns = if decimal == "double" { "" } else { ", columns: {fixed: 'decimal(38,10)'}" };
        let replica = Replica::new(all_sinks(), source, &format!("numbers: {{include: fixed{columns}}}, {tables}"));
        replicate_times(&replica, &times);
        replica.assert_read("numbers", if decimal == "double" { &doubles } else { &exact });
    }
}
