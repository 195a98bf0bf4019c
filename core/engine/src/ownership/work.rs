//! Which lanes of a job one process runs, and how much of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{
    SourceKind, Split, Splits, TableSpec,
    cluster::{Assignment, Shard, place_of},
};

use crate::{Job, JobTable, OnDrop, Target, WorkUnit, memory::Shares, run::Work};

impl Work {
    /// The sinks for which this process writes a table. Each comes with the splits that the process writes to it, or
    /// with `None` for the whole table.
    pub(crate) fn lanes(&self, job: &Job, table: &JobTable) -> BTreeMap<usize, Option<Splits>> {
        match self {
            Self::Shard(Shard { index, count }) if place_of(&table.spec, *count) != *index => BTreeMap::new(),
            Self::All | Self::Shard(_) => (0..table.targets.len()).map(|sink| (sink, None)).collect(),
            Self::Assigned(assignment) => assigned_lanes(&**assignment, job, table),
        }
    }

    /// Divides the memory among those of `tables` that this process writes.
    pub(crate) fn shares(&self, job: &Job, tables: &[Arc<JobTable>]) -> Shares {
        let ours = tables.iter().filter(|table| !self.lanes(job, table).is_empty());
        Shares::new(job.memory_limit_bytes, ours.count(), job.sinks.len())
    }

    pub(crate) fn count_lanes(&self, job: &Job, tables: &[Arc<JobTable>]) -> usize {
        tables.iter().map(|table| self.lanes(job, table).len()).sum()
    }
}

fn assigned_lanes(assignment: &dyn Assignment, job: &Job, table: &JobTable) -> BTreeMap<usize, Option<Splits>> {
    let splits = assignment.of_table(&table.spec);
    // A table that one worker writes whole goes with one of its own splits, so that one read can serve all its sinks.
    let has_table =
        if splits.is_empty() { has_anchor(&assignment.all(), &table.spec) } else { has_anchor(&splits, &table.spec) };
    let ours: BTreeSet<_> = splits.iter().filter(|(_, is_ours)| **is_ours).map(|(split, _)| split.clone()).collect();
    let some_splits = (ours.len() < splits.len()).then(|| Arc::new(ours));
    let lanes = table.targets.iter().enumerate().filter_map(|(sink, target)| {
        let splits = some_splits.clone().filter(|_| is_divisible(job, target));
        let is_ours = splits.as_ref().map_or(has_table, |splits| !splits.is_empty());
        is_ours.then_some((sink, splits))
    });
    lanes.collect()
}

/// Whether several workers may write the table, each from its own splits.
fn is_divisible(job: &Job, target: &Target) -> bool {
    target.sink.capabilities().concurrent_writers
        && job.source.capabilities().kind == SourceKind::ChangeStream
        && target.config.work_unit != Some(WorkUnit::Table)
        // Only a writer that sees every split can tell that a column has left them all.
        && target.on_drop() != OnDrop::Apply
        // A changelog's numbers, and the values that are kept of rows outside a filter, are the whole table's.
        && !target.is_changelog()
        && target.transform.filters.is_empty()
        // The lease with which one worker takes the whole table is kept under `state`.
        && job.state.is_some()
}

/// Whether this process has the split that the table's name hashes to.
fn has_anchor(splits: &BTreeMap<Split, bool>, table: &TableSpec) -> bool {
    splits.values().nth(place_of(table, splits.len())) == Some(&true)
}
