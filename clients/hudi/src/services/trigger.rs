//! Decides when a compaction is due, and which file groups it takes.
//!
//! Compacting a file group rewrites all of it. So the count of commits takes only the groups whose logs repay that, and
//! the others wait for the age, which bounds how far behind the base files are.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    clock,
    format::timeline::{Instant, Timeline},
    options::TableType,
    table::{
        Table,
        view::{DataFile, Slice},
    },
};

/// Logs repay a compaction once the base file is at most this many times their size.
const BASE_BYTES_PER_LOG_BYTE: u64 = 4;
/// Opening a log costs a reader about as much as reading this many bytes.
const OPENING_BYTES: u64 = 128 << 10;
/// A file group with this many logs is compacted however small they are.
const MAX_LOGS: usize = 100;

/// When a compaction is due. A limit that is `None` is turned off.
#[derive(Debug, Clone, Copy)]
pub struct Trigger {
    /// The number of delta commits at which a compaction is due.
    pub commits: Option<usize>,
    /// The age of the oldest change not yet compacted at which one is due.
    pub age: Option<Duration>,
    /// Whether both limits must be reached, rather than either.
    pub needs_both: bool,
}

impl Trigger {
    /// Whether the writer should look for file groups to compact. That is never so for a copy-on-write table.
    /// `waiting_since` is the time of the oldest log that it left out when it last looked.
    pub fn is_due(&self, table: &Table, timeline: &Timeline, waiting_since: Option<Timestamp>) -> bool {
        let oldest = start_of_age(timeline).map(Instant::began).into_iter().chain(waiting_since).min();
        let by_age = self.age.map(|age| oldest.is_some_and(|time| has_age(table, time, age)));
        let mut reached = self.has_count(timeline).into_iter().chain(by_age);
        table.definition.table_type == TableType::MergeOnRead
            && if self.needs_both { reached.all(|is_reached| is_reached) } else { reached.any(|is_reached| is_reached) }
    }

    /// For each of the file groups that have logs and are in no plan, whether a plan that [is due](Self::is_due) takes
    /// it.
    pub fn choose(&self, table: &Table, timeline: &Timeline, groups: &[&Slice]) -> Vec<bool> {
        // Without an age, nothing would ever take a group that is left out. And a plan after every commit is asked for
        // only to keep the base files current.
        let Some(age) = self.age.filter(|_| self.needs_both || self.commits != Some(1)) else {
            return vec![true; groups.len()];
        };
        let has_waited = |files: &Slice, age| files.logged_since.is_some_and(|time| has_age(table, time, age));
        let by_age = groups.iter().any(|files| has_waited(files, age));
        let by_count = !self.needs_both && self.has_count(timeline) == Some(true);
        let is_taken = |files: &Slice| {
            // Groups that would soon come of age go along, or each would get a plan of its own.
            (by_age && has_waited(files, age / 2)) || ((by_age || by_count) && repays_compaction(files))
        };
        groups.iter().map(|files| is_taken(files)).collect()
    }

    fn has_count(&self, timeline: &Timeline) -> Option<bool> {
        self.commits.map(|least| delta_commits(timeline.since_last_plan()).count() >= least)
    }

    fn is_old(&self, table: &Table, write: &Instant) -> bool {
        self.age.is_some_and(|age| has_age(table, write.began(), age))
    }

    /// The oldest write that must stay on the timeline, or a compaction would fall due later than it should.
    pub(super) fn oldest_needed<'a>(&self, table: &Table, timeline: &'a Timeline) -> Option<&'a Instant> {
        let by_count = timeline.since_last_plan().take(self.commits.unwrap_or(0)).last();
        if self.age.is_none() || (self.commits.is_some() && !self.needs_both) {
            return by_count;
        }
        let since_plan = || delta_commits(timeline.since_last_plan());
        let by_age = since_plan().find(|commit| self.is_old(table, commit)).or_else(|| since_plan().last());
        by_count.into_iter().chain(by_age).min_by_key(|write| &write.time)
    }
}

pub(super) fn has_age(table: &Table, time: Timestamp, least: Duration) -> bool {
    let age = clock::now_unasked(table.storage.location()).duration_since(time);
    Duration::try_from(age).is_ok_and(|age| age >= least)
}

fn repays_compaction(files: &Slice) -> bool {
    let Some(base) = &files.base else { return true };
    let log_bytes: u64 = files.logs.iter().map(|log| log.size + OPENING_BYTES).sum();
    // The write of such a log began before the last plan and completed after it. Archiving keeps that write only until
    // the next plan, which therefore must take the group.
    let is_across_a_plan =
        |log: &DataFile| log.parsed().zip(base.parsed()).is_some_and(|(log, base)| log.instant < base.instant);
    log_bytes * BASE_BYTES_PER_LOG_BYTE >= base.size
        || files.logs.len() >= MAX_LOGS
        || files.logs.iter().any(is_across_a_plan)
}

fn delta_commits<'a>(writes: impl Iterator<Item = &'a Instant>) -> impl Iterator<Item = &'a Instant> {
    writes.filter(|write| write.action() == "deltacommit")
}

/// The write from which the age counts: the first delta commit after the last plan.
///
/// Without such a commit it is that plan, once it has run. The plan may have left out logs that still await compaction:
/// those that did not repay it, those of a file group that was in an earlier plan, or those of a worker's open commit.
fn start_of_age(timeline: &Timeline) -> Option<&Instant> {
    let first_commit = delta_commits(timeline.since_last_plan()).filter(|write| write.is_completed()).last();
    first_commit.or_else(|| timeline.writes().rfind(|write| write.is_compaction()).filter(|plan| plan.is_completed()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::names;

    #[test]
    fn logs_repay_a_compaction_by_their_size_their_number_or_a_write_across_a_plan() {
        let repays = |count: u32, size: u64, instant: &str| {
            let base = DataFile { name: names::base("a", 0, "20"), size: 1 << 30 };
            let logs = (0..count).map(|version| DataFile { name: names::log("a", instant, version, instant), size });
            repays_compaction(&Slice { logs: logs.collect(), ..Slice::of_base("20", base) })
        };
        assert_eq!([repays(2, 120 << 20, "20"), repays(2, 128 << 20, "20")], [false, true]);
        assert_eq!([repays(99, 1, "21"), repays(100, 1, "21")], [false, true]);
        assert!(repays(1, 1, "19"));
    }
}
