//! Parquet files, whose rows need no decoding.

use std::{ops::Range, sync::Arc};

use anabranch_api::{
    ChangeBatch, Error, LeftOut, Misfit, Op, Original, Originals, RecordId, Result, Split, Step, TableSpec,
    column_type, convert_declared, json_rows, types,
};
use anabranch_storage::{ParquetReader, Region, Selection};
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, TimeUnit};

use crate::{
    allowance::{Allowance, ROW_COPIES},
    fingerprint::Fingerprint,
};

pub(crate) struct ParquetFile {
    content: Region,
    reader: ParquetReader,
}

impl ParquetFile {
    pub(crate) fn open(content: Region) -> Result<Self> {
        Ok(Self { reader: content.open_parquet()?, content })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.reader.rows() as u64
    }

    /// The columns of the file that `table` excludes.
    pub(crate) fn left_out(&self, table: &TableSpec) -> LeftOut {
        table.shape.left_out_of(self.reader.column_names())
    }

    /// A Parquet file cannot grow, so any change to its bytes makes it another file.
    pub(crate) fn fingerprint(&self) -> Result<Fingerprint> {
        let mut content = self.content.clone();
        let mut hasher = crc32fast::Hasher::new();
        let mut buffer = vec![0; 1 << 16];
        loop {
            match std::io::Read::read(&mut content, &mut buffer).map_err(|error| self.content.explain(error))? {
                0 => break,
                length => hasher.update(&buffer[..length]),
            }
        }
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(hasher.finalize());
        Ok(fingerprint)
    }

    /// The columns that any of `tables` wants of a range of rows, in batches of about `batch_bytes`.
    pub(crate) fn batches(
        self,
        rows: Range<u64>,
        tables: &[TableSpec],
        batch_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let selection = self.selection(rows);
        self.reader.batches(|name| is_wanted(tables, name), selection, batch_bytes)
    }

    /// Refuses those [`Self::batches`] if their pages do not fit the allowance beside `taken_bytes`.
    pub(crate) fn check_fits(
        &self,
        path: &str,
        rows: Range<u64>,
        tables: &[TableSpec],
        allowance: Allowance,
        taken_bytes: usize,
    ) -> Result<()> {
        let room_bytes = allowance.bytes.saturating_sub(taken_bytes);
        let is_wanted = |name: &str| is_wanted(tables, name);
        let footprint = self.reader.footprint_over(room_bytes, is_wanted, &self.selection(rows), ROW_COPIES)?;
        footprint.map_or(Ok(()), |footprint| Err(allowance.pages_too_large(path, &footprint, taken_bytes)))
    }

    fn selection(&self, rows: Range<u64>) -> Selection {
        let rows = rows.start.min(rows.end) as usize..rows.end as usize;
        if rows == (0..self.reader.rows()) { Selection::All } else { Selection::Range(rows) }
    }
}

fn is_wanted(tables: &[TableSpec], column: &str) -> bool {
    let is_key = |table: &TableSpec| table.key.iter().any(|key| table.is_like_key(column, key));
    tables.iter().any(|table| table.shape.needs(column) || is_key(table))
}

/// The rows as changes to `table`. With `sets_aside`, a bad row becomes a dead letter. Otherwise the changes end at the
/// first bad row, and its error is returned.
pub(crate) fn changes(
    rows: &RecordBatch,
    split: &Split,
    offset: u64,
    table: &TableSpec,
    left_out: &LeftOut,
    sets_aside: bool,
) -> (Vec<Step>, Option<Error>) {
    let mut steps = Vec::new();
    let mut start = 0;
    let mut window = rows.num_rows();
    while start < rows.num_rows() {
        let first = offset + start as u64;
        let length = window.min(rows.num_rows() - start);
        match conform(&rows.slice(start, length), table, left_out) {
            Ok(rows) => {
                let ops = vec![Op::Upsert; length];
                let offsets = (first..).take(length).collect();
                steps.push(Step::Rows(ChangeBatch::new(rows, ops, split.clone(), offsets)));
                start += length;
                window = 2 * length;
            }
            Err((0, cause)) if sets_aside => {
                steps.push(Step::Bad { offset: first, cause });
                start += 1;
                window = 1;
            }
            Err((0, cause)) => {
                return (steps, Some(Error::bad_record(RecordId { split: split.clone(), offset: first }, cause)));
            }
            Err((row, _)) => window = row,
        }
    }
    (steps, None)
}

