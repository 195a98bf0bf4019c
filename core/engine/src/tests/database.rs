//! A database with transactions, a log that leaves long values out, and a snapshot in chunks.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anabranch_api::{dead_letters::*, *};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use async_trait::async_trait;
use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::sleep;

use super::slot::Slot;

pub(super) const TABLES: usize = 2;
const ROWS_PER_CHUNK: usize = 3;
/// It makes a text large enough for the engine to keep it where a later change may leave it out.
const PADDING_BYTES: usize = 300;

/// By key: a number that every change sets, and that of the change which set the long text.
pub(super) type Rows = BTreeMap<i64, (i64, i64)>;

#[derive(Debug, Clone, Copy)]
pub(super) enum Act {
    Put(i64),
    /// It leaves the text out, as a move does.
    Touch(i64),
    Move {
        from: i64,
        to: i64,
    },
    Delete(i64),
    Truncate,
    /// Changes every row without a record. Unless it keeps the keys, it also deletes the first row.
    Rewrite {
        keeps_keys: bool,
    },
}

struct Logged {
    table: TableId,
    act: Act,
    ends_transaction: bool,
}

#[derive(Default)]
pub(super) struct State {
    log: Vec<Logged>,
    pub(super) tables: [Rows; TABLES],
    /// Each table after each transaction.
    pub(super) history: [Vec<Rows>; TABLES],
    pub(super) acknowledged: usize,
    /// Streams send nothing from this token on.
    pub(super) withheld_from: Option<usize>,
    /// The next call of a stream fails as an outage.
    pub(super) drops_stream: bool,
    pub(super) chunk_time: Duration,
    pub(super) most_acts_per_entry: usize,
    /// The fault that the checks must catch.
    pub(super) hides_lookup: bool,
    pub(super) snapshots: [usize; TABLES],
    pub(super) lookups: usize,
    pub(super) previews: usize,
    pub(super) letters: Vec<DeadLetter>,
    /// A stream holds a clone.
    readers: Arc<()>,
}

impl State {
    pub(super) fn end(&self) -> usize {
        self.log.len()
    }

    /// One transaction.
    pub(super) fn commit(&mut self, acts: impl IntoIterator<Item = (TableId, Act)>) {
        acts.into_iter().for_each(|(table, act)| self.apply(table, act));
        self.end_transaction();
    }

    pub(super) fn commit_at_random(&mut self, random: &mut Rng, keys: i64, length: usize) {
        for _ in 0..length {
            let table = random.usize(..TABLES);
            let [key, other] = [(); 2].map(|()| random.i64(0..keys));
            let has = |key| self.tables[table].contains_key(&key);
            let act = match random.u8(..8) {
                _ if !has(key) => Act::Put(key),
                0 => Act::Put(key),
                1 | 2 => Act::Delete(key),
                3..=5 if !has(other) => Act::Move { from: key, to: other },
                _ => Act::Touch(key),
            };
            self.apply(table, act);
        }
        self.end_transaction();
    }

    fn apply(&mut self, table: TableId, act: Act) {
        let number = self.log.len() as i64;
        let rows = &mut self.tables[table];
        match act {
            Act::Put(key) => drop(rows.insert(key, (number, number))),
            Act::Touch(key) => rows.get_mut(&key).unwrap().0 = number,
            Act::Move { from, to } => {
                let (_, text) = rows.remove(&from).unwrap();
                rows.insert(to, (number, text));
            }
            Act::Delete(key) => drop(rows.remove(&key)),
            Act::Truncate => rows.clear(),
            Act::Rewrite { keeps_keys } => {
                rows.values_mut().for_each(|row| *row = (number, number));
                if !keeps_keys {
                    rows.pop_first();
                }
            }
        }
        self.log.push(Logged { table, act, ends_transaction: false });
    }

    fn end_transaction(&mut self) {
        self.log.last_mut().unwrap().ends_transaction = true;
        self.history.iter_mut().zip(&self.tables).for_each(|(history, rows)| history.push(rows.clone()));
    }

    /// It counts the table's rewrites before a token.
    fn note(&self, table: TableId, token: usize) -> String {
        let is_rewrite = |it: &&Logged| it.table == table && matches!(it.act, Act::Rewrite { .. });
        self.log[..token].iter().filter(is_rewrite).count().to_string()
    }
}

/// The slot only serves as the disk, and injects the faults.
#[derive(Clone)]
pub(super) struct Database {
    pub(super) slot: Slot,
    pub(super) state: Arc<Mutex<State>>,
}

