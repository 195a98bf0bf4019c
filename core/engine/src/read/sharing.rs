//! Decides which lanes share a feed.
//!
//! A lane that opens later, opens again or holds up the others gets another feed, and the running ones go on
//! undisturbed. Once it has caught up, it takes its old place in the first feed again. Only where there is no such
//! place are two feeds merged, by starting one read in place of both.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anabranch_api::{Error, Position, Source, Splits};
use tokio::{sync::mpsc, task::JoinHandle, time::Instant};

use super::{
    feed::{self, Subscriptions, group_by},
    phases::can_share_read,
    subscription::{End, Subscription},
};
use crate::run::Run;

/// A sink's main feed has the sink's whole share of reader memory, and each further one half of it. A lane that would
/// need yet another is added to the smallest of the further ones, which starts again.
const MAX_FEEDS_PER_SINK: usize = 3;
/// A busy feed may never be at exactly the place of a lane that wants to rejoin it, so after this time they are merged.
const REJOIN_LIMIT: Duration = Duration::from_secs(30);
/// Starting a feed again costs next to nothing if it is younger than this, or has had no rows for this long.
const QUIET_TIME: Duration = Duration::from_secs(5);
const MAX_QUEUED_SUBSCRIPTIONS: usize = 64;

pub(crate) struct Feeds {
    run: Arc<Run>,
    sender: mpsc::Sender<Subscription>,
    receiver: mpsc::Receiver<Subscription>,
    /// The subscriptions that have no feed yet.
    waiting: Subscriptions,
    /// The oldest comes first.
    feeds: Vec<RunningFeed>,
}

