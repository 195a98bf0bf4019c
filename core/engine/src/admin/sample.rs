//! Finds out which columns the source's tables have, from their first rows. Writes nothing.

use std::{collections::BTreeMap, time::Duration};

use anabranch_api::{Op, Position, ReadRequest, Result, Step, TableChange, TableId, TableRead};
use arrow_schema::SchemaRef;
use tokio::time::timeout;

use crate::{Job, read::phases::open_read};

/// A source may hold far more than a check can read.
const READ_TIME: Duration = Duration::from_secs(10);

/// The columns of each table that has rows, or a definition, within the first seconds of reading.
///
/// The read goes on from the first sink's position, since earlier records may have columns that have long changed. A
/// snapshot has the present ones, even if the log is quiet.
pub async fn sample_columns(job: &Job) -> BTreeMap<TableId, SchemaRef> {
    let mut schemas = BTreeMap::new();
    let sample = async {
        let mut next = Vec::new();
        for (id, table) in job.tables.iter().enumerate() {
            let Some(target) = table.targets.first() else { continue };
            let from = match job.journal.is_some() && job.source.capabilities().snapshot.is_some() {
                true => Position::default(),
                false => target.sink.position().await.unwrap_or_default(),
            };
            next.push(TableRead::new(id, from));
        }
        // A read of all tables would finish a large snapshot before it began the next one.
        let at_once = if job.source.capabilities().snapshot.is_some() { 1 } else { usize::MAX };
        for tables in next.chunks(at_once) {
            read_until_known(job, tables.to_vec(), &mut schemas).await?;
        }
        Ok(())
    };
    if let Ok(Err(error)) = timeout(READ_TIME, sample).await {
        tracing::debug!("not all columns are checked: {}", job.located(error).message());
    }
    schemas
}

async fn read_until_known(job: &Job, tables: Vec<TableRead>, schemas: &mut BTreeMap<TableId, SchemaRef>) -> Result<()> {
    let starts: BTreeMap<TableId, Position> = tables.iter().map(|read| (read.id, read.from.clone())).collect();
    let until = Some(job.source.end().await?);
    let request =
        ReadRequest { tables, specs: job.specs(), until, memory_bytes: job.memory_limit_bytes / 4, sets_aside: true };
    let mut reader = open_read(&job.source, request).await?;
    while starts.keys().any(|table| !schemas.contains_key(table))
        && let Some(event) = reader.next().await?
    {
        let from = starts.get(&event.table).and_then(|start| start.offset(&event.split)).unwrap_or(0);
        let schema = event.steps.iter().filter_map(|step| step.between(from, u64::MAX)).find_map(|step| match step {
            Step::Rows(batch) if batch.ops.contains(&Op::Upsert) => Some(batch.rows.schema()),
            Step::Table { change: TableChange::Defined(definition), .. } => Some(definition.schema),
            _ => None,
        });
        if let Some(schema) = schema {
            schemas.entry(event.table).or_insert(schema);
        }
    }
    Ok(())
}
