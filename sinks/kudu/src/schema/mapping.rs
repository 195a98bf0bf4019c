//! Maps each of our types to a Kudu column that holds it exactly.
//!
//! Where Kudu's type is less specific than ours, as for a time of day, the column's comment names our type.

use std::sync::Arc;

use anabranch_api::{Error, Misfit, Result, convert, json_rows, relabel, types};
use anabranch_client_kudu::{Column, ColumnType};
use arrow_array::{Array, ArrayRef, BinaryArray, make_array, new_null_array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, TimeUnit};
use arrow_select::interleave::interleave;

const TYPE_COMMENT: &str = "anabranch.type=";

pub(crate) fn kudu_type(data_type: &DataType) -> Option<ColumnType> {
    Some(match data_type {
        DataType::Boolean => ColumnType::Bool,
        DataType::Int8 => ColumnType::Int8,
        DataType::Int16 => ColumnType::Int16,
        DataType::Int32 => ColumnType::Int32,
        DataType::Int64 | DataType::Time32(_) | DataType::Time64(_) => ColumnType::Int64,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => ColumnType::Int64,
        DataType::Timestamp(..) => ColumnType::UnixtimeMicros,
        DataType::Float32 => ColumnType::Float,
        DataType::Float64 => ColumnType::Double,
        DataType::Decimal128(precision, scale @ 0..) => {
            ColumnType::Decimal { precision: *precision, scale: *scale as u8 }
        }
        DataType::Date32 => ColumnType::Date,
        DataType::Binary => ColumnType::Binary,
        DataType::Utf8 | DataType::List(_) | DataType::Map(..) | DataType::Struct(_) => ColumnType::String,
        _ => return None,
    })
}

/// The reason, if there is one, why a type cannot be in a key.
fn key_problem(name: &str, data_type: &DataType) -> Option<String> {
    (data_type.is_floating() || *data_type == DataType::Boolean)
        .then(|| format!("`{name}` is {}, which cannot be in the key of a Kudu table", types::name(data_type)))
}

pub(crate) fn new_column(name: &str, data_type: &DataType, is_key: bool) -> Result<Column> {
    if let Some(problem) = key_problem(name, data_type).filter(|_| is_key) {
        return Err(Error::failed(problem).with_hint("give it another type in the table's `columns`"));
    }
    let no_type = || Error::failed(format!("column `{name}`: Kudu has no type for {}", types::name(data_type)));
    let mut column = Column::new(name, kudu_type(data_type).ok_or_else(no_type)?, is_key);
    if *data_type != column.column_type.arrow() && !data_type.is_nested() {
        column.comment = format!("{TYPE_COMMENT}{}", types::name(data_type));
    }
    Ok(column)
}

/// The type that a column has for us.
pub(crate) fn logical(column: &Column) -> DataType {
    let named = column.comment.strip_prefix(TYPE_COMMENT).and_then(|name| types::parse(name).ok());
    let is_sound = |named: &DataType| named.is_temporal() && kudu_type(named) == Some(column.column_type);
    named.filter(is_sound).unwrap_or_else(|| column.column_type.arrow())
}

/// The type whose bytes the cells have.
pub(crate) fn physical(column: &Column, logical: &DataType) -> DataType {
    match logical {
        DataType::Time32(_) => DataType::Time64(TimeUnit::Microsecond),
        DataType::Time64(_) | DataType::Timestamp(TimeUnit::Nanosecond, _) => logical.clone(),
        _ => column.column_type.arrow(),
    }
}

/// The column with a wider type, if that changes no cell. Kudu cannot change a column's own type.
pub(crate) fn widened(column: &Column, wider: &DataType) -> Option<Column> {
    let new = new_column(&column.name, wider, false).ok()?;
    let is_same = new.column_type == column.column_type && physical(&new, wider) == physical(column, &logical(column));
    (is_same && column.comment.starts_with(TYPE_COMMENT)).then(|| Column { comment: new.comment, ..column.clone() })
}

/// Converts values to the column's cells. It fails if a value would change.
pub(crate) fn to_cells(array: &ArrayRef, incoming: &DataType, column: &Column) -> Result<ArrayRef, Misfit> {
    let logical = logical(column);
    match incoming {
        DataType::Utf8 if logical == DataType::Utf8 => Ok(array.clone()),
        _ if logical == DataType::Utf8 && incoming.is_nested() => json_rows::print_column(array),
        _ => convert(&convert(array, &logical)?, &physical(column, &logical)),
    }
}

/// Puts the bytes of a cell in place of each null.
pub(crate) fn or_default(mut cells: ArrayRef, default: &[u8]) -> Result<ArrayRef> {
    if cells.null_count() == 0 {
        return Ok(cells);
    }
    let default: ArrayRef = if matches!(cells.data_type(), DataType::Utf8 | DataType::Binary) {
        cells = relabel(&cells, &DataType::Binary)?;
        Arc::new(BinaryArray::from_iter_values([default]))
    } else {
        // Kudu keeps a small decimal in fewer bytes than Arrow does.
        let sign = if default.last().is_some_and(|byte| *byte >= 0x80) { 0xff } else { 0 };
        let mut bytes = default.to_vec();
        bytes.resize(cells.data_type().primitive_width().unwrap_or(1), sign);
        let one = new_null_array(cells.data_type(), 1).to_data().into_builder();
        make_array(one.nulls(None).buffers(vec![Buffer::from_slice_ref(&bytes)]).build()?)
    };
    let places: Vec<_> = (0..cells.len()).map(|row| if cells.is_null(row) { (1, 0) } else { (0, row) }).collect();
    Ok(interleave(&[cells.as_ref(), default.as_ref()], &places)?)
}

/// Scanned cells in the column's logical type.
pub(crate) fn from_cells(array: &ArrayRef, column: &Column) -> Result<(Field, ArrayRef)> {
    let logical = logical(column);
    let array = match array.data_type() {
        DataType::Binary if logical == DataType::Utf8 => return Ok((types::raw_text(&column.name), array.clone())),
        stored if *stored == logical => array.clone(),
        _ => convert(&relabel(array, &physical(column, &logical))?, &logical)
            .map_err(|misfit| Error::failed(format!("column `{}`: {}", column.name, misfit.cause)))?,
    };
    Ok((Field::new(&column.name, logical, true), array))
}

#[cfg(test)]
mod tests {
    use anabranch_api::parse_value;

    use super::*;

    #[test]
    fn a_default_is_read_in_each_layout_of_a_cell() {
        for (data_type, cell, text) in [
            (DataType::Boolean, &[1_u8][..], "true"),
            (DataType::Int16, &[0xfe, 0xff][..], "-2"),
            (DataType::Decimal128(9, 2), &[0xfe, 0xff, 0xff, 0xff][..], "-0.02"),
            (DataType::Decimal128(9, 2), &[0xfe, 0, 0, 0][..], "2.54"),
            (DataType::Utf8, &b"none"[..], "none"),
        ] {
            let filled = or_default(new_null_array(&data_type, 1), cell).unwrap();
            assert_eq!(
                relabel(&filled, &data_type).unwrap().to_data(),
                parse_value(text, &data_type).unwrap().to_data()
            );
        }
    }
}
