//! Runs the scans of one window side by side, and hands on each batch with the cursor that follows it.

use std::{collections::HashMap, sync::Arc};

use anabranch_api::{ChangeBatch, Error, Result, Step};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{ErrorKind, Scan, Scanner, Timestamp};
use bytes::Bytes;
use tokio::{sync::OwnedSemaphorePermit, task::JoinSet};

use super::{
    Follower,
    pieces::{PieceId, Pieces},
};
use crate::{
    checkpoint::{Key, Layout, Piece, Window},
    error::{RESYNC, from_kudu},
    rows::Projection,
};

pub(crate) enum Outcome {
    Complete,
    /// The table no longer has the columns that were asked for.
    OtherColumns(kudu::Error),
}

/// A piece that is being read.
struct Running {
    id: PieceId,
    scanner: Scanner,
    /// Shared with its last batch, which may still be waiting for the sinks.
    permit: Arc<OwnedSemaphorePermit>,
}

/// The rows and their last key.
type Fetched = kudu::Result<Option<(Result<ChangeBatch>, Bytes)>>;

impl Running {
    async fn fetch(mut self, projection: Arc<Projection>) -> (Self, Fetched) {
        let convert = |batch: kudu::Batch| (projection.changes(&batch), batch.last_key);
        let fetched = self.scanner.next().await.map(|batch| batch.map(convert));
        (self, fetched)
    }
}

/// The scans of a window: each tablet of its layout, once for the diff and once for the snapshot.
struct Plan<'a> {
    projection: &'a Projection,
    /// The index of each of the layout's tablets in the opened table, or `None` if it has been dropped.
    tablets: Vec<Option<usize>>,
    starts: Vec<Option<Timestamp>>,
    end: Timestamp,
}

impl<'a> Plan<'a> {
    fn new(projection: &'a Projection, layout: &Layout, window: &Window, end: Timestamp) -> Self {
        let present: HashMap<_, _> = projection.table.tablets().iter().map(|tablet| &tablet.id).zip(0..).collect();
        let tablets = layout.ranges.iter().flat_map(|range| &range.tablets).map(|id| present.get(id).copied());
        let mut starts = vec![window.start.map(Timestamp)];
        starts.extend((window.has_all_rows && window.start.is_some()).then_some(None));
        Self { projection, tablets: tablets.collect(), starts, end }
    }

    fn tablet(&self, scan: usize) -> Option<usize> {
        self.tablets[scan.checked_rem(self.tablets.len())?]
    }

    fn scan(&self, piece: Piece) -> Option<Scan> {
        let bytes = |key: Option<Key>| key.map(|key| key.0);
        let mut scan = Scan::new(self.tablet(piece.scan)?, self.projection.columns.clone(), self.end);
        scan.since = *self.starts.get(piece.scan / self.tablets.len())?;
        scan.start = bytes(piece.start);
        scan.stop = bytes(piece.stop);
        scan.after = bytes(piece.after);
        Some(scan)
    }
}

impl Follower {
    /// A tablet that has gone meanwhile is passed over. If it was dropped, the next window drops its range.
    pub(crate) async fn scan(
        &mut self,
        projection: &Arc<Projection>,
        layout: &Layout,
        window: &mut Window,
        end: Timestamp,
    ) -> Result<Outcome> {
        let shared = self.shared.clone();
        let cursors = layout.cursors(end)?;
        let plan = Plan::new(projection, layout, window, end);
        let mut pieces = Pieces::new(window, plan.tablets.len() * plan.starts.len());
        let mut tasks = JoinSet::new();
        loop {
            let has_waiting = pieces.peek().is_some();
            let (running, fetched) = tokio::select! {
                biased;
                Ok(permit) = shared.scans.clone().acquire_owned(), if has_waiting => {
                    if let Some(running) = self.start(&plan, &mut pieces, permit).await? {
                        tasks.spawn(running.fetch(projection.clone()));
                    }
                    continue;
                }
                Some(ended) = tasks.join_next() => ended.map_err(Error::internal)?,
                else => return Ok(Outcome::Complete),
            };
            let (rows, last_key) = match fetched {
                Ok(Some(batch)) => batch,
                Err(error) if error.kind() != ErrorKind::TabletGone => return self.interruption(error),
                Ok(None) | Err(_) => {
                    pieces.finish(&running.id);
                    continue;
                }
            };
            self.outage.end(&self.split.stream);
            pieces.advance(&running.id, last_key);
            let _permit = running.permit.clone();
            let mut later = None;
            if running.scanner.is_done() {
                pieces.finish(&running.id);
            } else if shared.cluster.config.reader.prefetching {
                tasks.spawn(running.fetch(projection.clone()));
            } else {
                later = Some(running);
            }
            let steps = self.definition.take().into_iter().chain([Step::Rows(rows?)]).collect();
            self.send(steps, cursors.at(Some(pieces.window))?, false, pieces.fraction_done()).await?;
            tasks.extend(later.map(|running| running.fetch(projection.clone())));
        }
    }

    async fn start(
        &self,
        plan: &Plan<'_>,
        pieces: &mut Pieces<'_>,
        permit: OwnedSemaphorePermit,
    ) -> Result<Option<Running>> {
        let table = &plan.projection.table;
        let options = self.shared.options;
        if let Some(size) = self.shared.cluster.config.reader.split_size
            && let Some(&Piece { scan, stop: None, .. }) = pieces.peek()
            && let Some(tablet) = plan.tablet(scan).filter(|_| !pieces.has_split_keys(scan))
        {
            match table.split_keys(tablet, size.0, options).await {
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(from_kudu(error)),
                // Any other error is left for the scan, which will meet it too.
                keys => pieces.set_split_keys(scan, keys.unwrap_or_default()),
            }
        }
        let Some(piece) = pieces.start() else { return Ok(None) };
        let id = piece.id();
        let Some(scan) = plan.scan(piece) else {
            pieces.finish(&id);
            return Ok(None);
        };
        Ok(Some(Running { id, scanner: table.scan(scan, options), permit: Arc::new(permit) }))
    }

    pub(crate) fn interruption(&self, error: kudu::Error) -> Result<Outcome> {
        match error.kind() {
            ErrorKind::SchemaChanged | ErrorKind::TableNotFound => Ok(Outcome::OtherColumns(error)),
            ErrorKind::HistoryExpired => Err(Error::failed(format!(
                "the history of the Kudu table `{}` no longer reaches back to this sink's position, so changes \
                 would be missed",
                self.split.stream
            ))
            .with_hint(format!("{RESYNC}; `kudu.table.history_max_age_sec` sets how long a table keeps its history"))),
            _ => Err(from_kudu(error)),
        }
    }
}
