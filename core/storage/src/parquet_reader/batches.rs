//! Goes through the row groups of a file, and joins small batches.

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;

use super::{
    Cause, MAX_BATCH_ROWS,
    row_group::{RowGroupReader, Scan},
    selection::Selection,
};

pub(super) struct Batches {
    pub(super) scan: Scan,
    selection: Selection,
    next_group: usize,
    /// The first row of the next group.
    next_row: usize,
    group: Option<RowGroupReader>,
    /// It was too large to be joined with the batches before it.
    held_back: Option<RecordBatch>,
}

impl Batches {
    pub(super) fn new(scan: Scan, selection: Selection) -> Self {
        Self { scan, selection, next_group: 0, next_row: 0, group: None, held_back: None }
    }

    pub(super) fn next(&mut self) -> Result<Option<RecordBatch>, Cause> {
        let mut parts = Vec::new();
        let mut rows = 0;
        let mut bytes = 0;
        while let Some(part) = self.next_part()? {
            rows += part.num_rows();
            bytes += part.get_array_memory_size();
            if !parts.is_empty() && (rows > MAX_BATCH_ROWS || bytes > self.scan.batch_bytes) {
                self.held_back = Some(part);
                break;
            }
            parts.push(part);
            if rows > MAX_BATCH_ROWS / 2 || bytes > self.scan.batch_bytes / 2 {
                break;
            }
        }
        match &parts[..] {
            [first, _, ..] => Ok(Some(concat_batches(first.schema_ref(), &parts)?)),
            _ => Ok(parts.pop()),
        }
    }

    fn next_part(&mut self) -> Result<Option<RecordBatch>, Cause> {
        if let Some(part) = self.held_back.take() {
            return Ok(Some(part));
        }
        loop {
            while let Some(group) = &mut self.group {
                match group.next(&self.scan)? {
                    Some(part) if part.num_rows() > 0 => return Ok(Some(part)),
                    Some(_) => {}
                    None => self.group = None,
                }
            }
            let Some(group) = self.scan.metadata.row_groups().get(self.next_group) else { return Ok(None) };
            let rows = self.next_row..self.next_row + group.num_rows() as usize;
            self.next_row = rows.end;
            let remaining = self.selection.within(rows);
            self.group = remaining.map(|remaining| RowGroupReader::new(&self.scan, self.next_group, remaining));
            self.next_group += 1;
        }
    }
}
