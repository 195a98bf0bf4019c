//! Gets past an update that leaves values out, of a row that the sink has never had.
//!
//! That is normal during an incremental snapshot, which brings the whole row later. The update may be passed over
//! only if such a record exists, so the source is read ahead until it is found.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anabranch_api::{
    ChangeBatch, Error, MergeRule, Op, Position, ReadRequest, RecordId, Result, Step, TableChange, TableRead,
    TableSpec, names,
};
use arrow_array::RecordBatch;
use arrow_row::Rows;
use tokio::time::{Instant, timeout_at};

use super::{command::Commands, context::Lane};
use crate::{
    keys::KeyCodec,
    progress::Side,
    read::phases::{open_read, reads_snapshot},
};

/// A snapshot that is running keeps sending rows, so a running job gives up once the table has been quiet this long.
const QUIET_LIMIT: Duration = Duration::from_secs(60);
/// A table can be busy without any snapshot, so the wait also has a limit in all.
const WAIT_LIMIT: Duration = Duration::from_secs(3600);
/// Bounds the memory of a search. An update that is not followed gets a search of its own, if the sink refuses it.
const MAX_FOLLOWED: usize = 50_000;
/// Bounds the results of earlier searches. A commit clears those, so only a load that commits once gathers many.
const MAX_SUPERSEDED: usize = 1_000_000;

/// The updates that leave values out, and whose rows a later record replaces or deletes.
#[derive(Default)]
pub(super) struct Superseded(HashSet<RecordId>);

impl Superseded {
    /// Removes those updates from a batch. If one of them changes a key, its delete of the former key stays.
    pub(super) fn remove_from(&self, batch: ChangeBatch) -> Result<ChangeBatch> {
        if self.0.is_empty() || batch.unchanged.is_empty() {
            return Ok(batch);
        }
        let stays = |row: usize| batch.ops[row] == Op::Delete || !self.0.contains(&batch.record(row));
        batch.filter(&Vec::from_iter((0..batch.len()).map(stays)))
    }
}

impl Lane {
    /// Succeeds if a new writer gets past the record that has caused `error`, or if a shutdown has ended the search.
    pub(super) async fn look_ahead(
        &self,
        error: Error,
        Superseded(superseded): &mut Superseded,
        stops: &mut Vec<Error>,
        commands: &mut Commands,
    ) -> Result<()> {
        let Some(refused) = error.record().filter(|_| error.awaits_whole_row()) else { return Err(error) };
        let from = self.progress.durable().as_ref().map(|durable| durable.position().clone()).unwrap_or_default();
        superseded.retain(|record| from.offset(&record.split) <= Some(record.offset));
        if reads_snapshot(&*self.run.job.source, &from)
            || superseded.contains(refused)
            || superseded.len() > MAX_SUPERSEDED
        {
            return Err(error);
        }
        let ordering = match self.target().merge_rule().await? {
            // A changelog must have this change too, whatever comes later.
            MergeRule::Last if !self.table.spec.key.is_empty() && !self.target().is_changelog() => None,
            MergeRule::HighestOf(column) => Some(OrderingColumn { column, table: &self.target().table, codec: None }),
            // No key tells whether a later record replaces the row.
            _ => {
                return Err(error.with_hint(
                    "set the update aside with `on-bad-record: dead-letter`, and have the connector send the table \
                     again with an incremental snapshot",
                ));
            }
        };
        if !self.run.options.once {
            tracing::warn!("{}: {}; waiting for a snapshot of that row", self.name(), error.message());
            self.progress.record_outage(Side::Sink, &self.run.job.located(error.clone()));
        }
        let mut search = Search::new(refused, &self.table.spec.key, ordering);
        let Some(outcome) = commands.unless_stopped(self.search(from, &mut search)).await else { return Ok(()) };
        if let Err(cause) = outcome {
            tracing::warn!("{}: cannot look for a later version of the row: {cause}", self.name());
        }
        if !search.is_over() {
            return Err(error);
        }
        stops.retain(|stop| stop.record().is_none_or(|record| !search.found.contains(record)));
        superseded.extend(search.found);
        Ok(())
    }

