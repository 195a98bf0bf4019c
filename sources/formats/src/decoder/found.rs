//! Checks that every message agrees with what discovery learnt from a table's first one: its key columns, and that it
//! has a single source table.
//!
//! Parsing each message a second time would double the work. So a message that looks like the last one that was checked
//! is accepted without being parsed.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anabranch_api::{TableRead, TableSpec, names};
use memchr::{memchr, memmem};

use crate::{
    Chunk, Decoding, Format, Message, Route,
    decoding::{Codec, Framed, Heading},
    facts::keys_need_event,
    fault::{Fault, Kind},
    is_named_after,
    json::{self, Document, write_string},
    registry::schema_id,
    shards::{ROUTER_MARK, merge_in_topic, merge_of_marks},
};

/// How the names of the fields for [`Heading::names`] end, also in a flattened row.
const NAME_FIELDS: [&[u8]; 3] = [b"db\"", b"schema\"", b"table\""];
const BINLOG_NAME_FIELDS: [&[u8]; 3] = [b"database\"", b"schema\"", b"table\""];
const MARK_FIELD: &[u8] = b"physicalTableIdentifier\"";

#[derive(Default)]
pub(super) struct Found {
    /// The key columns that discovery found, sorted. Empty if the user has stated the key.
    key: Vec<String>,
    /// Whether a pattern found the table. The user has then not said that all of a topic belongs in it.
    is_by_pattern: bool,
    /// Whether the key keeps the rows of several source tables apart.
    has_shards: AtomicBool,
    /// Whether the key has the field that Debezium's topic router adds, while the sink's table was written without it.
    sink_lacks_mark: bool,
    /// The single source table that the table's topics may hold. It is not checked if the key is stated or identifies
    /// the shard.
    source_table: Arc<OnceLock<String>>,
    /// The source table of earlier reads.
    earlier_source_table: Option<String>,
    /// The topics of earlier reads, if `from` no longer names any of them. Another topic may then have another source
    /// table.
    former_topics: Vec<Arc<str>>,
    /// The single value that the router's field may have in topics that mix tables, where the key leaves that field
    /// out.
    pub(super) shard: OnceLock<String>,
    has_met_first: AtomicBool,
}

/// The appearance of the last messages that passed the full check.
#[derive(Default)]
pub(super) struct Checked {
    /// The names of the source table.
    names: Vec<Name>,
    /// The id of the registered schema that they came with.
    schema_id: Vec<u8>,
    /// Whether the first message was a plain row that names no table. The others are then not searched for a name.
    is_nameless: bool,
    key_shape: Vec<u8>,
    /// The router's mark in keys of that shape, if it must not change.
    shard: Option<Name>,
    key_schema: Vec<u8>,
    scratch: Vec<u8>,
}

/// One of [`Heading::names`] or the router's mark, as messages write it.
pub(super) enum Name {
    /// `text` is the value of `field`. `source` comes after the rows, so the last field of that name counts.
    Json { field: &'static [u8], text: Vec<u8> },
    /// A binary format writes no field names, and another field may hold the same string.
    Binary { datum: Vec<u8>, count: usize },
}

impl Name {
    /// `name` as it stands in `value`.
    fn new(field: &'static [u8], name: &str, value: &[u8], framed: Option<&dyn Framed>) -> Self {
        if let Some(datum) = framed.map(|framed| framed.string_datum(name)) {
            return Self::Binary { count: memmem::find_iter(value, &datum).count(), datum };
        }
        let mut text = Vec::new();
        write_string(&mut text, name);
        Self::Json { field, text }
    }

    /// The router's `mark` as it stands in `key`.
    pub(super) fn of_mark(decoding: &Decoding, mark: &str, key: &[u8]) -> Self {
        let framed = decoding.codec.framed().filter(|_| schema_id(key).is_some());
        Self::new(MARK_FIELD, mark, key, framed)
    }

    #[inline]
    pub(super) fn is_in(&self, value: &[u8]) -> bool {
        match self {
            Self::Json { field, text } => after_last_field(value, field).is_none_or(|rest| rest.starts_with(text)),
            Self::Binary { datum, count } => memmem::find_iter(value, datum).count() == *count,
        }
    }
}

/// The JSON from the value of the last field whose name ends in `field`. The colon distinguishes a name from a value
/// such as "shopdb".
#[inline]
fn after_last_field<'a>(json: &'a [u8], field: &[u8]) -> Option<&'a [u8]> {
    let after_colon = |at: usize| json[at + field.len()..].trim_ascii_start().strip_prefix(b":");
    memmem::rfind_iter(json, field).find_map(after_colon).map(<[u8]>::trim_ascii_start)
}

