//! Messages, and sending them with proof of delivery.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use rdkafka::ClientContext;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};

use super::{client_config, unique_id};
use crate::support::wait;

/// Without a partition, the key decides.
#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    partition: Option<i32>,
    timestamp: Option<i64>,
    headers: Vec<(String, Vec<u8>)>,
}

impl Message {
    pub(crate) fn new(key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), value: Some(value.into()), ..Self::default() }
    }

    pub(crate) fn tombstone(key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..Self::default() }
    }

    pub(crate) fn without_key(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// From `key<TAB>value`. An empty value is a tombstone.
    pub(crate) fn from_line(line: &str) -> Self {
        match line.split_once('\t') {
            Some((key, "")) => Self::tombstone(key),
            Some((key, value)) => Self::new(key, value),
            None => panic!("no tab in {line:?}"),
        }
    }

    pub(crate) fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub(crate) fn timestamp(self, milliseconds: i64) -> Self {
        Self { timestamp: Some(milliseconds), ..self }
    }

    pub(crate) fn header(mut self, name: &str, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }
}

impl<K: Into<Vec<u8>>, V: Into<Vec<u8>>> From<(K, V)> for Message {
    fn from((key, value): (K, V)) -> Self {
        Self::new(key, value)
    }
}

/// Where Kafka's Java producer puts a key.
pub(crate) fn java_partition(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}

pub(crate) struct Producer {
    client: BaseProducer<Deliveries>,
    topic: String,
}

impl Producer {
    pub(super) fn new(address: &str, topic: &str, settings: &[(&str, &str)]) -> Self {
        let mut config = client_config(address);
        // Idempotence keeps the order through retries. The queue takes all of a test's messages at once.
        config.set("enable.idempotence", "true").set("queue.buffering.max.messages", "0");
        config.extend(settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
        let client: BaseProducer<_> = config.create_with_context(Deliveries::default()).expect("a Kafka producer");
        // Otherwise the first message waits for the client's periodic look at its topics.
        client.client().fetch_metadata(Some(topic), wait::LIMIT).expect("the topic's metadata");
        Self { client, topic: topic.to_owned() }
    }

    /// Returns once the broker has every message.
    pub(crate) fn send(&self, messages: impl IntoIterator<Item = impl Into<Message>>) {
        let deliveries = self.client.context();
        for message in messages {
            let Message { key, value, partition, timestamp, headers } = message.into();
            let headers = (!headers.is_empty()).then(|| {
                let headers = headers.iter().map(|(key, value)| Header { key, value: Some(value) });
                headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)
            });
            let key = key.as_ref();
            let payload = value.as_ref();
            let record = BaseRecord { key, payload, partition, timestamp, headers, ..BaseRecord::to(&self.topic) };
            deliveries.pending.fetch_add(1, Ordering::Relaxed);
            self.client.send(record).unwrap_or_else(|(error, _)| panic!("cannot send to {}: {error}", self.topic));
        }
        self.client.flush(wait::LIMIT).expect("delivery of every message");
        assert_eq!(deliveries.pending.load(Ordering::Relaxed), 0, "{:?}", deliveries.error.lock());
    }
}

#[derive(Default)]
struct Deliveries {
    pending: AtomicUsize,
    error: Mutex<Option<KafkaError>>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => _ = self.pending.fetch_sub(1, Ordering::Relaxed),
            Err((error, _)) => *self.error.lock().expect("an unpoisoned lock") = Some(error.clone()),
        }
    }
}

/// An open transaction. Its messages are in the log, and hold back readers of committed data until it ends.
#[must_use = "a transaction stays open until it is committed or aborted"]
pub(crate) struct Transaction {
    producer: Producer,
    address: String,
    id: String,
}

impl Transaction {
    pub(super) fn begin(address: &str, topic: &str, messages: impl IntoIterator<Item = impl Into<Message>>) -> Self {
        let id = unique_id();
        let producer = transactional_producer(address, topic, &id);
        producer.client.begin_transaction().expect("a new transaction");
        producer.send(messages);
        Self { producer, address: address.to_owned(), id }
    }

    pub(crate) fn commit(self) {
        self.producer.client.commit_transaction(wait::LIMIT).expect("the commit");
        self.await_markers();
    }

    pub(crate) fn abort(self) {
        self.producer.client.abort_transaction(wait::LIMIT).expect("the abort");
        self.await_markers();
    }

    /// The broker answers before it writes the end markers, but admits the id's next producer only after.
    fn await_markers(self) {
        transactional_producer(&self.address, &self.producer.topic, &self.id);
    }
}

fn transactional_producer(address: &str, topic: &str, id: &str) -> Producer {
    let producer = Producer::new(address, topic, &[("transactional.id", id), ("transaction.timeout.ms", "600000")]);
    producer.client.init_transactions(wait::LIMIT).expect("a transactional producer");
    producer
}
