//! Asks the brokers about topics and offsets. Every call blocks, and every wait has a bound.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anabranch_api::{Error, Position, Result, Split, lock};
use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, OwnedResourceSpecifier, ResourceSpecifier},
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    metadata::{Metadata, MetadataTopic},
};
use tokio::runtime::Handle;

use crate::{
    contact,
    policy::Policy,
    properties::ClientSettings,
    security::{Holder, Refusal},
    topics::{Topics, place},
};

const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_ATTEMPT: Duration = Duration::from_millis(250);
/// A broker that refuses a handshake may hang up before its reason is heard, so the client gets time to try again.
const HANDSHAKE_RETRY_TIME: Duration = Duration::from_secs(3);
/// For more topics than this, one request for all of the cluster's is cheaper.
const FEW_TOPICS: usize = 8;

/// The number of partitions in each topic.
pub(crate) type Partitions = BTreeMap<Arc<str>, u32>;

pub(crate) fn splits_of(topics: &Partitions) -> impl Iterator<Item = Split> {
    topics.iter().flat_map(|(topic, &count)| (0..count).map(|partition| Split { stream: topic.clone(), partition }))
}

/// Keeps the client's errors out of the log, and remembers the last one for our own error message.
pub(crate) struct Context {
    began: Instant,
    last_error: Mutex<Option<String>>,
    /// A refused handshake. It is kept until a request succeeds, since the client reports it only once.
    refusal: Mutex<Option<Refusal>>,
}

impl Default for Context {
    fn default() -> Self {
        Self { began: Instant::now(), last_error: Mutex::default(), refusal: Mutex::default() }
    }
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // These two errors always follow another one that has the real cause.
        let is_echo = error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown)
            || reason.ends_with("Local: Authentication failure");
        if !is_echo {
            // Timings would make each report of one outage look new.
            let reason = reason.split(" (after ").next().unwrap_or(reason);
            *lock(&self.last_error) = Some(reason.to_owned());
            if let Some(refusal) = error.rdkafka_error_code().and_then(|code| Refusal::recognise(code, reason)) {
                *lock(&self.refusal) = Some(refusal);
            }
        }
    }
}

impl ConsumerContext for Context {}

impl Context {
    pub(crate) fn explain(&self, error: &KafkaError) -> String {
        lock(&self.last_error).clone().unwrap_or_else(|| error.to_string())
    }

    /// The error for a handshake that a broker has refused. May block.
    pub(crate) fn refusal(&self, settings: &ClientSettings) -> Option<Error> {
        let refusal = lock(&self.refusal).clone();
        refusal.map(|refusal| settings.explain(&refusal, self.began))
    }
}

pub(crate) type Client = BaseConsumer<Context>;

/// A separate client that reads one partition from its start, and reports when it is at the end.
pub(crate) fn read_partition(settings: &ClientSettings, memory_bytes: usize, split: &Split) -> Result<Arc<Client>> {
    let mut config = settings.for_fetching(memory_bytes)?;
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
    let client: Arc<Client> = settings.connect(&config)?;
    client.assign(&partition_list([(split, Offset::Beginning)])?).map_err(Error::internal)?;
    Ok(client)
}

