//! The rows that a statement has changed. Each is one *image* of its columns, or two for an update.

use super::{ColumnType, DateTime, Decimal, TableMap, Time, event::kind, temporal};
use crate::{Error, Result, input::Input};

const NO_FOREIGN_KEY_CHECKS: u64 = 1 << 1;
const LOGS_CASCADES: u64 = 1 << 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowsKind {
    Insert,
    Update,
    Delete,
}

#[derive(Debug, Clone, Copy)]
pub struct RowsEvent<'a> {
    pub table_id: u64,
    pub kind: RowsKind,
    /// Its images have every column, and whole JSON values. Otherwise they cannot be read.
    pub is_whole: bool,
    /// InnoDB may have changed other rows by a foreign key's cascade, which the binlog does not show.
    pub may_hide_cascades: bool,
    /// For [`Image::read`]. An update has the former image before the new one.
    pub images: &'a [u8],
}

impl<'a> RowsEvent<'a> {
    pub(super) fn parse(event_kind: u8, mut body: Input<'a>) -> Option<Self> {
        let table_id = body.little_endian(6)?;
        let flags = body.little_endian(2)?;
        let extra_bytes = body.little_endian(2)?.checked_sub(2)?;
        body.take(extra_bytes as usize)?;
        let columns = body.packed()?;
        let kind = match event_kind {
            kind::WRITE_ROWS => RowsKind::Insert,
            kind::DELETE_ROWS => RowsKind::Delete,
            _ => RowsKind::Update,
        };
        let mut is_whole = event_kind != kind::PARTIAL_UPDATE_ROWS;
        for _ in 0..1 + usize::from(kind == RowsKind::Update) {
            let present = body.take(columns.div_ceil(8))?;
            is_whole &= (0..columns).all(|column| is_set(present, column));
        }
        let may_hide_cascades = flags & (NO_FOREIGN_KEY_CHECKS | LOGS_CASCADES) == 0;
        Some(Self { table_id, kind, is_whole, may_hide_cascades, images: body.0 })
    }

    /// The same event with images that are kept elsewhere.
    pub fn with_images(self, images: &[u8]) -> RowsEvent<'_> {
        let Self { table_id, kind, is_whole, may_hide_cascades, .. } = self;
        RowsEvent { table_id, kind, is_whole, may_hide_cascades, images }
    }
}

#[inline]
fn is_set(bits: &[u8], index: usize) -> bool {
    bits[index / 8] >> (index % 8) & 1 == 1
}

/// The stored bytes of each column of one row, without their length. It can be used for many rows.
#[derive(Default)]
pub struct Image<'a>(Vec<Option<&'a [u8]>>);

impl<'a> Image<'a> {
    /// Takes the next image from the front of `images`.
    #[inline]
    pub fn read(&mut self, table: &TableMap, images: &mut &'a [u8]) -> Result<()> {
        let mut input = Input(images);
        self.split(table, &mut input).ok_or_else(|| Error::malformed("a row"))?;
        *images = input.0;
        Ok(())
    }

    fn split(&mut self, table: &TableMap, input: &mut Input<'a>) -> Option<()> {
        self.0.clear();
        self.0.reserve(table.columns.len());
        let nulls = input.take(table.columns.len().div_ceil(8).max(1))?;
        for (index, column) in table.columns.iter().enumerate() {
            self.0.push(if is_set(nulls, index) { None } else { Some(stored_bytes(column.column_type, input)?) });
        }
        Some(())
    }

    /// Equal values of a column have equal bytes.
    #[inline]
    pub fn stored(&self, column: usize) -> Option<&'a [u8]> {
        self.0[column]
    }

    /// `table` is the one that the image was read for. Returns `None` for bytes that are no value of the type.
    #[inline]
    pub fn cell(&self, table: &TableMap, column: usize) -> Option<Cell<'a>> {
        let Some(bytes) = self.0[column] else { return Some(Cell::Null) };
        let column = &table.columns[column];
        let (mut input, len) = (Input(bytes), bytes.len());
        Some(match column.column_type {
            ColumnType::Integer { .. } if !column.is_unsigned => Cell::Signed(input.signed(len)?),
            ColumnType::Integer { .. } | ColumnType::Enum { .. } | ColumnType::Set { .. } => {
                Cell::Unsigned(input.little_endian(len)?)
            }
            ColumnType::Year => {
                Cell::Signed(input.byte().map(|year| if year == 0 { 0 } else { 1900 + i64::from(year) })?)
            }
            ColumnType::Float => Cell::Float(f32::from_le_bytes(*bytes.first_chunk()?).into()),
            ColumnType::Double => Cell::Float(f64::from_le_bytes(*bytes.first_chunk()?)),
            ColumnType::Decimal { precision, scale } => Cell::Decimal(Decimal::new(bytes, precision, scale)?),
            ColumnType::Bit { .. } => Cell::Unsigned(input.big_endian(len)?),
            ColumnType::Date => Cell::DateTime(temporal::date(input)?),
            ColumnType::Time { .. } => Cell::Time(temporal::time(input)?),
            ColumnType::DateTime { .. } => Cell::DateTime(temporal::date_time(input)?),
            ColumnType::Timestamp { .. } => Cell::Timestamp(temporal::timestamp(input)?),
            ColumnType::Json { .. } => Cell::Json(bytes),
            ColumnType::Fixed { .. } | ColumnType::Variable { .. } | ColumnType::Opaque { .. } => Cell::Bytes(bytes),
        })
    }
}

#[inline]
fn stored_bytes<'a>(column_type: ColumnType, input: &mut Input<'a>) -> Option<&'a [u8]> {
    use ColumnType::*;
    let len = match column_type {
        Fixed { max_bytes } => return input.counted_bytes(if max_bytes < 256 { 1 } else { 2 }),
        Variable { length_bytes } | Json { length_bytes } | Opaque { length_bytes } => {
            return input.counted_bytes(length_bytes.into());
        }
        Integer { bytes } | Enum { bytes } | Set { bytes } => bytes,
        Year => 1,
        Float => 4,
        Double => 8,
        Decimal { precision, scale } => super::Decimal::stored_len(precision, scale),
        Bit { bits } => bits.div_ceil(8),
        Date => 3,
        Time { digits } => 3 + digits.div_ceil(2),
        Timestamp { digits } => 4 + digits.div_ceil(2),
        DateTime { digits } => 5 + digits.div_ceil(2),
    };
    input.take(len.into())
}

#[derive(Debug, Clone, Copy)]
pub enum Cell<'a> {
    Null,
    Signed(i64),
    /// Also the bits of a `bit` or a set, and the number of an enum's label.
    Unsigned(u64),
    Float(f64),
    Decimal(Decimal<'a>),
    /// Also a date.
    DateTime(DateTime),
    Time(Time),
    /// Microseconds since 1970. Zero stands for `0000-00-00 00:00:00`.
    Timestamp(i64),
    /// A string is in its column's character set.
    Bytes(&'a [u8]),
    /// For [`write_json`](super::write_json).
    Json(&'a [u8]),
}
