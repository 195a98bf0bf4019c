//! Writes the files of one file group for the open commit.

use anabranch_api::Result;
use anabranch_storage::{Upload, join};

use super::{
    gather::{Gatherer, Meta},
    groups::{Group, Groups},
    key_table::RowId,
    markers,
};
use crate::{
    config::Codec,
    format::{
        changelog, log,
        metadata::{LogStat, WriteStat},
        names,
        parquet_file::{FileOptions, ParquetWriter},
        rank::Rank,
        schema::TableSchema,
    },
    settings::{Action, Settings},
    table::{
        Snapshot, Table,
        base_file::BaseFileWriter,
        block::{self, Block, Role},
        merge_mode::MergeMode,
        view::{DataFile, Slice},
    },
};

/// A log block is built in memory, since its length comes first.
const BLOCK_BYTES: std::ops::Range<usize> = 1 << 20..16 << 20;

/// How a group takes its changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// A group's first file, so that readers of base files alone see it.
    Base,
    Log,
    /// A log outside the table, for a group that gets a new base file when the commit ends.
    Staged,
}

/// One flush's changes to one group.
#[derive(Default)]
pub(super) struct Changes<'a> {
    pub(super) upserts: Vec<RowId>,
    /// The last rows of the moved keys in `deletes`, for [`History`](super::history::History). No base file may have them.
    pub(super) last_rows: Vec<RowId>,
    pub(super) deletes: Vec<(&'a str, Option<&'a Rank>)>,
    pub(super) needs_rewrite: bool,
}

/// The files of the open commit.
#[derive(Clone, Copy)]
pub(super) struct CommitFiles<'a> {
    pub(super) table: &'a Table,
    pub(super) snapshot: &'a Snapshot,
    pub(super) schema: &'a TableSchema,
    pub(super) instant: &'a str,
    pub(super) codec: Codec,
    pub(super) staged_role: Role,
    pub(super) memory_bytes: usize,
}

impl<'a> CommitFiles<'a> {
    pub(super) fn new(
        settings: &Settings,
        table: &'a Table,
        snapshot: &'a Snapshot,
        schema: &'a TableSchema,
        instant: &'a str,
        memory_bytes: usize,
    ) -> Self {
        let staged_role = if settings.action == Action::Append { Role::Appended } else { Role::Settled };
        Self { table, snapshot, schema, instant, codec: settings.config.codec, staged_role, memory_bytes }
    }

    pub(super) fn staging_folder(&self) -> String {
        join(&markers::folder(self.instant), "staged")
    }

    /// All that a group holds, with what the open commit has written.
    pub(super) fn blocks(&self, groups: &Groups, group: &Group) -> Result<Vec<Block>> {
        let read = |folder: &str, files| {
            block::of_files(self.table, &self.snapshot.timeline, folder, files, Some(self.instant))
        };
        let staged = Slice { logs: group.open.staged.clone(), ..Slice::default() };
        let mut blocks = read(groups.path_of(group), &group.files)?;
        blocks
            .extend(read(&self.staging_folder(), &staged)?.into_iter().map(|block| block.with_role(self.staged_role)));
        Ok(blocks)
    }

    pub(super) fn next_name(&self, group: &Group, form: Form) -> String {
        match form {
            Form::Base => {
                names::base(&group.id, group.open.staged.len() as u32 + u32::from(group.open.is_outdated), self.instant)
            }
            // In version 6 a log is named for its slice, which may be that of a pending compaction.
            Form::Log if self.table.definition.version < 8 => self.next_log(group, &group.files.instant),
            Form::Log => self.next_log(group, self.instant),
            Form::Staged => names::log(&group.id, self.instant, group.open.staged.len() as u32 + 1, self.instant),
        }
    }

    /// The second name of a group's next log, while the group is in a pending plan in version 6.
    ///
    /// hudi-rs leaves out the logs that are named for a pending plan, so the slice before the plan gets a copy of each.
    /// Other readers apply both, to the same end.
    pub(super) fn name_of_copy(&self, group: &Group, form: Form) -> Option<String> {
        let planned = group.files.files().next()?.parsed()?.instant;
        let needs_copy = form == Form::Log && self.table.definition.version < 8 && planned != group.files.instant;
        needs_copy.then(|| self.next_log(group, planned))
    }

    fn next_log(&self, group: &Group, named_for: &str) -> String {
        let logs = group.files.logs.iter().filter_map(DataFile::parsed).filter(|name| name.instant == named_for);
        let last_version = logs.filter_map(|name| name.log_version).max().unwrap_or(0);
        names::log(&group.id, named_for, last_version + 1, self.instant)
    }

