//! One read of the source, whose events go to every subscription of their table.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anabranch_api::{Phase, ReadRequest, Result, TableId, TableRead};
use tokio::time::{Instant, timeout};

use super::{
    order::{Item, OrderNeeds, OrderedReader},
    phases::open_read,
    subscription::{End, Subscription},
};
use crate::{progress::IDLE_RECOVERY_TIME, retry::Retry, run::Run};

/// How long a sink may keep idle sinks waiting before it gets a feed of its own.
const TOLERATED_DELAY: Duration = Duration::from_secs(2);
/// A sink's delay shrinks by this fraction of the time that passes, so that the pauses of its commits do not add up.
const DELAY_DECAY: u32 = 10;
const DELAY_STEP: Duration = Duration::from_millis(50);

pub(super) type Subscriptions = Vec<Arc<Subscription>>;

/// Groups subscriptions by their table or by their sink.
pub(super) fn group_by(
    subscriptions: &[Arc<Subscription>],
    key: fn(&Subscription) -> usize,
) -> BTreeMap<usize, Subscriptions> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for subscription in subscriptions {
        groups.entry(key(subscription)).or_default().push(subscription.clone());
    }
    groups
}

/// Serves `subscriptions` until the source ends or fails for good. After an outage it opens the read again.
pub(super) async fn serve(run: Arc<Run>, subscriptions: Subscriptions, memory_bytes: usize) {
    let mut feed = Feed {
        retry: Retry::new(run.options.once),
        run,
        memory_bytes,
        tables: group_by(&subscriptions, |it| it.lane.id.table),
        sinks: group_by(&subscriptions, |it| it.lane.id.sink),
        delays: BTreeMap::new(),
    };
    let end = loop {
        let Err(error) = feed.read().await else { break End::Exhausted };
        subscriptions.iter().for_each(|subscription| subscription.show_source_health(Some(&error)));
        if let Err(error) = feed.retry.pause("source", error).await {
            break End::Failed(feed.run.job.located(error));
        }
    };
    subscriptions.iter().for_each(|subscription| subscription.end(end.clone()));
}

struct Feed {
    run: Arc<Run>,
    memory_bytes: usize,
    tables: BTreeMap<TableId, Subscriptions>,
    sinks: BTreeMap<usize, Subscriptions>,
    retry: Retry,
    /// For each sink, the delay that it has caused the others, and when that was last counted.
    delays: BTreeMap<usize, (Duration, Instant)>,
}

impl Feed {
    async fn read(&mut self) -> Result<()> {
        // The read must not go back to where a lane has left: an incremental snapshot from there would be wrong for
        // the lanes that are further on.
        self.tables.values_mut().for_each(|subscriptions| subscriptions.retain(|it| it.begin_read()));
        self.tables.retain(|_, subscriptions| !subscriptions.is_empty());
        if self.tables.is_empty() {
            return Ok(());
        }
        let reader = open_read(&self.run.job.source, self.request()).await?;
        let mut reader = OrderedReader::new(reader, self.order_needs(), self.memory_bytes);
        let mut shown_fraction = 0.0;
        let mut next = self.first_item(&mut reader).await?;
        while let Some(item) = next {
            self.retry.succeeded("source");
            for subscription in self.tables.get(&item.table()).cloned().unwrap_or_default() {
                self.deliver(&subscription, &item).await?;
            }
            if let Some(fraction) = reader.fraction_done.filter(|&fraction| fraction != shown_fraction) {
                let open = self.tables.values().flatten().filter(|it| it.is_open());
                open.for_each(|it| it.lane.progress.update().fraction_read = fraction);
                shown_fraction = fraction;
            }
            next = reader.next().await?;
        }
        Ok(())
    }

    /// Shows the lanes as recovered as soon as the new reader proves to work, even if the source is idle.
    async fn first_item(&self, reader: &mut OrderedReader) -> Result<Option<Item>> {
        let mut next = pin!(reader.next());
        let early = timeout(IDLE_RECOVERY_TIME, &mut next).await.ok().transpose()?;
        self.tables.values().flatten().for_each(|subscription| subscription.show_source_health(None));
        match early {
            Some(item) => Ok(item),
            None => next.await,
        }
    }

