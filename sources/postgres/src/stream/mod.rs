//! One read of the slot: follows transactions, and cuts their changes into entries of the journal.

mod decoder;
mod fingerprint;
mod generated;
mod relations;
mod watch;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anabranch_api::{Entry, EntryStream, Error, Result, StreamRequest};
use anabranch_client_postgres::{
    self as postgres, Feedback, Lsn, Received, Replication,
    pgoutput::{self, Message},
};
use anabranch_database::Changes;
use async_trait::async_trait;
use futures::FutureExt;
use tokio::time::{sleep, timeout_at};

use self::{
    decoder::Change,
    relations::{Relations, as_change},
    watch::{Watch, rewrite},
};
use crate::{
    server::Server,
    slot::{self, Started},
    token::{Partial, Token},
};

/// Small transactions are gathered for this long, so that they share a batch and a sync.
const LINGER: Duration = Duration::from_millis(20);
/// While they are gathered, this pause lets one read from the socket bring many messages.
const READ_PAUSE: Duration = Duration::from_millis(1);
/// How often the slot is moved past what concerns other tables and databases.
const IDLE_PERIOD: Duration = Duration::from_secs(2);
/// Bounds the changes whose generated columns are computed in one query.
const READ_AHEAD_MESSAGES: usize = 2000;
/// A text is not in the database's encoding or in UTF-8, or the publication had another name at that time.
const UNDECODABLE: [&str; 3] = ["22021", "22P05", "42704"];

pub(crate) struct Stream {
    server: Arc<Server>,
    replication: Replication,
    /// The messages that have been received and not yet applied.
    read_ahead: VecDeque<Received>,
    relations: Relations,
    changes: Changes,
    entry_bytes: usize,
    /// The place after `changes`.
    reached: Token,
    transaction: Option<Transaction>,
    /// The place after the last entry, and before the first one the place that was asked for.
    handed_out: (String, Token),
    handed_out_at: Instant,
    before_gap: Option<String>,
    /// When the first transaction of `changes` ended.
    gathering_since: Option<Instant>,
    /// Where a bounded stream ends.
    end: Option<u64>,
    awaited: Arc<AtomicU64>,
}

/// It outlives its stream, whose last entries are acknowledged after its end. The slot is in use for that long.
#[derive(Clone)]
pub(crate) struct Acknowledger {
    pub(crate) feedback: Feedback,
    /// The token from before a gap. It may be of another server, and far ahead of this slot.
    before_gap: Option<String>,
}

impl Acknowledger {
    pub(crate) async fn acknowledge(&self, server: &Server, token: &str) -> Result<()> {
        if self.before_gap.as_deref() == Some(token) {
            return Ok(());
        }
        self.feedback.confirm(Lsn(Token::decode(token)?.lsn)).await.map_err(|error| server.error(error))
    }
}

struct Transaction {
    read: Partial,
    time_ms: i64,
}

impl Stream {
    pub(crate) async fn open(server: Arc<Server>, request: StreamRequest, awaited: Arc<AtomicU64>) -> Result<Self> {
        let Started { replication, token, gap } = slot::start(&server, &request).await?;
        let mut changes = Changes::default();
        if let Some(gap) = &gap {
            (0..request.tables.len()).try_for_each(|table| changes.change_table(table, rewrite(gap)))?;
        }
        // The end is found first, so that the catalog shows all DDL before it.
        let end = if request.is_bounded { Some(server.present_end().await?.0) } else { None };
        let mut relations = Relations::new(Watch::new(request.tables, &request.notes, !request.is_preview)?);
        relations.look_at_catalog(&server, &mut changes).await?;
        let after = request.after.unwrap_or_else(|| token.encode());
        Ok(Self {
            server,
            replication,
            read_ahead: VecDeque::new(),
            relations,
            changes,
            entry_bytes: request.memory_bytes,
            handed_out: (after.clone(), Token::decode(&after)?),
            before_gap: gap.map(|_| after),
            handed_out_at: Instant::now(),
            reached: token,
            transaction: None,
            gathering_since: None,
            end,
            awaited,
        })
    }