    async fn search(&self, from: Position, search: &mut Search<'_>) -> Result<()> {
        let source = &self.run.job.source;
        let refused = search.refused;
        // Where splits are read side by side, only offsets within one split tell which of two records is later.
        let only = (!source.capabilities().keys_cross_splits).then(|| Arc::new([refused.split.clone()].into()));
        let read = TableRead { only, ..TableRead::new(self.table_id, from) };
        let request = ReadRequest {
            tables: vec![read.clone()],
            specs: self.run.specs(),
            until: self.run.options.once.then(|| self.run.end.clone()),
            memory_bytes: self.run.shares().cache_bytes_per_sink,
            sets_aside: true,
        };
        let mut reader = open_read(source, request).await?;
        let began = Instant::now();
        let mut last_rows = began;
        while !search.is_over() {
            let deadline = (last_rows + QUIET_LIMIT).min(began + WAIT_LIMIT);
            let Ok(event) = timeout_at(deadline, reader.next()).await else { break };
            let Some(event) = event? else { break };
            for step in event.steps.iter().filter(|_| read.wants(&event.split)) {
                match step {
                    Step::Rows(batch) => {
                        search.meet(batch)?;
                        last_rows = Instant::now();
                    }
                    Step::Table { change: TableChange::Truncated, .. } => search.supersede_all(),
                    // A record that cannot be read may be a change of key that needs the values of any of the updates.
                    Step::Bad { .. } => search.keep_only_the_refused(),
                    Step::Stop { .. } => return Ok(()),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// The column whose highest value wins in the sink.
struct OrderingColumn<'a> {
    /// The name that the sink has for it.
    column: String,
    table: &'a TableSpec,
    codec: Option<KeyCodec>,
}

impl OrderingColumn<'_> {
    /// The values as bytes that sort as they do. `None` if the rows lack the column.
    fn ranks(&mut self, rows: &RecordBatch) -> Result<Option<Rows>> {
        let given = || rows.schema_ref().fields().iter().map(|field| field.name());
        let sink_name = |name| self.table.shape.sink_name(name).unwrap_or_default();
        let exact = given().find(|&name| sink_name(name) == self.column);
        let Some(name) = exact.or_else(|| given().find(|&name| names::stands_for(sink_name(name), &self.column)))
        else {
            return Ok(None);
        };
        self.codec.get_or_insert_with(|| KeyCodec::new(vec![name.clone()])).encode(rows).map(Some)
    }
}

/// The updates of one key that nothing has replaced so far.
#[derive(Default)]
struct Waiting {
    updates: Vec<RecordId>,
    /// A record replaces all of them or none, since each may need the values of those before it.
    highest_rank: Vec<u8>,
}

/// Looks for a record that replaces the refused update. It does the same for the updates that follow, since a snapshot
/// that brings one row brings many.
struct Search<'a> {
    refused: &'a RecordId,
    codec: KeyCodec,
    ordering: Option<OrderingColumn<'a>>,
    /// The updates that leave values out, by their key.
    waiting: HashMap<Vec<u8>, Waiting>,
    followed: usize,
    found: HashSet<RecordId>,
}

impl<'a> Search<'a> {
    fn new(refused: &'a RecordId, key: &[String], ordering: Option<OrderingColumn<'a>>) -> Self {
        let codec = KeyCodec::new(key.to_vec());
        Self { refused, codec, ordering, waiting: HashMap::new(), followed: 0, found: HashSet::new() }
    }

    fn is_over(&self) -> bool {
        self.found.contains(self.refused)
    }

    fn supersede_all(&mut self) {
        self.found.extend(self.waiting.drain().flat_map(|(_, waiting)| waiting.updates));
    }

    fn keep_only_the_refused(&mut self) {
        self.waiting.retain(|_, Waiting { updates, .. }| {
            updates.retain(|update| update == self.refused);
            !updates.is_empty()
        });
    }

    fn meet(&mut self, batch: &ChangeBatch) -> Result<()> {
        let keys = self.codec.encode(&batch.rows)?;
        let ranks = self.ordering.as_mut().map(|ordering| ordering.ranks(&batch.rows)).transpose()?.flatten();
        for (row, &op) in batch.ops.iter().enumerate() {
            let key = keys.row(row).data();
            let rank = ranks.as_ref().map(|ranks| ranks.row(row).data()).unwrap_or_default();
            if batch.left_out(row).next().is_some() {
                let record = batch.record(row);
                // The read may begin before the refused record.
                if record == *self.refused || (1..MAX_FOLLOWED).contains(&self.followed) {
                    self.waiting.entry(key.to_vec()).or_default().updates.push(record);
                    self.followed += 1;
                }
                if let Some(waiting) = self.waiting.get_mut(key).filter(|waiting| *waiting.highest_rank < *rank) {
                    waiting.highest_rank = rank.to_vec();
                }
                continue;
            }
            let Some(waiting) = self.waiting.get_mut(key) else { continue };
            let may_lose = *rank < *waiting.highest_rank;
            if may_lose && op == Op::Upsert {
                continue;
            }
            // The updates must still be applied if they may win against this delete, or if a new key may need their
            // values. The refused one is the exception, since the sink is known to have no row for it.
            if may_lose || op == Op::FormerKey || batch.moved.binary_search(&row).is_ok() {
                waiting.updates.retain(|update| update == self.refused);
            }
            self.found.extend(waiting.updates.drain(..));
            self.waiting.remove(key);
        }
        Ok(())
    }
}
