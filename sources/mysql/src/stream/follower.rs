//! Follows the transactions of the binlog, and gathers what they do to the job's tables.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{Result, TableChange, lock};
use anabranch_client_mysql::{
    Gtid,
    binlog::{self, Event, RowsEvent},
};
use anabranch_database::Changes;

use super::{
    mapped::Mapped,
    statement::Statement,
    watch::{Rewrites, Watch},
};
use crate::{
    charset::Collations,
    hidden::Known,
    server::Server,
    token::{Last, Token},
};

/// The server gives a table a new id whenever it opens it anew.
const MAX_TABLE_IDS: usize = 4096;

pub(super) struct Follower {
    server: Arc<Server>,
    server_uuid: Arc<str>,
    watch: Watch,
    collations: Collations,
    /// By the ids that rows know them by.
    tables: foldhash::HashMap<u64, Arc<Mapped>>,
    transaction: Option<Transaction>,
    /// The rows of the prepared XA transactions that fit into `max_held_bytes`, by their names.
    prepared: BTreeMap<String, Held>,
    max_held_bytes: usize,
    pub(super) changes: Changes,
    /// The place after `changes`.
    pub(super) reached: Token,
}

struct Transaction {
    gtid: Gtid,
    committed_at: u64,
    /// Until then, a statement is all of the transaction.
    has_begun: bool,
    /// How many events with rows have come, and how many of those an earlier stream has read.
    events: u64,
    known_events: u64,
    /// The tables that it has changed.
    tables: Vec<Arc<Mapped>>,
    /// They are announced at its end, since a snapshot would not see it before.
    rewrites: Rewrites,
    /// It has altered a table that the job depends on.
    outdates_catalog: bool,
    /// It is the first phase of an XA transaction, whose rows wait for the outcome.
    held: Option<Held>,
}

#[derive(Default)]
struct Held {
    /// Each event without its images, and those.
    events: Vec<(Arc<Mapped>, RowsEvent<'static>, Vec<u8>)>,
    bytes: usize,
    has_overflowed: bool,
}

impl Follower {
    pub(super) async fn new(
        server: Arc<Server>,
        mut watch: Watch,
        reached: Token,
        server_uuid: String,
        gap: Option<String>,
        max_held_bytes: usize,
    ) -> Result<Self> {
        let mut changes = Changes::default();
        let mut rewrites = Rewrites::default();
        gap.inspect(|cause| watch.rewrite_all(cause, &mut rewrites));
        watch.look_at_catalog(&server, &mut rewrites, &mut changes).await?;
        rewrites.announce(&mut changes)?;
        let collations = Collations::load(&server).await?;
        let (tables, transaction, prepared) = Default::default();
        let server_uuid = server_uuid.into();
        Ok(Self {
            server,
            server_uuid,
            watch,
            collations,
            tables,
            transaction,
            prepared,
            max_held_bytes,
            changes,
            reached,
        })
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.transaction.is_none()
    }

    pub(super) fn share_hidden_columns(&self) {
        *lock(&self.server.hidden) = Known { gtids: self.reached.gtids.clone(), tables: self.watch.hidden_columns() };
    }