/// The topics that the sinks have read, or none if the table's `from` still names one of them.
fn former_topics(table: &TableSpec, read: &TableRead) -> Vec<Arc<str>> {
    let position = if read.from.cursors.is_empty() { &read.furthest } else { &read.from };
    let begun = position.cursors.iter().filter(|(_, cursor)| cursor.offset > 0);
    let topics = Vec::from_iter(begun.map(|(split, _)| split.stream.clone()));
    let from = TableSpec::new(&table.from, &[]);
    if topics.iter().any(|topic| from.is_fed_by(topic)) { Vec::new() } else { topics }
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
        let shard = read.from.source_shard.clone().filter(|_| source_table.get().is_some());
        Self {
            former_topics: former_topics(table, read),
            shard: shard.map(OnceLock::from).unwrap_or_default(),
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

    pub(super) fn takes_one_table(&self) -> bool {
        !self.key.is_empty() && !self.has_shards()
    }

    /// Whether the router's field may have only one value. In a topic that mixes tables, it distinguishes tables rather
    /// than rows.
    pub(super) fn takes_one_shard(&self, chunk: &Chunk) -> bool {
        matches!(chunk.route, Route::ByMessage(_)) && self.takes_one_table()
    }

    /// Whether these messages may be the first, which fix the source table or the shard. They must then be decoded in
    /// order, so that the outcome does not depend on a race.
    pub(super) fn awaits_first(&self, chunk: &Chunk, messages: &[Message<'_>]) -> bool {
        let may_choose = matches!(chunk.route, Route::All(_)) || messages.iter().any(|message| message.key.is_some());
        !self.has_met_first.load(Relaxed) && self.takes_one_table() && may_choose
    }

    /// Checks one message. A malformed message passes, so that its codec reports what is wrong with it.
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
            self.check_table(decoding, &chunk.split.stream, must_be_named, message, checked)?;
        }
        if self.key.is_empty() { Ok(()) } else { self.check_key(decoding, chunk, message, checked) }
    }

    /// With `must_be_named`, the message's table must be the one that the topic is named after.
    fn check_table(
        &self,
        decoding: &Decoding,
        topic: &Arc<str>,
        must_be_named: bool,
        message: &Message<'_>,
        checked: &mut Checked,
    ) -> Result<(), Fault> {
        let Some(value) = message.value.filter(|_| !checked.is_nameless) else { return Ok(()) };
        if checked.has_same_names(decoding, value) {
            return Ok(());
        }
        let heading = match decoding.heading(message) {
            Ok(Some(heading)) if heading.concerns_rows => heading,
            Err(fault) if matches!(fault.kind(), Kind::Outside(_)) => return Err(fault),
            _ => return Ok(()),
        };
        if let Some(whole) = heading.table() {
            if must_be_named && !is_named_after(topic, &heading.names[2]) {
                let hint =
                    "give each table a topic of its own, or list the tables in place of the pattern, with `from`";
                let cause = format!("the event is of `{whole}`, but the topic was taken for one table's own");
                return Err(Fault::blocking(cause, hint));
            }
            if self.takes_one_table() {
                self.check_is_first(decoding, topic, message, &heading, &whole)?;
            }
        } else {
            checked.is_nameless = !decoding.format.has_events();
        }
        self.has_met_first.store(true, Relaxed);
        checked.note_heading(decoding, &heading, value);
        Ok(())
    }

    fn check_is_first(
        &self,
        decoding: &Decoding,
        topic: &Arc<str>,
        message: &Message<'_>,
        heading: &Heading,
        whole: &str,
    ) -> Result<(), Fault> {
        if decoding.has_shard_mark(message, &self.key)? {
            self.has_shards.store(true, Relaxed);
            return Ok(());
        }
        let is_bound = self.former_topics.is_empty() || self.former_topics.contains(topic);
        let earlier = self.earlier_source_table.as_deref().filter(|_| is_bound);
        let first = self.source_table.get_or_init(|| earlier.unwrap_or(whole).to_owned());
        if first == whole {
            return Ok(());
        }
        Err(merge_in_topic(decoding.format, &self.key, first, heading))
    }

    fn check_key(
        &self,
        decoding: &Decoding,
        chunk: &Chunk,
        message: &Message<'_>,
        checked: &mut Checked,
    ) -> Result<(), Fault> {
        let has_same_shape = checked.shape_key(decoding.codec, message).is_ok() && checked.scratch == checked.key_shape;
        if has_same_shape && checked.shard.as_ref().is_none_or(|shard| shard.is_in(message.key.unwrap_or_default())) {
            return Ok(());
        }
        let Ok(mut key) = decoding.key_columns(message)? else { return Ok(()) };
        key.sort();
        let is_mark = |column: &String| column == ROUTER_MARK;
        if self.takes_one_shard(chunk) {
            if key.iter().any(is_mark) {
                checked.shard = self.check_shard(decoding, message.key.unwrap_or_default())?;
                key.retain(|column| !is_mark(column));
            }
            self.has_met_first.store(true, Relaxed);
        }
        let has_gained_mark = key.iter().any(is_mark) && key.iter().filter(|column| !is_mark(column)).eq(&self.key);
        if has_gained_mark || self.sink_lacks_mark {
            return Err(unmarked_table(&self.key));
        }
        let has_column = |column: &String| key.iter().any(|name| names::are_alike(name, column));
        if key.len() == self.key.len() && self.key.iter().all(has_column) {
            std::mem::swap(&mut checked.key_shape, &mut checked.scratch);
        } else if !key.is_empty() && (message.value.is_none() || matches!(decoding.sight(message)?, Ok(Some(_)))) {
            let cause = format!("the message has the key {key:?}, but earlier ones gave the table {:?}", self.key);
            let hint = "write to a new table with the new `key`, or state the old `key` if it still tells rows apart";
            return Err(Fault::blocking(cause, hint));
        }
        Ok(())
    }

    /// Checks that the key names the table's one shard, and returns that name as the key encodes it.
    fn check_shard(&self, decoding: &Decoding, key: &[u8]) -> Result<Option<Name>, Fault> {
        let Some(shard) = decoding.router_mark(key)? else { return Ok(None) };
        let first = self.shard.get_or_init(|| shard.clone());
        if *first != shard {
            return Err(merge_of_marks(&self.key, [first, &shard]));
        }
        Ok(Some(Name::of_mark(decoding, &shard, key)))
    }
}

