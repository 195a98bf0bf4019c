//! What dead letters can have of the messages of a chunk.

use std::sync::Arc;

use anabranch_core::{Original, Originals};

use crate::{
    Chunk, Format, Message, Route,
    fault::Fault,
    json::{Document, debezium, each_field, elements, fields, write_string},
};

/// One table's messages.
#[derive(Debug)]
pub(crate) struct Messages {
    chunk: Arc<Chunk>,
    format: Format,
    /// The offsets of those that may be another table's, and hold a column that it leaves out.
    withheld: Vec<u64>,
}

impl Messages {
    /// `job_leaves_out_columns` is about all of the job's tables.
    pub(crate) fn new(chunk: &Arc<Chunk>, own: &[Message<'_>], format: Format, job_leaves_out_columns: bool) -> Self {
        let mut withheld = Vec::new();
        if job_leaves_out_columns && matches!(chunk.route, Route::ByMessage(_)) {
            withheld.extend(own.iter().filter(|message| message.refusal.is_some()).map(|message| message.offset));
        }
        if own.len() == chunk.len() {
            return Self { chunk: chunk.clone(), format, withheld };
        }
        // A table that has a small share of a chunk must not keep all of it alive.
        let mut share = Chunk::new(chunk.split.clone(), chunk.route.clone(), chunk.end.clone());
        own.iter().for_each(|message| share.push(*message));
        Self { chunk: Arc::new(share), format, withheld }
    }

    fn at(&self, offset: u64) -> Option<Message<'_>> {
        self.chunk.message_at(offset).filter(|_| self.withheld.binary_search(&offset).is_err())
    }
}

impl Originals for Messages {
    fn get(&self, offset: u64) -> Option<Original> {
        let Message { key, value, original, .. } = self.at(offset)?;
        Some(Original { key: key.map(Vec::from), value: original.or(value).map(Vec::from) })
    }

    fn columns(&self, offset: u64, is_kept: &dyn Fn(&str) -> bool) -> Option<Vec<u8>> {
        // In a record that the source has refused, such as a CSV row of too many fields, values may have moved.
        let message = self.at(offset).filter(|message| message.check().is_ok())?;
        let rows = rows_of(message.value?, self.format).ok().filter(|rows| !rows.is_empty())?;
        let lines = rows.into_iter().map(|row| kept_fields(row, is_kept)).collect::<Result<Vec<_>, _>>();
        Some(lines.ok()?.join(&b'\n'))
    }

    fn size_bytes(&self) -> usize {
        self.chunk.capacity_bytes()
    }
}

/// The rest of an event is not looked at, since it may hold values anywhere, as in the text of a query.
fn rows_of(value: &[u8], format: Format) -> Result<Vec<&[u8]>, Fault> {
    Ok(match format {
        Format::DebeziumAvro | Format::AvroVersions => Vec::new(),
        Format::CanalJson => elements(fields(value, ["data"])?[0].unwrap_or(b"[]"))?,
        Format::MaxwellJson => Vec::from_iter(fields(value, ["data"])?[0]),
        _ => match Document::unwrap(value, None)?.payload {
            event if debezium::is_event(event, format) => {
                let [after, before] = fields(event, ["after", "before"])?;
                Vec::from_iter(after.or(before))
            }
            row => vec![row],
        },
    })
}

fn kept_fields(row: &[u8], is_kept: &dyn Fn(&str) -> bool) -> Result<Vec<u8>, Fault> {
    let mut object = b"{".to_vec();
    each_field(row, |name, value| {
        if is_kept(name) {
            object.extend((object.len() > 1).then_some(b','));
            write_string(&mut object, name);
            object.push(b':');
            object.extend_from_slice(value);
        }
    })?;
    object.push(b'}');
    Ok(object)
}
