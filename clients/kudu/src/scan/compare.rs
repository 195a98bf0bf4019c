//! Finds out whether a table was written between two times, and whether such writes only copied another table.

use std::ops::Range;

use arrow_array::ArrayRef;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::{Batch, Scan, ScanOptions};
use crate::{Column, Input, Operation, Result, Table, Timestamp, cells::Cells};

const TABLETS_AT_ONCE: usize = 4;
/// Each row of a batch becomes a value in a predicate, and is held cell by cell.
const BATCH_BYTES: u32 = 256 << 10;

/// A snapshot that rows may have been copied from.
pub struct Original<'a> {
    pub table: &'a Table,
    pub at: Timestamp,
    /// Pairs of a column's index in the original and in the copy, where it has the same type. All of the original's key
    /// columns come first.
    pub columns: Vec<(usize, usize)>,
}

impl Table {
    /// Whether any row was written in this time, other than to make it equal to the original's.
    pub async fn was_written(
        &self,
        during: Range<Timestamp>,
        original: Option<&Original<'_>>,
        options: ScanOptions,
    ) -> Result<bool> {
        let columns: Vec<_> = match original {
            Some(original) => original.columns.iter().map(|&(_, own)| own).collect(),
            None => vec![0],
        };
        let options = ScanOptions { batch_bytes: BATCH_BYTES, ..options };
        let check_tablet = |tablet| {
            let scan = Scan { since: Some(during.start), ..Scan::new(tablet, columns.clone(), during.end) };
            let mut scanner = self.scan(scan, options);
            async move {
                while let Some(batch) = scanner.next().await? {
                    match original {
                        Some(original) if original.explains(&batch, options).await? => {}
                        _ => return Ok(true),
                    }
                }
                Ok(false)
            }
        };
        let checks = stream::iter(0..self.tablets().len()).map(check_tablet).buffer_unordered(TABLETS_AT_ONCE);
        checks.try_any(future::ready).await
    }
}

impl Original<'_> {
    /// Whether the original has the rows of this diff with the same values, and lacks the rows that the diff deletes.
    async fn explains(&self, diff: &Batch, options: ScanOptions) -> Result<bool> {
        let definition = self.table.definition();
        let (key, values) = diff.columns.split_at(definition.key().len());
        let mut inputs: Vec<_> = key.iter().map(|cells| Some(Input { values: cells.clone(), unset: None })).collect();
        inputs.resize(definition.columns.len(), None);
        let keys = self.table.prepare(&inputs, vec![Operation::Skip; diff.len])?;
        let rows: Vec<_> = (0..diff.len).collect();
        let columns: Vec<_> = self.columns[key.len()..].iter().map(|&(index, _)| index).collect();
        let found = self.table.find(&keys, &rows, &columns, self.at, options).await?;
        for (row, found) in found.iter().enumerate() {
            let is_deleted = diff.deleted.as_ref().is_some_and(|deleted| deleted.value(row));
            if is_deleted != found.is_none() {
                return Ok(false);
            }
            for ((cell, copies), &index) in found.iter().flatten().zip(values).zip(&columns) {
                if !is_same(&definition.columns[index], cell, copies, row)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// Compares two cells by their bytes, since a string that is not UTF-8 changes the type of the array that holds it.
fn is_same(column: &Column, cell: &ArrayRef, copies: &ArrayRef, row: usize) -> Result<bool> {
    let cell = Cells::new(column, cell)?;
    let copies = Cells::new(column, &copies.slice(row, 1))?;
    Ok(cell.is_null(0) == copies.is_null(0) && (cell.is_null(0) || cell.value(0) == copies.value(0)))
}
