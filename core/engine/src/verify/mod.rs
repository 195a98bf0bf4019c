//! Compares a sink's table with its source, row by row, and mends what differs.
//!
//! Both sides are reduced to *digests*, a hash for each cell, and brought together by key in a temporary file. The
//! source is read up to the sink's position. The sink may already hold later changes, so those are read too, and any
//! of the versions that they give counts as right.

mod columns;
mod digest;
mod entry;
mod judge;
mod moved;
mod repair;
mod windows;

use anabranch_api::{
    Error, MergeRule, Phase, Position, ReadBack, RecordId, Result, Step, TableChange, blocking,
    dead_letters::never_written, json_rows,
};
use anabranch_storage::Spool;
use arrow_schema::SchemaRef;
use serde::Serialize;

pub use self::repair::repair;
use self::{columns::Columns, digest::Digests, entry::Side};
use crate::{Job, LaneId, read::range::Stretch, run::check_origin};

const MAX_SAMPLES_OF_A_KIND: usize = 10;
const MAX_UNDECODABLE: usize = 1_000_000;

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub equal: u64,
    pub missing: u64,
    pub extra: u64,
    pub differing: u64,
    /// Rows that are changing, or that the source no longer knows of.
    pub unjudged: u64,
    /// Why not everything could be judged or mended.
    pub limits: Vec<String>,
    pub samples: Vec<Sample>,
    /// The differences that a repair mends.
    pub mendable: u64,
}

#[derive(Debug, Serialize)]
pub struct Sample {
    pub kind: Kind,
    pub key: serde_json::Value,
    /// Those that differ. Empty if the sink has the key more than once.
    pub columns: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Missing,
    Extra,
    Differing,
}

impl Comparison {
    pub fn differences(&self) -> u64 {
        self.missing + self.extra + self.differing
    }
}

/// A comparison, and what a repair needs of it.
struct Findings {
    comparison: Comparison,
    digests: Digests,
    /// The keys to mend, each with the record that its right row starts from, or with nothing if it must go.
    mends: Spool,
    history: History,
}

/// The part of the source that the sink should equal.
struct History {
    from: Position,
    until: Position,
    schema: Option<SchemaRef>,
}

/// Changes nothing, and works while the job runs.
pub async fn verify(job: &Job, lane: LaneId) -> Result<Comparison> {
    let sink = &job.tables[lane.table].targets[lane.sink].sink;
    let first = compare(job, lane, None).await?;
    // A row that came and went may have been in a window that passed unseen. Damage stays.
    let may_be_passing = first.comparison.extra > 0 && job.source.capabilities().incremental_snapshot.is_some();
    if may_be_passing && sink.position().await? != first.history.until {
        return Ok(compare(job, lane, Some(first.mends)).await?.comparison);
    }
    Ok(first.comparison)
}

