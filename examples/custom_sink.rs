//! Anabranch with one more sink, `type: arrow`: `cargo run --example custom_sink -- explain arrow`.

use std::{io::Cursor, sync::Arc, time::Duration};

use anabranch::{Program, sink::*};
use arrow_array::RecordBatch;
use arrow_ipc::{reader::FileReader, writer::FileWriter};
use arrow_schema::Schema;

/// Keeps a small table in one Arrow file, which it holds in memory and replaces at each commit.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
struct ArrowConfig {
    /// The table's file.
    path: FilePath,
    /// How long a change may wait for its commit. Defaults to 10s.
    commit_interval: Option<TimeSpan>,
}

impl SinkConfig for ArrowConfig {
    const TYPE: &'static str = "arrow";

    fn check(self, job: &SinkContext<'_>, _: &mut Vec<Problem>) -> Option<Arc<dyn Sink>> {
        let interval = self.commit_interval.map_or(Duration::from_secs(10), |interval| interval.0);
        let rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        Some(Arc::new(ArrowFile { path: self.path, interval, key: job.table.key.clone(), rows }))
    }
}

/// It has no rows as a sink, and all of them as a writer.
#[derive(Clone)]
struct ArrowFile {
    path: FilePath,
    interval: Duration,
    key: Vec<String>,
    rows: RecordBatch,
}

impl ArrowFile {
    async fn load(&self) -> Result<(RecordBatch, Position)> {
        let Some(content) = read_file(&self.path).await? else { return Ok((self.rows.clone(), Position::default())) };
        let mut file = FileReader::try_new(Cursor::new(content), None)?;
        let rows = file.next().ok_or_else(|| Error::failed("the file has no table"))??;
        let position = Position::decode(file.custom_metadata().get("position").map_or("", String::as_str))?;
        Ok((rows, position))
    }
}

#[async_trait::async_trait]
impl Sink for ArrowFile {
    fn target(&self) -> String {
        self.path.0.display().to_string()
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy { is_atomic: true, ..CommitPolicy::every(self.interval) }
    }

    async fn position(&self) -> Result<Position> {
        self.load().await.map(|(_, position)| position)
    }

    async fn open(&self, _: &OpenContext) -> Result<Opened> {
        let (rows, position) = self.load().await?;
        let schema = (rows.num_columns() > 0).then(|| rows.schema());
        Ok(Opened::new(Self { rows, ..self.clone() }, position, schema))
    }

    async fn read(&self, _memory_bytes: usize) -> Result<RowStream> {
        self.load().await.map(|(rows, _)| row_stream(rows))
    }
}

#[async_trait::async_trait]
impl Writer for ArrowFile {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.rows = batch.apply_to(&self.rows, &self.key)?;
        Ok(())
    }

    /// The rows and their position are in one file, so replacing it commits both.
    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        let mut file = FileWriter::try_new(Vec::new(), self.rows.schema_ref())?;
        file.write(&self.rows)?;
        file.write_metadata("position", position.position().encode()?);
        replace_file(&self.path, file.into_inner()?).await?;
        Ok(position.confirm())
    }
}

fn main() {
    Program::new().with_sink::<ArrowConfig>().main()
}
