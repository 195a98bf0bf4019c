//! Decides what a lane does about a record that has come too late: nothing, go back and read again, or stop.

use std::time::Duration;

use anabranch_api::{Error, MergeRule, RecordId, Result};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    context::Lane,
    output::{Finish, Output},
};
use crate::{
    job::WorkUnit,
    read::{
        order::{Cause, LateRecord, Marked, Reach, Summary},
        phases::seek_in,
    },
};

/// A second try may follow a crash or a restart of the feed. A third means that reading again does not help.
const MAX_REWINDS_FOR_A_RECORD: usize = 2;
const REMEMBERED_REWINDS: usize = 32;
/// Producers whose clocks differ make records look late without end, even if they have no key in common. So a lane
/// goes back for only this many in a series.
const MAX_SUSPICIONS: u32 = 10;
/// A series ends once no record has looked late for this long.
const END_OF_A_SERIES: Duration = Duration::from_secs(3600);

/// The late records that a lane has met in this run.
#[derive(Default)]
pub(super) struct LateRecords {
    /// The records for which it has gone back, the latest first.
    rewinds: Vec<RecordId>,
    /// The length of the series of suspicions, and the time of its last.
    suspicions: Option<(u32, Instant)>,
    has_warned: bool,
}

impl LateRecords {
    /// Returns why the writer must close, unless the order of this record does not matter to the sink.
    pub(super) async fn handle(
        &mut self,
        late: &LateRecord,
        rule: &MergeRule,
        output: &mut Output<'_>,
    ) -> Result<Option<Finish>> {
        let lane = output.lane;
        let source = &lane.run.job.source;
        let record = &late.record;
        let has_passed = |record: &RecordId| output.position.offset(&record.split) > Some(record.offset);
        let matters = match &late.cause {
            Cause::Truncate => true,
            Cause::Keys => rule.heeds_order(),
            Cause::Displaced | Cause::Suspicion => rule.heeds_order() && !keys_stay_in_their_splits(lane),
            Cause::Tie(rival) => *rule == MergeRule::Last && !has_passed(rival),
        };
        if !matters || has_passed(record) {
            return Ok(None);
        }
        let tries = self.rewinds.iter().filter(|earlier| *earlier == record).count();
        // A changelog would get the later changes twice.
        let may_rewind =
            tries < MAX_REWINDS_FOR_A_RECORD && !output.commits_only_at_the_end() && !lane.target().is_changelog();
        if late.cause == Cause::Suspicion && !(self.note_suspicion() && may_rewind) {
            self.warn_of_clocks(lane, record);
            return Ok(None);
        }
        if lane.splits().is_some() {
            return Ok(Some(Finish::NeedsWholeTable));
        }
        if let Cause::Tie(rival) = &late.cause {
            let rival = source.locate(rival);
            let message = format!("nothing tells whether it came before or after {rival}, which changes the same row");
            return Ok(Some(block(lane, record, message)));
        }
        if !may_rewind {
            let message = match lane.target().is_changelog() {
                true => "it belongs before changes of other partitions that the changelog already has",
                false => {
                    "it belongs before records of other partitions that the source's timestamps put far ahead of it"
                }
            };
            return Ok(Some(block(lane, record, message.into())));
        }
        rewind(output, late).await?;
        self.rewinds.insert(0, record.clone());
        self.rewinds.truncate(REMEMBERED_REWINDS);
        Ok(Some(Finish::Reopen))
    }

    /// Returns whether to act on it.
    fn note_suspicion(&mut self) -> bool {
        let series = self.suspicions.filter(|(_, last)| last.elapsed() < END_OF_A_SERIES);
        let count = series.map_or(1, |(count, _)| count.saturating_add(1));
        self.suspicions = Some((count, Instant::now()));
        count <= MAX_SUSPICIONS
    }

    fn warn_of_clocks(&mut self, lane: &Lane, record: &RecordId) {
        if !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "{}: timestamps such as that of {} do not order the partitions, so each key must stay in one",
                lane.name(),
                lane.run.job.source.locate(record)
            );
        }
    }
}

/// Whether the lane has only some of the table's splits, and the event can be put in order only among them all.
pub(super) fn needs_whole_table(lane: &Lane, rule: &MergeRule, event: &Summary) -> bool {
    let harmless = if keys_stay_in_their_splits(lane) { Reach::Displaced } else { Reach::Home };
    lane.splits().is_some() && event.reach > harmless && (rule.heeds_order() || event.reach == Reach::Truncate)
}

/// Whether the user has said so.
fn keys_stay_in_their_splits(lane: &Lane) -> bool {
    lane.target().config.work_unit == Some(WorkUnit::Partition)
}

/// Commits a position from which all splits are read again, with the late record in its place.
async fn rewind(output: &mut Output<'_>, late: &LateRecord) -> Result<()> {
    // A sink may remember how it has written the records past its position, to write them alike after a crash. It
    // must not do so for this replay, so they are committed first.
    output.commit().await?;
    let lane = output.lane;
    let source = &*lane.run.job.source;
    let since_ms = output.position.reaching_back(late.since);
    let since = Timestamp::from_millisecond(since_ms.max(0)).map_err(Error::internal)?;
    let cut = seek_in(source, &lane.table.spec, &output.position, &since.to_string()).await?;
    if output.position.set_back(&cut, since_ms) {
        let place = source.locate(&late.record);
        tracing::info!("{}: {place} has come late, so the partitions are read again from {since}", lane.name());
    }
    output.commit_now().await
}

fn block(lane: &Lane, record: &RecordId, message: String) -> Finish {
    let RecordId { split, offset } = record;
    let past = format!("topic:{},partition:{},offset:{}", split.stream, split.partition, offset + 1);
    Finish::Blocked(Error::blocked(record.clone(), message).with_hint(format!(
        "pass over it with `anabranch seek CONFIG --sink {} --table {} --to {past}`, and then write or delete its \
         rows once more in the source; after a truncate, write to a new table from a fresh snapshot",
        lane.progress.sink, lane.progress.table
    )))
}
