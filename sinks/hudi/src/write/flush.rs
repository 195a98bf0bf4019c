//! Empties the buffer into files of the open commit.

use std::{collections::BTreeMap, sync::atomic::Ordering::Relaxed};

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::rank::is_late,
    options::TableType,
    parallel::{self, Turns},
    table::{block, definition::UniqueKeys, log_file, meta_columns::MetaColumns, view::DataFile},
    transaction::Transaction,
};
use anabranch_storage::join;

use super::{
    TableWriter, encoders,
    file_groups::{FileGroupState, FileGroups, PartitionId},
    flush_context::Flush,
    gather::Gatherer,
    group_writer::{Changes, CommitFiles, Form},
    key_summary::KeySummary,
    key_table::{KeyId, RowId},
    locate::Hits,
    settle::Outcome,
    stored::StoredKeys,
};
use crate::{
    settings::Action,
    table::{create_partition, tombstones::Tombstones},
};

impl TableWriter {
    pub(crate) fn flush(&mut self) -> Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        self.buffered_bytes = 0;
        // Admitting the rows has recorded their partitions, which is all that `delete_partitions` needs.
        if buffer.is_empty() || self.settings.action == Action::NamePartition {
            return Ok(());
        }
        // A new table is not created from deletes alone. They may lack the partition or ordering column, without which
        // readers cannot open it.
        let definition = &self.table.definition;
        let mut needed = definition.partitioning.fields.iter().chain(&definition.ordering);
        if !self.exists && needed.any(|name| self.admitter.schema.index_of(name).is_none()) {
            return Ok(());
        }
        self.follow_stored_keys(&mut buffer)?;
        let mut commit = self.take_open_commit()?;
        self.flushes += 1;
        self.flush_metric.fetch_add(1, Relaxed);
        let settings = &*self.settings;
        let table = &self.table;
        let groups = &mut self.groups;
        let instant = commit.transaction.instant().to_owned();
        let schema = &self.admitter.schema;
        let files = CommitFiles::new(settings, table, &self.snapshot, schema, &instant, self.memory_bytes);
        let flush = Flush::new(settings, files, &buffer, self.flushes);
        let hits = flush.locate(groups, &mut self.key_index)?;
        let mut stored = flush.read_stored(groups, &hits)?;
        if flush.uses_tombstones() && self.tombstones.is_none() {
            let columns = block::key_columns(flush.files.schema, table.definition.ordering.as_deref());
            self.tombstones = Some(Tombstones::load(table, &self.snapshot.timeline, columns)?);
        }
        let mut tombstones = self.tombstones.as_mut().filter(|_| flush.uses_tombstones());
        tombstones.iter().try_for_each(|tombstones| flush.recall_deletes(tombstones, groups, &mut stored))?;
        let (outcomes, patches) = flush.settle(&stored)?;
        tombstones
            .iter_mut()
            .try_for_each(|tombstones| flush.remember_deletes(tombstones, groups, &outcomes, &stored))?;
        for (key, _) in (0..).zip(&outcomes).filter(|(_, outcome)| outcome.is_moved) {
            commit.moved.add(flush.keys.text(key), self.memory_bytes);
        }
        let mut changes = flush.assign(groups, &outcomes, &hits, &stored);
        self.key_index.iter_mut().try_for_each(|index| flush.tell_index(index, groups, &changes))?;
        if flush.writes_logs() && table.definition.unique_keys == UniqueKeys::Unknown {
            for (&index, changes) in &mut changes {
                let is_rewritten = changes.needs_rewrite || !groups.groups[index].open.staged.is_empty();
                changes.needs_rewrite = is_rewritten || flush.changes_a_duplicate(groups, index, changes)?;
            }
        }

