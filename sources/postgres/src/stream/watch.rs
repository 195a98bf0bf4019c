//! Watches the catalog for what the log does not say, and keeps the publication up to date.
//!
//! The catalog is always of the present, and so ahead of the stream. That does no harm: a sink that is told of a
//! rewrite takes a snapshot, and goes on at the log's present end.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, TableChange, TableId, TableSpec, envelope::Envelope, lock};
use anabranch_database::{Changes, TableName};
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use crate::{
    catalog::{Catalog, Table},
    publication::{Membership, Publication},
    server::Server,
};

const FORMAT: Envelope = Envelope::new(1);
/// The pause after a look is this many times as long as the look took, within the two periods.
const PAUSE_FACTOR: u32 = 50;
const PERIOD: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// What the journal keeps for a table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Note {
    version: u32,
    /// The table as it was when it could last be replicated.
    fingerprint: Option<Fingerprint>,
    /// It cannot be replicated now, so its changes are passed over.
    is_stopped: bool,
}

pub(super) struct Watch {
    pub(super) specs: Vec<Arc<TableSpec>>,
    notes: Vec<Note>,
    pub(super) catalog: Catalog,
    /// The tables that can be replicated, and the job's tables that each feeds, by its id.
    pub(super) followed: BTreeMap<u32, (Arc<Table>, Vec<TableId>)>,
    may_publish: bool,
    has_looked: bool,
    pub(super) due_at: Instant,
}

impl Watch {
    pub(super) fn new(specs: Vec<Arc<TableSpec>>, notes: &[Option<String>], may_publish: bool) -> Result<Self> {
        let decode = |note: &String| FORMAT.decode("the journal's note on a table", note.as_bytes());
        let notes = (0..specs.len()).map(|table| notes.get(table).and_then(Option::as_ref).map(decode).transpose());
        let notes = notes.map(|note| note.map(Option::unwrap_or_default)).collect::<Result<_>>()?;
        Ok(Self {
            specs,
            notes,
            catalog: Catalog::default(),
            followed: BTreeMap::new(),
            may_publish,
            has_looked: false,
            due_at: Instant::now(),
        })
    }

    /// Adds to `changes` what has happened since the last look. Returns whether any table has changed.
    pub(super) async fn look(&mut self, server: &Server, changes: &mut Changes) -> Result<bool> {
        let began = Instant::now();
        self.catalog = Catalog::load(server, &self.specs).await?;
        let found = Vec::from_iter((0..self.specs.len()).map(|id| self.find(server, id)));
        let mut publication = find_publication(server).await?;
        let wanted = Vec::from_iter(found.iter().flatten().map(|(_, table)| &**table));
        if self.may_publish && publication.follow(server, &wanted).await? {
            publication = find_publication(server).await?;
        }
        let followed_before = std::mem::take(&mut self.followed);
        let mut refusals = BTreeMap::new();
        let mut has_changed = false;
        for (id, found) in found.into_iter().enumerate() {
            let published = found.and_then(|(name, table)| Ok((publication.membership(&name, &table)?, table)));
            let (note, rewrite) = match published {
                Ok((membership, table)) => self.follow(server, id, table, membership).await?,
                Err(error) => {
                    refusals.insert(self.specs[id].name.clone(), error.clone());
                    self.stop(id, &error)
                }
            };
            rewrite.into_iter().try_for_each(|rewrite| changes.change_table(id, rewrite))?;
            if self.notes[id] != note {
                changes.set_note(id, serde_json::to_string(&note).map_err(Error::internal)?);
                self.notes[id] = note;
                has_changed = true;
            }
        }
        *lock(&server.refusals) = refusals;
        self.has_looked = true;
        self.due_at = Instant::now() + (began.elapsed() * PAUSE_FACTOR).clamp(PERIOD[0], PERIOD[1]);
        Ok(has_changed || self.followed != followed_before)
    }

    /// Whether any look has seen a column of this name in a table.
    pub(super) fn has_seen(&self, id: TableId, column: &str) -> bool {
        self.notes[id].fingerprint.iter().flat_map(Fingerprint::names).any(|name| name == column)
    }

    /// The table that feeds one of the job's, if it can be replicated.
    fn find(&self, server: &Server, id: TableId) -> Result<(TableName, Arc<Table>)> {
        let spec = &self.specs[id];
        if let Some(earlier) = &self.notes[id].fingerprint {
            let (_, table) = self.catalog.find(spec)?;
            earlier.check_key(spec, table)?;
            earlier.check_hidden_columns(spec, table)?;
        }
        let (table, layout) = self.catalog.layout(spec, &server.config.user)?;
        Ok((layout.name, table))
    }

    async fn follow(
        &mut self,
        server: &Server,
        id: TableId,
        table: Arc<Table>,
        membership: Membership,
    ) -> Result<(Note, Option<TableChange>)> {
        let earlier = &self.notes[id];
        let change = match &earlier.fingerprint {
            _ if earlier.is_stopped => Some(rewrite("the table could not be replicated for a while")),
            Some(earlier) => earlier.rewrite(server, &self.catalog, &self.specs[id], &table, &membership).await?,
            None => None,
        };
        let fingerprint =
            Fingerprint::new(&self.catalog, &self.specs[id], &table, membership, earlier.fingerprint.as_ref());
        self.followed.entry(table.id).or_insert((table, Vec::new())).1.push(id);
        Ok((Note { version: FORMAT.version, fingerprint: Some(fingerprint), is_stopped: false }, change))
    }

    /// Sends the sinks to a snapshot, which stops them with the same error. Unlike a stop in the journal, that one is
    /// not stored, so the next run goes on by itself once the cause is mended.
    fn stop(&self, id: TableId, error: &Error) -> (Note, Option<TableChange>) {
        let earlier = &self.notes[id];
        let note = Note { version: FORMAT.version, fingerprint: earlier.fingerprint.clone(), is_stopped: true };
        // A changelog takes no snapshot and may have been moved past the rewrite, so each stream says it once.
        (note, (!earlier.is_stopped || !self.has_looked).then(|| rewrite(error.message())))
    }
}

pub(super) fn rewrite(cause: &str) -> TableChange {
    TableChange::Rewritten { cause: cause.to_owned(), keeps_keys: false }
}

/// Opening the stream again says what to do about a publication that is gone.
async fn find_publication(server: &Server) -> Result<Publication> {
    let gone = || Error::unavailable(format!("the publication `{}` has been dropped", server.publication));
    Publication::find(server).await?.ok_or_else(gone)
}
