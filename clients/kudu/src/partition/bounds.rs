//! The bounds of a range: as encoded keys, and as the pair of rows that the master takes.

use std::fmt;

use crate::{Column, ColumnType, Error, Result, key, proto, row_buffer::RowBuffer};

const INCLUSIVE_LOWER: u8 = 6;
const EXCLUSIVE_UPPER: u8 = 7;

/// [Encoded](crate::encode_keys) values of the range columns, from `lower` up to but without `upper`. An empty one is
/// no bound.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bounds {
    pub lower: Vec<u8>,
    pub upper: Vec<u8>,
}

impl Bounds {
    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        *self.lower <= *key && (self.upper.is_empty() || *key < *self.upper)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.contains(&other.lower) || other.contains(&self.lower)
    }

    pub fn encloses(&self, other: &Self) -> bool {
        self.lower <= other.lower && (self.upper.is_empty() || (!other.upper.is_empty() && other.upper <= self.upper))
    }

    pub(crate) fn encode(&self, columns: &[Column], range_columns: &[usize]) -> Result<proto::RowOperations> {
        let widths: Vec<_> = range_columns.iter().map(|&index| columns[index].column_type.width()).collect();
        let mut buffer = RowBuffer::new(columns);
        for (operation, bound) in [(INCLUSIVE_LOWER, &self.lower), (EXCLUSIVE_UPPER, &self.upper)] {
            let mut cells: Vec<_> = range_columns.iter().copied().zip(key::decode(bound, &widths)?).collect();
            cells.sort();
            buffer.start_row(operation);
            for (index, cell) in cells {
                buffer.set(index, &cell, columns[index].column_type.width().is_none());
            }
        }
        Ok(buffer.finish())
    }

    pub(crate) fn decode(pair: &proto::RowOperations, columns: &[Column], range_columns: &[usize]) -> Result<Self> {
        let mut rows = pair.rows();
        let mut bound = |operation| {
            let cells = read_row(&mut rows, operation, pair.indirect_data(), columns)?;
            let mut key = Vec::new();
            for (place, &index) in range_columns.iter().enumerate().filter(|_| cells.iter().any(Option::is_some)) {
                let width = columns[index].column_type.width();
                let least: Vec<_> = width.into_iter().flat_map(|width| (1..width).map(|_| 0).chain([0x80])).collect();
                let is_last = place + 1 == range_columns.len();
                key::push_cell(&mut key, cells[index].unwrap_or(&least), width.is_none(), is_last);
            }
            Some(key)
        };
        let bounds = bound(INCLUSIVE_LOWER).zip(bound(EXCLUSIVE_UPPER)).map(|(lower, upper)| Self { lower, upper });
        bounds.ok_or_else(|| Error::protocol("the bounds of a range with its own hashing cannot be read"))
    }
}

/// Bounds together with the columns that give them meaning.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnBounds {
    pub columns: Vec<Column>,
    pub bounds: Bounds,
}

/// Such as `10 <= day < 20`. Dates, times and decimals are the integers that Kudu stores.
impl fmt::Display for ColumnBounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { columns, bounds: Bounds { lower, upper } } = self;
        let tuple =
            |parts: Vec<String>| if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) };
        let widths: Vec<_> = columns.iter().map(|column| column.column_type.width()).collect();
        let show = |key: &[u8]| {
            let cells = key::decode(key, &widths).unwrap_or_default();
            tuple(cells.iter().zip(columns).map(|(cell, column)| show_cell(cell, column.column_type)).collect())
        };
        let names = tuple(columns.iter().map(|column| column.name.clone()).collect());
        match (lower.is_empty(), upper.is_empty()) {
            (true, true) => f.write_str("without bounds"),
            (true, false) => write!(f, "{names} < {}", show(upper)),
            (false, true) => write!(f, "{} <= {names}", show(lower)),
            (false, false) => write!(f, "{} <= {names} < {}", show(lower), show(upper)),
        }
    }
}

/// The cells of a row that sets only key columns.
fn read_row<'a>(
    rows: &mut &'a [u8],
    operation: u8,
    indirect: &'a [u8],
    columns: &[Column],
) -> Option<Vec<Option<&'a [u8]>>> {
    rows.split_off_first().filter(|&&found| found == operation)?;
    let is_set = rows.split_off(..columns.len().div_ceil(8))?;
    if columns.iter().any(|column| column.is_nullable) {
        rows.split_off(..is_set.len())?;
    }
    let read = |(index, column): (usize, &Column)| match column.column_type.width() {
        _ if is_set[index / 8] & (1 << (index % 8)) == 0 => Some(None),
        Some(width) => rows.split_off(..width).map(Some),
        None => {
            let mut number = || Some(u64::from_le_bytes(rows.split_off(..8)?.try_into().ok()?) as usize);
            let offset = number()?;
            let length = number()?;
            indirect.get(offset..)?.get(..length).map(Some)
        }
    };
    columns.iter().enumerate().map(read).collect()
}

fn show_cell(cell: &[u8], column_type: ColumnType) -> String {
    match (column_type.width(), cell.split_last()) {
        (Some(_), Some((&top, others))) => {
            others.iter().rfold(i128::from(top as i8), |number, &byte| (number << 8) | i128::from(byte)).to_string()
        }
        _ => format!("{:?}", String::from_utf8_lossy(cell)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_read_back_from_rows_and_are_shown_as_values() {
        let columns = [
            Column::new("day", ColumnType::Int32, true),
            Column::new("shop", ColumnType::String, true),
            Column::new("note", ColumnType::String, false),
        ];
        let bounds = Bounds { lower: b"a\0\x01\0\0\x7f\xff\xff\xfe".into(), upper: Vec::new() };
        assert_eq!(Bounds::decode(&bounds.encode(&columns, &[1, 0]).unwrap(), &columns, &[1, 0]).unwrap(), bounds);
        let columns = vec![columns[1].clone(), columns[0].clone()];
        assert_eq!(ColumnBounds { columns, bounds }.to_string(), r#"("a\0", -2) <= (shop, day)"#);
    }
}
