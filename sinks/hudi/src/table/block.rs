//! The committed pieces of a file group, read alike whether they are base files or log blocks.

use std::sync::Arc;

use anabranch_core::{
    Error, Result,
    storage::{Region, join},
};
use arrow_array::{RecordBatch, cast::AsArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::{Table, view::Slice};
use crate::format::{
    avro_rows,
    keys::KeyRange,
    log, parquet_file,
    rank::Rank,
    schema::{RECORD_KEY, TableSchema},
    timeline::Timeline,
};

pub(crate) enum Content {
    Parquet,
    Avro { schema: String },
    Deletes,
}

/// How a block's rows stand to earlier rows with their keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Base,
    /// The table's merge rule decides.
    Log,
    /// They win: the open commit has already compared them.
    Settled,
    /// Both stay.
    Appended,
}

pub(crate) struct Block {
    pub(crate) content: Content,
    pub(crate) role: Role,
    pub(crate) instant: String,
    region: Region,
}

/// One change to a key.
pub(crate) struct Version {
    /// Its row in the block, or `None` for a delete.
    pub(crate) row: Option<usize>,
    pub(crate) rank: Option<Rank>,
}

/// The blocks of a slice in merge order. `open_commit` counts as committed.
pub(crate) fn of_files(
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
        blocks.push(Block { content: Content::Parquet, role: Role::Base, instant, region });
    }
    for file in &files.logs {
        let path = join(folder, &file.name);
        let refuse = |what: &str| Error::failed(format!("cannot read {}: {what}", table.storage.full_path(&path)));
        for mut header in log::read_headers(&table.storage, &path, file.size)? {
            let instant = header.values.remove(&log::INSTANT).unwrap_or_default();
            if header.kind == log::COMMAND_BLOCK {
                blocks.retain(|block| {
                    block.role == Role::Base || Some(&block.instant) != header.values.get(&log::TARGET_INSTANT)
                });
                continue;
            }
            if header.kind == log::CDC_BLOCK || !(timeline.is_committed(&instant) || open_commit == Some(&instant)) {
                continue;
            }
            let is_partial = header.values.get(&log::IS_PARTIAL).is_some_and(|flag| flag == "true");
            let content = match header.kind {
                _ if is_partial || header.values.contains_key(&log::COMPACTED_BLOCKS) => None,
                log::PARQUET_BLOCK => Some(Content::Parquet),
                log::AVRO_BLOCK => header.values.remove(&log::SCHEMA).map(|schema| Content::Avro { schema }),
                log::DELETE_BLOCK => Some(Content::Deletes),
                _ => None,
            };
            let content = content.ok_or_else(|| {
                refuse("it has a partial, log-compacted or HFile block").with_hint("compact the table with Spark first")
            })?;
            let region =
                table.storage.region(&path, header.content.ok_or_else(|| refuse("a committed block is cut short"))?);
            blocks.push(Block { content, role: Role::Log, instant, region });
        }
    }
    Ok(blocks)
}

/// The columns that [`Block::versions`] reads: the key, and the ordering column if there is one.
pub(crate) fn key_columns(schema: &TableSchema, ordering: Option<&str>) -> SchemaRef {
    let ordering = ordering.and_then(|name| schema.stored.field_with_name(name).ok()).cloned();
    Arc::new(Schema::new(
        [Field::new(RECORD_KEY, DataType::Utf8, true)].into_iter().chain(ordering).collect::<Vec<_>>(),
    ))
}

impl Block {
    pub(crate) fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Visits the `wanted` columns of the selected rows. Rows past the end of `selection` are not selected.
    pub(crate) fn scan(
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
    pub(crate) fn versions(&self, key_columns: &SchemaRef, mut visit: impl FnMut(&str, Version)) -> Result<usize> {
        let is_ordered = key_columns.fields().len() > 1;
        if let Content::Deletes = self.content {
            let visit =
                |key: &str, rank: Option<Rank>| visit(key, Version { row: None, rank: rank.filter(|_| is_ordered) });
            return log::read_deletes(&self.region.bytes()?, visit)
                .map(|()| 0)
                .map_err(|error| self.region.explain(error));
        }
        let mut rows_before = 0;
        self.scan(key_columns, None, &mut |rows| {
            for (index, key) in rows.column(0).as_string::<i32>().iter().enumerate() {
                let rank = rows.columns().get(1).and_then(|ordering| Rank::of(ordering, index));
                visit(key.unwrap_or_default(), Version { row: Some(rows_before + index), rank });
            }
            rows_before += rows.num_rows();
            Ok(())
        })?;
        Ok(rows_before)
    }

    pub(crate) fn key_range(&self) -> Result<KeyRange> {
        let mut range = KeyRange::EMPTY;
        match self.content {
            Content::Parquet => range = parquet_file::key_range(&self.region)?,
            Content::Avro { .. } => range = KeyRange::ALL,
            Content::Deletes => log::read_deletes(&self.region.bytes()?, |key, _| range.add(key))?,
        }
        Ok(range)
    }
}
