//! One read of the journal.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::RangeInclusive,
    sync::Arc,
};

use anabranch_api::{Error, Event, Hazard, Position, ReadRequest, Reader, Result, Step, TableId, TableRead};
use anabranch_storage::{Segment, SegmentStore};
use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::watch;

use super::{Journal, State, WriterState, frame, index::damaged, steps::split};

pub(super) struct JournalReader {
    store: Arc<dyn SegmentStore>,
    state: watch::Receiver<State>,
    /// The tables to deliver by their names, each with the offset from which it is wanted.
    tables: BTreeMap<String, (TableId, u64)>,
    /// The next record to read.
    offset: u64,
    until: u64,
    /// How much of which segment has been read.
    read: Option<Segment>,
    /// The writer's outage that the lanes have last heard of.
    outage: Option<Error>,
    ready: VecDeque<Event>,
}

impl JournalReader {
    pub(super) fn new(journal: &Journal, request: &ReadRequest) -> Self {
        let name = |table: TableId| &request.specs[table].name;
        let start = |table: &TableRead| table.from.offset(&split()).unwrap_or(0);
        let offset = {
            let index = &journal.state.borrow().index;
            let starts =
                request.tables.iter().map(|table| start(table).clamp(index.earliest(name(table.id)), index.end));
            starts.min().unwrap_or(index.end)
        };
        let mut reader = Self {
            store: journal.settings.store.clone(),
            state: journal.state.subscribe(),
            tables: request.tables.iter().map(|table| (name(table.id).clone(), (table.id, start(table)))).collect(),
            offset,
            until: request.until.as_ref().map_or(u64::MAX, |until| until.offset(&split()).unwrap_or(0)),
            read: None,
            outage: None,
            ready: VecDeque::new(),
        };
        reader.pass_over_deleted();
        reader
    }

    /// Goes on at the oldest segment. First it lets each lane check that it does not need what is gone.
    fn pass_over_deleted(&mut self) {
        let index = &self.state.borrow().index;
        self.offset = self.offset.max(index.first());
        for (name, &(table, _)) in &self.tables {
            let held = index.earliest(name)..=index.end;
            let check = TruncationCheck { id: index.manifest.id.clone(), since: index.since(name), held };
            self.ready.push_back(Event::of_hazard(table, split(), Arc::new(check)));
        }
    }

    /// Reads what is new in a segment, which must reach to the offset `end`.
    async fn read(&mut self, segment: Segment, end: u64) -> Result<()> {
        let start = self.read.filter(|read| read.first == segment.first).map_or(0, |read| read.bytes);
        let bytes = match self.store.read(segment.first, start..segment.bytes).await {
            Err(_) if self.offset < self.state.borrow().index.first() => return Ok(()),
            bytes => bytes?,
        };
        let path = self.store.path(segment.first);
        // What follows the frames is a torn end, provided that the next segment begins where they end.
        let (frames, torn) = frame::decode(&path, &bytes)?;
        let intact_bytes = segment.bytes - torn.len() as u64;
        let mut reached = if start == 0 { segment.first } else { self.offset };
        let mut steps = BTreeMap::<TableId, Vec<Step>>::new();
        let mut transaction_ends = Vec::new();
        let mut made_at_ms = None;
        for frame in frames {
            if frame.header.offsets.start != reached {
                return Err(damaged(&path, start));
            }
            reached = frame.header.offsets.end;
            if reached <= self.offset {
                continue;
            }
            made_at_ms = made_at_ms.or(frame.header.made_at_ms);
            transaction_ends.extend(frame.header.transaction_ends);
            transaction_ends.extend((!frame.header.is_within_transaction).then_some(reached));
            for step in frame.header.steps {
                if let Some(&(table, _)) = self.tables.get(&step.table).filter(|(_, start)| *start < reached) {
                    steps.entry(table).or_default().push(step.decode(frame.data)?);
                }
            }
        }
        if reached != end {
            return Err(damaged(&path, intact_bytes));
        }
        self.read = Some(Segment { bytes: intact_bytes, ..segment });
        let made_at = made_at_ms.and_then(|ms| Timestamp::from_millisecond(ms).ok());
        let end = end.min(self.until);
        // Lanes commit between events. If one large transaction followed another, no event might end where one does.
        let cut = transaction_ends.last().copied().filter(|&cut| self.offset < cut && cut < end);
        let common = Event { made_at, transaction_ends: Some(transaction_ends.into()), ..Event::default() };
        cut.into_iter().chain([end]).for_each(|end| self.deliver(&steps, end, &common));
        Ok(())
    }