    fn request(&self) -> ReadRequest {
        ReadRequest {
            tables: self.tables.values().filter_map(|subscriptions| table_read(subscriptions)).collect(),
            specs: self.run.specs(),
            until: self.run.options.once.then(|| self.run.end.clone()),
            memory_bytes: self.memory_bytes,
            sets_aside: self.run.job.dead_letters.is_some(),
        }
    }

    fn order_needs(&self) -> BTreeMap<TableId, OrderNeeds> {
        let of_table = |(&id, subscriptions): (&TableId, &Subscriptions)| {
            let positions = subscriptions.iter().map(|it| (it.lane.id.sink, it.state().delivered.clone())).collect();
            let rules = subscriptions.iter().map(|it| &it.lane.rule);
            Some((id, OrderNeeds { positions, ..OrderNeeds::new(&subscriptions.first()?.lane.table.spec, rules) }))
        };
        self.tables.iter().filter_map(of_table).collect()
    }

    /// Waits for room in the lane's queue, and meanwhile counts how long that holds up the other sinks.
    async fn deliver(&mut self, subscription: &Subscription, item: &Item) -> Result<()> {
        let mut delivery = pin!(subscription.deliver(item));
        loop {
            let began = Instant::now();
            let delivered = timeout(DELAY_STEP, &mut delivery).await;
            self.count_delay(subscription, began);
            match delivered {
                Ok(result) => return result,
                Err(_) if subscription.is_open() => {}
                // The lane has left, so there is no room to wait for.
                Err(_) => delivery.set(subscription.deliver(item)),
            }
        }
    }

    fn count_delay(&mut self, subscription: &Subscription, began: Instant) {
        let sink = subscription.lane.id.sink;
        let is_idle = |lanes: &Subscriptions| {
            lanes.iter().find(|it| it.is_open()).is_some_and(|it| it.lane.memory.queue_is_empty())
        };
        if self.sinks.iter().any(|(&other, lanes)| other != sink && is_idle(lanes)) {
            let (before, counted_at) = self.delays.remove(&sink).unwrap_or((Duration::ZERO, began));
            let delay = (before + began.elapsed()).saturating_sub(counted_at.elapsed() / DELAY_DECAY);
            if delay > TOLERATED_DELAY {
                subscription.state().is_too_slow = true;
            } else {
                self.delays.insert(sink, (delay, Instant::now()));
            }
        }
    }
}

/// Describes a read that serves all these subscriptions of one table.
fn table_read(subscriptions: &[Arc<Subscription>]) -> Option<TableRead> {
    // The lanes of a table have either all its splits, or the same part of them.
    let widest = subscriptions.iter().min_by_key(|it| it.lane.splits.is_some())?;
    let first = TableRead::new(widest.lane.id.table, widest.state().delivered.clone());
    let mut read = TableRead { only: widest.lane.splits.clone(), needs_key: false, is_mirrored: true, ..first };
    for subscription in subscriptions {
        let lane = &subscription.lane;
        let sink = lane.table.targets[lane.id.sink].sink.capabilities();
        read.needs_key |= !sink.ignores_key;
        read.is_mirrored &= sink.mirror.is_some();
        let state = subscription.state();
        for (split, cursor) in &state.delivered.cursors {
            read.furthest.advance(split, cursor);
        }
        read.from.rewind_within(&state.delivered, lane.splits.as_ref());
        if let (Phase::Snapshot { log_start }, Phase::Snapshot { log_start: theirs }) =
            (&mut read.from.phase, &state.delivered.phase)
        {
            for (split, cursor) in theirs {
                if log_start.get(split).is_some_and(|ours| cursor.offset < ours.offset) {
                    log_start.insert(split.clone(), cursor.clone());
                }
            }
        }
        read.known_schema = read.known_schema.take().or_else(|| state.schema.clone());
    }
    Some(read)
}
