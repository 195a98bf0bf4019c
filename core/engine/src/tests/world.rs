//! A source, sinks and a dead letter store whose every call may fail, and whose contents outlive a crash.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anabranch_api::{dead_letters::*, order::*, *};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use async_trait::async_trait;

use super::harness::Faults;

pub(super) const TABLES: usize = 2;
pub(super) const PARTITIONS: u32 = 3;
/// Stands for every key.
const ALL_KEYS: i64 = -1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    None,
    Undecodable,
    /// The first sink refuses it as it is written.
    RefusedAtOnce,
    /// The first sink refuses it when it empties its buffer.
    RefusedLater,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Upsert,
    Delete,
    /// An upsert that also deletes this key, whose other records may lie in another partition.
    MoveFrom(i64),
    Truncate,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Record {
    pub(super) table: TableId,
    pub(super) key: i64,
    pub(super) change: Change,
    pub(super) flaw: Flaw,
    /// It rises over all partitions.
    pub(super) time: i64,
    /// The key lies in another partition once the last one has been added.
    pub(super) is_displaced: bool,
}

/// A table's rows: for each key, the time of the record that wrote it.
pub(super) type Rows = BTreeMap<i64, i64>;

#[derive(Default)]
pub(super) struct Stored {
    pub(super) position: Position,
    pub(super) rows: Rows,
    /// How often each record has taken effect.
    pub(super) applied: BTreeMap<RecordId, u32>,
}

pub(super) struct State {
    pub(super) faults: Faults,
    /// Each partition mixes the tables.
    pub(super) log: Vec<Vec<Record>>,
    /// How many records of each partition have arrived. A reader takes a partition with no more for idle.
    pub(super) arrived: Vec<usize>,
    /// Whether some records arrive only while the job runs, and so after later ones of other partitions.
    pub(super) has_late_records: bool,
    /// The other fault that the checks must catch.
    pub(super) hides_times: bool,
    /// By sink and table.
    pub(super) stored: BTreeMap<(usize, TableId), Stored>,
    pub(super) letters: BTreeSet<(String, String, RecordId)>,
    /// The fault that the checks must catch.
    pub(super) moves_position_first: bool,
}

#[derive(Clone)]
pub(super) struct World(pub(super) Arc<Mutex<State>>);

pub(super) fn split(partition: u32) -> Split {
    Split { stream: "log".into(), partition }
}

impl World {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn hazard(&self) -> impl Future<Output = Result<()>> + use<> {
        self.state().faults.hazard()
    }
}

#[async_trait]
impl Source for World {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            log: Some(self),
            seekable_log: Some(self),
            can_share_read: Some(|first, second| first.distance(second) < 8),
            ..SourceCapabilities::default()
        }
    }

    async fn end(&self) -> Result<Position> {
        self.hazard().await.map(|()| Position::default())
    }

    fn locate(&self, record: &RecordId) -> String {
        format!("{record:?}")
    }
}

#[async_trait]
impl Log for World {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        self.hazard().await?;
        let start =
            |partition| request.tables.iter().map(|table| table.from.offset(&split(partition)).unwrap_or(0)).min();
        let next = (0..PARTITIONS).map(|partition| start(partition).unwrap_or(0)).collect();
        let tables = request.tables.iter().map(|table| table.id).collect();
        let mut reader = LogReader { world: self.clone(), next, tables, ready: Vec::new() };
        (0..PARTITIONS as usize).for_each(|partition| reader.deliver(&self.state(), partition, 0));
        Ok(Box::new(reader))
    }
}

#[async_trait]
impl SeekableLog for World {
    async fn seek(&self, _: &TableSpec, _: &Position, place: &str) -> Result<Position> {
        self.hazard().await?;
        let time = place.parse::<jiff::Timestamp>().unwrap().as_millisecond();
        let first = |log: &[Record]| Cursor::at(log.partition_point(|record| record.time < time) as u64);
        Ok(Position::new(None, (0..).map(split).zip(self.state().log.iter().map(|log| first(log)))))
    }
}

struct LogReader {
    world: World,
    next: Vec<u64>,
    tables: Vec<TableId>,
    ready: Vec<Event>,
}

#[async_trait]
impl Reader for LogReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        if self.ready.is_empty() {
            self.world.hazard().await?;
            self.fetch();
        }
        match self.ready.pop() {
            Some(event) => Ok(Some(event)),
            None => std::future::pending().await,
        }
    }
}

