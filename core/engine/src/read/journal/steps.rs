//! The stored form of a source's steps.

use std::{ops::Range, sync::Arc};

use anabranch_api::{
    ChangeBatch, Error, Facts, LeftOut, Op, RecordId, Result, Split, Step, TableChange, TableDefinition, Unchanged,
};
use arrow_array::{
    ArrayRef, BooleanArray, RecordBatch, UInt8Array, UInt64Array,
    cast::AsArray,
    types::{UInt8Type, UInt64Type},
};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{Field, Schema};
use serde::{Deserialize, Serialize};

use crate::{JobTable, shape::transform::precompute};

// The stored form of an `Op`. A moved row is a delete that `ChangeBatch::moved` lists.
const UPSERT: u8 = 0;
const DELETE: u8 = 1;
const MOVED: u8 = 2;
const FORMER_KEY: u8 = 3;

/// The journal's only split, which holds the records of all tables.
pub(super) fn split() -> Split {
    Split { stream: "journal".into(), partition: 0 }
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredStep {
    /// The table's name, since its id may differ in the next run.
    pub(super) table: String,
    /// The offset of its first record.
    pub(super) offset: u64,
    change: Change,
}

/// Each `data` is the place of an Arrow IPC stream within the frame's data.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Change {
    /// The table's columns are followed by the offsets, the operations, a mask for each `unchanged` column, and the
    /// `facts` of these names.
    Rows {
        data: Range<usize>,
        unchanged: Vec<usize>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        facts: Vec<String>,
    },
    Defined {
        data: Range<usize>,
    },
    Truncated,
    ColumnRenamed {
        from: String,
        to: String,
    },
    ColumnDropped {
        name: String,
    },
    Rewritten {
        cause: String,
        keeps_keys: bool,
    },
    Bad {
        cause: String,
    },
    Stop {
        message: String,
        hint: Option<String>,
    },
    StopUnlessNew {
        message: String,
        hint: Option<String>,
    },
}

/// Collects the steps of one frame, and numbers their records.
#[derive(Default)]
pub(super) struct Encoder {
    pub(super) steps: Vec<StoredStep>,
    pub(super) data: Vec<u8>,
    pub(super) next_offset: u64,
}

impl Encoder {
    pub(super) fn push(&mut self, table: &JobTable, step: Step) -> Result<()> {
        let offset = self.next_offset;
        let change = match step {
            Step::Rows(batch) if batch.is_empty() => return Ok(()),
            Step::Rows(batch) => self.rows(batch, table)?,
            Step::Table { change: TableChange::Defined(definition), .. } => {
                let (schema, _) = without_excluded(&definition.schema, table)?;
                Change::Defined { data: self.write(&RecordBatch::new_empty(Arc::new(schema)))? }
            }
            Step::Table { change: TableChange::Truncated, .. } => Change::Truncated,
            Step::Table { change: TableChange::ColumnRenamed { from, to }, .. } => Change::ColumnRenamed { from, to },
            Step::Table { change: TableChange::ColumnDropped { name }, .. } => Change::ColumnDropped { name },
            Step::Table { change: TableChange::Rewritten { cause, keeps_keys }, .. } => {
                Change::Rewritten { cause, keeps_keys }
            }
            Step::Table { change, .. } => return Err(Error::internal(format!("a journal cannot store {change:?}"))),
            Step::Bad { cause, .. } => Change::Bad { cause },
            Step::Stop { error, .. } => {
                Change::Stop { message: error.message().into(), hint: error.hint().map(Into::into) }
            }
            Step::StopUnlessNew { error, .. } => {
                Change::StopUnlessNew { message: error.message().into(), hint: error.hint().map(Into::into) }
            }
        };
        self.next_offset += 1;
        self.steps.push(StoredStep { table: table.spec.name.clone(), offset, change });
        Ok(())
    }

    /// Leaves `next_offset` at the last record of the batch.
    fn rows(&mut self, mut batch: ChangeBatch, table: &JobTable) -> Result<Change> {
        precompute::add_results(&mut batch, table)?;
        let mut offsets = vec![self.next_offset];
        for pair in batch.offsets.windows(2) {
            self.next_offset += u64::from(pair[0] != pair[1]);
            offsets.push(self.next_offset);
        }
        let ops = batch.ops.iter().enumerate().map(|(row, op)| match op {
            Op::Upsert => UPSERT,
            Op::Delete if batch.moved.binary_search(&row).is_ok() => MOVED,
            Op::Delete => DELETE,
            Op::FormerKey => FORMER_KEY,
        });
        let mut added: Vec<ArrayRef> =
            vec![Arc::new(UInt64Array::from(offsets)), Arc::new(UInt8Array::from_iter_values(ops))];
        let (schema, kept) = without_excluded(batch.rows.schema_ref(), table)?;
        let mut unchanged = Vec::new();
        for marks in &batch.unchanged {
            if let Ok(column) = kept.binary_search(&marks.column) {
                unchanged.push(column);
                added.push(Arc::new(BooleanArray::from(marks.rows.clone())));
            }
        }
        let facts = batch.facts.iter().map(|(name, _)| name.clone()).collect();
        added.extend(batch.facts.iter().map(|(_, values)| values.clone()));
        let mut fields = schema.fields().to_vec();
        fields.extend(added.iter().map(|column| Arc::new(Field::new("", column.data_type().clone(), true))));
        let columns = kept.iter().map(|&index| batch.rows.column(index).clone()).chain(added).collect();
        let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
        Ok(Change::Rows { data: self.write(&RecordBatch::try_new(Arc::new(schema), columns)?)?, unchanged, facts })
    }

