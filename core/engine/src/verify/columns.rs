//! The columns of both sides, and the hash of each cell as the sink would give it back.

use std::{collections::HashMap, hash::BuildHasher, sync::Arc};

use anabranch_api::{ChangeBatch, Error, Op, ReadBack, Result, convert, json_rows, types};
use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use arrow_schema::{DataType, FieldRef};
use foldhash::quality::RandomState;

use super::entry::{Cell, NULL, Side, UNCHANGED, UNKNOWN};

#[derive(Default)]
struct Column {
    name: String,
    /// The field in the first batch that the sink gave, if the sink has this column.
    stored: Option<FieldRef>,
    is_in_source: bool,
    is_in_last_rows: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Compared {
    pub(super) column: usize,
    /// What the sink has for a null.
    pub(super) null: Cell,
}

/// A batch's cells, row by row, for every column that is known.
pub(super) struct Cells {
    all: Vec<[u8; 4]>,
    width: usize,
}

impl Cells {
    pub(super) fn row(&self, row: usize) -> &[u8] {
        self.all[row * self.width..][..self.width].as_flattened()
    }

    fn set(&mut self, row: usize, column: usize, cell: Cell) {
        self.all[row * self.width + column] = cell.to_le_bytes();
    }
}

/// What the sink stores as one value: a column of a batch, or a field of one.
struct Leaf {
    in_batch: usize,
    column: usize,
    field: FieldRef,
    values: ArrayRef,
}

#[derive(Default)]
pub(super) struct Columns {
    read_back: ReadBack,
    hasher: RandomState,
    all: Vec<Column>,
    by_name: HashMap<String, usize>,
}

impl Columns {
    pub(super) fn new(read_back: ReadBack) -> Self {
        Self { read_back, ..Self::default() }
    }

    pub(super) fn name(&self, column: usize) -> &str {
        &self.all[column].name
    }

    /// The columns to compare. One that only the sink has is left out, since the source says nothing about it.
    pub(super) fn compared(&self, sink_applies_drops: bool) -> Result<Vec<Compared>> {
        let is_dropped = |column: &Column| sink_applies_drops && column.stored.is_none() && !column.is_in_last_rows;
        let compare = |(column, Column { name, .. }): (usize, &Column)| {
            let default = self.read_back.defaults.iter().find(|(of, _)| of == name);
            let null = default.map(|(_, value)| self.hash(name, value, 0, None, &mut Vec::new())).transpose()?;
            Ok(Compared { column, null: null.unwrap_or(NULL) })
        };
        let columns = self.all.iter().enumerate();
        columns.filter(|(_, column)| column.is_in_source && !is_dropped(column)).map(compare).collect()
    }

    pub(super) fn of_stored(&mut self, rows: &RecordBatch) -> Result<Cells> {
        let leaves = self.leaves(rows);
        for leaf in &leaves {
            self.all[leaf.column].stored.get_or_insert_with(|| leaf.field.clone());
        }
        self.cells(&leaves, rows.num_rows(), NULL)
    }

    /// Whether unchanged values are taken from a row's former key. A null that the sink ignores would be taken too.
    pub(super) fn follows_keys(&self) -> bool {
        !self.read_back.ignores_nulls
    }

    pub(super) fn of_changes(&mut self, batch: &ChangeBatch, side: Side) -> Result<Cells> {
        let leaves = self.leaves(&batch.rows);
        if batch.ops.contains(&Op::Upsert) {
            self.all.iter_mut().for_each(|column| column.is_in_last_rows = false);
            for leaf in &leaves {
                self.all[leaf.column].is_in_source = true;
                self.all[leaf.column].is_in_last_rows = true;
            }
        }
        let mut cells =
            self.cells(&leaves, batch.len(), if self.read_back.ignores_nulls { UNCHANGED } else { NULL })?;
        for leaf in &leaves {
            let marks = batch.unchanged.iter().filter(|marks| marks.column == leaf.in_batch);
            for row in marks.flat_map(|marks| marks.rows.set_indices()) {
                let is_lost = batch.ops.get(row + 1) == Some(&Op::FormerKey) && !self.follows_keys();
                cells.set(row, leaf.column, if is_lost { UNKNOWN } else { UNCHANGED });
            }
            // The job may have added the column while the sink was being read.
            if side == Side::InFlight && self.all[leaf.column].stored.is_none() {
                (0..batch.len()).for_each(|row| cells.set(row, leaf.column, UNKNOWN));
            }
        }
        Ok(cells)
    }

    /// Converts values to the sink's type, so that a value that was widened is still the same.
    pub(super) fn as_stored(&self, name: &str, values: &ArrayRef) -> ArrayRef {
        let stored = self.by_name.get(name).and_then(|&column| self.all[column].stored.as_ref());
        stored.and_then(|field| convert(values, field.data_type()).ok()).unwrap_or_else(|| values.clone())
    }

    fn leaves(&mut self, rows: &RecordBatch) -> Vec<Leaf> {
        let mut leaves = Vec::new();
        for (in_batch, (field, values)) in rows.schema_ref().fields().iter().zip(rows.columns()).enumerate() {
            let parts = match values.as_struct_opt().filter(|_| self.read_back.splits_rows) {
                Some(row) => {
                    let (inner, arrays) = row.flatten();
                    let whole_name = |part: &FieldRef| format!("{}.{}", field.name(), part.name());
                    let fields = inner.iter().map(|part| Arc::new(part.as_ref().clone().with_name(whole_name(part))));
                    fields.zip(arrays).collect()
                }
                None => vec![(field.clone(), values.clone())],
            };
            for (field, values) in parts {
                let column = *self.by_name.entry(field.name().clone()).or_insert_with(|| {
                    self.all.push(Column { name: field.name().clone(), ..Column::default() });
                    self.all.len() - 1
                });
                leaves.push(Leaf { in_batch, column, field, values });
            }
        }
        leaves
    }

    fn cells(&self, leaves: &[Leaf], rows: usize, null: Cell) -> Result<Cells> {
        let width = self.all.len();
        let mut text = Vec::new();
        let mut cells = Cells { all: vec![null.to_le_bytes(); rows * width], width };
        for Leaf { column, field, values, .. } in leaves {
            let like_null = match types::logical(self.all[*column].stored.as_ref().unwrap_or(field)) {
                DataType::Utf8 => self.read_back.null_string.as_deref().map(str::as_bytes),
                DataType::Binary if self.read_back.empty_bytes_are_null => Some(&[][..]),
                _ => None,
            };
            let values = self.as_stored(field.name(), values);
            let nulls = values.logical_nulls();
            for row in (0..rows).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
                cells.set(row, *column, self.hash(field.name(), &values, row, like_null, &mut text)?);
            }
        }
        Ok(cells)
    }

    /// A string is its bytes whether or not it is UTF-8, and so equals the JSON that a sink stores for a nested value.
    fn hash(
        &self,
        name: &str,
        values: &ArrayRef,
        row: usize,
        like_null: Option<&[u8]>,
        text: &mut Vec<u8>,
    ) -> Result<Cell> {
        let bytes = match values.data_type() {
            DataType::Utf8 => values.as_string::<i32>().value(row).as_bytes(),
            DataType::Binary => values.as_binary::<i32>().value(row),
            _ => {
                text.clear();
                json_rows::write_value(text, values.as_ref(), row)
                    .map_err(|cause| Error::io(format_args!("column `{name}`"), &cause))?;
                &text[..]
            }
        };
        Ok(if like_null == Some(bytes) { NULL } else { (self.hasher.hash_one(bytes) as Cell).max(UNKNOWN + 1) })
    }
}
