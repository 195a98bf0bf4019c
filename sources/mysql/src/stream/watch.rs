//! Knows what the job's tables depend on, and decides which of them a change rewrites.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{Error, Result, TableChange, TableId, TableSpec, envelope::Envelope};
use anabranch_client_mysql::{Gtid, GtidSet};
use anabranch_database::{Changes, TableName, resync_command};
use serde::{Deserialize, Serialize};

use super::statement::{Effect, EffectKind};
use crate::{
    catalog::{self, Cascade, ForeignKeys},
    charset::is_utf8,
    hidden::{Hidden, is_same_name},
    server::Server,
    settings::Settings,
};

const NOTE_FORMAT: Envelope = Envelope::new(1);
/// Two rows may have had one key meanwhile, and the delete of one has then removed both from a sink.
const KEY_INDEX_GONE: &str = "the index that kept its key unique was dropped or renamed";

/// The tables that need a new snapshot, each with the first cause and whether all keys are kept.
#[derive(Default)]
pub(super) struct Rewrites(BTreeMap<TableId, (String, bool)>);

impl Rewrites {
    pub(super) fn add(&mut self, table: TableId, cause: &str, keeps_keys: bool) {
        self.0.entry(table).or_insert_with(|| (cause.to_owned(), true)).1 &= keeps_keys;
    }

    pub(super) fn has(&self, table: TableId) -> bool {
        self.0.get(&table).is_some_and(|(_, keeps_keys)| !keeps_keys)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn announce(self, changes: &mut Changes) -> Result<()> {
        for (table, (cause, keeps_keys)) in self.0 {
            changes.change_table(table, TableChange::Rewritten { cause, keeps_keys })?;
        }
        Ok(())
    }
}

/// What the catalog showed of a table at the last look. It tells only the present, while the binlog may be far behind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Note {
    version: u32,
    /// An index that keeps two rows from having the job's key.
    key_index: Option<String>,
    #[serde(default)]
    hidden: Hidden,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    cascades: BTreeSet<Cascade>,
}

impl Note {
    fn encode(&self) -> String {
        serde_json::json!(Self { version: NOTE_FORMAT.version, ..self.clone() }).to_string()
    }
}

struct Watched {
    spec: Arc<TableSpec>,
    /// It is folded.
    name: TableName,
    note: Note,
}

pub(super) struct Watch {
    pub(super) settings: Settings,
    /// By their ids.
    tables: Vec<Watched>,
    /// The transactions that the last look at the catalog has seen.
    seen: GtidSet,
}

impl Watch {
    pub(super) fn new(
        server: &Server,
        settings: Settings,
        specs: Vec<Arc<TableSpec>>,
        notes: &[Option<String>],
    ) -> Result<Self> {
        let mut tables = Vec::new();
        for (table, spec) in specs.into_iter().enumerate() {
            let note = match notes.get(table) {
                Some(Some(text)) => NOTE_FORMAT.decode("the journal's note on a table", text.as_bytes())?,
                _ => Note::default(),
            };
            let name = settings.folded(&server.database, &server.table_of(&spec).table);
            tables.push(Watched { spec, name, note });
        }
        Ok(Self { settings, tables, seen: GtidSet::default() })
    }

    pub(super) fn has_seen(&self, gtid: &Gtid) -> bool {
        self.seen.contains(gtid)
    }

