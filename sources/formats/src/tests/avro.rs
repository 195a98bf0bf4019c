//! Avro, with `apache-avro` as the independent encoder.

use anabranch_api::Op;
use apache_avro::{Decimal, types::Value as Avro};
use serde_json::{Value, json};

use super::{Setup, decode, decode_messages};
use crate::{Format, KeyFormat, Message};

const FRAME: [u8; 5] = [0, 0, 0, 0, 1];

pub(super) fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields = Value::from_iter(fields.iter().map(|(name, kind)| json!({"name": name, "type": kind})));
    json!({"type": "record", "name": name, "fields": fields})
}

pub(super) fn encode(schema: &Value, value: Avro) -> Vec<u8> {
    let schema = apache_avro::Schema::parse(schema.clone()).unwrap();
    let writer = apache_avro::writer::datum::GenericDatumWriter::builder(&schema).build().unwrap();
    [&FRAME[..], &writer.write_value_to_vec(value.resolve(&schema).unwrap()).unwrap()].concat()
}

pub(super) fn avro(value: Value) -> Avro {
    value.try_into().unwrap()
}

/// A Debezium envelope, and events that use each part of it.
pub(super) fn events() -> (Value, Vec<Vec<u8>>) {
    let tags = json!(["null", {"type": "array", "items": ["null", "string"]}]);
    let row = record("Row", &[("id", json!("int")), ("text", json!(["null", "string"])), ("tags", tags)]);
    let schema = record(
        "Envelope",
        &[("before", json!(["null", row])), ("after", json!(["null", "Row"])), ("op", json!("string"))],
    );
    let row = |id: i32, text: &str| json!({"id": id, "text": text, "tags": [text]});
    let unchanged = "__debezium_unavailable_value";
    let events = [
        json!({"before": null, "after": row(1, "a"), "op": "c"}),
        json!({"before": row(1, "a"), "after": row(1, "b"), "op": "u"}),
        json!({"before": row(1, "b"), "after": row(2, unchanged), "op": "u"}),
        json!({"before": row(2, ""), "after": null, "op": "d"}),
    ];
    let events = events.map(|event| encode(&schema, avro(event))).into();
    (schema, events)
}

#[test]
fn change_events_do_what_they_do_in_json() {
    let (schema, events) = events();
    let decoded = decode(&Setup::plain(Format::DEBEZIUM_AVRO).with_schema(&schema).start(), &events);
    let expected =
        [(Op::Upsert, 1), (Op::Upsert, 1), (Op::Upsert, 2), (Op::FormerKey, 1), (Op::Delete, 1), (Op::Delete, 2)];
    assert_eq!(decoded.changes(), expected);
    let unchanged = decoded.batches().flat_map(|batch| &batch.unchanged);
    assert_eq!(Vec::from_iter(unchanged.map(|marks| (marks.column, marks.rows.value(2)))), [(1, true), (2, true)]);
}

