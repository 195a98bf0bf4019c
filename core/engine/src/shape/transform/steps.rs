//! Applies one sink's transform to the steps of a table.

use std::{fmt, ops::Range, sync::Arc};

use anabranch_api::{
    ChangeBatch, Error, Facts, KeyRange, LeftOut, MergeRule, Op, RecordId, Result, SourceKind, Split, Step,
    TableChange, TableDefinition, TableSpec, convert_declared, json_rows, names,
};
use anabranch_expr::Expression;
use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, cast::AsArray};
use arrow_schema::Schema;
use twox_hash::XxHash64;

use super::{
    Transform, WriteAs,
    evaluator::{Evaluator, Failures, Outcome, convert_each, spellings_of, without},
    facts,
    rows::{Column, as_deletes, is_large, with_columns},
};
use crate::{Job, OnDrop, Target};

pub(crate) struct Transformer {
    transform: Arc<Transform>,
    table: Arc<TableSpec>,
    evaluators: Vec<Evaluator>,
    /// A row that fails the filter becomes a delete, since an earlier version may have passed. Otherwise it is dropped.
    deletes: bool,
    /// The sink may need a delete's other values to find or rank its row.
    needs_hints: bool,
    /// The source holds whole tables. Its rows are never partial, and have no place of their own that a message can name.
    is_of_table: bool,
    applies_range_drops: bool,
    /// Whether the filter has kept any row out.
    pub(crate) has_filtered: bool,
}

/// What has been found out about the rows of a batch.
struct Verdicts {
    is_outside: Vec<bool>,
    is_undecided: Vec<bool>,
    failures: Failures,
    key_failures: Failures,
}

impl Transformer {
    pub(crate) fn new(job: &Job, target: &Target, rule: &MergeRule) -> Self {
        Self {
            transform: target.transform.clone(),
            table: target.table.clone(),
            evaluators: Evaluator::all_of(&target.transform),
            deletes: target.deletes_rows(rule),
            needs_hints: *rule != MergeRule::Last,
            is_of_table: matches!(job.source.capabilities().kind, SourceKind::Table { .. }),
            applies_range_drops: target.on_range_drop() == OnDrop::Apply,
            has_filtered: false,
        }
    }

    /// The steps, which have the source's names, end with a stop where an expression does not suit the columns.
    pub(crate) fn apply(&mut self, split: &Split, mut steps: Vec<Step>) -> Result<Vec<Step>> {
        if !self.transform.changes_rows() && self.transform.casts.is_empty() {
            for step in &mut steps {
                if let Step::Rows(batch) = step {
                    forget_left_out(batch)?;
                }
            }
            return Ok(steps);
        }
        let mut applied = Vec::with_capacity(steps.len());
        for step in steps {
            let outcome = match step {
                Step::Rows(batch) if batch.is_empty() => Ok(()),
                Step::Rows(batch) => self.apply_to_rows(batch, &mut applied),
                Step::Table { offset, change } => {
                    let change = self.apply_to_change(change, &RecordId { split: split.clone(), offset });
                    change.map(|change| applied.extend(change.map(|change| Step::Table { offset, change })))
                }
                other => {
                    applied.push(other);
                    Ok(())
                }
            };
            if let Err(error) = outcome {
                let Some(offset) = error.record().map(|record| record.offset) else { return Err(error) };
                applied.push(Step::Stop { offset, error });
                break;
            }
        }
        Ok(applied)
    }

    fn apply_to_change(&mut self, change: TableChange, at: &RecordId) -> Result<Option<TableChange>> {
        let shape = &self.table.shape;
        Ok(Some(match change {
            TableChange::Defined(TableDefinition { schema, native }) => {
                let no_rows = ChangeBatch::deleting(RecordBatch::new_empty(schema), at.split.clone(), at.offset);
                let native = if shape.changes_rows { Arc::new(()) } else { native };
                let (no_rows, _) = self.compute(no_rows, at)?;
                TableChange::Defined(TableDefinition { schema: no_rows.rows.schema(), native })
            }
            // The sink's column of that name is not the source's.
            TableChange::ColumnRenamed { from: name, .. } | TableChange::ColumnDropped { name }
                if shape.replaces(&name) =>
            {
                return Ok(None);
            }
            TableChange::RangeDropped(range) if self.has_computed_key() && self.applies_range_drops => {
                let message =
                    format!("the source has dropped the range {range}, whose rows a computed key does not tell");
                return Err(Error::blocked(at.clone(), message).with_hint("delete them with `anabranch run --resync`"));
            }
            TableChange::RangeDropped(range) if shape.changes_rows => TableChange::RangeDropped(Arc::new(Keys(range))),
            other => other,
        }))
    }

