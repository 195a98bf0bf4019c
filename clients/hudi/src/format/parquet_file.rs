//! Parquet as Hudi's readers expect it, in base files and in log blocks alike.

use std::{
    collections::{HashMap, HashSet},
    io::Write,
    sync::Arc,
};

use anabranch_api::{Error, Result, convert};
use anabranch_storage as storage;
use anabranch_storage::{Region, Selection};
use arrow_array::{RecordBatch, cast::AsArray, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;
use parquet::{
    arrow::{ArrowSchemaConverter, ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, ConvertedType, Type as Physical},
    errors::ParquetError,
    file::{
        metadata::KeyValue,
        properties::{EnabledStatistics, WriterProperties},
    },
    schema::types::{ColumnPath, SchemaDescriptor, Type, TypePtr},
};

use super::{
    changelog,
    column_names::{META_COLUMNS, RECORD_KEY},
    compression,
    dictionaries::{self, EMPTY_DICTIONARY_BYTES},
    float_order::{self, Footer},
    keys::KeyRange,
    schema::{self, TableSchema},
};
use crate::options::Codec;

const KEY_RANGE: &str = "anabranch.key.range";
const BATCH_BYTES: usize = 1 << 20;
/// About what a null takes in a column that a file lacks.
const NULL_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct FileOptions {
    pub(crate) codec: Codec,
    pub(crate) row_group_bytes: usize,
    /// False for the content of a log block.
    pub(crate) is_base_file: bool,
    pub(crate) has_operation_column: bool,
}

/// Writes rows that have the columns of [`TableSchema::file`].
pub(crate) struct ParquetWriter<W: Write + Send> {
    writer: ArrowWriter<Footer<W>>,
    /// The file's schema, if it has the operation column.
    with_operation: Option<SchemaRef>,
    keys: KeyRange,
    row_group_bytes: usize,
    /// What a row group takes before it has any rows.
    empty_bytes: usize,
}

fn explain(error: ParquetError) -> Error {
    storage::explain("cannot encode Parquet", &error)
}

impl<W: Write + Send> ParquetWriter<W> {
    /// `sample` should be typical of the rows to come, since it decides which columns get a dictionary or compression.
    pub(crate) fn new(out: W, schema: &TableSchema, sample: &RecordBatch, options: FileOptions) -> Result<Self> {
        let FileOptions { codec, row_group_bytes, is_base_file, has_operation_column } = options;
        let with_operation = has_operation_column.then(|| changelog::schema_with_operation(&schema.file));
        let file = with_operation.as_ref().unwrap_or(&schema.file);
        let avro = changelog::avro_schema(schema, has_operation_column);
        let footer = [
            ("parquet.avro.schema", &*avro),
            ("writer.model.name", "avro"),
            // Spark takes this key to mean that dates are in the Gregorian calendar. Without it, Spark refuses old
            // dates.
            ("org.apache.spark.version", "3.1.0"),
        ];
        let footer = footer.map(|(key, value)| KeyValue::new(key.to_owned(), value.to_owned()));
        let mut properties = WriterProperties::builder()
            .set_key_value_metadata(Some(footer.into()))
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_dictionary_enabled(false)
            .set_compression(match codec {
                Codec::Snappy => Compression::SNAPPY,
                Codec::Zstd => Compression::ZSTD(Default::default()),
                Codec::Gzip => Compression::GZIP(Default::default()),
                Codec::Uncompressed => Compression::UNCOMPRESSED,
            });
        // Hudi's column index skips a base file that lacks statistics. For a log it works them out from the rows.
        for name in META_COLUMNS[1..].iter().filter(|_| !is_base_file) {
            properties = properties.set_column_statistics_enabled(ColumnPath::from(*name), EnabledStatistics::None);
        }
        // The other codecs also shorten text that has few different characters.
        for (field, values) in
            schema.file.fields().iter().zip(sample.columns()).filter(|_| matches!(codec, Codec::Snappy))
        {
            if compression::is_incompressible(values) {
                properties = properties.set_column_compression(field.name().as_str().into(), Compression::UNCOMPRESSED);
            }
        }
        let converted = ArrowSchemaConverter::new().convert(file).map_err(explain)?;
        let chosen =
            Vec::from_iter(dictionaries::choose(sample).into_iter().map(|index| schema.file.field(index).name()));
        let paths =
            converted.columns().iter().map(|leaf| leaf.path()).filter(|path| chosen.contains(&&path.parts()[0]));
        let mut empty_bytes = 0;
        for path in paths {
            properties = properties.set_column_dictionary_enabled(path.clone(), true);
            empty_bytes += EMPTY_DICTIONARY_BYTES;
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true)
            .with_parquet_schema(SchemaDescriptor::new(fix_decimals(&converted.root_schema_ptr()).map_err(explain)?));
        let writer = ArrowWriter::try_new_with_options(Footer::new(out), file.clone(), options).map_err(explain)?;
        Ok(Self { writer, with_operation, keys: KeyRange::EMPTY, row_group_bytes, empty_bytes })
    }

    pub(crate) fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let keys = rows.column_by_name(RECORD_KEY).into_iter().flat_map(|keys| keys.as_string::<i32>());
        keys.flatten().for_each(|key| self.keys.add(key));
        let extended = self.with_operation.as_ref().map(|file| changelog::rows_with_operation(rows, file));
        self.writer.write(extended.transpose()?.as_ref().unwrap_or(rows)).map_err(explain)?;
        if self.buffered_bytes() >= self.row_group_bytes { self.end_row_group() } else { Ok(()) }
    }

    pub(crate) fn end_row_group(&mut self) -> Result<()> {
        self.writer.flush().map_err(explain)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.writer.bytes_written() + self.buffered_bytes()
    }

    /// A column that has outgrown its dictionary has dropped it, so the encoded size is the least that counts.
    fn buffered_bytes(&self) -> usize {
        self.writer.memory_size().saturating_sub(self.empty_bytes).max(self.writer.in_progress_size())
    }

    pub(crate) fn finish(mut self) -> Result<W> {
        self.writer.append_key_value_metadata(KeyValue::new(KEY_RANGE.to_owned(), self.keys.encode()));
        self.end_row_group()?;
        let floats = float_order::floats_without_nan(self.writer.flushed_row_groups());
        self.writer.inner_mut().hold();
        let footer = self.writer.into_inner().map_err(explain)?;
        footer.finish(&floats).map_err(|error| explain(error.into()))
    }
}