    pub(crate) fn acknowledger(&self) -> Acknowledger {
        Acknowledger { feedback: self.replication.feedback(), before_gap: self.before_gap.clone() }
    }

    fn is_at_end(&self) -> bool {
        self.transaction.is_none() && self.end.is_some_and(|end| self.reached.lsn >= end)
    }

    /// When the next entry is due, unless more comes first. It must be called between transactions.
    fn entry_due_at(&mut self) -> Option<Instant> {
        let (_, last) = &self.handed_out;
        let is_awaited = last.lsn < self.awaited.load(Relaxed);
        if self.changes.is_empty() && *last == self.reached {
            return None;
        }
        // Atomic sinks wait for the end of a large transaction, so the start of the next one must not be joined to it.
        let ends_large_one = last.partial.is_some() && self.reached.partial.is_none();
        if ends_large_one || self.changes.bytes() >= self.entry_bytes / 2 || self.is_at_end() {
            return Some(self.handed_out_at);
        }
        if self.changes.is_empty() {
            return Some(self.handed_out_at + if is_awaited { LINGER } else { IDLE_PERIOD });
        }
        Some(*self.gathering_since.get_or_insert_with(Instant::now) + LINGER)
    }

    fn hand_out(&mut self) -> Result<Entry> {
        self.handed_out = (self.reached.encode(), self.reached.clone());
        self.handed_out_at = Instant::now();
        self.gathering_since = None;
        self.changes.take(self.reached.partial.is_some())
    }

    fn error(&self, error: postgres::Error) -> Error {
        match error.code() {
            Some(code) if UNDECODABLE.contains(&code) => self.server.error(error).with_hint(
                "the server cannot decode this part of its log; correct any text that is not in its encoding, and start \
                 over with `anabranch detach CONFIG` and `anabranch run CONFIG --resync`",
            ),
            _ => self.server.error(error),
        }
    }

    /// A message that has already arrived.
    fn try_receive(&mut self) -> Result<Option<Received>> {
        self.replication.next().now_or_never().transpose().map_err(|error| self.error(error))
    }

    /// Returns `None` if the caller should look at the clock first.
    async fn receive(&mut self, deadline: Option<Instant>) -> Result<Option<Received>> {
        if let Some(received) = self.read_ahead.pop_front() {
            return Ok(Some(received));
        }
        if let Some(received) = self.try_receive()? {
            return Ok(Some(received));
        }
        if !self.changes.is_empty() {
            sleep(READ_PAUSE).await;
        }
        let received = match deadline {
            Some(deadline) => timeout_at(deadline.into(), self.replication.next()).await.ok(),
            None => Some(self.replication.next().await),
        };
        received.transpose().map_err(|error| self.error(error))
    }

