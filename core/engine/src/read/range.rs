//! Reads one table between two positions, as its sinks would see it, for work outside a run.

use std::collections::VecDeque;

use anabranch_api::{MergeRule, Position, ReadRequest, Reader, RecordId, Result, Split, Step, TableRead};
use arrow_schema::SchemaRef;

use super::{
    order::{Cause, Item, OrderNeeds, OrderedReader, came_in_order},
    phases::{open_read, reads_snapshot},
};
use crate::{
    Job, LaneId,
    shape::{ColumnNames, ExclusionWatch, transform::Transformer},
};

pub(crate) struct RangeReader<'a> {
    job: &'a Job,
    rule: MergeRule,
    reader: OrderedReader,
    exclusions: ExclusionWatch,
    transformer: Transformer,
    names: ColumnNames,
    /// The read's offsets do not say which records are wanted. Those of a snapshot's rows never do.
    takes_all: bool,
    reached: Position,
    until: Position,
    ready: VecDeque<(Split, Step)>,
    last_split: Option<Split>,
    /// Two splits that came in another order than the one in which the sink had them.
    reordered: Option<[Split; 2]>,
    /// A record whose place among those of other splits is not known.
    unplaced: Option<RecordId>,
}

impl<'a> RangeReader<'a> {
    /// `schema` is that of the sink's table. A record that cannot be decoded comes as a [`Step::Bad`].
    pub(crate) async fn open(
        job: &'a Job,
        lane: LaneId,
        from: Position,
        until: &Position,
        schema: Option<&SchemaRef>,
    ) -> Result<Self> {
        let known_schema = schema.map(|schema| job.target(lane).table.shape.in_source(schema));
        let request = ReadRequest {
            tables: vec![TableRead { known_schema, ..TableRead::new(lane.table, from.clone()) }],
            specs: job.specs(),
            until: Some(until.clone()),
            memory_bytes: job.memory_limit_bytes / 4,
            sets_aside: true,
        };
        let takes_all = reads_snapshot(&*job.source, &from);
        let range = Self::all_of(open_read(&job.source, request).await?, job, lane, until, schema).await?;
        Ok(Self { takes_all, reached: from, ..range })
    }

    /// Takes all that `reader` gives, for a sink at `position`.
    pub(crate) async fn all_of(
        reader: Box<dyn Reader>,
        job: &'a Job,
        lane: LaneId,
        position: &Position,
        schema: Option<&SchemaRef>,
    ) -> Result<Self> {
        let table = &job.tables[lane.table];
        let target = &table.targets[lane.sink];
        let rule = target.merge_rule().await?;
        let needs = OrderNeeds::new(&table.spec, [&rule].into_iter());
        let reader = OrderedReader::new(reader, [(lane.table, needs)].into(), job.memory_limit_bytes / 4);
        Ok(Self {
            job,
            transformer: Transformer::new(job, target, &rule),
            rule,
            reader,
            exclusions: ExclusionWatch::new(
                &target.table,
                position,
                schema,
                job.source.capabilities().keys_cross_splits,
            ),
            names: ColumnNames::new(target.sink.capabilities().naming, &target.table, schema),
            takes_all: true,
            reached: position.clone(),
            until: position.clone(),
            ready: VecDeque::new(),
            last_split: None,
            reordered: None,
            unplaced: None,
        })
    }

    /// Returns the next step with its split. A [`Step::Stop`] becomes an error.
    pub(crate) async fn next(&mut self) -> Result<Option<(Split, Step)>> {
        while self.ready.is_empty() {
            let event = match self.reader.next().await? {
                Some(Item::Event(event, _)) => event,
                Some(Item::Late(late)) => {
                    let matters = match late.cause {
                        Cause::Suspicion => false,
                        Cause::Tie(_) => self.rule == MergeRule::Last,
                        _ => true,
                    };
                    self.unplaced = self.unplaced.take().or(matters.then_some(late.record));
                    continue;
                }
                None => break,
            };
            if let Some(hazard) = &event.hazard {
                hazard.harm(&self.reached).map_or(Ok(()), Err)?;
                continue;
            }
            // A log's read may begin early and end late.
            let [from, until] = match self.takes_all {
                true => [0, u64::MAX],
                false => [&self.reached, &self.until].map(|position| position.offset(&event.split).unwrap_or(0)),
            };
            let steps = event.steps.iter().filter_map(|step| step.between(from, until)).collect();
            let steps = self.exclusions.screen(&event.split, steps)?;
            let steps = self.names.apply(self.transformer.apply(&event.split, steps)?)?;
            self.ready.extend(steps.into_iter().map(|step| (event.split.clone(), step)));
            if !self.ready.is_empty()
                && self.job.source.capabilities().keys_cross_splits
                && let Some(last) = self.last_split.replace(event.split.clone())
                && last != event.split
                && !came_in_order(&self.until, &last, &event.split)
            {
                self.reordered = Some([last, event.split.clone()]);
            }
            self.reached.advance(&event.split, &event.end);
            if event.ends_snapshot && self.reached.end_snapshot() {
                self.takes_all = false;
            }
        }
        match self.ready.pop_front() {
            Some((_, Step::Stop { error, .. })) => Err(self.job.located(error)),
            step => Ok(step),
        }
    }

    /// Once the read has ended, says why it may differ from what the sink was given, if it may.
    pub(crate) fn flaw(&self) -> Option<String> {
        let mut splits = self.until.cursors.iter();
        let unreached = splits.find(|(split, cursor)| self.reached.offset(split).unwrap_or(0) < cursor.offset);
        let lost =
            unreached.map(|(split, _)| format!("the source no longer holds all that was read from {}", split.stream));
        let unplaced =
            |record| format!("{} has no known order with the other partitions", self.job.source.locate(record));
        lost.or(self.unplaced.as_ref().map(unplaced)).or_else(|| {
            let [first, second] = self.reordered.as_ref()?;
            Some(format!("{} and {} were not loaded in the order of their names", first.stream, second.stream))
        })
    }
}
