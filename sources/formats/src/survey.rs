//! Tells a message's table and key columns, for a job that finds its own tables.

use anabranch_api::{Result, TableSpec};

use crate::{
    Decoding, Message,
    facts::keys_need_event,
    fault::{Fault, Kind},
    shards::ROUTER_MARK,
    takes_events_of,
};

/// A message that holds a row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    /// The whole dotted name of its table, and the last part alone, if it states them.
    pub table: Option<(String, String)>,
}

/// The tables that a message without a row concerns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Mention {
    Nothing,
    /// A truncate or a tombstone, with its table's whole name.
    Table(String),
    /// A statement that changes rows, with the last name part of each of its tables.
    Statement(Vec<String>),
    AnyTable,
}

impl Decoding {
    /// `Ok(Ok(None))` for a message without a row, and `Ok(Err(cause))` for one that is bad.
    pub fn sight(&self, message: &Message<'_>) -> Result<Result<Option<Sighting>, String>> {
        // Passing over a message that a higher `memory-limit` would fit could leave its table without it.
        if let Some(error) = message.oversize.and_then(|oversize| oversize.fault().into_failure()) {
            return Err(error);
        }
        let heading = self.heading(message);
        sort_fault(heading.map(|heading| {
            let heading = heading.filter(|heading| heading.concerns_rows && heading.op != Some(b't'))?;
            let table = heading.table().filter(|_| self.format.has_events());
            Some(Sighting { table: table.map(|whole| (whole, heading.names[2].clone())) })
        }))
    }

    /// For a message in which [`Self::sight`] has found no row.
    pub fn mention(&self, message: &Message<'_>) -> Result<Mention> {
        let mention = || {
            Ok(match self.heading(message)? {
                None => self.key(message.key)?.and_then(|key| key.table()).map_or(Mention::Nothing, Mention::Table),
                Some(heading) if heading.is_for_all_tables => {
                    let effects = self.codec.effects(message.value.unwrap_or_default())?;
                    let tables: Option<Vec<_>> = effects.into_iter().map(|effect| effect.table).collect();
                    tables.filter(|tables| !tables.is_empty()).map_or(Mention::AnyTable, Mention::Statement)
                }
                Some(heading) if heading.concerns_rows => heading.table().map_or(Mention::AnyTable, Mention::Table),
                Some(_) => Mention::Nothing,
            })
        };
        Ok(sort_fault(mention())?.unwrap_or(Mention::AnyTable))
    }

    /// The key columns that a message with a row names. Empty if it names none.
    pub fn key_columns(&self, message: &Message<'_>) -> Result<Result<Vec<String>, String>> {
        sort_fault(self.codec.key_columns(self, message))
    }

    /// As [`Self::key_columns`], for a topic that mixes tables. A table takes only one shard from it, so the router's
    /// field distinguishes no rows and is left out.
    pub fn unmarked_key_columns(&self, message: &Message<'_>) -> Result<Result<Vec<String>, String>> {
        let unmarked = |key: Vec<String>| key.into_iter().filter(|column| column != ROUTER_MARK).collect();
        Ok(self.key_columns(message)?.map(unmarked))
    }

    /// Whether a tombstone may be for a row of the table but is skipped, so that only the delete event deletes the row.
    /// `mixed_topic` is its topic, if that mixes tables.
    pub fn needs_delete_event(
        &self,
        tombstone: &Message<'_>,
        table: &TableSpec,
        mixed_topic: Option<&str>,
    ) -> Result<bool> {
        let is_passed_over = || {
            if let Some(topic) = mixed_topic {
                match self.key(tombstone.key)?.and_then(|key| key.table()) {
                    Some(name) if takes_events_of(table, &name) => {}
                    // Debezium's router names the key after the topic.
                    name => return Ok(name.is_none_or(|name| name == topic)),
                }
            }
            let mut in_messages = table.clone();
            in_messages.key.retain(|column| !table.metadata.contains_key(column));
            Ok(keys_need_event(table) || self.row_key(tombstone.key, &in_messages)?.is_none())
        };
        // A malformed key is reported as a bad record when its message is decoded.
        Ok(self.format.has_events() && sort_fault(is_passed_over())?.unwrap_or(false))
    }
}

fn sort_fault<T>(result: Result<T, Fault>) -> Result<Result<T, String>> {
    match result.as_ref().map_err(Fault::kind) {
        Err(Kind::Outside(error)) => Err(error.clone()),
        _ => Ok(result.map_err(Fault::into_cause)),
    }
}
