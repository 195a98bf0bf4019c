//! Finds each row's key and tablet, and refuses what the table cannot hold before anything is sent.

use std::{fmt, ops::RangeInclusive};

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;

use crate::{Column, ColumnType, Error, Result, Table, cells::Cells, key};

const MAX_KEY_BYTES: usize = 16 << 10;
/// The years 1 to 9999.
const DAYS: RangeInclusive<i32> = -719_162..=2_932_896;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Unset columns keep their values, or get their defaults in a new row.
    Upsert,
    /// A delete and then an upsert, at one timestamp. Only this changes an immutable column.
    Replace,
    /// Sets some columns of a row that exists, apart from immutable ones.
    Update,
    /// The row need not exist.
    Delete,
    /// Writes nothing. The key can still be [looked up](Table::find).
    Skip,
}

/// The values of one column.
#[derive(Debug, Clone)]
pub struct Input {
    /// Of the column's [`ColumnType::arrow`]. `Binary` does for a string, and 64-bit times do for `INT64`.
    pub values: ArrayRef,
    /// The rows that leave the column out.
    pub unset: Option<BooleanBuffer>,
}

/// The first row that cannot be written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub row: usize,
    pub kind: RefusalKind,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    /// A range may have been added since the table was opened.
    NoRange,
    /// A cell is larger than [`SessionOptions::max_cell_bytes`](crate::SessionOptions::max_cell_bytes).
    CellSize,
    Value,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Rows that are routed to the tablets of one opened [`Table`].
pub struct Prepared {
    pub(super) table: Table,
    pub(super) columns: Vec<PreparedColumn>,
    pub(super) operations: Vec<Operation>,
    pub(super) key_count: usize,
    keys: Vec<u8>,
    key_offsets: Vec<usize>,
    tablets: Vec<Option<u32>>,
}

pub(super) struct PreparedColumn {
    pub(super) index: usize,
    pub(super) cells: Cells,
    unset: Option<BooleanBuffer>,
}

impl PreparedColumn {
    #[inline]
    pub(super) fn is_unset(&self, row: usize) -> bool {
        self.unset.as_ref().is_some_and(|unset| unset.value(row))
    }
}

impl Table {
    /// `inputs` has an entry for each of the table's columns. `None` leaves one unset, which a key column cannot be.
    pub fn prepare(&self, inputs: &[Option<Input>], operations: Vec<Operation>) -> Result<Prepared> {
        let definition = self.definition();
        let len = operations.len();
        let key_count = definition.key().len();
        let is_misshapen =
            |input: &Input| input.values.len() != len || input.unset.iter().any(|rows| rows.len() != len);
        if inputs.len() != definition.columns.len()
            || inputs[..key_count].iter().any(|input| input.as_ref().is_none_or(|input| input.unset.is_some()))
            || inputs.iter().flatten().any(is_misshapen)
        {
            return Err(Error::invalid(format!("the rows do not have the shape of the Kudu table `{}`", self.name())));
        }
        let mut columns = Vec::new();
        for (index, (column, input)) in definition.columns.iter().zip(inputs).enumerate() {
            if let Some(Input { values, unset }) = input {
                columns.push(PreparedColumn { index, cells: Cells::new(column, values)?, unset: unset.clone() });
            }
        }
        let keys = Vec::new();
        let key_offsets = Vec::with_capacity(len + 1);
        let tablets = Vec::with_capacity(len);
        let mut prepared = Prepared { table: self.clone(), columns, operations, key_count, keys, key_offsets, tablets };
        prepared.route();
        Ok(prepared)
    }
}

impl Prepared {
    /// The [encoded](crate::encode_keys) primary key.
    #[inline]
    pub fn key(&self, row: usize) -> &[u8] {
        &self.keys[self.key_offsets[row]..self.key_offsets[row + 1]]
    }

    /// The [hash](crate::hash_of_key) of the primary key.
    #[inline]
    pub fn key_hash(&self, row: usize) -> u64 {
        key::hash_of_key(self.key(row))
    }

    /// The encoded primary key without the range columns. `None` if it has a null.
    pub fn short_key(&self, row: usize) -> Option<Vec<u8>> {
        self.encode_part(&Vec::from_iter(self.table.definition().short_key_columns()), row)
    }

    /// The encoded range columns. `None` if one is null.
    pub fn range_value(&self, row: usize) -> Option<Vec<u8>> {
        self.encode_part(&self.table.definition().partitioning.range_columns, row)
    }

    fn encode_part(&self, key_columns: &[usize], row: usize) -> Option<Vec<u8>> {
        let cells = || key_columns.iter().map(|&index| &self.columns[index].cells);
        cells().all(|cells| !cells.is_null(row)).then(|| {
            let mut part = Vec::new();
            key::push_row(&mut part, cells(), row);
            part
        })
    }

    /// `None` for a key that has a null, or that no range holds.
    #[inline]
    pub(crate) fn tablet(&self, row: usize) -> Option<usize> {
        self.tablets[row].map(|tablet| tablet as usize)
    }

    pub(crate) fn key_cells(&self) -> impl ExactSizeIterator<Item = &Cells> {
        self.columns[..self.key_count].iter().map(|column| &column.cells)
    }

