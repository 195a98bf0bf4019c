//! Types that neither the config nor a message's own schema gives.

use std::sync::Arc;

use anabranch_api::{Op, types};
use arrow_schema::{DataType, Field, Schema};
use serde_json::json;

use super::{Setup, chunk, decode, decode_messages, keyed};
use crate::{Format, KeyFormat, Route};

#[test]
fn a_tombstone_without_a_schema_takes_the_key_type_of_the_values() {
    let row = json!({"type": "struct", "field": "after", "fields": [
        {"type": "int32", "name": "io.debezium.time.Date", "field": "id"}, {"type": "string", "field": "v"}]});
    let event = json!({"schema": {"type": "struct", "fields": [row]}, "payload": {"after": {"id": 1}, "op": "c"}});
    let event = event.to_string();
    let [row, tombstone] = [Some(&event[..]), None].map(|value| keyed(r#"{"id":1}"#, value));
    let dispatcher = Setup::plain(Format::DEBEZIUM_JSON).start();
    assert!(dispatcher.decode_ahead(&Arc::new(chunk(Route::All([0].into()), [tombstone]))).is_none());
    let deleted = json!({"id": "1970-01-02"});
    assert_eq!(decode_messages(&dispatcher, [tombstone, tombstone, row]).rows()[..2], [deleted.clone(), deleted]);
    assert_eq!(decode_messages(&dispatcher, [tombstone]).columns(), ["id date"]);
}

#[test]
fn a_plain_tombstone_that_names_no_row_is_bad() {
    for (key_format, key, hint) in
        [(None, "7", "`raw` or `json`"), (Some(KeyFormat::Json), "a", "`key.format: raw`"), (None, r#"{"x":1}"#, "")]
    {
        let mut setup = Setup::plain(Format::JSON_VERSIONS);
        setup.decoding.key_format = key_format;
        let chunk = Arc::new(chunk(Route::All([0].into()), [keyed(key, None)]));
        let error = setup.start().decode(&chunk).pop().unwrap().unwrap_err();
        assert!(error.message().contains("names no row") && format!("{error:?}").contains(hint), "{error:?}");
    }
    assert_eq!(decode_messages(&Setup::plain(Format::DEBEZIUM_JSON).start(), [keyed("7", None)]).problem(), None);
}

#[test]
fn a_number_is_a_double_only_while_that_keeps_its_digits() {
    let row = |value: &str| format!(r#"{{"id":1,"v":{value}}}"#);
    let long = "12345678901234567.89";
    let dispatcher = Setup::plain(Format::JSON).start();
    let doubles = ["-0.30000000000000004", "0.10000000000000001", "2.82879384806159008E17", "1.500000000000000000000"];
    let decoded = decode(&dispatcher, &doubles.map(row));
    assert_eq!((decoded.problem(), &decoded.columns()[1][..]), (None, "v double"));
    for value in [long, "9007199254740.9931", "0.1234567890123456789012"] {
        assert!(decode(&dispatcher, &[row(value)]).error.unwrap().contains("lose digits"), "{value}");
    }
    for first in [long, "10.5"] {
        let decoded = decode(&Setup::plain(Format::JSON_VERSIONS).start(), &[first, long].map(row));
        assert_eq!(decoded.rows(), [first, long].map(|value| json!({"id": 1, "v": value})));
    }
    let declared = Setup::new(Format::JSON, json!({"columns": {"v": "double"}}), json!({}));
    assert_eq!(decode(&declared.start(), &[row(long)]).problem(), None);
}

#[test]
fn a_sinks_type_gives_no_unit_or_scale_that_the_source_may_not_share() {
    for (data_type, mode, value, expected) in [
        ("timestamp(6)", "adaptive", "1767225600000", Err("milliseconds or microseconds")),
        ("timestamp(6)", "connect", "1767225600000", Ok("2026-01-01T00:00:00")),
        ("timestamp(6)", "adaptive", "1767225600000000", Ok("2026-01-01T00:00:00")),
        ("timestamp(6)", "adaptive", "0", Ok("1970-01-01T00:00:00")),
        ("timestamp(3)", "adaptive", "1767225600000", Ok("2026-01-01T00:00:00")),
        ("decimal(9,2)", "adaptive", r#""/w==""#, Err("does not tell its scale")),
        ("decimal(9,2)", "adaptive", r#""12.5""#, Ok("12.50")),
    ] {
        let mut setup = Setup::new(Format::DEBEZIUM_JSON, json!({}), json!({"time.precision.mode": mode}));
        let known = [Field::new("v", types::parse(data_type).unwrap(), true)];
        setup.request.tables[0].known_schema = Some(Arc::new(Schema::new(known.to_vec())));
        let decoded = decode(&setup.start(), &[format!(r#"{{"after":{{"id":1,"v":{value}}},"op":"c"}}"#)]);
        match expected {
            Ok(expected) => assert_eq!(decoded.rows(), [json!({"v": expected, "id": 1})], "{value}"),
            Err(cause) => assert!(decoded.error.unwrap().contains(cause), "{value}"),
        }
    }
}

#[test]
fn a_bad_record_has_no_say_in_the_columns() {
    let event = |op: &str, row: &str| format!(r#"{{"after":{row},"op":"{op}"}}"#);
    let good = event("c", r#"{"id":9007199254740993,"n":5,"b":true}"#);
    for bad in [
        event("x", r#"{"id":1,"n":0.5,"junk":1}"#),
        event("c", r#"{"id":1.5,"n":0.5,"junk":1}"#),
        event("c", r#"{"id":1,"n":0.5,"junk":1,"b":"x"}"#),
    ] {
        let decoded = decode(&Setup::plain(Format::DEBEZIUM_JSON).setting_aside().start(), &[&good, &bad, &good]);
        assert_eq!(decoded.outline(), ["rows 0; bad 1; rows 2"], "{bad}");
        assert_eq!(decoded.columns(), ["id bigint", "n bigint", "b boolean"], "{bad}");
    }
}

#[test]
fn a_raw_tombstone_before_the_first_row_has_no_say_in_the_keys_type() {
    let start = |table| {
        let mut setup = Setup::new(Format::JSON_VERSIONS, table, json!({}));
        setup.decoding.key_format = Some(KeyFormat::Raw);
        setup.start()
    };
    let dispatcher = start(json!({}));
    let tombstone = keyed("1", None);
    // An earlier chunk may hold its row.
    let with_another = chunk(Route::All([0].into()), [tombstone, keyed("2", Some("{"))]);
    assert!(dispatcher.decode_ahead(&Arc::new(with_another)).is_none());
    assert_eq!(decode_messages(&dispatcher, [tombstone]).outline(), [""]);
    let decoded = decode_messages(&dispatcher, [keyed("1", Some(r#"{"id":1}"#)), tombstone]);
    assert_eq!(decoded.changes(), [(Op::Upsert, 1), (Op::Delete, 1)]);
    assert_eq!(decode_messages(&dispatcher, [tombstone]).changes(), [(Op::Delete, 1)]);
    assert_eq!(decode_messages(&start(json!({"columns": {"id": "int"}})), [tombstone]).changes(), [(Op::Delete, 1)]);
}

#[test]
fn a_sinks_float_takes_a_number_only_while_that_keeps_its_digits() {
    for (value, data_type) in [
        ("0.1", "float"),
        ("3.4028235E38", "float"),
        ("1.4E-45", "float"),
        ("0.10000000149011612", "float"),
        ("0.123456789", "double"),
        ("1234567.89", "double"),
        ("1.23456e-44", "double"),
    ] {
        let mut setup = Setup::plain(Format::DEBEZIUM_JSON);
        setup.request.tables[0].known_schema =
            Some(Arc::new(Schema::new(vec![Field::new("v", DataType::Float32, true)])));
        let decoded = decode(&setup.start(), &[format!(r#"{{"after":{{"id":1,"v":{value}}},"op":"c"}}"#)]);
        assert_eq!(decoded.columns()[0], format!("v {data_type}"), "{value}");
        if data_type == "double" {
            assert_eq!(decoded.rows()[0]["v"].as_f64(), value.parse().ok());
        }
    }
}

#[test]
fn sparse_rows_give_their_columns_in_order_and_make_the_next_chunks_short() {
    let mut values = Vec::from_iter((0..300).map(|id| json!({"id": id, format!("c{id}"): id}).to_string()));
    values.extend([r#"{"id":"bad","junk":1}"#.to_owned(), r#"{"id":300,"c0":0.5,"last":true}"#.to_owned()]);
    let dispatcher = Setup::plain(Format::JSON).setting_aside().start();
    let before = dispatcher.least_row_bytes();
    let columns = decode(&dispatcher, &values).columns();
    assert_eq!(columns[..3], ["id bigint", "c0 double", "c1 bigint"]);
    assert_eq!(columns[300..], ["c299 bigint", "last boolean"]);
    assert_eq!([before, dispatcher.least_row_bytes()], [8, 302 * 8]);
}