impl LogReader {
    fn fetch(&mut self) {
        let world = self.world.clone();
        let state = &mut *world.state();
        let unread: Vec<_> = (0..state.log.len())
            .filter(|&partition| self.next[partition] < state.log[partition].len() as u64)
            .collect();
        let Some(partition) = state.faults.random.choice(unread) else { return };
        let end = state.log[partition].len().min(self.next[partition] as usize + state.faults.random.usize(1..8));
        state.arrived[partition] = state.arrived[partition].max(end);
        self.deliver(state, partition, end - self.next[partition] as usize);
    }

    fn deliver(&mut self, state: &State, partition: usize, count: usize) {
        let log = &state.log[partition];
        let start = self.next[partition] as usize;
        let split = split(partition as u32);
        let end = start + count;
        self.next[partition] = end as u64;
        let unread = |(partition, log): (usize, &Vec<Record>)| {
            log[..state.arrived[partition]].get(self.next[partition] as usize).map(|record| record.time)
        };
        let read = state.log.iter().enumerate().filter_map(unread).min().unwrap_or(i64::MAX);
        for &table in &self.tables {
            let records: Vec<_> = (start..end).map(|offset| (offset as u64, log[offset])).collect();
            let records: Vec<_> = records.into_iter().filter(|(_, record)| record.table == table).collect();
            let mut event = Event::new(table, split.clone(), steps(&records, &split), Cursor::at(end as u64));
            let timing = Timing {
                horizon: Horizon { read, settled: read },
                times: records.iter().map(|(offset, record)| (*offset, record.time)).collect(),
                is_displaced: records.iter().any(|(_, record)| record.is_displaced),
                key_forms: None,
                stamps: Arc::new(Times(records)),
            };
            event.order = if state.hides_times { Order::Unknown } else { Order::Timed(Box::new(timing)) };
            self.ready.insert(0, event);
        }
    }
}

#[derive(Debug)]
struct Times(Vec<(u64, Record)>);

impl Stamps for Times {
    fn get(&self, offset: u64) -> (Stamp, Act) {
        (Stamp::at(self.0.iter().find(|(other, _)| *other == offset).unwrap().1.time), Act::Other)
    }

    fn size_bytes(&self) -> usize {
        0
    }
}

fn steps(records: &[(u64, Record)], split: &Split) -> Vec<Step> {
    let has_rows = |(_, record): &(u64, Record)| record.flaw != Flaw::Undecodable && record.change != Change::Truncate;
    let step = |run: &[(u64, Record)]| match run[0] {
        (offset, Record { flaw: Flaw::Undecodable, .. }) => Step::Bad { offset, cause: "undecodable".into() },
        (offset, Record { change: Change::Truncate, .. }) => Step::Table { offset, change: TableChange::Truncated },
        _ => {
            let rows = run.iter().flat_map(|&(offset, Record { key, change, .. })| match change {
                Change::MoveFrom(former) => vec![(offset, key, Op::Upsert), (offset, former, Op::Delete)],
                Change::Delete => vec![(offset, key, Op::Delete)],
                _ => vec![(offset, key, Op::Upsert)],
            });
            let (offsets, keys, ops): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
            let keys: ArrayRef = Arc::new(Int64Array::from(keys));
            Step::Rows(ChangeBatch {
                rows: RecordBatch::try_from_iter([("id", keys)]).unwrap(),
                ops,
                unchanged: Vec::new(),
                moved: Vec::new(),
                new_keys: Default::default(),
                facts: Default::default(),
                split: split.clone(),
                offsets: offsets.into(),
            })
        }
    };
    records.chunk_by(|a, b| has_rows(a) && has_rows(b)).map(step).collect()
}

#[async_trait]
impl DeadLetterStore for World {
    fn target(&self) -> String {
        "memory".into()
    }

    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn append(&self, letters: &[DeadLetter]) -> Result<()> {
        self.hazard().await?;
        self.state().letters.extend(letters.iter().map(|l| (l.sink.clone(), l.table.clone(), l.record.clone())));
        self.hazard().await
    }

    async fn read(&self, _: &mut (dyn FnMut(DeadLetter) -> Result<()> + Send)) -> Result<()> {
        Err(Error::failed("the engine never reads letters"))
    }
}

