//! Compares with a source that is being written, and whose snapshot has each row as of some moment of the read.
//!
//! A key that has no change from the sink's position until after the snapshot must be the same on both sides. So the
//! keys of those changes are gathered while both sides are read, and a difference in one of them is not judged.

use std::time::Duration;

use anabranch_api::{Completeness, Error, Position, Result, Step, TableChange, blocking};
use anabranch_storage::Spool;

use super::{digest::Digests, entry::Side};
use crate::{
    CancellationToken, Job, LaneId, LastRun,
    keys::KeyCodec,
    read::{journal::Tail, range::RangeReader},
};

const KEYS_PER_BATCH: usize = 4096;
const TIME_TO_NOTICE: Duration = Duration::from_secs(3);

/// Whether the job's source is one.
pub(super) fn is_live(job: &Job) -> bool {
    job.journal.is_some() && job.source.capabilities().snapshot.is_some()
}

/// A running job may learn of a rewrite only some time after it, from a look at the source's catalog. This gives it that
/// time, and returns whether there is such a job. A preview looks at once.
pub(super) async fn wait_if_running(job: &Job) -> Result<bool> {
    let is_running = LastRun::load(job).await?.is_some_and(|run| run.processes > 0);
    if is_running {
        tokio::time::sleep(TIME_TO_NOTICE).await;
    }
    Ok(is_running)
}

pub(super) fn check_is_loaded(position: &Position) -> Result<()> {
    if position.completeness() == Completeness::Loading {
        return Err(Error::failed("the table's snapshot has not finished, so it has no position to be compared at")
            .with_hint("let the job finish it; `anabranch status` shows when the table is whole"));
    }
    Ok(())
}

struct Changing {
    codec: KeyCodec,
    keys: Spool,
    is_truncated: bool,
}

/// Runs `read_sides`, and adds to its digests the keys that have changed since the sink was at `position`.
pub(super) async fn with_changing_keys<T>(
    read_sides: impl Future<Output = Result<(Digests, T)>>,
    job: &Job,
    lane: LaneId,
    position: &Position,
) -> Result<(Digests, T)> {
    let finish = CancellationToken::new();
    let read_sides = async {
        let _on_end = finish.drop_guard_ref();
        read_sides.await
    };
    let gather = gather(job, lane, position, finish.clone());
    let (changing, (mut digests, outcome)) = tokio::try_join!(biased; gather, read_sides)?;
    check_is_loaded(&job.target(lane).sink.position().await?)?;
    let digests = blocking(move || changing.add_to(&mut digests).map(|()| digests)).await?;
    Ok((digests, outcome))
}

async fn gather(job: &Job, lane: LaneId, position: &Position, finish: CancellationToken) -> Result<Changing> {
    let tail = Tail::open(job, lane.table, position, finish).await?;
    let mut range = RangeReader::all_of(Box::new(tail), job, lane, position, None).await?;
    let mut codec = KeyCodec::new(job.target(lane).view().key);
    let mut keys = Spool::new(&job.scratch_folder())?;
    let mut is_truncated = false;
    while let Some((_, step)) = range.next().await? {
        match step {
            Step::Rows(batch) => codec.encode(&batch.rows)?.iter().try_for_each(|key| keys.push(key.data(), &[]))?,
            Step::Table { change: TableChange::Truncated, .. } => is_truncated = true,
            Step::Table { change: TableChange::Rewritten { cause, .. }, .. } => return Err(outdated(&cause)),
            Step::Table { change: TableChange::ColumnRenamed { from, to }, .. } => {
                return Err(outdated(&format!("column `{from}` was renamed to `{to}`")));
            }
            _ => {}
        }
    }
    Ok(Changing { codec, keys, is_truncated })
}

fn outdated(cause: &str) -> Error {
    Error::failed(format!(
        "the table cannot be compared, since it has changed as a whole after the sink's position: {cause}"
    ))
    .with_hint("let the job apply that, which it does by itself, and verify again")
}

impl Changing {
    fn add_to(self, digests: &mut Digests) -> Result<()> {
        if self.is_truncated {
            digests.truncate(Side::InFlight);
        }
        let mut batch = Vec::<Vec<u8>>::new();
        let mut add = |batch: &mut Vec<Vec<u8>>| {
            digests.add_changing(&self.codec.decode(std::mem::take(batch).iter().map(Vec::as_slice))?)
        };
        for part in self.keys.parts(usize::MAX) {
            self.keys.read(part, |key, _| {
                batch.push(key.to_vec());
                if batch.len() == KEYS_PER_BATCH { add(&mut batch) } else { Ok(()) }
            })?;
        }
        if batch.is_empty() { Ok(()) } else { add(&mut batch) }
    }
}