/// With `suspects`, a row is extra only if its key is among them.
async fn compare(job: &Job, lane: LaneId, suspects: Option<Spool>) -> Result<Findings> {
    let (table, source) = (&job.tables[lane.table], &job.source);
    let target = &table.targets[lane.sink];
    let (rule, key) = (target.sink.merge_rule().await?, target.view_of(&table.spec).key);
    if key.is_empty() || matches!(rule, MergeRule::LastInPartition | MergeRule::Other) {
        return Err(Error::failed("only a table that holds one row for each of the source's keys can be verified"));
    }
    let position = target.sink.position().await?;
    if position.phase == Phase::Resync {
        return Err(Error::failed("a resync of the table has not finished, so it has no position to be compared at"));
    }
    check_origin(&position, &source.end().await?)?;
    let read_back = match target.sink.capabilities().lossy_encoding {
        Some(encoding) => encoding.read_back().await?,
        None => ReadBack::default(),
    };
    let mut digests = Digests::new(key, rule, Columns::new(read_back.clone()), Spool::new(&job.scratch_folder())?);
    let read_sink = async move {
        let mut stored = target.sink.read(job.memory_limit_bytes / 4).await?;
        while let Some(rows) = stored.recv().await {
            digests = blocking(move || digests.add_stored(&rows?).map(|()| digests)).await?;
        }
        Ok(digests)
    };
    let (mut digests, passed) = windows::passed_during(read_sink, &*target.sink, &**source, &position).await?;

    let earliest = match source.capabilities().log {
        Some(log) => log.seek(&table.spec, &position, "earliest").await?,
        None => Position::default(),
    };
    let mut limits = Vec::new();
    for (split, cursor) in earliest.cursors.iter().filter(|(_, cursor)| cursor.offset > 0) {
        let first = source.locate(&RecordId { split: split.clone(), offset: cursor.offset });
        limits.push(format!("the source holds nothing before {first}"));
    }
    let history = History { from: earliest, until: position.clone(), schema: digests.stored_schema() };
    let (mut undecodable, mut flaw) = (Vec::new(), None);
    if !position.cursors.is_empty() {
        let mut stretch = history.open(job, lane).await?;
        (digests, undecodable) = add_changes(digests, &mut stretch, Side::Settled).await?;
        flaw = stretch.flaw();
    }
    let mut from = position;
    for until in passed.into_iter().chain([source.end().await?]) {
        let mut stretch = Stretch::open(job, lane, from, &until, history.schema.as_ref()).await?;
        (digests, _) = add_changes(digests, &mut stretch, Side::InFlight).await?;
        from = until;
    }
    if let Some(store) = job.dead_letter_store.as_ref().filter(|_| !undecodable.is_empty()) {
        let letters = never_written(&**store, &job.sinks[lane.sink], &table.spec.name).await?;
        undecodable.retain(|record| !letters.contains(record));
    }
    let flaw = flaw.or(undecodable.first().map(|record| format!("{} cannot be decoded now", source.locate(record))));
    let applies_drops = target.on_drop() == super::OnDrop::Apply;
    let rules = judge::Rules {
        has_whole_history: limits.is_empty(),
        is_history_true: flaw.is_none(),
        deletes_extra_rows: limits.is_empty() && !history.until.notes.keeps_a_range,
        knows_every_version: source.capabilities().snapshot.is_none(),
        expires: read_back.expires,
        columns: digests.columns.compared(applies_drops)?,
        memory_bytes: job.memory_limit_bytes / 2,
    };
    let of_sink = [
        (history.until.cursors.is_empty(), "the job has committed nothing to this table, so no row counts as missing"),
        (history.until.notes.keeps_a_range, "the sink has kept a dropped range, so no row is deleted"),
        (read_back.expires, "the sink's cells expire, so the rows and values that it lacks are not judged"),
        (
            read_back.ignores_nulls,
            "the sink ignores nulls, so a cell for which the source gives no value is not judged",
        ),
    ];
    limits.extend(of_sink.into_iter().filter(|(applies, _)| *applies).map(|(_, limit)| limit.to_owned()));
    limits.extend(flaw.map(|flaw| format!("{flaw}, so rows that differ are not judged")));
    let mut mends = Spool::new(&job.scratch_folder())?;
    blocking(move || {
        suspects.map_or(Ok(()), |suspects| digests.add_suspects(&suspects))?;
        let mut comparison = Comparison { limits, ..Comparison::default() };
        judge::each_key(&digests, &rules, |key, verdict| comparison.count(&digests, key, verdict, &mut mends))?;
        Ok(Findings { comparison, digests, mends, history })
    })
    .await
}

impl History {
    async fn open<'a>(&self, job: &'a Job, lane: LaneId) -> Result<Stretch<'a>> {
        Stretch::open(job, lane, self.from.clone(), &self.until, self.schema.as_ref()).await
    }
}

/// Also gives the records that cannot be decoded.
async fn add_changes(mut digests: Digests, stretch: &mut Stretch<'_>, side: Side) -> Result<(Digests, Vec<RecordId>)> {
    let mut undecodable = Vec::new();
    while let Some((split, step)) = stretch.next().await? {
        match step {
            Step::Rows(batch) => {
                digests = blocking(move || digests.add_changes(&batch, side).map(|()| digests)).await?
            }
            Step::Table { change: TableChange::Truncated | TableChange::RangeDropped(_), .. } => digests.truncate(side),
            Step::Bad { .. } if undecodable.len() == MAX_UNDECODABLE => {
                return Err(Error::failed(format!("more than {MAX_UNDECODABLE} records cannot be decoded")));
            }
            Step::Bad { offset, .. } => undecodable.push(RecordId { split, offset }),
            Step::Table { .. } | Step::Stop { .. } | Step::StopUnlessNew { .. } => {}
        }
    }
    Ok((digests, undecodable))
}

impl Comparison {
    fn count(&mut self, digests: &Digests, key: &[u8], verdict: judge::Verdict, mends: &mut Spool) -> Result<()> {
        let (kind, columns, mend) = match verdict {
            judge::Verdict::Absent => return Ok(()),
            judge::Verdict::Equal => {
                self.equal += 1;
                return Ok(());
            }
            judge::Verdict::Unjudged => {
                self.unjudged += 1;
                return Ok(());
            }
            judge::Verdict::Wrong { kind, columns, mend } => (kind, columns, mend),
        };
        let count = match kind {
            Kind::Missing => &mut self.missing,
            Kind::Extra => &mut self.extra,
            Kind::Differing => &mut self.differing,
        };
        *count += 1;
        if *count <= MAX_SAMPLES_OF_A_KIND as u64 {
            let mut text = Vec::new();
            json_rows::write(&mut text, &digests.keys([key].into_iter())?).map_err(Error::internal)?;
            let columns = columns.into_iter().map(|column| digests.columns.name(column).to_owned()).collect();
            self.samples.push(Sample { kind, key: serde_json::from_slice(&text).map_err(Error::internal)?, columns });
        }
        if let Some(mend) = mend {
            self.mendable += 1;
            mends.push(key, &mend.encode())?;
        }
        Ok(())
    }
}
