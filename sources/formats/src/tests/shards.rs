//! Several source tables in one topic.

use anabranch_api::Op;
use serde_json::{Value, json};

use super::{
    Decoded, Setup,
    avro::{avro, encode, record},
    chunk, decode_chunk, decode_messages,
    found::from_entry,
    keyed,
};
use crate::{Format, Message, Route};

const MARK: &str = "__dbz__physicalTableIdentifier";

fn envelope() -> Value {
    let row = record("Row", &[("id", json!("int")), ("mail", json!("string")), ("text", json!("string"))]);
    let source = record("Source", &["name", "db", "table"].map(|name| (name, json!("string"))));
    let sides = [("before", json!(["null", row])), ("after", json!(["null", "Row"]))];
    record("Envelope", &[&sides[..], &[("source", source), ("op", json!("string"))]].concat())
}

fn setup(format: Format, key: &[&str]) -> Setup {
    Setup::new(format, json!({"key": key}), json!({})).with_schema(&envelope())
}

/// A row is its id and its mail. The connector has the name of the first database.
fn event(format: Format, db: &str, op: &str, [before, after]: [Option<(i32, &str)>; 2], text: &str) -> Vec<u8> {
    let row = |row: Option<(i32, &str)>| row.map(|(id, mail)| json!({"id": id, "mail": mail, "text": text}));
    let source = json!({"name": "east", "db": db, "table": "t"});
    let event = json!({"before": row(before), "after": row(after), "source": source, "op": op});
    if format.uses_registry() { encode(&envelope(), avro(event)) } else { event.to_string().into() }
}

fn marked(mark: &str, db: &str, id: i32) -> String {
    json!({"id": id, mark: db}).to_string()
}

fn message<'a>(key: &'a str, value: &'a [u8]) -> Message<'a> {
    Message { value: Some(value), ..keyed(key, None) }
}

/// What each row does, with its values in these columns.
fn changes(decoded: &Decoded, columns: [&str; 2]) -> Vec<(Op, Value)> {
    assert_eq!(decoded.problem(), None);
    let ops = decoded.batches().flat_map(|batch| batch.ops.clone());
    ops.zip(decoded.rows()).map(|(op, row)| (op, json!(columns.map(|column| &row[column])))).collect()
}

#[test]
fn a_key_field_that_the_row_lacks_is_part_of_every_change() {
    for (format, mark) in
        [Format::DEBEZIUM_JSON, Format::DEBEZIUM_AVRO].into_iter().flat_map(|f| [(f, MARK), (f, "shard")])
    {
        let keys = [("east", 1), ("west", 1), ("west", 2)].map(|(db, id)| marked(mark, db, id));
        let values = [
            event(format, "east", "c", [None, Some((1, "a"))], ""),
            event(format, "west", "u", [Some((1, "a")), Some((1, "b"))], ""),
            event(format, "west", "d", [Some((1, "b")), None], ""),
            event(format, "west", "c", [None, Some((2, "b"))], "__debezium_unavailable_value"),
        ];
        let messages = [
            message(&keys[0], &values[0]),
            message(&keys[1], &values[1]),
            message(&keys[1], &values[2]),
            keyed(&keys[1], None),
            Message { former_key: Some(br#"{"id":1}"#), ..message(&keys[2], &values[3]) },
        ];
        let found = decode_messages(&from_entry(setup(format, &["id", mark]), "t", &[]), messages);
        let expected = [
            (Op::Upsert, json!(["east", 1])),
            (Op::Upsert, json!(["west", 1])),
            (Op::Delete, json!(["west", 1])),
            (Op::Delete, json!(["west", 1])),
            (Op::Upsert, json!(["west", 2])),
            (Op::FormerKey, json!(["west", 1])),
        ];
        assert_eq!(changes(&found, [mark, "id"]), expected, "{format:?}");

        let by_mail = decode_messages(&setup(format, &["mail", mark]).start(), messages[..4].to_vec());
        let expected = [
            (Op::Upsert, json!(["east", "a"])),
            (Op::Upsert, json!(["west", "b"])),
            (Op::Delete, json!(["west", "a"])),
            (Op::Delete, json!(["west", "b"])),
        ];
        assert_eq!(changes(&by_mail, [mark, "mail"]), expected, "{format:?}");
    }
}

#[test]
fn a_second_source_table_needs_a_stated_key_also_in_a_later_read() {
    for format in [Format::DEBEZIUM_JSON, Format::DEBEZIUM_AVRO] {
        let values = ["east", "east", "west"].map(|db| event(format, db, "c", [None, Some((1, "a"))], ""));
        let messages = values.each_ref().map(|value| message(r#"{"id":1}"#, value));
        let decoded = decode_messages(&from_entry(setup(format, &["id"]), "t", &[]), messages);
        assert_eq!(decoded.outline(), ["rows 0,1; stop 2"], "{format:?}");
        let problem = decoded.problem().unwrap();
        let ways = ["`key: [id]`", "`key: [source_database, source_table, id]`", "source_table: source.table}"];
        assert!(problem.contains("`east.t` and `west.t`") && ways.iter().all(|way| problem.contains(way)), "{problem}");

        let mut later = setup(format, &["id"]);
        later.request.tables[0].from.source_table = decoded.events[0].source_table.clone();
        assert_eq!(decode_messages(&from_entry(later, "t", &[]), [messages[2]]).outline(), ["stop 0"]);
        let stated = from_entry(setup(format, &["id"]), "t", &["id"]);
        assert_eq!(decode_messages(&stated, messages).outline(), ["rows 0,1,2"]);
    }
}

#[test]
fn a_truncate_of_one_shard_is_never_applied_to_all() {
    let format = Format::DEBEZIUM_JSON;
    let key = marked(MARK, "east", 1);
    let truncate = event(format, "west", "t", [None; 2], "");
    let row = event(format, "east", "c", [None, Some((1, "a"))], "");
    for (policy, outline) in [("apply", "stop 0"), ("skip", "rows 1")] {
        let setup = Setup::new(format, json!({"key": ["id", MARK]}), json!({"on-truncate": policy}));
        let messages = [super::unkeyed(&truncate), message(&key, &row)];
        assert_eq!(decode_messages(&from_entry(setup, "t", &[]), messages).outline(), [outline]);
    }
}

#[test]
fn among_mixed_tables_a_second_mark_stops_a_table_whose_key_was_found() {
    let format = Format::DEBEZIUM_JSON;
    let keys = [("east", 1), ("east", 2), ("west", 1)].map(|(server, id)| marked(MARK, server, id));
    let value = event(format, "shop", "c", [None, Some((1, "a"))], "");
    let outline = |stated| {
        let mixed = chunk(Route::ByMessage([0].into()), keys.iter().map(|key| message(key, &value)));
        decode_chunk(&from_entry(setup(format, &["id"]), "t", stated), mixed).outline()
    };
    assert_eq!(outline(&[]), ["rows 0,1; stop 2"]);
    assert_eq!(outline(&["id"]), ["rows 0,1,2"]);
}
