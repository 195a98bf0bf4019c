//! A source that forgets what is acknowledged, a disk that tears writes, and sinks that remember all they were given.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anabranch_api::*;
use anabranch_storage::{Segment, SegmentStore};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
use async_trait::async_trait;
use tokio::time::sleep;

use super::harness::Faults;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Change {
    pub(super) table: TableId,
    pub(super) key: i64,
    /// No two changes have the same one.
    pub(super) value: i64,
    pub(super) op: Op,
}

pub(super) type Rows = BTreeMap<i64, i64>;

/// The table after these changes.
pub(super) fn rows_after(changes: &[Change], table: TableId) -> Rows {
    let last: BTreeMap<_, _> = changes.iter().filter(|it| it.table == table).map(|it| (it.key, it)).collect();
    last.values().filter(|change| change.op == Op::Upsert).map(|change| (change.key, change.value)).collect()
}

#[derive(Default)]
pub(super) struct File {
    pub(super) bytes: Vec<u8>,
    pub(super) synced: usize,
}

#[derive(Default)]
pub(super) struct Committed {
    pub(super) position: Position,
    pub(super) changes: Vec<Change>,
}

/// What is wrong with the first sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stall {
    /// Every attempt to open it or to commit is an outage.
    IsDown,
    NeverCommits,
    Fails,
}

pub(super) struct State {
    pub(super) faults: Faults,
    /// All that the database will ever do.
    pub(super) changes: Vec<Change>,
    /// How many of those it has done.
    pub(super) made: usize,
    /// How many of those the slot has forgotten.
    pub(super) acknowledged: usize,
    pub(super) has_snapshot: bool,
    pub(super) files: BTreeMap<u64, File>,
    pub(super) can_append: bool,
    /// The fault that the checks must catch, since the acknowledgement then comes before the sync.
    pub(super) skips_syncs: bool,
    /// By sink and table.
    pub(super) committed: BTreeMap<(usize, TableId), Committed>,
    pub(super) stall: Option<Stall>,
}

/// The source and the disk, whose contents outlive a crash.
#[derive(Clone)]
pub(super) struct Slot(pub(super) Arc<Mutex<State>>);

impl Slot {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub(super) fn hazard(&self) -> impl Future<Output = Result<()>> + use<> {
        self.state().faults.hazard()
    }

    /// Of what was not synced, any part may be missing, and any part of the rest may be zeros.
    pub(super) fn cut_power(&self) {
        let State { files, faults: Faults { random, .. }, .. } = &mut *self.state();
        for File { bytes, synced } in files.values_mut() {
            bytes.truncate(random.usize(*synced..=bytes.len()).max(if random.bool() { bytes.len() } else { 0 }));
            let start = random.usize(*synced..=bytes.len());
            let end = random.usize(start..=bytes.len());
            bytes[start..end].fill(0);
            *synced = bytes.len();
        }
    }

    fn sync(&self, first: u64) {
        let State { files, skips_syncs, .. } = &mut *self.state();
        if let Some(file) = files.get_mut(&first).filter(|_| !*skips_syncs) {
            file.synced = file.bytes.len();
        }
    }
}

fn batch(rows: impl Iterator<Item = (i64, i64)>) -> RecordBatch {
    let (keys, values): (Vec<_>, Vec<_>) = rows.unzip();
    let column = |values| Arc::new(Int64Array::from(values)) as ArrayRef;
    RecordBatch::try_from_iter_with_nullable([("id", column(keys), true), ("value", column(values), true)]).unwrap()
}

#[async_trait]
impl Source for Slot {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        let snapshot = self.state().has_snapshot.then_some(self as &dyn Snapshot);
        SourceCapabilities { snapshot, read_once_log: Some(self), ..SourceCapabilities::default() }
    }

    async fn end(&self) -> Result<Position> {
        self.hazard().await.map(|()| Position::default())
    }

    fn locate(&self, record: &RecordId) -> String {
        format!("{record:?}")
    }
}

/// A token is the number of changes before it.
#[async_trait]
impl ReadOnceLog for Slot {
    async fn open(&self, request: StreamRequest) -> Result<Box<dyn EntryStream>> {
        self.hazard().await?;
        let State { acknowledged, made, .. } = *self.state();
        let next = request.after.map_or(acknowledged, |token| token.parse().unwrap());
        if next < acknowledged {
            return Err(Error::failed("the slot has forgotten changes that the journal lacks"));
        }
        let until = if request.is_bounded { made } else { usize::MAX };
        Ok(Box::new(Changes { slot: self.clone(), next, until, tables: request.tables.len() }))
    }

    async fn acknowledge(&self, token: &str) -> Result<()> {
        self.hazard().await?;
        self.state().acknowledged = token.parse().unwrap();
        self.hazard().await
    }
}

struct Changes {
    slot: Slot,
    next: usize,
    until: usize,
    /// The changes of further tables are passed over.
    tables: usize,
}

#[async_trait]
impl EntryStream for Changes {
    async fn next(&mut self) -> Result<Option<Entry>> {
        if self.next == self.until {
            return Ok(None);
        }
        while self.slot.state().made == self.next {
            sleep(Duration::from_millis(100)).await;
        }
        self.slot.hazard().await?;
        let State { changes, made, faults, .. } = &mut *self.slot.state();
        let end = (self.next + faults.random.usize(..5)).min(*made).min(self.until);
        let mut entry = Entry::default();
        for run in changes[self.next..end].chunk_by(|a, b| a.table == b.table).filter(|run| run[0].table < self.tables)
        {
            let rows = batch(run.iter().map(|change| (change.key, change.value)));
            entry.push_rows(run[0].table, rows, run.iter().map(|change| change.op).collect());
        }
        self.next = end;
        Ok(Some(entry))
    }