    fn has_computed_key(&self) -> bool {
        self.table.key.iter().any(|name| self.transform.computed.contains_key(name))
    }

    fn apply_to_rows(&mut self, batch: ChangeBatch, steps: &mut Vec<Step>) -> Result<()> {
        let source = batch.clone();
        let (mut batch, verdicts) = self.compute(batch, &source.record(0))?;
        let Verdicts { is_outside, is_undecided, mut failures, key_failures } = verdicts;
        self.has_filtered |= is_outside.contains(&true);
        let len = batch.len();
        let is_changelog = self.transform.write_as == WriteAs::Changelog;
        let may_be_partial_later = |row: usize| {
            (is_outside[row] || is_changelog)
                && !self.is_of_table
                && !source.facts.holds(Facts::STAYS_WHOLE, row)
                && is_large(&source, row)
        };
        let large = Vec::from_iter((0..len).map(may_be_partial_later));

        let mut stays = vec![true; len];
        let mut becomes_delete = vec![false; len];
        let mut has_gaps = is_undecided.clone();
        for row in (0..len).filter(|&row| is_outside[row]) {
            has_gaps[row] |= failures.remove(&row).is_some();
            let has_former_key = batch.ops.get(row + 1) == Some(&Op::FormerKey);
            // No earlier version can have been written under a key that cannot be computed.
            if !self.deletes || key_failures.contains_key(&row) {
                stays[row..=row + usize::from(has_former_key)].fill(false);
            } else {
                becomes_delete[row] = !large[row] && !has_former_key;
            }
        }
        failures.extend(key_failures.into_iter().filter(|(row, _)| stays[*row]));
        if self.has_computed_key() {
            self.spare_kept_keys(&batch, &mut stays)?;
            self.hide_new_keys(&mut batch);
        }
        let bad = Vec::from_iter(failures.into_iter().map(|(row, cause)| (batch.rows_with(row), row, cause)));

        let mut note = |name: &str, flags: Vec<bool>| {
            if flags.contains(&true) {
                batch.facts.set_flags(name, flags.into());
            }
        };
        note(facts::IS_UNDECIDED, (0..len).map(|row| is_undecided[row] && !is_outside[row]).collect());
        note(facts::OUTSIDE, (0..len).map(|row| is_outside[row] && !becomes_delete[row]).collect());
        note(facts::WAS_UPSERT, becomes_delete.clone());
        note(facts::HAS_GAPS, has_gaps);
        note(facts::IS_LARGE, large);
        let is_key = |column: &str| self.table.key.iter().any(|key| names::stands_for(column, key));
        let batch = as_deletes(batch, &becomes_delete, |column| self.needs_hints || is_key(column))?;

        let mut start = 0;
        for (rows, row, cause) in bad {
            if rows.start >= start {
                steps.extend(part_of(&batch, start..rows.start, &stays)?);
                steps.push(Step::Bad { offset: batch.offsets[row], cause: self.with_key(&batch, row, &cause) });
            }
            start = start.max(rows.end);
        }
        steps.extend(part_of(&batch, start..len, &stays)?);
        Ok(())
    }

