//! What `anabranch compact` does to a table. Each step returns lines for the user.

mod plan;
mod spark;
mod unique_keys;

use std::sync::Arc;

use anabranch_api::{Maintenance, Result};
use anabranch_client_hudi::{
    format::timeline::{Instant, State},
    services::{self, compaction_plan},
    table::Table,
    transaction::other_writers,
};

use crate::{services::Services, settings::Settings};

pub(crate) fn run(table: &Table, settings: &Arc<Settings>, request: Maintenance) -> Result<Vec<String>> {
    other_writers::check_no_restore_or_indexing(table)?;
    if request.dry_run {
        return describe(table, settings, request);
    }
    let mut services = Services::new(table.clone(), settings.clone(), request.memory_bytes);
    services.adopts = request.adopts;
    let _lease = services.lease()?.map_err(|holder| services.busy(&holder))?;
    services::prepare(table)?;
    let mut done = if request.adopts { remove_foreign_writes(table, settings)? } else { Vec::new() };
    let run_plans = || match request.delegate {
        true => run_plans_with_spark(table, settings, request.adopts),
        false => services.run_compactions(),
    };
    // A file group can be in one plan only, so the earlier plans come first.
    done.extend(run_plans()?);
    if request.catches_up {
        if !plan::plan_outstanding(table, settings)? {
            done.push("the newest logs were not compacted, since the running job has not planned that".into());
        }
        done.extend(run_plans()?);
    }
    done.extend(services.clean_and_archive()?);
    done.extend(unique_keys::certify(table, settings, request.memory_bytes)?.map(str::to_owned));
    for instant in other_writers::foreign(&table.timeline()?)? {
        done.push(format!("left another program's unfinished {} {} alone", instant.action(), instant.time));
    }
    if done.is_empty() {
        done.push("nothing to do".into());
    }
    Ok(done.iter().map(|line| format!("{}: {line}", table.storage.location())).collect())
}

fn describe(table: &Table, settings: &Settings, request: Maintenance) -> Result<Vec<String>> {
    let snapshot = table.snapshot()?;
    let timeline = &snapshot.timeline;
    let location = table.storage.location();
    let listing_tasks = settings.config.listing_tasks;
    let mut lines = Vec::new();
    if request.adopts {
        let removed = other_writers::removable_writes(table, timeline, listing_tasks)?;
        lines.extend(removed.iter().map(|write| format!("would remove {}", timeline.describe(write))));
    }
    for plan in other_writers::our_pending(timeline, "compaction", request.adopts)? {
        lines.push(match request.delegate {
            true => spark::describe(table, settings, &plan.time),
            false => format!("would run the compaction {} of {location}", plan.time),
        });
    }
    if request.catches_up
        && let groups @ 1.. = compaction_plan::outstanding(table, &snapshot, listing_tasks)?.len()
    {
        // With Spark the lines are commands for a shell.
        let comment = if request.delegate { "# " } else { "" };
        lines.push(format!("{comment}would plan and run a compaction of {groups} file groups of {location}"));
    }
    Ok(lines)
}

fn run_plans_with_spark(table: &Table, settings: &Settings, adopts: bool) -> Result<Vec<String>> {
    let run = |plan: &Instant| {
        spark::compact(table, settings, &plan.time)?;
        Ok(format!("Spark ran the compaction {}", plan.time))
    };
    other_writers::our_pending(&table.timeline()?, "compaction", adopts)?.iter().map(run).collect()
}

fn remove_foreign_writes(table: &Table, settings: &Settings) -> Result<Vec<String>> {
    let timeline = table.timeline()?;
    let remove = |write: &Instant| {
        timeline.delete(write, State::Inflight)?;
        timeline.delete(write, State::Requested)?;
        Ok(format!("removed the {} {}, which had no files", write.action(), write.time))
    };
    other_writers::removable_writes(table, &timeline, settings.config.listing_tasks)?.into_iter().map(remove).collect()
}
