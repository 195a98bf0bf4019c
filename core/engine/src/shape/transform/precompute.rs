//! Evaluates expressions before the journal, where they read a column that no sink gets and so the journal must not have.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Error, Result};
use arrow_array::StringArray;

use super::{Evaluator, facts};
use crate::JobTable;

impl JobTable {
    /// Whether no sink gets this source column's own values.
    pub(crate) fn withholds(&self, column: &str) -> bool {
        let shape = &self.spec.shape;
        match shape.in_sinks.is_empty() {
            true => shape.hides(column),
            false => self.targets.iter().all(|target| target.table.shape.hides(column)),
        }
    }
}

/// Adds the results of the expressions that read a withheld column to the batch's facts.
///
/// It fails if one does not suit the columns. The source then keeps its records until the config is corrected.
pub(crate) fn add_results(batch: &mut ChangeBatch, table: &JobTable) -> Result<()> {
    for target in &table.targets {
        for mut evaluator in Evaluator::all_of(&target.transform) {
            let name = facts::results_of(&evaluator.digest);
            let is_needed = evaluator.expression.columns().iter().any(|column| table.withholds(column));
            if !is_needed || batch.facts.get(&name).is_some() {
                continue;
            }
            let outcome = evaluator.outcome(batch, &batch.record(0), &target.transform.declared, &|_| false);
            let outcome = outcome.map_err(|error| {
                let failure = Error::failed(format!("table {}: {}", table.spec.name, error.message()));
                error.hint().into_iter().fold(failure, Error::with_hint)
            })?;
            let cause = |row| match outcome.failures.get(&row) {
                Some(cause) => Some(&**cause),
                None => outcome.unchanged.as_ref().filter(|unchanged| unchanged.value(row)).map(|_| ""),
            };
            let causes: StringArray = (0..batch.len()).map(cause).collect();
            batch.facts.set(facts::causes_of(&evaluator.digest), Arc::new(causes));
            batch.facts.set(name, outcome.values);
        }
    }
    Ok(())
}
