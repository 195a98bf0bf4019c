//! One reader, serving the lanes of sinks that are level.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anabranch_api::{Event, ReadRequest, Reader, Result, TableId, TableRead};
use tokio::time::{Instant, timeout};

use super::{
    intake::{End, Intake},
    order::{Ordered, Served},
    phases::open_read,
};
use crate::{
    Run,
    memory::SinkMemory,
    progress::{QUIET_PROOF, Side},
    retry::Retry,
};

/// How long a sink may keep idle sinks waiting before it gets a reader of its own.
const TOLERATED_DELAY: Duration = Duration::from_secs(2);
/// Delay is forgiven at a tenth of the time that passes, so the pauses of commits do not add up.
const FORGIVENESS: u32 = 10;
const DELAY_STEP: Duration = Duration::from_millis(50);

/// Feeds `intakes` until they have all ended, or returns the sink that holds the others back.
pub(crate) async fn feed(run: Arc<Run>, intakes: Vec<Arc<Intake>>) -> Option<usize> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    intakes.iter().for_each(|intake| tables.entry(intake.table_id).or_default().push(intake.clone()));
    let sinks = intakes.iter().map(|intake| (intake.sink, intake.memory.clone())).collect();
    let retry = Retry::new(run.options.once);
    let mut feed = Feed { retry, delays: BTreeMap::new(), run, tables, sinks };
    let end = loop {
        match feed.read().await {
            Ok(Some(slow_sink)) => return Some(slow_sink),
            Ok(None) => break End::SourceExhausted,
            Err(error) => {
                intakes.iter().for_each(|intake| intake.progress.record_outage(Side::Source, &error));
                if let Err(error) = feed.retry.pause("source", error).await {
                    break End::SourceFailed(feed.run.job.located(error));
                }
            }
        }
    };
    intakes.iter().for_each(|intake| intake.end(end.clone()));
    None
}

struct Feed {
    run: Arc<Run>,
    tables: BTreeMap<TableId, Vec<Arc<Intake>>>,
    sinks: BTreeMap<usize, Arc<SinkMemory>>,
    retry: Retry,
    /// For each sink, the delay that it has caused, and as of when.
    delays: BTreeMap<usize, (Duration, Instant)>,
}

impl Feed {
    async fn read(&mut self) -> Result<Option<usize>> {
        // A read from where a lane has stopped is of no use, and a diff from there would be wrong for the others.
        self.tables.values_mut().for_each(|intakes| intakes.retain(|intake| intake.is_open()));
        self.tables.retain(|_, intakes| !intakes.is_empty());
        if self.tables.is_empty() {
            return Ok(None);
        }
        let request = self.request();
        let reader_bytes = request.memory_bytes;
        let mut reader = Ordered::new(open_read(&self.run.job.source, request).await?, self.served(), reader_bytes);
        let mut shown_fraction = 0.0;
        let mut next = self.first_event(&mut reader).await?;
        while let Some(event) = next {
            self.retry.succeeded("source");
            for intake in self.tables.get(&event.table).cloned().unwrap_or_default() {
                if !self.deliver(&intake, &event).await? {
                    return Ok(Some(intake.sink));
                }
            }
            if let Some(fraction) = reader.fraction_done().filter(|&fraction| fraction != shown_fraction) {
                self.tables.values().flatten().for_each(|intake| intake.progress.update().fraction_read = fraction);
                shown_fraction = fraction;
            }
            next = reader.next().await?;
        }
        Ok(None)
    }

    /// Shows the lanes as recovered as soon as the new reader proves to work.
    async fn first_event(&self, reader: &mut dyn Reader) -> Result<Option<Event>> {
        let mut next = reader.next();
        let early = timeout(QUIET_PROOF, &mut next).await.ok().transpose()?;
        self.tables.values().flatten().for_each(|intake| intake.progress.record_recovery(Side::Source));
        match early {
            Some(event) => Ok(event),
            None => next.await,
        }
    }

    fn request(&self) -> ReadRequest {
        let table_read = |(&id, intakes): (&TableId, &Vec<Arc<Intake>>)| {
            // The lanes of a table have either all its splits, or the same part of them.
            let widest = intakes.iter().min_by_key(|intake| intake.splits.is_some())?;
            let (first, only) = (widest.state().delivered.clone(), widest.splits.clone());
            let mut read = TableRead { only, needs_key: false, is_mirrored: true, ..TableRead::new(id, first) };
            for intake in intakes {
                let (state, sink) = (intake.state(), &intake.table.targets[intake.sink].sink);
                read.needs_key |= !sink.capabilities().ignores_key;
                read.is_mirrored &= sink.capabilities().mirror.is_some();
                for (split, cursor) in &state.delivered.cursors {
                    read.furthest.advance(split, cursor);
                }
                read.from.rewind_within(&state.delivered, intake.splits.as_ref());
                read.known_schema = read.known_schema.take().or_else(|| state.schema.clone());
            }
            Some(read)
        };
        ReadRequest {
            tables: self.tables.iter().filter_map(table_read).collect(),
            specs: self.run.tables().iter().map(|table| table.spec.clone()).collect(),
            until: self.run.options.once.then(|| self.run.end.clone()),
            memory_bytes: self.run.shares.reader_bytes_per_sink * self.sinks.len(),
            sets_aside: self.run.job.dead_letters.is_some(),
        }
    }

    fn served(&self) -> BTreeMap<TableId, Served> {
        let of_table = |(&id, intakes): (&TableId, &Vec<Arc<Intake>>)| {
            let positions = intakes.iter().map(|intake| (intake.sink, intake.state().delivered.clone())).collect();
            let served = Served::new(&intakes.first()?.table.spec, intakes.iter().map(|intake| &intake.rule));
            Some((id, Served { positions, ..served }))
        };
        self.tables.iter().filter_map(of_table).collect()
    }

    /// Returns false once the intake's sink has kept idle sinks waiting for too long.
    async fn deliver(&mut self, intake: &Intake, event: &Event) -> Result<bool> {
        let mut delivery = pin!(intake.deliver(event));
        loop {
            let began = Instant::now();
            let delivered = timeout(DELAY_STEP, &mut delivery).await;
            let mut delay = Duration::ZERO;
            if self.sinks.iter().any(|(&sink, memory)| sink != intake.sink && memory.queue_is_empty()) {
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
