//! One reader, serving the lanes of sinks that are level.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tokio::time::{Instant, timeout};

use super::{
    Run,
    intake::{End, Intake},
};
use crate::{Event, Position, ReadRequest, Result, TableRead, retry::Retry};

/// How long a sink may keep idle sinks waiting before it gets a reader of its own.
const TOLERATED_DELAY: Duration = Duration::from_secs(2);
/// Delay is forgiven at a tenth of the time that passes, so the pauses of commits do not add up.
const FORGIVENESS: u32 = 10;
const DELAY_STEP: Duration = Duration::from_millis(50);

/// Feeds `intakes` until they have all ended, or returns the sink that holds the others back.
pub(super) async fn feed(run: Arc<Run>, intakes: Vec<Arc<Intake>>) -> Option<usize> {
    let mut feed = Feed { retry: Retry::new(run.options.once), delays: BTreeMap::new(), run, intakes };
    let end = loop {
        match feed.read().await {
            Ok(Some(slow_sink)) => return Some(slow_sink),
            Ok(None) => break End::SourceExhausted,
            Err(error) => {
                if let Err(error) = feed.retry.pause("source", error).await {
                    break End::SourceFailed(feed.run.located(error));
                }
            }
        }
    };
    feed.intakes.iter().for_each(|intake| intake.end(end.clone()));
    None
}

struct Feed {
    run: Arc<Run>,
    intakes: Vec<Arc<Intake>>,
    retry: Retry,
    /// For each sink, the delay that it has caused, and as of when.
    delays: BTreeMap<usize, (Duration, Instant)>,
}

impl Feed {
    async fn read(&mut self) -> Result<Option<usize>> {
        let mut reader = self.run.job.source.open(self.request()).await?;
        while let Some(event) = reader.next().await? {
            self.retry.succeeded("source");
            for index in 0..self.intakes.len() {
                if self.intakes[index].table == event.table {
                    let intake = self.intakes[index].clone();
                    if !self.deliver(&intake, &event).await? {
                        return Ok(Some(intake.sink));
                    }
                }
            }
            if let Some(fraction) = reader.fraction_done() {
                let lanes = self.run.options.progress.lanes();
                self.intakes.iter().for_each(|intake| lanes[intake.lane].set_fraction_read(fraction));
            }
        }
        Ok(None)
    }

    fn request(&self) -> ReadRequest {
        let mut tables: BTreeMap<_, TableRead> = BTreeMap::new();
        for intake in &self.intakes {
            let state = intake.state();
            let read = tables.entry(intake.table).or_insert_with(|| TableRead {
                id: intake.table,
                from: state.delivered.clone(),
                furthest: Position::default(),
                known_schema: None,
                needs_key: false,
            });
            read.needs_key |= self.run.job.sinks[intake.sink].tables[intake.table].needs_key();
            for (split, cursor) in &state.delivered.cursors {
                read.furthest.advance(split, cursor);
            }
            read.from.rewind_to(&state.delivered);
            read.known_schema = read.known_schema.take().or_else(|| state.schema.clone());
        }
        let sinks: BTreeSet<_> = self.intakes.iter().map(|intake| intake.sink).collect();
        ReadRequest {
            tables: tables.into_values().collect(),
            until: self.run.options.once.then(|| self.run.end.clone()),
            memory_bytes: self.run.shares.reader_bytes_per_sink * sinks.len(),
        }
    }

    /// Returns false once the intake's sink has kept idle sinks waiting for too long.
    async fn deliver(&mut self, intake: &Intake, event: &Event) -> Result<bool> {
        let mut delivery = pin!(intake.deliver(event));
        loop {
            let began = Instant::now();
            let delivered = timeout(DELAY_STEP, &mut delivery).await;
            let is_idle = |other: &Arc<Intake>| other.sink != intake.sink && other.memory.queue_is_empty();
            let mut delay = Duration::ZERO;
            if self.intakes.iter().any(is_idle) {
                let (before, as_of) = self.delays.get(&intake.sink).copied().unwrap_or((Duration::ZERO, began));
                delay = (before + began.elapsed()).saturating_sub(as_of.elapsed() / FORGIVENESS);
                self.delays.insert(intake.sink, (delay, Instant::now()));
            }
            match delivered {
                _ if delay > TOLERATED_DELAY => return delivered.unwrap_or(Ok(())).map(|()| false),
                Ok(result) => return result.map(|()| true),
                Err(_) => {}
            }
        }
    }
}
