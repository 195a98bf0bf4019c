//! The source's checked settings, and what it learns while it runs. Reads, discovery and the consumer group share them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use anabranch_api::{Position, Result, TableSpec, lock};
use anabranch_client_kafka::FetchSettings;
use anabranch_formats::Decoding;

use crate::{
    cluster::{Cluster, Partitions, splits_of},
    properties::ClientSettings,
    seek_target::{Reset, SeekTarget},
    topics::Router,
};

pub(crate) struct Settings {
    pub(crate) client: ClientSettings,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) router: Router,
    pub(crate) decoding: Arc<Decoding>,
    pub(crate) max_poll_records: usize,
    pub(crate) discovery_interval: Option<Duration>,
    pub(crate) startup: SeekTarget,
    /// The user has chosen `startup`, and so accepts that it may come after the start of a stream.
    pub(crate) has_stated_startup: bool,
    pub(crate) reset: Reset,
    pub(crate) learned: Learned,
}

/// What the source comes to know after its config was checked.
#[derive(Default)]
pub(crate) struct Learned {
    /// The job's dead-letter topic, which must not be read even if the pattern matches it.
    pub(crate) dead_letter_topic: OnceLock<String>,
    /// The tables that discovery has found, by their names in the source.
    found_tables: Mutex<BTreeMap<String, Arc<TableSpec>>>,
    unfed_tables: Mutex<BTreeSet<String>>,
    /// The position that the last round of table discovery reached, with its notes.
    pub(crate) scanned: Mutex<Arc<Position>>,
    /// The same, if that round was in this process, which has then made sure that the notes fit the topics.
    pub(crate) confirmed: Mutex<Arc<Position>>,
}

impl Settings {
    /// The topics that the job may read.
    pub(crate) fn partitions(&self) -> Result<Partitions> {
        let mut topics = self.cluster.partitions(&self.router.topics)?;
        topics.retain(|topic, _| self.learned.dead_letter_topic.get().is_none_or(|own| **topic != **own));
        Ok(topics)
    }

    pub(crate) fn fetch_settings(&self, memory_bytes: usize, most_partition_bytes: usize) -> Result<FetchSettings> {
        self.client.fetch_settings(memory_bytes, most_partition_bytes, self.decoding.record_limit.max_bytes)
    }

    pub(crate) fn note_found(&self, tables: impl Iterator<Item = Arc<TableSpec>>) {
        lock(&self.learned.found_tables).extend(tables.map(|table| (table.from.clone(), table)));
    }

    pub(crate) fn warn_of_unfed(&self, TableSpec { name, from, .. }: &TableSpec) {
        if lock(&self.learned.unfed_tables).insert(name.clone()) {
            tracing::warn!("table {name}: no topic is named after `{from}` yet; `from: \"*\"` would take every topic");
        }
    }

    pub(crate) fn resolve(&self, table: Arc<TableSpec>, current: &Position, target: &SeekTarget) -> Result<Position> {
        let topics = self.partitions()?;
        let in_deleted = target.in_deleted_topics(&topics, current)?;
        let splits: Vec<_> = splits_of(&self.feeding(topics, table, current)).collect();
        let mut position = target.resolve(&self.cluster, &splits, current, self.reset)?;
        position.cursors.extend(in_deleted);
        Ok(Position { began: target.began(current), ..position })
    }

    /// Those of `topics` that feed a table, or that `current` shows to have fed it.
    pub(crate) fn feeding(&self, mut topics: Partitions, table: Arc<TableSpec>, current: &Position) -> Partitions {
        let found = lock(&self.learned.found_tables).clone().into_values();
        let tables: Vec<_> = [table].into_iter().chain(self.router.entries.iter().cloned()).chain(found).collect();
        let routes = self.router.routes(topics.keys(), &tables).by_topic;
        topics.retain(|topic, _| {
            routes.get(topic).is_some_and(|route| route.tables().contains(&0))
                || current.cursors.keys().any(|split| split.stream == *topic)
        });
        topics
    }
}
