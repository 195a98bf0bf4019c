//! Measures how far a sink is behind the journal's end.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use anabranch_api::{Completeness, Lag, Position, Result};
use anabranch_storage::{Segment, SegmentStore};
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::{Journal, frame, index::cursor_in};

/// The sinks of a job are in only a few segments at a time.
const MAX_TIMELINES: usize = 8;
/// A table's changes that are closer together than this count as made at one time.
const PRECISION_MS: i64 = 100;

/// The timelines of the segments that were last asked for, so that each frame is read only once.
#[derive(Default)]
pub(super) struct Timelines(Mutex<VecDeque<Timeline>>);

/// When the changes in one segment were made.
struct Timeline {
    /// How much of the segment has been read.
    read: Segment,
    /// For each table, the runs of its changes: the offset at which each ends, and when it began.
    runs: BTreeMap<String, Vec<(u64, i64)>>,
    last_made_at_ms: Option<i64>,
}

/// The records of other tables count too, as far as they come before this table's last one.
pub(super) async fn measure(journal: &Journal, table: &str, position: &Position) -> Result<Lag> {
    // The journal does not tell how much of a snapshot is left.
    if journal.settings.source.capabilities().snapshot.is_some() && position.completeness() == Completeness::Loading {
        return Ok(Lag::default());
    }
    let (offset, records, segment) = {
        let index = &journal.state.borrow().index;
        let offset = cursor_in(position).map_or(index.since(table), |cursor| cursor.offset);
        (offset, index.quiet_from(table).saturating_sub(offset), index.segment_at(offset.max(index.first())))
    };
    let time = match segment {
        _ if records == 0 => Some(Duration::ZERO),
        Some((segment, _)) => journal.timelines.age(&*journal.settings.store, segment, table, offset).await,
        None => None,
    };
    Ok(Lag { records: Some(records), time, headroom: None })
}

impl Timelines {
    /// The age of the table's first change from `offset` on. If a later segment has that, it is at most this old.
    async fn age(&self, store: &dyn SegmentStore, segment: Segment, table: &str, offset: u64) -> Option<Duration> {
        let mut timelines = self.0.lock().await;
        let known = timelines.iter().position(|timeline| timeline.read.first == segment.first);
        let mut timeline = known.and_then(|index| timelines.remove(index)).unwrap_or_else(|| Timeline::new(segment));
        // The segment may just have been deleted. The lanes report any other failure to read it.
        timeline.read_on(store, segment).await.ok()?;
        let runs = timeline.runs.get(table).map_or(&[][..], Vec::as_slice);
        let next = runs.iter().find(|(end, _)| *end > offset);
        let made_at_ms = next.map(|(_, made_at_ms)| *made_at_ms).or(timeline.last_made_at_ms);
        timelines.push_front(timeline);
        timelines.truncate(MAX_TIMELINES);
        // The source's clock may be ahead of ours.
        let age_ms = Timestamp::now().as_millisecond().saturating_sub(made_at_ms?).max(0);
        Some(Duration::from_millis(age_ms as u64))
    }
}

impl Timeline {
    fn new(segment: Segment) -> Self {
        Self { read: Segment { bytes: 0, ..segment }, runs: BTreeMap::new(), last_made_at_ms: None }
    }

    async fn read_on(&mut self, store: &dyn SegmentStore, segment: Segment) -> Result<()> {
        if self.read.bytes >= segment.bytes {
            return Ok(());
        }
        let bytes = store.read(segment.first, self.read.bytes..segment.bytes).await?;
        let (frames, torn) = frame::decode(&store.path(segment.first), &bytes)?;
        self.read.bytes = segment.bytes - torn.len() as u64;
        for header in frames.into_iter().map(|frame| frame.header) {
            let Some(made_at_ms) = header.made_at_ms else { continue };
            self.last_made_at_ms = Some(made_at_ms);
            for step in header.steps {
                let runs = self.runs.entry(step.table).or_default();
                match runs.last_mut().filter(|(_, began_ms)| made_at_ms.saturating_sub(*began_ms) < PRECISION_MS) {
                    Some((end, _)) => *end = header.offsets.end,
                    None => runs.push((header.offsets.end, made_at_ms)),
                }
            }
        }
        Ok(())
    }
}