        let gatherer = Gatherer { buffer: &buffer, patches: &patches, schema: flush.files.schema };
        // A new file group starts with a base file, except beside other workers, whose logs that would hide.
        let (new, existing): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|(index, _)| groups.groups[*index].size_bytes() == 0 && !groups.is_shared);
        let mut rounds = [Vec::new(), Vec::new()];
        let form_for = |is_rewritten: bool| if is_rewritten || !flush.writes_logs() { Form::Staged } else { Form::Log };
        for (index, Changes { upserts, last_rows, deletes, needs_rewrite }) in new {
            rounds[0].push((index, Form::Base, Changes { upserts, ..Changes::default() }));
            // A new file group has nothing to delete, except the rows of moved keys. Those are written in a second
            // round, each with its delete.
            if !last_rows.is_empty() {
                let form = form_for(needs_rewrite);
                rounds[1].push((index, form, Changes { upserts: last_rows, deletes, ..Changes::default() }));
            }
        }
        rounds[0].extend(existing.into_iter().map(|(index, mut changes)| {
            changes.upserts.append(&mut changes.last_rows);
            (index, form_for(changes.needs_rewrite || !groups.groups[index].open.staged.is_empty()), changes)
        }));
        let is_in_plan = |group: &FileGroupState| {
            self.snapshot.compacting.contains_key(&(groups.path_of(group).to_owned(), group.id.clone()))
        };
        if rounds[0].iter().any(|(index, form, _)| *form == Form::Staged && is_in_plan(&groups.groups[*index])) {
            return Err(self.finish_plans_first());
        }
        for tasks in rounds.into_iter().filter(|tasks| !tasks.is_empty()) {
            flush.write(groups, &mut commit.transaction, &gatherer, tasks)?;
        }
        self.open_commit = Some(commit);
        Ok(())
    }
}

impl<'a> Flush<'a> {
    fn writes_logs(&self) -> bool {
        self.table.definition.table_type == TableType::MergeOnRead
            && self.settings.replaces.is_none()
            // Appended rows with the same key would collapse into one in a log.
            && self.settings.action != Action::Append
    }