#[test]
fn a_declared_avro_key_is_never_read_as_json_but_the_header_with_the_former_key_is() {
    let schema = record("Row", &[("id", json!("int"))]);
    let row = encode(&schema, avro(json!({"id": 2})));
    let json_key = Some(&br#"{"id":1}"#[..]);
    let decode_one = |key_format, message| {
        let mut setup = Setup::plain(Format::AVRO_VERSIONS).with_schema(&schema);
        setup.decoding.key_format = key_format;
        decode_messages(&setup.start(), [message])
    };
    let declared = Some(KeyFormat::AvroConfluent);
    let tombstone = |key| Message { key, ..Message::default() };
    assert_eq!(decode_one(None, tombstone(json_key)).changes(), [(Op::Delete, 1)]);
    assert_eq!(decode_one(declared, tombstone(Some(&row))).changes(), [(Op::Delete, 2)]);
    let problem = decode_one(declared, tombstone(json_key)).problem().unwrap();
    assert!(problem.contains("the message key: malformed message"), "{problem}");
    let moved = Message { value: Some(&row), former_key: json_key, ..Message::default() };
    assert_eq!(decode_one(declared, moved).changes(), [(Op::Upsert, 2), (Op::FormerKey, 1)]);
}

#[test]
fn each_avro_type_has_its_column() {
    let logical = |kind: &str, name: &str| json!({"type": kind, "logicalType": name});
    let decimal = |precision| json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": 2});
    let list = record("Link", &[("next", json!(["null", "Link"]))]);
    for (kind, declared, value, data_type, expected) in [
        (json!("long"), None, Avro::Long(i64::MIN), "bigint", json!(i64::MIN)),
        (json!("long"), Some("decimal(5,1)"), Avro::Long(-3), "decimal(5,1)", json!("-3.0")),
        (json!("float"), None, Avro::Float(f32::NAN), "float", json!("NaN")),
        (json!("string"), Some("int"), avro(json!("12")), "int", json!(12)),
        (json!({"type": "enum", "name": "E", "symbols": ["a", "b"]}), None, avro(json!("b")), "string", json!("b")),
        (json!({"type": "fixed", "name": "F", "size": 1}), None, Avro::Fixed(1, vec![255]), "bytes", json!("/w==")),
        (decimal(4), None, Avro::Decimal(Decimal::new([255, 255]).unwrap()), "decimal(4,2)", json!("-0.01")),
        (
            decimal(40),
            None,
            Avro::Decimal(Decimal::new([1; 17]).unwrap()),
            "string",
            json!("3416168075755303790063682333432653416.97"),
        ),
        (logical("int", "date"), None, Avro::Date(-719_162), "date", json!("0001-01-01")),
        (logical("int", "time-millis"), None, Avro::TimeMillis(1), "time(3)", json!("00:00:00.001")),
        (
            logical("long", "timestamp-millis"),
            None,
            Avro::TimestampMillis(0),
            "timestamp_ltz(3)",
            json!("1970-01-01T00:00:00Z"),
        ),
        (
            logical("long", "local-timestamp-micros"),
            None,
            Avro::LocalTimestampMicros(0),
            "timestamp(6)",
            json!("1970-01-01T00:00:00"),
        ),
        (
            json!({"type": "map", "values": "double"}),
            None,
            avro(json!({"a": 1.5})),
            "map<string,double>",
            json!({"a": 1.5}),
        ),
        (json!(["null", "long", "string"]), None, Avro::Long(5), "string", json!("5")),
        (list, None, avro(json!({"next": {"next": null}})), "row<`next` string>", json!({"next": r#"{"next":null}"#})),
    ] {
        let schema = record("Row", &[("id", json!("int")), ("v", kind.clone())]);
        let message = encode(&schema, Avro::Record(vec![("id".into(), Avro::Int(1)), ("v".into(), value)]));
        let table = declared.map_or(json!({}), |declared| json!({"columns": {"v": declared}}));
        let decoded =
            decode(&Setup::new(Format::AVRO_VERSIONS, table, json!({})).with_schema(&schema).start(), &[message]);
        assert_eq!(decoded.problem(), None, "{kind}");
        assert_eq!((&decoded.columns()[1][2..], &decoded.rows()[0]["v"]), (data_type, &expected), "{kind}");
    }
}

#[test]
fn a_short_message_cannot_stand_for_endless_work() {
    let list = record("Link", &[("next", json!(["null", "Link"]))]);
    let doubling = (0..30).fold(record("L0", &[]), |inner, level| {
        record(&format!("L{}", level + 1), &[("a", inner), ("b", json!(format!("L{level}")))])
    });
    for (kind, datum, cause) in [
        (json!({"type": "array", "items": "null"}), [&[0xfe; 8][..], &[1, 0]].concat(), "far more values"),
        (list, vec![2; 10_000], "more than 200 levels"),
        (doubling, vec![], "more than 100000 parts"),
        (json!("string"), vec![0xfe, 0xff, 0xff, 0xff, 0x0f], "ends within a value"),
        (json!("int"), vec![2, 2], "bytes follow"),
    ] {
        let schema = record("Row", &[("id", json!("int")), ("v", kind)]);
        let dispatcher = Setup::plain(Format::AVRO_VERSIONS).with_schema(&schema).start();
        let error = decode(&dispatcher, &[[&FRAME[..], &[2], &datum].concat()]).error.unwrap();
        assert!(error.contains(cause), "{error}");
    }
}
