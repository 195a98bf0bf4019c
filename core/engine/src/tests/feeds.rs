//! Lanes that reopen, fall behind or are found later, and the read of the others meanwhile.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::*;
use arrow_array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch};
use arrow_schema::DataType;
use async_trait::async_trait;
use tokio::time::{Instant, sleep, sleep_until};

use super::harness::{run_options, scripted_job};
use crate::*;

/// Each table gains the next number this often, up to `LAST`.
const PERIOD: Duration = Duration::from_millis(100);
const LAST: u64 = 600;
/// The numbers in one incremental snapshot.
const WINDOW: u64 = 30;

fn split(table: TableId) -> Split {
    Split { stream: table.to_string().into(), partition: 0 }
}

/// Counts up in every table: as a log, or as incremental snapshots whose cursor moves only at their ends.
#[derive(Clone)]
pub(super) struct Counter {
    began: Instant,
    has_log: bool,
    /// The tables of each read that was opened.
    opens: Arc<Mutex<Vec<Vec<TableId>>>>,
    /// Each read but the first takes the numbers for decimals, as one that infers types from other records may.
    infers_types: bool,
}

impl Counter {
    pub(super) fn new(has_log: bool) -> Self {
        Self { began: Instant::now(), has_log, opens: Arc::default(), infers_types: false }
    }
}

#[async_trait]
impl Source for Counter {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            log: self.has_log.then_some(self),
            snapshot: (!self.has_log).then_some(self),
            discovery: Some(self),
            ..SourceCapabilities::default()
        }
    }

    async fn end(&self) -> Result<Position> {
        Ok(Position::default())
    }

    fn locate(&self, record: &RecordId) -> String {
        format!("{record:?}")
    }
}

#[async_trait]
impl Log for Counter {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        self.opens.lock().unwrap().push(request.tables.iter().map(|table| table.id).collect());
        let next = request.tables.iter().map(|table| (table.from.offset(&split(table.id)).unwrap_or(0), table.id));
        let has_decimals = self.infers_types && self.opens.lock().unwrap().len() > 1;
        Ok(Box::new(CounterReader { source: self.clone(), next: next.collect(), has_decimals }))
    }
}

#[async_trait]
impl Snapshot for Counter {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Log::open(self, request).await
    }
}

#[async_trait]
impl TableDiscovery for Counter {
    fn discovery_interval(&self) -> Option<Duration> {
        Some(Duration::from_secs(10))
    }

    /// A new table appears every 10 seconds, up to five.
    async fn discover(&self, _: &[Arc<TableSpec>], _: &[Arc<TableSpec>], _: &Position) -> Result<Discovery> {
        let names = (0..(self.began.elapsed().as_secs() / 10).min(5)).map(|number| format!("new{number}"));
        let tables = names.map(|name| FoundTable { from: name.clone(), name, key: Vec::new() }).collect();
        Ok(Discovery { tables, ..Discovery::default() })
    }
}

struct CounterReader {
    source: Counter,
    next: Vec<(u64, TableId)>,
    has_decimals: bool,
}

#[async_trait]
impl Reader for CounterReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        let Some((next, table)) = self.next.iter_mut().filter(|(next, _)| *next < LAST).min() else {
            return std::future::pending().await;
        };
        let number = *next;
        *next += 1;
        // An incremental snapshot takes only the first half of its interval.
        let haste = if self.source.has_log { Duration::ZERO } else { PERIOD / 2 * (number % WINDOW + 1) as u32 };
        sleep_until(self.source.began + PERIOD * *next as u32 - haste).await;
        let column: ArrayRef = match self.has_decimals {
            true => Arc::new(Decimal128Array::from(vec![number as i128])),
            false => Arc::new(Int64Array::from(vec![number as i64])),
        };
        let batch = ChangeBatch {
            rows: RecordBatch::try_from_iter([("n", column)])?,
            ops: vec![Op::Upsert],
            unchanged: Vec::new(),
            moved: Vec::new(),
            new_keys: Default::default(),
            facts: Default::default(),
            split: split(*table),
            offsets: vec![number].into(),
        };
        let end = if self.source.has_log { *next } else { *next / WINDOW * WINDOW };
        let event = Event::new(*table, split(*table), vec![Step::Rows(batch)], Cursor::at(end));
        Ok(Some(Event { ends_snapshot: !self.source.has_log && end == *next, ..event }))
    }
}

/// The first write of this number takes that long, or with `None` fails.
type Fault = (u64, Option<Duration>);

/// Checks that each writer gets every number from its position on, once and in order.
#[derive(Clone, Default)]
struct Checker {
    position: Arc<Mutex<Position>>,
    faults: Arc<Mutex<Vec<Fault>>>,
    /// The type of the numbers in each write.
    types: Arc<Mutex<Vec<DataType>>>,
    next: u64,
}

impl Checker {
    fn with(faults: &[Fault]) -> Self {
        Self { faults: Arc::new(Mutex::new(faults.to_vec())), ..Self::default() }
    }

    fn offset(&self) -> u64 {
        self.position.lock().unwrap().cursors.values().map(|cursor| cursor.offset).sum()
    }
}

#[async_trait]
impl Sink for Checker {
    fn target(&self) -> String {
        "checker".into()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy::every(Duration::from_secs(1))
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.position.lock().unwrap().clone())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        Ok(Opened::new(Self { next: self.offset(), ..self.clone() }, self.position().await?, None))
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        Err(Error::failed("a checker keeps no rows"))
    }
}

