//! Asks the brokers about topics and offsets. Every call blocks, and every wait has a bound.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anabranch_core::{Error, Position, Result, Split};
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    metadata::Metadata,
};

use crate::properties::ClientSettings;

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_ATTEMPT: Duration = Duration::from_millis(250);

/// Keeps the client's complaints out of the log, and the last one for our own message.
#[derive(Default)]
pub(crate) struct Context {
    last_complaint: Mutex<Option<String>>,
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // Timings would make each report of one outage look new.
            let reason = reason.split(" (after ").next().unwrap_or(reason);
            *self.last_complaint.lock().unwrap_or_else(PoisonError::into_inner) = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Context {}

impl Context {
    pub(crate) fn explain(&self, error: &KafkaError) -> String {
        let complaint = self.last_complaint.lock().unwrap_or_else(PoisonError::into_inner).clone();
        complaint.unwrap_or_else(|| error.to_string())
    }
}

pub(crate) type Client = BaseConsumer<Context>;

pub(crate) fn connect(config: &ClientConfig) -> Result<Client> {
    config.create_with_context(Context::default()).map_err(|error| match error {
        // This error repeats the value, which may be a password.
        KafkaError::ClientConfig(_, _, key, _) => Error::failed(format!("the Kafka client refuses `{key}`")),
        cause => Error::failed(format!("cannot start the Kafka client: {cause}")),
    })
}

/// Whether waiting cannot mend an error.
pub(crate) fn is_permanent(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(
                Authentication
                    | SaslAuthenticationFailed
                    | UnsupportedSASLMechanism
                    | TopicAuthorizationFailed
                    | ClusterAuthorizationFailed
                    | BadCompression
                    | BadMessage
                    | InvalidMessage
                    | NotImplemented
                    | MessageSizeTooLarge
                    | UnsupportedVersion
            )
        )
}

pub(crate) struct Cluster {
    client: Client,
    servers: String,
}

impl Cluster {
    pub(crate) fn new(settings: &ClientSettings) -> Result<Self> {
        Ok(Self { client: connect(&settings.for_metadata())?, servers: settings.servers.clone() })
    }

    pub(crate) fn id(&self) -> Result<String> {
        let id = self.client.client().fetch_cluster_id(TIMEOUT);
        id.ok_or_else(|| Error::unavailable(format!("Kafka at {} does not give its cluster id", self.servers)))
    }

    pub(crate) fn splits<'a>(&self, topics: impl Iterator<Item = &'a Arc<str>>) -> Result<Vec<Split>> {
        let mut splits = Vec::new();
        for name in topics {
            let metadata = self.metadata(name)?;
            let topic = metadata.topics().first().ok_or_else(|| Error::unavailable("Kafka sent no metadata"))?;
            match topic.error().map(RDKafkaErrorCode::from) {
                None => {}
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                    return Err(Error::failed(format!("the topic `{name}` does not exist at {}", self.servers))
                        .with_hint("check `source.topic`, or start the producer that creates it"));
                }
                Some(code) => {
                    return Err(self.failure(&KafkaError::MetadataFetch(code)).context(format!("topic {name}")));
                }
            }
            let partitions = topic.partitions().iter().filter_map(|partition| u32::try_from(partition.id()).ok());
            splits.extend(partitions.map(|partition| Split { stream: name.clone(), partition }));
        }
        Ok(splits)
    }

    /// Short attempts first, so that a refused connection or password is reported at once.
    fn metadata(&self, topic: &str) -> Result<Metadata> {
        self.drain_errors();
        let (began, mut attempt) = (Instant::now(), FIRST_ATTEMPT);
        loop {
            let error = match self.client.fetch_metadata(Some(topic), attempt) {
                Ok(metadata) => return Ok(metadata),
                Err(error) => error,
            };
            let is_down = |error: &KafkaError| error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown);
            let errors = self.drain_errors();
            if let Some(error) = errors.iter().find(|e| is_permanent(e)).or(errors.iter().find(|e| is_down(e))) {
                return Err(self.failure(error));
            }
            attempt = (attempt * 2).min(TIMEOUT.saturating_sub(began.elapsed()));
            if attempt < FIRST_ATTEMPT {
                return Err(self.failure(&error));
            }
        }
    }

    fn drain_errors(&self) -> Vec<KafkaError> {
        std::iter::from_fn(|| self.client.poll(Duration::from_millis(1))?.err()).take(1000).collect()
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let reason = self.client.context().explain(error);
        if is_permanent(error) {
            Error::failed(format!("Kafka at {} refuses the job: {reason}", self.servers))
        } else {
            Error::unavailable(format!("cannot reach Kafka at {}: {reason}", self.servers))
                .with_hint("check `properties.bootstrap.servers`, and that the broker is running")
        }
    }

    /// The offsets that each split holds. Under `read_committed` they end at the first open transaction.
    pub(crate) fn offsets(&self, splits: &[Split]) -> Result<BTreeMap<Split, Range<u64>>> {
        let list = |which| {
            let found = self.client.offsets_for_times(partition_list(splits.iter().map(|s| (s, which)))?, TIMEOUT);
            found.map_err(|error| self.failure(&error))
        };
        if splits.is_empty() {
            return Ok(BTreeMap::new());
        }
        let (first, end) = (list(Offset::Beginning)?, list(Offset::End)?);
        let range = |split: &Split| match (offset_in(&first, split), offset_in(&end, split)) {
            (Some(first), Some(end)) => Ok((split.clone(), first..end)),
            _ => {
                Err(Error::unavailable(format!("topic {}, partition {} has no leader", split.stream, split.partition)))
            }
        };
        splits.iter().map(range).collect()
    }

    pub(crate) fn commit_group_offsets(&self, position: &Position) -> Result<()> {
        let offsets = position.cursors.iter().map(|(split, cursor)| (split, Offset::Offset(cursor.offset as i64)));
        self.client.commit(&partition_list(offsets)?, CommitMode::Sync).map_err(|error| self.failure(&error))
    }
}

pub(crate) fn partition_list<'a>(offsets: impl IntoIterator<Item = (&'a Split, Offset)>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (split, offset) in offsets {
        list.add_partition_offset(&split.stream, split.partition as i32, offset).map_err(Error::internal)?;
    }
    Ok(list)
}

pub(crate) fn offset_in(list: &TopicPartitionList, split: &Split) -> Option<u64> {
    match list.find_partition(&split.stream, split.partition as i32).filter(|entry| entry.error().is_ok())?.offset() {
        Offset::Offset(offset) => u64::try_from(offset).ok(),
        _ => None,
    }
}