    pub(super) async fn look_at_catalog(
        &mut self,
        server: &Server,
        rewrites: &mut Rewrites,
        changes: &mut Changes,
    ) -> Result<()> {
        self.seen = server.history().await?.executed;
        let in_database = catalog::is_in(&server.database);
        let existing = catalog::base_tables(server, &in_database).await?;
        let mut indexes = catalog::unique_indexes(server, &in_database).await?;
        let with_indexes = |table: &String| (self.settings.fold(table), indexes.remove(table).unwrap_or_default());
        let indexes: BTreeMap<_, _> = existing.iter().map(with_indexes).collect();
        let mut foreign_keys = ForeignKeys::default();
        for (table, Watched { spec, name, note }) in self.tables.iter_mut().enumerate() {
            // The statement that has removed it is in the binlog.
            let Some(indexes) = indexes.get(&name.table) else { continue };
            let of_key = indexes.iter().filter(|index| index.columns.iter().all(|column| spec.key.contains(column)));
            let of_key = Vec::from_iter(of_key.map(|index| &index.name));
            let key_index = note.key_index.as_ref().filter(|index| of_key.contains(index));
            let key_index = key_index.or(of_key.first().copied()).cloned();
            let cascades = foreign_keys.cascades_into(server, &self.settings, name).await?;
            let is_new = note.version == 0;
            if note.key_index.is_some() && key_index.is_none() {
                changes.stop_table(table, lost_key(spec, name))?;
            } else if note.key_index.is_some() && key_index != note.key_index {
                rewrites.add(table, KEY_INDEX_GONE, false);
            } else if !self.settings.logs_cascades() && cascades.hidden.is_some() && !is_new {
                rewrites.add(table, "a cascade reaches it from a table that the user may not see", false);
            } else if !cascades.found.is_superset(&note.cascades) {
                // The binlog may still bring changes that have cascaded before then.
                rewrites.add(table, "a foreign key that cascades into it was removed", false);
            }
            let is_needed = |column: &String| spec.key.contains(column) || spec.shape.needs(column);
            if let Some(column) = note.hidden.left_out.iter().find(|column| is_needed(column)) {
                rewrites.add(table, &format!("column `{column}` is no longer left out"), true);
            }
            let mut hidden = note.hidden.clone();
            hidden.left_out.clear();
            if spec.shape.leaves_out_columns() {
                let columns = catalog::column_names(server, &server.table_of(spec)).await?;
                hidden.left_out.extend(columns.into_iter().filter(|column| !is_needed(column)));
            }
            let new = Note { version: NOTE_FORMAT.version, key_index, hidden, cascades: cascades.found };
            if new != *note {
                changes.set_note(table, new.encode());
                *note = new;
            }
        }
        Ok(())
    }

    pub(super) fn hidden(&self, table: TableId) -> &Hidden {
        &self.tables[table].note.hidden
    }

    pub(super) fn hidden_columns(&self) -> BTreeMap<String, Hidden> {
        let hiding = self.tables.iter().filter(|watched| watched.spec.shape.leaves_out_columns());
        hiding.map(|watched| (watched.spec.name.clone(), watched.note.hidden.clone())).collect()
    }

    /// Notes the new names that one statement gives to hidden columns. Returns whether any note has changed.
    pub(super) fn follow_hidden_columns(&mut self, effects: &[Effect], changes: &mut Changes) -> bool {
        let mut has_changed = false;
        for table in 0..self.tables.len() {
            let Watched { spec, name, note } = &self.tables[table];
            let mut hidden = note.hidden.clone();
            hidden.follow(spec, effects.iter().filter(|effect| self.is_named_by(effect)(&name.database, &name.table)));
            if hidden != note.hidden {
                let note = &mut self.tables[table].note;
                note.hidden = hidden;
                changes.set_note(table, note.encode());
                has_changed = true;
            }
        }
        has_changed
    }

    pub(super) fn fed_by(&self, name: &TableName) -> impl Iterator<Item = (TableId, &Arc<TableSpec>)> {
        let tables = self.tables.iter().enumerate().filter(move |(_, watched)| watched.name == *name);
        tables.map(|(table, watched)| (table, &watched.spec))
    }

    fn cascades(&self) -> impl Iterator<Item = (TableId, &Cascade)> {
        let tables = self.tables.iter().enumerate();
        tables.flat_map(|(table, watched)| watched.note.cascades.iter().map(move |cascade| (table, cascade)))
    }

    pub(super) fn cascades_from(&self, name: &TableName) -> impl Iterator<Item = (TableId, &Cascade)> {
        self.cascades().filter(|(_, cascade)| cascade.starts_at(name))
    }

