//! Kudu's encoding of row operations: a kind, a bitmap of set cells, one of nulls, and the cells.

use crate::{Column, proto};

pub(crate) struct RowBuffer {
    rows: Vec<u8>,
    indirect: Vec<u8>,
    bitmap_bytes: usize,
    /// Without a nullable column there is no bitmap of nulls.
    has_nulls: bool,
    /// Where the bitmaps of the current row start.
    bitmaps: usize,
}

impl RowBuffer {
    pub(crate) fn new(columns: &[Column]) -> Self {
        let has_nulls = columns.iter().any(|column| column.is_nullable);
        Self { rows: Vec::new(), indirect: Vec::new(), bitmap_bytes: columns.len().div_ceil(8), has_nulls, bitmaps: 0 }
    }

    #[inline]
    pub(crate) fn start_row(&mut self, operation: u8) {
        self.rows.push(operation);
        self.bitmaps = self.rows.len();
        self.rows.resize(self.bitmaps + self.bitmap_bytes * (1 + usize::from(self.has_nulls)), 0);
    }

    /// Columns must be set in their order.
    #[inline]
    pub(crate) fn set(&mut self, column: usize, cell: &[u8], is_variable: bool) {
        self.mark(0, column);
        if is_variable {
            let place = (self.indirect.len() as u128) | ((cell.len() as u128) << 64);
            self.rows.extend_from_slice(&place.to_le_bytes());
            self.indirect.extend_from_slice(cell);
        } else if let Ok(word) = <&[u8; 8]>::try_from(cell) {
            // With a length that is known at compile time, the copy needs no call to `memcpy`.
            self.rows.extend_from_slice(word);
        } else {
            self.rows.extend_from_slice(cell);
        }
    }

    /// Only for a nullable column. For any other, the server would misread the rest of the batch.
    #[inline]
    pub(crate) fn set_null(&mut self, column: usize) {
        self.mark(0, column);
        self.mark(self.bitmap_bytes, column);
    }

    #[inline]
    fn mark(&mut self, bitmap: usize, column: usize) {
        self.rows[self.bitmaps + bitmap + column / 8] |= 1 << (column % 8);
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.rows.len() + self.indirect.len()
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.rows.capacity() + self.indirect.capacity()
    }

    pub(crate) fn finish(self) -> proto::RowOperations {
        proto::RowOperations { rows: Some(self.rows.into()), indirect_data: Some(self.indirect.into()) }
    }
}
