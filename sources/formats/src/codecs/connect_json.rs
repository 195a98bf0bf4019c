//! JSON as Kafka Connect writes it, with or without a schema: Debezium's change events, and rows that stand alone.

use anabranch_api::{
    Op,
    order::{Act, Stamp},
};
use memchr::memmem;

use super::debezium::{self, op_letter};
use crate::{
    Decoding, Message,
    columns::{DELETED, Node},
    decoder::{Pass, Reader},
    decoding::{Codec, Contents, Heading},
    fault::Fault,
    json::{Document, field, fields},
    scanner::Scanner,
    stamps,
    value::Record,
};

#[derive(Debug, Clone, Copy)]
pub(super) struct ConnectJson {
    has_events: bool,
}

impl ConnectJson {
    pub(super) const EVENTS: Self = Self { has_events: true };
    pub(super) const ROWS: Self = Self { has_events: false };

    /// Whether a payload is a change event, as opposed to a row that Debezium may have flattened.
    #[inline]
    fn is_event(self, payload: &[u8]) -> bool {
        let start = payload.trim_ascii_start();
        let starts_as_event = || start.starts_with(br#"{"before":"#) || start.starts_with(br#"{"after":"#);
        self.has_events && (starts_as_event() || !matches!(field(payload, DELETED), Ok(Some(_))))
    }
}

impl Codec for ConnectJson {
    fn heading(&self, _: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault> {
        let document = Document::unwrap(value, None)?;
        if document.is_null() {
            return Ok(None);
        }
        debezium::heading(&Record::of_json(document.payload)?, self.is_event(document.payload)).map(Some)
    }

    fn stamp(&self, _: &Decoding, value: &[u8]) -> Result<(Stamp, Act), Fault> {
        // Most plain rows have none of the fields that Debezium's flattening adds, and are not worth parsing.
        if !self.has_events && memmem::find(value, b"\"__").is_none() {
            return Ok(Default::default());
        }
        let document = Document::unwrap(value, None)?;
        if document.is_null() {
            return Ok(stamps::of_tombstone());
        }
        debezium::stamp(&Record::of_json(document.payload)?, self.is_event(document.payload))
    }

    fn contents<'a>(&self, value: &'a [u8]) -> Result<Contents<'a>, Fault> {
        let document = Document::unwrap(value, None)?;
        if document.is_null() {
            return Ok(Contents::default());
        }
        let [after, before] = match self.is_event(document.payload) {
            true => fields(document.payload, ["after", "before"])?,
            false => [Some(document.payload), None],
        };
        Ok(Contents {
            rows: Vec::from_iter(after.map(Record::of_json).transpose()?),
            before: before.filter(|_| after.is_none()).map(Record::of_json).transpose()?,
            has_schema: document.schema.is_some(),
        })
    }
}

impl Reader for ConnectJson {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
        let document = Document::unwrap(value, pass.open_schema())?;
        if document.is_null() {
            return pass.tombstone(message);
        }
        let Document { schema, payload } = document;
        let is_event = self.is_event(payload);
        // A pattern that merges topics easily matches Debezium's transaction topic, whose messages have an `id` as many
        // rows do.
        let may_be_notice = !is_event && pass.merges_tables() && payload.starts_with(br#"{"status":"#);
        if may_be_notice && pass.decoding().format.may_be_debezium() && debezium::is_notice(&Record::of_json(payload)?)
        {
            return Ok(());
        }
        let describe = |text: &[u8]| Node::parse(text).map(|root| if is_event { root.into_row() } else { root });
        pass.open(message, schema, describe)?;
        let mut scanner = Scanner::of_object(payload)?;
        if is_event {
            return event(pass, message, &mut scanner);
        }
        let op = pass.rows().fill_json(&mut scanner)?;
        scanner.finish()?;
        pass.end_lone_row(op, message)
    }
}

fn event(pass: &mut Pass<'_>, message: &Message<'_>, scanner: &mut Scanner<'_>) -> Result<(), Fault> {
    let event = scanner.document();
    let decoding = pass.decoding();
    let rows = pass.rows();
    let mut before_has_key = false;
    let mut has_after = false;
    let mut op = None;
    let mut before = &b"{}"[..];
    let mut omits_key = false;
    let mut has_field = scanner.first_field()?;
    while has_field {
        match (&*scanner.name()?, scanner.peek()) {
            ("before", b'{') => {
                let start = scanner.position();
                before_has_key = rows.scan_key(scanner)?;
                before = &event[start..scanner.position()];
            }
            ("after", _) if has_after => return Err(Fault::new("the event has `after` twice")),
            ("after", b'{') => {
                rows.fill_json(scanner)?;
                omits_key = decoding.end_keyed_row(rows, Op::Upsert, message)?;
                has_after = true;
            }
            ("op", b'"') => op = Some(op_letter(scanner.string()?.as_bytes())?),
            _ => drop(scanner.skip()?),
        }
        has_field = scanner.next_field()?;
    }
    scanner.finish()?;
    // Where the table's key is not the primary key, it can change within an update.
    let key_may_differ = || if omits_key { before != b"{}" } else { before_has_key && !rows.keeps_scanned_key(event) };
    if op == Some(b'u') && has_after && key_may_differ() {
        let after = Record::of_json(field(event, "after")?.unwrap_or_default())?;
        return decoding.follow_update(rows, message, &Record::of_json(before)?, after);
    }
    pass.end_event(message, op, has_after, || Record::of_json(before))
}
