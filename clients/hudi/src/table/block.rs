//! The committed pieces of a file group, read alike whether they are base files or log blocks.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Error, Result};
use anabranch_storage::{Region, join};
use arrow_array::{RecordBatch, cast::AsArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::{
    Table,
    merge_mode::Version,
    view::{DataFile, Slice},
};
use crate::format::{
    avro_rows, changelog,
    column_names::{OPERATION, RECORD_KEY},
    keys::KeyRange,
    log::{self, BlockHeader},
    names, parquet_file,
    rank::Rank,
    schema::TableSchema,
    timeline::Timeline,
};

/// How a block is encoded.
pub enum Content {
    Parquet,
    Avro { schema: String },
    Deletes,
}

/// What a block's rows do to earlier rows with the same keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// They are the rows of a base file, so there are no earlier ones.
    Base,
    /// The table's merge rule decides.
    Log,
    /// They replace them, since the writer has already compared the two.
    Settled,
    /// Both stay.
    Appended,
}

/// A base file, or one block of a log.
pub struct Block {
    pub content: Content,
    pub role: Role,
    pub instant: String,
    region: Region,
    /// The columns that can mark a row of a log as a delete.
    delete_marks: Vec<Field>,
}

/// The committed blocks of a slice whose files are in `folder`, in merge order. Those of the instant `open_commit`
/// count as committed too. Fails if a committed block is damaged.
pub fn of_files(
    table: &Table,
    timeline: &Timeline,
    folder: &str,
    files: &Slice,
    open_commit: Option<&str>,
) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    if let Some(base) = &files.base {
        let region = table.storage.region(&join(folder, &base.name), 0..base.size);
        let instant = base.parsed().map(|name| name.instant.to_owned()).unwrap_or_default();
        blocks.push(Block { content: Content::Parquet, role: Role::Base, instant, region, delete_marks: Vec::new() });
    }
    let mut torn: Vec<Torn<'_>> = Vec::new();
    // The instants that have a whole block in each file.
    let mut whole = BTreeSet::new();
    for file in &files.logs {
        let path = join(folder, &file.name);
        if has_lost_all_bytes(file, timeline) {
            torn.push(Torn { file, start: 0, instant: String::new() });
        }
        for mut header in log::read_headers(&table.storage, &path, file.size)? {
            let instant = header.values.remove(&log::INSTANT).unwrap_or_default();
            let Some(range) = header.content.take() else {
                torn.push(Torn { file, start: header.start, instant });
                continue;
            };
            if header.kind == log::COMMAND_BLOCK {
                let undone = header.values.get(&log::TARGET_INSTANT);
                blocks.retain(|block| block.role == Role::Base || Some(&block.instant) != undone);
                torn.retain(|torn| Some(&torn.instant) != undone);
                continue;
            }
            // When a task of Spark's or Flink's fails, it is run again and writes all of its blocks once more. So its
            // torn blocks are no loss.
            torn.retain(|torn| torn.instant != instant || torn.is_ours());
            whole.insert((instant.clone(), &file.name));
            let is_visible = timeline.is_committed(&instant) || open_commit == Some(&instant);
            // A log compaction only repeats the outcome of blocks that stay in the slice.
            let is_repeated = header.values.contains_key(&log::COMPACTED_BLOCKS);
            if !is_visible || is_repeated || header.kind == log::CDC_BLOCK {
                continue;
            }
            blocks.push(Block::in_log(header, instant, table.storage.region(&path, range))?);
        }
    }
    // The second run of a task may also write to a file that sorts before that of the first.
    let is_repeated =
        |torn: &Torn<'_>| whole.iter().any(|(instant, name)| *instant == torn.instant && **name != torn.file.name);
    // A torn block is lost data only if its write has completed. Another writer's block that is older than the timeline
    // is passed over, since its write may have been rolled back long ago.
    let is_lost = |torn: &&Torn<'_>| match timeline.write_at(&torn.instant) {
        _ if torn.is_ours() => timeline.is_committed(&torn.instant),
        write => write.is_some_and(|write| write.is_completed()) && !is_repeated(torn),
    };
    match torn.iter().find(is_lost) {
        Some(Torn { file, start, .. }) => {
            let path = table.storage.full_path(&join(folder, &file.name));
            Err(Error::failed(format!(
                "cannot read {path}: the committed block at byte {start} is damaged or cut short"
            ))
            .with_hint("restore the file from a copy, or load the table again under a new path"))
        }
        None => Ok(blocks),
    }
}

/// Whether a log is one of ours that has been cut to nothing, since we never write an empty one.
///
/// Other writers leave an empty log when they fail. Hudi's Java client names its logs much as we do, but with the token
/// `0-0-0`.
fn has_lost_all_bytes(log: &DataFile, timeline: &Timeline) -> bool {
    let mut unfinished = timeline.writes().filter(|write| !write.is_completed());
    log.size == 0
        && !log.name.ends_with("_0-0-0")
        && !unfinished.any(|write| names::is_of_our_write(&log.name, &write.time))
}

/// A block that is not whole. Hudi's readers pass over it, which is right only if its write failed.
struct Torn<'a> {
    file: &'a DataFile,
    start: u64,
    /// Empty if it cannot be read.
    instant: String,
}

