//! The writer against a model, on a paused clock, with a stand-in for HBase that injects faults.

mod buffering;
mod crashes;
mod fake;
mod formats;
mod workers;

use std::sync::{
    Arc,
    atomic::{AtomicI64, Ordering},
};

use anabranch_core::{
    Buffered, ChangeBatch, Cursor, FilePath, Location, Op, OpenContext, Opened, Position, Sink, SinkContext,
    SourceKind, Split, TableSpec, Unchanged,
};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::Instant;

use self::fake::FakeHBase;
use crate::{HBaseConfig, settings::Settings, sink::HBaseSink};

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
}

struct Rig {
    sink: HBaseSink,
    hbase: Arc<FakeHBase>,
    /// Added to the wall clock, which otherwise follows the paused one.
    clock_step_ms: Arc<AtomicI64>,
    state: TempDir,
}

impl Rig {
    fn new(seed: u64, settings: Value) -> Self {
        Self::for_table(TableSpec::new("t", &["id"]), seed, settings)
    }

    fn for_table(table: TableSpec, seed: u64, mut settings: Value) -> Self {
        let (state, hbase, clock_step_ms) =
            (TempDir::new().unwrap(), Arc::new(FakeHBase::new(seed)), Arc::<AtomicI64>::default());
        let base = json!({"table-name": "t", "zookeeper.quorum": "unused", "family": "d", "create-table": true});
        settings.as_object_mut().unwrap().extend(base.as_object().unwrap().clone());
        let config: HBaseConfig = serde_json::from_value(settings).unwrap();
        let (table, folder) = (Arc::new(table), Location::parse(&FilePath(state.path().into())).unwrap());
        let job = SinkContext {
            lease_term: anabranch_core::DEFAULT_LEASE_TERM,
            table: &table,
            source_kind: SourceKind::ChangeStream,
            key_is_pending: false,
            state: Some(&folder),
        };
        let settings = Settings::check(config, &job, &mut Vec::new()).unwrap();
        let (began, step) = (Instant::now(), clock_step_ms.clone());
        let now_ms = move || 1_767_225_600_000 + began.elapsed().as_millis() as i64 + step.load(Ordering::Relaxed);
        Self { sink: HBaseSink::new(settings, hbase.clone(), Arc::new(now_ms)), hbase, clock_step_ms, state }
    }

    async fn open(&self) -> Opened {
        self.sink.open(&OpenContext::new(1 << 20, false)).await.unwrap()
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
    let text =
        |index: usize| Arc::new(StringArray::from_iter(changes.iter().map(|it| it.values[index].clone()))) as ArrayRef;
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(changes.iter().map(|change| change.id)));
    let marks = Unchanged { column: 2, rows: changes.iter().map(|change| change.is_unchanged).collect() };
    ChangeBatch {
        rows: RecordBatch::try_from_iter([("id", ids), ("a", text(0)), ("b", text(1))]).unwrap(),
        ops: changes.iter().map(|change| change.op).collect(),
        unchanged: Vec::from_iter(changes.iter().any(|change| change.is_unchanged).then_some(marks)),
        moved: (0..changes.len()).filter(|&row| changes[row].op == Op::Delete).collect(),
        split: split(),
        offsets: (0..changes.len() as u64).collect(),
    }
}
