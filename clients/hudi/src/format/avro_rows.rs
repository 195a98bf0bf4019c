//! Reads the Avro log blocks that Java writers make. We write Parquet blocks, so this is not a hot path.

use std::{io::Read, sync::Arc};

use anabranch_api::{Result, convert};
use anabranch_storage::Region;
use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value};
use arrow_array::*;
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Fields, SchemaRef};

use super::schema::TableSchema;

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 4 << 20;
/// What a decoded value takes with the name of its field, even if it is a null of one byte.
const VALUE_BYTES: usize = 160;

/// Visits the `wanted` columns of the selected rows.
pub(crate) fn scan(
    mut content: Region,
    writer_schema: &str,
    wanted: &SchemaRef,
    selection: Option<&BooleanBuffer>,
    visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let place = content.clone();
    let schema = Schema::parse_str(writer_schema).map_err(|cause| place.explain(cause))?;
    let reader = GenericDatumReader::builder(&schema).build().map_err(|cause| place.explain(cause))?;
    // A decimal is stored at the scale that its column had when the block was written, so values are read in the
    // block's own types and then converted.
    let written = TableSchema::parse(writer_schema).ok().map(|schema| schema.stored);
    let as_written = wanted.fields().iter().map(|field| {
        written.as_ref().and_then(|schema| schema.fields().find(field.name())).map_or(field, |(_, own)| own).clone()
    });
    let as_written: Fields = as_written.collect();
    let number = |content: &mut Region| {
        let mut bytes = [0; 4];
        content
            .read_exact(&mut bytes)
            .map(|()| u32::from_be_bytes(bytes) as usize)
            .map_err(|cause| place.explain(cause))
    };
    let _version = number(&mut content)?;
    let count = number(&mut content)?;
    let mut records = Vec::new();
    let mut bytes = 0;
    let mut datum = Vec::new();
    for row in 0..count {
        let length = number(&mut content)?;
        datum.clear();
        content.by_ref().take(length as u64).read_to_end(&mut datum).map_err(|cause| place.explain(cause))?;
        if selection.is_none_or(|selection| row < selection.len() && selection.value(row)) {
            let record = reader.read_value(&mut &datum[..]).map_err(|cause| place.explain(cause))?;
            bytes += length + count_values(&record) * VALUE_BYTES;
            records.push(record);
        }
        if records.len() >= BATCH_ROWS || bytes >= BATCH_BYTES || (row + 1 == count && !records.is_empty()) {
            let columns = columns(&records.iter().map(Some).collect::<Vec<_>>(), &as_written);
            let columns = columns.ok_or_else(|| place.explain("an Avro log block does not fit the table's schema"))?;
            let columns = columns.iter().zip(wanted.fields()).map(|(column, field)| {
                convert(column, field.data_type())
                    .map_err(|error| place.explain(format_args!("column `{}`: {}", field.name(), error.cause)))
            });
            visit(RecordBatch::try_new(wanted.clone(), columns.collect::<Result<_>>()?)?)?;
            records.clear();
            bytes = 0;
        }
    }
    Ok(())
}

fn count_values(value: &Value) -> usize {
    match value {
        Value::Union(_, inner) => count_values(inner),
        Value::Record(fields) => fields.iter().map(|(_, value)| count_values(value)).sum(),
        Value::Array(items) => 1 + items.iter().map(count_values).sum::<usize>(),
        Value::Map(entries) => 1 + entries.values().map(count_values).sum::<usize>(),
        _ => 1,
    }
}

fn plain(value: &Value) -> Option<&Value> {
    match value {
        Value::Null => None,
        Value::Union(_, inner) => plain(inner),
        other => Some(other),
    }
}

fn columns(records: &[Option<&Value>], fields: &Fields) -> Option<Vec<ArrayRef>> {
    let column = |field: &Arc<arrow_schema::Field>| {
        let values = records.iter().map(|record| match record {
            Some(Value::Record(values)) => {
                values.iter().find(|(name, _)| name == field.name()).and_then(|(_, v)| plain(v))
            }
            _ => None,
        });
        array(&values.collect::<Vec<_>>(), field.data_type())
    };
    fields.iter().map(column).collect()
}

