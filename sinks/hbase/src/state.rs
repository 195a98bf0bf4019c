//! What a checkpoint records of its table, beside the position.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anabranch_api::{Error, Fit, Position, Result, cluster::Ownership, envelope::Envelope, fit, types};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::{
    format::Format,
    layout::Layout,
    settings::{Lookalikes, Settings},
    witness::Witness,
};

/// The version covers this record, and the cells and row keys that it describes. Version 1 lacks only fields that have
/// defaults.
const ENVELOPE: Envelope = Envelope::new(2).with_repair_hint(
    "if another type of sink wrote it, give this sink another name; if not, restore it from a backup or delete it",
);
/// Enough that a table is rarely without all of them.
const RECORDED_REGIONS: usize = 8;
const RECORDED_CRASHES: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub(crate) position: Position,
    pub(crate) record: Record,
    /// What the writer that saves this state owns of the table.
    pub(crate) ownership: Ownership,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) version: u32,
    pub(crate) table: String,
    pub(crate) cluster_id: Option<String>,
    /// Some of the table's regions. While one of them lives, the table has been neither dropped nor truncated.
    pub(crate) region_ids: Vec<u64>,
    /// How many it had in all.
    pub(crate) region_count: usize,
    /// Anabranch created the table, so no reader expects other types than ours, and no writer shares it.
    pub(crate) is_own: bool,
    /// The position covers a flush.
    pub(crate) has_rows: bool,
    /// Some of the last writes, which the table had at the checkpoint. Oldest first.
    #[serde(default)]
    pub(crate) witnesses: Vec<Witness>,
    /// No worker of a group has deleted a row after this. An earlier witness may be gone because one did.
    #[serde(default)]
    pub(crate) workers_deleted_ms: i64,
    /// The table lacks changes that the position covers, and a command to mend that has begun but not committed.
    #[serde(default)]
    pub(crate) is_behind: bool,
    /// The table had rows before this record began, so it may have cells that the layout does not know.
    pub(crate) has_inherited_rows: bool,
    /// The timestamp of the last flush that the position covers.
    pub(crate) committed_ms: i64,
    /// No cell of ours has a later timestamp, nor will a call that is still under way give it one.
    pub(crate) ceiling_ms: i64,
    /// What the last writers that crashed had stamped past their position. A replay may not yet have replaced it all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) crashes_ms: Vec<RangeInclusive<i64>>,
    /// While workers share the table: `committed_ms` and `ceiling_ms` for each split. Those then stand
    /// for the splits that are not listed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) splits: BTreeMap<String, [i64; 2]>,
    /// The last flush that any worker has committed.
    #[serde(skip)]
    pub(crate) newest_committed_ms: i64,
    pub(crate) format: Format,
    pub(crate) layout: Layout,
    /// The changes that the table has taken.
    pub(crate) changes: u64,
}

