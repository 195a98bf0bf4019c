//! Debezium's own messages, and its ways to write bytes.

use serde_json::{Value, json};

use super::{Setup, decode, decode_messages, keyed, unkeyed, values::assert_outcome};
use crate::Format;

#[test]
fn notices_hold_no_row_and_rows_that_resemble_them_do() {
    let source = json!({"connector": "sqlserver", "db": "d", "table": "t"});
    let has_row = |format, message: &Value| {
        Setup::plain(format).decoding.sight(&unkeyed(&message.to_string())).unwrap().unwrap().is_some()
    };
    for notice in [
        json!({"id": "7", "type": "STARTED", "aggregate_type": "Initial Snapshot", "additional_data": {}, "timestamp": 3}),
        json!({"source": source, "ts_ms": 2, "databaseName": "d", "schemaName": "s", "ddl": null, "tableChanges": []}),
        json!({"status": "BEGIN", "id": "571:9", "event_count": null, "data_collections": null, "ts_ms": 1}),
        json!({"ts_ms": 1}),
    ] {
        assert!(!has_row(Format::DEBEZIUM_JSON, &notice) && !has_row(Format::JSON_VERSIONS, &notice), "{notice}");
    }
    for row in [
        json!({"id": 1, "status": "BEGIN"}),
        json!({"id": 1, "type": "Placed", "aggregate_type": "Order", "additional_data": null, "payload": "{}"}),
    ] {
        assert!(has_row(Format::JSON_VERSIONS, &row), "{row}");
    }
}

#[test]
fn bytes_are_read_as_the_mode_says_and_never_guessed() {
    const UNSET: &str = "set `binary.handling.mode`";
    for (stated, mode, text, expected) in [
        (Some("string"), Some("hex"), "0a0B0c0d", Ok("CgsMDQ==")),
        (Some("string"), Some("hex"), "0a0", Err("not hexadecimal")),
        (Some("string"), Some("base64"), "0a0b", Ok("0a0b")),
        (Some("string"), Some("base64-url-safe"), "-_8=", Ok("+/8=")),
        (Some("string"), None, "0a0b", Err(UNSET)),
        (Some("string"), None, "-_8=", Err(UNSET)),
        (Some("bytes"), Some("hex"), "0a0b", Ok("0a0b")),
        (None, Some("hex"), "0a0b", Ok("Cgs=")),
        (None, None, "0a0b", Ok("0a0b")),
        (None, None, "0a0b0c0d0a0b0c0d", Err(UNSET)),
        (None, Some("bytes"), "0a0b0c0d0a0b0c0d", Ok("0a0b0c0d0a0b0c0d")),
    ] {
        let fields = json!([{"field": "id", "type": "int32"}, {"field": "v", "type": stated}]);
        let schema = stated.map(|_| json!({"type": "struct", "fields": fields}));
        let message = json!({"schema": schema, "payload": {"id": 1, "v": text}});
        let table = json!({"columns": {"v": "bytes"}});
        let setup = Setup::new(Format::JSON_VERSIONS, table, json!({"binary.handling.mode": mode}));
        let decoded = decode(&setup.start(), &[message.to_string()]);
        let found = decoded.problem().map_or_else(|| Ok(decoded.rows()[0]["v"].clone()), Err);
        assert_outcome(found, expected.map(Value::from), &format!("{stated:?} {mode:?} {text}"));
    }
}

#[test]
fn a_placeholder_in_hexadecimal_needs_no_setting() {
    let hex = "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565";
    let event = json!({"after": {"id": 1, "one": hex, "many": [hex], "real": "5f5f"}, "op": "u"});
    let decoded = decode(&Setup::plain(Format::DEBEZIUM_JSON).start(), &[event.to_string()]);
    assert_eq!(decoded.batches().next().unwrap().unchanged.len(), 2);
    assert_eq!(decoded.rows()[0]["real"], "5f5f");
}

#[test]
fn a_delete_with_a_made_up_value_in_the_key_is_refused() {
    let problem = |key: Value, before: Value| {
        let event = json!({"before": before, "op": "d"}).to_string();
        let setup = Setup::new(Format::DEBEZIUM_JSON, json!({"key": key}), json!({}));
        decode_messages(&setup.start(), [keyed(r#"{"id":2}"#, Some(&event))]).problem()
    };
    for zero in [json!(0), json!(""), json!(false), json!("1970-01-01T00:00:00.000000Z")] {
        let key_only = json!({"id": 2, "day": zero, "name": "", "note": null});
        assert!(problem(json!(["id", "day"]), key_only.clone()).unwrap().contains("column `day`: it is in `key`"));
        assert_eq!(problem(json!(["id"]), key_only), None);
        assert_eq!(problem(json!(["id", "day"]), json!({"id": 2, "day": zero, "name": "real"})), None);
    }
    for real in [json!(20_000), json!("T"), json!("-")] {
        assert_eq!(problem(json!(["id", "day"]), json!({"id": 2, "day": real, "note": null})), None);
    }
}
