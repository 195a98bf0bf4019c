//! One attempt to decode a run of messages. A new batch starts wherever the schema changes.

use std::sync::Arc;

use anabranch_api::{Op, Step, TableSpec, types};

use super::{Decoder, found::Checked, infer};
use crate::{
    Chunk, Decoding, KeyFormat, Message,
    columns::{Layout, Node, Rows},
    fault::Fault,
    value::Record,
};

/// Appends the changes of each message to the batches of a [`Pass`].
pub(crate) trait Reader {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault>;
}

/// A format that keeps nothing between messages needs only a function.
impl<F: Fn(&mut Pass<'_>, &Message<'_>, &[u8]) -> Result<(), Fault>> Reader for F {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
        self(pass, message, value)
    }
}

/// Makes a reader for one run of messages. It may keep what it has worked out for one message for the next.
pub(crate) type NewReader = fn() -> Box<dyn Reader>;

pub(crate) struct Pass<'a> {
    pub(super) decoder: &'a Decoder,
    pub(super) chunk: &'a Chunk,
    inferred: &'a Arc<Layout>,
    messages: &'a [Message<'a>],
    /// How many rows the next batch is likely to get.
    expected: usize,
    rows: Option<Rows<'a>>,
    pub(super) steps: Vec<Step>,
    /// Descriptions of the events that were skipped because of `on-truncate: skip`.
    pub(super) skipped: Vec<String>,
    checked: Checked,
}

