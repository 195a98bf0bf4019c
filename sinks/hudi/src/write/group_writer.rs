//! Writes the files of one file group for the open commit.

use anabranch_api::Result;
use anabranch_client_hudi::{
    clock,
    format::{metadata::WriteStat, names, rank::Rank, schema::TableSchema},
    options::Codec,
    parallel::Turns,
    table::{
        Snapshot, Table,
        base_file::BaseFileWriter,
        block::{self, Block, Role},
        log_file::{self, LogFileWriter},
        merge_mode::MergeMode,
        meta_columns::MetaColumns,
        view::{DataFile, Slice},
    },
    transaction,
};
use anabranch_storage::join;

use super::{
    admit::Admitted,
    file_groups::{FileGroupState, FileGroups},
    gather::Gatherer,
    key_table::RowId,
};
use crate::settings::{Action, Settings};

/// How a group takes its changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Form {
    /// A file group's first file is a base file, so that readers of base files alone see its rows.
    Base,
    Log,
    /// A log outside the table, for a group that gets a new base file when the commit ends.
    Staged,
}

/// One flush's changes to one group.
#[derive(Default)]
pub(super) struct Changes<'a> {
    pub(super) upserts: Vec<RowId>,
    /// The last rows of the moved keys in `deletes`. They are written to a log only, where their new keys can find
    /// their values, and must never get into a base file.
    pub(super) last_rows: Vec<RowId>,
    pub(super) deletes: Vec<(&'a str, Option<&'a Rank>)>,
    pub(super) needs_rewrite: bool,
}

impl Changes<'_> {
    /// The keys of which the group keeps something that a later change may depend on: a row, or the rank of a delete.
    pub(super) fn kept_keys<'k>(&'k self, buffer: &'k [Admitted]) -> impl Iterator<Item = &'k str> + Clone {
        let rows = self.upserts.iter().chain(&self.last_rows);
        let ranked = self.deletes.iter().filter(|(_, rank)| rank.is_some());
        rows.map(|row| buffer[row.batch as usize].keys.value(row.row as usize)).chain(ranked.map(|(key, _)| *key))
    }
}

/// What is needed to name, write and read the files of the open commit.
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
        join(&transaction::scratch_folder(self.instant), "staged")
    }

    /// All that a group holds, with what the open commit has written.
    pub(super) fn blocks(&self, groups: &FileGroups, group: &FileGroupState) -> Result<Vec<Block>> {
        let read = |folder: &str, files| {
            block::of_files(self.table, &self.snapshot.timeline, folder, files, Some(self.instant))
        };
        let staged = Slice { logs: group.open.staged.clone(), ..Slice::default() };
        let mut blocks = read(groups.path_of(group), &group.files)?;
        blocks
            .extend(read(&self.staging_folder(), &staged)?.into_iter().map(|block| block.with_role(self.staged_role)));
        Ok(blocks)
    }

    pub(super) fn next_name(&self, group: &FileGroupState, form: Form) -> String {
        match form {
            Form::Base => {
                names::base(&group.id, group.open.staged.len() as u32 + u32::from(group.open.is_outdated), self.instant)
            }
            Form::Log => log_file::next_name(self.table, &group.id, &group.files, self.instant),
            Form::Staged => names::log(&group.id, self.instant, group.open.staged.len() as u32 + 1, self.instant),
        }
    }

    /// Writes one file, and returns its size. A log may also be written to `copy`. The file is encoded at once, and
    /// then waits for its turn at `storing`.
    pub(super) fn write(
        &self,
        gatherer: &Gatherer<'_>,
        meta: &MetaColumns<'_>,
        (path, copy): (&str, Option<&str>),
        form: Form,
        changes: &Changes<'_>,
        storing: &Turns,
    ) -> Result<u64> {
        if form == Form::Base {
            let mut file = BaseFileWriter::new(self.table, self.schema, path, self.codec, self.memory_bytes);
            gatherer.each_batch(&changes.upserts, meta, |rows| file.write(&rows))?;
            file.end_row_group()?;
            return storing.run(|| file.finish()).map(|written| written.size);
        }
        let paths = copy.into_iter().chain([path]);
        let mut file = LogFileWriter::new(self.table, self.schema, self.instant, paths, self.codec, self.memory_bytes);
        if form == Form::Log && self.must_clear_keys() {
            let keys: Vec<_> = changes.upserts.iter().map(|&row| (gatherer.key(row), None)).collect();
            file.delete(meta.partition, &keys)?;
        }
        gatherer.each_batch(&changes.upserts, meta, |rows| file.write(&rows))?;
        file.delete(meta.partition, &changes.deletes)?;
        storing.run(|| file.finish())
    }

    /// Whether Hudi 0.x would let an earlier log row with a larger ordering value win, although the source's order
    /// decides. After a delete it compares nothing, so each row is written behind a delete of its key.
    fn must_clear_keys(&self) -> bool {
        let definition = &self.table.definition;
        let MergeMode::LatestPayload(column) = &definition.merge_mode else { return false };
        definition.ordering.is_none() && self.schema.index_of(column).is_some()
    }

    /// Adds a written file to what is known of its group.
    pub(super) fn record(
        &self,
        group: &mut FileGroupState,
        partition: &str,
        form: Form,
        file: DataFile,
        changes: &Changes<'_>,
    ) {
        let rows = changes.upserts.len() as i64;
        let deletes = changes.deletes.len() as i64;
        match form {
            Form::Base => {
                let stat = WriteStat::new(partition, &file.name, file.size, rows);
                group.open.published.push(WriteStat { num_inserts: rows, ..stat });
                group.files = Slice::of_base(self.instant, file);
            }
            Form::Log => {
                let stat = log_file::write_stat(self.table, partition, &group.files, &file, rows, deletes);
                group.open.published.push(stat);
                group.files.logs.push(file);
                group.files.logged_since.get_or_insert_with(|| clock::now_unasked(self.table.storage.location()));
            }
            Form::Staged => {
                group.open.staged.push(file);
                group.open.staged_rows += rows;
                group.open.staged_deletes += deletes;
            }
        }
    }
}