/// Both a sink and its writer.
#[derive(Clone)]
pub(super) struct FlakySink {
    pub(super) world: World,
    pub(super) lane: (usize, TableId),
    pub(super) is_atomic: bool,
    pub(super) buffer: Vec<(RecordId, i64, Op)>,
}

impl FlakySink {
    fn flaw(&self, record: &RecordId) -> Flaw {
        let flaw = self.world.state().log[record.split.partition as usize][record.offset as usize].flaw;
        if self.lane.0 == 0 { flaw } else { Flaw::None }
    }

    fn check_buffer(&self) -> Result<()> {
        let refused = self.buffer.iter().find(|(record, ..)| self.flaw(record) == Flaw::RefusedLater);
        refused.map_or(Ok(()), |(record, ..)| Err(Error::bad_record(record.clone(), "refused later")))
    }

    fn apply(&mut self, count: usize) {
        let State { stored, log, .. } = &mut *self.world.state();
        let stored = stored.entry(self.lane).or_default();
        for (id, key, op) in self.buffer.drain(..count) {
            let record = log[id.split.partition as usize][id.offset as usize];
            match op {
                Op::Delete if key == ALL_KEYS => stored.rows.clear(),
                Op::Delete => drop(stored.rows.remove(&key)),
                _ => drop(stored.rows.insert(key, record.time)),
            }
            *stored.applied.entry(id).or_default() += u32::from(key == record.key || key == ALL_KEYS);
        }
    }

    /// In two parts, so that a fault can leave half.
    async fn flush(&mut self) -> Result<()> {
        self.check_buffer()?;
        for count in [self.buffer.len() / 2, self.buffer.len().div_ceil(2)] {
            self.world.hazard().await?;
            self.apply(count);
        }
        Ok(())
    }

    fn store(&self, position: &Position) {
        self.world.state().stored.entry(self.lane).or_default().position = position.clone();
    }
}

#[async_trait]
impl Sink for FlakySink {
    fn target(&self) -> String {
        format!("{:?}", self.lane)
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy {
            interval: Some(Duration::from_millis(300)),
            rows: Some(9),
            all_or_nothing: false,
            is_atomic: self.is_atomic,
        }
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.world.state().stored.entry(self.lane).or_default().position.clone())
    }

    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        self.world.hazard().await?;
        Ok(Opened {
            writer: Box::new(self.clone()),
            position: Durable::recovered(self.position().await?),
            schema: None,
            table_id: None,
        })
    }

    async fn create(&self, _: &OpenContext) -> Result<bool> {
        Ok(false)
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        Err(Error::failed("the checks look at the world itself"))
    }
}

#[async_trait]
impl Writer for FlakySink {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.world.hazard().await?;
        if let Some(row) = (0..batch.len()).find(|&row| self.flaw(&batch.record(row)) == Flaw::RefusedAtOnce) {
            return Err(batch.refuse(row, "refused at once"));
        }
        let keys = batch.rows.column(0).as_primitive::<Int64Type>();
        self.buffer.extend((0..batch.len()).map(|row| (batch.record(row), keys.value(row), batch.ops[row])));
        Ok(())
    }

    async fn alter(&mut self, change: &TableChange) -> Result<bool> {
        assert!(matches!(change, TableChange::Truncated));
        self.world.hazard().await?;
        // A table has one truncate at most.
        let state = self.world.state();
        let is_ours = |record: &Record| record.table == self.lane.1 && record.change == Change::Truncate;
        let places =
            (0..).zip(&state.log).find_map(|(partition, log)| Some((partition, log.iter().position(is_ours)?)));
        let (partition, offset) = places.unwrap();
        self.buffer.push((RecordId { split: split(partition), offset: offset as u64 }, ALL_KEYS, Op::Delete));
        Ok(true)
    }

    fn buffered_bytes(&self) -> usize {
        if self.is_atomic { 0 } else { self.buffer.len() * 500 }
    }

    async fn spill(&mut self) -> Result<()> {
        self.flush().await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        if self.world.state().moves_position_first {
            self.store(position.position());
        }
        if !self.is_atomic {
            self.flush().await?;
        }
        self.check_buffer()?;
        self.world.hazard().await?;
        self.apply(self.buffer.len());
        self.store(position.position());
        // The commit may hold although its reply is lost.
        self.world.hazard().await.map(|()| position.confirm())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
