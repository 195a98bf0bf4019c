//! What a table with `exclude` remembers of its source's columns, together with its position.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A pattern may exclude names without end, as from records that use data as keys.
const MAX_NAMES: usize = 5000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Seen {
    /// It has reached the sink.
    Passed,
    /// It is excluded, and the source is taken to have it still.
    LeftOut,
    /// It was excluded, and the source has dropped or renamed it.
    Gone,
    /// An item of `exclude`, for a sink that was filled while nothing was remembered. It counts until the next rows.
    Presumed,
}

/// What has become of each column, by the source's name for it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenColumns(BTreeMap<String, Seen>);

impl SeenColumns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes on what another worker has seen.
    pub fn merge(&mut self, newer: &Self) {
        if !newer.is_empty() {
            self.end_presumptions();
            self.0.extend(newer.0.clone());
        }
    }

    pub fn end_presumptions(&mut self) {
        self.0.retain(|_, seen| *seen != Seen::Presumed);
    }

    pub fn is_new(&self, column: &str) -> bool {
        matches!(self.0.get(column), None | Some(Seen::Presumed))
    }

    pub fn note(&mut self, column: &str, seen: Seen) {
        if let Some(known) = self.0.get_mut(column) {
            *known = seen;
        } else if seen == Seen::Passed || self.0.len() < MAX_NAMES {
            self.0.insert(column.to_owned(), seen);
        }
    }

    pub fn that_are(&self, wanted: Seen) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(_, seen)| **seen == wanted).map(|(column, _)| column.as_str())
    }
}