    fn route(&mut self) {
        let table = &self.table;
        let key_columns = &self.columns[..self.key_count];
        let partitioning = &table.definition().partitioning;
        let first_tablet = |range| table.tablets().partition_point(|tablet| tablet.range < range);
        let first_tablets: Vec<_> = (0..partitioning.ranges.len()).map(first_tablet).collect();
        let mut part = Vec::new();
        let encode = |part: &mut Vec<u8>, columns: &[usize], row| {
            part.clear();
            key::push_row(part, columns.iter().map(|&index| &key_columns[index].cells), row);
        };
        self.key_offsets.push(0);
        for row in 0..self.operations.len() {
            let mut tablet = None;
            if key_columns.iter().all(|column| !column.cells.is_null(row)) {
                key::push_row(&mut self.keys, key_columns.iter().map(|column| &column.cells), row);
                encode(&mut part, &partitioning.range_columns, row);
                tablet = partitioning.range_of(&part).map(|range| {
                    let within = partitioning.ranges[range].hash.iter().fold(0, |index, dimension| {
                        encode(&mut part, &dimension.columns, row);
                        index * dimension.buckets as usize + key::bucket(&part, dimension.seed, dimension.buckets)
                    });
                    (first_tablets[range] + within) as u32
                });
            }
            self.key_offsets.push(self.keys.len());
            self.tablets.push(tablet);
        }
    }

    /// The first row that the table cannot hold, if its servers take cells of up to this size.
    pub(super) fn refusal(&self, max_cell_bytes: usize) -> Option<Refusal> {
        let columns = self.table.definition().columns.iter().enumerate();
        let in_columns = columns.filter_map(|(index, column)| {
            let given = self.columns.iter().find(|given| given.index == index);
            let (row, cause) = self.refuse_column(column, given, max_cell_bytes)?;
            let cells = given.map(|given| &given.cells).filter(|cells| cells.is_variable() && !cells.is_null(row));
            let is_too_large = cells.is_some_and(|cells| cells.value(row).len() > max_cell_bytes);
            let kind = if is_too_large { RefusalKind::CellSize } else { RefusalKind::Value };
            Some(Refusal { row, kind, message: format!("column `{}`: {cause}", column.name) })
        });
        let in_keys = (0..self.operations.len()).find_map(|row| self.refuse_key(row));
        in_columns.chain(in_keys).min_by_key(|refusal| refusal.row)
    }

    fn refuse_key(&self, row: usize) -> Option<Refusal> {
        // No row with such a key exists, so there is nothing to delete.
        if matches!(self.operations[row], Operation::Skip | Operation::Delete) {
            return None;
        }
        let (kind, message) = match self.key(row).len() {
            bytes if bytes > MAX_KEY_BYTES => {
                (RefusalKind::Value, format!("its key has {bytes} bytes, and Kudu takes {MAX_KEY_BYTES}"))
            }
            _ if self.tablets[row].is_none() => {
                let definition = self.table.definition();
                let names: Vec<_> = definition.range_columns().iter().map(|column| column.name.as_str()).collect();
                let table = self.table.name();
                let names = names.join("`, `");
                (RefusalKind::NoRange, format!("no range of the Kudu table `{table}` holds its `{names}`"))
            }
            _ => return None,
        };
        Some(Refusal { row, kind, message })
    }

    fn refuse_column(
        &self,
        column: &Column,
        given: Option<&PreparedColumn>,
        max_bytes: usize,
    ) -> Option<(usize, String)> {
        const NULL: &str = "it is null, which the Kudu table does not allow";
        let is_new = |row: usize| matches!(self.operations[row], Operation::Upsert | Operation::Replace);
        let mut rows = 0..self.operations.len();
        let Some(given) = given else {
            return column.is_required().then(|| rows.find(|&row| is_new(row)))?.map(|row| (row, NULL.into()));
        };
        let may_be_missing = !column.is_nullable && (given.cells.nulls.is_some() || given.unset.is_some());
        if !may_be_missing && !given.cells.is_variable() && column.column_type != ColumnType::Date {
            return None;
        }
        rows.find_map(|row| {
            let cause = match self.operations[row] {
                Operation::Skip => None,
                Operation::Delete => (column.is_key && given.cells.is_null(row)).then(|| NULL.into()),
                _ if given.is_unset(row) => (column.is_required() && is_new(row)).then(|| NULL.into()),
                _ if given.cells.is_null(row) => (!column.is_nullable).then(|| NULL.into()),
                _ => refuse_value(column.column_type, given.cells.value(row), max_bytes),
            };
            Some((row, cause?))
        })
    }

    /// The tablet that the row is sent to, or `None` if the row is not sent.
    #[inline]
    pub(super) fn destination(&self, row: usize) -> Option<usize> {
        self.tablet(row).filter(|_| self.operations[row] != Operation::Skip && self.key(row).len() <= MAX_KEY_BYTES)
    }
}

#[inline]
fn refuse_value(of: ColumnType, cell: &[u8], max_bytes: usize) -> Option<String> {
    match of {
        ColumnType::Date => {
            let day = i32::from_le_bytes(cell.try_into().ok()?);
            (!DAYS.contains(&day)).then(|| "Kudu's dates are in the years 1 to 9999".into())
        }
        _ if cell.len() > max_bytes => Some(format!("it has {} bytes, and Kudu takes {max_bytes}", cell.len())),
        ColumnType::Varchar(length) if cell.len() > length.into() => {
            let characters = cell.iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
            (characters > length.into()).then(|| format!("its {characters} characters do not fit {of}"))
        }
        _ => None,
    }
}
