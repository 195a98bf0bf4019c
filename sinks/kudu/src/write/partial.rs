//! Makes sure that each row which leaves values out has an earlier row to take them from.
//!
//! Most such rows stay partial updates. One with a new key, or whose row an earlier run has deleted, gets its values
//! filled in.

use std::collections::{BTreeMap, HashMap};

use anabranch_api::{ChangeBatch, Op, Result, convert};
use anabranch_client_kudu::{ErrorKind, Operation, Prepared, ScanOptions, Table, Timestamp};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use arrow_select::interleave::interleave;

use crate::{binding::Bound, cluster::from_kudu, history::History, mapping};

pub(super) struct Completion<'a> {
    pub(super) table: &'a Table,
    pub(super) options: ScanOptions,
    pub(super) history: &'a History,
    /// A time after every earlier write.
    pub(super) now: Timestamp,
    pub(super) batch: &'a ChangeBatch,
}

/// Cells by column, and then by row.
type Patches = BTreeMap<usize, BTreeMap<usize, ArrayRef>>;

impl Completion<'_> {
    /// Returns the rows that were filled in from a former key.
    pub(super) async fn complete(&self, bound: &mut Bound) -> Result<Vec<usize>> {
        let keys = self.table.prepare(&bound.inputs, bound.operations.clone()).map_err(from_kudu)?;
        let former_key = |row: usize| (self.batch.ops.get(row + 1) == Some(&Op::FormerKey)).then_some(row + 1);
        let is_update = |&row: &usize| bound.operations[row] == Operation::Update && former_key(row).is_none();
        let updates: Vec<_> = (0..self.batch.len()).filter(is_update).collect();
        let found = self.table.find(&keys, &updates, &[], self.now, self.options).await.map_err(from_kudu)?;
        let mut exists: HashMap<_, _> =
            updates.iter().zip(found).map(|(&row, at)| (keys.key(row), at.is_some())).collect();

        let (mut patches, mut moved) = (Patches::new(), Vec::new());
        let mut earlier: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for row in (0..self.batch.len()).filter(|&row| self.batch.ops[row] != Op::FormerKey) {
            let (key, from) = (keys.key(row), former_key(row));
            if bound.operations[row] == Operation::Update && (from.is_some() || exists.get(key) != Some(&true)) {
                let rows = earlier.get(keys.key(from.unwrap_or(row))).map_or(&[][..], Vec::as_slice);
                self.fill(bound, &keys, row, from, rows, &mut patches).await?;
                bound.operations[row] = bound.whole_row;
                moved.extend(from.map(|_| row));
            }
            let is_upsert = self.batch.ops[row] == Op::Upsert;
            exists.insert(key, is_upsert);
            earlier.entry(key).or_default().extend(is_upsert.then_some(row));
        }
        apply(bound, patches)?;
        Ok(moved)
    }

    /// `earlier` are the rows of this batch that wrote the key which has the values.
    async fn fill(
        &self,
        bound: &Bound,
        keys: &Prepared,
        row: usize,
        former: Option<usize>,
        earlier: &[usize],
        patches: &mut Patches,
    ) -> Result<()> {
        let mut missing = Vec::new();
        for (column, input) in
            bound.inputs.iter().enumerate().filter_map(|(index, input)| Some((index, input.as_ref()?)))
        {
            let Some(unset) = input.unset.as_ref().filter(|unset| unset.value(row)) else { continue };
            let cells = patches.entry(column).or_default();
            let cell_of = |&row: &usize| {
                if unset.value(row) { cells.get(&row).cloned() } else { Some(input.values.slice(row, 1)) }
            };
            match earlier.iter().rev().find_map(cell_of) {
                Some(cell) => drop(cells.insert(row, cell)),
                None => missing.push(column),
            }
        }
        let Some(&first) = missing.first() else { return Ok(()) };
        let places: Vec<_> = match former {
            None => self.history.starts().into_iter().map(|at| (row, at)).collect(),
            Some(former) => {
                let as_written_before = self.history.moved_at(&self.batch.record(row)).map(|at| (row, at));
                let times = [self.now].into_iter().chain(self.history.before_deletion(keys.key_hash(former)));
                as_written_before.into_iter().chain(times.map(|at| (former, at))).collect()
            }
        };
        for (key_row, at) in places {
            match self.table.find(keys, &[key_row], &missing, at, self.options).await {
                Err(error) if error.kind() == ErrorKind::HistoryExpired => {}
                found => {
                    let Some(cells) = found.map_err(from_kudu)?.pop().flatten() else { continue };
                    for (&column, cell) in missing.iter().zip(cells) {
                        patches.entry(column).or_default().insert(row, cell);
                    }
                    return Ok(());
                }
            }
        }
        let name = &self.table.definition().columns[first].name;
        Err(self.batch.refuse_unchanged(
            row,
            format!("column `{name}` is left out as unchanged, but no earlier row has its value"),
        ))
    }
}

fn apply(bound: &mut Bound, patches: Patches) -> Result<()> {
    for (column, cells) in patches {
        let Some(input) = &mut bound.inputs[column] else { continue };
        // Scanned text may be bytes, and scanned times plain numbers.
        let data_type =
            if *input.values.data_type() == DataType::Utf8 { &DataType::Binary } else { input.values.data_type() };
        let align = |array: &ArrayRef| convert(array, data_type).or_else(|_| mapping::relabel(array, data_type));
        let arrays = [&input.values].into_iter().chain(cells.values()).map(align).collect::<Result<Vec<_>>>()?;
        let mut places: Vec<_> = (0..input.values.len()).map(|row| (0, row)).collect();
        cells.keys().zip(1..).for_each(|(&row, array)| places[row] = (array, 0));
        input.values = interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?;
        let still_unset =
            |unset: &BooleanBuffer| unset.iter().zip(&places).map(|(is, (array, _))| is && *array == 0).collect();
        input.unset = input.unset.as_ref().map(still_unset);
    }
    Ok(())
}
