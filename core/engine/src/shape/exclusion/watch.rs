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
    doubt::{self, Doubt, Reason},
    inclusion::InclusionWatch,
    likeness::{Reach, may_mean},
};

pub(crate) struct ExclusionWatch {
    table: Arc<TableSpec>,
    seen: SeenColumns,
    /// The columns that have been judged under the present config, and may pass.
    cleared: HashSet<String>,
    /// The split that last had each excluded column. Another may lack it because it is still at an older schema.
    shown_by: HashMap<String, Split>,
    /// The splits follow one another, as files do.
    is_one_sequence: bool,
    inclusion: InclusionWatch,
}

/// Records that share a schema, or a table's definition.
struct Sight<'a> {
    split: &'a Split,
    schema: &'a Schema,
    left_out: LeftOut,
    first_offset: u64,
    /// `None` if the schema is stated, so that each record has every column. Otherwise only values show a column.
    rows: Option<&'a ChangeBatch>,
    /// Deletes may have only the key.
    has_whole_rows: bool,
}

/// The columns that begin with one record.
#[derive(Default)]
struct Arrivals<'a> {
    left_out: Vec<&'a str>,
    passing: Vec<&'a str>,
}

/// The offset to stop at, and why.
type Verdict = Result<(), (u64, Vec<Doubt>)>;

impl<'a> Sight<'a> {
    fn of_rows(batch: &'a ChangeBatch) -> Self {
        let schema = batch.rows.schema_ref();
        Self {
            split: &batch.split,
            schema,
            left_out: LeftOut::of(schema),
            first_offset: batch.offsets[0],
            rows: (!types::is_stated(schema)).then_some(batch),
            has_whole_rows: batch.ops.contains(&Op::Upsert),
        }
    }

    fn of_definition(split: &'a Split, offset: u64, schema: &'a Schema) -> Self {
        Self { split, schema, left_out: LeftOut::of(schema), first_offset: offset, rows: None, has_whole_rows: true }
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
        table: &Arc<TableSpec>,
        position: &Position,
        stored: Option<&SchemaRef>,
        is_one_sequence: bool,
    ) -> Self {
        let shape = &table.shape;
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
        Self { table: table.clone(), seen, cleared: HashSet::new(), shown_by, is_one_sequence, inclusion }
    }

    fn shape(&self) -> &Shape {
        &self.table.shape
    }

    /// Puts the columns that have been seen into the position, so that they are committed with it.
    pub(crate) fn save_in(&self, position: &mut Position) {
        if position.notes.seen_columns != self.seen {
            position.notes.seen_columns.clone_from(&self.seen);
        }
    }

    /// The steps of an event, under the source's names. They end with a stop before a column that is in doubt.
    pub(crate) fn screen(&mut self, split: &Split, steps: Vec<Step>) -> Result<Vec<Step>> {
        let steps = self.inclusion.screen(&self.table.shape, steps);
        if self.shape().exclude.is_empty() {
            return Ok(steps);
        }
        let mut screened = Vec::with_capacity(steps.len());
        for step in steps {
            let verdict = match &step {
                // The shape stops at these rows, for a cause that is certain.
                Step::Rows(batch) if self.shape().name_taken_twice(batch.rows.schema_ref()).is_some() => Ok(()),
                Step::Rows(batch) if !batch.is_empty() => self.meet(&Sight::of_rows(batch)),
                Step::Table { offset, change } => self.meet_change(split, *offset, change),
                _ => Ok(()),
            };
            let Err((offset, doubts)) = verdict else {
                screened.push(step);
                continue;
            };
            if let Some(Step::Rows(before)) = step.between(0, offset) {
                screened.push(Step::Rows(self.without_new_columns(before)?));
            }
            let (message, hint) = doubt::explain(&doubts, self.shape());
            let error = Error::blocked(RecordId { split: split.clone(), offset }, message).with_hint(hint);
            screened.push(Step::Stop { offset, error });
            break;
        }
        Ok(screened)
    }

