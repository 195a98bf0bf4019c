//! Opens and completes the instant that publishes the writer's files.

use anabranch_api::{Error, Position, Result, cluster::OwnedSplits};
use anabranch_client_hudi::{
    format::{metadata::WriteStat, timeline::Author},
    parallel,
    table::{
        base_file,
        view::{DataFile, Slice},
    },
    transaction::{Transaction, WriteOptions, other_writers},
};
use anabranch_storage::join;

use super::{
    TableWriter,
    evolve::Rewrite,
    file_groups::OpenFiles,
    group_writer::{CommitFiles, Form},
    held,
    open_commit::OpenCommit,
};
use crate::{
    checkpoint::POSITION_KEY,
    table::key_index::{KeyIndex, MANIFEST_KEY},
};

impl TableWriter {
    /// The open commit, after opening one if there is none.
    pub(super) fn take_open_commit(&mut self) -> Result<OpenCommit> {
        self.open_commit.take().map_or_else(|| self.with_lease(Self::begin), Ok)
    }

    fn begin(&mut self) -> Result<OpenCommit> {
        held(&self.lease)?.verify()?;
        self.catch_up()?;
        if !self.exists {
            self.table.definition.choose_key_generator(&self.admitter.schema);
            self.table.create()?;
            self.exists = true;
        }
        let options = WriteOptions {
            operation_type: self.settings.operation_type(),
            replaces: self.settings.replaces.is_some(),
            signature: POSITION_KEY,
            splits: self.part.as_ref().map(OwnedSplits::names),
        };
        let instant = self.snapshot.timeline.next_instant(Author::Writer)?;
        let transaction = Transaction::begin(&self.table, &mut self.snapshot.timeline, instant, options)?;
        Ok(OpenCommit { transaction, moved: Default::default() })
    }