    /// Moves on to `end`. A table without steps gets an event too, or its sinks would hold old segments back.
    fn deliver(&mut self, steps: &BTreeMap<TableId, Vec<Step>>, end: u64, common: &Event) {
        let index = &self.state.borrow().index;
        for (name, &(table, _)) in self.tables.iter().filter(|(name, _)| index.since(name) <= end) {
            let start = self.offset.max(index.since(name));
            let steps = steps.get(&table).into_iter().flatten().filter_map(|step| step.between(start, end)).collect();
            self.ready.push_back(Event { table, split: split(), steps, end: index.cursor(end), ..common.clone() });
        }
        self.offset = end;
    }

    /// Tells the lanes that the writer has met an outage, or has got over one.
    fn report(&mut self, outage: Option<Error>) {
        self.deliver(&BTreeMap::new(), self.offset, &Event { outage: outage.clone(), ..Event::default() });
        self.outage = outage;
    }
}

#[async_trait]
impl Reader for JournalReader {
    async fn next(&mut self) -> Result<Option<Event>> {
        while self.ready.is_empty() && self.offset < self.until {
            // All from one state, or a writer's last frame could be missed when it ends.
            let (first, segment, writer) = {
                let State { index, writer, .. } = &*self.state.borrow_and_update();
                (index.first(), index.segment_at(self.offset), writer.clone())
            };
            match (segment, writer) {
                _ if self.offset < first => self.pass_over_deleted(),
                (Some((segment, end)), _) => self.read(segment, end).await?,
                (None, WriterState::Elsewhere | WriterState::Idle | WriterState::Ended(Ok(()))) => break,
                (None, WriterState::Ended(Err(error))) => return Err(error),
                (None, WriterState::Retrying(error)) if self.outage.as_ref() != Some(&error) => {
                    self.report(Some(error));
                }
                (None, WriterState::Running) if self.outage.is_some() => self.report(None),
                (None, _) => self.state.changed().await.map_err(Error::internal)?,
            }
        }
        Ok(self.ready.pop_front())
    }
}

/// Finds the sinks of one table that need changes which the journal does not hold.
#[derive(Debug)]
struct TruncationCheck {
    id: String,
    /// Where a sink without a cursor starts.
    since: u64,
    held: RangeInclusive<u64>,
}

impl Hazard for TruncationCheck {
    fn is_repaired_by_snapshot(&self) -> bool {
        true
    }

    fn harm(&self, position: &Position) -> Option<Error> {
        let cursor = position.cursors.get(&split());
        let offset = cursor.map_or(self.since, |cursor| cursor.offset);
        let is_foreign = cursor.is_some_and(|cursor| cursor.resume.as_ref() != Some(&self.id));
        let cause = if is_foreign || offset > *self.held.end() {
            "the journal has been deleted or replaced since the sink last read it".to_owned()
        } else if offset < self.since {
            "the job has run without this table, so the journal lacks its changes from that time".to_owned()
        } else if offset < *self.held.start() {
            format!(
                "the sink needs the journal from offset {offset}, but it now begins at {}; it keeps changes only for \
                 the job's sinks, and only within `journal.max-size`",
                self.held.start()
            )
        } else {
            return None;
        };
        Some(Error::failed(cause).with_hint(
            "the source cannot send the missing changes again; `anabranch seek CONFIG --sink SINK --table TABLE --to \
             earliest` goes on without them, and their rows must then be written once more in the source",
        ))
    }
}