impl Torn<'_> {
    /// Whether we wrote it. Then it is damaged rather than unfinished, since our files appear whole or not at all.
    fn is_ours(&self) -> bool {
        match self.instant.as_str() {
            "" => self.start == 0 && self.file.name.contains("_0-0-"),
            instant => names::is_of_our_write(&self.file.name, instant),
        }
    }
}

/// What [`Block::versions`] reads.
#[derive(Clone)]
pub struct KeyColumns {
    /// The key, and the ordering column if there is one.
    pub(crate) schema: SchemaRef,
    /// The table has an ordinary column named `_hoodie_operation`, which therefore marks no deletes.
    operation_is_data: bool,
}

/// The columns to read for the keys of a table, and for their ranks if there is an `ordering` column.
pub fn key_columns(schema: &TableSchema, ordering: Option<&str>) -> KeyColumns {
    let ordering = ordering.and_then(|name| schema.stored.field_with_name(name).ok()).cloned();
    let fields = Vec::from_iter([Field::new(RECORD_KEY, DataType::Utf8, true)].into_iter().chain(ordering));
    KeyColumns { schema: Arc::new(Schema::new(fields)), operation_is_data: schema.index_of(OPERATION).is_some() }
}

impl Block {
    fn in_log(mut header: BlockHeader, instant: String, region: Region) -> Result<Self> {
        let schema = header.values.remove(&log::SCHEMA);
        let delete_marks = schema.as_deref().map(changelog::delete_marks).unwrap_or_default();
        let is_partial = header.values.get(&log::IS_PARTIAL).is_some_and(|flag| flag == "true");
        let content = match (header.kind, schema) {
            (log::DELETE_BLOCK, _) => Content::Deletes,
            (log::PARQUET_BLOCK, _) if !is_partial => Content::Parquet,
            (log::AVRO_BLOCK, Some(schema)) if !is_partial => Content::Avro { schema },
            _ => {
                let error = region.explain("it has a block of partial updates, or an HFile block");
                return Err(error.with_hint("compact the table with Spark first"));
            }
        };
        Ok(Self { content, role: Role::Log, instant, region, delete_marks })
    }

    pub(crate) fn has_operation_column(&self) -> Result<bool> {
        match self.role {
            Role::Base => parquet_file::has_column(&self.region, OPERATION),
            _ => Ok(self.delete_marks.iter().any(|mark| mark.name() == OPERATION)),
        }
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Visits the `wanted` columns of the selected rows. Rows past the end of `selection` are not selected.
    pub fn scan(
        &self,
        wanted: &SchemaRef,
        selection: Option<&BooleanBuffer>,
        visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        match &self.content {
            _ if selection.is_some_and(|selection| selection.count_set_bits() == 0) => Ok(()),
            Content::Parquet => parquet_file::scan(&self.region, wanted, selection, visit),
            Content::Avro { schema } => avro_rows::scan(self.region.clone(), schema, wanted, selection, visit),
            Content::Deletes => Ok(()),
        }
    }

    /// Visits each change with its key, and returns the number of rows.
    pub fn versions(&self, columns: &KeyColumns, mut visit: impl FnMut(&str, Version)) -> Result<usize> {
        let KeyColumns { schema: key_columns, operation_is_data } = columns;
        let is_ordered = key_columns.fields().len() > 1;
        if let Content::Deletes = self.content {
            let visit = |key: &str, rank: Option<Rank>| {
                visit(key, Version { row: None, rank: rank.filter(|_| is_ordered), is_in_delete_block: true });
            };
            return self.deletes(visit).map(|()| 0);
        }
        let marks = self.delete_marks.iter().filter(|mark| !operation_is_data || mark.name() != OPERATION);
        let columns = key_columns.fields().iter().map(|field| (**field).clone()).chain(marks.cloned());
        let columns = Arc::new(Schema::new(columns.collect::<Vec<_>>()));
        let mut rows_before = 0;
        self.scan(&columns, None, &mut |rows| {
            let (keys, marks) = rows.columns().split_at(key_columns.fields().len());
            for (index, key) in keys[0].as_string::<i32>().iter().enumerate() {
                let rank = keys.get(1).and_then(|ordering| Rank::of(ordering, index));
                let is_delete = marks.iter().any(|mark| changelog::is_delete(mark, index));
                let row = (!is_delete).then_some(rows_before + index);
                visit(key.unwrap_or_default(), Version { row, rank, is_in_delete_block: false });
            }
            rows_before += rows.num_rows();
            Ok(())
        })?;
        Ok(rows_before)
    }

    fn deletes(&self, visit: impl FnMut(&str, Option<Rank>)) -> Result<()> {
        log::read_deletes(self.region.clone(), visit).map_err(|error| self.region.explain(error))
    }

    /// Bounds on its keys. For a block that another program wrote, they may cover every key.
    pub fn key_range(&self) -> Result<KeyRange> {
        let mut range = KeyRange::EMPTY;
        match self.content {
            Content::Parquet => range = parquet_file::key_range(&self.region)?,
            Content::Avro { .. } => range = KeyRange::ALL,
            Content::Deletes => self.deletes(|key, _| range.add(key))?,
        }
        Ok(range)
    }
}

/// Bounds on the keys of all these blocks.
pub fn key_range(blocks: &[Block]) -> Result<KeyRange> {
    let mut range = KeyRange::EMPTY;
    for block in blocks {
        range.merge(block.key_range()?);
    }
    Ok(range)
}
