//! The cell that stands for null, and the values that would have the same bytes.
//!
//! Null always has Flink's bytes. In a table that escapes, a string or bytes value that consists of those bytes and any
//! number of marks gets one more mark. So every value has a cell of its own, and nearly all have the one that Flink
//! would write.

use arrow_schema::DataType;

use super::Format;

/// U+FFFF, which Unicode sets aside for such uses. A string stays UTF-8 with it.
const MARK: &[u8] = "\u{ffff}".as_bytes();

/// The rule for the cells of one column.
#[derive(Clone, Copy)]
pub(crate) struct Nulls<'a> {
    pub(crate) cell: &'a [u8],
    escapes: bool,
}

impl Format {
    pub(crate) fn nulls_of(&self, data_type: &DataType) -> Nulls<'_> {
        match data_type {
            DataType::Utf8 => Nulls { cell: self.null_literal.as_bytes(), escapes: self.escapes },
            DataType::Binary => Nulls { cell: &[], escapes: self.escapes },
            // No value of another type is empty.
            _ => Nulls { cell: &[], escapes: false },
        }
    }
}

impl Nulls<'_> {
    /// Finishes the cell of the value that `out` ends with, from `start` on. Returns false if it will read as null.
    #[inline]
    pub(crate) fn escape(self, out: &mut Vec<u8>, start: usize) -> bool {
        if self.is_escaped(&out[start..]) {
            out.extend_from_slice(MARK);
        }
        out[start..] != *self.cell
    }

    /// The bytes of a cell's value, or `None` for null.
    pub(crate) fn unescape(self, cell: &[u8]) -> Option<&[u8]> {
        if cell == self.cell {
            return None;
        }
        if self.is_escaped(cell) { cell.strip_suffix(MARK) } else { Some(cell) }
    }

    #[inline]
    fn is_escaped(self, bytes: &[u8]) -> bool {
        let only_marks = |rest: &[u8]| rest.chunks(MARK.len()).all(|chunk| chunk == MARK);
        self.escapes && bytes.strip_prefix(self.cell).is_some_and(only_marks)
    }
}
