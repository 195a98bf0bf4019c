//! What `anabranch compact` does to a table. Each step returns lines for the user.

use anabranch_api::{Maintenance, Result};

use super::{Services, ownership, spark};
use crate::{
    format::timeline::{Instant, State, Timeline},
    write::{plan, unique_keys},
};

impl Services {
    pub(crate) fn maintain(&mut self, request: Maintenance) -> Result<Vec<String>> {
        ownership::check_no_repair(&self.table)?;
        self.adopts = request.adopts;
        if request.dry_run {
            return self.describe(request);
        }
        let _lease = self.lease()?.map_err(|holder| self.busy(&holder))?;
        self.prepare()?;
        let mut done = self.remove_foreign_writes()?;
        // A file group can be in one plan only, so the earlier plans come first.
        done.extend(self.compact_with(request)?);
        if request.catches_up {
            if !plan::plan_outstanding(&self.table, &self.settings)? {
                done.push("the newest logs were not compacted, since the running job has not planned that".into());
            }
            done.extend(self.compact_with(request)?);
        }
        done.extend(self.clean_and_archive()?);
        done.extend(unique_keys::certify(&self.table, &self.settings, self.memory_bytes)?.map(str::to_owned));
        for instant in ownership::foreign(&self.table.timeline()?)? {
            done.push(format!("left another program's unfinished {} {} alone", instant.action(), instant.time));
        }
        if done.is_empty() {
            done.push("nothing to do".into());
        }
        Ok(done.iter().map(|line| format!("{}: {line}", self.table.storage.location())).collect())
    }

    fn describe(&self, request: Maintenance) -> Result<Vec<String>> {
        let (snapshot, location) = (self.table.snapshot()?, self.table.storage.location());
        let timeline = &snapshot.timeline;
        let removed = self.removable_writes(timeline)?.into_iter();
        let mut lines: Vec<_> = removed.map(|write| format!("would remove {}", timeline.describe(write))).collect();
        lines.extend(self.plans(timeline, "compaction")?.iter().map(|plan| match request.delegate {
            true => spark::describe(&self.table, &self.settings, &plan.time),
            false => format!("would run the compaction {} of {location}", plan.time),
        }));
        if request.catches_up
            && let groups @ 1.. = plan::outstanding(&self.table, &snapshot, &self.settings)?.len()
        {
            // With Spark the lines are commands for a shell.
            let comment = if request.delegate { "# " } else { "" };
            lines.push(format!("{comment}would plan and run a compaction of {groups} file groups of {location}"));
        }
        Ok(lines)
    }

    fn compact_with(&self, request: Maintenance) -> Result<Vec<String>> {
        if !request.delegate {
            return self.run_compactions();
        }
        let run = |plan: &Instant| {
            spark::compact(&self.table, &self.settings, &plan.time)?;
            Ok(format!("Spark ran the compaction {}", plan.time))
        };
        self.plans(&self.table.timeline()?, "compaction")?.iter().map(run).collect()
    }

    fn removable_writes<'a>(&self, timeline: &'a Timeline) -> Result<Vec<&'a Instant>> {
        let mut found = Vec::new();
        for instant in ownership::foreign(timeline)? {
            if self.adopts && ownership::is_removable(&self.table, instant)? {
                ownership::check_has_no_files(&self.table, timeline, instant, self.settings.config.listing_tasks)?;
                found.push(instant);
            }
        }
        Ok(found)
    }

    fn remove_foreign_writes(&self) -> Result<Vec<String>> {
        let timeline = self.table.timeline()?;
        let remove = |write: &Instant| {
            timeline.delete(write, State::Inflight)?;
            timeline.delete(write, State::Requested)?;
            Ok(format!("removed the {} {}, which had no files", write.action(), write.time))
        };
        self.removable_writes(&timeline)?.into_iter().map(remove).collect()
    }
}
