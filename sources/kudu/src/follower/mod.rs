//! Reads one table, window after window, and keeps the changes of its definition in their place among the rows.

mod outage;
mod pieces;
mod row_counts;
mod scanning;

use std::{sync::Arc, time::Duration};

use anabranch_api::{Cursor, Error, ErrorKind, Event, Result, Split, Step, TableChange, TableRead, TableSpec};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{Table, Timestamp};

use self::{outage::Outage, scanning::Outcome};
use crate::{
    checkpoint::{Checkpoint, Cursors, Layout, RowCounts, Window, all_tables, split_of},
    error::{RESYNC, from_kudu},
    rows::{Projection, table_change},
    shared_read::SharedRead,
};

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Follower {
    shared: Arc<SharedRead>,
    spec: Arc<TableSpec>,
    read: TableRead,
    /// Its stream is the table's whole name.
    split: Split,
    /// The end of the last event.
    cursor: Option<Cursor>,
    /// The table's definition is held back until the first rows. An event before them would make a read that fails
    /// each time look as if it worked.
    definition: Option<Step>,
    outage: Outage,
}

impl Follower {
    pub(crate) fn new(shared: &Arc<SharedRead>, spec: Arc<TableSpec>, read: TableRead) -> Self {
        let (split, cursor) =
            read.from.cursors.first_key_value().map(|(split, at)| (split.clone(), at.clone())).unzip();
        Self {
            shared: shared.clone(),
            split: split.unwrap_or_else(|| split_of(&spec.from)),
            cursor,
            spec,
            read,
            definition: None,
            outage: Outage::new(shared),
        }
    }

    /// Fails only at an outage of the masters or of every table. Any other error stops just this table.
    pub(crate) async fn run(mut self) -> Result<()> {
        match self.follow().await {
            Err(error) if *error.kind() != ErrorKind::Unavailable => {
                let cursor = self.cursor.clone().unwrap_or_default();
                self.send(vec![Step::Stop { offset: cursor.offset, error }], cursor, false, 1.0).await
            }
            outcome => outcome,
        }
    }

    async fn follow(&mut self) -> Result<()> {
        let mut checkpoint = self.cursor.as_ref().map(Checkpoint::decode).transpose()?;
        self.find_name().await?;
        loop {
            let (table, layout, window, end) = match checkpoint.take() {
                Some(Checkpoint { layout, window: Some(window), end }) => {
                    (self.open(Some(&layout)).await?, layout, window, end)
                }
                last => {
                    let Some(end) = self.next_end(last.as_ref().map(|last| last.end)).await? else { return Ok(()) };
                    // Opened after the end is fixed, so that no tablet or column with writes before it is missed.
                    let table = self.open(last.as_ref().map(|last| &last.layout)).await?;
                    let (layout, window) = self.begin_window(&table, last).await?;
                    (table, layout, window, end)
                }
            };
            checkpoint =
                Some(Checkpoint { layout: self.read_window(table, layout, window, end).await?, window: None, end });
        }
    }

    async fn find_name(&mut self) -> Result<()> {
        if self.cursor.is_some() && !self.spec.is_fed_by(&self.split.stream) {
            let was = &self.split.stream;
            let now = &self.spec.from;
            return Err(
                Error::failed(format!("it was filled from the Kudu table `{was}`, not `{now}`")).with_hint(RESYNC)
            );
        }
        if self.cursor.is_none() {
            let ambiguous =
                |[a, b]: [String; 2]| Error::failed(format!("both `{a}` and `{b}` match it; say which with `from`"));
            self.split = split_of(&self.shared.cluster.whole_name(&self.spec).await?.map_err(ambiguous)?);
        }
        Ok(())
    }

    /// Waits until the window after `start` may be read, and returns its end. Returns `None` at the end of a bounded
    /// read.
    async fn next_end(&self, start: Option<Timestamp>) -> Result<Option<Timestamp>> {
        let schedule = &self.shared.cluster.schedule;
        let Some(until) = &self.shared.until else {
            return schedule.next_end(self.read.id, start.unwrap_or_default()).await.map(Some);
        };
        let end = match until.cursors.get(&self.split) {
            Some(cursor) => Some(Checkpoint::decode(cursor)?.end),
            None => until.offset(&all_tables()).map(Timestamp),
        };
        let Some(end) = end.filter(|&end| Some(end) > start) else { return Ok(None) };
        // A mirror need not wait for the safety margin: it takes an earlier snapshot now, and a diff afterwards. Other
        // sinks wait, since they may be a load that takes each key only once.
        if start.is_none()
            && self.read.is_mirrored
            && let Some(earlier) = schedule.safe_time_before(end).await?
        {
            return Ok(Some(earlier));
        }
        schedule.wait_until_safe(end).await.map(|()| Some(end))
    }

