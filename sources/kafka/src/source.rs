//! Kafka behind the [`Source`] contract.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anabranch_core::{Cursor, Position, ReadRequest, Reader, RecordId, Result, Source, SourceKind, blocking};
use anabranch_formats::{Decoding, Route, spawn_reader};
use async_trait::async_trait;

use crate::{cluster::Cluster, fetch::Fetcher, properties::ClientSettings};

/// Group offsets serve only dashboards, so the job waits no longer for them.
const GROUP_COMMIT_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Settings {
    pub(crate) client: ClientSettings,
    pub(crate) routes: BTreeMap<Arc<str>, Route>,
    pub(crate) decoding: Decoding,
    pub(crate) max_poll_records: usize,
    pub(crate) discovery_interval: Option<Duration>,
}

pub(crate) struct KafkaSource {
    settings: Arc<Settings>,
    cluster: Mutex<Option<Arc<Cluster>>>,
    group_commit: Arc<tokio::sync::Mutex<()>>,
}

impl KafkaSource {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), cluster: Mutex::default(), group_commit: Arc::default() }
    }

    /// Connects at the first use, since checking a config does no I/O.
    fn cluster(&self) -> Result<Arc<Cluster>> {
        match &mut *self.cluster.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(cluster) => Ok(cluster.clone()),
            slot => Ok(slot.insert(Arc::new(Cluster::new(&self.settings.client)?)).clone()),
        }
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        // Closing a client waits for its brokers, which the end of a run should not.
        if let Some(cluster) = self.cluster.get_mut().ok().and_then(Option::take) {
            let _ = std::thread::Builder::new().spawn(move || drop(cluster));
        }
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn kind(&self) -> SourceKind {
        SourceKind::ChangeStream
    }

    async fn end(&self) -> Result<Position> {
        let (cluster, settings) = (self.cluster()?, self.settings.clone());
        blocking(move || {
            let offsets = cluster.offsets(&cluster.splits(settings.routes.keys())?)?;
            let cursors = offsets.into_iter().map(|(split, held)| (split, Cursor::at(held.end))).collect();
            Ok(Position { origin: Some(format!("kafka:{}", cluster.id()?)), cursors })
        })
        .await
    }

    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let (cluster, settings, read) = (self.cluster()?, self.settings.clone(), request.clone());
        let decoding_bytes = request.memory_bytes / 4;
        let client_bytes = request.memory_bytes - decoding_bytes;
        spawn_reader(&self.settings.decoding, &request, decoding_bytes, move |feeder| {
            Fetcher::new(&settings, &cluster, &read, client_bytes, feeder)?.run()
        })
    }

    fn locate(&self, RecordId { split, offset }: &RecordId) -> String {
        format!("topic {}, partition {}, offset {offset}", split.stream, split.partition)
    }

    async fn acknowledge(&self, position: &Position) {
        let mut position = position.clone();
        position.cursors.retain(|split, _| self.settings.routes.contains_key(&split.stream));
        let (Ok(cluster), Ok(turn)) = (self.cluster(), self.group_commit.clone().try_lock_owned()) else { return };
        if position.cursors.is_empty() {
            return;
        }
        let commit = blocking(move || {
            let _turn = turn;
            cluster.commit_group_offsets(&position)
        });
        if let Ok(Err(error)) = tokio::time::timeout(GROUP_COMMIT_WAIT, commit).await {
            tracing::debug!("the group's offsets were not updated: {}", error.message());
        }
    }
}
