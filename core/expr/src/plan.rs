//! A typed expression, and how it runs on a batch.
//!
//! Each step is told which rows are *active*: those that take the branch in which it lies. It may put any value in
//! the other rows, and it reports no failure for them.

use std::ops::Range;
use std::sync::Arc;

use anabranch_api::{Error, Result, types};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum, new_null_array};
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_schema::DataType;
use arrow_select::interleave::interleave;
use arrow_select::nullif::nullif;

use crate::rows::Reader;
use crate::{Evaluated, Failure};

/// The most text that one step makes for a batch. It is well within the 32-bit offsets of a column.
const MAX_COLUMN_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(crate) struct Plan {
    pub data_type: DataType,
    /// A timestamp's digits after the second, which may be fewer than its unit has.
    pub digits: u32,
    pub span: Range<usize>,
    /// How many steps it runs, with a shared part counted each time.
    pub steps: usize,
    pub source: Source,
}

#[derive(Clone)]
pub(crate) enum Source {
    Input {
        index: usize,
        name: Arc<str>,
    },
    /// An array of one value.
    Constant(ArrayRef),
    /// A constant that is not known now, since it comes from a literal that was not resolved.
    Unresolved,
    Computed(Arc<Step>),
}

/// It gets the active rows, and gives a value for every row.
pub(crate) type Step = dyn Fn(&mut Batch, &BooleanBuffer) -> Result<ArrayRef> + Send + Sync;

pub(crate) struct Batch<'a> {
    inputs: &'a [ArrayRef],
    pub rows: usize,
    pub failures: Vec<Failure>,
}

impl Plan {
    pub(crate) fn new(data_type: DataType, span: &Range<usize>, source: Source) -> Self {
        let digits = match data_type {
            DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => types::precision(unit),
            _ => 0,
        };
        Self { data_type, digits, span: span.clone(), steps: 1, source }
    }

    pub(crate) fn constant(value: ArrayRef, span: &Range<usize>) -> Self {
        Self::new(value.data_type().clone(), span, Source::Constant(value))
    }

    /// Nulls that are not taken for a constant, since the column behind them may have values later.
    pub(crate) fn nulls(data_type: &DataType, span: &Range<usize>) -> Self {
        let of = data_type.clone();
        let step = move |batch: &mut Batch, _: &BooleanBuffer| Ok(new_null_array(&of, batch.rows));
        Self::new(data_type.clone(), span, Source::Computed(Arc::new(step)))
    }