    /// The database and the name of each table that the job depends on.
    fn names(&self) -> impl Iterator<Item = (&str, &str)> {
        let own = self.tables.iter().map(|watched| (&*watched.name.database, &*watched.name.table));
        own.chain(self.cascades().map(|(_, cascade)| (&*cascade.database, &*cascade.table)))
    }

    pub(super) fn rewrite_all(&self, cause: &str, rewrites: &mut Rewrites) {
        (0..self.tables.len()).for_each(|table| rewrites.add(table, cause, false));
    }

    /// For rows of a table that have changed in an unknown way.
    pub(super) fn rewrite_affected(&self, name: &TableName, cause: &str, rewrites: &mut Rewrites) {
        self.fed_by(name).for_each(|(table, _)| rewrites.add(table, cause, false));
        self.cascades_from(name).for_each(|(table, _)| rewrites.add(table, cause, false));
    }

    /// Whether a statement in the client's character set can be taken for UTF-8, as far as names and quotes go.
    pub(super) fn can_read(&self, statement: &[u8], charset: Option<(&str, u8)>) -> bool {
        let has_plain_names = || self.names().all(|(database, table)| database.is_ascii() && table.is_ascii());
        statement.is_ascii()
            || charset.is_some_and(|(name, max_bytes)| is_utf8(name) || (max_bytes == 1 && has_plain_names()))
    }

    /// Whether the job depends on any of the databases that a statement has changed, if those are known.
    pub(super) fn may_be_among(&self, databases: Option<&[&[u8]]>) -> bool {
        let Some(databases @ [_, ..]) = databases else { return true };
        let mut folded = databases.iter().map(|name| self.settings.fold(&String::from_utf8_lossy(name)));
        folded.any(|changed| changed.is_empty() || self.names().any(|(database, _)| database == changed))
    }

    fn is_named_by(&self, effect: &Effect) -> impl Fn(&str, &str) -> bool {
        let named_database = self.settings.fold(&effect.database);
        let named_table = effect.table.as_ref().map(|table| self.settings.fold(table));
        move |database, table| database == named_database && named_table.as_ref().is_none_or(|named| table == named)
    }

    pub(super) fn depends_on(&self, effect: &Effect) -> bool {
        let is_named = self.is_named_by(effect);
        self.names().any(|(database, table)| is_named(database, table))
    }

    /// Adds the tables that DDL has rewritten, and returns those that it has truncated.
    pub(super) fn apply(&self, effect: &Effect, rewrites: &mut Rewrites) -> Vec<TableId> {
        let is_named = self.is_named_by(effect);
        let tables = self.tables.iter().enumerate();
        let named = tables.filter(|(_, watched)| is_named(&watched.name.database, &watched.name.table));
        let named = named.map(|(table, _)| table);
        match &effect.kind {
            EffectKind::Harmless | EffectKind::ColumnMoved { .. } => {}
            EffectKind::IndexGone(index) => {
                let is_of_key = |table: &TableId| {
                    self.tables[*table].note.key_index.as_ref().is_some_and(|name| is_same_name(name, index))
                };
                named.filter(is_of_key).for_each(|table| rewrites.add(table, KEY_INDEX_GONE, false));
            }
            EffectKind::Truncated => return named.collect(),
            EffectKind::Rewritten { cause, keeps_keys, moves_cascades } => {
                named.for_each(|table| rewrites.add(table, cause, *keeps_keys));
                // The catalog no longer shows the foreign keys as they were just after this statement.
                for (table, cascade) in self.cascades().filter(|_| *moves_cascades) {
                    if is_named(&cascade.database, &cascade.table) {
                        rewrites.add(
                            table,
                            &format!("`{}`, which cascades into it, was altered", cascade.table),
                            false,
                        );
                    }
                }
            }
        }
        Vec::new()
    }
}

fn lost_key(spec: &TableSpec, name: &TableName) -> Error {
    let cause = format!("no index of `{name}` keeps its key `{}` unique any more", spec.key.join("`, `"));
    Error::failed(cause).with_hint(format!(
        "a key cannot change, so write to a new table; or, if no two rows will have the same key, run {}",
        resync_command(spec)
    ))
}