    /// Gives the batch its computed columns and the sink's own types, and judges its rows.
    fn compute(&mut self, mut batch: ChangeBatch, at: &RecordId) -> Result<(ChangeBatch, Verdicts)> {
        let Self { transform, table, evaluators, deletes, .. } = self;
        let len = batch.len();
        let is_stored = |name: &str| !table.shape.hides(name) && !transform.casts.contains_key(name);
        let has_only_deletes = len > 0 && !batch.ops.contains(&Op::Upsert);
        let (failures, key_failures) = Default::default();
        let mut verdicts =
            Verdicts { is_outside: vec![false; len], is_undecided: vec![false; len], failures, key_failures };
        let mut columns = Vec::from_iter(Column::all_of(&batch).into_iter().map(Some));
        let mut new_facts = Vec::new();
        for evaluator in evaluators {
            let is_key = evaluator.column.as_ref().is_some_and(|name| table.key.contains(name));
            let replaced = evaluator.column.as_ref().map(|name| spellings_of(&batch, name)).unwrap_or_default();
            replaced.iter().for_each(|&index| columns[index] = None);
            let outcome = match evaluator.outcome(&batch, at, &transform.declared, &is_stored) {
                // The types of a delete's other columns may be guesses.
                Err(_) if has_only_deletes && !is_key => continue,
                outcome => outcome?,
            };
            if let Some(waiting) = &outcome.waiting {
                waiting.set_indices().for_each(|row| verdicts.is_undecided[row] = true);
                let flags: ArrayRef = Arc::new(BooleanArray::from(waiting.clone()));
                new_facts.push((facts::waiting_for(&evaluator.digest), flags));
                let inputs = evaluator.expression.columns().iter().zip(&outcome.inputs);
                new_facts.extend(inputs.map(|(name, input)| (facts::input(name), input.values.clone())));
            }
            let Some(name) = &evaluator.column else {
                verdicts.note_filter(&batch, outcome, *deletes);
                continue;
            };
            let column = verdicts.note_column(&batch, name, outcome, is_key)?;
            match replaced.first() {
                Some(&index) => columns[index] = column,
                None => columns.push(column),
            }
        }
        let mut columns = Vec::from_iter(columns.into_iter().flatten());
        for column in &mut columns {
            let name = column.field.name();
            let mut casts = transform.casts.iter().filter(|(listed, _)| names::stands_for(name, listed));
            let Some(to) = transform.casts.get(name).or_else(|| Some(casts.next()?.1)) else { continue };
            let (values, misfits) = convert_each(&column.values, &|values| convert_declared(values, to));
            let failures = misfits.into_iter().map(|it| (it.row, format!("column `{name}`: {}", it.cause).into()));
            verdicts.note_failures(&batch, failures.collect(), table.key.contains(name));
            *column = Column::new(name, values, column.unchanged.take());
        }
        new_facts.into_iter().for_each(|(name, values)| batch.facts.set(name, values));
        let mut batch = with_columns(batch, columns)?;
        forget_left_out(&mut batch)?;
        Ok((batch, verdicts))
    }

    /// Drops the delete of a former key that is the same as the new one once both are computed.
    fn spare_kept_keys(&self, batch: &ChangeBatch, stays: &mut [bool]) -> Result<()> {
        for row in (0..batch.len()).filter(|&row| batch.ops[row] == Op::Upsert && batch.changes_key(row)) {
            let delete = row + 1 + usize::from(batch.ops[row + 1] == Op::FormerKey);
            if batch.ops.get(delete) == Some(&Op::Delete) && batch.offsets[delete] == batch.offsets[row] {
                let keys = json_rows::keys(&batch.rows.slice(row, delete + 1 - row), &self.table.key)?;
                if keys.first() == keys.last() {
                    stays[row + 1..=delete].fill(false);
                }
            }
        }
        Ok(())
    }

    /// The source's keys may be masked, and the engine stores these only to compare them. So digests take their place,
    /// seeded with the key's expression, which may hold a secret.
    fn hide_new_keys(&self, batch: &mut ChangeBatch) {
        let expressions = self.table.key.iter().filter_map(|name| self.transform.computed.get(name));
        let seed = Vec::from_iter(expressions.flat_map(Expression::fingerprint));
        let digest = |key: &String| XxHash64::oneshot(0, &[&seed, key.as_bytes()].concat()).to_string();
        batch.new_keys = Arc::new(batch.new_keys.iter().map(|(&offset, key)| (offset, digest(key))).collect());
    }

    fn with_key(&self, batch: &ChangeBatch, row: usize, cause: &str) -> String {
        match json_rows::keys(&batch.rows.slice(row, 1), &self.table.key).as_deref() {
            Ok([key]) if self.is_of_table => format!("key {key}: {cause}"),
            _ => cause.to_owned(),
        }
    }
}

