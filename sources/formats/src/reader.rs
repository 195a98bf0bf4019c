//! Overlaps fetching with decoding, and decodes on all cores without losing the order.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    thread,
};

use anabranch_core::{
    Cursor, Error, ErrorKind, Event, ReadRequest, Reader, RecordId, Result, TableId, TableRead, TableSpec, blocking,
};
use async_trait::async_trait;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::JoinHandle,
};

use crate::{
    Chunk, Format, FormatOptions, Message, Route,
    json::{Decoder, Inference},
    routing::Sorter,
};

const QUEUED_CHUNKS: usize = 16;
/// Small enough to be decoded from the cache that it was copied into.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// How a source's messages become rows.
#[derive(Debug, Clone)]
pub struct Decoding {
    pub format: Format,
    pub options: FormatOptions,
    /// All the tables of the job.
    pub tables: Vec<Arc<TableSpec>>,
}

impl Decoding {
    /// The table as this read wants it.
    pub fn table(&self, read: &TableRead) -> Arc<TableSpec> {
        let spec = &self.tables[read.id];
        if read.needs_key { spec.clone() } else { Arc::new(TableSpec { key: Vec::new(), ..(**spec).clone() }) }
    }
}

/// Runs `fetch` on a thread of its own, and decodes what it sends. `memory_bytes` bounds the chunks in between.
///
/// `fetch` returns `Ok` at the end of a bounded read, or when the [`Feeder`] says that nobody listens.
pub fn spawn_reader(
    decoding: &Decoding,
    request: &ReadRequest,
    memory_bytes: usize,
    fetch: impl FnOnce(&Feeder) -> Result<()> + Send + 'static,
) -> Result<Box<dyn Reader>> {
    let decoders = request.tables.iter().map(|table| {
        let spec = decoding.table(table);
        (table.id, Decoder::new(spec, decoding.format, decoding.options, table.known_schema.as_deref()))
    });
    let decoders = Arc::new(Decoders { tables: decoders.collect(), sorter: Sorter::new(&decoding.tables) });
    let room_bytes = memory_bytes.clamp(1, u32::MAX as usize);
    let (sender, input) = mpsc::channel(QUEUED_CHUNKS);
    let feeder = Feeder { sender, room: Arc::new(Semaphore::new(room_bytes)), room_bytes, runtime: Handle::current() };
    let spawned = thread::Builder::new().name("fetch".into()).spawn(move || {
        let _runtime = feeder.runtime.enter();
        let end = fetch(&feeder);
        let _ = feeder.sender.blocking_send(Input::End(end));
    });
    spawned.map_err(|cause| Error::io("cannot start a thread", &cause))?;
    Ok(Box::new(DecodingReader {
        decoders,
        input,
        workers: 2 * thread::available_parallelism().map_or(1, usize::from),
        started: VecDeque::new(),
        ready: VecDeque::new(),
        fraction_done: None,
    }))
}

/// The fetching thread's end of a reader.
pub struct Feeder {
    sender: mpsc::Sender<Input>,
    room: Arc<Semaphore>,
    room_bytes: usize,
    runtime: Handle,
}