#[async_trait]
impl Writer for Checker {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        assert_eq!(batch.offsets[..], [self.next], "a gap or a repeat");
        let fault = self.faults.lock().unwrap().extract_if(.., |(number, _)| *number == self.next).next();
        match fault {
            Some((_, Some(stall))) => sleep(stall).await,
            Some((_, None)) => return Err(Error::unavailable("a scripted fault")),
            None => {}
        }
        self.types.lock().unwrap().push(batch.rows.column(0).data_type().clone());
        self.next += 1;
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.position.lock().unwrap().clone_from(position.position());
        Ok(position.confirm())
    }
}

fn target(sink: &Checker, table: &Arc<TableSpec>) -> Target {
    Target::new(Arc::new(sink.clone()), LaneConfig::default(), table)
}

impl Planner for Checker {
    fn plan(&self, _: &str, table: &Arc<TableSpec>) -> Result<Vec<Target>> {
        Ok(vec![target(&Self::default(), table)])
    }
}

/// `tables` has the sinks of each table.
fn job(has_log: bool, tables: &[&[Checker]]) -> (Job, Counter) {
    let source = Counter::new(has_log);
    let table = |(id, sinks): (usize, &&[Checker])| {
        let spec = Arc::new(TableSpec::new(&id.to_string(), &[]));
        Arc::new(JobTable {
            targets: sinks.iter().map(|sink| target(sink, &spec)).collect(),
            spec,
            appeared_later: false,
        })
    };
    let job = scripted_job(Arc::new(source.clone()), tables[0].len(), tables.iter().enumerate().map(table).collect());
    (Job { memory_limit_bytes: 200_000, ..job }, source)
}

/// Runs the job for this many seconds, and returns how many readers it had after each.
async fn readers_during(seconds: usize, job: Job) -> Vec<usize> {
    let options = run_options();
    let running = tokio::spawn(run(job, options.clone()));
    let mut readers = Vec::new();
    for _ in 0..seconds {
        sleep(Duration::from_secs(1)).await;
        readers.push(options.progress.readers());
    }
    options.shutdown.cancel();
    running.await.unwrap().unwrap();
    readers
}

#[tokio::test(start_paused = true)]
async fn a_lane_that_reopens_catches_up_alone_and_rejoins_a_read_that_never_restarts() {
    for has_log in [true, false] {
        let first = [Checker::default(), Checker::with(&[(15, None), (204, None), (417, None)])];
        let second = [Checker::default(), Checker::default()];
        let (job, source) = job(has_log, &[&first, &second]);
        let readers = readers_during(62, job).await;
        assert_eq!(*source.opens.lock().unwrap(), [vec![0, 1], vec![0], vec![0], vec![0]]);
        assert_eq!([readers[15], readers[35], readers[55]], [1; 3]);
        assert!(first.iter().chain(&second).all(|sink| sink.offset() == LAST));
    }
}

/// The lane reopens at the cursor that the running read still has, but that read has given half of the snapshot.
#[tokio::test(start_paused = true)]
async fn a_lane_rejoins_an_incremental_snapshot_only_at_its_start() {
    let sinks = [Checker::default(), Checker::with(&[(3 * WINDOW + 15, None)])];
    let (job, source) = job(false, &[&sinks]);
    let readers = readers_during(62, job).await;
    assert_eq!(source.opens.lock().unwrap().len(), 2);
    assert_eq!(readers[12], 1);
    assert_eq!(sinks.each_ref().map(Checker::offset), [LAST; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_lane_does_not_rejoin_a_read_that_has_inferred_other_types() {
    let sinks = [Checker::default(), Checker::with(&[(15, None)])];
    let (job, source) = job(true, &[&sinks]);
    let readers = readers_during(20, Job { source: Arc::new(Counter { infers_types: true, ..source }), ..job }).await;
    assert_eq!(readers[19], 2);
    let changes_of_type = |sink: &Checker| sink.types.lock().unwrap().windows(2).filter(|two| two[0] != two[1]).count();
    assert_eq!(sinks.each_ref().map(changes_of_type), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_sink_that_stalls_leaves_and_rejoins_a_read_that_never_restarts() {
    let sinks = [Checker::default(), Checker::with(&[(100, Some(Duration::from_secs(20)))])];
    let (job, source) = job(true, &[&sinks]);
    let readers = readers_during(62, job).await;
    assert_eq!([readers[5], readers[25], readers[35]], [1, 2, 1]);
    assert_eq!(source.opens.lock().unwrap().len(), 2);
    assert_eq!(sinks.each_ref().map(Checker::offset), [LAST; 2]);
}

#[tokio::test(start_paused = true)]
async fn new_tables_get_a_bounded_number_of_reads_which_merge_only_once_the_source_is_quiet() {
    let sinks = [Checker::default(), Checker::default()];
    let (job, source) = job(true, &[&sinks[..1], &sinks[1..]]);
    let job = job.wanting(vec![Arc::new(TableSpec::new("new*", &[]))], Checker::default());
    let opens_while_busy = async {
        sleep(PERIOD * LAST as u32).await;
        source.opens.lock().unwrap().clone()
    };
    let (readers, opens) = tokio::join!(readers_during(70, job), opens_while_busy);
    assert_eq!(opens.iter().filter(|tables| tables.contains(&0)).count(), 1, "{opens:?}");
    assert_eq!(readers.iter().max(), Some(&3));
    assert_eq!(readers.last(), Some(&1));
    assert_eq!(source.opens.lock().unwrap().last().unwrap().len(), 7);
    assert_eq!(sinks.each_ref().map(Checker::offset), [LAST; 2]);
}