impl Verdicts {
    /// Where rows are not deleted by their keys, a delete is a change like any other, and is judged by its values.
    fn note_filter(&mut self, batch: &ChangeBatch, outcome: Outcome, deletes: bool) {
        let passes = outcome.values.as_boolean_opt();
        for row in 0..batch.len() {
            let is_judged = match batch.ops[row] {
                Op::Upsert => outcome.waiting.as_ref().is_none_or(|waiting| !waiting.value(row)),
                Op::Delete => !deletes && outcome.inputs.iter().all(|input| !input.values.data_type().is_null()),
                Op::FormerKey => false,
            };
            let passes = passes.is_some_and(|passes| passes.is_valid(row) && passes.value(row));
            self.is_outside[row] |= is_judged && !passes && !outcome.failures.contains_key(&row);
        }
        self.note_failures(batch, outcome.failures, false);
    }

    /// Returns `None` for a column whose type is not known yet. It is null so far, as one that is absent is.
    fn note_column(
        &mut self,
        batch: &ChangeBatch,
        name: &str,
        outcome: Outcome,
        is_key: bool,
    ) -> Result<Option<Column>> {
        let Outcome { mut values, mut failures, unchanged, waiting, inputs } = outcome;
        let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = nulls.filter(|_| is_key) {
            for row in (0..batch.len()).filter(|&row| nulls.is_null(row)) {
                failures.entry(row).or_insert_with(|| format!("`computed.{name}`: the key is null").into());
            }
        }
        self.note_failures(batch, failures, is_key);
        if !is_key && !inputs.is_empty() && batch.ops.iter().any(|&op| op != Op::Upsert) {
            // A delete that has only its key must not get a value from an expression such as `COALESCE`.
            let nulls = Vec::from_iter(inputs.iter().map(|input| input.values.logical_nulls()));
            let lacks_all = |row| nulls.iter().all(|nulls| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)));
            values =
                without(&values, (0..batch.len()).map(|row| batch.ops[row] != Op::Upsert && lacks_all(row)).collect())?;
        }
        let is_guess = values.data_type().is_null() || inputs.iter().any(|input| input.values.data_type().is_null());
        let is_empty = values.logical_null_count() == values.len() && unchanged.is_none() && waiting.is_none();
        Ok((is_key || !is_guess || !is_empty).then(|| Column::new(name, values, unchanged)))
    }

    /// Of a row that is no upsert, only the key counts.
    fn note_failures(&mut self, batch: &ChangeBatch, failures: Failures, is_key: bool) {
        for (row, cause) in failures {
            if is_key {
                self.key_failures.entry(row).or_insert(cause);
            } else if batch.ops[row] == Op::Upsert {
                self.failures.entry(row).or_insert(cause);
            }
        }
    }
}

/// The rows in `range` that stay, if there are any.
fn part_of(batch: &ChangeBatch, range: Range<usize>, stays: &[bool]) -> Result<Option<Step>> {
    let stays = &stays[range.clone()];
    let part = batch.slice(range.start, range.len());
    let part = if stays.contains(&false) { part.filter(stays)? } else { part };
    Ok((!part.is_empty()).then_some(Step::Rows(part)))
}

/// That note differs from batch to batch, so the stages after this one would take each for a new schema.
fn forget_left_out(batch: &mut ChangeBatch) -> Result<()> {
    if LeftOut::is_attached(batch.rows.schema_ref()) {
        let schema = LeftOut::detach(Schema::clone(batch.rows.schema_ref()));
        let options = arrow_array::RecordBatchOptions::new().with_row_count(Some(batch.len()));
        batch.rows = RecordBatch::try_new_with_options(Arc::new(schema), batch.rows.columns().to_vec(), &options)?;
    }
    Ok(())
}

/// A dropped range as its keys alone. A sink of the source's own system has no such range unless it is a mirror.
#[derive(Debug)]
struct Keys(Arc<dyn KeyRange>);

impl fmt::Display for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl KeyRange for Keys {
    fn contains(&self, key: &[ArrayRef]) -> Result<BooleanArray> {
        self.0.contains(key)
    }
}