    pub(crate) fn as_constant(&self) -> Option<&ArrayRef> {
        match &self.source {
            Source::Constant(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn constant_text(&self) -> Option<&str> {
        self.as_constant()?.as_string_opt::<i32>()?.iter().next()?
    }

    pub(crate) fn constant_integer(&self) -> Option<i128> {
        let value = self.as_constant().filter(|value| value.data_type().is_integer())?;
        Reader::new(value, true).exact(0).ok()
    }

    pub(crate) fn is_unresolved(&self) -> bool {
        matches!(self.source, Source::Unresolved)
    }

    pub(crate) fn is_untyped(&self) -> bool {
        self.data_type == DataType::Null
    }

    /// What a hint calls it. That is never its text, which may hold a literal.
    pub(crate) fn label(&self) -> String {
        match &self.source {
            Source::Input { name, .. } if name.chars().all(|char| char.is_alphanumeric() || char == '_') => {
                name.to_string()
            }
            Source::Input { name, .. } => format!("`{}`", name.replace('`', "``")),
            _ => "x".into(),
        }
    }

    pub(crate) fn evaluate(&self, batch: &mut Batch, active: &BooleanBuffer) -> Result<Column> {
        Ok(match &self.source {
            Source::Input { index, .. } => Column { array: batch.inputs[*index].clone(), is_constant: false },
            Source::Constant(value) => Column { array: value.clone(), is_constant: true },
            Source::Unresolved => return Err(Error::internal("a literal of an expression was never resolved")),
            Source::Computed(step) => Column { array: step(batch, active)?, is_constant: false },
        })
    }

    pub(crate) fn run(&self, inputs: &[ArrayRef], rows: usize) -> Result<Evaluated> {
        let mut batch = Batch { inputs, rows, failures: Vec::new() };
        let mut values = self.evaluate(&mut batch, &BooleanBuffer::new_set(rows))?.expand(rows)?;
        let mut failures = batch.failures;
        // The sort is stable, so each row keeps its first failure.
        failures.sort_by_key(|failure| failure.row);
        failures.dedup_by_key(|failure| failure.row);
        if !failures.is_empty() && !self.is_untyped() {
            let mut failed = BooleanBufferBuilder::new(rows);
            failed.append_n(rows, false);
            failures.iter().for_each(|failure| failed.set_bit(failure.row, true));
            values = nullif(&values, &BooleanArray::new(failed.finish(), None))?;
        }
        Ok(Evaluated { values, failures })
    }
}

/// A value for each row, or one for all.
pub(crate) struct Column {
    pub array: ArrayRef,
    is_constant: bool,
}

impl Column {
    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader::new(&self.array, self.is_constant)
    }

    /// Where a row's value is in the array.
    pub(crate) fn index(&self, row: usize) -> usize {
        if self.is_constant { 0 } else { row }
    }

    pub(crate) fn expand(self, rows: usize) -> Result<ArrayRef> {
        if !self.is_constant {
            return Ok(self.array);
        }
        gather(self.array.data_type(), std::slice::from_ref(&self.array), &vec![Some((0, 0)); rows])
    }

    /// The rows that are not null.
    pub(crate) fn present(&self, rows: usize) -> BooleanBuffer {
        match self.array.logical_nulls() {
            Some(nulls) if !self.is_constant => nulls.into_inner(),
            Some(nulls) if nulls.is_null(0) => BooleanBuffer::new_unset(rows),
            _ => BooleanBuffer::new_set(rows),
        }
    }

    /// The rows in which a boolean column has this value.
    pub(crate) fn rows_with(&self, value: bool, rows: usize) -> BooleanBuffer {
        let values = self.array.as_boolean().values();
        let present = self.present(rows);
        match (self.is_constant, value) {
            (true, _) if values.value(0) == value => present,
            (true, _) => BooleanBuffer::new_unset(rows),
            (false, true) => &present & values,
            (false, false) => &present & &!values,
        }
    }
}

impl Datum for Column {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.is_constant)
    }
}

/// Makes a column of values that are picked from arrays of one type, each by its array and its index.
pub(crate) fn gather(data_type: &DataType, arrays: &[ArrayRef], picks: &[Option<(usize, usize)>]) -> Result<ArrayRef> {
    if picks.iter().all(Option::is_none) || *data_type == DataType::Null {
        return Ok(new_null_array(data_type, picks.len()));
    }
    if matches!(data_type, DataType::Utf8 | DataType::Binary) {
        let readers: Vec<_> = arrays.iter().map(|array| Reader::new(array, false)).collect();
        let lengths = picks.iter().flatten().map(|&(array, index)| readers[array].bytes(index).map_or(0, <[u8]>::len));
        check_size(lengths.sum())?;
    }
    let null = new_null_array(data_type, 1);
    let arrays: Vec<&dyn Array> = arrays.iter().map(|array| array.as_ref()).chain([null.as_ref()]).collect();
    let picks: Vec<_> = picks.iter().map(|pick| pick.unwrap_or((arrays.len() - 1, 0))).collect();
    Ok(interleave(&arrays, &picks)?)
}

pub(crate) fn check_size(column_bytes: usize) -> Result<()> {
    if column_bytes <= MAX_COLUMN_BYTES {
        return Ok(());
    }
    Err(Error::failed("an expression makes more than 1 GiB of text for one batch of rows")
        .with_hint("make its values shorter"))
}