/// Arrow stores short decimals as integers, but Java's Avro reader takes only the fixed bytes of the Avro schema.
fn fix_decimals(node: &TypePtr) -> Result<TypePtr, ParquetError> {
    let info = node.get_basic_info();
    Ok(Arc::new(match &**node {
        Type::GroupType { fields, .. } => Type::GroupType {
            basic_info: info.clone(),
            fields: fields.iter().map(fix_decimals).collect::<Result<_, _>>()?,
        },
        &Type::PrimitiveType { scale, precision, .. } if info.converted_type() == ConvertedType::DECIMAL => {
            Type::PrimitiveType {
                basic_info: info.clone(),
                physical_type: Physical::FIXED_LEN_BYTE_ARRAY,
                type_length: schema::decimal_bytes(precision as u8) as i32,
                scale,
                precision,
            }
        }
        Type::PrimitiveType { .. } => return Ok(node.clone()),
    }))
}

/// The bounds of the file's keys. Another writer's file may hold any key.
pub(crate) fn key_range(content: &Region) -> Result<KeyRange> {
    Ok(content.open_parquet()?.note(KEY_RANGE).and_then(KeyRange::decode).unwrap_or(KeyRange::ALL))
}

pub(crate) fn has_column(content: &Region, name: &str) -> Result<bool> {
    Ok(content.open_parquet()?.column_names().any(|column| column == name))
}

/// Visits the `wanted` columns of the selected rows. A column that the file lacks is null.
pub(crate) fn scan(
    content: &Region,
    wanted: &SchemaRef,
    selection: Option<&BooleanBuffer>,
    visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let file = content.open_parquet()?;
    let rows = file.rows();
    let selection = match selection.map(|mask| mask.slice(0, mask.len().min(rows))) {
        Some(mask) if mask.count_set_bits() < rows => Selection::Mask(mask),
        _ => Selection::All,
    };
    let wanted_names: HashSet<_> = wanted.fields().iter().map(|field| field.name().as_str()).collect();
    let present: HashSet<_> = file.column_names().collect();
    let lacking = wanted_names.difference(&present).count();
    let most_rows = BATCH_BYTES.div_ceil((lacking * NULL_BYTES).max(1));
    let mut conform = |rows: RecordBatch| {
        let by_name: HashMap<_, _> =
            rows.schema_ref().fields().iter().map(|it| it.name()).zip(rows.columns()).collect();
        let columns = wanted.fields().iter().map(|field| match by_name.get(field.name()) {
            Some(column) => convert(column, field.data_type())
                .map_err(|error| content.explain(format_args!("column `{}`: {}", field.name(), error.cause))),
            None => Ok(new_null_array(field.data_type(), rows.num_rows())),
        });
        visit(RecordBatch::try_new(wanted.clone(), columns.collect::<Result<_>>()?)?)
    };
    for rows in file.batches(|name| wanted_names.contains(name), selection, BATCH_BYTES)? {
        let rows = rows?;
        for start in (0..rows.num_rows()).step_by(most_rows) {
            conform(rows.slice(start, most_rows.min(rows.num_rows() - start)))?;
        }
    }
    Ok(())
}
