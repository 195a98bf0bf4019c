//! Table services: compaction, cleaning and archiving.
//!
//! Only the writer [plans](compaction_plan) compactions. The rest may run beside it, in one process at a time, which
//! the caller ensures with a lease. Each service can be cut short at any point, and its next run finishes the work.

pub mod archive;
mod archive_history;
pub mod clean;
pub mod compaction;
pub mod compaction_plan;
pub mod trigger;

use std::time::Duration;

use anabranch_api::Result;

use crate::{
    format::{
        history,
        timeline::{Instant, Timeline},
    },
    options::Retention,
    table::{OLD_ARCHIVE_FOLDER, Table},
};

/// Work that has waited for this many commits, or a plan that has waited this long, is taken to have nobody to do it.
const LONGEST_WAIT_COMMITS: usize = 10;
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Whether nobody has run the services for long, although they had work.
pub fn are_overdue(table: &Table, timeline: &Timeline, retention: Retention) -> bool {
    let is_overdue = |plan: &Instant| {
        let later_commits = timeline.commits().filter(|commit| commit.time > plan.time).count();
        later_commits >= LONGEST_WAIT_COMMITS || trigger::has_age(table, plan.began(), LONGEST_WAIT)
    };
    timeline.pending("compaction").any(is_overdue)
        || timeline.commits().count() >= retention.keep_max as usize + LONGEST_WAIT_COMMITS
}

/// Checks that the table can still be written, and removes what a killed run of the services was writing.
pub fn prepare(table: &Table) -> Result<()> {
    table.check_still_writable()?;
    let storage = &table.storage;
    let timeline = table.timeline()?;
    // The writer may be adding its own instants meanwhile.
    storage
        .delete_unfinished(Timeline::folder(table.definition.version), |name| timeline.is_written_by_services(name))?;
    [OLD_ARCHIVE_FOLDER, history::FOLDER].into_iter().try_for_each(|folder| storage.delete_unfinished(folder, |_| true))
}
