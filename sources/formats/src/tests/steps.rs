//! What becomes of a run of messages: bad records, stops, routing, keys and metadata.

use std::sync::Arc;

use anabranch_api::{Cursor, Op, Position, TableRead, TableSpec};
use serde_json::json;

use super::{Setup, chunk, decode, decode_chunk, decode_messages, keyed, split, unkeyed};
use crate::{Format, KeyFormat, MAX_RECORD_BYTES, Message, Route};

fn event(table: &str, id: i64) -> String {
    json!({"after": {"id": id}, "source": {"db": "shop", "table": table, "ts_ms": 1500}, "op": "c"}).to_string()
}

#[test]
fn a_bad_record_is_set_aside_with_its_bytes_and_brings_no_columns() {
    let deep = format!(r#"{{"id":4,"v":{}}}"#, "[".repeat(100_000));
    let long = format!(r#"{{"id":5,"v":"{}"}}"#, "x".repeat(MAX_RECORD_BYTES));
    let values = [r#"{"id":0}"#, "{", r#"{"junk":1}"#, r#"{"id":3}"#, &deep, &long, r#"{"id":6}"#];
    let decoded = decode(&Setup::plain(Format::JSON).setting_aside().start(), &values);
    assert_eq!(decoded.outline(), ["rows 0; bad 1; bad 2; rows 3; bad 4; bad 5; rows 6"]);
    assert_eq!((decoded.columns(), decoded.events[0].end.offset), (vec!["id bigint".to_owned()], 7));
    assert_eq!(decoded.events[0].originals.as_ref().unwrap().get(2).unwrap().value.unwrap(), values[2].as_bytes());
    assert!(decode(&Setup::plain(Format::JSON).start(), &[long]).error.unwrap().contains("longer than 64 MB"));
}

#[test]
fn a_truncate_does_what_the_setting_says_and_concerns_only_its_table() {
    let events = [event("t", 0), r#"{"op":"m"}"#.into(), r#"{"op":"t"}"#.into(), event("t", 3)];
    for (setting, is_merged, expected) in [
        ("stop", false, "rows 0; stop 2"),
        ("skip", false, "rows 0; rows 3"),
        ("apply", false, "rows 0; Truncated 2; rows 3"),
        ("apply", true, "rows 0; stop 2"),
    ] {
        let mut chunk = chunk(Route::All([0].into()), events.iter().map(unkeyed));
        chunk.is_merged = is_merged;
        let setup = Setup::new(Format::DEBEZIUM_JSON, json!({}), json!({"on-truncate": setting})).setting_aside();
        let decoded = decode_chunk(&setup.start(), chunk);
        assert_eq!((decoded.outline(), decoded.error), (vec![expected.to_owned()], None), "{setting}");
    }
}

#[test]
fn a_sink_that_is_past_a_stop_gets_the_later_rows() {
    let mut setup = Setup::plain(Format::DEBEZIUM_JSON);
    setup.request.tables[0].furthest = Position::new(None, [(split(), Cursor::at(1))]);
    assert_eq!(decode(&setup.start(), &[r#"{"op":"t"}"#.into(), event("t", 1)]).outline(), ["stop 0; rows 1"]);
}

#[test]
fn a_message_of_no_table_goes_to_every_table_and_earlier_records_are_not_decoded() {
    let mut setup = Setup::plain(Format::DEBEZIUM_JSON).setting_aside();
    setup.request.specs.push(Arc::new(TableSpec::new("u", &["id"])));
    setup.request.tables.push(TableRead::new(1, Position::new(None, [(split(), Cursor::at(2))])));
    let heartbeat = r#"{"ts_ms":1}"#.to_owned();
    let ddl = r#"{"source":{"table":"t"},"ddl":"ALTER"}"#.to_owned();
    let other = event("u", 7).replace("shop", "other");
    let events = ["{".into(), event("u", 1), event("t", 2), "[]".into(), event("u", 4), heartbeat, ddl, other];
    let decoded = decode_chunk(&setup.start(), chunk(Route::ByMessage([0, 1].into()), events.iter().map(unkeyed)));
    assert_eq!(decoded.outline(), ["bad 0; rows 2; bad 3", "bad 3; rows 4; stop 7"]);
}

#[test]
fn a_column_that_is_left_out_is_not_decoded() {
    let table = json!({"exclude": ["secret*"], "columns": {"secret": "int"}});
    let decoded =
        decode(&Setup::new(Format::JSON, table, json!({})).start(), &[r#"{"id":1,"secret":"x","secret2":2}"#]);
    assert_eq!(decoded.rows(), [json!({"id": 1})]);
}

#[test]
fn a_key_column_that_the_value_omits_comes_from_the_message_key() {
    let messages = [
        keyed(r#"{"id":1}"#, Some(r#"{"v":"a"}"#)),
        keyed(r#"{"id":9}"#, Some(r#"{"id":2}"#)),
        keyed(r#"{"id":1}"#, None),
    ];
    let decoded = decode_messages(&Setup::plain(Format::JSON_VERSIONS).start(), messages);
    assert_eq!(decoded.changes(), [(Op::Upsert, 1), (Op::Upsert, 2), (Op::Delete, 1)]);

    let lone = |key_format, key| {
        let mut setup = Setup::plain(Format::JSON_VERSIONS);
        setup.decoding.key_format = key_format;
        decode_messages(&setup.start(), [keyed(key, Some("{}")), keyed(key, None)])
    };
    assert!(lone(None, "7").error.unwrap().contains("the key is null or missing"));
    assert_eq!(lone(Some(KeyFormat::Json), "7").changes(), [(Op::Upsert, 7), (Op::Delete, 7)]);
    for key in ["7", "007", "a \"b\""] {
        assert_eq!(lone(Some(KeyFormat::Raw), key).rows(), [json!({"id": key}), json!({"id": key})]);
    }
}

#[test]
fn a_flattened_row_says_whether_it_is_deleted() {
    let rows = [r#"{"id":1,"op":"x","__deleted":"false"}"#, r#"{"id":1,"op":"","__deleted":"true"}"#];
    for format in [Format::JSON_VERSIONS, Format::DEBEZIUM_JSON] {
        let decoded = decode(&Setup::plain(format).start(), &rows);
        assert_eq!(decoded.changes(), [(Op::Upsert, 1), (Op::Delete, 1)]);
        assert_eq!(decoded.columns(), ["id bigint", "op string"]);
    }
    assert_eq!(decode(&Setup::plain(Format::JSON).start(), &rows).rows()[1]["__deleted"], "true");
}

#[test]
fn metadata_columns_hold_the_facts_and_cannot_hide_a_column() {
    let metadata = json!({"a": "topic", "b": "partition", "c": "offset", "d": "timestamp", "e": "op",
        "f": "source.database", "g": "source.schema", "h": "source.table", "i": "source.timestamp"});
    let dispatcher =
        Setup::new(Format::DEBEZIUM_JSON, json!({"metadata": metadata, "key": ["id", "f"]}), json!({})).start();
    let event = event("t", 1);
    let clash = r#"{"after":{"id":1,"a":1},"op":"c"}"#;
    let messages = [keyed(r#"{"id":1}"#, None), Message { timestamp: Some(2000), ..unkeyed(&event) }, unkeyed(&clash)];
    let decoded = decode_messages(&dispatcher, messages);
    let expected = json!({"id": 1, "a": "s", "b": 0, "c": 1, "d": "1970-01-01T00:00:02Z", "e": "c",
        "f": "shop", "g": null, "h": "t", "i": "1970-01-01T00:00:01.500Z"});
    assert_eq!((decoded.rows(), decoded.outline()), (vec![expected], vec!["rows 1; stop 2".to_owned()]));
}
