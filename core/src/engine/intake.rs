//! The entrance to a lane, which outlives any one feed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_schema::SchemaRef;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use super::memory::SinkMemory;
use crate::{ChangeBatch, Error, Event, Position, Result, TableId};

/// Counts even an event without rows against the queue.
const EVENT_BYTES: usize = 256;

pub(super) enum Delivery {
    Event(Event, OwnedSemaphorePermit),
    End(End),
}

/// Why nothing more will come.
#[derive(Clone)]
pub(super) enum End {
    SourceExhausted,
    Shutdown,
    SourceFailed(Error),
}

/// Lives as long as one writer of a lane.
pub(super) struct Intake {
    /// The index of the lane in [`Progress::lanes`](super::Progress::lanes).
    pub(super) lane: usize,
    pub(super) sink: usize,
    pub(super) table: TableId,
    pub(super) memory: Arc<SinkMemory>,
    /// Bounded by `memory`, not by a count.
    pub(super) queue: mpsc::UnboundedSender<Delivery>,
    pub(super) state: Mutex<IntakeState>,
}

pub(super) struct IntakeState {
    /// What has entered the queue. Feeds start at or before it.
    pub(super) delivered: Position,
    pub(super) schema: Option<SchemaRef>,
    pub(super) ended: bool,
}

impl Intake {
    pub(super) fn state(&self) -> MutexGuard<'_, IntakeState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.queue.is_closed() && !self.state().ended
    }

    /// Queues the part of `event` that the lane has not had. If the future is dropped, nothing was queued.
    pub(super) async fn deliver(&self, event: &Event) -> Result<()> {
        let from = self.state().delivered.offset(&event.split).unwrap_or(0);
        if event.end.offset < from || self.queue.is_closed() {
            return Ok(());
        }
        let unseen = event.batches.iter().map(|batch| batch.between(from, u64::MAX));
        let batches: Vec<_> = unseen.filter(|batch| !batch.is_empty()).collect();
        let room =
            self.memory.reserve(EVENT_BYTES + batches.iter().map(ChangeBatch::size_bytes).sum::<usize>()).await?;
        let mut state = self.state();
        if state.delivered.advance(&event.split, &event.end) {
            if let Some(last) = batches.iter().rfind(|batch| batch.ops.contains(&crate::Op::Upsert)) {
                state.schema = Some(last.rows.schema());
            }
            let event = Event { batches, table: event.table, split: event.split.clone(), end: event.end.clone() };
            // A lane that has failed opens a new intake at its durable position.
            let _ = self.queue.send(Delivery::Event(event, room));
        }
        Ok(())
    }

    pub(super) fn end(&self, why: End) {
        self.state().ended = true;
        let _ = self.queue.send(Delivery::End(why));
    }
}
