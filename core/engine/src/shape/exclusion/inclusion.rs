//! Stops a table at a column that `include` leaves out only because its name has changed its letter case.

use std::collections::HashSet;

use anabranch_api::{ChangeBatch, Error, Op, Shape, Step, names::are_alike, types};
use arrow_array::Array;

#[derive(Default)]
pub(super) struct InclusionWatch {
    /// The left-out columns that a record has had beside the included one, which shows that they are two.
    apart: HashSet<String>,
}

impl InclusionWatch {
    /// The steps end with a stop before the first row that would lose a value in this way.
    pub(super) fn screen(&mut self, shape: &Shape, mut steps: Vec<Step>) -> Vec<Step> {
        if shape.includes().next().is_none() {
            return steps;
        }
        let stop = steps.iter().enumerate().find_map(|(index, step)| match step {
            Step::Rows(batch) => Some((index, self.first_loss(shape, batch)?)),
            _ => None,
        });
        if let Some((index, (offset, error))) = stop {
            let before = steps.drain(index..).next().and_then(|step| step.between(0, offset));
            steps.extend(before);
            steps.push(Step::Stop { offset, error });
        }
        steps
    }

    fn first_loss(&mut self, shape: &Shape, batch: &ChangeBatch) -> Option<(u64, Error)> {
        let schema = batch.rows.schema_ref();
        let left_out = super::left_out_of(schema, Some(batch), shape);
        let losses = left_out.runs.iter().filter_map(|(column, runs)| {
            let included = shape.included_like(column).filter(|_| !self.apart.contains(column))?;
            let is_in_run = |offset: u64| runs.iter().any(|&[first, last]| (first..=last).contains(&offset));
            let row = (0..batch.len()).find(|&row| batch.ops[row] == Op::Upsert && is_in_run(batch.offsets[row]))?;
            let has_both = schema.fields().iter().zip(batch.rows.columns()).any(|(field, values)| {
                let is_included = field.name() != column && are_alike(field.name(), column);
                is_included && (types::is_stated(schema) || values.is_valid(row))
            });
            if has_both {
                self.apart.insert(column.clone());
            }
            (!has_both).then_some((row, column, included))
        });
        let (row, column, included) = losses.min()?;
        let message = format!("`include` has `{included}`, but this record has `{}`", column.escape_debug());
        let hint = format!(
            "in the entry `{}` of `tables`: to replicate the values, add {column:?} to `include`; to keep them out, \
             add it to `exclude`",
            shape.entry
        );
        Some((batch.offsets[row], Error::blocked(batch.record(row), message).with_hint(hint)))
    }
}
