//! Parquet files, whose rows need no decoding.

use std::{ops::Range, sync::Arc};

use anabranch_core::{
    ChangeBatch, Error, LeftOut, Op, Original, Originals, RecordId, Result, Split, Step, TableSpec, convert, json_rows,
    storage::{Region, parquet_batch_rows},
    types,
};
use arrow_array::{Array, RecordBatch};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use parquet::arrow::{ProjectionMask, arrow_reader::ParquetRecordBatchReaderBuilder};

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

    /// The columns of the file that `table` excludes.
    pub(crate) fn left_out(&self, table: &TableSpec) -> LeftOut {
        LeftOut::among(self.builder.schema().fields().iter().map(|field| field.name().as_str()), &table.shape)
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

    /// The columns that any of `tables` wants of a range of rows, in batches of about `batch_bytes`.
    pub(crate) fn batches(
        self,
        rows: Range<u64>,
        tables: &[TableSpec],
        batch_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let is_wanted = |name: &str| tables.iter().any(|table| table.shape.sink_name(name).is_some());
        let fields = self.builder.schema().fields();
        let wanted = (0..fields.len()).filter(|&index| is_wanted(fields[index].name()));
        let columns = ProjectionMask::roots(self.builder.parquet_schema(), wanted);
        let batch_rows = parquet_batch_rows(self.builder.metadata(), |_| true, batch_bytes);
        let reader = self
            .builder
            .with_projection(columns)
            .with_offset(rows.start as usize)
            .with_limit(rows.end.saturating_sub(rows.start) as usize)
            .with_batch_size(batch_rows)
            .build();
        let content = self.content;
        Ok(reader
            .map_err(|error| content.explain(error))?
            .map(move |rows| rows.map_err(|error| content.explain(error))))
    }
}

/// The rows as changes to `table`. Unless it `sets_aside` bad rows, it ends at the first, with its error.
pub(crate) fn changes(
    rows: &RecordBatch,
    split: &Split,
    offset: u64,
    table: &TableSpec,
    left_out: &LeftOut,
    sets_aside: bool,
) -> (Vec<Step>, Option<Error>) {
    let (mut steps, mut start, mut window) = (Vec::new(), 0, rows.num_rows());
    while start < rows.num_rows() {
        let (first, length) = (offset + start as u64, window.min(rows.num_rows() - start));
        match conform(&rows.slice(start, length), table, left_out) {
            Ok(rows) => {
                let (ops, offsets) = (vec![Op::Upsert; length], (first..).take(length).collect());
                let (unchanged, moved) = Default::default();
                steps.push(Step::Rows(ChangeBatch { rows, ops, offsets, unchanged, moved, split: split.clone() }));
                (start, window) = (start + length, 2 * length);
            }
            Err((0, cause)) if sets_aside => {
                steps.push(Step::Bad { offset: first, cause });
                (start, window) = (start + 1, 1);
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
        let kept: Vec<_> = (0..fields.len()).filter(|&index| is_kept(fields[index].name())).collect();
        let row = self.rows.slice(row, 1).project(&kept).ok()?;
        let mut json = Vec::new();
        json_rows::write(&mut json, &conform(&row, &TableSpec::default(), &LeftOut::default()).ok()?).ok()?;
        Some(json.trim_ascii_end().to_vec())
    }

    fn size_bytes(&self) -> usize {
        self.rows.get_array_memory_size()
    }
}

fn conform(rows: &RecordBatch, table: &TableSpec, left_out: &LeftOut) -> Result<RecordBatch, (usize, String)> {
    for key in &table.key {
        let column = rows.column_by_name(key);
        if let Some(row) = column.map_or(Some(0), |column| (0..column.len()).find(|&row| column.is_null(row))) {
            return Err((row, format!("column `{key}`: the key is null or missing")));
        }
    }
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    let wanted = rows.schema_ref().fields().iter().zip(rows.columns());
    for (field, column) in wanted.filter(|(field, _)| table.shape.sink_name(field.name()).is_some()) {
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
    RecordBatch::try_new(Arc::new(left_out.attach(Schema::new(fields))), columns)
        .map_err(|error| (0, error.to_string()))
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
