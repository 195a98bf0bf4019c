//! Reads an Arrow array as Kudu's cells, without copying.

use arrow_array::{Array, cast::AsArray};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::DataType;

use crate::{Column, ColumnType, Error, Result};

pub(crate) struct Cells {
    values: Values,
    pub(crate) nulls: Option<NullBuffer>,
}

enum Values {
    /// A narrow decimal is the first bytes of Arrow's wide one.
    Fixed {
        data: Buffer,
        stride: usize,
        width: usize,
    },
    Bits(BooleanBuffer),
    Variable {
        offsets: OffsetBuffer<i32>,
        data: Buffer,
    },
}

impl Cells {
    /// The array must have the column's [`ColumnType::arrow`] type. `Binary` is also accepted for a string column, and
    /// 64-bit times for an `INT64` column.
    pub(crate) fn new(column: &Column, array: &dyn Array) -> Result<Self> {
        let wanted = column.column_type;
        let given = array.data_type();
        let is_ticks = matches!(given, DataType::Time64(_) | DataType::Timestamp(..));
        let values = match (given, wanted.width(), given.primitive_width()) {
            (DataType::Utf8, None, _) => {
                let text = array.as_string::<i32>();
                Values::Variable { offsets: text.offsets().clone(), data: text.values().clone() }
            }
            (DataType::Binary, None, _) => {
                let bytes = array.as_binary::<i32>();
                Values::Variable { offsets: bytes.offsets().clone(), data: bytes.values().clone() }
            }
            (DataType::Boolean, ..) if wanted == ColumnType::Bool => Values::Bits(array.as_boolean().values().clone()),
            (_, Some(width), Some(stride)) if *given == wanted.arrow() || (is_ticks && wanted == ColumnType::Int64) => {
                let array = array.to_data();
                Values::Fixed { data: array.buffers()[0].slice(array.offset() * stride), stride, width }
            }
            _ => return Err(Error::invalid(format!("column `{}` is {wanted}, and cannot take {given}", column.name))),
        };
        Ok(Self { values, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned() })
    }

    #[inline]
    pub(crate) fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// The bytes of a cell, in little-endian order. They are meaningless if the cell is null.
    #[inline]
    pub(crate) fn value(&self, row: usize) -> &[u8] {
        match &self.values {
            Values::Fixed { data, stride, width } => &data[row * stride..][..*width],
            Values::Bits(bits) => [&[0], &[1]][usize::from(bits.value(row))],
            Values::Variable { offsets, data } => &data[offsets[row] as usize..offsets[row + 1] as usize],
        }
    }

    #[inline]
    pub(crate) fn is_variable(&self) -> bool {
        matches!(self.values, Values::Variable { .. })
    }
}
