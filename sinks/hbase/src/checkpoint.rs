//! What the sink stores with its position: the table's identity, its columns and types, and the timestamps in use.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use anabranch_api::{Error, Fit, Position, Result, cluster::Ownership, envelope::Envelope, fit, types};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::{
    format::{Format, layout::Layout},
    settings::{Lookalikes, Settings},
};

/// The version covers this record, and the cells and row keys that it describes. Version 1 lacks only fields that have
/// defaults.
const ENVELOPE: Envelope = Envelope::new(2).with_repair_hint(
    "if another type of sink wrote it, give this sink another name; if not, restore it from a backup or delete it",
);
/// The number of region ids that are kept. It is rare that all of so many split or merge between two checkpoints.
const RECORDED_REGIONS: usize = 8;
const RECORDED_CRASHES: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct State {
    pub(crate) position: Position,
    pub(crate) record: Record,
    /// What the writer that saves this state owns of the table.
    pub(crate) ownership: Ownership,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) version: u32,
    pub(crate) table: String,
    pub(crate) cluster_id: Option<String>,
    /// Some of the table's regions. While one of them exists, the table has been neither dropped nor truncated.
    pub(crate) region_ids: Vec<u64>,
    /// The number of all its regions.
    pub(crate) region_count: usize,
    /// Whether Anabranch created the table. Then no reader expects other types than ours, and no other program writes
    /// it.
    pub(crate) is_own: bool,
    /// Whether any row was flushed before the position.
    pub(crate) has_rows: bool,
    /// A sample of the last writes, oldest first. The table had each of them at the checkpoint.
    #[serde(default, rename = "witnesses")]
    pub(crate) sampled_writes: Vec<SampledWrite>,
    /// No worker of a group has deleted a row after this timestamp. An older sampled write may be missing because one
    /// did.
    #[serde(default)]
    pub(crate) workers_deleted_ms: i64,
    /// Whether the table lacks changes that the position covers, and a repair has begun but not committed.
    #[serde(default)]
    pub(crate) is_behind: bool,
    /// Whether the table had rows before this job wrote any, so that it may have cells which the layout does not know.
    pub(crate) has_inherited_rows: bool,
    /// The timestamp of the last flush that the position covers.
    pub(crate) committed_ms: i64,
    /// No cell of ours has a later timestamp, nor will a call that is still under way give it one.
    pub(crate) ceiling_ms: i64,
    /// The timestamps that the last crashed writers may have used after their checkpoint. A replay may not yet have
    /// overwritten all of those cells.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) crashes_ms: Vec<RangeInclusive<i64>>,
    /// While workers share the table, this has `committed_ms` and `ceiling_ms` for each split. The fields of those
    /// names then apply to the splits that are not listed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) splits: BTreeMap<String, [i64; 2]>,
    /// The timestamp of the last flush that any worker has committed.
    #[serde(skip)]
    pub(crate) newest_committed_ms: i64,
    pub(crate) format: Format,
    pub(crate) layout: Layout,
    /// The number of changes that have been written to the table.
    pub(crate) changes: u64,
}

/// What one flush did to one row. It is looked up later, to see whether the table still has that write.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SampledWrite {
    #[serde(with = "base64_key")]
    pub(crate) key: Vec<u8>,
    pub(crate) timestamp: i64,
    pub(crate) is_delete: bool,
    /// The `cell-ttl` under which it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ttl: Option<Duration>,
}

