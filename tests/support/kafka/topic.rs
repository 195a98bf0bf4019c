//! A topic that belongs to one test.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::producer::{Message, Producer, Transaction};
use super::{address, client_config, unique_id};
use crate::support::wait;

/// On the shared broker, dropping it deletes the topic.
pub(crate) struct Topic {
    name: String,
    address: String,
    admin: AdminClient<DefaultClientContext>,
    delete_on_drop: bool,
}

impl Topic {
    /// Creates `t<unique>.public.<name>` on the shared broker, so that the topic's table is called `name`.
    pub(crate) fn create(name: &str, partitions: i32) -> Self {
        Self::create_with(name, partitions, &[])
    }

    /// With topic settings, such as `cleanup.policy`.
    pub(crate) fn create_with(name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let mut topic = Self::create_on(address(), name, partitions, settings);
        topic.delete_on_drop = true;
        topic
    }

    /// Creates a topic whose name starts with the same [`Self::prefix`].
    pub(crate) fn sibling(&self, name: &str, partitions: i32) -> Self {
        let mut topic = Self::named(&self.address, format!("{}.public.{name}", self.prefix()));
        topic.delete_on_drop = self.delete_on_drop;
        topic.bring_about(partitions, &[]);
        topic
    }

    pub(super) fn create_on(address: &str, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let topic = Self::named(address, format!("t{}.public.{name}", unique_id()));
        topic.bring_about(partitions, settings);
        topic
    }

    fn named(address: &str, name: String) -> Self {
        let admin = client_config(address).create().expect("a Kafka admin client");
        Self { name, address: address.to_owned(), admin, delete_on_drop: false }
    }

    fn bring_about(&self, partitions: i32, settings: &[(&str, &str)]) {
        let mut request = NewTopic::new(&self.name, partitions, TopicReplication::Fixed(1));
        request.config = settings.to_vec();
        for result in block_on(self.admin.create_topics([&request], &admin_options())).expect("an answer") {
            result.expect("a new topic");
        }
        self.await_partitions(partitions);
    }

    /// Deletes the topic, and creates an empty one with its name.
    pub(crate) fn recreate(&self) {
        let partitions = self.partitions();
        for result in block_on(self.admin.delete_topics(&[&self.name], &admin_options())).expect("an answer") {
            result.expect("a deleted topic");
        }
        wait::until("the topic to be gone", || self.partitions() == 0);
        self.bring_about(partitions, &[]);
    }

    /// The first part of its name, which no other test's topics have.
    pub(crate) fn prefix(&self) -> &str {
        self.name.split('.').next().expect("a name")
    }

    /// The offsets of the messages that a partition holds.
    pub(crate) fn offsets(&self, partition: i32) -> Vec<i64> {
        self.messages(partition).iter().map(OwnedMessage::offset).collect()
    }

    /// The messages that a partition holds.
    pub(crate) fn messages(&self, partition: i32) -> Vec<OwnedMessage> {
        let mut config = client_config(&self.address);
        config.set("group.id", unique_id()).set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        let consumer: BaseConsumer = config.create().expect("a consumer");
        let mut start = TopicPartitionList::new();
        start.add_partition_offset(&self.name, partition, Offset::Beginning).expect("a valid offset");
        consumer.assign(&start).expect("an assignment");
        std::iter::from_fn(|| Some(consumer.poll(wait::LIMIT).expect("an answer").ok()?.detach())).collect()
    }

    pub(crate) fn cluster_id(&self) -> String {
        self.admin.inner().fetch_cluster_id(wait::LIMIT).expect("the cluster's id")
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The `host:port` of the topic's broker.
    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    /// Sends [`Message`]s or `(key, value)` pairs in order, and returns once the broker has them all.
    pub(crate) fn produce(&self, messages: impl IntoIterator<Item = impl Into<Message>>) {
        self.produce_with(&[], messages);
    }

    /// With producer settings, such as `compression.codec`.
    pub(crate) fn produce_with(
        &self,
        settings: &[(&str, &str)],
        messages: impl IntoIterator<Item = impl Into<Message>>,
    ) {
        Producer::new(&self.address, &self.name, settings).send(messages);
    }

    /// One that stays connected, for many small sends.
    pub(crate) fn producer(&self) -> Producer {
        Producer::new(&self.address, &self.name, &[])
    }

    /// Sends `key<TAB>value` lines. An empty value is a tombstone.
    pub(crate) fn load(&self, lines: &str) {
        self.produce(lines.lines().map(Message::from_line));
    }

    /// Sends the messages in a transaction, and leaves it open.
    pub(crate) fn transaction(&self, messages: impl IntoIterator<Item = impl Into<Message>>) -> Transaction {
        Transaction::begin(&self.address, &self.name, messages)
    }

    /// Does what retention does, at once.
    pub(crate) fn delete_records_before(&self, partition: i32, offset: i64) {
        let mut request = TopicPartitionList::new();
        request.add_partition_offset(&self.name, partition, Offset::Offset(offset)).expect("a valid offset");
        for result in block_on(self.admin.delete_records(&request, &admin_options())).expect("an answer").elements() {
            result.error().expect("deleted records");
        }
    }

    pub(crate) fn add_partitions(&self, more: i32) {
        let total = self.partitions() + more;
        let request = NewPartitions::new(&self.name, total.try_into().expect("a positive count"));
        for result in block_on(self.admin.create_partitions([&request], &admin_options())).expect("an answer") {
            result.expect("more partitions");
        }
        self.await_partitions(total);
    }

    /// The group's next offset in each partition for which it has committed one.
    pub(crate) fn committed_offsets(&self, group: &str) -> BTreeMap<i32, i64> {
        let consumer: BaseConsumer = client_config(&self.address).set("group.id", group).create().expect("a consumer");
        let mut request = TopicPartitionList::new();
        request.add_partition_range(&self.name, 0, self.partitions() - 1);
        let answer = consumer.committed_offsets(request, wait::LIMIT).expect("the group's offsets");
        let mut offsets = BTreeMap::new();
        for entry in answer.elements() {
            entry.error().expect("a partition's committed offset");
            if let Offset::Offset(offset) = entry.offset() {
                offsets.insert(entry.partition(), offset);
            }
        }
        offsets
    }

    fn partitions(&self) -> i32 {
        let metadata = self.admin.inner().fetch_metadata(Some(&self.name), wait::LIMIT).expect("the topic's metadata");
        metadata.topics()[0].partitions().len().try_into().expect("a count that Kafka can hold")
    }

    /// The controller answers before the broker serves the new partitions.
    fn await_partitions(&self, count: i32) {
        let serves =
            |partition| self.admin.inner().fetch_watermarks(&self.name, partition, Duration::from_secs(5)).is_ok();
        wait::until("the topic's partitions", || self.partitions() == count && (0..count).all(serves));
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        if self.delete_on_drop {
            // A topic left behind harms no other test.
            let _ = block_on(self.admin.delete_topics(&[&self.name], &admin_options()));
        }
    }
}

fn admin_options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(wait::LIMIT)).operation_timeout(Some(wait::LIMIT))
}

fn block_on<T>(request: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().expect("a runtime").block_on(request)
}
