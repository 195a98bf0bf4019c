//! Protobuf that `prost-reflect` has encoded, and bytes that no library would write.

use anabranch_api::Op;
use base64::{Engine, prelude::BASE64_STANDARD};
use prost_reflect::{DynamicMessage, prost::Message as _};
use protox::{
    Compiler, Error,
    file::{File, FileResolver, GoogleFileResolver},
};
use serde_json::{Value, json};

use super::{Decoded, Setup, decode, decode_messages, unkeyed};
use crate::{Dispatcher, Format, KeyFormat, Message, Registry, protobuf::known_import};

/// The id 1, and the schema's first message.
const FRAME: [u8; 6] = [0, 0, 0, 0, 1, 0];

const IMPORTS: [&str; 11] = [
    "google/protobuf/duration",
    "google/protobuf/empty",
    "google/protobuf/struct",
    "google/protobuf/timestamp",
    "google/protobuf/wrappers",
    "google/type/date",
    "google/type/decimal",
    "google/type/money",
    "google/type/timeofday",
    "confluent/type/decimal",
    "confluent/meta",
];

#[derive(Clone)]
struct Proto(String);

impl FileResolver for Proto {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        let text = if name == "own.proto" { Some(self.0.clone()) } else { known_import(name) };
        text.map_or_else(|| GoogleFileResolver::new().open_file(name), |text| File::from_source(name, &text))
    }
}

impl Proto {
    fn new(syntax: &str, definitions: &str) -> Self {
        let imports = String::from_iter(IMPORTS.map(|file| format!("import '{file}.proto'; ")));
        Self(format!("syntax = '{syntax}'; package shop; {imports} {definitions}"))
    }

    /// A row of `id` and `fields`.
    fn row(fields: &str) -> Self {
        Self::new("proto3", &format!("message Row {{ int32 id = 1; {fields} }}"))
    }

    /// Without a frame. `content` is in Protobuf's text format.
    fn encode(&self, name: &str, content: &str) -> Vec<u8> {
        let pool = Compiler::with_file_resolver(self.clone()).open_file("own.proto").unwrap().descriptor_pool();
        let message = pool.get_message_by_name(&format!("shop.{name}")).unwrap();
        DynamicMessage::parse_text_format(message, content).unwrap().encode_to_vec()
    }

    fn first(&self, name: &str, content: &str) -> Vec<u8> {
        [&FRAME[..], &self.encode(name, content)].concat()
    }

    fn setup(&self, format: Format, table: Value) -> Setup {
        let mut setup = Setup::new(format, table, json!({}));
        setup.decoding.registry = Some(Registry::holding("PROTOBUF", &self.0).unwrap());
        setup
    }

    fn start(&self, format: Format) -> Dispatcher {
        self.setup(format, json!({})).start()
    }

    /// A row with the id 1 and these bytes after it.
    fn decode_raw(&self, table: Value, bytes: &[u8]) -> Decoded {
        decode(&self.setup(Format::PROTOBUF_VERSIONS, table).start(), &[[&FRAME[..], &[8, 1], bytes].concat()])
    }
}

#[track_caller]
fn assert_column(proto: &Proto, declared: Option<&str>, content: &str, data_type: &str, expected: &Value) {
    let table = declared.map_or(json!({}), |declared| json!({"columns": {"v": declared}}));
    let decoded = proto.decode_raw(table, &proto.encode("Row", content));
    assert_eq!(decoded.problem(), None, "{content}");
    assert_eq!((&decoded.columns()[1][2..], &decoded.rows()[0]["v"]), (data_type, expected), "{}", proto.0);
}

