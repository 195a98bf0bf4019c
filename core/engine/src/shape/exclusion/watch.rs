//! Follows the columns of one table's records, and stops before one that may be excluded.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use anabranch_api::{
    ChangeBatch, Error, LeftOut, Op, Original, Originals, Position, RecordId, Result, Seen, SeenColumns, Shape, Split,
    Step, TableChange, TableSpec, shape, types,
};
use anabranch_config_schema::matches_pattern;
use arrow_array::Array;
use arrow_schema::{Schema, SchemaRef};

use super::{
    inclusion::InclusionWatch,
    left_out_of,
    likeness::{Tolerance, may_mean},
    suspect::{self, Reason, Suspect},
};

pub(crate) struct ExclusionWatch {
    shape: Arc<Shape>,
    pub(crate) seen: SeenColumns,
    /// The columns that have been judged under the present config, and may pass.
    cleared: HashSet<String>,
    /// The split that last had each excluded column. Another may lack it because it is still at an older schema.
    shown_by: HashMap<String, Split>,
    /// The splits follow one another, as files do.
    is_one_sequence: bool,
    inclusion: InclusionWatch,
}

/// Records that share a schema, or a table's definition.
struct Records<'a> {
    split: &'a Split,
    schema: &'a Schema,
    left_out: LeftOut,
    first_offset: u64,
    /// `None` if the source states the schema, so that each record has every column. Under an inferred schema, a record
    /// has only the columns in which it has a value.
    rows: Option<&'a ChangeBatch>,
    /// It is false for deletes alone, which may have only the key.
    has_whole_rows: bool,
}

/// The columns that first appear in one record.
#[derive(Default)]
struct Arrivals<'a> {
    left_out: Vec<&'a str>,
    passing: Vec<&'a str>,
}

/// The offset to stop at, and why.
type Verdict = Result<(), (u64, Vec<Suspect>)>;

impl<'a> Records<'a> {
    fn of_rows(batch: &'a ChangeBatch, shape: &Shape) -> Self {
        let schema = batch.rows.schema_ref();
        Self {
            split: &batch.split,
            schema,
            left_out: left_out_of(schema, Some(batch), shape),
            first_offset: batch.offsets[0],
            rows: (!types::is_stated(schema)).then_some(batch),
            has_whole_rows: batch.ops.contains(&Op::Upsert),
        }
    }

    fn of_definition(split: &'a Split, offset: u64, schema: &'a Schema, shape: &Shape) -> Self {
        let left_out = left_out_of(schema, None, shape);
        Self { split, schema, left_out, first_offset: offset, rows: None, has_whole_rows: true }
    }

    /// The offsets of the records that show `column`.
    fn showing(&self, column: &str) -> impl Iterator<Item = u64> {
        let values = self.rows.and_then(|batch| Some((batch, batch.rows.column_by_name(column)?)));
        let with_value = values.into_iter().flat_map(|(batch, values)| {
            (0..batch.len()).filter(|&row| values.is_valid(row)).map(|row| batch.offsets[row])
        });
        with_value.chain(self.rows.is_none().then_some(self.first_offset))
    }

    /// Whether the table had both columns at once, which shows that they are two.
    fn has_both(&self, excluded: &str, column: &str) -> bool {
        self.showing(column).any(|offset| self.left_out.had(excluded, offset))
    }
}

impl ExclusionWatch {
    /// Goes on from a sink's `position`. `stored` are that sink's columns.
    pub(crate) fn new(
        table: &TableSpec,
        position: &Position,
        stored: Option<&SchemaRef>,
        is_one_sequence: bool,
    ) -> Self {
        let mut shape = table.shape.before_expressions();
        let left_out = position.notes.seen_columns.that_are(Seen::LeftOut);
        let replaced =
            Vec::from_iter(left_out.filter(|column| is_replaced_unwatched(&shape, column)).map(String::from));
        shape.exclude.extend(replaced);
        let mut seen = SeenColumns::default();
        if !shape.exclude.is_empty() {
            seen.clone_from(&position.notes.seen_columns);
            if let Some(stored) = stored.filter(|_| seen.is_empty() && !position.is_unset()) {
                shape.exclude.iter().for_each(|item| seen.note(item, Seen::Presumed));
                shape.in_source(stored).fields().iter().for_each(|field| seen.note(field.name(), Seen::Passed));
            }
        }
        let mut shown_by = HashMap::new();
        if let [only] = Vec::from_iter(position.cursors.keys())[..] {
            shown_by.extend(seen.that_are(Seen::LeftOut).map(|column| (column.to_owned(), only.clone())));
        }
        let inclusion = InclusionWatch::default();
        Self { shape: Arc::new(shape), seen, cleared: HashSet::new(), shown_by, is_one_sequence, inclusion }
    }

    fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Checks the steps of an event, which have the source's names, and ends them with a stop before a suspect column.
    pub(crate) fn screen(&mut self, split: &Split, steps: Vec<Step>) -> Result<Vec<Step>> {
        self.watch_replaced_columns(&steps);
        let steps = self.inclusion.screen(&self.shape, steps);
        if self.shape().exclude.is_empty() {
            return Ok(steps);
        }
        let mut screened = Vec::with_capacity(steps.len());
        for step in steps {
            let verdict = match &step {
                // These rows have two columns of one name. That stops the table later, with a more exact message.
                Step::Rows(batch) if self.shape().name_taken_twice(batch.rows.schema_ref()).is_some() => Ok(()),
                Step::Rows(batch) if !batch.is_empty() => self.check(&Records::of_rows(batch, &self.shape)),
                Step::Table { offset, change } => self.check_change(split, *offset, change),
                _ => Ok(()),
            };
            let Err((offset, suspects)) = verdict else {
                screened.push(step);
                continue;
            };
            if let Some(Step::Rows(before)) = step.between(0, offset) {
                screened.push(Step::Rows(self.without_new_columns(before)?));
            }
            let (message, hint) = suspect::explain(&suspects, self.shape());
            let error = Error::blocked(RecordId { split: split.clone(), offset }, message).with_hint(hint);
            screened.push(Step::Stop { offset, error });
            break;
        }
        Ok(screened)
    }

    /// A computed column that does not read its own name is known to replace one only once the source shows that.
    fn watch_replaced_columns(&mut self, steps: &[Step]) {
        if self.shape.computed.is_empty() {
            return;
        }
        let schemas = steps.iter().filter_map(|step| match step {
            Step::Rows(batch) => Some(batch.rows.schema_ref()),
            Step::Table { change: TableChange::Defined(definition), .. } => Some(&definition.schema),
            _ => None,
        });
        for field in schemas.flat_map(|schema| schema.fields()) {
            if is_replaced_unwatched(&self.shape, field.name()) {
                Arc::make_mut(&mut self.shape).exclude.push(field.name().clone());
            }
        }
    }

    /// Fails if the next record would stop the table even if it had only the columns that earlier ones had.
    pub(crate) fn check_known_columns(&self) -> Result<()> {
        let passing = self.seen.that_are(Seen::Passed).filter(|column| self.shape().sink_name(column).is_some());
        let suspects: Vec<_> = passing.filter_map(|column| self.suspect_by_name(column, &LeftOut::default())).collect();
        if suspects.is_empty() {
            return Ok(());
        }
        let (message, hint) = suspect::explain(&suspects, self.shape());
        Err(Error::failed(message).with_hint(hint))
    }

    /// Returns what a dead letter may keep of a record. If the table leaves out columns, that is the others, as JSON.
    pub(crate) fn for_dead_letter(&self, originals: &dyn Originals, offset: u64) -> Option<Original> {
        let shape = self.shape();
        if !shape.leaves_out_columns() {
            return originals.get(offset);
        }
        // A column that only bad records have had was never judged, and may be an excluded one.
        let is_harmless = |column: &str| {
            shape.exclude.is_empty()
                || shape.is_named_to_pass(column)
                || (!self.seen.is_new(column) && self.suspect_by_name(column, &LeftOut::default()).is_none())
        };
        let value = originals.columns(offset, &|column| !shape.hides(column) && is_harmless(column))?;
        Some(Original { key: None, value: Some(value) })
    }

    /// An inferred schema also has the columns that later records bring, and the sink must not create those.
    fn without_new_columns(&self, batch: ChangeBatch) -> Result<ChangeBatch> {
        let fields = batch.rows.schema_ref().fields().iter().cloned().enumerate();
        let kept =
            fields.filter(|(_, field)| !self.seen.is_new(field.name()) || self.shape.inputs.contains(field.name()));
        let kept = kept.collect();
        shape::select(batch, kept)
    }

    fn check_change(&mut self, split: &Split, offset: u64, change: &TableChange) -> Verdict {
        let shape = self.shape.clone();
        match change {
            TableChange::Defined(definition) => {
                self.check(&Records::of_definition(split, offset, &definition.schema, &shape))?
            }
            TableChange::ColumnRenamed { from, to } if shape.excludes(from) => {
                if shape.sink_name(to).is_some() && !shape.is_named_to_pass(to) {
                    return Err((offset, vec![Suspect { column: to.clone(), reason: Reason::Replaces(from.clone()) }]));
                }
                self.seen.note(from, Seen::Gone);
            }
            TableChange::ColumnRenamed { to, .. } if shape.sink_name(to).is_some() => self.seen.note(to, Seen::Passed),
            TableChange::ColumnDropped { name } if shape.excludes(name) => self.seen.note(name, Seen::Gone),
            _ => {}
        }
        Ok(())
    }