    /// What the next record would meet if it had the columns that earlier ones had.
    pub(crate) fn check_known_columns(&self) -> Result<()> {
        let passing = self.seen.that_are(Seen::Passed).filter(|column| self.shape().sink_name(column).is_some());
        let doubts: Vec<_> = passing.filter_map(|column| self.doubt_of_name(column, &LeftOut::default())).collect();
        if doubts.is_empty() {
            return Ok(());
        }
        let (message, hint) = doubt::explain(&doubts, self.shape());
        Err(Error::failed(message).with_hint(hint))
    }

    /// What a dead letter may keep of a record. In a table that leaves out columns, those are the others, as JSON.
    pub(crate) fn for_dead_letter(&self, originals: &dyn Originals, offset: u64) -> Option<Original> {
        let shape = self.shape();
        if !shape.leaves_out_columns() {
            return originals.get(offset);
        }
        // A column that only bad records have had was never judged, and may be an excluded one.
        let is_harmless = |column: &str| {
            shape.exclude.is_empty()
                || shape.is_named_to_pass(column)
                || (!self.seen.is_new(column) && self.doubt_of_name(column, &LeftOut::default()).is_none())
        };
        let value = originals.columns(offset, &|column| shape.sink_name(column).is_some() && is_harmless(column))?;
        Some(Original { key: None, value: Some(value) })
    }

    /// An inferred schema also has the columns that later records bring, and the sink must not create those.
    fn without_new_columns(&self, batch: ChangeBatch) -> Result<ChangeBatch> {
        let fields = batch.rows.schema_ref().fields().iter().cloned().enumerate();
        let kept = fields.filter(|(_, field)| !self.seen.is_new(field.name()));
        let kept = kept.collect();
        shape::select(batch, kept)
    }

    fn meet_change(&mut self, split: &Split, offset: u64, change: &TableChange) -> Verdict {
        let table = self.table.clone();
        let shape = &table.shape;
        match change {
            TableChange::Defined(definition) => self.meet(&Sight::of_definition(split, offset, &definition.schema))?,
            TableChange::ColumnRenamed { from, to } if shape.excludes(from) => {
                if shape.sink_name(to).is_some() && !shape.is_named_to_pass(to) {
                    return Err((offset, vec![Doubt { column: to.clone(), reason: Reason::Replaces(from.clone()) }]));
                }
                self.seen.note(from, Seen::Gone);
            }
            TableChange::ColumnRenamed { to, .. } if shape.sink_name(to).is_some() => self.seen.note(to, Seen::Passed),
            TableChange::ColumnDropped { name } if shape.excludes(name) => self.seen.note(name, Seen::Gone),
            _ => {}
        }
        Ok(())
    }

    fn meet(&mut self, sight: &Sight<'_>) -> Verdict {
        for (offset, Arrivals { left_out, passing }) in self.arrivals(sight) {
            let is_answer = |column: &&str| self.seen.is_new(column) && self.shape().is_named_to_pass(column);
            let has_answer = left_out.iter().any(|column| self.seen.is_new(column)) || passing.iter().any(is_answer);
            for column in left_out {
                self.seen.note(column, Seen::LeftOut);
            }
            let doubts: Vec<_> = passing.iter().filter_map(|column| self.doubt(column, sight)).collect();
            if !doubts.is_empty() {
                return Err((offset, doubts));
            }
            for column in passing {
                self.seen.note(column, Seen::Passed);
                self.cleared.insert(column.to_owned());
            }
            // The config names the columns that came as an excluded one went, so later ones are not suspected of it.
            if has_answer && sight.has_whole_rows {
                self.give_up(|column| !sight.left_out.had(column, offset));
            }
        }
        if sight.has_whole_rows {
            self.follow_drops(sight);
            self.seen.end_presumptions();
        }
        Ok(())
    }

