//! Builds one Arrow column, and appends JSON to it as that is parsed.

use std::sync::Arc;

use anabranch_api::{names, types};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int8Array, Int16Array, Int32Array,
    Int64Array, ListArray, MapArray, StructArray,
    builder::{ArrayBuilder, BinaryBuilder, StringBuilder},
    make_array,
};
use arrow_buffer::{BooleanBufferBuilder, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{DataType, FieldRef, Fields};
use jiter::{Jiter, Peek};

use super::{
    layout::Wire,
    scalar::{Reading, Token},
};
use crate::{
    fault::Fault,
    json,
    scanner::{Plain, Scanner},
    value::Value,
};

/// A guess that saves the first few reallocations.
const TEXT_BYTES_PER_VALUE: usize = 16;

pub(crate) struct Column {
    pub(crate) data_type: DataType,
    pub(crate) reading: Reading,
    pub(crate) nulls: NullBufferBuilder,
    pub(crate) values: Values,
}

pub(crate) enum Values {
    Boolean(BooleanBufferBuilder),
    /// Every type that is stored as an integer. Narrowed at the end.
    Integer(Vec<i64>),
    Float(Vec<f32>),
    Double(Vec<f64>),
    Decimal {
        unscaled: Vec<i128>,
        precision: u8,
        scale: i8,
    },
    Text(StringBuilder),
    Binary {
        values: BinaryBuilder,
        scratch: Vec<u8>,
    },
    List {
        field: FieldRef,
        lengths: Vec<usize>,
        elements: Box<Column>,
    },
    Map {
        field: FieldRef,
        lengths: Vec<usize>,
        keys: StringBuilder,
        values: Box<Column>,
    },
    Row {
        fields: Fields,
        columns: Vec<Column>,
    },
}

impl Column {
    pub(crate) fn new(data_type: &DataType, reading: Reading, capacity: usize) -> Self {
        let child = |data_type, wire: &Wire| Self::new(data_type, reading.inner(wire), capacity);
        let values = match data_type {
            DataType::Boolean => Values::Boolean(BooleanBufferBuilder::new(capacity)),
            DataType::Float32 => Values::Float(Vec::with_capacity(capacity)),
            DataType::Float64 => Values::Double(Vec::with_capacity(capacity)),
            &DataType::Decimal128(precision, scale) => {
                Values::Decimal { unscaled: Vec::with_capacity(capacity), precision, scale }
            }
            DataType::Utf8 => Values::Text(StringBuilder::with_capacity(capacity, capacity * TEXT_BYTES_PER_VALUE)),
            DataType::Binary => Values::Binary { values: BinaryBuilder::with_capacity(capacity, 0), scratch: vec![] },
            DataType::List(field) => Values::List {
                field: field.clone(),
                lengths: Vec::with_capacity(capacity),
                elements: Box::new(child(field.data_type(), reading.wire.element())),
            },
            DataType::Map(field, _) => Values::Map {
                field: field.clone(),
                lengths: Vec::with_capacity(capacity),
                keys: StringBuilder::with_capacity(capacity, 0),
                values: Box::new(child(types::map_value(field), reading.wire.element())),
            },
            DataType::Struct(fields) => Values::Row {
                fields: fields.clone(),
                columns: fields.iter().map(|f| Self::new(f.data_type(), reading.member(f.name()), capacity)).collect(),
            },
            _ => Values::Integer(Vec::with_capacity(capacity)),
        };
        Self { data_type: data_type.clone(), reading, nulls: NullBufferBuilder::new(capacity), values }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.nulls.len()
    }

    pub(crate) fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Boolean(values) => values.append(false),
            Values::Integer(values) => values.push(0),
            Values::Float(values) => values.push(0.0),
            Values::Double(values) => values.push(0.0),
            Values::Decimal { unscaled, .. } => unscaled.push(0),
            Values::Text(values) => values.append_null(),
            Values::Binary { values, .. } => values.append_null(),
            Values::List { lengths, .. } | Values::Map { lengths, .. } => lengths.push(0),
            Values::Row { columns, .. } => columns.iter_mut().for_each(Self::push_null),
        }
    }

    /// Consumes the value at which `scanner` stands.
    #[inline(always)]
    pub(super) fn push_scanned(&mut self, scanner: &mut Scanner<'_>) -> Result<(), Fault> {
        let start = scanner.position();
        let Some(plain) = scanner.plain() else { return scanner.parse(|parser, peek| self.push(parser, peek)) };
        let pushed = match (&mut self.values, plain) {
            (_, Plain::Null) => {
                self.push_null();
                Ok(())
            }
            (Values::Text(values), Plain::Text(text)) if self.reading.wire.keeps_text() => {
                values.append_value(text);
                self.nulls.append_non_null();
                Ok(())
            }
            (Values::Integer(values), Plain::Number(digits)) => {
                let value = self.reading.integer(Token::Number(digits), &self.data_type);
                value.map(|value| {
                    values.push(value);
                    self.nulls.append_non_null();
                })
            }
            (_, Plain::Number(digits)) => self.push_token(Token::Number(digits)),
            (_, Plain::Text(text)) => self.push_token(Token::Text(text)),
            (_, Plain::Boolean(value)) => self.push_token(Token::Boolean(value)),
        };
        pushed.map_err(|why| self.mismatch(&scanner.document()[start..scanner.position()], why))
    }

    /// Consumes the value that starts with `peek`.
    fn push(&mut self, parser: &mut Jiter<'_>, peek: Peek) -> Result<(), Fault> {
        match (&mut self.values, peek) {
            (_, Peek::Null) => {
                parser.known_null()?;
                self.push_null();
                return Ok(());
            }
            (Values::Text(values), Peek::String) if self.reading.wire.keeps_text() => {
                values.append_value(parser.known_str()?)
            }
            (Values::List { .. }, Peek::Array) | (Values::Map { .. } | Values::Row { .. }, Peek::Object) => {
                self.push_nested(parser)?;
            }
            _ => return self.push_scalar(parser, peek),
        }
        self.nulls.append_non_null();
        Ok(())
    }

    pub(super) fn push_json(&mut self, value: &[u8]) -> Result<(), Fault> {
        let mut parser = json::parser(value);
        let peek = parser.peek()?;
        self.push(&mut parser, peek)
    }

    fn push_scalar(&mut self, parser: &mut Jiter<'_>, peek: Peek) -> Result<(), Fault> {
        let start = parser.current_index();
        let pushed = match peek {
            Peek::Array | Peek::Object => {
                parser.known_skip(peek)?;
                self.push_token(Token::Nested(&Value::Json(parser.slice_to_current(start))))
            }
            _ => self.push_token(match peek {
                Peek::String => Token::Text(parser.known_str()?),
                Peek::True | Peek::False => Token::Boolean(parser.known_bool(peek)?),
                _ => Token::Number(parser.known_number_bytes(peek)?),
            }),
        };
        pushed.map_err(|why| self.mismatch(parser.slice_to_current(start), why))
    }

    /// Which of a row's `columns` takes the field `name` in this `row`.
    pub(crate) fn member_index(fields: &Fields, columns: &[Self], name: &str, row: usize) -> Result<usize, Fault> {
        match names::find_field(fields, name) {
            None => Err(Fault::new("the column's type has no such field").in_column(name)),
            Some((index, _)) if columns[index].len() > row => Err(Fault::appears_twice(name)),
            Some((index, _)) => Ok(index),
        }
    }

    fn push_nested(&mut self, parser: &mut Jiter<'_>) -> Result<(), Fault> {
        let row = self.len();
        match &mut self.values {
            Values::List { lengths, elements, .. } => {
                let before = elements.len();
                let mut next = parser.known_array()?;
                while let Some(peek) = next {
                    elements.push(parser, peek)?;
                    next = parser.array_step()?;
                }
                lengths.push(elements.len() - before);
            }
            Values::Map { lengths, keys, values, .. } => {
                let before = keys.len();
                let mut next = parser.known_object()?;
                while let Some(key) = next {
                    keys.append_value(key);
                    let peek = parser.peek()?;
                    values.push(parser, peek)?;
                    next = parser.next_key()?;
                }
                lengths.push(keys.len() - before);
            }
            Values::Row { fields, columns } => {
                let mut next = parser.known_object()?;
                while let Some(name) = next {
                    let index = Self::member_index(fields, columns, name, row)?;
                    let peek = parser.peek()?;
                    columns[index].push(parser, peek).map_err(|fault| fault.in_column(fields[index].name()))?;
                    next = parser.next_key()?;
                }
                columns.iter_mut().filter(|column| column.len() == row).for_each(Self::push_null);
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<ArrayRef, Fault> {
        let nulls = self.nulls.finish();
        let mut array: ArrayRef = match self.values {
            Values::Boolean(mut values) => Arc::new(BooleanArray::new(values.finish(), nulls)),
            Values::Integer(values) => {
                let data = match self.data_type.primitive_width() {
                    Some(1) => Int8Array::new(values.iter().map(|&value| value as i8).collect(), nulls).into_data(),
                    Some(2) => Int16Array::new(values.iter().map(|&value| value as i16).collect(), nulls).into_data(),
                    Some(4) => Int32Array::new(values.iter().map(|&value| value as i32).collect(), nulls).into_data(),
                    _ => Int64Array::new(values.into(), nulls).into_data(),
                };
                make_array(data.into_builder().data_type(self.data_type).build()?)
            }
            Values::Float(values) => Arc::new(Float32Array::new(values.into(), nulls)),
            Values::Double(values) => Arc::new(Float64Array::new(values.into(), nulls)),
            Values::Decimal { unscaled, precision, scale } => {
                Arc::new(Decimal128Array::new(unscaled.into(), nulls).with_precision_and_scale(precision, scale)?)
            }
            Values::Text(mut values) => Arc::new(values.finish()),
            Values::Binary { mut values, .. } => Arc::new(values.finish()),
            Values::List { field, lengths, elements } => {
                Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), elements.finish()?, nulls)?)
            }
            Values::Map { field, lengths, mut keys, values } => {
                let DataType::Struct(entry) = field.data_type() else { return Err(Fault::new("not a map")) };
                let entries =
                    StructArray::try_new(entry.clone(), vec![Arc::new(keys.finish()), values.finish()?], None)?;
                Arc::new(MapArray::try_new(field, OffsetBuffer::from_lengths(lengths), entries, nulls, false)?)
            }
            Values::Row { fields, columns } => {
                let columns = columns.into_iter().map(Self::finish).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new(fields, columns, nulls)?)
            }
        };
        // Sinks hold batches for long, and spare capacity counts against `memory-limit`.
        array.shrink_to_fit();
        Ok(array)
    }
}