impl Feeder {
    /// The size at which a chunk should be sent.
    pub fn chunk_bytes(&self) -> usize {
        (self.room_bytes / 8).min(MAX_CHUNK_BYTES)
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Waits for room. Does nothing once the reader is gone.
    pub fn send(&self, chunk: Chunk, fraction_done: Option<f64>) {
        self.enqueue(chunk.size_bytes(), Work::Decode(Arc::new(chunk)), fraction_done);
    }

    /// Sends rows that need no decoding, in order with the chunks.
    pub fn send_decoded(&self, event: Event, fraction_done: Option<f64>) {
        self.enqueue(event.batches.iter().map(|batch| batch.size_bytes()).sum(), Work::Pass(event), fraction_done);
    }

    fn enqueue(&self, bytes: usize, work: Work, fraction_done: Option<f64>) {
        let room = self.room.clone().acquire_many_owned(bytes.min(self.room_bytes) as u32);
        if let Ok(room) = self.runtime.block_on(room) {
            let _ = self.sender.blocking_send(Input::Work { work, fraction_done, _room: room });
        }
    }
}

enum Work {
    Decode(Arc<Chunk>),
    Pass(Event),
}

enum Input {
    Work { work: Work, fraction_done: Option<f64>, _room: OwnedSemaphorePermit },
    End(Result<()>),
}

/// The events of one chunk, then its error if it has one.
type Decoded = Vec<Result<Event>>;

struct DecodingReader {
    decoders: Arc<Decoders>,
    input: mpsc::Receiver<Input>,
    workers: usize,
    started: VecDeque<(Input, Option<JoinHandle<Option<Decoded>>>)>,
    ready: VecDeque<Result<Event>>,
    fraction_done: Option<f64>,
}

impl DecodingReader {
    fn start(&mut self, input: Input) {
        let worker = match &input {
            Input::Work { work: Work::Decode(chunk), .. } => {
                let (decoders, chunk) = (self.decoders.clone(), chunk.clone());
                Some(tokio::task::spawn_blocking(move || decoders.decode(&chunk, Inference::Forbidden)))
            }
            _ => None,
        };
        self.started.push_back((input, worker));
    }
}

#[async_trait]
impl Reader for DecodingReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            while self.started.len() < self.workers
                && let Ok(input) = self.input.try_recv()
            {
                self.start(input);
            }
            if let Some(event) = self.ready.pop_front() {
                return event.map(Some);
            }
            let Some((input, worker)) = self.started.pop_front() else {
                let input = self.input.recv().await.ok_or_else(|| Error::internal("the fetching thread died"))?;
                self.start(input);
                continue;
            };
            let decoded = match worker {
                Some(worker) => worker.await.map_err(Error::internal)?,
                None => None,
            };
            let work = match input {
                Input::End(end) => return end.map(|()| None),
                Input::Work { work, fraction_done, .. } => {
                    self.fraction_done = fraction_done;
                    work
                }
            };
            match (work, decoded) {
                (Work::Pass(event), _) => return Ok(Some(event)),
                (Work::Decode(_), Some(decoded)) => self.ready.extend(decoded),
                // New columns are inferred here, in order, so that their types do not depend on a race.
                (Work::Decode(chunk), None) => {
                    let decoders = self.decoders.clone();
                    let decode = move || {
                        decoders.decode(&chunk, Inference::Allowed).ok_or_else(|| Error::internal("inference failed"))
                    };
                    self.ready.extend(blocking(decode).await?);
                }
            }
        }
    }

    fn fraction_done(&self) -> Option<f64> {
        self.fraction_done
    }
}

struct Decoders {
    tables: BTreeMap<TableId, Decoder>,
    sorter: Sorter,
}

impl Decoders {
    /// Returns `None` if the chunk has new columns and inference is forbidden.
    fn decode(&self, chunk: &Chunk, inference: Inference) -> Option<Decoded> {
        let (messages, mut error) = self.sort(chunk);
        let mut events = Vec::new();
        for (table, messages) in messages {
            let Some(decoder) = self.tables.get(&table) else { continue };
            let (batches, failure) = decoder.decode(&chunk.split, &messages, inference)?;
            error = error.into_iter().chain(failure).min_by_key(offset_of);
            events.push(Event { table, split: chunk.split.clone(), batches, end: chunk.end.clone() });
        }
        if let Some(offset) = error.as_ref().map(offset_of) {
            for event in &mut events {
                event.batches = event.batches.iter().map(|batch| batch.between(0, offset)).collect();
                event.end = Cursor::at(offset);
            }
        }
        Some(events.into_iter().map(Ok).chain(error.map(Err)).collect())
    }

    fn sort<'a>(&self, chunk: &'a Chunk) -> (BTreeMap<TableId, Vec<Message<'a>>>, Option<Error>) {
        if let Route::All(tables) = &chunk.route {
            return (tables.iter().map(|&table| (table, chunk.messages().collect())).collect(), None);
        }
        let mut sorted: BTreeMap<_, _> = chunk.route.tables().iter().map(|&table| (table, Vec::new())).collect();
        for message in chunk.messages() {
            match self.sorter.tables_of(&message) {
                Ok(tables) => {
                    for table in tables {
                        sorted.entry(table).and_modify(|messages| messages.push(message));
                    }
                }
                Err(cause) => {
                    let record = RecordId { split: chunk.split.clone(), offset: message.offset };
                    return (sorted, Some(Error::bad_record(record, cause)));
                }
            }
        }
        (sorted, None)
    }
}

fn offset_of(error: &Error) -> u64 {
    match error.kind() {
        ErrorKind::BadRecord(record) => record.offset,
        _ => 0,
    }
}
