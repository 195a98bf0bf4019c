//! The entrance to a lane, which outlives any one feed.

use std::sync::{Arc, Mutex, MutexGuard};

use anabranch_api::{Error, Event, Hazard, MergeRule, Op, Position, Result, Splits, TableId, lock, order::Order};
use arrow_schema::SchemaRef;
use tokio::sync::{OwnedSemaphorePermit, mpsc};

use crate::{JobTable, LaneProgress, memory::SinkMemory, progress::Side};

pub(crate) enum Delivery {
    Event(Box<Event>, OwnedSemaphorePermit),
    End(End),
}

/// Why nothing more will come.
#[derive(Clone)]
pub(crate) enum End {
    SourceExhausted,
    Shutdown,
    SourceFailed(Error),
}

/// Lives as long as one writer of a lane.
pub(crate) struct Intake {
    pub(crate) sink: usize,
    pub(crate) table_id: TableId,
    pub(crate) table: Arc<JobTable>,
    /// `None` for all of the table's.
    pub(crate) splits: Option<Splits>,
    pub(crate) rule: MergeRule,
    pub(crate) progress: Arc<LaneProgress>,
    pub(crate) memory: Arc<SinkMemory>,
    /// Bounded by `memory`, not by a count.
    pub(crate) queue: mpsc::UnboundedSender<Delivery>,
    pub(crate) state: Mutex<IntakeState>,
}

pub(crate) struct IntakeState {
    /// What has entered the queue. Feeds start at or before it.
    pub(crate) delivered: Position,
    /// With the source's names.
    pub(crate) schema: Option<SchemaRef>,
    pub(crate) ended: bool,
}

impl Intake {
    pub(crate) fn state(&self) -> MutexGuard<'_, IntakeState> {
        lock(&self.state)
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.queue.is_closed() && !self.state().ended
    }

    /// Queues the part of `event` that the lane has not had. If the future is dropped, nothing was queued.
    pub(crate) async fn deliver(&self, event: &Event) -> Result<()> {
        if let Some(error) = &event.outage {
            self.progress.record_outage(Side::Source, error);
            return Ok(());
        }
        self.progress.record_recovery(Side::Source);
        let from = self.state().delivered.offset(&event.split).unwrap_or(0);
        let is_anothers = self.splits.as_ref().is_some_and(|splits| !splits.contains(&event.split));
        if let Some(hazard) = event.hazard.as_ref().filter(|_| !is_anothers) {
            self.meet(&**hazard);
            return Ok(());
        }
        let (is_broken, is_ours) = match &event.order {
            Order::Broken(disorder) => (true, disorder.sink.is_none_or(|sink| sink == self.sink)),
            _ => (false, event.end.offset >= from),
        };
        if is_anothers || !is_ours || self.queue.is_closed() {
            return Ok(());
        }
        let steps = event.steps.iter().filter_map(|step| step.between(from, u64::MAX)).collect();
        let (split, end, originals) = (event.split.clone(), event.end.clone(), event.originals.clone());
        let event = Event {
            steps,
            split,
            end,
            originals,
            source_table: event.source_table.clone(),
            source_shard: event.source_shard.clone(),
            outage: None,
            hazard: None,
            order: event.order.clone(),
            ..*event
        };
        let room = self.memory.reserve(event.size_bytes()).await?;
        let mut state = self.state();
        if event.source_table.is_some() {
            state.delivered.source_table.clone_from(&event.source_table);
            state.delivered.source_shard.clone_from(&event.source_shard);
        }
        if is_broken {
            let _ = self.queue.send(Delivery::Event(Box::new(event), room));
            return Ok(());
        }
        if let Order::Passed(passage) = &event.order {
            state.delivered.note_passage(&event.split, passage, self.splits.is_some());
        }
        let has_moved = state.delivered.advance(&event.split, &event.end);
        if event.ends_snapshot {
            state.delivered.end_snapshot();
        }
        if has_moved || event.ends_snapshot || !event.steps.is_empty() {
            if let Some(last) = event.batches().rfind(|batch| batch.ops.contains(&Op::Upsert)) {
                state.schema = Some(last.rows.schema());
            }
            // A lane that has failed opens a new intake at its durable position.
            let _ = self.queue.send(Delivery::Event(Box::new(event), room));
        }
        Ok(())
    }

    /// Ends this lane alone if it is harmed.
    fn meet(&self, hazard: &dyn Hazard) {
        let harm = hazard.harm(&self.state().delivered);
        if let Some(error) = harm {
            let lane = format!("sink {}, table {}", self.progress.sink, self.progress.table);
            self.end(End::SourceFailed(error.context(lane)));
        }
    }

    pub(crate) fn end(&self, why: End) {
        self.state().ended = true;
        let _ = self.queue.send(Delivery::End(why));
    }
}