    /// Returns whether the event has ended a transaction.
    pub(super) async fn apply(&mut self, event: Event<'_>) -> Result<bool> {
        let Some(mut transaction) = self.transaction.take() else {
            match event {
                Event::Gtid { gtid, committed_at } => self.begin(gtid, committed_at),
                Event::Heartbeat | Event::Other => {}
                _ => return Err(self.server.unexpected("a change in the binlog has no GTID")),
            }
            return Ok(false);
        };
        let is_ended = match event {
            Event::Gtid { .. } => return Err(self.server.unexpected("a transaction in the binlog has no end")),
            Event::TableMap { id, definition } => {
                let table = match self.tables.get(&id).filter(|table| table.definition == definition) {
                    Some(table) => table.clone(),
                    None => Box::pin(self.map_table(id, definition)).await?,
                };
                if !transaction.tables.iter().any(|other| other.name == table.name) {
                    transaction.tables.push(table);
                }
                false
            }
            Event::Rows(rows) => self.apply_rows(&mut transaction, rows).map(|()| false)?,
            Event::TooLong { table_id: Some(id), bytes } => {
                let cause = format!("a change of {} MB does not fit `memory-limit`", bytes.div_ceil(1 << 20));
                self.watch.rewrite_affected(&self.table(id)?.name, &cause, &mut transaction.rewrites);
                false
            }
            Event::TooLong { table_id: None, .. } => {
                self.watch.rewrite_all("a statement is too long to be read", &mut transaction.rewrites);
                transaction.outdates_catalog = true;
                !transaction.has_begun
            }
            Event::Incident => {
                self.watch.rewrite_all("the server could not log some changes", &mut transaction.rewrites);
                !transaction.has_begun
            }
            Event::Statement(statement) => self.apply_statement(&mut transaction, &statement)?,
            Event::Commit => true,
            Event::XaPrepare { xid, is_committed } => {
                self.prepare(&mut transaction, xid.to_string());
                if is_committed {
                    self.commit_prepared(&mut transaction, &xid.to_string())?;
                }
                true
            }
            Event::Heartbeat | Event::Other => false,
        };
        if !is_ended {
            self.transaction = Some(transaction);
            return Ok(false);
        }
        if transaction.outdates_catalog && !self.watch.has_seen(&transaction.gtid) {
            Box::pin(self.look_at_catalog(&mut transaction.rewrites)).await?;
        }
        self.reached.gtids.insert(&transaction.gtid);
        self.mark_progress(&transaction, None);
        transaction.rewrites.announce(&mut self.changes)?;
        Ok(true)
    }

    fn begin(&mut self, gtid: Gtid, committed_at: u64) {
        if self.tables.len() > MAX_TABLE_IDS {
            self.tables.clear();
        }
        // From another server it is read whole again, which gives the same rows in the end.
        let resumed =
            self.reached.last.as_ref().filter(|last| last.gtid == gtid && last.server_uuid == self.server_uuid);
        self.changes.begin_transaction(time_ms(committed_at));
        self.transaction = Some(Transaction {
            gtid,
            committed_at,
            has_begun: false,
            events: 0,
            known_events: resumed.and_then(|last| last.events).unwrap_or(0),
            tables: Vec::new(),
            rewrites: Rewrites::default(),
            outdates_catalog: false,
            held: None,
        });
    }

    fn mark_progress(&mut self, transaction: &Transaction, events: Option<u64>) {
        let (gtid, server_uuid) = (transaction.gtid.clone(), self.server_uuid.clone());
        self.reached.last = Some(Last { gtid, committed_at: transaction.committed_at, server_uuid, events });
    }

    async fn look_at_catalog(&mut self, rewrites: &mut Rewrites) -> Result<()> {
        self.server.wait_for_commits().await?;
        self.tables.clear();
        self.watch.look_at_catalog(&self.server, rewrites, &mut self.changes).await
    }

    async fn map_table(&mut self, id: u64, definition: &[u8]) -> Result<Arc<Mapped>> {
        let table = Arc::new(Mapped::new(&self.server, &self.watch, &self.collations, definition).await?);
        self.tables.insert(id, table.clone());
        Ok(table)
    }

    fn table(&self, id: u64) -> Result<Arc<Mapped>> {
        self.tables.get(&id).cloned().ok_or_else(|| self.server.unexpected("rows in the binlog have no table"))
    }

