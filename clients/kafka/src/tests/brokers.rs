//! Leaders that move, fail or are old, on librdkafka's mock cluster.

use std::{
    ops::{ControlFlow, Range},
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig,
    consumer::{BaseConsumer, Consumer as _},
    mocking::MockCluster,
    producer::{BaseProducer, BaseRecord, DefaultProducerContext, Producer},
    types::{RDKafkaApiKey, RDKafkaRespErr},
};

use super::settings;
use crate::{Cause, Consumer, Error, FetchSettings, TopicPartition};

const LIMIT: Duration = Duration::from_secs(60);

struct World {
    client: BaseConsumer,
    producer: BaseProducer,
    consumer: Consumer,
    /// The offsets that have been read, by partition.
    read: [Vec<u64>; 3],
    cluster: MockCluster<'static, DefaultProducerContext>,
}

fn partition(number: u32) -> TopicPartition {
    TopicPartition { topic: "t".into(), number }
}

impl World {
    /// Three partitions, each on a broker of its own.
    fn new(settings: FetchSettings, newest_version: i16) -> Self {
        let cluster = MockCluster::new(3).unwrap();
        cluster.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(newest_version)).unwrap();
        cluster.create_topic("t", 3, 3).unwrap();
        let mut consumer = Consumer::new(settings);
        for number in 0..3 {
            cluster.partition_leader("t", number as i32, Some(number as i32 + 1)).unwrap();
            consumer.assign(partition(number), 0..u64::MAX);
        }
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", cluster.bootstrap_servers());
        let client = config.create().unwrap();
        let producer = config
            .set("batch.num.messages", "5")
            .set("linger.ms", "1000")
            .set("enable.idempotence", "true")
            .create()
            .unwrap();
        Self { client, producer, consumer, read: Default::default(), cluster }
    }

    fn produce(&self, partitions: Range<i32>, count: usize) {
        for number in partitions.flat_map(|number| std::iter::repeat_n(number, count)) {
            self.producer.send(BaseRecord::<(), _>::to("t").partition(number).payload(&[0; 1000])).unwrap();
        }
        self.producer.flush(LIMIT).unwrap();
    }

    fn read_one(&mut self) -> Result<(), Error> {
        if let Some(ready) = self.consumer.wait(self.client.client(), Duration::from_millis(10))? {
            self.consumer.read(&mut Vec::new(), |record| {
                self.read[ready.number as usize].push(record.offset);
                ControlFlow::Break(())
            })?;
        }
        Ok(())
    }

    fn read_until(&mut self, ends: [u64; 3]) -> Result<(), Error> {
        let began = Instant::now();
        while self.read.iter().zip(ends).any(|(read, end)| (read.len() as u64) < end) {
            assert!(began.elapsed() < LIMIT, "{:?}", self.read);
            self.read_one()?;
        }
        assert_eq!(self.read, ends.map(|end| Vec::from_iter(0..end)));
        Ok(())
    }
}

#[test]
fn every_version_of_the_request_reads_from_each_leader() {
    for version in 4..=13 {
        let mut world = World::new(settings(), version);
        world.produce(0..3, 12);
        world.read_until([12; 3]).unwrap();
    }
}

#[test]
fn a_read_follows_a_leader_that_moves_or_goes_down() {
    let mut world = World::new(settings(), 13);
    world.produce(0..3, 10);
    world.read_until([10; 3]).unwrap();
    world.cluster.partition_leader("t", 0, Some(2)).unwrap();
    world.produce(0..3, 10);
    world.cluster.broker_down(3).unwrap();
    world.cluster.partition_leader("t", 2, Some(1)).unwrap();
    world.read_until([20; 3]).unwrap();
}

#[test]
fn a_new_leader_that_cannot_compare_logs_ends_the_read() {
    let mut world = World::new(settings(), 11);
    world.produce(0..3, 10);
    world.read_until([10; 3]).unwrap();
    world.cluster.partition_leader("t", 0, Some(2)).unwrap();
    let error = world.read_until([11, 10, 10]).unwrap_err();
    assert!(matches!(error.cause, Cause::MayHaveDiverged) && error.partition == partition(0), "{error:?}");
}

