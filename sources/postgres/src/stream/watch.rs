//! Watches the catalog for what the log does not say, and keeps the publication up to date.
//!
//! The catalog is always of the present, and so ahead of the stream. That does no harm: a sink that is told of a
//! rewrite takes a snapshot, and goes on at the log's present end.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, TableChange, TableId, TableSpec, envelope::Envelope};
use anabranch_database::Changes;
use serde::{Deserialize, Serialize};

use super::fingerprint::Fingerprint;
use crate::{
    catalog::{Catalog, Table},
    publication::Publication,
    server::Server,
};

const FORMAT: Envelope = Envelope::new(1);
/// The pause after a look is this many times as long as the look took, within the two periods.
const PAUSE_FACTOR: u32 = 50;
const PERIOD: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

/// What the journal keeps for a table.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    version: u32,
    /// `None` while the table cannot be replicated.
    fingerprint: Option<Fingerprint>,
}

pub(super) struct Watch {
    pub(super) specs: Vec<Arc<TableSpec>>,
    notes: Vec<Option<Note>>,
    pub(super) catalog: Catalog,
    /// The tables that can be replicated, and the job's tables that each feeds, by its id.
    pub(super) followed: BTreeMap<u32, (Arc<Table>, Vec<TableId>)>,
    may_publish: bool,
    pub(super) due_at: Instant,
}

impl Watch {
    pub(super) fn new(specs: Vec<Arc<TableSpec>>, notes: &[Option<String>], may_publish: bool) -> Result<Self> {
        let decode = |note: &String| FORMAT.decode("the journal's note on a table", note.as_bytes());
        let notes = (0..specs.len()).map(|table| notes.get(table).and_then(Option::as_ref).map(decode).transpose());
        let notes = notes.collect::<Result<_>>()?;
        Ok(Self {
            specs,
            notes,
            catalog: Catalog::default(),
            followed: BTreeMap::new(),
            may_publish,
            due_at: Instant::now(),
        })
    }

    /// Adds to `changes` what has happened since the last look. Returns whether any table has changed.
    pub(super) async fn look(&mut self, server: &Server, changes: &mut Changes) -> Result<bool> {
        let began = Instant::now();
        let catalog = Catalog::load(server, &self.specs).await?;
        let found = Vec::from_iter(self.specs.iter().map(|spec| catalog.layout(spec, &server.config.user)));
        let mut publication = find_publication(server).await?;
        let wanted = Vec::from_iter(found.iter().flatten().map(|(table, _)| &**table));
        if self.may_publish && publication.follow(server, &wanted).await? {
            publication = find_publication(server).await?;
        }
        let mut followed = BTreeMap::<_, (_, Vec<_>)>::new();
        let mut has_changed = false;
        for (id, found) in found.into_iter().enumerate() {
            let spec = &self.specs[id];
            let published =
                found.and_then(|(table, layout)| Ok((publication.membership(&layout.name, &table)?, table)));
            let earlier = self.notes[id].as_ref().map(|note| note.fingerprint.as_ref());
            let fingerprint = match published {
                Ok((membership, table)) => {
                    let rewrite = match earlier {
                        Some(Some(earlier)) => earlier.rewrite(server, &catalog, spec, &table, &membership).await?,
                        Some(None) => Some(rewrite("the table could not be replicated for a while")),
                        None => None,
                    };
                    rewrite.into_iter().try_for_each(|rewrite| changes.change_table(id, rewrite))?;
                    followed.entry(table.id).or_insert((table.clone(), Vec::new())).1.push(id);
                    Some(Fingerprint::new(&catalog, &table, membership, earlier.flatten()))
                }
                // Each sink then meets the same cause in its snapshot. That stop is not stored, so once the cause is
                // mended, the next run goes on by itself.
                Err(error) => {
                    if earlier != Some(None) {
                        changes.change_table(id, rewrite(error.message()))?;
                    }
                    None
                }
            };
            let note = Note { version: FORMAT.version, fingerprint };
            if self.notes[id].as_ref() != Some(&note) {
                changes.set_note(id, serde_json::to_string(&note).map_err(Error::internal)?);
                self.notes[id] = Some(note);
                has_changed = true;
            }
        }
        has_changed |= followed != self.followed;
        self.followed = followed;
        self.catalog = catalog;
        self.due_at = Instant::now() + (began.elapsed() * PAUSE_FACTOR).clamp(PERIOD[0], PERIOD[1]);
        Ok(has_changed)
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