impl<'a> Pass<'a> {
    fn new(
        decoder: &'a Decoder,
        chunk: &'a Chunk,
        inferred: &'a Arc<Layout>,
        messages: &'a [Message<'a>],
        expected: usize,
    ) -> Self {
        let (steps, skipped, checked) = Default::default();
        Self { decoder, chunk, inferred, messages, expected, rows: None, steps, skipped, checked }
    }

    /// Decodes one message as a trial. Nothing is kept but the layout of its schema.
    pub(super) fn rehearse(
        decoder: &'a Decoder,
        chunk: &'a Chunk,
        inferred: &'a Arc<Layout>,
        message: &'a Message<'a>,
    ) -> Result<(), Fault> {
        let mut reader = (decoder.new_reader)();
        Self::new(decoder, chunk, inferred, std::slice::from_ref(message), 0).message(message, &mut *reader)
    }

    /// Decodes the messages. An error comes with the index of the message that caused it.
    pub(super) fn run(
        decoder: &'a Decoder,
        chunk: &'a Chunk,
        inferred: &'a Arc<Layout>,
        messages: &'a [Message<'a>],
        expected: usize,
    ) -> Result<Vec<Step>, (usize, Fault)> {
        let mut pass = Self::new(decoder, chunk, inferred, messages, expected);
        let mut reader = (decoder.new_reader)();
        for (index, message) in messages.iter().enumerate() {
            pass.message(message, &mut *reader).map_err(|fault| (index, fault))?;
            // The tombstone after a delete event has that event's headers, but the row has left its key only once.
            let repeats_a_delete = message.value.is_none() && decoder.decoding.format.has_events();
            if message.new_key.is_some() && !repeats_a_delete {
                pass.note_new_key(message);
            }
            pass.expected = pass.expected.saturating_sub(1);
        }
        pass.finish_batch().map_err(|fault| (0, fault))?;
        for what in &pass.skipped {
            tracing::warn!("table {}: passing over {what}; the sinks keep their rows", decoder.table.name);
        }
        Ok(pass.steps)
    }

    #[inline]
    fn message(&mut self, message: &Message<'_>, reader: &mut dyn Reader) -> Result<(), Fault> {
        message.check()?;
        self.decoder.found.check(self.decoding(), self.chunk, message, &mut self.checked)?;
        let Some(value) = message.value else { return self.tombstone(message) };
        reader.decode(self, message, value)
    }

    pub(crate) fn decoding(&self) -> &'a Decoding {
        &self.decoder.decoding
    }

    pub(crate) fn table(&self) -> &'a TableSpec {
        &self.decoder.table
    }

    pub(crate) fn open_schema(&self) -> Option<&[u8]> {
        self.rows.as_ref()?.layout.stated_schema()
    }

    /// Makes sure that the open batch is for `schema`, the text or the id of a schema that `describe` can read.
    #[inline]
    pub(crate) fn open(
        &mut self,
        message: &Message<'_>,
        schema: Option<&[u8]>,
        describe: impl FnOnce(&[u8]) -> Result<Node, Fault>,
    ) -> Result<(), Fault> {
        if self.rows.is_some() && self.open_schema() == schema {
            return Ok(());
        }
        let layout = match schema {
            Some(schema) => self.decoder.stated_layout(schema, || self.layout(message, schema, &describe(schema)?))?,
            None => self.inferred.clone(),
        };
        self.begin_batch(layout)
    }

    fn begin_batch(&mut self, layout: Arc<Layout>) -> Result<(), Fault> {
        self.finish_batch()?;
        // Only a first batch is likely to be long.
        let capacity = if self.steps.len() < 2 { self.expected } else { 0 };
        self.rows = Some(Rows::new(layout, &self.decoding().settings, capacity));
        Ok(())
    }

    /// The layout for a stated schema. The key columns that the row lacks come from the message key.
    fn layout(&self, message: &Message<'_>, schema: &[u8], row: &Node) -> Result<Layout, Fault> {
        let table = &self.decoder.table;
        let decoding = self.decoding();
        let mut columns = row.columns(table, decoding.format)?;
        let lacking = Vec::from_iter(table.key.iter().filter(|key| columns.iter().all(|column| column.name != **key)));
        if !lacking.is_empty()
            && let Some(key) = decoding.key_fields(message.key, table)?
        {
            let found = match &key.schema {
                Some(schema) => schema.describe()?.columns(table, decoding.format)?,
                None => infer::key_columns(self.inferred, decoding, &key.fields),
            };
            let is_in_row = |key: &str| columns.iter().any(|column| table.is_like_key(&column.name, key));
            let supplies = |name: &str, key: &str| name == key || (table.is_like_key(name, key) && !is_in_row(key));
            let found = found.into_iter().filter(|column| lacking.iter().any(|key| supplies(&column.name, key)));
            let found = Vec::from_iter(found);
            columns.splice(..0, found);
        }
        columns.iter().try_for_each(|column| crate::facts::check_name(&column.name, table))?;
        let mut layout = Layout::new(columns, table, Some(schema));
        let defaults = row.unlisted_defaults(table);
        if !defaults.is_empty() {
            layout.schema = Arc::new(types::with_defaults(&layout.schema, &defaults));
        }
        Ok(layout.with_left_out(row.fields.iter().map(|node| &*node.field)))
    }

    /// The batch that [`Self::open`] has opened.
    #[inline]
    pub(crate) fn rows(&mut self) -> &mut Rows<'a> {
        let inferred = self.inferred;
        let decoding = self.decoding();
        self.rows.get_or_insert_with(|| Rows::new(inferred.clone(), &decoding.settings, 0))
    }

    /// Ends a row that was the whole value of its message.
    #[inline]
    pub(crate) fn end_lone_row(&mut self, op: Op, message: &Message<'_>) -> Result<(), Fault> {
        self.decoding().end_keyed_row(self.rows(), op, message)?;
        if op == Op::Upsert { self.note_former_key(message) } else { Ok(()) }
    }

    /// Completes a Debezium event whose `after` has been appended, if it has one. Only a delete reads `before`.
    #[inline]
    pub(crate) fn end_event<'m>(
        &mut self,
        message: &Message<'m>,
        op: Option<u8>,
        has_after: bool,
        before: impl FnOnce() -> Result<Record<'m>, Fault>,
    ) -> Result<(), Fault> {
        match (op, has_after) {
            (Some(b'c' | b'r' | b'u'), true) => self.note_former_key(message),
            (Some(b'd'), false) => {
                let decoding = self.decoding();
                let table = self.table();
                let before = before()?;
                decoding.check_deleted_key(&before, message, table)?;
                let row = decoding.deleted_row(before, message, table)?;
                self.rows().push_key(Op::Delete, message.offset, &row)
            }
            (Some(b'm'), false) => Ok(()),
            (Some(b't'), false) => self.truncate(message),
            (Some(op), _) => {
                let problem = if has_after { "yet has a row in" } else { "but no row in" };
                Err(Fault::new(format!("the event has `op` \"{}\" {problem} `after`", char::from(op))))
            }
            (None, _) => Err(Fault::new("the message has no `op`, so it is not a Debezium event").with_hint(
                "for plain or flattened rows, set `format` to `json`, `avro-confluent` or `protobuf-confluent`",
            )),
        }
    }

    /// Records the key that a row had before its primary key changed, since its unchanged values are those of that key.
    /// This is done for a row without unchanged values too, so that the sinks release what they have kept for the key.
    #[inline]
    fn note_former_key(&mut self, message: &Message<'_>) -> Result<(), Fault> {
        if message.former_key.is_some()
            && let Some(key) = self.decoding().key_in_header(message.former_key, message, &self.decoder.table)?
        {
            self.rows().push_former_key(message.offset, &key)?;
        }
        Ok(())
    }

    /// Records that the row which the message has deleted goes on under another key. A header that cannot be read still
    /// says that much, and the delete is right without it.
    fn note_new_key(&mut self, message: &Message<'_>) {
        let key = self.decoding().key_in_header(message.new_key, message, &self.decoder.table).ok().flatten();
        self.rows.iter_mut().for_each(|rows| rows.mark_moved(message.offset, key.as_ref()));
    }

    /// Deletes the row that a tombstone's key names. Topic compaction may have removed the delete event before it.
    pub(crate) fn tombstone(&mut self, message: &Message<'_>) -> Result<(), Fault> {
        let Decoder { decoding, table, metadata, .. } = self.decoder;
        let Some(key) = decoding.row_key(message.key.filter(|_| !metadata.keys_need_event), table)? else {
            // With plain rows there is no delete event, so ignoring the tombstone would lose the delete.
            if !decoding.format.has_events() && message.key.is_some() && !table.key.is_empty() {
                return Err(unusable_tombstone(&table.key, decoding.key_format));
            }
            return Ok(());
        };
        if self.rows.as_ref().is_none_or(|rows| rows.layout.missing_key.is_some()) {
            match (&key.schema, key.schema.is_none().then(|| self.stated_key(message)).flatten()) {
                (_, Some(layout)) => self.begin_batch(layout)?,
                _ if infer::key_is_unclear(self.inferred, decoding, &key.fields) => return Ok(()),
                (Some(schema), _) => self.open(message, Some(schema.bytes), |_| schema.describe())?,
                (None, _) => self.open(message, None, Node::parse)?,
            }
        }
        self.rows().push_key(Op::Delete, message.offset, &key.fields)
    }

    /// The key columns of the newest value schema, for a key that has no schema of its own. If none has been seen yet,
    /// the next value may bring one.
    fn stated_key(&self, tombstone: &Message<'_>) -> Option<Arc<Layout>> {
        self.decoder.stated_key().or_else(|| {
            let later = &self.messages[self.messages.partition_point(|other| other.offset <= tombstone.offset)..];
            // An error in that message is reported when the message itself is decoded.
            let _ = Self::rehearse(self.decoder, self.chunk, self.inferred, later.iter().find(|m| m.value.is_some())?);
            self.decoder.stated_key()
        })
    }

    pub(super) fn finish_batch(&mut self) -> Result<(), Fault> {
        if let Some(batch) = self.rows.take().map(|rows| rows.finish(&self.chunk.split)).transpose()?.flatten() {
            self.steps.push(Step::Rows(self.decoder.metadata.add(batch, self.decoding(), self.messages)?));
        }
        Ok(())
    }
}

#[cold]
fn unusable_tombstone(key: &[String], key_format: Option<KeyFormat>) -> Fault {
    let hint = match (key, key_format) {
        ([column], None) => {
            format!("if the message key is the value of `{column}` alone, set `key.format` to `raw` or `json`")
        }
        ([_], Some(KeyFormat::Json)) => "if the message key is plain text, set `key.format: raw`".to_owned(),
        _ => "the message key must have a value for each column of the table's `key`".to_owned(),
    };
    Fault::new(format!("the key of this tombstone does not give {key:?}, so it names no row to delete")).with_hint(hint)
}