    /// Learns of the compactions that have completed, and of other workers' commits. Call it only between commits.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        if let Some(part) = self.part.clone() {
            self.groups.forget_all();
            self.catch_up_with_workers(&part)?;
            self.roll_back_competing_writes(&part)?;
            // Their files are about to be read with our column types, so the schemas must agree.
            return self.merged_schema().map(drop);
        }
        let timeline = other_writers::reload_timeline(&self.table, &self.snapshot.timeline, POSITION_KEY)?;
        let is_done = |time: &str| timeline.is_committed(time);
        let mut compacting = std::mem::take(&mut self.snapshot.compacting);
        compacting.extract_if(|_, time| is_done(time)).for_each(|((partition, _), _)| self.groups.forget(&partition));
        self.snapshot.timeline = timeline;
        self.snapshot.compacting = compacting;
        Ok(())
    }

    pub(crate) fn commit(&mut self, position: &Position) -> Result<()> {
        self.flush()?;
        if self.with_lease(|this| this.commit_under_lease(position))? {
            self.services.after_commit(&self.snapshot.timeline)
        } else {
            Ok(())
        }
    }

    /// Returns whether it has added to the timeline.
    fn commit_under_lease(&mut self, position: &Position) -> Result<bool> {
        let position = match self.part.clone() {
            Some(part) => self.catch_up_with_workers(&part).map(|()| self.merged_position(&part, position))?,
            None if self.settings.replaces.is_some() => self.checkpoint.after_overwrite(position),
            None => position.clone(),
        };
        match self.settings.replaces {
            // A load without rows has nothing to make a table from.
            Some(_) if !self.exists => return Ok(false),
            None if self.open_commit.is_none() => {
                held(&self.lease)?.verify()?;
                self.checkpoint.keep_copy(&self.table.storage, None, &position)?;
                self.checkpoint.position = position;
                held(&self.lease)?.verify()?;
                self.checkpoint.remove_replaced_layers(&self.table.storage);
                return Ok(false);
            }
            _ => {}
        }
        // Spark takes the schema from the commit that began last. If that is another worker's, our change of the schema
        // is repeated in an empty commit.
        while self.complete(&position)? {}
        self.plan_after_commit()?;
        Ok(true)
    }

    /// Completes the open commit. Returns whether it has changed the schema while a commit that began later has
    /// completed.
    fn complete(&mut self, position: &Position) -> Result<bool> {
        let mut commit = self.take_open_commit()?;
        self.mark_outdated_groups()?;
        self.rewrite_staged_groups(&mut commit)?;
        let merged = self.part.is_some().then(|| self.merged_schema()).transpose()?;
        let (schema, is_changed) =
            merged.as_ref().map_or((&*self.admitter.schema, false), |(schema, is)| (schema, *is));
        let mut transaction = commit.transaction;
        let written = self.groups.groups.iter_mut().flat_map(|group| std::mem::take(&mut group.open).published);
        written.for_each(|stat| transaction.add(stat));
        if let Some(which) = self.settings.replaces {
            transaction.replace(self.replaced_groups(which)?);
        }
        let instant = transaction.instant().to_owned();
        let mut entries = self.checkpoint.entries(&self.table.storage, position)?;
        if let Some(index) = &mut self.key_index {
            entries.insert(MANIFEST_KEY.to_owned(), index.prepare_commit(&instant)?);
        }
        transaction.commit(held(&self.lease)?, &mut self.snapshot.timeline, schema, entries)?;
        tracing::debug!("table {}: committed {instant}", self.settings.table.name);
        self.checkpoint.keep_copy(&self.table.storage, Some(&instant), position)?;
        self.checkpoint.position.clone_from(position);
        self.checkpoint.remove_unused_layers(&self.table.storage, &self.snapshot.timeline);
        self.tombstones.iter_mut().try_for_each(|tombstones| tombstones.after_commit(&self.table.storage))?;
        self.key_index.iter_mut().try_for_each(KeyIndex::after_commit)?;
        Ok(is_changed && self.snapshot.timeline.commits().any(|other| other.time > instant))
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

    /// Runs the pending compactions, and returns the error that makes the engine start the commit again.
    ///
    /// A file group in a plan cannot get a new base file, since Hudi 1.2 applies the plan's logs to any base file whose
    /// instant is before the plan's completion.
    pub(super) fn finish_plans_first(&mut self) -> Error {
        let restart = Error::unavailable("a compaction had to be finished first, so the commit starts again");
        self.services.finish_plans().err().unwrap_or(restart)
    }

    fn rewrite_staged_groups(&mut self, commit: &mut OpenCommit) -> Result<()> {
        let table = &self.table;
        let groups = &self.groups;
        let instant = commit.transaction.instant().to_owned();
        let files =
            CommitFiles::new(&self.settings, table, &self.snapshot, &self.admitter.schema, &instant, self.memory_bytes);
        let staged = groups
            .groups
            .iter()
            .enumerate()
            .filter(|(_, group)| group.open.is_outdated || !group.open.staged.is_empty());
        let tasks: Vec<_> = staged.map(|(index, group)| (index, files.next_name(group, Form::Base))).collect();
        let path_of = |(index, name): &(usize, String)| join(groups.path_of(&groups.groups[*index]), name);
        commit.transaction.announce(tasks.iter().map(path_of).collect())?;
        let wanted = tasks.len().min(self.settings.config.flush_tasks as usize);
        let at_once = base_file::merges_at_once(wanted, self.memory_bytes);
        let files = CommitFiles { memory_bytes: self.memory_bytes / at_once, ..files };
        let written = parallel::map(tasks, at_once as u32, |task| {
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
            // The new base file has the rows of the files that this commit wrote earlier, and readers would apply those
            // again.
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
        commit.transaction.confirm()?;
        for ((index, name), size, stat) in written? {
            let group = &mut self.groups.groups[index];
            group.files = Slice::of_base(&instant, DataFile { name, size });
            group.open = OpenFiles { published: vec![stat], ..OpenFiles::default() };
        }
        Ok(())
    }
}
