//! Membership of a consumer group, which says what each process of a job is to do. The member itself fetches nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anabranch_api::{
    Error, Position, Result, Split, TableSpec,
    cluster::{Assignment, Generation, Group, Member, Revoker},
    lock,
};
use async_trait::async_trait;
use rdkafka::{
    ClientContext, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, RDKafkaErrorCode},
    types::RDKafkaRespErr,
};
use tokio::sync::mpsc;

use crate::{
    cluster::{self, Partitions, splits_of},
    contact::Contact,
    settings::Settings,
};

const POLL_WAIT: Duration = Duration::from_millis(100);
/// How long the group waits for a member's last commits. The engine gives up on them sooner.
const REBALANCE_LIMIT: Duration = Duration::from_secs(300);
/// How often a member without work checks that Kafka can be reached.
const IDLE_CHECK_PERIOD: Duration = Duration::from_secs(5);
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

type Client = BaseConsumer<Rebalances>;

#[derive(Clone)]
pub(crate) struct ConsumerGroup {
    name: String,
    settings: Arc<Settings>,
    /// While this process is a member.
    client: Arc<Mutex<Option<Arc<Client>>>>,
}

impl ConsumerGroup {
    pub(crate) fn new(name: &str, settings: &Arc<Settings>) -> Self {
        Self { name: name.into(), settings: settings.clone(), client: Arc::default() }
    }

    /// Commits offsets as a member, since a consumer group that has members accepts them from nobody else. Returns
    /// `None` if this process is not a member, or if the offsets belong to another group. Blocks.
    pub(crate) fn commit_offsets(&self, position: &Position) -> Option<Result<()>> {
        let client = lock(&self.client).clone().filter(|_| self.settings.client.group_id() == self.name)?;
        Some(cluster::commit(&client, position).map_err(|error| Error::unavailable(error.to_string())))
    }

    fn connect(&self) -> Result<Arc<Client>> {
        let mut config = self.settings.client.for_metadata()?;
        // Unlike `range`, it also spreads topics that have one partition each.
        config.set("group.id", &self.name).set("partition.assignment.strategy", "roundrobin").remove("group.protocol");
        let session = config.get("session.timeout.ms").and_then(|ms| ms.parse().ok()).unwrap_or(0);
        config.set("max.poll.interval.ms", REBALANCE_LIMIT.as_millis().max(session).to_string());
        if let Some(interval) = self.settings.discovery_interval {
            config.set("topic.metadata.refresh.interval.ms", interval.as_millis().clamp(1000, 3_600_000).to_string());
        }
        self.settings.client.connect(&config)
    }

    /// Stays in the group until nobody listens, or until an error.
    fn take_part(&self, generations: &mpsc::Sender<Result<Generation>>) -> Result<()> {
        let client = self.connect()?;
        *lock(&self.client) = Some(client.clone());
        let outcome = self.follow(&client, generations);
        client.context().revoke();
        *lock(&self.client) = None;
        outcome
    }

    fn follow(&self, client: &Client, generations: &mpsc::Sender<Result<Generation>>) -> Result<()> {
        let rebalances = client.context();
        let mut subscribed = Vec::new();
        let mut checked = None::<Instant>;
        let mut contact = Contact::new();
        while !generations.is_closed() {
            let has_work = lock(&rebalances.revoker).is_some();
            let period = if has_work { self.settings.discovery_interval } else { Some(IDLE_CHECK_PERIOD) };
            if checked.is_none_or(|checked| period.is_some_and(|period| checked.elapsed() >= period)) {
                match self.settings.partitions() {
                    Ok(topics) if !topics.keys().eq(&subscribed) => {
                        subscribed = topics.into_keys().collect();
                        subscribe(client, &subscribed)?;
                    }
                    // A member that has work reads from Kafka, and those reads report the outage.
                    Err(_) if has_work => {}
                    topics => drop(topics?),
                }
                checked = Some(Instant::now());
            }
            if let Some(Err(error)) = client.poll(POLL_WAIT) {
                self.check(&error)?;
            }
            if subscribed.first().is_some_and(|topic| contact.is_lost(client, topic)) {
                match self.settings.partitions() {
                    Ok(_) => return Err(Error::unavailable(format!("lost touch with the group `{}`", self.name))),
                    // While Kafka itself is away, a new member would do no better.
                    Err(error) => tracing::debug!("group {}: {}", self.name, error.message()),
                }
            }
            let assigned = lock(&rebalances.assigned).take();
            if let Some(ours) = assigned {
                let mut topics = self.settings.partitions()?;
                for split in &ours {
                    let count = topics.entry(split.stream.clone()).or_default();
                    *count = (split.partition + 1).max(*count);
                }
                let (generation, revoker) = Generation::new(Assigned { settings: self.settings.clone(), topics, ours });
                *lock(&rebalances.revoker) = Some(revoker);
                let _ = generations.blocking_send(Ok(generation));
            }
        }
        Ok(())
    }

