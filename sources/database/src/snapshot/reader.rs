//! One read of some tables: starts their tasks, and turns what those report into events.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use anabranch_api::{
    Cursor, Error, ErrorKind, Event, ReadRequest, Reader, Result, Step, TableChange, TableDefinition, TableId,
    TableSpec,
};
use async_trait::async_trait;
use tokio::{
    sync::{Semaphore, mpsc},
    task::{AbortHandle, JoinSet},
};

use super::{
    KeyInterval, Scanner, Snapshots,
    chunk::{SharedRead, read_interval},
    progress::{Progress, may_store_keys, split},
};

/// A chunk may grow to twice its size, and so may the buffers that it is built in.
const MEMORY_PER_CHUNK: usize = 4;
const CHUNK_BYTES: [usize; 2] = [16 << 10, 4 << 20];
/// A smaller part of a table is not worth a connection of its own.
const MIN_INTERVAL_ROWS: u64 = 10_000;

/// What a table's task tells the reader.
pub(super) enum Report {
    Opened {
        progress: Progress,
        may_store_keys: bool,
        definition: TableDefinition,
    },
    /// The offsets count the `rows` from 0. `rest` is the index of their interval and what is left of that, if they end
    /// a chunk.
    Rows {
        steps: Vec<Step>,
        rows: u64,
        rest: Option<(usize, Option<KeyInterval>)>,
    },
    Failed(Error),
}

pub(super) struct SnapshotReader {
    scanner: Arc<dyn Scanner>,
    read: Arc<SharedRead>,
    reports: mpsc::Receiver<(TableId, Report)>,
    parallelism: usize,
    sets_aside: bool,
    /// The tables that have not been started, smallest first, so that few wait for a large one.
    waiting: VecDeque<(TableId, Arc<TableSpec>, Option<Progress>)>,
    tasks: JoinSet<()>,
    /// The tables that have not ended.
    tables: BTreeMap<TableId, Table>,
    estimated_rows: u64,
}

#[derive(Default)]
struct Table {
    next_offset: u64,
    progress: Progress,
    may_store_keys: bool,
    estimated_rows: u64,
    task: Option<AbortHandle>,
}

impl SnapshotReader {
    pub(super) async fn start(snapshots: &Snapshots, scanner: Arc<dyn Scanner>, request: ReadRequest) -> Result<Self> {
        let specs = Vec::from_iter(request.tables.iter().map(|table| request.specs[table.id].clone()));
        let estimates = scanner.estimate_rows(&specs).await?;
        let mut waiting = Vec::new();
        let mut tables = BTreeMap::new();
        for ((table, spec), &estimated_rows) in request.tables.iter().zip(specs).zip(&estimates) {
            let cursor = table.from.cursors.get(&split()).cloned().unwrap_or_default();
            waiting.push((table.id, spec, Progress::of(&cursor)?));
            tables.insert(table.id, Table { next_offset: cursor.offset, estimated_rows, ..Table::default() });
        }
        waiting.sort_by_key(|(id, ..)| tables[id].estimated_rows);
        let parallelism = snapshots.parallelism;
        let (sender, reports) = mpsc::channel(1);
        let read = SharedRead {
            chunks: Semaphore::new(parallelism),
            chunk_bytes: (request.memory_bytes / parallelism / MEMORY_PER_CHUNK).clamp(CHUNK_BYTES[0], CHUNK_BYTES[1]),
            max_rows: snapshots.throttle.as_ref().map_or(usize::MAX, |throttle| throttle.rows_per_chunk()),
            // A command that only looks may run before the job has made its folder.
            scratch_folder: snapshots
                .state_folder
                .clone()
                .filter(|folder| folder.is_dir())
                .unwrap_or_else(std::env::temp_dir),
            throttle: snapshots.throttle.clone(),
            reports: sender,
        };
        Ok(Self {
            scanner,
            read: Arc::new(read),
            reports,
            parallelism,
            sets_aside: request.sets_aside,
            waiting: waiting.into(),
            tasks: JoinSet::new(),
            tables,
            estimated_rows: estimates.iter().sum(),
        })
    }