    fn check(&mut self, records: &Records<'_>) -> Verdict {
        for (offset, Arrivals { left_out, passing }) in self.arrivals(records) {
            let is_answer = |column: &&str| self.seen.is_new(column) && self.shape().is_named_to_pass(column);
            let has_answer = left_out.iter().any(|column| self.seen.is_new(column)) || passing.iter().any(is_answer);
            for column in left_out {
                self.seen.note(column, Seen::LeftOut);
            }
            let suspects: Vec<_> = passing.iter().filter_map(|column| self.suspect(column, records)).collect();
            if !suspects.is_empty() {
                return Err((offset, suspects));
            }
            for column in passing {
                self.seen.note(column, Seen::Passed);
                self.cleared.insert(column.to_owned());
            }
            // The config names the column that appeared when an excluded one vanished. That settles the case, so later
            // columns are not suspected of replacing the excluded one.
            if has_answer && records.has_whole_rows {
                self.mark_gone(|column| !records.left_out.had(column, offset));
            }
        }
        if records.has_whole_rows {
            self.follow_drops(records);
            self.seen.end_presumptions();
        }
        Ok(())
    }

    /// By offset: the excluded columns, and the others that have not been judged yet.
    fn arrivals<'a>(&self, records: &'a Records<'_>) -> BTreeMap<u64, Arrivals<'a>> {
        let mut arrivals = BTreeMap::<_, Arrivals<'_>>::new();
        for (column, runs) in records.left_out.runs.iter().filter(|(column, _)| self.shape().excludes(column)) {
            for [first, _] in runs {
                arrivals.entry(records.first_offset.max(*first)).or_default().left_out.push(column);
            }
        }
        for column in records.schema.fields().iter().map(|field| field.name()) {
            if !self.cleared.contains(column)
                && self.shape().sink_name(column).is_some()
                && let Some(offset) = records.showing(column).next()
            {
                arrivals.entry(offset).or_default().passing.push(column);
            }
        }
        arrivals
    }

    /// Counts an excluded column as dropped if a stated schema lacks it and has no new column in its place.
    fn follow_drops(&mut self, records: &Records<'_>) {
        if records.rows.is_some() {
            return;
        }
        let mut shown_by = std::mem::take(&mut self.shown_by);
        let is_one_sequence = self.is_one_sequence;
        self.mark_gone(|column| {
            !records.left_out.runs.contains_key(column)
                && (is_one_sequence || shown_by.get(column) == Some(records.split))
        });
        shown_by.extend(records.left_out.runs.keys().map(|column| (column.clone(), records.split.clone())));
        self.shown_by = shown_by;
    }

    fn mark_gone(&mut self, is_gone: impl Fn(&str) -> bool) {
        let gone: Vec<_> =
            self.seen.that_are(Seen::LeftOut).filter(|column| is_gone(column)).map(String::from).collect();
        gone.iter().for_each(|column| self.seen.note(column, Seen::Gone));
    }

    fn suspect(&self, column: &str, records: &Records<'_>) -> Option<Suspect> {
        let shape = self.shape();
        let by_name = self.suspect_by_name(column, &records.left_out);
        if by_name.is_some() || !self.seen.is_new(column) || shape.is_named_to_pass(column) {
            return by_name;
        }
        let is_missing = |excluded: &&str| shape.excludes(excluded) && !records.has_both(excluded, column);
        let matches_nothing = |item: &&str| {
            let mut left_out = records.left_out.runs.keys();
            shape.exclude.iter().any(|listed| listed == item) && !left_out.any(|other| matches_pattern(item, other))
        };
        let missing = self.seen.that_are(Seen::LeftOut).find(is_missing);
        let missing = missing.or_else(|| self.seen.that_are(Seen::Presumed).find(matches_nothing))?;
        Some(Suspect { column: column.to_owned(), reason: Reason::MayReplace(missing.to_owned()) })
    }

    /// `column` is one that the config lets pass.
    fn suspect_by_name(&self, column: &str, left_out: &LeftOut) -> Option<Suspect> {
        let shape = self.shape();
        if shape.is_named_to_pass(column) {
            return None;
        }
        if shape.exclude.iter().any(|item| matches_pattern(item, column)) {
            return Some(Suspect { column: column.to_owned(), reason: Reason::IsKey });
        }
        let known = || {
            let earlier =
                [Seen::LeftOut, Seen::Gone, Seen::Passed].into_iter().flat_map(|seen| self.seen.that_are(seen));
            earlier.chain(left_out.runs.keys().map(String::as_str))
        };
        let tolerance = if shape.entry.contains('*') { Tolerance::Narrow } else { Tolerance::Wide };
        let means_it = |item: &&String| match known().any(|other| matches_pattern(item, other)) {
            true => may_mean(item, column, Tolerance::Spelling),
            // The item may also have been written with the sinks' name.
            false => {
                [Some(column), shape.sink_name(column)].iter().flatten().any(|name| may_mean(item, name, tolerance))
            }
        };
        let item = shape.exclude.iter().find(means_it)?;
        Some(Suspect { column: column.to_owned(), reason: Reason::Resembles(item.clone()) })
    }
}

fn is_replaced_unwatched(shape: &Shape, column: &str) -> bool {
    shape.computed.iter().any(|name| name == column) && !shape.exclude.iter().any(|item| item == column)
}