impl Feeds {
    pub(crate) fn new(run: Arc<Run>) -> Self {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_SUBSCRIPTIONS);
        Self { run, sender, receiver, waiting: Vec::new(), feeds: Vec::new() }
    }

    /// Returns the channel through which lanes subscribe.
    pub(crate) fn subscriptions(&self) -> mpsc::Sender<Subscription> {
        self.sender.clone()
    }

    /// Waits for new subscriptions, which get a feed at the next [`regroup`](Self::regroup). It is safe to cancel.
    pub(crate) async fn accept(&mut self) {
        let mut accepted = Vec::new();
        self.receiver.recv_many(&mut accepted, MAX_QUEUED_SUBSCRIPTIONS).await;
        self.waiting.extend(accepted.into_iter().map(Arc::new));
    }

    /// Whether no lane waits for more.
    pub(crate) fn is_idle(&self) -> bool {
        self.all().all(|subscription| !subscription.is_open())
    }

    /// Goes from the oldest feed's subscriptions to those that have no feed yet.
    fn all(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.feeds.iter().flat_map(|feed| &feed.subscriptions).chain(&self.waiting)
    }

    pub(crate) async fn regroup(&mut self) {
        if !self.receiver.is_empty() {
            self.accept().await;
        }
        self.rejoin();
        self.split_off_slow_sinks();
        while let Some(index) = self.feeds.iter().position(|feed| feed.task.is_finished() || feed.open().count() == 0) {
            self.feeds.remove(index).stop().await;
        }
        if let Some((older, younger)) = self.pair_to_merge() {
            let mut merged = self.feeds.remove(younger).stop().await;
            merged.extend(self.feeds.remove(older).stop().await);
            self.start(merged).await;
        }
        let waiting = std::mem::take(&mut self.waiting);
        self.start(waiting).await;
        self.run.options.progress.readers.store(self.feeds.len(), Relaxed);
    }

    /// Ends every read, and takes no more subscriptions. The lanes still get what is in their queues.
    pub(crate) async fn stop(&mut self) {
        self.receiver.close();
        self.waiting.clear();
        for feed in std::mem::take(&mut self.feeds) {
            feed.stop().await;
        }
    }

    /// Moves the lanes that have caught up with their place in an older feed back into it.
    fn rejoin(&self) {
        let mut vacant = BTreeMap::<_, Vec<_>>::new();
        for subscription in self.all() {
            let lane = &subscription.lane;
            if subscription.is_vacant() {
                vacant.entry(lane.id).or_default().push(subscription);
            } else if let Some(places) = vacant.get(&lane.id).filter(|_| !lane.memory.queue_is_congested()) {
                places.iter().for_each(|place| place.take_back(subscription, &*self.run.job.source));
            }
        }
    }

    /// The lanes of a sink share its queue memory, so they all leave a feed that one of them holds up.
    fn split_off_slow_sinks(&mut self) {
        for feed in &self.feeds {
            let slow: BTreeSet<_> = feed.open().filter(|it| it.state().is_too_slow).map(|it| it.lane.id.sink).collect();
            for &sink in &slow {
                tracing::info!("sink {}: falling behind; it reads on its own", self.run.job.sinks[sink]);
            }
            let leaving = feed.open().filter(|it| slow.contains(&it.lane.id.sink));
            self.waiting.extend(leaving.map(|it| Arc::new(it.split_off())));
        }
    }

    /// Finds two feeds that one read could replace, and for which that is worth a restart.
    fn pair_to_merge(&mut self) -> Option<(usize, usize)> {
        let source = &*self.run.job.source;
        let mut pairs = (0..self.feeds.len()).flat_map(|younger| (0..younger).map(move |older| (older, younger)));
        pairs.find(|&(older, younger)| {
            let Ok([older, younger]) = self.feeds.get_disjoint_mut([older, younger]) else { return false };
            if !can_share(source, &older.tracked(), &younger.open().cloned().collect::<Vec<_>>()) {
                return false;
            }
            if older.has_place_for(younger)
                && *younger.rejoin_until.get_or_insert(Instant::now() + REJOIN_LIMIT) > Instant::now()
            {
                return false;
            }
            older.started.elapsed() < QUIET_TIME || (older.is_quiet() && younger.is_quiet()) || older.overlaps(younger)
        })
    }

    /// Starts as few feeds as can serve `subscriptions`. Those of one sink stay together.
    async fn start(&mut self, mut subscriptions: Subscriptions) {
        subscriptions.retain(|subscription| subscription.is_open());
        while let Some(index) = self.feed_to_replace(&subscriptions) {
            subscriptions.extend(self.feeds.remove(index).stop().await);
        }
        // A feed that was stopped may have given its last event to only some sinks, so all are compared anew.
        let mut groups: Vec<Subscriptions> = Vec::new();
        for lanes in group_by(&subscriptions, |it| it.lane.id.sink).into_values() {
            match groups.iter_mut().find(|group| can_share(&*self.run.job.source, group, &lanes)) {
                Some(group) => group.extend(lanes),
                None => groups.push(lanes),
            }
        }
        groups.into_iter().for_each(|group| self.spawn(group));
    }

    /// Finds the smallest further feed of a sink that needs one more and may not have it.
    fn feed_to_replace(&self, subscriptions: &[Arc<Subscription>]) -> Option<usize> {
        let feeds_of = |sink| self.feeds.iter().enumerate().filter(move |(_, feed)| feed.is_main.contains_key(&sink));
        let mut sinks = subscriptions.iter().map(|it| it.lane.id.sink);
        let full = sinks.find(|&sink| feeds_of(sink).count() >= MAX_FEEDS_PER_SINK)?;
        let is_main = |feed: &RunningFeed| feed.is_main.get(&full) == Some(&true);
        feeds_of(full).min_by_key(|(_, feed)| (is_main(feed), feed.open().count())).map(|(index, _)| index)
    }

    fn spawn(&mut self, subscriptions: Subscriptions) {
        let has_main = |sink| self.feeds.iter().any(|feed| feed.is_main.get(&sink) == Some(&true));
        let sinks = group_by(&subscriptions, |it| it.lane.id.sink).into_keys();
        let is_main: BTreeMap<_, _> = sinks.map(|sink| (sink, !has_main(sink))).collect();
        let whole = self.run.shares().reader_bytes_per_sink;
        let memory_bytes = is_main.values().map(|&is_main| if is_main { whole } else { whole / 2 }).sum();
        let task = tokio::spawn(feed::serve(self.run.clone(), subscriptions.clone(), memory_bytes));
        self.feeds.push(RunningFeed { subscriptions, is_main, task, started: Instant::now(), rejoin_until: None });
    }
}

