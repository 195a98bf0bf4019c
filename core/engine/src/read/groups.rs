//! Keeps sinks that are level on one feed, and the others apart.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anabranch_api::Error;
use futures::FutureExt;
use tokio::task::JoinHandle;

use super::{
    feed,
    intake::{End, Intake},
    phases::can_share_read,
};
use crate::Run;

/// Sinks that share a feed. A sink's tables stay together, which bounds the readers by the number of sinks.
struct Group {
    sinks: BTreeSet<usize>,
    feed: Option<JoinHandle<Option<usize>>>,
}

impl Group {
    /// Waits for the feed to end, so that two feeds never serve one intake.
    async fn stop(&mut self) {
        if let Some(feed) = self.feed.take() {
            feed.abort();
            let _ = feed.await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.feed.iter().for_each(JoinHandle::abort);
    }
}

pub(crate) struct Groups {
    run: Arc<Run>,
    intakes: Vec<Arc<Intake>>,
    groups: Vec<Group>,
    /// Sinks whose feed must start again: they have a new intake, or they held the others back.
    to_restart: BTreeSet<usize>,
}

impl Groups {
    pub(crate) fn new(run: Arc<Run>) -> Self {
        Self { run, intakes: Vec::new(), groups: Vec::new(), to_restart: BTreeSet::new() }
    }

    pub(crate) fn add(&mut self, intake: Arc<Intake>) {
        self.to_restart.insert(intake.sink);
        self.intakes.push(intake);
    }

    /// Whether no lane waits for more.
    pub(crate) fn is_idle(&self) -> bool {
        self.intakes.iter().all(|intake| !intake.is_open())
    }

    fn intakes_of<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Arc<Intake>> {
        self.intakes.iter().filter(|intake| group.sinks.contains(&intake.sink))
    }

    pub(crate) async fn regroup(&mut self) {
        self.collect_finished_feeds();
        self.intakes.retain(|intake| intake.is_open());
        let open: BTreeSet<_> = self.intakes.iter().map(|intake| intake.sink).collect();
        // A feed may be cut off between two sinks, so those that it leaves must prove again that they are level.
        let mut alone = std::mem::take(&mut self.to_restart);
        for group in &mut self.groups {
            if group.feed.is_none() || !group.sinks.is_disjoint(&alone) {
                group.stop().await;
                alone.append(&mut group.sinks);
            }
            group.sinks.retain(|sink| open.contains(sink));
        }
        self.groups.retain(|group| !group.sinks.is_empty());
        self.groups.extend(alone.intersection(&open).map(|&sink| Group { sinks: [sink].into(), feed: None }));

        while let Some((first, second)) = self.level_pair() {
            if self.groups[first].feed.is_some() || self.groups[second].feed.is_some() {
                // They may have moved until their feeds stood still, so the pair is judged once more.
                for index in [second, first] {
                    let mut group = self.groups.remove(index);
                    group.stop().await;
                    self.groups.extend(group.sinks.iter().map(|&sink| Group { sinks: [sink].into(), feed: None }));
                }
            } else {
                let mut joining = self.groups.remove(second);
                self.groups[first].sinks.append(&mut joining.sinks);
            }
        }
        for index in 0..self.groups.len() {
            if self.groups[index].feed.is_none() {
                let intakes = self.intakes_of(&self.groups[index]).filter(|intake| intake.is_open()).cloned().collect();
                self.groups[index].feed = Some(tokio::spawn(feed::feed(self.run.clone(), intakes)));
            }
        }
        self.run.options.progress.readers.store(self.groups.len(), Relaxed);
    }

    fn collect_finished_feeds(&mut self) {
        for group in &mut self.groups {
            match group.feed.take_if(|feed| feed.is_finished()).and_then(FutureExt::now_or_never) {
                Some(Ok(Some(slow_sink))) => {
                    tracing::info!("sink {}: falling behind; it reads on its own", self.run.job.sinks[slow_sink]);
                }
                Some(Err(panic)) => {
                    let end = End::SourceFailed(Error::internal(panic));
                    let intakes = self.intakes.iter().filter(|intake| group.sinks.contains(&intake.sink));
                    intakes.for_each(|intake| intake.end(end.clone()));
                }
                Some(Ok(None)) | None => {}
            }
        }
    }

    /// Two groups that are at about the same place, and both keep up with their feed.
    fn level_pair(&self) -> Option<(usize, usize)> {
        let keeps_up = |group| self.intakes_of(group).all(|intake| !intake.memory.queue_is_congested());
        let are_level = |first, second| {
            let mut by_table = BTreeMap::<_, Vec<_>>::new();
            self.intakes_of(second).for_each(|theirs| by_table.entry(theirs.table_id).or_default().push(theirs));
            self.intakes_of(first).all(|ours| {
                let mut theirs = by_table.get(&ours.table_id).into_iter().flatten();
                theirs.all(|theirs| {
                    let in_both = |one: &Intake, other: &Intake| one.state().delivered.within(other.splits.as_ref());
                    can_share_read(&*self.run.job.source, &in_both(theirs, ours), &in_both(ours, theirs))
                })
            })
        };
        let mut pairs = (0..self.groups.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        pairs.find(|&(first, second)| {
            let (first, second) = (&self.groups[first], &self.groups[second]);
            keeps_up(first) && keeps_up(second) && are_level(first, second)
        })
    }

    pub(crate) async fn end_all(&mut self) {
        for mut group in std::mem::take(&mut self.groups) {
            group.stop().await;
        }
        self.intakes.drain(..).for_each(|intake| intake.end(End::Shutdown));
    }
}
