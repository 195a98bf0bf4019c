//! What a lane does about a record that has come out of order.

use std::time::Duration;

use anabranch_api::{
    Error, MergeRule, RecordId, Result, lock,
    order::{Cause, Disorder, Passage, Reach},
};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{Finish, session::Session};
use crate::{WorkUnit, read::phases::log_of};

/// A second try may follow a crash or a restart of the feed. A third means that reading again does not help.
const MOST_SETBACKS_FOR_A_RECORD: usize = 2;
const REMEMBERED_SETBACKS: usize = 32;
/// Producers whose clocks differ raise suspicion without end, though they have no key in common. So a lane goes back
/// only for the first of a series, which ends after a calm time.
const MOST_SUSPICIONS: u32 = 10;
const CALM: Duration = Duration::from_secs(3600);

/// Why a lane has gone back in this run.
#[derive(Default)]
pub(super) struct Setbacks {
    records: Vec<RecordId>,
    /// The length of the series, and the time of its last.
    suspicions: Option<(u32, Instant)>,
    has_warned: bool,
}

impl Setbacks {
    fn count(&self, record: &RecordId) -> usize {
        self.records.iter().filter(|earlier| *earlier == record).count()
    }

    fn note(&mut self, record: &RecordId) {
        self.records.insert(0, record.clone());
        self.records.truncate(REMEMBERED_SETBACKS);
    }

    /// Returns whether to act on it.
    fn note_suspicion(&mut self) -> bool {
        let series = self.suspicions.filter(|(_, last)| last.elapsed() < CALM);
        let count = series.map_or(1, |(count, _)| count.saturating_add(1));
        self.suspicions = Some((count, Instant::now()));
        count <= MOST_SUSPICIONS
    }
}

impl Session<'_> {
    /// Whether an event needs a writer that has all of the table's splits, and this one has not.
    pub(super) fn needs_whole_table(&self, passage: &Passage) -> bool {
        let most = if self.trusts_placement() { Reach::Displaced } else { Reach::Home };
        self.lane.splits().is_some()
            && passage.reach > most
            && (self.rule.heeds_order() || passage.reach == Reach::Truncate)
    }

    /// The user has said that keys stay in their partitions.
    fn trusts_placement(&self) -> bool {
        self.lane.target().config.work_unit == Some(WorkUnit::Partition)
    }

    pub(super) async fn mend(&mut self, disorder: &Disorder) -> Result<Option<Finish>> {
        let has_passed = |record: &RecordId| self.position.offset(&record.split) > Some(record.offset);
        let matters = match &disorder.cause {
            Cause::Truncate => true,
            Cause::Keys => self.rule.heeds_order(),
            Cause::Displaced | Cause::Suspicion => self.rule.heeds_order() && !self.trusts_placement(),
            Cause::Tie(rival) => self.rule == MergeRule::Last && !has_passed(rival),
        };
        if !matters || has_passed(&disorder.record) {
            return Ok(None);
        }
        let tries = lock(&self.lane.setbacks).count(&disorder.record);
        let may_go_back = tries < MOST_SETBACKS_FOR_A_RECORD && !self.commits_only_at_the_end();
        if disorder.cause == Cause::Suspicion && !(lock(&self.lane.setbacks).note_suspicion() && may_go_back) {
            self.warn_of_clocks(&disorder.record);
            return Ok(None);
        }
        if self.lane.splits().is_some() {
            return Ok(Some(Finish::NeedsWholeTable));
        }
        let (source, record) = (&self.lane.run.job.source, &disorder.record);
        if let Cause::Tie(rival) = &disorder.cause {
            let message = format!(
                "nothing tells whether it came before or after {}, which changes the same row",
                source.locate(rival)
            );
            return Ok(Some(self.stop_for_order(record, message)));
        }
        if !may_go_back {
            let message = "it belongs before records of other partitions that Kafka's timestamps put far ahead of it";
            return Ok(Some(self.stop_for_order(record, message.into())));
        }
        // A sink may remember how it has written the records past its position, to write them alike after a crash.
        self.commit().await?;
        let since_ms = self.position.reaching_back(disorder.since);
        let since = Timestamp::from_millisecond(since_ms.max(0)).map_err(Error::internal)?;
        let cut = log_of(&**source)?.seek(&self.lane.table.spec, &self.position, &since.to_string()).await?;
        if self.position.set_back(&cut, since_ms) {
            let (name, place) = (self.lane.name(), source.locate(record));
            tracing::info!("{name}: {place} has come late, so the partitions are read again from {since}");
        }
        self.commit_now().await?;
        lock(&self.lane.setbacks).note(record);
        Ok(Some(Finish::Reopen))
    }

    fn warn_of_clocks(&self, record: &RecordId) {
        if !std::mem::replace(&mut lock(&self.lane.setbacks).has_warned, true) {
            let (name, place) = (self.lane.name(), self.lane.run.job.source.locate(record));
            tracing::warn!(
                "{name}: timestamps such as that of {place} do not order the partitions, so each key must stay in one"
            );
        }
    }

    fn stop_for_order(&self, record: &RecordId, message: String) -> Finish {
        let RecordId { split, offset } = record;
        let (sink, table) = (&self.lane.progress.sink, &self.lane.progress.table);
        let past = format!("topic:{},partition:{},offset:{}", split.stream, split.partition, offset + 1);
        Finish::Stopped(Error::blocked(record.clone(), message).with_hint(format!(
            "pass over it with `anabranch seek CONFIG --sink {sink} --table {table} --to {past}`, and then write or \
             delete its rows once more in the source; after a truncate, write to a new table from a fresh snapshot"
        )))
    }
}