/// Whether the lanes of both sets keep up with their queues, and are at about the same place in each common table.
fn can_share(source: &dyn Source, first: &[Arc<Subscription>], second: &[Arc<Subscription>]) -> bool {
    let keeps_up = |it: &Arc<Subscription>| !(it.is_open() && it.lane.memory.queue_is_congested());
    let in_both = |one: &Subscription, other: &Subscription| one.state().delivered.within(other.lane.splits.as_ref());
    let by_table = group_by(second, |it| it.lane.id.table);
    first.iter().chain(second).all(keeps_up)
        && first.iter().all(|ours| {
            let mut theirs = by_table.get(&ours.lane.id.table).into_iter().flatten();
            theirs.all(|theirs| can_share_read(source, &in_both(theirs, ours), &in_both(ours, theirs)))
        })
}

struct RunningFeed {
    subscriptions: Subscriptions,
    /// For each of its sinks, whether it has that sink's whole share of reader memory.
    is_main: BTreeMap<usize, bool>,
    task: JoinHandle<()>,
    started: Instant,
    /// It is set once the feed has come close to one that its lanes can rejoin.
    rejoin_until: Option<Instant>,
}

impl RunningFeed {
    fn open(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.subscriptions.iter().filter(|it| it.is_open())
    }

    /// Returns the subscriptions whose positions show where the read is.
    fn tracked(&self) -> Subscriptions {
        self.subscriptions.iter().filter(|it| it.is_open() || it.is_vacant()).cloned().collect()
    }

    fn has_place_for(&self, other: &Self) -> bool {
        let vacant: BTreeSet<_> = self.subscriptions.iter().filter(|it| it.is_vacant()).map(|it| it.lane.id).collect();
        other.open().any(|it| vacant.contains(&it.lane.id))
    }

    fn is_quiet(&self) -> bool {
        self.open().all(|it| it.state().last_rows_at.elapsed() >= QUIET_TIME)
    }

    /// Whether both feeds read the same records of some split, so that one read would spare the source some work.
    fn overlaps(&self, other: &Self) -> bool {
        let ours = self.slowest();
        let theirs = other.slowest();
        let common = ours.cursors.keys().filter(|split| theirs.cursors.contains_key(split));
        let common = Splits::new(common.cloned().collect());
        let have_common_table = || {
            let tables: BTreeSet<_> = self.tracked().iter().map(|it| it.lane.id.table).collect();
            other.open().any(|it| tables.contains(&it.lane.id.table))
        };
        !common.is_empty() && (have_common_table() || ours.within(Some(&common)).is_near(&theirs.within(Some(&common))))
    }

    fn slowest(&self) -> Position {
        let mut slowest = Position::default();
        self.tracked().iter().for_each(|it| slowest.lower_to(&it.state().delivered));
        slowest
    }

    /// Waits for the read to end, so that two feeds never serve one subscription. Returns those that are still open.
    async fn stop(mut self) -> Subscriptions {
        self.task.abort();
        if let Some(panic) = (&mut self.task).await.err().filter(|error| error.is_panic()) {
            let end = End::Failed(Error::internal(panic));
            self.subscriptions.iter().for_each(|subscription| subscription.end(end.clone()));
        }
        self.open().cloned().collect()
    }
}

impl Drop for RunningFeed {
    fn drop(&mut self) {
        self.task.abort();
    }
}