    /// Sends each winning row to its group, and a delete to every other group that may hold its key.
    fn assign(
        &'a self,
        groups: &mut FileGroups,
        outcomes: &[Outcome],
        hits: &Hits,
        stored: &StoredKeys,
    ) -> BTreeMap<usize, Changes<'a>> {
        let mut changes: Vec<Changes<'_>> = Vec::new();
        let mut for_new_keys = BTreeMap::new();
        let mut later_hits = &hits.0[..];
        for (key, outcome) in (0 as KeyId..).zip(outcomes) {
            let (held_in, rest) = later_hits.split_at(later_hits.iter().take_while(|hit| hit.0 == key).count());
            later_hits = rest;
            let Some(winner) = outcome.winner else { continue };
            let highest_rank = stored.get(&key).and_then(|stored| stored.highest_rank.as_ref());
            // A delete that has won here must win for readers too, whatever ranks the files still hold.
            let delete_rank = self.rank(winner).filter(|&rank| outcome.is_delete && !is_late(Some(rank), highest_rank));
            let written = outcome.last_upsert.filter(|_| !outcome.is_delete || outcome.is_moved);
            let home = written.and_then(|row| self.home(row, groups, held_in, &mut for_new_keys));
            let delete_home = if outcome.is_delete { self.home_of_delete(winner, groups) } else { None };
            changes.resize_with(groups.groups.len(), Changes::default);
            if let Some((row, (group, is_new_key))) = written.zip(home) {
                let changes = &mut changes[group];
                let rank = self.rank(row);
                // If the files hold a row with a higher rank, readers would prefer it to this one, even if it has been
                // deleted since. Only a new base file removes it for good.
                let is_outranked = is_late(rank, highest_rank);
                // A new key without a bucket must go into a base file, since Spark's own look-ups read no logs.
                changes.needs_rewrite |= is_new_key || is_outranked || is_late(delete_rank, rank);
                if outcome.is_delete { &mut changes.last_rows } else { &mut changes.upserts }.push(row);
            }
            let home = home.map(|(group, _)| group);
            let others = held_in.iter().map(|hit| hit.1).filter(|&group| ![home, delete_home].contains(&Some(group)));
            let own = home.filter(|_| outcome.is_delete && home != delete_home);
            for group in others.chain(own).chain(delete_home) {
                // A row that has moved is gone from its old place whatever its rank was.
                changes[group].deletes.push((self.keys.text(key), delete_rank));
            }
        }
        changes
            .into_iter()
            .enumerate()
            .filter(|(_, changes)| !changes.upserts.is_empty() || !changes.deletes.is_empty())
            .collect()
    }

    /// The group that takes a row, and whether its key is new to a partition without buckets.
    fn home(
        &self,
        row: RowId,
        groups: &mut FileGroups,
        held_in: &[(KeyId, usize)],
        for_new_keys: &mut BTreeMap<PartitionId, usize>,
    ) -> Option<(usize, bool)> {
        let place = self.keys.buffer[row.batch as usize].places[row.row as usize];
        let partition = place.partition?;
        if self.table.definition.buckets.is_some() {
            let group = groups.in_bucket(partition, place.bucket);
            return Some((group.unwrap_or_else(|| new_group(groups, partition, Some(place.bucket))), false));
        }
        Some(match held_in.iter().find(|hit| groups.groups[hit.1].partition == partition) {
            Some(&(_, group)) => (group, false),
            None => (*for_new_keys.entry(partition).or_insert_with(|| self.small_group(groups, partition)), true),
        })
    }

    /// The group of the bucket that a delete names, if there is one.
    fn home_of_delete(&self, delete: RowId, groups: &FileGroups) -> Option<usize> {
        let place = self.keys.buffer[delete.batch as usize].places[delete.row as usize];
        let partition = place.partition.filter(|_| self.table.definition.buckets.is_some())?;
        groups.in_bucket(partition, place.bucket)
    }

    /// The group that takes the new keys of a partition without buckets.
    fn small_group(&self, groups: &mut FileGroups, id: PartitionId) -> usize {
        let partition = &groups.partitions[id as usize];
        let is_free = |&index: &usize| {
            let group = &groups.groups[index];
            group.size_bytes() < self.settings.config.small_file_limit.0
                && !self.files.snapshot.compacting.contains_key(&(partition.path.clone(), group.id.clone()))
        };
        let smallest =
            partition.groups.iter().copied().filter(is_free).min_by_key(|&index| groups.groups[index].size_bytes());
        smallest.unwrap_or_else(|| new_group(groups, id, None))
    }

    fn write(
        &self,
        groups: &mut FileGroups,
        transaction: &mut Transaction,
        gatherer: &Gatherer<'_>,
        tasks: Vec<(usize, Form, Changes<'_>)>,
    ) -> Result<()> {
        let names: Vec<_> =
            tasks.iter().map(|(index, form, _)| self.files.next_name(&groups.groups[*index], *form)).collect();
        let paths = tasks.iter().zip(&names).map(|((index, form, _), name)| match form {
            Form::Staged => join(&self.files.staging_folder(), name),
            _ => join(groups.path_of(&groups.groups[*index]), name),
        });
        let paths: Vec<_> = paths.collect();
        let in_table = tasks.iter().zip(&paths).filter(|((_, form, _), _)| *form != Form::Staged);
        let copies = tasks.iter().map(|(index, form, _)| {
            let group = &groups.groups[*index];
            let name = log_file::name_of_copy(self.table, &group.id, &group.files, self.files.instant);
            name.filter(|_| *form == Form::Log).map(|name| (join(groups.path_of(group), &name), name))
        });
        let (copy_paths, copy_names): (Vec<_>, Vec<_>) = copies.map(Option::unzip).unzip();
        let announced = in_table.map(|(_, path)| path).chain(copy_paths.iter().flatten());
        transaction.announce(announced.cloned().collect())?;
        for (index, ..) in &tasks {
            let partition = &mut groups.partitions[groups.groups[*index].partition as usize];
            if !std::mem::replace(&mut partition.has_marker, true) {
                create_partition(self.table, &partition.path, self.files.instant, self.settings)?;
            }
        }

        let first_task = transaction.reserve_tasks(tasks.len());
        let flush_tasks = self.settings.config.flush_tasks;
        let file_rows = Vec::from_iter(tasks.iter().map(|(.., changes)| changes.upserts.len()));
        let at_once = encoders::count(gatherer, &file_rows, flush_tasks, self.files.memory_bytes);
        let files = CommitFiles { memory_bytes: self.files.memory_bytes / at_once, ..self.files };
        let storing = Turns::new(flush_tasks);
        let sizes = parallel::map((0..tasks.len()).collect(), at_once as u32, |task| {
            let (index, form, changes) = &tasks[task];
            let group = &groups.groups[*index];
            let file_name = if *form == Form::Base { &names[task] } else { &group.id };
            let meta = MetaColumns {
                instant: self.files.instant,
                task: first_task + task,
                partition: groups.path_of(group),
                file_name,
            };
            files.write(gatherer, &meta, (&paths[task], copy_paths[task].as_deref()), *form, changes, &storing)
        });
        transaction.confirm()?;
        for ((((index, form, changes), name), copy), size) in tasks.iter().zip(names).zip(copy_names).zip(sizes?) {
            let group = &mut groups.groups[*index];
            group.files.logs.extend(copy.map(|name| DataFile { name, size }));
            group.keys.add(changes.kept_keys(self.keys.buffer));
            self.files.record(
                group,
                &groups.partitions[group.partition as usize].path,
                *form,
                DataFile { name, size },
                changes,
            );
        }
        Ok(())
    }
}

fn new_group(groups: &mut FileGroups, partition: PartitionId, bucket: Option<u32>) -> usize {
    let index = groups.create(partition, bucket);
    groups.groups[index].keys = KeySummary::of_new_group();
    index
}
