//! Overlaps fetching with decoding, and decodes on all cores without losing the order.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    thread,
};

use anabranch_api::{Error, Event, Hazard, Reader, Result, Split, TableId, blocking};
use async_trait::async_trait;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    task::{JoinHandle, spawn_blocking},
};

use crate::{Chunk, Dispatcher};

const QUEUED_CHUNKS: usize = 16;
/// Small enough to be decoded from the cache that it was copied into.
const MAX_CHUNK_BYTES: usize = 1 << 20;
/// A batch costs memory and time for each of its columns, which a smaller one would not be worth.
const MIN_CHUNK_RECORDS: usize = 64;
const MAX_CHUNK_RECORDS: usize = 2048;

/// Runs `fetch` on a thread of its own, and decodes what it sends. `memory_bytes` bounds the chunks in between.
///
/// `fetch` returns `Ok` at the end of a bounded read, or when the [`Feeder`] says that nobody listens.
pub fn spawn_reader(
    dispatcher: Dispatcher,
    memory_bytes: usize,
    fetch: impl FnOnce(&Feeder) -> Result<()> + Send + 'static,
) -> Result<Box<dyn Reader>> {
    let room_bytes = memory_bytes.clamp(1, u32::MAX as usize);
    let (sender, input) = mpsc::channel(QUEUED_CHUNKS);
    let room = Arc::new(Semaphore::new(room_bytes));
    let feeder = Feeder { dispatcher: Arc::new(dispatcher), sender, room, room_bytes, runtime: Handle::current() };
    let spawned = thread::Builder::new().name("fetch".into()).spawn(move || {
        let _runtime = feeder.runtime.enter();
        feeder.enqueue(0, Work::End(fetch(&feeder)), None);
    });
    spawned.map_err(|cause| Error::io("cannot start a thread", &cause))?;
    Ok(Box::new(DecodingReader {
        input,
        workers: 2 * thread::available_parallelism().map_or(1, usize::from),
        room_bytes,
        started: VecDeque::new(),
        ready: VecDeque::new(),
        starts: BTreeMap::new(),
    }))
}

/// Completes the events of a chunk with something that only its source knows.
pub struct Completion {
    /// Decodes the chunk in place of the reader's own dispatcher, as when its records hold only a part of the key.
    pub dispatcher: Option<Arc<Dispatcher>>,
    pub complete: Box<dyn Fn(&mut Event) + Send + Sync>,
}

/// The fetching thread's end of a reader.
pub struct Feeder {
    dispatcher: Arc<Dispatcher>,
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

    /// The number of records at which a chunk should be sent, since short records may make wide rows.
    pub fn chunk_records(&self) -> usize {
        (self.room_bytes / self.dispatcher.least_row_bytes()).clamp(MIN_CHUNK_RECORDS, MAX_CHUNK_RECORDS)
    }

    pub fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }

    /// Sends a chunk, and waits while the queue is full (backpressure). Does nothing once the reader is gone.
    pub fn send(&self, chunk: Chunk, fraction_done: Option<f64>) {
        self.send_incomplete(chunk, None, fraction_done);
    }

    /// As [`Self::send`], with a completion for the chunk's events once they are decoded.
    pub fn send_incomplete(&self, chunk: Chunk, completion: Option<Completion>, fraction_done: Option<f64>) {
        let dispatcher = completion.as_ref().and_then(|it| it.dispatcher.as_ref()).unwrap_or(&self.dispatcher).clone();
        let undecoded = Arc::new(Undecoded { chunk: Arc::new(chunk), dispatcher, completion });
        self.enqueue(undecoded.chunk.size_bytes(), Work::Decode(undecoded), fraction_done);
    }

    /// Sends rows that need no decoding, in order with the chunks.
    pub fn send_decoded(&self, event: Event, fraction_done: Option<f64>) {
        self.enqueue(event.size_bytes(), Work::Pass(Box::new(event)), fraction_done);
    }

    /// Sends a hazard for one table, in order with the chunks.
    pub fn send_hazard(&self, table: TableId, split: &Split, hazard: impl Hazard + 'static) {
        self.send_decoded(Event::of_hazard(table, split.clone(), Arc::new(hazard)), None);
    }

    fn enqueue(&self, bytes: usize, work: Work, fraction_done: Option<f64>) {
        let room = self.room.clone().acquire_many_owned(bytes.min(self.room_bytes) as u32);
        if let Ok(room) = self.runtime.block_on(room) {
            let _ = self.sender.blocking_send(Input { work, fraction_done, _room: room });
        }
    }
}

struct Input {
    work: Work,
    fraction_done: Option<f64>,
    _room: OwnedSemaphorePermit,
}

enum Work {
    Decode(Arc<Undecoded>),
    Pass(Box<Event>),
    End(Result<()>),
}

struct Undecoded {
    chunk: Arc<Chunk>,
    dispatcher: Arc<Dispatcher>,
    completion: Option<Completion>,
}

/// The events of one chunk, then its error if it has one.
type Decoded = Vec<Result<Event>>;

impl Undecoded {
    fn complete(&self, mut decoded: Decoded) -> Decoded {
        if let Some(completion) = &self.completion {
            decoded.iter_mut().flatten().for_each(&completion.complete);
        }
        decoded
    }
}

struct DecodingReader {
    input: mpsc::Receiver<Input>,
    workers: usize,
    room_bytes: usize,
    started: VecDeque<(Input, Option<JoinHandle<Option<Decoded>>>)>,
    ready: VecDeque<Result<Event>>,
    /// Where each split's first chunk ended.
    starts: BTreeMap<Split, u64>,
}

impl DecodingReader {
    /// Whether another chunk may be decoded ahead.
    fn has_room(&self) -> bool {
        let least_bytes = |(input, _): &(Input, _)| match &input.work {
            Work::Decode(work) => work.chunk.len() * work.dispatcher.least_row_bytes(),
            _ => 0,
        };
        self.started.len() < self.workers && self.started.iter().map(least_bytes).sum::<usize>() <= self.room_bytes
    }

    fn start(&mut self, input: Input) {
        let worker = match &input.work {
            Work::Decode(work) => {
                let work = work.clone();
                Some(spawn_blocking(move || Some(work.complete(work.dispatcher.decode_ahead(&work.chunk)?))))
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
            while self.has_room()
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
            let fraction_done = input.fraction_done;
            let work = match input.work {
                Work::End(end) => return end.map(|()| None),
                Work::Pass(event) => return Ok(Some(Event { fraction_done, ..*event })),
                Work::Decode(work) => work,
            };
            let mut decoded = match decoded {
                Some(decoded) => decoded,
                // New columns are inferred here, in order, so that their types do not depend on a race.
                None => {
                    let work = work.clone();
                    blocking(move || Ok(work.complete(work.dispatcher.decode(&work.chunk)))).await?
                }
            };
            if decoded.iter().all(Result::is_ok) {
                let start = *self.starts.entry(work.chunk.split.clone()).or_insert(work.chunk.end.offset);
                work.dispatcher.note_sorted(&work.chunk, start);
            }
            decoded.iter_mut().flatten().for_each(|event| event.fraction_done = fraction_done);
            self.ready.extend(decoded);
        }
    }
}
