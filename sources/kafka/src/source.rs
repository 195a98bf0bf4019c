//! Kafka behind the [`Source`] contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use anabranch_api::{
    ConsumerOffsets, Cursor, DeadLetterTopics, Discovery, Error, Lag, Log, Position, ReadRequest, Reader, RecordId,
    Result, Source, SourceCapabilities, TableDiscovery, TableSpec, blocking, cluster::Group,
    dead_letters::DeadLetterStore, lock,
};
use anabranch_formats::{Decoding, Dispatcher, Registry, spawn_reader};
use async_trait::async_trait;

use crate::{
    cluster::{Cluster, Partitions, splits_of},
    discover::{Search, recall_kinds},
    fetch::Fetcher,
    group::ConsumerGroup,
    headers, lag,
    letters::DeadLetterTopic,
    losses,
    offset_commits::OffsetCommits,
    place::{Place, Reset},
    poll,
    properties::ClientSettings,
    topics::{Router, Topics},
    witness::Witness,
};

/// Group offsets and witnesses are no condition for going on, so the job waits no longer for them.
const SHORT_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Settings {
    pub(crate) client: ClientSettings,
    pub(crate) router: Router,
    pub(crate) decoding: Arc<Decoding>,
    pub(crate) max_poll_records: usize,
    pub(crate) discovery_interval: Option<Duration>,
    pub(crate) startup: Place,
    /// The user has chosen `startup`, and so accepts that it may come after the start of a stream.
    pub(crate) has_stated_startup: bool,
    pub(crate) reset: Reset,
    pub(crate) learned: Learned,
}

/// What the source comes to know after its config was checked.
#[derive(Default)]
pub(crate) struct Learned {
    /// The job's own topic, which a pattern may match.
    letter_topic: OnceLock<String>,
    /// By their names in the source.
    found_tables: Mutex<BTreeMap<String, Arc<TableSpec>>>,
    unfed_tables: Mutex<BTreeSet<String>>,
    /// The notes of the last search for tables.
    pub(crate) scanned: Mutex<Arc<Position>>,
}

impl Settings {
    /// The topics that the job may read.
    pub(crate) fn partitions(&self, cluster: &Cluster) -> Result<Partitions> {
        let mut topics = cluster.partitions(&self.router.topics)?;
        topics.retain(|topic, _| self.learned.letter_topic.get().is_none_or(|letters| **topic != **letters));
        Ok(topics)
    }

    pub(crate) fn warn_of_unfed(&self, TableSpec { name, from, .. }: &TableSpec) {
        if lock(&self.learned.unfed_tables).insert(name.clone()) {
            tracing::warn!("table {name}: no topic is named after `{from}` yet; `from: \"*\"` would take every topic");
        }
    }

    fn resolve(&self, cluster: &Cluster, table: Arc<TableSpec>, current: &Position, place: &Place) -> Result<Position> {
        let topics = self.partitions(cluster)?;
        let in_deleted = place.in_deleted_topics(&topics, current)?;
        let splits: Vec<_> = splits_of(&self.feeding(topics, table, current)).collect();
        let mut position = place.resolve(cluster, &splits, current, self.reset)?;
        position.cursors.extend(in_deleted);
        Ok(Position { began: place.began(current), ..position })
    }

    /// Those of `topics` that feed a table, or that `current` shows to have fed it.
    fn feeding(&self, mut topics: Partitions, table: Arc<TableSpec>, current: &Position) -> Partitions {
        let found = lock(&self.learned.found_tables).clone().into_values();
        let tables: Vec<_> = [table].into_iter().chain(self.router.entries.iter().cloned()).chain(found).collect();
        let routes = self.router.routes(&Vec::from_iter(topics.keys().cloned()), &tables).by_topic;
        topics.retain(|topic, _| {
            routes.get(topic).is_some_and(|route| route.tables().contains(&0))
                || current.cursors.keys().any(|split| split.stream == *topic)
        });
        topics
    }
}

