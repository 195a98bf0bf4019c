//! The record of a table that several workers write, each from its own splits.

use anabranch_api::{Error, Fit, Result, fit, types};
use arrow_schema::DataType;

use crate::{format::Encoding, layout::Layout, state::Record};

impl Record {
    /// The last committed timestamp and the ceiling for a writer of these splits, or of all.
    pub(crate) fn timestamps_of(&self, part: Option<&[String]>) -> [i64; 2] {
        let others = [self.committed_ms, self.ceiling_ms];
        let pairs: Vec<_> = match part {
            Some(part) => part.iter().map(|split| self.splits.get(split).copied().unwrap_or(others)).collect(),
            None => self.splits.values().copied().chain([others]).collect(),
        };
        let ceiling = pairs.iter().map(|[_, ceiling]| *ceiling).max().unwrap_or(0);
        let unconfirmed = pairs.iter().filter(|[committed, ceiling]| committed < ceiling);
        [unconfirmed.map(|[committed, _]| *committed).min().unwrap_or(ceiling), ceiling]
    }

    /// Makes it the record of one writer.
    pub(crate) fn join_splits(&mut self) {
        self.newest_committed_ms =
            self.splits.values().map(|[committed, _]| *committed).fold(self.committed_ms, i64::max);
        [self.committed_ms, self.ceiling_ms] = self.timestamps_of(None);
        self.splits.clear();
    }

    /// Adds what the writer of `part` knows.
    pub(crate) fn merge(mut self, ours: &Self, part: &[String]) -> Result<Self> {
        self.layout.merge(&ours.layout, self.format.encoding)?;
        self.splits.extend(part.iter().map(|split| (split.clone(), [ours.committed_ms, ours.ceiling_ms])));
        if !ours.region_ids.is_empty() {
            (self.region_ids, self.region_count) = (ours.region_ids.clone(), ours.region_count);
        }
        let newest = |record: &Self| record.witnesses.last().map(|witness| witness.timestamp);
        if newest(ours) >= newest(&self) {
            self.witnesses.clone_from(&ours.witnesses);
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

impl Layout {
    /// The type that was stored first stands. A writer with another starts again, before it has sent a cell of it.
    fn merge(&mut self, ours: &Self, encoding: Encoding) -> Result<()> {
        let agree = |name: &str, stored: &mut DataType, ours: &DataType| {
            let holds = |wide: &DataType, narrow: &DataType| {
                fit(narrow, wide) == Fit::Widen(wide.clone()) && encoding.widens(narrow, wide)
            };
            if holds(ours, stored) {
                *stored = ours.clone();
            } else if stored != ours && !holds(stored, ours) {
                return Err(Error::unavailable(format!("another worker has made `{name}` {}", types::name(stored))));
            }
            Ok(())
        };
        if self.key.is_empty() {
            self.key.clone_from(&ours.key);
        }
        for (stored, ours) in self.key.iter_mut().zip(&ours.key) {
            agree(&ours.column, &mut stored.data_type, &ours.data_type)?;
        }
        for slot in &ours.slots {
            match self.find(&slot.column, slot.field.as_deref()) {
                Some(index) => agree(&slot.name(), &mut self.slots[index].data_type, &slot.data_type)?,
                None => self.slots.push(slot.clone()),
            }
        }
        match (&self.placeholder_family, &ours.placeholder_family) {
            (Some(stored), Some(ours)) if stored != ours => {
                Err(Error::unavailable(format!("another worker keeps rows without values in the family `{stored}`")))
            }
            (stored, ours) => {
                self.placeholder_family = stored.clone().or(ours.clone());
                Ok(())
            }
        }
    }
}
