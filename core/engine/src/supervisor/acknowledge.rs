//! Tells a source that keeps offsets for its consumers how far the slowest sink has come.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed, time::Duration};

use anabranch_api::{Position, TableId};
use tokio::time::Instant;

use crate::{progress::LaneProgress, run::Run};

const RETRY_PAUSE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Acknowledger {
    /// It is set while the source may not have taken note of the last position.
    retry_at: Option<Instant>,
}

impl Acknowledger {
    pub(super) fn is_due(&self, run: &Run) -> bool {
        run.has_new_commits.load(Relaxed) || self.retry_at.is_some_and(|time| time <= Instant::now())
    }

    /// Does nothing if the source is up to date, or while the position of any lane is unknown.
    pub(super) async fn acknowledge(&mut self, run: &Run, lanes: Vec<(TableId, &LaneProgress)>) {
        let has_news = run.has_new_commits.swap(false, Relaxed) || self.retry_at.is_some();
        if let Some(offsets) = run.job.source.capabilities().consumer_offsets.filter(|_| has_news)
            && let Some(position) = slowest(lanes)
        {
            let is_noted = offsets.acknowledge(&position).await;
            self.retry_at = (!is_noted).then(|| Instant::now() + RETRY_PAUSE);
        }
    }
}

/// Finds the lowest cursor of each split. A table counts for a split only once all of its lanes have read from it.
fn slowest(lanes: Vec<(TableId, &LaneProgress)>) -> Option<Position> {
    let mut tables = BTreeMap::<_, Position>::new();
    for (table, lane) in lanes {
        let durable = lane.durable();
        let position = durable.as_ref()?.position();
        tables.entry(table).and_modify(|slowest| slowest.rewind_to(position)).or_insert_with(|| position.clone());
    }
    let mut slowest = Position::default();
    tables.values().for_each(|table| slowest.lower_to(table));
    Some(slowest)
}