/// Whether a retry would fail in the same way. For a handshake, only [`Context::refusal`] can tell.
pub(crate) fn is_permanent(error: &KafkaError) -> bool {
    use RDKafkaErrorCode::*;
    matches!(error, KafkaError::MessageConsumptionFatal(_))
        || matches!(
            error.rdkafka_error_code(),
            Some(
                TopicAuthorizationFailed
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

pub(crate) fn unreachable(settings: &ClientSettings, reason: &str) -> Error {
    Error::unavailable(format!("cannot reach Kafka at {}: {reason}", settings.servers)).with_hint(
        "check `properties.bootstrap.servers` and `properties.security.protocol`, and that the broker is running",
    )
}

pub(crate) struct Cluster {
    client: Mutex<Option<Arc<Client>>>,
    admin: Mutex<Option<Arc<AdminClient<Context>>>>,
    settings: ClientSettings,
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl Cluster {
    /// Connects at the first use, since checking a config does no I/O.
    pub(crate) fn new(settings: &ClientSettings) -> Self {
        Self { client: Mutex::default(), admin: Mutex::default(), settings: settings.clone() }
    }

    pub(crate) fn client(&self) -> Result<Arc<Client>> {
        self.connected(&self.client)
    }

    fn connected<H: Holder + FromClientConfigAndContext<Context>>(
        &self,
        slot: &Mutex<Option<Arc<H>>>,
    ) -> Result<Arc<H>> {
        match &mut *lock(slot) {
            Some(client) => Ok(client.clone()),
            slot => Ok(slot.insert(self.settings.connect(&self.settings.for_metadata()?)?).clone()),
        }
    }

    /// Closes the clients without waiting for their brokers. The next call gets a new one.
    fn disconnect(&self) {
        let clients = (lock(&self.client).take(), lock(&self.admin).take());
        if clients.0.is_some() || clients.1.is_some() {
            let _ = std::thread::Builder::new().spawn(move || drop(clients));
        }
    }

    /// The cleanup policy of each of the topics.
    pub(crate) fn policies<'a>(
        &self,
        topics: impl IntoIterator<Item = &'a Arc<str>>,
    ) -> Result<BTreeMap<Arc<str>, Policy>> {
        let mut policies = BTreeMap::from_iter(topics.into_iter().map(|topic| (topic.clone(), Policy::WITHHELD)));
        if policies.is_empty() {
            return Ok(policies);
        }
        let wanted = Vec::from_iter(policies.keys().map(|topic| ResourceSpecifier::Topic(topic)));
        let admin = self.connected(&self.admin)?;
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let described = Handle::current().block_on(admin.describe_configs(&wanted, &options)).map_err(|cause| {
            self.disconnect();
            let refusal = admin.inner().context().refusal(&self.settings);
            refusal.unwrap_or_else(|| unreachable(&self.settings, &cause.to_string()))
        })?;
        for settings in described.into_iter().flatten() {
            if let OwnedResourceSpecifier::Topic(topic) = &settings.specifier {
                policies.insert(topic.as_str().into(), Policy::of(&settings));
            }
        }
        Ok(policies)
    }

    pub(crate) fn id(&self) -> Result<String> {
        let id = self.client()?.client().fetch_cluster_id(TIMEOUT);
        id.ok_or_else(|| Error::unavailable(format!("Kafka at {} does not give its cluster id", self.settings.servers)))
    }

    /// The number of partitions in each of `topics`. A listed topic that does not exist is an error.
    pub(crate) fn partitions(&self, topics: &Topics) -> Result<Partitions> {
        let mut found = Partitions::new();
        if !matches!(topics, Topics::Listed(names) if names.len() <= FEW_TOPICS) {
            let metadata = self.metadata(None)?;
            for topic in metadata.topics().iter().filter(|topic| topics.contains(topic.name())) {
                found.extend(self.partition_count(topic)?.map(|count| (topic.name().into(), count)));
            }
        }
        let Topics::Listed(names) = topics else { return Ok(found) };
        for name in names {
            if !found.contains_key(name) {
                let metadata = self.metadata(Some(name))?;
                let topic = metadata.topics().first().ok_or_else(|| Error::unavailable("Kafka sent no metadata"))?;
                let missing = || {
                    Error::failed(format!("the topic `{name}` does not exist at {}", self.settings.servers))
                        .with_hint("check `source.topic`, or start the producer that creates it")
                };
                found.insert(name.clone(), self.partition_count(topic)?.ok_or_else(missing)?);
            }
        }
        Ok(found)
    }

    fn partition_count(&self, topic: &MetadataTopic) -> Result<Option<u32>> {
        match topic.error().map(RDKafkaErrorCode::from) {
            None => Ok(Some(topic.partitions().len() as u32)),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
            Some(code) => {
                let error = self.failure(&*self.client()?, &KafkaError::MetadataFetch(code));
                Err(error.context(format!("topic {}", topic.name())))
            }
        }
    }

    /// Requests metadata with short timeouts first, so that a refused connection or password is reported at once. A
    /// client that may be [left without any broker](contact) is not used again.
    fn metadata(&self, topic: Option<&str>) -> Result<Metadata> {
        let client = self.client()?;
        drain_errors(&client);
        let began = Instant::now();
        let mut attempt = FIRST_ATTEMPT;
        let mut all_down = None;
        let retry_time = if self.settings.has_handshake() { HANDSHAKE_RETRY_TIME } else { Duration::ZERO };
        loop {
            let error = match client.fetch_metadata(topic, attempt) {
                Ok(metadata) if metadata.brokers().is_empty() => {
                    self.disconnect();
                    return Err(unreachable(&self.settings, "it lists no broker"));
                }
                Ok(metadata) => {
                    *lock(&client.context().refusal) = None;
                    return Ok(metadata);
                }
                Err(error) => error,
            };
            let is_down = |error: &KafkaError| error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown);
            let errors = drain_errors(&client);
            if let Some(refused) = self.refusal(&client) {
                return Err(refused);
            }
            all_down = all_down.or_else(|| errors.iter().find(|e| is_down(e)).cloned());
            let outage = all_down.as_ref().filter(|_| began.elapsed() >= retry_time);
            if let Some(error) = errors.iter().find(|e| is_permanent(e)).or(outage) {
                return Err(self.failure(&client, error));
            }
            attempt = (attempt * 2).min(TIMEOUT.saturating_sub(began.elapsed()));
            if attempt < FIRST_ATTEMPT {
                if contact::found_no_broker(&error) {
                    self.disconnect();
                }
                return Err(self.failure(&client, &error));
            }
        }
    }

    fn failure(&self, client: &Client, error: &KafkaError) -> Error {
        if is_permanent(error) {
            return Error::failed(format!("Kafka at {} refuses the job: {error}", self.settings.servers));
        }
        // One broker may refuse the handshake while others give metadata.
        drain_errors(client);
        self.refusal(client).unwrap_or_else(|| unreachable(&self.settings, &client.context().explain(error)))
    }

    /// The refusal may have been that of an old token. Only a new client shows whether the present one is refused too.
    fn refusal(&self, client: &Client) -> Option<Error> {
        client.context().refusal(&self.settings).inspect(|_| self.disconnect())
    }

    /// The offsets that each split holds. Under `read_committed` they end at the first open transaction.
    pub(crate) fn offsets(&self, splits: &[Split]) -> Result<BTreeMap<Split, Range<u64>>> {
        let first = self.list_offsets(splits, Offset::Beginning)?;
        let end = self.list_offsets(splits, Offset::End)?;
        let range = |split: &Split| match (first.get(split), end.get(split)) {
            (Some(&first), Some(&end)) => Ok((split.clone(), first..end)),
            _ => Err(Error::unavailable(format!("{} has no leader", place(split)))),
        };
        splits.iter().map(range).collect()
    }

    /// `which` is an end, or a time in milliseconds. A split with no message from that time on is left out.
    pub(crate) fn list_offsets(&self, splits: &[Split], which: Offset) -> Result<BTreeMap<Split, u64>> {
        self.ask(splits, which, |client, list| client.offsets_for_times(list, TIMEOUT))
    }

    /// The consumer group's committed offsets. A split for which it has none is left out.
    pub(crate) fn group_offsets(&self, splits: &[Split]) -> Result<BTreeMap<Split, u64>> {
        self.ask(splits, Offset::Invalid, |client, list| client.committed_offsets(list, TIMEOUT))
    }

    fn ask(
        &self,
        splits: &[Split],
        offset: Offset,
        request: impl FnOnce(&Client, TopicPartitionList) -> Result<TopicPartitionList, KafkaError>,
    ) -> Result<BTreeMap<Split, u64>> {
        if splits.is_empty() {
            return Ok(BTreeMap::new());
        }
        let client = self.client()?;
        let answer = request(&client, partition_list(splits.iter().map(|split| (split, offset)))?);
        let answer = answer.map_err(|error| self.failure(&client, &error))?;
        answer.elements().iter().try_for_each(|entry| entry.error()).map_err(|error| self.failure(&client, &error))?;
        Ok(offsets_in(&answer).collect())
    }

    pub(crate) fn commit_group_offsets(&self, position: &Position) -> Result<()> {
        let client = self.client()?;
        commit(&client, position).map_err(|error| self.failure(&client, &error))
    }
}

fn drain_errors(client: &Client) -> Vec<KafkaError> {
    std::iter::from_fn(|| client.poll(Duration::from_millis(1))?.err()).take(1000).collect()
}

pub(crate) fn commit<C: ConsumerContext>(client: &BaseConsumer<C>, position: &Position) -> Result<(), KafkaError> {
    let mut list = TopicPartitionList::new();
    for (split, cursor) in &position.cursors {
        list.add_partition_offset(&split.stream, split.partition as i32, Offset::Offset(cursor.offset as i64))?;
    }
    client.commit(&list, CommitMode::Sync)
}

pub(crate) fn partition_list<'a>(offsets: impl IntoIterator<Item = (&'a Split, Offset)>) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (split, offset) in offsets {
        list.add_partition_offset(&split.stream, split.partition as i32, offset).map_err(Error::internal)?;
    }
    Ok(list)
}

/// The entries that hold an offset.
pub(crate) fn offsets_in(list: &TopicPartitionList) -> impl Iterator<Item = (Split, u64)> {
    list.elements().into_iter().filter_map(|entry| {
        let Offset::Offset(offset) = entry.offset() else { return None };
        let split = Split { stream: entry.topic().into(), partition: entry.partition().try_into().ok()? };
        Some((split, offset.try_into().ok()?))
    })
}
