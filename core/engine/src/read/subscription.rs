//! A lane's place in a feed: its queue, and how far the feed has filled it.
//!
//! When a lane leaves a feed, its subscription stays behind *vacant*, and goes on tracking where the lane would be. A
//! lane that has caught up with that place on another feed can take it again, and the feed's read never notices.

use std::sync::{Arc, Mutex, MutexGuard};

use anabranch_api::{
    Error, Event, MergeRule, Op, Phase, Position, Result, Source, Split, Splits, Step, TableChange, lock, types,
};
use arrow_schema::SchemaRef;
use tokio::{
    sync::{OwnedSemaphorePermit, mpsc},
    time::Instant,
};

use super::{
    order::{Item, LateRecord, Marked, Summary},
    phases::can_share_read,
};
use crate::{
    job::{JobTable, LaneId},
    memory::SinkMemory,
    progress::{LaneProgress, Side},
};

/// What a queued event takes beside its steps. In a stream that mixes many tables, most events have nothing else.
const ENVELOPE_BYTES: usize = size_of::<Delivery>() + size_of::<Event>() + size_of::<Summary>();

/// The sink's queue memory bounds it, rather than a count.
pub(crate) type Queue = mpsc::UnboundedReceiver<Delivery>;

pub(crate) enum Delivery {
    /// The permit holds the item's share of the sink's queue memory.
    Item(Item, Option<OwnedSemaphorePermit>),
    End(End),
}

/// Why the source has nothing more for a lane.
#[derive(Clone)]
pub(crate) enum End {
    /// A bounded read has reached its end.
    Exhausted,
    /// The log lacks changes that the lane needs, and a snapshot would make up for them.
    FellBehind(Error),
    Failed(Error),
}

/// What a feed needs to know of a lane.
#[derive(Clone)]
pub(crate) struct Subscriber {
    pub(crate) id: LaneId,
    pub(crate) table: Arc<JobTable>,
    /// `None` if the lane has all of the table's splits.
    pub(crate) splits: Option<Splits>,
    pub(crate) rule: MergeRule,
    pub(crate) progress: Arc<LaneProgress>,
    pub(crate) memory: Arc<SinkMemory>,
}

pub(crate) struct Subscription {
    pub(super) lane: Subscriber,
    state: Mutex<State>,
}

#[derive(Clone)]
pub(super) struct State {
    queue: Option<mpsc::UnboundedSender<Delivery>>,
    /// The end of what has entered the queue. A read starts at or before it.
    pub(super) delivered: Position,
    /// The columns of the last rows, with the source's names.
    pub(super) schema: Option<SchemaRef>,
    pub(super) last_rows_at: Instant,
    /// The lane has kept other sinks waiting for too long, so its sink is to get a feed of its own.
    pub(super) is_too_slow: bool,
    /// Whether `delivered` says all about what the read has given. It does not after a stop or a late record.
    can_rejoin: bool,
    /// Two reads that are within a snapshot may have given different rows, even at the same cursor.
    is_within_snapshot: bool,
    /// A read defines the table before its first rows, and a new writer must not miss that.
    has_definition: bool,
}

impl State {
    fn is_open(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| !queue.is_closed())
    }

    fn send(&self, delivery: Delivery) {
        // A lane that has gone loses nothing by this, since it subscribes again at its durable position.
        if let Some(queue) = &self.queue {
            let _ = queue.send(delivery);
        }
    }

    /// Moves past the event. Returns whether it tells the lane anything new.
    fn advance(&mut self, event: &Event) -> bool {
        if event.source_table.is_some() {
            self.delivered.source_table.clone_from(&event.source_table);
            self.delivered.source_shard.clone_from(&event.source_shard);
        }
        for step in &event.steps {
            match step {
                Step::Rows(batch) => {
                    self.last_rows_at = Instant::now();
                    if batch.ops.contains(&Op::Upsert) {
                        self.schema = Some(batch.rows.schema());
                    }
                }
                Step::Table { change: TableChange::Defined(_), .. } => self.has_definition = true,
                Step::Stop { .. } | Step::StopUnlessNew { .. } => self.can_rejoin = false,
                Step::Table { .. } | Step::Bad { .. } => {}
            }
        }
        let has_moved = self.delivered.advance(&event.split, &event.end);
        self.is_within_snapshot = self.delivered.phase != Phase::Log && !event.ends_snapshot;
        if event.ends_snapshot {
            self.delivered.end_snapshot();
        }
        has_moved || event.ends_snapshot || !event.steps.is_empty()
    }

    /// Whether the lane of `other` has had exactly what this subscription would have given it.
    fn has_given_the_same_as(&self, other: &Self, source: &dyn Source) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.delivered.cursors.iter().map(|(split, at)| (split, at.offset)));
        ours.eq(theirs)
            // A snapshot that was opened earlier may be older than the other's place in the log.
            && self.delivered.phase == other.delivered.phase
            && can_share_read(source, &self.delivered, &other.delivered)
            && !self.is_within_snapshot
            && !other.is_within_snapshot
            && (other.has_definition || !self.has_definition)
            && self.has_the_types_of(other)
    }

    /// Two reads may infer different types for a column, and the lane's table has those of the read that it is on.
    fn has_the_types_of(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (&self.schema, &other.schema) else { return true };
        ours.fields().iter().all(|field| {
            theirs.field_with_name(field.name()).ok().is_none_or(|other| types::logical(other) == types::logical(field))
        })
    }
}

