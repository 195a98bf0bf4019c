use std::sync::Arc;

use anabranch_core::{ChangeBatch, Op, Split, TableSpec, json_rows, types};
use serde_json::{Value, json};

use super::{Decoder, Inference};
use crate::{Format, FormatOptions, Message};

fn decoder(format: Format, columns: &[(&str, &str)], options: Value) -> Decoder {
    let columns = columns.iter().map(|(name, text)| (name.to_string(), types::parse(text).unwrap())).collect();
    let table = TableSpec { name: "t".into(), key: vec!["id".into()], columns, from: "t".into() };
    Decoder::new(Arc::new(table), format, serde_json::from_value::<FormatOptions>(options).unwrap(), None)
}

fn decode(decoder: &Decoder, values: &[impl AsRef<[u8]>]) -> (Vec<ChangeBatch>, Option<String>) {
    let messages =
        (0..).zip(values).map(|(offset, value)| Message { offset, value: Some(value.as_ref()), ..Message::default() });
    let split = Split { stream: "s".into(), partition: 0 };
    let (batches, error) = decoder.decode(&split, &messages.collect::<Vec<_>>(), Inference::Allowed).unwrap();
    (batches, error.map(|error| error.to_string()))
}

fn rows(batches: &[ChangeBatch]) -> Vec<Value> {
    let mut text = Vec::new();
    batches.iter().for_each(|batch| json_rows::write(&mut text, &batch.rows).unwrap());
    serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
}

/// The column `v` of the one row in `message`, or the error.
fn value_of(decoder: &Decoder, message: String) -> Result<Value, String> {
    let (batches, error) = decode(decoder, &[message]);
    error.map_or_else(|| Ok(rows(&batches)[0]["v"].clone()), Err)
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
fn assert_outcome(found: Result<Value, String>, expected: Result<Value, &str>, case: &str) {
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
        ("date", "\"01/02/2026\"", Err("not a date")),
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
        let decoder = decoder(Format::DebeziumJson, &[("v", data_type)], json!({}));
        assert_outcome(value_of(&decoder, event(value)), expected, &format!("{value} as {data_type}"));
    }
}

#[test]
fn the_decimal_mode_decides_an_ambiguous_string() {
    for (mode, expected) in
        [("string", Ok(json!("1234.00"))), ("precise", Ok(json!("-26588.24"))), ("double", Err("is a string"))]
    {
        let decoder = decoder(Format::DebeziumJson, &[("v", "decimal(9,2)")], json!({"decimal.handling.mode": mode}));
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
        let found = value_of(&decoder(Format::DebeziumJson, &columns, json!({})), with_schema(field.clone(), value));
        assert_outcome(found, expected, &field.to_string());
    }
}

#[test]
fn types_are_inferred_from_the_first_values_and_then_hold() {
    let decoder = decoder(Format::Json, &[], json!({}));
    let first =
        [r#"{"id":1,"late":null,"v":10,"long":12345678901234567890,"never":null}"#, r#"{"id":2,"late":true,"v":10.5}"#];
    let (batches, _) = decode(&decoder, &first);
    let fields =
        batches[0].rows.schema_ref().fields().iter().map(|f| format!("{} {}", f.name(), types::name(f.data_type())));
    assert_eq!(fields.collect::<Vec<_>>(), ["id bigint", "late boolean", "v double", "long string"]);
    assert_eq!(rows(&batches)[0]["long"], "12345678901234567890");
    for (value, cause) in
        [("\"007\"", "it is a string"), ("9007199254740993", "would lose digits"), ("1,\"v\":2", "twice")]
    {
        assert_outcome(value_of(&decoder, format!(r#"{{"id":3,"v":{value}}}"#)), Err(cause), value);
    }
}

#[test]
fn a_row_with_columns_named_schema_and_payload_is_not_unwrapped() {
    let (batches, error) = decode(&decoder(Format::Json, &[], json!({})), &[r#"{"schema":"a","payload":"b","id":1}"#]);
    assert_eq!((rows(&batches), error), (vec![json!({"schema": "a", "payload": "b", "id": 1})], None));
}

#[test]
fn an_update_that_changes_the_key_deletes_the_old_row() {
    let update = |old: &str, new: &str, v: &str| {
        format!(r#"{{"before":{{"id":{old}}},"after":{{"id":{new},"v":{v}}},"op":"u"}}"#)
    };
    let events =
        [update("1", "1.0", "\"a\""), update("1", "2", "\"b\""), update("2", "3", "\"__debezium_unavailable_value\"")];
    let (batches, _) = decode(&decoder(Format::DebeziumJson, &[("id", "int")], json!({})), &events);
    assert_eq!(batches[0].ops, [Op::Upsert, Op::Upsert, Op::Delete, Op::Upsert, Op::FormerKey, Op::Delete]);
    assert_eq!(rows(&batches).iter().map(|row| row["id"].as_i64().unwrap()).collect::<Vec<_>>(), [1, 2, 1, 3, 2, 2]);
}

#[test]
fn a_truncate_stops_the_job_unless_it_is_to_be_skipped() {
    let events = [event("1"), r#"{"op":"m"}"#.into(), r#"{"op":"t"}"#.into(), event("2")];
    let (batches, error) = decode(&decoder(Format::DebeziumJson, &[], json!({})), &events);
    assert!(rows(&batches).len() == 1 && error.unwrap().contains("on-truncate: skip"));
    let (batches, error) = decode(&decoder(Format::DebeziumJson, &[], json!({"on-truncate": "skip"})), &events);
    assert_eq!((rows(&batches).len(), error), (2, None));
}

#[test]
fn a_damaged_message_never_panics_and_never_harms_the_rows_before_it() {
    let sample = include_str!("../../../../tests/fixtures/debezium-postgres/customers.with-schema.tsv");
    let plain = include_str!("../../../../tests/fixtures/debezium-postgres/customers.no-schema.tsv");
    let mut random = fastrand::Rng::with_seed(1);
    for text in [sample, plain] {
        let values: Vec<_> =
            text.lines().map(|line| line.split_once('\t').unwrap().1).filter(|v| !v.is_empty()).collect();
        let first_row = rows(&decode(&decoder(Format::DebeziumJson, &[], json!({})), &values[..1]).0).remove(0);
        for _ in 0..1000 {
            let mut damaged = values[random.usize(..values.len())].as_bytes().to_vec();
            // The payload is the last part of a message with a schema.
            let first = if random.bool() { damaged.len().saturating_sub(900) } else { 0 };
            let at = random.usize(first..damaged.len());
            match random.u8(0..3) {
                0 => damaged.truncate(at),
                1 => damaged[at] = *random.choice(b"\"{}[],:0-\\n\xff").unwrap(),
                _ => drop(damaged.drain(at..damaged.len().min(at + random.usize(1..20)))),
            }
            let (batches, error) =
                decode(&decoder(Format::DebeziumJson, &[], json!({})), &[values[0].as_bytes(), &damaged]);
            let found = rows(&batches);
            assert!(error.is_none() || found.len() == 1, "{error:?}");
            assert_eq!(found[0]["name"], first_row["name"]);
        }
    }
}
