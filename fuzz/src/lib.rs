//! The targets: decoding one chunk, and what must hold afterwards whatever its bytes were.
//!
//! The decoders' own tests include this file and run the seeds, so that it keeps compiling without cargo-fuzz.

use std::sync::Arc;

use anabranch_api::{Cursor, Position, ReadRequest, Split, Step, TableConfig, TableRead, json_rows};
use anabranch_formats::{Chunk, Decoding, Dispatcher, Format, Message, Registry, Route};
use serde_json::json;

const JSON_FORMATS: [Format; 5] =
    [Format::DEBEZIUM_JSON, Format::CANAL_JSON, Format::MAXWELL_JSON, Format::JSON_VERSIONS, Format::TEXT_FIELDS];

/// An input is a byte for the format, a byte for the table, and lines of `key<TAB>value<TAB>former key`.
pub fn json(input: &[u8]) -> usize {
    let [format, choices, lines @ ..] = input else { return 0 };
    let messages = lines.split(|&byte| byte == b'\n').map(|line| {
        let mut parts = line.splitn(3, |&byte| byte == b'\t').map(|part| Some(part).filter(|part| !part.is_empty()));
        let [key, value, former_key] = [(); 3].map(|()| parts.next().flatten());
        Message { key, value, former_key, ..Message::default() }
    });
    decode(JSON_FORMATS[usize::from(*format) % JSON_FORMATS.len()], None, *choices, messages)
}

/// An input is a byte for the format, a byte for the table, a line with a schema, and a line for each datum.
pub fn avro(input: &[u8]) -> usize {
    let [format, choices, lines @ ..] = input else { return 0 };
    let mut lines = lines.split(|&byte| byte == b'\n');
    let Some(Ok(registry)) = lines.next().map(|schema| Registry::holding("AVRO", &String::from_utf8_lossy(schema)))
    else {
        return 0;
    };
    let format = if format % 2 == 0 { Format::DEBEZIUM_AVRO } else { Format::AVRO_VERSIONS };
    decode_framed(format, registry, *choices, lines)
}

/// The same, but the byte 0xfe ends each datum, since a line feed is the commonest tag. A datum starts with its indexes.
pub fn protobuf(input: &[u8]) -> usize {
    let [format, choices, rest @ ..] = input else { return 0 };
    let mut parts = rest.splitn(2, |&byte| byte == b'\n');
    let schema = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let Ok(registry) = Registry::holding("PROTOBUF", &schema) else { return 0 };
    let format = if format % 2 == 0 { Format::DEBEZIUM_PROTOBUF } else { Format::PROTOBUF_VERSIONS };
    decode_framed(format, registry, *choices, parts.flat_map(|data| data.split(|&byte| byte == 0xfe)))
}

/// Each datum is the key and the value of a message, but every third message is a tombstone.
fn decode_framed<'a>(format: Format, registry: Registry, choices: u8, data: impl Iterator<Item = &'a [u8]>) -> usize {
    let framed: Vec<_> = data.map(|datum| [&[0, 0, 0, 0, 1], datum].concat()).collect();
    let messages = framed.iter().enumerate().map(|(index, bytes)| Message {
        key: Some(bytes),
        value: (index % 3 < 2).then_some(bytes),
        ..Message::default()
    });
    decode(format, Some(registry), choices, messages)
}

/// The bits of `choices` pick the table's settings. Returns the number of rows.
fn decode<'a>(
    format: Format,
    registry: Option<Registry>,
    choices: u8,
    messages: impl Iterator<Item = Message<'a>>,
) -> usize {
    let chosen = |bit: u8| choices >> bit & 1 == 1;
    let mut table = json!({"key": ["id"]});
    if chosen(0) {
        table["columns"] = json!({"a": "decimal(9,2)", "b": "timestamp(3)", "c": "date", "d": "time(6)", "e": "bytes",
            "f": "float", "g": "array<int>", "h": "map<string,boolean>", "i": "row<a string>"});
    }
    if chosen(1) && format.has_events() {
        table["metadata"] = json!({"op": "op", "at": "source.timestamp"});
    }
    let table = serde_json::from_value::<TableConfig>(table).expect("a table").check("t", &mut Vec::new());
    let options = serde_json::from_value(json!({"on-truncate": "apply"})).expect("options");
    let mut decoding = Decoding::check(format, &options, &mut Vec::new());
    decoding.registry = registry;
    let tables = vec![TableRead::new(0, Position::default())];
    let specs = vec![Arc::new(table)];
    let request = ReadRequest { tables, specs, until: None, memory_bytes: 0, sets_aside: true };

    let route = if chosen(2) { Route::ByMessage([0].into()) } else { Route::All([0].into()) };
    let mut chunk = Chunk::new(Split { stream: "t".into(), partition: 0 }, route, Cursor::at(0));
    for (offset, message) in (0..).zip(messages) {
        let _ = (decoding.sight(&message), decoding.key_columns(&message));
        chunk.push(Message { offset, ..message });
    }
    let mut rows = 0;
    for event in Dispatcher::new(&Arc::new(decoding), &request, &[]).decode(&Arc::new(chunk)) {
        let mut next = 0;
        for step in event.expect("no bytes end a read that sets bad records aside").steps {
            let offsets = match step {
                // A dropped table gives this, and then a truncate.
                Step::StopUnlessNew { .. } => continue,
                Step::Rows(batch) => {
                    assert!(batch.rows.num_rows() == batch.len() && batch.offsets.len() == batch.len());
                    assert_eq!(batch.rows.column_by_name("id").expect("the key").null_count(), 0);
                    batch
                        .rows
                        .columns()
                        .iter()
                        .for_each(|column| column.to_data().validate_full().expect("valid Arrow"));
                    json_rows::write(&mut Vec::new(), &batch.rows).expect("rows that can be printed");
                    rows += batch.len();
                    batch.offsets.to_vec()
                }
                Step::Table { offset, .. } | Step::Bad { offset, .. } | Step::Stop { offset, .. } => vec![offset],
            };
            assert!(offsets[0] >= next && offsets.is_sorted(), "each record has one outcome, in order");
            next = offsets[offsets.len() - 1] + 1;
        }
    }
    rows
}
