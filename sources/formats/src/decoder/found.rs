//! Holds every message to what discovery took from a table's first one: its key, and that it has one source table.
//!
//! Parsing each message again would double the work. So one that looks like the last one checked passes unparsed.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anabranch_core::{TableRead, TableSpec};
use jiter::Jiter;
use memchr::{memchr, memmem};

use super::keys_need_event;
use crate::{
    Chunk, Decoding, Format, Message, Route, avro,
    fault::{Fault, Kind},
    heading::Heading,
    json::{Document, write_string},
    shards::{ROUTER_MARK, merge_in_topic},
    survey::is_named_after,
};

/// How the names of the fields for [`Heading::names`] end, also in a flattened row.
const NAME_FIELDS: [&[u8]; 3] = [b"db\"", b"schema\"", b"table\""];
const BINLOG_NAME_FIELDS: [&[u8]; 3] = [b"database\"", b"schema\"", b"table\""];

#[derive(Default)]
pub(super) struct Found {
    /// Sorted. Empty if the user has stated the key.
    key: Vec<String>,
    /// Whether a pattern has found the table, so that nobody has said that all of a topic belongs in it.
    is_by_pattern: bool,
    /// Whether the key keeps the rows of several source tables apart.
    has_shards: AtomicBool,
    /// The key has the router's mark, and the sink's table was written without it.
    sink_lacks_mark: bool,
    /// The one table of its own topics, unless the key is stated or marks the shard.
    source_table: Arc<OnceLock<String>>,
    /// What that was in earlier reads.
    earlier_source_table: Option<String>,
    has_met_first: AtomicBool,
}

/// What the last messages looked like that passed the whole check.
#[derive(Default)]
pub(super) struct Checked {
    /// Those of the source table.
    names: Vec<Name>,
    /// The id of the Avro schema that they came with.
    schema_id: Vec<u8>,
    /// The first row was a plain one that names no table, and the others are not searched for one.
    is_nameless: bool,
    key_shape: Vec<u8>,
    key_schema: Vec<u8>,
    scratch: Vec<u8>,
}

/// One of [`Heading::names`], as messages write it.
enum Name {
    /// `text` starts with `field`. `source` comes after the rows, so the last field of that name counts.
    Json { field: &'static [u8], text: Vec<u8> },
    /// Avro writes no field names, and another field may hold the same string.
    Avro { datum: Vec<u8>, count: usize },
}

impl Name {
    #[inline]
    fn is_in(&self, value: &[u8]) -> bool {
        match self {
            Self::Json { field, text } => memmem::rfind(value, field).is_none_or(|at| value[at..].starts_with(text)),
            Self::Avro { datum, count } => memmem::find_iter(value, datum).count() == *count,
        }
    }
}

impl Found {
    pub(super) fn new(
        table: &TableSpec,
        entry: &TableSpec,
        read: &TableRead,
        source_table: &Arc<OnceLock<String>>,
    ) -> Self {
        let mut key = if entry.key.is_empty() { table.key.clone() } else { Vec::new() };
        key.sort();
        let is_mark = |column: &String| column == ROUTER_MARK;
        let stored = read.known_schema.as_ref().filter(|schema| !schema.fields().is_empty());
        Self {
            is_by_pattern: entry.is_pattern(),
            has_shards: (table.key.iter().any(is_mark) || keys_need_event(table)).into(),
            sink_lacks_mark: key.iter().any(is_mark)
                && stored.is_some_and(|schema| schema.index_of(ROUTER_MARK).is_err()),
            source_table: source_table.clone(),
            earlier_source_table: read.from.source_table.clone(),
            has_met_first: false.into(),
            key,
        }
    }

    pub(super) fn has_shards(&self) -> bool {
        self.has_shards.load(Relaxed)
    }

    fn takes_one_table(&self) -> bool {
        !self.key.is_empty() && !self.has_shards()
    }

    /// Whether this chunk may choose the source table, which must not depend on a race.
    pub(super) fn awaits_first(&self, chunk: &Chunk) -> bool {
        matches!(chunk.route, Route::All(_)) && self.takes_one_table() && !self.has_met_first.load(Relaxed)
    }

    /// Lets a malformed message pass, for its format's decoder to report.
    #[inline]
    pub(super) fn check(
        &self,
        decoding: &Decoding,
        chunk: &Chunk,
        message: &Message<'_>,
        checked: &mut Checked,
    ) -> Result<(), Fault> {
        let must_be_named = self.is_by_pattern && decoding.format.is_debezium();
        if (must_be_named || self.takes_one_table()) && matches!(chunk.route, Route::All(_)) {
            self.check_table(decoding, must_be_named.then_some(&chunk.split.stream), message, checked)?;
        }
        if self.key.is_empty() { Ok(()) } else { self.check_key(decoding, message, checked) }
    }

