//! What a topic's settings let the brokers remove.

use std::time::Duration;

use rdkafka::admin::ConfigResource;

/// Kafka's default for `delete.retention.ms`.
const USUAL_TOMBSTONE_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Policy {
    /// The job is not allowed to read the settings. The other fields then assume both deletion and compaction.
    pub(crate) is_withheld: bool,
    /// Whether the start of a partition is deleted, whatever its keys.
    pub(crate) deletes: bool,
    /// The age at which that happens, if it is known.
    pub(crate) retention: Option<Duration>,
    /// The least time for which a tombstone stays. `None` if the topic is not compacted.
    pub(crate) tombstone_life: Option<Duration>,
}

impl Policy {
    pub(crate) const WITHHELD: Self =
        Self { is_withheld: true, deletes: true, retention: None, tombstone_life: Some(USUAL_TOMBSTONE_LIFE) };

    pub(crate) fn of(settings: &ConfigResource) -> Self {
        let value = |name| settings.get(name)?.value.as_deref();
        let time = |name| value(name)?.parse().ok().map(Duration::from_millis);
        let Some(cleanup) = value("cleanup.policy") else { return Self::WITHHELD };
        let deletes = cleanup.contains("delete");
        let tombstone_life = time("delete.retention.ms").unwrap_or(USUAL_TOMBSTONE_LIFE);
        Self {
            is_withheld: false,
            deletes,
            retention: time("retention.ms").filter(|_| deletes),
            tombstone_life: cleanup.contains("compact").then_some(tombstone_life),
        }
    }

    /// Whether the topic keeps the last message of every key.
    pub(crate) fn keeps_every_key(&self) -> bool {
        self.tombstone_life.is_some() && !self.deletes
    }
}