    fn resume_token(&self) -> String {
        self.next.to_string()
    }
}

#[async_trait]
impl Snapshot for Slot {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        self.hazard().await?;
        Ok(Box::new(Scan { slot: self.clone(), tables: request.tables.iter().map(|table| table.id).collect() }))
    }
}

/// Gives each table in one event, as of the moment when it comes to that table.
struct Scan {
    slot: Slot,
    tables: Vec<TableId>,
}

#[async_trait]
impl Reader for Scan {
    async fn next(&mut self) -> Result<Option<Event>> {
        let Some(table) = self.tables.pop() else { return Ok(None) };
        self.slot.hazard().await?;
        let state = self.slot.state();
        let rows = batch(rows_after(&state.changes[..state.made], table).into_iter());
        let split = Split { stream: "snapshot".into(), partition: 0 };
        let batch = ChangeBatch {
            ops: vec![Op::Upsert; rows.num_rows()],
            unchanged: Vec::new(),
            moved: Vec::new(),
            new_keys: Default::default(),
            facts: Default::default(),
            split: split.clone(),
            offsets: vec![0; rows.num_rows()].into(),
            rows,
        };
        Ok(Some(Event { ends_snapshot: true, ..Event::new(table, split, vec![Step::Rows(batch)], Cursor::at(1)) }))
    }
}

#[async_trait]
impl SegmentStore for Slot {
    fn path(&self, first: u64) -> String {
        format!("<{first}>")
    }

    fn can_append(&self) -> bool {
        self.state().can_append
    }

    async fn list(&self) -> Result<Vec<Segment>> {
        self.hazard().await?;
        Ok(self.state().files.iter().map(|(&first, file)| Segment { first, bytes: file.bytes.len() as u64 }).collect())
    }

    async fn read(&self, first: u64, range: Range<u64>) -> Result<Vec<u8>> {
        self.hazard().await?;
        let state = self.state();
        let bytes = state.files.get(&first).and_then(|file| file.bytes.get(range.start as usize..range.end as usize));
        bytes.map(<[u8]>::to_vec).ok_or_else(|| Error::unavailable("the file is missing or shorter than it was"))
    }

    async fn create(&self, first: u64, bytes: Vec<u8>) -> Result<()> {
        self.hazard().await?;
        let replaced = self.state().files.insert(first, File { synced: bytes.len(), bytes });
        assert!(replaced.is_none(), "segment {first} was created twice");
        self.hazard().await
    }

    async fn append(&self, segment: Segment, bytes: Vec<u8>) -> Result<()> {
        assert_eq!(self.state().files[&segment.first].bytes.len() as u64, segment.bytes);
        let torn_at = self.state().faults.random.usize(..bytes.len());
        for part in [&bytes[..torn_at], &bytes[torn_at..]] {
            self.hazard().await?;
            self.state().files.get_mut(&segment.first).unwrap().bytes.extend(part);
        }
        self.hazard().await?;
        self.sync(segment.first);
        self.hazard().await
    }

    async fn take_over(&self, first: u64, _: Vec<u8>) -> Result<()> {
        self.hazard().await.map(|()| self.sync(first))
    }

    async fn delete(&self, first: u64) -> Result<()> {
        self.hazard().await?;
        self.state().files.remove(&first);
        self.hazard().await
    }
}

/// Both a sink and its writer. It commits its changes and its position at once.
#[derive(Clone)]
pub(super) struct Ledger {
    pub(super) slot: Slot,
    pub(super) lane: (usize, TableId),
    pub(super) buffer: Vec<Change>,
}

impl Ledger {
    fn stall(&self) -> Option<Stall> {
        self.slot.state().stall.filter(|_| self.lane.0 == 0)
    }

    fn rows(&self) -> RecordBatch {
        batch(rows_after(&self.slot.state().committed.entry(self.lane).or_default().changes, self.lane.1).into_iter())
    }
}

#[async_trait]
impl Sink for Ledger {
    fn target(&self) -> String {
        format!("{:?}", self.lane)
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy { is_atomic: true, ..CommitPolicy::every(Duration::from_millis(300)) }
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.slot.state().committed.entry(self.lane).or_default().position.clone())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        if self.stall() == Some(Stall::IsDown) {
            return Err(Error::unavailable("the sink is down"));
        }
        self.slot.hazard().await?;
        Ok(Opened::new(self.clone(), self.position().await?, Some(self.rows().schema())))
    }

    async fn create(&self, _: &OpenContext) -> Result<bool> {
        Ok(false)
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        let (sender, rows) = tokio::sync::mpsc::channel(1);
        sender.try_send(Ok(self.rows())).unwrap();
        Ok(rows)
    }
}

#[async_trait]
impl Writer for Ledger {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        // The deletes of a resync have only the key.
        let cell =
            |name, row| batch.rows.column_by_name(name).map_or(0, |it| it.as_primitive::<Int64Type>().value(row));
        let change =
            |row| Change { table: self.lane.1, key: cell("id", row), value: cell("value", row), op: batch.ops[row] };
        self.buffer.extend((0..batch.len()).map(change));
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        while self.stall() == Some(Stall::NeverCommits) {
            sleep(Duration::from_secs(1)).await;
        }
        match self.stall() {
            Some(Stall::Fails) => return Err(Error::failed("the sink refuses the commit")),
            Some(_) => return Err(Error::unavailable("the sink is down")),
            None => self.slot.hazard().await?,
        }
        {
            let mut state = self.slot.state();
            let committed = state.committed.entry(self.lane).or_default();
            committed.changes.append(&mut self.buffer);
            committed.position = position.position().clone();
        }
        self.slot.hazard().await.map(|()| position.confirm())
    }
}
