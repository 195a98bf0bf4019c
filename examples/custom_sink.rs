//! Anabranch with one more sink, `type: arrow`: `cargo run --example custom_sink -- explain arrow`.

use std::{collections::BTreeMap, error, fs, io::Write, path::PathBuf, sync::Arc, time::Duration};

use anabranch::{Program, sink::*};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, cast::AsArray, new_empty_array, new_null_array};
use arrow_ipc::{reader::FileReader, writer::FileWriter};
use arrow_schema::{DataType, Field, Schema};
use arrow_select::{concat::concat, filter::filter_record_batch};
use async_trait::async_trait;

/// Deleted rows stay, with `false` in this column, since a change of key may still need their values.
const LIVE: &str = "_live";

/// Keeps a small table in one Arrow file, which it holds in memory and replaces at each commit.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct ArrowConfig {
    /// The table's file.
    path: FilePath,
    /// How long a change may wait for its commit. Defaults to 10s.
    #[serde(rename = "commit-interval")]
    commit_interval: Option<TimeSpan>,
}

impl SinkConfig for ArrowConfig {
    const TYPE: &'static str = "arrow";

    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>> {
        problems.extend(job.state.is_none().then(|| Problem::error("", "needs `state`, for the job's lease")));
        let interval = self.commit_interval.map_or(Duration::from_secs(10), |interval| interval.0);
        let (path, spec) = (self.path.0, job.table.clone());
        Some(Arc::new(ArrowFile { path, interval, spec, columns: BTreeMap::new(), rows: BTreeMap::new() }))
    }
}

/// Arrays of one value, by column.
type Row = BTreeMap<String, ArrayRef>;

/// Empty as a sink, and loaded as a writer.
#[derive(Clone)]
struct ArrowFile {
    path: PathBuf,
    interval: Duration,
    spec: Arc<TableSpec>,
    columns: BTreeMap<String, DataType>,
    rows: BTreeMap<Vec<String>, Row>,
}

impl ArrowFile {
    fn key(&self, row: &Row) -> Result<Vec<String>> {
        let part = |name| Ok(arrow_cast::display::array_value_to_string(&row[name], 0)?);
        self.spec.key.iter().map(part).collect()
    }

    fn load(&self) -> Result<Option<(RecordBatch, Position)>> {
        let file = match fs::File::open(&self.path) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|cause| Error::io(self.target(), &cause))?,
        };
        let table = FileReader::try_new(file, None)?.next().ok_or_else(|| Error::failed("the file has no table"))??;
        let note = |name| table.schema_ref().metadata().get(name).cloned().unwrap_or_default();
        if note("key") != self.spec.key.join(",") {
            return Err(Error::failed(format!("{} has the key `{}`, which cannot change", self.target(), note("key"))));
        }
        Ok(Some((table.clone(), Position::decode(&note("position"))?)))
    }

    /// The rows and their position are in one file, so one rename commits both.
    fn save(&self, position: &Position) -> Result<(), Box<dyn error::Error>> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (name, data_type) in self.columns.iter().chain([(&LIVE.into(), &DataType::Boolean)]) {
            let (none, null) = (new_empty_array(data_type), new_null_array(data_type, 1));
            let cells = self.rows.values().map(|row| &**row.get(name).unwrap_or(&null));
            arrays.push(concat(&cells.chain([&*none]).collect::<Vec<_>>())?);
            fields.push(Field::new(name, data_type.clone(), true));
        }
        let notes = [("key".to_owned(), self.spec.key.join(",")), ("position".to_owned(), position.encode()?)];
        let table = RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, notes)), arrays)?;
        let mut writer = FileWriter::try_new(Vec::new(), table.schema_ref())?;
        writer.write(&table)?;
        let (unfinished, folder) = (self.target() + ".new", self.path.parent().ok_or("no folder")?);
        let mut file = fs::create_dir_all(folder).and_then(|()| fs::File::create(&unfinished))?;
        file.write_all(&writer.into_inner()?).and_then(|()| file.sync_all())?;
        Ok(fs::rename(unfinished, &self.path).and_then(|()| fs::File::open(folder)?.sync_all())?)
    }
}

