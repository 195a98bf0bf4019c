//! Evaluates the expressions that have had to wait for a row's unchanged values.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{ChangeBatch, Error, Naming, Result, TableSpec, Writer, convert, names, types};
use arrow_array::{Array, ArrayRef, cast::AsArray};
use async_trait::async_trait;

use super::stage::{Stage, can_keep_unless};
use crate::{
    Target,
    complete::fill::{Fills, fill},
    shape::transform::{Evaluator, facts},
};

pub(super) struct LateValues {
    evaluators: Vec<Evaluator>,
    columns: StoredColumns,
}

/// Finds the source's columns in a batch that has the sink's names.
struct StoredColumns {
    table: Arc<TableSpec>,
    naming: Option<Naming>,
}

impl LateValues {
    pub(super) fn new(target: &Target) -> Self {
        let columns = StoredColumns { table: target.table.clone(), naming: target.sink.capabilities().naming };
        Self { evaluators: Evaluator::all_of(&target.transform), columns }
    }

    fn decide(&mut self, mut batch: ChangeBatch) -> Result<ChangeBatch> {
        let mut is_outside = Vec::from_iter((0..batch.len()).map(|row| batch.facts.holds(facts::OUTSIDE, row)));
        let mut failures = BTreeMap::new();
        let mut fills = Fills::new();
        for evaluator in &mut self.evaluators {
            let waits = facts::waiting_for(&evaluator.digest);
            let is_waiting =
                |&row: &usize| batch.facts.holds(&waits, row) && batch.facts.holds(facts::IS_UNDECIDED, row);
            let rows = Vec::from_iter((0..batch.len()).filter(is_waiting));
            let Some(&first) = rows.first() else { continue };
            let inputs = evaluator.expression.columns().iter().map(|name| self.columns.input(&batch, name));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let (values, mut failed) = evaluator.evaluate(&inputs, batch.len(), &batch.record(first))?;
            for row in rows {
                let passes = || values.as_boolean_opt().is_some_and(|it| it.is_valid(row) && it.value(row));
                match (failed.remove(&row), &evaluator.column) {
                    (Some(cause), _) => drop(failures.entry(row).or_insert(cause)),
                    (None, None) => is_outside[row] |= !passes(),
                    (None, Some(name)) => {
                        let column = self.columns.index_of(&batch, name).ok_or_else(|| missing(name))?;
                        fills.entry(column).or_default().insert(row, values.slice(row, 1));
                    }
                }
            }
        }
        if let Some((&row, cause)) = failures.iter().find(|(row, _)| !is_outside[**row]) {
            return Err(batch.refuse(row, &**cause));
        }
        let has_gaps = |row| match batch.facts.holds(facts::IS_UNDECIDED, row) {
            true => failures.contains_key(&row),
            false => batch.facts.holds(facts::HAS_GAPS, row),
        };
        let has_gaps = (0..batch.len()).map(has_gaps).collect();
        batch.facts.set_flags(facts::HAS_GAPS, has_gaps);
        batch.facts.set_flags(facts::OUTSIDE, is_outside.into());
        fill(&batch, &fills)
    }
}

impl StoredColumns {
    fn index_of(&self, batch: &ChangeBatch, source_name: &str) -> Option<usize> {
        let given = self.table.shape.sink_name(source_name)?;
        let fitted = self.naming.map_or(given.into(), |naming| (naming.fit)(given));
        let fields = batch.rows.schema_ref().fields();
        let position = |is_it: &dyn Fn(&str) -> bool| fields.iter().position(|field| is_it(field.name()));
        position(&|name| name == given).or_else(|| position(&|name| names::are_alike(name, &fitted)))
    }

    /// The completed column if the sink gets it as it is, and else the values that the source sent.
    fn input(&self, batch: &ChangeBatch, name: &String) -> Result<ArrayRef> {
        let sent = batch.facts.get(&facts::input(name)).ok_or_else(|| missing(name))?;
        let is_stored = !self.table.shape.hides(name) && !self.table.shape.retyped.contains(name);
        let Some(index) = self.index_of(batch, name).filter(|_| is_stored) else { return Ok(sent.clone()) };
        let logical = types::logical(batch.rows.schema_ref().field(index));
        convert(batch.rows.column(index), logical)
            .map_err(|misfit| batch.refuse(misfit.row, format!("column `{name}`: {}", misfit.cause)))
    }
}

fn missing(column: &str) -> Error {
    Error::internal(format!("an expression that has waited lacks `{column}`"))
}

#[async_trait]
impl Stage for LateValues {
    async fn write(&mut self, next: &mut dyn Writer, batch: ChangeBatch) -> Result<()> {
        let is_decided = batch.facts.get(facts::IS_UNDECIDED).is_none();
        next.write(if is_decided { batch } else { self.decide(batch)? }).await
    }

    async fn can_keep(&mut self, next: &mut dyn Writer, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        let own = rows.iter().map(|&row| batch.facts.holds(facts::IS_UNDECIDED, row).then_some(false));
        can_keep_unless(next, batch, rows, own.collect()).await
    }
}