    /// The client retries most errors by itself.
    fn check(&self, error: &KafkaError) -> Result<()> {
        use RDKafkaErrorCode::*;
        let hint = match error.rdkafka_error_code() {
            Some(GroupAuthorizationFailed) => "the job needs the right to read the group",
            Some(InvalidSessionTimeout) => "keep `properties.session.timeout.ms` within the brokers' limits",
            Some(InconsistentGroupProtocol) => "other programs use this group; choose another name",
            _ if cluster::is_permanent(error) => "check the job's rights, and its `properties`",
            _ => {
                tracing::debug!("group {}: {error}", self.name);
                return Ok(());
            }
        };
        Err(Error::failed(format!("cannot join the consumer group `{}`: {error}", self.name)).with_hint(hint))
    }
}

fn subscribe(client: &Client, topics: &[Arc<str>]) -> Result<()> {
    if topics.is_empty() {
        client.unsubscribe();
        return Ok(());
    }
    client.subscribe(&Vec::from_iter(topics.iter().map(AsRef::as_ref))).map_err(Error::internal)
}

impl Group for ConsumerGroup {
    fn member(&self) -> Box<dyn Member> {
        Box::new(GroupMember { group: self.clone(), thread: None })
    }
}

struct GroupMember {
    group: ConsumerGroup,
    /// What the member's thread sends, and a channel that closes once it has left.
    thread: Option<(mpsc::Receiver<Result<Generation>>, mpsc::Receiver<()>)>,
}

#[async_trait]
impl Member for GroupMember {
    async fn next(&mut self) -> Result<Generation> {
        let (generations, _) = match &mut self.thread {
            Some(thread) => thread,
            none => {
                let (sender, generations) = mpsc::channel(1);
                let (is_in, has_left) = mpsc::channel(1);
                let group = self.group.clone();
                let take_part = move || {
                    let _is_in = is_in;
                    group.take_part(&sender).or_else(|error| sender.blocking_send(Err(error)).map_err(drop))
                };
                let spawned = std::thread::Builder::new().spawn(take_part);
                spawned.map_err(|cause| Error::io("cannot start a thread", &cause))?;
                none.insert((generations, has_left))
            }
        };
        let generation =
            generations.recv().await.unwrap_or_else(|| Err(Error::internal("the group's thread has ended")));
        generation.inspect_err(|_| self.thread = None)
    }

    async fn leave(self: Box<Self>) {
        if let Some((generations, mut has_left)) = self.thread {
            drop(generations);
            let _ = tokio::time::timeout(LEAVE_LIMIT, has_left.recv()).await;
        }
    }
}

#[derive(Default)]
struct Rebalances {
    /// Not yet handed to the engine.
    assigned: Mutex<Option<BTreeSet<Split>>>,
    revoker: Mutex<Option<Revoker>>,
}

impl Rebalances {
    fn revoke(&self) {
        *lock(&self.assigned) = None;
        let revoker = lock(&self.revoker).take();
        revoker.into_iter().for_each(|revoker| revoker.revoke(REBALANCE_LIMIT));
    }
}

impl ClientContext for Rebalances {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, _error: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
    }
}

impl ConsumerContext for Rebalances {
    /// The group gives out the partitions again only after this has returned in every live member.
    fn rebalance(&self, client: &Client, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        self.revoke();
        let answered = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            let splits = partitions.elements().into_iter();
            let splits =
                splits.map(|entry| Split { stream: entry.topic().into(), partition: entry.partition() as u32 });
            *lock(&self.assigned) = Some(splits.collect());
            client.assign(&TopicPartitionList::new())
        } else {
            client.unassign()
        };
        answered.unwrap_or_else(|error| tracing::debug!("a rebalance failed: {error}"));
    }
}

struct Assigned {
    settings: Arc<Settings>,
    topics: Partitions,
    ours: BTreeSet<Split>,
}

impl Assignment for Assigned {
    fn all(&self) -> BTreeMap<Split, bool> {
        splits_of(&self.topics).map(|split| (split.clone(), self.ours.contains(&split))).collect()
    }

    fn of_table(&self, table: &TableSpec) -> BTreeMap<Split, bool> {
        // The other tables are left out of the routing, since each worker discovers them at a different time.
        let routes = self.settings.router.routes(self.topics.keys(), &[Arc::new(table.clone())]).by_topic;
        let feeds_table = |split: &Split| routes.get(&split.stream).is_some_and(|route| !route.tables().is_empty());
        splits_of(&self.topics).filter(feeds_table).map(|split| (split.clone(), self.ours.contains(&split))).collect()
    }
}
