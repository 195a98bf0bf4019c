//! Opens and completes the instant that publishes the writer's files.

use std::collections::BTreeMap;

use anabranch_api::{Error, Position, Result};
use anabranch_storage::join;
use serde_json::json;

use super::{
    TableWriter,
    evolve::Rewrite,
    group_writer::{CommitFiles, Form},
    groups::OpenFiles,
    held, markers, open,
    open_commit::OpenCommit,
    publish,
};
use crate::{
    config::TableType,
    format::{
        metadata::{Commit, SCHEMA_KEY, WriteStat},
        records,
        timeline::{Minter, State, Timeline},
    },
    parallel,
    services::{
        ownership::{self, OUR_MARK},
        rollback::PART_MARK,
    },
    table::{
        base_file,
        view::{DataFile, Slice},
    },
};

impl TableWriter {
    fn action(&self) -> &'static str {
        match self.table.definition.table_type {
            _ if self.settings.replaces.is_some() => "replacecommit",
            TableType::MergeOnRead => "deltacommit",
            TableType::CopyOnWrite => "commit",
        }
    }

    fn new_metadata(&self, extra_metadata: BTreeMap<String, String>) -> Commit {
        Commit { extra_metadata, operation_type: self.settings.operation_type().to_owned(), ..Commit::default() }
    }

    /// The open commit, after opening one if there is none.
    pub(super) fn take_open_commit(&mut self) -> Result<OpenCommit> {
        self.open_commit.take().map_or_else(|| self.in_turn(Self::begin), Ok)
    }

    fn begin(&mut self) -> Result<OpenCommit> {
        held(&self.lease)?.verify()?;
        self.catch_up()?;
        if !self.exists {
            open::create_files(&self.table)?;
            self.exists = true;
        }
        let (action, version) = (self.action(), self.table.definition.version);
        let mut mark = BTreeMap::from([(OUR_MARK.to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
        mark.extend(self.part.as_ref().map(|part| (PART_MARK.to_owned(), part.names().join(","))));
        let inflight = self.new_metadata(mark.clone()).encode(version)?;
        // Hudi's writers leave the request of a commit empty. The mark shows from the first file on that it is ours.
        let request = if action == "replacecommit" {
            let record = json!({"operationType": self.settings.operation_type(), "extraMetadata": mark, "version": 1});
            records::encode(&records::requested_replace(), record)?
        } else {
            inflight.clone()
        };
        let timeline = &mut self.snapshot.timeline;
        let instant = timeline.mint(Minter::Writer)?;
        let begun = timeline
            .record(&instant, action, State::Requested, request, Minter::Writer)
            .and_then(|()| timeline.record(&instant, action, State::Inflight, inflight, Minter::Writer));
        // If it came late, it may be the timeline's first instant, and would hide the commits archived meanwhile.
        if let Err(lapse) = self.table.storage.check_lease() {
            return timeline.take_back(&instant).and(Err(lapse));
        }
        begun?;
        let inflight =
            self.part.as_ref().map(|_| join(Timeline::folder(version), &format!("{instant}.{action}.inflight")));
        Ok(OpenCommit::new(instant, inflight))
    }

    /// The timeline now. Fails if anyone but the table services has changed it while we had the lease.
    fn look(&self) -> Result<Timeline> {
        let (known, timeline) = (&self.snapshot.timeline, self.table.timeline()?);
        ownership::check_none_is_running(&self.table, known, &timeline)?;
        let foreign = timeline.writes().find(|instant| known.write_at(&instant.time).is_none());
        let undone = known.writes().next_back().filter(|last| timeline.write_at(&last.time).is_none());
        match foreign.or(undone) {
            Some(instant) => {
                Err(Error::unavailable(format!("another writer has added or removed {}", timeline.describe(instant)))
                    .with_hint("other programs may write to the table only while the job is stopped"))
            }
            None => Ok(timeline),
        }
    }

    /// Learns of the compactions that have completed beside us. Only between commits.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if let Some(part) = self.part.clone() {
            self.groups.forget_all();
            self.catch_up_with_workers(&part)?;
            self.undo_rivals(&part)?;
            // Their files are about to be read with our types.
            return self.merged_schema().map(drop);
        }
        let timeline = self.look()?;
        let is_done = |time: &str| timeline.is_committed(time);
        let mut compacting = std::mem::take(&mut self.snapshot.compacting);
        compacting.extract_if(|_, time| is_done(time)).for_each(|((partition, _), _)| self.groups.forget(&partition));
        (self.snapshot.timeline, self.snapshot.compacting) = (timeline, compacting);
        Ok(())
    }

    pub(crate) fn commit(&mut self, position: &Position) -> Result<()> {
        self.flush()?;
        if self.in_turn(|this| this.commit_in_turn(position))? {
            self.services.after_commit(&self.snapshot.timeline)
        } else {
            Ok(())
        }
    }

    /// Returns whether it has added to the timeline.
    fn commit_in_turn(&mut self, position: &Position) -> Result<bool> {
        let position = match self.part.clone() {
            Some(part) => self.catch_up_with_workers(&part).map(|()| self.merged_position(&part, position))?,
            None if self.settings.replaces.is_some() => self.checkpoint.laid_under(position),
            None => position.clone(),
        };
        match self.settings.replaces {
            // A load without rows has nothing to make a table from.
            Some(_) if !self.exists => return Ok(false),
            None if self.open_commit.is_none() => {
                held(&self.lease)?.verify()?;
                self.checkpoint.keep_copy(&self.table.storage, None, &position)?;
                self.checkpoint.position = position;
                return Ok(false);
            }
            _ => {}
        }
        // Spark takes the schema from the commit that began last, so an empty one repeats a change that it would miss.
        while self.complete(&position)? {}
        self.plan_after_commit()?;
        Ok(true)
    }

    /// Returns whether it has changed the schema behind a commit that began later.
    fn complete(&mut self, position: &Position) -> Result<bool> {
        let mut commit = self.take_open_commit()?;
        self.mark_outdated_groups()?;
        self.rewrite_staged_groups(&mut commit)?;
        let merged = self.part.is_some().then(|| self.merged_schema()).transpose()?;
        let (schema, is_changed) =
            merged.as_ref().map_or((&*self.admitter.schema, false), |(schema, is)| (schema, *is));
        let mut metadata = self.new_metadata(self.checkpoint.entries(position)?);
        if !schema.is_empty() {
            metadata.extra_metadata.insert(SCHEMA_KEY.to_owned(), schema.avro_text.clone());
        }
        let written = self.groups.groups.iter_mut().flat_map(|group| std::mem::take(&mut group.open).published);
        written.for_each(|stat| metadata.add(stat));
        metadata.partition_to_replace_file_ids =
            self.settings.replaces.map(|which| self.replaced_groups(which)).transpose()?;

        self.table.check_still_writable()?;
        let (action, mut timeline) = (self.action(), self.look()?);
        let content = metadata.encode(self.table.definition.version)?;
        let file = (&*commit.instant, action, State::Completed);
        publish::record(&self.table, held(&self.lease)?, &mut timeline, file, content)?;
        tracing::debug!("table {}: committed {}", self.settings.table.name, commit.instant);
        self.snapshot.timeline = timeline;
        self.table.storage.delete_folder(&markers::folder(&commit.instant))?;
        self.checkpoint.keep_copy(&self.table.storage, Some(&commit.instant), position)?;
        self.checkpoint.position.clone_from(position);
        self.tombstones.iter_mut().try_for_each(|tombstones| tombstones.after_commit(&self.table.storage))?;
        Ok(is_changed && self.snapshot.timeline.commits().any(|other| other.time > commit.instant))
    }

    fn mark_outdated_groups(&mut self) -> Result<()> {
        let rewrite = std::mem::take(&mut self.rewrite);
        if rewrite == Rewrite::Nothing {
            return Ok(());
        }
        if self.part.is_some() {
            return Err(Error::failed("a column has a wider type, for which the table's files must be written again")
                .with_hint("stop the workers, run the job with `--once`, and start them again"));
        }
        if !self.snapshot.compacting.is_empty() && self.settings.replaces.is_none() {
            return Err(self.finish_plans_first());
        }
        self.groups.load(None, &self.table, &self.snapshot, self.settings.config.listing_tasks)?;
        for group in &mut self.groups.groups {
            group.open.is_outdated =
                !group.files.logs.is_empty() || (rewrite == Rewrite::All && group.files.base.is_some());
        }
        let count = self.groups.groups.iter().filter(|group| group.open.is_outdated).count();
        tracing::info!("table {}: writing {count} file groups again with the wider types", self.settings.table.name);
        Ok(())
    }

    /// Hudi 1.2 lays a plan's logs over any base file whose instant is before the plan's completion.
    pub(super) fn finish_plans_first(&mut self) -> Error {
        let restart = Error::unavailable("a compaction had to be finished first, so the commit starts again");
        self.services.finish_plans().err().unwrap_or(restart)
    }

    fn rewrite_staged_groups(&mut self, commit: &mut OpenCommit) -> Result<()> {
        let (table, groups, instant) = (&self.table, &self.groups, commit.instant.clone());
        let files =
            CommitFiles::new(&self.settings, table, &self.snapshot, &self.admitter.schema, &instant, self.memory_bytes);
        let staged = groups
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.open.is_outdated || !group.open.staged.is_empty());
        let tasks: Vec<_> = staged.map(|(index, group)| (index, files.next_name(group, Form::Base))).collect();
        let path_of = |(index, name): &(usize, String)| join(groups.path_of(&groups.groups[*index]), name);
        commit.announce(table, tasks.iter().map(path_of).collect())?;
        let written = parallel::map(tasks, self.settings.config.flush_tasks, |task| {
            let group = &groups.groups[task.0];
            let blocks = files.blocks(groups, group)?;
            files.keep_moved_rows(&blocks, &commit.moved, &task.1)?;
            let written = base_file::merge(
                table,
                files.schema,
                &blocks,
                &path_of(&task),
                files.codec,
                files.memory_bytes,
                &|| Ok(()),
            )?;
            // The new file holds them all, and readers would apply them again.
            group.open.published.iter().try_for_each(|stat| table.storage.delete(&stat.path))?;
            let is_older = |base: &&DataFile| base.parsed().is_some_and(|name| name.instant != instant);
            let previous = group.files.base.as_ref().filter(is_older).and_then(DataFile::parsed);
            let stat = WriteStat {
                prev_commit: previous.map_or("null", |name| name.instant).to_owned(),
                num_update_writes: group.open.staged_rows,
                num_deletes: group.open.staged_deletes,
                ..WriteStat::new(groups.path_of(group), &task.1, written.size, written.rows)
            };
            Ok((task, written.size, stat))
        });
        commit.confirm(table)?;
        for ((index, name), size, stat) in written? {
            let group = &mut self.groups.groups[index];
            group.files = Slice { instant: instant.clone(), base: Some(DataFile { name, size }), logs: Vec::new() };
            group.open = OpenFiles { published: vec![stat], ..OpenFiles::default() };
        }
        Ok(())
    }
}
