mod avro;
mod binlog;
mod damage;
mod debezium;
mod found;
#[path = "../../../../fuzz/src/lib.rs"]
#[expect(unreachable_pub, reason = "it is a library of its own too")]
mod fuzz_targets;
mod guesses;
#[path = "../../../../fuzz/src/mutate.rs"]
mod mutate;
mod protobuf;
mod shards;
mod statements;
mod steps;
mod values;
mod written;

use std::sync::Arc;

use anabranch_api::{
    ChangeBatch, Cursor, Event, Op, Position, ReadRequest, Split, Step, TableConfig, TableRead, json_rows, types,
};
use serde_json::{Value, json};

use crate::{Chunk, Decoding, Dispatcher, Format, Message, RecordLimit, Registry, Route};

/// The decoding of one table, `t`.
struct Setup {
    decoding: Decoding,
    request: ReadRequest,
}

impl Setup {
    /// `table` is an entry of `tables`, keyed by `id` unless it says otherwise. `options` are the source's.
    fn new(format: Format, mut table: Value, options: Value) -> Self {
        table.as_object_mut().unwrap().entry("key").or_insert(json!(["id"]));
        let mut problems = Vec::new();
        let table = serde_json::from_value::<TableConfig>(table).unwrap().check("t", &mut problems);
        let decoding = Decoding::check(format, &serde_json::from_value(options).unwrap(), &mut problems);
        assert_eq!(problems, []);
        let tables = vec![TableRead::new(0, Position::default())];
        let specs = vec![Arc::new(table)];
        Self { decoding, request: ReadRequest { tables, specs, until: None, memory_bytes: 0, sets_aside: false } }
    }

    fn plain(format: Format) -> Self {
        Self::new(format, json!({}), json!({}))
    }

    fn with_schema(mut self, schema: &Value) -> Self {
        self.decoding.registry = Some(Registry::holding("AVRO", &schema.to_string()).unwrap());
        self
    }

    fn setting_aside(mut self) -> Self {
        self.request.sets_aside = true;
        self
    }

    fn start(self) -> Dispatcher {
        Dispatcher::new(&Arc::new(self.decoding), &self.request, &[])
    }
}

fn split() -> Split {
    Split { stream: "s".into(), partition: 0 }
}

/// Gives the messages the offsets from 0 on.
fn chunk<'a>(route: Route, messages: impl IntoIterator<Item = Message<'a>>) -> Chunk {
    let mut chunk = Chunk::new(split(), route, Cursor::at(0));
    (0..)
        .zip(messages)
        .for_each(|(offset, message)| chunk.push(RecordLimit::default().admit(Message { offset, ..message })));
    chunk
}

fn unkeyed(value: &impl AsRef<[u8]>) -> Message<'_> {
    Message { value: Some(value.as_ref()), ..Message::default() }
}

fn keyed<'a>(key: &'a str, value: Option<&'a str>) -> Message<'a> {
    Message { key: Some(key.as_bytes()), value: value.map(str::as_bytes), ..Message::default() }
}

fn decode_chunk(dispatcher: &Dispatcher, chunk: Chunk) -> Decoded {
    let (events, errors): (Vec<_>, Vec<_>) = dispatcher.decode(&Arc::new(chunk)).into_iter().partition(Result::is_ok);
    let error = errors.into_iter().find_map(Result::err).map(|error| error.to_string());
    Decoded { events: events.into_iter().flatten().collect(), error }
}

fn decode_messages<'a>(dispatcher: &Dispatcher, messages: impl IntoIterator<Item = Message<'a>>) -> Decoded {
    decode_chunk(dispatcher, chunk(Route::All([0].into()), messages))
}

fn decode(dispatcher: &Dispatcher, values: &[impl AsRef<[u8]>]) -> Decoded {
    decode_messages(dispatcher, values.iter().map(unkeyed))
}

struct Decoded {
    events: Vec<Event>,
    error: Option<String>,
}

impl Decoded {
    fn batches(&self) -> impl Iterator<Item = &ChangeBatch> {
        self.events.iter().flat_map(Event::batches)
    }

    fn rows(&self) -> Vec<Value> {
        let mut text = Vec::new();
        self.batches().for_each(|batch| json_rows::write(&mut text, &batch.rows).unwrap());
        serde_json::Deserializer::from_slice(&text).into_iter().map(Result::unwrap).collect()
    }

    /// What each row does, with its `id`.
    fn changes(&self) -> Vec<(Op, i64)> {
        let ops = self.batches().flat_map(|batch| batch.ops.clone());
        ops.zip(self.rows()).map(|(op, row)| (op, row["id"].as_i64().unwrap())).collect()
    }

    /// The names and types of the last batch.
    fn columns(&self) -> Vec<String> {
        let fields = self.batches().last().unwrap().rows.schema_ref().fields().iter();
        fields.map(|field| format!("{} {}", field.name(), types::name(field.data_type()))).collect()
    }

    /// The error that ended the read or the table, or the cause of the first record that was set aside.
    fn problem(&self) -> Option<String> {
        let in_steps = self.events.iter().flat_map(|event| &event.steps).find_map(|step| match step {
            Step::Stop { error, .. } | Step::StopUnlessNew { error, .. } => Some(error.to_string()),
            Step::Bad { cause, .. } => Some(cause.clone()),
            _ => None,
        });
        in_steps.or(self.error.clone())
    }

    /// Each event's steps in short, such as `rows 0,1; bad 2`.
    fn outline(&self) -> Vec<String> {
        let step = |step: &Step| match step {
            Step::Rows(batch) => format!("rows {}", Vec::from_iter(batch.offsets.iter().map(u64::to_string)).join(",")),
            Step::Table { offset, change } => format!("{change:?} {offset}"),
            Step::Bad { offset, .. } => format!("bad {offset}"),
            Step::Stop { offset, .. } => format!("stop {offset}"),
            Step::StopUnlessNew { offset, .. } => format!("stop unless new {offset}"),
        };
        self.events.iter().map(|event| Vec::from_iter(event.steps.iter().map(step)).join("; ")).collect()
    }
}
