//! Evaluates one expression over the rows of a batch, some of which may leave its columns out.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{ChangeBatch, Error, LeftOut, Misfit, Op, RecordId, Result, convert, names, nearest, types};
use anabranch_expr::{Bound, Expression, Fault, TimeZone};
use arrow_array::{Array, ArrayRef, BooleanArray, cast::AsArray, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use arrow_select::nullif::nullif;

use super::{Transform, digest, facts};
use crate::shape::names::either;

/// Why rows have no value, by their index.
pub(crate) type Failures = BTreeMap<usize, Arc<str>>;

pub(crate) struct Evaluator {
    pub(crate) expression: Expression,
    pub(crate) digest: String,
    /// The column that it computes, or `None` for a filter.
    pub(crate) column: Option<String>,
    zone: TimeZone,
    /// The expression for the types of the last batch.
    bound: Option<(Vec<DataType>, Bound)>,
    /// The columns that earlier rows have had. Without a schema, a record may omit one that is null.
    seen: Vec<bool>,
}

/// One column that an expression reads.
pub(crate) struct Input {
    pub(crate) values: ArrayRef,
    left_out: Option<BooleanBuffer>,
}

pub(crate) struct Outcome {
    /// Null in each row that is listed below.
    pub(crate) values: ArrayRef,
    pub(crate) failures: Failures,
    /// The rows that leave out all that the expression reads, so that its value is unchanged too.
    pub(crate) unchanged: Option<BooleanBuffer>,
    /// The rows whose value can be computed once they are completed.
    pub(crate) waiting: Option<BooleanBuffer>,
    /// Empty if the results were computed before the journal.
    pub(crate) inputs: Vec<Input>,
}

/// Fails unless a filter's result has a type that can be true.
pub fn type_in_condition(data_type: &DataType) -> Result<(), String> {
    match data_type {
        DataType::Boolean | DataType::Null => Ok(()),
        other => Err(format!("it gives {}, and not true or false", types::name(other))),
    }
}

impl Evaluator {
    /// One for each filter, and then one for each computed column.
    pub(crate) fn all_of(transform: &Transform) -> Vec<Self> {
        let filters = transform.filters.iter().map(|expression| (None, expression));
        let computed = transform.computed.iter().map(|(name, expression)| (Some(name.clone()), expression));
        let new = |(column, expression): (_, &Expression)| Self {
            digest: digest(expression),
            seen: vec![false; expression.columns().len()],
            expression: expression.clone(),
            column,
            zone: transform.zone.clone(),
            bound: None,
        };
        filters.chain(computed).map(new).collect()
    }

    /// The setting, as messages name it.
    fn setting(&self) -> String {
        self.column.as_ref().map_or_else(|| "`filter`".into(), |name| format!("`computed.{name}`"))
    }

    /// `is_stored` says whether a source column reaches the sink as it is, so that an unchanged value can be found there.
    pub(crate) fn outcome(
        &mut self,
        batch: &ChangeBatch,
        at: &RecordId,
        declared: &BTreeMap<String, DataType>,
        is_stored: &dyn Fn(&str) -> bool,
    ) -> Result<Outcome> {
        if let Some(outcome) = self.precomputed(batch) {
            return Ok(outcome);
        }
        let mut failures = Failures::new();
        let inputs = self.inputs(batch, at, declared, &mut failures)?;
        let arrays = Vec::from_iter(inputs.iter().map(|input| input.values.clone()));
        let (values, of_expression) = self.evaluate(&arrays, batch.len(), at)?;
        failures.extend(of_expression);
        let mut outcome = Outcome { values, failures, unchanged: None, waiting: None, inputs };
        if outcome.inputs.iter().any(|input| input.left_out.is_some()) {
            self.sort_out_partial_rows(batch, is_stored, &mut outcome)?;
        }
        Ok(outcome)
    }

    /// `inputs` has an array for each of the expression's columns. `at` is blamed if their types do not suit it.
    pub(crate) fn evaluate(&mut self, inputs: &[ArrayRef], rows: usize, at: &RecordId) -> Result<(ArrayRef, Failures)> {
        let types = Vec::from_iter(inputs.iter().map(|input| input.data_type().clone()));
        let bound = match self.bound.take().filter(|(known, _)| *known == types) {
            Some((_, bound)) => bound,
            None => self.bind(&types, at)?,
        };
        let evaluated = bound.evaluate(inputs, rows);
        self.bound = Some((types, bound));
        let evaluated = evaluated?;
        let explain = |cause| Arc::from(format!("{}: {cause}", self.setting()));
        let failures = evaluated.failures.into_iter().map(|failure| (failure.row, explain(failure.cause)));
        Ok((evaluated.values, failures.collect()))
    }

    fn bind(&self, types: &[DataType], at: &RecordId) -> Result<Bound> {
        let stop = |message, hint: Option<String>| {
            let hint = hint.unwrap_or_else(|| "`anabranch validate --connect` points at the place".into());
            Error::blocked(at.clone(), format!("{}: {message}", self.setting())).with_hint(hint)
        };
        let bound =
            self.expression.bind(types, &self.zone).map_err(|Fault { message, hint, .. }| stop(message, hint))?;
        if self.column.is_none() {
            type_in_condition(bound.data_type()).map_err(|message| stop(message, None))?;
        }
        Ok(bound)
    }

    fn inputs(
        &mut self,
        batch: &ChangeBatch,
        at: &RecordId,
        declared: &BTreeMap<String, DataType>,
        failures: &mut Failures,
    ) -> Result<Vec<Input>> {
        let schema = batch.rows.schema_ref();
        let mut inputs = Vec::new();
        for (index, name) in self.expression.columns().iter().enumerate() {
            if let Some(input) = find_input(batch, name, failures) {
                self.seen[index] = true;
                inputs.push(input);
                continue;
            }
            let left_out = LeftOut::of(schema);
            if left_out.withheld.iter().any(|column| names::stands_for(column, name)) {
                return Err(self.lacks_withheld_column(at, name));
            }
            let is_null_so_far = || left_out.runs.keys().any(|column| names::stands_for(column, name));
            self.seen[index] = (self.seen[index] && names::is_inferred(schema)) || is_null_so_far();
            // A delete may have only the key.
            if !self.seen[index] && !declared.contains_key(name) && batch.ops.contains(&Op::Upsert) {
                return Err(self.lacks_column(batch, at, name));
            }
            let values = new_null_array(declared.get(name).unwrap_or(&DataType::Null), batch.len());
            inputs.push(Input { values, left_out: None });
        }
        Ok(inputs)
    }

    fn lacks_withheld_column(&self, at: &RecordId, name: &str) -> Error {
        let message = format!("{} reads `{name}`, which the journal has not stored, as no sink got it", self.setting());
        Error::blocked(at.clone(), message)
            .with_hint("run with the former settings until the sink has caught up, and change them then")
    }

    fn lacks_column(&self, batch: &ChangeBatch, at: &RecordId, name: &str) -> Error {
        let columns = batch.rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let meant = nearest(name, columns).map(|meant| format!("did you mean `{meant}`? ")).unwrap_or_default();
        Error::blocked(at.clone(), format!("{} reads `{name}`, which the record lacks", self.setting())).with_hint(
            format!("{meant}To read it as null where it is missing, give it a type in the table's `columns`"),
        )
    }

    /// Decides what becomes of each row that leaves out one of the inputs.
    fn sort_out_partial_rows(
        &self,
        batch: &ChangeBatch,
        is_stored: &dyn Fn(&str) -> bool,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let columns = self.expression.columns();
        let stored = Vec::from_iter(columns.iter().map(|name| is_stored(name)));
        // An expression that may wait in one row must not be unchanged in the next, which would take over the gap.
        let can_be_unchanged = self.column.is_some() && (columns.len() == 1 || !stored.contains(&true));
        let mut unchanged = vec![false; batch.len()];
        let mut waiting = vec![false; batch.len()];
        let mut is_partial = vec![false; batch.len()];
        for row in (0..batch.len()).filter(|&row| batch.ops[row] == Op::Upsert) {
            let is_left_out = |&input: &usize| outcome.inputs[input].left_out.as_ref().is_some_and(|it| it.value(row));
            let left_out = Vec::from_iter((0..columns.len()).filter(is_left_out));
            if left_out.is_empty() {
                continue;
            }
            is_partial[row] = true;
            outcome.failures.remove(&row);
            match left_out.iter().find(|&&input| !stored[input]) {
                _ if can_be_unchanged && left_out.len() == columns.len() => unchanged[row] = true,
                None => waiting[row] = true,
                Some(&input) => drop(outcome.failures.insert(row, self.needs_hidden_value(&columns[input]))),
            }
        }
        outcome.values = without(&outcome.values, is_partial)?;
        outcome.unchanged = unchanged.contains(&true).then(|| unchanged.into());
        outcome.waiting = waiting.contains(&true).then(|| waiting.into());
        Ok(())
    }

    fn needs_hidden_value(&self, column: &str) -> Arc<str> {
        Arc::from(format!(
            "{} reads `{column}`, which the change leaves out as unchanged and whose value it cannot get; give the \
             source's table `REPLICA IDENTITY FULL`, set this record aside with `on-bad-record: dead-letter`, and have \
             the connector send its row again; if the job reads the database itself, run with `--resync` instead",
            self.setting()
        ))
    }

    fn precomputed(&self, batch: &ChangeBatch) -> Option<Outcome> {
        let values = batch.facts.get(&facts::results_of(&self.digest))?.clone();
        let causes = batch.facts.get(&facts::causes_of(&self.digest))?.as_string_opt::<i32>()?;
        let failures = causes.iter().enumerate().filter_map(|(row, cause)| Some((row, Arc::<str>::from(cause?))));
        let unchanged: BooleanBuffer = causes.iter().map(|cause| cause == Some("")).collect();
        Some(Outcome {
            values,
            failures: failures.filter(|(_, cause)| !cause.is_empty()).collect(),
            unchanged: (unchanged.count_set_bits() > 0).then_some(unchanged),
            waiting: None,
            inputs: Vec::new(),
        })
    }
}

/// The indexes of the columns that hold what a config calls `name`. An inferred schema may have several spellings of it.
pub(super) fn spellings_of(batch: &ChangeBatch, name: &str) -> Vec<usize> {
    let schema = batch.rows.schema_ref();
    let exact = schema.fields().find(name).map(|(index, _)| index);
    if exact.is_some() && !names::is_inferred(schema) {
        return Vec::from_iter(exact);
    }
    let is_other = |&index: &usize| Some(index) != exact && names::stands_for(schema.field(index).name(), name);
    // A record with both shows that they are two columns.
    let is_apart = |&index: &usize| {
        let both = |exact, row| [exact, index].iter().all(|&column| batch.rows.column(column).is_valid(row));
        exact.is_some_and(|exact| (0..batch.len()).any(|row| both(exact, row)))
    };
    exact.into_iter().chain((0..schema.fields().len()).filter(is_other).filter(|index| !is_apart(index))).collect()
}

fn find_input(batch: &ChangeBatch, name: &str, failures: &mut Failures) -> Option<Input> {
    let columns = spellings_of(batch, name);
    let mut arrays = columns.iter().map(|&index| {
        let logical = types::logical(batch.rows.schema_ref().field(index));
        let (values, misfits) = convert_each(batch.rows.column(index), &|values| convert(values, logical));
        let cause = || Arc::from(format!("column `{name}`: the string is not UTF-8, as an expression needs"));
        failures.extend(misfits.iter().map(|misfit| (misfit.row, cause())));
        values
    });
    let first = arrays.next()?;
    let values = arrays.fold(first, |first, second| either(&first, &second).unwrap_or(first));
    let marks = batch.unchanged.iter().filter(|marks| columns.contains(&marks.column));
    let left_out = marks.map(|marks| marks.rows.clone()).reduce(|first, second| &first | &second);
    Some(Input { values, left_out })
}

/// Converts the values that fit, and returns the others, which become null.
pub(super) fn convert_each(
    values: &ArrayRef,
    convert: &dyn Fn(&ArrayRef) -> Result<ArrayRef, Misfit>,
) -> (ArrayRef, Vec<Misfit>) {
    let mut rest = values.clone();
    let mut misfits = Vec::new();
    loop {
        let misfit = match convert(&rest) {
            Ok(converted) => return (converted, misfits),
            Err(misfit) => misfit,
        };
        // A misfit that names no value is one of the whole column.
        let names_a_value = misfit.row < rest.len() && rest.is_valid(misfit.row);
        let is_bad = |row: usize| if names_a_value { row == misfit.row } else { rest.is_valid(row) };
        let bad = Vec::from_iter((0..rest.len()).map(is_bad));
        misfits.extend((0..bad.len()).filter(|&row| bad[row]).map(|row| Misfit { row, cause: misfit.cause.clone() }));
        match without(&rest, bad) {
            Ok(fewer) if fewer.null_count() > rest.null_count() => rest = fewer,
            _ => return (new_null_array(&DataType::Null, rest.len()), misfits),
        }
    }
}

/// The values with a null in each of the `dropped` rows.
pub(super) fn without(values: &ArrayRef, dropped: Vec<bool>) -> Result<ArrayRef> {
    if values.data_type().is_null() {
        return Ok(values.clone());
    }
    Ok(nullif(values, &BooleanArray::from(dropped))?)
}