pub(crate) struct KafkaSource {
    settings: Arc<Settings>,
    cluster: Arc<Cluster>,
    group: Option<ConsumerGroup>,
    /// The same group, as the engine takes it.
    shared_group: Option<Arc<dyn Group>>,
    offset_commits: Arc<OffsetCommits>,
}

impl KafkaSource {
    pub(crate) fn new(settings: Settings, group: Option<&str>) -> Self {
        let settings = Arc::new(settings);
        let group = group.map(|name| ConsumerGroup::new(name, &settings));
        Self {
            shared_group: group.clone().map(|group| Arc::new(group) as _),
            group,
            cluster: Arc::new(Cluster::new(&settings.client)),
            settings,
            offset_commits: Arc::default(),
        }
    }

    /// Runs a call that blocks.
    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Settings, &Cluster) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cluster, settings) = (self.cluster.clone(), self.settings.clone());
        blocking(move || call(&settings, &cluster)).await
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        // The end of a run should not wait for the brokers.
        self.cluster.disconnect();
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            log: Some(self),
            discovery: Some(self),
            consumer_offsets: Some(self),
            group: self.shared_group.as_ref(),
            dead_letter_topics: Some(self),
            ..SourceCapabilities::default()
        }
    }

    async fn end(&self) -> Result<Position> {
        self.ask(|settings, cluster| {
            let offsets = cluster.offsets(&splits_of(&settings.partitions(cluster)?).collect::<Vec<_>>())?;
            let cursors = offsets.into_iter().map(|(split, held)| (split, Cursor::at(held.end)));
            Ok(Position::new(Some(format!("kafka:{}", cluster.id()?)), cursors))
        })
        .await
    }

    async fn probe(&self) -> Result<()> {
        self.ask(|settings, _| settings.decoding.registry.as_ref().map_or(Ok(()), Registry::probe)).await
    }

    async fn lag(&self, table: &TableSpec, position: &Position) -> Result<Lag> {
        let (table, position) = (Arc::new(table.clone()), position.clone());
        let behind = move |settings: &Settings, cluster: &Cluster| {
            let topics = settings.feeding(settings.partitions(cluster)?, table, &position);
            lag::behind(cluster, &position, &Vec::from_iter(splits_of(&topics)))
        };
        self.ask(behind).await
    }

    fn locate(&self, RecordId { split, offset }: &RecordId) -> String {
        format!("topic {}, partition {}, offset {offset}", split.stream, split.partition)
    }
}

#[async_trait]
impl Log for KafkaSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        // An outage of the registry is not over just because Kafka answers.
        self.ask(|settings, _| settings.decoding.registry.as_ref().map_or(Ok(()), Registry::recover)).await?;
        let (cluster, settings) = (self.cluster.clone(), self.settings.clone());
        let dispatcher = Dispatcher::new(&settings.decoding, &request, &settings.router.entries);
        let decoding_bytes = request.memory_bytes / 4;
        // The last quarter is for the partitions that run ahead.
        let client_bytes = request.memory_bytes / 2;
        spawn_reader(dispatcher, decoding_bytes, move |feeder| {
            Fetcher::new(&settings, &cluster, &request, client_bytes, feeder)?.run()
        })
    }

    async fn seek(&self, table: &TableSpec, current: &Position, place: &str) -> Result<Position> {
        let (table, current, place) =
            (Arc::new(table.clone()), current.clone(), Place::parse(place).map_err(Error::failed)?);
        self.ask(move |settings, cluster| settings.resolve(cluster, table, &current, &place)).await
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        let RecordId { split, offset } = record.clone();
        self.ask(move |settings, _| {
            let probe = poll::probe(settings, &split, offset)?;
            let record = probe.poll(SHORT_WAIT).and_then(Result::ok);
            let witness = record.map(|record| {
                Witness::of(&headers::message(&record, settings.decoding.format, &mut Default::default()))
            });
            Ok(Some(Witness::cursor(witness, offset)))
        })
        .await
    }
}

