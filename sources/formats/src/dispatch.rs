//! Turns a chunk into an event for each table of its route.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anabranch_api::{Error, Event, ReadRequest, RecordId, Result, Step, TableId, TableSpec, order::Order};
use jiff::Timestamp;

use crate::{
    Chunk, Decoding, Message, Route, codecs,
    decoder::{Decoder, Inference, Routed},
    fault::Fault,
    originals::Messages,
    routing::Sorter,
};

type Sorted<'d, 'c> = BTreeMap<TableId, (&'d Decoder, Routed<'c>)>;

/// Decodes for one read. Several threads may use it at once.
pub struct Dispatcher {
    decoding: Arc<Decoding>,
    decoders: BTreeMap<TableId, Decoder>,
    sorter: Sorter,
    sets_aside: bool,
    /// Whether any table of the job excludes columns.
    leaves_out_columns: bool,
    /// The most columns that any table is known to have.
    widest: AtomicUsize,
}

impl Dispatcher {
    /// `entries` are the entries of `tables` in the config, if the source discovers the tables and keys that they leave
    /// open.
    pub fn new(decoding: &Arc<Decoding>, request: &ReadRequest, entries: &[Arc<TableSpec>]) -> Self {
        let (_, new_reader) = codecs::of(decoding.format);
        let decoder = |read| Decoder::new(decoding, new_reader, request, read, entries);
        let decoders = request.tables.iter().map(|read| (read.id, decoder(read)));
        let known_schemas = request.tables.iter().filter_map(|read| read.known_schema.as_ref());
        Self {
            decoding: decoding.clone(),
            decoders: decoders.collect(),
            sorter: Sorter::new(&request.specs, entries),
            sets_aside: request.sets_aside,
            leaves_out_columns: request.specs.iter().chain(entries).any(|table| table.shape.leaves_out_columns()),
            widest: known_schemas.map(|schema| schema.fields().len()).fold(1, usize::max).into(),
        }
    }

    /// What a decoded row takes at least, however short its message. A column holds a place even for a null.
    pub(crate) fn least_row_bytes(&self) -> usize {
        self.widest.load(Relaxed) * size_of::<i64>()
    }

    /// The events of the next chunk, then its error if it has one. May block, to ask a schema registry.
    pub fn decode(&self, chunk: &Arc<Chunk>) -> Vec<Result<Event>> {
        self.try_decode(chunk, Inference::Allowed).unwrap_or_else(|| vec![Err(Error::internal("inference failed"))])
    }

    /// As [`Self::decode`], for a chunk that is decoded before the earlier ones are done. `None` if it would change
    /// what has been inferred.
    pub(crate) fn decode_ahead(&self, chunk: &Arc<Chunk>) -> Option<Vec<Result<Event>>> {
        self.try_decode(chunk, Inference::Forbidden)
    }

    /// Tells discovery that the chunk's split holds no new table from `start` to the chunk's end.
    pub(crate) fn note_sorted(&self, chunk: &Chunk, start: u64) {
        let start = start.max(self.sorter.clear_from(&chunk.split));
        if matches!(chunk.route, Route::ByMessage(_)) && self.sorter.rules_out_new_tables() && start <= chunk.end.offset
        {
            self.decoding.sorted.add(&chunk.split, start, &chunk.end);
        }
    }