fn row_of(table: &RecordBatch, index: usize) -> Row {
    let columns = table.schema_ref().fields().iter().zip(table.columns());
    columns.map(|(field, column)| (field.name().clone(), column.slice(index, 1))).collect()
}

fn live_rows(table: &RecordBatch) -> Result<RecordBatch> {
    let live = table.schema_ref().index_of(LIVE)?;
    Ok(filter_record_batch(table, table.column(live).as_boolean())?.project(&Vec::from_iter(0..live))?)
}

#[async_trait]
impl Sink for ArrowFile {
    fn target(&self) -> String {
        self.path.display().to_string()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy::every(self.interval)
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.load()?.map(|(_, position)| position).unwrap_or_default())
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        let (mut writer, mut schema) = (self.clone(), None);
        if let Some((table, _)) = self.load()? {
            let columns = live_rows(&table)?.schema();
            writer.columns.extend(columns.fields().iter().map(|it| (it.name().clone(), it.data_type().clone())));
            for row in (0..table.num_rows()).map(|index| row_of(&table, index)) {
                writer.rows.insert(self.key(&row)?, row);
            }
            schema = Some(columns);
        }
        Ok(Opened::new(writer, self.position().await?, schema))
    }

    async fn create(&self, _: &OpenContext) -> Result<bool> {
        if self.load()?.is_some() {
            return Ok(false);
        }
        let mut table = Self { columns: self.spec.columns.clone(), ..self.clone() };
        table.commit(Buffered::new(Position::default())).await.map(|_| true)
    }

    async fn read(&self, _memory_bytes: usize) -> Result<RowStream> {
        let (sender, rows) = tokio::sync::mpsc::channel(1);
        self.load()?.map(|(table, _)| sender.try_send(live_rows(&table)));
        Ok(rows)
    }
}

#[async_trait]
impl Writer for ArrowFile {
    /// Works on copies, since a batch with a refused row must leave no trace.
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let (mut columns, mut changed) = (self.columns.clone(), BTreeMap::<_, Row>::new());
        for (index, op) in batch.ops.iter().enumerate().filter(|(_, op)| **op != Op::FormerKey) {
            let (mut row, is_moved) = (row_of(&batch.rows, index), batch.ops.get(index + 1) == Some(&Op::FormerKey));
            let (key, former) = (self.key(&row)?, self.key(&row_of(&batch.rows, index + usize::from(is_moved)))?);
            let before = changed.get(&former).or(self.rows.get(&former));
            if *op == Op::Delete {
                let Some(before) = before else { continue };
                row = before.clone();
            } else {
                for Unchanged { column, .. } in batch.unchanged.iter().filter(|marks| marks.rows.value(index)) {
                    let name = batch.rows.schema_ref().field(*column).name();
                    let value = before.and_then(|before| before.get(name).cloned());
                    row.insert(
                        name.clone(),
                        value.ok_or_else(|| batch.refuse_unchanged(index, format!("`{name}` is unknown")))?,
                    );
                }
                for (name, cell) in &mut row {
                    let stored = columns.entry(name.clone()).or_insert_with(|| cell.data_type().clone());
                    *cell =
                        convert(cell, stored).map_err(|_| batch.refuse_type(index, name, stored, cell.data_type()))?;
                }
            }
            row.insert(LIVE.into(), Arc::new(BooleanArray::from(vec![*op == Op::Upsert])));
            changed.insert(key, row);
        }
        self.columns = columns;
        self.rows.extend(changed);
        Ok(())
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.save(position.position()).map_err(|cause| Error::failed(format!("{}: {cause}", self.target())))?;
        Ok(position.confirm())
    }
}

fn main() {
    Program::new().with_sink::<ArrowConfig>().main()
}