    fn apply_rows(&mut self, transaction: &mut Transaction, rows: RowsEvent<'_>) -> Result<()> {
        let table = self.table(rows.table_id)?;
        transaction.events += 1;
        if !table.concerns_job() {
            return Ok(());
        }
        if let Some(held) = &mut transaction.held {
            held.bytes += rows.images.len() + size_of::<(Arc<Mapped>, RowsEvent<'_>, Vec<u8>)>();
            let others: usize = self.prepared.values().map(|other| other.bytes).sum();
            held.has_overflowed |= held.bytes + others > self.max_held_bytes;
            if !held.has_overflowed {
                held.events.push((table, rows.with_images(&[]), rows.images.to_vec()));
            }
            return Ok(());
        }
        table.find_rewrites(rows, &mut transaction.rewrites).map_err(|error| self.server.error(error))?;
        if transaction.events > transaction.known_events {
            table.decode(&self.server, rows, time_ms(transaction.committed_at), &mut self.changes)?;
            self.mark_progress(transaction, Some(transaction.events));
        }
        Ok(())
    }

    /// Returns whether the statement ends its transaction.
    fn apply_statement(&mut self, transaction: &mut Transaction, logged: &binlog::Statement<'_>) -> Result<bool> {
        let charset = logged.client_collation.and_then(|id| self.collations.get(id));
        let statement =
            if self.watch.can_read(logged.text, charset) { Statement::read(logged) } else { Statement::Opaque };
        match statement {
            Statement::Begin => transaction.has_begun = true,
            Statement::XaStart => {
                transaction.has_begun = true;
                transaction.held = Some(Held::default());
            }
            Statement::Commit => return Ok(true),
            // The server logs rows that are rolled back if the transaction has also done something that cannot be.
            Statement::Rollback { is_whole } => {
                for table in &transaction.tables {
                    let cause = "the binlog has rows that were rolled back";
                    self.watch.rewrite_affected(&table.name, cause, &mut transaction.rewrites);
                }
                return Ok(is_whole);
            }
            Statement::XaCommit(xid) => self.commit_prepared(transaction, &xid)?,
            Statement::XaRollback(xid) => {
                self.prepared.remove(&xid);
                self.reached.prepared.remove(&xid);
            }
            Statement::Definition(effects) => {
                if self.watch.follow_hidden_columns(&effects, &mut self.changes) {
                    self.tables.clear();
                }
                for effect in &effects {
                    transaction.outdates_catalog |= self.watch.depends_on(effect);
                    for table in self.watch.apply(effect, &mut transaction.rewrites) {
                        self.changes.change_table(table, TableChange::Truncated)?;
                    }
                }
            }
            Statement::Grant => transaction.outdates_catalog = true,
            Statement::Opaque if self.watch.may_be_among(logged.changed_databases.as_deref()) => {
                let cause = "the binlog has a statement in place of its rows, as it does without `binlog_format=ROW`";
                self.watch.rewrite_all(cause, &mut transaction.rewrites);
                transaction.outdates_catalog |= !transaction.has_begun;
            }
            Statement::Opaque => {}
        }
        Ok(!transaction.has_begun)
    }

    /// Keeps what is known of an XA transaction. If nothing is kept, its commit rewrites all tables.
    fn prepare(&mut self, transaction: &mut Transaction, xid: String) {
        let held = transaction.held.take();
        if !std::mem::take(&mut transaction.rewrites).is_empty() {
            return;
        }
        let names = transaction.tables.iter().map(|table| (table.name.database.clone(), table.name.table.clone()));
        self.reached.prepared.insert(xid.clone(), names.collect());
        self.prepared.extend(held.filter(|held| !held.has_overflowed).map(|held| (xid, held)));
    }

    fn commit_prepared(&mut self, transaction: &mut Transaction, xid: &str) -> Result<()> {
        let cause = "an XA transaction was committed whose rows are not at hand";
        match (self.prepared.remove(xid), self.reached.prepared.remove(xid)) {
            (Some(held), _) => {
                for (table, event, images) in held.events {
                    let rows = event.with_images(&images);
                    table.find_rewrites(rows, &mut transaction.rewrites).map_err(|error| self.server.error(error))?;
                    table.decode(&self.server, rows, time_ms(transaction.committed_at), &mut self.changes)?;
                }
            }
            (None, Some(tables)) => {
                for (database, table) in tables {
                    let name = self.watch.settings.folded(&database, &table);
                    self.watch.rewrite_affected(&name, cause, &mut transaction.rewrites);
                }
            }
            (None, None) => self.watch.rewrite_all(cause, &mut transaction.rewrites),
        }
        Ok(())
    }
}

fn time_ms(micros: u64) -> i64 {
    (micros / 1000).cast_signed()
}