    /// With `topic`, the message's table must be the one that it is named after.
    fn check_table(
        &self,
        decoding: &Decoding,
        topic: Option<&Arc<str>>,
        message: &Message<'_>,
        checked: &mut Checked,
    ) -> Result<(), Fault> {
        let Some(value) = message.value.filter(|_| !checked.is_nameless) else { return Ok(()) };
        let schema_id = decoding.format.is_avro().then(|| avro::schema_id(value).unwrap_or_default());
        let has_same_schema = schema_id.is_none_or(|id| id == checked.schema_id);
        if has_same_schema && !checked.names.is_empty() && checked.names.iter().all(|name| name.is_in(value)) {
            return Ok(());
        }
        let heading = match decoding.heading(message) {
            Ok(Some(heading)) if heading.concerns_rows => heading,
            Err(fault) if matches!(fault.kind(), Kind::Outside(_)) => return Err(fault),
            _ => return Ok(()),
        };
        if let Some(whole) = heading.table() {
            if topic.is_some_and(|topic| !is_named_after(topic, &heading.names[2])) {
                let hint =
                    "give each table a topic of its own, or list the tables in place of the pattern, with `from`";
                let cause = format!("the event is of `{whole}`, but the topic was taken for one table's own");
                return Err(Fault::new(cause).with_hint(hint).with_kind(Kind::Blocking));
            }
            if self.takes_one_table() {
                self.check_is_first(decoding, message, &heading, &whole)?;
            }
        } else {
            checked.is_nameless = !decoding.format.has_events();
        }
        self.has_met_first.store(true, Relaxed);
        checked.note_names(decoding.format, &heading, value, schema_id);
        Ok(())
    }

    fn check_is_first(
        &self,
        decoding: &Decoding,
        message: &Message<'_>,
        heading: &Heading,
        whole: &str,
    ) -> Result<(), Fault> {
        if decoding.has_shard_mark(message, &self.key)? {
            self.has_shards.store(true, Relaxed);
            return Ok(());
        }
        let first = self.source_table.get_or_init(|| self.earlier_source_table.as_deref().unwrap_or(whole).to_owned());
        if first == whole {
            return Ok(());
        }
        Err(merge_in_topic(decoding.format, &self.key, first, heading).with_kind(Kind::Blocking))
    }

    fn check_key(&self, decoding: &Decoding, message: &Message<'_>, checked: &mut Checked) -> Result<(), Fault> {
        if checked.shape_key(decoding.format, message).is_ok() && checked.scratch == checked.key_shape {
            return Ok(());
        }
        let Ok(mut key) = decoding.key_columns(message)? else { return Ok(()) };
        key.sort();
        let is_mark = |column: &String| column == ROUTER_MARK;
        let has_gained_mark = key.iter().any(is_mark) && key.iter().filter(|column| !is_mark(column)).eq(&self.key);
        if has_gained_mark || self.sink_lacks_mark {
            return Err(unmarked_table(&self.key));
        }
        if key == self.key {
            std::mem::swap(&mut checked.key_shape, &mut checked.scratch);
        } else if !key.is_empty() && (message.value.is_none() || matches!(decoding.sight(message)?, Ok(Some(_)))) {
            let cause = format!("the message has the key {key:?}, but earlier ones gave the table {:?}", self.key);
            let hint = "write to a new table with the new `key`, or state the old `key` if it still tells rows apart";
            return Err(Fault::new(cause).with_hint(hint).with_kind(Kind::Blocking));
        }
        Ok(())
    }
}

/// For a table whose rows were stored under `key` alone.
fn unmarked_table(key: &[String]) -> Fault {
    let key = Vec::from_iter(key.iter().map(String::as_str).filter(|column| *column != ROUTER_MARK)).join(", ");
    let cause =
        format!("the message key marks the shard in `{ROUTER_MARK}`, and the table was written without that mark");
    let hint = format!(
        "if no key is in two shards, state `key: [{key}]` in the table's entry; else rows have replaced each other, so \
         write to a new table with `key: [{key}, {ROUTER_MARK}]`"
    );
    Fault::new(cause).with_hint(hint).with_kind(Kind::Blocking)
}

impl Checked {
    fn note_names(&mut self, format: Format, heading: &Heading, value: &[u8], schema_id: Option<&[u8]>) {
        let fields = if format.is_binlog() { BINLOG_NAME_FIELDS } else { NAME_FIELDS };
        // Where an event names no table, the search for that field must still notice one that does.
        let stated = heading.names.iter().zip(fields).filter(|(name, field)| !name.is_empty() || *field == fields[2]);
        let written = |(name, field): (&String, &'static [u8])| {
            let mut text = Vec::new();
            if schema_id.is_some() {
                avro::write_string_datum(&mut text, name);
                return Name::Avro { count: memmem::find_iter(value, &text).count(), datum: text };
            }
            text.extend(field.iter().chain(b":"));
            write_string(&mut text, name);
            Name::Json { field, text }
        };
        self.names = stated.map(written).collect();
        schema_id.unwrap_or_default().clone_into(&mut self.schema_id);
    }

    /// Puts bytes into `scratch` that are equal for two messages only if those name the same key columns.
    fn shape_key(&mut self, format: Format, message: &Message<'_>) -> Result<(), Fault> {
        self.scratch.clear();
        let list: &[u8] = if format == Format::CanalJson { b"\"pkNames\"" } else { b"\"primary_key_columns\"" };
        if let Some(value) = message.value.filter(|_| format.is_binlog())
            && let Some(at) = memmem::rfind(value, list)
        {
            self.scratch.extend(&value[at..at + memchr(b']', &value[at..]).unwrap_or(list.len())]);
            return Ok(());
        }
        let Some(key) = message.key else { return Ok(()) };
        if let Some(id) = avro::schema_id(key) {
            self.scratch.extend(id);
            return Ok(());
        }
        let Document { schema, payload } = Document::unwrap(key, Some(&self.key_schema))?;
        if let Some(schema) = schema.filter(|schema| *schema != self.key_schema) {
            schema.clone_into(&mut self.key_schema);
        }
        let mut parser = Jiter::new(payload);
        let mut next = parser.next_object()?;
        while let Some(name) = next {
            self.scratch.extend(name.as_bytes().iter().chain(b"\xff"));
            parser.next_skip()?;
            next = parser.next_key()?;
        }
        Ok(())
    }
}