/// The error for a key with the router's field, when the table's rows were stored under `key` alone.
fn unmarked_table(key: &[String]) -> Fault {
    let key = Vec::from_iter(key.iter().map(String::as_str).filter(|column| *column != ROUTER_MARK)).join(", ");
    let cause =
        format!("the message key marks the shard in `{ROUTER_MARK}`, and the table was written without that mark");
    let hint = format!(
        "if no key is in two shards, state `key: [{key}]` in the table's entry; else rows have replaced each other, so \
         write to a new table with `key: [{key}, {ROUTER_MARK}]`"
    );
    Fault::blocking(cause, hint)
}

impl Checked {
    /// Whether `value` names the same source table as the last one that was noted.
    #[inline]
    pub(super) fn has_same_names(&self, decoding: &Decoding, value: &[u8]) -> bool {
        let schema_id = decoding.codec.framed().map(|framed| framed.schema_id(value).unwrap_or_default());
        let has_same_schema = schema_id.is_none_or(|id| id == self.schema_id);
        has_same_schema && !self.names.is_empty() && self.names.iter().all(|name| name.is_in(value))
    }

    pub(super) fn note_heading(&mut self, decoding: &Decoding, heading: &Heading, value: &[u8]) {
        let framed = decoding.codec.framed();
        let schema_id = framed.and_then(|framed| framed.schema_id(value));
        self.note_names(decoding.format, framed, heading, value, schema_id);
    }

    fn note_names(
        &mut self,
        format: Format,
        framed: Option<&dyn Framed>,
        heading: &Heading,
        value: &[u8],
        schema_id: Option<&[u8]>,
    ) {
        let fields = if format.is_binlog() { BINLOG_NAME_FIELDS } else { NAME_FIELDS };
        // Where an event names no table, the search for that field must still notice one that does.
        let stated = heading.names.iter().zip(fields).filter(|(name, field)| !name.is_empty() || *field == fields[2]);
        self.names = stated.map(|(name, field)| Name::new(field, name, value, framed)).collect();
        schema_id.unwrap_or_default().clone_into(&mut self.schema_id);
    }

    /// Puts bytes into `scratch` that are equal for two messages only if those name the same key columns.
    fn shape_key(&mut self, codec: &dyn Codec, message: &Message<'_>) -> Result<(), Fault> {
        self.scratch.clear();
        if let Some((value, list)) = message.value.zip(codec.key_list())
            && let Some(at) = memmem::rfind(value, list)
        {
            self.scratch.extend(&value[at..at + memchr(b']', &value[at..]).unwrap_or(list.len())]);
            return Ok(());
        }
        let Some(key) = message.key else { return Ok(()) };
        if let Some(id) = codec.framed().map_or_else(|| schema_id(key), |framed| framed.schema_id(key)) {
            self.scratch.extend(id);
            return Ok(());
        }
        let Document { schema, payload } = Document::unwrap(key, Some(&self.key_schema))?;
        if let Some(schema) = schema.filter(|schema| *schema != self.key_schema) {
            schema.clone_into(&mut self.key_schema);
        }
        let mut parser = json::parser(payload);
        let mut next = parser.next_object()?;
        while let Some(name) = next {
            self.scratch.extend(name.as_bytes().iter().chain(b"\xff"));
            parser.next_skip()?;
            next = parser.next_key()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_of_the_same_table_passes_unparsed_whatever_its_names_end_in() {
        let names = ["shopdb", "myschema", "timetable"];
        for colon in [":", ": ", " : "] {
            let event = |[db, schema, table]: [&str; 3]| {
                format!(r#"{{"source":{{"db":"{db}","schema":"{schema}","table":"{table}"}}}}"#).replace(':', colon)
            };
            let heading = Heading { names: names.map(Into::into), ..Heading::default() };
            let mut checked = Checked::default();
            checked.note_names(Format::DEBEZIUM_JSON, None, &heading, event(names).as_bytes(), None);
            let passes = |names| checked.names.iter().all(|name| name.is_in(event(names).as_bytes()));
            assert!(passes(names), "{colon:?}");
            for index in 0..3 {
                let mut other = names;
                other[index] = "other";
                assert!(!passes(other), "{other:?} with {colon:?}");
            }
        }
    }
}
