//! Sinks that share a feed, part and rejoin, with a source that keeps a steady rate.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::*;
use arrow_array::{ArrayRef, RecordBatch, UInt64Array};
use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::harness::{run_options, scripted_job};
use crate::*;

const ROWS_PER_EVENT: u64 = 1000;

fn split() -> Split {
    Split { stream: "s".into(), partition: 0 }
}

/// Gains an event's worth of rows every 10 ms, up to `end`.
struct Numbers {
    fails_once: Arc<AtomicBool>,
    end: u64,
    began: Instant,
    rows_read: Arc<AtomicUsize>,
    open_readers: Arc<()>,
    takes_note: AtomicBool,
    acknowledged: Mutex<Vec<Option<u64>>>,
}

struct NumberReader {
    fails_once: Arc<AtomicBool>,
    next: u64,
    end: u64,
    is_bounded: bool,
    began: Instant,
    rows_read: Arc<AtomicUsize>,
    _open: Arc<()>,
}

#[async_trait]
impl Source for Numbers {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities { log: Some(self), consumer_offsets: Some(self), ..SourceCapabilities::default() }
    }

    async fn end(&self) -> Result<Position> {
        Ok(Position::default())
    }

    fn locate(&self, record: &RecordId) -> String {
        format!("number {}", record.offset)
    }
}

#[async_trait]
impl Log for Numbers {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(NumberReader {
            fails_once: self.fails_once.clone(),
            next: request.tables[0].from.offset(&split()).unwrap_or(0),
            end: self.end,
            is_bounded: request.until.is_some(),
            began: self.began,
            rows_read: self.rows_read.clone(),
            _open: self.open_readers.clone(),
        }))
    }
}

#[async_trait]
impl ConsumerOffsets for Numbers {
    async fn acknowledge(&self, position: &Position) -> bool {
        self.acknowledged.lock().unwrap().push(position.offset(&split()));
        self.takes_note.load(Relaxed)
    }
}

#[async_trait]
impl Reader for NumberReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        if self.fails_once.swap(false, Relaxed) {
            return Err(Error::unavailable("a hiccup"));
        }
        if self.next == self.end {
            return if self.is_bounded { Ok(None) } else { std::future::pending().await };
        }
        let numbers = self.next..self.end.min(self.next + ROWS_PER_EVENT);
        tokio::time::sleep_until(self.began + Duration::from_millis(numbers.end / ROWS_PER_EVENT * 10)).await;
        self.next = numbers.end;
        self.rows_read.fetch_add(numbers.clone().count(), Relaxed);
        let column: ArrayRef = Arc::new(UInt64Array::from_iter_values(numbers.clone()));
        let rows = RecordBatch::try_from_iter([("n", column)])?;
        let batch = ChangeBatch {
            ops: vec![Op::Upsert; rows.num_rows()],
            rows,
            unchanged: vec![],
            moved: vec![],
            new_keys: Default::default(),
            facts: Default::default(),
            split: split(),
            offsets: numbers.collect(),
        };
        Ok(Some(Event::new(0, split(), vec![Step::Rows(batch)], Cursor::at(self.next))))
    }
}

enum Fault {
    Stall(Duration),
    Refuse,
    Fail,
}

#[derive(Default)]
struct Stored {
    position: Position,
    rows: u64,
    commits: usize,
    most_buffered_bytes: usize,
}

/// Checks that it gets each number once and in order. `script` gives the fault of each commit, by its number.
#[derive(Clone)]
struct Scripted {
    stored: Arc<Mutex<Stored>>,
    script: Arc<dyn Fn(usize) -> Option<Fault> + Send + Sync>,
    bad_number: Option<u64>,
    rate: Option<u32>,
    rows: u64,
    buffered_bytes: usize,
}

impl Scripted {
    fn new(script: impl Fn(usize) -> Option<Fault> + Send + Sync + 'static) -> Self {
        Self {
            stored: Arc::default(),
            script: Arc::new(script),
            bad_number: None,
            rate: None,
            rows: 0,
            buffered_bytes: 0,
        }
    }

    fn stored_rows(&self) -> u64 {
        self.stored.lock().unwrap().rows
    }
}

#[async_trait]
impl Sink for Scripted {
    fn target(&self) -> String {
        "scripted".into()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy { interval: Some(Duration::from_secs(1)), rows: None, all_or_nothing: false, is_atomic: true }
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.stored.lock().unwrap().position.clone())
    }

    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        let stored = self.stored.lock().unwrap();
        let writer = Box::new(Self { rows: stored.rows, ..self.clone() });
        Ok(Opened { writer, position: Durable::recovered(stored.position.clone()), schema: None, table_id: None })
    }

    async fn create(&self, _: &OpenContext) -> Result<bool> {
        Ok(false)
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        Err(Error::failed("a scripted sink keeps no rows"))
    }
}