#[test]
fn each_type_keeps_its_value_and_only_a_field_with_presence_is_null_when_absent() {
    let null = Value::Null;
    for (kind, content, data_type, present, absent) in [
        ("int32", "-2147483648", "int", json!(i32::MIN), json!(0)),
        ("sint32", "-2147483648", "int", json!(i32::MIN), json!(0)),
        ("sfixed32", "-5", "int", json!(-5), json!(0)),
        ("int64", "-9223372036854775808", "bigint", json!(i64::MIN), json!(0)),
        ("sint64", "-9223372036854775808", "bigint", json!(i64::MIN), json!(0)),
        ("sfixed64", "-5", "bigint", json!(-5), json!(0)),
        ("uint32", "4294967295", "bigint", json!(u32::MAX), json!(0)),
        ("fixed32", "4294967295", "bigint", json!(u32::MAX), json!(0)),
        ("uint64", "18446744073709551615", "decimal(20,0)", json!("18446744073709551615"), json!("0")),
        ("fixed64", "7", "decimal(20,0)", json!("7"), json!("0")),
        ("float", "nan", "float", json!("NaN"), json!(0.0)),
        ("double", "0.1", "double", json!(0.1), json!(0.0)),
        ("bool", "true", "boolean", json!(true), json!(false)),
        ("string", "'é'", "string", json!("é"), json!("")),
        ("bytes", r"'\377'", "bytes", json!("/w=="), json!("")),
        ("optional int32", "0", "int", json!(0), null.clone()),
        ("enum E { option allow_alias = true; Z = 0; B = -1; A = -1; } E", "A", "string", json!("B"), json!("Z")),
        ("enum E { Z = 0; B = 1; } repeated E", "[B, 7]", "array<string>", json!(["B", "7"]), json!([])),
        ("repeated double", "[1.5, 2.5]", "array<double>", json!([1.5, 2.5]), json!([])),
        (
            "map<sint64, string>",
            "[{key: -1 value: 'a'}, {}]",
            "map<string,string>",
            json!({"-1": "a", "0": ""}),
            json!({}),
        ),
        ("google.protobuf.Int32Value", "{}", "int", json!(0), null.clone()),
        (
            "google.protobuf.Timestamp",
            "{seconds: -1 nanos: 1000}",
            "timestamp_ltz(6)",
            json!("1969-12-31T23:59:59.000001Z"),
            null.clone(),
        ),
        (
            "repeated google.protobuf.Timestamp",
            "{seconds: 253402300799}",
            "array<timestamp_ltz(6)>",
            json!(["9999-12-31T23:59:59Z"]),
            json!([]),
        ),
        ("google.protobuf.Duration", "{seconds: -1 nanos: -5}", "decimal(21,9)", json!("-1.000000005"), null.clone()),
        ("google.protobuf.Empty", "{}", "string", json!("{}"), null.clone()),
        ("google.protobuf.Value", "{string_value: '1'}", "string", json!(r#""1""#), null.clone()),
        (
            "google.protobuf.Struct",
            "{fields {key: 'a' value {list_value {values: [{null_value: 0}, {number_value: 1.5}, {struct_value {}}]}}}}",
            "string",
            json!(r#"{"a":[null,1.5,{}]}"#),
            null.clone(),
        ),
        ("google.type.Date", "{year: 1 month: 1 day: 1}", "date", json!("0001-01-01"), null.clone()),
        ("google.type.Date", "{}", "date", null.clone(), null.clone()),
        ("google.type.TimeOfDay", "{hours: 23 nanos: 1}", "time(9)", json!("23:00:00.000000001"), null.clone()),
        ("google.type.Decimal", "{value: '1.50'}", "string", json!("1.50"), null.clone()),
        ("confluent.type.Decimal", r"{value: '\377' scale: 2}", "string", json!("-0.01"), null.clone()),
        (
            "message VariableScaleDecimal { int32 scale = 1; bytes value = 2; } VariableScaleDecimal",
            r"{value: '\001' scale: 3}",
            "string",
            json!("0.001"),
            null.clone(),
        ),
        (
            "google.type.Money",
            "{units: 2}",
            "row<`currency_code` string, `units` bigint, `nanos` int>",
            json!({"currency_code": "", "units": 2, "nanos": 0}),
            null.clone(),
        ),
        ("Row", "{v {id: 2}}", "string", json!(r#"{"id":0,"v":{"id":2,"v":null}}"#), null.clone()),
    ] {
        let proto = Proto::row(&format!("{kind} v = 2;"));
        assert_column(&proto, None, &format!("v: {content}"), data_type, &present);
        assert_column(&proto, None, "", data_type, &absent);
    }
}

#[test]
fn proto2_has_defaults_groups_and_extensions() {
    let row = |field: &str| Proto::new("proto2", &format!("message Row {{ optional int32 id = 1; {field} }}"));
    assert_column(&row("optional int32 v = 2;"), None, "", "int", &Value::Null);
    assert_column(&row("optional int32 v = 2 [default = 7];"), None, "", "int", &json!(7));
    assert_column(&row("oneof o { int32 v = 2 [default = 7]; }"), None, "", "int", &Value::Null);
    assert_column(&row("map<string, int32> v = 2;"), None, "v {key: 'a'}", "map<string,int>", &json!({"a": 0}));

    let grouped = row("repeated group V = 2 { optional group W = 3 { optional int32 x = 4; } }");
    let rows = grouped.decode_raw(json!({}), &[0x13, 0x1b, 0x20, 5, 0x1c, 0x14]).rows();
    assert_eq!(rows[0]["v"], json!([{"w": {"x": 5}}]));
    let extended = row("extensions 2 to 3; extend Row { optional int32 more = 2; }");
    assert_eq!(extended.decode_raw(json!({}), &[0x10, 5]).rows()[0]["shop.Row.more"], 5);
}

#[test]
fn options_give_the_types_of_kafka_connect_and_a_schema_may_be_as_loose_as_confluent_allows() {
    let meta = |entries: &[(&str, &str)]| {
        let entries = Vec::from_iter(entries.iter().map(|(key, value)| format!("{{value: '{value}', key: '{key}'}}")));
        format!("[(confluent.field_meta) = {{params: [{}]}}]", entries.join(", "))
    };
    for (kind, entries, content, data_type, expected) in [
        ("int32", &[("connect.type", "int16")][..], "5", "smallint", json!(5)),
        ("google.protobuf.Int32Value", &[("connect.type", "int8")], "{value: 5}", "tinyint", json!(5)),
        ("int32", &[("connect.name", "io.debezium.time.Date")], "1", "date", json!("1970-01-02")),
        (
            "confluent.type.Decimal",
            &[("precision", "5"), ("scale", "2")],
            r"{value: '\001' scale: 1}",
            "decimal(5,2)",
            json!("0.10"),
        ),
        ("confluent.type.Decimal", &[("scale", "2")], "{}", "decimal(38,2)", json!("0.00")),
    ] {
        let proto = Proto::row(&format!("{kind} v = 2 {};", meta(entries)));
        assert_column(&proto, None, &format!("v: {content}"), data_type, &expected);
    }

    let loose = Proto(format!(
        "syntax = 'proto3'; option (unknown) = 1;
         message Row {{ int32 id = 1 {}; string deleted = 2 [(other.unknown).a = 1]; string __deleted = 3; }}",
        meta(&[("connect.type", "int8")])
    ));
    let decoded = loose.decode_raw(json!({}), b"\x1a\x04true");
    assert_eq!(
        (decoded.columns(), decoded.changes()),
        (vec!["id tinyint".into(), "deleted string".into()], vec![(Op::Delete, 1)])
    );
    assert_eq!(loose.decode_raw(json!({}), &[]).changes(), [(Op::Upsert, 1)]);
    // The last is a compiled file whose only field says `editions`.
    for (text, cause) in [
        ("syntax = 'proto3';\nmessage {", ":2:"),
        ("import 'absent.proto';", "absent.proto"),
        ("YghlZGl0aW9ucw==", "editions"),
    ] {
        let error = Registry::holding("PROTOBUF", text).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_time_that_does_not_fit_is_refused_and_the_hint_keeps_it() {
    for (kind, content, declared, expected) in [
        ("google.protobuf.Timestamp", "v {nanos: 1}", "timestamp_ltz(9)", "1970-01-01T00:00:00.000000001Z"),
        ("google.protobuf.Timestamp", "v {nanos: 1}", "string", "1970-01-01T00:00:00.000000001Z"),
        ("google.type.Date", "v {month: 2 day: 29}", "string", "--02-29"),
        ("google.type.Date", "v {year: 2024 month: 2}", "string", "2024-02"),
        ("google.type.Date", "v {year: 2024}", "string", "2024"),
    ] {
        let proto = Proto::row(&format!("{kind} v = 2;"));
        let problem = proto.decode_raw(json!({}), &proto.encode("Row", content)).problem().expect(content);
        assert!(problem.contains("column `v`") && problem.contains("does not fit"), "{problem}");
        assert_column(&proto, Some(declared), content, declared, &json!(expected));
    }
    let proto = Proto::row("google.protobuf.Timestamp v = 2;");
    assert_column(&proto, Some("bigint"), "v {seconds: 2 nanos: 1}", "bigint", &json!(2_000_000_001));
}

#[test]
fn indexes_count_the_entries_of_maps_where_the_registered_schema_lists_them() {
    let nested = "message A { int32 id = 1; string a = 2; } message B { int32 id = 1; string b = 2; }";
    let written =
        Proto(format!("syntax = 'proto3'; package shop; message Outer {{ map<string, string> m = 1; {nested} }}"));
    let pool = Compiler::with_file_resolver(written.clone()).open_file("own.proto").unwrap().descriptor_pool();
    let mut file = pool.files().next().unwrap().file_descriptor_proto().clone();
    file.name = None;
    let entry = "message MEntry { option map_entry = true; string key = 1; string value = 2; }";
    let printed = written.0.replace("map<string, string> m = 1;", &format!("repeated MEntry m = 1; {entry}"));
    // The indexes 0 and 1, as Confluent's Python producer names `Outer.A`.
    let value = [&FRAME[..5], &[4, 0, 2], &written.encode("Outer.A", "id: 1 a: 'x'")].concat();
    for registered in [BASE64_STANDARD.encode(file.encode_to_vec()), printed] {
        let decoded = decode(&Proto(registered).setup(Format::PROTOBUF_VERSIONS, json!({})).start(), &[&value]);
        assert_eq!(decoded.problem(), None);
        assert_eq!(decoded.rows(), [json!({"id": 1, "a": "x"})]);
    }
}

#[test]
fn fields_may_come_in_any_order_in_parts_and_twice() {
    let proto = Proto::row(
        "int32 last = 2; repeated int32 list = 3; Part part = 4; oneof o { int32 a = 5; int32 b = 6; }
         map<string, int32> map = 7; message Part { int32 x = 1; int32 y = 2; }",
    );
    let parts = [
        "b: 1 part {x: 1} list: [1, 2] map {key: 'k' value: 1}",
        "last: 1 a: 0",
        "last: 2 part {y: 2} map {key: 'k' value: 2}",
    ];
    let unpacked = [0x18, 3];
    let unknown = [0x7a, 1, 0];
    let bytes = [&parts.map(|part| proto.encode("Row", part)).concat()[..], &unpacked, &unknown].concat();
    let rows = proto.decode_raw(json!({}), &bytes).rows();
    let expected = json!({"last": 2, "list": [1, 2, 3], "part": {"x": 1, "y": 2}, "a": 0, "b": null, "map": {"k": 2}});
    expected.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(rows[0][name], *value, "{name}"));
}

#[test]
fn bad_bytes_are_refused_unless_their_column_is_left_out() {
    let nested = (0..200).fold(Vec::new(), |inner, _| {
        let mut outer = vec![0x12];
        prost_reflect::prost::encoding::encode_varint(inner.len() as u64, &mut outer);
        [outer, inner].concat()
    });
    let wide = String::from_iter((1..=2000).map(|number| format!("int32 f{number} = {number}; ")));
    for (field, bytes, cause) in [
        ("string".to_owned(), vec![0x12, 1, 0xff], "not UTF-8"),
        ("string".to_owned(), vec![0x10, 1], "not encoded as the type"),
        ("repeated fixed32".to_owned(), vec![0x12, 1, 0], "ends within a value"),
        ("Row".to_owned(), nested, "more than 100 levels"),
        (format!("message Wide {{ {wide} }} repeated Wide"), [0x12, 0].repeat(1000), "far more values"),
    ] {
        let proto = Proto::row(&format!("{field} v = 2;"));
        let problem = proto.decode_raw(json!({}), &bytes).problem().expect(cause);
        assert!(problem.contains(cause) && problem.contains("column `v"), "{problem}");
        assert_eq!(proto.decode_raw(json!({"exclude": ["v"]}), &bytes).rows(), [json!({"id": 1})]);
    }
    let dispatcher = || Proto::row("").start(Format::PROTOBUF_VERSIONS);
    for (after_id, cause) in [
        (&[][..], "no message indexes"),
        (&[1], "no message indexes"),
        (&[2, 2], "no message at the indexes"),
        (&[0, 0x12, 0xff, 0xff, 0xff, 0xff, 0x0f], "ends within a value"),
        (&[0, 0, 0], "impossible number"),
        (&[0, 0x17], "impossible encoding"),
    ] {
        let problem = decode(&dispatcher(), &[[&FRAME[..5], after_id].concat()]).problem().expect(cause);
        assert!(problem.contains(cause), "{problem}");
    }
}

#[test]
fn indexes_choose_the_message_and_a_key_may_be_protobuf_json_or_raw() {
    let proto = Proto::new(
        "proto3",
        "message Key { int64 id = 1; }
         message Outer { map<string, string> uncounted = 1; message A { string a = 1; } message B { int32 b = 1; } }",
    );
    let value = |indexes: &[u8], name, content| [&FRAME[..5], indexes, &proto.encode(name, content)].concat();
    let values = [value(&[4, 2, 0], "Outer.A", "a: 'x'"), value(&[4, 2, 2], "Outer.B", "b: 5")];
    for (key_format, key) in [
        (None, proto.first("Key", "id: 0")),
        (Some(KeyFormat::ProtobufConfluent), [&FRAME[..5], &[2, 0]].concat()),
        (None, br#"{"id": 0}"#.to_vec()),
        (Some(KeyFormat::Raw), b"0".to_vec()),
    ] {
        let mut setup = proto.setup(Format::PROTOBUF_VERSIONS, json!({"columns": {"id": "bigint"}}));
        setup.decoding.key_format = key_format;
        let messages = [Some(&values[0][..]), Some(&values[1]), None];
        let decoded = decode_messages(
            &setup.start(),
            messages.map(|value| Message { key: Some(&key), value, ..Message::default() }),
        );
        assert_eq!(decoded.problem(), None);
        assert_eq!(decoded.changes(), [(Op::Upsert, 0), (Op::Upsert, 0), (Op::Delete, 0)]);
        assert_eq!(decoded.rows()[..2], [json!({"id": 0, "a": "x"}), json!({"id": 0, "b": 5})]);
    }
}

/// As Confluent's converter declares it. `nullable` is the type of a nullable string.
fn envelope(nullable: &str) -> Proto {
    let definitions = format!(
        "message Envelope {{ Value before = 1; Value after = 2; Source source = 3; string op = 4; int64 ts_ms = 5;
           message Value {{ int32 id = 1; {nullable} text = 2; repeated int32 numbers = 3; repeated TagsEntry tags = 4;
             message TagsEntry {{ string key = 1; string value = 2; }} }}
           message Source {{ string version = 1; string connector = 2; string table = 3; {nullable} sequence = 4; }} }}"
    );
    Proto::new("proto3", &definitions)
}

#[test]
fn events_update_move_and_delete_rows_and_keep_unchanged_values() {
    const UNCHANGED: &str = "__debezium_unavailable_value";
    let proto = envelope("optional string");
    let numbers = Vec::from_iter(UNCHANGED.bytes());
    let toasted = format!("text: '{UNCHANGED}' numbers: {numbers:?} tags {{key: '{UNCHANGED}' value: '{UNCHANGED}'}}");
    let events = [
        "op: 'c' after {} source {table: 'orders'}",
        &format!("op: 'u' before {{}} after {{ {toasted} }}"),
        "op: 'u' before {} after {id: 2 text: ''}",
        "op: 'd' before {id: 2}",
        "op: 'm'",
    ];
    let setup = proto.setup(Format::DEBEZIUM_PROTOBUF, json!({"metadata": {"op": "op", "origin": "source.table"}}));
    let decoded = decode(&setup.start(), &events.map(|event| proto.first("Envelope", event)));
    assert_eq!(decoded.problem(), None);
    assert_eq!(
        decoded.changes(),
        [(Op::Upsert, 0), (Op::Upsert, 0), (Op::Upsert, 2), (Op::Delete, 0), (Op::Delete, 2)]
    );
    let rows = decoded.rows();
    assert_eq!(
        [&rows[0]["text"], &rows[2]["text"], &rows[0]["op"], &rows[0]["origin"]],
        [&json!(null), &json!(""), &json!("c"), &json!("orders")]
    );
    let unchanged = decoded.batches().flat_map(|batch| &batch.unchanged);
    let unchanged = Vec::from_iter(unchanged.map(|cells| (cells.column, Vec::from_iter(cells.rows.set_indices()))));
    assert_eq!(unchanged, [(1, vec![1]), (2, vec![1]), (3, vec![1])]);

    for (event, cause) in [("op: 't'", "truncated"), ("after {}", "no `op`"), ("op: 'c'", "no row in `after`")] {
        let problem = decode(&proto.start(Format::DEBEZIUM_PROTOBUF), &[proto.first("Envelope", event)]).problem();
        assert!(problem.as_ref().is_some_and(|problem| problem.contains(cause)), "{problem:?}");
    }
}

#[test]
fn a_converter_that_writes_a_null_as_it_does_a_zero_stops_the_table_at_the_first_doubt() {
    let lossy = envelope("string");
    let events = ["op: 'c' after {text: 'a'}", "op: 'c' after {id: 1}"].map(|event| lossy.first("Envelope", event));
    let setup = || lossy.setup(Format::DEBEZIUM_PROTOBUF, json!({})).setting_aside();
    let stopped = decode(&setup().start(), &events);
    assert_eq!(stopped.outline(), ["rows 0; stop 1"]);
    assert!(stopped.problem().unwrap().contains("column `text`"));

    let mut accepting = setup();
    accepting.decoding.reads_default_values = true;
    assert_eq!(decode(&accepting.start(), &events).rows()[1]["text"], "");
    for nullable in ["optional string", "google.protobuf.StringValue"] {
        let decoded = decode_messages(&envelope(nullable).start(Format::DEBEZIUM_PROTOBUF), [unkeyed(&events[1])]);
        assert_eq!((decoded.problem(), &decoded.rows()[0]["text"]), (None, &Value::Null));
    }
}