#[test]
fn a_read_stays_with_the_follower_that_the_leader_names() {
    let mut world = World::new(FetchSettings { rack: "near".into(), ..settings() }, 13);
    world.cluster.partition_follower("t", 0, 2).unwrap();
    world.produce(0..1, 10);
    world.read_until([10, 0, 0]).unwrap();
    world.produce(0..1, 10);
    world.cluster.broker_down(1).unwrap();
    world.read_until([20, 0, 0]).unwrap();
}

#[test]
fn leaders_are_looked_up_again_although_no_fetch_fails() {
    let mut world = World::new(FetchSettings { metadata_age: Duration::from_millis(20), ..settings() }, 13);
    world.produce(0..3, 10);
    world.read_until([10; 3]).unwrap();
    (0..3).for_each(|number| world.consumer.set_paused(&partition(number), true));
    world.cluster.topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART).unwrap();
    let error = world.read_until([11; 3]).unwrap_err();
    assert!(error.cause.to_string().contains("UnknownTopicOrPartition"), "{error:?}");
}

#[test]
fn an_error_waits_for_the_records_before_it() {
    let mut world = World::new(settings(), 13);
    (1..3).for_each(|number| world.consumer.unassign(&partition(number)));
    world.produce(0..1, 5);
    world.read_until([1, 0, 0]).unwrap();
    let refusals = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED; 1000];
    world.cluster.request_errors(RDKafkaApiKey::Fetch, &refusals);
    // These round trips give the next fetches time to be refused.
    for _ in 0..20 {
        world.client.fetch_watermarks("t", 0, LIMIT).unwrap();
        world.consumer.wait(world.client.client(), Duration::ZERO).unwrap();
    }
    let error = world.read_until([100, 0, 0]).unwrap_err();
    assert!(error.cause.to_string().contains("TopicAuthorizationFailed"), "{error:?}");
    assert_eq!(world.read[0], [0, 1, 2, 3, 4]);
}

#[test]
fn a_passing_error_is_retried_and_a_lasting_one_is_reported() {
    let mut world = World::new(settings(), 13);
    world.produce(0..3, 10);
    world.cluster.request_errors(RDKafkaApiKey::Fetch, &[RDKafkaRespErr::RD_KAFKA_RESP_ERR_KAFKA_STORAGE_ERROR; 4]);
    world.read_until([10; 3]).unwrap();
    world.consumer.assign(partition(1), 50..60);
    let error = world.read_until([10, 11, 10]).unwrap_err();
    assert!(error.cause.to_string().contains("OffsetOutOfRange") && error.partition == partition(1), "{error:?}");
}

#[test]
fn paused_partitions_give_up_their_room_to_the_others_and_then_go_on_where_they_were() {
    let mut world = World::new(FetchSettings { memory_bytes: 4000, ..settings() }, 13);
    world.produce(0..2, 20);
    while world.read[..2].iter().any(Vec::is_empty) {
        world.read_one().unwrap();
    }
    let before = [0, 1].map(|number| world.read[number].len() as u64);
    (0..2).for_each(|number| world.consumer.set_paused(&partition(number), true));
    world.produce(2..3, 20);
    world.read_until([before[0], before[1], 20]).unwrap();
    (0..2).for_each(|number| world.consumer.set_paused(&partition(number), false));
    world.read_until([20; 3]).unwrap();
}

#[test]
fn batches_that_exceed_the_memory_are_fetched_from_one_broker_at_a_time() {
    // A batch has five records of 1,000 bytes.
    let mut world = World::new(FetchSettings { memory_bytes: 4000, ..settings() }, 13);
    world.produce(0..3, 20);
    let began = Instant::now();
    while world.read.iter().any(|read| read.len() < 20) {
        world.read_one().unwrap();
        // This round trip gives the other brokers time to answer.
        world.client.fetch_watermarks("t", 0, LIMIT).unwrap();
        assert!(world.consumer.held_bytes() < 10_000, "{}", world.consumer.held_bytes());
        assert!(began.elapsed() < LIMIT);
    }
    world.read_until([20; 3]).unwrap();
}