#[async_trait]
impl TableDiscovery for KafkaSource {
    fn discovery_interval(&self) -> Option<Duration> {
        self.settings.discovery_interval
    }

    async fn discover(
        &self,
        wanted: &[Arc<TableSpec>],
        known: &[Arc<TableSpec>],
        scanned: &Position,
    ) -> Result<Discovery> {
        let (wanted, known, scanned) = (wanted.to_vec(), known.to_vec(), scanned.clone());
        self.ask(move |settings, cluster| {
            let discovery = Search::new(settings, &wanted, &known, scanned).run(cluster)?;
            let new = discovery
                .tables
                .iter()
                .map(|table| TableSpec { from: table.from.clone(), ..TableSpec::new(&table.name, &[]) });
            let tables = known.iter().cloned().chain(new.map(Arc::new));
            lock(&settings.learned.found_tables).extend(tables.map(|table| (table.from.clone(), table)));
            Ok(discovery)
        })
        .await
    }

    fn recall(&self, known: &[Arc<TableSpec>], scanned: &Position) {
        recall_kinds(&self.settings, scanned);
        lock(&self.settings.learned.found_tables).extend(known.iter().map(|table| (table.from.clone(), table.clone())));
    }
}

#[async_trait]
impl ConsumerOffsets for KafkaSource {
    async fn acknowledge(&self, position: &Position) -> bool {
        let mut position = position.clone();
        position.cursors.retain(|split, _| self.settings.router.topics.contains(&split.stream));
        if position.cursors.is_empty() {
            return true;
        }
        let (cluster, group) = (self.cluster.clone(), self.group.clone());
        let sent = self.offset_commits.send(move || {
            let as_member = group.and_then(|group| group.commit_offsets(&position));
            let outcome = as_member.unwrap_or_else(|| cluster.commit_group_offsets(&position));
            outcome
                .inspect_err(|error| tracing::debug!("the group's offsets were not updated: {}", error.message()))
                .is_ok()
        });
        let Some(sent) = sent else { return false };
        matches!(tokio::time::timeout(SHORT_WAIT, sent).await, Ok(Ok(true)))
    }

    async fn start(&self, table: &TableSpec) -> Result<Position> {
        if self.settings.startup == Place::Earliest {
            return Ok(Position::default());
        }
        let spec = Arc::new(table.clone());
        let resolve = |settings: &Settings, cluster: &Cluster| {
            settings.resolve(cluster, spec, &Position::default(), &settings.startup)
        };
        let start = self.ask(resolve).await?;
        self.settings.startup.announce(&table.name, &start);
        Ok(start)
    }

    fn starts_where_acknowledged(&self) -> bool {
        self.settings.startup == Place::GroupOffsets
    }

    async fn beginnings(&self, table: &TableSpec, current: &Position) -> Result<Position> {
        let (table, current) = (Arc::new(table.clone()), current.clone());
        self.ask(move |settings, cluster| {
            let earliest = settings.resolve(cluster, table.clone(), &current, &Place::Earliest)?;
            losses::check_beginnings(settings, cluster, &table, &current, &earliest).map(|()| earliest)
        })
        .await
    }
}

impl DeadLetterTopics for KafkaSource {
    fn dead_letter_topic(&self, job_name: &str, topic: &str) -> Result<Arc<dyn DeadLetterStore>, String> {
        if matches!(&self.settings.router.topics, Topics::Listed(_)) && self.settings.router.topics.contains(topic) {
            return Err("the job reads this topic, so it would read its own dead letters".into());
        }
        self.settings.learned.letter_topic.get_or_init(|| topic.to_owned());
        Ok(Arc::new(DeadLetterTopic::new(&self.settings.client, job_name, topic)))
    }
}
