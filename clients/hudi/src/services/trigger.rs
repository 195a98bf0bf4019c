//! Decides when a compaction is due: by the number of commits since the last plan, by their age, or by both.

use std::time::Duration;

use crate::{
    clock,
    format::timeline::{Instant, Timeline},
    options::TableType,
    table::Table,
};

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
    /// Whether the writer should plan a compaction. That is never so for a copy-on-write table.
    pub fn is_due(&self, table: &Table, timeline: &Timeline) -> bool {
        let by_count = self.commits.map(|least| delta_commits(timeline.since_last_plan()).count() >= least);
        let by_age = self.age.map(|_| start_of_age(timeline).is_some_and(|write| self.is_old(table, write)));
        let mut reached = by_count.into_iter().chain(by_age);
        table.definition.table_type == TableType::MergeOnRead
            && if self.needs_both { reached.all(|is_reached| is_reached) } else { reached.any(|is_reached| is_reached) }
    }

    fn is_old(&self, table: &Table, write: &Instant) -> bool {
        let age = clock::now_unasked(table.storage.location()).duration_since(write.began());
        self.age.is_some_and(|limit| Duration::try_from(age).is_ok_and(|age| age >= limit))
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

fn delta_commits<'a>(writes: impl Iterator<Item = &'a Instant>) -> impl Iterator<Item = &'a Instant> {
    writes.filter(|write| write.action() == "deltacommit")
}

/// The write from which the age counts: the first delta commit after the last plan.
///
/// Without such a commit it is that plan, once it has run. The plan may have left out logs that still await compaction:
/// those of a file group that was in an earlier plan, or those of a worker's open commit.
fn start_of_age(timeline: &Timeline) -> Option<&Instant> {
    let first_commit = delta_commits(timeline.since_last_plan()).filter(|write| write.is_completed()).last();
    first_commit.or_else(|| timeline.writes().rfind(|write| write.is_compaction()).filter(|plan| plan.is_completed()))
}