/// A row has no bytes of its own, so a dead letter holds it as JSON.
#[derive(Debug)]
pub(crate) struct RowOriginals {
    pub(crate) rows: RecordBatch,
    pub(crate) offset: u64,
}

impl Originals for RowOriginals {
    fn get(&self, offset: u64) -> Option<Original> {
        Some(Original { key: None, value: Some(self.columns(offset, &|_| true)?) })
    }

    fn columns(&self, offset: u64, is_kept: &dyn Fn(&str) -> bool) -> Option<Vec<u8>> {
        let row = usize::try_from(offset.checked_sub(self.offset)?).ok().filter(|&row| row < self.rows.num_rows())?;
        let fields = self.rows.schema_ref().fields();
        let has_type = |&index: &usize| !fields[index].data_type().is_null();
        let kept: Vec<_> = (0..fields.len()).filter(has_type).filter(|&index| is_kept(fields[index].name())).collect();
        let row = self.rows.slice(row, 1).project(&kept).ok()?;
        // An INT96 timestamp is printed as text, since the row may be a dead letter precisely because no timestamp type
        // holds it.
        let printable = row.schema_ref().fields().iter().zip(row.columns()).map(|(field, column)| {
            Some((field.name(), convert_declared(column, &column_type(field.data_type(), &DataType::Utf8)).ok()?))
        });
        let mut json = Vec::new();
        json_rows::write(&mut json, &RecordBatch::try_from_iter(printable.collect::<Option<Vec<_>>>()?).ok()?).ok()?;
        Some(json.trim_ascii_end().to_vec())
    }

    fn size_bytes(&self) -> usize {
        self.rows.get_array_memory_size()
    }
}

fn conform(rows: &RecordBatch, table: &TableSpec, left_out: &LeftOut) -> Result<RecordBatch, (usize, String)> {
    let has = |name: &str| rows.column_by_name(name).is_some();
    // A file may spell a key column in another way.
    let name_of = |field: &Field| {
        let key = table.key.iter().find(|key| table.is_like_key(field.name(), key) && !has(key));
        key.unwrap_or(field.name()).clone()
    };
    let names = Vec::from_iter(rows.schema_ref().fields().iter().map(|field| name_of(field)));
    for key in &table.key {
        let column = names.iter().position(|name| name == key).map(|index| rows.column(index));
        let column = column.filter(|column| !column.data_type().is_null());
        if let Some(row) = column.map_or(Some(0), |column| (0..column.len()).find(|&row| column.is_null(row))) {
            return Err((row, format!("column `{key}`: the key is null or missing")));
        }
    }
    let mut fields = Vec::new();
    let mut columns = Vec::new();
    for (name, column) in names.iter().zip(rows.columns()).filter(|(name, _)| table.shape.needs(name)) {
        let converted = match table.declared(name, has) {
            Some(declared) => convert_declared(column, declared),
            // A column of nulls without a type waits for a file that gives it one.
            None if lacks_type(column.data_type()) && column.logical_null_count() == column.len() => continue,
            None => in_own_type(column),
        };
        let column = converted.map_err(|Misfit { row, cause }| (row, format!("column `{name}`: {cause}")))?;
        fields.push(Field::new(name, column.data_type().clone(), true));
        columns.push(column);
    }
    RecordBatch::try_new(Arc::new(left_out.attach(Schema::new(fields))), columns)
        .map_err(|error| (0, error.to_string()))
}

fn lacks_type(data_type: &DataType) -> bool {
    match data_type {
        DataType::List(element) => lacks_type(element.data_type()),
        DataType::Map(entries, _) => lacks_type(types::map_value(entries)),
        other => other.is_null(),
    }
}

/// INT96 becomes microseconds, which reach every year and every sink, unless these values need nanoseconds.
fn in_own_type(column: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let with_unit = |unit| convert_declared(column, &column_type(column.data_type(), &DataType::Timestamp(unit, None)));
    with_unit(TimeUnit::Microsecond).or_else(|in_micros| {
        with_unit(TimeUnit::Nanosecond)
            .map_err(|in_nanos| if in_nanos.row > in_micros.row { in_nanos } else { in_micros })
    })
}
