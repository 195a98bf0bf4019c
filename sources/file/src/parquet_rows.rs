//! Parquet files, whose rows need no decoding.

use std::sync::Arc;

use anabranch_core::{
    ChangeBatch, Error, Op, RecordId, Result, Split, TableSpec, convert,
    storage::{Region, parquet_batch_rows},
    types,
};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::fingerprint::Fingerprint;

pub(crate) struct ParquetFile {
    content: Region,
    builder: ParquetRecordBatchReaderBuilder<Region>,
}

impl ParquetFile {
    pub(crate) fn open(content: Region) -> Result<Self> {
        Ok(Self { builder: content.open_parquet()?, content })
    }

    pub(crate) fn rows(&self) -> u64 {
        self.builder.metadata().file_metadata().num_rows().max(0) as u64
    }

    /// A Parquet file cannot grow, so any change to its bytes makes it another file.
    pub(crate) fn fingerprint(&self) -> Result<Fingerprint> {
        let (mut content, mut hasher, mut buffer) = (self.content.clone(), crc32fast::Hasher::new(), vec![0; 1 << 16]);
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

    /// The rows from `offset` on, in batches of about `batch_bytes`.
    pub(crate) fn batches(self, offset: u64, batch_bytes: usize) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let batch_rows = parquet_batch_rows(self.builder.metadata(), |_| true, batch_bytes);
        let reader = self.builder.with_offset(offset as usize).with_batch_size(batch_rows).build();
        let content = self.content;
        Ok(reader
            .map_err(|error| content.explain(error))?
            .map(move |rows| rows.map_err(|error| content.explain(error))))
    }
}

/// The rows before the first bad one as changes to `table`, and that row's error.
pub(crate) fn changes(
    rows: &RecordBatch,
    split: &Split,
    offset: u64,
    table: &TableSpec,
) -> (Vec<ChangeBatch>, Option<Error>) {
    match conform(rows, table) {
        Ok(rows) => {
            let (ops, offsets) = (vec![Op::Upsert; rows.num_rows()], (offset..).take(rows.num_rows()).collect());
            (vec![ChangeBatch { rows, ops, offsets, unchanged: Vec::new(), split: split.clone() }], None)
        }
        Err((row, cause)) => {
            let (before, earlier) = match row {
                0 => (Vec::new(), None),
                _ => changes(&rows.slice(0, row), split, offset, table),
            };
            let record = RecordId { split: split.clone(), offset: offset + row as u64 };
            (before, earlier.or(Some(Error::bad_record(record, cause))))
        }
    }
}

fn conform(rows: &RecordBatch, table: &TableSpec) -> Result<RecordBatch, (usize, String)> {
    for key in &table.key {
        let column = rows.column_by_name(key);
        if let Some(row) = column.map_or(Some(0), |column| (0..column.len()).find(|&row| column.is_null(row))) {
            return Err((row, format!("column `{key}`: the key is null or missing")));
        }
    }
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for (field, column) in rows.schema_ref().fields().iter().zip(rows.columns()) {
        let fail = |row, cause| (row, format!("column `{}`: {cause}", field.name()));
        let Some(data_type) = table.columns.get(field.name()).cloned().or_else(|| our_type(field.data_type())) else {
            match field.data_type() {
                DataType::Null => continue,
                other => return Err(fail(0, format!("the type {other} is not supported"))),
            }
        };
        columns.push(convert(column, &data_type).map_err(|misfit| fail(misfit.row, misfit.cause))?);
        fields.push(Field::new(field.name(), data_type, true));
    }
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(|error| (0, error.to_string()))
}

/// The column type that holds every value of an Arrow type.
fn our_type(data_type: &DataType) -> Option<DataType> {
    use DataType::*;
    let at_least_millis = |unit: &TimeUnit| TimeUnit::Millisecond.max(*unit);
    Some(match data_type {
        Boolean | Int8 | Int16 | Int32 | Int64 | Float32 | Float64 | Utf8 | Binary | Date32 | Decimal128(..) => {
            data_type.clone()
        }
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        FixedSizeBinary(_) => Binary,
        Time32(unit) | Time64(unit) => types::time(at_least_millis(unit)),
        Timestamp(unit, None) => Timestamp(at_least_millis(unit), None),
        Timestamp(unit, Some(_)) => types::instant(at_least_millis(unit)),
        List(element) => types::list(our_type(element.data_type())?),
        Map(entries, _) => types::map(our_type(types::map_value(entries))?),
        Struct(fields) => {
            let fields = fields.iter().map(|field| Some((field.name().clone(), our_type(field.data_type())?)));
            types::row(fields.collect::<Option<Vec<_>>>()?)
        }
        _ => return None,
    })
}
