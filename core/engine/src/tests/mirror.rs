//! A sink for the simulated database, which looks rows up and notes what each commit has shown.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anabranch_api::*;
use arrow_array::{RecordBatch, cast::AsArray, types::Int64Type};
use async_trait::async_trait;

use super::{database::Rows, slot::Slot};

/// Each row is a batch of its own.
type Table = BTreeMap<i64, RecordBatch>;

#[derive(Default)]
pub(super) struct Stored {
    pub(super) table: Table,
    pub(super) position: Position,
    /// The rows after each commit at which the table was whole.
    pub(super) shown: Vec<Rows>,
    /// Its rows with this value are refused.
    pub(super) refused_value: Option<i64>,
    pub(super) batches_of_the_log: usize,
}

impl Stored {
    /// Without those that are marked as deleted.
    pub(super) fn rows(&self) -> Rows {
        let is_live = |row: &RecordBatch| row.column_by_name("_deleted").is_none_or(|it| !it.as_boolean().value(0));
        let text = |row: &RecordBatch| {
            row["text"].as_string::<i32>().value(0).split_once(' ').map_or(-1, |it| it.0.parse().unwrap())
        };
        let live = self.table.iter().filter(|(_, row)| is_live(row));
        live.map(|(&key, row)| (key, (number(row, "value", 0), text(row)))).collect()
    }
}

fn number(rows: &RecordBatch, column: &str, row: usize) -> i64 {
    rows[column].as_primitive::<Int64Type>().value(row)
}

/// Both a sink and its writer.
#[derive(Clone)]
pub(super) struct Mirror {
    pub(super) slot: Slot,
    pub(super) key: &'static str,
    pub(super) is_atomic: bool,
    pub(super) stored: Arc<Mutex<Stored>>,
    /// The table as the writer sees it.
    pub(super) table: Table,
}

impl Mirror {
    pub(super) fn stored(&self) -> MutexGuard<'_, Stored> {
        self.stored.lock().unwrap()
    }
}

#[async_trait]
impl Sink for Mirror {
    fn target(&self) -> String {
        "memory".into()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy { is_atomic: self.is_atomic, ..CommitPolicy::every(Duration::from_millis(300)) }
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.stored().position.clone())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        self.slot.hazard().await?;
        let Stored { table, position, .. } = &*self.stored();
        let schema = table.values().next().map(RecordBatch::schema);
        let schema = schema.or_else(|| (!position.cursors.is_empty()).then(|| super::database::batch([]).schema()));
        Ok(Opened::new(Self { table: table.clone(), ..self.clone() }, position.clone(), schema))
    }

    async fn create(&self, _: &OpenContext) -> Result<bool> {
        Ok(false)
    }

    async fn read(&self, _: usize) -> Result<RowStream> {
        let table = &self.stored().table;
        let (sender, rows) = tokio::sync::mpsc::channel(table.len() + 1);
        table.values().for_each(|row| sender.try_send(Ok(row.clone())).unwrap());
        Ok(rows)
    }
}

#[async_trait]
impl Writer for Mirror {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let refused_value = self.stored().refused_value;
        let is_refused =
            |&row: &usize| batch.ops[row] == Op::Upsert && Some(number(&batch.rows, "value", row)) == refused_value;
        if let Some(row) = (0..batch.len()).filter(|_| refused_value.is_some()).find(is_refused) {
            return Err(batch.refuse(row, "the value is refused"));
        }
        for row in 0..batch.len() {
            let key = number(&batch.rows, self.key, row);
            let mut columns = batch.rows.slice(row, 1).columns().to_vec();
            match (batch.left_out(row).next(), self.table.get(&key)) {
                (Some(column), Some(earlier)) => columns[column] = earlier.column(column).clone(),
                (Some(_), None) if batch.facts.holds(Facts::MAY_LACK_ROW, row) => continue,
                (Some(column), None) => return Err(batch.refuse_unchanged(row, column).without_row()),
                (None, _) => {}
            }
            match batch.ops[row] {
                Op::Upsert => self.table.insert(key, RecordBatch::try_new(batch.rows.schema(), columns)?),
                _ => self.table.remove(&key),
            };
        }
        self.stored().batches_of_the_log += usize::from(&*batch.split.stream == "journal");
        if !self.is_atomic {
            self.stored().table = self.table.clone();
        }
        self.slot.hazard().await
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        Some(self)
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.slot.hazard().await?;
        {
            let mut stored = self.stored();
            stored.table = self.table.clone();
            stored.position = Position::decode(&position.position().encode()?)?;
            if stored.position.completeness() == Completeness::Whole {
                let rows = stored.rows();
                stored.shown.push(rows);
            }
        }
        self.slot.hazard().await.map(|()| position.confirm())
    }
}

#[async_trait]
impl Lookup for Mirror {
    /// An atomic one finds out only later that a row is missing, as Hudi does.
    async fn can_keep(&mut self, _: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        Ok(vec![self.is_atomic; rows.len()])
    }

    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let values = |&row: &usize| {
            let stored = self.table.get(&number(&batch.rows, self.key, row));
            columns.iter().filter_map(|name| Some((name.clone(), stored?.column_by_name(name)?.clone()))).collect()
        };
        Ok(rows.iter().map(values).collect())
    }
}