    async fn apply(&mut self, received: Received) -> Result<()> {
        let data = match received {
            Received::Data { data, .. } => data,
            // Between transactions, the server has sent all that was committed before this place.
            Received::Keepalive { end } if self.transaction.is_none() => {
                self.reached.lsn = self.reached.lsn.max(end.0);
                return Ok(());
            }
            Received::Keepalive { .. } => return Ok(()),
        };
        let message = pgoutput::parse(&data).map_err(|error| self.server.error(error))?;
        if let Some((relation, change)) = as_change(&message) {
            return match self.count_change()? {
                Some(time_ms) => self.apply_change(relation, change, time_ms).await,
                None => Ok(()),
            };
        }
        match message {
            Message::Begin { commit, .. } if self.end.is_some_and(|end| commit.0 >= end) => self.reached.lsn = commit.0,
            Message::Begin { commit, time_micros, .. } => {
                let time_ms = time_micros.div_euclid(1000);
                self.changes.begin_transaction(time_ms);
                self.transaction = Some(Transaction { read: Partial { commit: commit.0, changes: 0 }, time_ms });
            }
            Message::Commit { end } => {
                self.transaction = None;
                self.reached.lsn = self.reached.lsn.max(end.0);
                self.reached.partial.take_if(|partial| partial.commit < end.0);
            }
            Message::Relation(relation) => {
                Box::pin(self.relations.describe(&self.server, relation, &mut self.changes)).await?
            }
            Message::Truncate { relations } if self.count_change()?.is_some() => {
                self.relations.truncate(&relations, &mut self.changes)?
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns the time of a change, or `None` if an earlier stream has read it.
    fn count_change(&mut self) -> Result<Option<i64>> {
        let Some(Transaction { read, time_ms }) = &mut self.transaction else {
            return Err(self.server.unexpected("a change is outside any transaction"));
        };
        read.changes += 1;
        if self.reached.partial.is_some_and(|earlier| earlier.commit == read.commit && earlier.changes >= read.changes)
        {
            return Ok(None);
        }
        self.reached.partial = Some(*read);
        Ok(Some(*time_ms))
    }

    async fn apply_change(&mut self, relation: u32, change: Change<'_>, time_ms: i64) -> Result<()> {
        let mut decoder = self.relations.decoder(&self.server, relation, &mut self.changes).await?;
        if decoder.meets_new_label(&change) {
            Box::pin(self.relations.check_labels(&self.server, relation, &change, &mut self.changes)).await?;
            decoder = self.relations.decoder(&self.server, relation, &mut self.changes).await?;
        }
        if change.new.is_some() && decoder.generator.as_ref().is_some_and(|generator| generator.ready.is_empty()) {
            Box::pin(self.compute_generated(relation, change)).await?;
            decoder = self.relations.decoder(&self.server, relation, &mut self.changes).await?;
        }
        decoder.decode(&self.server, change, time_ms, &mut self.changes)
    }

    /// Computes the generated columns of a change, and of the table's later ones that have already arrived.
    async fn compute_generated(&mut self, relation: u32, first: Change<'_>) -> Result<()> {
        let size = |received: &Received| if let Received::Data { data, .. } = received { data.len() } else { 0 };
        let mut bytes: usize = self.read_ahead.iter().map(size).sum();
        while self.read_ahead.len() < READ_AHEAD_MESSAGES
            && bytes < self.entry_bytes / 2
            && let Some(received) = self.try_receive()?
        {
            bytes += size(&received);
            self.read_ahead.push_back(received);
        }
        let mut rows = vec![first.new_values()];
        for received in &self.read_ahead {
            let Received::Data { data, .. } = received else { continue };
            let message = pgoutput::parse(data).map_err(|error| self.server.error(error))?;
            match as_change(&message) {
                Some((id, change)) if id == relation && change.new.is_some() => rows.push(change.new_values()),
                None if matches!(message, Message::Relation(_)) => break,
                _ => {}
            }
        }
        match &mut self.relations.decoder(&self.server, relation, &mut self.changes).await?.generator {
            Some(generator) => generator.compute(&self.server, &rows).await,
            None => Ok(()),
        }
    }
}

#[async_trait]
impl EntryStream for Stream {
    async fn next(&mut self) -> Result<Option<Entry>> {
        // What the catalog showed at the start comes before any change.
        if !self.changes.is_empty() {
            return self.hand_out().map(Some);
        }
        loop {
            let mut deadline = None;
            if self.transaction.is_none() {
                let now = Instant::now();
                if self.relations.watch.due_at <= now {
                    self.relations.look_at_catalog(&self.server, &mut self.changes).await?;
                }
                let entry_due_at = self.entry_due_at();
                if entry_due_at.is_some_and(|due| due <= now) {
                    return self.hand_out().map(Some);
                }
                if self.is_at_end() {
                    return Ok(None);
                }
                deadline = entry_due_at.into_iter().chain([self.relations.watch.due_at]).min();
            } else if self.changes.bytes() >= self.entry_bytes {
                return self.hand_out().map(Some);
            }
            if let Some(received) = self.receive(deadline).await? {
                self.apply(received).await?;
            }
        }
    }

    fn resume_token(&self) -> String {
        self.handed_out.0.clone()
    }
}