    fn start_tables(&mut self) {
        while self.tasks.len() < self.parallelism
            && let Some((id, spec, earlier)) = self.waiting.pop_front()
            && let Some(table) = self.tables.get_mut(&id)
        {
            let useful = table.estimated_rows / MIN_INTERVAL_ROWS;
            let intervals = (useful as usize).clamp(1, self.parallelism);
            let (scanner, read) = (self.scanner.clone(), self.read.clone());
            let task = self.tasks.spawn(async move {
                if let Err(error) = read_table(&*scanner, &read, id, &spec, earlier, intervals).await {
                    // It fails only if nobody reads any more.
                    let _ = read.report(id, Report::Failed(error)).await;
                }
            });
            table.task = Some(task);
        }
    }

    /// Returns `None` for a table that has been stopped.
    fn event(&mut self, id: TableId, report: Report) -> Result<Option<Event>> {
        let Some(table) = self.tables.get_mut(&id) else { return Ok(None) };
        let offset = table.next_offset;
        let mut steps = match report {
            Report::Opened { progress, may_store_keys, definition } => {
                table.progress = progress;
                table.may_store_keys = may_store_keys;
                vec![Step::Table { offset, change: TableChange::Defined(definition) }]
            }
            Report::Rows { steps, rows, rest } => {
                table.next_offset += rows;
                table.progress.rows += rows;
                if let Some((index, rest)) = rest {
                    table.progress.intervals[index] = rest;
                }
                steps.into_iter().map(|step| moved_by(step, offset)).collect()
            }
            Report::Failed(outage) if *outage.kind() == ErrorKind::Unavailable => return Err(outage),
            Report::Failed(error) => vec![Step::Stop { offset, error }],
        };
        if !self.sets_aside
            && let Some(at) = steps.iter().position(|step| matches!(step, Step::Bad { .. }))
            && let Some(Step::Bad { offset, cause }) = steps.split_off(at).into_iter().next()
        {
            steps.push(Step::Stop { offset, error: Error::failed(cause) });
        }
        table.next_offset += 1;
        let resume = table.may_store_keys.then(|| table.progress.encode()).transpose()?;
        let end = Cursor { offset: table.next_offset, resume };
        let is_stopped = matches!(steps.last(), Some(Step::Stop { .. }));
        let ends_snapshot = !is_stopped && table.progress.is_done();
        if is_stopped || ends_snapshot {
            table.task.iter().for_each(AbortHandle::abort);
            self.tables.remove(&id);
        }
        let fraction_done = Some(self.fraction_done());
        Ok(Some(Event { ends_snapshot, fraction_done, ..Event::new(id, split(), steps, end) }))
    }

    fn fraction_done(&self) -> f64 {
        let left = |table: &Table| table.estimated_rows.saturating_sub(table.progress.rows).max(1);
        let left: u64 = self.tables.values().map(left).sum();
        1.0 - left as f64 / self.estimated_rows.max(left).max(1) as f64
    }
}

#[async_trait]
impl Reader for SnapshotReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        while !self.tables.is_empty() {
            self.start_tables();
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => match ended {
                    Err(panic) if panic.is_panic() => return Err(Error::internal(panic)),
                    _ => {}
                },
                Some((table, report)) = self.reports.recv() => {
                    if let Some(event) = self.event(table, report)? {
                        return Ok(Some(event));
                    }
                }
            }
        }
        Ok(None)
    }
}

fn moved_by(mut step: Step, distance: u64) -> Step {
    match &mut step {
        Step::Rows(batch) => batch.offsets = batch.offsets.iter().map(|offset| offset + distance).collect(),
        Step::Bad { offset, .. } => *offset += distance,
        _ => {}
    }
    step
}

async fn read_table(
    scanner: &dyn Scanner,
    read: &Arc<SharedRead>,
    id: TableId,
    spec: &Arc<TableSpec>,
    earlier: Option<Progress>,
    intervals: usize,
) -> Result<()> {
    let scan = scanner.open_table(spec, earlier.is_some()).await?;
    let progress = match earlier.filter(|earlier| earlier.identity == scan.identity()) {
        Some(earlier) => earlier,
        None if scan.order().is_empty() => Progress::new(scan.identity(), None),
        None => Progress::new(scan.identity(), Some(scan.bounds(intervals).await?)),
    };
    let intervals = progress.intervals.clone();
    let may_store_keys = may_store_keys(spec, scan.order());
    read.report(id, Report::Opened { progress, may_store_keys, definition: scan.layout().definition() }).await?;
    let mut tasks = JoinSet::new();
    for (index, interval) in intervals.into_iter().enumerate() {
        if let Some(interval) = interval {
            tasks.spawn(read_interval(read.clone(), id, scan.clone(), index, interval));
        }
    }
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(Error::internal)??;
    }
    Ok(())
}
