//! Which lanes of a job one process runs, and how much of each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{
    Division, SourceKind, Split, Splits, TableSpec,
    cluster::{Assignment, Shard, place_of},
};

use crate::{Job, JobTable, OnDrop, WorkUnit};

#[derive(Clone)]
pub(crate) enum Work {
    All,
    Shard(Shard),
    Assigned(Arc<dyn Assignment>),
}

/// What keeps other processes away from a lane, beyond the lease of the job, the shard or the sink's own table.
#[derive(Clone, Default)]
pub(crate) struct Portion {
    /// A lease on the lane's folder.
    pub(crate) is_leased: bool,
    pub(crate) division: Option<Division>,
    /// `None` for all.
    pub(crate) splits: Option<Splits>,
}

impl Work {
    /// This process's lanes of a table, by sink.
    pub(crate) fn portions(&self, job: &Job, table: &JobTable) -> BTreeMap<usize, Portion> {
        let sinks = 0..table.targets.len();
        match self {
            Self::Shard(Shard { index, count }) if place_of(&table.spec, *count) != *index => BTreeMap::new(),
            Self::All | Self::Shard(_) => sinks.map(|sink| (sink, Portion::default())).collect(),
            Self::Assigned(assignment) => assigned(&**assignment, job, table),
        }
    }
}

fn assigned(assignment: &dyn Assignment, job: &Job, table: &JobTable) -> BTreeMap<usize, Portion> {
    let splits = assignment.of_table(&table.spec);
    // A table that is not divided goes with one of its own splits, so that one read can serve all its sinks.
    let has_table =
        if splits.is_empty() { has_anchor(&assignment.all(), &table.spec) } else { has_anchor(&splits, &table.spec) };
    let ours: BTreeSet<_> = splits.iter().filter(|(_, is_ours)| **is_ours).map(|(split, _)| split.clone()).collect();
    let part = (ours.len() < splits.len()).then(|| Arc::new(ours));
    let portions = table.targets.iter().enumerate().filter_map(|(sink, target)| {
        let (division, is_stream) =
            (target.sink.capabilities().division, job.source.capabilities().kind == SourceKind::ChangeStream);
        // Only a writer that sees every split can tell that a column has left them all.
        let may_divide = target.config.work_unit != Some(WorkUnit::Table) && target.on_drop() != OnDrop::Apply;
        // The lease with which one worker takes the table whole lies under `state`.
        let splits = part.clone().filter(|_| may_divide && job.state.is_some() && is_stream && division.is_some());
        // What a table source's writer sends too late cannot be replayed, so it must stop in time.
        let is_leased = !(target.sink.commit_policy().is_atomic || is_stream && division.is_some());
        let is_ours = splits.as_ref().map_or(has_table, |splits| !splits.is_empty());
        is_ours.then_some((sink, Portion { is_leased, division, splits }))
    });
    portions.collect()
}

fn has_anchor(splits: &BTreeMap<Split, bool>, table: &TableSpec) -> bool {
    splits.values().nth(place_of(table, splits.len())) == Some(&true)
}
