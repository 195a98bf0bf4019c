//! Measures the volumes of tables by reading the start of the source. Writes nothing, and moves no position.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use anabranch_api::{
    ChangeBatch, Error, Op, Position, ReadRequest, Result, SourceKind, TableId, TableRead, TableSpec, Volumes,
};
use anabranch_engine::Job;
use arrow_array::Array;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use tokio::time::{Instant, timeout, timeout_at};

const MAX_ROWS: u64 = 200_000;
const MAX_READ_TIME: Duration = Duration::from_secs(15);
const MIN_READ_TIME: Duration = Duration::from_secs(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// A column with more values than this makes no sense as a partition.
const MAX_DISTINCT_VALUES: usize = 5_000;

/// A table that the sample holds no row of is left out.
pub(super) async fn measure(job: &Job, tables: &[String]) -> Result<HashMap<String, Volumes>> {
    let ids = Vec::from_iter((0..job.tables.len()).filter(|&id| tables.contains(&job.tables[id].spec.name)));
    if job.journal.is_none() || job.source.capabilities().snapshot.is_none() {
        return measure_together(job, &ids, MAX_READ_TIME).await;
    }
    // A database's tables are read one after another, so the share that one read has done says nothing about each.
    let read_time = (MAX_READ_TIME / ids.len().max(1) as u32).max(MIN_READ_TIME);
    let mut volumes = HashMap::new();
    for &id in &ids {
        volumes.extend(measure_together(job, &[id], read_time).await?);
    }
    Ok(volumes)
}

async fn measure_together(job: &Job, ids: &[TableId], read_time: Duration) -> Result<HashMap<String, Volumes>> {
    let no_answer =
        |_| Error::unavailable(format!("the source gave no answer in {} seconds", CONNECT_TIMEOUT.as_secs()));
    let end = timeout(CONNECT_TIMEOUT, job.source.end()).await.map_err(no_answer)??;
    let request = ReadRequest {
        tables: ids.iter().map(|&id| TableRead::new(id, Position::default())).collect(),
        specs: job.specs(),
        until: Some(end),
        memory_bytes: job.memory_limit_bytes / 4,
        sets_aside: job.dead_letters.is_some(),
    };
    let mut reader =
        timeout(CONNECT_TIMEOUT, anabranch_engine::open_read(&job.source, request)).await.map_err(no_answer)??;

    let deadline = Instant::now() + read_time;
    let mut tallies = BTreeMap::<_, Tally>::new();
    let mut rows = 0;
    let mut fraction = None;
    while rows < MAX_ROWS {
        let Ok(event) = timeout_at(deadline, reader.next()).await else { break };
        let Some(event) = event? else {
            fraction = Some(1.0);
            break;
        };
        for batch in event.batches() {
            tallies.entry(event.table).or_default().add(batch, &job.tables[event.table].spec)?;
            rows += batch.len() as u64;
        }
        fraction = event.fraction_done.filter(|&fraction| fraction > 0.0);
    }
    match fraction {
        Some(fraction) => tracing::info!("sampled {rows} records, {:.1}% of the source", fraction * 100.0),
        None => tracing::info!("sampled {rows} records"),
    }
    // A snapshot does not show how often rows are updated.
    let source = job.source.capabilities();
    let is_stream = source.kind == SourceKind::ChangeStream && source.snapshot.is_none();
    let tallies = tallies.into_iter().filter(|(_, tally)| tally.rows > 0);
    Ok(tallies.map(|(id, tally)| (job.tables[id].spec.name.clone(), tally.volumes(fraction, is_stream))).collect())
}

#[derive(Default)]
struct Tally {
    /// Inserts and updates. A delete has no values to measure.
    rows: u64,
    bytes: u64,
    deletes: u64,
    /// The hashes of the keys. Empty for a table that has no key.
    keys: HashSet<u64>,
    columns: BTreeMap<String, Spread>,
}

#[derive(Default)]
struct Spread {
    values: HashSet<u64>,
    /// The row that brought the latest new value.
    grew_at: u64,
}

impl Tally {
    fn add(&mut self, batch: &ChangeBatch, table: &TableSpec) -> Result<()> {
        let upserts: Vec<_> = (0..batch.len()).filter(|&row| batch.ops[row] == Op::Upsert).collect();
        let mut keys = vec![0u64; upserts.len()];
        let mut text = String::new();
        for (field, column) in batch.rows.schema().fields().iter().zip(batch.rows.columns()) {
            self.bytes += (column.to_data().get_slice_memory_size()? * upserts.len() / batch.len().max(1)) as u64;
            let spread = self.columns.entry(field.name().clone()).or_default();
            let is_key = table.key.contains(field.name());
            // A column that cannot be printed is still measured, but not counted.
            let Ok(formatter) = ArrayFormatter::try_new(column, &FormatOptions::new()) else { continue };
            for (index, &row) in upserts.iter().enumerate() {
                if !is_key && spread.values.len() > MAX_DISTINCT_VALUES {
                    break;
                }
                text.clear();
                formatter.value(row).write(&mut text)?;
                let mut hasher = DefaultHasher::new();
                (field.name(), &text).hash(&mut hasher);
                let hash = hasher.finish();
                if is_key {
                    keys[index] = keys[index].wrapping_add(hash);
                }
                if spread.values.len() <= MAX_DISTINCT_VALUES && spread.values.insert(hash) {
                    spread.grew_at = self.rows + index as u64;
                }
            }
        }
        self.keys.extend(keys.into_iter().filter(|_| !table.key.is_empty()));
        self.rows += upserts.len() as u64;
        self.deletes += batch.ops.iter().filter(|&&op| op == Op::Delete).count() as u64;
        Ok(())
    }

    /// Extrapolates from the `fraction` of the source that was read.
    fn volumes(self, fraction: Option<f64>, is_stream: bool) -> Volumes {
        let inserts = if self.keys.is_empty() { self.rows } else { self.keys.len() as u64 };
        let record_bytes = self.bytes.div_ceil(self.rows);
        let whole = |part: u64| fraction.map(|fraction| (part as f64 / fraction).round() as u64);
        // A column that still brings new values late in the sample, as a date does, will go on doing so.
        let distinct = |spread: &Spread| match spread.values.len() as u64 {
            count if spread.grew_at > self.rows / 2 => whole(count),
            count => Some(count),
        };
        let columns =
            self.columns.iter().filter(|(_, spread)| (1..=MAX_DISTINCT_VALUES).contains(&spread.values.len()));
        Volumes {
            table_bytes: whole(inserts.saturating_sub(self.deletes) * record_bytes),
            record_bytes: Some(record_bytes),
            update_percent: is_stream.then(|| (100 - 100 * inserts / (self.rows + self.deletes)) as u8),
            distinct_values: columns.filter_map(|(name, spread)| Some((name.clone(), distinct(spread)?))).collect(),
            ..Volumes::default()
        }
    }
}