#[async_trait]
impl Writer for Scripted {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        assert!(batch.offsets.iter().copied().eq(self.rows..self.rows + batch.len() as u64), "a gap or a repeat");
        self.rows += batch.len() as u64;
        self.buffered_bytes += batch.size_bytes();
        let most = &mut self.stored.lock().unwrap().most_buffered_bytes;
        *most = self.buffered_bytes.max(*most);
        Ok(())
    }

    fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    async fn spill(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        assert_eq!(position.position().offset(&split()), Some(self.rows), "the position is not that of the data");
        if let Some(offset) = self.bad_number.filter(|&bad| bad < self.rows) {
            return Err(Error::bad_record(RecordId { split: split(), offset }, "unlucky"));
        }
        let fault = {
            let mut stored = self.stored.lock().unwrap();
            stored.commits += 1;
            (self.script)(stored.commits)
        };
        match fault {
            Some(Fault::Stall(time)) => sleep(time).await,
            Some(Fault::Refuse) => return Err(Error::unavailable("refused")),
            Some(Fault::Fail) => return Err(Error::failed("broken")),
            _ => {}
        }
        let mut stored = self.stored.lock().unwrap();
        stored.position = position.position().clone();
        stored.rows = self.rows;
        self.buffered_bytes = 0;
        Ok(position.confirm())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

struct Started {
    source: Arc<Numbers>,
    shutdown: CancellationToken,
    run: tokio::task::JoinHandle<Result<(), Vec<Error>>>,
}

fn start(end: u64, sinks: &[&Scripted], once: bool) -> Started {
    let source = Arc::new(Numbers {
        fails_once: Arc::default(),
        end,
        began: Instant::now(),
        rows_read: Arc::default(),
        open_readers: Arc::default(),
        takes_note: true.into(),
        acknowledged: Mutex::default(),
    });
    let spec = Arc::new(TableSpec::new("t", &[]));
    let targets = sinks.iter().map(|&sink| {
        let config = LaneConfig { max_rows_per_second: sink.rate, ..LaneConfig::default() };
        Target::new(Arc::new(sink.clone()), config, &spec)
    });
    let table = JobTable { targets: targets.collect(), spec, appeared_later: false };
    let job = Job { memory_limit_bytes: 1 << 20, ..scripted_job(source.clone(), sinks.len(), vec![Arc::new(table)]) };
    let options = RunOptions { once, ..run_options() };
    let shutdown = options.shutdown.clone();
    Started { source, shutdown, run: tokio::spawn(run(job, options)) }
}

#[tokio::test(start_paused = true)]
async fn level_sinks_share_one_read_and_keep_to_their_memory() {
    let sinks = [(); 3].map(|()| Scripted::new(|_| None));
    let started = start(500_000, &sinks.each_ref(), true);
    started.run.await.unwrap().unwrap();
    assert_eq!(sinks.each_ref().map(Scripted::stored_rows), [500_000; 3]);
    assert_eq!(started.source.rows_read.load(Relaxed), 500_000);
    assert!(sinks[0].stored.lock().unwrap().most_buffered_bytes < 150_000);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_sink_reads_on_its_own_and_rejoins() {
    let steady = Scripted::new(|_| None);
    let stalling = Scripted::new(|commit| (commit == 2).then_some(Fault::Stall(Duration::from_secs(15))));
    let started = start(3_000_000, &[&steady, &stalling], false);
    let readers = || Arc::strong_count(&started.source.open_readers) - 1;
    sleep(Duration::from_secs(15)).await;
    assert!(steady.stored_rows() > 1_300_000 && stalling.stored_rows() < 200_000);
    assert_eq!(readers(), 2);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(readers(), 1);
    started.shutdown.cancel();
    started.run.await.unwrap().unwrap();
    assert!(steady.stored_rows() >= 2_499_000 && steady.stored_rows() == stalling.stored_rows());
}

#[tokio::test(start_paused = true)]
async fn a_bounded_run_finishes_the_other_sinks_and_reports_each_failure() {
    let good = Scripted::new(|_| None);
    let picky = Scripted { bad_number: Some(123_456), ..Scripted::new(|_| None) };
    let down = Scripted::new(|_| Some(Fault::Refuse));
    let broken = Scripted::new(|_| Some(Fault::Fail));
    let errors = start(300_000, &[&good, &picky, &down, &broken], true).run.await.unwrap().unwrap_err();
    let mut messages: Vec<_> = errors.iter().map(Error::message).collect();
    messages.sort_unstable();
    assert_eq!(
        messages,
        ["sink 1, table t: number 123456: unlucky", "sink 2, table t: refused", "sink 3, table t: broken"]
    );
    assert_eq!([good.stored_rows(), picky.stored_rows()], [300_000, 123_456]);
}

#[tokio::test(start_paused = true)]
async fn a_sink_keeps_to_its_rate_commits_on_the_way_and_holds_no_other_back() {
    let free = Scripted::new(|_| None);
    let paced = Scripted { rate: Some(100), ..Scripted::new(|_| None) };
    let started = start(3_000_000, &[&free, &paced], false);
    sleep(Duration::from_secs(35)).await;
    started.shutdown.cancel();
    started.run.await.unwrap().unwrap();
    assert_eq!(free.stored_rows(), 3_000_000);
    assert!((3400..=3520).contains(&paced.stored_rows()), "{}", paced.stored_rows());
    assert!(paced.stored.lock().unwrap().commits > 25);
}

#[tokio::test(start_paused = true)]
async fn an_idle_source_hears_of_its_position_until_it_takes_note() {
    let started = start(1000, &[&Scripted::new(|_| None)], false);
    let times_heard = || started.source.acknowledged.lock().unwrap().iter().filter(|&&at| at == Some(1000)).count();
    started.source.takes_note.store(false, Relaxed);
    sleep(Duration::from_secs(20)).await;
    assert_eq!(times_heard(), 2);
    started.source.takes_note.store(true, Relaxed);
    sleep(Duration::from_secs(60)).await;
    assert_eq!(times_heard(), 3);
}

/// From a table source, such a read would lose the deletes of rows that came after the stop.
#[tokio::test(start_paused = true)]
async fn a_read_never_goes_back_to_where_a_sink_has_stopped() {
    let good = Scripted::new(|_| None);
    let broken = Scripted::new(|_| Some(Fault::Fail));
    let started = start(1_000_000, &[&good, &broken], true);
    sleep(Duration::from_secs(5)).await;
    started.source.fails_once.store(true, Relaxed);
    started.run.await.unwrap().unwrap_err();
    assert_eq!((good.stored_rows(), started.source.rows_read.load(Relaxed)), (1_000_000, 1_000_000));
}