impl Record {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            version: ENVELOPE.version,
            table: settings.name.to_string(),
            cluster_id: None,
            region_ids: Vec::new(),
            region_count: 0,
            is_own: false,
            has_rows: false,
            witnesses: Vec::new(),
            workers_deleted_ms: 0,
            is_behind: false,
            has_inherited_rows: false,
            committed_ms: 0,
            ceiling_ms: 0,
            crashes_ms: Vec::new(),
            splits: BTreeMap::new(),
            newest_committed_ms: 0,
            format: settings.format.clone(),
            layout: Layout::default(),
            changes: 0,
        }
    }

    /// Reads the version first, since another one may have other fields.
    pub(crate) fn decode(stored: serde_json::Value, settings: &Settings) -> Result<Self> {
        if stored.is_null() {
            return Ok(Self::new(settings));
        }
        let mut record: Self = ENVELOPE.decode(&settings.checkpoint, stored.to_string().as_bytes())?;
        record.version = ENVELOPE.version;
        // Nothing is settled until a cell may exist, except that a table was created to escape.
        if record.changes == 0 {
            let escapes = record.is_own && record.format.escapes;
            (record.format, record.layout) = (Format { escapes, ..settings.format.clone() }, Layout::default());
        }
        Ok(record)
    }

    pub(crate) fn note_regions(&mut self, mut ids: Vec<u64>) {
        self.region_count = ids.len();
        ids.sort_unstable();
        ids.dedup();
        ids.truncate(RECORDED_REGIONS);
        self.region_ids = ids;
    }

    /// Called when a writer begins. Its first commit may come before its replay has passed the crash.
    pub(crate) fn note_crash(&mut self) {
        if self.has_unconfirmed_writes() {
            let first_ms = self.committed_ms + 1;
            self.crashes_ms.retain(|earlier| *earlier.start() != first_ms);
            self.crashes_ms.push(first_ms..=self.ceiling_ms);
            self.crashes_ms.drain(..self.crashes_ms.len().saturating_sub(RECORDED_CRASHES));
        }
    }

    /// Any cell up to this timestamp was in the table at a checkpoint.
    pub(crate) fn proof_ms(&self) -> i64 {
        self.committed_ms.max(self.newest_committed_ms)
    }

    pub(crate) fn has_unconfirmed_writes(&self) -> bool {
        self.ceiling_ms > self.committed_ms
    }

    pub(crate) fn is_elsewhere(&self, settings: &Settings, cluster_id: Option<&str>) -> bool {
        let is_other_cluster = self.cluster_id.as_deref().zip(cluster_id).is_some_and(|(ours, its)| ours != its);
        is_other_cluster || self.table != settings.name.to_string()
    }

    /// Only this record has the types of the table that it describes, so a slip in the config must not replace it.
    pub(crate) fn check_place(&self, settings: &Settings, cluster_id: Option<&str>) -> Result<()> {
        if self.changes == 0 || !self.is_elsewhere(settings, cluster_id) {
            return Ok(());
        }
        let (table, name, file) = (&self.table, settings.name.to_string(), &settings.checkpoint);
        let place = if *table == name { " in another cluster".into() } else { format!(", not of `{name}`") };
        Err(Error::failed(format!("the checkpoint is of the table `{table}`{place}")).with_hint(format!(
            "restore the setting; to fill another table, give the sink a new name, or delete {file}"
        )))
    }

    /// A declared type that has other bytes than the recorded one would have no effect.
    fn check_types(&self, settings: &Settings) -> Result<()> {
        let encoding = self.format.encoding;
        let reads_alike =
            |a: &DataType, b: &DataType| fit(a, b) != Fit::Never && (encoding.widens(a, b) || encoding.widens(b, a));
        let key = self.layout.key.iter().filter_map(|part| {
            let (stored, declared) = (&part.data_type, settings.table.columns.get(&part.column)?);
            let is_rescaled =
                matches!((stored, declared), (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) if a != b);
            (is_rescaled || !reads_alike(stored, declared)).then(|| (part.column.clone(), stored, declared))
        });
        let declared = Layout::default().with_declared(settings).unwrap_or_default();
        let cells = declared.slots.iter().filter_map(|slot| {
            let stored = &self.layout.slots[self.layout.find(&slot.column, slot.field.as_deref())?].data_type;
            (!reads_alike(stored, &slot.data_type)).then(|| (slot.name(), stored, &slot.data_type))
        });
        let Some((name, stored, declared)) = key.chain(cells).next() else { return Ok(()) };
        let (stored, declared) = (types::name(stored), types::name(declared));
        Err(Error::failed(format!("`columns` makes `{name}` {declared}, but the table holds it as {stored}"))
            .with_hint(format!("list it as {stored}, or write to a new table under a new sink name")))
    }

    /// Refuses settings under which the rows that were written would be misread, or never be found again.
    pub(crate) fn check_settings(&self, settings: &Settings) -> Result<()> {
        let key: Vec<_> = self.layout.key.iter().map(|part| &part.column).collect();
        let moved = self.layout.slots.iter().find(|slot| {
            match settings.mapping.family_of(&slot.column, slot.field.as_deref()) {
                Ok(family) => family != slot.family,
                Err(_) => slot.field.is_some() != settings.mapping.is_by_rows(),
            }
        });
        let change = if !key.is_empty() && !key.iter().copied().eq(&settings.table.key) {
            format!("with the key {key:?}")
        } else if let Some(parameter) = self.format.difference(&settings.format) {
            format!("with another `{parameter}`")
        } else if self.format.escapes && settings.lookalikes == Lookalikes::Accept {
            "with `escape-null-lookalikes: true`".into()
        } else if let Some(slot) = moved {
            format!("with `{}` in the family `{}`", slot.name(), slot.family)
        } else {
            return self.check_types(settings);
        };
        Err(Error::failed(format!("the table `{}` was written {change}, and that cannot change", self.table))
            .with_hint("restore the setting, or write to a new table under a new sink name"))
    }
}
