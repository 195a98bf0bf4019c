//! One value, into one column.

use anabranch_api::Op;
use serde_json::{Map, Value, json};

use super::{Setup, decode};
use crate::{Dispatcher, Format};

fn decoder(format: Format, columns: &[(&str, &str)], options: Value) -> Dispatcher {
    let columns: Map<_, _> = columns.iter().map(|(name, text)| (name.to_string(), json!(text))).collect();
    Setup::new(format, json!({"columns": columns}), options).start()
}

/// The column `v` of the one row in `message`, or the error.
fn value_of(decoder: &Dispatcher, message: String) -> Result<Value, String> {
    let decoded = decode(decoder, &[message]);
    decoded.problem().map_or_else(|| Ok(decoded.rows()[0]["v"].clone()), Err)
}

fn event(value: &str) -> String {
    format!(r#"{{"after":{{"id":1,"v":{value}}},"op":"c"}}"#)
}

fn with_schema(mut field: Value, value: &str) -> String {
    field["field"] = "v".into();
    let row = json!({"type": "struct", "field": "after", "fields": [{"type": "int32", "field": "id"}, field]});
    format!(r#"{{"schema":{},"payload":{}}}"#, json!({"type": "struct", "fields": [row]}), event(value))
}

#[track_caller]
pub(super) fn assert_outcome(found: Result<Value, String>, expected: Result<Value, &str>, case: &str) {
    match (&found, &expected) {
        (Ok(found), Ok(expected)) if found == expected => {}
        (Err(found), Err(expected)) if found.contains("column `v") && found.contains(expected) => {}
        _ => panic!("{case}: {found:?} instead of {expected:?}"),
    }
}

#[test]
fn a_value_fits_its_declared_type_exactly_or_is_refused() {
    for (data_type, value, expected) in [
        ("tinyint", "-128", Ok(json!(-128))),
        ("tinyint", "128", Err("out of range")),
        ("bigint", "-9223372036854775808", Ok(json!(i64::MIN))),
        ("bigint", "9223372036854775808", Err("out of range")),
        ("bigint", "1.0e3", Ok(json!(1000))),
        ("bigint", "1.5", Err("has a fraction")),
        ("bigint", "1e999999999", Err("too many digits")),
        ("bigint", "\"42\"", Ok(json!(42))),
        ("bigint", "true", Err("not a number")),
        ("float", "1e39", Err("out of range")),
        ("double", "\"-Infinity\"", Ok(json!("-Infinity"))),
        ("boolean", "2", Err("not a boolean")),
        (
            "decimal(38,2)",
            "123456789012345678901234567890123456.78",
            Ok(json!("123456789012345678901234567890123456.78")),
        ),
        ("decimal(4,2)", "1.230", Ok(json!("1.23"))),
        ("decimal(4,2)", "1.234", Err("too many decimal places")),
        ("decimal(4,2)", "100", Err("too many digits")),
        ("decimal(9,2)", "\"/w==\"", Ok(json!("-0.01"))),
        ("decimal(9,2)", "\"12.5\"", Ok(json!("12.50"))),
        ("decimal(9,2)", "\"1234\"", Err("set `decimal.handling.mode`")),
        ("decimal(9,2)", r#"{"scale":1,"value":"Dw=="}"#, Ok(json!("1.50"))),
        ("string", "1.10", Ok(json!("1.10"))),
        ("string", r#"{"a \" ": [1]}"#, Ok(json!(r#"{"a \" ":[1]}"#))),
        ("float", "16777217", Err("would lose digits")),
        ("double", "1e-400", Err("out of range")),
        ("date", "20260131", Err("counts days since 1970")),
        ("timestamp(3)", "\"2016-12-31T23:59:60Z\"", Err("leap second")),
        ("bytes", "\"not base64\"", Err("not base64")),
        ("date", "-1", Ok(json!("1969-12-31"))),
        ("date", "\"2026-01-31T10:00:00\"", Err("has a time of day")),
        ("date", "\"01/02/2026\"", Err("set `date-order`")),
        ("date", "\"-0043-03-15Z\"", Ok(json!("-0043-03-15"))),
        ("date", "\"+9999999-01-01\"", Err("out of range")),
        ("date", "\"0000-00-00\"", Ok(json!(null))),
        ("date", "\"2020-00-00\"", Ok(json!(null))),
        ("date", "\"2020-13-01\"", Err("not a date")),
        ("date", r#"{"year":2023,"month":2,"day":29}"#, Err("not a valid date")),
        ("time(6)", "\"-838:59:59.5\"", Ok(json!("-838:59:59.500000"))),
        ("time(6)", "\"12:61\"", Err("not a time")),
        ("timestamp(9)", "\"0001-01-01T00:00:00\"", Err("out of range")),
        ("time(3)", "1500", Ok(json!("00:00:01.500"))),
        ("timestamp(3)", "1767225600000", Ok(json!("2026-01-01T00:00:00"))),
        ("timestamp(3)", "1767225600000000", Err("the precision says the unit")),
        ("timestamp(3)", "\"2026-01-01 00:00:00.0001\"", Err("more precise than the column")),
        ("timestamp_ltz(6)", "\"2026-01-01T02:00:00+02:00\"", Ok(json!("2026-01-01T00:00:00Z"))),
        ("timestamp_ltz(6)", "\"9999-12-31T23:59:59.999999Z\"", Ok(json!("9999-12-31T23:59:59.999999Z"))),
        ("array<int>", "[1, \"x\"]", Err("does not fit int")),
        ("row<a int>", r#"{"a": 1, "b": 2}"#, Err("no such field")),
        ("map<string,int>", r#"{"a": null}"#, Ok(json!({"a": null}))),
    ] {
        let decoder = decoder(Format::DEBEZIUM_JSON, &[("v", data_type)], json!({}));
        assert_outcome(value_of(&decoder, event(value)), expected, &format!("{value} as {data_type}"));
    }
}

#[test]
fn the_decimal_mode_decides_an_ambiguous_string() {
    for (mode, expected) in
        [("string", Ok(json!("1234.00"))), ("precise", Ok(json!("-26588.24"))), ("double", Err("is a string"))]
    {
        let decoder = decoder(Format::DEBEZIUM_JSON, &[("v", "decimal(9,2)")], json!({"decimal.handling.mode": mode}));
        assert_outcome(value_of(&decoder, event("\"1234\"")), expected, mode);
    }
}

#[test]
fn an_embedded_schema_gives_the_type() {
    let logical = |kind: &str, name: &str| json!({"type": kind, "name": format!("io.debezium.time.{name}")});
    let decimal = |precision: &str| {
        json!({"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
               "parameters": {"scale": "2", "connect.decimal.precision": precision}})
    };
    let huge = "\"AQAAAAAAAAAAAAAAAAAAAAAAAAAA\"";
    for (field, declared, value, expected) in [
        (logical("int64", "Timestamp"), None, "1", Ok(json!("1970-01-01T00:00:00.001"))),
        (logical("int64", "NanoTimestamp"), None, "1", Ok(json!("1970-01-01T00:00:00.000000001"))),
        (logical("int64", "Timestamp"), Some("timestamp(6)"), "1", Ok(json!("1970-01-01T00:00:00.001000"))),
        (logical("int64", "MicroTime"), None, "1", Ok(json!("00:00:00.000001"))),
        (logical("int32", "Date"), Some("timestamp(3)"), "1", Err("cannot be read as")),
        (decimal("60"), None, huge, Ok(json!("14615016373309029182036848327162830196559325429.76"))),
        (decimal("9"), None, huge, Err("too many digits")),
        (decimal("9"), Some("string"), "\"ZA==\"", Ok(json!("1.00"))),
        (json!({"type": "int32"}), None, "\"1\"", Err("it is a string")),
    ] {
        let columns = Vec::from_iter(declared.map(|declared| ("v", declared)));
        let found = value_of(&decoder(Format::DEBEZIUM_JSON, &columns, json!({})), with_schema(field.clone(), value));
        assert_outcome(found, expected, &field.to_string());
    }
}

#[test]
fn types_are_inferred_from_the_first_values_and_then_hold() {
    let decoder = decoder(Format::JSON, &[], json!({}));
    let first =
        [r#"{"id":1,"late":null,"v":10,"long":12345678901234567890,"never":null}"#, r#"{"id":2,"late":true,"v":10.5}"#];
    let decoded = decode(&decoder, &first);
    assert_eq!(decoded.columns(), ["id bigint", "late boolean", "v double", "long string"]);
    assert_eq!(decoded.rows()[0]["long"], "12345678901234567890");
    for (value, cause) in
        [("\"007\"", "it is a string"), ("9007199254740993", "would lose digits"), ("1,\"v\":2", "twice")]
    {
        assert_outcome(value_of(&decoder, format!(r#"{{"id":3,"v":{value}}}"#)), Err(cause), value);
    }
}

#[test]
fn a_row_with_columns_named_schema_and_payload_is_not_unwrapped() {
    let decoded = decode(&decoder(Format::JSON, &[], json!({})), &[r#"{"schema":"a","payload":"b","id":1}"#]);
    assert_eq!((decoded.rows(), decoded.error), (vec![json!({"schema": "a", "payload": "b", "id": 1})], None));
}

#[test]
fn an_update_that_changes_the_key_deletes_the_old_row() {
    let update = |old: &str, new: &str, v: &str| {
        format!(r#"{{"before":{{"id":{old}}},"after":{{"id":{new},"v":{v}}},"op":"u"}}"#)
    };
    let events =
        [update("1", "1.0", "\"a\""), update("1", "2", "\"b\""), update("2", "3", "\"__debezium_unavailable_value\"")];
    let decoded = decode(&decoder(Format::DEBEZIUM_JSON, &[("id", "int")], json!({})), &events);
    let expected =
        [(Op::Upsert, 1), (Op::Upsert, 2), (Op::Delete, 1), (Op::Upsert, 3), (Op::FormerKey, 2), (Op::Delete, 2)];
    assert_eq!(decoded.changes(), expected);
}

#[test]
fn the_time_mode_gives_the_unit_of_a_number_without_a_schema() {
    for (mode, data_type, expected) in [
        ("adaptive", "time(3)", Ok(json!("00:50:00"))),
        ("adaptive_time_microseconds", "time(3)", Ok(json!("00:00:03"))),
        ("adaptive_time_microseconds", "timestamp(3)", Ok(json!("1970-01-01T00:50:00"))),
        ("connect", "timestamp(6)", Ok(json!("1970-01-01T00:50:00"))),
        ("microseconds", "timestamp(3)", Ok(json!("1970-01-01T00:00:03"))),
        ("nanoseconds", "timestamp(3)", Ok(json!("1970-01-01T00:00:00.003"))),
        ("isostring", "timestamp(3)", Err("never gives")),
        ("structured", "time(3)", Err("never gives")),
    ] {
        let decoder = decoder(Format::DEBEZIUM_JSON, &[("v", data_type)], json!({"time.precision.mode": mode}));
        assert_outcome(value_of(&decoder, event("3000000")), expected, mode);
    }
}

#[test]
fn a_placeholder_is_recognised_in_every_spelling_and_only_where_debezium_may_have_written_it() {
    let is_unchanged = |format, setting: Option<&str>, value: &str| {
        let options = setting.map_or(json!({}), |setting| json!({"unavailable.value.placeholder": setting}));
        let decoded = decode(&decoder(format, &[], options), &[format!(r#"{{"id":1,"v":{value}}}"#)]);
        decoded.batches().next().unwrap().unchanged.len() == 1
    };
    let usual = r#""__debezium_unavailable_value""#;
    for value in [usual, r#"[ "b68a35a7-17ad-35b3-af2a-ae46edb4545a" ]"#] {
        assert!(is_unchanged(Format::JSON_VERSIONS, None, value), "{value}");
        assert!(!is_unchanged(Format::JSON_VERSIONS, Some("n a"), value) && !is_unchanged(Format::JSON, None, value));
    }
    for value in [r#""n a""#, r#""biBh""#, r#"["n a"]"#, "[110, 32, 97]", r#"{"n a": "n a"}"#] {
        assert!(
            ["n a", "hex:6e2061"].iter().all(|setting| is_unchanged(Format::JSON_VERSIONS, Some(setting), value)),
            "{value}"
        );
    }
    for value in [r#""n ab""#, r#"["na"]"#, r#"["n a", "b"]"#] {
        assert!(!is_unchanged(Format::JSON_VERSIONS, Some("n a"), value), "{value}");
    }
}

#[test]
fn an_inferred_type_widens_to_one_that_is_exact_and_only_from_that_record_on() {
    let row = |value: &str| format!(r#"{{"id":1,"v":{value}}}"#);
    for (value, wider, stored) in [
        ("10.5", "v decimal(38,19)", "10.5000000000000000000"),
        ("12345678901234567890", "v decimal(38,0)", "12345678901234567890"),
    ] {
        let decoder = decoder(Format::JSON, &[], json!({}));
        decode(&decoder, &[row("1")]);
        let decoded = decode(&decoder, &[row("9223372036854775807"), row(value)]);
        assert_eq!((decoded.outline(), &decoded.columns()[1][..]), (vec!["rows 0; rows 1".to_owned()], wider));
        assert_eq!(decoded.rows(), [json!({"id": 1, "v": i64::MAX}), json!({"id": 1, "v": stored})]);
        assert_outcome(value_of(&decoder, row("1e40")), Err("too many digits"), "no type holds it");
        assert!(decode(&decoder, &[r#"{"id":1.5}"#]).error.unwrap().contains("has a fraction"), "a key never widens");
    }
}
