//! What the checkpoint holds beside the position.

use anabranch_client_kudu::Table;
use serde::{Deserialize, Serialize};

use crate::{history::History, seats::Seats, watch::Watch};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// The table that the position describes.
    pub(crate) table: Option<Identity>,
    /// The ids of its tablets.
    pub(crate) tablets: Vec<String>,
    /// The columns that a Kudu source has fed since its snapshot. It sends all rows if it uses such a name again.
    pub(crate) mirrored_columns: Vec<String>,
    pub(crate) history: History,
    pub(crate) seats: Seats,
    /// Only a mirror has one.
    pub(crate) watch: Option<Watch>,
}

impl State {
    /// Adds what the worker that has the splits `part` knows.
    pub(crate) fn merge(mut self, ours: &Self, part: &[String]) -> Self {
        self.history.merge(&ours.history, part);
        self.seats.merge(&ours.seats, part);
        Self { table: self.table.or(ours.table.clone()), tablets: ours.tablets.clone(), ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) cluster_id: String,
    pub(crate) table_id: String,
}

impl Identity {
    pub(crate) fn of(table: &Table) -> Self {
        Self { cluster_id: table.cluster_id().into(), table_id: table.id().into() }
    }
}