    /// Writes one file, and returns its size. A log may also be written to `copy`.
    pub(super) fn write(
        &self,
        gatherer: &Gatherer<'_>,
        meta: &Meta<'_>,
        (path, copy): (&str, Option<&str>),
        form: Form,
        changes: &Changes<'_>,
    ) -> Result<u64> {
        if form == Form::Base {
            let mut file = BaseFileWriter::new(self.table, self.schema, path, self.codec, self.memory_bytes);
            gatherer.each_batch(&changes.upserts, meta, |rows| file.write(&rows))?;
            return file.finish().map(|written| written.size);
        }
        let mut files: Vec<_> = copy.into_iter().chain([path]).map(|path| self.table.storage.upload(path)).collect();
        if form == Form::Log && !changes.upserts.is_empty() && self.must_clear_keys() {
            let keys: Vec<_> = changes.upserts.iter().map(|&row| (gatherer.key(row), None)).collect();
            self.append_block(&mut files, log::DELETE_BLOCK, &log::delete_content(&keys, meta.partition, None))?;
        }
        let (mut block, block_bytes) = (None, (self.memory_bytes / 2).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end));
        let options = FileOptions {
            codec: self.codec,
            row_group_bytes: block_bytes,
            is_base_file: false,
            has_operation_column: self.table.definition.has_operation_column,
        };
        gatherer.each_batch(&changes.upserts, meta, |rows| {
            let mut writer = match block.take() {
                Some(writer) => writer,
                None => ParquetWriter::new(Vec::new(), self.schema, &rows, options)?,
            };
            writer.write(&rows)?;
            if writer.size_bytes() >= block_bytes {
                return self.append_block(&mut files, log::PARQUET_BLOCK, &writer.finish()?);
            }
            block = Some(writer);
            Ok(())
        })?;
        if let Some(writer) = block {
            self.append_block(&mut files, log::PARQUET_BLOCK, &writer.finish()?)?;
        }
        // hudi-rs takes only one kind of ordering value in a block.
        let ordering =
            self.table.definition.ordering.as_ref().and_then(|name| self.schema.stored.field_with_name(name).ok());
        let (ranked, unranked): (Vec<_>, Vec<_>) = changes.deletes.iter().partition(|(_, rank)| rank.is_some());
        for deletes in [ranked, unranked].iter().filter(|deletes| !deletes.is_empty()) {
            let content = log::delete_content(deletes, meta.partition, ordering.map(|field| field.data_type()));
            self.append_block(&mut files, log::DELETE_BLOCK, &content)?;
        }
        files.into_iter().try_fold(0, |_, file| file.finish())
    }

    /// Whether Hudi 0.x would let an earlier log row with a larger ordering value win, although the source's order
    /// decides. After a delete it compares nothing, so each row is written behind a delete of its key.
    fn must_clear_keys(&self) -> bool {
        let definition = &self.table.definition;
        let MergeMode::LatestPayload(column) = &definition.merge_mode else { return false };
        definition.ordering.is_none() && self.schema.index_of(column).is_some()
    }

    fn append_block(&self, files: &mut [Upload], kind: u32, content: &[u8]) -> Result<()> {
        let schema = changelog::avro_schema(self.schema, self.table.definition.has_operation_column);
        let header = [(log::INSTANT, self.instant), (log::SCHEMA, &schema)];
        let [before, after] = log::frame(kind, &header, content.len());
        files
            .iter_mut()
            .try_for_each(|file| [&before, content, &after].into_iter().try_for_each(|bytes| file.append(bytes)))
    }

    /// Adds a written file to what is known of its group.
    pub(super) fn record(&self, group: &mut Group, partition: &str, form: Form, file: DataFile, changes: &Changes<'_>) {
        let (rows, deletes) = (changes.upserts.len() as i64, changes.deletes.len() as i64);
        let stat = WriteStat::new(partition, &file.name, file.size, rows);
        match form {
            Form::Base => {
                group.open.published.push(WriteStat { num_inserts: rows, ..stat });
                group.files = Slice { instant: self.instant.to_owned(), base: Some(file), logs: Vec::new() };
            }
            Form::Log => {
                let base = group.files.base.as_ref().filter(|_| self.table.definition.version < 8);
                let name = file.parsed();
                let log = LogStat {
                    log_version: name.and_then(|name| name.log_version).unwrap_or(1),
                    log_offset: 0,
                    base_file: base.map(|base| base.name.clone()).unwrap_or_default(),
                    log_files: vec![file.name.clone()],
                };
                let prev_commit = name.map_or(self.instant, |name| name.instant).to_owned();
                let stat =
                    WriteStat { prev_commit, num_update_writes: rows, num_deletes: deletes, log: Some(log), ..stat };
                group.open.published.push(stat);
                group.files.logs.push(file);
            }
            Form::Staged => {
                group.open.staged.push(file);
                group.open.staged_rows += rows;
                group.open.staged_deletes += deletes;
            }
        }
    }
}