    fn write(&mut self, rows: &RecordBatch) -> Result<Range<usize>> {
        let start = self.data.len();
        let mut writer = StreamWriter::try_new(&mut self.data, rows.schema_ref())?;
        writer.write(rows)?;
        writer.finish()?;
        Ok(start..self.data.len())
    }
}

/// Takes out the columns that no sink may have, and returns the indices of the others.
///
/// The names of the excluded columns stay in the schema's metadata, so that a lane can tell when one is renamed.
fn without_excluded(schema: &Schema, table: &JobTable) -> Result<(Schema, Vec<usize>)> {
    let shape = &table.spec.shape;
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    // A lane stops at an included column whose name has changed its case, and the user may then ask for the values.
    let has_changed_case = |name| shape.included_like(name).is_some_and(|listed| names().all(|other| other != listed));
    let kept = names().enumerate().filter(|&(_, name)| !table.withholds(name) || has_changed_case(name));
    let kept: Vec<_> = kept.map(|(index, _)| index).collect();
    let undecoded = LeftOut::of(schema).runs;
    let all_names = || names().chain(undecoded.keys().map(String::as_str));
    let mut left_out = shape.left_out_of(all_names());
    let is_watched = |name: &&str| table.targets.iter().any(|target| target.table.shape.watches(name));
    left_out.withheld = all_names().filter(|name| table.withholds(name)).map(String::from).collect();
    left_out.runs.extend(all_names().filter(is_watched).map(|name| (name.into(), vec![[0, u64::MAX]])));
    Ok((left_out.attach(schema.project(&kept)?), kept))
}

impl StoredStep {
    pub(super) fn decode(self, frame_data: &[u8]) -> Result<Step> {
        let offset = self.offset;
        let of_table = |change| Step::Table { offset, change };
        let blocked = |message: String, hint: Option<String>| {
            let error = Error::blocked(RecordId { split: split(), offset }, message);
            hint.into_iter().fold(error, Error::with_hint)
        };
        Ok(match self.change {
            Change::Rows { data, unchanged, facts } => {
                let batch = as_changes(&read(frame_data, data)?, &unchanged, facts);
                Step::Rows(batch.ok_or_else(|| Error::internal("a batch in the journal lacks its operations"))?)
            }
            Change::Defined { data } => {
                let schema = read(frame_data, data)?.schema();
                of_table(TableChange::Defined(TableDefinition { schema, native: Arc::new(()) }))
            }
            Change::Truncated => of_table(TableChange::Truncated),
            Change::ColumnRenamed { from, to } => of_table(TableChange::ColumnRenamed { from, to }),
            Change::ColumnDropped { name } => of_table(TableChange::ColumnDropped { name }),
            Change::Rewritten { cause, keeps_keys } => of_table(TableChange::Rewritten { cause, keeps_keys }),
            Change::Bad { cause } => Step::Bad { offset, cause },
            Change::Stop { message, hint } => Step::Stop { offset, error: blocked(message, hint) },
            Change::StopUnlessNew { message, hint } => Step::StopUnlessNew { offset, error: blocked(message, hint) },
        })
    }
}

fn read(frame_data: &[u8], place: Range<usize>) -> Result<RecordBatch> {
    let rows = StreamReader::try_new(frame_data.get(place).unwrap_or_default(), None)?.next().transpose()?;
    rows.ok_or_else(|| Error::internal("a step in the journal lacks its rows"))
}

fn as_changes(stored: &RecordBatch, unchanged: &[usize], fact_names: Vec<String>) -> Option<ChangeBatch> {
    let width = stored.num_columns().checked_sub(2 + unchanged.len() + fact_names.len())?;
    let [offsets, ops, masks @ ..] = &stored.columns()[width..] else { return None };
    let mut facts = Facts::default();
    fact_names.into_iter().zip(&masks[unchanged.len()..]).for_each(|(name, values)| facts.set(name, values.clone()));
    let ops = ops.as_primitive_opt::<UInt8Type>()?.values();
    let as_op = |code: &u8| match *code {
        UPSERT => Some(Op::Upsert),
        DELETE | MOVED => Some(Op::Delete),
        FORMER_KEY => Some(Op::FormerKey),
        _ => None,
    };
    let as_marks =
        |(&column, mask): (_, &ArrayRef)| Some(Unchanged { column, rows: mask.as_boolean_opt()?.values().clone() });
    Some(ChangeBatch {
        rows: stored.project(&Vec::from_iter(0..width)).ok()?,
        ops: ops.iter().map(as_op).collect::<Option<_>>()?,
        unchanged: unchanged.iter().zip(masks).map(as_marks).collect::<Option<_>>()?,
        moved: (0..ops.len()).filter(|&row| ops[row] == MOVED).collect(),
        new_keys: Default::default(),
        split: split(),
        offsets: offsets.as_primitive_opt::<UInt64Type>()?.values().clone(),
        facts,
    })
}

