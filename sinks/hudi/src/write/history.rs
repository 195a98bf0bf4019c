//! Finds the last values of deleted rows, for rows whose key has changed.
//!
//! Debezium sends such a change as a delete and an insert, in any two partitions, and the insert leaves out the long
//! values that did not change. Commits and compactions may come between the two. So where a delete says that its
//! row goes on under another key, that row is always written, and is found here until the cleaner removes it.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{
        column_names::{PARTITION_PATH, RECORD_KEY, SEQUENCE_NUMBER},
        keys::KeyRange,
        names,
    },
    table::{
        base_file::BaseFileWriter,
        block::{self, Block, Content},
        view,
    },
};
use arrow_array::{BooleanArray, cast::AsArray};
use arrow_schema::{DataType, Field, Schema};
use arrow_select::filter::filter_record_batch;
use hashbrown::{HashMap, HashSet};

use super::{
    file_groups::FileGroups, flush_context::Flush, gather::StoredRow, group_writer::CommitFiles, key_table::KeyId,
};
use crate::table::{deleted_rows, key_hash};

/// The last row that each of `keys` has had.
pub(super) fn last_rows(flush: &Flush<'_>, groups: &FileGroups, keys: &[KeyId]) -> Result<HashMap<KeyId, StoredRow>> {
    let mut rows = HashMap::new();
    if keys.is_empty() {
        return Ok(rows);
    }
    let ordinals: BTreeSet<_> = keys.iter().map(|&key| KeyRange::ordinal(flush.keys.text(key))).collect();
    let buckets = keys.iter().map(|&key| flush.keys.keys[key as usize].place.bucket).collect();
    let partition_ids: HashMap<_, _> = groups.partitions.iter().map(|it| it.path.as_str()).zip(0..).collect();
    let mut last_written: HashMap<_, _> = keys.iter().map(|&key| (key, None)).collect();
    let columns = [RECORD_KEY, PARTITION_PATH, SEQUENCE_NUMBER].map(|name| Field::new(name, DataType::Utf8, true));
    let columns = Arc::new(Schema::new(columns.to_vec()));
    for block in blocks(flush, groups, &buckets)?.into_iter().map(Arc::new) {
        if matches!(block.content, Content::Deletes) {
            continue;
        }
        let range = block.key_range()?;
        if ordinals.range(range.first..).next().is_none_or(|&ordinal| ordinal > range.last) {
            continue;
        }
        let mut rows_before = 0;
        block.scan(&columns, None, &mut |batch| {
            let [keys, paths, numbers] = [0, 1, 2].map(|column| batch.column(column).as_string::<i32>());
            for index in 0..batch.num_rows() {
                let partition = partition_ids.get(paths.value(index)).copied();
                let Some(key) = flush.keys.find(keys.value(index), partition) else { continue };
                let Some(last) = last_written.get_mut(&key) else { continue };
                let written = Some(instant_and_task(numbers.value(index)));
                if *last <= written {
                    *last = written;
                    rows.insert(key, StoredRow { block: block.clone(), row: rows_before + index });
                }
            }
            rows_before += batch.num_rows();
            Ok(())
        })?;
    }
    Ok(rows)
}

/// All that these buckets have held since the last cleaning, in any partition.
fn blocks(flush: &Flush<'_>, groups: &FileGroups, buckets: &HashSet<u32>) -> Result<Vec<Block>> {
    let Flush { table, files, settings, .. } = flush;
    let timeline = &files.snapshot.timeline;
    let is_wanted = |id: &str| {
        table.definition.buckets.is_none() || names::bucket_of(id).is_some_and(|bucket| buckets.contains(&bucket))
    };
    let mut blocks = deleted_rows::blocks(table, timeline, is_wanted)?;
    for group in view::all_groups(table, files.snapshot, settings.config.listing_tasks)? {
        for slice in group.slices.iter().filter(|_| is_wanted(&group.id)) {
            blocks.extend(block::of_files(table, timeline, &group.partition, slice, None)?);
        }
    }
    for group in groups.groups.iter().filter(|group| is_wanted(&group.id)) {
        if !group.open.published.is_empty() || !group.open.staged.is_empty() {
            let all = files.blocks(groups, group)?;
            blocks.extend(all.into_iter().filter(|block| block.instant == files.instant));
        }
    }
    Ok(blocks)
}

/// Says when a row was written. A row keeps its sequence number through every rewrite, and tasks are numbered in the
/// order of their flushes.
fn instant_and_task(sequence_number: &str) -> (String, u64) {
    let mut parts = sequence_number.split('_');
    (parts.next().unwrap_or_default().to_owned(), parts.next().and_then(|task| task.parse().ok()).unwrap_or(0))
}

/// The keys whose rows have gone on under other keys in the open commit.
#[derive(Default)]
pub(super) struct MovedKeys {
    hashes: HashSet<u64>,
    /// They have outgrown the memory, so any key may be one.
    is_full: bool,
}

impl MovedKeys {
    pub(super) fn add(&mut self, key: &str, memory_bytes: usize) {
        self.is_full |= self.hashes.len() >= key_hash::capacity(memory_bytes);
        if !self.is_full {
            self.hashes.insert(key_hash::of(key));
        }
    }

    fn contains(&self, key: &str) -> bool {
        self.is_full || self.hashes.contains(&key_hash::of(key))
    }
}

impl CommitFiles<'_> {
    /// Saves what the open commit has written under `moved` keys, before `blocks` are merged into a base file.
    pub(super) fn keep_moved_rows(&self, blocks: &[Block], moved: &MovedKeys, base_file_name: &str) -> Result<()> {
        let (deletes, written): (Vec<_>, Vec<_>) = blocks
            .iter()
            .filter(|block| block.instant == self.instant)
            .partition(|block| matches!(block.content, Content::Deletes));
        if deletes.is_empty() || moved.hashes.is_empty() {
            return Ok(());
        }
        let path = deleted_rows::path(base_file_name);
        let key_column = self.schema.file.index_of(RECORD_KEY)?;
        let mut file = None;
        for block in written {
            block.scan(&self.schema.file, None, &mut |rows| {
                let kept =
                    BooleanArray::from_unary(rows.column(key_column).as_string::<i32>(), |key| moved.contains(key));
                if kept.true_count() == 0 {
                    return Ok(());
                }
                let start = || BaseFileWriter::new(self.table, self.schema, &path, self.codec, self.memory_bytes);
                file.get_or_insert_with(start).write(&filter_record_batch(&rows, &kept)?)
            })?;
        }
        file.map_or(Ok(()), |file| file.finish().map(drop))
    }
}
