//! Decides when a compaction is due: by the number of commits since the last plan, by their age, or by both.

use std::time::Duration;

use anabranch_api::Problem;

use crate::{
    clock,
    config::{HudiConfig, TableType, TriggerStrategy},
    format::timeline::{Instant, Timeline},
    settings::agreed,
    table::Table,
};

const DEFAULT_DELTA_SECONDS: u32 = 3600;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Trigger {
    commits: Option<usize>,
    pub(crate) age: Option<Duration>,
    needs_both: bool,
}

impl Trigger {
    pub(crate) fn check(config: &HudiConfig, problems: &mut Vec<Problem>) -> Self {
        let seconds = [
            ("compaction.delta_seconds", config.delta_seconds),
            ("hoodie.compact.inline.max.delta.seconds", config.spark_delta_seconds),
        ];
        let strategy = [
            ("compaction.trigger.strategy", config.trigger_strategy),
            ("hoodie.compact.inline.trigger.strategy", config.spark_trigger_strategy),
        ];
        let (seconds, strategy) = (agreed(seconds, problems), agreed(strategy, problems));
        let strategy = match strategy {
            Some((_, strategy)) => strategy,
            None if config.delta_commits == 0 && seconds.is_none() => TriggerStrategy::NumCommits,
            None => TriggerStrategy::NumOrTime,
        };
        if let Some((key, _)) = seconds.filter(|_| strategy == TriggerStrategy::NumCommits) {
            problems.push(Problem::warning(key, "has no effect with the trigger strategy `num_commits`"));
        }
        let age = Duration::from_secs(seconds.map_or(DEFAULT_DELTA_SECONDS, |(_, seconds)| seconds).into());
        let counts = config.delta_commits > 0 && strategy != TriggerStrategy::TimeElapsed;
        Self {
            commits: counts.then_some(config.delta_commits as usize),
            age: (strategy != TriggerStrategy::NumCommits).then_some(age),
            needs_both: strategy == TriggerStrategy::NumAndTime,
        }
    }

    pub(crate) fn is_due(&self, table: &Table, timeline: &Timeline) -> bool {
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

/// The write from which the age counts: the first delta commit after the last plan, or else that plan once it has run.
/// It may have left logs out: those of a file group that was in an earlier plan, or of a worker's open commit.
fn start_of_age(timeline: &Timeline) -> Option<&Instant> {
    let first_commit = delta_commits(timeline.since_last_plan()).filter(|write| write.is_completed()).last();
    first_commit.or_else(|| timeline.writes().rfind(|write| write.is_compaction()).filter(|plan| plan.is_completed()))
}
