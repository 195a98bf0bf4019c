//! Keeps several batches under way, and the writes to each key in order.
//!
//! A batch is sent only after every earlier one to its tablet whose keys overlap its own has been acknowledged.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_client_common::lock;
use tokio::sync::{Notify, Semaphore, watch};

use super::{
    Refusal, WriterEpoch,
    batch::{KeySpan, WriteBatch},
    call::WriteCall,
};
use crate::{Error, Table, Timestamp, proto};

const CALLS_AT_ONCE: usize = 16;
/// Roughly the memory of a waiting call's task and channel. It matters when deletes keep the batches small.
const BYTES_PER_CALL: usize = 4096;

/// Why rows were not written. All but a refusal end the session. `T` is what the caller gave with each row.
#[derive(Debug, Clone)]
pub enum WriteFailure<T> {
    /// None of the given rows was taken.
    Refused(Refusal),
    /// A tablet refused this row. Later rows of the same call may have been applied.
    Row {
        tag: T,
        cause: String,
    },
    Call(Error),
}

/// A delete that was acknowledged. A snapshot at its time still holds the row's last values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Deletion {
    /// See [`Prepared::key_hash`](crate::Prepared::key_hash).
    pub key_hash: u64,
    pub at: Timestamp,
}

pub(super) struct Pipeline<T> {
    pub(super) table: Table,
    epoch: WriterEpoch,
    timeout: Duration,
    pub(super) state: Mutex<State<T>>,
    pub(super) changed: Notify,
    calls: Semaphore,
}

pub(super) struct State<T> {
    /// The batches that have not been acknowledged, by tablet and then in the order of submission.
    unfinished: BTreeMap<(usize, u64), Unfinished>,
    next_number: u64,
    pub(super) operations: usize,
    pub(super) bytes: usize,
    pub(super) memory_bytes: usize,
    pub(super) failure: Option<WriteFailure<T>>,
    pub(super) is_dropped: bool,
    pub(super) deletions: Vec<Deletion>,
    pub(super) latest_write: Option<Timestamp>,
}

struct Unfinished {
    keys: KeySpan,
    /// Nothing is ever sent on it. Later batches wait for it to be dropped.
    done: watch::Sender<()>,
}

impl<T: Copy + Send + Sync + 'static> Pipeline<T> {
    pub(super) fn new(table: Table, epoch: WriterEpoch, timeout: Duration) -> Arc<Self> {
        let state = Mutex::new(State {
            unfinished: BTreeMap::new(),
            next_number: 0,
            operations: 0,
            bytes: 0,
            memory_bytes: 0,
            failure: None,
            is_dropped: false,
            deletions: Vec::new(),
            latest_write: None,
        });
        let calls = Semaphore::new(CALLS_AT_ONCE);
        Arc::new(Self { table, epoch, timeout, state, changed: Notify::new(), calls })
    }

    pub(super) fn submit(self: &Arc<Self>, tablet: usize, batch: WriteBatch<T>) {
        let batch_bytes = batch.memory_bytes();
        let WriteBatch { rows, tags, keys, deleted, .. } = batch;
        if tags.is_empty() {
            return;
        }
        let bytes = rows.size_bytes();
        let mut state = lock(&self.state);
        let place = (tablet, state.next_number);
        let earlier = state.unfinished.range((tablet, 0)..place).filter(|(_, other)| other.keys.overlaps(&keys));
        let earlier: Vec<_> = earlier.map(|(_, other)| other.done.subscribe()).collect();
        state.unfinished.insert(place, Unfinished { keys, done: watch::Sender::new(()) });
        state.next_number += 1;
        state.operations += tags.len();
        state.bytes += bytes;
        let memory_bytes = batch_bytes + BYTES_PER_CALL + earlier.capacity() * size_of::<watch::Receiver<()>>();
        state.memory_bytes += memory_bytes;
        drop(state);

        let pipeline = self.clone();
        tokio::spawn(async move {
            for mut done in earlier {
                let _ = done.changed().await;
            }
            let at = pipeline.send(tablet, rows.finish(), &tags).await;
            let mut state = lock(&pipeline.state);
            state.deletions.extend(deleted.into_iter().filter_map(|key_hash| Some(Deletion { key_hash, at: at? })));
            state.latest_write = state.latest_write.max(at);
            state.unfinished.remove(&place);
            state.operations -= tags.len();
            state.bytes -= bytes;
            state.memory_bytes -= memory_bytes;
            pipeline.changed.notify_waiters();
        });
    }

    /// Sends a batch, and returns the timestamp of the write. `None` means that the session has ended.
    async fn send(&self, tablet: usize, operations: proto::RowOperations, tags: &[T]) -> Option<Timestamp> {
        let _permit = self.calls.acquire().await;
        if self.has_ended() {
            return None;
        }
        let failure = match WriteCall::new(&self.table, &self.epoch, tablet, operations).send(self.timeout).await {
            Ok(written) => match written.row_errors.iter().min_by_key(|error| error.row) {
                None => return Some(Timestamp(written.timestamp())),
                Some(proto::RowError { row, status }) => match tags.get(*row as usize) {
                    Some(&tag) => WriteFailure::Row { tag, cause: status.text() },
                    None => WriteFailure::Call(Error::protocol("an error for a row that was not sent")),
                },
            },
            Err(error) => WriteFailure::Call(error),
        };
        self.fail(failure);
        None
    }

    fn has_ended(&self) -> bool {
        let state = lock(&self.state);
        state.is_dropped || state.failure.is_some()
    }

    fn fail(&self, failure: WriteFailure<T>) {
        lock(&self.state).failure.get_or_insert(failure);
        self.changed.notify_waiters();
    }

    /// Waits for the condition, or for the first failure.
    pub(super) async fn wait_until(&self, condition: impl Fn(&State<T>) -> bool) -> Result<(), WriteFailure<T>> {
        loop {
            let changed = self.changed.notified();
            match &*lock(&self.state) {
                State { failure: Some(failure), .. } => return Err(failure.clone()),
                state if condition(state) => return Ok(()),
                _ => {}
            }
            changed.await;
        }
    }
}
