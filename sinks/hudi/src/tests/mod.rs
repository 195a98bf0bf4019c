//! Tests that reach below the sink, to inject faults and to watch requests.

mod bounds;
mod model;
mod other_writers;
mod vectors;

use std::sync::{Arc, LazyLock};

use anabranch_core::{
    ChangeBatch, Cursor, Op, OpenContext, Position, Result, SinkContext, SourceKind, Split, TableSpec, Unchanged,
    storage::{Observer, Storage},
};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, cast::AsArray, types::Int64Type};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    settings::Settings,
    table::{Table, read},
    write::TableWriter,
};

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
}

impl Fixture {
    fn new(config: Value) -> Self {
        // In memory if possible, since the tests sync thousands of files.
        Self { folder: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(), config }
    }

    fn settings(&self, overrides: Value) -> Arc<Settings> {
        let mut config = json!({"path": self.folder.path()});
        for layer in [&self.config, &overrides] {
            config.as_object_mut().unwrap().extend(layer.as_object().unwrap().clone());
        }
        let table =
            TableSpec { name: "t".into(), key: vec!["id".into()], columns: Default::default(), from: "t".into() };
        let job = SinkContext { table: &Arc::new(table), source_kind: SourceKind::ChangeStream };
        Arc::new(Settings::check(serde_json::from_value(config).unwrap(), &job, &mut Vec::new()).unwrap())
    }

    fn storage(&self, observer: Observer) -> Storage {
        let _runtime = RUNTIME.enter();
        Storage::new(&self.settings(json!({})).location).unwrap().observed_by(observer)
    }

    /// A writer, and the offset at which it resumes.
    fn open(&self, overrides: Value, memory_bytes: usize, observer: Observer) -> Result<(TableWriter, u64)> {
        let context = OpenContext { state: None, memory_bytes, bounded: true };
        let (writer, position, _) = TableWriter::open(self.storage(observer), self.settings(overrides), &context)?;
        Ok((writer, position.offset(&split()).unwrap_or(0)))
    }

    fn table(&self, observer: Observer) -> Result<Table> {
        Table::open(self.storage(observer), &self.settings(json!({})))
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
    Position { origin: None, cursors: [(split(), Cursor::at(offset))].into() }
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
        split: split(),
        offsets: (0..changes.len() as u64).collect(),
    }
}

fn rows(ids: std::ops::Range<i64>, day_of: impl Fn(i64) -> i64, rank: i64) -> Vec<(Op, Row)> {
    ids.map(|id| (Op::Upsert, Row { id, day: format!("day{}", day_of(id)), rank, text: Some(id.to_string()) }))
        .collect()
}
