//! Opens and completes the instant that publishes the writer's files.

use std::collections::BTreeMap;

use anabranch_core::{Error, Position, Result, storage::join};
use serde_json::json;

use super::{
    TableWriter,
    checkpoint::Checkpoint,
    group_writer::{CommitFiles, Form},
    groups::OpenFiles,
    markers, open, partition,
};
use crate::{
    config::TableType,
    format::{
        metadata::{self, Commit, SCHEMA_KEY, WriteStat},
        records,
        timeline::{Minter, State},
    },
    parallel,
    services::{compaction, rollback::OUR_MARK},
    settings::{Action, Replaces},
    table::{
        Snapshot, Table, base_file,
        view::{self, DataFile, Slice},
    },
};

pub(super) struct OpenCommit {
    pub(super) instant: String,
    marker_files: u32,
    tasks: usize,
}

impl OpenCommit {
    /// To be called before the files are written.
    pub(super) fn announce(&mut self, table: &Table, paths: &[String]) -> Result<()> {
        if !paths.is_empty() {
            markers::write(&table.storage, table.definition.version, &self.instant, self.marker_files, paths)?;
            self.marker_files += 1;
        }
        Ok(())
    }

    /// Reserves task numbers, and returns the first.
    pub(super) fn count_tasks(&mut self, tasks: usize) -> usize {
        self.tasks += tasks;
        self.tasks - tasks
    }
}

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
        if let Some(commit) = self.open_commit.take() {
            return Ok(commit);
        }
        self.lease.verify()?;
        if !self.exists {
            open::create_files(&self.table)?;
            self.exists = true;
        }
        self.catch_up()?;
        let (action, version) = (self.action(), self.table.definition.version);
        let mark = BTreeMap::from([(OUR_MARK.to_owned(), env!("CARGO_PKG_VERSION").to_owned())]);
        let mut request = Vec::new();
        if action == "replacecommit" {
            let record = json!({"operationType": self.settings.operation_type(), "extraMetadata": mark, "version": 1});
            request = records::encode(&records::requested_replace(), record)?;
        }
        let inflight = self.new_metadata(mark).encode(version)?;
        let timeline = &mut self.snapshot.timeline;
        let instant = timeline.mint(Minter::Writer)?;
        timeline.record(&instant, action, State::Requested, request, Minter::Writer)?;
        timeline.record(&instant, action, State::Inflight, inflight, Minter::Writer)?;
        Ok(OpenCommit { instant, marker_files: 0, tasks: 0 })
    }

    /// The timeline now. Fails if anyone but the table services has changed it.
    fn look(&self) -> Result<crate::format::timeline::Timeline> {
        let (known, timeline) = (&self.snapshot.timeline, self.table.timeline()?);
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

    /// Learns of the compactions that have completed beside us.
    fn catch_up(&mut self) -> Result<()> {
        let timeline = self.look()?;
        let is_done = |time: &str| timeline.is_committed(time);
        let mut compacting = std::mem::take(&mut self.snapshot.compacting);
        compacting.extract_if(|_, time| is_done(time)).for_each(|((partition, _), _)| self.groups.forget(&partition));
        self.snapshot = Snapshot { timeline, compacting, replaced: std::mem::take(&mut self.snapshot.replaced) };
        Ok(())
    }

    pub(crate) fn commit(&mut self, position: &Position) -> Result<()> {
        self.flush()?;
        // A load without rows has nothing to make a table from.
        if !self.exists {
            return Ok(());
        }
        let mut commit = self.take_open_commit()?;
        self.rewrite_staged_groups(&mut commit)?;
        let merged = self.settings.replaces.map(|_| self.checkpoint.laid_under(position));
        let position = merged.as_ref().unwrap_or(position);
        let mut metadata = self.new_metadata(self.checkpoint.entries(position)?);
        if !self.admitter.schema.is_empty() {
            metadata.extra_metadata.insert(SCHEMA_KEY.to_owned(), self.admitter.schema.avro_text.clone());
        }
        let written = self.groups.groups.iter_mut().flat_map(|group| std::mem::take(&mut group.open).published);
        written.for_each(|stat| metadata.add(stat));
        metadata.partition_to_replace_file_ids =
            self.settings.replaces.map(|which| self.replaced_groups(which)).transpose()?;

        self.lease.verify()?;
        self.table.check_still_writable()?;
        let (action, mut timeline) = (self.action(), self.look()?);
        timeline.record(
            &commit.instant,
            action,
            State::Completed,
            metadata.encode(self.table.definition.version)?,
            Minter::Writer,
        )?;
        tracing::debug!("table {}: committed {}", self.settings.table.name, commit.instant);
        self.snapshot.timeline = timeline;
        self.table.storage.delete_folder(&markers::folder(&commit.instant))?;
        Checkpoint::keep_copy(&self.table.storage, &commit.instant, position)?;

        if self.settings.replaces.is_none()
            && compaction::is_due(&self.table, &self.snapshot.timeline, self.settings.config.delta_commits)
        {
            self.plan_compaction()?;
        }
        self.services.after_commit(&self.snapshot.timeline)
    }

    fn rewrite_staged_groups(&mut self, commit: &mut OpenCommit) -> Result<()> {
        let (table, groups, instant) = (&self.table, &self.groups, commit.instant.clone());
        let files =
            CommitFiles::new(&self.settings, table, &self.snapshot, &self.admitter.schema, &instant, self.memory_bytes);
        let staged = groups.groups.iter().enumerate().filter(|(_, group)| !group.open.staged.is_empty());
        let tasks: Vec<_> = staged.map(|(index, group)| (index, files.next_name(group, Form::Base))).collect();
        let path_of = |(index, name): &(usize, String)| join(groups.path_of(&groups.groups[*index]), name);
        commit.announce(table, &tasks.iter().map(path_of).collect::<Vec<_>>())?;
        let written = parallel::map(tasks, self.settings.config.flush_tasks, |task| {
            let group = &groups.groups[task.0];
            let blocks = files.blocks(groups, group)?;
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
        })?;
        for ((index, name), size, stat) in written {
            let group = &mut self.groups.groups[index];
            group.files = Slice { instant: instant.clone(), base: Some(DataFile { name, size }), logs: Vec::new() };
            group.open = OpenFiles { published: vec![stat], ..OpenFiles::default() };
        }
        Ok(())
    }

    fn replaced_groups(&self, which: Replaces) -> Result<BTreeMap<String, Vec<String>>> {
        let partitioning = &self.table.definition.partitioning;
        let mut wanted_folders = Vec::new();
        for (name, value) in &self.settings.partition_values {
            let folder = partitioning
                .folder(name, &partition::spelled(&self.admitter.schema, name, value))
                .map_err(|why| Error::failed(format!("`partition`: {why}")))?;
            wanted_folders
                .extend(partitioning.fields.iter().position(|field| field == name).map(|level| (level, folder)));
        }
        let is_replaced = |path: &str| match which {
            Replaces::PartitionsInInput => self.groups.has_partition(path),
            Replaces::MatchingPartitions => wanted_folders
                .iter()
                .all(|(level, folder)| path.splitn(partitioning.fields.len(), '/').nth(*level) == Some(folder)),
        };
        if self.settings.action == Action::NamePartition && partitioning.fields.is_empty() {
            return Err(Error::failed("`delete_partitions` needs a partitioned table"));
        }
        let mut replaced: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for group in view::all_groups(&self.table, &self.snapshot, self.settings.config.listing_tasks)? {
            if group.replaced_at.is_none() && is_replaced(&group.partition) {
                replaced.entry(group.partition).or_default().push(group.id);
            }
        }
        Ok(replaced)
    }

    /// Only the writer plans, and only between commits, so that it names its next logs for the new slices.
    fn plan_compaction(&mut self) -> Result<()> {
        self.catch_up()?;
        self.groups.load(None, &self.table, &self.snapshot, self.settings.config.listing_tasks)?;
        let groups = &mut self.groups;
        let id_of =
            |group: &super::groups::Group| (groups.partitions[group.partition as usize].path.clone(), group.id.clone());
        let mut planned: Vec<_> = groups
            .groups
            .iter_mut()
            .filter(|group| !group.files.logs.is_empty())
            .map(|group| (id_of(group), group))
            .collect();
        planned.retain(|(id, _)| !self.snapshot.compacting.contains_key(id));
        if planned.is_empty() {
            return Ok(());
        }
        let operations = planned.iter().map(|(id, group)| compaction::operation(id, &group.files)).collect();
        let instant =
            compaction::record_plan(&mut self.snapshot.timeline, metadata::CompactionPlan { operations, version: 2 })?;
        for (id, group) in planned {
            group.files.instant.clone_from(&instant);
            self.snapshot.compacting.insert(id, instant.clone());
        }
        Ok(())
    }
}