    fn try_decode(&self, chunk: &Arc<Chunk>, inference: Inference) -> Option<Vec<Result<Event>>> {
        let sorted = match self.sort(chunk, inference) {
            Ok(sorted) => sorted?,
            Err(error) => return Some(vec![Err(error)]),
        };
        let made_at = chunk.messages().next().and_then(|first| Timestamp::from_millisecond(first.timestamp?).ok());
        let mut events = Vec::new();
        let mut first_error = None;
        for (table, (decoder, routed)) in sorted {
            let (steps, error) = decoder.decode(chunk, &routed, inference)?;
            first_error = first_error.into_iter().chain(error).min_by_key(|error: &Error| error.record().cloned());
            let mut event = Event::new(table, chunk.split.clone(), steps, chunk.end.clone());
            self.widest.fetch_max(event.batches().map(|batch| batch.rows.num_columns()).fold(0, usize::max), Relaxed);
            event.made_at = made_at;
            event.order = decoder.timing(chunk, &routed.messages).map_or(Order::Unknown, |it| Order::Timed(it.into()));
            event.source_table = decoder.bound_table(chunk).cloned();
            event.source_shard = decoder.source_shard();
            event.row_sources = decoder.row_sources(chunk, &routed.messages, &event.steps);
            if self.sets_aside && !event.steps.is_empty() {
                let messages = Messages::new(chunk, &routed.messages, self.decoding.codec, self.leaves_out_columns);
                event.originals = Some(Arc::new(messages));
            }
            events.push(event);
        }
        match first_error.as_ref().map(Error::record) {
            None => {}
            Some(None) => events.clear(),
            Some(Some(&RecordId { offset, .. })) => {
                let bad = chunk.message_at(offset).unwrap_or(Message { offset, ..Message::default() });
                for event in &mut events {
                    event.steps = event.steps.iter().filter_map(|step: &Step| step.between(0, offset)).collect();
                    event.end = (self.decoding.cursor_at)(&bad);
                    if let Order::Timed(timing) = &mut event.order {
                        timing.times.retain(|(earlier, _)| *earlier < offset);
                    }
                }
            }
        }
        Some(events.into_iter().map(Ok).chain(first_error.map(Err)).collect())
    }

    /// Sorts the messages by table, without those before each table's position. `None` if that would fix a table's
    /// source table ahead of the earlier chunks.
    fn sort<'a>(&self, chunk: &'a Chunk, inference: Inference) -> Result<Option<Sorted<'_, 'a>>> {
        let routed = |&table| {
            let decoder = self.decoders.get(&table)?;
            Some((table, (decoder, Routed::new(decoder.start(&chunk.split)))))
        };
        let mut sorted: BTreeMap<_, _> = chunk.route.tables().iter().filter_map(routed).collect();
        if let Route::All(_) = chunk.route {
            for (_, routed) in sorted.values_mut() {
                routed.messages.reserve_exact(chunk.len());
                chunk.messages().for_each(|message| routed.push(message));
            }
            return Ok(Some(sorted));
        }
        let start = sorted.values().map(|(_, routed)| routed.from).min().unwrap_or(u64::MAX);
        for message in chunk.messages().filter(|message| message.offset >= start) {
            let record = || RecordId { split: chunk.split.clone(), offset: message.offset };
            match self.sorter.tables_of(&self.decoding, &chunk.split, &message) {
                Ok(fed) if fed.is_statement => {
                    for (decoder, routed) in sorted.values_mut() {
                        // What it means depends on the source table, which an earlier chunk may yet choose.
                        if decoder.source_table.get().is_none() && inference == Inference::Forbidden {
                            return Ok(None);
                        }
                        routed.push(message);
                    }
                }
                Ok(fed) => {
                    for table in &fed.tables {
                        let Some((decoder, routed)) = sorted.get_mut(table) else {
                            self.decoders.get(table).inspect(|decoder| decoder.warn_of_stray(&chunk.split.stream));
                            continue;
                        };
                        let takes_one_table = message.offset >= routed.from && !decoder.merges_by_pattern();
                        let Some(name) = fed.name.as_ref().filter(|_| takes_one_table) else {
                            routed.push(message);
                            continue;
                        };
                        if decoder.source_table.get().is_none() && inference == Inference::Forbidden {
                            return Ok(None);
                        }
                        let first = decoder.source_table.get_or_init(|| name.clone());
                        if first == name {
                            routed.push(message);
                        } else {
                            let cause = format!("both `{first}` and `{name}` match this table");
                            let fault = Fault::blocking(cause, "say which with the table's `from`");
                            routed.refuse(message, fault.into_error(record()));
                        }
                    }
                }
                Err(fault) => match fault.into_error(record()) {
                    error if error.record().is_none() => return Err(error),
                    // The message may belong to any table.
                    error => sorted.values_mut().for_each(|(_, routed)| routed.refuse(message, error.clone())),
                },
            }
        }
        Ok(Some(sorted))
    }
}