fn integer(value: &Value) -> Option<i64> {
    use Value::*;
    match *value {
        Int(value) | Date(value) | TimeMillis(value) => Some(value.into()),
        Long(value) | TimeMicros(value) | TimestampMillis(value) | TimestampMicros(value) => Some(value),
        LocalTimestampMillis(value) | LocalTimestampMicros(value) => Some(value),
        _ => None,
    }
}

/// Builds a column of Avro values. Returns `None` if one is of another type, apart from Avro's promotions of numbers.
fn array(values: &[Option<&Value>], data_type: &DataType) -> Option<ArrayRef> {
    fn collect<'a, A: Array + FromIterator<Option<T>> + 'static, T>(
        values: &[Option<&'a Value>],
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Option<ArrayRef> {
        let read = values.iter().map(|value| value.map_or(Some(None), |value| read(value).map(Some)));
        Some(Arc::new(read.collect::<Option<A>>()?))
    }
    let float = |value: &Value| match *value {
        Value::Float(value) => Some(f64::from(value)),
        Value::Double(value) => Some(value),
        _ => integer(value).map(|value| value as f64),
    };
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let untyped = match data_type {
        DataType::Boolean => {
            collect::<BooleanArray, _>(values, |v| if let Value::Boolean(v) = v { Some(*v) } else { None })?
        }
        DataType::Int32 | DataType::Date32 => collect::<Int32Array, _>(values, |v| i32::try_from(integer(v)?).ok())?,
        DataType::Int64 | DataType::Timestamp(..) => collect::<Int64Array, _>(values, integer)?,
        DataType::Float32 => collect::<Float32Array, _>(values, |value| float(value).map(|value| value as f32))?,
        DataType::Float64 => collect::<Float64Array, _>(values, float)?,
        DataType::Utf8 => collect::<StringArray, _>(values, |value| match value {
            Value::String(text) => Some(text.clone()),
            Value::Uuid(id) => Some(id.to_string()),
            _ => None,
        })?,
        DataType::Binary => {
            collect::<BinaryArray, _>(values, |v| if let Value::Bytes(v) = v { Some(v) } else { None })?
        }
        DataType::Decimal128(..) => collect::<Decimal128Array, _>(values, |value| {
            let Value::Decimal(decimal) = value else { return None };
            let bytes = Vec::<u8>::try_from(decimal).ok()?;
            let sign = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
            Some(bytes.iter().fold(sign, |unscaled: i128, &byte| unscaled << 8 | i128::from(byte)))
        })?,
        DataType::Struct(fields) => {
            Arc::new(StructArray::try_new(fields.clone(), columns(values, fields)?, nulls()).ok()?)
        }
        DataType::List(element) => {
            let lists =
                || values.iter().map(|value| if let Some(Value::Array(items)) = value { &items[..] } else { &[] });
            let items = array(&lists().flatten().map(plain).collect::<Vec<_>>(), element.data_type())?;
            Arc::new(
                ListArray::try_new(
                    element.clone(),
                    OffsetBuffer::from_lengths(lists().map(<[_]>::len)),
                    items,
                    nulls(),
                )
                .ok()?,
            )
        }
        DataType::Map(entries, _) => {
            let DataType::Struct(entry) = entries.data_type() else { return None };
            let maps = values.iter().map(|value| match value {
                Some(Value::Map(map)) => map.iter().collect::<std::collections::BTreeMap<_, _>>(),
                _ => Default::default(),
            });
            let maps: Vec<_> = maps.collect();
            let keys = Arc::new(StringArray::from_iter_values(maps.iter().flat_map(|map| map.keys().copied())));
            let items: Vec<_> = maps.iter().flat_map(|map| map.values().map(|value| plain(value))).collect();
            let pairs =
                StructArray::try_new(entry.clone(), vec![keys, array(&items, entry[1].data_type())?], None).ok()?;
            let offsets = OffsetBuffer::from_lengths(maps.iter().map(|map| map.len()));
            Arc::new(MapArray::try_new(entries.clone(), offsets, pairs, nulls(), false).ok()?)
        }
        _ => return None,
    };
    untyped.to_data().into_builder().data_type(data_type.clone()).build().ok().map(make_array)
}
