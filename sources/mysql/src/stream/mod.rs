//! One read of the binlog, which cuts its changes into entries of the journal.

mod decoder;
mod follower;
mod mapped;
mod start;
pub(crate) mod statement;
mod watch;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Entry, EntryStream, Error, Result, StreamRequest};
use anabranch_client_mysql::{
    GtidSet,
    binlog::{Binlog, Event},
};
use async_trait::async_trait;
use tokio::time::timeout_at;

use self::{follower::Follower, start::Start, watch::Watch};
use crate::{
    config::MADE_UP_SERVER_IDS,
    server::Server,
    settings::{Settings, dump_error},
};

/// Small transactions are gathered for this long, so that they share a batch and a sync.
const LINGER: Duration = Duration::from_millis(20);
/// How often the token is moved past what concerns other tables and databases.
const IDLE_PERIOD: Duration = Duration::from_millis(500);
/// How often an idle stream looks for transactions that the server has got without logging them.
const UNLOGGED_CHECK_PERIOD: Duration = Duration::from_secs(5);

pub(crate) struct Stream {
    server: Arc<Server>,
    binlog: Binlog,
    follower: Follower,
    entry_bytes: usize,
    /// The token after the last entry. Before the first one, it is the text that was asked for.
    handed_out: String,
    handed_out_at: Instant,
    /// The last entry has left a transaction open.
    has_divided_transaction: bool,
    /// When the first transaction since the last entry ended, and the first that changed a table.
    moved_at: Option<Instant>,
    gathering_since: Option<Instant>,
    /// Where a bounded stream ends.
    end: Option<GtidSet>,
    unlogged_check_due_at: Instant,
}

impl Stream {
    pub(crate) async fn open(server: Arc<Server>, server_id: u32, request: StreamRequest) -> Result<Self> {
        let settings = Settings::load(&server).await?;
        if let Some(finding) = settings.findings(&server).await?.into_iter().next() {
            return Err(finding);
        }
        let Start { token, gap, history } = Start::find(&server, &request).await?;
        let server_id = if request.is_preview { fastrand::u32(MADE_UP_SERVER_IDS) } else { server_id };
        let mut binlog = server.dump(server_id, &token.gtids).await?;
        // It only names a file, but a refusal comes in its place.
        if let Err(error) = binlog.next().await {
            return Err(dump_error(&server, error).await);
        }
        let handed_out = request.after.unwrap_or_else(|| token.encode());
        let has_divided_transaction = token.is_within_transaction();
        let watch = Watch::new(&server, settings, request.tables, &request.notes)?;
        let follower =
            Follower::new(server.clone(), watch, token, history.server_uuid, gap, request.memory_bytes).await?;
        follower.share_hidden_columns();
        Ok(Self {
            server,
            binlog,
            follower,
            entry_bytes: request.memory_bytes,
            handed_out,
            handed_out_at: Instant::now(),
            has_divided_transaction,
            moved_at: None,
            gathering_since: None,
            end: request.is_bounded.then_some(history.executed),
            unlogged_check_due_at: Instant::now(),
        })
    }

    fn is_at_end(&self) -> bool {
        let reached = &self.follower.reached;
        self.end.as_ref().is_some_and(|end| !reached.is_within_transaction() && reached.gtids.includes(end))
    }

    /// When the next entry is due, unless more comes first. It must be called between transactions.
    fn entry_due_at(&mut self) -> Option<Instant> {
        let moved_at = self.moved_at?;
        let changes = &self.follower.changes;
        // Atomic sinks wait for the end of a large transaction, so the start of the next one must not be joined to it.
        if self.has_divided_transaction || changes.bytes() >= self.entry_bytes / 2 || self.is_at_end() {
            Some(moved_at)
        } else if changes.is_empty() {
            Some(self.handed_out_at + IDLE_PERIOD)
        } else {
            Some(*self.gathering_since.get_or_insert_with(Instant::now) + LINGER)
        }
    }

    fn hand_out(&mut self) -> Result<Entry> {
        self.handed_out = self.follower.reached.encode();
        self.handed_out_at = Instant::now();
        self.follower.share_hidden_columns();
        self.has_divided_transaction = self.follower.reached.is_within_transaction();
        self.moved_at = None;
        self.gathering_since = None;
        self.follower.changes.take(self.has_divided_transaction)
    }

    /// Applies the next event, unless the deadline passes first.
    async fn read_event(&mut self, deadline: Option<Instant>) -> Result<()> {
        let event = match deadline.filter(|_| !self.binlog.has_more()) {
            None => self.binlog.next().await,
            Some(deadline) => match timeout_at(deadline.into(), self.binlog.next()).await {
                Ok(event) => event,
                Err(_) => return Ok(()),
            },
        };
        match event {
            Ok(Event::Heartbeat) => Box::pin(self.check_for_unlogged()).await,
            Ok(event) => {
                if self.follower.apply(event).await? {
                    self.moved_at.get_or_insert_with(Instant::now);
                }
                Ok(())
            }
            Err(error) => Err(Box::pin(dump_error(&self.server, error)).await),
        }
    }

    /// Loading a dump adds GTIDs that the binlog never has, and so does replicating without `log_replica_updates`.
    async fn check_for_unlogged(&mut self) -> Result<()> {
        if self.binlog.has_more() || self.moved_at.is_some() || Instant::now() < self.unlogged_check_due_at {
            return Ok(());
        }
        self.unlogged_check_due_at = Instant::now() + UNLOGGED_CHECK_PERIOD;
        if self.follower.reached.gtids.includes(&self.server.history().await?.purged) {
            return Ok(());
        }
        // The next stream finds out whether it is a gap.
        Err(Error::unavailable(format!("{} has transactions that are not in its binlog", self.server.config.address)))
    }
}

#[async_trait]
impl EntryStream for Stream {
    async fn next(&mut self) -> Result<Option<Entry>> {
        // What the catalog showed at the start comes before any change.
        if !self.follower.changes.is_empty() {
            return self.hand_out().map(Some);
        }
        loop {
            let mut deadline = None;
            if self.follower.is_between_transactions() {
                deadline = self.entry_due_at();
                if deadline.is_some_and(|due| due <= Instant::now()) {
                    return self.hand_out().map(Some);
                }
                if deadline.is_none() && self.is_at_end() {
                    return Ok(None);
                }
            } else if self.follower.changes.bytes() >= self.entry_bytes {
                return self.hand_out().map(Some);
            }
            self.read_event(deadline).await?;
        }
    }

    fn resume_token(&self) -> String {
        self.handed_out.clone()
    }
}
