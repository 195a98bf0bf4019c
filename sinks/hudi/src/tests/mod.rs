//! Tests that reach below the sink, to inject faults and to watch requests.

mod bounds;
mod buffer;
mod key_changes;
mod key_index;
mod late_changes;
mod model;
mod object_store;
mod other_writers;
mod workers;

use std::sync::{Arc, LazyLock};

use anabranch_api::{
    ChangeBatch, Cursor, DEFAULT_LEASE_TERM, LeaseTerm, Maintenance, Op, OpenContext, Position, Result, SinkContext,
    SourceKind, Split, TableSpec, Unchanged,
};
use anabranch_client_hudi::table::{Table, read};
use anabranch_storage::{Observer, Storage};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, cast::AsArray, types::Int64Type};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{compact, settings::Settings, table::open_table, write::TableWriter};

const COMPACT: Maintenance =
    Maintenance { delegate: false, dry_run: false, catches_up: false, adopts: false, memory_bytes: 1 << 20 };

static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    id: i64,
    day: String,
    rank: i64,
    /// In a change, `None` leaves it unchanged.
    text: Option<String>,
}

struct Fixture {
    folder: TempDir,
    config: Value,
    /// Takes the place of the folder.
    bucket: Option<Storage>,
    lease_term: LeaseTerm,
}

impl Fixture {
    fn new(config: Value) -> Self {
        // In memory if possible, since the tests sync thousands of files.
        Self {
            folder: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(),
            config,
            bucket: None,
            lease_term: DEFAULT_LEASE_TERM,
        }
    }

    fn in_bucket(name: &str, config: Value) -> Self {
        Self { bucket: Some(Storage::in_memory(name)), ..Self::new(config) }
    }

    /// The same objects, in a bucket of another name.
    fn seen_as(&self, name: &str) -> Self {
        Self { bucket: self.bucket.as_ref().map(|bucket| bucket.seen_as(name)), ..Self::new(self.config.clone()) }
    }

    fn settings(&self, overrides: Value) -> Arc<Settings> {
        let mut config = json!({"path": self.folder.path()});
        for layer in [&self.config, &overrides] {
            config.as_object_mut().unwrap().extend(layer.as_object().unwrap().clone());
        }
        let table = TableSpec::new("t", &["id"]);
        let job = SinkContext {
            lease_term: self.lease_term,
            table: &Arc::new(table),
            source_kind: SourceKind::ChangeStream,
            key_is_pending: false,
            state: None,
            checkpoint: None,
        };
        Arc::new(Settings::check(serde_json::from_value(config).unwrap(), &job, &mut Vec::new()).unwrap())
    }

    fn storage(&self, observer: Observer) -> Storage {
        let _runtime = RUNTIME.enter();
        self.bucket
            .clone()
            .unwrap_or_else(|| Storage::new(&self.settings(json!({})).location).unwrap())
            .observed_by(observer)
    }

    /// A writer, and the offset at which it resumes.
    fn open(&self, overrides: Value, memory_bytes: usize, observer: Observer) -> Result<(TableWriter, u64)> {
        let context = OpenContext::new(memory_bytes, true);
        let (writer, position, _) = TableWriter::open(self.storage(observer), self.settings(overrides), &context)?;
        Ok((writer, position.offset(&split()).unwrap_or(0)))
    }

    fn table(&self, observer: Observer) -> Result<Table> {
        open_table(self.storage(observer), &self.settings(json!({})))
    }

    fn maintain(&self, observer: Observer) -> Result<()> {
        compact::run(&self.table(observer)?, &self.settings(json!({})), COMPACT).map(drop)
    }

    fn rows(&self, memory_bytes: usize) -> Vec<Row> {
        let mut rows = Vec::new();
        let Ok(table) = self.table(no_faults()) else { return rows };
        read::all_rows(&table, 1, memory_bytes, |batch| {
            let [id, rank] = [0, 2].map(|column| batch.column(column).as_primitive::<Int64Type>());
            let [day, text] = [1, 3].map(|column| batch.column(column).as_string::<i32>());
            rows.extend(text.iter().enumerate().map(|(row, text)| Row {
                id: id.value(row),
                day: day.value(row).into(),
                rank: rank.value(row),
                text: text.map(str::to_owned),
            }));
            Ok(())
        })
        .unwrap();
        rows.sort();
        rows
    }
}

fn no_faults() -> Observer {
    Arc::new(|_, _| Ok(()))
}

fn split() -> Split {
    Split { stream: "s".into(), partition: 0 }
}

fn position(offset: u64) -> Position {
    Position::new(None, [(split(), Cursor::at(offset))])
}

fn batch(changes: &[(Op, Row)]) -> ChangeBatch {
    let rows = || changes.iter().map(|(_, row)| row);
    let columns: [(&str, ArrayRef); 4] = [
        ("id", Arc::new(rows().map(|row| row.id).collect::<Int64Array>())),
        ("day", Arc::new(rows().map(|row| Some(&row.day)).collect::<StringArray>())),
        ("rank", Arc::new(rows().map(|row| row.rank).collect::<Int64Array>())),
        ("text", Arc::new(rows().map(|row| row.text.as_ref()).collect::<StringArray>())),
    ];
    let unchanged = changes.iter().map(|(op, row)| *op == Op::Upsert && row.text.is_none()).collect();
    ChangeBatch {
        rows: RecordBatch::try_from_iter(columns).unwrap(),
        ops: changes.iter().map(|(op, _)| *op).collect(),
        unchanged: vec![Unchanged { column: 3, rows: unchanged }],
        moved: (0..changes.len()).filter(|&row| changes[row].0 == Op::Delete).collect(),
        new_keys: Default::default(),
        facts: Default::default(),
        split: split(),
        offsets: (0..changes.len() as u64).collect(),
    }
}

fn rows(ids: std::ops::Range<i64>, day_of: impl Fn(i64) -> i64, rank: i64) -> Vec<(Op, Row)> {
    ids.map(|id| (Op::Upsert, Row { id, day: format!("day{}", day_of(id)), rank, text: Some(id.to_string()) }))
        .collect()
}