    async fn open(&self, known: Option<&Layout>) -> Result<Table> {
        let name = &self.split.stream;
        let permit = self.shared.opening.acquire().await;
        let table = self.shared.cluster.client.open_table(name).await.map_err(|error| match error.kind() {
            kudu::ErrorKind::TableNotFound if known.is_some() => {
                Error::failed(format!("the Kudu table `{name}` has been dropped or renamed"))
            }
            _ => from_kudu(error),
        })?;
        drop(permit);
        if known.is_some_and(|layout| layout.table_id != table.id()) {
            let message = format!("the Kudu table `{name}` was dropped and created again, which no diff scan shows");
            let hint = format!("{RESYNC}; if its key or a column's type has changed, drop the sinks' tables first");
            return Err(Error::failed(message).with_hint(hint));
        }
        let key: Vec<_> = table.definition().key().iter().map(|column| column.name.as_str()).collect();
        let is_same = key.len() == self.spec.key.len() && self.spec.key.iter().all(|name| key.contains(&name.as_str()));
        // A mirror follows the renaming of a key column.
        if !(is_same || self.spec.key.is_empty() || (known.is_some() && self.read.is_mirrored)) {
            let key = key.join(", ");
            let wanted = self.spec.key.join(", ");
            return Err(Error::failed(format!(
                "the primary key of the Kudu table `{name}` is [{key}], not [{wanted}]"
            ))
            .with_hint("a delete carries only the primary key, so leave `key` out"));
        }
        Ok(table)
    }

    async fn begin_window(&self, table: &Table, last: Option<Checkpoint>) -> Result<(Layout, Window)> {
        let Some(Checkpoint { mut layout, end, .. }) = last else { return Ok((Layout::of(table), Window::default())) };
        let pending = self.shared.cluster.follow_ranges(&mut layout, table).await?;
        Ok((layout, Window { start: Some(end.0), pending, ..Window::default() }))
    }

    /// Returns the layout at the window's end.
    async fn read_window(
        &mut self,
        mut table: Table,
        mut layout: Layout,
        mut window: Window,
        end: Timestamp,
    ) -> Result<Layout> {
        let offset = end.0.saturating_sub(1);
        let mut outcome = None;
        let needs_counts = self.check_servers(&table, &mut layout, &window, end).await?;
        loop {
            let has_changed = self.follow_columns(&table, &mut layout, &mut window);
            let cursors = layout.cursors(end)?;
            match outcome {
                Some(Outcome::Complete) if !has_changed => {
                    // The scans have passed over tablets that are gone, which is right only if they were dropped.
                    self.shared.cluster.follow_ranges(&mut layout.clone(), &table).await?;
                    let steps = Vec::from_iter(self.definition.take());
                    let end = cursors.at(None)?;
                    self.cursor = Some(end.clone());
                    let event = Event::new(self.read.id, self.split.clone(), steps, end);
                    self.deliver(Event { is_barrier: true, ends_snapshot: true, ..event }, 1.0).await?;
                    return Ok(layout);
                }
                Some(Outcome::OtherColumns(error)) if !has_changed => return Err(from_kudu(error)),
                _ => {}
            }
            // The end and the pending changes are durable before a sink acts on them, and each change before the next.
            self.send_barrier(None, &cursors, &window).await?;
            while !window.pending.is_empty() {
                let change = table_change(window.pending.remove(0), &table, &self.spec);
                self.send_barrier(Some(Step::Table { offset, change }), &cursors, &window).await?;
            }
            let projection = Projection::new(&table, &self.spec, self.split.clone(), offset);
            self.definition = Some(Step::Table { offset, change: TableChange::Defined(projection.definition()) });
            outcome =
                match self.scan_and_count(&Arc::new(projection), &mut layout, &mut window, end, needs_counts).await {
                    Err(error) if *error.kind() == ErrorKind::Unavailable => {
                        self.outage.note(table.name(), &error)?;
                        self.report_outage(error).await?;
                        tokio::time::sleep(OUTAGE_PAUSE).await;
                        None
                    }
                    scanned => {
                        self.outage.end(table.name());
                        Some(scanned?)
                    }
                };
            // Scans name their columns, and succeed with a name that has passed to another column meanwhile.
            table = self.open(Some(&layout)).await?;
        }
    }

