//! How the engine asks a writer for the values that a change leaves out.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use async_trait::async_trait;

use crate::{ChangeBatch, Result};

/// Values of one row by the names of their columns, each as an array of one. A column that is absent is unknown.
pub type RowValues = BTreeMap<String, ArrayRef>;

/// A writer that can read single rows by their keys.
///
/// A source may leave out a long value that has not changed, also when the row gets another key. The engine fills such
/// values in before the writer gets the batch. Without this trait it has to commit and read the whole table for that.
///
/// The methods get the batch that is about to be written, and the rising indexes of the rows whose keys are asked for.
/// They must see every batch that the writer has accepted, whether or not it is committed. They may refuse a row as
/// [`Writer::write`](super::Writer::write) does.
#[async_trait]
pub trait Lookup: Send {
    /// Returns, for each of `rows`, the values in `columns` that the table has under that row's key. Columns that the
    /// table lacks are left out, and so are all columns if it has no such row.
    ///
    /// A target that remembers deleted rows may answer with the last values of the row that had the key.
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>>;

    /// Says, for each of `rows`, whether the table has the values that the row leaves out and the writer would leave
    /// them in place. Such a row reaches the writer with its [`Unchanged`](crate::Unchanged) marks, which spares
    /// reading and writing the long values.
    async fn can_keep(&mut self, _batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        Ok(vec![false; rows.len()])
    }
}
