//! Keeps the original messages of a chunk for dead letters.

use std::sync::Arc;

use anabranch_api::{Original, Originals};

use crate::{
    Chunk, Message, Route,
    decoding::{Codec, Contents},
    value::Value,
};

/// One table's messages.
#[derive(Debug)]
pub(crate) struct Messages {
    chunk: Arc<Chunk>,
    codec: &'static dyn Codec,
    /// The offsets of the messages that are kept out of dead letters, because they may belong to another table and hold
    /// a column that it excludes.
    withheld: Vec<u64>,
}

impl Messages {
    /// `job_leaves_out_columns` says whether any of the job's tables excludes columns.
    pub(crate) fn new(
        chunk: &Arc<Chunk>,
        own: &[Message<'_>],
        codec: &'static dyn Codec,
        job_leaves_out_columns: bool,
    ) -> Self {
        let mut withheld = Vec::new();
        if job_leaves_out_columns && matches!(chunk.route, Route::ByMessage(_)) {
            withheld.extend(own.iter().filter(|message| message.refusal.is_some()).map(|message| message.offset));
        }
        if own.len() == chunk.len() {
            return Self { chunk: chunk.clone(), codec, withheld };
        }
        // A table that has a small share of a chunk must not keep all of it alive.
        let mut share = Chunk::new(chunk.split.clone(), chunk.route.clone(), chunk.end.clone());
        own.iter().for_each(|message| share.push(*message));
        Self { chunk: Arc::new(share), codec, withheld }
    }

    fn at(&self, offset: u64) -> Option<Message<'_>> {
        let message = self.chunk.message_at(offset).filter(|message| message.oversize.is_none());
        message.filter(|_| self.withheld.binary_search(&offset).is_err())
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
        // The rest of an event is not looked at, since it may hold values anywhere, as in the text of a query.
        let Contents { rows, before, .. } = self.codec.contents(message.value?).ok()?;
        let mut lines = Vec::new();
        for mut row in rows.into_iter().chain(before) {
            row.fields.retain(|(name, _)| is_kept(name));
            lines.push(Value::Record(row).to_json());
        }
        (!lines.is_empty()).then(|| lines.join(&b'\n'))
    }

    fn size_bytes(&self) -> usize {
        self.chunk.capacity_bytes()
    }
}
