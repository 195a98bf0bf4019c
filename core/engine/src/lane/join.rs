//! Joins neighbouring batches. Each batch may cost a look-up in the sink, and in Hudi that reads whole files.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{ChangeBatch, Result, Step, Unchanged};
use arrow_array::{Array, new_null_array};
use arrow_schema::{FieldRef, Schema};
use arrow_select::concat::{concat, concat_batches};

/// `steps` are of one split.
pub(super) fn join_rows(steps: Vec<Step>) -> Result<Vec<Step>> {
    let mut joined = Vec::new();
    let mut run = Vec::<ChangeBatch>::new();
    for step in steps {
        if !matches!(&step, Step::Rows(batch) if fits(batch, &run)) {
            joined.extend(join(std::mem::take(&mut run))?);
        }
        match step {
            Step::Rows(batch) => run.push(batch),
            other => joined.push(other),
        }
    }
    joined.extend(join(run)?);
    Ok(joined)
}

/// Whether the batch has the columns of `run`, and its facts have the same types.
fn fits(batch: &ChangeBatch, run: &[ChangeBatch]) -> bool {
    let has_alike_facts = |other: &ChangeBatch| {
        let mut facts = batch.facts.iter();
        facts.all(|(name, ours)| other.facts.get(name).is_none_or(|theirs| theirs.data_type() == ours.data_type()))
    };
    run.first().is_none_or(|first| as_nullable(first) == as_nullable(batch)) && run.iter().all(has_alike_facts)
}

fn as_nullable(batch: &ChangeBatch) -> Schema {
    let schema = batch.rows.schema_ref();
    let nullable = |field: &FieldRef| field.as_ref().clone().with_nullable(true);
    Schema::new_with_metadata(Vec::from_iter(schema.fields().iter().map(nullable)), schema.metadata().clone())
}

fn join(mut run: Vec<ChangeBatch>) -> Result<Option<Step>> {
    let [first, _, ..] = &run[..] else { return Ok(run.pop().map(Step::Rows)) };
    let is_one_schema = run.iter().all(|batch| batch.rows.schema_ref() == first.rows.schema_ref());
    let schema = if is_one_schema { first.rows.schema() } else { Arc::new(as_nullable(first)) };
    let rows = concat_batches(&schema, run.iter().map(|batch| &batch.rows))?;
    let ops = run.iter().flat_map(|batch| batch.ops.iter().copied()).collect();
    let offsets = run.iter().flat_map(|batch| batch.offsets.iter().copied()).collect();
    let mut joined = ChangeBatch::new(rows, ops, first.split.clone(), offsets);

    let mut start = 0;
    for batch in &run {
        joined.moved.extend(batch.moved.iter().map(|row| start + row));
        start += batch.len();
    }
    for column in BTreeSet::from_iter(run.iter().flat_map(|batch| &batch.unchanged).map(|marks| marks.column)) {
        let rows = run.iter().flat_map(|batch| {
            let marks = batch.unchanged.iter().find(|marks| marks.column == column);
            (0..batch.len()).map(move |row| marks.is_some_and(|marks| marks.rows.value(row)))
        });
        joined.unchanged.push(Unchanged { column, rows: rows.collect() });
    }
    for (name, example) in BTreeMap::from_iter(run.iter().flat_map(|batch| batch.facts.iter())) {
        let unknown = |batch: &ChangeBatch| new_null_array(example.data_type(), batch.len());
        let parts = Vec::from_iter(run.iter().map(|it| it.facts.get(name).cloned().unwrap_or_else(|| unknown(it))));
        joined.facts.set(name, concat(&Vec::from_iter(parts.iter().map(|part| part as &dyn Array)))?);
    }
    Ok(Some(Step::Rows(joined)))
}