#[cfg(test)]
mod tests {
    use anabranch_api::TableSpec;
    use anabranch_api::types;
    use arrow_array::Int64Array;

    use super::*;

    fn stored_and_read(table: &TableSpec, steps: Vec<Step>) -> Vec<Step> {
        let table = &JobTable { spec: Arc::new(table.clone()), targets: Vec::new(), appeared_later: false };
        let mut encoder = Encoder { next_offset: 100, ..Encoder::default() };
        steps.into_iter().for_each(|step| encoder.push(table, step).unwrap());
        let stored: Vec<StoredStep> = serde_json::from_slice(&serde_json::to_vec(&encoder.steps).unwrap()).unwrap();
        stored.into_iter().map(|step| step.decode(&encoder.data).unwrap()).collect()
    }

    /// An update, a change of key, and a delete.
    fn changes(columns: &[&str], unchanged: &[usize], offsets: [u64; 5]) -> ChangeBatch {
        let column =
            |name: &&str| (name.to_string(), Arc::new(Int64Array::from(vec![name.len() as i64; 5])) as ArrayRef);
        let rows = RecordBatch::try_from_iter(columns.iter().map(column)).unwrap();
        let marks = |&column| Unchanged { column, rows: [false, true, false, false, false].into_iter().collect() };
        ChangeBatch {
            rows: rows.clone().with_schema(Arc::new(types::stated(Schema::clone(&rows.schema())))).unwrap(),
            ops: vec![Op::Upsert, Op::Upsert, Op::FormerKey, Op::Delete, Op::Delete],
            unchanged: unchanged.iter().map(marks).collect(),
            moved: vec![3],
            new_keys: Default::default(),
            split: split(),
            offsets: offsets.to_vec().into(),
            facts: Facts::default(),
        }
    }

    #[test]
    fn every_kind_of_step_reads_back_with_the_offsets_of_the_journal() {
        let steps = |rows: [u64; 5], offsets: [u64; 8]| {
            let batch = changes(&["id", "note"], &[1], rows);
            let definition = TableDefinition { schema: batch.rows.schema(), native: Arc::new(()) };
            let blocked = |offset| Error::blocked(RecordId { split: split(), offset }, "why");
            vec![
                Step::Rows(batch),
                Step::Table { offset: offsets[0], change: TableChange::Defined(definition) },
                Step::Table { offset: offsets[1], change: TableChange::Truncated },
                Step::Table {
                    offset: offsets[2],
                    change: TableChange::ColumnRenamed { from: "a".into(), to: "b".into() },
                },
                Step::Table { offset: offsets[3], change: TableChange::ColumnDropped { name: "b".into() } },
                Step::Bad { offset: offsets[4], cause: "cause".into() },
                Step::Stop { offset: offsets[5], error: blocked(offsets[5]).with_hint("way out") },
                Step::StopUnlessNew { offset: offsets[6], error: blocked(offsets[6]) },
                Step::Table {
                    offset: offsets[7],
                    change: TableChange::Rewritten { cause: "cause".into(), keeps_keys: true },
                },
            ]
        };
        let read = stored_and_read(&TableSpec::new("t", &["id"]), steps([7, 900, 900, 900, 3], [0; 8]));
        let expected = steps([100, 101, 101, 101, 102], [103, 104, 105, 106, 107, 108, 109, 110]);
        // The debug form of a buffer has its address.
        let text = |step: &Step| match step {
            Step::Rows(batch) => {
                let unchanged = batch.unchanged.iter().map(|marks| (marks.column, Vec::from_iter(&marks.rows)));
                format!("{:?}", (&batch.rows, &batch.ops, &batch.moved, &batch.offsets, Vec::from_iter(unchanged)))
            }
            other => format!("{other:?}"),
        };
        assert_eq!(Vec::from_iter(read.iter().map(text)), Vec::from_iter(expected.iter().map(text)));
    }

    #[test]
    fn of_an_excluded_column_only_the_name_is_stored() {
        let mut table = TableSpec::new("t", &["id"]);
        table.shape.exclude = vec!["card".into()];
        let read = stored_and_read(&table, vec![Step::Rows(changes(&["id", "card", "note"], &[1, 2], [0; 5]))]);
        let [Step::Rows(batch)] = &read[..] else { panic!("{read:?}") };
        assert_eq!(batch.rows.columns(), changes(&["id", "note"], &[], [0; 5]).rows.columns());
        assert_eq!(Vec::from_iter(batch.unchanged.iter().map(|marks| marks.column)), [1]);
        assert!(LeftOut::of(batch.rows.schema_ref()).had("card", 100));
    }
}