impl Subscription {
    /// `schema` holds the sink's columns under the source's names.
    pub(crate) fn open(lane: Subscriber, position: Position, schema: Option<SchemaRef>) -> (Self, Queue) {
        let (sender, queue) = mpsc::unbounded_channel();
        let state = State {
            queue: Some(sender),
            delivered: position,
            schema,
            last_rows_at: Instant::now(),
            is_too_slow: false,
            can_rejoin: false,
            is_within_snapshot: false,
            has_definition: false,
        };
        (Self { lane, state: Mutex::new(state) }, queue)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Whether a lane is waiting for more.
    pub(super) fn is_open(&self) -> bool {
        self.state().is_open()
    }

    /// Whether its lane has left and may come back.
    pub(super) fn is_vacant(&self) -> bool {
        let state = self.state();
        state.can_rejoin && !state.is_open()
    }

    /// Returns whether a read that starts now has to serve this subscription.
    pub(super) fn begin_read(&self) -> bool {
        let mut state = self.state();
        state.can_rejoin = state.is_open();
        state.can_rejoin
    }

    /// Moves the lane to a new subscription at the same place, and leaves this one vacant.
    pub(super) fn split_off(&self) -> Self {
        let mut state = self.state();
        state.is_too_slow = false;
        let moved = State { can_rejoin: false, ..state.clone() };
        state.queue = None;
        Self { lane: self.lane.clone(), state: Mutex::new(moved) }
    }

    /// Takes the lane back from `other`, if this subscription is vacant and the lane has caught up with it.
    pub(super) fn take_back(&self, other: &Self, source: &dyn Source) {
        let mut ours = self.state();
        let mut theirs = other.state();
        let is_same_lane = self.lane.splits == other.lane.splits && self.lane.rule == other.lane.rule;
        let is_free = ours.can_rejoin && !ours.is_open();
        if is_same_lane && is_free && theirs.is_open() && ours.has_given_the_same_as(&theirs, source) {
            ours.queue = theirs.queue.take();
            ours.delivered.clone_from(&theirs.delivered);
            self.lane.progress.record_recovery(Side::Source);
        }
    }

    /// Queues the part of `item` that the lane has not had. If the future is dropped, nothing was queued.
    pub(super) async fn deliver(&self, item: &Item) -> Result<()> {
        match item {
            Item::Event(event, summary) => self.deliver_event(event, summary.as_deref()).await,
            Item::Late(late) => self.deliver_late(late).await,
        }
    }

    async fn deliver_event(&self, event: &Event, summary: Option<&Summary>) -> Result<()> {
        self.show_source_health(event.outage.as_ref());
        if event.outage.is_some() || !self.has_split(&event.split) {
            return Ok(());
        }
        if let Some(hazard) = &event.hazard {
            let harm = hazard.harm(&self.state().delivered);
            if let Some(error) = harm {
                let error = error.context(self.lane.progress.name());
                self.end(if hazard.is_repaired_by_snapshot() { End::FellBehind(error) } else { End::Failed(error) });
            }
            return Ok(());
        }
        let from = self.state().delivered.offset(&event.split).unwrap_or(0);
        if event.end.offset < from {
            return Ok(());
        }
        let mut event = Box::new(event.clone());
        event.steps = event.steps.iter().filter_map(|step| step.between(from, u64::MAX)).collect();
        let room = self.reserve(event.size_bytes() + ENVELOPE_BYTES).await?;
        let mut state = self.state();
        if let Some(summary) = summary {
            state.delivered.note_event(&event.split, summary, self.lane.splits.is_some());
        }
        if state.advance(&event) {
            state.send(Delivery::Item(Item::Event(event, summary.cloned().map(Box::new)), room));
        }
        Ok(())
    }

    async fn deliver_late(&self, late: &LateRecord) -> Result<()> {
        if self.has_split(&late.record.split) && late.sink.is_none_or(|sink| sink == self.lane.id.sink) {
            let room = self.reserve(size_of::<Delivery>()).await?;
            let mut state = self.state();
            state.can_rejoin = false;
            state.send(Delivery::Item(Item::Late(late.clone()), room));
        }
        Ok(())
    }

    fn has_split(&self, split: &Split) -> bool {
        self.lane.splits.as_ref().is_none_or(|splits| splits.contains(split))
    }

    /// Waits for room in the sink's queue, which is the backpressure on the feed. A vacant subscription needs none.
    async fn reserve(&self, bytes: usize) -> Result<Option<OwnedSemaphorePermit>> {
        if self.is_open() { self.lane.memory.reserve(bytes).await.map(Some) } else { Ok(None) }
    }

    /// Shows the lane as held up by `outage`, or with `None` as having a source that works.
    pub(super) fn show_source_health(&self, outage: Option<&Error>) {
        match outage {
            _ if !self.is_open() => {}
            Some(error) => self.lane.progress.record_outage(Side::Source, error),
            None => self.lane.progress.record_recovery(Side::Source),
        }
    }

    pub(super) fn end(&self, why: End) {
        let mut state = self.state();
        state.send(Delivery::End(why));
        state.queue = None;
        state.can_rejoin = false;
    }
}