impl Database {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

pub(super) fn batch(rows: impl IntoIterator<Item = (i64, Option<i64>, Option<i64>)>) -> RecordBatch {
    let (keys, values, texts): (Vec<_>, Vec<_>, Vec<_>) = rows.into_iter().collect();
    let texts = texts.into_iter().map(|number| number.map(|number| format!("{number} {}", "x".repeat(PADDING_BYTES))));
    let columns: [(_, ArrayRef, _); 3] = [
        ("id", Arc::new(Int64Array::from(keys)), true),
        ("value", Arc::new(Int64Array::from(values)), true),
        ("text", Arc::new(StringArray::from_iter(texts)), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn snapshot_split() -> Split {
    Split { stream: "snapshot".into(), partition: 0 }
}

fn whole_rows<'a>(rows: impl Iterator<Item = (&'a i64, &'a (i64, i64))>, offset: u64) -> Vec<Step> {
    let rows = batch(rows.map(|(&key, &(value, text))| (key, Some(value), Some(text))));
    let count = rows.num_rows();
    let batch = ChangeBatch::new(rows, vec![Op::Upsert; count], snapshot_split(), vec![offset; count].into());
    Vec::from_iter((count > 0).then_some(Step::Rows(batch)))
}

/// `acts` have their places in the log.
fn changes(acts: &[(usize, Act)]) -> ChangeBatch {
    let rows = acts.iter().flat_map(|&(place, act)| {
        let number = Some(place as i64);
        let rows = match act {
            Act::Put(key) => vec![(Op::Upsert, (key, number, number))],
            Act::Touch(key) => vec![(Op::Upsert, (key, number, None))],
            Act::Move { from, to } => {
                vec![
                    (Op::Upsert, (to, number, None)),
                    (Op::FormerKey, (from, None, None)),
                    (Op::Delete, (from, None, None)),
                ]
            }
            Act::Delete(key) => vec![(Op::Delete, (key, None, None))],
            Act::Truncate | Act::Rewrite { .. } => Vec::new(),
        };
        rows.into_iter().map(move |(op, row)| (place as u64, op, row))
    });
    let (offsets, ops, rows): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
    let all = || 0..ops.len();
    let mut changes = ChangeBatch::new(batch(rows.clone()), ops.clone(), Split::default(), offsets.into());
    let is_left_out = |row: usize| ops[row] == Op::Upsert && rows[row].2.is_none();
    changes
        .unchanged
        .extend(all().any(is_left_out).then(|| Unchanged { column: 2, rows: all().map(is_left_out).collect() }));
    changes.moved = all().filter(|&row| ops[row] == Op::FormerKey).map(|row| row + 1).collect();
    let handles = all().map(|row| (ops.get(row + 1) == Some(&Op::FormerKey)).then(|| rows[row].0.to_string()));
    changes.facts.set(Facts::ROW_HANDLE, Arc::new(StringArray::from_iter(handles)));
    changes
}

fn rewritten(keeps_keys: bool) -> Step {
    Step::Table { offset: 0, change: TableChange::Rewritten { cause: "it was rewritten".into(), keeps_keys } }
}

fn id_of(table: &TableSpec) -> TableId {
    table.name.parse().unwrap()
}

#[async_trait]
impl Source for Database {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        let row_lookup = (!self.state().hides_lookup).then_some(self as &dyn RowLookup);
        SourceCapabilities { snapshot: Some(self), read_once_log: Some(self), row_lookup, ..Default::default() }
    }

    async fn end(&self) -> Result<Position> {
        self.slot.hazard().await.map(|()| Position::default())
    }

    fn locate(&self, record: &RecordId) -> String {
        format!("{record:?}")
    }
}

/// A token is the number of acts before it.
#[async_trait]
impl ReadOnceLog for Database {
    async fn open(&self, request: StreamRequest) -> Result<Box<dyn EntryStream>> {
        self.slot.hazard().await?;
        let mut state = self.state();
        if Arc::strong_count(&state.readers) > 1 {
            return Err(Error::unavailable("the slot is in use"));
        }
        let next = request.after.map_or(state.end(), |token| token.parse().unwrap());
        let has_gap = next < state.acknowledged;
        if has_gap && !request.accepts_gap {
            return Err(Error::failed("the slot has forgotten changes that the journal lacks"));
        }
        let tables = Vec::from_iter(request.tables.iter().map(|table| id_of(table)));
        for (&table, note) in tables.iter().zip(&request.notes) {
            assert!(note.as_ref().is_none_or(|note| *note == state.note(table, next)), "a note does not fit the token");
        }
        state.previews += usize::from(request.is_preview);
        Ok(Box::new(Stream {
            database: self.clone(),
            next,
            until: request.is_bounded.then(|| state.end()),
            tables,
            has_gap,
            lacks_notes: request.notes.contains(&None),
            _reader: state.readers.clone(),
        }))
    }

    async fn acknowledge(&self, token: &str) -> Result<()> {
        self.slot.hazard().await?;
        let mut state = self.state();
        state.acknowledged = state.acknowledged.max(token.parse().unwrap());
        Ok(())
    }

    async fn present_end(&self) -> Result<Option<String>> {
        self.slot.hazard().await.map(|()| Some(self.state().end().to_string()))
    }

    fn has_reached(&self, token: &str, end: &str) -> bool {
        token.parse::<usize>().unwrap() >= end.parse().unwrap()
    }
}

struct Stream {
    database: Database,
    next: usize,
    until: Option<usize>,
    tables: Vec<TableId>,
    has_gap: bool,
    lacks_notes: bool,
    _reader: Arc<()>,
}

impl Stream {
    fn sendable(&self, state: &State) -> usize {
        self.until.unwrap_or(state.end()).min(state.withheld_from.unwrap_or(usize::MAX))
    }

    fn is_idle(&self) -> bool {
        let state = self.database.state();
        self.next >= self.sendable(&state) && !self.lacks_notes && !self.has_gap && !state.drops_stream
    }
}

#[async_trait]
impl EntryStream for Stream {
    async fn next(&mut self) -> Result<Option<Entry>> {
        while self.is_idle() {
            if self.until.is_some_and(|until| self.next >= until) {
                return Ok(None);
            }
            sleep(Duration::from_millis(50)).await;
        }
        self.database.slot.hazard().await?;
        let most = self.database.state().most_acts_per_entry;
        let length = self.database.slot.state().faults.random.usize(most / 3..=most);
        let mut state = self.database.state();
        if std::mem::take(&mut state.drops_stream) {
            return Err(Error::unavailable("the connection is lost"));
        }
        let mut entry = Entry { made_at: Some(Timestamp::now() - Duration::from_secs(3600)), ..Entry::default() };
        if std::mem::take(&mut self.has_gap) {
            entry.steps.extend((0..self.tables.len()).map(|id| (id, rewritten(false))));
            self.next = state.acknowledged;
        } else if !std::mem::take(&mut self.lacks_notes) {
            let most = self.next..(self.next + length).min(self.sendable(&state));
            let end = most.clone().rfind(|&place| state.log[place].ends_transaction).map_or(most.end, |last| last + 1);
            for (id, &table) in self.tables.iter().enumerate() {
                let own = (self.next..end).filter(|&place| state.log[place].table == table);
                let acts = Vec::from_iter(own.map(|place| (place, state.log[place].act)));
                for run in acts.split_inclusive(|(_, act)| matches!(act, Act::Truncate | Act::Rewrite { .. })) {
                    entry.steps.push((id, Step::Rows(changes(run))));
                    entry.steps.extend(match run.last() {
                        Some(&(_, Act::Rewrite { keeps_keys })) => Some((id, rewritten(keeps_keys))),
                        Some((_, Act::Truncate)) => {
                            Some((id, Step::Table { offset: 0, change: TableChange::Truncated }))
                        }
                        _ => None,
                    });
                }
            }
            self.next = end;
        }
        entry.is_within_transaction = state.log[..self.next].last().is_some_and(|last| !last.ends_transaction);
        entry.notes.extend(self.tables.iter().map(|&table| state.note(table, self.next)).enumerate());
        Ok(Some(entry))
    }

    fn resume_token(&self) -> String {
        self.next.to_string()
    }
}

#[async_trait]
impl Snapshot for Database {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        self.slot.hazard().await?;
        let start = |table: &TableRead| (table.id, table.from.offset(&snapshot_split()).unwrap_or(0));
        let rest = Vec::from_iter(request.tables.iter().rev().map(start));
        Ok(Box::new(Chunks { database: self.clone(), rest }))
    }
}

/// Reads one table after another, and each chunk as of its own moment. An offset is the next key.
struct Chunks {
    database: Database,
    rest: Vec<(TableId, u64)>,
}

#[async_trait]
impl Reader for Chunks {
    async fn next(&mut self) -> Result<Option<Event>> {
        let Some((table, start)) = self.rest.pop() else { return Ok(None) };
        let time = self.database.state().chunk_time;
        sleep(time).await;
        self.database.slot.hazard().await?;
        let mut state = self.database.state();
        state.snapshots[table] += usize::from(start == 0);
        let rows = state.tables[table].range(start as i64..).take(ROWS_PER_CHUNK);
        let ends_snapshot = rows.clone().count() < ROWS_PER_CHUNK;
        let end = rows.clone().last().map_or(start, |(&key, _)| key as u64) + 1;
        self.rest.extend((!ends_snapshot).then_some((table, end)));
        Ok(Some(Event {
            ends_snapshot,
            ..Event::new(table, snapshot_split(), whole_rows(rows, start), Cursor::at(end))
        }))
    }
}

#[async_trait]
impl RowLookup for Database {
    async fn present_rows(&self, table: &TableSpec, handles: &[&str]) -> Result<Vec<Step>> {
        self.slot.hazard().await?;
        let mut state = self.state();
        state.lookups += 1;
        let rows = state.tables[id_of(table)].iter().filter(|(key, _)| handles.contains(&key.to_string().as_str()));
        Ok(whole_rows(rows, 0))
    }
}

#[async_trait]
impl DeadLetterStore for Database {
    fn target(&self) -> String {
        "memory".into()
    }

    async fn probe(&self) -> Result<()> {
        Ok(())
    }

    async fn append(&self, letters: &[DeadLetter]) -> Result<()> {
        self.state().letters.extend_from_slice(letters);
        Ok(())
    }

    async fn read(&self, visit: &mut (dyn FnMut(DeadLetter) -> Result<()> + Send)) -> Result<()> {
        self.state().letters.iter().cloned().try_for_each(visit)
    }
}
