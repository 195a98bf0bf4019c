//! The writer against a model, on a paused clock, with a stand-in for HBase that injects faults.

mod buffering;
mod clocks;
mod crashes;
mod deleted_values;
mod fake;
mod formats;
mod old_copies;
mod workers;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use anabranch_api::{
    Buffered, ChangeBatch, Cursor, FilePath, Location, Op, OpenContext, Opened, Position, Sink, SinkContext,
    SourceKind, Split, TableSpec, Unchanged,
};
use anabranch_engine::with_completion;
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use self::fake::FakeHBase;
use crate::{HBaseConfig, settings::Settings, sink::HBaseSink};

/// Where the clocks start.
const START_MS: i64 = 1_767_225_600_000;

/// The seeds of a model test. `ANABRANCH_TEST_SEEDS` raises their number.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ANABRANCH_TEST_SEEDS").map_or(30, |count| count.parse().unwrap())
}

/// A change to the table `(id bigint, a string, b string)`.
#[derive(Debug, Clone)]
struct Change {
    op: Op,
    id: i64,
    values: [Option<String>; 2],
    /// `b` is left out.
    is_unchanged: bool,
    /// A delete whose row goes on under another key.
    is_moved: bool,
}

impl Change {
    fn key_only(op: Op, id: i64) -> Self {
        Self { op, id, values: [None, None], is_unchanged: false, is_moved: false }
    }

    /// Without `b`, it is left out.
    fn put(id: i64, a: &str, b: Option<&str>) -> Self {
        Self {
            values: [Some(a.into()), b.map(Into::into)],
            is_unchanged: b.is_none(),
            ..Self::key_only(Op::Upsert, id)
        }
    }

    fn moved_away(id: i64) -> Self {
        Self { is_moved: true, ..Self::key_only(Op::Delete, id) }
    }
}

struct Rig {
    sink: Arc<HBaseSink>,
    key: Vec<String>,
    hbase: Arc<FakeHBase>,
    /// Added to this machine's clock and to the server's, which otherwise follow the paused one.
    clock_step_ms: Arc<AtomicI64>,
    server_step_ms: Arc<AtomicI64>,
    state: TempDir,
}

impl Rig {
    fn new(seed: u64, settings: Value) -> Self {
        Self::for_table(TableSpec::new("t", &["id"]), seed, settings)
    }

    fn for_table(table: TableSpec, seed: u64, mut settings: Value) -> Self {
        let state = TempDir::new().unwrap();
        let base = json!({"table-name": "t", "zookeeper.quorum": "unused", "family": "d", "create-table": true});
        settings.as_object_mut().unwrap().extend(base.as_object().unwrap().clone());
        let config: HBaseConfig = serde_json::from_value(settings).unwrap();
        let table = Arc::new(table);
        let folder = Location::parse(&FilePath(state.path().into())).unwrap();
        let job = SinkContext {
            lease_term: anabranch_api::DEFAULT_LEASE_TERM,
            table: &table,
            source_kind: SourceKind::ChangeStream,
            key_is_pending: false,
            state: Some(&folder),
            checkpoint: Some(&anabranch_storage::checkpoint_file(&folder)),
        };
        let settings = Settings::check(config, &job, &mut Vec::new()).unwrap();
        let began = Instant::now();
        let [clock_step_ms, server_step_ms] = <[Arc<AtomicI64>; 2]>::default();
        let clock = |step: Arc<AtomicI64>| {
            Arc::new(move || START_MS + began.elapsed().as_millis() as i64 + step.load(Ordering::Relaxed))
        };
        let hbase = Arc::new(FakeHBase::new(seed, clock(server_step_ms.clone())));
        let sink = Arc::new(HBaseSink::new(settings, Some(hbase.clone()), clock(clock_step_ms.clone())));
        Self { sink, key: table.key.clone(), hbase, clock_step_ms, server_step_ms, state }
    }

    /// The writer within the engine's stage that completes rows.
    async fn open(&self) -> Opened {
        let context = OpenContext::new(1 << 20, false);
        let folder = Location::parse(&FilePath(self.state.path().into())).unwrap();
        let opened = self.sink.open(&context).await.unwrap();
        let deleted_rows = self.sink.capabilities().deleted_rows;
        with_completion(
            deleted_rows,
            self.sink.clone(),
            opened,
            &context,
            self.key.clone(),
            &Default::default(),
            Some(&folder),
        )
        .await
        .unwrap()
    }
}

fn split() -> Split {
    Split { stream: "s".into(), partition: 0 }
}

fn position(offset: usize) -> Buffered {
    let mut position = Position::default();
    position.advance(&split(), &Cursor::at(offset as u64));
    Buffered::new(position)
}

fn batch(changes: &[Change]) -> ChangeBatch {
    batch_at(changes, 0..changes.len())
}

/// The records from `first` on.
fn batch_of(first: usize, records: &[Vec<Change>]) -> ChangeBatch {
    let offsets = (first..).zip(records).flat_map(|(offset, record)| std::iter::repeat_n(offset, record.len()));
    batch_at(&records.concat(), offsets)
}

fn batch_at(changes: &[Change], offsets: impl Iterator<Item = usize>) -> ChangeBatch {
    let text =
        |index: usize| Arc::new(StringArray::from_iter(changes.iter().map(|it| it.values[index].clone()))) as ArrayRef;
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(changes.iter().map(|change| change.id)));
    let marks = Unchanged { column: 2, rows: changes.iter().map(|change| change.is_unchanged).collect() };
    ChangeBatch {
        rows: RecordBatch::try_from_iter([("id", ids), ("a", text(0)), ("b", text(1))]).unwrap(),
        ops: changes.iter().map(|change| change.op).collect(),
        unchanged: Vec::from_iter(changes.iter().any(|change| change.is_unchanged).then_some(marks)),
        moved: (0..changes.len()).filter(|&row| changes[row].is_moved).collect(),
        new_keys: Default::default(),
        facts: Default::default(),
        split: split(),
        offsets: offsets.map(|offset| offset as u64).collect(),
    }
}