    /// By offset: the excluded columns, and the others that have not been judged yet.
    fn arrivals<'a>(&self, sight: &'a Sight<'_>) -> BTreeMap<u64, Arrivals<'a>> {
        let mut arrivals = BTreeMap::<_, Arrivals<'_>>::new();
        for (column, runs) in sight.left_out.runs.iter().filter(|(column, _)| self.shape().excludes(column)) {
            for [first, _] in runs {
                arrivals.entry(sight.first_offset.max(*first)).or_default().left_out.push(column);
            }
        }
        for column in sight.schema.fields().iter().map(|field| field.name()) {
            if !self.cleared.contains(column)
                && self.shape().sink_name(column).is_some()
                && let Some(offset) = sight.showing(column).next()
            {
                arrivals.entry(offset).or_default().passing.push(column);
            }
        }
        arrivals
    }

    /// A stated schema that lacks an excluded column and brings no other shows a drop.
    fn follow_drops(&mut self, sight: &Sight<'_>) {
        if sight.rows.is_some() {
            return;
        }
        let mut shown_by = std::mem::take(&mut self.shown_by);
        let is_one_sequence = self.is_one_sequence;
        self.give_up(|column| {
            !sight.left_out.runs.contains_key(column) && (is_one_sequence || shown_by.get(column) == Some(sight.split))
        });
        shown_by.extend(sight.left_out.runs.keys().map(|column| (column.clone(), sight.split.clone())));
        self.shown_by = shown_by;
    }

    fn give_up(&mut self, is_gone: impl Fn(&str) -> bool) {
        let gone: Vec<_> =
            self.seen.that_are(Seen::LeftOut).filter(|column| is_gone(column)).map(String::from).collect();
        gone.iter().for_each(|column| self.seen.note(column, Seen::Gone));
    }

    fn doubt(&self, column: &str, sight: &Sight<'_>) -> Option<Doubt> {
        let shape = self.shape();
        let by_name = self.doubt_of_name(column, &sight.left_out);
        if by_name.is_some() || !self.seen.is_new(column) || shape.is_named_to_pass(column) {
            return by_name;
        }
        let is_missing = |excluded: &&str| shape.excludes(excluded) && !sight.has_both(excluded, column);
        let matches_nothing = |item: &&str| {
            let mut left_out = sight.left_out.runs.keys();
            shape.exclude.iter().any(|listed| listed == item) && !left_out.any(|other| matches_pattern(item, other))
        };
        let missing = self.seen.that_are(Seen::LeftOut).find(is_missing);
        let missing = missing.or_else(|| self.seen.that_are(Seen::Presumed).find(matches_nothing))?;
        Some(Doubt { column: column.to_owned(), reason: Reason::MayReplace(missing.to_owned()) })
    }

    /// `column` is one that the config lets pass.
    fn doubt_of_name(&self, column: &str, left_out: &LeftOut) -> Option<Doubt> {
        let shape = self.shape();
        if shape.is_named_to_pass(column) {
            return None;
        }
        if shape.exclude.iter().any(|item| matches_pattern(item, column)) {
            return Some(Doubt { column: column.to_owned(), reason: Reason::IsKey });
        }
        let known = || {
            let earlier =
                [Seen::LeftOut, Seen::Gone, Seen::Passed].into_iter().flat_map(|seen| self.seen.that_are(seen));
            earlier.chain(left_out.runs.keys().map(String::as_str))
        };
        let reach = if shape.entry.contains('*') { Reach::Narrow } else { Reach::Wide };
        let means_it = |item: &&String| match known().any(|other| matches_pattern(item, other)) {
            true => may_mean(item, column, Reach::Spelling),
            // The item may also have been written with the sinks' name.
            false => [Some(column), shape.sink_name(column)].iter().flatten().any(|name| may_mean(item, name, reach)),
        };
        let item = shape.exclude.iter().find(means_it)?;
        Some(Doubt { column: column.to_owned(), reason: Reason::Resembles(item.clone()) })
    }
}
