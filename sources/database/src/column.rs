//! Builds one Arrow column from a database's values.

use std::{borrow::Cow, sync::Arc};

use anabranch_api::{Error, Result};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int8Array, Int16Array,
    Int32Array, Int64Array, ListArray, StringArray, make_array,
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use arrow_schema::DataType;

/// One value of a column, in the terms of the column's type.
#[derive(Debug, Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    /// An integer, the days of a date, or the ticks of a time or a timestamp.
    Integer(i64),
    /// A `float` is given as the `double` that equals it.
    Float(f64),
    /// The digits of a decimal, at the column's scale.
    Decimal(i128),
    /// Bytes, or a string in UTF-8.
    Bytes(Cow<'a, [u8]>),
    List(Vec<Value<'a>>),
}

pub(crate) struct ColumnBuilder {
    values: Values,
    nulls: NullBufferBuilder,
}

enum Values {
    Booleans(Vec<bool>),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Decimals(Vec<i128>),
    Bytes { ends: Vec<i32>, bytes: Vec<u8>, is_text: bool },
    Lists { ends: Vec<i32>, elements: Box<ColumnBuilder> },
}

impl ColumnBuilder {
    pub(crate) fn new(data_type: &DataType) -> Self {
        let values = match data_type {
            DataType::Boolean => Values::Booleans(Vec::new()),
            DataType::Float32 | DataType::Float64 => Values::Floats(Vec::new()),
            DataType::Decimal128(..) => Values::Decimals(Vec::new()),
            DataType::Utf8 | DataType::Binary => {
                Values::Bytes { ends: vec![0], bytes: Vec::new(), is_text: *data_type == DataType::Utf8 }
            }
            DataType::List(element) => {
                Values::Lists { ends: vec![0], elements: Box::new(Self::new(element.data_type())) }
            }
            _ => Values::Integers(Vec::new()),
        };
        Self { values, nulls: NullBufferBuilder::new(0) }
    }

    pub(crate) fn len(&self) -> usize {
        self.nulls.len()
    }

    /// Returns the bytes that the value takes. After an error, the caller pushes a null in its place.
    #[inline]
    pub(crate) fn push(&mut self, value: &Value<'_>) -> Result<usize, &'static str> {
        let mut size = size_of::<i64>();
        match (&mut self.values, value) {
            (_, Value::Null) => {
                self.push_null();
                return Ok(size);
            }
            (Values::Booleans(values), Value::Boolean(value)) => values.push(*value),
            (Values::Integers(values), Value::Integer(value)) => values.push(*value),
            (Values::Floats(values), Value::Float(value)) => values.push(*value),
            (Values::Decimals(values), Value::Decimal(value)) => {
                values.push(*value);
                size = size_of::<i128>();
            }
            (Values::Bytes { ends, bytes, is_text }, Value::Bytes(value)) => {
                if *is_text && !value.is_ascii() && simdutf8::basic::from_utf8(value).is_err() {
                    return Err("the string is not UTF-8");
                }
                ends.push(i32::try_from(bytes.len() + value.len()).map_err(|_| "the value is too long")?);
                bytes.extend_from_slice(value);
                size += value.len();
            }
            (Values::Lists { ends, elements }, Value::List(values)) => {
                for value in values {
                    size += elements.push(value)?;
                }
                ends.push(i32::try_from(elements.len()).map_err(|_| "the array is too long")?);
            }
            _ => return Err("the value is not of the column's type"),
        }
        self.nulls.append_non_null();
        Ok(size)
    }

    pub(crate) fn push_null(&mut self) {
        match &mut self.values {
            Values::Booleans(values) => values.push(false),
            Values::Integers(values) => values.push(0),
            Values::Floats(values) => values.push(0.0),
            Values::Decimals(values) => values.push(0),
            Values::Bytes { ends, bytes, .. } => ends.push(bytes.len() as i32),
            // The null covers the elements that a refused array has left behind.
            Values::Lists { ends, elements } => ends.push(elements.len() as i32),
        }
        self.nulls.append_null();
    }

    pub(crate) fn finish(mut self, data_type: &DataType) -> Result<ArrayRef> {
        let nulls = self.nulls.finish();
        let mut array: ArrayRef = match (self.values, data_type) {
            (Values::Booleans(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Values::Integers(values), DataType::Int8) => Arc::new(Int8Array::new(narrowed(values)?.into(), nulls)),
            (Values::Integers(values), DataType::Int16) => Arc::new(Int16Array::new(narrowed(values)?.into(), nulls)),
            (Values::Integers(values), DataType::Int32 | DataType::Date32 | DataType::Time32(_)) => {
                labelled(Int32Array::new(narrowed(values)?.into(), nulls), data_type)?
            }
            (Values::Integers(values), _) => labelled(Int64Array::new(values.into(), nulls), data_type)?,
            (Values::Floats(values), DataType::Float32) => {
                Arc::new(Float32Array::new(values.into_iter().map(|value| value as f32).collect(), nulls))
            }
            (Values::Floats(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Values::Decimals(values), _) => labelled(Decimal128Array::new(values.into(), nulls), data_type)?,
            (Values::Bytes { ends, bytes, is_text: true }, _) => {
                Arc::new(StringArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), nulls)?)
            }
            (Values::Bytes { ends, bytes, .. }, _) => {
                Arc::new(BinaryArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), nulls)?)
            }
            (Values::Lists { ends, elements }, DataType::List(field)) => {
                let elements = elements.finish(field.data_type())?;
                Arc::new(ListArray::try_new(field.clone(), OffsetBuffer::new(ends.into()), elements, nulls)?)
            }
            (Values::Lists { .. }, _) => return Err(Error::internal("a column has changed its type")),
        };
        // Queues count a batch by the memory that it holds.
        array.shrink_to_fit();
        Ok(array)
    }
}

fn narrowed<T: TryFrom<i64>>(values: Vec<i64>) -> Result<Vec<T>> {
    let narrow = |&value: &i64| T::try_from(value).map_err(|_| Error::internal("an integer exceeds its column's type"));
    values.iter().map(narrow).collect()
}

/// The same values under another type of the same width.
fn labelled(array: impl Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(make_array(array.into_data().into_builder().data_type(data_type.clone()).build()?))
}
