//! Names and writes log files. Each write gets a file of its own, and nothing is ever appended to one.

use std::ops::Range;

use anabranch_api::Result;
use anabranch_storage::Upload;
use arrow_array::RecordBatch;

use super::{
    Table,
    view::{DataFile, Slice},
};
use crate::{
    format::{
        changelog, log,
        metadata::{LogStat, WriteStat},
        names,
        parquet_file::{FileOptions, ParquetWriter},
        rank::Rank,
        schema::TableSchema,
    },
    options::Codec,
};

/// A log block is built in memory, since its length comes first.
const BLOCK_BYTES: Range<usize> = 1 << 20..16 << 20;

/// The name of the log that the write at `instant` adds to a file group whose current files are `files`.
pub fn next_name(table: &Table, file_id: &str, files: &Slice, instant: &str) -> String {
    // In version 6 a log is named for its slice, which may be that of a pending compaction.
    let named_for = if table.definition.version < 8 { &files.instant } else { instant };
    next_name_for(named_for, file_id, files, instant)
}

/// The second name that this log needs while the file group is in a pending compaction plan in version 6.
///
/// hudi-rs leaves out the logs that are named for a pending plan, so the slice before the plan gets a copy of each.
/// Other readers apply both, to the same end.
pub fn name_of_copy(table: &Table, file_id: &str, files: &Slice, instant: &str) -> Option<String> {
    let planned = files.files().next()?.parsed()?.instant;
    let needs_copy = table.definition.version < 8 && planned != files.instant;
    needs_copy.then(|| next_name_for(planned, file_id, files, instant))
}

fn next_name_for(named_for: &str, file_id: &str, files: &Slice, instant: &str) -> String {
    let logs = files.logs.iter().filter_map(DataFile::parsed).filter(|name| name.instant == named_for);
    let last_version = logs.filter_map(|name| name.log_version).max().unwrap_or(0);
    names::log(file_id, named_for, last_version + 1, instant)
}

/// What a commit records of a `log` that was written on top of `files`.
pub fn write_stat(table: &Table, partition: &str, files: &Slice, log: &DataFile, rows: i64, deletes: i64) -> WriteStat {
    let base = files.base.as_ref().filter(|_| table.definition.version < 8);
    let name = log.parsed();
    WriteStat {
        prev_commit: name.map_or("null", |name| name.instant).to_owned(),
        num_update_writes: rows,
        num_deletes: deletes,
        log: Some(LogStat {
            log_version: name.and_then(|name| name.log_version).unwrap_or(1),
            log_offset: 0,
            base_file: base.map(|base| base.name.clone()).unwrap_or_default(),
            log_files: vec![log.name.clone()],
        }),
        ..WriteStat::new(partition, &log.name, log.size, rows)
    }
}

/// Writes one log file, with rows in Parquet blocks. Readers apply rows and deletes in the order of the calls.
pub struct LogFileWriter<'a> {
    table: &'a Table,
    schema: &'a TableSchema,
    instant: &'a str,
    options: FileOptions,
    files: Vec<Upload>,
    open_block: Option<ParquetWriter<Vec<u8>>>,
}

impl<'a> LogFileWriter<'a> {
    /// Each of `paths` gets the same bytes. See [`name_of_copy`] for why there may be two.
    pub fn new<'p>(
        table: &'a Table,
        schema: &'a TableSchema,
        instant: &'a str,
        paths: impl IntoIterator<Item = &'p str>,
        codec: Codec,
        memory_bytes: usize,
    ) -> Self {
        let options = FileOptions {
            codec,
            row_group_bytes: (memory_bytes / 2).clamp(BLOCK_BYTES.start, BLOCK_BYTES.end),
            is_base_file: false,
            has_operation_column: table.definition.has_operation_column,
        };
        let files = paths.into_iter().map(|path| table.storage.upload(path)).collect();
        Self { table, schema, instant, options, files, open_block: None }
    }

    /// Adds rows that have the columns of [`TableSchema::file`].
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let block = match &mut self.open_block {
            Some(block) => block,
            none => none.insert(ParquetWriter::new(Vec::new(), self.schema, rows, self.options)?),
        };
        block.write(rows)?;
        if block.size_bytes() >= self.options.row_group_bytes { self.end_block() } else { Ok(()) }
    }

    /// Adds deletes, each with its record key and its ordering value. One without a value deletes any row.
    pub fn delete(&mut self, partition: &str, deletes: &[(&str, Option<&Rank>)]) -> Result<()> {
        self.end_block()?;
        let schema = self.schema;
        let ordering =
            self.table.definition.ordering.as_ref().and_then(|name| schema.stored.field_with_name(name).ok());
        // hudi-rs takes only one kind of ordering value in a block.
        let (ranked, unranked): (Vec<_>, Vec<_>) = deletes.iter().partition(|(_, rank)| rank.is_some());
        for deletes in [ranked, unranked].iter().filter(|deletes| !deletes.is_empty()) {
            let content = log::delete_content(deletes, partition, ordering.map(|field| field.data_type()));
            self.append_block(log::DELETE_BLOCK, &content)?;
        }
        Ok(())
    }

    /// Stores the file, and returns its size.
    pub fn finish(mut self) -> Result<u64> {
        self.end_block()?;
        self.files.into_iter().try_fold(0, |_, file| file.finish())
    }

    fn end_block(&mut self) -> Result<()> {
        let Some(block) = self.open_block.take() else { return Ok(()) };
        self.append_block(log::PARQUET_BLOCK, &block.finish()?)
    }

    fn append_block(&mut self, kind: u32, content: &[u8]) -> Result<()> {
        let schema = changelog::avro_schema(self.schema, self.options.has_operation_column);
        let header = [(log::INSTANT, self.instant), (log::SCHEMA, &schema)];
        self.files.iter_mut().try_for_each(|file| log::append_block(file, kind, &header, content))
    }
}