impl Record {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            version: ENVELOPE.version,
            table: settings.name.to_string(),
            format: settings.format.clone(),
            ..Self::default()
        }
    }

    /// Reads a stored record, which is null for a table that has none yet.
    pub(crate) fn decode(stored: serde_json::Value, settings: &Settings) -> Result<Self> {
        if stored.is_null() {
            return Ok(Self::new(settings));
        }
        let mut record: Self = ENVELOPE.decode(&settings.checkpoint, stored.to_string().as_bytes())?;
        record.version = ENVELOPE.version;
        // Until a cell may exist, the config decides the format and the layout. Only the choice to escape is fixed
        // earlier, when the table is created.
        if record.changes == 0 {
            let escapes = record.is_own && record.format.escapes;
            record.format = Format { escapes, ..settings.format.clone() };
            record.layout = Layout::default();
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

    /// Remembers the timestamps of a writer that crashed. A new writer calls this first, since it may commit before its
    /// replay has passed the point of the crash.
    pub(crate) fn note_crash(&mut self) {
        if self.has_unconfirmed_writes() {
            let first_ms = self.committed_ms + 1;
            self.crashes_ms.retain(|earlier| *earlier.start() != first_ms);
            self.crashes_ms.push(first_ms..=self.ceiling_ms);
            self.crashes_ms.drain(..self.crashes_ms.len().saturating_sub(RECORDED_CRASHES));
        }
    }

    /// A cell with this timestamp or an earlier one was already in the table at a checkpoint.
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

    /// Refuses a checkpoint that describes another table. Only this record knows the types of that table, so a typing
    /// error in the config must not overwrite it.
    pub(crate) fn check_place(&self, settings: &Settings, cluster_id: Option<&str>) -> Result<()> {
        if self.changes == 0 || !self.is_elsewhere(settings, cluster_id) {
            return Ok(());
        }
        let table = &self.table;
        let name = settings.name.to_string();
        let file = &settings.checkpoint;
        let place = if *table == name { " in another cluster".into() } else { format!(", not of `{name}`") };
        Err(Error::failed(format!("the checkpoint is of the table `{table}`{place}")).with_hint(format!(
            "restore the setting; to fill another table, give the sink a new name, or delete {file}"
        )))
    }

    /// Refuses a type under `columns` whose bytes differ from those of the recorded type, since it could not take
    /// effect.
    fn check_types(&self, settings: &Settings) -> Result<()> {
        let encoding = self.format.encoding;
        let reads_alike =
            |a: &DataType, b: &DataType| fit(a, b) != Fit::Never && (encoding.widens(a, b) || encoding.widens(b, a));
        let key = self.layout.key.iter().filter_map(|part| {
            let stored = &part.data_type;
            let declared = settings.table.columns.get(&part.column)?;
            let is_rescaled =
                matches!((stored, declared), (DataType::Decimal128(_, a), DataType::Decimal128(_, b)) if a != b);
            (is_rescaled || !reads_alike(stored, declared)).then(|| (part.column.clone(), stored, declared))
        });
        let declared = Layout::default().with_declared(&settings.table, &settings.mapping).unwrap_or_default();
        let cells = declared.slots.iter().filter_map(|slot| {
            let stored = &self.layout.slots[self.layout.find(&slot.column, slot.field.as_deref())?].data_type;
            (!reads_alike(stored, &slot.data_type)).then(|| (slot.name(), stored, &slot.data_type))
        });
        let Some((name, stored, declared)) = key.chain(cells).next() else { return Ok(()) };
        let stored = types::name(stored);
        let declared = types::name(declared);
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

/// In a group, each worker stores its timestamps under the names of its own splits.
impl Record {
    /// The last committed timestamp and the ceiling that apply to a writer of the `owned` splits, or with `None` of
    /// all.
    pub(crate) fn timestamps_of(&self, owned: Option<&[String]>) -> [i64; 2] {
        let others = [self.committed_ms, self.ceiling_ms];
        let pairs: Vec<_> = match owned {
            Some(owned) => owned.iter().map(|split| self.splits.get(split).copied().unwrap_or(others)).collect(),
            None => self.splits.values().copied().chain([others]).collect(),
        };
        let ceiling = pairs.iter().map(|[_, ceiling]| *ceiling).max().unwrap_or(0);
        let unconfirmed = pairs.iter().filter(|[committed, ceiling]| committed < ceiling);
        [unconfirmed.map(|[committed, _]| *committed).min().unwrap_or(ceiling), ceiling]
    }

    /// Folds the timestamps of all splits into those of the table, as if it had one writer.
    pub(crate) fn join_splits(&mut self) {
        self.newest_committed_ms =
            self.splits.values().map(|[committed, _]| *committed).fold(self.committed_ms, i64::max);
        [self.committed_ms, self.ceiling_ms] = self.timestamps_of(None);
        self.splits.clear();
    }

    /// Merges `ours`, the record of the worker that has the `owned` splits, into this stored record.
    pub(crate) fn merge(mut self, ours: &Self, owned: &[String]) -> Result<Self> {
        self.layout.merge(&ours.layout, self.format.encoding)?;
        self.splits.extend(owned.iter().map(|split| (split.clone(), [ours.committed_ms, ours.ceiling_ms])));
        if !ours.region_ids.is_empty() {
            self.region_ids = ours.region_ids.clone();
            self.region_count = ours.region_count;
        }
        let newest = |record: &Self| record.sampled_writes.last().map(|sample| sample.timestamp);
        if newest(ours) >= newest(&self) {
            self.sampled_writes.clone_from(&ours.sampled_writes);
        }
        self.format.escapes |= ours.format.escapes;
        Ok(Self {
            table: ours.table.clone(),
            cluster_id: ours.cluster_id.clone().or(self.cluster_id),
            is_own: self.is_own || ours.is_own,
            has_rows: self.has_rows || ours.has_rows,
            workers_deleted_ms: self.workers_deleted_ms.max(ours.workers_deleted_ms),
            has_inherited_rows: self.has_inherited_rows || ours.has_inherited_rows,
            changes: self.changes.max(ours.changes),
            ..self
        })
    }
}

mod base64_key {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(key: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(key))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