    /// Fails if the servers are known to lose changes. Returns whether [`RowCounts`] are needed to find that out.
    async fn check_servers(
        &mut self,
        table: &Table,
        layout: &mut Layout,
        window: &Window,
        end: Timestamp,
    ) -> Result<bool> {
        // A read up to a sink's position only serves a comparison, and has no position to guard.
        if self.shared.until.as_ref().is_some_and(|until| until.cursors.contains_key(&self.split)) {
            layout.row_counts.clear();
            return Ok(false);
        }
        let cluster = &self.shared.cluster;
        let checked = cluster.known_bugs.check(&cluster.client, table, layout, window.start.map(Timestamp)).await;
        // Correcting the servers' flags does not bring back what a sink has missed, so its position must record the risk.
        if layout.may_lack_deletes && self.cursor.is_some() {
            self.send_barrier(None, &layout.cursors(end)?, window).await?;
        }
        checked
    }

    async fn scan_and_count(
        &mut self,
        projection: &Arc<Projection>,
        layout: &mut Layout,
        window: &mut Window,
        end: Timestamp,
        needs_counts: bool,
    ) -> Result<Outcome> {
        let table = &projection.table;
        if needs_counts && layout.row_counts.iter().all(|counts| counts.at != end.0) {
            match RowCounts::take(&self.shared, table, end).await {
                Ok(counts) => layout.row_counts.push(counts),
                Err(error) => return self.interruption(error),
            }
            self.send_barrier(None, &layout.cursors(end)?, window).await?;
        }
        let outcome = self.scan(projection, layout, window, end).await?;
        if let (Outcome::Complete, Some(earlier)) =
            (&outcome, layout.row_counts.first().filter(|counts| counts.at != end.0))
        {
            match RowCounts::take(&self.shared, table, Timestamp(earlier.at)).await {
                Ok(later) => earlier.contradiction(&later, table).map_or(Ok(()), Err)?,
                Err(error) => return self.interruption(error),
            }
            layout.row_counts.remove(0);
        }
        Ok(outcome)
    }

    /// Returns whether anything has changed.
    fn follow_columns(&self, table: &Table, layout: &mut Layout, window: &mut Window) -> bool {
        let Some(changes) = layout.follow_columns(&table.definition().columns) else { return false };
        window.pending.extend(changes.steps);
        let sinks_follow = self.read.is_mirrored && self.spec.shape.is_identity() && self.spec.columns.is_empty();
        if changes.reuses_a_name || (changes.fills_a_column && !sinks_follow) {
            tracing::info!("Kudu table {}: its columns have changed, so all rows are read again", table.name());
            window.has_all_rows = true;
            window.begun = 0;
            window.pieces = Vec::new();
        }
        true
    }

    async fn send_barrier(&mut self, step: Option<Step>, cursors: &Cursors, window: &Window) -> Result<()> {
        let cursor = cursors.at(Some(window))?;
        if self.cursor.as_ref() == Some(&cursor) {
            return Ok(());
        }
        self.send(Vec::from_iter(step), cursor, true, 0.0).await
    }

    async fn send(&mut self, steps: Vec<Step>, end: Cursor, is_barrier: bool, done: f64) -> Result<()> {
        self.cursor = Some(end.clone());
        self.deliver(Event { is_barrier, ..Event::new(self.read.id, self.split.clone(), steps, end) }, done).await
    }

    async fn report_outage(&self, error: Error) -> Result<()> {
        let idle = Event::new(self.read.id, self.split.clone(), Vec::new(), self.cursor.clone().unwrap_or_default());
        self.deliver(Event { outage: Some(error), ..idle }, 0.0).await
    }

    async fn deliver(&self, event: Event, done: f64) -> Result<()> {
        self.shared.events.send((event, done)).await.map_err(|_| Error::unavailable("the read has ended"))
    }
}
