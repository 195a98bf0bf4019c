//! What the sink stores with its position: the table's identity, and who may be writing to it.

use anabranch_client_kudu::{Table, WriterEpoch};
use serde::{Deserialize, Serialize};

use crate::{history::History, standby::watermark::Watermark};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    /// The table that the position describes.
    pub(crate) table: Option<Identity>,
    /// The ids of its tablets.
    pub(crate) tablets: Vec<String>,
    /// The columns that a Kudu source has fed since its snapshot. If the source uses one of these names again, it sends
    /// all rows.
    pub(crate) mirrored_columns: Vec<String>,
    pub(crate) history: History,
    #[serde(rename = "seats")]
    pub(crate) client_ids: ClientIds,
    /// Only a mirror has one.
    #[serde(rename = "watch")]
    pub(crate) watermark: Option<Watermark>,
}

impl State {
    /// Merges `ours`, the record of the worker that owns `splits`, into this stored record.
    pub(crate) fn merge(mut self, ours: &Self, splits: &[String]) -> Self {
        self.history.merge(&ours.history, splits);
        self.client_ids.merge(&ours.client_ids, splits);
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

/// The client ids under which writes to the table may be under way, so that a successor can
/// [fence them off](WriterEpoch).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct ClientIds(Vec<ClientId>);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct ClientId {
    name: String,
    /// The splits that its writer owned, or `None` for all.
    #[serde(rename = "part")]
    splits: Option<Vec<String>>,
}

impl ClientId {
    fn overlaps(&self, splits: Option<&[String]>) -> bool {
        self.splits.as_ref().zip(splits).is_none_or(|(own, splits)| own.iter().any(|split| splits.contains(split)))
    }
}

impl ClientIds {
    /// Returns the client id of the last writer that owned exactly these splits, or else a new one, and whether it is
    /// new.
    pub(crate) fn take(&mut self, splits: Option<&[String]>) -> (String, bool) {
        if let Some(id) = self.0.iter().find(|id| id.splits.as_deref() == splits) {
            return (id.name.clone(), false);
        }
        let name = WriterEpoch::new_client_id();
        self.0.push(ClientId { name: name.clone(), splits: splits.map(Vec::from) });
        (name, true)
    }

    /// The other client ids under which any of these splits were written.
    pub(crate) fn predecessors(&self, splits: Option<&[String]>) -> Vec<String> {
        let predecessors = self.0.iter().filter(|id| id.overlaps(splits) && id.splits.as_deref() != splits);
        predecessors.map(|id| id.name.clone()).collect()
    }

    pub(crate) fn forget(&mut self, fenced: &[String]) {
        self.0.retain(|id| !fenced.contains(&id.name));
    }

    /// Takes from `ours` the client ids that concern its `splits`.
    pub(crate) fn merge(&mut self, ours: &Self, splits: &[String]) {
        self.0.retain(|id| !id.overlaps(Some(splits)));
        self.0.extend(ours.0.iter().filter(|id| id.overlaps(Some(splits))).cloned());
    }
}
