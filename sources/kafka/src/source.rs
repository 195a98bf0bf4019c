//! Kafka behind the [`Source`] contract.

use std::{sync::Arc, time::Duration};

use anabranch_api::{
    ConsumerOffsets, Cursor, DeadLetterTopics, Discovery, Error, FoundTable, Lag, Log, Position, ReadRequest, Reader,
    RecordId, Result, SchemaRegistry, SeekableLog, Source, SourceCapabilities, TableDiscovery, TableSpec, blocking,
    dead_letters::DeadLetterStore,
};
use anabranch_formats::{Dispatcher, Registry, spawn_reader};
use async_trait::async_trait;

use crate::{
    cluster::splits_of,
    dead_letters::DeadLetterTopic,
    discover::{Search, recall_kinds},
    fetch::Fetcher,
    group::ConsumerGroup,
    lag, losses,
    offset_commits::OffsetCommits,
    poll,
    resume::Resume,
    seek_target::SeekTarget,
    settings::Settings,
    topics::{Topics, place},
};

/// The job can go on without a committed group offset, so it waits no longer than this for one.
const SHORT_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct KafkaSource {
    settings: Arc<Settings>,
    group: Option<Arc<ConsumerGroup>>,
    offset_commits: Arc<OffsetCommits>,
}

impl KafkaSource {
    pub(crate) fn new(settings: Settings, group: Option<&str>) -> Self {
        let settings = Arc::new(settings);
        let group = group.map(|name| Arc::new(ConsumerGroup::new(name, &settings)));
        Self { settings, group, offset_commits: Arc::default() }
    }

    /// Runs a call that blocks.
    async fn ask<T: Send + 'static>(&self, call: impl FnOnce(&Settings) -> Result<T> + Send + 'static) -> Result<T> {
        let settings = self.settings.clone();
        blocking(move || call(&settings)).await
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            log: Some(self),
            seekable_log: Some(self),
            discovery: Some(self),
            consumer_offsets: Some(self),
            group: self.group.clone().map(|group| group as _),
            dead_letter_topics: Some(self),
            schema_registry: Some(self),
            ..SourceCapabilities::default()
        }
    }

    async fn end(&self) -> Result<Position> {
        self.ask(|settings| {
            let offsets = settings.cluster.offsets(&splits_of(&settings.partitions()?).collect::<Vec<_>>())?;
            let cursors = offsets.into_iter().map(|(split, held)| (split, Cursor::at(held.end)));
            Ok(Position::new(Some(format!("kafka:{}", settings.cluster.id()?)), cursors))
        })
        .await
    }

    async fn lag(&self, table: &TableSpec, position: &Position) -> Result<Lag> {
        let table = Arc::new(table.clone());
        let position = position.clone();
        let behind = move |settings: &Settings| {
            let topics = settings.feeding(settings.partitions()?, table, &position);
            lag::behind(&settings.cluster, &position, &Vec::from_iter(splits_of(&topics)))
        };
        self.ask(behind).await
    }

    fn locate(&self, RecordId { split, offset }: &RecordId) -> String {
        format!("{}, offset {offset}", place(split))
    }
}

#[async_trait]
impl Log for KafkaSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        // If the schema registry has failed, the read stays closed until the registry answers again, even if Kafka
        // does.
        self.ask(|settings| settings.decoding.registry.as_ref().map_or(Ok(()), Registry::recover)).await?;
        let settings = self.settings.clone();
        let dispatcher = Dispatcher::new(&settings.decoding, &request, &settings.router.entries);
        let decoding_bytes = request.memory_bytes / 4;
        // The last quarter is for the partitions that run ahead.
        let client_bytes = request.memory_bytes / 2;
        spawn_reader(dispatcher, decoding_bytes, move |feeder| {
            Fetcher::new(&settings, &request, client_bytes, feeder)?.run()
        })
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        let RecordId { split, offset } = record.clone();
        self.ask(move |settings| {
            let fingerprint = poll::fingerprint_from(settings, split, offset)?;
            Ok(Some(Resume::new(fingerprint).cursor(offset)))
        })
        .await
    }
}

#[async_trait]
impl SeekableLog for KafkaSource {
    async fn seek(&self, table: &TableSpec, current: &Position, target: &str) -> Result<Position> {
        let table = Arc::new(table.clone());
        let current = current.clone();
        let target = SeekTarget::parse(target).map_err(Error::failed)?;
        self.ask(move |settings| settings.resolve(table, &current, &target)).await
    }
}

#[async_trait]
impl SchemaRegistry for KafkaSource {
    async fn probe(&self) -> Result<()> {
        self.ask(|settings| settings.decoding.registry.as_ref().map_or(Ok(()), Registry::probe)).await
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
        let wanted = wanted.to_vec();
        let known = known.to_vec();
        let scanned = scanned.clone();
        self.ask(move |settings| {
            let discovery = Search::new(settings, &wanted, &known, scanned).run()?;
            let spec = |table: &FoundTable| TableSpec { from: table.from.clone(), ..TableSpec::new(&table.name, &[]) };
            settings.note_found(known.into_iter().chain(discovery.tables.iter().map(spec).map(Arc::new)));
            Ok(discovery)
        })
        .await
    }

    fn recall(&self, known: &[Arc<TableSpec>], scanned: &Position) {
        recall_kinds(&self.settings, scanned);
        self.settings.note_found(known.iter().cloned());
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
        let cluster = self.settings.cluster.clone();
        let group = self.group.clone();
        let sent = self.offset_commits.send(move || {
            let as_member = group.and_then(|group| group.commit_offsets(&position));
            let outcome = as_member.unwrap_or_else(|| cluster.commit_group_offsets(&position));
            let log = |error: &Error| tracing::debug!("the group's offsets were not updated: {}", error.message());
            outcome.inspect_err(log).is_ok()
        });
        let Some(sent) = sent else { return false };
        matches!(tokio::time::timeout(SHORT_WAIT, sent).await, Ok(Ok(true)))
    }

    async fn start(&self, table: &TableSpec) -> Result<Position> {
        if self.settings.startup == SeekTarget::Earliest {
            return Ok(Position::default());
        }
        let spec = Arc::new(table.clone());
        let resolve = |settings: &Settings| settings.resolve(spec, &Position::default(), &settings.startup);
        let start = self.ask(resolve).await?;
        self.settings.startup.announce(&table.name, &start);
        Ok(start)
    }

    fn starts_where_acknowledged(&self) -> bool {
        self.settings.startup == SeekTarget::GroupOffsets
    }

    async fn beginnings(&self, table: &TableSpec, current: &Position) -> Result<Position> {
        let table = Arc::new(table.clone());
        let current = current.clone();
        self.ask(move |settings| {
            let earliest = settings.resolve(table.clone(), &current, &SeekTarget::Earliest)?;
            losses::check_beginnings(settings, &table, &current, &earliest).map(|()| earliest)
        })
        .await
    }
}

impl DeadLetterTopics for KafkaSource {
    fn dead_letter_topic(&self, job_name: &str, topic: &str) -> Result<Arc<dyn DeadLetterStore>, String> {
        if matches!(&self.settings.router.topics, Topics::Listed(_)) && self.settings.router.topics.contains(topic) {
            return Err("the job reads this topic, so it would read its own dead letters".into());
        }
        self.settings.learned.dead_letter_topic.get_or_init(|| topic.to_owned());
        Ok(Arc::new(DeadLetterTopic::new(&self.settings.client, job_name, topic)))
    }
}
